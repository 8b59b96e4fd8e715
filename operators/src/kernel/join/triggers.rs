//! Which events a search starts from, and when.

use std::collections::BTreeSet;

use epl_compiler::plan::{Extent, Search};
use epl_compiler::time::Micros;

use super::table::Table;

/// The triggers of one search. Each is due at its end or, under an open end, `WITHIN` after its start.
pub(super) struct Triggers {
    pub table: usize,
    /// How long after its start a trigger is due, under an open end.
    wait: Option<Micros>,
    /// Waiting triggers by due time and row, once an interval has put them out of the table's order.
    reordered: Option<BTreeSet<(Micros, u64)>>,
}

impl Triggers {
    pub fn new(search: &Search) -> Self {
        let wait = if let Extent::OpenEnd(within) = search.extent { Some(within) } else { None };
        Self { table: search.tables[search.trigger].expect("the trigger has a table"), wait, reordered: None }
    }

    pub fn waits(&self) -> bool {
        self.wait.is_some()
    }

    pub fn due_time(&self, table: &Table, row: usize) -> Micros {
        self.wait.map_or(table.events.end_times()[row], |wait| table.events.start_times()[row] + wait)
    }

    /// Takes note of the table's rows from `first_new` on.
    pub fn load(&mut self, table: &Table, first_new: usize, cursor: Micros) {
        if self.wait.is_none() || (self.reordered.is_none() && table.events.starts.is_none()) {
            return;
        }
        let rows = if self.reordered.is_some() { first_new } else { 0 }..table.events.len();
        let due = rows.map(|row| (self.due_time(table, row), row));
        // An event that is longer than WITHIN is in no match.
        let waiting = due.filter(|&(due, row)| due >= cursor.max(table.events.end_times()[row]));
        let waiting: Vec<_> = waiting.map(|(due, row)| (due, table.base + row as u64)).collect();
        self.reordered.get_or_insert_default().extend(waiting);
    }

    /// The rows that are due from `from` up to `to`, in order of their due time.
    pub fn between(&self, table: &Table, from: Micros, to: Micros) -> Vec<u32> {
        match &self.reordered {
            Some(waiting) => waiting.range((from, 0)..(to, 0)).map(|trigger| (trigger.1 - table.base) as u32).collect(),
            None => (self.first_due(table, from) as u32..self.first_due(table, to) as u32).collect(),
        }
    }

    fn first_due(&self, table: &Table, time: Micros) -> usize {
        table.events.count_before(time - self.wait.unwrap_or(0))
    }

    /// When the trigger is due that has `skipped` others between `from` and itself.
    pub fn nth_due(&self, table: &Table, from: Micros, skipped: usize) -> Option<Micros> {
        match &self.reordered {
            Some(waiting) => waiting.range((from, 0)..).nth(skipped).map(|trigger| trigger.0),
            None => Some(self.first_due(table, from) + skipped)
                .filter(|&row| row < table.events.len())
                .map(|row| self.due_time(table, row)),
        }
    }

    /// Forgets the triggers that were due before `cursor`.
    pub fn expire(&mut self, cursor: Micros) {
        self.reordered.iter_mut().for_each(|waiting| *waiting = waiting.split_off(&(cursor, 0)));
    }
}
