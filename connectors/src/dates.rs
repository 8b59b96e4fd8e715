//! Dates as text. Their shape picks a `jiff` format, and what the shape leaves open is settled for a whole column.

use std::str::FromStr;

use epl_compiler::time::{self, Micros};
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::{ReadOptions, cell};

/// The format that stands for a spreadsheet's count of days.
pub(crate) const SPREADSHEET: &str = "excel";

/// A count of ticks of 100 ns since the start of some year.
pub(crate) struct Ticks {
    /// The format that stands for it.
    pub format: &'static str,
    pub description: &'static str,
    days_before_1970: i64,
}

pub(crate) const TICKS: [Ticks; 2] = [
    Ticks { format: "dotnet", description: ".NET ticks", days_before_1970: 719_162 },
    Ticks { format: "filetime", description: "Windows file times", days_before_1970: 134_774 },
];

impl Ticks {
    pub fn micros(&self, ticks: i64) -> Micros {
        ticks.div_euclid(10) - self.days_before_1970 * 86_400 * time::SECOND
    }
}

/// Whether this can say how times are written: it is a `strftime` format, or the name of a count.
pub fn is_time_format(format: &str) -> bool {
    format.contains('%') || format == SPREADSHEET || TICKS.iter().any(|ticks| ticks.format == format)
}

/// Which comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// Day, month, year.
    DayFirst,
    /// Month, day, year.
    MonthFirst,
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        crate::choose(name, [("dmy", Self::DayFirst), ("mdy", Self::MonthFirst)]).ok_or("expected dmy or mdy")
    }
}

/// Which reading to take of a local time that a change of the clocks repeats or skips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockChange {
    /// The earlier instant.
    Earlier,
    /// The later instant.
    Later,
}

impl FromStr for ClockChange {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        crate::choose(name, [("earlier", Self::Earlier), ("later", Self::Later)]).ok_or("expected earlier or later")
    }
}

/// What some dates show about how their column is written. The lowest twelve bits are the months seen with no year.
#[derive(Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Clues(pub u32);

impl Clues {
    pub const MONTHS: u32 = 0xFFF;
    pub const LEAP_DAY: u32 = 1 << 12;
    pub const DAY_FIRST: u32 = 1 << 13;
    pub const MONTH_FIRST: u32 = 1 << 14;
    pub const EITHER_FIRST: u32 = 1 << 15;

    pub fn has(self, any: u32) -> bool {
        self.0 & any != 0
    }
}

/// How the dates of one source are read.
#[derive(Clone)]
pub(crate) struct Calendar {
    zone: TimeZone,
    pub format: Option<String>,
    clock_change: Option<ClockChange>,
    pub order: Option<DateOrder>,
    /// The year and month at which dates without a year begin. Earlier months are in the next year.
    pub first_month: Option<(i16, i8)>,
    /// Until it is, a date that has two readings gets either, so that a survey can collect its clues.
    pub is_settled: bool,
}

/// Why a text is not a time, as the end of a sentence that starts with the text.
pub(crate) type Fault = &'static str;

const UNKNOWN: Fault = "is neither a number nor a date such as 2024-01-31 12:00:00; --time-format reads other forms";

impl Calendar {
    pub fn new(options: &ReadOptions) -> Self {
        Self {
            zone: options.zone.clone(),
            format: options.time_format.clone(),
            clock_change: options.clock_change,
            order: options.date_order,
            first_month: None,
            is_settled: false,
        }
    }

    /// Reads a date in the given format.
    pub fn read_as(&self, format: &str, text: &[u8]) -> Result<(Micros, Clues), Fault> {
        const MISFIT: Fault = "does not fit --time-format";
        if format == SPREADSHEET {
            let days = cell::double(text).filter(|days| (61.0..2e6).contains(days)).ok_or(MISFIT)?;
            let since_epoch = jiff::SignedDuration::from_millis((days * 86_400_000.0).round() as i64);
            let local = DateTime::constant(1899, 12, 30, 0, 0, 0, 0).checked_add(since_epoch).map_err(|_| MISFIT)?;
            return Ok((self.locate(local, None, &self.zone)?, Clues::default()));
        }
        if let Some(ticks) = TICKS.iter().find(|ticks| ticks.format == format) {
            let micros = cell::int(text).map(|count| ticks.micros(count)).filter(|micros| micros.abs() <= time::LIMIT);
            return Ok((micros.ok_or(MISFIT)?, Clues::default()));
        }
        let mut parts = BrokenDownTime::parse(format, text).map_err(|_| MISFIT)?;
        if let Some(timestamp) = parts.timestamp() {
            return Ok((time::from_timestamp(timestamp), Clues::default()));
        }
        let clues = self.supply_year(&mut parts)?;
        let named = parts.iana_time_zone().map(TimeZone::get).transpose().map_err(|_| MISFIT)?;
        let local = parts.to_datetime().map_err(|_| MISFIT)?;
        Ok((self.locate(local, parts.offset(), named.as_ref().unwrap_or(&self.zone))?, clues))
    }

