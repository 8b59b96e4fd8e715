//! The table of built-in functions: what the compiler checks, and what the engine calls.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{Outcome, calendar, collection, esper, math, text};
use crate::value::{Type, Value};

/// A built-in function. It gives null if any argument is null, unless it says otherwise.
pub struct Builtin {
    /// The usual name, then any others.
    pub(crate) names: &'static [&'static str],
    /// `Double` stands for any number.
    pub(crate) parameters: &'static [Type],
    /// How many of the last parameters may be left off.
    pub(crate) optional: usize,
    /// Whether the last parameter may be repeated.
    pub(crate) variadic: bool,
    pub(crate) returns: Returns,
    sees_nulls: bool,
    /// The argument that is a pattern, format or the like, and so is worth checking early if it is a constant.
    pub(crate) template: Option<usize>,
    body: fn(&[Value]) -> Outcome,
}

#[derive(Clone, Copy)]
pub(crate) enum Returns {
    Always(Type),
    /// The type of the first argument.
    First,
    /// The type that holds every argument.
    Union,
}

impl Builtin {
    pub(super) const fn new(
        names: &'static [&'static str],
        parameters: &'static [Type],
        returns: Type,
        body: fn(&[Value]) -> Outcome,
    ) -> Self {
        let returns = Returns::Always(returns);
        Self { names, parameters, optional: 0, variadic: false, returns, sees_nulls: false, template: None, body }
    }

    pub(super) const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    pub(super) const fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }

    pub(super) const fn returning(self, returns: Returns) -> Self {
        Self { returns, ..self }
    }

    pub(super) const fn seeing_nulls(self) -> Self {
        Self { sees_nulls: true, ..self }
    }

    pub(super) const fn template(self, argument: usize) -> Self {
        Self { template: Some(argument), ..self }
    }

    pub(crate) fn all() -> impl Iterator<Item = &'static Builtin> {
        [math::FUNCTIONS, text::FUNCTIONS, collection::FUNCTIONS, calendar::FUNCTIONS, esper::FUNCTIONS]
            .into_iter()
            .flatten()
    }

    pub(crate) fn named(name: &str) -> Option<&'static Builtin> {
        Self::all().find(|builtin| builtin.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
    }

    /// The function's usual name.
    pub fn name(&self) -> &'static str {
        self.names[0].trim_end()
    }

    /// The type that the argument at `index` must have.
    pub(crate) fn parameter(&self, index: usize) -> Type {
        self.parameters.get(index).or(self.parameters.last()).copied().unwrap_or(Type::Any)
    }

    /// Calls the function. Types are checked here too, for arguments whose type the compiler did not know.
    pub fn call(&self, arguments: &[Value]) -> Outcome {
        if !self.sees_nulls && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        for (index, argument) in arguments.iter().enumerate() {
            let wanted = self.parameter(index);
            let has_fraction = wanted == Type::Int && argument.ty() == Type::Double && argument.as_int().is_none();
            if has_fraction || !argument.ty().fits(wanted) {
                return Err(format!("{} needs {}, not {}", self.name(), wanted.describe(), argument.quoted()));
            }
        }
        (self.body)(arguments).map_err(|cause| format!("{}: {cause}", self.name()))
    }
}

/// Typed access to arguments that [`Builtin::call`] has checked.
pub(super) trait Arguments {
    fn int(&self, index: usize) -> i64;
    fn double(&self, index: usize) -> f64;
    fn text(&self, index: usize) -> &str;
    fn list(&self, index: usize) -> &[Value];
}

impl Arguments for [Value] {
    fn int(&self, index: usize) -> i64 {
        self.get(index).and_then(Value::as_int).unwrap_or_default()
    }

    fn double(&self, index: usize) -> f64 {
        self.get(index).and_then(Value::as_double).unwrap_or_default()
    }

    fn text(&self, index: usize) -> &str {
        self.get(index).and_then(Value::as_text).unwrap_or_default()
    }

    fn list(&self, index: usize) -> &[Value] {
        if let Some(Value::List(items)) = self.get(index) { items } else { &[] }
    }
}

impl PartialEq for Builtin {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for Builtin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Builtin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
