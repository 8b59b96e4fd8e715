//! Runs a plan on the calling thread, with no dataflow.

use std::sync::{Arc, OnceLock};

use epl_compiler::Plan;
use epl_compiler::time::Micros;

use crate::data::Position;
use crate::kernel::BEGINNING;
use crate::notice::Notice;
use crate::snapshot::{Began, Label, RestoreError, Resume, Share, Snapshot, labels};
use crate::stage::{Clock, Events, Matches, Outbox, Packet, Stage, Until, Usable, Worker};

const ONLY_WORKER: Worker = Worker { index: 0, peers: 1 };

/// The stages of a plan, driven by hand over column batches. [`Matcher`](crate::Matcher) wraps it for other types.
pub struct Engine {
    plan: Arc<Plan>,
    until: Until,
    stages: Vec<Stage>,
    clock: Clock,
    watermark: Micros,
    has_finished: bool,
    outbox: Outbox,
    began: Began,
    labels: OnceLock<Arc<[Label]>>,
}

impl Engine {
    /// An engine that has seen no events.
    pub fn new(plan: Arc<Plan>, until: Until) -> Self {
        let stages = (0..plan.stages.len()).map(|index| Stage::new(plan.clone(), index, ONLY_WORKER)).collect();
        Self::of_stages(plan, until, stages)
    }

    fn of_stages(plan: Arc<Plan>, until: Until, stages: Vec<Stage>) -> Self {
        let (has_finished, outbox, began, labels) = Default::default();
        Self {
            plan,
            until,
            stages,
            clock: Clock::new(until),
            watermark: BEGINNING,
            has_finished,
            outbox,
            began,
            labels,
        }
    }

    /// A measure of what its nodes have done, which is the same in every run. Looking at one candidate counts as one.
    pub fn work(&self) -> u64 {
        self.stages.iter().map(Stage::work).sum()
    }

    /// Whether it has passed the limit on state or been told to stop, so that rows are missing.
    pub fn has_stopped(&self) -> bool {
        self.stages.iter().any(Stage::has_stopped)
    }

    /// Takes events, in any order. Those behind the watermark are rejected.
    pub fn push(&mut self, events: &Events) {
        let watermark = if self.has_finished { -BEGINNING } else { self.watermark };
        let usable = Usable { resumed_at: Micros::MIN, watermark, latest: self.until.latest() };
        let seen = events.admit(&self.plan, ONLY_WORKER, usable, &mut self.outbox);
        seen.into_iter().for_each(|seen| self.clock.observe(seen));
        self.deliver();
    }

    /// Promises that no event that ends before `watermark` is still to come, and makes the rows that this settles.
    pub fn advance(&mut self, watermark: Micros) {
        self.run_while(Some(watermark), |_| true);
    }

    /// Ends the input. The clock goes on to where it stops, and every later event is rejected.
    pub fn finish(&mut self) {
        self.run_while(None, |_| true);
    }

    /// As [`advance`](Self::advance), or with no watermark as [`finish`](Self::finish). If that is much work, `go_on`
    /// is called now and then, and may take the rows so far. Once it returns false, the engine stops for good.
    pub fn run_while(&mut self, watermark: Option<Micros>, mut go_on: impl FnMut(&mut Self) -> bool) {
        if self.has_finished {
            return;
        }
        self.has_finished = watermark.is_none();
        self.watermark = self.watermark.max(watermark.unwrap_or(BEGINNING));
        if let Some(reading) = self.clock.read(watermark.map(|_| self.watermark)) {
            for index in 0..self.stages.len() {
                while self.stages[index].run(reading, &mut self.outbox) < reading.horizon {
                    if !go_on(self) {
                        self.stages.iter_mut().for_each(Stage::stop);
                    }
                }
                self.deliver();
            }
        }
        if self.has_finished {
            self.stages.iter_mut().for_each(|stage| stage.finish(&mut self.outbox));
        }
    }

    fn deliver(&mut self) {
        let mut packets = std::mem::take(&mut self.outbox.packets);
        for Packet { feed, events, .. } in packets.drain(..) {
            self.stages[self.plan.nodes[self.plan.feeds[feed].node].stage].receive(feed, events, &mut self.outbox);
        }
        self.outbox.packets = packets;
        if self.has_stopped() {
            self.stages.iter_mut().for_each(Stage::stop);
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

    /// The engine's state, without the rows and notices that have not been taken. There is none once a query has
    /// passed the limit on state, which [`Notice::Stopped`] tells of.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let counts = self.stages.iter().flat_map(Stage::save_counts).collect();
        let labels = self.labels.get_or_init(|| labels(&self.plan, &self.began).into()).clone();
        Some(Snapshot::new(labels, Share { counts, ..self.share()? }))
    }

    fn share(&self) -> Option<Share> {
        let records = self.stages.iter().flat_map(|stage| stage.save(&self.clock)).collect();
        let share = Share { clock: Some(self.clock.save(self.watermark)), records, ..Share::default() };
        Some(share).filter(|_| !self.has_stopped())
    }

    /// An engine that goes on from a snapshot, which may be of a dataflow with any number of workers.
    pub fn resume(resume: &Resume, until: Until) -> Result<Self, RestoreError> {
        if !resume.unordered.is_empty() {
            return Err(RestoreError::OfTypedDataflow);
        }
        let stages = (0..resume.plan.stages.len()).map(|index| Stage::restore(resume, index, ONLY_WORKER));
        Ok(Self {
            clock: Clock::restore(until, resume.clock),
            watermark: resume.clock.watermark,
            began: resume.began.clone(),
            ..Self::of_stages(resume.plan.clone(), until, stages.collect::<Result<_, _>>()?)
        })
    }

    /// The greatest position among the input events that are waiting.
    pub(crate) fn last_position(&self) -> Option<Position> {
        self.stages.iter().filter_map(Stage::last_position).max()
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
        postcard::to_stdvec(&self.share()).expect("a state is plain data")
    }

    pub(crate) fn load(plan: Arc<Plan>, saved: &[u8]) -> Self {
        let Some(share) = postcard::from_bytes(saved).expect("`save` made these bytes") else {
            let mut engine = Self::new(plan, Until::LastEvent);
            engine.stages.iter_mut().for_each(Stage::stop);
            return engine;
        };
        let engine = Resume::of_same_plan(&plan, share).and_then(|resume| Self::resume(&resume, Until::LastEvent).ok());
        engine.expect("`save` made these bytes")
    }
}
