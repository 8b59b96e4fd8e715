//! What `--why` has found, as data and as text.

use std::fmt::{self, Display, Formatter};

use epl_compiler::relax::Clause;
use serde::Serialize;
use timely_epl::time::{self, Micros};

use crate::summary::{count, option_text};

#[derive(Serialize)]
pub(crate) struct Report {
    pub query: String,
    pub rows: u64,
    pub aliases: Vec<Funnel>,
    /// The conditions that need more than one event.
    pub conditions: Vec<Tested>,
    /// The nearest first.
    pub causes: Vec<Cause>,
    pub focus: Option<Focus>,
    pub notes: Vec<String>,
    /// On the queries that should have fed an alias which got no event.
    pub upstream: Vec<Report>,
}

#[derive(Serialize)]
pub(crate) struct Funnel {
    pub alias: String,
    pub stream: String,
    pub events: u64,
    /// Each sees the events that have passed those before it.
    pub steps: Vec<Step>,
}

impl Funnel {
    pub fn passed(&self) -> u64 {
        self.steps.last().map_or(self.events, |step| step.passed)
    }
}

#[derive(Serialize)]
pub(crate) struct Step {
    pub clause: Clause,
    pub passed: u64,
    /// If it has stopped every event, the first of them and its values.
    pub example: Option<String>,
}

/// A condition, and what it made of the combinations of events that nothing else has stopped.
#[derive(Serialize)]
pub(crate) struct Tested {
    pub clause: Clause,
    pub passed: u64,
    pub stopped: u64,
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Condition,
    Within,
    Negation,
    Tie,
    Batchmode,
    Lateness,
    Throttle,
    Clock,
    Order,
    Count,
    Operator,
    Window,
    Duplicates,
    Error,
}

#[derive(Serialize)]
pub(crate) struct Cause {
    pub kind: Kind,
    pub title: String,
    pub clause: Option<Clause>,
    pub stopped: u64,
    /// Whether the search for its misses was cut short.
    pub is_partial: bool,
    /// Whether it has only kept apart what hardly belongs together, such as the events of two keys.
    pub is_remote: bool,
    /// The nearest first.
    pub misses: Vec<Miss>,
}

#[derive(Serialize)]
pub(crate) struct Miss {
    pub start: Micros,
    pub end: Micros,
    pub events: Vec<Party>,
    pub reason: String,
    pub cure: Option<String>,
}

/// The event of one alias, or its list.
#[derive(Serialize)]
pub(crate) struct Party {
    pub alias: String,
    /// The input rows behind it. A tick has none.
    pub rows: Vec<InputRow>,
    /// How many more there are.
    pub more: usize,
    pub start: Micros,
    pub end: Micros,
    pub is_culprit: bool,
}

#[derive(Serialize)]
pub(crate) struct InputRow {
    pub source: usize,
    pub name: String,
    pub line: u64,
}

#[derive(Serialize)]
pub(crate) struct Focus {
    pub row: InputRow,
    /// How many of the query's rows it is in.
    pub rows: u64,
    pub verdicts: Vec<Admission>,
}

/// Whether an alias takes the event in focus.
#[derive(Serialize)]
pub(crate) struct Admission {
    pub alias: String,
    pub text: String,
    /// The condition that it has failed.
    pub clause: Option<Clause>,
}

/// A time as people write it: a date, unless the times of the input count from zero.
pub(crate) fn moment(time: Micros) -> String {
    match time {
        0 => "0s".into(),
        _ if time.abs() >= 365 * time::DAY => time::format_time(time),
        _ if time % time::MINUTE == 0 => option_text(time),
        _ => format!("{}s", time as f64 / time::SECOND as f64),
    }
}

/// The start and the end of an event, or just one time if they are the same.
pub(crate) fn period(start: Micros, end: Micros) -> String {
    if start == end { moment(end) } else { format!("{}..{}", moment(start), moment(end)) }
}

