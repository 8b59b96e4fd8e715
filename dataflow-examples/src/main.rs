//! Runs the example that the first argument names.

use dataflow_examples::{functions, pipeline, processes, retraction, table, workers};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    match std::env::args().nth(1).as_deref() {
        Some("pipeline") => pipeline::main(),
        Some("workers") => workers::main(),
        Some("processes") => processes::main(),
        Some("table") => table::main(),
        Some("retraction") => retraction::main(),
        Some("functions") => functions::main(),
        _ => Err("name an example: pipeline, workers, processes, table, retraction or functions".into()),
    }
}
