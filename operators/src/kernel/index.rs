//! For each key, the list of its events in event order. A range of time is then a stretch of one list.
//!
//! The lists hold nothing but row numbers, and share one arena, so that many keys fit in the cache and a new key
//! allocates nothing.

use std::hint::select_unpredictable;
use std::ops::Range;

use epl_compiler::time::Micros;

use crate::data::key::NO_SLOT;
use crate::data::{drop_front, positions, prefetch_at, times_rise};

/// The positions from `start` up to `end` of an index, all in the list of one key. They hold until it is changed.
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

    /// Takes up to `count` events off the start or, if `NEWEST`, off the end.
    #[inline]
    pub fn split_off<const NEWEST: bool>(&mut self, count: u32) -> Stretch {
        let cut = if NEWEST { self.end - count.min(self.len()) } else { self.start + count.min(self.len()) };
        let (older, newer) = (Stretch { end: cut, ..*self }, Stretch { start: cut, ..*self });
        *self = if NEWEST { older } else { newer };
        if NEWEST { newer } else { older }
    }

    #[inline]
    pub fn positions(self) -> Range<u32> {
        self.start..self.end
    }
}

/// A list has the positions from `floor` up to `ceiling`, and fills those from `start` up to `end`.
#[derive(Clone, Copy, Default)]
struct List {
    floor: u32,
    start: u32,
    end: u32,
    ceiling: u32,
    /// Added to a position, it counts the events that the list has had before that one.
    shift: u32,
}

#[derive(Default)]
pub(crate) struct Index {
    /// By the key's slot.
    lists: Vec<List>,
    /// Each event's row plus `base`. Both wrap around.
    arena: Vec<u32>,
    base: u32,
    /// How much of the arena belongs to no list.
    abandoned: usize,
    /// Whether two events of one key have ever had one time.
    pub has_ties: bool,
    /// If they are kept, how many events each row's list had before it, modulo 2³².
    pub ordinals: Option<Vec<u32>>,
}

impl Index {
    /// Appends the table's rows from `first_row` on. `slots` and `times` are those of all its rows.
    pub fn extend(&mut self, slots: &[u32], slot_count: usize, times: &[Micros], first_row: usize) {
        /// How many rows before its turn a row's place in the arena is fetched. Its list is fetched twice as early.
        const AHEAD: usize = 12;
        self.lists.resize(slot_count.max(self.lists.len()), List::default());
        let may_tie = !self.has_ties && !times_rise(&times[first_row.saturating_sub(1)..]);
        let mut ordinals = self.ordinals.take();
        ordinals.iter_mut().for_each(|ordinals| ordinals.resize(slots.len(), 0));
        for (row, &slot) in (first_row..).zip(&slots[first_row..]) {
            if let Some(&[near, .., far]) = slots.get(row + AHEAD..=row + 2 * AHEAD) {
                prefetch_at(&self.lists, far as usize);
                prefetch_at(&self.arena, self.list(near).end as usize);
            }
            let Some(&list) = self.lists.get(slot as usize) else { continue };
            if may_tie && list.start < list.end {
                self.has_ties |= times[self.row(list.end - 1)] == times[row];
            }
            let end = if list.end < list.ceiling { list.end } else { self.make_room(slot as usize) };
            self.arena[end as usize] = self.base.wrapping_add(row as u32);
            self.lists[slot as usize].end = end + 1;
            if let Some(ordinals) = &mut ordinals {
                ordinals[row] = list.end.wrapping_add(list.shift);
            }
        }
        self.ordinals = ordinals;
    }

    /// Moves a full list to the floor of its room or, if that does not suit its length, to a new one. Returns its end.
    #[inline(never)]
    fn make_room(&mut self, slot: usize) -> u32 {
        let mut list = self.lists[slot];
        let (length, room) = ((list.end - list.start) as usize, (list.ceiling - list.floor) as usize);
        if 4 * length >= 3 * room || room > 8 * length + Self::KEPT_ROOM {
            self.abandoned += room;
            (list.floor, list.ceiling) = allot(&mut self.arena, 2 * length + 2);
        }
        self.arena.copy_within(list.start as usize..list.end as usize, list.floor as usize);
        self.lists[slot] = list.moved_to_floor();
        self.lists[slot].end
    }

    /// A list with no more room than this keeps it, even for the slot's next key.
    const KEPT_ROOM: usize = 16;

