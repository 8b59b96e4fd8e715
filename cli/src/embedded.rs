//! `epl run` inside another program, with sources and sinks of that program's own.

use std::ffi::OsString;
use std::io::{self, Write};

use epl_connectors::{Sink, Source, Taps};

use crate::args::Command;
use crate::sinks::Outlets;
use crate::{Status, Terminals};

/// A run whose `--input` and `--output` can name a [`Source`] or a [`Sink`] of yours. They get all that the built-in
/// ones do: live time, backpressure and, with `--checkpoint`, a journal.
///
/// ```no_run
/// # fn example(sensors: impl epl_connectors::Source, pager: impl epl_connectors::Sink + 'static) {
/// let run = epl_cli::Embedded::new().source("sensors", sensors).sink("pager", pager);
/// let status = run.run(["rules.epl", "--input", "sensors", "--output", "pager", "--checkpoint", "state"]);
/// # }
/// ```
pub struct Embedded {
    taps: Taps,
    outlets: Outlets,
    stderr: Box<dyn Write + Send>,
}

impl Default for Embedded {
    fn default() -> Self {
        Self::new()
    }
}

impl Embedded {
    /// One with only the built-in sources and sinks.
    pub fn new() -> Self {
        Self { taps: Taps::default(), outlets: Outlets::default(), stderr: Box::new(io::stderr()) }
    }

    /// Has `--input [STREAM=]name` read `source`.
    pub fn source(self, name: &str, source: impl Source) -> Self {
        self.taps.add(name, source);
        self
    }

    /// Has `--output [QUERY=]name` write to `sink`.
    pub fn sink(self, name: &str, sink: impl Sink + 'static) -> Self {
        self.outlets.add(name, sink);
        self
    }

    /// Sends messages to `writer`, in place of standard error.
    pub fn messages(self, writer: impl Write + Send + 'static) -> Self {
        Self { stderr: Box::new(writer), ..self }
    }

    /// Runs with the `arguments` of `epl run`, until every source has ended.
    pub fn run(self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Status {
        let arguments = ["epl".into(), "run".into()].into_iter().chain(arguments.into_iter().map(Into::into));
        crate::main_with(Terminals::default(), arguments, (Box::new(io::stdout()), self.stderr), |command| {
            if let Command::Run { job, destinations, .. } = command {
                job.taps = self.taps;
                destinations.outlets.share_sinks_of(&self.outlets);
            }
        })
    }
}
