//! Functions of times, which are milliseconds. Each takes the name of a time zone last, and the compiler
//! fills in the run's zone where a query leaves it off.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

use super::Outcome;
use super::builtin::{Arguments, Builtin};
use crate::time;
use crate::value::Type::{Any, Int, Text};
use crate::value::Value;

macro_rules! part {
    ($names:expr, $part:expr) => {
        Builtin::new($names, &[Int, Text], Int, |a| Ok(i64::from($part(local(a)?)).into())).optional(1).template(1)
    };
}

pub(super) const FUNCTIONS: &[Builtin] = &[
    part!(&["year"], civil::DateTime::year),
    part!(&["month"], civil::DateTime::month),
    part!(&["day", "dayofmonth"], civil::DateTime::day),
    part!(&["hour"], civil::DateTime::hour),
    part!(&["minute"], civil::DateTime::minute),
    part!(&["second"], civil::DateTime::second),
    part!(&["dayofweek", "day_of_week"], |local: civil::DateTime| local.weekday().to_monday_one_offset()),
    part!(&["dayofyear", "day_of_year"], civil::DateTime::day_of_year),
    Builtin::new(&["format_time"], &[Int, Text, Text], Text, format_time).optional(1).template(1),
    Builtin::new(&["parse_time"], &[Text, Text, Text], Int, parse_time).optional(1),
    Builtin::new(&["to_timestamp"], &[Any, Text], Int, to_timestamp).optional(1),
];

impl Builtin {
    /// Whether the last parameter is a time zone.
    pub(crate) fn takes_zone(&self) -> bool {
        FUNCTIONS.contains(self)
    }
}

fn zone(arguments: &[Value]) -> Result<TimeZone, String> {
    time::parse_zone(arguments.text(arguments.len() - 1))
}

fn timestamp(arguments: &[Value]) -> Result<Timestamp, String> {
    Timestamp::from_millisecond(arguments.int(0)).map_err(|_| format!("{} is out of range for a time", arguments[0]))
}

fn local(arguments: &[Value]) -> Result<civil::DateTime, String> {
    Ok(zone(arguments)?.to_datetime(timestamp(arguments)?))
}

fn format_time(arguments: &[Value]) -> Outcome {
    let zoned = timestamp(arguments)?.to_zoned_datetime(zone(arguments)?);
    strtime::format(arguments.text(1), &zoned).map(Value::from).map_err(|error| error.to_string())
}

fn parse_time(arguments: &[Value]) -> Outcome {
    let zone = zone(arguments)?;
    let parsed = strtime::parse(arguments.text(1), arguments.text(0))
        .and_then(|parsed| parsed.to_timestamp().or_else(|_| zone.to_timestamp(parsed.to_datetime()?)));
    let timestamp = parsed.map_err(|error| format!("cannot read {}: {error}", arguments[0].quoted()))?;
    Ok(time::to_millis(time::from_timestamp(timestamp)).into())
}

fn to_timestamp(arguments: &[Value]) -> Outcome {
    match &arguments[0] {
        Value::Text(text) => time::parse_date_time(text.trim().as_bytes(), &zone(arguments)?)
            .map(|time| time::to_millis(time).into())
            .ok_or_else(|| format!("{} is not a date such as '2024-01-31 12:00:00'", arguments[0].quoted())),
        millis => super::cast(millis, Int),
    }
}
