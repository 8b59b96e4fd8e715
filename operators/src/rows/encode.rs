//! Rows of the host's types, as batches of events.

use std::sync::Arc;

use epl_compiler::plan::{STREAM_NAME, StreamId};
use epl_compiler::time::{self, Micros, TimeUnit};
use epl_compiler::{Plan, Value};
use serde::Serialize;

use super::Error;
use super::builder::Builder;
use super::fields::Picker;
use super::to_value::{AsValue, Sink};
use crate::data::{Batch, Position};
use crate::notice::Failure;

/// The time of a row that has none that can be used.
pub(crate) const NO_TIME: Micros = Micros::MAX;
/// Above the values of a field that breaks ties. It leaves positions for the events that still tie.
const TIE_LIMIT: i64 = (1 << 61) - (1 << 32);

/// The input stream that rows are events of. A `&str` converts to [`Target::Stream`].
#[derive(Clone, Debug)]
pub enum Target {
    /// The one with this name.
    Stream(String),
    /// The one that each row's variant or `_stream_` field names. Case and underscores do not count, so the variant
    /// `CardSwipe` feeds `card_swipe`. A row that names no input stream only moves the clock.
    ByVariant,
}

impl Target {
    /// The input stream called `name`.
    pub(crate) fn stream(plan: &Plan, name: &str) -> Result<StreamId, Error> {
        let known = plan.inputs().map(|input| &*input.1.name);
        plan.input(name).ok_or_else(|| Error::unknown("the program has no input stream", name, known))
    }
}

impl From<&str> for Target {
    fn from(name: &str) -> Self {
        Self::Stream(name.into())
    }
}

/// Where rows keep their time, and what orders those that have the same.
#[derive(Clone)]
pub(crate) struct Reading {
    /// For the streams that declare none.
    pub time_field: Option<String>,
    pub unit: TimeUnit,
    pub tie_field: Option<String>,
}

impl Reading {
    pub fn set_time(&mut self, field: &str, unit: TimeUnit) {
        (self.time_field, self.unit) = (Some(field.into()), unit);
    }
}

impl Default for Reading {
    fn default() -> Self {
        Self { time_field: None, unit: TimeUnit::Milliseconds, tie_field: None }
    }
}

/// Finds a row's stream and time.
#[derive(Clone)]
pub(crate) struct Router {
    pub(super) plan: Arc<Plan>,
    pub(super) reading: Reading,
    /// The stream of every row, unless each names its own.
    pub(super) only: Option<StreamId>,
    variants: Vec<(&'static str, Option<StreamId>)>,
}

impl Router {
    pub fn new(plan: &Arc<Plan>, target: &Target, reading: Reading) -> Result<Self, Error> {
        let only = if let Target::Stream(name) = target { Some(Target::stream(plan, name)?) } else { None };
        Ok(Self { only, ..Self::by_variant(plan, reading) })
    }

    pub fn by_variant(plan: &Arc<Plan>, reading: Reading) -> Self {
        Self { plan: plan.clone(), reading, only: None, variants: Vec::new() }
    }

    pub fn has_tie_field(&self) -> bool {
        self.reading.tie_field.is_some()
    }

    pub(super) fn stream_named(&self, name: &str) -> Option<StreamId> {
        fn letters(name: &str) -> impl Iterator<Item = char> {
            name.chars().filter(|&letter| letter != '_').flat_map(char::to_lowercase)
        }
        let similar = || self.plan.inputs().find(|input| letters(&input.1.name).eq(letters(name))).map(|input| input.0);
        self.plan.input(name).or_else(similar)
    }

    #[inline(always)]
    fn stream(&mut self, row: &impl Serialize) -> Result<Option<StreamId>, Error> {
        if self.only.is_some() {
            return Ok(self.only);
        }
        match Picker::new(STREAM_NAME, AsValue).pick(row) {
            Ok((Some(variant), _)) => Ok(match self.variants.iter().find(|known| known.0 == variant) {
                Some(known) => known.1,
                None => self.variants.push_mut((variant, self.stream_named(variant))).1,
            }),
            Ok((None, Some(Value::Text(name)))) => Ok(self.stream_named(&name)),
            Ok((None, _)) => Err(Error::new("it is not an enum, and has no `_stream_` field to name its stream")),
            Err(error) => Err(error),
        }
    }

