//! Checkpoints: what one holds, and how a run starts from one.
//!
//! `folder` stores them and `signals` hears the request to stop. The runner's `keeper` takes them.

mod folder;
mod signals;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use epl_connectors::{BadRow, Bookmark, Files, Live, Peers};
use serde::{Deserialize, Serialize};
use timely_epl::time::{self, Micros};
use timely_epl::{Plan, RestoreError, Resume, Seal, Snapshot, Until};

pub(crate) use self::folder::{Folder, lock_folder};
pub(crate) use self::signals::{Hold, Signals};
use crate::Console;
use crate::cluster::Cluster;
use crate::problems::{Problem, SavedProblems};
use crate::punctuality::SavedPunctuality;
use crate::runner::SavedIntake;
use crate::session::require_known;
use crate::sinks::OutputMark;
use crate::summary::count;

const SEAL: Seal = Seal { magic: *b"EPLCHECK", version: 1 };

#[derive(Args, Default)]
#[command(next_help_heading = "Checkpoints")]
pub(crate) struct CheckpointArgs {
    /// Save the run's state in this folder, and resume from it if it has some
    #[arg(long = "checkpoint", value_name = "DIR")]
    pub folder: Option<PathBuf>,

    /// The time between checkpoints, by the wall clock [default: 5sec]
    #[arg(long = "checkpoint-every", value_name = "DURATION", requires = "folder", value_parser = period)]
    every: Option<Duration>,

    /// Start these queries afresh if they have changed since the checkpoint
    #[arg(long, value_name = "QUERY,...", value_delimiter = ',', requires = "folder")]
    pub reset: Vec<String>,
}

pub(crate) fn period(text: &str) -> Result<Duration, String> {
    let micros = Some(time::parse_duration(text)?).filter(|&micros| micros > 0).ok_or("it must be more than zero")?;
    Ok(Duration::from_micros(micros as u64))
}

/// All that a run needs to go on from one moment. **This, and all that it holds, is a stored format**: a change needs
/// a new version in [`SEAL`], and a way to read the old one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub snapshot: Snapshot,
    pub ledger: Ledger,
}

/// What had been read and written when a snapshot was taken.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub sources: Vec<Bookmark>,
    pub outputs: Vec<OutputMark>,
    pub intake: SavedIntake,
    pub problems: SavedProblems,
    /// The events after this were read, but not used.
    pub latest_used: Micros,
    pub punctuality: SavedPunctuality,
}

/// The checkpoints of a run that is being set up.
pub(crate) struct Checkpoints {
    /// Only process 0 has it.
    pub folder: Option<Folder>,
    pub every: Duration,
    pub signals: Arc<Signals>,
    /// The one to go on from.
    pub last: Option<Checkpoint>,
}

impl CheckpointArgs {
    /// Locks the folder and reads the last checkpoint, unless this process leaves that to another.
    pub fn open(&self, is_first_process: bool, console: &Console) -> Result<Option<Checkpoints>> {
        let Some(path) = &self.folder else { return Ok(None) };
        let signals = Signals::watch(console.clone()).context("cannot listen for signals")?;
        Checkpoints::open(is_first_process.then_some(path), self.every, signals.into(), console).map(Some)
    }
}

impl Checkpoints {
    pub fn open(
        path: Option<&Path>,
        every: Option<Duration>,
        signals: Arc<Signals>,
        console: &Console,
    ) -> Result<Self> {
        let (folder, last) = path.map(|path| Folder::open(path, console)).transpose()?.unzip();
        Ok(Self { folder, every: every.unwrap_or(Duration::from_secs(5)), signals, last: last.flatten() })
    }

    /// Gives the other processes the checkpoint that process 0 has read.
    pub fn share(&mut self, cluster: &Cluster) -> Result<()> {
        let bytes = cluster.gather(self.last.as_ref().map(|last| SEAL.close(last)).unwrap_or_default())?.swap_remove(0);
        if self.folder.is_none() && !bytes.is_empty() {
            self.last = Some(SEAL.open(&bytes).context("the checkpoint from process 0")?);
        }
        Ok(())
    }

    /// How far the sources had been read.
    pub fn bookmarks(&self) -> Arc<[Bookmark]> {
        self.last.iter().flat_map(|last| &last.ledger.sources).cloned().collect()
    }
}

/// Fails unless each of `names` is one that [`RestoreError::Changed`] could give.
pub(crate) fn check_resets(names: &[String], plan: &Plan) -> Result<()> {
    let known = plan.queries.iter().map(|query| &query.name).chain(plan.streams.iter().map(|stream| &stream.name));
    Ok(names.iter().try_for_each(|name| require_known("--reset", "query", name, known.clone()))?)
}

/// The queries that have changed since a checkpoint, of which some may not start afresh.
#[derive(Debug)]
pub(crate) struct Unfit {
    changed: Vec<String>,
    pub refused: Vec<String>,
}

