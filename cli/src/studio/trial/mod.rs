//! Trials: a run of the program over the sample, an explanation of its misses, or the recording of a test.
//!
//! A half-typed rule can have more matches for one event than memory holds, and the engine cannot be stopped in the
//! middle of an event. So a trial is a process: the studio's own command line again, with `--trial`. `process` starts
//! it, and passes its [`Message`]s on to the page as they come. It ends itself when it passes its `allowance`, and is
//! killed when the page no longer listens.

mod allowance;
mod case;
mod declarations;
mod events;
mod process;
mod rows;

use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use anyhow::Result;
use epl_compiler::editor::{Offsets, Remark};
use epl_connectors::SourceSpec;
use serde::{Deserialize, Serialize};
use timely_epl::data::Position;
use timely_epl::time::Micros;
use timely_epl::{Diagnostics, Options, Value};

pub(super) use self::allowance::Allowance;
pub(super) use self::process::Trials;
use crate::args::Job;
use crate::session::Session;
use crate::why::Recording;
use crate::{Console, Status};

/// What the page asks for.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    program: String,
    /// Events that were typed, in any format that a file can have.
    typed: String,
    /// As `--until`.
    until: Option<String>,
    task: Task,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Task {
    /// The rows, after the events unless the page has those with this key.
    Run { known_events: String },
    /// Why these queries miss, or miss one event.
    Explain { queries: Vec<String>, event: Option<EventId> },
    /// The `CREATE STREAM` statements that the program lacks.
    Declare,
    /// A test that runs this file beside it, or else holds the program. It must give so many rows.
    Record { name: String, file: Option<String>, rows: usize },
}

/// What the process is given: the order, with its texts in files.
#[derive(Serialize, Deserialize)]
struct Brief {
    order: Order,
    program: PathBuf,
    inputs: Vec<Input>,
}

#[derive(Serialize, Deserialize)]
struct Input {
    /// What the user knows it by.
    name: String,
    stream: Option<String>,
    path: PathBuf,
    /// It changes when the file does.
    version: String,
}

/// A row's source and line in one number, which JavaScript holds exactly.
type EventId = u64;

fn event_id(position: Position) -> EventId {
    (position.source() as u64) << 32 | position.line()
}

fn position(id: EventId) -> Position {
    Position::new((id >> 32) as usize, id & u64::from(u32::MAX))
}

/// A line of a trial's output.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Message {
    /// There are none if the page has them already.
    Events(Option<events::Sample>),
    /// What the compiler says, now that it knows the data.
    Remarks(Vec<Remark>),
    Queries(Vec<rows::Heading>),
    Rows(rows::Rows),
    /// Every row that ends before this has been sent.
    Reached(Micros),
    Rejected(Vec<rows::Rejected>),
    Notes(Vec<String>),
    Report(serde_json::Value),
    Declarations(String),
    Test(String),
    /// It has passed a limit. What it has sent is right, but not all.
    Stopped(String),
    Failed(String),
}

/// `value` as a line of JSON.
pub(super) fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("a message is plain data");
    line.push(b'\n');
    line
}

fn json(value: &Value) -> String {
    serde_json::to_string(&value.plain()).expect("a value is plain data")
}

/// A value as the page shows it. It is text, since JavaScript would round a large integer.
fn shown(value: &Value) -> String {
    const LONGEST: usize = 2000;
    let text = json(value);
    if text.len() > LONGEST { format!("{}…", &text[..text.floor_char_boundary(LONGEST)]) } else { text }
}

/// The options for a program whose data has not been seen.
pub(super) fn draft_options(job: &Job) -> Options {
    Options {
        timezone: job.reading.timezone.clone(),
        limits: job.limits(),
        assumes_intervals: true,
        ..Options::default()
    }
}

struct Trial {
    /// The studio's, with the program and the inputs of this trial.
    job: Job,
    inputs: Vec<Input>,
    /// What would go to a terminal is dropped.
    console: Console,
    output: Box<dyn Write + Send>,
    bytes_sent: usize,
}

/// Does the trial that standard input asks for.
pub(super) fn perform(mut job: Job, allowance: Allowance, output: Box<dyn Write + Send>) -> Result<Status> {
    let mut brief = String::new();
    io::stdin().lock().read_line(&mut brief)?;
    let Brief { order, program, inputs } = serde_json::from_str(&brief)?;
    allowance.enforce();

    let source = |input: &Input| SourceSpec { stream: input.stream.clone(), path: input.path.clone() };
    (job.programs, job.inputs, job.until) = (vec![program], inputs.iter().map(source).collect(), order.until);
    job.lineage = matches!(order.task, Task::Run { .. });
    let console = Console::new(Box::new(io::sink()), Default::default());
    let mut trial = Trial { job, inputs, console, output, bytes_sent: 0 };
    let outcome = match order.task {
        Task::Run { known_events } => trial.send_events(&order.program, &known_events).and_then(|()| trial.send_rows()),
        Task::Explain { queries, event } => trial.explain(&order.program, &queries, event),
        Task::Declare => trial.send_declarations(&order.program),
        Task::Record { name, file, rows } => trial.record(&order.program, (&name, file.as_deref()), rows),
    };
    if let Err(error) = outcome {
        trial.send(&match error.downcast_ref::<Diagnostics>() {
            Some(errors) => Message::Remarks(errors.remarks()),
            None => Message::Failed(trial.with_known_names(format!("{error:#}"))),
        })?;
    }
    Ok(Status::Success)
}

impl Trial {
    fn send(&mut self, message: &Message) -> Result<()> {
        let line = line(message);
        self.bytes_sent += line.len();
        Ok(self.output.write_all(&line).and_then(|()| self.output.flush())?)
    }

    /// `text` with the inputs' names in place of the paths of their copies.
    fn with_known_names(&self, text: String) -> String {
        self.inputs.iter().fold(text, |text, input| text.replace(&*input.path.to_string_lossy(), &input.name))
    }

    fn explain(&mut self, text: &str, queries: &[String], event: Option<EventId>) -> Result<()> {
        let Session { program: (sources, options), inputs, until, .. } = Session::open(&self.job, &self.console)?;
        let (recording, offsets) = (Recording::read(sources, &options, inputs, until)?, Offsets::new(text));
        for query in queries {
            let mut report = serde_json::to_value(recording.explain(query, event.map(position))?)?;
            self.fit_to_page(&mut report, &offsets);
            self.send(&Message::Report(report))?;
        }
        Ok(())
    }

    /// Gives each clause of a report its place in the editor, and has its words name the inputs as the page does.
    fn fit_to_page(&self, part: &mut serde_json::Value, offsets: &Offsets) {
        use serde_json::Value::{Array, Object, String};
        if let Some(clause) = part.get_mut("clause").filter(|clause| clause["source"] == 0) {
            let [start, end] = ["start", "end"].map(|edge| clause[edge].as_u64().unwrap_or(0) as usize);
            clause["place"] = serde_json::json!(offsets.place(start..end));
        }
        match part {
            Array(items) => items.iter_mut().for_each(|item| self.fit_to_page(item, offsets)),
            Object(fields) => fields.values_mut().for_each(|field| self.fit_to_page(field, offsets)),
            String(text) => *text = self.with_known_names(std::mem::take(text)),
            _ => {}
        }
    }
}
