//! Walks the fields of a struct, a map or an enum's variant. Once it is inlined, a field that is not wanted costs nothing.

use compact_str::CompactString;
use epl_compiler::Value;
use serde::ser::{self, Impossible, Serialize, Serializer};

use super::Error;
use super::to_value::{Sink, give, to_value};

pub(super) trait Visitor {
    /// Is told the row's variant, before any field.
    fn variant(&mut self, _name: &'static str) {}

    fn field<V: Serialize + ?Sized>(&mut self, name: &str, value: &V) -> Result<(), Error>;
}

#[inline(always)]
pub(super) fn visit(row: &impl Serialize, visitor: &mut impl Visitor) -> Result<(), Error> {
    row.serialize(Walk { visitor, key: CompactString::const_new("") })
}

/// The path inside the field called `field` that `name` stands for, if it has one there.
#[inline(always)]
pub(super) fn path_inside<'a>(field: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(field)?.strip_prefix('.')
}

pub(super) fn follow(map: &Value, path: &str) -> Value {
    path.split('.').try_fold(map, Value::get).cloned().unwrap_or_default()
}

/// The variant of `row`, and what `sink` makes of its field `name`, which may be a path.
#[inline(always)]
pub(super) fn pick<S: Sink + Copy>(
    row: &impl Serialize,
    name: &str,
    sink: S,
) -> Result<(Option<&'static str>, Option<S::Ok>), Error> {
    struct Pick<'a, S: Sink>(&'a str, Option<&'static str>, Option<S::Ok>, S);

    impl<S: Sink + Copy> Visitor for Pick<'_, S> {
        #[inline(always)]
        fn variant(&mut self, name: &'static str) {
            self.1.get_or_insert(name);
        }

        #[inline(always)]
        fn field<V: Serialize + ?Sized>(&mut self, name: &str, value: &V) -> Result<(), Error> {
            if name == self.0 {
                self.2 = Some(give(value, self.3)?);
            } else if let Some(path) = path_inside(name, self.0) {
                self.2 = Some(self.3.value(follow(&to_value(value)?, path))?);
            }
            Ok(())
        }
    }

    let mut pick = Pick(name, None, None, sink);
    visit(row, &mut pick)?;
    Ok((pick.1, pick.2))
}

struct Walk<'a, W> {
    visitor: &'a mut W,
    /// The name of the map entry whose value comes next.
    key: CompactString,
}

macro_rules! refuse {
    ($($method:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$result, Error> {
            Err(Error::new("an event must have named fields, as a struct or a map has"))
        }
    )*};
}

impl<W: Visitor> Serializer for Walk<'_, W> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Impossible<(), Error>;
    type SerializeTuple = Impossible<(), Error>;
    type SerializeTupleStruct = Impossible<(), Error>;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    refuse! {
        serialize_bool(bool) -> (); serialize_char(char) -> (); serialize_str(&str) -> (); serialize_bytes(&[u8]) -> ();
        serialize_i8(i8) -> (); serialize_i16(i16) -> (); serialize_i32(i32) -> (); serialize_i64(i64) -> ();
        serialize_u8(u8) -> (); serialize_u16(u16) -> (); serialize_u32(u32) -> (); serialize_u64(u64) -> ();
        serialize_f32(f32) -> (); serialize_f64(f64) -> (); serialize_none() -> ();
        serialize_seq(Option<usize>) -> Self::SerializeSeq;
        serialize_tuple(usize) -> Self::SerializeTuple;
        serialize_tuple_struct(&str, usize) -> Self::SerializeTupleStruct;
        serialize_tuple_variant(&str, u32, &str, usize) -> Self::SerializeTupleVariant;
    }

    fn serialize_unit(self) -> Result<(), Error> {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Error> {
        Ok(())
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &'static str) -> Result<(), Error> {
        self.visitor.variant(variant);
        Ok(())
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<(), Error> {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: &str, value: &V) -> Result<(), Error> {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        value: &V,
    ) -> Result<(), Error> {
        self.visitor.variant(variant);
        value.serialize(self)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        Ok(self)
    }

    #[inline(always)]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        Ok(self)
    }

    #[inline(always)]
    fn serialize_struct_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Self, Error> {
        self.visitor.variant(variant);
        Ok(self)
    }
}

macro_rules! structs {
    ($($serializer:ident),*) => {$(
        impl<W: Visitor> ser::$serializer for Walk<'_, W> {
            type Ok = ();
            type Error = Error;

            #[inline(always)]
            fn serialize_field<V: Serialize + ?Sized>(&mut self, name: &'static str, value: &V) -> Result<(), Error> {
                self.visitor.field(name, value).map_err(|error| error.in_field(name))
            }

            #[inline(always)]
            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

impl<W: Visitor> ser::SerializeMap for Walk<'_, W> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), Error> {
        to_value(key).map(|key| self.key = key.to_text())
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Error> {
        self.visitor.field(&self.key, value).map_err(|error| error.in_field(&self.key))
    }

    fn end(self) -> Result<(), Error> {
        Ok(())
    }
}
