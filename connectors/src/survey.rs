//! The first pass over a chunk: its least times, and what its undeclared fields hold.

use std::collections::BTreeSet;

use epl_compiler::Type;

use crate::chunker::Chunk;
use crate::dates::Clues;
use crate::format::{Format, Record, Slot, json};
use crate::kinds::Kinds;
use crate::layout::{Heading, Layout, Origin};
use crate::time_field::TimeField;
use crate::times::{TimeCensus, Written};

/// The most field names that are remembered of one stream, for suggestions.
const MOST_NAMES: usize = 200;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Survey {
    /// For each of the layout's time fields.
    pub times: Vec<TimeCensus>,
    /// For each of the layout's targets.
    pub targets: Vec<TargetSurvey>,
    /// The line and cause of the first row that has no stream or time.
    pub first_fault: Option<(u64, String)>,
    /// What the dates in all its fields show.
    pub clues: Clues,
    /// The line and text of the first date that may have the day or the month first.
    pub first_ambiguous_date: Option<(u64, String)>,
    /// The column that seems to hold the time of day, where the time is taken from one that has only dates.
    pub clock_column: Option<String>,
    /// Whether any row names its stream.
    pub is_routed: bool,
    /// Whether some row is of a table that has no time.
    pub has_timeless: bool,
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct TargetSurvey {
    pub rows: u64,
    /// For each of the slots that [`Surveyor`] looks at.
    pub kinds: Vec<Kinds>,
    pub names: BTreeSet<String>,
    pub has_intervals: bool,
}

/// A field whose cells are looked at.
pub(crate) struct Watched {
    pub name: String,
    pub slot: Slot,
    /// What the program uses it as. `Double` stands for any number.
    pub usage: Option<Type>,
}

pub(crate) struct Surveyor {
    pub layout: Layout,
    /// For each target.
    pub watched: Vec<Vec<Watched>>,
    /// For each target, the fields that are declared `TIMESTAMP`.
    stamps: Vec<Vec<Slot>>,
    /// Whether it looks only at the rows that have quotes. Declared numbers are watched just for their decimal mark,
    /// and between commas only a quoted one can have a comma.
    pub is_hasty: bool,
    is_json: bool,
    expects_commas: bool,
}

impl Surveyor {
    /// Under a header, declared fields need no look unless they are numbers, and `SELECT *` needs one at every column.
    pub fn new(layout: Layout, format: &Format, may_be_hasty: bool) -> Self {
        let (header, expects_commas) = (format.header(), format.expects_commas());
        let (mut all_watched, mut all_stamps, mut is_hasty) = (Vec::new(), Vec::new(), may_be_hasty);
        for target in &layout.targets {
            let (mut watched, mut stamps) = (Vec::new(), Vec::new());
            for (field, origin) in &target.fields {
                let is_number = target.is_declared && field.ty.is_number() && !field.is_timestamp;
                let usage = if is_number { Some(Type::Double) } else { field.usage };
                match *origin {
                    Origin::Slot(slot, _) => {
                        stamps.extend(field.is_timestamp.then_some(slot));
                        let is_watched = header.is_none() || !target.is_declared || is_number;
                        watched.extend(is_watched.then(|| Watched { name: field.name.clone(), slot, usage }));
                    }
                    Origin::Record => {
                        let columns = header.into_iter().flatten().cloned().zip(0..);
                        watched.extend(columns.map(|(name, slot)| Watched { name, slot, usage: None }));
                    }
                    Origin::Position | Origin::Nowhere => {}
                }
            }
            is_hasty &= header.is_some() && !expects_commas && (target.is_declared || watched.is_empty());
            all_watched.push(watched);
            all_stamps.push(stamps);
        }
        Self { layout, watched: all_watched, stamps: all_stamps, is_hasty, is_json: header.is_none(), expects_commas }
    }

    pub fn empty(&self) -> Survey {
        let target =
            |watched: &Vec<_>| TargetSurvey { kinds: vec![Kinds::default(); watched.len()], ..TargetSurvey::default() };
        let times = vec![TimeCensus::default(); self.layout.time_fields.len()];
        Survey { times, targets: self.watched.iter().map(target).collect(), ..Survey::default() }
    }

    /// Looks at the rows of `chunk` that have a time, but at no more than `most_rows` of them.
    pub fn survey(&self, chunk: &Chunk, mut most_rows: u64) -> Survey {
        if let Some(survey) = (most_rows == u64::MAX).then(|| self.survey_columns(chunk)).flatten() {
            return survey;
        }
        let (layout, mut survey) = (&self.layout, self.empty());
        let has_stamps = self.stamps.iter().any(|stamps| !stamps.is_empty());
        let needs_cells = has_stamps
            || layout.time_fields.iter().any(|field| !self.is_json && field.may_lack_clock)
            || (!self.is_hasty && self.watched.iter().any(|watched| !watched.is_empty()));
        let needs_more = needs_cells || self.is_json || layout.start_slot.or(layout.stream_slot).is_some();
        layout.reader.for_each(
            chunk,
            (!needs_cells).then(|| layout.last_heading_slot()),
            #[inline(always)]
            |record| match layout.heading(record) {
                Ok(Some(heading)) if most_rows > 0 => {
                    most_rows -= 1;
                    if let Some(field) = heading.time_field {
                        survey.times[field].count(heading.time);
                        if let Written::Date(..) = heading.time {
                            self.look_at_date(record, &heading, &layout.time_fields[field], &mut survey);
                        }
                    } else {
                        survey.has_timeless = true;
                    }
                    if needs_more || record.has_quotes {
                        self.look_at_fields(record, &heading, &mut survey);
                    }
                    survey.targets[heading.target].rows += 1;
                }
                Ok(_) => {}
                Err(cause) => _ = survey.first_fault.get_or_insert((record.line, cause)),
            },
        );
        survey
    }

    /// The survey of a chunk that can be read a column at a time, and has no dates.
    fn survey_columns(&self, chunk: &Chunk) -> Option<Survey> {
        let (target, field) = self.layout.only_heading().filter(|&(target, _)| self.stamps[target].is_empty())?;
        let (grid, mut survey) = (self.layout.reader.grid(chunk)?, self.empty());
        survey.times[field].count_all(&grid.whole_numbers(self.layout.time_fields[field].slot)?);
        let found = &mut survey.targets[target];
        found.rows = grid.rows() as u64;
        for (kinds, field) in found.kinds.iter_mut().zip(&self.watched[target]).filter(|_| !self.is_hasty) {
            grid.column(field.slot).for_each(|cell| kinds.add(Kinds::of(cell, self.expects_commas)));
        }
        Some(survey)
    }

    #[inline(never)]
    fn look_at_date(&self, record: &Record<'_>, heading: &Heading, field: &TimeField, survey: &mut Survey) {
        survey.add_clues(heading.time, record, field.date_slot(record));
        if survey.targets[heading.target].rows == 0 {
            survey.clock_column = field.clock_beside(record, &self.layout.reader);
        }
    }

    fn look_at_fields(&self, record: &Record<'_>, heading: &Heading, survey: &mut Survey) {
        let (layout, is_set) = (&self.layout, |slot: Slot| !record.cell(slot).is_null());
        survey.is_routed |= layout.stream_slot.is_some_and(is_set);
        for &slot in &self.stamps[heading.target] {
            if is_set(slot)
                && heading.time_field.is_none_or(|field| slot != layout.time_fields[field].slot)
                && let Ok(time) = Written::read(record.cell(slot), &layout.calendar)
            {
                survey.add_clues(time, record, slot);
            }
        }
        let target = &mut survey.targets[heading.target];
        if record.has_quotes || !self.is_hasty {
            for (kinds, field) in target.kinds.iter_mut().zip(&self.watched[heading.target]) {
                kinds.add(Kinds::of(record.cell(field.slot), self.expects_commas));
            }
        }
        if layout.start_slot.is_some_and(is_set) {
            target.has_intervals |= layout.times(record, heading).is_ok_and(|(start, end)| start < end);
        }
        if self.is_json && target.rows < 4 {
            add_names(record.text, "", &mut target.names);
        }
    }
}

fn add_names(object: &[u8], prefix: &str, names: &mut BTreeSet<String>) {
    for (name, value) in json::entries(object).unwrap_or_default().into_iter().take(MOST_NAMES) {
        let path = format!("{prefix}{name}");
        if value.starts_with('{') && path.len() < 100 && names.len() < MOST_NAMES {
            add_names(value.as_bytes(), &format!("{path}."), names);
        }
        names.insert(path);
    }
}

impl Survey {
    #[inline(always)]
    fn add_clues(&mut self, time: Written, record: &Record<'_>, slot: Slot) {
        let Written::Date(_, clues) = time else { return };
        self.clues.0 |= clues.0;
        if clues.has(Clues::EITHER_FIRST) {
            self.first_ambiguous_date.get_or_insert_with(|| (record.line, record.cell(slot).quoted()));
        }
    }

    pub fn has_rows(&self) -> bool {
        self.targets.iter().any(|target| target.rows > 0)
    }

    /// Adds what `other` has found.
    pub fn absorb(&mut self, other: Survey) {
        self.times.iter_mut().zip(&other.times).for_each(|(census, more)| census.add(more));
        (self.clues.0, self.is_routed) = (self.clues.0 | other.clues.0, self.is_routed || other.is_routed);
        self.first_ambiguous_date =
            self.first_ambiguous_date.take().into_iter().chain(other.first_ambiguous_date).min();
        self.clock_column = self.clock_column.take().into_iter().chain(other.clock_column).min();
        self.first_fault = self.first_fault.take().into_iter().chain(other.first_fault).min();
        for (target, more) in self.targets.iter_mut().zip(other.targets) {
            target.rows += more.rows;
            target.kinds.iter_mut().zip(more.kinds).for_each(|(kinds, more)| kinds.add(more));
            target.names = std::mem::take(&mut target.names).union(&more.names).take(MOST_NAMES).cloned().collect();
            target.has_intervals |= more.has_intervals;
        }
    }
}