impl std::fmt::Display for Unfit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "the checkpoint has the state of `{}`, but the query or the fields that it reads have changed since; \
             --reset {} starts afresh only what has changed",
            self.refused.join("`, `"),
            self.changed.join(",")
        )
    }
}

impl std::error::Error for Unfit {}

/// How a checkpoint has been fitted to a plan.
#[derive(Default)]
pub(crate) struct Fitting {
    /// What had changed, and so starts afresh.
    pub changed: Vec<String>,
    /// The tables in which a new query looks up, and whose earlier rows may have come from a live source.
    pub empty_tables: Vec<String>,
}

/// A query is reset only if it has changed. A command line can then be run again after a crash, and lose nothing.
fn fit(plan: &Arc<Plan>, snapshot: Snapshot, reset: &[String]) -> Result<(Resume, Vec<String>)> {
    let again = (!reset.is_empty()).then(|| snapshot.clone());
    let changed = match Resume::new(plan, snapshot) {
        Err(RestoreError::Changed(changed)) => changed,
        fitted => return Ok((fitted?, Vec::new())),
    };
    let refused: Vec<String> = changed.iter().filter(|name| !reset.contains(name)).cloned().collect();
    match again.filter(|_| refused.is_empty()) {
        Some(snapshot) => Ok((Resume::resetting(plan, snapshot, &changed)?, changed)),
        None => bail!(Unfit { changed, refused }),
    }
}

impl Checkpoint {
    /// Fits the state to `plan`, and has the sources go on from where they were.
    pub fn resume(
        self,
        (plan, until, reset): (&Arc<Plan>, Until, &[String]),
        (files, live): (&mut Files, &mut [Live]),
    ) -> Result<((Resume, Ledger), Fitting)> {
        let Self { snapshot, mut ledger } = self;
        if until.latest() > ledger.latest_used && ledger.intake.latest > Some(ledger.latest_used) {
            let stop = time::format_time(ledger.latest_used);
            bail!("the checkpoint is of a run that passed over the events after {stop}, so --until cannot be later");
        }
        let snapshot = match epl_connectors::has_waiting_rows((files, live), &ledger.sources) {
            true => snapshot.to_be_refilled(),
            false => {
                snapshot.taken_at(ledger.sources.iter().filter_map(Bookmark::wall_clock).max().unwrap_or(time::LIMIT))
            }
        };
        let (mut resume, changed) = fit(plan, snapshot, reset)?;
        files.changed_tables(&ledger.sources).into_iter().for_each(|table| resume.empty_table(table));
        let tables = resume.unfilled_tables();
        epl_connectors::resume((files, live), &ledger.sources, (&tables, resume.watermark()))?;
        let mut rows: BTreeMap<_, u64> = tables.iter().map(|&table| (table, 0)).collect();
        files.earlier_rows(&tables, |events| {
            resume.fill_table(events);
            events
                .stream
                .and_then(|id| rows.get_mut(&id))
                .into_iter()
                .for_each(|rows| *rows += events.batch.len() as u64);
        })?;
        rows.iter().for_each(|(&table, &rows)| ledger.intake.note_table(&plan.streams[table].name, rows));
        rows.retain(|&table, rows| *rows == 0 && live.iter().any(|live| live.feeds(table)));
        let empty_tables = rows.into_keys().map(|table| plan.streams[table].name.clone()).collect();
        for problem in refill(&mut resume, until, (files, live))? {
            ledger.problems.add_due_at(resume.watermark(), problem);
        }
        Ok(((resume, ledger), Fitting { changed, empty_tables }))
    }
}

/// Gives the new queries the events that were waiting for the clock. Returns those that they cannot use.
fn refill(resume: &mut Resume, until: Until, (files, live): (&Files, &[Live])) -> Result<Vec<Problem>> {
    let (times, mut rejections, mut problems) = (resume.watermark()..=until.latest(), Vec::new(), Vec::new());
    if !resume.needs_refill() {
        return Ok(problems);
    }
    files.waiting_rows(&times, |events| rejections.extend(resume.refill(events)))?;
    for source in live {
        source.waiting_rows(&times, |decoded| {
            for events in &decoded.events {
                resume.fill_table(events);
                rejections.extend(resume.refill(events));
            }
            let for_new = |row: BadRow| BadRow { cause: format!("the new queries miss it: {}", row.cause), ..row };
            problems.extend(decoded.bad_rows.into_iter().map(for_new).map(Problem::of_row));
        })?;
    }
    problems.extend(rejections.into_iter().map(|rejection| Problem::of_rejection(rejection, resume.plan())));
    Ok(problems)
}

/// Tells where a run goes on from, and with which queries.
pub(crate) fn say_resumed(resume: &Resume, events: u64, console: &Console) {
    console.say(format_args!("resuming from the checkpoint, after {}", count(events, "event", "events")));
    let added = resume.added().iter().map(|name| format!("{name}: starts afresh, from the checkpoint's clock"));
    let removed = resume.removed().iter().map(|name| format!("{name}: is no longer run, so its state is dropped"));
    crate::summary::say_list(console, added.chain(removed).collect(), "queries that have come or gone");
}
