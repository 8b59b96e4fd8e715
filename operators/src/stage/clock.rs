//! The run's clock. It follows the watermark, and never invents time.

use epl_compiler::time::{self, Micros};
use serde::{Deserialize, Serialize};

use crate::kernel::BEGINNING;
use crate::snapshot::SavedClock;

/// Where the clock stops when the input ends. What is due at that very time still fires.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    /// At the last event.
    #[default]
    LastEvent,
    /// This long after the last event.
    After(Micros),
    /// At this time. Later events are not used.
    Time(Micros),
}

impl Until {
    /// The latest time that an event can have and still be used.
    pub fn latest(self) -> Micros {
        if let Until::Time(time) = self { time.min(time::LIMIT) } else { time::LIMIT }
    }
}

/// The ends of the first and the last of some input events, before any filter. The updates of a table have no
/// first: it is the greatest time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub first: Micros,
    pub last: Micros,
}

impl Seen {
    /// Whether these are more than the updates of a table.
    pub fn has_events(self) -> bool {
        self.first <= self.last
    }
}

/// What a stage needs to know of time.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub first_event: Micros,
    /// Every time before this is final.
    pub horizon: Micros,
}

#[derive(Clone)]
pub(crate) struct Clock {
    until: Until,
    seen: Option<Seen>,
    horizon: Micros,
}

impl Clock {
    pub fn new(until: Until) -> Self {
        Self { until, seen: None, horizon: BEGINNING }
    }

    pub fn restore(until: Until, saved: SavedClock) -> Self {
        Self { until, seen: saved.seen.map(|(first, last)| Seen { first, last }), horizon: saved.horizon }
    }

    pub fn save(&self, watermark: Micros) -> SavedClock {
        let (seen, horizon) = (self.seen.map(|seen| (seen.first, seen.last)), self.horizon);
        SavedClock { seen, horizon, watermark: watermark.max(horizon) }
    }

    /// That of the last reading.
    pub fn horizon(&self) -> Micros {
        self.horizon
    }

    pub fn observe(&mut self, more: Seen) {
        let seen = self.seen.get_or_insert(more);
        (seen.first, seen.last) = (seen.first.min(more.first), seen.last.max(more.last));
    }

    /// Reads the clock, given the watermark, or `None` once the input has ended.
    ///
    /// There is no reading until the watermark has passed an event: only then is the first event known, and with
    /// it the first tick of each timer.
    pub fn read(&mut self, watermark: Option<Micros>) -> Option<Reading> {
        let seen = self.seen.filter(|seen| watermark.unwrap_or(Micros::MAX) > seen.first)?;
        let stop = match self.until {
            Until::LastEvent => seen.last,
            Until::After(wait) => seen.last.saturating_add(wait),
            Until::Time(time) => time,
        };
        self.horizon = watermark.unwrap_or(stop.saturating_add(1)).min(self.until.latest() + 1).max(self.horizon);
        Some(Reading { first_event: seen.first, horizon: self.horizon })
    }
}
