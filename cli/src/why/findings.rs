//! What an investigation remembers from one probe to the next.

use foldhash::{HashMap, HashSet};
use timely_epl::time::Micros;

use super::report::Miss;
use super::sighting::{Line, Sighting};

/// The misses that are kept for each cause.
pub(super) const SHOWN: usize = 3;

/// A row that `BATCHMODE` has kept.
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
    pub fn hider(&self, sighting: &Sighting) -> Option<&Kept> {
        let kept = self.kept.get(&sighting.partition.to_string())?;
        let after = kept.partition_point(|row| row.end <= sighting.start);
        let overlapping = kept.get(after).filter(|row| (row.end, row.start) <= (sighting.end, sighting.end));
        overlapping.or_else(|| kept[..after].last().filter(|row| row.end == sighting.start))
    }
}

/// The misses of one suspect.
#[derive(Default)]
pub(super) struct Misses {
    pub identities: HashSet<u64>,
    pub nearest: Vec<(f64, Miss)>,
    /// Whether one of them would be enough of an answer, so that a wider search is not worth its cost.
    pub is_telling: bool,
    pub has_evidence: bool,
    pub is_partial: bool,
}

impl Misses {
    /// Counts a miss, and describes it if it is among the nearest. Of equals, the earlier is kept.
    pub fn add(&mut self, identity: u64, distance: f64, describe: impl FnOnce() -> Miss) {
        let at = self.nearest.partition_point(|miss| miss.0 <= distance);
        if self.identities.insert(identity) && at < SHOWN {
            self.nearest.insert(at, (distance, describe()));
            self.nearest.truncate(SHOWN);
        }
    }
}
