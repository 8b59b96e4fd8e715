//! Drops repeats: `DEDUPLICATE`, `INTO ... WATERMARK` and `THROTTLE`.
//!
//! The first event of a key passes. A key is forgotten at most two spans after that event.

use epl_compiler::plan;
use epl_compiler::time::Micros;
use foldhash::HashMap;

use super::{BEGINNING, Context, Kernel};
use crate::data::key::Keys;
use crate::data::{Batch, Cells, Column, Rows};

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

    fn snapshot(&self) -> Vec<u8> {
        let mut entries: Vec<_> = self.passed_at.iter().collect();
        entries.sort_unstable();
        postcard::to_stdvec(&entries).expect("keys and times are plain data")
    }

    fn restore(&mut self, snapshot: &[u8], cursor: Micros) -> postcard::Result<()> {
        self.passed_at.extend(postcard::from_bytes::<Vec<(Box<[u8]>, Micros)>>(snapshot)?);
        self.sweep_after = cursor;
        Ok(())
    }
}
