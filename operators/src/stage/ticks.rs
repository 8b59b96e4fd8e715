//! Makes a timer's ticks for one feed, from progress alone: no thread, no wall clock and no exchange.

use epl_compiler::plan::{Stream, StreamId};
use epl_compiler::time::Micros;

use crate::data::{Batch, Column, Places, root};

#[derive(Clone)]
pub(super) struct Ticker {
    pub period: Micros,
    /// The first tick that has been neither made nor skipped.
    pub next: Micros,
}

impl Ticker {
    /// Starts at the timer's last tick before the run's first event, so that the first window is whole.
    pub fn new(stream: &Stream, first_event: Micros) -> Option<Self> {
        let ticks = stream.ticks.as_ref()?;
        let periods = (first_event - 1 - ticks.start).div_euclid(ticks.period).max(0);
        Some(Self { period: ticks.period, next: ticks.start + periods * ticks.period + ticks.delay })
    }

    /// The first tick from `next` on that is not before `time`.
    pub fn at_or_after(&self, time: Micros) -> Micros {
        if time <= self.next { self.next } else { time + (self.next - time).rem_euclid(self.period) }
    }

    /// Makes the ticks before `until`.
    pub fn take_before(&mut self, until: Micros, id: StreamId, stream: &Stream) -> Batch {
        let times: Vec<Micros> = (self.next..until).step_by(self.period as usize).collect();
        self.next = self.at_or_after(until);
        let values = stream.ticks.iter().flat_map(|ticks| &ticks.values);
        let repeat = |(field, value): (&epl_compiler::plan::Field, &epl_compiler::Value)| {
            Column::from_values(field.ty, std::iter::repeat_n(value.clone(), times.len()))
        };
        let (columns, roots) =
            (stream.fields.iter().zip(values).map(repeat).collect(), vec![root::TICK + id as u64; times.len()]);
        Batch { ends: Places::of_roots(times, roots), starts: None, columns }
    }
}
