//! Small programs that use `timely-epl` as a library. Each module stands alone, and can be copied out.
//!
//! They share one binary so that timely is compiled once: `cargo run -p dataflow-examples -- pipeline`.

pub mod functions;
pub mod pipeline;
pub mod processes;
pub mod retraction;
pub mod table;
pub mod workers;

/// The example in the README is a test too.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
