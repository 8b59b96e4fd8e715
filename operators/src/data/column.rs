//! A column of values of one type.

use epl_compiler::{Type, Value};
use serde::{Deserialize, Serialize};

use super::{Rows, Texts, drop_front, prefetch_at};

/// The values of a column. Where a row is null, its cell means nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cells {
    /// For `BOOLEAN`.
    Boolean(Vec<bool>),
    /// For `BIGINT`.
    Int(Vec<i64>),
    /// For `DOUBLE`.
    Double(Vec<f64>),
    /// For `STRING`.
    Text(Texts),
    /// For every other type.
    Any(Vec<Value>),
}

/// Runs the same code on the vector inside any kind of cells.
macro_rules! each {
    ($cells:expr, $inner:ident => $body:expr) => {
        match $cells {
            Cells::Boolean($inner) => $body,
            Cells::Int($inner) => $body,
            Cells::Double($inner) => $body,
            Cells::Text($inner) => $body,
            Cells::Any($inner) => $body,
        }
    };
}

/// Values of one type, any of which may be null.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    cells: Cells,
    /// Rows past its end are not null, so a column without nulls pays nothing for them.
    nulls: Vec<bool>,
}

impl From<Cells> for Column {
    fn from(cells: Cells) -> Self {
        Self { cells, nulls: Vec::new() }
    }
}

impl Column {
    /// An empty column of this type, with room for `capacity` rows.
    pub fn with_capacity(ty: Type, capacity: usize) -> Self {
        let mut cells = match ty {
            Type::Boolean => Cells::Boolean(Vec::new()),
            Type::Int => Cells::Int(Vec::new()),
            Type::Double => Cells::Double(Vec::new()),
            Type::Text => Cells::Text(Texts::default()),
            Type::Null | Type::List | Type::Map | Type::Any => Cells::Any(Vec::new()),
        };
        each!(&mut cells, cells => cells.reserve(capacity));
        cells.into()
    }

    /// A column of this type that holds `values`.
    pub fn from_values(ty: Type, values: impl IntoIterator<Item = Value>) -> Self {
        let values = values.into_iter();
        let mut column = Self::with_capacity(ty, values.size_hint().0);
        values.for_each(|value| column.push(value));
        column
    }

    /// `cells`, with a null at each row that `nulls` marks.
    pub(crate) fn with_nulls(cells: Cells, nulls: Vec<bool>) -> Self {
        Self { cells, nulls }
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        each!(&self.cells, cells => cells.len())
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the cells: `ANY` unless they are of a kind with a layout of its own.
    pub fn layout(&self) -> Type {
        match self.cells {
            Cells::Boolean(_) => Type::Boolean,
            Cells::Int(_) => Type::Int,
            Cells::Double(_) => Type::Double,
            Cells::Text(_) => Type::Text,
            Cells::Any(_) => Type::Any,
        }
    }

    /// The cells.
    pub fn cells(&self) -> &Cells {
        &self.cells
    }

    /// The cells, for appending values that are not null.
    pub fn cells_mut(&mut self) -> &mut Cells {
        &mut self.cells
    }

    /// Which rows are null. Those past the end of the slice are not.
    pub(crate) fn nulls(&self) -> &[bool] {
        &self.nulls
    }

    /// Whether the value at `row` is null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row) == Some(&true)
    }

    /// The value at `row`.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Value {
        match &self.cells {
            _ if self.is_null(row) => Value::Null,
            Cells::Boolean(cells) => Value::Boolean(cells[row]),
            Cells::Int(cells) => Value::Int(cells[row]),
            Cells::Double(cells) => Value::Double(cells[row]),
            Cells::Text(cells) => Value::Text(cells.text(row)),
            Cells::Any(cells) => cells[row].clone(),
        }
    }

    /// Asks for the values at `rows` to be brought into the cache, if they are numbers.
    #[inline]
    pub(crate) fn prefetch(&self, rows: impl Iterator<Item = usize>) {
        match &self.cells {
            Cells::Int(cells) => rows.for_each(|row| prefetch_at(cells, row)),
            Cells::Double(cells) => rows.for_each(|row| prefetch_at(cells, row)),
            Cells::Boolean(_) | Cells::Text(_) | Cells::Any(_) => {}
        }
    }

    /// Appends a value.
    ///
    /// # Panics
    /// If the value is neither null nor of the column's type.
    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        match (&mut self.cells, value) {
            (_, Value::Null) => self.push_null(),
            (Cells::Boolean(cells), Value::Boolean(value)) => cells.push(value),
            (Cells::Int(cells), Value::Int(value)) => cells.push(value),
            (Cells::Double(cells), Value::Double(value)) => cells.push(value),
            (Cells::Text(cells), Value::Text(value)) => cells.push(value.as_bytes()),
            (Cells::Any(cells), value) => cells.push(value),
            (_, value) => self.refuse(value),
        }
    }

    /// Does what [`Column::push`] does with a copy of `value`, but copies text only once.
    #[inline]
    pub(crate) fn push_copy(&mut self, value: &Value) {
        match (&mut self.cells, value) {
            (Cells::Text(cells), Value::Text(text)) => cells.push(text.as_bytes()),
            _ => self.push(value.clone()),
        }
    }

    #[cold]
    fn refuse(&self, value: Value) -> ! {
        panic!("{} does not belong in a column of {}", value.quoted(), self.layout())
    }

    /// Appends a null.
    pub fn push_null(&mut self) {
        self.nulls.resize(self.len(), false);
        self.nulls.push(true);
        each!(&mut self.cells, cells => cells.push(Default::default()));
    }

    /// Drops the rows from `length` on.
    pub fn truncate(&mut self, length: usize) {
        self.nulls.truncate(length);
        each!(&mut self.cells, cells => cells.truncate(length));
    }

    pub(super) fn drop_front(&mut self, count: usize) {
        let marked = count.min(self.nulls.len());
        drop_front(&mut self.nulls, marked);
        match &mut self.cells {
            Cells::Boolean(cells) => drop_front(cells, count),
            Cells::Int(cells) => drop_front(cells, count),
            Cells::Double(cells) => drop_front(cells, count),
            Cells::Text(cells) => cells.drop_front(count),
            Cells::Any(cells) => drop_front(cells, count),
        }
    }

    /// Appends rows of a column of the same type.
    pub(crate) fn extend(&mut self, from: &Column, rows: &Rows<'_>) {
        if !from.nulls.is_empty() {
            let mut nulls = Vec::with_capacity(rows.len());
            rows.for_each(|row| nulls.push(from.is_null(row)));
            if nulls.contains(&true) {
                self.nulls.resize(self.len(), false);
                self.nulls.extend(nulls);
            }
        }
        match (&mut self.cells, &from.cells) {
            (Cells::Boolean(to), Cells::Boolean(from)) => rows.copy(from, to),
            (Cells::Int(to), Cells::Int(from)) => rows.copy(from, to),
            (Cells::Double(to), Cells::Double(from)) => rows.copy(from, to),
            (Cells::Text(to), Cells::Text(from)) => to.extend(from, rows),
            (Cells::Any(to), Cells::Any(from)) => rows.copy(from, to),
            _ => panic!("a column of {} cannot take rows of {}", self.layout(), from.layout()),
        }
    }

    pub(crate) fn take(&self, rows: &Rows<'_>) -> Column {
        let mut taken = Column::with_capacity(self.layout(), 0);
        taken.extend(self, rows);
        taken
    }
}
