//! What operators and functions mean, one value at a time.
//!
//! The compiler folds constants with these definitions, and the engine uses them wherever it has no
//! faster loop over a typed column.

mod builtin;
mod calendar;
mod collection;
mod esper;
mod math;
mod operator;
mod text;
mod user;

pub use builtin::Builtin;
pub(crate) use builtin::Returns;
pub use operator::{Arithmetic, Comparison, cast, truth};
pub(crate) use user::UserKind;
pub use user::{Functions, UserFunction};

use crate::value::Value;

/// A value, or why this row has none.
pub type Outcome = Result<Value, String>;