    /// Drops the oldest event of each of `slots`.
    pub fn drop_oldest(&mut self, slots: &[u32]) {
        for &slot in slots {
            if let Some(list) = self.lists.get_mut(slot as usize) {
                list.start += 1;
            }
        }
    }

    /// Takes note that the table has lost its first `rows` rows, which are in no list.
    pub fn renumber(&mut self, rows: usize) {
        self.base = self.base.wrapping_add(rows as u32);
        self.ordinals.iter_mut().for_each(|ordinals| drop_front(ordinals, rows));
    }

    /// Marks the slots that have events. The lists of the others are made ready for their next keys.
    pub fn sweep(&mut self, has_events: &mut [bool]) {
        for (list, has_events) in self.lists.iter_mut().zip(has_events) {
            let (is_live, room) = (list.start < list.end, (list.ceiling - list.floor) as usize);
            if room > Self::KEPT_ROOM && !is_live {
                (list.floor, list.ceiling, self.abandoned) = (0, 0, self.abandoned + room);
            }
            // Which keys have events cannot be predicted.
            let moved = select_unpredictable(is_live, 0, list.start.wrapping_sub(list.floor));
            (list.start, list.end) = (list.start.wrapping_sub(moved), list.end.wrapping_sub(moved));
            list.shift = list.shift.wrapping_add(moved);
            *has_events |= is_live;
        }
    }

    /// Closes the gaps in the arena, once they are enough to pay for it.
    pub fn compact(&mut self) {
        if 2 * self.abandoned <= self.arena.len() + self.lists.len() {
            return;
        }
        let mut arena = Vec::with_capacity(self.arena.len() - self.abandoned);
        for list in &mut self.lists {
            (list.floor, list.ceiling) = allot(&mut arena, (list.ceiling - list.floor) as usize);
            let events = &self.arena[list.start as usize..list.end as usize];
            arena[list.floor as usize..][..events.len()].copy_from_slice(events);
            *list = list.moved_to_floor();
        }
        (self.arena, self.abandoned) = (arena, 0);
    }

    /// The row of the event at `position`.
    #[inline(always)]
    pub fn row(&self, position: u32) -> usize {
        self.row_finder()(position) as usize
    }

    /// [`Index::row`], for a loop that should not read the index's own fields again each time.
    #[inline(always)]
    pub fn row_finder(&self) -> impl Fn(u32) -> u32 {
        let (arena, base) = (&self.arena[..], self.base);
        move |position| arena[position as usize].wrapping_sub(base)
    }

