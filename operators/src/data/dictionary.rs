//! Gives each distinct key a small number, its slot, by which state is then found without hashing.
//!
//! Keys lie in slot order, so a sweep reads them and their state from front to back. The hash table holds only slots,
//! each tagged with the spare bits of its key's hash, four to a bucket. Nearly every look-up reads one bucket and one key.

use std::hash::BuildHasher;
use std::hint::select_unpredictable;
use std::ops::Range;

use foldhash::quality::RandomState;

use super::key::{Keys, NO_SLOT};
use super::size::{Size, extrapolate};
use super::text::View;
use super::{positions, prefetch_at};

/// A short key's view, or a long key's hash and [`LONG`].
type Words = (u64, u64);

/// No view has either of these as its second word.
const LONG: u64 = u64::MAX;
const VACANT: Words = (0, u64::MAX - 1);

/// It fills from the front.
type Bucket = [u32; 4];
const EMPTY: u32 = u32::MAX;

const UNSURE: u32 = NO_SLOT - 1;

/// The keys that are looked up together. One that is new in a block is found at a glance in the next.
const BLOCK: usize = 256;

/// A dictionary with no more keys than this mostly stays in the cache.
const CACHED_KEYS: usize = 1 << 11;

/// Two cells for each slot, and more while they all fit in the fastest cache.
#[inline]
fn wanted_buckets(slots: usize) -> usize {
    slots.clamp(1, 1024).max(slots.div_ceil(2))
}

