//! Saves and restores a node: its queues and its kernel. Its timers follow from the clock.

use epl_compiler::time::Micros;

use super::Node;
use crate::data::{Batch, Position, Rows, positions};
use crate::snapshot::{Loader, Part, Saver};

impl Node {
    pub fn save(&self, saver: &mut Saver<'_>) {
        debug_assert_eq!(self.cursor, self.loaded, "a snapshot is taken between rounds");
        for (input, queue) in self.queues.iter().enumerate().filter(|(_, queue)| queue.earliest().is_some()) {
            let events = queue.contents();
            saver.put_events((Part::Queue, input), (&events, 0..events.len()), Vec::new);
        }
        let reads_ticks = |&feed: &usize| saver.plan.streams[saver.plan.feeds[feed].stream].ticks.is_some();
        if saver.plan.nodes[self.id].feeds.iter().any(reads_ticks) {
            saver.put(Part::Latest, None, &(self.last_required, self.last_event));
        }
        self.kernel.save(saver);
    }

    pub fn last_position(&self) -> Option<Position> {
        let last = |events: Batch| (0..events.len()).filter_map(|row| events.ends.get(row).position()).max();
        self.queues.iter().filter_map(|queue| last(queue.contents())).max()
    }

    pub fn restore(&mut self, loader: &Loader<'_>) -> Option<()> {
        let holders = loader.plan().holder_count(self.id);
        self.began = (0..holders).map(|holder| loader.began(holder)).min().flatten();
        self.resumed_at = loader.cursor;
        self.skip_to(self.began.map_or(loader.cursor, |began| began.max(loader.cursor)));
        for input in 0..self.queues.len() {
            self.push(input, loader.events(Part::Queue, input)?.0);
        }
        for origin in loader.origins(None) {
            for latest in loader.bodies::<(Micros, Micros)>(origin, Part::Latest) {
                let (required, any) = latest?;
                (self.last_required, self.last_event) = (self.last_required.max(required), self.last_event.max(any));
            }
        }
        let rows = loader.table_rows();
        if !rows.is_empty() {
            self.push(1, rows.take(&Rows::Range(rows.count_before(loader.cursor)..rows.len())));
        }
        self.kernel.restore(&Loader { cursor: self.cursor, ..*loader })
    }
}

/// Those of `events` that do not end before `time`.
#[cold]
pub(super) fn from(time: Micros, events: Batch) -> Batch {
    events.take(&Rows::Picked(&positions(events.end_times().iter().map(|&end| end >= time))))
}