    #[inline(always)]
    pub fn time_field(&self, stream: Option<StreamId>) -> Option<&str> {
        let declared = stream.and_then(|id| self.plan.streams[id].input.as_ref()?.time_field.as_deref());
        declared.or(self.reading.time_field.as_deref())
    }

    /// The time of each row, or [`NO_TIME`]. `timestamp` is that of the rows whose stream has no time field.
    pub fn times(&mut self, rows: &[impl Serialize], timestamp: Micros) -> Vec<Micros> {
        let sink = AsTime { unit: self.reading.unit, scale: self.reading.unit.to_micros(1, 0) };
        match (self.only, self.time_field(self.only)) {
            (Some(_), None) => vec![timestamp; rows.len()],
            (Some(_), Some(name)) => {
                let mut picker = Picker::new(name, sink);
                rows.iter().map(|row| time_in(row, &mut picker)).collect()
            }
            (None, _) => {
                let streams: Vec<_> = rows.iter().map(|row| self.stream(row).unwrap_or(None)).collect();
                let time = |(row, stream)| {
                    self.time_field(stream).map_or(timestamp, |name| time_in(row, &mut Picker::new(name, sink)))
                };
                rows.iter().zip(streams).map(time).collect()
            }
        }
    }

    /// Says that `row` was not used.
    #[cold]
    pub fn failure(&mut self, row: &impl Serialize, time: Micros, cause: impl ToString) -> Failure {
        let origin = self.stream(row).ok().flatten().map_or("input", |stream| &self.plan.streams[stream].name);
        Failure::new(origin, Some(time).filter(|time| time.unsigned_abs() <= time::LIMIT as u64), cause)
    }
}

#[inline(always)]
fn time_in(row: &impl Serialize, picker: &mut Picker<'_, AsTime>) -> Micros {
    picker.pick(row).ok().and_then(|(_, time)| time).unwrap_or(NO_TIME)
}

#[derive(Clone, Copy)]
struct AsTime {
    unit: TimeUnit,
    /// The microseconds in one unit, or 0 if it is shorter than one.
    scale: Micros,
}

impl Sink for AsTime {
    type Ok = Micros;

    #[inline(never)]
    fn value(self, value: Value) -> Result<Micros, Error> {
        Ok(to_time(&value, self.unit).unwrap_or(NO_TIME))
    }

    #[inline(always)]
    fn int(self, whole: i64) -> Result<Micros, Error> {
        whole.checked_mul(self.scale).filter(|_| self.scale > 0).map_or_else(|| self.value(whole.into()), Ok)
    }
}

/// A number of `unit`, or a date as RFC 3339 text.
#[inline(always)]
pub(super) fn to_time(value: &Value, unit: TimeUnit) -> Option<Micros> {
    match value {
        Value::Int(whole) => Some(unit.to_micros(*whole, 0)),
        Value::Double(number) => Some(unit.to_micros(number.floor() as i64, ((number - number.floor()) * 1e9) as u32)),
        Value::Text(text) => time::parse_date_time(text.as_bytes(), &time::parse_zone("UTC").ok()?),
        _ => None,
    }
}

/// Gathers rows in a batch for each stream.
pub(crate) struct Encoder {
    pub router: Router,
    /// By stream. The last is for the rows that no query reads.
    builders: Vec<Builder>,
    rows: usize,
    /// The [constant](Picker::constant) of the field that breaks ties.
    tie_constant: Option<&'static str>,
}

impl Encoder {
    pub fn new(router: Router) -> Self {
        let fields = router.plan.streams.iter().map(|stream| stream.fields.clone()).chain([Vec::new()]);
        let builders = fields.map(|fields| Builder::new(fields, router.reading.unit)).collect();
        Self { router, builders, rows: 0, tie_constant: None }
    }

