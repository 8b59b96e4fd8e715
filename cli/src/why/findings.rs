//! What an investigation remembers from one probe to the next.

use foldhash::{HashMap, HashSet};
use timely_epl::time::Micros;

use super::attempt::Attempt;
use super::report::Cause;
use super::sighting::{Line, Sighting};

/// The misses that are kept for each cause.
pub(super) const SHOWN: usize = 3;

/// A row that `BATCHMODE` has kept.
#[derive(Clone)]
pub(super) struct Kept {
    pub start: Micros,
    pub end: Micros,
    pub lines: Vec<Line>,
}

/// The matches that need no further explanation: the rows, and those that an earlier probe has accounted for.
#[derive(Default)]
pub(super) struct Known {
    pub identities: HashSet<u64>,
    pub casts: HashSet<u64>,
    /// The input rows that are in a match.
    pub lines: HashSet<Line>,
    /// By partition and in order, the rows that `BATCHMODE` has kept.
    pub kept: HashMap<String, Vec<Kept>>,
    /// If not all the matches could be listed, the time from which some are missing.
    pub cut_at: Option<Micros>,
}

impl Known {
    /// The kept row that `sighting` overlaps.
    fn hider(&self, sighting: &Sighting) -> Option<&Kept> {
        let kept = self.kept.get(&sighting.partition.to_string())?;
        let after = kept.partition_point(|row| row.end <= sighting.start);
        let overlapping = kept.get(after).filter(|row| (row.end, row.start) <= (sighting.end, sighting.end));
        overlapping.or_else(|| kept[..after].last().filter(|row| row.end == sighting.start))
    }
}

/// A miss that may be shown.
pub(super) struct Near<'a> {
    pub distance: f64,
    /// What has found it.
    pub attempt: Attempt<'a>,
    pub sighting: Sighting,
    /// The row that `BATCHMODE` has kept instead.
    pub hider: Option<Kept>,
}

/// A cause, with the misses that are still to be described.
pub(super) struct Found<'a> {
    /// That of its nearest miss.
    pub distance: f64,
    pub cause: Cause,
    pub nearest: Vec<Near<'a>>,
}

/// The misses of one suspect.
#[derive(Default)]
pub(super) struct Misses<'a> {
    pub identities: HashSet<u64>,
    pub nearest: Vec<Near<'a>>,
    /// Whether one of them would be enough of an answer, so that a wider search is not worth its cost.
    pub is_telling: bool,
    pub has_evidence: bool,
    pub is_partial: bool,
}

impl<'a> Misses<'a> {
    /// Counts a miss, and keeps it if it is among the nearest. Of equals, the earlier is kept, and of
    /// those that look alike, the nearer.
    pub fn add(&mut self, attempt: Attempt<'a>, sighting: &Sighting, distance: f64, known: &Known) {
        self.identities.insert(sighting.identity);
        let is_twin = |near: &Near<'_>| near.sighting.looks_like(sighting);
        let at = self.nearest.partition_point(|near| near.distance <= distance);
        if at < SHOWN && !self.nearest[..at].iter().any(is_twin) {
            self.nearest.retain(|near| !is_twin(near));
            let (hider, sighting) = (known.hider(sighting).cloned(), sighting.clone());
            self.nearest.insert(at, Near { distance, attempt, sighting, hider });
            self.nearest.truncate(SHOWN);
        }
    }
}
