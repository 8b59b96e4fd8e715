//! How the host's timestamps move event time.

use std::rc::Rc;

use epl_compiler::time::{Micros, TimeUnit};
use timely::order::TotalOrder;
use timely::progress::Timestamp;

use super::Watermark;

/// A timely timestamp whose values are all in one order. Every such type has this trait.
pub trait Ordered: Timestamp + TotalOrder {}

impl<T: Timestamp + TotalOrder> Ordered for T {}

/// What a scope's timestamps say about event time. From it comes the *watermark*: the time before which no event is
/// still to come. An event behind the watermark is late.
#[derive(Clone)]
pub struct Pace<T>(Kind<T>);

#[derive(Clone)]
enum Kind<T> {
    Times { watermark: Rc<dyn Fn(&T) -> Micros>, timestamp: Rc<dyn Fn(Micros) -> T> },
    Epochs { lateness: Micros },
}

impl<T: Ordered> Pace<T> {
    /// A timestamp is a time: a number of `unit` since 1970. The input's frontier is the watermark.
    pub fn timestamps(unit: TimeUnit) -> Self
    where
        T: TryFrom<i64> + TryInto<i64>,
    {
        Self(Kind::Times {
            watermark: Rc::new(move |time: &T| unit.to_micros(time.clone().try_into().unwrap_or(i64::MAX), 0)),
            timestamp: Rc::new(move |time| T::try_from(unit.count(time)).unwrap_or_else(|_| T::minimum())),
        })
    }

    /// Like [`Pace::timestamps`], for a type that knows what time it stands for.
    pub fn watermarks() -> Self
    where
        T: Watermark,
    {
        Self(Kind::Times { watermark: Rc::new(T::watermark), timestamp: Rc::new(T::from_watermark) })
    }

    /// A timestamp only numbers a batch. The watermark is the greatest event time of the completed epochs, on all
    /// workers, less `lateness`. The events of one epoch may be in any order.
    pub fn epochs(lateness: Micros) -> Self {
        Self(Kind::Epochs { lateness: lateness.max(0) })
    }

    /// The watermark of `timestamp`, unless the events decide it.
    pub(crate) fn watermark(&self, timestamp: &T) -> Option<Micros> {
        if let Kind::Times { watermark, .. } = &self.0 { Some(watermark(timestamp)) } else { None }
    }

    /// The timestamp of what happens at `time`, or the least of all if timestamps are not times.
    pub(crate) fn timestamp(&self, time: Micros) -> T {
        if let Kind::Times { timestamp, .. } = &self.0 { timestamp(time) } else { T::minimum() }
    }

    /// Set if timestamps are epochs.
    pub(crate) fn lateness(&self) -> Option<Micros> {
        if let Kind::Epochs { lateness } = self.0 { Some(lateness) } else { None }
    }
}
