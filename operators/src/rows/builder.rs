//! Puts the fields of one stream's rows in columns.

use compact_str::CompactString;
use epl_compiler::plan::{EVERY_FIELD, Field, STREAM_NAME};
use epl_compiler::time::{self, Micros, TimeUnit};
use epl_compiler::{Type, Value};
use serde::Serialize;

use super::Error;
use super::encode::to_time;
use super::fields::{Name, Visitor, follow, path_inside, visit};
use super::to_value::{Sink, give, to_value};
use crate::data::{Batch, Cells, Column, Position};

/// A field of a row, and what is done with it.
struct Expected {
    name: CompactString,
    constant: Option<&'static str>,
    how: Use,
    /// The columns that it fills, each from a path inside it or from the whole of it.
    columns: Vec<(usize, Option<String>)>,
}

enum Use {
    Nothing,
    /// It is this column, and nothing else.
    Column(usize, Type),
    /// It fills its columns, and is part of [`EVERY_FIELD`].
    Several,
}

pub(super) struct Builder {
    fields: Vec<Field>,
    unit: TimeUnit,
    times: Vec<Micros>,
    positions: Vec<Position>,
    columns: Vec<Column>,
    /// The fields of the last row, in order. The next row nearly always has the same.
    uses: Vec<Expected>,
    /// How many of `uses` are known to give each column one value.
    whole_after: Option<usize>,
    /// The column of [`EVERY_FIELD`], and this row's entries for it.
    every: Option<(usize, Vec<(CompactString, Value)>)>,
}

impl Builder {
    pub fn new(fields: Vec<Field>, unit: TimeUnit) -> Self {
        Self {
            columns: fields.iter().map(|field| Column::with_capacity(field.ty, 0)).collect(),
            every: fields.iter().position(|field| field.name == EVERY_FIELD).map(|column| (column, Vec::new())),
            fields,
            unit,
            times: Vec::new(),
            positions: Vec::new(),
            uses: Vec::new(),
            whole_after: None,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, row: &impl Serialize, time: Micros, position: Position) -> Result<(), Error> {
        match visit(row, self) {
            Ok(fields) if self.whole_after == Some(fields) => {}
            outcome => self.even_out(outcome)?,
        }
        self.times.push(time);
        self.positions.push(position);
        Ok(())
    }

    /// Adds rows a column at a time, which takes half as long. It adds none, and returns false, unless each has the fields
    /// of the last row, and values that fit.
    pub fn extend(&mut self, rows: &[impl Serialize], times: &[Micros], positions: &[Position]) -> bool {
        let Some(count) = self.whole_after.filter(|&count| count == self.uses.len()) else { return false };
        let is_simple = |expected: &Expected| expected.constant.is_some() && !matches!(expected.how, Use::Several);
        let fills = |(position, expected): (usize, &Expected)| {
            let Use::Column(column, ty) = expected.how else { return true };
            let mut only = Only { position, name: expected.constant, column: &mut self.columns[column], ty };
            rows.iter().all(|row| visit(row, &mut only) == Ok(count))
        };
        let length = self.times.len() + rows.len();
        let is_whole = !self.fields.is_empty()
            && self.uses.iter().all(is_simple)
            && self.uses.iter().enumerate().all(fills)
            && self.columns.iter().all(|column| column.len() == length);
        if is_whole {
            self.times.extend_from_slice(times);
            self.positions.extend_from_slice(positions);
        } else {
            self.columns.iter_mut().for_each(|column| column.truncate(self.times.len()));
        }
        is_whole
    }

    /// Makes up for the fields that a row lacks or has twice, or takes it out if it has failed.
    #[inline(never)]
    fn even_out(&mut self, fields: Result<usize, Error>) -> Result<(), Error> {
        if let Some((column, entries)) = &mut self.every {
            self.columns[*column].push(Value::Map(entries.drain(..).collect()));
        }
        let rows = self.times.len() + usize::from(fields.is_ok());
        self.whole_after = fields.as_ref().ok().copied().filter(|_| self.every.is_none());
        for column in self.columns.iter_mut().filter(|column| column.len() != rows) {
            self.whole_after = None;
            if column.len() < rows { column.push_null() } else { column.truncate(rows) }
        }
        fields.map(drop)
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn take(&mut self) -> Batch {
        let rows = self.times.len();
        let fresh = self.fields.iter().map(|field| Column::with_capacity(field.ty, rows)).collect();
        Batch::new(
            std::mem::replace(&mut self.times, Vec::with_capacity(rows)),
            std::mem::replace(&mut self.positions, Vec::with_capacity(rows)),
            std::mem::replace(&mut self.columns, fresh),
        )
    }

    /// Works out the use of a field, which is expected at this position from now on.
    #[inline(never)]
    fn expect(&mut self, position: usize, Name { text: name, constant }: Name<'_>) {
        if let Some(expected) = self.uses.get_mut(position).filter(|expected| expected.name == name) {
            expected.constant = constant;
            return;
        }
        let fills = |(column, field): (usize, &Field)| match path_inside(name, &field.name) {
            None if field.name != name || name == EVERY_FIELD => None,
            path => Some((column, path.map(str::to_owned))),
        };
        let columns: Vec<_> = self.fields.iter().enumerate().filter_map(fills).collect();
        let how = match (&columns[..], &self.every) {
            ([], None) => Use::Nothing,
            (&[(column, None)], None) if !self.fields[column].is_timestamp => {
                Use::Column(column, self.fields[column].ty)
            }
            _ => Use::Several,
        };
        self.whole_after = None;
        self.uses.truncate(position);
        self.uses.push(Expected { name: name.into(), constant, how, columns });
    }

    #[inline(never)]
    fn fill_several(&mut self, position: usize, value: Value) -> Result<(), Error> {
        let Expected { name, columns, .. } = &self.uses[position];
        for (column, path) in columns {
            let (field, part) =
                (&self.fields[*column], path.as_ref().map_or_else(|| value.clone(), |path| follow(&value, path)));
            let part = match to_time(&part, self.unit).filter(|_| field.is_timestamp) {
                Some(time) => time::to_millis(time).into(),
                None => convert(part, field.ty)?,
            };
            self.columns[*column].push(part);
        }
        self.every
            .iter_mut()
            .filter(|_| name != STREAM_NAME)
            .for_each(|every| every.1.push((name.clone(), value.clone())));
        Ok(())
    }
}

impl Visitor for Builder {
    #[inline(always)]
    fn field<V: Serialize + ?Sized>(&mut self, position: usize, name: Name<'_>, value: &V) -> Result<(), Error> {
        if !self.uses.get(position).is_some_and(|expected| name.is(expected.constant)) {
            self.expect(position, name);
        }
        // It is matched where it lies: a copy of it would stall the processor for longer than all the rest takes.
        match self.uses[position].how {
            Use::Nothing => Ok(()),
            Use::Column(column, ty) => give(value, Append(&mut self.columns[column], ty)),
            Use::Several => self.fill_several(position, to_value(value)?),
        }
    }
}

/// Appends one field to its column, if a row has it where it is expected.
struct Only<'a> {
    position: usize,
    name: Option<&'static str>,
    column: &'a mut Column,
    ty: Type,
}

impl Visitor for Only<'_> {
    #[inline(always)]
    fn field<V: Serialize + ?Sized>(&mut self, position: usize, name: Name<'_>, value: &V) -> Result<(), Error> {
        if position == self.position && name.is(self.name) { give(value, Append(self.column, self.ty)) } else { Ok(()) }
    }
}

