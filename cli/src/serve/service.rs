//! What requests ask of the server: to change a program, and to take events.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::{Error, Result};
use crossbeam_channel::{Sender, bounded};
use epl_compiler::nearest_name;
use epl_connectors::{Bookmark, Verdict};
use serde::Serialize;
use timely_epl::plan::Query;
use timely_epl::{Diagnostics, Options, Plan, Source};

use super::posts::{Posts, Receipt};
use super::programs::Programs;
use super::watch::Watch;
use crate::Console;
use crate::args::Job;
use crate::checkpoint::{Hold, Signals};
use crate::cluster::ClusterArgs;
use crate::runner::lock;
use crate::session::Session;
use crate::start::Opened;

pub(super) struct Service {
    pub job: Job,
    pub largest_post: usize,
    pub console: Console,
    pub signals: Arc<Signals>,
    pub posts: Arc<Posts>,
    pub watch: Arc<Watch>,
    pub deployed: Mutex<Arc<Deployed>>,
    /// Why no query runs, if one has stopped them all.
    pub stoppage: Mutex<Option<String>>,
    /// To the supervisor. It is locked for the whole of a change, so each is made to the result of the last.
    pub orders: Mutex<Sender<Order>>,
}

/// The programs that run.
pub(super) struct Deployed {
    pub programs: Programs,
    pub plan: Arc<Plan>,
    /// What the next run must know its inputs by.
    pub bookmarks: Arc<[Bookmark]>,
}

/// Programs that have been compiled, and are to run next.
pub(super) struct Candidate {
    pub programs: Programs,
    pub opened: Opened,
    pub warnings: Diagnostics,
    /// What may start afresh if it has changed.
    pub reset: Vec<String>,
}

pub(super) type Order = (Candidate, Sender<Result<Turnover, Refusal>>);

/// The queries that a change has started afresh, and those that it has dropped.
#[derive(Default, Serialize)]
pub(super) struct Turnover {
    pub started: Vec<String>,
    pub dropped: Vec<String>,
    pub warnings: String,
}

#[derive(Serialize)]
pub(super) struct Changed {
    program: String,
    queries: Vec<String>,
    #[serde(flatten)]
    turnover: Turnover,
    #[serde(skip)]
    pub is_new: bool,
}

/// Why a request has changed nothing.
pub(super) enum Refusal {
    Unknown(String),
    Invalid(Error),
    Conflict(String),
    Unavailable(String),
    Failed(Error),
}

impl Refusal {
    pub fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Self {
        let hint = nearest_name(name, known.map(String::as_str)).map(|near| format!("; did you mean `{near}`?"));
        Self::Unknown(format!("there is no {what} `{name}`{}", hint.unwrap_or_default()))
    }

    /// For a change that would cost these queries of other programs their state.
    pub fn of_bystanders(names: &[String]) -> Self {
        Self::Conflict(format!(
            "this changes `{}` too, in other programs, whose state would be lost; ?reset={} allows that",
            names.join("`, `"),
            names.join(",")
        ))
    }

    fn stopping() -> Self {
        Self::Unavailable("the server is stopping".into())
    }
}

impl Deployed {
    /// Each query, with the name of its program.
    pub fn queries(&self) -> impl Iterator<Item = (&str, &Query)> {
        queries(&self.programs, &self.plan)
    }

    pub fn no_program(&self, name: &str) -> Refusal {
        Refusal::unknown("program", name, self.programs.all().iter().map(|program| &program.name))
    }
}

fn queries<'a>(programs: &'a Programs, plan: &'a Plan) -> impl Iterator<Item = (&'a str, &'a Query)> {
    plan.named_queries().iter().map(|query| (&*programs.all()[query.source].name, query))
}

impl Candidate {
    /// Compiles `programs` and opens their inputs. A run may be going meanwhile.
    pub fn new(mut programs: Programs, job: &Job, bookmarks: &Arc<[Bookmark]>, console: &Console) -> Result<Self> {
        let mut job = Job { deployed: Some(programs.sources()), ..job.clone() };
        job.reading.unnamed = programs.unnamed.clone();
        let session = Session::open_on(&job, &ClusterArgs::default(), console, |_| Ok(Some(bookmarks.clone())))?;
        programs.unnamed = programs.unnamed.settled_by(&session.plan);
        let (warnings, opened) = (session.warnings.clone(), Opened::new(session)?);
        epl_connectors::check_files(&opened.files, bookmarks)?;
        Ok(Self { reset: programs.reset.clone(), programs, opened, warnings })
    }

    pub fn queries_of(&self, program: &str) -> Vec<String> {
        let own = queries(&self.programs, &self.opened.plan).filter(|query| query.0 == program);
        own.map(|query| query.1.name.clone()).collect()
    }

    fn warnings_of(&self, program: &str) -> String {
        // The texts inside a model are named after it.
        let is_own = |source: &Source| source.name.split(',').next() == Some(program);
        let own = self.programs.text(program).map(|text| Source::new(program, text));
        let options = Options { limits: self.opened.plan.limits, ..Options::default() };
        let has_sockets = epl_compiler::sockets(Vec::from_iter(own), &options).is_ok_and(|all| !all.is_empty());
        let of_sockets = "\n\nwarning: a server opens no socket that a model names; give it --input and --output";
        self.warnings.clone().about(is_own).to_string() + if has_sockets { of_sockets } else { "" }
    }

