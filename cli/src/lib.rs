//! The `epl` command, as a library so that tests can run it in process.
//!
//! `args` and `reading` are the command line, `session` turns it into a plan and open sources, `runner` drives those
//! through timely workers, and `sinks`, `problems`, `summary` and `console` write what comes out. `start` sets those up
//! for `epl run`, `checkpoint` resumes it, and `cluster` joins processes.
//!
//! `commands` hands each other subcommand to its module: `analyze`, `bench`, `serve`, `studio`, `testing`, and `why` for
//! `epl run --why`. `serve` and `studio` listen through `http`.

mod analyze;
mod args;
mod bench;
mod checkpoint;
mod cluster;
mod commands;
mod console;
mod embedded;
mod help;
mod http;
mod model_sockets;
mod problems;
mod punctuality;
mod reading;
mod runner;
mod serve;
mod session;
mod shared_writer;
mod sinks;
mod start;
mod status;
mod studio;
mod summary;
mod testing;
mod why;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::FromArgMatches;

use crate::console::Console;
pub use crate::console::Terminals;
pub use crate::embedded::Embedded;

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// All input was used.
    Success = 0,
    /// An error stopped the run.
    Failure = 1,
    /// The command line is wrong.
    Usage = 2,
    /// The run finished, but some rows were rejected or late.
    RowsRejected = 3,
}

impl From<Status> for std::process::ExitCode {
    fn from(status: Status) -> Self {
        (status as u8).into()
    }
}

/// A fault in the command line that shows only once the program is known.
#[derive(Debug)]
struct UsageError(String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Runs the command line `arguments`, of which the first is the program's name, with outputs that are not terminals.
pub fn main(
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    stdout: Box<dyn Write + Send>,
    stderr: Box<dyn Write + Send>,
) -> Status {
    main_on(Terminals::default(), arguments, stdout, stderr)
}

/// As [`main`], where some of the outputs may be terminals.
pub fn main_on(
    terminals: Terminals,
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    stdout: Box<dyn Write + Send>,
    stderr: Box<dyn Write + Send>,
) -> Status {
    main_with(terminals, arguments, (stdout, stderr), |_| ())
}

/// `amend` may change the command once it has been parsed.
fn main_with(
    terminals: Terminals,
    arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    (mut stdout, stderr): (Box<dyn Write + Send>, Box<dyn Write + Send>),
    amend: impl FnOnce(&mut args::Command),
) -> Status {
    let console = Console::new(stderr, terminals);
    let matches = help::command().try_get_matches_from(arguments);
    let outcome = match matches.and_then(|matches| args::Cli::from_arg_matches(&matches)) {
        Ok(mut cli) => {
            amend(&mut cli.command);
            commands::run(cli.command, stdout, &console)
        }
        Err(error) if error.use_stderr() => {
            console.say(error.to_string().trim_end());
            Ok(Status::Usage)
        }
        Err(help) => write!(stdout, "{help}").map(|()| Status::Success).map_err(Into::into),
    };
    outcome.unwrap_or_else(|error| {
        // Whoever reads the output has seen enough, as `head` has.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Status::Success;
        }
        match error.downcast_ref::<timely_epl::Diagnostics>() {
            Some(diagnostics) => console.say(diagnostics),
            None => console.say(format_args!("error: {error:#}")),
        }
        if error.is::<UsageError>() { Status::Usage } else { Status::Failure }
    })
}
