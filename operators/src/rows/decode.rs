//! The rows of a query, as values of the host's types.

use std::any::type_name;

use compact_str::CompactString;
use epl_compiler::plan::{END_TIME, EVERY_FIELD, QueryId, START_TIME};
use epl_compiler::time::{Micros, to_millis};
use epl_compiler::{Plan, Type, Value};
use serde::de::value::{
    MapAccessDeserializer, MapDeserializer, SeqAccessDeserializer, SeqDeserializer, StrDeserializer,
};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use super::Error;
use super::fit::converts;
use super::shape::{Shape, shape};
use crate::notice::Failure;
use crate::stage::Matches;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Start,
    End,
    Column(usize),
    /// An entry of the column that has the fields that were not known in advance.
    Entry(usize),
}

/// Makes one type of the rows of one query.
pub(crate) struct Decoder {
    pub query: QueryId,
    name: String,
    /// The fields that the type is offered.
    fields: Vec<(String, Source)>,
    /// The column whose entries it is offered too.
    every: Option<usize>,
    is_tuple: bool,
}

impl Decoder {
    /// Fails unless the query called `name` has rows that fit an `R`.
    pub fn new<R: DeserializeOwned>(plan: &Plan, name: &str) -> Result<Self, Error> {
        let printed = plan.queries.iter().filter(|query| query.is_printed).map(|query| &*query.name);
        let query = plan.query(name).filter(|&query| plan.queries[query].is_printed);
        let query = query.ok_or_else(|| Error::unknown("the plan gives no rows of a query called", name, printed))?;
        let misfit = |error: Error| {
            Error::new(format_args!("`{}` does not fit the rows of `{name}`: {error}", type_name::<R>()))
        };

        let columns = &plan.queries[query].columns;
        let every = columns.iter().position(|column| column.name == EVERY_FIELD);
        let own = columns.iter().enumerate().map(|(at, column)| (column.name.clone(), Source::Column(at)));
        let times = [(START_TIME.to_owned(), Source::Start), (END_TIME.to_owned(), Source::End)];
        let all: Vec<_> = times.into_iter().chain(own.clone().filter(|column| column.0 != EVERY_FIELD)).collect();
        let field = |&wanted: &&str| {
            let source = all.iter().find(|known| known.0 == wanted).map(|known| known.1).or(every.map(Source::Entry));
            let source = source
                .ok_or_else(|| Error::unknown("there is no column", wanted, all.iter().map(|known| &*known.0)))?;
            let ty = match source {
                Source::Start | Source::End => Type::Int,
                Source::Column(at) => columns[at].ty,
                Source::Entry(_) => Type::Any,
            };
            let types = shape::<R>(&[wanted]).types();
            match types.iter().any(|&to| converts(ty, to)) {
                true => Ok((wanted.to_owned(), source)),
                false => Err(Error::new(format_args!("`{wanted}` is {}, not {}", ty.describe(), types[0].describe()))),
            }
        };
        let (fields, every, is_tuple) = match shape::<R>(&[]) {
            Shape::Struct(fields) => (fields.iter().map(field).collect::<Result<_, _>>().map_err(misfit)?, None, false),
            Shape::Plain(Type::Any | Type::Map) => (all.clone(), every, false),
            Shape::Tuple(length) if length == columns.len() => (own.collect(), None, true),
            _ => return Err(misfit(Error::new(format_args!("use a struct, a map or a tuple of {}", columns.len())))),
        };
        Ok(Self { query, name: name.into(), fields, every, is_tuple })
    }

    /// Each of the query's rows among `matches`, with its end.
    pub fn rows<R: DeserializeOwned>(&self, matches: &Matches) -> impl Iterator<Item = Result<(Micros, R), Failure>> {
        let batch = &matches.batch;
        matches.rows_of(self.query).map(|row| {
            let (start, end) = (batch.start_times()[row], batch.end_times()[row]);
            self.row((start, end), |column| batch.columns()[column].get(row)).map(|row| (end, row))
        })
    }

