//! Bytes to events, and rows to bytes.
//!
//! ```text
//!  Source ─ chunker ─▶ chunks of whole records ─ format ─▶ cells ─ layout ─▶ stream, time, fields
//!                                                                    ├─ survey ─▶ types, units, least times
//!                                                                    └─ decode ─▶ column batches, bad rows
//! ```
//!
//! A regular file is read twice. [`Inputs::open`] surveys it, which gives the compiler the types of undeclared
//! fields and gives each chunk its least time. [`Files`] then serves the chunks in order of that time, which is
//! therefore a watermark: no row of a file is ever late. A pipe is read once, as [`Live`].

mod cell;
mod chunker;
mod decode;
mod files;
mod format;
mod inputs;
mod layout;
mod live;
mod output;
mod peers;
mod source;
mod survey;
mod times;

pub use decode::{BadRow, Decoded, RowCounts};
pub use epl_compiler::time::TimeUnit;
pub use files::Files;
pub use inputs::{Inputs, ReadOptions};
pub use live::{Live, Round};
pub use output::JsonLines;
pub use peers::Peers;
pub use source::SourceSpec;

/// Why a source cannot be read at all. A single bad row is a [`BadRow`] instead.
#[derive(Debug, thiserror::Error)]
#[error("{source_name}: {cause}")]
pub struct Error {
    source_name: String,
    cause: String,
}

impl Error {
    fn new(source_name: &str, cause: impl ToString) -> Self {
        Self { source_name: source_name.to_owned(), cause: cause.to_string() }
    }
}
