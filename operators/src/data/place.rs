//! Event order, as data.
//!
//! An event's place is (time, root, tail), compared in that order. The *root* is what began the chain of
//! causes: a tick, a delayed event, an input row or the close of the instant, in this order. The *tail* is empty
//! for the root itself. For a derived event it starts with its depth below the root and its query's position,
//! and goes on with the places of the events that it matched. No counter and no thread has a say in it.

use std::cmp::Ordering;

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::key::stable_hash;
use super::{Rows, drop_front, prefetch_at};

/// The roots, in order.
pub(crate) mod root {
    /// Before every event of its time, as an open start is.
    pub const BEFORE_ALL: u64 = 0;
    /// Plus the number of the timer's stream.
    pub const TICK: u64 = 1;
    /// The timers of Esper statements.
    pub const TIMER: u64 = 1 << 59;
    pub const DELAYED: u64 = 1 << 60;
    /// Plus the row's position.
    pub const INPUT: u64 = 1 << 61;
    /// The start of an input event that ends later.
    pub const INTERVAL: u64 = CLOSE - 1;
    /// Plus the query's level.
    pub const CLOSE: u64 = 1 << 62;
    /// After every event of its time, as an open end is.
    pub const AFTER_ALL: u64 = (1 << 63) - 1;
}

/// Where an input event came from. Among events of one time, the lower position is the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(u64);

impl Position {
    const LINE_BITS: u32 = 45;
    /// The most sources that one run can have.
    pub const SOURCES: usize = 1 << 16;

    /// The row at `line` of the source numbered `source`.
    #[inline]
    pub fn new(source: usize, line: u64) -> Self {
        Self(((source % Self::SOURCES) as u64) << Self::LINE_BITS | line & ((1 << Self::LINE_BITS) - 1))
    }

    /// The number of the source.
    pub fn source(self) -> usize {
        (self.0 >> Self::LINE_BITS) as usize
    }

    /// The line within the source.
    pub fn line(self) -> u64 {
        self.0 & ((1 << Self::LINE_BITS) - 1)
    }

    /// The position that is this number, which is less than 2<sup>61</sup>.
    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn root(self) -> u64 {
        root::INPUT | self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place<'a> {
    pub time: Micros,
    pub root: u64,
    pub tail: &'a [u64],
}

impl Place<'_> {
    /// The longest tail that an event keeps. Past it, a digest stands for the rest, so that a deep cascade or a cycle
    /// cannot grow its events without bound. The digest only ever orders events that agree on all the words before it.
    pub const LONGEST_TAIL: usize = 128;

    /// Cuts the tail that begins at `start` of `words` down to [`Self::LONGEST_TAIL`].
    #[inline]
    pub fn cap_tail(words: &mut Vec<u64>, start: usize) {
        if words.len() - start > Self::LONGEST_TAIL {
            let rest = words.split_off(start + Self::LONGEST_TAIL - 2);
            words.extend([stable_hash((0u8, &rest)), stable_hash((1u8, &rest))]);
        }
    }

    pub fn at(time: Micros, root: u64) -> Self {
        Self { time, root, tail: &[] }
    }

    /// The input row that this is, or that caused it at the same time.
    pub fn position(self) -> Option<Position> {
        (root::INPUT..root::INTERVAL).contains(&self.root).then(|| Position(self.root - root::INPUT))
    }

    /// When a delayed event was sent. For any other, its own time.
    pub fn sent_at(self) -> Micros {
        match self.tail {
            [0, time, ..] if self.root == root::DELAYED => (time ^ 1 << 63) as Micros,
            _ => self.time,
        }
    }

    /// How many queries lie between the root and this event.
    pub fn depth(self) -> u64 {
        self.tail.first().map_or(0, |header| header >> 32)
    }

    /// The first word of the tail of an event that this one causes in the query at `statement`.
    pub fn header_of_effect(self, statement: u32) -> u64 {
        (self.depth() + 1) << 32 | u64::from(statement)
    }

    /// A time as a word that sorts as the time does, and is never zero.
    #[inline]
    pub fn time_word(time: Micros) -> u64 {
        time as u64 ^ 1 << 63
    }

    /// Appends words that sort as the place does, and that are not a prefix of another place's.
    #[inline]
    pub fn write(self, words: &mut Vec<u64>) {
        words.extend([Self::time_word(self.time), self.root << 1 | u64::from(!self.tail.is_empty())]);
        self.write_tail(words);
    }

    /// Appends the tail. Most are too short to be worth a call to copy memory.
    #[inline(always)]
    pub fn write_tail(self, words: &mut Vec<u64>) {
        match *self.tail {
            [] => {}
            [word] => words.push(word),
            _ => words.extend_from_slice(self.tail),
        }
    }
}

