//! `epl analyze`: the bounds of each query, at the costs of this machine.

use std::hint::black_box;
use std::io::Write;

use anyhow::Result;
use clap::{Args, ValueEnum};
use epl_connectors::JsonLines;
use timely_epl::bounds::{Analyzer, Assumptions};
use timely_epl::{Matches, Plan};

use crate::args::Job;
use crate::session::Session;
use crate::{Console, Status};

#[derive(Args)]
pub(crate) struct AnalyzeArgs {
    #[command(flatten)]
    job: Job,

    /// The most events of all inputs together in one burst [default: each stream's whole BURST at once]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    burst: Option<u64>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum ReportFormat {
    /// For reading
    #[default]
    Text,
    /// For tools
    Json,
}

/// Does with rows what a run does: makes their lines, and copies those for the merge and for the sink.
fn write_nowhere(plan: &Plan) -> Box<dyn Fn(Matches)> {
    let json = JsonLines::new(plan);
    Box::new(move |matches| {
        let lines = black_box(json.format(&matches)).clone();
        black_box((lines.iter().collect::<Vec<_>>().concat(), matches.batch.clone()));
    })
}

pub(crate) fn run(args: &AnalyzeArgs, mut stdout: Box<dyn Write + Send>, console: &Console) -> Result<Status> {
    let plan = Session::open(&args.job, console)?.plan;
    let assumptions = Assumptions { burst: args.burst, lateness: args.job.lateness };
    let analysis = Analyzer::new(&plan).analyze(&timely_epl::calibrate(write_nowhere), assumptions);
    match args.format {
        ReportFormat::Text => write!(stdout, "{analysis}")?,
        ReportFormat::Json => writeln!(stdout, "{}", serde_json::to_string_pretty(&analysis)?)?,
    }
    stdout.flush()?;
    let missed: Vec<&str> = analysis.queries.iter().filter(|query| query.can_miss).map(|query| &*query.query).collect();
    if missed.is_empty() {
        return Ok(Status::Success);
    }
    console.say(format_args!("error: the deadline of `{}` can be missed", missed.join("`, `")));
    Ok(Status::Failure)
}
