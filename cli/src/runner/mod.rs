//! Runs a plan on timely workers: sources in, rows and problems out.
//!
//! Every worker parses, matches and formats. Worker 0 also merges and writes. A failure on any worker stops all.

mod feed;
mod intake;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use anyhow::{Error, Result, anyhow};
use epl_compiler::panic_message;
use epl_connectors::{JsonLines, Live};
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concat, Concatenate, Inspect, Operator, Probe};
use timely::dataflow::{ProbeHandle, Scope};
use timely::worker::Worker;
use timely_epl::data::Batch;
use timely_epl::{Notice, Plan, Progress, RunPlan, Tally, Until};

pub(crate) use self::feed::Chunks;
use self::feed::{ChunkFeed, Dealer, Feed, Inlet, LiveFeed, Poll};
pub(crate) use self::intake::Intake;
use crate::problems::{Problem, Problems};
use crate::sinks::Sinks;

pub(crate) struct Run {
    pub plan: Arc<Plan>,
    pub workers: usize,
    pub until: Until,
    pub chunks: Arc<dyn Chunks>,
    pub live: Vec<Live>,
    /// If there are none, rows are built and dropped.
    pub sinks: Option<Sinks>,
    pub problems: Problems,
}

pub(crate) struct Outcome {
    pub intake: Intake,
    pub tallies: Vec<Tally>,
    pub problems: Problems,
}

/// What the workers of a run share.
struct Shared {
    plan: Arc<Plan>,
    until: Until,
    dealer: Arc<Dealer>,
    /// Each is taken by the worker that reads it.
    live: Vec<Mutex<Option<Live>>>,
    sinks: Option<Mutex<Sinks>>,
    problems: Mutex<Problems>,
    tallies: Mutex<Vec<Tally>>,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
    threads: Mutex<Vec<Thread>>,
}

/// After a panic the run is being abandoned, so what a lock guards no longer matters.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Run {
    pub fn execute(self) -> Result<Outcome> {
        let shared = Arc::new(Shared {
            dealer: Arc::new(Dealer::new(self.chunks, self.workers, self.until.latest())),
            plan: self.plan,
            until: self.until,
            live: self.live.into_iter().map(|live| Mutex::new(Some(live))).collect(),
            sinks: self.sinks.map(Mutex::new),
            problems: Mutex::new(self.problems),
            tallies: Mutex::default(),
            has_failed: AtomicBool::new(false),
            failure: Mutex::default(),
            threads: Mutex::default(),
        });
        let config = if self.workers == 1 { timely::Config::thread() } else { timely::Config::process(self.workers) };
        let for_workers = shared.clone();
        let intakes =
            timely::execute(config, move |worker| for_workers.run_guarded(worker)).map_err(Error::msg)?.join();
        if let Some(failure) = lock(&shared.failure).take() {
            return Err(failure);
        }
        let mut intake = Intake::new(&shared.plan);
        intakes.into_iter().try_for_each(|more| more.map(|more| intake.absorb(more))).map_err(Error::msg)?;
        let shared = Arc::into_inner(shared).expect("the workers have ended");
        let tallies = std::mem::take(&mut *lock(&shared.tallies));
        Ok(Outcome { intake, tallies, problems: shared.problems.into_inner().unwrap_or_else(PoisonError::into_inner) })
    }
}

impl Shared {
    /// Stops every worker. Left alone, timely would have the others wait for ever for the one that failed.
    fn fail(&self, failure: Error) {
        lock(&self.failure).get_or_insert(failure);
        self.has_failed.store(true, Ordering::SeqCst);
        lock(&self.threads).iter().for_each(Thread::unpark);
    }

