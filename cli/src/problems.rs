//! Rows that were not used: counts them, names the first few, and keeps all in the rejects file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use epl_connectors::{BadRow, Files, Row};
use serde::{Deserialize, Serialize};
use timely_epl::data::Position;
use timely_epl::time::{self, Micros};
use timely_epl::{Plan, Progress, Rejection};

use crate::runner::Observer;
use crate::sinks::{Extent, Sink};
use crate::{Console, Status};

/// How many are named on standard error.
const SHOWN: u64 = 20;

/// A row that a source or a query could not use. It is part of the checkpoint format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Problem {
    /// The source and line of the row, or of the one that caused it.
    origin: Option<(usize, u64)>,
    /// Its event time, unless its source dropped it.
    time: Option<Micros>,
    query: Option<String>,
    cause: String,
    /// The row as it was written, if its source dropped it.
    text: Option<String>,
    /// If it came too late, by how much.
    lateness: Option<Micros>,
}

fn origin(position: Position) -> (usize, u64) {
    (position.source(), position.line())
}

impl Problem {
    pub fn of_row(BadRow { position, cause, text, lateness }: BadRow) -> Self {
        Self { origin: Some(origin(position)), time: None, query: None, cause, text: Some(text), lateness }
    }

    /// A row of output that a sink could not take.
    pub fn of_refusal(row: &Row<'_>, cause: String) -> Self {
        let (query, text) = (Some(row.query.into()), Some(String::from_utf8_lossy(row.line.trim_ascii_end()).into()));
        Self { origin: None, time: Some(row.place.time), query, cause, text, lateness: None }
    }

    pub fn of_rejection(rejection: Rejection, plan: &Plan) -> Self {
        let (query, time) = (rejection.origin(plan).map(str::to_owned), Some(rejection.time));
        Self { origin: rejection.position.map(origin), time, query, cause: rejection.cause, text: None, lateness: None }
    }
}

/// A line of the rejects file.
#[derive(Serialize)]
struct Record<'a> {
    source: Option<&'a str>,
    line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<i64>,
    cause: &'a str,
    row: Option<&'a str>,
}

/// What a checkpoint has of problems.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedProblems {
    rejected: u64,
    late: u64,
    needed_lateness: Micros,
    /// Those that are still to be reported, each with the watermark and round after which it is.
    waiting: Vec<(Micros, u64, Problem)>,
}

impl SavedProblems {
    /// Adds one that is to be reported once the clock has reached `watermark`.
    pub fn add_due_at(&mut self, watermark: Micros, problem: Problem) {
        self.waiting.push((watermark, 0, problem));
    }
}

pub(crate) struct Problems {
    /// The position of each query in the program.
    ranks: HashMap<String, usize>,
    source_names: Vec<String>,
    files: Arc<Files>,
    rejects: Option<Sink>,
    pub console: Console,
    pub observer: Option<Arc<dyn Observer>>,
    /// Problems wait until progress has passed them, so that they come in the same order at any number of workers.
    /// Each has the timestamp at which it arose, unless that was in an earlier run.
    waiting: BTreeMap<Progress, Vec<(Option<Progress>, Problem)>>,
    pub rejected: u64,
    pub late: u64,
    /// The lateness that would have saved every late row.
    pub needed_lateness: Micros,
}

impl Problems {
    pub fn new(
        plan: &Plan,
        source_names: Vec<String>,
        files: Arc<Files>,
        rejects: Option<Sink>,
        console: Console,
    ) -> Self {
        Self {
            ranks: plan.queries.iter().map(|query| query.name.clone()).zip(0..).collect(),
            source_names,
            files,
            rejects,
            console,
            observer: None,
            waiting: BTreeMap::new(),
            rejected: 0,
            late: 0,
            needed_lateness: 0,
        }
    }

    pub fn restore(&mut self, SavedProblems { rejected, late, needed_lateness, waiting }: SavedProblems) {
        (self.rejected, self.late, self.needed_lateness) = (rejected, late, needed_lateness);
        for (watermark, round, problem) in waiting {
            self.add(None, Progress { watermark, round }, problem);
        }
    }

