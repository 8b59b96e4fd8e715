//! What no single cell says about how a source is written, settled from a survey of all of them. Where the cells leave
//! it open and it matters, the source is refused with the option that would settle it.

use std::collections::BTreeMap;

use epl_compiler::plan::END_TIME;
use jiff::civil::Date;

use crate::ReadOptions;
use crate::TimeUnit;
use crate::dates::{Calendar, Clues, DateOrder};
use crate::format::Slot;
use crate::kinds::Kinds;
use crate::numbers::DecimalMark;
use crate::source::SourceInfo;
use crate::survey::{Survey, Surveyor};

pub(crate) struct Conventions {
    pub calendar: Calendar,
    /// The unit of each time field that holds numbers.
    pub units: BTreeMap<String, TimeUnit>,
    /// The decimal mark of each column that was surveyed. `None` leaves it to each cell.
    pub marks: BTreeMap<Slot, Option<DecimalMark>>,
}

impl Conventions {
    /// Only what the options say.
    pub fn given(options: &ReadOptions) -> Self {
        Self { calendar: Calendar::new(options), units: BTreeMap::new(), marks: BTreeMap::new() }
    }

    pub fn settle_dates(&mut self, survey: &Survey, first_month: Option<(i16, i8)>) -> Result<(), String> {
        let (calendar, cure) = (&mut self.calendar, "say which with --date-order dmy or mdy");
        (calendar.first_month, calendar.is_settled) = (first_month, true);
        let seen = (survey.clues.has(Clues::DAY_FIRST), survey.clues.has(Clues::MONTH_FIRST));
        calendar.order = match (seen, &survey.first_ambiguous_date) {
            ((true, true), _) => return Err(format!("some dates have the day first and some the month: {cure}")),
            ((true, false), _) => Some(DateOrder::DayFirst),
            ((false, true), _) => Some(DateOrder::MonthFirst),
            (_, Some((line, date))) => {
                return Err(format!(
                    "line {line}: {date} may have the day or the month first, and no row shows which: {cure}"
                ));
            }
            _ => calendar.order,
        };
        Ok(())
    }

    pub fn settle_units(&mut self, surveyor: &Surveyor, survey: &Survey) -> Result<(), String> {
        if let Some(name) = &survey.clock_column {
            return Err(format!(
                "`date` has no time of day, and `{name}` may hold it: give --time '{name}' to join them, or else --time date"
            ));
        }
        for (field, census) in surveyor.layout.time_fields.iter().zip(&survey.times) {
            let is_open = field.unit.is_none() && field.name != END_TIME;
            if let Some((meaning, format)) = census.other_reading(&field.name).filter(|_| is_open) {
                let cure = format!("give --time-format {format} if they are, or --time-unit if they count from 1970");
                return Err(format!("the numbers in `{}` may be {meaning}: {cure}", field.name));
            }
            self.units.extend(field.unit.or(census.unit()).map(|unit| (field.name.clone(), unit)));
        }
        Ok(())
    }

    /// A column's own numbers decide its mark. If they cannot, those of the other columns do.
    pub fn settle_marks(
        &mut self,
        source: &SourceInfo,
        (surveyor, survey): (&Surveyor, &mut Survey),
        options: &ReadOptions,
    ) -> Result<(), String> {
        let columns =
            surveyor.watched.iter().flatten().zip(survey.targets.iter_mut().flat_map(|target| &mut target.kinds));
        let mut columns: Vec<_> = columns.filter(|_| source.format.header().is_some()).collect();
        let (mut in_file, mut by_slot) = (Kinds::default(), BTreeMap::<Slot, Kinds>::new());
        for (column, kinds) in &columns {
            by_slot.entry(column.slot).or_default().add(**kinds);
            if kinds.resolve(column.usage).is_number() {
                in_file.add(**kinds);
            }
        }
        let delimiter = source.format.delimiter();
        for (column, kinds) in &mut columns {
            let shown = match (by_slot[&column.slot].needed_marks(), in_file.needed_marks()) {
                ((true, _), _) | ((false, false), (true, false)) => Some(DecimalMark::Point),
                ((false, true), _) | (_, (false, true)) => Some(DecimalMark::Comma),
                _ => None,
            };
            // Commas between cells go with decimal points, and semicolons are chosen so as to allow decimal commas.
            let doubtful = match (kinds.ambiguous_mark(), delimiter) {
                (Some(DecimalMark::Comma), Some(b';' | b'\t' | b'|')) => Some("1,234"),
                (Some(DecimalMark::Point), Some(b';')) => Some("1.234"),
                _ => None,
            };
            let mark = match (options.decimal.or(shown), doubtful.filter(|_| kinds.resolve(column.usage).is_number())) {
                (Some(mark), _) => Some(mark),
                (None, Some(like)) => {
                    return Err(format!(
                        "`{}` has numbers like {like}, and no row shows whether that is about one or about a thousand: \
                         name the decimal mark with --decimal point or comma",
                        column.name
                    ));
                }
                (None, None) if source.regular_path.is_none() && delimiter == Some(b';') => None,
                (None, None) => Some(DecimalMark::Point),
            };
            **kinds = kinds.with_mark(mark.unwrap_or(DecimalMark::Point));
            self.marks.insert(column.slot, mark);
        }
        Ok(())
    }
}

/// The year and month at which the dates that have no year begin, given the clues of all the sources of a run.
/// They begin after the longest stretch of months that has none, so that December comes before January.
pub(crate) fn first_month(clues: Clues, is_live: bool, year: Option<i16>) -> Result<Option<(i16, i8)>, String> {
    let has = |month: i8| clues.has(1 << (month - 1).rem_euclid(12));
    let gap_before = |month: i8| (1..12).take_while(|back| !has(month - back)).count();
    let Some(first) = (1..=12).rev().filter(|&month| has(month)).max_by_key(|&month| gap_before(month)) else {
        return Ok(year.map(|year| (year, 1)));
    };
    if gap_before(first) == 0 && year.is_none() {
        return Err("the dates have no year, and every month: give --year if all are in one, or split the file".into());
    }
    // A pipe's later rows may be a little earlier than its first.
    let margin = i8::from(is_live && first > 1);
    let has_leap_day = |year: &i16| Date::new(year + i16::from(first > 2), 2, 29).is_ok();
    let usual = if clues.has(Clues::LEAP_DAY) { (1970..).find(has_leap_day) } else { Some(1970) };
    Ok(year.or(usual).map(|year| (year, first - margin)))
}