    /// Lets a program's queries start afresh, and the streams that drop duplicates, which it may declare.
    pub fn allow_changes_in(&mut self, program: &str) {
        let plan = &self.opened.plan;
        let queries: BTreeSet<&String> = plan.queries.iter().map(|query| &query.name).collect();
        let streams = plan.inputs().map(|input| &input.1.name).filter(|stream| !queries.contains(stream));
        let allowed: Vec<String> = streams.cloned().chain(self.queries_of(program)).collect();
        self.reset.extend(allowed);
    }
}

impl Service {
    pub fn deployed(&self) -> Arc<Deployed> {
        lock(&self.deployed).clone()
    }

    pub fn stoppage(&self) -> Option<String> {
        lock(&self.stoppage).clone()
    }

    pub fn set_stoppage(&self, cause: Option<String>) {
        self.posts.is_refusing.store(cause.is_some(), Ordering::SeqCst);
        *lock(&self.stoppage) = cause;
    }

    /// A request that has begun is finished before a signal stops the server, so its answer is never in doubt.
    fn hold(&self) -> Result<Hold<'_>, Refusal> {
        self.signals.hold().ok_or_else(Refusal::stopping)
    }

    pub fn post(&self, lines: Vec<u8>) -> Result<Receipt, Refusal> {
        let _hold = self.hold()?;
        match self.stoppage() {
            Some(cause) => Err(Refusal::Unavailable(format!("the queries have stopped: {cause}"))),
            None if lines.is_empty() => Ok(Receipt::Read(Verdict::default())),
            None => self.posts.send(lines).map_err(|cause| Refusal::Failed(cause.into())),
        }
    }

    /// Why posts are not being read.
    pub fn hold_up(&self) -> String {
        let slowest = self.job.taps.statuses().into_iter().min_by_key(|source| (source.clock, source.has_unread));
        match (self.stoppage(), slowest.filter(|source| !source.has_unread)) {
            (Some(cause), _) => cause,
            (None, Some(source)) => format!("the clock is held back by {}: {}", source.name, source.reason),
            (None, None) => "the queries or an output are behind".into(),
        }
    }

    /// Gives the program `name` that text, or drops it. Of the others' queries, only `reset` may lose their state.
    pub fn change(&self, name: &str, text: Option<String>, reset: &[&str]) -> Result<Changed, Refusal> {
        let (orders, _hold) = (lock(&self.orders), self.hold()?);
        let (before, is_dropped) = (self.deployed(), text.is_none());
        let (mut programs, old_text) = (before.programs.clone(), before.programs.text(name));
        if is_dropped && old_text.is_none() {
            return Err(before.no_program(name));
        }
        programs.set(name, text);
        let mut candidate = self.compile(programs, &before)?;
        // Unless the queries have stopped, there is about to be a checkpoint that has the last change.
        candidate.reset.retain(|_| self.stoppage().is_some());
        candidate.reset.extend(reset.iter().map(|&name| name.into()));
        candidate.allow_changes_in(name);
        // A query that is named after the stream that it writes can lose that name to another.
        let kept: BTreeSet<_> =
            queries(&candidate.programs, &candidate.opened.plan).map(|one| (one.0, &one.1.name)).collect();
        let others = before.queries().filter(|query| query.0 != name && !reset.contains(&&*query.1.name));
        let renamed: Vec<_> =
            others.filter(|one| !kept.contains(&(one.0, &one.1.name))).map(|one| one.1.name.clone()).collect();
        if !renamed.is_empty() {
            return Err(Refusal::of_bystanders(&renamed));
        }
        let queries = candidate.queries_of(name);
        let warnings = candidate.warnings_of(name);
        let mut turnover = self.run_next(candidate, &orders)?;
        turnover.warnings = [warnings, turnover.warnings].join("\n\n").trim().into();
        lock(&self.watch.figures).changes += 1;
        let verb = if is_dropped { "dropped" } else { old_text.map_or("deployed", |_| "replaced") };
        let (started, dropped) = (turnover.started.len(), turnover.dropped.len());
        self.console.say(format_args!("{verb} {name}; queries started: {started}, dropped: {dropped}"));
        Ok(Changed { program: name.into(), queries, turnover, is_new: old_text.is_none() })
    }

    /// Rebuilds the run as it is, so that the queries that were added to it share their work with the others.
    pub fn regroup(&self) -> Result<(), Refusal> {
        let (orders, _hold) = (lock(&self.orders), self.hold()?);
        let before = self.deployed();
        self.run_next(self.compile(before.programs.clone(), &before)?, &orders).map(drop)
    }

    fn compile(&self, programs: Programs, before: &Deployed) -> Result<Candidate, Refusal> {
        Candidate::new(programs, &self.job, &before.bookmarks, &self.console).map_err(Refusal::Invalid)
    }

    fn run_next(&self, candidate: Candidate, orders: &Sender<Order>) -> Result<Turnover, Refusal> {
        let (reply, outcome) = bounded(1);
        orders.send((candidate, reply)).map_err(|_| Refusal::stopping())?;
        self.signals.pause();
        outcome.recv().unwrap_or_else(|_| Err(Refusal::stopping()))
    }
}
