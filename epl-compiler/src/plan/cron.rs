//! Calendar times, as `timer:at` and `Tim` name them.

use std::fmt;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::civil::Date;
use serde::Serialize;

use crate::time::{self, Micros};

/// The times whose every part is in a set. Each set has a bit for each value.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cron {
    /// Minutes, hours, days of the month, months, days of the week from Sunday as 0, and seconds.
    pub sets: [u64; 6],
    /// The zone in which they are read.
    pub zone: String,
}

impl Cron {
    /// The name, the least value and the greatest of each set.
    pub(crate) const FIELDS: [(&str, u64, u64); 6] =
        [("minute", 0, 59), ("hour", 0, 23), ("day", 1, 31), ("month", 1, 12), ("weekday", 0, 6), ("second", 0, 59)];

    /// Reads the five fields of a crontab, which may follow one for seconds.
    pub(crate) fn parse(text: &str, zone: &str) -> Result<Self, String> {
        let mut fields: Vec<&str> = text.split_whitespace().collect();
        match fields.len() {
            5 => fields.push("0"),
            6 => fields.rotate_left(1),
            _ => {
                return Err("a cron expression has minutes, hours, days, months and weekdays, after any seconds".into());
            }
        }
        let mut sets = [0; 6];
        for ((set, field), (name, least, greatest)) in sets.iter_mut().zip(fields).zip(Self::FIELDS) {
            for term in field.split(',') {
                *set |= term_values(term, name, least, greatest).ok_or_else(|| {
                    format!(
                        "`{term}` will not do for the {name}: write {least} to {greatest}, a range of those, or `*`"
                    )
                })?;
            }
        }
        let cron = Self { sets, zone: zone.into() };
        time::parse_zone(zone)?;
        if cron.next_after(0).is_some() { Ok(cron) } else { Err("no date has this day and month".into()) }
    }

    /// The longest period whose multiples include all these times.
    pub(crate) fn grain(&self) -> Micros {
        if self.sets[5] == 1 { time::MINUTE } else { time::SECOND }
    }

    /// Whether `time`, a whole second, is one of these. Of an hour that the clocks repeat, only the first counts.
    pub(crate) fn has(&self, time: Micros) -> bool {
        let (Ok(zone), Ok(now)) = (time::parse_zone(&self.zone), Timestamp::from_microsecond(time)) else {
            return false;
        };
        let (civil, [minutes, hours, .., seconds]) = (zone.to_datetime(now), self.sets);
        let parts = [(minutes, civil.minute()), (hours, civil.hour()), (seconds, civil.second())];
        parts.iter().all(|(set, value)| set >> value & 1 == 1)
            && self.has_day(civil.date())
            && (hours.count_ones() == 24 || zone.to_timestamp(civil).is_ok_and(|first| first == now))
    }

    fn has_day(&self, date: Date) -> bool {
        let [_, _, days, months, weekdays, _] = self.sets;
        let has = |set: u64, value: i8| set >> value & 1 == 1;
        let (by_day, by_weekday) = (has(days, date.day()), has(weekdays, date.weekday().to_sunday_zero_offset()));
        // As in cron, if both kinds of day are narrowed down, either will do.
        let either = days.count_ones() < 31 && weekdays.count_ones() < 7;
        has(months, date.month()) && if either { by_day || by_weekday } else { by_day && by_weekday }
    }

    /// The first such time that is later than `time`, if there is one.
    pub fn next_after(&self, time: Micros) -> Option<Micros> {
        /// The longest wait for any date: 29 February can be eight years away.
        const DAYS: usize = 8 * 366 + 1;
        let zone = time::parse_zone(&self.zone).ok()?;
        let now = zone.to_datetime(Timestamp::from_microsecond(time).ok()?);
        let values = |set: u64| (0..60).filter(move |value: &i8| set >> value & 1 == 1);
        let [minutes, hours, .., seconds] = self.sets;
        let dates = std::iter::successors(Some(now.date()), |date| date.tomorrow().ok()).take(DAYS);
        for date in dates.filter(|&date| self.has_day(date)) {
            for hour in values(hours).filter(|&hour| (date, hour) >= (now.date(), now.hour())) {
                for minute in
                    values(minutes).filter(|&minute| (date, hour, minute) >= (now.date(), now.hour(), now.minute()))
                {
                    let later =
                        values(seconds).map(|second| date.at(hour, minute, second, 0)).filter(|&civil| civil > now);
                    let mut times = later.filter_map(|civil| zone.to_timestamp(civil).ok()).map(time::from_timestamp);
                    if let Some(next) = times.find(|&next| next > time) {
                        return Some(next);
                    }
                }
            }
        }
        None
    }
}

/// The set that one term of a crontab's field names: `*`, `n` or `n-m`, with an optional `/step`.
fn term_values(term: &str, field: &str, least: u64, greatest: u64) -> Option<u64> {
    let (names, last): (&[&str], _) = match field {
        "month" => (&["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], greatest),
        // Sunday is both 0 and 7.
        "weekday" => (&["sun", "mon", "tue", "wed", "thu", "fri", "sat"], 7),
        _ => (&[], greatest),
    };
    let value = |text: &str| {
        let named = names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|at| least + at as u64);
        named.or(text.parse().ok()).filter(|value| (least..=last).contains(value))
    };
    let (range, step) = term.split_once('/').map_or((term, None), |(range, step)| (range, Some(step)));
    let (low, high) = match range.split_once('-') {
        _ if ["*", "?"].contains(&range) => (least, greatest),
        Some((low, high)) => (value(low)?, if high.eq_ignore_ascii_case("sun") { last } else { value(high)? }),
        None => (value(range)?, if step.is_some() { greatest } else { value(range)? }),
    };
    let step = step.map_or(Some(1), |step| step.parse().ok()).filter(|&step| step > 0 && low <= high)?;
    Some((low..=high).step_by(step).fold(0, |set, value| set | 1 << (value % (greatest + 1))))
}

/// The fields in the order of a crontab, after the seconds.
impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |at: usize| {
            let (_, least, greatest) = Self::FIELDS[at];
            let mut values = (least..=greatest).filter(|value| self.sets[at] >> value & 1 == 1);
            if values.clone().eq(least..=greatest) { "*".into() } else { values.join(",") }
        };
        write!(f, "{}", [5, 0, 1, 2, 3, 4].map(field).join(" "))
    }
}
