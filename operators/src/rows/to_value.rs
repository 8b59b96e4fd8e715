//! Anything that serde can serialise, as a [`Value`]. Enums take the forms that they have in JSON.

use compact_str::CompactString;
use epl_compiler::Value;
use serde::ser::{self, Serialize, Serializer};

use super::Error;

#[inline(always)]
pub(super) fn to_value(value: &(impl Serialize + ?Sized)) -> Result<Value, Error> {
    value.serialize(ToValue)
}

struct ToValue;

macro_rules! integers {
    ($($method:ident: $ty:ty),*) => {$(
        #[inline(always)]
        fn $method(self, int: $ty) -> Result<Value, Error> {
            i64::try_from(int).map(Value::Int).map_err(|_| Error::new(format_args!("{int} does not fit in a BIGINT")))
        }
    )*};
}

impl Serializer for ToValue {
    type Ok = Value;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128,
        serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);

    #[inline(always)]
    fn serialize_bool(self, boolean: bool) -> Result<Value, Error> {
        Ok(boolean.into())
    }

    #[inline(always)]
    fn serialize_f32(self, float: f32) -> Result<Value, Error> {
        self.serialize_f64(float.into())
    }

    #[inline(always)]
    fn serialize_f64(self, double: f64) -> Result<Value, Error> {
        if double.is_finite() {
            Ok(double.into())
        } else {
            Err(Error::new(format_args!("{double} is not a finite number")))
        }
    }

    fn serialize_char(self, character: char) -> Result<Value, Error> {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Result<Value, Error> {
        Ok(text.into())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Value, Error> {
        self.collect_seq(bytes)
    }

    #[inline(always)]
    fn serialize_none(self) -> Result<Value, Error> {
        Ok(Value::Null)
    }

    #[inline(always)]
    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<Value, Error> {
        to_value(value)
    }

    fn serialize_unit(self) -> Result<Value, Error> {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Result<Value, Error> {
        Ok(Value::Null)
    }

    #[inline(always)]
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<Value, Error> {
        Ok(variant.into())
    }

    #[inline(always)]
    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: &str, value: &V) -> Result<Value, Error> {
        to_value(value)
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &V,
    ) -> Result<Value, Error> {
        Ok(tagged(Some(variant), to_value(value)?))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Result<Parts, Error> {
        Ok(Parts { variant: Some(variant), ..Parts::default() })
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts, Error> {
        Ok(Parts::default())
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Parts, Error> {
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
#[derive(Default)]
struct Parts {
    variant: Option<&'static str>,
    names: Vec<CompactString>,
    values: Vec<Value>,
}

impl Parts {
    fn push(&mut self, name: Option<&str>, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.names.extend(name.map(CompactString::from));
        to_value(value).map(|value| self.values.push(value))
    }

    fn into_map(self) -> Value {
        tagged(self.variant, Value::Map(self.names.into_iter().zip(self.values).collect()))
    }
}

macro_rules! lists {
    ($($serializer:ident::$method:ident),*) => {$(
        impl ser::$serializer for Parts {
            type Ok = Value;
            type Error = Error;

            fn $method<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Error> {
                self.push(None, value)
            }

            fn end(self) -> Result<Value, Error> {
                Ok(tagged(self.variant, self.values.into()))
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
        impl ser::$serializer for Parts {
            type Ok = Value;
            type Error = Error;

            fn serialize_field<V: Serialize + ?Sized>(&mut self, name: &'static str, value: &V) -> Result<(), Error> {
                self.push(Some(name), value)
            }

            fn end(self) -> Result<Value, Error> {
                Ok(self.into_map())
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Parts {
    type Ok = Value;
    type Error = Error;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), Error> {
        to_value(key).map(|key| self.names.push(key.to_text()))
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Error> {
        self.push(None, value)
    }

    fn end(self) -> Result<Value, Error> {
        Ok(self.into_map())
    }
}
