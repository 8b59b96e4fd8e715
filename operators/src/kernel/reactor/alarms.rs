//! What a statement sets timers for, and how.

use epl_compiler::Value;
use epl_compiler::time::{self, Micros};

use super::timers::{Timer, Timers};
use super::tuple::Key;
use crate::data::key;

/// What a timer is for. Those of one statement and partition at one time fire in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wake {
    /// The run begins.
    Start,
    /// An instance of a pattern, by its serial number and its place.
    Pattern(u64, u32),
    /// A view, and the key of its group.
    Window(usize, Key),
    /// The waiting matches of one partition of `match_recognize`.
    Interval(Key),
    Output,
}

/// Orders partitions by their keys, in bounded space.
pub(super) type Rank = [u64; 2];

pub(super) fn rank(key: &[Value]) -> Rank {
    let bytes: Key = key::decode::of_parts(key);
    [u64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))), key::stable_hash(&bytes[..])]
}

/// Sets and cancels the timers of one statement in one partition.
pub(super) struct Alarms<'a> {
    pub timers: &'a mut Timers,
    pub now: Micros,
    pub statement: u32,
    pub slot: u32,
}

/// A timer that has been set. It is due after the time at which it was set.
#[derive(Clone, Copy)]
pub(super) struct Alarm {
    pub due: Micros,
    number: u32,
}

impl Alarms<'_> {
    pub fn set(&mut self, time: Micros, wake: Wake) -> Alarm {
        let due = time.clamp(self.now + 1, 4 * time::LIMIT);
        Alarm { due, number: self.timers.set(Timer { time: due, statement: self.statement, slot: self.slot, wake }) }
    }

    pub fn cancel(&mut self, Alarm { due, number }: Alarm, wake: Wake) {
        self.timers.cancel(number, &Timer { time: due, statement: self.statement, slot: self.slot, wake });
    }
}
