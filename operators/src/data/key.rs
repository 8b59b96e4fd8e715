//! Keys: values as bytes that are equal exactly when the values are, so that 1 and 1.0 hash alike.
//!
//! Text is its own key, so the commonest key needs no encoding. Everything else starts with a byte that UTF-8
//! never uses.

use std::borrow::Cow;
use std::hash::BuildHasher;

use epl_compiler::Value;
use epl_compiler::value::whole;
use foldhash::HashMap;

use super::{Cells, Column, Rows, Texts};

const NULL: u8 = 0xF8;
const BOOLEAN: u8 = 0xF9;
const INT: u8 = 0xFA;
const DOUBLE: u8 = 0xFB;
const LIST: u8 = 0xFC;
const MAP: u8 = 0xFD;
const CLOSE: u8 = 0xFE;
const SEPARATOR: u8 = 0xFF;

/// The slot of a key that has a null in it, or that a dictionary does not hold.
pub(crate) const NO_SLOT: u32 = u32::MAX;

/// A hash that is the same on every worker.
pub(crate) fn stable_hash(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::with_seed(0).hash_one(value)
}

#[inline]
fn tagged(tag: u8, bits: u64) -> [u8; 9] {
    let mut bytes = [tag; 9];
    bytes[1..].copy_from_slice(&bits.to_le_bytes());
    bytes
}

pub(crate) fn encode(value: &Value, bytes: &mut Vec<u8>) {
    let item = |value: &Value, bytes: &mut Vec<u8>| {
        encode(value, bytes);
        bytes.push(SEPARATOR);
    };
    match value {
        Value::Null => bytes.push(NULL),
        Value::Boolean(boolean) => bytes.extend([BOOLEAN, u8::from(*boolean)]),
        Value::Int(int) => bytes.extend(tagged(INT, *int as u64)),
        Value::Double(double) => {
            bytes.extend(whole(*double).map_or(tagged(DOUBLE, double.to_bits()), |int| tagged(INT, int as u64)))
        }
        Value::Text(text) => bytes.extend_from_slice(text.as_bytes()),
        Value::List(items) => {
            bytes.push(LIST);
            items.iter().for_each(|value| item(value, bytes));
            bytes.push(CLOSE);
        }
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|entry| &entry.0);
            bytes.push(MAP);
            for (name, value) in entries {
                item(&Value::Text(name.clone()), bytes);
                item(value, bytes);
            }
            bytes.push(CLOSE);
        }
    }
}

/// Appends the key of one cell.
#[inline]
pub(crate) fn encode_cell(column: &Column, row: usize, bytes: &mut Vec<u8>) {
    match column.cells() {
        Cells::Text(texts) if !column.is_null(row) => bytes.extend_from_slice(texts.get(row)),
        Cells::Any(values) if !column.is_null(row) => encode(&values[row], bytes),
        _ => encode(&column.get(row), bytes),
    }
}

/// The key of each row of some columns.
pub(crate) struct Keys<'a> {
    texts: Cow<'a, Texts>,
    /// The rows that have a null in some column.
    null_rows: Vec<usize>,
}

