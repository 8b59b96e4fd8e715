//! Holds events until the watermark passes them, and gives them out in event order.

use std::collections::BTreeMap;

use epl_compiler::time::Micros;

use crate::data::size::{Size, extrapolate};
use crate::data::{Batch, Rows};

/// Sorted runs of events. Runs that do not overlap are never merged or sorted again.
#[derive(Default)]
pub(crate) struct Reorder {
    /// Each run with the number of its events that have left, by the time of its next one.
    runs: BTreeMap<(Micros, u64), (Batch, usize)>,
    arrivals: u64,
}

impl Reorder {
    /// The events that are worth taking at once: enough to spread the cost of a step, and few enough to stay in cache.
    const SLICE: usize = 4096;

    pub fn push(&mut self, events: Batch) {
        if !events.is_empty() {
            self.insert(events.sorted(), 0);
        }
    }

    fn insert(&mut self, run: Batch, taken: usize) {
        self.arrivals += 1;
        self.runs.insert((run.end_times()[taken], self.arrivals), (run, taken));
    }

    /// The end of the earliest event.
    pub fn earliest(&self) -> Option<Micros> {
        self.runs.first_key_value().map(|(key, _)| key.0)
    }

    /// A time no later than `limit` before which there is about one slice of events.
    pub fn slice_end(&self, limit: Micros) -> Micros {
        let mut count = 0;
        for (run, taken) in self.runs.range(..(limit, 0)).map(|entry| entry.1) {
            // Cutting a run copies it, so one that is not much longer than a slice goes whole.
            let last = if run.len() - taken <= 4 * Self::SLICE { run.len() } else { taken + 2 * Self::SLICE } - 1;
            count += last + 1 - taken;
            if count >= Self::SLICE {
                return limit.min(run.end_times()[last] + 1);
            }
        }
        limit
    }

    /// A time just after the first `count` events of the earliest run.
    pub fn end_of_first(&self, count: usize) -> Option<Micros> {
        let (run, taken) = self.runs.first_key_value()?.1;
        Some(run.end_times()[run.len().min(taken + count) - 1] + 1)
    }

    /// Removes the events that end before `time`.
    pub fn take_before(&mut self, time: Micros) -> Batch {
        let (mut ready, mut overlaps) = (Batch::default(), false);
        while let Some(entry) = self.runs.first_entry().filter(|entry| entry.key().0 < time) {
            let (run, taken) = entry.remove();
            overlaps |= !ready.is_empty() && ready.ends.get(ready.len() - 1) > run.ends.get(taken);
            let due = run.count_before(time);
            if taken == 0 && due == run.len() {
                ready.append(run);
                continue;
            }
            ready.extend(&run, &Rows::Range(taken..due));
            if due < run.len() && 2 * due > run.len() {
                // One event far in the future must not keep its whole batch alive.
                self.insert(run.take(&Rows::Range(due..run.len())), 0);
            } else if due < run.len() {
                self.insert(run, due);
            }
        }
        if overlaps { ready.sorted() } else { ready }
    }

    /// A copy of all the events that are held.
    pub fn contents(&self) -> Batch {
        let mut all = Batch::default();
        self.runs.values().for_each(|(run, taken)| all.extend(run, &Rows::Range(*taken..run.len())));
        all.sorted()
    }
}

impl Size for Reorder {
    fn heap(&self, sample: usize) -> usize {
        /// What a run costs however short it is.
        const RUN: usize = 512;
        extrapolate(self.runs.len(), sample, self.runs.values().map(|run| RUN + run.0.heap(sample)))
    }
}
