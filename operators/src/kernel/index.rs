//! For each key, the list of its events in event order. A range of time is then a stretch of one list.
//!
//! The lists hold nothing but row numbers, and share one arena, so that many keys fit in the cache and a new key
//! allocates nothing.

use std::hint::select_unpredictable;
use std::ops::Range;

use epl_compiler::time::Micros;

use crate::data::key::NO_SLOT;
use crate::data::{self, gather, times_rise};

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
}

impl Index {
    /// Appends the table's rows from `first_row` on. `slots` and `times` are those of all its rows.
    pub fn extend(&mut self, slots: &[u32], slot_count: usize, times: &[Micros], first_row: usize) {
        self.lists.resize(slot_count.max(self.lists.len()), List::default());
        let may_tie = !self.has_ties && !times_rise(&times[first_row.saturating_sub(1)..]);
        for (row, &slot) in (first_row..).zip(&slots[first_row..]) {
            let Some(&list) = self.lists.get(slot as usize) else { continue };
            if may_tie && list.start < list.end {
                self.has_ties |= times[self.row(list.end - 1)] == times[row];
            }
            let end = if list.end < list.ceiling { list.end } else { self.make_room(slot as usize) };
            self.arena[end as usize] = self.base.wrapping_add(row as u32);
            self.lists[slot as usize].end = end + 1;
        }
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
    }

    /// Whether a key has events. If not, its list is made ready for the slot's next key.
    #[inline]
    pub fn sweep(&mut self, slot: usize) -> bool {
        let Some(list) = self.lists.get_mut(slot) else { return false };
        let (is_live, room) = (list.start < list.end, (list.ceiling - list.floor) as usize);
        if room > Self::KEPT_ROOM && !is_live {
            (list.floor, list.ceiling, self.abandoned) = (0, 0, self.abandoned + room);
        }
        // Which keys have events cannot be predicted.
        let moved = select_unpredictable(is_live, 0, list.start.wrapping_sub(list.floor));
        (list.start, list.end) = (list.start.wrapping_sub(moved), list.end.wrapping_sub(moved));
        list.shift = list.shift.wrapping_add(moved);
        is_live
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
        self.arena[position as usize].wrapping_sub(self.base) as usize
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
        let (mut starts, limits): (Vec<u32>, Vec<u32>) =
            slots.iter().map(|&slot| self.list(slot)).map(|list| (list.start, list.end)).unzip();
        self.skip(&mut starts, &limits, times, earliest, |time, earliest| time < earliest);
        let mut ends = starts.clone();
        self.skip(&mut ends, &limits, times, latest, |time, latest| time <= latest);
        slots.iter().zip(starts).zip(ends).map(|((&slot, start), end)| Stretch { slot, start, end }).collect()
    }

    /// Moves each position towards its limit, past the events whose time `is_before` its bound.
    #[inline(always)]
    fn skip(
        &self,
        positions: &mut [u32],
        limits: &[u32],
        times: &[Micros],
        bounds: &[Micros],
        is_before: impl Fn(Micros, Micros) -> bool,
    ) {
        if levels(positions, limits) <= 2 {
            return self.bisect(positions, limits, times, bounds, is_before);
        }
        // The bounds are mostly close together. An event whose row is outside them needs no look at its time.
        let (least, greatest) = bounds.iter().fold((Micros::MAX, Micros::MIN), |(a, b), &x| (a.min(x), b.max(x)));
        let [first, last] = [least, greatest].map(|bound| times.partition_point(|&time| is_before(time, bound)) as i32);
        let mut limits = limits.to_vec();
        for (position, limit) in positions.iter_mut().zip(&mut limits) {
            let length = *limit - *position;
            if let Some(numbers) = self.arena[*position as usize..].first_chunk().filter(|_| length as usize <= SHORT) {
                let (sure, possible) = count_below(numbers, length as usize, self.base, first, last);
                (*position, *limit) = (*position + sure, *position + possible);
            }
        }
        let open = data::positions(positions.iter().zip(&limits).map(|(position, limit)| position < limit));
        let mut moved = gather(positions, &open);
        self.bisect(&mut moved, &gather(&limits, &open), times, &gather(bounds, &open), is_before);
        open.iter().zip(moved).for_each(|(&at, position)| positions[at as usize] = position);
    }

    /// Does what `skip` does. All the bisections take a step together, with no branch, so that their cache misses overlap.
    #[inline(always)]
    fn bisect(
        &self,
        positions: &mut [u32],
        limits: &[u32],
        times: &[Micros],
        bounds: &[Micros],
        is_before: impl Fn(Micros, Micros) -> bool,
    ) {
        let (arena, base) = (&self.arena[..], self.base);
        for step in (0..levels(positions, limits)).rev().map(|level| 1 << level) {
            for ((position, &limit), &bound) in positions.iter_mut().zip(limits).zip(bounds) {
                let next = select_unpredictable(step < limit - *position, position.wrapping_add(step), limit);
                // A bisection that has ended reads any time, and stays where it is.
                let row = arena[next.saturating_sub(1) as usize].wrapping_sub(base) as usize;
                *position = select_unpredictable(
                    is_before(times[select_unpredictable(*position < limit, row, 0)], bound),
                    next,
                    *position,
                );
            }
        }
    }
}

/// The steps that the longest of some bisections takes.
fn levels(positions: &[u32], limits: &[u32]) -> u32 {
    let lengths = positions.iter().zip(limits).fold(0, |bits, (position, limit)| bits | (limit - position));
    u32::BITS - lengths.leading_zeros()
}

/// A list this short is quicker to count through, several rows to an instruction, than to bisect.
const SHORT: usize = 16;

/// How many of the first `length` rows are below `first`, and how many are below `last`.
#[inline(always)]
fn count_below(numbers: &[u32; SHORT], length: usize, base: u32, first: i32, last: i32) -> (u32, u32) {
    /// From `SHORT - length` on, it makes the rows past `length` as great as can be.
    const PADDING: [[u32; SHORT]; 2] = [[0; SHORT], [u32::MAX; SHORT]];
    let padding = &PADDING.as_flattened()[SHORT - length..][..SHORT];
    let rows: [i32; SHORT] = std::array::from_fn(|at| (numbers[at].wrapping_sub(base) | padding[at]) as i32 & i32::MAX);
    let count = |bound: i32| rows.iter().map(|&row| row.wrapping_sub(bound) as u32 >> 31).sum();
    (count(first), count(last))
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