impl<'a> Keys<'a> {
    pub fn new(columns: &[&'a Column], rows: usize) -> Self {
        let has_nulls = columns.iter().any(|column| !column.nulls().is_empty());
        let mut texts = Texts::default();
        match columns.first().filter(|_| columns.len() == 1 && !has_nulls).map(|column| column.cells()) {
            Some(Cells::Text(texts)) => return Self { texts: Cow::Borrowed(texts), null_rows: Vec::new() },
            Some(Cells::Int(ints)) => ints.iter().for_each(|&int| texts.push(&tagged(INT, int as u64))),
            _ => {
                let mut bytes = Vec::new();
                for row in 0..rows {
                    bytes.clear();
                    for column in columns {
                        encode_cell(column, row, &mut bytes);
                        bytes.push(SEPARATOR);
                    }
                    bytes.pop();
                    texts.push(&bytes);
                }
            }
        }
        let candidates = 0..if has_nulls { rows } else { 0 };
        let null_rows = candidates.filter(|&row| columns.iter().any(|column| column.is_null(row))).collect();
        Self { texts: Cow::Owned(texts), null_rows }
    }

    /// The keys made of the columns at `key`.
    pub fn of(columns: &'a [Column], key: &[usize], rows: usize) -> Self {
        Self::new(&key.iter().map(|&column| &columns[column]).collect::<Vec<_>>(), rows)
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn get(&self, row: usize) -> &[u8] {
        self.texts.get(row)
    }

    pub fn null_rows(&self) -> &[usize] {
        &self.null_rows
    }

    pub fn hashes(&self) -> impl Iterator<Item = u64> {
        let views = self.texts.views().iter().enumerate();
        views.map(|(row, view)| if view.is_inline() { stable_hash(view.words()) } else { stable_hash(self.get(row)) })
    }
}

/// Gives each distinct key a small number, its slot, by which state is then found without hashing.
#[derive(Default)]
pub(crate) struct Dictionary {
    short: HashMap<(u64, u64), u32>,
    long: HashMap<Box<[u8]>, u32>,
    free: Vec<u32>,
    slots: u32,
}

impl Dictionary {
    /// One more than the greatest slot given out.
    pub fn slots(&self) -> usize {
        self.slots as usize
    }

    /// Appends the slot of each of `rows` to `slots`. A new key gets a free slot, or else the next one.
    pub fn intern(&mut self, keys: &Keys<'_>, rows: &Rows<'_>, slots: &mut Vec<u32>) {
        let Self { short, long, free, slots: next } = self;
        let mut vacant = || free.pop().unwrap_or_else(|| std::mem::replace(next, *next + 1));
        let views = keys.texts.views();
        slots.reserve(rows.len());
        rows.for_each(|row| {
            slots.push(if views[row].is_inline() {
                *short.entry(views[row].words()).or_insert_with(&mut vacant)
            } else if let Some(&slot) = long.get(keys.get(row)) {
                slot
            } else {
                *long.entry(keys.get(row).into()).or_insert_with(&mut vacant)
            });
        });
    }

    /// The slot of each key. Null equals nothing, so a key with a null has none.
    pub fn find(&self, keys: &Keys<'_>) -> Vec<u32> {
        let find = |(row, view): (usize, &super::text::View)| {
            if view.is_inline() { self.short.get(&view.words()) } else { self.long.get(keys.get(row)) }
        };
        let mut slots: Vec<u32> =
            keys.texts.views().iter().enumerate().map(|key| find(key).copied().unwrap_or(NO_SLOT)).collect();
        keys.null_rows.iter().for_each(|&row| slots[row] = NO_SLOT);
        slots
    }

    /// Forgets the keys whose slots `is_live` rejects.
    pub fn retain(&mut self, mut is_live: impl FnMut(usize) -> bool) {
        let before = self.short.len() + self.long.len();
        let mut keep = |slot: &mut u32| {
            let keep = is_live(*slot as usize);
            self.free.extend((!keep).then_some(*slot));
            keep
        };
        self.short.retain(|_, slot| keep(slot));
        self.long.retain(|_, slot| keep(slot));
        self.shrink_to(before);
    }

    /// Forgets every key, and starts again from slot 0.
    pub fn clear(&mut self) {
        let before = self.short.len() + self.long.len();
        self.short.clear();
        self.long.clear();
        (self.free, self.slots) = (Vec::new(), 0);
        self.shrink_to(before);
    }

    /// Sweeping a table costs as much as its capacity, so one that a burst left large is cut back.
    fn shrink_to(&mut self, recent_keys: usize) {
        self.short.shrink_to(4 * recent_keys);
        self.long.shrink_to(4 * recent_keys);
    }
}