    /// Reads a date in any of the usual forms.
    #[inline]
    pub fn read(&self, text: &[u8]) -> Result<(Micros, Clues), Fault> {
        // `2024/01/31` is common in large files, and `jiff` reads ISO dates several times as fast as it does a format.
        let mut buffer = [0; 40];
        let iso = match (text, buffer.get_mut(..text.len())) {
            ([_, _, _, _, b'/', _, _, b'/', ..], Some(copy)) => {
                copy.copy_from_slice(text);
                (copy[4], copy[7]) = (b'-', b'-');
                copy
            }
            _ => text,
        };
        let Ok(pieces) = Pieces::parse(iso) else { return self.read_loosely(text) };
        let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        let offset = pieces.to_numeric_offset();
        let named = if offset.is_none() { pieces.to_time_zone().map_err(|_| UNKNOWN)? } else { None };
        Ok((self.locate(local, offset, named.as_ref().unwrap_or(&self.zone))?, Clues::default()))
    }

    fn read_loosely(&self, mut text: &[u8]) -> Result<(Micros, Clues), Fault> {
        let (mut parts, mut clues) = self.date(&mut text).ok_or(UNKNOWN)?;
        let clock = clock(&mut text).ok_or(UNKNOWN)?;
        let offset = offset(&mut text);
        if parts.year().is_none() && !text.is_empty() {
            parts.set_year(take("%Y", &mut text).and_then(|year| year.year())).map_err(|_| UNKNOWN)?;
        }
        if !text.is_empty() || parts.year().is_some_and(|year| year < 1000) {
            return Err(UNKNOWN);
        } else if clues.has(Clues::EITHER_FIRST) && self.is_settled {
            return Err("may have the day or the month first: say which with --date-order dmy or mdy");
        }
        clues.0 |= self.supply_year(&mut parts)?.0;
        let local = parts.to_date().map_err(|_| UNKNOWN)?.to_datetime(clock);
        Ok((self.locate(local, offset, &self.zone)?, clues))
    }

    fn date(&self, text: &mut &[u8]) -> Option<(BrokenDownTime, Clues)> {
        let letters = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let month = |text: &[u8]| if letters(text) == 3 { "%b" } else { "%B" };
        if text.get(..3).is_some_and(|start| WEEKDAYS.iter().any(|day| start.eq_ignore_ascii_case(day.as_bytes()))) {
            *text = skip(&text[letters(text)..], b", ");
        }
        let (count, plain) = (digits(text), |parts| (parts, Clues::default()));
        let separator = text.get(count).filter(|byte| b"/-. ".contains(byte)).map(|&byte| char::from(byte));
        match (count, separator) {
            (0, _) => {
                let mut parts = take(&format!("{} %d", month(text)), text)?;
                *text = skip(text, b", ");
                if digits(text) == 4 {
                    parts.set_year(take("%Y", text)?.year()).ok()?;
                }
                Some(plain(parts))
            }
            (4, Some(s)) => take(&format!("%Y{s}%m{s}%d"), text).map(plain),
            (4, None) => take("%Y年%m月%d日", text).map(plain),
            (1 | 2, Some(s)) if letters(&text[count + 1..]) > 0 => {
                take(&format!("%d{s}{}{s}%Y", month(&text[count + 1..])), text).map(plain)
            }
            (1 | 2, Some(s)) => self.numeric_date(s, text),
            _ => None,
        }
    }

    fn numeric_date(&self, s: char, text: &mut &[u8]) -> Option<(BrokenDownTime, Clues)> {
        let read = |order, format: String| {
            let mut rest = *text;
            let parts = self.order.is_none_or(|given| given == order).then(|| take(&format, &mut rest))??;
            Some((parts, rest))
        };
        let day_first = read(DateOrder::DayFirst, format!("%d{s}%m{s}%Y"));
        let month_first = read(DateOrder::MonthFirst, format!("%m{s}%d{s}%Y"));
        let clue = match (&day_first, &month_first) {
            (Some((parts, _)), Some(_)) if parts.day() == parts.month() => 0,
            (Some(_), Some(_)) => Clues::EITHER_FIRST,
            (Some(_), None) => Clues::DAY_FIRST,
            (None, _) => Clues::MONTH_FIRST,
        };
        let (parts, rest) = day_first.or(month_first)?;
        *text = rest;
        Some((parts, Clues(clue)))
    }

