//! Runs a plan on timely workers: sources in, rows and problems out.
//!
//! Every worker parses, matches and formats. The first of each process also merges and writes that process's rows,
//! and learns the problems and counts of the whole run. A failure on any worker stops all.

mod feed;
mod intake;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use anyhow::{Error, Result, anyhow};
use epl_compiler::panic_message;
use epl_connectors::{Live, Peers};
use timely::ExchangeData;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concat, Concatenate, Exchange, Inspect, Operator, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle, Scope, StreamVec};
use timely::worker::Worker;
use timely_epl::data::Batch;
use timely_epl::{Notice, Plan, Progress, RunPlan, Tally, Until};

pub(crate) use self::feed::Chunks;
use self::feed::{ChunkFeed, Dealer, Feed, Inlet, LiveFeed, Poll};
pub(crate) use self::intake::Intake;
use crate::cluster::Cluster;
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
    pub cluster: Option<Cluster>,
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
    /// The number of workers in each process.
    workers: usize,
    cluster: Option<Cluster>,
    dealer: Arc<Dealer>,
    /// Each is taken by the worker that reads it.
    live: Vec<Mutex<Option<Live>>>,
    sinks: Option<Mutex<Sinks>>,
    problems: Mutex<Problems>,
    tallies: Mutex<Vec<Tally>>,
    intake: Mutex<Intake>,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
    threads: Mutex<Vec<Thread>>,
}

/// After a panic the run is being abandoned, so what a lock guards no longer matters.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Run {
    pub fn execute(self) -> Result<Outcome> {
        let share = self.cluster.as_ref().map_or((0, 1), |cluster| (cluster.index(), cluster.count()));
        let shared = Arc::new(Shared {
            dealer: Arc::new(Dealer::new(self.chunks, self.workers, share, self.until.latest())),
            workers: self.workers,
            cluster: self.cluster,
            intake: Mutex::new(Intake::new(&self.plan)),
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
        let for_workers = shared.clone();
        let work = move |worker: &mut Worker| for_workers.run_guarded(worker);
        let ends = if let Some(cluster) = &shared.cluster {
            let for_links = Arc::downgrade(&shared);
            cluster.execute(self.workers, work, move |failure| {
                for_links.upgrade().into_iter().for_each(|shared| shared.fail(anyhow!("{failure}")))
            })?
        } else {
            let config =
                if self.workers == 1 { timely::Config::thread() } else { timely::Config::process(self.workers) };
            timely::execute(config, work).map_err(Error::msg)?.join()
        };
        if let Some(failure) = lock(&shared.failure).take() {
            return Err(failure);
        }
        ends.into_iter().collect::<Result<(), _>>().map_err(Error::msg)?;
        shared.sinks.iter().try_for_each(|sinks| lock(sinks).finish())?;
        let intake = lock(&shared.intake).clone();
        let shared = Arc::into_inner(shared).expect("the workers have ended");
        let tallies = std::mem::take(&mut *lock(&shared.tallies));
        Ok(Outcome { intake, tallies, problems: shared.problems.into_inner().unwrap_or_else(PoisonError::into_inner) })
    }
}

impl Shared {
    /// Stops every worker. Left alone, timely would have the others wait for ever for the one that failed.
    fn fail(&self, failure: Error) {
        let cause = format!("{:#}", lock(&self.failure).get_or_insert(failure));
        // Peers are told first. Once the workers have stopped, timely would tell them that all went well.
        self.cluster.iter().for_each(|cluster| cluster.abort(&cause));
        self.has_failed.store(true, Ordering::SeqCst);
        lock(&self.threads).iter().for_each(Thread::unpark);
    }

    fn run_guarded(self: &Arc<Self>, worker: &mut Worker) {
        lock(&self.threads).push(thread::current());
        // The feeds outlive a failure until it is known to all: a closed input would look like the end of the data.
        let mut feeds = Vec::new();
        match catch_unwind(AssertUnwindSafe(|| self.run(worker, &mut feeds))) {
            Ok(Ok(())) => {}
            Ok(Err(failure)) => self.fail(failure),
            Err(panic) => {
                self.fail(anyhow!("internal error: worker {} panicked: {}", worker.index(), panic_message(&*panic)))
            }
        }
        worker.installed_dataflows().into_iter().for_each(|dataflow| worker.drop_dataflow(dataflow));
    }

    fn run(self: &Arc<Self>, worker: &mut Worker, feeds: &mut Vec<Box<dyn Feed>>) -> Result<()> {
        let mut inlets: Vec<Inlet> = (0..=self.live.len()).map(|_| Inlet::default()).collect();
        let (mut intake, mut report) = (Intake::new(&self.plan), InputHandleVec::new());
        let output = worker.dataflow(|scope| self.render(scope, &mut inlets, &mut report));
        let mut report = Some(report);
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
                match feeds[index].poll(&output, &mut intake)? {
                    Poll::Waiting => continue,
                    Poll::Sent => {}
                    Poll::Ended => drop(feeds.remove(index)),
                }
                is_idle = false;
            }
            if let Some(mut report) = report.take_if(|_| feeds.is_empty()) {
                report.send(intake.clone());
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
    fn render(
        self: &Arc<Self>,
        scope: Scope<'_, Progress>,
        inlets: &mut [Inlet],
        report: &mut InputHandleVec<Progress, Intake>,
    ) -> ProbeHandle<Progress> {
        let (events, bad_rows): (Vec<_>, Vec<_>) =
            inlets.iter_mut().map(|inlet| (inlet.events.to_stream(scope), inlet.problems.to_stream(scope))).unzip();
        let outputs = scope.concatenate(events).run_plan(&self.plan, self.until);
        let first_worker = scope.index() - scope.index() % self.workers;
        let (probe, shared) = (ProbeHandle::new(), self.clone());
        if let Some(formats) = self.sinks.as_ref().map(|sinks| lock(sinks).formats()) {
            let lines = outputs.matches.map(move |matches| formats.format(matches));
            let write = move |batch: &Batch| {
                if let Some(sinks) = shared.sinks.as_ref().filter(|_| !shared.has_failed.load(Ordering::SeqCst)) {
                    lock(sinks).write(batch).unwrap_or_else(|failure| shared.fail(failure));
                }
            };
            outputs.merger.merge_on(first_worker, lines).inspect(write).probe_with(&probe);
        } else {
            outputs.matches.probe_with(&probe);
        }

        let shared = self.clone();
        self.to_each_process(report.to_stream(scope)).map(move |intake| lock(&shared.intake).absorb(intake));
        let shared = self.clone();
        let rejections = self.to_each_process(outputs.notices).flat_map(move |notice| match notice {
            Notice::Rejected(rejection) => {
                Some((Progress { watermark: rejection.time, round: u64::MAX }, Problem::Query(rejection)))
            }
            Notice::Tally(tally) => {
                lock(&shared.tallies).push(tally);
                None
            }
        });
        let (shared, is_first) = (self.clone(), scope.index() == first_worker);
        self.to_each_process(scope.concatenate(bad_rows)).concat(rejections).sink(
            Pipeline,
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

    /// Sends every item to the first worker of each process.
    fn to_each_process<'s, D: ExchangeData + Clone>(
        &self,
        items: StreamVec<'s, Progress, D>,
    ) -> StreamVec<'s, Progress, D> {
        let firsts = (0..items.scope().peers() as u64).step_by(self.workers);
        let copies = items.flat_map(move |item| firsts.clone().zip(std::iter::repeat(item)));
        copies.exchange(|copy| copy.0).map(|copy| copy.1)
    }
}