pub(crate) struct Dictionary {
    /// By linear probing. Its length is a power of two.
    table: Vec<Bucket>,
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

/// The high bits of a second product make up for the patterns in the first.
#[inline(always)]
fn hash(words: Words, seeds: Words) -> u32 {
    let product = u128::from(words.0 ^ seeds.0) * u128::from(words.1 ^ seeds.1);
    ((product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32
}

/// The bits of `hash` that no slot of a table with so many buckets needs. Taken out of a cell that has this tag, they
/// leave its slot. Any other cell, and an empty one, gives more than any slot.
#[inline(always)]
fn tag(hash: u32, buckets: usize) -> u32 {
    hash & !((4 * buckets - 1) as u32)
}

/// A slot of `bucket` that has this tag. If it has none, `NO_SLOT`, or `UNSURE` if it may have overflowed.
#[inline(always)]
fn candidate([a, b, c, d]: Bucket, tag: u32, slots: usize) -> u32 {
    let tagged = (a ^ tag).min(b ^ tag).min((c ^ tag).min(d ^ tag));
    select_unpredictable((tagged as usize) < slots, tagged, UNSURE + u32::from(d == EMPTY))
}

impl Default for Dictionary {
    fn default() -> Self {
        let (table, hasher) = (vec![[EMPTY; 4]], RandomState::default());
        let seeds = (hasher.hash_one(0), hasher.hash_one(1));
        Self { table, keys: Vec::new(), long: Vec::new(), free: Vec::new(), slots: 0, hasher, seeds }
    }
}

impl Dictionary {
    /// One more than the greatest slot given out.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The key that has `slot`.
    pub fn key(&self, slot: usize) -> Box<[u8]> {
        match self.keys[slot] {
            (_, LONG) => self.long[slot].clone(),
            (low, high) => View::of_words(low, high).inline_bytes().into(),
        }
    }

    /// Appends the slot of each of `rows` to `slots`. A new key gets a free slot, or else the next one.
    pub fn intern(&mut self, keys: &Keys<'_>, rows: Range<usize>, slots: &mut Vec<u32>) {
        let first = slots.len();
        slots.resize(first + rows.len(), NO_SLOT);
        let mut were_new = false;
        for (block, start) in slots[first..].chunks_mut(BLOCK).zip(rows.step_by(BLOCK)) {
            // A glance at new keys is wasted, unless the table is so large that it needs fetching.
            if !were_new || self.keys.len() > 16 * CACHED_KEYS {
                self.glance(keys, start, block);
            }
            let known = self.len();
            // Where keys repeat, most blocks have no other, and this test is far quicker than listing them.
            if block.iter().fold(false, |any, &slot| any | (slot >= UNSURE)) {
                for at in positions(block.iter().map(|&slot| slot >= UNSURE)).into_iter().map(|at| at as usize) {
                    block[at] = self.settle(self.words(keys, start + at), || keys.get(start + at));
                }
            }
            were_new = 4 * (self.len() - known) > 3 * block.len();
        }
    }

    /// The slot of one key.
    pub fn intern_one(&mut self, key: &[u8]) -> u32 {
        self.settle(View::inline(key).map_or_else(|| self.long_words(key), |view| view.words()), || key)
    }

    /// The slot of each key. Null equals nothing, so a key with a null has none.
    pub fn find(&self, keys: &Keys<'_>) -> Vec<u32> {
        let mut slots = vec![NO_SLOT; keys.len()];
        slots.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)).for_each(|(block, start)| self.glance(keys, start, block));
        for row in positions(slots.iter().map(|&slot| slot == UNSURE)).into_iter().map(|row| row as usize) {
            let words = self.words(keys, row);
            slots[row] = self.probe(words, hash(words, self.seeds), || keys.get(row)).unwrap_or(NO_SLOT);
        }
        keys.null_rows().iter().for_each(|&row| slots[row] = NO_SLOT);
        slots
    }

    /// Gives the keys from `start` on their slots, or `NO_SLOT`, if their first buckets tell. The others get `UNSURE`.
    fn glance(&self, keys: &Keys<'_>, start: usize, slots: &mut [u32]) {
        let rows = start..start + slots.len();
        if keys.are_short() {
            return self.glance_at(keys.views()[rows].iter().map(View::words), slots);
        }
        let words: Vec<Words> = rows.clone().map(|row| self.words(keys, row)).collect();
        self.glance_at(words.iter().copied(), slots);
        for ((row, words), slot) in rows.zip(words).zip(slots) {
            if words.1 == LONG && *slot < UNSURE && *self.long[*slot as usize] != *keys.get(row) {
                *slot = UNSURE;
            }
        }
    }

    /// It does not branch on what it finds, which cannot be predicted.
    #[inline(always)]
    fn glance_at(&self, words: impl Iterator<Item = Words> + Clone, slots: &mut [u32]) {
        let Some(last) = self.keys.len().checked_sub(1) else { return slots.fill(NO_SLOT) };
        let (mask, seeds) = (self.table.len() - 1, self.seeds);
        let (table, keys) = (&self.table[..=mask], &self.keys[..=last]);
        let candidate = |hash: u32| candidate(table[hash as usize & mask], tag(hash, mask + 1), last + 1);
        let confirm = |slot: u32, words: Words| {
            let held = keys[last.min(slot as usize)];
            select_unpredictable((held.0 ^ words.0) | (held.1 ^ words.1) == 0, slot, UNSURE.max(slot))
        };
        if last < CACHED_KEYS {
            return slots
                .iter_mut()
                .zip(words)
                .for_each(|(slot, words)| *slot = confirm(candidate(hash(words, seeds)), words));
        }
        // Each loop asks for the memory that the next will read.
        for (slot, words) in slots.iter_mut().zip(words.clone()) {
            *slot = hash(words, seeds);
            prefetch_at(table, *slot as usize & mask);
        }
        for slot in slots.iter_mut() {
            *slot = candidate(*slot);
            prefetch_at(keys, last.min(*slot as usize));
        }
        slots.iter_mut().zip(words).for_each(|(slot, words)| *slot = confirm(*slot, words));
    }

    #[inline(always)]
    fn words(&self, keys: &Keys<'_>, row: usize) -> Words {
        keys.views()[row].short_words().unwrap_or_else(|| self.long_words(keys.get(row)))
    }

    #[inline(never)]
    fn long_words(&self, key: &[u8]) -> Words {
        (self.hasher.hash_one(key), LONG)
    }

    /// The key's slot, or else the bucket that has room for it.
    #[inline(always)]
    fn probe<'k>(&self, words: Words, hash: u32, key: impl Fn() -> &'k [u8]) -> Result<u32, usize> {
        let mask = self.table.len() - 1;
        let is_its = |&slot: &u32| {
            self.keys.get(slot as usize) == Some(&words) && (words.1 != LONG || *self.long[slot as usize] == *key())
        };
        let mut bucket = hash as usize & mask;
        if candidate(self.table[bucket], tag(hash, mask + 1), self.keys.len()) == NO_SLOT {
            return Err(bucket);
        }
        loop {
            if let Some(slot) = self.table[bucket].map(|cell| cell ^ tag(hash, mask + 1)).into_iter().find(is_its) {
                return Ok(slot);
            } else if self.table[bucket][3] == EMPTY {
                return Err(bucket);
            }
            bucket = (bucket + 1) & mask;
        }
    }

