//! Runs one test, by the commands that its author would type.
//!
//! The program and the events that a test holds go to temporary files, each line on the line that it has in the test
//! file. So a message needs only that file's name put back.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, bail};
use clap::Parser;
use epl_connectors::{ReadOptions, SourceSpec, TimeUnit};
use serde_json::Value;
use tempfile::TempDir;
use timely_epl::Plan;
use timely_epl::plan::{END_TIME, START_TIME, STREAM_NAME};
use timely_epl::time::Micros;

use super::diff::{RowDiff, plan_diff};
use super::file::{Edit, Line, Part, Test, TestFile};
use super::notation::Item;
use crate::args::{Cli, Command, Job};
use crate::session::{Session, require_known};
use crate::shared_writer::SharedWriter;
use crate::{Console, Status, commands};

/// What a section of rows holds if none is expected.
const NONE: &str = "none";
/// The most queries whose missing rows a failure explains.
const MOST_REPORTS: usize = 3;
const PROGRAM_FILE: &str = "program.epl";
const EVENTS_FILE: &str = "events.jsonl";

/// What a test's `run` line may hold: nothing that writes.
#[derive(Parser)]
#[command(disable_help_flag = true)]
struct RunLine {
    #[command(flatten)]
    job: Job,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
    pub edits: Vec<Edit>,
}

impl Outcome {
    pub fn of_error(error: Error) -> Self {
        Self { faults: vec![format!("{error:#}")], ..Self::default() }
    }

    fn add_warnings(&mut self, messages: &str) {
        // A test of what happens when an event fails to come leaves its stream empty.
        for line in messages.lines().filter(|line| line.starts_with("warning:") && !line.contains("had no events")) {
            self.warnings.extend((!self.warnings.iter().any(|known| known == line)).then(|| line.into()));
        }
    }
}

pub(super) struct Case<'a> {
    file: &'a TestFile,
    test: &'a Test,
    workers: u16,
    scratch: TempDir,
    /// The arguments after the subcommand. The first stands in for the programs, which a test need not name.
    arguments: Vec<String>,
    reading: ReadOptions,
    /// The program's input streams that have no query's name, if the test has events.
    streams: Vec<String>,
    has_events: bool,
    has_files: bool,
    has_until: bool,
}

/// A text with each of `lines` on its own line.
fn on_their_lines(lines: impl IntoIterator<Item = Line>) -> String {
    let (mut text, mut reached) = (String::new(), 1);
    for (number, line) in lines {
        text += &"\n".repeat(number - std::mem::replace(&mut reached, number));
        text += &line;
    }
    text + "\n"
}

fn time_number(time: Micros, unit: TimeUnit) -> Value {
    let count = unit.count(time);
    if unit.to_micros(count, 0) == time { count.into() } else { (time as f64 / unit.to_micros(1, 0) as f64).into() }
}

impl<'a> Case<'a> {
    pub fn new(file: &'a TestFile, test: &'a Test, workers: u16) -> Result<Self> {
        let arguments: Vec<String> = [PROGRAM_FILE.into()].into_iter().chain(test.arguments.iter().cloned()).collect();
        let mut job = RunLine::try_parse_from([&["run".into()], &arguments[..]].concat())
            .map_err(|error| {
                anyhow!(
                    "in `run`: {}",
                    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ")
                )
            })?
            .job;
        if job.lineage {
            bail!("in `run`: --lineage gives paths, which depend on where the test is run from");
        } else if job.follow {
            bail!("in `run`: with --follow the test would never end");
        }
        let quiet = Console::new(Box::new(io::sink()), Default::default());
        let (scratch, reading) = (TempDir::new()?, job.reading.options(&quiet)?);
        let mut case = Self {
            file,
            test,
            workers,
            scratch,
            arguments,
            reading,
            streams: Vec::new(),
            has_events: false,
            has_files: !job.inputs.is_empty(),
            has_until: job.until.is_some(),
        };
        if let Some(program) = test.section(Part::Program) {
            std::fs::write(case.scratch.path().join(PROGRAM_FILE), on_their_lines(program.lines.iter().cloned()))?;
        }
        case.complete(&mut job);
        if let Some(input) = std::mem::take(&mut job.inputs).iter().find(|input| !input.path.is_file()) {
            bail!("in `run`: there is no file {}, and a test reads only files", input.path.display());
        }
        if let Some(events) = test.section(Part::Events).filter(|events| !events.lines.is_empty()) {
            let plan = Session::open(&job, &quiet).map_err(|error| case.in_own_names(error))?.plan;
            let streams = plan.inputs().map(|input| input.1.name.clone());
            case.streams = streams.filter(|name| plan.query(name).is_none()).collect();
            let lines = events.lines.iter().map(|(number, line)| {
                Ok((*number, case.event(line, &plan).map_err(|message| file.error(*number, message))?))
            });
            let text = on_their_lines(lines.collect::<Result<Vec<_>>>()?);
            std::fs::write(case.scratch.path().join(EVENTS_FILE), text)?;
            case.has_events = true;
        }
        Ok(case)
    }

