//! Checks a type against a stream, before there is any data. What only the data can tell is checked row by row.

use std::any::type_name;

use epl_compiler::Type;
use epl_compiler::plan::{EVERY_FIELD, StreamId};
use serde::de::DeserializeOwned;

use super::fields::path_inside;
use super::shape::{Shape, shape};
use super::{Error, Router};

/// What a time may be given as.
const TIMES: [Type; 3] = [Type::Int, Type::Double, Type::Text];

impl Shape {
    /// The types that its values can have.
    pub fn types(self) -> Vec<Type> {
        match self {
            Shape::Plain(ty) => vec![ty],
            Shape::Tuple(_) => vec![Type::List],
            Shape::Struct(_) => vec![Type::Map],
            Shape::Enum(_) => vec![Type::Text, Type::Map],
        }
    }
}

/// Whether some value of type `from` can be used as one of type `to`.
pub(super) fn converts(from: Type, to: Type) -> bool {
    from == to || matches!((from, to), (Type::Any | Type::Null, _) | (_, Type::Any) | (Type::Int, Type::Double))
}

/// The shape of the field `name`, which may be a path, of what lies at `path` in an `R`.
fn field<R: DeserializeOwned>(path: &[&str], name: &str) -> Result<Shape, Error> {
    let fields = match shape::<R>(path) {
        Shape::Struct(fields) => fields,
        Shape::Plain(Type::Any | Type::Map) | Shape::Enum(_) => return Ok(Shape::Plain(Type::Any)),
        _ => &[],
    };
    if fields.contains(&name) {
        return Ok(shape::<R>(&[path, &[name]].concat()));
    }
    match fields.iter().find_map(|outer| Some((outer, path_inside(outer, name)?))) {
        Some((outer, rest)) => field::<R>(&[path, &[outer]].concat(), rest).map_err(|error| error.in_field(outer)),
        None => Err(Error::unknown("there is no field", name, fields.iter().copied())),
    }
}

impl Router {
    /// Checks that rows of type `R` have what the program reads. Returns the streams that they can be events of.
    pub fn check<R: DeserializeOwned>(&self) -> Result<Vec<StreamId>, Error> {
        let variants: Vec<(Option<&str>, StreamId)> = match (shape::<R>(&[]), self.only) {
            (Shape::Enum(variants), _) => {
                let with_stream = |&variant| Some((Some(variant), self.only.or_else(|| self.stream_named(variant))?));
                variants.iter().filter_map(with_stream).collect()
            }
            (_, Some(stream)) => vec![(None, stream)],
            // Only its rows can say which streams they are of.
            (_, None) => return Ok(self.plan.inputs().map(|input| input.0).collect()),
        };
        if variants.is_empty() {
            return Err(Error::new(format_args!(
                "no variant of `{}` is named after an input stream",
                type_name::<R>()
            )));
        }
        for &(variant, stream) in &variants {
            self.check_stream::<R>(variant.as_slice(), stream).map_err(|error| {
                let (variant, stream) =
                    (variant.map(|name| format!("::{name}")).unwrap_or_default(), &self.plan.streams[stream].name);
                Error::new(format_args!("`{}{variant}` does not fit `{stream}`: {error}", type_name::<R>()))
            })?;
        }
        Ok(variants.into_iter().map(|variant| variant.1).collect())
    }

    fn check_stream<R: DeserializeOwned>(&self, path: &[&str], stream: StreamId) -> Result<(), Error> {
        let fields = self.plan.streams[stream].fields.iter().filter(|field| field.name != EVERY_FIELD);
        let read = fields
            .map(|field| (&*field.name, if field.is_timestamp { &TIMES } else { std::slice::from_ref(&field.ty) }));
        let time = self.time_field(Some(stream)).map(|name| (name, &TIMES[..]));
        for (name, wanted) in
            read.chain(time).chain(self.reading.tie_field.as_deref().map(|name| (name, &[Type::Int][..])))
        {
            let types = field::<R>(path, name)?.types();
            if !types.iter().any(|&from| wanted.iter().any(|&to| converts(from, to))) {
                let wanted = if wanted == TIMES { "a time" } else { wanted[0].describe() };
                return Err(Error::new(format_args!("`{name}` is {}, but must be {wanted}", types[0].describe())));
            }
        }
        Ok(())
    }
}