    /// The key's slot, which it gets now if it has none.
    #[inline(always)]
    fn settle<'k>(&mut self, words: Words, key: impl Fn() -> &'k [u8]) -> u32 {
        let hash = hash(words, self.seeds);
        let bucket = match self.probe(words, hash, &key) {
            Ok(slot) => return slot,
            Err(bucket) => bucket,
        };
        let slot = self.free.pop().unwrap_or(self.keys.len() as u32);
        match self.keys.get_mut(slot as usize) {
            Some(vacant) => *vacant = words,
            None => self.keys.push(words),
        }
        if words.1 == LONG {
            self.long.resize_with(self.long.len().max(slot as usize + 1), Box::default);
            self.long[slot as usize] = key().into();
        }
        self.slots = self.slots.max(self.keys.len());
        if wanted_buckets(self.keys.len()) > self.table.len() {
            self.rebuild(self.keys.len());
        } else {
            self.enter(bucket, hash, slot);
        }
        slot
    }

    #[inline(always)]
    fn enter(&mut self, bucket: usize, hash: u32, slot: u32) {
        let cell = tag(hash, self.table.len()) | slot;
        let bucket = &mut self.table[bucket];
        bucket[bucket[..3].iter().map(|&cell| usize::from(cell != EMPTY)).sum::<usize>()] = cell;
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.keys.len() - self.free.len()
    }

    /// Makes the table anew, with room for `slots` slots.
    #[inline(never)]
    fn rebuild(&mut self, slots: usize) {
        self.table = vec![[EMPTY; 4]; wanted_buckets(slots).next_power_of_two()];
        let mask = self.table.len() - 1;
        for slot in positions(self.keys.iter().map(|words| words.1 != VACANT.1)) {
            let hash = hash(self.keys[slot as usize], self.seeds);
            let mut bucket = hash as usize & mask;
            while self.table[bucket][3] != EMPTY {
                bucket = (bucket + 1) & mask;
            }
            self.enter(bucket, hash, slot);
        }
    }

    /// Forgets the keys whose slots `is_live` rejects. It is asked about vacant slots too.
    pub fn retain(&mut self, mut is_live: impl FnMut(usize) -> bool) {
        let (before, slots) = (self.len(), self.keys.len());
        for (slot, words) in self.keys.iter_mut().enumerate() {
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
            self.rebuild(slots);
        }
    }
}

impl Size for Dictionary {
    fn heap(&self, sample: usize) -> usize {
        let long = extrapolate(self.long.len(), sample, self.long.iter().map(|key| size_of_val(key) + key.len()));
        size_of_val(&self.table[..]) + size_of_val(&self.keys[..]) + long
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use epl_compiler::Type;

    use super::{Dictionary, Keys, NO_SLOT};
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
            dictionary.intern(&keys, 0..names.len(), &mut slots);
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
