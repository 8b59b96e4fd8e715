//! The values that fields and expressions hold, and their types.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};
use serde::{Deserialize, Serialize, Serializer};

/// What a column or an expression holds. Every type also holds null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Type {
    /// Nothing but null.
    Null,
    /// True or false.
    Boolean,
    /// A signed 64-bit integer.
    Int,
    /// A 64-bit floating-point number.
    Double,
    /// Unicode text.
    Text,
    /// A list of values of any type.
    List,
    /// Named values of any type.
    Map,
    /// Any value: its type is known only when the query runs.
    Any,
}

impl Type {
    /// Whether this is an integer or a double.
    pub fn is_number(self) -> bool {
        matches!(self, Type::Int | Type::Double)
    }

    /// Whether a value of this type can stand where `wanted` is needed, as far as the compiler can tell.
    pub(crate) fn fits(self, wanted: Type) -> bool {
        let open = |ty| matches!(ty, Type::Null | Type::Any);
        self == wanted || open(self) || open(wanted) || (self.is_number() && wanted.is_number())
    }

    /// The type that holds the values of both, unchanged.
    pub fn union(self, other: Type) -> Type {
        match (self, other) {
            (Type::Null, ty) | (ty, Type::Null) => ty,
            _ if self == other => self,
            _ => Type::Any,
        }
    }

    /// The type in the words of a message, such as `a number`.
    pub fn describe(self) -> &'static str {
        match self {
            Type::Null => "null",
            Type::Boolean => "true or false",
            Type::Int => "a whole number",
            Type::Double => "a number",
            Type::Text => "text",
            Type::List => "a list",
            Type::Map => "a map",
            Type::Any => "any value",
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Null => "NULL",
            Type::Boolean => "BOOLEAN",
            Type::Int => "BIGINT",
            Type::Double => "DOUBLE",
            Type::Text => "STRING",
            Type::List => "LIST",
            Type::Map => "MAP",
            Type::Any => "ANY",
        })
    }
}

/// One value. Displays as `concat` and `tostring` show it: text as it is, and the rest as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Boolean(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Double(f64),
    /// Text.
    Text(CompactString),
    /// A list.
    List(Arc<[Value]>),
    /// Named values, in the order in which they were given.
    Map(Arc<[(CompactString, Value)]>),
}

impl Value {
    /// The type of this value.
    pub fn ty(&self) -> Type {
        match self {
            Value::Null => Type::Null,
            Value::Boolean(_) => Type::Boolean,
            Value::Int(_) => Type::Int,
            Value::Double(_) => Type::Double,
            Value::Text(_) => Type::Text,
            Value::List(_) => Type::List,
            Value::Map(_) => Type::Map,
        }
    }

    /// Whether this is null.
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// The integer, or a double that is whole.
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Value::Int(int) => Some(int),
            Value::Double(double) => whole(double),
            _ => None,
        }
    }

    /// The number, as a double.
    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Value::Int(int) => Some(int as f64),
            Value::Double(double) => Some(double),
            _ => None,
        }
    }

    /// The text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The entry of a map that is called `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        match self {
            Value::Map(entries) => entries.iter().find(|entry| entry.0 == name).map(|entry| &entry.1),
            _ => None,
        }
    }

    /// The value as `concat` shows it.
    pub fn to_text(&self) -> CompactString {
        self.as_text().map_or_else(|| self.to_compact_string(), CompactString::from)
    }

    /// A view that serialises as plain JSON does, without the names of the variants.
    pub fn plain(&self) -> impl Serialize + '_ {
        Plain(self)
    }

    /// The order of two numbers, two texts or two booleans. Other pairs have none.
    pub fn order(&self, other: &Value) -> Option<Ordering> {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
            (Value::Double(a), Value::Double(b)) => a.partial_cmp(b),
            (Value::Int(a), Value::Double(b)) => order_int_double(*a, *b),
            (Value::Double(a), Value::Int(b)) => order_int_double(*b, *a).map(Ordering::reverse),
            (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
            (Value::Boolean(a), Value::Boolean(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    /// Equality as `=` and keys see it: 1 equals 1.0, and the order of a map's entries does not count.
    pub fn equals(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Null, Value::Null) => true,
            (Value::List(a), Value::List(b)) => a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.equals(b)),
            (Value::Map(a), Value::Map(b)) => {
                a.len() == b.len() && a.iter().all(|(name, a)| other.get(name).is_some_and(|b| a.equals(b)))
            }
            _ => self.order(other) == Some(Ordering::Equal),
        }
    }

    /// The value as a message quotes it: short, and with text in quotes.
    pub fn quoted(&self) -> String {
        let mut text = match self {
            Value::Text(text) => format!("'{}'", text.escape_debug()),
            other => other.to_string(),
        };
        if let Some((cut, _)) = text.char_indices().nth(60) {
            text.replace_range(cut.., "...");
        }
        text
    }
}

/// The integer that `double` equals, if there is one.
#[inline]
pub fn whole(double: f64) -> Option<i64> {
    let int = double as i64;
    (int as f64 == double && int != i64::MAX).then_some(int)
}

/// Compares exactly, although most large integers are not doubles.
#[inline]
pub fn order_int_double(int: i64, double: f64) -> Option<Ordering> {
    match (int as f64).partial_cmp(&double) {
        Some(Ordering::Equal) => Some(i128::from(int).cmp(&(double as i128))),
        unequal => unequal,
    }
}

struct Plain<'a>(&'a Value);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => serializer.serialize_unit(),
            Value::Boolean(boolean) => serializer.serialize_bool(*boolean),
            Value::Int(int) => serializer.serialize_i64(*int),
            Value::Double(double) => serializer.serialize_f64(*double),
            Value::Text(text) => serializer.serialize_str(text),
            Value::List(items) => serializer.collect_seq(items.iter().map(Plain)),
            Value::Map(entries) => serializer.collect_map(entries.iter().map(|(name, value)| (name, Plain(value)))),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Text(text) => f.write_str(text),
            Value::Int(int) => int.fmt(f),
            other => f.write_str(&serde_json::to_string(&Plain(other)).map_err(|_| fmt::Error)?),
        }
    }
}

macro_rules! value_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Value::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Boolean, i64 => Int, i32 => Int, f64 => Double, &str => Text, String => Text, CompactString => Text,
    Vec<Value> => List);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}
