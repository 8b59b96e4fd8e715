//! Takes a run's checkpoints, on its first worker.
//!
//! A checkpoint is a cut at one timestamp, and nothing pauses for it. All that it must cover travels under
//! timestamps: the engine's snapshot, a receipt for each chunk, the rows and the problems. The keeper notes each of
//! them as it stands at the cut, and another thread writes the file while the run goes on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, bounded};
use epl_connectors::{Bookmark, Files, Taps};
use serde::{Deserialize, Serialize};
use timely_epl::time::Micros;
use timely_epl::{Plan, Progress, Snapshot, Taken};

use super::Intake;
use crate::checkpoint::{Checkpoint, Folder, Ledger};
use crate::problems::Problems;
use crate::punctuality::Timekeeper;
use crate::sinks::{Extent, Sinks};

/// What is added to the time between checkpoints in silence, when writing all the state again would be the only work.
const IDLE_PAUSE: Duration = Duration::from_secs(60);

/// Says that some input has been sent, at the timestamp that it is sent with.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub portion: Portion,
    pub intake: Intake,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Portion {
    /// A chunk of the files.
    Chunk(usize),
    /// A round of a live source.
    Live(Bookmark),
}

/// A checkpoint that has been asked for.
struct Cut {
    /// It is `None` for the one at the end.
    at: Option<Progress>,
    /// The outputs, once the first row that comes after the cut is about to be written: to one that waits for all
    /// queries, and to an urgent one.
    rows: [Option<Vec<Option<Extent>>>; 2],
    snapshot: Option<Snapshot>,
}

pub(crate) struct Keeper {
    timekeeper: Option<Arc<Timekeeper>>,
    plan: Arc<Plan>,
    files: Arc<Files>,
    taps: Taps,
    latest_used: Micros,
    /// The thread that writes has it meanwhile, and gives it back through `writing`.
    folder: Option<Folder>,
    writing: Option<Receiver<Result<Folder>>>,
    every: Duration,
    due: Instant,
    /// Whether there has been an event or a row since the last cut. If not, only the clock has moved.
    is_stirred: bool,
    last_cut: Option<Progress>,
    cut: Option<Cut>,
    final_snapshot: Option<Snapshot>,
    /// Those that no checkpoint has covered yet.
    receipts: Vec<(Progress, Receipt)>,
    /// What the others add up to.
    is_loaded: Vec<bool>,
    live: BTreeMap<usize, Bookmark>,
    intake: Intake,
}

/// Where a run stands before it reads anything.
pub(crate) struct Outset {
    pub files: Arc<Files>,
    pub live: Vec<Bookmark>,
    pub taps: Taps,
    pub intake: Intake,
    pub is_resumed: bool,
    pub timekeeper: Option<Arc<Timekeeper>>,
}

impl Keeper {
    pub fn new(plan: Arc<Plan>, (folder, every): (Folder, Duration), outset: Outset, latest_used: Micros) -> Self {
        Self {
            plan,
            latest_used,
            folder: Some(folder),
            writing: None,
            every,
            // The first is taken at once, so that a crash at any later moment finds the outputs known.
            due: Instant::now() + if outset.is_resumed { every } else { Duration::ZERO },
            is_stirred: true,
            last_cut: None,
            cut: None,
            final_snapshot: None,
            receipts: Vec::new(),
            is_loaded: vec![false; outset.files.chunk_count()],
            files: outset.files,
            taps: outset.taps,
            live: outset.live.into_iter().map(|bookmark| (bookmark.source, bookmark)).collect(),
            intake: outset.intake,
            timekeeper: outset.timekeeper,
        }
    }

    /// How long it is until a checkpoint can be asked for at `now`, unless something else must happen first.
    pub(super) fn time_to_next(&self, now: Progress) -> Option<Duration> {
        let is_free = self.cut.is_none() && self.folder.is_some() && self.last_cut != Some(now);
        let due = self.due + if self.is_stirred { Duration::ZERO } else { IDLE_PAUSE };
        is_free.then(|| due.saturating_duration_since(Instant::now()))
    }

    /// Takes note that a snapshot is being asked for.
    pub(super) fn begin(&mut self, at: Progress) {
        self.cut = Some(Cut { at: Some(at), rows: [None, None], snapshot: None });
        (self.last_cut, self.due) = (Some(at), Instant::now() + self.every);
        self.is_stirred = self.receipts.iter().any(|(time, receipt)| *time >= at && receipt.intake.rows() > 0);
    }

    /// The timestamp of the checkpoint that is under way.
    pub(super) fn cut_at(&self) -> Option<Progress> {
        self.cut.as_ref()?.at
    }

    pub(super) fn add_receipt(&mut self, time: Progress, receipt: Receipt) {
        self.is_stirred |= receipt.intake.rows() > 0;
        self.receipts.push((time, receipt));
    }

