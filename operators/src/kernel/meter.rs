//! Checks a stream against its `RATE`. It makes no rows, but counts each event that keeps to the rate as one.
//!
//! It is a token bucket for each key. An event that finds its bucket empty takes nothing from it, and a key is
//! forgotten once its bucket is full again.

use epl_compiler::plan::Rate;
use epl_compiler::time::Micros;
use foldhash::HashMap;

use super::{BEGINNING, Context, Kernel};
use crate::data::Batch;
use crate::data::key::{Keys, decode};
use crate::data::size::{Size, extrapolate};
use crate::snapshot::{Loader, Part, Saver};

pub(super) struct Meter {
    rate: Rate,
    /// When each key's bucket is full again, times the rate's count, so that no fraction is lost.
    full_at: HashMap<Box<[u8]>, i128>,
    sweep_after: Micros,
}

impl Meter {
    pub fn new(rate: Rate) -> Self {
        Self { rate, full_at: HashMap::default(), sweep_after: BEGINNING }
    }

    fn scaled(&self, time: Micros) -> i128 {
        i128::from(time) * i128::from(self.rate.count)
    }
}

impl Kernel for Meter {
    fn load(&mut self, _: usize, events: Batch, context: &mut Context<'_>) {
        let (count, period) = (i128::from(self.rate.count), i128::from(self.rate.period));
        let slack = i128::from(self.rate.burst - 1) * period;
        let mut take = |full_at: &mut i128, time: Micros| {
            let now = i128::from(time) * count;
            if *full_at <= now + slack {
                *full_at = now.max(*full_at) + period;
                context.tally.rows += 1;
            }
        };
        if self.rate.key.is_none() {
            let full_at = self.full_at.entry(decode::of_cells(&[])).or_insert(i128::MIN);
            return events.end_times().iter().for_each(|&time| take(full_at, time));
        }
        let keys = Keys::of(&events.columns, &[0], events.len());
        for (row, &time) in events.end_times().iter().enumerate() {
            match self.full_at.get_mut(keys.get(row)) {
                Some(full_at) => take(full_at, time),
                None => take(self.full_at.entry(keys.get(row).into()).or_insert(i128::MIN), time),
            }
        }
    }

    fn run(&mut self, until: Micros, _: &mut Context<'_>) -> (Batch, Micros) {
        if until > self.sweep_after {
            let (now, before) = (self.scaled(until), self.full_at.len());
            self.full_at.retain(|_, full_at| *full_at > now);
            self.full_at.shrink_to(2 * before);
            self.sweep_after = until + self.rate.memory();
        }
        (Batch::default(), until)
    }

    fn next_due(&self) -> Option<Micros> {
        (!self.full_at.is_empty()).then_some(self.sweep_after)
    }

    fn save(&self, saver: &mut Saver<'_>) {
        let mut entries: Vec<_> = self.full_at.iter().filter(|entry| *entry.1 > self.scaled(saver.cursor)).collect();
        entries.sort_unstable();
        let width = usize::from(self.rate.key.is_some());
        let entries: Vec<_> = entries.into_iter().map(|(key, &full_at)| (decode::cells(key, width), full_at)).collect();
        if !entries.is_empty() {
            saver.put(Part::Keyed, None, &entries);
        }
    }

    fn restore(&mut self, loader: &Loader<'_>) -> Option<()> {
        self.full_at.extend(loader.keyed::<i128>(None)?.into_iter().map(|(key, time)| (decode::of_cells(&key), time)));
        self.sweep_after = loader.cursor;
        Some(())
    }
}

impl Size for Meter {
    fn heap(&self, sample: usize) -> usize {
        let keys = self.full_at.keys().map(|key| key.len().max(16));
        self.full_at.capacity() * size_of::<(Box<[u8]>, i128)>() + extrapolate(self.full_at.len(), sample, keys)
    }
}