    /// Completes a date that has no year, or a time that has no date.
    fn supply_year(&self, parts: &mut BrokenDownTime) -> Result<Clues, Fault> {
        if parts.year().or(parts.iso_week_year()).is_some() {
            return Ok(Clues::default());
        }
        let (month, day) = (parts.month().unwrap_or(1), parts.day().unwrap_or(1));
        let year = self.first_month.map_or(2000, |(year, first)| year + i16::from(month < first));
        let is_leap_day = (month, day) == (2, 29);
        if is_leap_day && Date::new(year, month, day).is_err() {
            return Err("is in a leap year: give the year with --year");
        }
        parts.set_year(Some(year)).map_err(|_| UNKNOWN)?;
        if parts.day_of_year().is_none() {
            parts.set_month(Some(month)).and(parts.set_day(Some(day))).map_err(|_| UNKNOWN)?;
        }
        Ok(Clues(1 << (month - 1) | if is_leap_day { Clues::LEAP_DAY } else { 0 }))
    }

    #[inline]
    fn locate(&self, local: DateTime, offset: Option<Offset>, zone: &TimeZone) -> Result<Micros, Fault> {
        let offsets = offset.map_or_else(
            || zone.to_ambiguous_timestamp(local).offset(),
            |offset| AmbiguousOffset::Unambiguous { offset },
        );
        let offset = match (offsets, self.clock_change) {
            (AmbiguousOffset::Unambiguous { offset }, _) => offset,
            (AmbiguousOffset::Fold { .. }, None) => {
                return Err("occurs twice, as the clocks go back: say which with --dst earlier or later");
            }
            (AmbiguousOffset::Gap { .. }, None) => {
                return Err("is skipped as the clocks go forward: check --timezone, or give --dst earlier or later");
            }
            (AmbiguousOffset::Fold { before, after } | AmbiguousOffset::Gap { before, after }, Some(choice)) => {
                if choice == ClockChange::Earlier {
                    before.max(after)
                } else {
                    before.min(after)
                }
            }
        };
        offset.to_timestamp(local).map(time::from_timestamp).map_err(|_| "is out of range for a time")
    }
}

const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

fn skip<'a>(text: &'a [u8], any_of: &[u8]) -> &'a [u8] {
    &text[text.iter().take_while(|byte| any_of.contains(byte)).count()..]
}

/// Parses the start of `text`, and moves past it.
fn take(format: &str, text: &mut &[u8]) -> Option<BrokenDownTime> {
    let (parts, length) = BrokenDownTime::parse_prefix(format, *text).ok()?;
    *text = &text[length..];
    Some(parts)
}

/// The time of day that follows a date, or midnight if nothing does.
fn clock(text: &mut &[u8]) -> Option<Time> {
    *text = skip(text, b" T:,_-@");
    if text.is_empty() {
        return Some(Time::midnight());
    }
    let length = text.iter().take_while(|byte| byte.is_ascii_digit() || b":.,".contains(byte)).count();
    // The marks are told by their order, since `12.00.00,5` and `12:00:00:500` are written too.
    let (mut usual, mut marks) = (text[..length].to_vec(), 0);
    for (at, byte) in usual.iter_mut().enumerate().filter(|(_, byte)| !byte.is_ascii_digit()) {
        marks += 1;
        match (marks, *byte) {
            (1 | 2, b':') | (3, b'.' | b',') => {}
            (1 | 2, b'.') if !text[..length].contains(&b':') && length >= "0.00.00".len() => {}
            (3, b':') if length - at > 3 => {}
            _ => return None,
        }
        *byte = if marks < 3 { b':' } else { b'.' };
    }
    *text = &text[length..];
    let spaced = text.strip_prefix("\u{202f}".as_bytes()).unwrap_or(skip(text, b" "));
    let has_meridiem = matches!(spaced, [b'a' | b'A' | b'p' | b'P', b'm' | b'M', ..]);
    if has_meridiem {
        usual.extend(&spaced[..2]);
        *text = &spaced[2..];
    }
    let format = match (marks > 1, has_meridiem) {
        (true, false) => "%H:%M:%S%.f",
        (false, false) => "%H:%M",
        (true, true) => "%I:%M:%S%.f%p",
        (false, true) => "%I:%M%p",
    };
    BrokenDownTime::parse(format, usual).ok()?.to_time().ok()
}

/// `+0100`, `UTC`, `GMT+01:00` or `+0100 CET`. Other abbreviations need an offset, since many have several meanings.
fn offset(text: &mut &[u8]) -> Option<Offset> {
    let utc = |text: &mut &[u8]| {
        let rest = ["UTC", "GMT", "Z"].iter().find_map(|name| text.trim_ascii().strip_prefix(name.as_bytes()));
        *text = rest.unwrap_or(text).trim_ascii();
        rest.map(|_| Offset::UTC)
    };
    let named = utc(text);
    if !matches!(text.first(), Some(b'+' | b'-')) {
        return named;
    }
    let offset = take("%z", text).or_else(|| take("%:::z", text))?.offset();
    *text = match text.trim_ascii() {
        [b'(', .., b')'] => &[],
        name if name.len() > 2 && name.iter().all(u8::is_ascii_uppercase) => &[],
        rest => rest,
    };
    offset
}
