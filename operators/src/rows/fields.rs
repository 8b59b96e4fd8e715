//! Walks the fields of a struct, a map or an enum's variant. Once it is inlined, a field that is not wanted costs nothing.

use compact_str::CompactString;
use epl_compiler::Value;
use serde::ser::{self, Impossible, Serialize, Serializer};

use super::Error;
use super::to_value::{Sink, give, to_value};

pub(super) trait Visitor {
    /// Is told the row's variant, before any field.
    fn variant(&mut self, _name: &'static str) {}

    /// Is given the field that has `position` others before it.
    fn field<V: Serialize + ?Sized>(&mut self, position: usize, name: Name<'_>, value: &V) -> Result<(), Error>;
}

/// The name of a field.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub text: &'a str,
    /// A struct's names are constants, and it is much quicker to compare their addresses than their text.
    pub constant: Option<&'static str>,
}

impl Name<'_> {
    /// Whether it is this very constant. An equal one may lie elsewhere.
    #[inline(always)]
    pub fn is(self, constant: Option<&'static str>) -> bool {
        self.constant.zip(constant).is_some_and(|(own, other)| std::ptr::eq(own, other))
    }
}

/// Returns the number of fields.
#[inline(always)]
pub(super) fn visit(row: &impl Serialize, visitor: &mut impl Visitor) -> Result<usize, Error> {
    row.serialize(Walk { visitor, count: 0 })
}

/// The path inside the field called `field` that `name` stands for, if it has one there.
#[inline(always)]
pub(super) fn path_inside<'a>(field: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(field)?.strip_prefix('.')
}

pub(super) fn follow(map: &Value, path: &str) -> Value {
    path.split('.').try_fold(map, Value::get).cloned().unwrap_or_default()
}

/// Reads one field of rows. Its name may be a path.
pub(super) struct Picker<'a, S> {
    name: &'a str,
    sink: S,
    /// The constant under which it was last found.
    pub constant: Option<&'static str>,
}

/// A row's variant, and what the sink has made of its field.
type Picked<S> = (Option<&'static str>, Option<<S as Sink>::Ok>);

impl<'a, S: Sink + Copy> Picker<'a, S> {
    pub fn new(name: &'a str, sink: S) -> Self {
        Self { name, sink, constant: None }
    }

    #[inline(always)]
    pub fn pick(&mut self, row: &impl Serialize) -> Result<Picked<S>, Error> {
        if self.constant.is_some()
            && let picked @ (_, Some(_)) = self.walk::<true>(row)?
        {
            return Ok(picked);
        }
        self.pick_by_name(row)
    }

    #[inline(never)]
    fn pick_by_name(&mut self, row: &impl Serialize) -> Result<Picked<S>, Error> {
        self.walk::<false>(row)
    }

    #[inline(always)]
    fn walk<const BY_ADDRESS: bool>(&mut self, row: &impl Serialize) -> Result<Picked<S>, Error> {
        let mut pick = Pick::<S, BY_ADDRESS>(self, (None, None));
        visit(row, &mut pick)?;
        Ok(pick.1)
    }
}

struct Pick<'p, 'a, S: Sink, const BY_ADDRESS: bool>(&'p mut Picker<'a, S>, Picked<S>);

impl<S: Sink + Copy, const BY_ADDRESS: bool> Visitor for Pick<'_, '_, S, BY_ADDRESS> {
    #[inline(always)]
    fn variant(&mut self, name: &'static str) {
        self.1.0.get_or_insert(name);
    }

    #[inline(always)]
    fn field<V: Serialize + ?Sized>(&mut self, _: usize, name: Name<'_>, value: &V) -> Result<(), Error> {
        let Self(picker, (_, found)) = self;
        if if BY_ADDRESS { name.is(picker.constant) } else { name.text == picker.name } {
            *found = Some(give(value, picker.sink)?);
            if !BY_ADDRESS {
                picker.constant = name.constant;
            }
        } else if !BY_ADDRESS && let Some(path) = path_inside(name.text, picker.name) {
            *found = Some(picker.sink.value(follow(&to_value(value)?, path))?);
        }
        Ok(())
    }
}

/// It is two words, so that it is passed in registers.
struct Walk<'a, W> {
    visitor: &'a mut W,
    count: usize,
}

