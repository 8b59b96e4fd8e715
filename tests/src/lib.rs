//! What the tests share.
//!
//! - [`Sandbox`] runs the `epl` command in process, on files and pipes of its own;
//! - [`Case`] is a program, its events and its rows, and runs in each [`Way`];
//! - [`Driver`] feeds an engine by hand, for closures and snapshots;
//! - [`model`] draws random cases, and finds their rows by brute force;
//! - [`workload`] is data in bulk.

mod case;
mod command;
mod driver;
pub mod model;
mod rows;
pub mod workload;

pub use case::{Case, Way, disordered, end_micros};
pub use command::{Finished, Sandbox};
pub use driver::{Driver, to_events};
pub use rows::{difference, json_lines, parse_lines};
