//! Parses a chunk into column batches. A row that does not fit is set aside whole, with its cause.

use std::collections::BTreeMap;

use compact_str::CompactString;
use epl_compiler::Value;
use epl_compiler::plan::{END_TIME, Field, START_TIME, STREAM_NAME, StreamId};
use epl_compiler::time::{self, Micros, to_millis};
use timely_epl::Events;
use timely_epl::data::{Batch, Column, Position};

use crate::cell::{self, Cell};
use crate::chunker::Chunk;
use crate::format::csv::Grid;
use crate::format::{Record, json};
use crate::layout::{Layout, Origin, Target};
use crate::times::Written;

/// An input row that was not used.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct BadRow {
    /// Its source and line.
    pub position: Position,
    /// Why it was not used.
    pub cause: String,
    /// The row as it was written.
    pub text: String,
    /// If it came too late, how far it was behind the latest event before it.
    pub lateness: Option<Micros>,
}

/// How many rows a source has had.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct RowCounts {
    /// The events of each stream that a query reads.
    pub read: BTreeMap<StreamId, u64>,
    /// The rows of those streams that came too late, which are not among the events.
    pub late: BTreeMap<StreamId, u64>,
    /// The rows of other streams.
    pub unread: u64,
    /// The name of one such stream.
    pub unread_example: Option<String>,
    /// The lines of text logs that the user's pattern did not pick.
    pub passed_over: u64,
    /// The end of the latest event of any stream.
    pub latest: Option<Micros>,
}

impl RowCounts {
    /// Adds `other` to these.
    pub fn add(&mut self, other: &RowCounts) {
        other.read.iter().for_each(|(&stream, count)| *self.read.entry(stream).or_default() += count);
        other.late.iter().for_each(|(&stream, count)| *self.late.entry(stream).or_default() += count);
        self.unread += other.unread;
        self.passed_over += other.passed_over;
        self.unread_example = self.unread_example.iter().chain(&other.unread_example).min().cloned();
        self.latest = self.latest.max(other.latest);
    }
}

/// What a chunk held.
#[derive(Clone, Default)]
pub struct Decoded {
    /// A batch for each stream.
    pub events: Vec<Events>,
    /// The rows that were not used.
    pub bad_rows: Vec<BadRow>,
    /// The rows that were.
    pub counts: RowCounts,
    /// The events of the late ones among the bad rows, if the source [keeps those](crate::Live::keeping_late_rows).
    pub late: Vec<Events>,
}

struct Builder {
    /// Empty until an event has a start of its own.
    starts: Vec<Micros>,
    ends: Vec<Micros>,
    positions: Vec<Position>,
    columns: Vec<Column>,
}

impl Builder {
    fn new(target: &Target, capacity: usize) -> Self {
        let columns = target.fields.iter().map(|(field, _)| Column::with_capacity(field.ty, capacity)).collect();
        Self {
            starts: Vec::new(),
            ends: Vec::with_capacity(capacity),
            positions: Vec::with_capacity(capacity),
            columns,
        }
    }

