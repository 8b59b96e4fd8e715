//! Anything that serde can serialise, as a [`Value`]. Enums take the forms that they have in JSON.

use compact_str::CompactString;
use epl_compiler::Value;
use serde::ser::{self, Serialize, Serializer};

use super::Error;

#[inline(always)]
pub(super) fn to_value(value: &(impl Serialize + ?Sized)) -> Result<Value, Error> {
    give(value, AsValue)
}

/// Gives `value` to `sink`.
#[inline(always)]
pub(super) fn give<S: Sink>(value: &(impl Serialize + ?Sized), sink: S) -> Result<S::Ok, Error> {
    value.serialize(ToValue(sink))
}

/// Takes one value. The commonest kinds have methods of their own, so that a sink can do without making a [`Value`].
pub(super) trait Sink: Sized {
    type Ok;

    fn value(self, value: Value) -> Result<Self::Ok, Error>;

    #[inline(always)]
    fn int(self, int: i64) -> Result<Self::Ok, Error> {
        self.value(int.into())
    }

    #[inline(always)]
    fn double(self, double: f64) -> Result<Self::Ok, Error> {
        self.value(double.into())
    }

    #[inline(always)]
    fn text(self, text: &str) -> Result<Self::Ok, Error> {
        self.value(text.into())
    }
}

#[derive(Clone, Copy)]
pub(super) struct AsValue;

impl Sink for AsValue {
    type Ok = Value;

    #[inline(always)]
    fn value(self, value: Value) -> Result<Value, Error> {
        Ok(value)
    }
}

struct ToValue<S>(S);

macro_rules! integers {
    ($($method:ident: $ty:ty),*) => {$(
        #[inline(always)]
        fn $method(self, int: $ty) -> Result<S::Ok, Error> {
            self.0.int(i64::try_from(int).map_err(|_| Error::new(format_args!("{int} does not fit in a BIGINT")))?)
        }
    )*};
}

impl<S: Sink> Serializer for ToValue<S> {
    type Ok = S::Ok;
    type Error = Error;
    type SerializeSeq = Parts<S>;
    type SerializeTuple = Parts<S>;
    type SerializeTupleStruct = Parts<S>;
    type SerializeTupleVariant = Parts<S>;
    type SerializeMap = Parts<S>;
    type SerializeStruct = Parts<S>;
    type SerializeStructVariant = Parts<S>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);

    #[inline(always)]
    fn serialize_bool(self, boolean: bool) -> Result<S::Ok, Error> {
        self.0.value(boolean.into())
    }

    #[inline(always)]
    fn serialize_f32(self, float: f32) -> Result<S::Ok, Error> {
        self.serialize_f64(float.into())
    }

    #[inline(always)]
    fn serialize_f64(self, double: f64) -> Result<S::Ok, Error> {
        if double.is_finite() {
            self.0.double(double)
        } else {
            Err(Error::new(format_args!("{double} is not a finite number")))
        }
    }

    fn serialize_char(self, character: char) -> Result<S::Ok, Error> {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result<S::Ok, Error> {
        self.0.text(text)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<S::Ok, Error> {
        self.collect_seq(bytes)
    }

    #[inline(always)]
    fn serialize_none(self) -> Result<S::Ok, Error> {
        self.0.value(Value::Null)
    }

    #[inline(always)]
    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<S::Ok, Error> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<S::Ok, Error> {
        self.0.value(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Result<S::Ok, Error> {
        self.0.value(Value::Null)
    }

    #[inline(always)]
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<S::Ok, Error> {
        self.0.text(variant)
    }

    #[inline(always)]
    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: &str, value: &V) -> Result<S::Ok, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &V,
    ) -> Result<S::Ok, Error> {
        self.0.value(tagged(Some(variant), to_value(value)?))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<S>, Error> {
        Ok(Parts::new(self.0, None))
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<S>, Error> {
        Ok(Parts::new(self.0, None))
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Parts<S>, Error> {
        Ok(Parts::new(self.0, None))
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Parts<S>, Error> {
        Ok(Parts::new(self.0, Some(variant)))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<S>, Error> {
        Ok(Parts::new(self.0, None))
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts<S>, Error> {
        Ok(Parts::new(self.0, None))
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Parts<S>, Error> {
        self.serialize_tuple_variant(name, index, variant, length)
    }
}

fn tagged(variant: Option<&str>, value: Value) -> Value {
    match variant {
        Some(variant) => Value::Map([(variant.into(), value)].into()),
        None => value,
    }
}

/// A list or a map that is being built.
struct Parts<S> {
    sink: S,
    variant: Option<&'static str>,
    names: Vec<CompactString>,
    values: Vec<Value>,
}

impl<S: Sink> Parts<S> {
    fn new(sink: S, variant: Option<&'static str>) -> Self {
        Self { sink, variant, names: Vec::new(), values: Vec::new() }
    }

    fn push(&mut self, name: Option<&str>, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.names.extend(name.map(CompactString::from));
        to_value(value).map(|value| self.values.push(value))
    }

    fn end_map(self) -> Result<S::Ok, Error> {
        self.sink.value(tagged(self.variant, Value::Map(self.names.into_iter().zip(self.values).collect())))
    }
}

macro_rules! lists {
    ($($serializer:ident::$method:ident),*) => {$(
        impl<S: Sink> ser::$serializer for Parts<S> {
            type Ok = S::Ok;
            type Error = Error;

            fn $method<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Error> {
                self.push(None, value)
            }

            fn end(self) -> Result<S::Ok, Error> {
                self.sink.value(tagged(self.variant, self.values.into()))
            }
        }
    )*};
}

lists!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

macro_rules! structs {
    ($($serializer:ident),*) => {$(
        impl<S: Sink> ser::$serializer for Parts<S> {
            type Ok = S::Ok;
            type Error = Error;

            fn serialize_field<V: Serialize + ?Sized>(&mut self, name: &'static str, value: &V) -> Result<(), Error> {
                self.push(Some(name), value)
            }

            fn end(self) -> Result<S::Ok, Error> {
                self.end_map()
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

impl<S: Sink> ser::SerializeMap for Parts<S> {
    type Ok = S::Ok;
    type Error = Error;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), Error> {
        to_value(key).map(|key| self.names.push(key.to_text()))
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Error> {
        self.push(None, value)
    }

    fn end(self) -> Result<S::Ok, Error> {
        self.end_map()
    }
}
