//! Saves and restores a table: its events, from which the indexes are made again, and the aggregates of its panes.

use epl_compiler::plan;
use epl_compiler::time::Micros;

use super::Table;
use crate::data::key::Dictionary;
use crate::data::size::Size;
use crate::snapshot::{Loader, Part, SavedPane, Saver};

impl Table {
    /// Saves the events that a search may need if it reaches back to `horizon`.
    pub fn save(&self, input: usize, horizon: Micros, saver: &mut Saver<'_>) {
        let rows = self.count_expired(horizon)..self.events.len();
        let panes = self.panes.iter().flat_map(|panes| {
            rows.clone().map(|row| SavedPane {
                count: panes.counts[row],
                aggregates: panes.aggregators.iter().map(|states| states.save(row)).collect(),
            })
        });
        saver.put_events((Part::Table, input), (&self.events, rows.clone()), || panes.collect());
    }

    /// The pane that was open goes on as a new one, which changes no aggregate.
    pub fn restore(
        &mut self,
        (input, plan): (usize, &plan::Table),
        loader: &Loader<'_>,
        dictionary: &mut Dictionary,
    ) -> Option<()> {
        let (events, saved) = loader.events(Part::Table, input)?;
        if let Some(panes) = &mut self.panes {
            (saved.len() == events.len()).then_some(())?;
            for SavedPane { count, aggregates } in saved {
                (aggregates.len() == panes.aggregators.len()).then_some(())?;
                panes.counts.push(count);
                panes.aggregators.iter_mut().zip(aggregates).try_for_each(|(states, saved)| states.restore(saved))?;
            }
        }
        self.append(plan, events, dictionary);
        Some(())
    }
}

impl Size for Table {
    fn heap(&self, sample: usize) -> usize {
        /// An event's slot in one index, its room in a list, and perhaps its ordinal.
        const INDEXED: usize = 14;
        let aggregates = self.panes.iter().flat_map(|panes| &panes.aggregators).map(|states| states.heap(sample));
        self.events.heap(sample) + INDEXED * self.indexes.len() * self.events.len() + aggregates.sum::<usize>()
    }
}
