//! One field of one record, and how it goes into a typed column.

use std::borrow::Cow;

use compact_str::CompactString;
use epl_compiler::plan::Field;
use epl_compiler::value::whole;
use epl_compiler::{Type, Value};
use timely_epl::data::{Cells, Column};

use crate::format::json;
use crate::numbers::{self, DecimalMark};

/// The text of a CSV cell, or the JSON of a value. It is empty if the record lacks the field.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub bytes: &'a [u8],
    pub is_json: bool,
}

#[inline(always)]
pub(crate) fn int(text: &[u8]) -> Option<i64> {
    atoi_simd::parse::<i64, true, true>(text).ok()
}

#[inline(always)]
pub(crate) fn double(text: &[u8]) -> Option<f64> {
    fast_float2::parse(text).ok().filter(|double: &f64| double.is_finite())
}

/// The number that `text` is, unless reading it as one would lose something, as with `0062` or `+4420`.
pub(crate) fn number(text: &[u8]) -> Option<Value> {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'0', b'0'..=b'9', ..] => None,
        digits @ [b'0'..=b'9', ..] if digits.iter().all(u8::is_ascii_digit) => int(text).map(Value::Int),
        [b'0'..=b'9' | b'.', ..] => double(text).map(Value::Double),
        _ => None,
    }
}

pub(crate) fn boolean(text: &[u8]) -> Option<bool> {
    [("true", true), ("false", false)]
        .iter()
        .find(|known| text.eq_ignore_ascii_case(known.0.as_bytes()))
        .map(|known| known.1)
}

/// Whether `text` is one of the ways to write that a number is missing.
pub(crate) fn is_marker(text: &[u8]) -> bool {
    let markers = ["", "-", "NA", "N/A", "#N/A", "NaN", "null", "None", "\\N"];
    // Most text is ruled out by its first byte.
    matches!(text, [] | [b'-' | b'N' | b'n' | b'#' | b'\\', ..])
        && markers.iter().any(|marker| text.eq_ignore_ascii_case(marker.as_bytes()))
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.bytes.is_empty() || (self.is_json && matches!(self.bytes, b"null" | b"NaN"))
    }

    /// The cell's text, without the quotes of a JSON string.
    #[inline]
    pub fn text(self) -> Result<Cow<'a, [u8]>, String> {
        if self.is_json && self.bytes.starts_with(b"\"") {
            json::unescape(self.bytes)
        } else {
            Ok(Cow::Borrowed(self.bytes))
        }
    }

    /// The cell as a message quotes it.
    pub fn quoted(self) -> String {
        Value::Text(CompactString::from_utf8_lossy(&self.text().unwrap_or(Cow::Borrowed(self.bytes)))).quoted()
    }

    /// The value that the cell looks like.
    pub fn value(self) -> Result<Value, String> {
        if self.is_json {
            return json::value(self.bytes, 0);
        }
        let trimmed = self.bytes.trim_ascii();
        let plain = number(trimmed).or_else(|| boolean(trimmed).map(Value::Boolean));
        plain.map_or_else(|| Ok(Value::Text(utf8(self.bytes)?.into())), Ok)
    }

    /// Appends the cell if it is written in the plainest form of the column's type. `is_utf8` says that it is UTF-8.
    #[inline(always)]
    pub fn push_plain(self, column: &mut Column, mark: Option<DecimalMark>, is_utf8: bool) -> bool {
        if self.is_null() {
            column.push_null();
            return true;
        }
        let pushed = match column.cells_mut() {
            Cells::Int(cells) => int(self.bytes).map(|int| cells.push(int)),
            Cells::Double(cells) if mark == Some(DecimalMark::Point) => {
                double(self.bytes).map(|double| cells.push(double))
            }
            Cells::Text(cells) if self.is_json => self.text().ok().map(|text| cells.push(&text)),
            Cells::Text(cells) if is_utf8 => {
                cells.push(self.bytes);
                Some(())
            }
            _ => None,
        };
        pushed.is_some()
    }

    /// The cell as a value of `field`, in whichever form it is written, or why it does not fit.
    pub fn convert(self, field: &Field, mark: Option<DecimalMark>) -> Result<Value, String> {
        let text = self.text()?;
        let (ty, trimmed) = (field.ty, text.trim_ascii());
        let digits = || numbers::plain(trimmed, mark);
        let value = match ty {
            Type::Any | Type::Null => {
                let value = self.value()?;
                let is_wanted_as_number = field.usage == Some(Type::Double) && value.ty() == Type::Text;
                let depends_on_mark = value.ty() == Type::Double || trimmed.contains(&b',');
                if !is_wanted_as_number && (mark == Some(DecimalMark::Point) || !depends_on_mark) {
                    return Ok(value);
                }
                // Where the mark is in doubt, so is `1.234`.
                let localized = digits().and_then(|digits| number(&digits));
                localized.or(Some(value).filter(|value| value.ty() != Type::Double))
            }
            Type::Text => Some(Value::Text(utf8(&text)?.into())),
            _ if is_marker(trimmed) => Some(Value::Null),
            // `3.0` and `1e3` are whole, but a longer number may have been rounded on the way.
            Type::Int => digits()
                .and_then(|digits| int(&digits).or(whole(double(&digits)?).filter(|int| int.unsigned_abs() < 1 << 53)))
                .map(Value::Int),
            Type::Double => digits().and_then(|digits| double(&digits)).map(Value::Double),
            Type::Boolean => boolean(trimmed)
                .or(int(trimmed).filter(|int| (0..=1).contains(int)).map(|int| int == 1))
                .map(Value::Boolean),
            Type::List | Type::Map if matches!(trimmed.first(), Some(b'[' | b'{')) => {
                Some(json::value(trimmed, 0)?).filter(|v| v.ty() == ty)
            }
            Type::List | Type::Map => None,
        };
        value.ok_or_else(|| {
            let fits = |mark| numbers::plain(trimmed, Some(mark)).is_some();
            if (ty.is_number() || ty == Type::Any)
                && digits().is_none()
                && (fits(DecimalMark::Point) || fits(DecimalMark::Comma))
            {
                format!("{} needs its decimal mark to be named: give --decimal point or comma", self.quoted())
            } else {
                format!("{} is not {}", self.quoted(), ty.describe())
            }
        })
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "it is not UTF-8".to_owned())
}
