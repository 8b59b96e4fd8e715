//! Gives each distinct key a small number, its slot, by which state is then found without hashing.
//!
//! Keys lie in slot order, and the hash table holds only slots. It can therefore be sparse enough for nearly every
//! look-up to end at its first probe, and a sweep reads keys and their state from front to back.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;

use foldhash::quality::RandomState;

use super::key::{Keys, NO_SLOT};
use super::text::View;
use super::{Rows, positions};

/// A short key's view, or a long key's hash and [`LONG`].
type Words = (u64, u64);

/// No view has either of these as its second word.
const LONG: u64 = u64::MAX;
const VACANT: Words = (0, u64::MAX - 1);

const UNSURE: u32 = NO_SLOT - 1;

const FEWEST_CELLS: usize = 16;

/// Four cells for each key, and more while they all fit in the fastest cache.
#[inline]
fn wanted_cells(keys: usize) -> usize {
    (16 * keys).clamp(FEWEST_CELLS, 4096).max(4 * keys)
}

pub(crate) struct Dictionary {
    /// Slots, by linear probing. Its length is a power of two.
    table: Vec<u32>,
    /// By slot.
    keys: Vec<Words>,
    /// By slot, as far as the last long key.
    long: Vec<Box<[u8]>>,
    /// The vacant slots among `keys`, the lowest last.
    free: Vec<u32>,
    slots: usize,
    hasher: RandomState,
    /// Random, so that no input can be made to collide.
    seeds: Words,
}