    /// Gives `job` the test's own program and events, and finds its files beside the test file.
    fn complete(&self, job: &mut Job) {
        let folder = self.file.path.parent().unwrap_or(Path::new(""));
        let own = self.test.section(Part::Program).map(|_| self.scratch.path().join(PROGRAM_FILE));
        let programs: Vec<PathBuf> = job.programs[1..].iter().map(|path| folder.join(path)).chain(own).collect();
        job.programs = if programs.is_empty() { vec![self.file.path.with_extension("epl")] } else { programs };
        job.inputs.iter_mut().for_each(|input| input.path = folder.join(&input.path));
        job.inputs
            .extend(self.has_events.then(|| SourceSpec { stream: None, path: self.scratch.path().join(EVENTS_FILE) }));
        job.workers.get_or_insert(self.workers);
    }

    /// The JSON of an event, with its stream and its time among its fields.
    fn event(&mut self, line: &str, plan: &Plan) -> Result<String, String> {
        let Item { times, name, fields, text } = Item::parse(line, &self.reading.zone)?;
        require_known("this event", "input stream", &name, plan.inputs().map(|input| &input.1.name))
            .map_err(|error| error.0)?;
        let (_, stream, input) = plan.inputs().find(|input| input.1.name == name).expect("it is known");
        let mut added = vec![(self.reading.stream_field.clone().unwrap_or(STREAM_NAME.into()), Value::from(name))];
        if let Some((start, end)) = times {
            if stream.is_table() && input.time_field.is_none() {
                return Err("this table has no TIME, so write `-` in place of the time".into());
            }
            added.extend((start != end).then(|| (START_TIME.into(), time_number(start, TimeUnit::Milliseconds))));
            added.push(
                match input.time_field.clone().or(self.reading.time_field.clone()).filter(|field| field != END_TIME) {
                    Some(field) => {
                        // Left to itself, the reader would take a large number of milliseconds for seconds.
                        self.arguments.extend(self.reading.time_unit.is_none().then(|| "--time-unit=ms".into()));
                        (field, time_number(end, *self.reading.time_unit.get_or_insert(TimeUnit::Milliseconds)))
                    }
                    None => (END_TIME.into(), time_number(end, TimeUnit::Milliseconds)),
                },
            );
        }
        if let Some((name, _)) = added.iter().find(|field| fields.contains_key(&field.0)) {
            return Err(format!("the start of the line gives `{name}` already: leave the field out"));
        }
        let added: Vec<String> =
            added.iter().map(|(name, value)| format!("{}:{value}", Value::from(&**name))).collect();
        Ok(format!("{{{}{}{}", added.join(","), if fields.is_empty() { "" } else { "," }, &text[1..]))
    }

    fn in_own_names(&self, text: impl std::fmt::Display) -> Error {
        let rename = |text: String, name| {
            text.replace(&*self.scratch.path().join(name).to_string_lossy(), &self.file.path.to_string_lossy())
        };
        anyhow!([PROGRAM_FILE, EVENTS_FILE].into_iter().fold(format!("{text:#}"), rename))
    }

    /// Runs a subcommand on the test. Returns its status, its output and its messages.
    fn invoke(&self, subcommand: &str, options: &[&str]) -> Result<(Status, String, String)> {
        let words = ["epl", subcommand]
            .into_iter()
            .chain(options.iter().copied())
            .chain(self.arguments.iter().map(String::as_str));
        let mut command = Cli::try_parse_from(words)?.command;
        if let Command::Run { job, .. } | Command::Explain { job, .. } = &mut command {
            self.complete(job);
        }
        let (stdout, stderr) = (SharedWriter::new(Vec::new()), SharedWriter::new(Vec::new()));
        let status = commands::run(
            command,
            Box::new(stdout.clone()),
            &Console::new(Box::new(stderr.clone()), Default::default()),
        );
        Ok((
            status.map_err(|error| self.in_own_names(error))?,
            stdout.text(),
            self.in_own_names(stderr.text()).to_string(),
        ))
    }

