//! Counts the rows that miss their query's `DEADLINE`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use epl_compiler::Plan;
use epl_compiler::plan::QueryId;
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

/// How the rows of one query have kept to its deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Punctuality {
    /// The rows that were timed.
    pub rows: u64,
    /// Those that took longer than the deadline.
    pub missed: u64,
    /// The longest that any took.
    pub slowest: Duration,
}

/// Times rows by the wall clock: from when the input first reached a row's end time, to when the row is delivered.
/// So the wait for disorder counts, and so does that for the next event, which is what moves the watermark on.
pub struct DeadlineWatch {
    deadlines: Vec<Option<Duration>>,
    /// Rising event times, each with when the input reached it.
    arrivals: VecDeque<(Micros, Instant)>,
    /// For each query.
    pub counts: Vec<Punctuality>,
}

impl DeadlineWatch {
    /// A watch over the queries of `plan` that have a deadline.
    pub fn new(plan: &Plan) -> Self {
        let deadlines = plan.queries.iter().map(|query| Some(Duration::from_micros(query.deadline? as u64))).collect();
        Self { deadlines, arrivals: VecDeque::new(), counts: vec![Punctuality::default(); plan.queries.len()] }
    }

    /// Notes that events came `at` that moment, of which the latest ends at `time`.
    pub fn arrive(&mut self, time: Micros, at: Instant) {
        if self.arrivals.back().is_none_or(|last| last.0 < time) {
            self.arrivals.push_back((time, at));
        }
    }

    /// Notes that a row that ends at `time` was delivered `at` that moment. Returns how long it took, if that was too
    /// long. A row that is later than all the input, as the end of a run can make, is not timed.
    pub fn deliver(&mut self, query: QueryId, time: Micros, at: Instant) -> Option<Duration> {
        let deadline = self.deadlines[query]?;
        let arrival = self.arrivals.get(self.arrivals.partition_point(|arrival| arrival.0 < time))?;
        let (took, counts) = (at.saturating_duration_since(arrival.1), &mut self.counts[query]);
        (counts.rows, counts.slowest) = (counts.rows + 1, counts.slowest.max(took));
        counts.missed += u64::from(took > deadline);
        (took > deadline).then_some(took)
    }

    /// Frees what is known of the times before `time`, all of whose rows have been delivered.
    pub fn forget_before(&mut self, time: Micros) {
        self.arrivals.drain(..self.arrivals.partition_point(|arrival| arrival.0 < time));
    }
}
