//! The library, as a host program uses it.

mod citizen;
#[cfg(feature = "differential")]
mod collections;
mod host;
mod recovery;
mod time;
mod timed;
mod types;
