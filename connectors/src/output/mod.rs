//! Rows to bytes. Any worker formats rows as lines, and one writes them in order.

mod grid;
mod json;
mod table;

pub use grid::{Grid, GridStyle};
pub use json::JsonLines;
pub use table::Table;
