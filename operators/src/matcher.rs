//! Patterns for programs that have no dataflow.

use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::time::{Micros, format_duration};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::data::Position;
use crate::engine::Engine;
use crate::notice::{Failure, Notice};
use crate::rows::{Decoder, Encoder, Error, Reading, Router, Target};
use crate::snapshot::{RestoreError, Resume, Snapshot};
use crate::stage::{Events, Matches, Until};

/// Runs a plan on the calling thread: send events, advance the clock, take rows.
///
/// Times are microseconds. Events of one time are in the order in which they were sent. Rows and failures are kept
/// until they are taken, so compile with [`Options::only`](crate::Options::only) if some queries are not wanted.
/// [`Engine`] does the same for column batches.
///
/// ```
/// use timely_epl::time::SECOND;
/// use timely_epl::{Matcher, Row, Until};
///
/// let program = timely_epl::compile(
///     "CREATE QUERY stuck SELECT a.job FROM started a, done b PATTERN a;!b WHERE a.job = b.job WITHIN 10 sec",
/// )?;
/// let mut matcher = Matcher::new(&program.plan, Until::LastEvent);
/// matcher.send("started", 0, &Row::default().with("job", "backup"))?;
/// matcher.advance(11 * SECOND);
/// assert_eq!(matcher.take::<(String,)>("stuck")?, [("backup".to_owned(),)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Matcher {
    plan: Arc<Plan>,
    engine: Engine,
    encoder: Encoder,
    sent: u64,
    watermark: Micros,
    /// The rows of each query that have not been taken.
    rows: Vec<Vec<Matches>>,
    failures: Vec<Failure>,
}

impl Matcher {
    /// A matcher that has seen no events. `until` is where [`Matcher::finish`] stops the clock.
    pub fn new(plan: &Arc<Plan>, until: Until) -> Self {
        Self {
            plan: plan.clone(),
            engine: Engine::new(plan.clone(), until),
            encoder: Encoder::new(Router::by_variant(plan, Reading::default())),
            sent: 0,
            watermark: Micros::MIN,
            rows: vec![Vec::new(); plan.queries.len()],
            failures: Vec::new(),
        }
    }

    /// A matcher that goes on from a snapshot.
    pub fn resume(resume: &Resume, until: Until) -> Result<Self, RestoreError> {
        let engine = Engine::resume(resume, until)?;
        let sent = engine.last_position().map_or(0, Position::bits);
        Ok(Self { engine, sent, watermark: resume.watermark(), ..Self::new(&resume.plan, until) })
    }

    /// Its state, with every event that has been sent, and without the rows and failures that have not been taken.
    /// There is none once a query has passed the limit on state, which a failure tells of.
    pub fn snapshot(&mut self) -> Option<Snapshot> {
        self.run(self.watermark, |_| {});
        self.engine.snapshot()
    }

    /// Takes an event of `stream`, or an update of a table. It fails if it is late, or does not fit the stream.
    pub fn send(&mut self, stream: &str, time: Micros, event: &impl Serialize) -> Result<(), Error> {
        let stream = Target::stream(&self.plan, stream)?;
        if self.watermark == Micros::MAX {
            return Err(Error::new("the input has ended"));
        } else if time < self.watermark {
            let behind = format_duration(self.watermark.saturating_sub(time));
            return Err(Error::new(format_args!("the event is {behind} behind the clock")));
        }
        self.sent += 1;
        self.encoder.push_to(Some(stream), event, time, self.sent)
    }

    /// Promises that no event before `watermark` is still to come, and makes the rows that end before it.
    pub fn advance(&mut self, watermark: Micros) {
        self.run(watermark, |engine| engine.advance(watermark));
    }

    /// Ends the input, and makes the rows up to where the clock stops.
    pub fn finish(&mut self) {
        self.run(Micros::MAX, Engine::finish);
    }

    fn run(&mut self, watermark: Micros, action: impl FnOnce(&mut Engine)) {
        self.encoder.take().for_each(|(stream, batch)| self.engine.push(&Events::new(stream, batch)));
        self.watermark = self.watermark.max(watermark);
        action(&mut self.engine);
        let by_query = self.engine.take_matches().into_iter().flat_map(|matches| matches.split_by(|query| query));
        by_query.for_each(|(query, matches)| self.rows[query].push(matches));
        self.failures.extend(Notice::failures(self.engine.take_notices(), &self.plan));
    }

    /// The rows of `query` since the last call, in order. It fails if `R` does not fit the query. A single row that
    /// does not fit, such as one with a null where `R` has no `Option`, becomes a failure.
    pub fn take<R: DeserializeOwned>(&mut self, query: &str) -> Result<Vec<R>, Error> {
        let decoder = Decoder::new::<R>(&self.plan, query)?;
        let matches = std::mem::take(&mut self.rows[decoder.query]);
        let rows = matches.iter().flat_map(|matches| decoder.rows(matches));
        Ok(rows.filter_map(|row| row.map_err(|failure| self.failures.push(failure)).ok()).map(|row| row.1).collect())
    }

    /// The events and rows that were dropped since the last call.
    pub fn take_failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.failures)
    }
}
