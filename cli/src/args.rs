//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Arg, Args, Parser, Subcommand, ValueEnum};
use epl_compiler::time::{self, Micros};
use epl_compiler::{Limit, Limits};
use epl_connectors::{Idle, SourceSpec, Taps};
use serde::{Deserialize, Serialize};

use crate::checkpoint::CheckpointArgs;
use crate::cluster::ClusterArgs;
use crate::reading::Reading;
use crate::sinks::Outlets;

/// Finds patterns in streams of events.
#[derive(Parser)]
#[command(name = "epl", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub(crate) enum Command {
    /// Runs a program over files or live sources, and prints its rows
    #[command(after_help = "Exit status: 0 all input was used; 1 an error stopped the run; 2 wrong usage; 3 the run \
                            finished, but some rows were rejected or late.")]
    Run {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        destinations: Destinations,
        #[command(flatten)]
        checkpoints: CheckpointArgs,
        #[command(flatten)]
        cluster: ClusterArgs,
        #[command(flatten)]
        why: crate::why::WhyArgs,
    },
    /// Runs as a service: takes programs and events over HTTP, and gives rows and metrics
    Serve(crate::serve::ServeArgs),
    /// Serves a local web page on which to write rules, try them on sample events, and deploy them
    Studio(crate::studio::StudioArgs),
    /// Reports a program's errors and warnings. With --input, its fields are checked against the data too
    #[command(mut_args = hiding(&["follow", "idle", "lateness", "until", "workers", "batch_size"]))]
    Check(Job),
    /// Runs the tests of rules, which are files called *.epltest
    #[command(after_help = "Exit status: 0 every test has passed; 1 one has failed, or there is none; 2 wrong usage.")]
    Test(crate::testing::TestArgs),
    /// Prints the plan that a program compiles to
    #[command(mut_args = hiding(&["follow", "idle", "lateness", "until", "workers", "batch_size"]))]
    Explain {
        #[command(flatten)]
        job: Job,
        /// The form of the plan
        #[arg(long, value_enum, default_value_t)]
        format: PlanFormat,
    },
    /// Bounds each query's state, work and response time from the streams' RATEs, and checks each DEADLINE
    #[command(
        after_help = "Exit status: 0 no deadline can be missed; 1 one can, or there was an error; 2 wrong usage."
    )]
    #[command(mut_args = hiding(&["follow", "idle", "until", "workers", "batch_size"]))]
    Analyze(crate::analyze::AnalyzeArgs),
    /// Times a program over input that is already parsed, and prints the best of five passes
    #[command(mut_args = hiding(&["follow", "idle"]))]
    Bench(Job),
    /// Prints the CREATE STREAM statements that fit a file
    Schema {
        /// A file, or - for standard input
        #[arg(value_name = "[STREAM=]SOURCE", value_parser = source)]
        source: SourceSpec,
        #[command(flatten)]
        reading: Reading,
    },
    /// Prints the script with which a shell completes these commands
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Several subcommands take a [`Job`], so that one command line serves for all. Their help leaves out the options that
/// make no difference to them.
fn hiding(options: &'static [&str]) -> impl Fn(Arg) -> Arg {
    |arg| if options.contains(&arg.get_id().as_str()) { arg.hide(true) } else { arg }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum PlanFormat {
    /// For reading, and for snapshot tests
    #[default]
    Text,
    /// The whole plan, for tools
    Json,
    /// A picture of the streams, the nodes and their patterns
    Svg,
    /// A graph, for Graphviz
    Dot,
    /// Each pattern as ellipses in boxes, for Graphviz
    Picture,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Schedule {
    /// Each batch goes through every query before the next does
    Arrival,
    /// Queries with a DEADLINE first, and then those that are nearest to a row
    Priority,
}

/// Checkpoints store it by its position, so a new one goes last.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub(crate) enum RowFormat {
    /// JSON Lines
    Jsonl,
    /// CSV, with the columns of all the queries that share it
    Csv,
    /// Aligned columns, with times as dates
    Table,
}

/// A program, and what it runs on.
#[derive(Args, Clone)]
pub(crate) struct Job {
    /// Files of rules: SODSQL, Esper's EPL, rules in XML or SODBASE models
    #[arg(required = true, value_name = "PROGRAM", value_parser = PathBufValueParser::new().try_map(program))]
    pub programs: Vec<PathBuf>,

    /// A CSV, JSON or log file, which may be compressed; - for standard input; or tcp://HOST:PORT to listen on,
    /// mqtt://BROKER/TOPIC or kafka://BROKERS/TOPIC. May be repeated
    #[arg(short, long = "input", value_name = "[STREAM=]SOURCE", value_parser = source)]
    pub inputs: Vec<SourceSpec>,

    /// Read on as the input files grow, and through their rotation
    #[arg(short, long)]
    pub follow: bool,

    /// Print only these queries
    #[arg(long, value_name = "QUERY,...", value_delimiter = ',')]
    pub only: Option<Vec<String>>,

    /// Give each row a column _lineage_ with the file and line of its events
    #[arg(long)]
    pub lineage: bool,

    /// The number of worker threads [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,

    /// Where the clock stops: a time, or this long after the last event [default: at the last event]
    #[arg(long, value_name = "TIME|+DURATION", allow_hyphen_values = true)]
    pub until: Option<String>,

    /// How much disorder to wait for on a live source [default: the streams' WATERMARK, or 1sec]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    pub lateness: Option<Micros>,

    /// Once a live source has been connected and quiet this long, its clock follows this far behind the wall clock
    /// [default: 3sec, or off for a pipe]
    #[arg(long, value_name = "DURATION|off", value_parser = idle)]
    pub idle: Option<Idle>,

    /// The order of work. It never changes the result [default: priority if a query has a DEADLINE]
    #[arg(long, value_enum)]
    pub schedule: Option<Schedule>,

    /// The most rows in one batch. It never changes the result
    #[arg(long, value_name = "N")]
    pub batch_size: Option<NonZeroUsize>,

    /// Change a limit: program-size, nesting, operations, alternatives, row-pattern, lookback, split, cycle-steps,
    /// state or line-length. May be repeated
    #[arg(long = "limit", value_name = "NAME=VALUE", value_parser = limit)]
    pub limits: Vec<(Limit, u64)>,

    #[command(flatten)]
    pub reading: Reading,

    /// The live sources, which outlive a run.
    #[arg(skip)]
    pub taps: Taps,

    /// Set by `epl serve`, whose programs are not files and may come to have any stream or query.
    #[arg(skip)]
    pub deployed: Option<Vec<timely_epl::Source>>,
}

impl Job {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        self.limits
            .iter()
            .for_each(|&(limit, value)| limits.set(limit, value).expect("it was checked when it was parsed"));
        limits
    }
}

