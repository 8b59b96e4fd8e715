//! The source's side of a tap: it makes entries, and waits when it is too far ahead.

use std::io;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use epl_compiler::time::{self, Micros};
use memchr::memchr_iter;

use super::{ENTRY_BYTES, Item, MOST_BYTES, State, Tap, wait};
use crate::live::entry::{Change, Entry};
use crate::live::journal::Journal;
use crate::{POLL, Verdict, lock};

/// A lane that goes for longer without a look was cut off or held up, as its senders may have been.
const LONGEST_GAP: Micros = 2 * time::SECOND;
/// How much text a source's lanes may give between two looks at their leads: all together, and each.
const LEAD_BYTES: usize = 128 << 20;
const LEAD_BYTES_OF_LANE: RangeInclusive<usize> = 1 << 20..=32 << 20;

/// Keeps a lane from running far ahead of one that is slow or gone, while its events wait in memory.
#[derive(Default)]
pub(super) struct Lead {
    /// Where the lane stood at the last look, and how much it has given since.
    mark: Option<Micros>,
    bytes: usize,
}

/// The times of the looks that have found a lane quiet.
pub(super) struct Spell {
    first: Micros,
    /// Only this one counts, since the process may have been held up between the last look and its time.
    last_but_one: Micros,
    last: Micros,
}

impl State {
    /// The slowest lane is never ahead, since the source's watermark is its own. So holding the others back cannot keep
    /// the clock from moving.
    fn is_ahead(&mut self, lane: &str) -> bool {
        let share = LEAD_BYTES / self.made.open_lanes.len().max(1);
        let (most, clock) = (share.clamp(*LEAD_BYTES_OF_LANE.start(), *LEAD_BYTES_OF_LANE.end()), &self.read.clock);
        let Some(lead) = self.leads.get_mut(lane).filter(|lead| lead.bytes >= most) else { return false };
        let is_ahead = lead.mark > Some(clock.watermark);
        if !is_ahead {
            *lead = Lead { mark: Some(clock.watermark_of(lane)), bytes: 0 };
        }
        is_ahead
    }
}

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
        match &item.entry.change {
            Change::Rows { lane, .. } => state.leads.entry(lane.clone()).or_default().bytes += item.text.len(),
            Change::Close { lane, .. } => _ = state.leads.remove(lane),
            _ => {}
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

    pub(in crate::live) fn open_lane(&self, lane: &str) -> io::Result<()> {
        let state = &mut *lock(&self.state);
        if state.made.open_lanes.contains(lane) { Ok(()) } else { self.append_change(state, Change::Open(lane.into())) }
    }

    pub(in crate::live) fn put_rows(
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

    pub(in crate::live) fn has_room(&self) -> bool {
        lock(&self.state).queued_bytes + ENTRY_BYTES < MOST_BYTES
    }

    pub fn wait_for_room(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        while state.queued_bytes >= MOST_BYTES && state.check_open().is_ok() {
            state = wait(&self.has_room, state);
        }
        state.check_open()
    }

    pub fn is_ahead(&self, lane: &str) -> bool {
        lock(&self.state).is_ahead(lane)
    }

    pub fn wait_while_ahead(&self, lane: &str) -> io::Result<()> {
        let mut state = lock(&self.state);
        while state.is_ahead(lane) && state.check_open().is_ok() {
            state = wait(&self.has_room, state);
        }
        state.check_open()
    }

    /// However many lanes are quiet, one entry moves them all.
    pub(in crate::live) fn note_quiet(&self, lane: &str) -> io::Result<()> {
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
    pub(in crate::live) fn sync(&self, entries: u64) -> io::Result<()> {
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

    pub(in crate::live) fn explain(&self, reason: String) {
        lock(&self.state).reason_for_no_lane = reason;
    }

    pub fn obstruct(&self, obstacle: Option<&'static str>) {
        lock(&self.state).obstacle = obstacle;
    }

    pub(in crate::live) fn pause(&self, lane: &str, reason: String) {
        let mut state = lock(&self.state);
        state.quiet.remove(lane);
        state.reasons.insert(lane.into(), reason);
    }
}
