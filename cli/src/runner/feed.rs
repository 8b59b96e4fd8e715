//! Feeds sources to one worker's dataflow, never more than a few rounds ahead of its output.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use crossbeam_channel::TryRecvError;
use epl_connectors::{Decoded, Error, Files, Round, Rounds};
use timely::dataflow::{InputHandleVec, ProbeHandle};
use timely_epl::plan::Schedule;
use timely_epl::time::Micros;
use timely_epl::{Events, Progress};

use super::Intake;
use super::governor::Governor;
use super::keeper::{Portion, Receipt};
use super::wiring::News;
use crate::problems::Problem;
use crate::punctuality::Timekeeper;

/// The rounds that each worker may have in the dataflow at once.
const ROUNDS_IN_FLIGHT: usize = 4;
/// Under a priority schedule, the events that a live source may have there, so that an urgent one does not wait in the
/// pipe behind a burst. A round counts as at least `SMALLEST_ROUND`.
const EVENTS_IN_FLIGHT: usize = 1 << 20;
const SMALLEST_ROUND: usize = 64;

/// Input that can be loaded a chunk at a time, by any worker, in order of time.
pub(crate) trait Chunks: Send + Sync {
    fn count(&self) -> usize;
    /// No event of this chunk, or of a later one, ends before this.
    fn least_time(&self, chunk: usize) -> Micros;
    fn load(&self, chunk: usize) -> Result<Decoded, Error>;

    /// Whether an earlier run has read it.
    fn is_spent(&self, _chunk: usize) -> bool {
        false
    }
}

impl Chunks for Files {
    fn count(&self) -> usize {
        self.chunk_count()
    }

    fn least_time(&self, chunk: usize) -> Micros {
        self.least_time(chunk)
    }

    fn load(&self, chunk: usize) -> Result<Decoded, Error> {
        self.load(chunk)
    }

    fn is_spent(&self, chunk: usize) -> bool {
        self.is_spent(chunk)
    }
}

/// The dataflow's inputs for one source.
#[derive(Default)]
pub(super) struct Inlet {
    pub events: InputHandleVec<Progress, Events>,
    pub news: InputHandleVec<Progress, News>,
    /// Whether checkpoints are taken.
    pub sends_receipts: bool,
}

impl Inlet {
    /// Sends a chunk. Its bad rows are reported when progress has passed `at`.
    fn send(&mut self, mut decoded: Decoded, at: Progress, portion: Portion, intake: &mut Intake) {
        intake.add(&decoded);
        let receipt = self.sends_receipts.then(|| News::Receipt(Receipt { portion, intake: intake.part(&decoded) }));
        self.events.send_batch(&mut decoded.events);
        let problems = decoded.bad_rows.into_iter().map(|row| News::Problem(at, Problem::of_row(row)));
        self.news.send_batch(&mut problems.chain(receipt).collect());
    }

    fn advance_to(&mut self, time: Progress) {
        self.events.advance_to(time);
        self.news.advance_to(time);
    }
}

/// The timestamps of the latest rounds, each with its size.
#[derive(Default)]
struct Window {
    rounds: VecDeque<(Progress, usize)>,
    size: usize,
}

impl Window {
    /// Notes a round, and returns the timestamp that the output must reach before it may be sent.
    fn open(&mut self, time: Progress, size: usize, width: usize) -> Option<Progress> {
        self.rounds.push_back((time, size));
        self.size += size;
        let mut oldest = None;
        while let Some((time, size)) = self.rounds.pop_front_if(|_| self.size > width) {
            (oldest, self.size) = (Some(time), self.size - size);
        }
        oldest
    }
}

pub(super) enum Poll {
    Sent,
    Waiting,
    Ended,
}

pub(super) trait Feed {
    fn poll(&mut self, output: &ProbeHandle<Progress>, intake: &mut Intake) -> Result<Poll>;

    /// The timestamp of what it would send next.
    fn time(&self) -> Progress;

    /// In place of `poll`, once the run is to be suspended: it sends what is under way, and ends.
    fn drain(&mut self, _intake: &mut Intake) -> Result<Poll> {
        Ok(Poll::Ended)
    }
}

/// Hands out chunks to whichever worker is free. The processes of a cluster take turns at the chunks.
pub(super) struct Dealer {
    chunks: Arc<dyn Chunks>,
    width: usize,
    processes: usize,
    /// The latest time that the run uses.
    latest_used: Micros,
    governor: Governor,
    state: Mutex<DealerState>,
}

#[derive(Default)]
struct DealerState {
    next: usize,
    latest_event: Option<Micros>,
    window: Window,
}

struct Claim {
    chunk: usize,
    wait_for: Option<Progress>,
}

impl Dealer {
    pub fn new(
        chunks: Arc<dyn Chunks>,
        workers: usize,
        (process, processes): (usize, usize),
        latest_used: Micros,
        governor: Governor,
    ) -> Self {
        let state = Mutex::new(DealerState { next: process, ..DealerState::default() });
        Self { chunks, width: ROUNDS_IN_FLIGHT * workers, processes, latest_used, governor, state }
    }

