//! How the records of one source become events of a plan: their stream, their time and their fields.

use epl_compiler::plan::{END_TIME, EVERY_FIELD, Field, LATE_STREAM, START_TIME, STREAM_NAME, StreamId};
use epl_compiler::time::{self, Micros, TimeUnit};
use epl_compiler::{Plan, Value};
use foldhash::HashMap;

use crate::cell;
use crate::conventions::Conventions;
use crate::dates::{Calendar, Clues};
use crate::format::{Expected, Reader, Record, Slot, slot_bit};
use crate::numbers::DecimalMark;
use crate::source::{SourceInfo, SourceSpec};
use crate::time_field::{self, DateField, TimeField};
use crate::times::Written;
use crate::{Error, ReadOptions, Unnamed};

/// The names that a time field is recognised by.
pub(crate) const TIME_NAMES: [&str; 12] = [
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

/// The names that are tried under a header that has none of those.
pub(crate) const LIKELY_TIME_NAMES: [&str; 10] = [
    "time:timestamp",
    "complete timestamp",
    "date time",
    "date/time",
    "event time",
    "time stamp",
    "date",
    "created_at",
    "时间",
    "时间戳",
];

/// Every name that the time of an undeclared stream may have.
pub(crate) fn time_names(options: &ReadOptions) -> impl Iterator<Item = &str> {
    let usual = [END_TIME].into_iter().chain(TIME_NAMES).chain(LIKELY_TIME_NAMES);
    options.time_field.as_deref().into_iter().chain(usual.filter(|_| options.time_field.is_none()))
}

/// The stream of the rows that name none.
fn default_stream(spec: &SourceSpec, plan: &Plan, options: &ReadOptions) -> String {
    let only_input = if let Unnamed::Stream(name) = options.unnamed.settled_by(plan) { Some(name) } else { None };
    let stem = spec.stem_and_extension().0;
    let table = plan.input(&stem).filter(|&id| plan.streams[id].is_table()).map(|_| stem.clone());
    spec.stream.clone().or(table).or(only_input).unwrap_or(stem)
}

/// Whether the source is a table whose rows have no time.
pub(crate) fn is_timeless(spec: &SourceSpec, plan: &Plan, options: &ReadOptions) -> bool {
    let name = default_stream(spec, plan, options);
    plan.inputs().any(|(_, stream, input)| stream.name == name && stream.is_table() && input.time_field.is_none())
}

/// What `plan` says about the columns of a source.
pub(crate) fn expected(spec: &SourceSpec, plan: &Plan, options: &ReadOptions) -> Expected {
    let used = plan.inputs().flat_map(|(_, stream, input)| {
        stream.fields.iter().map(|field| &field.name).chain(&input.declared_fields).map(String::as_str)
    });
    let names = used.chain(time_names(options)).chain([options.stream_field.as_deref().unwrap_or(STREAM_NAME)]);
    let (names, name) = (names.chain(options.date_field.as_deref()), default_stream(spec, plan, options));
    let declared = plan.inputs().find(|input| input.1.name == name).and_then(|(_, stream, input)| {
        let mut times = input.time_field.as_deref().into_iter().chain(time_names(options));
        let position = |name: &str| input.declared_fields.iter().position(|field| field.eq_ignore_ascii_case(name));
        let time = times.find_map(position).map(|time| (time, position(DateField::name(options))));
        (time.is_some() || stream.is_table()).then(|| (input.declared_fields.clone(), time))
    });
    Expected { names: names.map(str::to_lowercase).collect(), declared, calendar: Calendar::new(options) }
}

pub(crate) struct Layout {
    pub reader: Reader,
    /// What rows can be. The last is for the streams that the program does not have.
    pub targets: Vec<Target>,
    by_name: HashMap<Vec<u8>, usize>,
    /// The field that names a row's stream, unless the command line does.
    pub stream_slot: Option<Slot>,
    /// The stream of the rows that name none.
    default_stream: (String, usize),
    /// Every field that a row's time may be in.
    pub time_fields: Vec<TimeField>,
    pub start_slot: Option<Slot>,
    /// The time fields that settle a row's heading if they hold a whole number, and no other of `heading_slots` is filled.
    plain_times: Vec<(usize, Slot)>,
    heading_slots: u64,
    /// The one of those, if no other slot can matter in any row.
    only_time: Option<(usize, Slot)>,
    date: Option<DateField>,
    pub calendar: Calendar,
    pub source: usize,
    source_name: String,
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
    pub is_timeless: bool,
    /// Whether a row that has no time gets that of its arrival.
    pub is_stamped: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// One cell, and the decimal mark of its column.
    Slot(Slot, Option<DecimalMark>),
    /// All the record's fields, as a map.
    Record,
    /// The name of the source and the line.
    Position,
    Nowhere,
}

/// The first things to know about a record.
pub(crate) struct Heading {
    pub target: usize,
    /// An index into the layout's time fields, unless the row is [`TIMELESS`] or gets its arrival time.
    pub time_field: Option<usize>,
    pub time: Written,
}

/// The time of the rows of a table that has none: they hold from the beginning.
pub(crate) const TIMELESS: Written = Written::Date(-time::LIMIT, Clues(0));

impl Layout {
    pub fn new(
        source: &SourceInfo,
        plan: &Plan,
        options: &ReadOptions,
        conventions: &Conventions,
    ) -> Result<Self, Error> {
        let mut layout = Layout {
            reader: source.format.reader(),
            targets: Vec::new(),
            by_name: HashMap::default(),
            stream_slot: None,
            default_stream: Default::default(),
            time_fields: Vec::new(),
            start_slot: None,
            plain_times: Vec::new(),
            heading_slots: 0,
            only_time: None,
            date: None,
            calendar: conventions.calendar.clone(),
            source: source.number,
            source_name: source.name.clone(),
        };
        layout.fill(source, plan, options, conventions).map_err(|cause| source.error(cause))?;
        for field in &mut layout.time_fields {
            let unit = options.time_unit.or(conventions.units.get(&field.name).copied());
            field.unit = if field.name == END_TIME { Some(TimeUnit::Milliseconds) } else { unit };
        }
        let usual = &layout.targets[layout.default_stream.1];
        if !usual.is_timeless && options.time_format.is_none() && options.date_field.is_none() {
            // Every slot of a table is filled, so there the slots that cannot matter must be left out.
            let ranks = if source.format.header().is_some() { 1 } else { usual.time_choices.len() };
            let fields = usual.time_choices.iter().take(ranks).flatten().map(|&at| (at, &layout.time_fields[at]));
            let dates = fields.clone().filter_map(|(_, field)| Some(field.date?.slot));
            let slots = fields.clone().map(|(_, field)| field.slot).chain(dates).chain(layout.stream_slot);
            let is_shared = slots.clone().filter(|&slot| slot_bit(slot) == slot_bit(Slot::MAX)).count() > 1;
            layout.heading_slots = slots.fold(0, |all, slot| all | slot_bit(slot));
            layout.plain_times = fields.filter(|_| !is_shared).map(|(at, field)| (at, field.slot)).collect();
            layout.only_time = layout.plain_time(u64::MAX);
        }
        Ok(layout)
    }

    fn fill(
        &mut self,
        source: &SourceInfo,
        plan: &Plan,
        options: &ReadOptions,
        conventions: &Conventions,
    ) -> Result<(), String> {
        let default_name = default_stream(&source.spec, plan, options);
        let stream_field = options.stream_field.as_deref().unwrap_or(STREAM_NAME);
        self.stream_slot = if source.spec.stream.is_some() { None } else { self.reader.slot(stream_field)? };
        let usual_mark = options.decimal.filter(|_| source.format.header().is_some()).unwrap_or(DecimalMark::Point);
        let origin = |slot| Origin::Slot(slot, conventions.marks.get(&slot).copied().unwrap_or(Some(usual_mark)));
        self.start_slot = self.reader.slot(START_TIME)?;
        self.date = DateField::find(&mut self.reader, options);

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
                    let named = input.time_field.as_ref().or(options.time_field.as_ref());
                    target.is_stamped = source.stamps_rows && named.is_none() && target.stream.is_some();
                    target.time_choices = self.time_choices(named)?;
                    for field in &stream.fields {
                        if field.is_lineage {
                            target.fields.push((field.clone(), Origin::Position));
                            continue;
                        }
                        let slot = if field.name == EVERY_FIELD { None } else { self.reader.slot(&field.name)? };
                        let is_whole = field.name == EVERY_FIELD;
                        target.fields.push((
                            field.clone(),
                            slot.map_or(if is_whole { Origin::Record } else { Origin::Nowhere }, origin),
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
    fn check_header(&self, source: &SourceInfo, plan: &Plan, options: &ReadOptions) -> Result<(), String> {
        let (Some(header), None) = (source.format.header(), self.stream_slot) else { return Ok(()) };
        let target = &self.targets[self.default_stream.1];
        let declared = target.stream.and_then(|id| plan.streams[id].input.as_ref()?.time_field.as_ref());
        let mut columns = format!("the columns are `{}`", header.join("`, `"));
        if header.len() == 1 {
            columns = "the first line is not a header: for a text log, give --pattern".into();
        } else if header.first().is_some_and(|name| name == "column1") {
            columns = format!("there is no header, so CREATE STREAM must list all {} columns in order", header.len());
        }
        if let (Some(name), None) = (&options.stream_field, &source.spec.stream) {
            return Err(format!("there is no column `{name}` for --stream-field; {columns}"));
        }
        let has_field = target.fields.iter().any(|field| matches!(field.1, Origin::Slot(..)));
        let is_plainly_table = has_field || (header.len() > 1 && header[0] != "column1");
        match (&target.refusal, target.time_choices.first(), declared.or(options.time_field.as_ref())) {
            (Some(refusal), ..) => Err(refusal.clone()),
            // A stream that the program does not have yet may turn out to be a table.
            _ if target.is_timeless || source.spec.stream.as_ref().is_some_and(|name| plan.input(name).is_none()) => {
                Ok(())
            }
            _ if options.date_field.is_some() && self.date.is_none() => {
                Err(format!("there is no single column `{}` for --date; {columns}", DateField::name(options)))
            }
            (_, Some(choice), _) if choice.len() > 1 => Err(self.ambiguity(choice.iter().copied())),
            (_, Some(_), _) => Ok(()),
            (_, None, Some(name)) => Err(format!("there is no column `{name}` for the time; {columns}")),
            (_, None, None) if target.is_stamped && is_plainly_table => Ok(()),
            (_, None, None) => Err(format!("no column looks like the time: name it with --time; {columns}")),
        }
    }

    fn time_choices(&mut self, named: Option<&String>) -> Result<Vec<Vec<usize>>, String> {
        let usual = vec![vec![END_TIME], TIME_NAMES.to_vec(), LIKELY_TIME_NAMES.to_vec()];
        let mut choices = Vec::new();
        for (rank, names) in named.map_or(usual, |name| vec![vec![name]]).into_iter().enumerate() {
            if rank == 2 && !choices.is_empty() {
                break;
            }
            let mut choice = Vec::new();
            for name in names {
                let Some(slot) = self.reader.slot(name)? else { continue };
                let known = self.time_fields.iter().position(|field| field.slot == slot);
                let index = known.unwrap_or(self.time_fields.len());
                self.time_fields
                    .extend(known.is_none().then(|| TimeField::new(name, slot, named.is_some(), self.date)));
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

    /// Gives no arrival times to the stream that is the target `index` of `other`.
    pub fn require_times(&mut self, other: &Layout, index: usize) {
        for (name, _) in other.by_name.iter().filter(|named| *named.1 == index) {
            let own = self.target_named(name);
            self.targets[own].is_stamped = false;
        }
    }

    /// The target and the time field of every row, if no other cell bears on a row's stream or times.
    pub fn only_heading(&self) -> Option<(usize, usize)> {
        self.only_time.filter(|_| self.start_slot.is_none()).map(|(field, _)| (self.default_stream.1, field))
    }

    /// The last cell that [`Self::heading`] and the start of an event need.
    pub fn last_heading_slot(&self) -> Slot {
        self.time_fields
            .iter()
            .flat_map(|field| [field.slot].into_iter().chain(field.date.map(|date| date.slot)))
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

    /// The lineage of the row at `line`.
    pub fn lineage(&self, line: u64) -> Value {
        vec![Value::from(format!("{}:{line}", self.source_name))].into()
    }

    pub fn stream_name(&self, record: &Record<'_>) -> String {
        let named = self.stream_slot.map(|slot| record.cell(slot)).filter(|cell| !cell.is_null());
        named.map_or_else(
            || self.default_stream.0.clone(),
            |cell| String::from_utf8_lossy(&cell.text().unwrap_or_default()).into(),
        )
    }

    /// A record's stream and time. It has none if it has no readable time and no query reads its stream.
    #[inline(always)]
    pub fn heading(&self, record: &Record<'_>) -> Result<Option<Heading>, String> {
        if record.fault.is_none()
            && let Some((field, slot)) = self.only_time.or_else(|| self.plain_time(record.filled))
            && let Some(whole) = cell::int(record.cell(slot).bytes)
        {
            return Ok(Some(Heading {
                target: self.default_stream.1,
                time_field: Some(field),
                time: Written::Number(whole, 0),
            }));
        }
        self.any_heading(record)
    }

    #[inline(never)]
    fn plain_time(&self, filled: u64) -> Option<(usize, Slot)> {
        self.plain_times.iter().copied().find(|time| slot_bit(time.1) == filled & self.heading_slots)
    }

    #[inline(never)]
    fn any_heading(&self, record: &Record<'_>) -> Result<Option<Heading>, String> {
        if let Some(fault) = record.fault {
            return Err(fault.into());
        }
        let index = match self.stream_slot.map(|slot| record.cell(slot)).filter(|cell| !cell.is_null()) {
            Some(cell) => self.target_named(&cell.text()?),
            None => self.default_stream.1,
        };
        let target = &self.targets[index];
        match self.time(record, target) {
            _ if target.is_timeless => Ok(Some(Heading { target: index, time_field: None, time: TIMELESS })),
            Ok(Some((field, time))) => Ok(Some(Heading { target: index, time_field: Some(field), time })),
            Ok(None) if target.is_stamped => Ok(Some(Heading { target: index, time_field: None, time: TIMELESS })),
            _ if target.stream.is_none() && target.refusal.is_none() => Ok(None),
            Ok(None) => Err(self.no_time(record, target)),
            Err(cause) => Err(cause),
        }
    }

    #[inline]
    fn time(&self, record: &Record<'_>, target: &Target) -> Result<Option<(usize, Written)>, String> {
        let cell = |field: usize| record.cell(self.time_fields[field].slot);
        let is_set =
            |&field: &usize| record.filled & slot_bit(self.time_fields[field].slot) != 0 && !cell(field).is_null();
        for choice in &target.time_choices {
            let mut present = choice.iter().copied().filter(is_set);
            match (present.next(), present.next()) {
                (None, _) => {}
                (Some(a), Some(b)) => return Err(self.ambiguity([a, b].into_iter())),
                (Some(field), None) => {
                    let written = self.time_fields[field].read(record, &self.calendar);
                    let named = |cause| format!("`{}`: {cause}", self.time_fields[field].name);
                    return Ok(Some((field, written.map_err(named)?)));
                }
            }
        }
        Ok(None)
    }

    fn no_time(&self, record: &Record<'_>, target: &Target) -> String {
        target.refusal.clone().unwrap_or_else(|| match &target.time_choices[..] {
            [choice] if choice.len() == 1 => format!("it has no time in `{}`", self.time_fields[choice[0]].name),
            _ => time_field::missing(record),
        })
    }

    /// The start and the end of a record's event.
    #[inline(always)]
    pub fn times(&self, record: &Record<'_>, heading: &Heading) -> Result<(Micros, Micros), String> {
        let Some(field) = heading.time_field.map(|field| &self.time_fields[field]) else {
            return Ok((-time::LIMIT, -time::LIMIT));
        };
        let end = heading.time.micros(field.unit);
        let has_start = self.start_slot.is_some_and(|slot| !record.cell(slot).is_null());
        if !has_start && (-time::LIMIT..=time::LIMIT).contains(&end) {
            return Ok((end, end));
        }
        self.interval(record, field, end)
    }

    fn interval(&self, record: &Record<'_>, field: &TimeField, end: Micros) -> Result<(Micros, Micros), String> {
        let start = match self
            .start_slot
            .map(|slot| record.cell(slot))
            .filter(|cell| !cell.is_null() && field.name == END_TIME)
        {
            Some(cell) => Written::read(cell, &self.calendar)
                .map_err(|cause| format!("`{START_TIME}`: {cause}"))?
                .micros(field.unit),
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
