//! A field that holds rows' times, or their times of day beside a field that holds their dates.

use epl_compiler::time::TimeUnit;

use crate::ReadOptions;
use crate::cell::Cell;
use crate::dates::Calendar;
use crate::format::{Reader, Record, Slot, json};
use crate::times::Written;

const USUAL_DATE: &str = "date";

#[derive(Clone, Copy)]
pub(crate) struct DateField {
    pub slot: Slot,
    /// Whether the user named it. If not, it is joined only to what is plainly a time of day.
    is_named: bool,
    /// Whether the user has said that numbers count from 1970.
    has_unit: bool,
}

impl DateField {
    pub fn name(options: &ReadOptions) -> &str {
        options.date_field.as_deref().unwrap_or(USUAL_DATE)
    }

    pub fn find(reader: &mut Reader, options: &ReadOptions) -> Option<Self> {
        let slot = reader.slot(Self::name(options)).ok()??;
        Some(Self { slot, is_named: options.date_field.is_some(), has_unit: options.time_unit.is_some() })
    }
}

pub(crate) struct TimeField {
    pub name: String,
    pub slot: Slot,
    /// `None` until a survey has found it.
    pub unit: Option<TimeUnit>,
    /// Where its date is, if it holds only a time of day.
    pub date: Option<DateField>,
    /// Whether it was chosen for being called `date`, so that the time of day may well be in some other column.
    pub may_lack_clock: bool,
    /// Whether the user chose it.
    is_named: bool,
}

impl TimeField {
    pub fn new(name: &str, slot: Slot, is_named: bool, date: Option<DateField>) -> Self {
        let date = date.filter(|date| date.slot != slot);
        Self { name: name.into(), slot, unit: None, date, may_lack_clock: !is_named && name == USUAL_DATE, is_named }
    }

    /// The cell that holds the record's date.
    pub fn date_slot(&self, record: &Record<'_>) -> Slot {
        let is_joined = |date: &DateField| date.is_named || is_clock(record.cell(self.slot));
        self.date.filter(is_joined).map_or(self.slot, |date| date.slot)
    }

    #[inline]
    pub fn read(&self, record: &Record<'_>, calendar: &Calendar) -> Result<Written, String> {
        let cell = record.cell(self.slot);
        let Some(date) = self.date else { return Written::read(cell, calendar) };
        let day = record.cell(date.slot);
        if self.date_slot(record) == date.slot && (date.is_named || !day.is_null()) {
            return Written::read(
                Cell { bytes: &join(day, cell, calendar.format.as_deref())?, is_json: false },
                calendar,
            );
        }
        match Written::read(cell, calendar)? {
            Written::Number(0..240_000_000, _)
                if self.name.starts_with("time") && !self.is_named && !date.has_unit && !day.is_null() =>
            {
                Err(format!(
                    "{} may be a time of day beside `date`: give --date date with a --time-format for both, such as \
                 '%Y-%m-%d %H%M%S', or else --time or --time-unit",
                    cell.quoted()
                ))
            }
            written => Ok(written),
        }
    }

    /// The name of a column that looks like the time of day that this field lacks.
    pub fn clock_beside(&self, record: &Record<'_>, reader: &Reader) -> Option<String> {
        let Reader::Table(table) = reader else { return None };
        let is_bare_date = self.may_lack_clock && !record.cell(self.slot).bytes.contains(&b':');
        (0..table.names.len())
            .find(|&slot| is_bare_date && is_clock(record.cell(slot)))
            .map(|slot| table.names[slot].clone())
    }
}

/// Whether the cell starts as a time of day does, and has no date after it.
fn is_clock(cell: Cell<'_>) -> bool {
    let text = cell.bytes.strip_prefix(b"\"").unwrap_or(cell.bytes);
    let rest = if let [b'0'..=b'2', b'0'..=b'9', ..] = text { &text[1..] } else { text };
    matches!(rest, [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', ..]) && !rest.contains(&b'/')
}

fn join(date: Cell<'_>, clock: Cell<'_>, format: Option<&str>) -> Result<Vec<u8>, String> {
    if date.is_null() {
        return Err("it has no date".into());
    }
    let (date, clock) = (date.text()?, clock.text()?);
    // Spreadsheets and data frames give a date the time of midnight, and `000930` loses its zeros in them.
    let midnights = [&b" 00:00:00"[..], b"T00:00:00", b" 0:00"];
    let date = midnights.iter().find_map(|midnight| date.strip_suffix(*midnight)).unwrap_or(&date);
    let mut packed = [("%H%M%S", 6), ("%H%M", 4), ("%H", 2)].into_iter();
    let width = match packed.find(|form| format.is_some_and(|format| format.ends_with(form.0))) {
        _ if clock.is_empty() || !clock.iter().all(u8::is_ascii_digit) => 0,
        Some((_, width)) => width,
        None if clock.len() > 4 => 6,
        None => return Err("a time of day of so few digits needs a --time-format, such as '%Y-%m-%d %H%M'".into()),
    };
    Ok([date, &b" 000000"[..=width.max(clock.len()) - clock.len()], &clock].concat())
}

/// What to say of a row in which no field is known to be the time.
pub(crate) fn missing(record: &Record<'_>) -> String {
    let holds_rows = |value: &str| value.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('{'));
    let array = json::entries(record.text).unwrap_or_default().into_iter().find(|entry| holds_rows(entry.1));
    let or_records = array.map(|(name, _)| format!(", or give --records if the rows are in `{}`", name.escape_debug()));
    format!("it has no time: name the field with --time{}", or_records.unwrap_or_default())
}