    /// The row that has these times, and whose columns `cell` gives.
    pub fn row<R: DeserializeOwned>(
        &self,
        (start, end): (Micros, Micros),
        cell: impl Fn(usize) -> Value,
    ) -> Result<R, Failure> {
        let every = self.every.map(&cell);
        let more = if let Some(Value::Map(entries)) = &every { &entries[..] } else { &[] };
        let mut entries = Entries { fields: &self.fields, next: 0, more, times: (start, end), cell, current: None };
        let row = match self.is_tuple {
            true => R::deserialize(SeqAccessDeserializer::new(&mut entries)),
            false => R::deserialize(MapAccessDeserializer::new(&mut entries)),
        };
        let name = entries.current.map(|current| current.0);
        row.map_err(|error| Failure::new(&self.name, Some(end), name.into_iter().fold(error, Error::in_field)))
    }
}

/// The fields of one row: those that are known in advance, and then any `more`.
struct Entries<'a, F> {
    fields: &'a [(String, Source)],
    next: usize,
    more: &'a [(CompactString, Value)],
    times: (Micros, Micros),
    cell: F,
    /// The field that is being read. Once they have run out, an error is not about the last of them.
    current: Option<(&'a str, Found<'a>)>,
}

#[derive(Clone, Copy)]
enum Found<'a> {
    At(Source),
    Entry(&'a Value),
}

impl<F: Fn(usize) -> Value> Entries<'_, F> {
    #[inline(always)]
    fn advance(&mut self) -> bool {
        while let Some((name, source)) = self.fields.get(self.next) {
            self.next += 1;
            if !matches!(*source, Source::Entry(column) if (self.cell)(column).get(name).is_none()) {
                self.current = Some((name, Found::At(*source)));
                return true;
            }
        }
        let is_new = |entry: &&(CompactString, Value)| self.fields.iter().all(|field| field.0 != entry.0);
        self.current = std::iter::from_fn(|| self.more.split_off_first())
            .find(is_new)
            .map(|entry| (&*entry.0, Found::Entry(&entry.1)));
        self.current.is_some()
    }

    #[inline(always)]
    fn value(&self) -> Plain {
        Plain(match self.current {
            Some((_, Found::At(Source::Start))) => to_millis(self.times.0).into(),
            Some((_, Found::At(Source::End))) => to_millis(self.times.1).into(),
            Some((_, Found::At(Source::Column(column)))) => (self.cell)(column),
            Some((name, Found::At(Source::Entry(column)))) => {
                (self.cell)(column).get(name).cloned().unwrap_or_default()
            }
            Some((_, Found::Entry(value))) => value.clone(),
            None => Value::Null,
        })
    }
}

impl<'de, F: Fn(usize) -> Value> MapAccess<'de> for Entries<'_, F> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.advance();
        self.current.map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(self.value())
    }
}

impl<'de, F: Fn(usize) -> Value> SeqAccess<'de> for Entries<'_, F> {
    type Error = Error;

    #[inline]
    fn next_element_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<Option<V::Value>, Error> {
        self.advance().then(|| seed.deserialize(self.value())).transpose()
    }
}

/// A value, which deserialises as its JSON would.
struct Plain(Value);

impl<'de> Deserializer<'de> for Plain {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Boolean(boolean) => visitor.visit_bool(boolean),
            Value::Int(int) => visitor.visit_i64(int),
            Value::Double(double) => visitor.visit_f64(double),
            Value::Text(text) => visitor.visit_str(&text),
            Value::List(items) => SeqDeserializer::new(items.iter().cloned().map(Plain)).deserialize_any(visitor),
            Value::Map(entries) => MapDeserializer::new(entries.iter().map(entry)).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        match &self.0 {
            Value::Text(variant) => visitor.visit_enum(StrDeserializer::new(variant)),
            Value::Map(entries) => {
                visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(entries.iter().map(entry))))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}

fn entry((name, value): &(CompactString, Value)) -> (&str, Plain) {
    (name, Plain(value.clone()))
}

impl IntoDeserializer<'_, Error> for Plain {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
