//! Where a live source's entries wait for a run. It outlives the run, so the plan can change while senders stay connected.
//!
//! An entry is written to the journal as it is made, and synced before a run is given it. So no row of output ever
//! depends on an event, an arrival stamp or a reading of the wall clock that a crash could take back.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use epl_compiler::panic_message;
use epl_compiler::time::{self, Micros};
use memchr::memchr_iter;

use super::entry::{Change, Entry, Opening, Totals};
use super::inbox::{Inbox, POLL, Source, Verdict};
use super::journal::{Journal, Replay};
use super::taps::Status;
use crate::bookmark::LiveMark;
use crate::chunker::CHUNK_BYTES;
use crate::{Say, lock};

/// A source waits while this much is unread.
const MOST_BYTES: usize = 4 << 20;
/// What an entry counts for, besides its text.
const ENTRY_BYTES: usize = 256;
/// A lane that goes for longer without a look was cut off or held up, as its senders may have been.
const LONGEST_GAP: Micros = 2 * time::SECOND;
const OPENING_PATIENCE: Duration = Duration::from_secs(5);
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
    /// The number of entries in the last checkpoint.
    saved: u64,
    end: Option<Result<(), String>>,
    /// Whether its failure can no longer wait for its turn.
    is_overdue: bool,
    wake_run: Box<dyn Fn() + Send>,
    is_closed: bool,
    quiet: BTreeMap<String, Spell>,
    last_idle: Instant,
    reasons: BTreeMap<String, String>,
    reason_for_no_lane: String,
    /// Why it is not caught up, although it finds nothing to read.
    obstacle: Option<&'static str>,
}

/// The times of the looks that have found a lane quiet.
struct Spell {
    first: Micros,
    /// Only this one counts, since the process may have been held up between the last look and its time.
    last_but_one: Micros,
    last: Micros,
}

pub(super) enum Taken {
    /// Entries, and the number of all up to the last of them.
    Items(Vec<Item>, u64),
    End(Result<(), String>),
    Stopped,
}

/// The present time, by which live sources stamp their entries.
pub fn wall_clock() -> Micros {
    time::from_timestamp(jiff::Timestamp::now())
}

fn wait<'a>(signal: &Condvar, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
    signal.wait(state).unwrap_or_else(PoisonError::into_inner)
}

impl Item {
    fn is_owed(&self) -> bool {
        self.reply.is_some()
    }
}

impl State {
    fn queue_start(&self) -> u64 {
        self.made.entries - self.queue.len() as u64
    }

    fn check_open(&self) -> io::Result<()> {
        match self.is_closed || self.end.is_some() {
            true => Err(io::Error::other("the run has stopped")),
            false => Ok(()),
        }
    }

    fn now(&self) -> Micros {
        wall_clock().max(self.made.wall)
    }

    fn next_item(&mut self) -> io::Result<Option<Item>> {
        if self.taken == self.queue_start() {
            self.replay = None;
            let item = self.queue.pop_front();
            self.queued_bytes -= item.as_ref().map_or(0, |item| item.text.len() + ENTRY_BYTES);
            return Ok(item);
        }
        let lost = || io::Error::other("what it gave after the checkpoint is not in its journal");
        let journal = self.journal.as_ref().filter(|_| self.taken < self.queue_start()).ok_or_else(lost)?;
        let (entry, text) = self.replay.get_or_insert_with(|| journal.replay(self.taken)).next()?.ok_or_else(lost)?;
        Ok(Some(Item { entry, text, reply: None }))
    }
}

impl Tap {
    /// One that goes on from `mark`, with whatever the journal in `folder` has after that.
    pub(super) fn new(
        name: String,
        (mark, folder): (LiveMark, Option<PathBuf>),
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
            saved: mark.totals.entries,
            read: mark,
            end: None,
            is_overdue: false,
            wake_run: Box::new(|| ()),
            is_closed: false,
            quiet: BTreeMap::new(),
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

    pub(super) fn explain(&self, reason: String) {
        lock(&self.state).reason_for_no_lane = reason;
    }

    pub fn obstruct(&self, obstacle: Option<&'static str>) {
        lock(&self.state).obstacle = obstacle;
    }

    pub(super) fn pause(&self, lane: &str, reason: String) {
        let mut state = lock(&self.state);
        state.quiet.remove(lane);
        state.reasons.insert(lane.into(), reason);
    }
}

/// The source's side.
impl Tap {
    fn append(&self, state: &mut State, item: Item) -> io::Result<()> {
        state.check_open()?;
        if let Some(journal) = &mut state.journal
            && let Err(error) = journal.append(state.made.entries, &item.entry, &item.text)
        {
            self.end(state, Err(format!("cannot write its journal: {error}")));
            return Err(error);
        }
        if let Change::Rows { lane, .. } | Change::Promise { lane, .. } | Change::Close { lane, .. } =
            &item.entry.change
        {
            state.quiet.remove(lane);
            state.reasons.remove(lane);
        }
        state.made.add(&item.entry);
        state.queued_bytes += item.text.len() + ENTRY_BYTES;
        state.queue.push_back(item);
        self.has_news.notify_all();
        Ok(())
    }

