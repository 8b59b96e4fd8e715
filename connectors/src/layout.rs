//! How the records of one source become events of a plan: their stream, their time and their fields.

use std::collections::BTreeMap;

use epl_compiler::Plan;
use epl_compiler::plan::{END_TIME, EVERY_FIELD, Field, LATE_STREAM, START_TIME, STREAM_NAME, StreamId};
use epl_compiler::time::{self, Micros, TimeUnit};
use foldhash::HashMap;
use jiff::tz::TimeZone;

use crate::format::{Reader, Record, Slot};
use crate::source::Source;
use crate::times::Written;
use crate::{Error, ReadOptions};

/// The names that a time field is recognised by.
const TIME_NAMES: [&str; 12] = [
    "ts",
    "time",
    "timestamp",
    "@timestamp",
    "_time",
    "datetime",
    "date_time",
    "event_time",
    "eventTime",
    "event_ts",
    "time_stamp",
    "Timestamp",
];

pub(crate) struct Layout {
    pub reader: Reader,
    /// What rows can be. The last is for the streams that the program does not have.
    pub targets: Vec<Target>,
    by_name: HashMap<Vec<u8>, usize>,
    /// The field that names a row's stream, unless the command line does.
    stream_slot: Option<Slot>,
    /// The stream of the rows that name none.
    default_stream: (String, usize),
    /// Every field that a row's time may be in.
    pub time_fields: Vec<TimeField>,
    pub start_slot: Option<Slot>,
    pub zone: TimeZone,
    pub source: usize,
}

pub(crate) struct TimeField {
    pub name: String,
    pub slot: Slot,
    /// `None` until a survey has found it.
    pub unit: Option<TimeUnit>,
}

#[derive(Default)]
pub(crate) struct Target {
    /// The input stream, if a query reads it.
    pub stream: Option<StreamId>,
    /// Why it takes no rows from a source.
    refusal: Option<String>,
    /// Indexes of time fields in order of preference. A row may have only one from each inner list.
    time_choices: Vec<Vec<usize>>,
    pub fields: Vec<(Field, Origin)>,
    pub is_declared: bool,
    is_timeless: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Slot(Slot),
    /// All the record's fields, as a map.
    Record,
    Nowhere,
}

/// The first things to know about a record.
pub(crate) struct Heading {
    pub target: usize,
    /// An index into the layout's time fields, unless the row is [`TIMELESS`].
    pub time_field: Option<usize>,
    pub time: Written,
}

/// The time of the rows of a table that has none: they hold from the beginning.
pub(crate) const TIMELESS: Written = Written::Date(-time::LIMIT);

impl Layout {
    /// `units` are those that a survey found, by field name.
    pub fn new(
        source: &Source,
        plan: &Plan,
        options: &ReadOptions,
        units: &BTreeMap<String, TimeUnit>,
    ) -> Result<Self, Error> {
        let mut layout = Layout {
            reader: source.format.reader(),
            targets: Vec::new(),
            by_name: HashMap::default(),
            stream_slot: None,
            default_stream: Default::default(),
            time_fields: Vec::new(),
            start_slot: None,
            zone: options.zone.clone(),
            source: source.number,
        };
        layout.fill(source, plan, options).map_err(|cause| source.error(cause))?;
        for field in &mut layout.time_fields {
            let unit = options.time_unit.or(units.get(&field.name).copied());
            field.unit = if field.name == END_TIME { Some(TimeUnit::Milliseconds) } else { unit };
        }
        Ok(layout)
    }