    fn run_guarded(self: &Arc<Self>, worker: &mut Worker) -> Intake {
        lock(&self.threads).push(thread::current());
        // The feeds outlive a failure until it is known to all: a closed input would look like the end of the data.
        let (mut intake, mut feeds) = (Intake::new(&self.plan), Vec::new());
        match catch_unwind(AssertUnwindSafe(|| self.run(worker, &mut feeds, &mut intake))) {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => self.fail(failure),
            Err(panic) => {
                self.fail(anyhow!("internal error: worker {} panicked: {}", worker.index(), panic_message(&*panic)))
            }
        }
        worker.installed_dataflows().into_iter().for_each(|dataflow| worker.drop_dataflow(dataflow));
        intake
    }

    fn run(self: &Arc<Self>, worker: &mut Worker, feeds: &mut Vec<Box<dyn Feed>>, intake: &mut Intake) -> Result<()> {
        let mut inlets: Vec<Inlet> = (0..=self.live.len()).map(|_| Inlet::default()).collect();
        let output = worker.dataflow(|scope| self.render(scope, &mut inlets));
        for (index, inlet) in inlets.into_iter().enumerate() {
            match self.live.get(index) {
                None => feeds.push(Box::new(ChunkFeed::new(self.dealer.clone(), inlet))),
                Some(live) if index % worker.peers() == worker.index() => {
                    let (live, thread) = (lock(live).take().expect("one worker reads it"), thread::current());
                    let rounds = live.start(worker.peers(), move || thread.unpark());
                    feeds.push(Box::new(LiveFeed::new(rounds, inlet, &self.dealer)));
                }
                Some(_) => {}
            }
        }
        while worker.has_dataflows() && !self.has_failed.load(Ordering::SeqCst) {
            let mut is_idle = true;
            for index in (0..feeds.len()).rev() {
                match feeds[index].poll(&output, intake)? {
                    Poll::Waiting => continue,
                    Poll::Sent => {}
                    Poll::Ended => drop(feeds.remove(index)),
                }
                is_idle = false;
            }
            if is_idle {
                worker.step_or_park(None)
            } else {
                worker.step()
            };
        }
        Ok(())
    }

    /// Builds the dataflow. The probe shows how far everything has been written.
    fn render(self: &Arc<Self>, scope: Scope<'_, Progress>, inlets: &mut [Inlet]) -> ProbeHandle<Progress> {
        let (events, bad_rows): (Vec<_>, Vec<_>) =
            inlets.iter_mut().map(|inlet| (inlet.events.to_stream(scope), inlet.problems.to_stream(scope))).unzip();
        let outputs = scope.concatenate(events).run_plan(&self.plan, self.until);
        let (probe, shared) = (ProbeHandle::new(), self.clone());
        if self.sinks.is_some() {
            let format = JsonLines::new(&self.plan);
            let lines = outputs.matches.map(move |matches| Sinks::format(&format, matches));
            let write = move |batch: &Batch| {
                if let Some(sinks) = shared.sinks.as_ref().filter(|_| !shared.has_failed.load(Ordering::SeqCst)) {
                    lock(sinks).write(batch).unwrap_or_else(|failure| shared.fail(failure));
                }
            };
            outputs.merger.merge(lines).inspect(write).probe_with(&probe);
        } else {
            outputs.matches.probe_with(&probe);
        }

        let shared = self.clone();
        let rejections = outputs.notices.flat_map(move |notice| match notice {
            Notice::Rejected(rejection) => {
                Some((Progress { watermark: rejection.time, round: u64::MAX }, Problem::Query(rejection)))
            }
            Notice::Tally(tally) => {
                lock(&shared.tallies).push(tally);
                None
            }
        });
        let (shared, is_first) = (self.clone(), scope.index() == 0);
        scope.concatenate(bad_rows).concat(rejections).sink(
            Exchange::new(|_| 0),
            "EplProblems",
            move |(input, frontier)| {
                if is_first {
                    let mut problems = lock(&shared.problems);
                    input.for_each(|_, batch: &mut Vec<_>| {
                        batch.drain(..).for_each(|(at, problem)| problems.add(at, problem))
                    });
                    problems
                        .release(frontier.frontier().first().copied())
                        .unwrap_or_else(|failure| shared.fail(failure));
                }
            },
        );
        probe
    }
}
