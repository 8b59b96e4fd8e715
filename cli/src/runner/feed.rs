//! Feeds sources to one worker's dataflow, never more than a few rounds ahead of its output.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, TryRecvError};
use epl_connectors::{Decoded, Error, Files, Round};
use timely::dataflow::{InputHandleVec, ProbeHandle};
use timely_epl::time::Micros;
use timely_epl::{Events, Progress};

use super::Intake;
use crate::problems::Problem;

/// The rounds that each worker may have in the dataflow at once.
const ROUNDS_IN_FLIGHT: usize = 4;

/// Input that can be loaded a chunk at a time, by any worker, in order of time.
pub(crate) trait Chunks: Send + Sync {
    fn count(&self) -> usize;
    /// No event of this chunk, or of a later one, ends before this.
    fn least_time(&self, chunk: usize) -> Micros;
    fn load(&self, chunk: usize) -> Result<Decoded, Error>;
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
}

/// The dataflow's inputs for one source.
#[derive(Default)]
pub(super) struct Inlet {
    pub events: InputHandleVec<Progress, Events>,
    pub problems: InputHandleVec<Progress, (Progress, Problem)>,
}

impl Inlet {
    /// Sends a chunk. Its bad rows are reported when progress has passed `at`.
    fn send(&mut self, mut decoded: Decoded, at: Progress) {
        self.events.send_batch(&mut decoded.events);
        self.problems.send_batch(&mut decoded.bad_rows.into_iter().map(|row| (at, Problem::Input(row))).collect());
    }

    fn advance_to(&mut self, time: Progress) {
        self.events.advance_to(time);
        self.problems.advance_to(time);
    }
}

/// The timestamps of the latest rounds.
#[derive(Default)]
struct Window(VecDeque<Progress>);

impl Window {
    /// Notes a round, and returns the timestamp that the output must reach before it may be sent.
    fn open(&mut self, time: Progress, width: usize) -> Option<Progress> {
        self.0.push_back(time);
        if self.0.len() > width { self.0.pop_front() } else { None }
    }
}

pub(super) enum Poll {
    Sent,
    Waiting,
    Ended,
}

pub(super) trait Feed {
    fn poll(&mut self, output: &ProbeHandle<Progress>, intake: &mut Intake) -> Result<Poll>;
}

/// Hands out chunks to whichever worker is free. The processes of a cluster take turns at the chunks.
pub(super) struct Dealer {
    chunks: Arc<dyn Chunks>,
    width: usize,
    processes: usize,
    /// The latest time that the run uses.
    latest_used: Micros,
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
    ) -> Self {
        let state = Mutex::new(DealerState { next: process, ..DealerState::default() });
        Self { chunks, width: ROUNDS_IN_FLIGHT * workers, processes, latest_used, state }
    }

    /// Takes the next chunk, and moves `inlet` on to it. `latest_event` is that of the chunk just loaded.
    fn claim(&self, latest_event: Option<Micros>, inlet: &mut Inlet) -> Option<Claim> {
        let mut state = self.state.lock().ok()?;
        let chunk = Some(state.next).filter(|&chunk| chunk < self.chunks.count())?;
        (state.next, state.latest_event) = (chunk + self.processes, state.latest_event.max(latest_event));
        // The rows that gave a chunk its least time may turn out to be bad, and must not have moved the clock.
        let watermark = self.chunks.least_time(chunk).min(state.latest_event.map_or(Micros::MIN, |latest| latest + 1));
        let time = Progress { watermark, round: chunk as u64 };
        inlet.advance_to(time);
        Some(Claim { chunk, wait_for: state.window.open(time, self.width) })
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
    fn poll(&mut self, output: &ProbeHandle<Progress>, intake: &mut Intake) -> Result<Poll> {
        let Some(Claim { chunk, wait_for }) = self.claim else { return Ok(Poll::Ended) };
        if wait_for.is_some_and(|time| output.less_than(&time)) {
            return Ok(Poll::Waiting);
        }
        let decoded = self.dealer.chunks.load(chunk)?;
        intake.add(&decoded);
        let latest_event = decoded.counts.latest;
        self.inlet.send(decoded, Progress { watermark: self.dealer.chunks.least_time(chunk), round: chunk as u64 });
        self.claim = self.dealer.claim(latest_event, &mut self.inlet);
        Ok(Poll::Sent)
    }
}

pub(super) struct LiveFeed {
    rounds: Receiver<Round>,
    inlet: Inlet,
    window: Window,
    width: usize,
    wait_for: Option<Progress>,
    /// The source is left once its watermark is past this.
    latest_used: Micros,
}

impl LiveFeed {
    pub fn new(rounds: Receiver<Round>, inlet: Inlet, dealer: &Dealer) -> Self {
        Self {
            rounds,
            inlet,
            window: Window::default(),
            width: dealer.width,
            wait_for: None,
            latest_used: dealer.latest_used,
        }
    }
}

impl Feed for LiveFeed {
    fn poll(&mut self, output: &ProbeHandle<Progress>, intake: &mut Intake) -> Result<Poll> {
        let now = *self.inlet.events.time();
        if now.watermark > self.latest_used {
            return Ok(Poll::Ended);
        } else if self.wait_for.is_some_and(|time| output.less_than(&time)) {
            return Ok(Poll::Waiting);
        }
        match self.rounds.try_recv() {
            Ok(Round::Rows(decoded, watermark)) => {
                intake.add(&decoded);
                intake.add_live_types(&decoded);
                self.inlet.send(decoded, now);
                let next = Progress { watermark, round: now.round + 1 };
                self.inlet.advance_to(next);
                self.wait_for = self.window.open(next, self.width);
                Ok(Poll::Sent)
            }
            Ok(Round::End(end)) => Ok(end.map(|()| Poll::Ended)?),
            Err(TryRecvError::Empty) => Ok(Poll::Waiting),
            Err(TryRecvError::Disconnected) => bail!("internal error: a thread that reads the input has stopped"),
        }
    }
}
