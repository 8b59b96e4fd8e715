//! `epl serve`: a run whose program is changed over HTTP.
//!
//! ```text
//!  api ─ service ─ compiles ─▶ supervisor ─ suspends, resumes ─▶ runner
//!   ├──▶ posts ─────────────── a live source ──────────────────▶   │
//!   └─── backlog, figures ◀─── watch: a sink, and an observer ◀────┘
//! ```
//!
//! A change is what a restart with `--checkpoint` is, in one process. Sources, sinks and subscribers outlive the runs.

mod api;
mod backlog;
mod body;
mod figures;
mod metrics;
mod posts;
mod programs;
mod service;
mod supervisor;
mod token;
mod watch;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use clap::Args;

use self::supervisor::Supervisor;
use crate::args::{Destinations, Job};
use crate::checkpoint::{lock_folder, period};
use crate::http::ListenArgs;
use crate::{Console, Status, UsageError};

const PORT: u16 = 7470;

#[derive(Args)]
#[command(
    mut_arg("programs", |arg| arg.required(false).help("Files to deploy at the start, each named after its file")),
    mut_arg("only", |arg| arg.hide(true)),
    mut_arg("until", |arg| arg.hide(true))
)]
pub(crate) struct ServeArgs {
    /// The folder that keeps the programs, their state and the token
    #[arg(long, value_name = "DIR", default_value = "epl-state")]
    state: PathBuf,

    /// The time between checkpoints, by the wall clock [default: 5sec]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    checkpoint_every: Option<Duration>,

    /// Start these queries afresh if other options or inputs have changed them
    #[arg(long, value_name = "QUERY,...", value_delimiter = ',')]
    reset: Vec<String>,

    /// The memory for the latest rows, which is how far behind a subscriber may fall
    #[arg(long, value_name = "SIZE", default_value = "64MiB")]
    backlog: ByteSize,

    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    destinations: Destinations,
    #[command(flatten)]
    listening: ListenArgs,
}

pub(crate) fn run(args: &ServeArgs, stdout: Box<dyn Write + Send>, console: &Console) -> Result<Status> {
    if args.job.only.is_some() || args.job.until.is_some() {
        bail!(UsageError("a server runs every query for ever, so it takes no --only or --until".into()));
    }
    let _lock = lock_folder(&args.state)?;
    let (token, place) = token::find(&args.state)?;
    let supervisor = Supervisor::start(args, stdout, console)?;
    // Opening the inputs can take long, and a client is better refused than left waiting.
    let (server, service) = (args.listening.bind(PORT)?, Arc::clone(&supervisor.service));
    console.say(format_args!("listening on {}; the token is in {place}", server.url()));
    if !server.address.ip().is_loopback() {
        console.say("warning: other machines can connect, and nothing is encrypted; put a proxy with TLS in front");
    }
    let _answering = server.start(token, api::routes(service.clone()))?;
    let ended = supervisor.run();
    service.watch.backlog.close();
    ended.map(|()| Status::Success)
}
