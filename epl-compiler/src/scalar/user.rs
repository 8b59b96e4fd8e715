//! Rust closures that queries can call.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::Outcome;
use crate::value::{Type, Value};

type Body = dyn Fn(&mut Value, &[Value]) -> Outcome + Send + Sync;

/// The closures that a program may call, by name. Names ignore case.
///
/// A name such as `com.example.Rules:score` answers `JAVA:com.example.Rules:score(...)`; so does `score`,
/// if the longer one is not registered. An error or a panic in a closure rejects the one row.
///
/// ```
/// use epl_compiler::{Functions, Type, Value};
///
/// let mut functions = Functions::default();
/// functions.scalar("celsius", 1, Type::Double, |arguments| {
///     Ok(arguments[0].as_double().map(|fahrenheit| (fahrenheit - 32.0) / 1.8).into())
/// });
/// ```
#[derive(Clone, Debug, Default)]
pub struct Functions(BTreeMap<String, UserFunction>);

impl Functions {
    /// Registers a pure function of `arity` arguments. The engine may call it on any worker, in any order,
    /// and on events that end up in no match.
    pub fn scalar(
        &mut self,
        name: &str,
        arity: usize,
        returns: Type,
        body: impl Fn(&[Value]) -> Outcome + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(name, UserKind::Pure, arity, returns, Arc::new(move |_, arguments| body(arguments)))
    }

    /// Registers a function with state. It sees a query's matches one at a time, in order. Its first
    /// parameter is a value that the engine keeps for it, for each query and partition, starting as null.
    pub fn stateful(
        &mut self,
        name: &str,
        arity: usize,
        returns: Type,
        body: impl Fn(&mut Value, &[Value]) -> Outcome + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(name, UserKind::Stateful, arity, returns, Arc::new(body))
    }

    /// Registers an aggregate over a Kleene list. It is given the values that are not null, in event order.
    pub fn aggregate(
        &mut self,
        name: &str,
        returns: Type,
        body: impl Fn(&[Value]) -> Outcome + Send + Sync + 'static,
    ) -> &mut Self {
        let over_list = move |_: &mut Value, arguments: &[Value]| match arguments {
            [Value::List(values)] => body(values),
            _ => body(&[]),
        };
        self.add(name, UserKind::Aggregate, 1, returns, Arc::new(over_list))
    }

    fn add(&mut self, name: &str, kind: UserKind, arity: usize, returns: Type, body: Arc<Body>) -> &mut Self {
        self.0.insert(name.to_lowercase(), UserFunction { name: name.into(), kind, arity, returns, body });
        self
    }

    pub(crate) fn get(&self, name: &str) -> Option<&UserFunction> {
        self.0.get(&name.to_lowercase())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(UserFunction::name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UserKind {
    Pure,
    Stateful,
    Aggregate,
}

/// A registered closure, as a plan refers to it.
#[derive(Clone)]
pub struct UserFunction {
    name: Arc<str>,
    pub(crate) kind: UserKind,
    pub(crate) arity: usize,
    pub(crate) returns: Type,
    body: Arc<Body>,
}

impl UserFunction {
    /// The name under which it was registered.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it keeps state between calls.
    pub fn is_stateful(&self) -> bool {
        self.kind == UserKind::Stateful
    }

    /// Calls the closure, and checks what it returns. A pure function ignores `state`.
    pub fn call(&self, state: &mut Value, arguments: &[Value]) -> Outcome {
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.body)(state, arguments)))
            .unwrap_or_else(|panic| Err(format!("panicked: {}", crate::panic_message(&*panic))));
        let checked = outcome.and_then(|value| match (value, self.returns) {
            (Value::Int(int), Type::Double) => Ok(Value::Double(int as f64)),
            (value, returns) if value.ty().union(returns) == returns => Ok(value),
            (value, returns) => Err(format!("returned {}, but is registered as {returns}", value.quoted())),
        });
        checked.map_err(|cause| format!("{}: {cause}", self.name))
    }
}

impl PartialEq for UserFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for UserFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Serialize for UserFunction {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.name)
    }
}