    /// The rows of the events at `positions`.
    #[inline(always)]
    pub fn rows(&self, positions: Range<u32>) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        let base = self.base;
        self.arena[positions.start as usize..positions.end as usize].iter().map(move |n| n.wrapping_sub(base) as usize)
    }

    /// The whole list of a key.
    #[inline]
    pub fn list(&self, slot: u32) -> Stretch {
        const EMPTY: &List = &List { floor: 0, start: 0, end: 0, ceiling: 0, shift: 0 };
        let list = self.lists.get(slot as usize).unwrap_or(EMPTY);
        Stretch { slot, start: list.start, end: list.end }
    }

    /// How many events its list had before the first of `stretch`, modulo 2³². Moving the list does not change it.
    pub fn ordinal(&self, stretch: Stretch) -> u32 {
        stretch.start.wrapping_add(self.lists[stretch.slot as usize].shift)
    }

    /// The position of the first event of `stretch` whose row is not `is_before`.
    pub fn partition_point(&self, stretch: Stretch, is_before: impl Fn(usize) -> bool) -> u32 {
        let numbers = &self.arena[stretch.start as usize..stretch.end as usize];
        stretch.start + numbers.partition_point(|number| is_before(number.wrapping_sub(self.base) as usize)) as u32
    }

    /// For each slot, the stretch of its list from `earliest` to `latest`, inclusive. `times` are the table's.
    pub fn stretches(&self, slots: &[u32], times: &[Micros], earliest: &[Micros], latest: &[Micros]) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = slots.iter().map(|&slot| self.list(slot)).collect();
        self.trim::<false>(&mut stretches, times, earliest);
        self.trim::<true>(&mut stretches, times, latest);
        stretches
    }

    /// For each of `rows`, whose slots are `slots`, the stretch of its list from `earliest` up to itself. It needs the
    /// ordinals, and finds the ends without a search.
    pub fn stretches_up_to(
        &self,
        (slots, rows): (&[u32], &[u32]),
        times: &[Micros],
        earliest: &[Micros],
    ) -> Vec<Stretch> {
        let ordinals = self.ordinals.as_deref().expect("the join has asked for them");
        let up_to = |(&slot, &row): (&u32, &u32)| {
            let Some(list) = self.lists.get(slot as usize) else { return Stretch::NONE };
            prefetch_at(&self.arena, list.start as usize);
            prefetch_at(&self.arena, list.end as usize);
            let earlier = ordinals[row as usize].wrapping_sub(list.shift).wrapping_sub(list.start);
            // One that has expired has none before it.
            Stretch {
                slot,
                start: list.start,
                end: list.start + if earlier < list.end - list.start { earlier } else { 0 },
            }
        };
        let mut stretches: Vec<Stretch> = slots.iter().zip(rows).map(up_to).collect();
        self.trim::<false>(&mut stretches, times, earliest);
        stretches
    }

    /// Takes the events before its bound off each stretch or, if `NEWEST`, those after it.
    ///
    /// A list holds little more than a look-up needs, so there are mostly few. They go one at a time for as long as
    /// that settles many stretches, and then by bisection.
    fn trim<const NEWEST: bool>(&self, stretches: &mut [Stretch], times: &[Micros], bounds: &[Micros]) {
        let mut open = positions(stretches.iter().map(|stretch| stretch.len() > 0));
        // The newest event is often the one that is looking, so the first step proves nothing.
        let mut before = [usize::MAX; 2];
        while !open.is_empty() && open.len() <= before[0] / 2 {
            before = [before[1], open.len()];
            self.cut::<NEWEST, false>(1, stretches, &mut open, times, bounds);
        }
        let lengths = open.iter().fold(0, |bits, &at| bits | stretches[at as usize].len());
        for level in (0..u32::BITS - lengths.leading_zeros()).rev() {
            self.cut::<NEWEST, true>(1 << level, stretches, &mut open, times, bounds);
        }
    }

    /// Takes up to `most` events off each open stretch, if all of those are out of bounds. One stays open if it has
    /// events left, and has lost some or is being bisected.
    ///
    /// Each loop is short and has no branch, so that its cache misses overlap.
    #[inline(never)]
    fn cut<const NEWEST: bool, const BISECTS: bool>(
        &self,
        most: u32,
        stretches: &mut [Stretch],
        open: &mut Vec<u32>,
        times: &[Micros],
        bounds: &[Micros],
    ) {
        let (arena, base) = (&self.arena[..], self.base);
        let count = |stretch: Stretch| if BISECTS { stretch.len().min(most) } else { 1 };
        let innermost =
            |stretch: Stretch| if NEWEST { stretch.end - count(stretch) } else { stretch.start + count(stretch) - 1 };
        let row = |&at: &u32| {
            let row = arena[innermost(stretches[at as usize]) as usize].wrapping_sub(base);
            prefetch_at(times, row as usize);
            row
        };
        let rows: Vec<u32> = open.iter().map(row).collect();
        let (items, mut kept) = (&mut open[..], 0);
        for (next, row) in (0..items.len()).zip(rows) {
            let (at, time) = (items[next] as usize, times[row as usize]);
            let (stretch, is_out) = (&mut stretches[at], if NEWEST { time > bounds[at] } else { time < bounds[at] });
            let taken = select_unpredictable(is_out, count(*stretch), 0);
            if NEWEST {
                stretch.end -= taken
            } else {
                stretch.start += taken
            }
            items[kept] = at as u32;
            kept += usize::from((is_out | BISECTS) & (stretch.len() > 0));
        }
        open.truncate(kept);
    }
}

impl List {
    #[inline]
    fn moved_to_floor(self) -> List {
        let shift = self.shift.wrapping_add(self.start).wrapping_sub(self.floor);
        List { start: self.floor, end: self.floor + (self.end - self.start), shift, ..self }
    }
}

/// Adds `room` positions to `arena`. Returns the first, and the one after the last.
fn allot(arena: &mut Vec<u32>, room: usize) -> (u32, u32) {
    let (floor, ceiling) = (arena.len(), arena.len() + room);
    arena.resize(ceiling, 0);
    (floor as u32, u32::try_from(ceiling).expect("an index has fewer than 2³² positions"))
}
