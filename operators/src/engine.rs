//! Runs a plan on the calling thread, with no dataflow.

use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use crate::kernel::BEGINNING;
use crate::notice::Notice;
use crate::stage::{Clock, Events, Matches, Outbox, Stage, StageSnapshot, Until, Worker};

const ONLY_WORKER: Worker = Worker { index: 0, peers: 1 };

/// The stages of a plan, driven by hand over column batches. [`Matcher`](crate::Matcher) wraps it for other types.
pub struct Engine {
    plan: Arc<Plan>,
    until: Until,
    stages: Vec<Stage>,
    clock: Clock,
    watermark: Micros,
    outbox: Outbox,
}

/// The state of an [`Engine`], which serde can store.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// The text of the plan that the state belongs to.
    plan: String,
    state: State,
}

#[derive(Serialize, Deserialize)]
struct State {
    until: Until,
    clock: Clock,
    watermark: Micros,
    stages: Vec<StageSnapshot>,
}

/// Why a [`Snapshot`] could not be restored.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    /// It was taken with another plan.
    #[error("the snapshot belongs to a different program")]
    OtherPlan,
    /// Its contents do not decode.
    #[error("the snapshot is damaged: {0}")]
    Damaged(String),
}

impl Engine {
    /// An engine that has seen no events.
    pub fn new(plan: Arc<Plan>, until: Until) -> Self {
        let stages = (0..plan.stages.len()).map(|index| Stage::new(plan.clone(), index, ONLY_WORKER)).collect();
        Self { plan, until, stages, clock: Clock::new(until), watermark: BEGINNING, outbox: Outbox::default() }
    }

    /// Takes events, in any order. Those behind the watermark are rejected.
    pub fn push(&mut self, events: &Events) {
        let seen = events.admit(&self.plan, ONLY_WORKER, (self.watermark, self.until.latest()), &mut self.outbox);
        seen.into_iter().for_each(|seen| self.clock.observe(seen));
        self.deliver();
    }

    /// Promises that no event that ends before `watermark` is still to come, and makes the rows that this settles.
    pub fn advance(&mut self, watermark: Micros) {
        self.watermark = self.watermark.max(watermark);
        self.run(Some(self.watermark));
    }

    /// Ends the input. The clock goes on to where it stops, and every later event is rejected.
    pub fn finish(&mut self) {
        self.run(None);
        self.watermark = -BEGINNING;
        std::mem::take(&mut self.stages).iter_mut().for_each(|stage| stage.finish(&mut self.outbox));
    }

    fn run(&mut self, watermark: Option<Micros>) {
        let Some(reading) = self.clock.read(watermark) else { return };
        for index in 0..self.stages.len() {
            while self.stages[index].run(reading, &mut self.outbox) < reading.horizon {}
            self.deliver();
        }
    }

    fn deliver(&mut self) {
        for packet in self.outbox.packets.drain(..) {
            self.stages[self.plan.nodes[self.plan.feeds[packet.feed].node].stage].receive(packet.feed, packet.events);
        }
    }

    /// The rows made since the last call.
    pub fn take_matches(&mut self) -> Vec<Matches> {
        std::mem::take(&mut self.outbox.matches)
    }

    /// The notices given since the last call.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.outbox.take_notices()
    }

    /// The engine's state, without the rows and notices that have not been taken.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot { plan: self.plan.to_string(), state: self.state() }
    }

    fn state(&self) -> State {
        let stages = self.stages.iter().map(Stage::snapshot).collect();
        State { until: self.until, clock: self.clock.clone(), watermark: self.watermark, stages }
    }

    /// An engine that goes on as the one that `snapshot` was taken of would have.
    pub fn restore(plan: Arc<Plan>, snapshot: Snapshot) -> Result<Self, RestoreError> {
        if snapshot.plan != plan.to_string() {
            return Err(RestoreError::OtherPlan);
        }
        Self::from_state(plan, snapshot.state).map_err(|error| RestoreError::Damaged(error.to_string()))
    }

    fn from_state(plan: Arc<Plan>, state: State) -> postcard::Result<Self> {
        let mut engine = Self { clock: state.clock, watermark: state.watermark, ..Self::new(plan, state.until) };
        engine.stages.truncate(state.stages.len());
        engine.stages.iter_mut().zip(state.stages).try_for_each(|(stage, saved)| stage.restore(saved))?;
        Ok(engine)
    }
}

/// What revisable matching needs, to run many engines and to run each again.
#[cfg(feature = "differential")]
impl Engine {
    /// Starts the clock with no event, so that the state does not record which was the first.
    pub(crate) fn begin(&mut self) {
        self.clock.observe(crate::stage::Seen { first: BEGINNING, last: BEGINNING });
    }

    pub(crate) fn next_work(&self) -> Option<Micros> {
        self.stages.iter().filter_map(Stage::next_work).min()
    }

    /// The state, as bytes. Two engines with the same bytes go on alike.
    pub(crate) fn save(&self) -> Vec<u8> {
        postcard::to_stdvec(&self.state()).expect("a state is plain data")
    }

    pub(crate) fn load(plan: Arc<Plan>, saved: &[u8]) -> Self {
        postcard::from_bytes(saved).and_then(|state| Self::from_state(plan, state)).expect("`save` made these bytes")
    }
}
