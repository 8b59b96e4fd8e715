//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use epl_compiler::time::{self, Micros};
use epl_connectors::{SourceSpec, TimeUnit};

use crate::cluster::ClusterArgs;

/// Finds patterns in streams of events.
#[derive(Parser)]
#[command(name = "epl", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Runs a program over files or standard input, and prints its rows as JSON Lines
    #[command(after_help = "Exit status: 0 all input was used; 1 an error stopped the run; 2 wrong usage;\n\
                            3 the run finished, but some rows were rejected or late.")]
    Run {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        destinations: Destinations,
        #[command(flatten)]
        cluster: ClusterArgs,
    },
    /// Reports a program's errors and warnings. With --input, its fields are checked against the data too
    Check(Job),
    /// Prints the plan that a program compiles to
    Explain {
        #[command(flatten)]
        job: Job,
        /// The form of the plan
        #[arg(long, value_enum, default_value_t)]
        format: PlanFormat,
    },
    /// Times a program over input that is already parsed, and prints the best of five passes
    Bench(Job),
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum PlanFormat {
    /// For reading, and for snapshot tests
    #[default]
    Text,
    /// The whole plan, for tools
    Json,
    /// A graph, for Graphviz
    Dot,
}

/// A program, and what it runs on.
#[derive(Args)]
pub(crate) struct Job {
    /// Files of SODSQL statements, or SODBASE models in XML
    #[arg(required = true, value_name = "PROGRAM")]
    pub programs: Vec<PathBuf>,

    /// A CSV or JSON Lines file, or - for standard input. May be repeated
    #[arg(short, long = "input", value_name = "[STREAM=]SOURCE", value_parser = source)]
    pub inputs: Vec<SourceSpec>,

    /// Print only these queries
    #[arg(long, value_name = "QUERY,...", value_delimiter = ',')]
    pub only: Option<Vec<String>>,

    /// The number of worker threads [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub workers: Option<u16>,

    /// Where the clock stops: a time, or this long after the last event [default: at the last event]
    #[arg(long, value_name = "TIME|+DURATION", allow_hyphen_values = true)]
    pub until: Option<String>,

    /// The field that holds the time, for streams that declare none
    #[arg(long, value_name = "FIELD")]
    pub time: Option<String>,

    /// The unit of times that are numbers: s, ms, us or ns [default: told by their size]
    #[arg(long, value_name = "UNIT")]
    pub time_unit: Option<TimeUnit>,

    /// The zone of dates that name none, such as Europe/Paris or +08:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, value_parser = zone)]
    pub timezone: Option<String>,

    /// How much disorder to wait for on a live source [default: the streams' WATERMARK, or 0]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    pub lateness: Option<Micros>,

    /// The most rows in one batch. It never changes the result
    #[arg(long, value_name = "N")]
    pub batch_size: Option<NonZeroUsize>,
}

#[derive(Args)]
pub(crate) struct Destinations {
    /// Write the rows of one query, or of all the others, to this file. May be repeated
    #[arg(short, long = "output", value_name = "[QUERY=]FILE", value_parser = named_path)]
    pub outputs: Vec<(Option<String>, PathBuf)>,

    /// Keep the rejected and late rows in this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
}

/// Splits `NAME=PATH`. A path may itself hold `=`, as `logs/day=3/events.csv` does.
fn named_path(text: &str) -> Result<(Option<String>, PathBuf), String> {
    match text.split_once('=') {
        Some((_, "")) => Err("the file after `=` is missing".into()),
        Some((name, path)) if !name.contains(['/', '\\']) && !Path::new(text).exists() => {
            Ok((Some(name.into()), path.into()))
        }
        _ => Ok((None, text.into())),
    }
}

fn source(text: &str) -> Result<SourceSpec, String> {
    named_path(text).map(|(stream, path)| SourceSpec { stream, path })
}

fn zone(name: &str) -> Result<String, String> {
    time::parse_zone(name).map(|_| name.to_owned())
}
