//! Timely timestamps as watermarks.

use std::time::Duration;

use epl_compiler::time::{self, Micros};
use serde::{Deserialize, Serialize};
use timely::order::{PartialOrder, TotalOrder};
use timely::progress::timestamp::Refines;
use timely::progress::{PathSummary, Timestamp};

/// A timely timestamp that bounds event time: no event sent at it, or after it, ends before its watermark.
pub trait Watermark: Timestamp + TotalOrder {
    /// The bound.
    fn watermark(&self) -> Micros;

    /// A timestamp whose watermark is as late as can be without passing `time`. It must be the least of those.
    fn from_watermark(time: Micros) -> Self;
}

/// Milliseconds.
impl Watermark for u64 {
    fn watermark(&self) -> Micros {
        Micros::try_from(*self).unwrap_or(Micros::MAX).saturating_mul(time::MILLISECOND)
    }

    fn from_watermark(time: Micros) -> Self {
        u64::try_from(time::to_millis(time)).unwrap_or(0)
    }
}

/// The time since 1970.
impl Watermark for Duration {
    fn watermark(&self) -> Micros {
        Micros::try_from(self.as_micros()).unwrap_or(Micros::MAX)
    }

    fn from_watermark(time: Micros) -> Self {
        Duration::from_micros(time.try_into().unwrap_or(0))
    }
}

/// A watermark, and a round that moves even when the watermark cannot.
///
/// Ties in time, disorder and idle sources all hold the watermark still. A source that waits for the dataflow to
/// catch up, as backpressure needs, can always wait for an earlier round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Progress {
    /// No event that ends before this is still to come.
    pub watermark: Micros,
    /// Orders timestamps with one watermark.
    pub round: u64,
}

impl Watermark for Progress {
    fn watermark(&self) -> Micros {
        self.watermark
    }

    fn from_watermark(watermark: Micros) -> Self {
        Self { watermark, round: 0 }
    }
}

impl PartialOrder for Progress {
    fn less_equal(&self, other: &Self) -> bool {
        self <= other
    }
}

impl TotalOrder for Progress {}

impl Timestamp for Progress {
    type Summary = ();

    fn minimum() -> Self {
        Self::from_watermark(Micros::MIN)
    }
}

/// No operator moves a timestamp on: delays and cycles live inside a stage.
impl PathSummary<Progress> for () {
    fn results_in(&self, source: &Progress) -> Option<Progress> {
        Some(*source)
    }

    fn followed_by(&self, _: &()) -> Option<()> {
        Some(())
    }
}

impl Refines<()> for Progress {
    fn to_inner((): ()) -> Self {
        Self::minimum()
    }

    fn to_outer(self) {}

    fn summarize((): ()) {}
}
