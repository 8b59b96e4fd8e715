//! Adds to each event the row of a reference table that held at its time.
//!
//! An update is seen by the events of its own time. A row stays until another with its key replaces it, and one
//! with nothing but nulls leaves no state.

use epl_compiler::time::Micros;
use epl_compiler::{Value, plan};
use foldhash::HashMap;

use super::{Context, Kernel};
use crate::data::key::{Keys, decode};
use crate::data::size::{Size, extrapolate};
use crate::data::{Batch, Column, Rows};
use crate::snapshot::{Loader, Part, Saver};

pub(super) struct Enrich {
    plan: plan::Enrich,
    rows: HashMap<Box<[u8]>, Box<[Value]>>,
    /// The events and the updates that have been loaded.
    loaded: [Batch; 2],
}

impl Enrich {
    pub fn new(plan: plan::Enrich) -> Self {
        Self { plan, rows: HashMap::default(), loaded: Default::default() }
    }

    /// Takes what has been loaded, and gives the events with their rows.
    fn look_up(&mut self) -> Batch {
        let [mut events, mut updates] = std::mem::take(&mut self.loaded);
        let [event_key, update_key] = [&mut events, &mut updates]
            .map(|batch| batch.columns.split_off(batch.columns.len().saturating_sub(self.plan.key_width)));
        let event_keys = Keys::new(&event_key.iter().collect::<Vec<_>>(), events.len());
        let update_keys = Keys::new(&update_key.iter().collect::<Vec<_>>(), updates.len());
        let mut found: Vec<Column> =
            self.plan.types.iter().map(|&ty| Column::with_capacity(ty, events.len())).collect();
        let mut pending =
            (0..updates.len()).filter(|row| update_keys.null_rows().binary_search(row).is_err()).peekable();
        for event in 0..=events.len() {
            let time = events.end_times().get(event).copied().unwrap_or(Micros::MAX);
            while let Some(update) = pending.next_if(|&update| updates.end_times()[update] <= time) {
                let row: Box<[Value]> = updates.columns.iter().map(|column| column.get(update)).collect();
                if row.iter().all(Value::is_null) {
                    self.rows.remove(update_keys.get(update));
                } else {
                    self.rows.insert(update_keys.get(update).into(), row);
                }
            }
            match (event < events.len()).then(|| self.rows.get(event_keys.get(event))) {
                Some(Some(row)) => found.iter_mut().zip(row).for_each(|(column, value)| column.push(value.clone())),
                Some(None) => found.iter_mut().for_each(Column::push_null),
                None => {}
            }
        }
        events.columns.extend(found);
        events
    }
}

impl Kernel for Enrich {
    fn load(&mut self, input: usize, events: Batch, _: &mut Context<'_>) {
        self.loaded[input].append(events);
    }

    fn run(&mut self, until: Micros, _: &mut Context<'_>) -> (Batch, Micros) {
        (self.look_up(), until)
    }

    fn next_due(&self) -> Option<Micros> {
        None
    }

    fn save(&self, saver: &mut Saver<'_>) {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_unstable_by_key(|row| row.0);
        let rows: Vec<_> = rows.into_iter().map(|(key, row)| (decode::cells(key, self.plan.key_width), row)).collect();
        saver.put(Part::Keyed, None, &rows);
    }

    fn restore(&mut self, loader: &Loader<'_>) -> Option<()> {
        self.rows.extend(loader.keyed(None)?.into_iter().map(|(key, row)| (decode::of_cells(&key), row)));
        let rows = loader.table_rows();
        self.loaded[1] = rows.take(&Rows::Range(0..rows.count_before(loader.cursor)));
        self.look_up();
        Some(())
    }
}

impl Size for Enrich {
    fn heap(&self, sample: usize) -> usize {
        let rows = self.rows.iter().map(|entry| 2 * size_of_val(&entry) + entry.0.len().max(16) + entry.1.heap(sample));
        extrapolate(self.rows.len(), sample, rows)
    }
}
