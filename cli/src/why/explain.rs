//! Makes the report on a query, and on those upstream that have starved it.

use anyhow::{Context, Result};
use timely_epl::data::Position;

use super::investigation::Investigation;
use super::recording::{MOST_EVENTS, Recording};
use super::report::{Report, moment};
use super::sighting::Line;
use crate::summary::count;

/// The most queries that one report follows upstream.
const MOST_UPSTREAM: usize = 8;

impl Recording {
    /// Finds what has stopped `query` from matching, in the whole input or where the event at `focus` takes part.
    pub fn explain(&self, query: &str, focus: Option<Position>) -> Result<Report> {
        let mut report = self.explain_upstream(query, focus.map(|at| self.sources.line_at(at)), &mut Vec::new())?;
        if self.is_cut {
            let end = moment(self.until.latest());
            report
                .notes
                .push(format!("only about {MOST_EVENTS} events are held, so this covers the input up to {end}"));
        } else if self.has_later_rows {
            report.notes.push(format!("--until has left out the events after {}", moment(self.until.latest())));
        }
        let focused = report.focus.as_ref().map(|focus| (focus.row.source, focus.row.line));
        for is_late in [true, false] {
            let mut rows = self.bad_rows.iter().filter(|row| row.1.lateness.is_some() == is_late).peekable();
            let of_focus = rows.clone().find(|row| Some(*row.0) == focused);
            if let Some((&line, row)) = of_focus.or(rows.peek().copied()) {
                let (all, fate) =
                    (count(rows.count() as u64, "row", "rows"), if is_late { "left out as late" } else { "rejected" });
                report.notes.push(format!("{all} {fate}, such as {}: {}", self.sources.row(line), row.cause));
            }
        }
        Ok(report)
    }

    fn explain_upstream(&self, query: &str, focus: Option<Line>, explained: &mut Vec<String>) -> Result<Report> {
        explained.push(query.into());
        let focus_time = focus.and_then(|line| self.time_of(line));
        let subject = self.inquiry.subject(query).with_context(|| format!("the program has no query `{query}`"))?;
        let mut investigation = Investigation::new(self, &subject, query, focus, focus_time);
        let writers = investigation.screen()?;
        investigation.find_matches()?;
        investigation.try_the_run_itself();
        investigation.try_deduplications()?;
        investigation.try_batchings()?;
        investigation.try_clauses();
        let mut report = investigation.finish();
        let is_unread = focus_time.is_none() && focus.is_some_and(|line| !self.bad_rows.contains_key(&line));
        if let Some(focus) = report.focus.as_ref().filter(|_| is_unread && explained.len() == 1) {
            report.notes.push(format!("{} is no event of a stream that the query depends on", focus.row));
        }
        for writer in writers {
            if !explained.contains(&writer) && explained.len() <= MOST_UPSTREAM {
                report.upstream.push(self.explain_upstream(&writer, focus, explained)?);
            }
        }
        Ok(report)
    }
}
