//! The run's side of a tap: it takes entries, from memory or from the journal, and says how far it has got.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use epl_compiler::time;

use super::{ENTRY_BYTES, Item, MOST_BYTES, State, Tap, wait};
use crate::bookmark::LiveMark;
use crate::chunker::CHUNK_BYTES;
use crate::live::entry::Opening;
use crate::live::journal::{LOST, Replay};
use crate::{Status, lock};

const OPENING_PATIENCE: Duration = Duration::from_secs(5);

pub(in crate::live) enum Taken {
    /// Entries, and the number of all up to the last of them.
    Items(Vec<Item>, u64),
    End(Result<(), String>),
    Stopped,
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

    fn next_item(&mut self) -> io::Result<Option<Item>> {
        if self.taken == self.queue_start() {
            self.replay = None;
            let item = self.queue.pop_front();
            self.queued_bytes -= item.as_ref().map_or(0, |item| item.text.len() + ENTRY_BYTES);
            return Ok(item);
        }
        let lost = || io::Error::other(LOST);
        let journal = self.journal.as_ref().filter(|_| self.taken < self.queue_start()).ok_or_else(lost)?;
        let (entry, text) = self.replay.get_or_insert_with(|| journal.replay(self.taken)).next()?.ok_or_else(lost)?;
        Ok(Some(Item { entry, text, reply: None }))
    }
}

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

    pub(in crate::live) fn note_read(&self, mark: LiveMark) {
        lock(&self.state).read = mark;
        self.has_room.notify_all();
    }

    pub(in crate::live) fn overdue_failure(&self) -> Option<String> {
        let state = lock(&self.state);
        state.end.as_ref().filter(|_| state.is_overdue)?.clone().err()
    }

    /// Has the entries after `mark` come next, for the run that `wake` wakes.
    pub(in crate::live) fn go_back_to(&self, mark: LiveMark, wake: impl Fn() + Send + 'static) {
        let mut state = lock(&self.state);
        state.wake_run = Box::new(wake);
        (state.taken, state.replay, state.read) = (mark.totals.entries, None, mark);
    }

    /// Waits for entries, and gives about a chunk of them. One that is owed a verdict is the last, and the only one
    /// with rows.
    pub(in crate::live) fn take(&self, most_lines: u64, is_stopped: &AtomicBool) -> Taken {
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
    pub(in crate::live) fn stop(&self, is_stopped: &AtomicBool) {
        let _state = lock(&self.state);
        is_stopped.store(true, Ordering::SeqCst);
        self.has_news.notify_all();
    }

    /// Reads the journal from the entry `first` on.
    pub(in crate::live) fn replay(&self, first: u64) -> io::Result<Replay> {
        lock(&self.state).journal.as_ref().map(|journal| journal.replay(first)).ok_or_else(|| io::Error::other(LOST))
    }

    /// Notes that there is a checkpoint with a use for `needed`. The one before it is kept, and so is what that needs.
    pub(in crate::live) fn note_saved(&self, needed: Vec<Range<u64>>) {
        let state = &mut *lock(&self.state);
        let earlier = std::mem::replace(&mut state.kept, needed);
        state.journal.iter_mut().for_each(|journal| journal.trim(&[&earlier, &state.kept]));
    }

    /// There is none once it has ended.
    pub(in crate::live) fn status(&self) -> Option<Status> {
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
