//! For each key, the list of its events in event order. A range of time is then a stretch of one list.

use epl_compiler::time::Micros;

use crate::data::key::NO_SLOT;

/// An event in a list. Its time is repeated here so that a search does not leave the list.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub time: Micros,
    /// The event's number among all that its table has ever held.
    pub row: u64,
}

#[derive(Default)]
struct List {
    /// The first ones may have expired: they are dropped only when room is needed.
    entries: Vec<Entry>,
    dropped: u64,
}

/// The entries from `start` up to `end` in the list of one key.
#[derive(Clone, Copy)]
pub(crate) struct Stretch {
    pub slot: u32,
    pub start: u32,
    pub end: u32,
}

impl Stretch {
    pub const NONE: Stretch = Stretch { slot: NO_SLOT, start: 0, end: 0 };

    #[inline]
    pub fn len(self) -> u32 {
        self.end - self.start
    }
}

#[derive(Default)]
pub(crate) struct Index {
    /// By the key's slot.
    lists: Vec<List>,
    /// Whether two events of one key have ever had one time.
    pub has_ties: bool,
}

impl Index {
    /// Appends events that are numbered from `first_row`. Those that end before `horizon` may be dropped.
    pub fn extend(&mut self, slots: &[u32], slot_count: usize, times: &[Micros], first_row: u64, horizon: Micros) {
        self.lists.resize_with(slot_count.max(self.lists.len()), List::default);
        for ((&slot, &time), row) in slots.iter().zip(times).zip(first_row..) {
            let Some(list) = self.lists.get_mut(slot as usize) else { continue };
            self.has_ties |= list.entries.last().is_some_and(|last| last.time == time);
            if list.entries.len() == list.entries.capacity() {
                list.make_room(horizon);
            }
            list.entries.push(Entry { time, row });
        }
    }

    #[inline]
    pub fn entries(&self, slot: u32) -> &[Entry] {
        self.history(slot).0
    }

    /// The entries of a key, and how many came before them.
    #[inline]
    pub fn history(&self, slot: u32) -> (&[Entry], u64) {
        self.lists.get(slot as usize).map_or((&[], 0), |list| (&list.entries, list.dropped))
    }

    /// For each slot, the stretch of its list from `earliest` to `latest`, inclusive.
    pub fn stretches(&self, slots: &[u32], earliest: &[Micros], latest: &[Micros]) -> Vec<Stretch> {
        let (mut previous, mut entries) = (Stretch::NONE, &[][..]);
        let find = |((&slot, &earliest), &latest): ((&u32, &Micros), &Micros)| {
            let (start, end);
            if slot == previous.slot {
                end = seek_near(entries, latest + 1, previous.end as usize);
                start = seek_near(entries, earliest, previous.start as usize);
            } else {
                entries = self.entries(slot);
                (start, end) = seek_both(entries, earliest, latest + 1);
            }
            previous = Stretch { slot, start: start.min(end) as u32, end: end as u32 };
            previous
        };
        slots.iter().zip(earliest).zip(latest).map(find).collect()
    }

    /// Whether a key has an event that ends at or after `horizon`. If not, its list is emptied.
    pub fn expire(&mut self, slot: usize, horizon: Micros) -> bool {
        /// A list this small is kept for the slot's next key, so that ever-new keys do not allocate.
        const REUSED: usize = 4;
        let Some(list) = self.lists.get_mut(slot) else { return false };
        let is_live = list.entries.last().is_some_and(|last| last.time >= horizon);
        if !is_live {
            list.entries.clear();
            list.entries.shrink_to(REUSED);
        }
        is_live
    }
}

impl List {
    /// Drops the expired entries if that frees enough room to pay for moving the rest.
    #[inline(never)]
    fn make_room(&mut self, horizon: Micros) {
        let expired = self.entries.partition_point(|entry| entry.time < horizon);
        if self.entries.is_empty() {
            self.entries.reserve_exact(1);
        } else if 4 * expired >= self.entries.len() {
            self.entries.drain(..expired);
            self.dropped += expired as u64;
        }
    }
}

/// The numbers of entries that end before `first` and before `second`.
#[inline(always)]
fn seek_both(entries: &[Entry], first: Micros, second: Micros) -> (usize, usize) {
    /// A list this short is quicker to count through than to bisect.
    const SHORT: usize = 16;
    if entries.len() <= SHORT {
        entries
            .iter()
            .fold((0, 0), |(a, b), entry| (a + usize::from(entry.time < first), b + usize::from(entry.time < second)))
    } else {
        (entries.partition_point(|entry| entry.time < first), entries.partition_point(|entry| entry.time < second))
    }
}

/// The number of entries that end before `time`, which is likely to be `guess` or next to it.
#[inline(always)]
fn seek_near(entries: &[Entry], time: Micros, guess: usize) -> usize {
    let is_before = |at: usize| entries.get(at).map(|entry| entry.time < time);
    let left_is_before = |at: usize| is_before(at.wrapping_sub(1)) != Some(false);
    if is_before(guess) == Some(true) {
        if is_before(guess + 1) != Some(true) {
            return guess + 1;
        }
    } else if left_is_before(guess) {
        return guess;
    } else if left_is_before(guess - 1) {
        return guess - 1;
    }
    entries.partition_point(|entry| entry.time < time)
}
