//! Calendar times, as `timer:at` names them.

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