    fn append_change(&self, state: &mut State, change: Change) -> io::Result<()> {
        self.append(state, Item { entry: Entry { wall: state.now(), change }, text: Vec::new(), reply: None })
    }

    pub fn put(&self, change: Change) -> io::Result<()> {
        self.append_change(&mut lock(&self.state), change)
    }

    pub(super) fn open_lane(&self, lane: &str) -> io::Result<()> {
        let state = &mut *lock(&self.state);
        if state.made.open_lanes.contains(lane) { Ok(()) } else { self.append_change(state, Change::Open(lane.into())) }
    }

    pub(super) fn put_rows(
        &self,
        lane: &str,
        mut text: Vec<u8>,
        position: Option<Vec<u8>>,
        reply: Option<Sender<Verdict>>,
    ) -> io::Result<()> {
        text.extend(text.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
        let (count, mut state) = (memchr_iter(b'\n', &text).count() as u64, lock(&self.state));
        let (wall, first) = (state.now(), state.made.lines + 1);
        let first_stamp = wall.max(state.made.next_stamp);
        let change = Change::Rows { lane: lane.into(), lines: first..first + count, first_stamp, position };
        self.append(&mut state, Item { entry: Entry { wall, change }, text, reply })
    }

    pub(super) fn has_room(&self) -> bool {
        lock(&self.state).queued_bytes + ENTRY_BYTES < MOST_BYTES
    }

    pub fn wait_for_room(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        while state.queued_bytes >= MOST_BYTES && state.check_open().is_ok() {
            state = wait(&self.has_room, state);
        }
        state.check_open()
    }

    /// Waits until the source's watermark has reached `time`, and gives that of `lane`.
    pub fn wait_for_clock(&self, time: Micros, lane: &str) -> io::Result<Micros> {
        let mut state = lock(&self.state);
        while state.read.clock.watermark < time && state.check_open().is_ok() {
            state = wait(&self.has_room, state);
        }
        state.check_open().map(|()| state.read.clock.watermark_of(lane))
    }

    /// However many lanes are quiet, one entry moves them all.
    pub(super) fn note_quiet(&self, lane: &str) -> io::Result<()> {
        let state = &mut *lock(&self.state);
        state.reasons.remove(lane);
        let (Some(idle), now) = (self.idle.filter(|_| state.obstacle.is_none()), state.now()) else {
            return state.check_open();
        };
        let spell = state.quiet.entry(lane.into()).or_insert(Spell { first: now, last_but_one: now, last: now });
        spell.first = if now - spell.last > LONGEST_GAP { now } else { spell.first };
        (spell.last_but_one, spell.last) = (spell.last, now);
        // Each entry costs a sync and a turn of every worker, and a clock that is far behind need not be smooth.
        let period = Duration::from_micros(idle as u64 / 6).clamp(POLL, 3 * POLL);
        let is_unread = state.queue.back().is_some_and(|last| matches!(last.entry.change, Change::Quiet { .. }));
        if spell.last_but_one - spell.first < idle || is_unread || state.last_idle.elapsed() < period {
            return state.check_open();
        }
        let long = state.quiet.iter().filter(|(_, spell)| spell.last_but_one - spell.first >= idle);
        let lanes = long.map(|(lane, spell)| (lane.clone(), spell.last_but_one)).collect();
        state.last_idle = Instant::now();
        self.append_change(state, Change::Quiet { lanes, idle })
    }

    /// Waits until the first `entries` are on disk.
    pub(super) fn sync(&self, entries: u64) -> io::Result<()> {
        let mut synced = lock(&self.synced);
        if *synced < entries {
            let state = lock(&self.state);
            let (file, made) = (state.journal.as_ref().map_or(Ok(None), Journal::unsynced), state.made.entries);
            drop(state);
            if let Err(error) = file.and_then(|file| file.iter().try_for_each(|file| file.sync_data())) {
                let cause = format!("cannot write its journal: {error}");
                self.end(&mut lock(&self.state), Err(cause.clone()));
                return Err(io::Error::other(cause));
            }
            *synced = made;
        }
        Ok(())
    }
}

/// The run's side.
impl Tap {
    /// Waits until the source has said how it is written, or has ended.
    pub fn wait_for_opening(&self) -> Result<Option<Arc<Opening>>, String> {
        let is_open = |state: &mut State| state.made.opening.is_none() && state.end.is_none();
        let waited = self.has_news.wait_timeout_while(lock(&self.state), OPENING_PATIENCE, is_open);
        if waited.is_ok_and(|waited| waited.1.timed_out()) {
            (self.say)(&format!("status: the run waits for the first row of {}, which shows its format", self.name));
        }
        let state = self.has_news.wait_while(lock(&self.state), is_open).unwrap_or_else(PoisonError::into_inner);
        match (&state.made.opening, &state.end) {
            (None, Some(Err(cause))) => Err(cause.clone()),
            (opening, _) => Ok(opening.clone()),
        }
    }