/// Appends a value to a column that is to hold this type.
struct Append<'a>(&'a mut Column, Type);

impl Append<'_> {
    #[inline(never)]
    fn other_text(self, text: &str) -> Result<(), Error> {
        self.value(text.into())
    }
}

impl Sink for Append<'_> {
    type Ok = ();

    #[inline(never)]
    fn value(self, value: Value) -> Result<(), Error> {
        convert(value, self.1).map(|value| self.0.push(value))
    }

    #[inline(always)]
    fn int(self, int: i64) -> Result<(), Error> {
        let Cells::Int(cells) = self.0.cells_mut() else { return self.value(int.into()) };
        cells.push(int);
        Ok(())
    }

    #[inline(always)]
    fn double(self, double: f64) -> Result<(), Error> {
        let Cells::Double(cells) = self.0.cells_mut() else { return self.value(double.into()) };
        cells.push(double);
        Ok(())
    }

    #[inline(always)]
    fn text(self, text: &str) -> Result<(), Error> {
        let Cells::Text(cells) = self.0.cells_mut() else { return self.other_text(text) };
        cells.push(text.as_bytes());
        Ok(())
    }
}

fn convert(value: Value, ty: Type) -> Result<Value, Error> {
    match (value, ty) {
        (value, _) if value.ty() == ty || value.is_null() || ty == Type::Any => Ok(value),
        (Value::Int(int), Type::Double) => Ok(Value::Double(int as f64)),
        (value, _) => match value.as_int().filter(|_| ty == Type::Int) {
            Some(int) => Ok(int.into()),
            None => Err(Error::new(format_args!("{} is not {}", value.quoted(), ty.describe()))),
        },
    }
}