/// A place that outlives its batch.
#[derive(Clone, Debug)]
pub(crate) struct OwnedPlace(Micros, u64, Vec<u64>);

impl OwnedPlace {
    pub fn new(place: Place<'_>) -> Self {
        Self(place.time, place.root, place.tail.to_vec())
    }

    /// The place whose tail is what `write_tail` appends.
    pub fn with_tail(time: Micros, root: u64, write_tail: impl FnOnce(&mut Vec<u64>)) -> Self {
        let mut tail = Vec::new();
        write_tail(&mut tail);
        Self(time, root, tail)
    }

    pub fn get(&self) -> Place<'_> {
        Place { time: self.0, root: self.1, tail: &self.2 }
    }
}

/// Whether each time is later than the one before. Unlike a comparison, a subtraction vectorises on every processor.
pub(crate) fn times_rise(times: &[Micros]) -> bool {
    times.windows(2).fold(-1, |signs, pair| signs & pair[0].wrapping_sub(pair[1])) < 0
}

/// A column of places.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Places {
    pub times: Vec<Micros>,
    roots: Vec<u64>,
    /// Where each row's tail ends in `words`. It is empty while no row has one.
    tail_ends: Vec<usize>,
    words: Vec<u64>,
}

impl Places {
    pub fn of_roots(times: Vec<Micros>, roots: Vec<u64>) -> Self {
        Self { times, roots, ..Self::default() }
    }

    /// The starts of the input events that end here. A line number says nothing of the order of rows that end at
    /// different times, so an interval starts where it would in a sorted file: after the inputs of that time.
    pub fn starting_at(&self, times: &[Micros]) -> Self {
        let mut starts = Self::with_capacity(times.len());
        for (row, &time) in times.iter().enumerate() {
            match self.get(row) {
                end if end.time == time => starts.push(end),
                end => starts.push_with(time, root::INTERVAL, |words| end.write(words)),
            }
        }
        starts
    }

    pub fn with_capacity(rows: usize) -> Self {
        Self::of_roots(Vec::with_capacity(rows), Vec::with_capacity(rows))
    }

    pub fn len(&self) -> usize {
        self.times.len()
    }

