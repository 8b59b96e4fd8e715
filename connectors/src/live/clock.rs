//! A live source's watermark: the least of those of its lanes. It depends on the entries alone.

use std::collections::BTreeMap;

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::ahead::FAR;
use super::entry::{Change, Entry};

/// It is part of the checkpoint format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Clock {
    /// A row that ends before this is late.
    pub watermark: Micros,
    /// The watermark of each open lane.
    lanes: BTreeMap<String, Micros>,
    /// The greatest of those that are closed. With no open lane, the clock stands still there.
    furthest_closed: Micros,
    /// Since when no row has had a time of its own.
    stamped_since: Option<Micros>,
    /// Whether it was last moved by the wall clock.
    pub is_idle: bool,
}

impl Default for Clock {
    fn default() -> Self {
        let (lanes, stamped_since, is_idle) = Default::default();
        Self { watermark: Micros::MIN, lanes, furthest_closed: Micros::MIN, stamped_since, is_idle }
    }
}

/// The times of the good rows of one entry.
#[derive(Clone, Copy)]
pub(super) struct Times {
    earliest: Micros,
    /// No later than the wall clock, so that a sender whose clock is fast makes no other late.
    latest: Option<Micros>,
    /// The furthest that a row is behind an earlier one.
    disorder: Micros,
    has_stamps: bool,
    /// The latest end of all, whatever the wall clock says.
    pub furthest: Micros,
    /// The latest end of those that are not [far ahead](FAR).
    pub latest_near: Micros,
}

impl Times {
    pub const NONE: Self = Self {
        earliest: Micros::MAX,
        latest: None,
        disorder: 0,
        has_stamps: false,
        furthest: Micros::MIN,
        latest_near: Micros::MIN,
    };

    #[inline]
    pub fn add(&mut self, end: Micros, is_stamped: bool, wall: Micros) {
        self.furthest = self.furthest.max(end);
        if end <= wall + FAR {
            self.latest_near = self.latest_near.max(end);
        }
        if is_stamped {
            self.has_stamps = true;
            return;
        }
        let latest = *self.latest.insert(self.latest.unwrap_or(Micros::MIN).max(end.min(wall)));
        (self.earliest, self.disorder) = (self.earliest.min(end), self.disorder.max(latest - end));
    }
}

impl Clock {
    /// That of a source with one lane.
    pub fn at(lane: &str, watermark: Micros) -> Self {
        Self { watermark, lanes: [(lane.to_owned(), watermark)].into(), ..Self::default() }
    }

    pub fn watermark_of(&self, lane: &str) -> Micros {
        self.lanes.get(lane).copied().unwrap_or(self.watermark)
    }

    /// The lane that is furthest behind.
    pub fn slowest_lane(&self) -> Option<&String> {
        self.lanes.iter().min_by_key(|lane| lane.1).map(|lane| lane.0)
    }

    /// The furthest that the rows of `entry` can move the watermark, given the other lanes.
    pub(super) fn ceiling(&self, entry: &Entry) -> Micros {
        let Change::Rows { lane, .. } = &entry.change else { return Micros::MAX };
        self.lanes.iter().filter(|other| other.0 != lane).map(|other| *other.1).min().unwrap_or(Micros::MAX)
    }

    /// The watermark within an entry, once it has had rows with `times`.
    pub(super) fn within(&self, times: Times, ceiling: Micros, lateness: Micros) -> Micros {
        self.watermark.max(times.latest.map_or(Micros::MIN, |latest| latest.saturating_sub(lateness)).min(ceiling))
    }

    /// Whether some row of `entry` could be late.
    pub(super) fn may_refuse(&self, entry: &Entry, times: Times, lateness: Micros) -> bool {
        times.earliest < self.watermark || (times.disorder > lateness && times.earliest < self.ceiling(entry))
    }

    /// Moves past `entry`, whose rows have `times`.
    pub(super) fn pass(&mut self, entry: &Entry, times: Times, lateness: Micros) {
        match &entry.change {
            Change::Opening(_) => {}
            Change::Open(lane) => _ = self.lanes.entry(lane.clone()).or_insert(self.watermark),
            Change::Close { lane, .. } => {
                self.furthest_closed = self.lanes.remove(lane).into_iter().fold(self.furthest_closed, Micros::max)
            }
            Change::Rows { lane, .. } => {
                // One stray row with no time, among old ones, must not make all the rest late.
                self.stamped_since = self.stamped_since.or(times.has_stamps.then_some(entry.wall));
                self.stamped_since.take_if(|_| times.latest.is_some());
                let counts_stamps = self.stamped_since.is_some_and(|since| entry.wall - since >= lateness);
                let latest = times.latest.or((times.has_stamps && counts_stamps).then_some(entry.wall));
                latest.into_iter().for_each(|latest| self.raise(lane, latest.saturating_sub(lateness)));
            }
            Change::Promise { lane, time } => self.raise(lane, entry.wall.min(*time)),
            Change::Quiet { lanes, idle } => {
                lanes.iter().for_each(|(lane, time)| self.raise(lane, time.saturating_sub(lateness.max(*idle))));
            }
        }
        let least = self.lanes.values().copied().min().unwrap_or(self.furthest_closed);
        if least > self.watermark {
            (self.watermark, self.is_idle) = (least, matches!(entry.change, Change::Quiet { .. }));
        }
    }

    fn raise(&mut self, lane: &str, time: Micros) {
        self.lanes.get_mut(lane).into_iter().for_each(|watermark| *watermark = time.max(*watermark));
    }
}
