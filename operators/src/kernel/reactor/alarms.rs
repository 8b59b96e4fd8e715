//! The timers of a reactor, in an order that depends on no worker.

use std::collections::BTreeSet;

use epl_compiler::Value;
use epl_compiler::time::{self, Micros};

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
    let mut bytes = Key::new();
    key.iter().for_each(|part| key::encode_part(part, &mut bytes));
    [u64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))), key::stable_hash(&bytes[..])]
}

/// When a timer fires, and for whom.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Appointment {
    pub time: Micros,
    pub statement: u32,
    pub rank: Rank,
    pub slot: u32,
}

pub(super) type Timers = BTreeSet<(Appointment, Wake)>;

/// Sets and cancels the timers of one statement in one partition.
pub(super) struct Alarms<'a> {
    pub timers: &'a mut Timers,
    pub now: Micros,
    pub statement: u32,
    pub slot: u32,
    pub key: &'a [Value],
    /// Worked out when it is first needed.
    pub rank: Option<Rank>,
}

impl Alarms<'_> {
    fn appointment(&mut self, time: Micros) -> Appointment {
        Appointment {
            time,
            statement: self.statement,
            rank: *self.rank.get_or_insert_with(|| rank(self.key)),
            slot: self.slot,
        }
    }

    /// Returns the time at which it will fire, which is always later than now.
    pub fn set(&mut self, time: Micros, wake: Wake) -> Micros {
        let appointment = self.appointment(time.clamp(self.now + 1, 4 * time::LIMIT));
        self.timers.insert((appointment, wake));
        appointment.time
    }

    pub fn cancel(&mut self, time: Micros, wake: Wake) {
        let appointment = self.appointment(time);
        self.timers.remove(&(appointment, wake));
    }
}
