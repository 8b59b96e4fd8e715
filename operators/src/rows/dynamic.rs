//! A row whose fields are known only when the program runs.

use std::fmt;

use compact_str::CompactString;
use epl_compiler::Value;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Named values: an event of any stream, or a row of any query.
///
/// ```
/// let row = timely_epl::Row::default().with("host", "db1").with("load", 0.93);
/// assert_eq!(row.get("load"), Some(&0.93.into()));
/// assert_eq!(row.to_string(), r#"{"host":"db1","load":0.93}"#);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row(Vec<(CompactString, Value)>);

impl Row {
    /// This row with the field `name` set to `value`.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.retain(|field| field.0 != name);
        self.0.push((name.into(), value.into()));
        self
    }

    /// The field called `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|field| field.0 == name).map(|field| field.1)
    }

    /// The fields, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }
}

/// As a JSON object.
impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Value::Map(self.0.as_slice().into()).fmt(f)
    }
}

/// As a map. Binary formats, such as timely's between processes, do not say what a value is, so there each has a tag.
impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_map(self.iter().map(|(name, value)| (name, value.plain()))),
            false => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Vec::deserialize(deserializer).map(Self);
        }
        match deserializer.deserialize_map(Untagged)? {
            Value::Map(fields) => Ok(Self(fields.to_vec())),
            other => Err(de::Error::custom(format_args!("{} is not a row", other.quoted()))),
        }
    }
}

/// Reads a value that has no tag.
#[derive(Clone, Copy)]
struct Untagged;

impl<'de> de::DeserializeSeed<'de> for Untagged {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $ty:ty),*) => {$(
        fn $method<E>(self, value: $ty) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Untagged {
    type Value = Value;

    scalars!(visit_bool: bool, visit_i64: i64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row, or one of its values")
    }

    fn visit_u64<E: de::Error>(self, int: u64) -> Result<Value, E> {
        i64::try_from(int).map(Value::Int).map_err(E::custom)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry_seed(std::marker::PhantomData, self).transpose());
        entries.collect::<Result<_, _>>().map(Value::Map)
    }
}
