//! Drops repeats: `DEDUPLICATE`, `INTO ... WATERMARK` and `THROTTLE`.
//!
//! The first event of a key passes. A key is forgotten at most two spans after that event.

use epl_compiler::plan;
use epl_compiler::time::Micros;
use foldhash::HashMap;

use super::{BEGINNING, Context, Kernel};
use crate::data::key::{Keys, decode};
use crate::data::size::{Size, extrapolate};
use crate::data::{Batch, Cells, Column, Rows};
use crate::snapshot::{Loader, Part, Saver};

pub(super) struct Suppress {
    plan: plan::Suppress,
    /// The end of the event that passed last, for each key.
    passed_at: HashMap<Box<[u8]>, Micros>,
    /// Once the clock is past this, every key that survived the last sweep has expired or been renewed.
    sweep_after: Micros,
    passed: Batch,
}

impl Suppress {
    pub fn new(plan: plan::Suppress) -> Self {
        Self { plan, passed_at: HashMap::default(), sweep_after: BEGINNING, passed: Batch::default() }
    }
}

impl Kernel for Suppress {
    fn load(&mut self, _: usize, events: Batch, _: &mut Context<'_>) {
        let starts = (self.plan.by_start).then(|| Column::from(Cells::Int(events.start_times().to_vec())));
        let columns: Vec<&Column> =
            self.plan.key.iter().map(|&column| &events.columns[column]).chain(&starts).collect();
        let keys = Keys::new(&columns, events.len());
        let mut passing = Vec::with_capacity(events.len());
        for (row, &time) in events.end_times().iter().enumerate() {
            match self.passed_at.get_mut(keys.get(row)) {
                Some(last) if time - *last <= self.plan.span => continue,
                Some(last) => *last = time,
                None if self.plan.passes_nulls && keys.null_rows().binary_search(&row).is_ok() => {}
                None => _ = self.passed_at.insert(keys.get(row).into(), time),
            }
            passing.push(row as u32);
        }
        self.passed.append(if passing.len() == events.len() { events } else { events.take(&Rows::Picked(&passing)) });
    }

    fn run(&mut self, until: Micros, _: &mut Context<'_>) -> (Batch, Micros) {
        if until > self.sweep_after {
            let before = self.passed_at.len();
            self.passed_at.retain(|_, last| until - *last <= self.plan.span);
            self.passed_at.shrink_to(if self.passed_at.is_empty() { before.min(1 << 14) } else { 2 * before });
            self.sweep_after = until + self.plan.span.max(0);
        }
        (std::mem::take(&mut self.passed), until)
    }

    fn next_due(&self) -> Option<Micros> {
        (!self.passed_at.is_empty()).then_some(self.sweep_after)
    }

    fn save(&self, saver: &mut Saver<'_>) {
        let mut entries: Vec<_> =
            self.passed_at.iter().filter(|entry| saver.cursor - entry.1 <= self.plan.span).collect();
        entries.sort_unstable();
        let entries: Vec<_> =
            entries.into_iter().map(|(key, &time)| (decode::cells(key, self.plan.key.len()), time)).collect();
        if !entries.is_empty() {
            saver.put(Part::Keyed, None, &entries);
        }
    }

    fn restore(&mut self, loader: &Loader<'_>) -> Option<()> {
        self.passed_at
            .extend(loader.keyed::<Micros>(None)?.into_iter().map(|(key, time)| (decode::of_cells(&key), time)));
        self.sweep_after = loader.cursor;
        Some(())
    }
}

impl Size for Suppress {
    fn heap(&self, sample: usize) -> usize {
        let keys = self.passed_at.keys().map(|key| key.len().max(16));
        self.passed_at.capacity() * size_of::<(Box<[u8]>, Micros)>() + extrapolate(self.passed_at.len(), sample, keys)
    }
}
