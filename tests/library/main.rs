//! The library, as a host program uses it.

mod citizen;
mod collections;
mod editor;
mod host;
mod modules;
mod recovery;
mod time;
mod timed;
mod types;