    fn fill(&mut self, source: &Source, plan: &Plan, options: &ReadOptions) -> Result<(), String> {
        let fed = plan.inputs().filter(|(_, stream, _)| !stream.is_written && stream.name != LATE_STREAM);
        let fed = fed.filter(|input| !input.1.is_table());
        let only_input =
            Some(fed.map(|input| input.1.name.clone()).collect::<Vec<_>>()).filter(|names| names.len() == 1);
        let stem = || source.spec.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let table = plan.input(&stem()).filter(|&id| plan.streams[id].is_table()).map(|_| stem());
        let default_name =
            source.spec.stream.clone().or(table).or(only_input.and_then(|mut names| names.pop())).unwrap_or_else(stem);
        self.stream_slot = if source.spec.stream.is_some() { None } else { self.reader.slot(STREAM_NAME)? };
        self.start_slot = self.reader.slot(START_TIME)?;

        let is_routed = self.stream_slot.is_some();
        for (id, stream) in
            plan.streams.iter().enumerate().filter(|(_, stream)| is_routed || stream.name == default_name)
        {
            let mut target = Target::default();
            match stream.input.as_ref().filter(|_| stream.name != LATE_STREAM) {
                Some(input) => {
                    target.stream = Some(id).filter(|_| !stream.readers.is_empty());
                    target.is_declared = input.is_declared;
                    target.is_timeless = stream.is_table() && input.time_field.is_none();
                    target.time_choices =
                        self.time_choices(input.time_field.as_ref().or(options.time_field.as_ref()))?;
                    for field in &stream.fields {
                        let slot = if field.name == EVERY_FIELD { None } else { self.reader.slot(&field.name)? };
                        let is_whole = field.name == EVERY_FIELD;
                        target.fields.push((
                            field.clone(),
                            slot.map_or(if is_whole { Origin::Record } else { Origin::Nowhere }, Origin::Slot),
                        ));
                    }
                }
                None if stream.ticks.is_some() || stream.input.is_some() => {
                    target.refusal = Some(format!("the engine makes the events of `{}`", stream.name));
                }
                None => {
                    let cure = "to feed it too, declare it with CREATE STREAM";
                    target.refusal = Some(format!("queries write the stream `{}`; {cure}", stream.name));
                }
            }
            self.by_name.insert(stream.name.clone().into_bytes(), self.targets.len());
            self.targets.push(target);
        }
        // The rows of other streams move the clock, by whichever time field they have.
        let mut time_choices = self.time_choices(options.time_field.as_ref())?;
        for name in plan.inputs().filter_map(|input| input.2.time_field.as_ref()) {
            time_choices.extend(self.time_choices(Some(name))?);
        }
        self.targets.push(Target { time_choices, ..Target::default() });
        let default = self.target_named(default_name.as_bytes());
        self.default_stream = (default_name, default);
        self.check_header(source, plan, options)
    }

    /// With a header, a missing time or stream is a fault of the whole file.
    fn check_header(&self, source: &Source, plan: &Plan, options: &ReadOptions) -> Result<(), String> {
        let (Some(header), None) = (source.format.header(), self.stream_slot) else { return Ok(()) };
        let target = &self.targets[self.default_stream.1];
        let declared = target.stream.and_then(|id| plan.streams[id].input.as_ref()?.time_field.as_ref());
        let columns = format!("the columns are `{}`", header.join("`, `"));
        match (&target.refusal, target.time_choices.first(), declared.or(options.time_field.as_ref())) {
            (Some(refusal), ..) => Err(refusal.clone()),
            _ if target.is_timeless => Ok(()),
            (_, Some(choice), _) if choice.len() > 1 => Err(self.ambiguity(choice.iter().copied())),
            (_, Some(_), _) => Ok(()),
            (_, None, Some(name)) => Err(format!("there is no column `{name}` for the time; {columns}")),
            (_, None, None) => Err(format!("no column looks like the time: name it with --time; {columns}")),
        }
    }

    fn time_choices(&mut self, named: Option<&String>) -> Result<Vec<Vec<usize>>, String> {
        let preferences = named.map_or(vec![vec![END_TIME], TIME_NAMES.to_vec()], |name| vec![vec![name]]);
        let mut choices = Vec::new();
        for names in preferences {
            let mut choice = Vec::new();
            for name in names {
                let Some(slot) = self.reader.slot(name)? else { continue };
                let known = self.time_fields.iter().position(|field| field.slot == slot);
                let index = known.unwrap_or(self.time_fields.len());
                self.time_fields.extend(known.is_none().then(|| TimeField { name: name.to_owned(), slot, unit: None }));
                choice.extend(Some(index).filter(|index| !choice.contains(index)));
            }
            choices.extend(Some(choice).filter(|choice| !choice.is_empty()));
        }
        Ok(choices)
    }

