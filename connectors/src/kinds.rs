//! What kinds of value a field has been seen to hold, and the type that follows from them.

use epl_compiler::{Type, Value};

use crate::cell::{self, Cell};
use crate::numbers::{self, DecimalMark};

/// A set of kinds of value, and by how many the numbers among them outnumber the words.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Kinds(u32, i64);

impl Kinds {
    const INT: u32 = 1;
    /// An integer that a double cannot hold.
    const LONG_INT: u32 = 1 << 1;
    const DOUBLE: u32 = 1 << 2;
    const BOOLEAN: u32 = 1 << 3;
    const TEXT: u32 = 1 << 4;
    const LIST: u32 = 1 << 5;
    const MAP: u32 = 1 << 6;
    /// A CSV cell such as `NA`: null among numbers, and text anywhere else.
    const MARKER: u32 = 1 << 7;
    const NULL: u32 = 1 << 8;
    /// Some value came from JSON, which says what it is.
    const TYPED: u32 = 1 << 9;
    /// Some number was a JSON string, or some other text that may well be meant as text, such as `1,2` or `555 123`.
    const DOUBTFUL: u32 = 1 << 10;
    /// A number that needs the decimal mark to be a point: `0.25`, `1,234.5`, `1,234,567`.
    const POINT: u32 = 1 << 11;
    /// One that needs it to be a comma: `0,25`, `1.234,5`.
    const COMMA: u32 = 1 << 12;
    /// `1.234`, which is a number with either mark.
    const EITHER_POINT: u32 = 1 << 13;
    /// `1,234`.
    const EITHER_COMMA: u32 = 1 << 14;
    /// A whole number in groups, which is doubtful unless a decimal comma keeps it company.
    const GROUPED: u32 = 1 << 15;
    /// A JSON number that is not in quotes.
    const BARE_NUMBER: u32 = 1 << 16;
    const NUMBERS: u32 = Self::INT | Self::LONG_INT | Self::DOUBLE;
    const VALUES: u32 = Self::NULL - 1;

    /// The kind of one cell. `expects_commas` if its file is of a sort in which a decimal comma is no surprise.
    pub fn of(cell: Cell<'_>, expects_commas: bool) -> Self {
        let kind = match (cell.is_json, cell.bytes) {
            (true, []) => 0,
            _ if cell.is_null() => Self::NULL,
            (true, [b'"', inside @ .., _]) => {
                Self::TYPED | Self::of_number(inside).map_or(Self::TEXT, |kind| kind | Self::DOUBTFUL)
            }
            (true, [b'[', ..]) => Self::TYPED | Self::LIST,
            (true, [b'{', ..]) => Self::TYPED | Self::MAP,
            (true, [b't' | b'f', ..]) => Self::TYPED | Self::BOOLEAN,
            (true, number) => Self::TYPED | Self::of_number(number).map_or(Self::TEXT, |kind| kind | Self::BARE_NUMBER),
            (false, text) => Self::of_text(text.trim_ascii(), expects_commas),
        };
        Self(kind, i64::from(Self(kind, 0).has_numbers()) - i64::from(kind & Self::TEXT != 0))
    }

    fn of_number(text: &[u8]) -> Option<u32> {
        Some(match cell::number(text)? {
            Value::Int(int) if int.unsigned_abs() > 1 << 53 => Self::LONG_INT,
            Value::Int(_) => Self::INT,
            _ => Self::DOUBLE,
        })
    }

