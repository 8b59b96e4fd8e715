//! Runs a plan on timely workers: sources in, rows and problems out.
//!
//! Every worker parses, matches and formats. The first of each process also merges and writes that process's rows,
//! and learns the problems and counts of the whole run. A failure on any worker stops all.

mod control;
mod feed;
mod governor;
mod intake;
mod keeper;
mod observer;
mod wiring;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use epl_compiler::panic_message;
pub(crate) use epl_connectors::lock;
use epl_connectors::{Live, Peers};
use timely::dataflow::{InputHandleVec, ProbeHandle};
use timely::worker::Worker;
use timely_epl::{Plan, Progress, Request, Resume, Tally, Until};

use self::control::{Control, Winding};
pub(crate) use self::feed::Chunks;
use self::feed::{ChunkFeed, Dealer, Feed, Inlet, LiveFeed, Poll};
use self::governor::Governor;
pub(crate) use self::intake::{Intake, SavedIntake};
pub(crate) use self::keeper::{Keeper, Outset};
pub(crate) use self::observer::Observer;
use crate::checkpoint::Signals;
use crate::cluster::Cluster;
use crate::problems::Problems;
use crate::punctuality::Timekeeper;
use crate::sinks::{Formats, Sinks};

pub(crate) struct Run {
    pub plan: Arc<Plan>,
    pub workers: usize,
    pub until: Until,
    pub chunks: Arc<dyn Chunks>,
    pub live: Vec<Live>,
    /// If there are none, rows are built and dropped.
    pub formats: Option<Arc<Formats>>,
    pub sinks: Option<Sinks>,
    /// Whether process 0 writes the rows of all.
    pub has_one_writer: bool,
    pub problems: Problems,
    pub cluster: Option<Cluster>,
    /// What earlier runs have read, and the state that they have left.
    pub intake: Intake,
    pub resume: Option<Resume>,
    /// If checkpoints are taken, every process has signals, and process 0 has the keeper.
    pub signals: Option<Arc<Signals>>,
    pub keeper: Option<Keeper>,
    pub timekeeper: Option<Arc<Timekeeper>>,
    pub observer: Option<Arc<dyn Observer>>,
}

pub(crate) struct Outcome {
    pub intake: Intake,
    pub tallies: Vec<Tally>,
    pub problems: Problems,
    /// Whether a signal stopped it before the end of its input.
    pub is_suspended: bool,
}

/// The failure of a run that one of its queries is to blame for.
#[derive(Debug)]
pub(crate) struct QueryStopped(String);

impl std::fmt::Display for QueryStopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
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
    /// One for each worker, so that it is freed when the last has started.
    resumes: Mutex<Vec<Arc<Resume>>>,
    formats: Option<Arc<Formats>>,
    sinks: Option<Mutex<Sinks>>,
    has_one_writer: bool,
    signals: Option<Arc<Signals>>,
    keeper: Option<Mutex<Keeper>>,
    timekeeper: Option<Arc<Timekeeper>>,
    observer: Option<Arc<dyn Observer>>,
    /// The checks of rates that have been heard from.
    over_rate: Mutex<std::collections::BTreeSet<usize>>,
    is_winding_down: AtomicBool,
    winding: Mutex<Winding>,
    is_suspended: AtomicBool,
    suspended_at: Mutex<Option<Progress>>,
    problems: Mutex<Problems>,
    tallies: Mutex<Vec<Tally>>,
    intake: Mutex<Intake>,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>>,
    threads: Arc<Mutex<Vec<Thread>>>,
}

fn frontier(probe: &ProbeHandle<Progress>) -> Option<Progress> {
    probe.with_frontier(|frontier| frontier.first().copied())
}

impl Run {
    /// A run of one process that only reads `chunks`, and writes no rows.
    pub fn new(plan: Arc<Plan>, (workers, until): (usize, Until), chunks: Arc<dyn Chunks>, problems: Problems) -> Self {
        let (live, formats, sinks, has_one_writer, cluster, resume, signals, keeper, timekeeper) = Default::default();
        let intake = Intake::new(&plan);
        Self {
            plan,
            workers,
            until,
            chunks,
            live,
            formats,
            sinks,
            has_one_writer,
            problems,
            cluster,
            intake,
            resume,
            signals,
            keeper,
            timekeeper,
            observer: None,
        }
    }

