//! Times and durations. Both are microseconds; times count from 1970-01-01 00:00 UTC.

use std::fmt;
use std::str::FromStr;

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};

/// A time or a duration, in microseconds.
pub type Micros = i64;

/// One millisecond.
pub const MILLISECOND: Micros = 1000;
/// One second.
pub const SECOND: Micros = 1000 * MILLISECOND;
/// One minute.
pub const MINUTE: Micros = 60 * SECOND;
/// One hour.
pub const HOUR: Micros = 60 * MINUTE;
/// One day of 24 hours.
pub const DAY: Micros = 24 * HOUR;

/// The greatest magnitude of a time or a duration: the end of the year 9999. Sums of a few cannot overflow.
pub const LIMIT: Micros = 253_402_300_800 * SECOND;

/// Each unit with its spellings, the usual one first.
const UNITS: [(Micros, &[&str]); 7] = [
    (DAY, &["day", "days", "d"]),
    (HOUR, &["hour", "hours", "hr", "hrs", "h"]),
    (MINUTE, &["min", "mins", "minute", "minutes", "m"]),
    (SECOND, &["sec", "secs", "second", "seconds", "s"]),
    (MILLISECOND, &["ms", "msec", "msecs", "milli", "millis", "millisecond", "milliseconds"]),
    (1, &["us", "µs", "usec", "usecs", "micros", "microsecond", "microseconds"]),
    (7 * DAY, &["week", "weeks"]),
];

/// The unit of times that are given as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// Seconds, with or without a fraction.
    Seconds,
    /// Milliseconds.
    Milliseconds,
    /// Microseconds.
    Microseconds,
    /// Nanoseconds, which are rounded down to the microsecond.
    Nanoseconds,
}

impl TimeUnit {
    /// The time that is `whole` of this unit, and `billionths` of one more. It saturates.
    #[inline]
    pub fn to_micros(self, whole: i64, billionths: u32) -> Micros {
        let Some(scale) = self.length() else { return whole.div_euclid(1000) };
        // A fraction has usually been through a double, so the nearest microsecond is the one that was meant.
        whole.saturating_mul(scale).saturating_add((i64::from(billionths) * scale + 500_000_000) / 1_000_000_000)
    }

    /// The number of this unit in `time`, rounded down.
    #[inline]
    pub fn count(self, time: Micros) -> i64 {
        self.length().map_or(time.saturating_mul(1000), |scale| time.div_euclid(scale))
    }

    #[inline]
    fn length(self) -> Option<Micros> {
        match self {
            Self::Seconds => Some(SECOND),
            Self::Milliseconds => Some(MILLISECOND),
            Self::Microseconds => Some(1),
            Self::Nanoseconds => None,
        }
    }
}

impl FromStr for TimeUnit {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match unit(name) {
            Some(SECOND) => Ok(Self::Seconds),
            Some(MILLISECOND) => Ok(Self::Milliseconds),
            Some(1) => Ok(Self::Microseconds),
            _ if ["ns", "nanos", "nanoseconds"].contains(&name) => Ok(Self::Nanoseconds),
            _ => Err("expected s, ms, us or ns".into()),
        }
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The length of the unit called `name`.
pub fn unit(name: &str) -> Option<Micros> {
    UNITS.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name))).map(|unit| unit.0)
}

/// `amount`, a decimal number, times `unit`.
pub(crate) fn duration(amount: &str, unit: Micros) -> Result<Micros, String> {
    let micros = match (amount.parse::<i64>(), amount.parse::<f64>()) {
        (Ok(whole), _) => whole.saturating_mul(unit),
        (_, Ok(fraction)) => (fraction * unit as f64).round() as Micros,
        _ => return Err("expected a duration, such as `500ms`, `10 sec` or `7 days`".into()),
    };
    if (0..=LIMIT).contains(&micros) { Ok(micros) } else { Err("a duration is between 0 and 8,000 years".into()) }
}

/// Reads a duration: milliseconds, or a number with a unit.
pub fn parse_duration(text: &str) -> Result<Micros, String> {
    let text = text.trim();
    let (amount, name) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if name.is_empty() { Some(MILLISECOND) } else { unit(name) };
    duration(amount.trim(), unit.ok_or_else(|| format!("`{name}` is not a unit: use ms, sec, min, hour or day"))?)
}

/// A duration in the largest unit that holds it exactly, such as `90 sec`.
pub fn format_duration(micros: Micros) -> String {
    match UNITS.iter().find(|(unit, _)| micros != 0 && micros % unit == 0) {
        Some((unit, names)) => format!("{} {}", micros / unit, names[0]),
        None => "0".into(),
    }
}

/// Microseconds that were measured or estimated, to about three digits.
pub fn format_elapsed(micros: f64) -> String {
    let (amount, unit) = if micros < 1e6 { (micros / 1e3, "ms") } else { (micros / 1e6, "sec") };
    format!("{amount:.*} {unit}", usize::from(amount < 100.0) + usize::from(amount < 10.0))
}

/// Reads an RFC 3339 date and time. The `T` may be a space, and the time or the offset may be left off.
pub fn parse_date_time(text: &[u8], zone: &TimeZone) -> Option<Micros> {
    let pieces = Pieces::parse(text).ok()?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
    let timestamp = match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(civil),
        None => pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone).to_timestamp(civil),
    };
    Some(from_timestamp(timestamp.ok()?))
}

/// A timestamp rounded down to the microsecond.
pub fn from_timestamp(timestamp: Timestamp) -> Micros {
    timestamp.as_second() * SECOND + Micros::from(timestamp.subsec_nanosecond().div_euclid(1000))
}

/// A time in RFC 3339 form.
pub fn format_time(time: Micros) -> String {
    Timestamp::from_microsecond(time).map_or_else(|_| format!("{} ms", to_millis(time)), |time| time.to_string())
}

/// A time as queries and output rows show it: milliseconds, rounded down.
#[inline]
pub fn to_millis(time: Micros) -> i64 {
    time.div_euclid(MILLISECOND)
}

/// The time zone with this IANA name, or at this fixed offset (`+08:00`).
pub fn parse_zone(name: &str) -> Result<TimeZone, String> {
    if name == "UTC" {
        return Ok(TimeZone::UTC);
    }
    let parsed = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
    parsed.map_err(|_| {
        format!("unknown time zone '{name}': use a name such as Europe/Paris, or an offset such as +08:00")
    })
}
