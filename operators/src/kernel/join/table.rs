//! The recent events of one feed, with their indexes.

mod saved;

use epl_compiler::expr::ExprKind;
use epl_compiler::plan::{self, Grid};
use epl_compiler::time::Micros;

use crate::aggregate::{Aggregator, aggregator};
use crate::data::key::{Dictionary, Keys, NO_SLOT};
use crate::data::{Batch, Column, Rows, drop_front};
use crate::kernel::BEGINNING;
use crate::kernel::index::Index;

pub(super) struct Table {
    /// In event order. The first ones may have expired.
    pub events: Batch,
    /// How many events have been dropped from the front.
    pub base: u64,
    pub indexes: Vec<Index>,
    /// How many of the first events have expired, and are in no index.
    expired: usize,
    /// For each index, the slot of each event.
    pub slots: Vec<Vec<u32>>,
    pub panes: Option<Panes>,
}

/// The aggregates of a table in which each row is the first event of its pane and group.
pub(super) struct Panes {
    /// Each has one state for each row.
    pub aggregators: Vec<Box<dyn Aggregator>>,
    /// How many events each row stands for.
    pub counts: Vec<u64>,
    /// The keys of recent panes, since the next pane mostly has the same.
    keys: Dictionary,
    /// By slot, the key's row in the open pane, or `NO_SLOT`.
    open_rows: Vec<u32>,
    /// The slots that have a row in the open pane. Those rows are the table's last.
    open_slots: Vec<u32>,
    open_until: Micros,
}

impl Table {
    pub fn new(plan: &plan::Table) -> Self {
        let panes = plan.panes.as_ref().map(|panes| Panes {
            aggregators: panes.aggregates.iter().map(aggregator).collect(),
            counts: Vec::new(),
            keys: Dictionary::default(),
            open_rows: Vec::new(),
            open_slots: Vec::new(),
            open_until: BEGINNING,
        });
        let indexes = plan.indexes.iter().map(|_| Index::default()).collect();
        let slots = vec![Vec::new(); plan.indexes.len()];
        Self { events: Batch::default(), base: 0, indexes, expired: 0, slots, panes }
    }

    /// How many of its events have not expired.
    pub fn live(&self) -> usize {
        self.events.len() - self.expired
    }

    pub fn load(&mut self, plan: &plan::Table, events: Batch, dictionary: &mut Dictionary) {
        let rows = match (&mut self.panes, &plan.panes) {
            (Some(panes), Some(plan)) => panes.fold(plan, &events),
            _ => events,
        };
        self.append(plan, rows, dictionary);
    }

    fn append(&mut self, plan: &plan::Table, rows: Batch, dictionary: &mut Dictionary) {
        if rows.is_empty() {
            return;
        }
        let held = self.events.len();
        for (key, slots) in plan.indexes.iter().zip(&mut self.slots) {
            if key.is_empty() {
                slots.resize(held + rows.len(), 0);
                continue;
            }
            let keys = Keys::of(&rows.columns, key, rows.len());
            dictionary.intern(&keys, 0..rows.len(), slots);
            keys.null_rows().iter().for_each(|&row| slots[held + row] = NO_SLOT);
        }
        self.events.append(rows);
        for ((key, index), slots) in plan.indexes.iter().zip(&mut self.indexes).zip(&self.slots) {
            index.extend(slots, if key.is_empty() { 1 } else { dictionary.slots() }, self.events.end_times(), held);
        }
    }

    /// The number of events that no search needs if it reaches back to `horizon`. A look-up sees one microsecond
    /// beyond its range, to count ties.
    fn count_expired(&self, horizon: Micros) -> usize {
        self.events.count_before(horizon - Micros::from(!self.indexes.is_empty())).max(self.expired)
    }

    /// Takes expired events out of the indexes, and drops them once they are enough to pay for moving the rest.
    pub fn expire(&mut self, horizon: Micros) {
        let expired = self.count_expired(horizon);
        for (index, slots) in self.indexes.iter_mut().zip(&self.slots) {
            index.drop_oldest(&slots[self.expired..expired]);
            index.compact();
        }
        self.expired = expired;
        if expired == 0 || 2 * expired < self.events.len() {
            return;
        }
        let live = self.events.len() - expired;
        self.events.drop_front(expired);
        (self.base, self.expired) = (self.base + expired as u64, 0);
        self.indexes.iter_mut().for_each(|index| index.renumber(expired));
        self.slots.iter_mut().for_each(|slots| drop_front(slots, expired));
        if let Some(panes) = &mut self.panes {
            panes.counts.drain(..expired);
            panes.aggregators.iter_mut().for_each(|aggregator| aggregator.drop_front(expired));
            if live < panes.open_slots.len() {
                panes.open_until = BEGINNING;
            } else {
                panes.open_slots.iter().for_each(|&slot| panes.open_rows[slot as usize] -= expired as u32);
            }
        }
    }
}

/// The columns that an aggregate reads, if its arguments are nothing but columns of its own alias.
pub(super) fn stored_arguments<'a>(
    aggregate: &plan::Aggregate,
    alias: Option<usize>,
    events: &'a Batch,
) -> Option<Vec<&'a Column>> {
    let column = |argument: &epl_compiler::expr::Expr| match argument.kind {
        ExprKind::Field(of, column) if alias.is_none_or(|alias| alias == of) => events.columns.get(column),
        _ => None,
    };
    aggregate.arguments.iter().map(column).collect()
}

/// The time at which the pane that holds `time` gives way to the next.
fn pane_end(grids: &[Grid], time: Micros) -> Micros {
    grids.iter().map(|grid| grid.at_or_after(time).max(time + 1)).min().unwrap_or(Micros::MAX)
}

impl Panes {
    /// Adds `events` to the aggregates. Returns those that are the first of their pane and group.
    fn fold(&mut self, plan: &plan::Panes, events: &Batch) -> Batch {
        let keys = Keys::of(&events.columns, &plan.key, events.len());
        let (mut groups, mut firsts) = (Vec::with_capacity(events.len()), Vec::new());
        while let Some(&time) = events.end_times().get(groups.len()) {
            if time >= self.open_until {
                self.close();
                self.open_until = pane_end(&plan.grids, time);
            }
            let rows = groups.len()..events.count_before(self.open_until);
            self.keys.intern(&keys, rows.clone(), &mut groups);
            self.open_rows.resize(self.keys.slots(), NO_SLOT);
            let open_rows = &mut self.open_rows[..];
            for (row, group) in rows.clone().zip(&mut groups[rows]) {
                let open_row = &mut open_rows[*group as usize];
                if *open_row == NO_SLOT {
                    *open_row = self.counts.len() as u32;
                    self.counts.push(0);
                    self.open_slots.push(*group);
                    firsts.push(row as u32);
                }
                *group = *open_row;
                self.counts[*group as usize] += 1;
            }
        }
        for (aggregate, aggregator) in plan.aggregates.iter().zip(&mut self.aggregators) {
            aggregator.grow(self.counts.len());
            aggregator.add(&groups, &stored_arguments(aggregate, None, events).expect("panes read stored columns"), 0);
        }
        events.take(&Rows::Picked(&firsts))
    }

    /// Ends the open pane, and forgets the keys if few of them were in it.
    fn close(&mut self) {
        if self.keys.slots() > 4 * self.open_slots.len() + 1024 {
            (self.keys, self.open_rows, self.open_slots) = Default::default();
        }
        self.open_slots.drain(..).for_each(|slot| self.open_rows[slot as usize] = NO_SLOT);
    }
}