    /// Waits for the first line and the text of one of the unread entries that have rows, and leaves it unread.
    pub fn peek(&self, index: usize) -> Option<(u64, Vec<u8>)> {
        let mut state = lock(&self.state);
        loop {
            match state.queue.iter().filter(|item| !item.text.is_empty()).nth(index) {
                Some(item) => return Some((item.entry.lines()?.start, item.text.clone())),
                None if state.end.is_some() || state.queued_bytes >= MOST_BYTES => return None,
                None => state = wait(&self.has_news, state),
            }
        }
    }

    pub fn mark(&self) -> LiveMark {
        lock(&self.state).read.clone()
    }

    pub(super) fn note_read(&self, mark: LiveMark) {
        lock(&self.state).read = mark;
        self.has_room.notify_all();
    }

    pub(super) fn overdue_failure(&self) -> Option<String> {
        let state = lock(&self.state);
        state.end.as_ref().filter(|_| state.is_overdue)?.clone().err()
    }

    /// Has the entries after `mark` come next, for the run that `wake` wakes.
    pub(super) fn go_back_to(&self, mark: LiveMark, wake: impl Fn() + Send + 'static) {
        let mut state = lock(&self.state);
        state.wake_run = Box::new(wake);
        (state.taken, state.replay, state.read) = (mark.totals.entries, None, mark);
    }

    /// Waits for entries, and gives about a chunk of them. One that is owed a verdict is the last, and the only one
    /// with rows.
    pub(super) fn take(&self, most_lines: u64, is_stopped: &AtomicBool) -> Taken {
        let (mut state, mut items, mut bytes, mut lines) = (lock(&self.state), Vec::<Item>::new(), 0, 0);
        while bytes < CHUNK_BYTES / 2 && lines < most_lines && !items.last().is_some_and(Item::is_owed) {
            if items.is_empty() && (state.is_closed || is_stopped.load(Ordering::SeqCst)) {
                return Taken::Stopped;
            } else if lines > 0 && state.taken == state.queue_start() && state.queue.front().is_some_and(Item::is_owed)
            {
                break;
            }
            match (state.next_item(), &state.end) {
                (Err(error), _) => return Taken::End(Err(error.to_string())),
                (Ok(Some(item)), _) => {
                    bytes += item.text.len() + ENTRY_BYTES;
                    lines += item.entry.lines().map_or(0, |lines| lines.end - lines.start);
                    state.taken += 1;
                    items.push(item);
                }
                (Ok(None), _) if !items.is_empty() => break,
                (Ok(None), Some(end)) => return Taken::End(end.clone()),
                (Ok(None), None) => state = wait(&self.has_news, state),
            }
        }
        self.has_room.notify_all();
        Taken::Items(items, state.taken)
    }

    /// Sets the flag that [`Tap::take`] was given.
    pub(super) fn stop(&self, is_stopped: &AtomicBool) {
        let _state = lock(&self.state);
        is_stopped.store(true, Ordering::SeqCst);
        self.has_news.notify_all();
    }

    /// Notes that a checkpoint has `entries`. The one before it is kept, and so is all that it lacks.
    pub(super) fn note_saved(&self, entries: u64) {
        let state = &mut *lock(&self.state);
        let earlier = std::mem::replace(&mut state.saved, entries);
        state.journal.iter_mut().for_each(|journal| journal.trim(earlier.min(entries)));
    }

    /// There is none once it has ended.
    pub(super) fn status(&self) -> Option<Status> {
        let state = lock(&self.state);
        let reason = match state.read.clock.slowest_lane().map(|lane| state.reasons.get(lane)) {
            _ if let Some(obstacle) = state.obstacle => obstacle.into(),
            None => state.reason_for_no_lane.clone(),
            Some(Some(reason)) => reason.clone(),
            Some(None) if self.idle.is_none() => "it gives no later event, and --idle is off".into(),
            Some(None) => "it gives no later event".into(),
        };
        let has_unread = state.read.totals.entries < state.made.entries;
        let clock = Some(state.read.clock.watermark).filter(|&watermark| watermark > -time::LIMIT);
        state.end.is_none().then(|| Status { name: self.name.clone(), clock, reason, has_unread })
    }
}