    pub fn execute(mut self) -> Result<Outcome> {
        self.problems.observer = self.observer.clone();
        let share = self.cluster.as_ref().map_or((0, 1), |cluster| (cluster.index(), cluster.count()));
        let governor = Governor::new(&self.plan, self.problems.console.clone());
        governor.note(self.resume.as_ref().map(Resume::watermark));
        governor.note(self.intake.counts.latest);
        governor.note(self.chunks.count().checked_sub(1).map(|last| self.chunks.least_time(last)));
        let shared = Arc::new(Shared {
            dealer: Arc::new(Dealer::new(self.chunks, self.workers, share, self.until.latest(), governor)),
            workers: self.workers,
            cluster: self.cluster,
            intake: Mutex::new(self.intake),
            plan: self.plan,
            until: self.until,
            live: self.live.into_iter().map(|live| Mutex::new(Some(live))).collect(),
            resumes: Mutex::new(self.resume.map(Arc::new).map_or(Vec::new(), |resume| vec![resume; self.workers])),
            formats: self.formats,
            sinks: self.sinks.map(Mutex::new),
            has_one_writer: self.has_one_writer,
            signals: self.signals,
            keeper: self.keeper.map(Mutex::new),
            timekeeper: self.timekeeper,
            observer: self.observer,
            over_rate: Mutex::default(),
            is_winding_down: AtomicBool::new(false),
            winding: Mutex::default(),
            is_suspended: AtomicBool::new(false),
            suspended_at: Mutex::default(),
            problems: Mutex::new(self.problems),
            tallies: Mutex::default(),
            has_failed: AtomicBool::new(false),
            failure: Mutex::default(),
            threads: Arc::default(),
        });
        if let Some(signals) = &shared.signals {
            let threads = shared.threads.clone();
            signals.begin_run(move || lock(&threads).iter().for_each(Thread::unpark));
        }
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
        let is_suspended = shared.is_suspended.load(Ordering::SeqCst);
        if let Some(sinks) = &shared.sinks {
            let (mut sinks, mut problems) = (lock(sinks), lock(&shared.problems));
            (!is_suspended).then(|| sinks.stop_clock(shared.until, lock(&shared.intake).counts.latest)).transpose()?;
            sinks.finish(!is_suspended)?;
            (!is_suspended).then(|| problems.finish()).transpose()?;
            shared.keeper.iter().try_for_each(|keeper| lock(keeper).finish(&mut sinks, &problems))?;
        }
        let intake = lock(&shared.intake).clone();
        let shared = Arc::into_inner(shared).expect("the workers have ended");
        let tallies = std::mem::take(&mut *lock(&shared.tallies));
        let problems = shared.problems.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(Outcome { intake, tallies, problems, is_suspended })
    }
}

impl Shared {
    /// Stops every worker. Left alone, timely would have the others wait for ever for the one that failed.
    fn fail(&self, failure: Error) {
        let cause = format!("{:#}", lock(&self.failure).get_or_insert(failure));
        // Peers are told first. Once the workers have stopped, timely would tell them that all went well.
        self.cluster.iter().for_each(|cluster| cluster.abort(&cause));
        self.has_failed.store(true, Ordering::SeqCst);
        self.wake_all();
    }

    fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::SeqCst)
    }

    fn wake_all(&self) {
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
        let inlet = |_| Inlet { sends_receipts: self.signals.is_some(), ..Inlet::default() };
        let mut inlets: Vec<Inlet> = (0..=self.live.len()).map(inlet).collect();
        let (mut intake, mut report) = (Intake::new(&self.plan), InputHandleVec::new());
        let mut control = self.signals.as_ref().map(|_| Control::new());
        let output = worker.dataflow(|scope| self.render(scope, &mut inlets, &mut report, control.as_mut()))?;
        let (mut report, mut control) = (Some(report), control.filter(|_| worker.index().is_multiple_of(self.workers)));
        for (index, inlet) in inlets.into_iter().enumerate() {
            match self.live.get(index) {
                None => feeds.push(Box::new(ChunkFeed::new(self.dealer.clone(), inlet))),
                Some(live) if index % worker.peers() == worker.index() => {
                    let (live, thread) = (lock(live).take().expect("one worker reads it"), thread::current());
                    let rounds = live.start(worker.peers(), move || thread.unpark());
                    feeds.push(Box::new(LiveFeed::new(
                        rounds,
                        inlet,
                        self.dealer.clone(),
                        self.plan.schedule,
                        self.timekeeper.clone(),
                    )));
                }
                Some(_) => {}
            }
        }
        let mut has_wound_down = false;
        while worker.has_dataflows() && !self.has_failed() {
            let mut patience = control.as_mut().map(|control| self.tend(control, &output)).transpose()?.flatten();
            let is_suspended = self.is_suspended.load(Ordering::SeqCst);
            let (is_winding_down, mut ended) = (self.is_winding_down(), 0);
            for index in (0..feeds.len()).rev() {
                let (feed, drains) = (&mut feeds[index], is_suspended || is_winding_down);
                match if drains { feed.drain(&mut intake)? } else { feed.poll(&output, &mut intake)? } {
                    Poll::Waiting => continue,
                    Poll::Sent => {}
                    // Its input stays open, since closing that would stop the clock as the end of the data does.
                    Poll::Ended if is_winding_down && !is_suspended => {
                        ended += 1;
                        continue;
                    }
                    Poll::Ended => drop(feeds.remove(index)),
                }
                patience = Some(Duration::ZERO);
            }
            if is_winding_down && ended == feeds.len() && !std::mem::replace(&mut has_wound_down, true) {
                let mut winding = lock(&self.winding);
                winding.least = feeds.iter().map(|feed| feed.time()).chain(winding.least).min();
                winding.workers += 1;
                self.wake_all();
            }
            if let Some(mut report) = report.take_if(|_| feeds.is_empty()) {
                report.send(intake.clone());
                patience = Some(Duration::ZERO);
            }
            (worker.index() == 0).then(|| self.advance_sinks(&output)).transpose()?;
            worker.step_or_park(patience);
        }
        control.as_mut().map_or(Ok(()), |control| self.tend(control, &output).map(drop))
    }

    fn is_asked_to_suspend(&self) -> bool {
        self.signals.as_ref().is_some_and(|signals| signals.ask_to_suspend())
    }

    /// A cluster does not wind down: the other processes have had no signal, and their sources may be quiet.
    fn is_winding_down(&self) -> bool {
        if self.cluster.is_none() && self.is_asked_to_suspend() && !self.is_winding_down.swap(true, Ordering::SeqCst) {
            self.wake_all();
        }
        self.is_winding_down.load(Ordering::SeqCst)
    }

    /// Sees to signals and checkpoints. Returns how long the worker may rest before it must do so again.
    fn tend(&self, control: &mut Control, output: &ProbeHandle<Progress>) -> Result<Option<Duration>> {
        let Winding { workers, least } = *lock(&self.winding);
        let has_wound_down = workers == self.workers && control.now() >= least;
        let suspends = has_wound_down || (self.cluster.is_some() && self.is_asked_to_suspend());
        let has_acted = (suspends && control.send(Request::Suspend)) | control.follow();
        let mut patience = has_acted.then_some(Duration::ZERO);
        // What a worker that has failed leaves behind looks like the end of its input, and must not be saved.
        let Some((keeper, sinks)) = self.keeper.as_ref().zip(self.sinks.as_ref()).filter(|_| !self.has_failed()) else {
            return Ok(patience);
        };
        lock(keeper).check_written(false)?;
        if lock(keeper).is_ready(frontier(output)) {
            lock(keeper).write(&mut lock(sinks), &lock(&self.problems))?;
            self.report_problems(frontier(output));
        }
        let mut keeper = lock(keeper);
        if let Some((now, wait)) = control.now().and_then(|now| Some((now, keeper.time_to_next(now)?))) {
            if wait.is_zero() && control.send(Request::Snapshot) {
                keeper.begin(now);
            }
            patience = patience.or(Some(wait));
        }
        Ok(patience)
    }
}
