//! Cases as data: a program, its events and the rows that it must give.

use std::path::Path;

use epl_cli::Status;
use fastrand::Rng;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use timely_epl::Until;

use crate::command::Sandbox;
use crate::rows::{difference, json_lines};

/// One line of a file under `cases/`.
#[derive(Deserialize)]
pub struct Case {
    /// Its family and number.
    pub name: String,
    /// The text of the program.
    pub program: String,
    /// The input, in event order. Each has a `_stream_` and an `_end_time_`.
    pub events: Vec<Value>,
    /// Where the clock stops, in milliseconds.
    pub until: Option<i64>,
    /// The rows.
    pub expect: Vec<Value>,
}

/// How a case is run. None of it may change the output.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    /// The number of workers.
    pub workers: usize,
    /// The most places by which an event is out of order.
    pub reach: usize,
    /// Whether the input is a pipe, with just enough lateness, rather than a file.
    pub is_live: bool,
    /// The most rows in a batch.
    pub batch_size: Option<usize>,
}

impl Way {
    /// One worker, and a file in order.
    pub const PLAIN: Way = Way { workers: 1, reach: 0, is_live: false, batch_size: None };
    /// Three workers, and a file in any order.
    pub const SHUFFLED: Way = Way { workers: 3, reach: 1000, ..Way::PLAIN };
    /// A live source, one row at a time, so that the frontier moves between any two events.
    pub const LIVE: Way = Way { workers: 2, reach: 4, is_live: true, batch_size: Some(1) };
}

/// `events` moved at random by up to `reach` places. Those of one time keep their order, which is part of the input.
pub fn disordered<'a, T>(events: &'a [T], time: impl Fn(&T) -> i64, reach: usize, rng: &mut Rng) -> Vec<&'a T> {
    let mut by_time = events.iter().rev().into_group_map_by(|event| time(event));
    let moved = events.iter().enumerate().map(|(at, event)| (at + rng.usize(..=reach), time(event))).sorted();
    moved.filter_map(|(_, time)| by_time.get_mut(&time)?.pop()).collect()
}

/// A time that is written in milliseconds, perhaps with a fraction.
pub(crate) fn micros(time: &Value) -> i64 {
    time.as_i64().map_or_else(|| (time.as_f64().expect("a time") * 1000.0).round() as i64, |millis| millis * 1000)
}

/// The end of an event of a [`Case`].
pub fn end_micros(event: &Value) -> i64 {
    micros(&event["_end_time_"])
}

impl Case {
    /// The cases of every `cases/*/*.jsonl`.
    pub fn all() -> Vec<Case> {
        let entries =
            |folder: &Path| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).sorted();
        let files = entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("cases")).flat_map(|folder| entries(&folder));
        let texts = files.filter(|file| file.extension() == Some("jsonl".as_ref())).map(std::fs::read_to_string);
        let cases = |text: String| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect_vec();
        texts.flat_map(|text| cases(text.unwrap())).collect()
    }

    /// Where its clock stops.
    pub fn clock_stop(&self) -> Until {
        self.until.map_or(Until::LastEvent, |millis| Until::Time(millis * 1000))
    }

    /// Whether its events have starts of their own.
    pub fn has_intervals(&self) -> bool {
        self.events[0].get("_start_time_").is_some()
    }

    /// Runs the case, and gives its standard output or what is wrong with it.
    pub fn check(&self, way: Way) -> Result<String, String> {
        let mut rng =
            Rng::with_seed(self.name.bytes().fold(0, |seed: u64, byte| seed.rotate_left(7) ^ u64::from(byte)));
        let events = disordered(&self.events, end_micros, way.reach, &mut rng);
        let (sandbox, input) = (Sandbox::with(&[("case.epl", &self.program)]), json_lines(events.iter().copied()));
        let mut line = format!("run @case.epl --workers {}", way.workers);
        line.extend(self.until.map(|until| format!(" --until {until}")));
        line.extend(way.batch_size.map(|rows| format!(" --batch-size {rows}")));
        let finished = if way.is_live {
            let behind = events.iter().map(|event| end_micros(event)).scan(i64::MIN, |latest, time| {
                *latest = time.max(*latest);
                Some(latest.abs_diff(time))
            });
            sandbox.epl_live(
                &format!("{line} --input PIPE --lateness {}", behind.max().unwrap_or(0).div_ceil(1000)),
                &input,
            )
        } else {
            sandbox.write("events.jsonl", input);
            sandbox.epl(&format!("{line} --input @events.jsonl"))
        };
        let fault = match finished.status {
            Status::Success => difference(&self.expect, finished.rows()),
            status => Some(format!("{status:?}: {}", finished.stderr)),
        };
        fault.map_or(Ok(finished.stdout), |fault| Err(format!("{} with {way:?}: {fault}", self.name)))
    }
}