    fn ambiguity(&self, fields: impl Iterator<Item = usize>) -> String {
        let names: Vec<&str> = fields.map(|field| self.time_fields[field].name.as_str()).collect();
        format!("the time could be `{}`: choose with --time", names.join("` or `"))
    }

    fn target_named(&self, name: &[u8]) -> usize {
        self.by_name.get(name).copied().unwrap_or(self.targets.len() - 1)
    }

    /// The last cell that [`Self::heading`] and the start of an event need.
    pub fn last_heading_slot(&self) -> Slot {
        self.time_fields
            .iter()
            .map(|field| field.slot)
            .chain(self.stream_slot)
            .chain(self.start_slot)
            .max()
            .unwrap_or(0)
    }

    /// Whether a row may have a start of its own.
    pub fn may_have_intervals(&self, target: &Target) -> bool {
        self.start_slot.is_some()
            && target.time_choices.iter().flatten().any(|&field| self.time_fields[field].name == END_TIME)
    }

    pub fn stream_name(&self, record: &Record<'_>) -> String {
        let named = self.stream_slot.map(|slot| record.cell(slot)).filter(|cell| !cell.is_null());
        named.map_or_else(
            || self.default_stream.0.clone(),
            |cell| String::from_utf8_lossy(&cell.text().unwrap_or_default()).into(),
        )
    }

    /// A record's stream and time. It has none if it has no readable time and no query reads its stream.
    #[inline]
    pub fn heading(&self, record: &Record<'_>) -> Result<Option<Heading>, String> {
        if let Some(fault) = &record.fault {
            return Err(fault.clone());
        }
        let index = match self.stream_slot.map(|slot| record.cell(slot)).filter(|cell| !cell.is_null()) {
            Some(cell) => self.target_named(&cell.text()?),
            None => self.default_stream.1,
        };
        let target = &self.targets[index];
        match self.time(record, target) {
            _ if target.is_timeless => Ok(Some(Heading { target: index, time_field: None, time: TIMELESS })),
            Ok((field, time)) => Ok(Some(Heading { target: index, time_field: Some(field), time })),
            Err(cause) if target.stream.is_some() || target.refusal.is_some() => Err(cause),
            Err(_) => Ok(None),
        }
    }

    #[inline]
    fn time(&self, record: &Record<'_>, target: &Target) -> Result<(usize, Written), String> {
        let cell = |field: usize| record.cell(self.time_fields[field].slot);
        for choice in &target.time_choices {
            let mut present = choice.iter().copied().filter(|&field| !cell(field).is_null());
            match (present.next(), present.next()) {
                (None, _) => {}
                (Some(a), Some(b)) => return Err(self.ambiguity([a, b].into_iter())),
                (Some(field), None) => {
                    let written = Written::read(cell(field), &self.zone);
                    return Ok((
                        field,
                        written.map_err(|cause| format!("`{}`: {cause}", self.time_fields[field].name))?,
                    ));
                }
            }
        }
        Err(target.refusal.clone().unwrap_or_else(|| match &target.time_choices[..] {
            [choice] if choice.len() == 1 => format!("it has no time in `{}`", self.time_fields[choice[0]].name),
            _ => "it has no time: name the field with --time".to_owned(),
        }))
    }

    /// The start and the end of a record's event.
    #[inline]
    pub fn times(&self, record: &Record<'_>, heading: &Heading) -> Result<(Micros, Micros), String> {
        let Some(field) = heading.time_field.map(|field| &self.time_fields[field]) else {
            return Ok((-time::LIMIT, -time::LIMIT));
        };
        let end = heading.time.micros(field.unit);
        let start = match self
            .start_slot
            .map(|slot| record.cell(slot))
            .filter(|cell| !cell.is_null() && field.name == END_TIME)
        {
            Some(cell) => {
                Written::read(cell, &self.zone).map_err(|cause| format!("`{START_TIME}`: {cause}"))?.micros(field.unit)
            }
            None => end,
        };
        if start > end {
            Err("it starts after it ends".into())
        } else if start < -time::LIMIT || end > time::LIMIT {
            Err(format!("`{}`: {} is out of range for a time", field.name, record.cell(field.slot).quoted()))
        } else {
            Ok((start, end))
        }
    }
}
