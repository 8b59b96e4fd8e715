//! Runs one plan after another, each from the checkpoint that the last one left.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use crossbeam_channel::{Receiver, bounded};
use epl_connectors::SourceSpec;
use timely_epl::time::{self, SECOND};
use timely_epl::{Limit, Plan, Resume};

use super::ServeArgs;
use super::backlog::Backlog;
use super::posts::{self, PostSource, Posts};
use super::programs::{Programs, check_name};
use super::service::{Candidate, Deployed, Order, Refusal, Service, Turnover};
use super::watch::{Discard, Watch, Watcher};
use crate::args::{Destinations, Job};
use crate::checkpoint::{Checkpoints, Fitting, Signals, Unfit, check_resets};
use crate::cluster::ClusterArgs;
use crate::runner::{QueryStopped, Run, lock};
use crate::session::read_program;
use crate::shared_writer::SharedWriter;
use crate::start::{connect, set_up};
use crate::status::with_status;
use crate::summary::count;
use crate::{Console, UsageError};

const CHECKPOINTS: &str = "checkpoints";
/// The outputs that take the rows that no `--output` does. Those of queries with a deadline have one to themselves, so
/// that they do not wait for the others.
const NOWHERE: [&str; 2] = ["subscribers only", "subscribers only, at once"];
/// The least time between the start of a run and rebuilding it unasked.
const REGROUPING_GAP: Duration = Duration::from_secs(10);

pub(super) struct Supervisor {
    pub service: Arc<Service>,
    orders: Receiver<Order>,
    destinations: Destinations,
    /// Standard output, for each run in turn.
    stdout: SharedWriter<Box<dyn Write + Send>>,
    folder: PathBuf,
    every: Option<Duration>,
    /// There is none while a query's failure has stopped them all.
    next: Option<Run>,
}

/// Deploys the files on the command line. Returns the names of those that differ from what was deployed.
fn add_files(programs: &mut Programs, job: &Job) -> Result<Vec<String>> {
    let (mut names, mut changed) = (BTreeSet::new(), Vec::new());
    for path in &job.programs {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        check_name(&name).with_context(|| path.display().to_string())?;
        ensure!(names.insert(name.clone()), UsageError(format!("two of the files would both be the program `{name}`")));
        let text = read_program(path, job.limits().get(Limit::ProgramSize))?.text;
        if programs.text(&name) != Some(&text) {
            programs.set(&name, Some(text));
            changed.push(name);
        }
    }
    Ok(changed)
}

fn say_start(first: &Candidate, destinations: &Destinations, console: &Console) {
    if !first.warnings.is_empty() {
        console.say(format_args!("{}\n", first.warnings));
    }
    let plan = &first.opened.plan;
    let named = destinations.outputs.iter().filter_map(|output| output.0.as_ref());
    for name in named.filter(|name| plan.query(name).is_none()) {
        console.say(format_args!("note: --output names the query `{name}`, which is not deployed"));
    }
    let programs = count(first.programs.all().len() as u64, "program", "programs");
    console.say(format_args!("{programs}, with {}", count(plan.named_queries().len() as u64, "query", "queries")));
}

/// `given`, with an output for the rows that would otherwise be printed.
fn with_every_query(given: &Destinations, plan: &Plan) -> Destinations {
    let (mut destinations, [usual, urgent]) = (given.clone(), NOWHERE);
    let has_output = |query: Option<&String>| given.outputs.iter().any(|output| output.0.as_ref() == query);
    if !has_output(None) {
        let waiting = plan.named_queries().iter().filter(|one| one.deadline.is_some() && !has_output(Some(&one.name)));
        destinations.outputs.extend(waiting.map(|query| (Some(query.name.clone()), urgent.into())));
        destinations.outputs.push((None, usual.into()));
    }
    destinations
}

