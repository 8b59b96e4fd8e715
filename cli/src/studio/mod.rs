//! `epl studio`: a local web page on which rules are written, tried on a sample, and deployed.
//!
//! The page is in `cli/studio/page/`, and `assets` embeds it. `routes` answers it, from the `program` file, the
//! `samples`, the compiler's [`editor`](epl_compiler::editor), and `relay`, which talks to `epl serve`. All that runs
//! the program is a `trial`, in a process of its own.

mod assets;
mod program;
mod relay;
mod routes;
mod samples;
mod trial;

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::{Arg, Args};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::program::ProgramFile;
use self::relay::{Relay, RelayArgs};
use self::samples::Samples;
use self::trial::{Allowance, Trials};
use crate::args::Job;
use crate::http::{ListenArgs, Token};
use crate::{Console, Status, UsageError};

const PORT: u16 = 7471;

#[derive(Args)]
#[command(mut_args = fit)]
pub(crate) struct StudioArgs {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    relay: RelayArgs,
    #[command(flatten)]
    allowance: Allowance,
    #[command(flatten)]
    listen: ListenArgs,
    /// Do one trial for the studio that has started this process
    #[arg(long, hide = true)]
    trial: bool,
}

/// The studio takes the arguments of `epl run`, so that one command line serves for both. Some make no difference.
fn fit(arg: Arg) -> Arg {
    match arg.get_id().as_str() {
        "programs" => arg
            .required(false)
            .num_args(1)
            .action(clap::ArgAction::Set)
            .help("The file to edit, which need not exist yet"),
        "inputs" => arg.help("A CSV, JSON or log file of sample events, which may be compressed. May be repeated"),
        "max_request" => arg.default_value(samples::LARGEST),
        "follow" | "idle" | "lineage" | "workers" | "lateness" | "schedule" | "batch_size" => arg.hide(true),
        _ => arg,
    }
}

/// What the requests of the page share.
struct Studio {
    job: Job,
    program: Option<ProgramFile>,
    samples: Samples,
    trials: Trials,
    relay: Option<Relay>,
}

pub(crate) fn run(args: &StudioArgs, mut stdout: Box<dyn Write + Send>, console: &Console) -> Result<Status> {
    let StudioArgs { job, relay, allowance, listen, trial } = args;
    if *trial {
        return trial::perform(job.clone(), *allowance, stdout);
    } else if job.follow || job.inputs.iter().any(|input| input.is_stdin() || input.address().is_some()) {
        bail!(UsageError("the studio reads a sample many times, so it must be a file, with no --follow".into()));
    }
    let program = job.programs.first().map(|path| ProgramFile::open(path, &job.limits())).transpose()?;
    let (samples, trials, relay) = (Samples::new(&job.inputs)?, Trials::new(*allowance)?, relay.open()?);
    let studio = Arc::new(Studio { job: job.clone(), program, samples, trials, relay });

    let (mut signals, token, server) = (Signals::new([SIGINT, SIGTERM, SIGHUP])?, Token::random()?, listen.bind(PORT)?);
    // A browser sends a fragment to nobody, and the page takes it out of the address.
    writeln!(stdout, "{}/#{}", server.url(), token.reveal())?;
    let running = server.start(token, routes::all(studio.clone()))?;
    stdout.flush()?;
    console.say("open that address in a browser; Ctrl-C stops the studio");
    signals.forever().next();
    drop(running);
    studio.samples.discard();
    Ok(Status::Success)
}