    #[inline(always)]
    fn push_fields(
        &mut self,
        layout: &Layout,
        target: &Target,
        record: &Record<'_>,
        is_utf8: bool,
    ) -> Result<(), String> {
        for ((field, origin), column) in target.fields.iter().zip(&mut self.columns) {
            match *origin {
                Origin::Slot(slot, mark)
                    if !field.is_timestamp && record.cell(slot).push_plain(column, mark, is_utf8) => {}
                _ => push_value(layout, record, (field, *origin), column)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn push_times(&mut self, (start, end): (Micros, Micros), position: Position) {
        if start != end || !self.starts.is_empty() {
            self.starts.extend_from_slice(&self.ends[self.starts.len()..]);
            self.starts.push(start);
        }
        self.ends.push(end);
        self.positions.push(position);
    }

    fn finish(mut self) -> Batch {
        self.undo_row();
        let batch = Batch::new(self.ends, self.positions, self.columns);
        if self.starts.is_empty() { batch } else { batch.with_starts(self.starts) }
    }

    fn undo_row(&mut self) {
        self.columns.iter_mut().for_each(|column| column.truncate(self.ends.len()));
    }
}

/// The slow way into a column, for all that is not a cell in its plainest form.
#[inline(never)]
fn push_value(
    layout: &Layout,
    record: &Record<'_>,
    (field, origin): (&Field, Origin),
    column: &mut Column,
) -> Result<(), String> {
    let value = match origin {
        Origin::Slot(slot, _) if field.is_timestamp => timestamp(layout, record, slot),
        Origin::Slot(slot, mark) => record.cell(slot).convert(field, mark),
        Origin::Record => whole_record(layout, record),
        Origin::Position => Ok(layout.lineage(record.line)),
        Origin::Nowhere => Ok(Value::Null),
    };
    value.map(|value| column.push(value)).map_err(|cause| format!("`{}`: {cause}", field.name))
}

fn timestamp(layout: &Layout, record: &Record<'_>, slot: usize) -> Result<Value, String> {
    let (cell, field) = (record.cell(slot), layout.time_fields.iter().find(|field| field.slot == slot));
    let time = match field {
        _ if cell.is_null() => return Ok(Value::Null),
        Some(field) => field.read(record, &layout.calendar)?.micros(field.unit),
        None => Written::read(cell, &layout.calendar)?.micros(None),
    };
    Ok(to_millis(time).into())
}

fn whole_record(layout: &Layout, record: &Record<'_>) -> Result<Value, String> {
    let fields: Vec<(CompactString, Value)> = match &layout.reader {
        crate::format::Reader::Table(header) => {
            let value = |slot| if record.cell(slot).is_null() { Ok(Value::Null) } else { record.cell(slot).value() };
            header
                .names
                .iter()
                .enumerate()
                .map(|(slot, name)| Ok((name.into(), value(slot)?)))
                .collect::<Result<_, String>>()?
        }
        crate::format::Reader::JsonLines(_) => {
            let entry = |(name, text): (_, &str)| Ok((name, json::value(text.as_bytes(), 0)?));
            json::entries(record.text)?.into_iter().map(entry).collect::<Result<_, String>>()?
        }
    };
    Ok(Value::Map(
        fields.into_iter().filter(|field| ![STREAM_NAME, START_TIME, END_TIME].contains(&field.0.as_str())).collect(),
    ))
}

pub(crate) fn bad_row(layout: &Layout, record: &Record<'_>, cause: String) -> BadRow {
    let text = String::from_utf8_lossy(record.text).into_owned();
    BadRow { position: Position::new(layout.source, record.line), cause, text, lateness: None }
}

/// What [`decode`] gives if it admits every row, but a column at a time. It gives up unless each line of the chunk is
/// a good event of one stream.
pub(crate) fn decode_columns(layout: &Layout, chunk: &Chunk) -> Option<Decoded> {
    let (target, field) = layout.only_heading()?;
    let (target, field) = (&layout.targets[target], &layout.time_fields[field]);
    let is_plain = |(field, origin): &(Field, Origin)| match origin {
        Origin::Slot(..) => !field.is_timestamp,
        Origin::Nowhere => true,
        Origin::Record | Origin::Position => false,
    };
    let stream = target.stream.filter(|_| target.fields.iter().all(is_plain))?;
    let grid = layout.reader.grid(chunk)?;
    let ends: Vec<Micros> = match grid.whole_numbers(field.slot) {
        Some(numbers) => numbers.into_iter().map(|whole| Written::Number(whole, 0).micros(field.unit)).collect(),
        None => {
            let whole = |cell: Cell<'_>| cell::int(cell.bytes).map(|whole| Written::Number(whole, 0));
            let end =
                |cell| Some(whole(cell).or_else(|| Written::read(cell, &layout.calendar).ok())?.micros(field.unit));
            grid.column(field.slot).map(end).collect::<Option<_>>()?
        }
    };
    let (least, latest) = ends.iter().fold((0, Micros::MIN), |(low, high), &end| (end.min(low), end.max(high)));
    if least < -time::LIMIT || latest > time::LIMIT {
        return None;
    }
    let is_utf8 = str::from_utf8(&chunk.bytes).is_ok();
    let columns = target.fields.iter().map(|field| column_of(&grid, field, is_utf8)).collect::<Option<_>>()?;
    let lines = chunk.place.first_line..chunk.place.first_line + ends.len() as u64;
    let counts = RowCounts { read: [(stream, ends.len() as u64)].into(), latest: Some(latest), ..RowCounts::default() };
    let batch = Batch::new(ends, lines.map(|line| Position::new(layout.source, line)).collect(), columns);
    Some(Decoded { events: vec![Events::new(Some(stream), batch)], counts, ..Decoded::default() })
}

fn column_of(grid: &Grid<'_>, (field, origin): &(Field, Origin), is_utf8: bool) -> Option<Column> {
    let &Origin::Slot(slot, mark) = origin else {
        return Some(Column::from_values(field.ty, std::iter::repeat_n(Value::Null, grid.rows())));
    };
    let mut column = Column::with_capacity(field.ty, grid.rows());
    for cell in grid.column(slot) {
        if !cell.push_plain(&mut column, mark, is_utf8) {
            column.push(cell.convert(field, mark).ok()?);
        }
    }
    Some(column)
}

/// `admit` is asked about each good row in turn, with its end and whether a query reads it.
#[inline]
pub(crate) fn decode(layout: &Layout, chunk: &Chunk, admit: impl FnMut(&Record<'_>, Micros, bool) -> bool) -> Decoded {
    decode_stamped(layout, chunk, |_| unreachable!("only the rows of live sources have arrival times"), admit)
}

/// As [`decode`], where `arrival` gives the time of a row that has none, by its line.
#[inline]
pub(crate) fn decode_stamped(
    layout: &Layout,
    chunk: &Chunk,
    arrival: impl Fn(u64) -> Micros,
    mut admit: impl FnMut(&Record<'_>, Micros, bool) -> bool,
) -> Decoded {
    let is_utf8 = str::from_utf8(&chunk.bytes).is_ok();
    let mut capacity = memchr::memchr_iter(b'\n', &chunk.bytes).count() + 1;
    let (mut builders, mut decoded) =
        (layout.targets.iter().map(|_| None).collect::<Vec<Option<Builder>>>(), Decoded::default());
    let counts = &mut decoded.counts;
    layout.reader.for_each(
        chunk,
        None,
        #[inline(always)]
        |record| {
            let mut reject = |cause| decoded.bad_rows.push(bad_row(layout, record, cause));
            let heading = match layout.heading(record) {
                Ok(heading) => heading,
                Err(_) if record.is_passed_over => return counts.passed_over += 1,
                Err(cause) => return reject(cause),
            };
            if heading.as_ref().is_none_or(|heading| layout.targets[heading.target].stream.is_none()) {
                counts.unread += 1;
                counts.unread_example.get_or_insert_with(|| layout.stream_name(record));
            }
            let Some(heading) = heading else { return };
            let target = &layout.targets[heading.target];
            let times = match layout.times(record, &heading) {
                Ok(_) if heading.time_field.is_none() && !target.is_timeless => {
                    (arrival(record.line), arrival(record.line))
                }
                Ok(times) => times,
                Err(_) if target.stream.is_none() => return,
                Err(cause) => return reject(cause),
            };
            // The first stream of a chunk is usually its only one.
            let builder =
                builders[heading.target].get_or_insert_with(|| Builder::new(target, std::mem::take(&mut capacity)));
            match builder.push_fields(layout, target, record, is_utf8) {
                Ok(()) if admit(record, times.1, target.stream.is_some()) => {
                    builder.push_times(times, Position::new(layout.source, record.line));
                }
                pushed => {
                    builder.undo_row();
                    pushed.unwrap_or_else(reject);
                }
            }
        },
    );
    for (target, builder) in
        layout.targets.iter().zip(builders).filter_map(|(target, builder)| Some((target, builder?)))
    {
        counts.read.extend(target.stream.map(|stream| (stream, builder.ends.len() as u64)));
        counts.latest = counts.latest.max(builder.ends.iter().copied().max());
        decoded.events.push(Events::new(target.stream, builder.finish()));
    }
    decoded
}
