//! The `epl` command.

use std::process::ExitCode;

/// Batches are allocated on one worker and freed on another, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    epl_cli::main_on(
        epl_cli::Terminals::detect(),
        std::env::args_os(),
        Box::new(std::io::stdout()),
        Box::new(std::io::stderr()),
    )
    .into()
}
