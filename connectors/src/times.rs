//! Times in cells: dates as text, or numbers since 1970 in a unit that their size gives away.

use epl_compiler::time::{self, Micros, TimeUnit};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::cell::{self, Cell};

/// The unit of the numbers that have this many digits: the one that puts them between 1973 and the year 5138.
fn unit_of_digits(digits: usize) -> TimeUnit {
    match digits {
        9..=11 => TimeUnit::Seconds,
        ..=14 => TimeUnit::Milliseconds,
        15..=17 => TimeUnit::Microseconds,
        _ => TimeUnit::Nanoseconds,
    }
}

/// A time as it is written.
#[derive(Clone, Copy, Serialize, Deserialize)]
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
            Self::Number(whole, billionths) => (whole, billionths),
        };
        unit.unwrap_or_else(|| unit_of_digits(digits(whole))).to_micros(whole, billionths)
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
#[derive(Clone, Default, Serialize, Deserialize)]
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
        Some(if counts_from_zero { TimeUnit::Milliseconds } else { unit_of_digits(digits) })
    }
}
