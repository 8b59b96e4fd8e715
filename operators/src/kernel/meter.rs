//! Checks a stream against its `RATE`. It makes no rows, but counts each event that keeps to the rate as one.
//!
//! It is a token bucket for each key. An event that finds its bucket empty takes nothing from it, and a key is
//! forgotten once its bucket is full again.

use epl_compiler::plan::Rate;
use epl_compiler::time::Micros;

use super::{BEGINNING, Context, Kernel};
use crate::data::Batch;
use crate::data::key::{Dictionary, Keys, decode};
use crate::data::size::Size;
use crate::snapshot::{Loader, Part, Saver};

/// In place of the time at which a bucket is full again, if it has been since before any event.
const FULL: i128 = i128::MIN;

pub(super) struct Meter {
    rate: Rate,
    keys: Dictionary,
    /// By slot, when the bucket is full again, times the rate's count, so that no fraction is lost.
    full_at: Vec<i128>,
    /// When keys are next looked through, if there are any.
    sweep_after: Option<Micros>,
}

impl Meter {
    pub fn new(rate: Rate) -> Self {
        Self { rate, keys: Dictionary::default(), full_at: Vec::new(), sweep_after: None }
    }

    fn scaled(&self, time: Micros) -> i128 {
        i128::from(time) * i128::from(self.rate.count)
    }
}

impl Kernel for Meter {
    fn load(&mut self, _: usize, events: Batch, context: &mut Context<'_>) {
        let mut slots = Vec::new();
        match self.rate.key {
            Some(_) => self.keys.intern(&Keys::of(&events.columns, &[0], events.len()), 0..events.len(), &mut slots),
            None => slots.resize(events.len(), self.keys.intern_one(&decode::of_cells(&[]))),
        }
        self.full_at.resize(self.keys.slots(), FULL);
        self.sweep_after.get_or_insert(BEGINNING);
        let (count, period) = (i128::from(self.rate.count), i128::from(self.rate.period));
        let slack = i128::from(self.rate.burst - 1) * period;
        for (slot, &time) in slots.into_iter().zip(events.end_times()) {
            let (full_at, now) = (&mut self.full_at[slot as usize], i128::from(time) * count);
            if *full_at <= now + slack {
                *full_at = now.max(*full_at) + period;
                context.tally.rows += 1;
            }
        }
    }

    fn run(&mut self, until: Micros, _: &mut Context<'_>) -> (Batch, Micros) {
        if self.sweep_after.is_some_and(|time| until > time) {
            // A slot's next key finds its bucket full, as it should.
            let now = self.scaled(until);
            self.keys.retain(|slot| self.full_at[slot] > now);
            self.sweep_after = (self.keys.len() > 0).then(|| until + self.rate.memory());
        }
        (Batch::default(), until)
    }

    fn next_due(&self) -> Option<Micros> {
        self.sweep_after
    }

    fn save(&self, saver: &mut Saver<'_>) {
        let buckets = self.full_at.iter().enumerate().filter(|bucket| *bucket.1 > self.scaled(saver.cursor));
        let mut entries: Vec<_> = buckets.map(|(slot, &full_at)| (self.keys.key(slot), full_at)).collect();
        entries.sort_unstable();
        let width = usize::from(self.rate.key.is_some());
        let entries: Vec<_> = entries.into_iter().map(|(key, full_at)| (decode::cells(&key, width), full_at)).collect();
        if !entries.is_empty() {
            saver.put(Part::Keyed, None, &entries);
        }
    }

    fn restore(&mut self, loader: &Loader<'_>) -> Option<()> {
        for (key, full_at) in loader.keyed::<i128>(None)? {
            let slot = self.keys.intern_one(&decode::of_cells(&key));
            self.full_at.resize(self.keys.slots(), FULL);
            (self.full_at[slot as usize], self.sweep_after) = (full_at, Some(loader.cursor));
        }
        Some(())
    }
}

impl Size for Meter {
    fn heap(&self, sample: usize) -> usize {
        size_of_val(&self.full_at[..]) + self.keys.heap(sample)
    }
}
