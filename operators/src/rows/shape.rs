//! Asks a type what it looks like, by starting to deserialise it.
//!
//! Each question follows one path and stops at the first request for data. No value is ever made up, so types that
//! check their input, such as dates and addresses, can be asked too.

use std::cell::Cell;

use epl_compiler::Type;
use serde::de::value::{MapDeserializer, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, VariantAccess, Visitor,
};

use super::Error;

#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// `Any` is a type that only the data can tell about.
    Plain(Type),
    Tuple(usize),
    Struct(&'static [&'static str]),
    Enum(&'static [&'static str]),
}

/// The shape of what lies at `path` in an `R`. Each step is the name of a field or of a variant.
pub(super) fn shape<R: DeserializeOwned>(path: &[&str]) -> Shape {
    let found = Cell::new(Shape::Plain(Type::Any));
    _ = R::deserialize(Probe { path, found: &found });
    found.get()
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'a str],
    found: &'a Cell<Shape>,
}

impl Probe<'_> {
    fn stop<T>(self, shape: Shape) -> Result<T, Error> {
        if self.path.is_empty() {
            self.found.set(shape);
        }
        Err(Error::new(""))
    }

    fn deeper(self) -> Self {
        Self { path: &self.path[1..], ..self }
    }
}

macro_rules! plain {
    ($($ty:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            self.stop(Shape::Plain(Type::$ty))
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    plain! {
        Any: deserialize_any deserialize_ignored_any deserialize_identifier deserialize_unit;
        Boolean: deserialize_bool;
        Int: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128;
        Int: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128;
        Double: deserialize_f32 deserialize_f64;
        Text: deserialize_char deserialize_str deserialize_string;
        List: deserialize_seq deserialize_bytes deserialize_byte_buf;
        Map: deserialize_map;
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, _: V) -> Result<V::Value, Error> {
        self.stop(Shape::Struct(&[]))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, _: V) -> Result<V::Value, Error> {
        self.stop(Shape::Tuple(length))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, length: usize, _: V) -> Result<V::Value, Error> {
        self.stop(Shape::Tuple(length))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.path.first() {
            Some(&field) => visitor.visit_map(MapDeserializer::new([(field, self.deeper())].into_iter())),
            None => self.stop(Shape::Struct(fields)),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.path.is_empty() { self.stop(Shape::Enum(variants)) } else { visitor.visit_enum(self) }
    }
}

impl IntoDeserializer<'_, Error> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> EnumAccess<'de> for Probe<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(StrDeserializer::<Error>::new(self.path[0]))?, self.deeper()))
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.stop(Shape::Struct(&[]))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, _: V) -> Result<V::Value, Error> {
        self.stop(Shape::Tuple(length))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}