/// Some input rows, of which `more` are not given.
pub(super) fn rows_text(rows: &[InputRow], more: usize) -> String {
    const SHOWN: usize = 5;
    let name = |(at, row): (usize, &InputRow)| match at.checked_sub(1).map(|before| rows[before].source) {
        Some(source) if source == row.source => row.line.to_string(),
        _ => row.to_string(),
    };
    let shown = rows.iter().take(SHOWN).enumerate().map(name).collect::<Vec<_>>().join(", ");
    match rows.len().saturating_sub(SHOWN) + more {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

impl Display for InputRow {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.line)
    }
}

impl Display for Miss {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = self.events.iter().map(|party| party.alias.chars().count()).max().unwrap_or(0);
        writeln!(f, "  - {}", self.reason)?;
        for Party { alias, rows, more, start, end, .. } in &self.events {
            let rows = if rows.is_empty() { String::new() } else { rows_text(rows, *more) + " " };
            writeln!(f, "      {alias:width$}  {rows}at {}", period(*start, *end))?;
        }
        if self.events.is_empty() {
            writeln!(f, "      at {}", period(self.start, self.end))?;
        }
        Ok(())
    }
}

impl Cause {
    fn heading(&self) -> String {
        let place =
            self.clause.as_ref().map(|clause| format!(" ({}:{})", clause.file, clause.line)).unwrap_or_default();
        let least = if self.is_partial { "at least " } else { "" };
        format!("{}{place} stopped {least}{}", self.title, count(self.stopped, "match", "matches"))
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_all = self.stopped as usize <= self.misses.len() && !self.is_partial;
        writeln!(f, "{}{}", self.heading(), if is_all { ":" } else { ", such as:" })?;
        let next_cures = self.misses.iter().skip(1).map(|miss| &miss.cure).chain([&None]);
        for (miss, next_cure) in self.misses.iter().zip(next_cures) {
            write!(f, "{miss}")?;
            miss.cure
                .iter()
                .filter(|_| miss.cure != *next_cure)
                .try_for_each(|cure| writeln!(f, "    cure: {cure}"))?;
        }
        Ok(())
    }
}

impl Report {
    fn write_counts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let numbers =
            self.aliases.iter().map(|funnel| funnel.events).chain(self.conditions.iter().map(|test| test.passed));
        let width = numbers.max().unwrap_or(0).to_string().len();
        for Funnel { alias, stream, events, steps } in &self.aliases {
            let role = if alias == stream { String::new() } else { format!(" for {alias}") };
            writeln!(f, "  {events:width$} {} of `{stream}`{role}", if *events == 1 { "event" } else { "events" })?;
            for Step { clause, passed, example } in steps {
                let example = example.as_ref().map(|example| format!("  ({example})")).unwrap_or_default();
                writeln!(f, "  {passed:width$}   passed {}{example}", clause.text)?;
            }
        }
        self.conditions.iter().try_for_each(|Tested { clause, passed, stopped, is_partial }| {
            let (least, all) = (
                if *is_partial { "at least " } else { "" },
                count(passed + stopped, "would-be match", "would-be matches"),
            );
            writeln!(f, "  {passed:width$} of {least}{all} passed {}", clause.text)
        })
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.query, count(self.rows, "row", "rows"))?;
        self.write_counts(f)?;
        if let Some(Focus { row, rows, verdicts }) = &self.focus {
            writeln!(f, "\n{row} is in {}", count(*rows, "row", "rows"))?;
            verdicts.iter().try_for_each(|verdict| writeln!(f, "  as {}, {}", verdict.alias, verdict.text))?;
        }
        let (remote, near): (Vec<_>, Vec<_>) = self.causes.iter().partition(|cause| cause.is_remote);
        near.iter().try_for_each(|cause| write!(f, "\n{cause}"))?;
        if !remote.is_empty() {
            writeln!(f, "\nfurther from a match:")?;
            remote.iter().try_for_each(|cause| writeln!(f, "  {}", cause.heading()))?;
        }
        if self.causes.is_empty() {
            writeln!(f, "\nno near miss was found: relaxing one clause at a time gave no further match")?;
        }
        if !self.notes.is_empty() {
            writeln!(f, "\nnote: {}", self.notes.join("\nnote: "))?;
        }
        self.upstream.iter().try_for_each(|report| write!(f, "\nupstream, {report}"))
    }
}