    pub(super) fn add_snapshot(&mut self, Taken { at, snapshot }: Taken<Progress>) {
        match self.cut.as_mut().filter(|cut| cut.at == at) {
            Some(cut) => cut.snapshot = Some(snapshot),
            None => self.final_snapshot = Some(snapshot),
        }
    }

    /// To be called before rows that have the timestamp `time` are written.
    pub(super) fn before_rows(&mut self, time: Progress, is_urgent: bool, sinks: &mut Sinks) -> Result<()> {
        self.is_stirred = true;
        let cut = self.cut.as_mut().filter(|cut| cut.at.is_some_and(|at| at <= time));
        if let Some(rows @ None) = cut.map(|cut| &mut cut.rows[usize::from(is_urgent)]) {
            *rows = Some(sinks.extents()?);
        }
        Ok(())
    }

    /// Whether the checkpoint under way has all its parts, given the frontier of rows, problems and receipts.
    pub(super) fn is_ready(&self, frontier: Option<Progress>) -> bool {
        let is_reached = |cut: &Cut| frontier.is_none_or(|next| cut.at <= Some(next));
        self.cut.as_ref().is_some_and(|cut| cut.snapshot.is_some() && is_reached(cut))
    }

    /// Has another thread write the checkpoint that is ready. It wakes this one when it has.
    pub(super) fn write(&mut self, sinks: &mut Sinks, problems: &Problems) -> Result<()> {
        let Some(Cut { at, rows, snapshot: Some(snapshot) }) = self.cut.take() else { return Ok(()) };
        let [usual, urgent] = rows.map(|rows| rows.map_or_else(|| sinks.extents(), Ok));
        let by_sink = usual?.into_iter().zip(urgent?).zip(sinks.formats().urgent_sinks(&self.plan));
        let mut extents: Vec<_> =
            by_sink.filter_map(|((usual, urgent), is_urgent)| if is_urgent { urgent } else { usual }).collect();
        let punctuality = self.timekeeper.as_ref().map(|timekeeper| timekeeper.save()).unwrap_or_default();
        let (problems, rejects) = problems.save(at);
        extents.extend(rejects);
        for (_, receipt) in self.receipts.extract_if(.., |receipt| at.is_none_or(|at| receipt.0 < at)) {
            self.intake.absorb(receipt.intake);
            match receipt.portion {
                Portion::Chunk(chunk) => self.is_loaded[chunk] = true,
                Portion::Live(round) => self.live.get_mut(&round.source).expect("each has a bookmark").advance(round),
            }
        }
        self.live.values_mut().for_each(|bookmark| bookmark.forget_before(snapshot.watermark()));
        let (files, is_loaded, live) = (self.files.clone(), self.is_loaded.clone(), self.live.clone());
        let (intake, latest_used, taps) = (self.intake.save(&self.plan), self.latest_used, self.taps.clone());
        let mut folder = self.folder.take().expect("one checkpoint is written at a time");
        let commit = move || {
            // The rows must be on disk before a checkpoint says that they are.
            let outputs = extents.into_iter().map(Extent::commit).collect::<Result<_>>()?;
            let sources = files.bookmarks(&is_loaded)?.into_iter().chain(live.values().cloned()).collect();
            folder.commit(&Checkpoint {
                snapshot,
                ledger: Ledger { sources, outputs, intake, problems, punctuality, latest_used },
            })?;
            taps.trim(&Vec::from_iter(live.into_values()));
            Ok(folder)
        };
        let ((sender, receiver), worker) = (bounded(1), thread::current());
        thread::spawn(move || {
            _ = sender.send(commit());
            worker.unpark();
        });
        self.writing = Some(receiver);
        Ok(())
    }

    /// Fails if the checkpoint that was being written could not be.
    pub(super) fn check_written(&mut self, waits: bool) -> Result<()> {
        if let Some(writing) = self.writing.take_if(|writing| waits || !writing.is_empty()) {
            self.folder = Some(writing.recv().context("internal error: a checkpoint was not written")??);
        }
        Ok(())
    }

    /// Writes the checkpoint of a run whose workers have ended.
    pub(super) fn finish(&mut self, sinks: &mut Sinks, problems: &Problems) -> Result<()> {
        let snapshot = self.final_snapshot.take().context("internal error: the run has ended with no snapshot")?;
        self.check_written(true)?;
        self.cut = Some(Cut { at: None, rows: [None, None], snapshot: Some(snapshot) });
        self.write(sinks, problems)?;
        self.check_written(true)
    }
}

/// After a failure too, the folder is unlocked only when nothing writes to it, and is free for the next run.
impl Drop for Keeper {
    fn drop(&mut self) {
        _ = self.check_written(true);
    }
}
