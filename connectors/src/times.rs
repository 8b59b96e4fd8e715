//! Times in cells: dates as text, or numbers since 1970 in a unit that their size gives away.

use epl_compiler::time::{Micros, SECOND, TimeUnit};
use jiff::fmt::strtime::BrokenDownTime;

use crate::cell::{self, Cell};
use crate::dates::{Calendar, Clues, SPREADSHEET, TICKS};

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
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) enum Written {
    /// A number, rounded down, and the billionths that this lost.
    Number(i64, u32),
    Date(Micros, Clues),
}

impl Written {
    pub fn read(cell: Cell<'_>, calendar: &Calendar) -> Result<Self, String> {
        let text = cell.text()?;
        let (text, date) = (text.trim_ascii(), |(time, clues)| Self::Date(time, clues));
        let usually = || match (text.get(4) != Some(&b'-')).then(|| decimal(text)).flatten() {
            Some(number) => Ok(number),
            None => calendar.read(text).map(date),
        };
        let written = match calendar.format.as_deref() {
            None => usually(),
            // The format may be meant for another source or field, unless it is one that bare numbers could fit.
            Some(format) => calendar.read_as(format, text).map(date).or_else(|fault| {
                let is_numeric = format == SPREADSHEET || !format.contains([' ', '-', '/', ':']);
                let is_safe = |time: &Self| match time {
                    Self::Number(..) => !is_numeric,
                    Self::Date(..) => text.get(4) == Some(&b'-') && !format.starts_with("%Y-%d"),
                };
                usually().ok().filter(is_safe).ok_or(fault)
            }),
        };
        written.map_err(|fault| format!("{} {fault}", cell.quoted()))
    }

    /// The time, if numbers are in `unit`. With no unit, a number's own size decides.
    #[inline]
    pub fn micros(self, unit: Option<TimeUnit>) -> Micros {
        let (whole, billionths) = match self {
            Self::Date(micros, _) => return micros,
            Self::Number(whole, billionths) => (whole, billionths),
        };
        unit.unwrap_or_else(|| unit_of_digits(digits(whole))).to_micros(whole, billionths)
    }
}

/// Reads a decimal digit by digit, since a double cannot hold today's time to the microsecond in every unit.
fn decimal(text: &[u8]) -> Option<Written> {
    let (whole, fraction) =
        text.iter().position(|byte| b".,".contains(byte)).map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]));
    // In `1,234` the comma may set thousands apart.
    if whole.len() < 4 && text.contains(&b',') {
        return None;
    }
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

/// The least and the greatest of some numbers. With none, the least is the greater.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Extremes(i64, i64);

impl Default for Extremes {
    fn default() -> Self {
        Self(i64::MAX, i64::MIN)
    }
}

impl Extremes {
    #[inline(always)]
    fn add(&mut self, other: Extremes) {
        *self = Self(self.0.min(other.0), self.1.max(other.1));
    }

    fn both(self) -> impl Iterator<Item = i64> {
        [self.0, self.1].into_iter().filter(move |_| self.0 <= self.1)
    }
}

/// What the times in one column look like.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct TimeCensus {
    by_digits: [u64; 20],
    has_fractions: bool,
    numbers: Extremes,
    dates: Extremes,
}

impl TimeCensus {
    #[inline(always)]
    pub fn count(&mut self, written: Written) {
        match written {
            Written::Number(whole, billionths) => {
                self.by_digits[digits(whole)] += 1;
                self.has_fractions |= billionths > 0;
                self.numbers.add(Extremes(whole, whole));
            }
            Written::Date(micros, _) => self.dates.add(Extremes(micros, micros)),
        }
    }

    /// Counts numbers that are whole and not negative.
    pub fn count_all(&mut self, numbers: &[i64]) {
        let mut extremes = Extremes::default();
        numbers.iter().for_each(|&number| extremes.add(Extremes(number, number)));
        if digits(extremes.0) == digits(extremes.1) {
            self.by_digits[digits(extremes.0)] += numbers.len() as u64;
            self.numbers.add(extremes);
        } else {
            numbers.iter().for_each(|&number| self.count(Written::Number(number, 0)));
        }
    }

    pub fn add(&mut self, other: &TimeCensus) {
        self.by_digits.iter_mut().zip(other.by_digits).for_each(|(count, more)| *count += more);
        self.has_fractions |= other.has_fractions;
        self.numbers.add(other.numbers);
        self.dates.add(other.dates);
    }

    pub fn has_dates(&self) -> bool {
        self.dates.both().next().is_some()
    }

    /// The least and the greatest number, rounded down, and the least and the greatest date.
    pub fn extremes(&self) -> impl Iterator<Item = Written> {
        let dates = self.dates.both().map(|time| Written::Date(time, Clues::default()));
        self.numbers.both().map(|whole| Written::Number(whole, 0)).chain(dates)
    }

    /// What else the numbers of the field `name` may well be than a count since 1970, and the format for that.
    pub fn other_reading(&self, name: &str) -> Option<(&'static str, &'static str)> {
        let all = |fits: &dyn Fn(i64) -> bool| self.numbers.both().filter(|&number| fits(number)).count() == 2;
        let spells_date = |format: &str, length: usize, number: i64| {
            let date = BrokenDownTime::parse(format, number.to_string()).and_then(|parts| parts.to_date());
            digits(number) == length && date.is_ok_and(|date| (1990..2060).contains(&date.year()))
        };
        let packed = [("%Y%m%d", 8), ("%Y%m%d%H", 10), ("%Y%m%d%H%M", 12), ("%Y%m%d%H%M%S", 14)];
        let format = packed.into_iter().find(|&(format, length)| all(&|number| spells_date(format, length, number)));
        let may_be_days = self.has_fractions || name.to_lowercase().contains("date");
        let days = (may_be_days && all(&|days| (32_874..58_440).contains(&days))).then_some(SPREADSHEET);
        let dates = format.map(|format| ("dates with no separators", format.0));
        // From 2000 to 2060. As nanoseconds, those would be some months of 1974 or of 1990.
        let is_recent = |time: Micros| (946_684_800..2_840_140_800).contains(&(time / SECOND));
        let ticks = TICKS.iter().find(|ticks| all(&|count| is_recent(ticks.micros(count))));
        let counts = days.map(|format| ("a spreadsheet's count of days", format));
        dates.or(counts).or(ticks.map(|ticks| (ticks.description, ticks.format)))
    }

    /// The unit of most of the numbers, so that one stray value cannot change how the others are read.
    pub fn unit(&self) -> Option<TimeUnit> {
        let (digits, _) = self.by_digits.iter().enumerate().filter(|entry| *entry.1 > 0).max_by_key(|entry| entry.1)?;
        // Milliseconds counted from zero pass 10^8 after a day and a bit, and are milliseconds still.
        let counts_from_zero = digits < 12 && self.by_digits[8..=digits.max(8)].iter().all(|&count| count > 0);
        Some(if counts_from_zero { TimeUnit::Milliseconds } else { unit_of_digits(digits) })
    }
}
