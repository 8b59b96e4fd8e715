//! The recent past of one key, which can be run again.
//!
//! It is a list of segments. Each has the engine's state at its start, and what the engine gave during it. A change
//! in the past restores the segment that it falls in, and runs on until the state at the start of a segment is what it
//! was before. A segment holds about as many events as its state is large, so saving states costs a constant for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use epl_compiler::plan::{QueryId, StreamId};
use epl_compiler::time::Micros;
use epl_compiler::{Plan, Value};
use serde::{Deserialize, Serialize};

use super::{Change, events};
use crate::engine::Engine;
use crate::notice::{Failure, Notice};
use crate::stage::Until;

/// The fewest events and rows that fill a segment.
const SHORTEST_SEGMENT: usize = 32;
/// The bytes of state that earn a segment one more.
const STATE_PER_ITEM: usize = 64;

/// Something that an engine gave.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Outcome {
    Row { query: QueryId, times: (Micros, Micros), values: Vec<Value> },
    Failure(Failure),
}

/// The change in the count of each outcome. They are held as bytes, which unlike values have an order.
#[derive(Default)]
pub(super) struct Corrections(BTreeMap<Vec<u8>, isize>);

impl Corrections {
    fn add(&mut self, outcome: Vec<u8>, diff: isize) {
        *self.0.entry(outcome).or_default() += diff;
    }

    pub fn into_outcomes(self) -> Vec<(Outcome, isize)> {
        let decode =
            |(bytes, diff): (Vec<u8>, isize)| (postcard::from_bytes(&bytes).expect("it was encoded here"), diff);
        self.0.into_iter().filter(|correction| correction.1 != 0).map(decode).collect()
    }
}

struct Segment {
    start: Micros,
    state: Vec<u8>,
    outcomes: Vec<Vec<u8>>,
    events: usize,
}

impl Segment {
    fn new(start: Micros, engine: &Engine) -> Self {
        Self { start, state: engine.save(), outcomes: Vec::new(), events: 0 }
    }

    /// How many more events it should take.
    fn room(&self) -> usize {
        SHORTEST_SEGMENT.max(self.state.len() / STATE_PER_ITEM).saturating_sub(self.events + self.outcomes.len())
    }
}

pub(super) struct History {
    /// The engine that has run all the events before `reached`.
    head: Engine,
    reached: Micros,
    past: Past,
}

struct Past {
    plan: Arc<Plan>,
    /// Each with its count in place of a diff.
    events: BTreeMap<(Micros, u64, u64), Change>,
    /// In order, and never empty.
    segments: Vec<Segment>,
}

impl History {
    /// `is_part` says that the plan does not depend on the run's first event, which this key may not have.
    pub fn new(plan: &Arc<Plan>, is_part: bool) -> Self {
        let mut head = Engine::new(plan.clone(), Until::LastEvent);
        if is_part {
            head.begin();
        }
        let past =
            Past { plan: plan.clone(), events: BTreeMap::new(), segments: vec![Segment::new(Micros::MIN, &head)] };
        Self { head, reached: Micros::MIN, past }
    }

    /// Applies `changes`, and moves the clock on to `until`, which is after all of them.
    pub fn revise(&mut self, changes: Vec<Change>, until: Micros, corrections: &mut Corrections) {
        let behind = changes.iter().map(|change| change.order.0).filter(|&time| time < self.reached);
        let changed = behind.clone().min().zip(behind.max());
        for change in changes {
            let (order, diff) = (change.order, change.diff);
            let event = self.past.events.entry(order).or_insert(Change { diff: 0, key: Vec::new(), ..change });
            event.diff += diff;
            if event.diff == 0 {
                self.past.events.remove(&order);
            }
        }
        changed.into_iter().for_each(|changed| self.run_again(changed, corrections));
        self.past.run(&mut self.head, self.reached, until, corrections);
        self.reached = until;
    }

    fn run_again(&mut self, (first, last): (Micros, Micros), corrections: &mut Corrections) {
        let from = self.past.segments.partition_point(|segment| segment.start <= first) - 1;
        let mut engine = Engine::load(self.past.plan.clone(), &self.past.segments[from].state);
        let mut stale = self.past.segments.split_off(from).into_iter().peekable();
        while let Some(old) = stale.next() {
            let new = Segment::new(old.start, &engine);
            if old.start > last && new.state == old.state {
                return self.past.segments.extend([old].into_iter().chain(stale));
            }
            old.outcomes.into_iter().for_each(|outcome| corrections.add(outcome, -1));
            self.past.segments.push(new);
            self.past.run(&mut engine, old.start, stale.peek().map_or(self.reached, |next| next.start), corrections);
        }
        self.head = engine;
    }

    /// Forgets what no change at `watermark` or later can need.
    pub fn forget_before(&mut self, watermark: Micros) {
        let Past { events, segments, .. } = &mut self.past;
        if self.reached <= watermark {
            *segments = vec![Segment::new(self.reached, &self.head)];
        }
        segments.drain(..segments.partition_point(|segment| segment.start <= watermark).saturating_sub(1));
        while let Some(entry) = events.first_entry().filter(|entry| entry.key().0 < segments[0].start) {
            entry.remove();
        }
    }

    /// When the clock next matters to it, or else the time since which it has had nothing to do.
    pub fn next_work(&self) -> Result<Micros, Micros> {
        self.head.next_work().ok_or(self.reached)
    }
}

impl Past {
    /// Runs the events from `from` up to `to` through an engine that is at `from`, adding to the last segment.
    fn run(&mut self, engine: &mut Engine, mut from: Micros, to: Micros, corrections: &mut Corrections) {
        while from < to {
            if self.segments.last().is_none_or(|segment| segment.room() == 0) {
                self.segments.push(Segment::new(from, engine));
            }
            let segment = self.segments.last_mut().expect("there is one");
            let between = |to| self.events.range((from, 0, 0)..(to, 0, 0)).map(|event| event.1);
            let end = between(to).nth(segment.room()).map_or(to, |event| event.order.0 + 1);
            let (mut by_stream, mut previous) = (BTreeMap::<Option<StreamId>, Vec<_>>::new(), None);
            // An event that has been taken back more often than it was added is not there.
            for event in between(end).flat_map(|event| (0..event.diff).map(move |_| event)) {
                let time = event.order.0;
                let position = previous.filter(|&(before, _)| before == time).map_or(0, |(_, position)| position + 1);
                by_stream.entry(event.stream).or_default().push((time, position, &event.values[..]));
                (previous, segment.events) = (Some((time, position)), segment.events + 1);
            }
            for (stream, rows) in by_stream {
                engine.push(&events(stream.map(|id| (id, &self.plan.streams[id])), &rows));
            }
            engine.advance(end);
            for outcome in take_outcomes(engine, &self.plan) {
                let bytes = postcard::to_stdvec(&outcome).expect("an outcome is plain data");
                segment.outcomes.push(bytes.clone());
                corrections.add(bytes, 1);
            }
            from = end;
        }
    }
}

fn take_outcomes(engine: &mut Engine, plan: &Plan) -> Vec<Outcome> {
    let mut outcomes: Vec<_> = Notice::failures(engine.take_notices(), plan).map(Outcome::Failure).collect();
    for matches in engine.take_matches() {
        outcomes.extend((0..matches.batch.len()).map(|row| {
            let (query, batch) = (matches.query(row), &matches.batch);
            let values = batch.columns().iter().map(|column| column.get(row)).collect();
            Outcome::Row { query, times: (batch.start_times()[row], batch.end_times()[row]), values }
        }));
    }
    outcomes
}
