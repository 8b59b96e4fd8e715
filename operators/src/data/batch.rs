//! Events of one stream, a column at a time.

use epl_compiler::Type;
use epl_compiler::plan::Edge;
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::{Cells, Column, Places, Position, Rows};

/// Events with the same fields. Operators exchange these, and timely's timestamp is only a bound on their times.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub(crate) ends: Places,
    /// `None` if every event starts where it ends.
    pub(crate) starts: Option<Places>,
    pub(crate) columns: Vec<Column>,
}

impl Batch {
    /// Input events, in any order. Each has an end, a position of its own, and a row in every column.
    ///
    /// # Panics
    /// If the lengths differ.
    pub fn new(ends: Vec<Micros>, positions: Vec<Position>, columns: Vec<Column>) -> Self {
        let lengths_agree = positions.len() == ends.len() && columns.iter().all(|column| column.len() == ends.len());
        assert!(lengths_agree, "a batch needs as many positions and values as times");
        Self {
            ends: Places::of_roots(ends, positions.into_iter().map(Position::root).collect()),
            starts: None,
            columns,
        }
    }

    /// These events as intervals. Each start must be no later than its end.
    ///
    /// # Panics
    /// If there is not one start for each event.
    pub fn with_starts(mut self, starts: Vec<Micros>) -> Self {
        assert_eq!(starts.len(), self.len(), "a batch needs as many starts as ends");
        if starts != self.ends.times {
            self.starts = Some(self.ends.starting_at(&starts));
        }
        self
    }

    /// Events at the same places as these, with other columns.
    ///
    /// # Panics
    /// If a column does not have one row for each event.
    pub fn with_columns(self, columns: Vec<Column>) -> Self {
        assert!(columns.iter().all(|column| column.len() == self.len()), "a column needs a row for each event");
        Self { columns, starts: None, ..self }
    }

    /// The number of events.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no events.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// When each event starts.
    pub fn start_times(&self) -> &[Micros] {
        &self.places(Edge::Start).times
    }

    /// When each event ends.
    pub fn end_times(&self) -> &[Micros] {
        &self.ends.times
    }

    /// The input row that caused each event, unless a tick or a delay did.
    pub fn positions(&self) -> impl Iterator<Item = Option<Position>> {
        (0..self.len()).map(|row| self.ends.get(row).position())
    }

    /// The fields, in the order in which the plan lists them.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Whether its columns can hold these types.
    pub(crate) fn has_layout(&self, types: impl Iterator<Item = Type>) -> bool {
        types.map(|ty| Column::with_capacity(ty, 0).layout()).eq(self.columns.iter().map(Column::layout))
    }

    #[inline]
    pub(crate) fn places(&self, edge: Edge) -> &Places {
        self.starts.as_ref().filter(|_| edge == Edge::Start).unwrap_or(&self.ends)
    }

    /// The numbers in `column`, if there is one. They say which variant of a family each event is for.
    pub(crate) fn variants(&self, column: Option<usize>) -> Option<&[i64]> {
        if let Cells::Int(variants) = self.columns.get(column?)?.cells() { Some(variants) } else { None }
    }

    /// The number of events that end before `time`, in a batch that is in order.
    pub(crate) fn count_before(&self, time: Micros) -> usize {
        self.ends.times.partition_point(|&end| end < time)
    }

    /// These rows' places, with `columns` for them.
    pub(crate) fn take_places(&self, rows: &Rows<'_>, columns: Vec<Column>) -> Batch {
        Batch { ends: self.ends.take(rows), starts: self.starts.as_ref().map(|starts| starts.take(rows)), columns }
    }

    pub(crate) fn take(&self, rows: &Rows<'_>) -> Batch {
        self.take_places(rows, self.columns.iter().map(|column| column.take(rows)).collect())
    }

    pub(crate) fn extend(&mut self, from: &Batch, rows: &Rows<'_>) {
        if self.is_empty() {
            *self = from.take(rows);
            return;
        }
        if self.starts.is_some() || from.starts.is_some() {
            self.starts.get_or_insert_with(|| self.ends.clone()).extend(from.places(Edge::Start), rows);
        }
        self.ends.extend(&from.ends, rows);
        self.columns.iter_mut().zip(&from.columns).for_each(|(to, from)| to.extend(from, rows));
    }

    pub(crate) fn append(&mut self, other: Batch) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            self.extend(&other, &Rows::Range(0..other.len()));
        }
    }

    /// Drops the first `count` events.
    pub(crate) fn drop_front(&mut self, count: usize) {
        if count == self.len() {
            *self = Batch::default();
            return;
        }
        self.starts.iter_mut().chain([&mut self.ends]).for_each(|places| places.drop_front(count));
        self.columns.iter_mut().for_each(|column| column.drop_front(count));
    }

    /// These events in event order.
    pub(crate) fn sorted(self) -> Batch {
        match self.ends.order() {
            Some(order) => self.take(&Rows::Picked(&order)),
            None => self,
        }
    }
}