struct MapWalk<'a, W> {
    walk: Walk<'a, W>,
    /// The name of the entry whose value comes next.
    key: CompactString,
}

impl<W: Visitor> Walk<'_, W> {
    #[inline(always)]
    fn next<V: Serialize + ?Sized>(&mut self, name: Name<'_>, value: &V) -> Result<(), Error> {
        self.count += 1;
        self.visitor.field(self.count - 1, name, value).map_err(|error| error.in_field(name.text))
    }
}

macro_rules! refuse {
    ($($method:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$result, Error> {
            Err(Error::new("an event must have named fields, as a struct or a map has"))
        }
    )*};
}

impl<'a, W: Visitor> Serializer for Walk<'a, W> {
    type Ok = usize;
    type Error = Error;
    type SerializeSeq = Impossible<usize, Error>;
    type SerializeTuple = Impossible<usize, Error>;
    type SerializeTupleStruct = Impossible<usize, Error>;
    type SerializeTupleVariant = Impossible<usize, Error>;
    type SerializeMap = MapWalk<'a, W>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    refuse! {
        serialize_bool(bool) -> usize; serialize_char(char) -> usize; serialize_str(&str) -> usize; serialize_bytes(&[u8]) -> usize;
        serialize_i8(i8) -> usize; serialize_i16(i16) -> usize; serialize_i32(i32) -> usize; serialize_i64(i64) -> usize;
        serialize_u8(u8) -> usize; serialize_u16(u16) -> usize; serialize_u32(u32) -> usize; serialize_u64(u64) -> usize;
        serialize_f32(f32) -> usize; serialize_f64(f64) -> usize; serialize_none() -> usize;
        serialize_seq(Option<usize>) -> Self::SerializeSeq;
        serialize_tuple(usize) -> Self::SerializeTuple;
        serialize_tuple_struct(&str, usize) -> Self::SerializeTupleStruct;
        serialize_tuple_variant(&str, u32, &str, usize) -> Self::SerializeTupleVariant;
    }

    fn serialize_unit(self) -> Result<usize, Error> {
        Ok(0)
    }

    fn serialize_unit_struct(self, _: &str) -> Result<usize, Error> {
        Ok(0)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &'static str) -> Result<usize, Error> {
        self.visitor.variant(variant);
        Ok(0)
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<usize, Error> {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: &str, value: &V) -> Result<usize, Error> {
        value.serialize(self)
    }

    #[inline(always)]
    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        value: &V,
    ) -> Result<usize, Error> {
        self.visitor.variant(variant);
        value.serialize(self)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<MapWalk<'a, W>, Error> {
        Ok(MapWalk { walk: self, key: CompactString::default() })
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
            type Ok = usize;
            type Error = Error;

            #[inline(always)]
            fn serialize_field<V: Serialize + ?Sized>(&mut self, name: &'static str, value: &V) -> Result<(), Error> {
                self.next(Name { text: name, constant: Some(name) }, value)
            }

            #[inline(always)]
            fn end(self) -> Result<usize, Error> {
                Ok(self.count)
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

impl<W: Visitor> ser::SerializeMap for MapWalk<'_, W> {
    type Ok = usize;
    type Error = Error;

    fn serialize_key<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), Error> {
        to_value(key).map(|key| self.key = key.to_text())
    }

    fn serialize_value<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Error> {
        self.walk.next(Name { text: &self.key, constant: None }, value)
    }

    fn end(self) -> Result<usize, Error> {
        Ok(self.walk.count)
    }
}
