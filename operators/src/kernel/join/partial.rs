//! Partial matches, a column at a time.

use epl_compiler::plan::{self, AliasId, Edge, Moment};
use epl_compiler::time::Micros;

use super::table::Table;
use crate::data::{Batch, Column, Place, Rows, gather};
use crate::eval::{Binding, Evaluator, UserState};
use crate::kernel::index::Index;

/// Partial matches that have all been through the same steps.
#[derive(Clone, Default)]
pub(super) struct Partials {
    pub len: usize,
    /// For each alias, its row in its table. Empty while the alias is not bound.
    pub rows: Vec<Vec<u32>>,
    /// By slot.
    pub aggregates: Vec<Option<Column>>,
    /// Under `BATCHMODE`, the time before which a match can no longer start. Otherwise empty.
    pub floors: Vec<Micros>,
    /// In a search for first matches, which shorter partial match each extends. Otherwise empty.
    pub owners: Vec<u32>,
}

impl Partials {
    pub fn of_triggers(search: &plan::Search, rows: Vec<u32>) -> Self {
        let mut partials = Self { len: rows.len(), rows: vec![Vec::new(); search.tables.len()], ..Self::default() };
        partials.rows[search.trigger] = rows;
        partials
    }

    pub fn take(&self, picked: &[u32]) -> Self {
        fn pick<T: Clone>(all: &[T], picked: &[u32]) -> Vec<T> {
            if all.is_empty() { Vec::new() } else { gather(all, picked) }
        }
        Self {
            len: picked.len(),
            rows: self.rows.iter().map(|rows| pick(rows, picked)).collect(),
            aggregates: self
                .aggregates
                .iter()
                .map(|column| Some(column.as_ref()?.take(&Rows::Picked(picked))))
                .collect(),
            floors: pick(&self.floors, picked),
            owners: pick(&self.owners, picked),
        }
    }

    /// Keeps those at `picked`, which is in ascending order.
    pub fn keep(&mut self, picked: &[u32]) {
        if picked.len() < self.len {
            *self = self.take(picked);
        }
    }

    pub fn append(&mut self, other: Partials) {
        if self.len == 0 {
            *self = Partials { floors: Vec::new(), ..other };
            return;
        }
        self.len += other.len;
        self.owners.extend(&other.owners);
        self.rows.iter_mut().zip(&other.rows).for_each(|(rows, more)| rows.extend(more));
        for (column, more) in self.aggregates.iter_mut().flatten().zip(other.aggregates.iter().flatten()) {
            column.extend(more, &Rows::Range(0..other.len));
        }
    }

    pub fn set_aggregate(&mut self, slot: usize, column: Column) {
        self.aggregates.resize(self.aggregates.len().max(slot + 1), None);
        self.aggregates[slot] = Some(column);
    }
}

/// The tables, as one search sees them.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub join: &'a plan::Join,
    pub search: &'a plan::Search,
    pub tables: &'a [Table],
}

impl<'a> View<'a> {
    #[inline]
    pub fn table(self, alias: AliasId) -> &'a Table {
        &self.tables[self.search.tables[alias].expect("a search reads only the aliases of its branch")]
    }

    #[inline]
    pub fn events(self, alias: AliasId) -> &'a Batch {
        &self.table(alias).events
    }

    #[inline]
    pub fn index(self, lookup: &plan::Lookup) -> &'a Index {
        &self.table(lookup.alias).indexes[lookup.index]
    }

    #[inline]
    pub fn place(self, partials: &Partials, at: usize, alias: AliasId, edge: Edge) -> Place<'a> {
        self.events(alias).places(edge).get(partials.rows[alias][at] as usize)
    }

    /// The time of `moment` in each partial match.
    #[inline]
    pub fn times<'p>(
        self,
        partials: &'p Partials,
        moment: Moment,
    ) -> impl ExactSizeIterator<Item = Micros> + use<'a, 'p> {
        let times = &self.events(moment.alias).places(moment.edge).times[..];
        partials.rows[moment.alias].iter().map(move |&row| times[row as usize])
    }

    pub fn evaluator<'p, 's>(self, partials: &'p Partials, state: Option<&'s mut UserState>) -> Evaluator<'p, 's>
    where
        'a: 'p,
    {
        let bind = |(table, rows): (&Option<usize>, &'p Vec<u32>)| {
            Some(Binding { batch: &self.tables[(*table)?].events, rows: Some(rows) })
        };
        Evaluator::new(
            partials.len,
            self.search.tables.iter().zip(&partials.rows).map(bind).collect(),
            &partials.aggregates,
            state,
        )
    }
}
