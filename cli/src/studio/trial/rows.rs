//! Runs the program over the sample, and sends each row with the events behind it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use epl_connectors::Decoded;
use serde::Serialize;
use timely_epl::data::{Batch, Position};
use timely_epl::plan::{Query, QueryId};
use timely_epl::time::Micros;
use timely_epl::{Engine, Notice, Plan, Tally, Value};

use super::{EventId, Message, Trial, event_id, events, shown};
use crate::runner::Intake;
use crate::session::Session;
use crate::summary;

/// The page holds them all.
const MOST_ROWS: usize = 250_000;
const MOST_BYTES: usize = 64 << 20;
const MOST_REJECTED: usize = 1000;
/// A step of the clock takes twice as many events as the one before, while it gives fewer rows than this.
const ROWS_OF_A_STEP: usize = 4096;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Heading {
    name: String,
    is_printed: bool,
    columns: Vec<String>,
}

/// Rows of one query, in order.
#[derive(Default, Serialize)]
pub(super) struct Rows {
    query: QueryId,
    starts: Vec<Micros>,
    ends: Vec<Micros>,
    /// Each row's values, with a line feed between two.
    values: Vec<String>,
    events: Vec<Vec<EventId>>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rejected {
    event: Option<EventId>,
    cause: String,
}

/// What a run has made so far.
struct Harvest<'a> {
    plan: &'a Plan,
    /// The number of rows of each query.
    counts: BTreeMap<QueryId, usize>,
    rejected: BTreeSet<Rejected>,
    tallies: Vec<Tally>,
    /// Why the run cannot go on.
    stop: Option<String>,
}

impl Harvest<'_> {
    fn rows(&self) -> usize {
        self.counts.values().sum()
    }

    fn reject(&mut self, position: Option<Position>, cause: String) {
        if self.rejected.len() < MOST_REJECTED {
            self.rejected.insert(Rejected { event: position.map(event_id), cause });
        }
    }

    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::Rejected(rejection) => {
                let origin = rejection.origin(self.plan).unwrap_or("input");
                self.reject(rejection.position, format!("{origin}: {}", rejection.cause));
            }
            Notice::Stopped(rejection) => self.stop = Some(rejection.cause),
            Notice::Tally(tally) => self.tallies.push(tally),
            Notice::OverRate(_) => {}
        }
    }

    fn stop_for_size(&mut self) {
        let (query, rows) = self.counts.iter().max_by_key(|entry| entry.1).expect("there are rows");
        let (name, rows) = (&self.plan.queries[*query].name, rows);
        self.stop = Some(format!("`{name}` has {rows} rows already, and the page can hold no more"));
    }
}

impl Trial {
    pub(super) fn send_rows(&mut self) -> Result<()> {
        let Session { plan, program: (sources, options), inputs, until, .. } = Session::open(&self.job, &self.console)?;
        self.send(&Message::Remarks(timely_epl::compile_with(sources, &options)?.warnings.remarks()))?;
        let heading = |query: &Query| {
            let columns = query.columns.iter().filter(|field| !field.is_lineage).map(|field| field.name.clone());
            Heading { name: query.name.clone(), is_printed: query.is_printed, columns: columns.collect() }
        };
        self.send(&Message::Queries(plan.named_queries().iter().map(heading).collect()))?;

        let (mut engine, mut intake, mut times) = (Engine::new(plan.clone(), until), Intake::new(&plan), Vec::new());
        let (counts, rejected, tallies, stop) = Default::default();
        let mut harvest = Harvest { plan: &plan, counts, rejected, tallies, stop };
        for decoded in events::load(&inputs.into_sources(&plan)?.0)? {
            intake.add(&decoded);
            let Decoded { events, bad_rows, .. } = decoded;
            bad_rows.into_iter().for_each(|row| harvest.reject(Some(row.position), row.cause));
            for events in events {
                times.extend_from_slice(events.batch.end_times());
                engine.push(&events);
            }
        }
        times.sort_unstable();

        // The clock moves in steps, so that a rule with too many rows is stopped soon, and its first rows are seen.
        let (mut next, mut stride) = (0, 1);
        self.bytes_sent = 0;
        while harvest.stop.is_none() && next < times.len() {
            let before = harvest.rows();
            engine.advance(times[next]);
            self.gather(&mut engine, &mut harvest)?;
            if harvest.stop.is_none() {
                self.send(&Message::Reached(times[next]))?;
            }
            stride =
                if harvest.rows() - before < ROWS_OF_A_STEP { (2 * stride).min(4096) } else { (stride / 2).max(1) };
            next += stride;
        }
        if harvest.stop.is_none() {
            engine.finish();
            self.gather(&mut engine, &mut harvest)?;
        }
        self.send(&Message::Rejected(harvest.rejected.into_iter().collect()))?;
        self.send(&match harvest.stop {
            Some(cause) => Message::Stopped(cause),
            None => Message::Notes(summary::notes(&plan, until, &intake, &harvest.tallies)),
        })
    }

    fn gather(&mut self, engine: &mut Engine, harvest: &mut Harvest<'_>) -> Result<()> {
        engine.take_notices().into_iter().for_each(|notice| harvest.note(notice));
        let mut room = MOST_ROWS.saturating_sub(harvest.rows());
        for matches in engine.take_matches() {
            let mut by_query: BTreeMap<QueryId, Rows> = BTreeMap::new();
            let mut bytes = self.bytes_sent;
            for row in 0..matches.batch.len() {
                let query = matches.query(row);
                if room == 0 || bytes > MOST_BYTES {
                    harvest.stop_for_size();
                    break;
                }
                let rows = by_query.entry(query).or_insert_with(|| Rows { query, ..Rows::default() });
                bytes += self.add_row(rows, &harvest.plan.queries[query], &matches.batch, row);
                *harvest.counts.entry(query).or_default() += 1;
                room -= 1;
            }
            by_query.into_values().try_for_each(|rows| self.send(&Message::Rows(rows)))?;
            if harvest.stop.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Gives about how many bytes the row takes.
    fn add_row(&self, rows: &mut Rows, query: &Query, batch: &Batch, row: usize) -> usize {
        let (mut values, mut events) = (Vec::new(), Vec::new());
        for (field, column) in query.columns.iter().zip(batch.columns()) {
            match column.get(row) {
                Value::List(names) if field.is_lineage => {
                    events.extend(names.iter().filter_map(Value::as_text).flat_map(|name| self.events_called(name)));
                }
                _ if field.is_lineage => {}
                value => values.push(shown(&value)),
            }
        }
        let values = values.join("\n");
        let bytes = values.len() + 8 * events.len();
        rows.starts.push(batch.start_times()[row]);
        rows.ends.push(batch.end_times()[row]);
        rows.values.push(values);
        rows.events.push(events);
        bytes
    }

    /// The events that lineage calls `FILE:LINE`. One file may be given to several streams.
    fn events_called(&self, name: &str) -> impl Iterator<Item = EventId> {
        let place = name.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        self.inputs.iter().enumerate().filter_map(move |(source, input)| {
            let (_, line) = place.filter(|(file, _)| *file == input.path.to_string_lossy())?;
            Some(event_id(Position::new(source, line)))
        })
    }
}