/// The first cell to try for a key. The high bits of a second product make up for the patterns in the first.
#[inline(always)]
fn home(words: Words, seeds: Words, cells: usize) -> usize {
    let product = u128::from(words.0 ^ seeds.0) * u128::from(words.1 ^ seeds.1);
    ((product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize & (cells - 1)
}

impl Default for Dictionary {
    fn default() -> Self {
        let (table, hasher) = (vec![NO_SLOT; FEWEST_CELLS], RandomState::default());
        let seeds = (hasher.hash_one(0), hasher.hash_one(1));
        Self { table, keys: Vec::new(), long: Vec::new(), free: Vec::new(), slots: 0, hasher, seeds }
    }
}

impl Dictionary {
    /// One more than the greatest slot given out.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// Appends the slot of each of `rows` to `slots`. A new key gets a free slot, or else the next one.
    pub fn intern(&mut self, keys: &Keys<'_>, rows: &Rows<'_>, slots: &mut Vec<u32>) {
        /// A key that is new in one block is found at a glance in the next.
        const BLOCK: usize = 256;
        let first = slots.len();
        slots.resize(first + rows.len(), NO_SLOT);
        for (block, start) in slots[first..].chunks_mut(BLOCK).zip((0..).step_by(BLOCK)) {
            match rows {
                Rows::Range(range) => self.glance(keys.views()[range.start + start..].iter(), block),
                Rows::Picked(rows) => self.glance(rows[start..].iter().map(|&row| &keys.views()[row as usize]), block),
            }
            for at in positions(block.iter().map(|&slot| slot >= UNSURE)) {
                let row = rows.get(start + at as usize);
                let words = self.words(keys.views()[row].short_words(), keys, row);
                block[at as usize] =
                    self.probe(words, keys, row).unwrap_or_else(|cell| self.insert(cell, words, keys, row));
            }
        }
    }

    /// Gives each short key the slot in its first cell if that is its own or `NO_SLOT`, and any other key `UNSURE`.
    /// It does not branch, so its cache misses overlap.
    #[inline(always)]
    fn glance<'a>(&self, views: impl Iterator<Item = &'a View>, slots: &mut [u32]) {
        let Some(last) = self.keys.len().checked_sub(1) else { return slots.fill(NO_SLOT) };
        let (table, keys, seeds) = (&self.table[..], &self.keys[..=last], self.seeds);
        for (found, view) in slots.iter_mut().zip(views) {
            let words = view.words();
            let slot = table[home(words, seeds, table.len())];
            let held = keys[select_unpredictable(slot as usize <= last, slot as usize, last)];
            let is_sure = ((held.0 ^ words.0) | (held.1 ^ words.1) == 0) | ((slot == NO_SLOT) & view.is_inline());
            *found = select_unpredictable(is_sure, slot, UNSURE);
        }
    }

    /// The slot of each key. Null equals nothing, so a key with a null has none.
    pub fn find(&self, keys: &Keys<'_>) -> Vec<u32> {
        let mut slots = vec![NO_SLOT; keys.len()];
        self.glance(keys.views().iter(), &mut slots);
        for row in positions(slots.iter().map(|&slot| slot == UNSURE)).into_iter().map(|row| row as usize) {
            slots[row] =
                self.probe(self.words(keys.views()[row].short_words(), keys, row), keys, row).unwrap_or(NO_SLOT);
        }
        keys.null_rows().iter().for_each(|&row| slots[row] = NO_SLOT);
        slots
    }

    #[inline(always)]
    fn words(&self, short: Option<Words>, keys: &Keys<'_>, row: usize) -> Words {
        short.unwrap_or_else(|| (self.hash_long(keys, row), LONG))
    }

    #[inline(never)]
    fn hash_long(&self, keys: &Keys<'_>, row: usize) -> u64 {
        self.hasher.hash_one(keys.get(row))
    }

    /// The key's slot, or else the empty cell where it belongs.
    #[inline(always)]
    fn probe(&self, words: Words, keys: &Keys<'_>, row: usize) -> Result<u32, usize> {
        let mut cell = home(words, self.seeds, self.table.len());
        loop {
            let slot = self.table[cell];
            let Some(&held) = self.keys.get(slot as usize) else { return Err(cell) };
            if held == words && (words.1 != LONG || *self.long[slot as usize] == *keys.get(row)) {
                return Ok(slot);
            }
            cell = (cell + 1) & (self.table.len() - 1);
        }
    }

    #[inline]
    fn insert(&mut self, cell: usize, words: Words, keys: &Keys<'_>, row: usize) -> u32 {
        let slot = self.free.pop().unwrap_or(self.keys.len() as u32);
        match self.keys.get_mut(slot as usize) {
            Some(vacant) => *vacant = words,
            None => self.keys.push(words),
        }
        if words.1 == LONG {
            self.long.resize_with(self.long.len().max(slot as usize + 1), Box::default);
            self.long[slot as usize] = keys.get(row).into();
        }
        (self.table[cell], self.slots) = (slot, self.slots.max(self.keys.len()));
        if wanted_cells(self.len()) > self.table.len() {
            self.rebuild(self.len());
        }
        slot
    }

    fn len(&self) -> usize {
        self.keys.len() - self.free.len()
    }

    /// Makes the table anew, with room for `keys` keys.
    #[inline(never)]
    fn rebuild(&mut self, keys: usize) {
        self.table = vec![NO_SLOT; wanted_cells(keys).next_power_of_two()];
        for slot in positions(self.keys.iter().map(|words| words.1 != VACANT.1)) {
            let mut cell = home(self.keys[slot as usize], self.seeds, self.table.len());
            while self.table[cell] != NO_SLOT {
                cell = (cell + 1) & (self.table.len() - 1);
            }
            self.table[cell] = slot;
        }
    }

    /// Forgets the keys whose slots `is_live` rejects.
    pub fn retain(&mut self, mut is_live: impl FnMut(usize) -> bool) {
        let before = self.len();
        for (slot, words) in self.keys.iter_mut().enumerate().filter(|(_, words)| **words != VACANT) {
            *words = select_unpredictable(is_live(slot), *words, VACANT);
        }
        self.keys.truncate(self.keys.iter().rposition(|words| *words != VACANT).map_or(0, |last| last + 1));
        self.keys.shrink_to(2 * before);
        self.long.truncate(self.keys.len());
        let forgotten = self.long.iter_mut().zip(&self.keys).filter(|(_, words)| **words == VACANT);
        forgotten.for_each(|(bytes, _)| *bytes = Box::default());
        self.free = positions(self.keys.iter().map(|words| words.1 == VACANT.1));
        self.free.reverse();
        if self.len() < before {
            self.rebuild(before);
        }
    }

    /// Forgets every key, and starts again from slot 0.
    pub fn clear(&mut self) {
        let before = self.len();
        self.keys.clear();
        self.keys.shrink_to(FEWEST_CELLS + 2 * before);
        (self.long, self.free, self.slots) = (Vec::new(), Vec::new(), 0);
        // Where many keys and few take turns, the table should not have to grow again each time.
        let cells = wanted_cells(before).next_power_of_two().max(self.table.len() / 2);
        self.table = vec![NO_SLOT; cells];
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use epl_compiler::Type;

    use super::{Dictionary, Keys, NO_SLOT, Rows};
    use crate::data::Column;

    #[test]
    fn short_and_long_keys_keep_their_slots_until_they_are_forgotten() {
        let (mut dictionary, mut known) = (Dictionary::default(), HashMap::new());
        for round in 0..20 {
            let names: Vec<String> =
                (0..300).map(|at| (at * 7 + round * 50) % 900).map(|n| format!("{n:0w$}", w = n % 40)).collect();
            let column = Column::from_values(Type::Text, names.iter().map(|name| name.as_str().into()));
            let (keys, mut slots) = (Keys::new(&[&column], names.len()), Vec::new());
            let expected: Vec<u32> = names.iter().map(|name| known.get(name).copied().unwrap_or(NO_SLOT)).collect();
            assert_eq!(dictionary.find(&keys), expected);
            dictionary.intern(&keys, &Rows::Range(0..names.len()), &mut slots);
            for (name, slot) in names.into_iter().zip(slots) {
                assert!(known.contains_key(&name) || known.values().all(|&other| other != slot));
                assert_eq!(*known.entry(name).or_insert(slot), slot);
            }
            dictionary.retain(|slot| (slot + round) % 3 < 2);
            known.retain(|_, slot| (*slot as usize + round) % 3 < 2);
        }
        assert!(dictionary.slots() <= 900);
    }
}
