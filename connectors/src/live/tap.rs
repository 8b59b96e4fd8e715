//! Where a live source's entries wait for a run. It outlives the run, so the plan can change while senders stay connected.
//!
//! An entry is written to the journal as it is made, and synced before a run is given it. So no row of output ever
//! depends on an event, an arrival stamp or a reading of the wall clock that a crash could take back.

mod giving;
mod taking;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use epl_compiler::panic_message;
use epl_compiler::time::{self, Micros};

use self::giving::{Lead, Spell};
pub(super) use self::taking::Taken;
use super::entry::{Entry, Totals};
use super::inbox::{Inbox, Source, Verdict};
use super::journal::{Journal, Replay};
use crate::bookmark::LiveMark;
use crate::{Say, lock};

/// A source waits while this much is unread.
const MOST_BYTES: usize = 4 << 20;
/// What an entry counts for, besides its text.
pub(super) const ENTRY_BYTES: usize = 256;
/// How long a failure waits behind entries that are not being read.
const FAILURE_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Tap {
    name: String,
    /// How long a lane is quiet before it follows the wall clock, if it ever does.
    pub idle: Option<Micros>,
    say: Say,
    state: Mutex<State>,
    has_news: Condvar,
    has_room: Condvar,
    /// How many entries are known to be on disk. It is locked during a sync, which then serves all who wait for it.
    synced: Mutex<u64>,
}

pub(super) struct Item {
    pub entry: Entry,
    pub text: Vec<u8>,
    pub reply: Option<Sender<Verdict>>,
}

struct State {
    journal: Option<Journal>,
    /// Of all the entries that have been made.
    made: Totals,
    /// The last of those.
    queue: VecDeque<Item>,
    queued_bytes: usize,
    /// How many entries have been given to a run. Those between these and the queue are read from the journal.
    taken: u64,
    replay: Option<Replay>,
    /// How far a run has read.
    read: LiveMark,
    /// The entries that a run may need if it goes on from the last checkpoint.
    kept: Vec<Range<u64>>,
    end: Option<Result<(), String>>,
    /// Whether its failure can no longer wait for its turn.
    is_overdue: bool,
    wake_run: Box<dyn Fn() + Send>,
    is_closed: bool,
    quiet: BTreeMap<String, Spell>,
    leads: BTreeMap<String, Lead>,
    last_idle: Instant,
    reasons: BTreeMap<String, String>,
    reason_for_no_lane: String,
    /// Why it is not caught up, although it finds nothing to read.
    obstacle: Option<&'static str>,
}

/// The present time, by which live sources stamp their entries.
pub fn wall_clock() -> Micros {
    time::from_timestamp(jiff::Timestamp::now())
}

fn wait<'a>(signal: &Condvar, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
    signal.wait(state).unwrap_or_else(PoisonError::into_inner)
}

impl State {
    fn check_open(&self) -> io::Result<()> {
        match self.is_closed || self.end.is_some() {
            true => Err(io::Error::other("the run has stopped")),
            false => Ok(()),
        }
    }

    fn now(&self) -> Micros {
        wall_clock().max(self.made.wall)
    }
}

impl Tap {
    /// One that goes on from `mark`, with whatever the journal in `folder` has after that.
    pub(super) fn new(
        name: String,
        (mark, kept, folder): (LiveMark, Vec<Range<u64>>, Option<PathBuf>),
        idle: Option<Micros>,
        say: Say,
    ) -> io::Result<Self> {
        let (journal, mut made) = (folder.map(Journal::open).transpose()?, mark.totals.clone());
        if let Some(mut replay) = journal.as_ref().map(|journal| journal.replay(made.entries)) {
            while let Some((entry, _)) = replay.next()? {
                made.add(&entry);
            }
        }
        let state = State {
            journal,
            made,
            queue: VecDeque::new(),
            queued_bytes: 0,
            taken: mark.totals.entries,
            replay: None,
            kept,
            read: mark,
            end: None,
            is_overdue: false,
            wake_run: Box::new(|| ()),
            is_closed: false,
            quiet: BTreeMap::new(),
            leads: BTreeMap::new(),
            last_idle: Instant::now(),
            reasons: BTreeMap::new(),
            obstacle: None,
            reason_for_no_lane: "it is not connected".into(),
        };
        let (has_news, has_room, synced) = Default::default();
        Ok(Self { name, idle, say, state: Mutex::new(state), has_news, has_room, synced })
    }

    pub(super) fn start(self: &Arc<Self>, source: Box<dyn Source>) {
        let tap = self.clone();
        thread::spawn(move || {
            let end = match catch_unwind(AssertUnwindSafe(|| source.run(Inbox(tap.clone())))) {
                Ok(end) => end.map_err(|error| error.to_string()),
                Err(panic) => Err(format!("its reader panicked: {}", panic_message(&*panic))),
            };
            tap.end(&mut lock(&tap.state), end);
            tap.press_failure();
        });
    }

    /// A failure comes after the entries, but those are not read while another source holds the clock back.
    fn press_failure(&self) {
        let mut last_read = None;
        loop {
            let mut state = lock(&self.state);
            if state.is_closed || state.end == Some(Ok(())) {
                return;
            } else if last_read.replace(state.read.totals.entries) == Some(state.read.totals.entries) {
                state.is_overdue = true;
                return (state.wake_run)();
            }
            drop(state);
            thread::sleep(FAILURE_PATIENCE);
        }
    }

    fn end(&self, state: &mut State, end: Result<(), String>) {
        state.end.get_or_insert(end);
        self.has_news.notify_all();
        self.has_room.notify_all();
    }

    /// Ends the input after what it has given.
    pub(super) fn finish(&self) {
        self.end(&mut lock(&self.state), Ok(()));
    }

    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        (state.is_closed, state.queue, state.queued_bytes) = (true, VecDeque::new(), 0);
        self.has_news.notify_all();
        self.has_room.notify_all();
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.state).check_open().is_err()
    }

    pub fn has_journal(&self) -> bool {
        lock(&self.state).journal.is_some()
    }

    pub fn totals<T>(&self, look: impl FnOnce(&Totals) -> T) -> T {
        look(&lock(&self.state).made)
    }

    pub fn say(&self, message: impl Display) {
        (self.say)(&format!("{}: {message}", self.name));
    }
}