    /// The problems that arose before `cut`, or all if there is none, and the file that has those reported so far.
    /// None that is due at the cut or later may have been reported.
    pub fn save(&self, cut: Option<Progress>) -> (SavedProblems, Option<Extent>) {
        let all = self.waiting.iter().flat_map(|(due, problems)| problems.iter().map(move |problem| (due, problem)));
        let earlier = all.filter(|(_, (arose, _))| cut.is_none() || *arose < cut);
        let waiting = earlier.map(|(due, (_, problem))| (due.watermark, due.round, problem.clone())).collect();
        let Self { rejected, late, needed_lateness, .. } = *self;
        (SavedProblems { rejected, late, needed_lateness, waiting }, self.rejects.as_ref().and_then(Sink::extent))
    }

    pub fn status(&self) -> Status {
        if self.rejected + self.late > 0 { Status::RowsRejected } else { Status::Success }
    }

    /// Whether some were neither named nor kept.
    pub fn has_unshown(&self) -> bool {
        self.rejected + self.late > SHOWN && self.rejects.is_none()
    }

    /// Takes a problem that arose at one timestamp, to be reported when progress has passed `due`.
    pub fn add(&mut self, arose: Option<Progress>, due: Progress, problem: Problem) {
        self.waiting.entry(arose.map_or(due, |arose| arose.max(due))).or_default().push((arose, problem));
    }

    /// Reports the problems that are before `frontier`, or all if there is none.
    pub fn release(&mut self, frontier: Option<Progress>) -> Result<()> {
        while let Some(entry) =
            self.waiting.first_entry().filter(|entry| frontier.is_none_or(|frontier| *entry.key() < frontier))
        {
            let mut problems: Vec<Problem> = entry.remove().into_iter().map(|problem| problem.1).collect();
            let rank = |problem: &Problem| self.ranks.get(problem.query.as_ref()?);
            problems.sort_by(|a, b| {
                (a.time, a.origin, rank(a), &a.query, &a.cause).cmp(&(b.time, b.origin, rank(b), &b.query, &b.cause))
            });
            // An event that goes to every worker, or to two aliases, fails the same way in each.
            problems.dedup_by(|a, b| a == b && a.text.is_none());
            problems.iter().try_for_each(|problem| self.report(problem))?;
        }
        self.rejects.iter_mut().try_for_each(Sink::flush)
    }

    /// To be called when the input has ended.
    pub fn finish(&mut self) -> Result<()> {
        self.release(None)?;
        self.rejects.iter().try_for_each(Sink::end_file)
    }

    fn report(&mut self, Problem { origin, time, query, cause, text, lateness }: &Problem) -> Result<()> {
        match lateness {
            Some(lateness) => (self.late, self.needed_lateness) = (self.late + 1, self.needed_lateness.max(*lateness)),
            None => self.rejected += 1,
        }
        // An event may have waited in a checkpoint, and its source be gone.
        let (source, line) = origin.and_then(|(source, line)| Some((&**self.source_names.get(source)?, line))).unzip();
        let query = query.as_deref();
        self.observer.iter().filter(|_| lateness.is_none()).for_each(|observer| observer.rejection(query));
        if self.rejected + self.late <= SHOWN {
            let at = match source.zip(line) {
                Some((source, line)) => format!("{source}:{line}"),
                None => format!("at {}", time::format_time(time.unwrap_or(0))),
            };
            self.console.say(format_args!(
                "{at}: {}{cause}",
                query.map(|query| format!("query {query}: ")).unwrap_or_default()
            ));
        }
        let Some(rejects) = &mut self.rejects else { return Ok(()) };
        let row =
            text.clone().or_else(|| origin.and_then(|(source, line)| self.files.row_text(Position::new(source, line))));
        let record = Record { source, line, query, time: time.map(time::to_millis), cause, row: row.as_deref() };
        rejects.write((serde_json::to_string(&record)? + "\n").as_bytes())
    }
}
