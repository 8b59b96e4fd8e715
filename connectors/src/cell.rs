//! One field of one record: what kind of value it looks like, and how it goes into a typed column.

use std::borrow::Cow;

use compact_str::CompactString;
use epl_compiler::value::whole;
use epl_compiler::{Type, Value};
use timely_epl::data::{Cells, Column};

use crate::format::json;

/// The text of a CSV cell, or the JSON of a value. It is empty if the record lacks the field.
#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub bytes: &'a [u8],
    pub is_json: bool,
}

/// A set of the kinds of value that a field has been seen to hold, and by how many its numbers outnumber its words.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Kinds(u16, i64);

impl Kinds {
    const INT: u16 = 1;
    /// An integer that a double cannot hold.
    const LONG_INT: u16 = 1 << 1;
    const DOUBLE: u16 = 1 << 2;
    const BOOLEAN: u16 = 1 << 3;
    const TEXT: u16 = 1 << 4;
    const LIST: u16 = 1 << 5;
    const MAP: u16 = 1 << 6;
    /// A CSV cell such as `NA`: null among numbers, and text anywhere else.
    const MARKER: u16 = 1 << 7;
    const NULL: u16 = 1 << 8;
    /// Some value came from JSON, which says what it is.
    const TYPED: u16 = 1 << 9;
    const NUMBERS: u16 = Self::INT | Self::LONG_INT | Self::DOUBLE;

    pub fn add(&mut self, other: Kinds) {
        (self.0, self.1) = (self.0 | other.0, self.1 + other.1);
    }

    /// Whether the field was there at all, even as null.
    pub fn is_present(self) -> bool {
        self.0 != 0
    }

    /// Whether the cells could just as well be read as text.
    pub fn is_untyped(self) -> bool {
        self.0 & Self::TYPED == 0
    }

    /// Whether some value was a number.
    pub fn has_numbers(self) -> bool {
        self.0 & Self::NUMBERS != 0
    }

    /// Whether any words are strays among numbers.
    pub fn is_mostly_numbers(self) -> bool {
        self.1 > 0
    }

    /// The type that holds every value seen. CSV cells are read as what the program uses them as, if they can be.
    pub fn resolve(self, usage: Option<Type>) -> Type {
        let mut kinds = self.0 & !(Self::NULL | Self::TYPED);
        if self.is_untyped() {
            let wanted = match usage {
                Some(Type::Text) => return Type::Text,
                Some(Type::Double) => Self::NUMBERS,
                Some(Type::Boolean) if kinds & Self::INT != 0 => return Type::Boolean,
                Some(Type::Boolean) => Self::BOOLEAN,
                _ => !Self::MARKER,
            };
            // A stray word among numbers that the program computes with is a bad row, not a column of text.
            kinds =
                if kinds & wanted != 0 || (usage.is_some() && kinds == Self::MARKER) { kinds & wanted } else { kinds };
        }
        match kinds {
            0 => Type::Any,
            _ if kinds & !(Self::INT | Self::LONG_INT) == 0 => Type::Int,
            _ if kinds & !(Self::INT | Self::DOUBLE) == 0 => Type::Double,
            Self::BOOLEAN => Type::Boolean,
            Self::LIST => Type::List,
            Self::MAP => Type::Map,
            Self::TEXT => Type::Text,
            _ if self.is_untyped() && kinds & !Self::NUMBERS != 0 => Type::Text,
            _ => Type::Any,
        }
    }
}

#[inline]
pub(crate) fn int(text: &[u8]) -> Option<i64> {
    atoi_simd::parse::<i64, true, true>(text).ok()
}

#[inline]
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

fn boolean(text: &[u8]) -> Option<bool> {
    [("true", true), ("false", false)]
        .iter()
        .find(|known| text.eq_ignore_ascii_case(known.0.as_bytes()))
        .map(|known| known.1)
}

fn is_marker(text: &[u8]) -> bool {
    ["", "NA", "N/A", "#N/A", "NaN", "null", "None", "\\N"]
        .iter()
        .any(|marker| text.eq_ignore_ascii_case(marker.as_bytes()))
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn is_null(self) -> bool {
        self.bytes.is_empty() || (self.is_json && self.bytes == b"null")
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

    pub fn kinds(self) -> Kinds {
        let of_scalar = |text: &[u8]| match number(text) {
            Some(Value::Int(int)) if int.unsigned_abs() > 1 << 53 => Kinds::LONG_INT,
            Some(Value::Int(_)) => Kinds::INT,
            Some(_) => Kinds::DOUBLE,
            None if boolean(text).is_some() => Kinds::BOOLEAN,
            None if !self.is_json && is_marker(text) => Kinds::MARKER,
            None => Kinds::TEXT,
        };
        let kind = match (self.is_json, self.bytes.first()) {
            (true, None) => 0,
            _ if self.is_null() => Kinds::NULL,
            (true, Some(b'"')) => Kinds::TYPED | Kinds::TEXT,
            (true, Some(b'[')) => Kinds::TYPED | Kinds::LIST,
            (true, Some(b'{')) => Kinds::TYPED | Kinds::MAP,
            (true, _) => Kinds::TYPED | of_scalar(self.bytes),
            (false, _) => of_scalar(self.bytes.trim_ascii()),
        };
        Kinds(kind, i64::from(kind & Kinds::NUMBERS != 0) - i64::from(kind & Kinds::TEXT != 0))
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

    /// Appends the cell to a column of type `ty`, or says why it does not fit. `is_utf8` saves checking that it is.
    #[inline]
    pub fn push_to(self, column: &mut Column, ty: Type, is_utf8: bool) -> Result<(), String> {
        if self.is_null() {
            column.push_null();
            return Ok(());
        }
        let pushed = match column.cells_mut() {
            Cells::Int(cells) => int(self.bytes).map(|int| cells.push(int)),
            Cells::Double(cells) => double(self.bytes).map(|double| cells.push(double)),
            Cells::Text(cells) if is_utf8 || self.is_json => self.text().ok().map(|text| cells.push(&text)),
            _ => None,
        };
        if pushed.is_none() {
            column.push(self.convert(ty)?);
        }
        Ok(())
    }

    /// The slow way to a value of type `ty`, for all that is not written in the plainest form.
    fn convert(self, ty: Type) -> Result<Value, String> {
        let text = self.text()?;
        let trimmed = text.trim_ascii();
        let value = match ty {
            Type::Any | Type::Null => Some(self.value()?),
            Type::Text => Some(Value::Text(utf8(&text)?.into())),
            _ if is_marker(trimmed) => Some(Value::Null),
            // `3.0` and `1e3` are whole, but a longer number may have been rounded on the way.
            Type::Int => int(trimmed)
                .or_else(|| whole(double(trimmed)?).filter(|int| int.unsigned_abs() < 1 << 53))
                .map(Value::Int),
            Type::Double => double(trimmed).map(Value::Double),
            Type::Boolean => boolean(trimmed)
                .or(int(trimmed).filter(|int| (0..=1).contains(int)).map(|int| int == 1))
                .map(Value::Boolean),
            Type::List | Type::Map if matches!(trimmed.first(), Some(b'[' | b'{')) => {
                Some(json::value(trimmed, 0)?).filter(|v| v.ty() == ty)
            }
            Type::List | Type::Map => None,
        };
        value.ok_or_else(|| format!("{} is not {}", self.quoted(), ty.describe()))
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| "it is not UTF-8".to_owned())
}