/// Refuses a file that is plainly no program. `--input *.csv` would make programs of all the files but the first.
fn program(path: PathBuf) -> Result<PathBuf, &'static str> {
    let name = path.to_string_lossy().to_lowercase();
    match name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit_once('.') {
        Some((_, "csv" | "tsv" | "json" | "jsonl" | "ndjson" | "log")) => {
            Err("that is a file of events, and each of those needs its own --input")
        }
        Some((_, crate::testing::EXTENSION)) => Err("that is a file of tests, which `epl test` runs"),
        _ => Ok(path),
    }
}

fn idle(text: &str) -> Result<Idle, String> {
    if text.eq_ignore_ascii_case("off") { Ok(Idle::Never) } else { time::parse_duration(text).map(Idle::After) }
}

fn limit(text: &str) -> Result<(Limit, u64), String> {
    let (name, value) = text.split_once('=').ok_or("expected a name and a value, such as state=8GiB")?;
    let (limit, value): (Limit, _) = (name.trim().parse()?, value.trim());
    let value = match limit.is_size() {
        true => value.parse::<ByteSize>().map_err(|_| "expected a size, such as 64MiB")?.as_u64(),
        false => value.parse().map_err(|_| "expected a whole number")?,
    };
    Limits::default().set(limit, value).map(|()| (limit, value))
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Writing rows")]
pub(crate) struct Destinations {
    /// Write the rows of one query, or of all the others, to a file, tcp://HOST:PORT, a webhook at http[s]://URL,
    /// mqtt://BROKER/TOPIC or kafka://BROKERS/TOPIC. May be repeated
    #[arg(short, long = "output", value_name = "[QUERY=]SINK", value_parser = named_path)]
    pub outputs: Vec<(Option<String>, PathBuf)>,

    /// The form of the rows [default: csv in a .csv file, table on a terminal, otherwise jsonl]
    #[arg(long, value_enum)]
    pub format: Option<RowFormat>,

    /// Keep the rejected and late rows in this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,

    /// Give each row a column _id_ that is the same in every run, by which a reader can drop repeats
    #[arg(long)]
    pub row_ids: bool,

    #[command(flatten)]
    pub outlets: Outlets,
}

/// Splits `NAME=PATH`. A path may itself hold `=`, as `logs/day=3/events.csv` does.
fn named_path(text: &str) -> Result<(Option<String>, PathBuf), String> {
    match text.split_once('=') {
        Some((name, "")) if !name.contains("://") => Err("the file after `=` is missing".into()),
        Some((name, path)) if !name.contains(['/', '\\']) && !Path::new(text).exists() => {
            Ok((Some(name.into()), path.into()))
        }
        _ => Ok((None, text.into())),
    }
}

fn source(text: &str) -> Result<SourceSpec, String> {
    named_path(text).map(|(stream, path)| SourceSpec { stream, path })
}