    /// Checks what the test expects, or if `updates`, gives the edits that would make it pass.
    pub fn run(&self, updates: bool) -> Result<Outcome> {
        self.check_for_stray_events()?;
        let (mut outcome, [rows, plan]) =
            (Outcome::default(), [Part::Rows, Part::Plan].map(|part| self.test.section(part)));
        // Events that are given must be run, lest a plan alone pass for a test of them.
        let has_input = self.has_events || self.has_files;
        if rows.is_some() || plan.is_none() || has_input {
            self.check_rows(rows.map_or(&[], |rows| &rows.lines), has_input, updates, &mut outcome)?;
        }
        if let Some(plan) = plan {
            let (_, text, messages) = self.invoke("explain", &[])?;
            let found: Vec<String> =
                text.lines().map(|line| line.trim_end().into()).filter(|line: &String| !line.is_empty()).collect();
            let expected: Vec<String> = plan.lines.iter().map(|line| line.1.clone()).collect();
            outcome.add_warnings(&messages);
            match found == expected {
                true => {}
                false if updates => outcome.edits.push(self.test.replace(Part::Plan, found)),
                false if expected.is_empty() => {
                    outcome.faults.push("it expects no plan yet; --update records one".into())
                }
                false => outcome.faults.push(plan_diff(&expected, &found)),
            }
        }
        Ok(outcome)
    }

    /// An event that has been typed at the end of a test would pass for a wrong row or plan, which `--update` erases.
    fn check_for_stray_events(&self) -> Result<()> {
        let results = [Part::Rows, Part::Plan].into_iter().filter_map(|part| self.test.section(part));
        let items = results.flat_map(|section| &section.lines);
        let mut items = items.filter_map(|(number, line)| Some((number, Item::parse(line, &self.reading.zone).ok()?)));
        items.find(|(_, item)| self.streams.contains(&item.name)).map_or(Ok(()), |(&number, Item { name, .. })| {
            Err(self.file.error(number, format_args!("`{name}` is a stream, so this belongs under `--- events`")))
        })
    }

    fn expected_rows(&self, lines: &[Line]) -> Result<Vec<Item>> {
        let row = |(number, line): &Line| match Item::parse(line, &self.reading.zone) {
            Ok(Item { times: None, .. }) => Err(self.file.error(*number, "a row needs its time")),
            row => row.map_err(|message| self.file.error(*number, message)),
        };
        match lines {
            [(_, only)] if only.trim().eq_ignore_ascii_case(NONE) => Ok(Vec::new()),
            lines => lines.iter().map(row).collect(),
        }
    }

    fn check_rows(&self, lines: &[Line], has_input: bool, updates: bool, outcome: &mut Outcome) -> Result<()> {
        const NO_EVENTS: &str = "it has no events: give it a section `--- events`, or `run --input FILE`";
        let (status, output, messages) =
            if has_input { self.invoke("run", &["--format=jsonl"])? } else { bail!(NO_EVENTS) };
        if status != Status::Success {
            bail!("not all the events could be used:\n{messages}");
        } else if messages.lines().any(|line| line == "read 0 events") {
            bail!(NO_EVENTS);
        }
        outcome.add_warnings(&messages);
        let found = output.lines().map(Item::of_row).collect::<Result<Vec<_>>>()?;
        let expected = self.expected_rows(lines)?;
        let diff = RowDiff::new(&expected, &found);
        // A test that a timeout does not fire would pass whatever the rule says, if the clock never got that far.
        let pending = messages
            .lines()
            .filter(|line| line.contains("still pending"))
            .filter_map(|line| line.strip_prefix("note: "));
        let is_in_doubt = expected.is_empty() && found.is_empty() && !self.has_until;
        outcome
            .warnings
            .extend(pending.filter(|_| is_in_doubt).map(|note| format!("warning: no row has come, with {note}")));
        if updates && (lines.is_empty() || !diff.is_empty()) {
            let text = found.iter().map(Item::to_string).chain(found.is_empty().then(|| NONE.into()));
            outcome.edits.push(self.test.replace(Part::Rows, text.collect()));
        } else if lines.is_empty() {
            bail!("it expects nothing: list the rows, or `{NONE}`, under `--- rows`, or let --update record them");
        } else if !diff.is_empty() {
            outcome.faults.push(diff.text());
            let why = |query| match self.invoke("run", &[&format!("--why={query}")]) {
                Ok((_, report, _)) => format!("\nwhy {}", self.in_own_names(report)),
                Err(error) => error.to_string().replacen("--why", "a row", 1),
            };
            outcome.faults.extend(diff.silent_queries().into_iter().take(MOST_REPORTS).map(why));
        }
        Ok(())
    }
}