/// Why a plan that has compiled cannot take the place of the last.
fn refusal(failure: Error) -> Refusal {
    match failure.downcast_ref::<Unfit>() {
        Some(unfit) => Refusal::of_bystanders(&unfit.refused),
        None if failure.is::<io::Error>() => Refusal::Failed(failure),
        None => Refusal::Conflict(format!("{failure:#}")),
    }
}

/// The parts that composite operators share are left out, since no program names them.
fn turnover(before: &Plan, after: &Plan, resume: Option<&Resume>, fitting: &Fitting) -> Turnover {
    let names = |plan: &Plan| -> Vec<String> { plan.named_queries().iter().map(|query| query.name.clone()).collect() };
    let (mut started, mut dropped) = (names(after), names(before));
    let (added, kept) = (resume.map(|resume| BTreeSet::from_iter(resume.added())), BTreeSet::from_iter(&started));
    dropped.retain(|name| !kept.contains(name));
    started.retain(|name| added.as_ref().is_none_or(|added| added.contains(name)));
    let of_table = |table| format!("warning: the new queries find `{table}` empty until its rows are sent again");
    let soon = epl_connectors::wall_clock() + SECOND;
    let start = resume.and_then(Resume::start).filter(|&start| start > soon && !started.is_empty());
    let of_start = start.map(|start| {
        format!(
            "warning: the new queries start only at {}, after an event that is dated ahead",
            time::format_time(start)
        )
    });
    let warnings: Vec<String> = fitting.empty_tables.iter().map(of_table).chain(of_start).collect();
    Turnover { started, dropped, warnings: warnings.join("\n\n") }
}

impl Supervisor {
    /// Sets up the first run.
    pub fn start(args: &ServeArgs, stdout: Box<dyn Write + Send>, console: &Console) -> Result<Self> {
        let signals = Arc::new(Signals::watch(console.clone()).context("cannot listen for signals")?);
        let (posts, (regroup, regroupings), (order, orders)) = (Arc::<Posts>::default(), bounded(1), bounded(1));
        let backlog = Arc::new(Backlog::new(args.backlog.as_u64().try_into()?));
        let watch = Arc::new(Watch { backlog, figures: Mutex::default(), regroups_at: Mutex::default(), regroup });

        let (mut job, destinations) =
            (Job { deployed: Some(Vec::new()), ..args.job.clone() }, args.destinations.clone());
        // It comes first so that its number, and with that its journal, stays when other inputs are added.
        job.inputs.insert(0, SourceSpec { stream: None, path: posts::NAME.into() });
        job.taps.add(posts::NAME, PostSource(posts.clone()));
        let folder = args.state.join(CHECKPOINTS);
        connect((&job, &destinations), Some((&folder, &signals)), console);
        destinations.outlets.watch(Watcher(watch.clone()));
        NOWHERE.into_iter().for_each(|name| destinations.outlets.add(name, Discard));

        let stored = Programs::load(&args.state)?;
        let mut programs = stored.clone();
        let changed = add_files(&mut programs, &job)?;
        let bookmarks = Checkpoints::open(Some(&folder), None, signals.clone(), console)?.bookmarks();
        let mut first = Candidate::new(programs, &job, &bookmarks, console)?;
        check_resets(&args.reset, &first.opened.plan)?;
        first.reset.extend(args.reset.clone());
        changed.iter().for_each(|program| first.allow_changes_in(program));
        if first.opened.live.len() > 1 {
            posts.unused_lag.get_or_init(|| job.lateness.unwrap_or(SECOND));
        }
        say_start(&first, &destinations, console);

        let service = Arc::new(Service {
            job,
            largest_post: args.listening.max_request as usize,
            console: console.clone(),
            signals,
            posts,
            watch,
            deployed: Mutex::new(Deployed { programs: stored, plan: Arc::default(), bookmarks }.into()),
            stoppage: Mutex::default(),
            orders: Mutex::new(order),
        });
        let (stdout, folder, every) = (SharedWriter::new(stdout), args.state.clone(), args.checkpoint_every);
        let mut supervisor = Self { service, orders, destinations, stdout, folder, every, next: None };
        let Turnover { warnings, .. } = supervisor.set_up(first)?;
        (!warnings.is_empty()).then(|| console.say(warnings));
        let service = Arc::downgrade(&supervisor.service);
        // A run that cannot be rebuilt just goes on as it is.
        thread::spawn(move || regroupings.iter().map_while(|()| service.upgrade()).for_each(|one| _ = one.regroup()));
        Ok(supervisor)
    }

