//! The host's own types as events and rows, through serde and with no text in between.
//!
//! `fields` walks a row, `encode` finds its stream and time, and `builder` puts its fields in columns.
//! `decode` goes the other way. `shape` asks a type
//! what it looks like without having a value of it, so that `fit` can refuse it before any data flows.

mod builder;
mod decode;
mod dynamic;
mod encode;
mod fields;
mod fit;
mod shape;
mod to_value;

use std::fmt;

pub(crate) use self::decode::Decoder;
pub use self::dynamic::Row;
pub use self::encode::Target;
pub(crate) use self::encode::{Encoder, NO_TIME, Reading, Router};

/// Why a type or a name does not fit a program, or why one row could not be converted.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<str>);

impl Error {
    #[cold]
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string().into())
    }

    /// `message`, about a `name` that is not among the `known` ones.
    pub(crate) fn unknown<'a>(message: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match epl_compiler::nearest_name(name, known) {
            Some(near) => Self::new(format_args!("{message} `{name}`; did you mean `{near}`?")),
            None => Self::new(format_args!("{message} `{name}`")),
        }
    }

    #[cold]
    fn in_field(self, name: &str) -> Self {
        Self::new(format_args!("`{name}`: {self}"))
    }
}

/// The message itself, since this is what `unwrap` and `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl serde::ser::Error for Error {
    fn custom<M: fmt::Display>(message: M) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Error {
    fn custom<M: fmt::Display>(message: M) -> Self {
        Self::new(message)
    }
}