    /// Takes the next chunk, and moves `inlet` on to it. `latest_event` is that of the chunk just loaded.
    fn claim(&self, latest_event: Option<Micros>, inlet: &mut Inlet) -> Option<Claim> {
        let mut state = self.state.lock().ok()?;
        let chunk =
            (state.next..self.chunks.count()).step_by(self.processes).find(|&chunk| !self.chunks.is_spent(chunk))?;
        (state.next, state.latest_event) = (chunk + self.processes, state.latest_event.max(latest_event));
        // The rows that gave a chunk its least time may turn out to be bad, and must not have moved the clock.
        let watermark = self.chunks.least_time(chunk).min(state.latest_event.map_or(Micros::MIN, |latest| latest + 1));
        let time = Progress { watermark, round: chunk as u64 };
        inlet.advance_to(time);
        Some(Claim { chunk, wait_for: state.window.open(time, 1, self.width) })
    }
}

pub(super) struct ChunkFeed {
    dealer: Arc<Dealer>,
    inlet: Inlet,
    claim: Option<Claim>,
}

impl ChunkFeed {
    pub fn new(dealer: Arc<Dealer>, mut inlet: Inlet) -> Self {
        Self { claim: dealer.claim(None, &mut inlet), dealer, inlet }
    }
}

impl Feed for ChunkFeed {
    fn time(&self) -> Progress {
        *self.inlet.events.time()
    }

    fn poll(&mut self, output: &ProbeHandle<Progress>, intake: &mut Intake) -> Result<Poll> {
        let Some(Claim { chunk, wait_for }) = self.claim else { return Ok(Poll::Ended) };
        if wait_for.is_some_and(|time| output.less_than(&time)) {
            return Ok(Poll::Waiting);
        }
        let decoded = self.dealer.chunks.load(chunk)?;
        let latest_event = decoded.counts.latest;
        self.dealer.governor.note(latest_event);
        let at = Progress { watermark: self.dealer.chunks.least_time(chunk), round: chunk as u64 };
        self.inlet.send(decoded, at, Portion::Chunk(chunk), intake);
        self.claim = self.dealer.claim(latest_event, &mut self.inlet);
        Ok(Poll::Sent)
    }
}

pub(super) struct LiveFeed {
    rounds: Rounds,
    inlet: Inlet,
    window: Window,
    dealer: Arc<Dealer>,
    schedule: Schedule,
    timekeeper: Option<Arc<Timekeeper>>,
    wait_for: Option<Progress>,
    /// That of the source. The inlet's is earlier while the governor holds it.
    watermark: Micros,
}

impl LiveFeed {
    pub fn new(
        rounds: Rounds,
        inlet: Inlet,
        dealer: Arc<Dealer>,
        schedule: Schedule,
        timekeeper: Option<Arc<Timekeeper>>,
    ) -> Self {
        Self {
            rounds,
            inlet,
            window: Window::default(),
            dealer,
            schedule,
            timekeeper,
            wait_for: None,
            watermark: Micros::MIN,
        }
    }

    /// The timestamp that follows the inlet's.
    fn next_time(&self) -> Progress {
        let (now, Dealer { governor, latest_used, .. }) = (self.time(), &*self.dealer);
        let watermark = governor.allow(self.watermark.min(latest_used + 1));
        Progress { watermark: watermark.max(now.watermark), round: now.round + 1 }
    }

    fn receive(&mut self, intake: &mut Intake) -> Result<Poll> {
        match self.rounds.receiver.try_recv() {
            Ok(Round::Rows(decoded, watermark, bookmark)) => {
                let now = *self.inlet.events.time();
                self.timekeeper
                    .iter()
                    .for_each(|keeper| keeper.arrive(watermark.max(decoded.counts.latest.unwrap_or(watermark))));
                let events: usize = decoded.events.iter().map(|events| events.batch.len()).sum();
                intake.add_live_types(&decoded);
                self.dealer.governor.note(decoded.counts.latest);
                self.inlet.send(decoded, now, Portion::Live(*bookmark), intake);
                self.watermark = watermark;
                let next = self.next_time();
                self.inlet.advance_to(next);
                self.wait_for = match self.schedule {
                    Schedule::Arrival => self.window.open(next, 1, self.dealer.width),
                    Schedule::Priority => self.window.open(next, events.max(SMALLEST_ROUND), EVENTS_IN_FLIGHT),
                };
                Ok(Poll::Sent)
            }
            Ok(Round::End(end)) => Ok(end.map(|()| Poll::Ended)?),
            Err(TryRecvError::Empty) => Ok(Poll::Waiting),
            Err(TryRecvError::Disconnected) if self.rounds.is_stopped() => Ok(Poll::Ended),
            Err(TryRecvError::Disconnected) => bail!("internal error: a thread that reads the input has stopped"),
        }
    }
}

impl Feed for LiveFeed {
    fn time(&self) -> Progress {
        *self.inlet.events.time()
    }

    fn poll(&mut self, output: &ProbeHandle<Progress>, intake: &mut Intake) -> Result<Poll> {
        if let Some((timekeeper, next)) =
            self.timekeeper.as_ref().and_then(|keeper| Some((keeper, super::frontier(output)?)))
        {
            timekeeper.forget_before(next.watermark);
        }
        let next = self.next_time();
        if self.time().watermark > self.dealer.latest_used {
            Ok(Poll::Ended)
        } else if next.watermark > self.time().watermark {
            // The governor has let go, as it does for the events of another source.
            self.inlet.advance_to(next);
            Ok(Poll::Sent)
        } else if self.wait_for.is_some_and(|time| output.less_than(&time)) {
            self.rounds.check()?;
            Ok(Poll::Waiting)
        } else {
            self.receive(intake)
        }
    }

    fn drain(&mut self, intake: &mut Intake) -> Result<Poll> {
        self.rounds.stop();
        self.receive(intake)
    }
}