    /// Returns when a signal has stopped the server.
    pub fn run(mut self) -> Result<()> {
        let service = self.service.clone();
        with_status(&service.job.taps, &service.console, || self.run_each(&service))
    }

    fn run_each(&mut self, service: &Service) -> Result<()> {
        let signals = &service.signals;
        loop {
            match self.next.take().map(Run::execute) {
                Some(Ok(_)) => {}
                Some(Err(failure)) if failure.is::<QueryStopped>() => {
                    service.console.say(format_args!("error: {failure}\nno query runs until a program is changed"));
                    service.set_stoppage(Some(failure.to_string()));
                }
                Some(Err(failure)) => return Err(failure),
                None => {
                    let supervisor = thread::current();
                    signals.begin_run(move || supervisor.unpark());
                    while self.orders.is_empty() && !signals.has_come() {
                        thread::park();
                    }
                }
            }
            signals.unpause();
            if let Ok((candidate, reply)) = self.orders.try_recv() {
                _ = reply.send(self.set_up(candidate).map_err(refusal));
            }
            match service.stoppage() {
                Some(cause) if signals.has_come() => return Err(Error::msg(cause)),
                None if self.next.is_none() && signals.ask_to_exit() => break,
                None if self.next.is_none() => self.set_up_as_before()?,
                _ => {}
            }
        }
        service.console.say("stopped at a checkpoint; the same command goes on from there");
        Ok(())
    }

    fn set_up_as_before(&mut self) -> Result<()> {
        let (Service { job, console, .. }, before) = (&*self.service, self.service.deployed());
        self.set_up(Candidate::new(before.programs.clone(), job, &before.bookmarks, console)?).map(drop)
    }

    /// Fits the last checkpoint to `candidate`. Storing its programs is the step that makes the change: until then a
    /// failure or a crash leaves the old ones, and after it a restart fits the same checkpoint to the new ones.
    fn set_up(&mut self, Candidate { mut programs, opened, reset, .. }: Candidate) -> Result<Turnover> {
        let (Service { job, console, signals, watch, .. }, before) = (&*self.service, self.service.deployed());
        let checkpoints =
            Checkpoints::open(Some(&self.folder.join(CHECKPOINTS)), self.every, signals.clone(), console)?;
        let (plan, stdout) = (opened.plan.clone(), Box::new(self.stdout.clone()));
        let bookmarks = opened.files.bookmarks(&vec![true; opened.files.chunk_count()])?.into();
        let destinations = with_every_query(&self.destinations, &plan);
        let (settings, terms) = ((job, &destinations), (&ClusterArgs::default(), &reset[..]));
        let (mut run, fitting) = set_up(opened, settings, terms, Some(checkpoints), stdout, console)?;
        let turnover = turnover(&before.plan, &plan, run.resume.as_ref(), &fitting);
        programs.reset = fitting.changed;
        if programs != before.programs {
            programs.store(&self.folder)?;
        }
        run.observer = Some(watch.clone());
        lock(&watch.figures).follow(&plan, &turnover.started);
        let settled = run.resume.as_ref().and_then(Resume::shares_more_at);
        *lock(&watch.regroups_at) = settled.map(|settled| (settled, Instant::now() + REGROUPING_GAP));
        *lock(&self.service.deployed) = Deployed { programs, plan, bookmarks }.into();
        self.service.set_stoppage(None);
        self.next = Some(run);
        Ok(turnover)
    }
}