    /// The number of rows that have not been taken.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Adds a row, and returns its stream. Its position is its tie field, or else `position`.
    #[inline(always)]
    pub fn push(&mut self, row: &impl Serialize, time: Micros, position: u64) -> Result<Option<StreamId>, Error> {
        let stream = self.router.stream(row)?;
        self.push_to(stream, row, time, position).map(|()| stream)
    }

    /// Adds rows that have no position of their own, and notes those that do not fit.
    pub fn extend<R: Serialize>(&mut self, rows: Vec<R>, times: &[Micros], failures: &mut Vec<Failure>) {
        /// So many rows stay in the fastest cache while one field after another is read, and until they are dropped.
        const BLOCK: usize = 128;
        let mut rest = rows.into_iter();
        for times in times.chunks(BLOCK) {
            let rows = &rest.as_slice()[..times.len()];
            if rows.len() >= BLOCK / 8 && self.extend_by_column(rows, times) == Some(true) {
                self.rows += rows.len();
            } else {
                for (row, &time) in rows.iter().zip(times) {
                    if let Err(error) = self.push(row, time, 0) {
                        failures.push(self.router.failure(row, time, error));
                    }
                }
            }
            rest.nth(times.len() - 1);
        }
    }

    fn extend_by_column(&mut self, rows: &[impl Serialize], times: &[Micros]) -> Option<bool> {
        // Unlike a comparison, a subtraction vectorises on every processor.
        let signs = times
            .iter()
            .fold(0, |signs, &time| signs | time::LIMIT.wrapping_sub(time) | time.wrapping_add(time::LIMIT));
        let stream = self.router.only.filter(|_| signs >= 0)?;
        let positions = match &self.router.reading.tie_field {
            Some(name) => {
                let position = |row| tie(row, name, &mut self.tie_constant).map(Position::from_bits);
                rows.iter().map(position).collect::<Result<_, _>>().ok()?
            }
            None => vec![Position::from_bits(0); rows.len()],
        };
        Some(self.builders[stream].extend(rows, times, &positions))
    }

    #[inline(always)]
    pub fn push_to(
        &mut self,
        stream: Option<StreamId>,
        row: &impl Serialize,
        time: Micros,
        position: u64,
    ) -> Result<(), Error> {
        if !(-time::LIMIT..=time::LIMIT).contains(&time) {
            return stream.map_or(Ok(()), |_| Err(self.no_time(stream)));
        }
        let position = match self.router.reading.tie_field.as_ref().filter(|_| stream.is_some()) {
            Some(name) => tie(row, name, &mut self.tie_constant)?,
            None => position,
        };
        let builder = &mut self.builders[stream.unwrap_or(self.router.plan.streams.len())];
        builder.push(row, time, Position::from_bits(position)).map(|()| self.rows += 1)
    }

    #[cold]
    fn no_time(&self, stream: Option<StreamId>) -> Error {
        let error = Error::new("its time is missing or out of range");
        self.router.time_field(stream).into_iter().fold(error, Error::in_field)
    }

    /// The batch of each stream that has had rows.
    pub fn take(&mut self) -> impl Iterator<Item = (Option<StreamId>, Batch)> {
        let streams = (0..self.builders.len() - 1).map(Some).chain([None]);
        let count = if std::mem::take(&mut self.rows) == 0 { 0 } else { usize::MAX };
        let filled = streams.zip(&mut self.builders).take(count).filter(|(_, builder)| !builder.is_empty());
        filled.map(|(stream, builder)| (stream, builder.take()))
    }
}

fn tie(row: &impl Serialize, name: &str, constant: &mut Option<&'static str>) -> Result<u64, Error> {
    let mut picker = Picker::new(name, AsValue);
    picker.constant = *constant;
    let picked = picker.pick(row)?.1;
    *constant = picker.constant;
    match picked.unwrap_or_default() {
        Value::Int(tie @ 0..TIE_LIMIT) => Ok(tie as u64),
        other => Err(Error::new(format_args!("{} is not a whole number from 0 to {}", other.quoted(), TIE_LIMIT - 1))
            .in_field(name)),
    }
}