    fn of_text(text: &[u8], expects_commas: bool) -> u32 {
        let with = |mark: DecimalMark| Self::of_number(&mark.plain(text)?);
        match Self::of_number(text) {
            Some(Self::DOUBLE) if matches!(text, [.., b'.', _, _, _]) && with(DecimalMark::Comma).is_some() => {
                Self::EITHER_POINT
            }
            Some(Self::DOUBLE) if text.contains(&b'.') => Self::DOUBLE | Self::POINT,
            Some(kind) => kind,
            None if cell::boolean(text).is_some() => Self::BOOLEAN,
            None if cell::is_marker(text) => Self::MARKER,
            None if !numbers::may_be_localized(text) => Self::TEXT,
            // `+2.5` is no telephone number, as `+25` may be.
            None if text.starts_with(b"+") && cell::double(text).is_some() => {
                Self::DOUBLE | Self::POINT | Self::DOUBTFUL
            }
            None => match (with(DecimalMark::Point), with(DecimalMark::Comma)) {
                (None, None) => Self::TEXT,
                (Some(kind), None) => kind | Self::POINT,
                (None, Some(Self::DOUBLE)) if expects_commas => Self::DOUBLE | Self::COMMA,
                (None, Some(Self::DOUBLE)) => Self::DOUBLE | Self::COMMA | Self::DOUBTFUL,
                (Some(_), Some(_)) if text.contains(&b',') => Self::EITHER_COMMA,
                // `192.168.100.200` and `555 123 456`.
                (_, Some(kind)) => kind | if expects_commas { Self::GROUPED } else { Self::DOUBTFUL },
            },
        }
    }

    pub fn add(&mut self, other: Kinds) {
        (self.0, self.1) = (self.0 | other.0, self.1 + other.1);
    }

    fn has(self, any: u32) -> bool {
        self.0 & any != 0
    }

    /// Whether the field was there at all, even as null.
    pub fn is_present(self) -> bool {
        self.0 != 0
    }

    /// Whether some value was a number.
    pub fn has_numbers(self) -> bool {
        self.has(Self::NUMBERS | Self::EITHER_POINT | Self::EITHER_COMMA)
    }

    /// Whether any words are strays among numbers.
    pub fn is_mostly_numbers(self) -> bool {
        self.1 > 0
    }

    /// Whether some number was written with a comma.
    pub fn has_commas(self) -> bool {
        self.has(Self::COMMA | Self::EITHER_COMMA)
    }

    /// Whether some number reads differently with each mark, and which of the two it holds.
    pub fn ambiguous_mark(self) -> Option<DecimalMark> {
        let comma = self.has(Self::EITHER_COMMA).then_some(DecimalMark::Comma);
        comma.or(self.has(Self::EITHER_POINT).then_some(DecimalMark::Point))
    }

    /// Whether some number needs a decimal point, and whether some needs a decimal comma.
    pub fn needed_marks(self) -> (bool, bool) {
        (self.has(Self::POINT), self.has(Self::COMMA))
    }

    /// These kinds, now that the decimal mark is known.
    pub fn with_mark(self, mark: DecimalMark) -> Self {
        let (decimal, thousands) = match mark {
            DecimalMark::Point => (Self::EITHER_POINT, Self::EITHER_COMMA),
            DecimalMark::Comma => (Self::EITHER_COMMA, Self::EITHER_POINT),
        };
        let kind = |seen, kind| if self.has(seen) { kind } else { 0 };
        Self(self.0 & !(decimal | thousands) | kind(decimal, Self::DOUBLE) | kind(thousands, Self::INT), self.1)
    }

    /// The type that holds every value seen. Cells are read as what the program uses them as, if they can be.
    pub fn resolve(self, usage: Option<Type>) -> Type {
        let (mut kinds, is_untyped) = (self.with_mark(DecimalMark::Point).0 & Self::VALUES, !self.has(Self::TYPED));
        let is_doubtful = self.has(Self::DOUBTFUL) || (self.has(Self::GROUPED) && !self.has(Self::COMMA));
        if is_doubtful && usage != Some(Type::Double) {
            kinds |= Self::TEXT;
            if !self.has(Self::BARE_NUMBER) {
                kinds &= !Self::NUMBERS;
            }
        }
        if is_untyped {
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
            _ if is_untyped && kinds & !Self::NUMBERS != 0 => Type::Text,
            _ => Type::Any,
        }
    }
}
