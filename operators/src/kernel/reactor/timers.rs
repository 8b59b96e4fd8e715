//! The timers of a reactor, which fire in an order that depends on no worker.
//!
//! The heap holds only times and numbers, so that it stays in the cache. The order within one time is worked out when
//! that time comes, and a timer that is cancelled stays in the heap until then, or until half of the heap is such.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

use epl_compiler::time::Micros;

use super::alarms::{Rank, Wake};
use super::few::Few;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub time: Micros,
    pub statement: u32,
    pub slot: u32,
    pub wake: Wake,
}

/// The timers of one time, statement and partition.
pub(super) struct Appointment {
    pub time: Micros,
    pub statement: u32,
    pub slot: u32,
    pub rank: Rank,
    pub wakes: Few<Wake, 2>,
}

/// A timer's time and number. The earliest is the greatest.
#[derive(Clone, Copy)]
struct Entry(Micros, u32);

impl Ord for Entry {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl PartialOrd for Entry {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Entry {}

/// Neither `later` nor `soon` starts with a timer that has been cancelled.
#[derive(Default)]
pub(super) struct Timers {
    /// By number. A cancelled one keeps its number until its entry has gone.
    timers: Vec<Option<Timer>>,
    free: Vec<u32>,
    cancelled: usize,
    later: BinaryHeap<Entry>,
    /// Those that [`Timers::look_ahead`] has taken from the heap, in order.
    soon: VecDeque<Entry>,
    /// Those of the time that has come, the next last.
    due: Vec<(Rank, Timer)>,
}

impl Timers {
    /// Returns its number. A timer that is set twice takes the room of two, but fires once.
    #[inline]
    pub fn set(&mut self, timer: Timer) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            self.timers.push(None);
            self.timers.len() as u32 - 1
        });
        self.later.push(Entry(timer.time, number));
        self.timers[number as usize] = Some(timer);
        number
    }

    /// Cancels `timer`, unless it has fired. Its number may then be another's.
    pub fn cancel(&mut self, number: u32, timer: &Timer) {
        self.cancelled += usize::from(self.timers[number as usize].take_if(|held| held == timer).is_some());
        if 2 * self.cancelled > self.later.len() + 1024 {
            let Self { timers, free, cancelled, later, .. } = self;
            later.retain(|&Entry(_, number)| {
                let is_live = timers[number as usize].is_some();
                free.extend((!is_live).then_some(number));
                *cancelled -= usize::from(!is_live);
                is_live
            });
        }
        self.skip_cancelled();
    }

    #[inline]
    fn skip_cancelled(&mut self) {
        while self.cancelled > 0
            && let Some(Entry(_, number)) = self.pop_if(|timers, entry| timers[entry.1 as usize].is_none())
        {
            self.free.push(number);
            self.cancelled -= 1;
        }
    }

    /// Takes the first entry of `soon` or else of `later`, if it `is_wanted`.
    #[inline(always)]
    fn pop_if(&mut self, is_wanted: impl Fn(&[Option<Timer>], Entry) -> bool) -> Option<Entry> {
        let soon = self.soon.pop_front_if(|&mut entry| is_wanted(&self.timers, entry));
        soon.or_else(|| is_wanted(&self.timers, *self.later.peek()?).then(|| self.later.pop())?)
    }

    #[inline]
    pub fn next_time(&self) -> Option<Micros> {
        let waiting = || self.soon.front().max(self.later.peek()).map(|entry| entry.0);
        self.due.last().map(|due| due.1.time).or_else(waiting)
    }

    /// Takes the timers that fire next. `rank` gives that of a timer's partition.
    pub fn pop(&mut self, rank: impl Fn(&Timer) -> Rank) -> Option<Appointment> {
        if self.due.is_empty() {
            let time = self.next_time()?;
            while let Some(Entry(_, number)) = self.pop_if(|_, entry| entry.0 == time) {
                self.free.push(number);
                match self.timers[number as usize].take() {
                    Some(timer) => self.due.push((rank(&timer), timer)),
                    None => self.cancelled -= 1,
                }
            }
            self.skip_cancelled();
            if self.due.len() > 1 {
                self.due.sort_unstable_by(|a, b| (b.1.statement, b).cmp(&(a.1.statement, a)));
                self.due.dedup();
            }
        }
        let (rank, Timer { time, statement, slot, wake }) = self.due.pop()?;
        let mut wakes = Few::from_iter([wake]);
        while let Some((_, next)) = self.due.pop_if(|next| (next.1.statement, next.1.slot) == (statement, slot)) {
            wakes.push(next.wake);
        }
        Some(Appointment { time, statement, slot, rank, wakes })
    }

    /// About the next `count` timers, if there are so many and those of the last call are used up.
    #[inline]
    pub fn look_ahead(&mut self, count: usize) -> Option<Vec<&Timer>> {
        if !self.soon.is_empty() || self.later.len() < count {
            return None;
        }
        self.soon.extend(std::iter::from_fn(|| self.later.pop()).take(count));
        self.skip_cancelled();
        Some(self.soon.iter().filter_map(|entry| self.timers[entry.1 as usize].as_ref()).collect())
    }

    /// All that have not fired, each once, in order of time.
    pub fn sorted(&self) -> Vec<&Timer> {
        let mut all: Vec<&Timer> = self.timers.iter().flatten().chain(self.due.iter().map(|due| &due.1)).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub fn bytes(&self) -> usize {
        (size_of::<Timer>() + size_of::<Entry>()) * (self.timers.len() + self.due.len())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn timers_fire_as_those_of_an_ordered_set_would() {
        let (mut rng, mut timers, mut now) = (fastrand::Rng::with_seed(1), Timers::default(), 0);
        let (mut expected, mut numbers) = (BTreeSet::new(), Vec::new());
        let timer = |(time, statement, slot, serial)| Timer { time, statement, slot, wake: Wake::Pattern(serial, 0) };
        for serial in 0..30_000 {
            let one = (now + 1 + rng.i64(0..[5, 50_000][serial as usize % 2]), rng.u32(..2), rng.u32(..3), serial);
            expected.insert(one);
            match timers.set(timer(one)) {
                _ if serial % 10 == 0 => _ = timers.set(timer(one)),
                number => numbers.push((number, one)),
            }
            if rng.u8(..4) > 0 && !numbers.is_empty() {
                let (number, one) = numbers.swap_remove(rng.usize(..numbers.len()));
                expected.remove(&one);
                timers.cancel(number, &timer(one));
            }
            now += rng.i64(0..2);
            while timers.next_time().is_some_and(|time| time <= now) {
                assert!(timers.look_ahead(4).is_none_or(|next| next.len() <= 4));
                let Appointment { time, statement, slot, wakes, .. } = timers.pop(|_| [0; 2]).unwrap();
                for wake in wakes {
                    assert!(Some(Timer { time, statement, slot, wake }) == expected.pop_first().map(timer));
                }
            }
            assert_eq!(timers.next_time(), expected.first().map(|first| first.0));
        }
        assert_eq!(timers.sorted().len(), expected.len());
    }
}
