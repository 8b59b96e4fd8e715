//! Rows that were not used: counts them, names the first few, and keeps all in the rejects file.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use epl_connectors::{BadRow, Files};
use serde::{Deserialize, Serialize};
use timely_epl::data::Position;
use timely_epl::time::{self, Micros};
use timely_epl::{Plan, Progress, Rejection};

use crate::sinks::Sink;
use crate::{Console, Status};

/// How many are named on standard error.
const SHOWN: u64 = 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Problem {
    /// A source could not use a row.
    Input(BadRow),
    /// A query could not.
    Query(Rejection),
}

impl Problem {
    fn order(&self) -> (Option<Position>, Option<&Rejection>) {
        match self {
            Problem::Input(row) => (Some(row.position), None),
            Problem::Query(rejection) => (None, Some(rejection)),
        }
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

pub(crate) struct Problems {
    plan: Arc<Plan>,
    source_names: Vec<String>,
    files: Arc<Files>,
    rejects: Option<Sink>,
    console: Console,
    /// Problems wait until progress has passed them, so that they come in the same order at any number of workers.
    waiting: BTreeMap<Progress, Vec<Problem>>,
    pub rejected: u64,
    pub late: u64,
    /// The lateness that would have saved every late row.
    pub needed_lateness: Micros,
}

impl Problems {
    pub fn new(
        plan: Arc<Plan>,
        source_names: Vec<String>,
        files: Arc<Files>,
        rejects: Option<Sink>,
        console: Console,
    ) -> Self {
        Self {
            plan,
            source_names,
            files,
            rejects,
            console,
            waiting: BTreeMap::new(),
            rejected: 0,
            late: 0,
            needed_lateness: 0,
        }
    }

    pub fn status(&self) -> Status {
        if self.rejected + self.late > 0 { Status::RowsRejected } else { Status::Success }
    }

    /// Whether some were neither named nor kept.
    pub fn has_unshown(&self) -> bool {
        self.rejected + self.late > SHOWN && self.rejects.is_none()
    }

    pub fn add(&mut self, at: Progress, problem: Problem) {
        self.waiting.entry(at).or_default().push(problem);
    }

    /// Reports the problems that are before `frontier`, or all if there is none.
    pub fn release(&mut self, frontier: Option<Progress>) -> Result<()> {
        while let Some(entry) =
            self.waiting.first_entry().filter(|entry| frontier.is_none_or(|frontier| *entry.key() < frontier))
        {
            let mut problems = entry.remove();
            problems.sort_by(|a, b| a.order().cmp(&b.order()));
            // An event that goes to every worker, or to two aliases, fails the same way in each.
            problems.dedup_by(|a, b| a.order() == b.order());
            problems.iter().try_for_each(|problem| self.report(problem))?;
        }
        self.rejects.iter_mut().try_for_each(Sink::flush)
    }

    fn report(&mut self, problem: &Problem) -> Result<()> {
        let (position, cause, rejection) = match problem {
            Problem::Input(row) => (Some(row.position), &row.cause, None),
            Problem::Query(rejection) => (rejection.position, &rejection.cause, Some(rejection)),
        };
        match problem {
            Problem::Input(BadRow { lateness: Some(lateness), .. }) => {
                (self.late, self.needed_lateness) = (self.late + 1, self.needed_lateness.max(*lateness));
            }
            _ => self.rejected += 1,
        }
        let source = position.map(|position| self.source_names[position.source()].as_str());
        let query = rejection.and_then(|rejection| rejection.origin(&self.plan));
        if self.rejected + self.late <= SHOWN {
            let at = match source.zip(position) {
                Some((source, position)) => format!("{source}:{}", position.line()),
                None => format!("at {}", time::format_time(rejection.map_or(0, |rejection| rejection.time))),
            };
            self.console.say(format_args!(
                "{at}: {}{cause}",
                query.map(|query| format!("query {query}: ")).unwrap_or_default()
            ));
        }
        let Some(rejects) = &mut self.rejects else { return Ok(()) };
        let row = match problem {
            Problem::Input(row) => Some(row.text.clone()),
            Problem::Query(_) => position.and_then(|position| self.files.row_text(position)),
        };
        let (line, time) = (position.map(Position::line), rejection.map(|rejection| time::to_millis(rejection.time)));
        let record = serde_json::to_string(&Record { source, line, query, time, cause, row: row.as_deref() })?;
        rejects.write((record + "\n").as_bytes())
    }
}