    #[inline]
    pub fn get(&self, row: usize) -> Place<'_> {
        Place { time: self.times[row], root: self.roots[row], tail: self.tail(row) }
    }

    /// Asks for the places at `rows` to be brought into the cache.
    pub fn prefetch(&self, rows: &[u32]) {
        for &row in rows {
            prefetch_at(&self.times, row as usize);
            prefetch_at(&self.roots, row as usize);
        }
    }

    #[inline]
    fn tail(&self, row: usize) -> &[u64] {
        let Some(&end) = self.tail_ends.get(row) else { return &[] };
        &self.words[row.checked_sub(1).map_or(0, |previous| self.tail_ends[previous])..end]
    }

    #[inline]
    pub fn push(&mut self, place: Place<'_>) {
        self.push_with(place.time, place.root, |words| place.write_tail(words));
    }

    /// Appends a place whose tail is what `write_tail` appends.
    #[inline]
    pub fn push_with(&mut self, time: Micros, root: u64, write_tail: impl FnOnce(&mut Vec<u64>)) {
        write_tail(&mut self.words);
        if !self.words.is_empty() {
            if self.tail_ends.is_empty() {
                self.tail_ends.reserve(self.times.capacity());
                self.tail_ends.resize(self.len(), 0);
            }
            self.tail_ends.push(self.words.len());
        }
        self.times.push(time);
        self.roots.push(root);
    }

    pub fn extend(&mut self, from: &Places, rows: &Rows<'_>) {
        if !from.words.is_empty() {
            self.tail_ends.resize(self.len(), 0);
            self.tail_ends.reserve(rows.len());
            match rows {
                Rows::Range(range) if !range.is_empty() => {
                    let first = range.start.checked_sub(1).map_or(0, |previous| from.tail_ends[previous]);
                    let base = self.words.len();
                    self.words.extend_from_slice(&from.words[first..from.tail_ends[range.end - 1]]);
                    self.tail_ends.extend(from.tail_ends[range.clone()].iter().map(|end| end - first + base));
                }
                _ => {
                    self.words.reserve(from.words.len().div_ceil(from.len()) * rows.len().min(from.len()));
                    rows.for_each(|row| {
                        from.get(row).write_tail(&mut self.words);
                        self.tail_ends.push(self.words.len());
                    });
                }
            }
        }
        rows.copy(&from.times, &mut self.times);
        rows.copy(&from.roots, &mut self.roots);
        self.tail_ends.resize(if self.words.is_empty() { 0 } else { self.len() }, self.words.len());
    }

    pub fn drop_front(&mut self, count: usize) {
        if let Some(&words) = self.tail_ends.get(count.wrapping_sub(1)) {
            drop_front(&mut self.words, words);
            let rows = if self.words.is_empty() { self.len() } else { count };
            drop_front(&mut self.tail_ends, rows);
            self.tail_ends.iter_mut().for_each(|end| *end -= words);
        }
        drop_front(&mut self.times, count);
        drop_front(&mut self.roots, count);
    }

    /// Makes each derived event one of the query at its statement.
    pub fn set_statements(&mut self, statements: impl Iterator<Item = u32>) {
        let mut first = 0;
        for (&end, statement) in self.tail_ends.iter().zip(statements) {
            self.words[first] = self.words[first] >> 32 << 32 | u64::from(statement);
            first = end;
        }
    }

    /// The number of words in the longest tail.
    pub fn longest_tail(&self) -> usize {
        let later = self.tail_ends.windows(2).map(|pair| pair[1] - pair[0]);
        later.fold(self.tail_ends.first().copied().unwrap_or(0), usize::max)
    }

    /// Makes room for tails of `words` words in all.
    pub fn reserve_words(&mut self, words: usize) {
        self.words.reserve(words);
    }

    pub fn take(&self, rows: &Rows<'_>) -> Places {
        let mut taken = Places::default();
        taken.extend(self, rows);
        taken
    }

    #[inline(always)]
    fn compare(&self, a: usize, b: usize) -> Ordering {
        self.times[a].cmp(&self.times[b]).then_with(|| self.get(a).cmp(&self.get(b)))
    }

    /// Whether the roots rise and no time falls, as in a sorted file with ties. It vectorises as [`times_rise`] does.
    fn roots_rise(&self) -> bool {
        self.roots.windows(2).fold(u64::MAX, |signs, pair| signs & pair[0].wrapping_sub(pair[1])) >> 63 == 1
            && self.times.windows(2).fold(0, |signs, pair| signs | pair[1].wrapping_sub(pair[0])) >= 0
    }

    /// Places right after these, for the events that they cause in the query at `statement`, one each.
    pub fn effects(self, statement: u32) -> Places {
        if self.words.is_empty() {
            let header = Place::at(0, 0).header_of_effect(statement);
            return Places { words: vec![header; self.len()], tail_ends: (1..=self.len()).collect(), ..self };
        }
        let mut effects = Places::with_capacity(self.len());
        effects.reserve_words(self.words.len() + self.len());
        for cause in (0..self.len()).map(|row| self.get(row)) {
            effects.push_with(cause.time, cause.root, |words| {
                words.push(cause.header_of_effect(statement));
                cause.write_tail(words);
            });
        }
        effects
    }

    /// The rows in event order, or `None` if they are in it already.
    pub fn order(&self) -> Option<Vec<u32>> {
        if times_rise(&self.times) || self.roots_rise() || (1..self.len()).all(|row| self.compare(row - 1, row).is_le())
        {
            return None;
        }
        let mut keyed: Vec<(u64, u32)> = (0..self.len() as u32).map(|row| (0, row)).collect();
        self.sort_from(0, &mut keyed);
        Some(keyed.into_iter().map(|(_, row)| row).collect())
    }

    /// Sorts rows that agree on their first `word` words, one word at a time. Matches of one event share long
    /// prefixes, which a comparison of whole places would read again and again.
    fn sort_from(&self, word: usize, keyed: &mut [(u64, u32)]) {
        /// Runs this short, and ties this deep, are quicker to sort by comparing whole places.
        const FEW: usize = 8;
        const DEEP: usize = 64;
        if keyed.len() <= FEW || word == DEEP {
            return keyed.sort_by(|a, b| self.compare(a.1 as usize, b.1 as usize));
        }
        // The copies of an event for several variants have one place.
        if word >= 2 && keyed.iter().all(|entry| self.tail(entry.1 as usize).len() <= word - 2) {
            return;
        }
        for (key, row) in keyed.iter_mut() {
            *key = match word {
                0 => Place::time_word(self.times[*row as usize]),
                1 => self.roots[*row as usize],
                _ => self.tail(*row as usize).get(word - 2).copied().unwrap_or(0),
            };
        }
        // The stable sort merges the runs that are in order already.
        keyed.sort_by_key(|entry| entry.0);
        keyed
            .chunk_by_mut(|a, b| a.0 == b.0)
            .filter(|tied| tied.len() > 1)
            .for_each(|tied| self.sort_from(word + 1, tied));
    }
}
