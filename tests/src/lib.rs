//! What the tests share.
//!
//! - [`Sandbox`] runs the `epl` command in process, on files and pipes of its own;
//! - [`Case`] is a program, its events and its rows, and runs in each [`Way`].

mod case;
mod command;
mod rows;

pub use case::{Case, Way, disordered};
pub use command::{Finished, Sandbox};
pub use rows::{difference, json_lines, parse_lines};
