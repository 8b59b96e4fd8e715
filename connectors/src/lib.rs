//! Bytes to events, and rows to bytes.
//!
//! ```text
//!  a file ─ text ─▶ UTF-8 ─ chunker ─▶ whole records ─ format ─▶ cells ─ layout ─▶ stream, time, fields
//!                                                                          ├─ survey ─▶ types, conventions, least times
//!                                                                          └─ decode ─▶ column batches, bad rows
//! ```
//!
//! A regular file is read twice. [`Inputs::open`] surveys it, which gives the compiler the types of undeclared
//! fields, settles how its dates and numbers are written, and gives each chunk its least time. [`Files`] then serves
//! the chunks in order of that time, which is therefore a watermark: no row of a file is ever late. Chunks that had to
//! be unpacked, decoded or sorted are served from a temporary file.
//!
//! A pipe, a followed file, a port, a broker or any other [`Source`] is read once, as [`Live`]. Rows that do not go to a
//! file go to a [`Sink`].
//!
//! A [`Bookmark`] says how far a source has been read, and [`resume()`] goes on from there.

mod bookmark;
mod cell;
mod chunker;
mod conventions;
mod dates;
mod decode;
mod durable;
mod files;
mod findings;
mod format;
mod inputs;
mod kinds;
mod layout;
mod live;
mod meter;
mod net;
mod numbers;
mod options;
mod output;
mod peers;
mod resume;
mod schema;
mod sinks;
mod sort;
mod source;
mod sources;
mod spool;
mod survey;
mod text;
mod time_field;
mod times;

pub use bookmark::Bookmark;
pub use dates::{ClockChange, DateOrder, is_time_format};
pub use decode::{BadRow, Decoded, RowCounts};
pub use durable::write_whole;
pub use encoding_rs::Encoding;
pub use epl_compiler::time::TimeUnit;
pub use files::Files;
pub use format::LinePattern;
pub use inputs::{Inputs, SourceReport};
pub use live::{Inbox, Lane, Live, POLL, Round, Rounds, Source, Status, Taps, Verdict, wall_clock};
pub use meter::{Meter, Reading};
pub use net::tls::web_client_tls;
pub use net::{Address, add_message, for_good};
pub use numbers::DecimalMark;
pub use options::{Idle, ReadOptions, Unnamed};
pub use output::{Grid, GridStyle, JsonLines, Table};
pub use peers::Peers;
pub use resume::{check_files, has_waiting_rows, resume};
pub use schema::infer_schema;
pub use sinks::{Allowed, Delivery, Refusal, Row, RowPlace, Sink, address_fields, sink_for};
pub use source::SourceSpec;
pub use text::{read_text, text_of};

/// Tells the user something.
type Say = std::sync::Arc<dyn Fn(&str) + Send + Sync>;

/// A thread that panics ends its source or its run, so what a lock guards no longer matters then.
#[doc(hidden)]
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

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

/// The choice called `name`, in any letter case.
fn choose<T>(name: &str, choices: [(&str, T); 2]) -> Option<T> {
    choices.into_iter().find(|choice| choice.0.eq_ignore_ascii_case(name)).map(|choice| choice.1)
}
