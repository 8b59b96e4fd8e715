//! The wide set: inputs and queries that the engine is not tuned to, each at two sizes.
//!
//! None should be slow, and none should cost much more than ten times as much at ten times the size.

mod corners;
mod input;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

pub use self::corners::{CORNERS, Corner};
use crate::case::write_once;
use crate::peers::Throughput;
use crate::peers::epl::Epl;

/// The fewest events and rows a second, and the most that ten times the size may cost.
const FLOOR: f64 = 2e6;
const GROWTH: f64 = 12.0;
/// A run is stopped if it reads fewer events a second than this, so that one corner cannot hold up the others.
const HOPELESS: u64 = 200_000;
/// The status with which `timeout` says that it stopped its command.
const TIMED_OUT: i32 = 124;

/// The rows of a run, and its events plus rows a second on one worker.
struct Speed {
    rows: u64,
    /// Over events that are already parsed.
    engine: f64,
    /// From text to text, on one core.
    process: f64,
}

/// `None` if the run had to be stopped.
fn measure(epl: &Epl, corner: &Corner, usual_events: u64, seed: u64, folder: &Path) -> Result<Option<Speed>> {
    let (input, events) = (corner.input, corner.input.events(usual_events));
    let program = folder.join(format!("{}-{events}.epl", corner.name));
    let data = folder.join(format!("{input:?}-{events}-{seed}.{}", input.extension()));
    fs::write(&program, (corner.program)(events))?;
    write_once(&data, |out| input.write(events, seed, out))?;
    let job = |mut command: Command, verb: &str| -> Result<Command> {
        command.arg(verb).arg(&program).args(["--workers", "1", "--input"]);
        if corner.is_piped {
            let ((reader, mut writer), mut file) = (std::io::pipe()?, File::open(&data)?);
            std::thread::spawn(move || std::io::copy(&mut file, &mut writer));
            command.arg("-").stdin(reader);
        } else {
            command.arg(&data);
        }
        Ok(command)
    };

    let mut limited = Command::new("timeout");
    limited.arg((2 + events / HOPELESS).to_string()).args(["taskset", "--cpu-list", "0"]).arg(&epl.0);
    let began = Instant::now();
    let run = job(limited, "run")?.stdout(Stdio::null()).output()?;
    let seconds = began.elapsed().as_secs_f64();
    if run.status.code() == Some(TIMED_OUT) {
        return Ok(None);
    }
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let engine = Throughput::printed_by(&mut job(Command::new(&epl.0), "bench")?)?;
    let work = (events + engine.rows) as f64;
    Ok(Some(Speed {
        rows: engine.rows,
        engine: engine.events_per_second * work / events as f64,
        process: work / seconds,
    }))
}

/// The cells of a corner's row, after its name.
fn cells(epl: &Epl, corner: &Corner, events: u64, seed: u64, folder: &Path) -> Result<String> {
    let stopped = |events| Ok(format!("| | | | slow: stopped at {} events", corner.input.events(events)));
    let Some(small) = measure(epl, corner, events.div_ceil(10), seed, folder)? else {
        return stopped(events.div_ceil(10));
    };
    let Some(Speed { rows, engine, process }) = measure(epl, corner, events, seed, folder)? else {
        return stopped(events);
    };
    let growth = 10.0 * small.engine / engine;
    let faults = [(engine.min(process) < FLOOR, "slow"), (growth > GROWTH, "grows")];
    let faults: Vec<&str> = faults.into_iter().filter_map(|(is_so, word)| is_so.then_some(word)).collect();
    Ok(format!("{rows} | {:.1} | {:.1} | {growth:.1} | {}", engine / 1e6, process / 1e6, faults.join(", ")))
}

/// Prints a table, a row as each corner is done. A corner that fails does not keep the others from running.
pub fn run<'a>(
    epl: &Epl,
    corners: impl Iterator<Item = &'a Corner>,
    events: u64,
    seed: u64,
    folder: &Path,
) -> Result<()> {
    fs::create_dir_all(folder)?;
    println!(
        "Millions of events plus rows a second on one worker, and the cost of {events} events over that of a tenth.\n"
    );
    println!("| corner | rows | engine | whole process | growth | |\n|---|--:|--:|--:|--:|---|");
    let mut failed = Vec::new();
    for corner in corners {
        match cells(epl, corner, events, seed, folder) {
            Ok(cells) => println!("| {} | {cells} |", corner.name),
            Err(error) => failed.push(format!("{}: {error:#}", corner.name)),
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}
