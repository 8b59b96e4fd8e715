//! Times the `epl` command beside loops written by hand, and Flink. `docs/performance.md` gives the method.
//!
//! `workloads` lists what is timed, `generate` and `case` put it in files, `peers` runs those, and `report` prints
//! the tables. `wide` looks for slow corners, and `soak` runs a service. A new workload is an entry in the list. A new peer is a module of
//! `peers`, and a column in `report`.

mod case;
mod generate;
mod peers;
mod report;
mod soak;
mod wide;
mod workloads;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::case::Case;
use crate::peers::epl::{Cores, Epl, Process};
use crate::peers::flink::Flink;
use crate::report::Measured;
use crate::workloads::{STANDARD_EVENTS, WORKLOADS, Workload};

/// Times the epl command beside loops written by hand and Flink, and checks that all give as many rows.
#[derive(Parser)]
struct Args {
    /// The workloads to run [default: all]
    #[arg(value_name = "WORKLOAD", value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|w| w.name)))]
    workloads: Vec<String>,

    /// Time these corners of the wide set in place of the workloads [default: all]
    #[arg(long, value_name = "CORNER", num_args = 0.., conflicts_with = "workloads",
          value_parser = PossibleValuesParser::new(wide::CORNERS.iter().map(|corner| corner.name)))]
    wide: Option<Vec<String>>,

    /// Run the command as a service for this long, at a million events a second, in place of the workloads
    #[arg(long, value_name = "SECONDS", conflicts_with_all = ["workloads", "wide"])]
    soak: Option<u64>,

    /// The number of events in each workload
    #[arg(long, value_name = "N", default_value_t = STANDARD_EVENTS, value_parser = clap::value_parser!(u64).range(1..))]
    events: u64,

    /// The seed of the data
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,

    /// The binary to time [default: a release build of this workspace]
    #[arg(long, value_name = "PATH", env = "EPL")]
    epl: Option<PathBuf>,

    /// The folder of Flink's jars [default: target/flink/pyflink/lib, if it is there]
    #[arg(long, value_name = "FOLDER", env = "FLINK_LIB_DIR")]
    flink: Option<PathBuf>,

    /// Leave Flink out, even if it is installed
    #[arg(long)]
    no_flink: bool,

    /// Only time the baseline over this file, and print the result as JSON
    #[arg(long, hide = true)]
    baseline_over: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let is_chosen = |w: &&Workload| args.workloads.is_empty() || args.workloads.iter().any(|name| name == w.name);
    let chosen = WORKLOADS.iter().filter(is_chosen);
    if let Some(data) = &args.baseline_over {
        for workload in chosen {
            println!("{}", serde_json::to_string(&peers::baseline::measure(workload.baseline, data)?)?);
        }
        return Ok(());
    }
    ensure!(!cfg!(debug_assertions), "a debug build slows the baseline and flatters the engine: add --release");

    let epl = args.epl.map_or_else(Epl::build, |path| Ok(Epl(path)))?;
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target");
    let folder = target.join("workloads");
    if let Some(seconds) = args.soak {
        return soak_for(Duration::from_secs(seconds), &epl, &target);
    } else if let Some(names) = &args.wide {
        let corners =
            wide::CORNERS.iter().filter(|corner| names.is_empty() || names.iter().any(|name| name == corner.name));
        return wide::run(&epl, corners, args.events, args.seed, &folder.join("wide"));
    }
    let installed = Some(target.join("flink/pyflink/lib")).filter(|jars| jars.exists());
    let jars = args.flink.or(installed).filter(|_| !args.no_flink);
    let flink = jars.map(|jars| Flink::build(&jars, &folder.join("flink-classes"))).transpose()?;
    let (mut results, mut skipped, mut failed) = (Vec::new(), Vec::new(), Vec::new());
    for workload in chosen {
        eprintln!("timing {}", workload.name);
        let case = Case::prepare(workload, args.events, args.seed, &folder)?;
        if let Some(error) = epl.compile_error(&case)? {
            skipped.push(format!("{} does not compile: {error}", workload.name));
            continue;
        }
        match measure(&epl, flink.as_ref(), &case) {
            Ok(measured) => results.push(measured),
            Err(error) => failed.push(format!("{}: {error:#}", workload.name)),
        }
    }
    report::print(&results, args.events);
    skipped.iter().for_each(|line| println!("\n{line}"));
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

fn soak_for(length: Duration, epl: &Epl, folder: &Path) -> Result<()> {
    let seconds = Duration::from_secs;
    let load = soak::Trial {
        events_per_second: 1_000_000,
        length,
        stalls: (seconds(4), seconds(30).min(length / 3)),
        absence: Duration::ZERO,
        idle: seconds(20),
        has_checkpoints: true,
    };
    let absence = soak::Trial { events_per_second: 100_000, length: seconds(40), absence: seconds(30), ..load };
    for (name, trial) in [("a reader that stalls", load), ("a sender that is gone for 30 s", absence)] {
        println!("{name}:\n{}", trial.run(&epl.0, tempfile::tempdir_in(folder)?.path())?);
    }
    Ok(())
}

fn measure(epl: &Epl, flink: Option<&Flink>, case: &Case) -> Result<Measured> {
    /// The engine and the baseline take turns, as do the two kinds of run, so that a busy machine slows both alike.
    const ROUNDS: usize = 5;
    let (mut speeds, mut processes) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        speeds.push([epl.bench(case)?, peers::run_baseline(case)?]);
        processes.push([epl.run(case, Cores::All)?, epl.run(case, Cores::One)?]);
    }
    let [engine, baseline] = best_of(speeds, |a, b| if a.events_per_second > b.events_per_second { a } else { b });
    let [all_cores, one_core] = best_of(processes, |a, b| Process {
        seconds: a.seconds.min(b.seconds),
        peak_bytes: a.peak_bytes.max(b.peak_bytes),
    });
    let flink = flink.map(|flink| flink.bench(case)).transpose()?;
    for (name, peer) in [("epl", &engine)].into_iter().chain(flink.iter().map(|flink| ("Flink", flink))) {
        ensure!(
            peer.rows == baseline.rows,
            "{name} gives {} rows, but the baseline gives {}",
            peer.rows,
            baseline.rows
        );
    }
    Ok(Measured { workload: case.workload, engine, baseline, flink, all_cores, one_core })
}

/// The best that each of two has done in any round.
fn best_of<T>(rounds: Vec<[T; 2]>, better: impl Fn(T, T) -> T) -> [T; 2] {
    rounds.into_iter().reduce(|[a, b], [c, d]| [better(a, c), better(b, d)]).expect("there are rounds")
}
