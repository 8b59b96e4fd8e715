//! Times in cells: dates as text, or numbers since 1970 in a unit that their size gives away.

use std::fmt;
use std::str::FromStr;

use epl_compiler::time::{self, Micros};
use jiff::tz::TimeZone;

use crate::cell::{self, Cell};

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
    /// The unit of the numbers that have this many digits: the one that puts them between 1973 and the year 5138.
    fn of_digits(digits: usize) -> Self {
        match digits {
            9..=11 => Self::Seconds,
            ..=14 => Self::Milliseconds,
            15..=17 => Self::Microseconds,
            _ => Self::Nanoseconds,
        }
    }
}

impl FromStr for TimeUnit {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match time::unit(name) {
            Some(time::SECOND) => Ok(Self::Seconds),
            Some(time::MILLISECOND) => Ok(Self::Milliseconds),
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

/// A time as it is written.
#[derive(Clone, Copy)]
pub(crate) enum Written {
    /// A number, rounded down, and the billionths that this lost.
    Number(i64, u32),
    Date(Micros),
}

impl Written {
    #[inline]
    pub fn read(cell: Cell<'_>, zone: &TimeZone) -> Result<Self, String> {
        cell::int(cell.bytes).map_or_else(|| Self::read_slowly(cell, zone), |whole| Ok(Self::Number(whole, 0)))
    }

    fn read_slowly(cell: Cell<'_>, zone: &TimeZone) -> Result<Self, String> {
        let text = cell.text()?;
        let text = text.trim_ascii();
        let written = decimal(text).or_else(|| time::parse_date_time(text, zone).map(Self::Date));
        written.ok_or_else(|| format!("{} is neither a number nor a date such as 2024-01-31 12:00:00", cell.quoted()))
    }

    /// The time, if numbers are in `unit`. With no unit, a number's own size decides.
    #[inline]
    pub fn micros(self, unit: Option<TimeUnit>) -> Micros {
        let (whole, billionths) = match self {
            Self::Date(micros) => return micros,
            Self::Number(whole, billionths) => (whole, i64::from(billionths)),
        };
        let scale = match unit.unwrap_or_else(|| TimeUnit::of_digits(digits(whole))) {
            TimeUnit::Seconds => time::SECOND,
            TimeUnit::Milliseconds => time::MILLISECOND,
            TimeUnit::Microseconds => 1,
            TimeUnit::Nanoseconds => return whole.div_euclid(1000),
        };
        // A fraction has usually been through a double, so the nearest microsecond is the one that was meant.
        whole.saturating_mul(scale).saturating_add((billionths * scale + 500_000_000) / 1_000_000_000)
    }
}

/// Reads a decimal digit by digit, since a double cannot hold today's time to the microsecond in every unit.
fn decimal(text: &[u8]) -> Option<Written> {
    let (whole, fraction) = memchr::memchr(b'.', text).map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]));
    if let Some(whole) = cell::int(whole).filter(|_| !text.starts_with(b"-") && fraction.iter().all(u8::is_ascii_digit))
    {
        let digit = |at: usize| fraction.get(at).map_or(0, |digit| u32::from(digit - b'0'));
        return Some(Written::Number(whole, (0..9).fold(0, |billionths, at| 10 * billionths + digit(at))));
    }
    cell::double(text).map(|double| Written::Number(double.floor() as i64, ((double - double.floor()) * 1e9) as u32))
}

#[inline]
fn digits(number: i64) -> usize {
    number.unsigned_abs().checked_ilog10().map_or(0, |log| log as usize + 1)
}

/// What the times in one column look like.
#[derive(Clone, Default)]
pub(crate) struct TimeCensus {
    by_digits: [u64; 20],
    pub dates: u64,
    least_number: Option<i64>,
    least_date: Option<Micros>,
}

impl TimeCensus {
    #[inline]
    pub fn count(&mut self, written: Written) {
        let (least, value) = match written {
            Written::Number(whole, _) => {
                self.by_digits[digits(whole)] += 1;
                (&mut self.least_number, whole)
            }
            Written::Date(micros) => {
                self.dates += 1;
                (&mut self.least_date, micros)
            }
        };
        *least = Some(least.map_or(value, |least| least.min(value)));
    }

    pub fn add_counts(&mut self, other: &TimeCensus) {
        self.by_digits.iter_mut().zip(other.by_digits).for_each(|(count, more)| *count += more);
        self.dates += other.dates;
    }

    /// The least number and the least date.
    pub fn least(&self) -> impl Iterator<Item = Written> {
        self.least_number.map(|whole| Written::Number(whole, 0)).into_iter().chain(self.least_date.map(Written::Date))
    }

    /// The unit of most of the numbers, so that one stray value cannot change how the others are read.
    pub fn unit(&self) -> Option<TimeUnit> {
        let (digits, _) = self.by_digits.iter().enumerate().filter(|entry| *entry.1 > 0).max_by_key(|entry| entry.1)?;
        // Milliseconds counted from zero pass 10^8 after a day and a bit, and are milliseconds still.
        let counts_from_zero = digits < 12 && self.by_digits[8..=digits.max(8)].iter().all(|&count| count > 0);
        Some(if counts_from_zero { TimeUnit::Milliseconds } else { TimeUnit::of_digits(digits) })
    }
}
