//! Keys: values as bytes that are equal exactly when the values are, so that 1 and 1.0 hash alike.
//!
//! Text is its own key, so the commonest key needs no encoding. Everything else starts with a byte that UTF-8
//! never uses.

pub(crate) mod decode;

use std::borrow::{Borrow, Cow};
use std::hash::BuildHasher;

use epl_compiler::Value;
use epl_compiler::value::whole;

pub(crate) use super::dictionary::Dictionary;
use super::text::View;
use super::{Cells, Column, Texts};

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

/// A tag, a length and the bytes of `bits` up to the last that is not zero, so that several small numbers make a
/// short key.
#[inline]
fn tagged(tag: u8, bits: u64) -> View {
    let length = (u64::BITS - bits.leading_zeros()).div_ceil(8);
    View::of_bits(u128::from(tag) | u128::from(length) << 8 | u128::from(bits) << 16, 2 + length as usize)
}

/// Where a key is written.
pub(crate) trait Bytes {
    fn add(&mut self, bytes: &[u8]);
}

impl Bytes for Vec<u8> {
    fn add(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Bytes for smallvec::SmallVec<[u8; 16]> {
    #[inline]
    fn add(&mut self, bytes: &[u8]) {
        // For a few bytes, `SmallVec`'s own ways take longer to get started than this takes in all.
        if bytes.len() <= 8 { bytes.iter().for_each(|&byte| self.push(byte)) } else { self.extend_from_slice(bytes) }
    }
}

pub(crate) fn encode(value: &Value, bytes: &mut impl Bytes) {
    match value {
        Value::Null => bytes.add(&[NULL]),
        Value::Boolean(boolean) => bytes.add(&[BOOLEAN, u8::from(*boolean)]),
        Value::Int(int) => bytes.add(tagged(INT, *int as u64).inline_bytes()),
        Value::Double(double) => {
            let key = whole(*double).map_or(tagged(DOUBLE, double.to_bits()), |int| tagged(INT, int as u64));
            bytes.add(key.inline_bytes());
        }
        Value::Text(text) => bytes.add(text.as_bytes()),
        Value::List(items) => {
            bytes.add(&[LIST]);
            items.iter().for_each(|value| encode_part(value, bytes));
            bytes.add(&[CLOSE]);
        }
        Value::Map(entries) => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|entry| &entry.0);
            bytes.add(&[MAP]);
            for (name, value) in entries {
                encode_part(&Value::Text(name.clone()), bytes);
                encode_part(value, bytes);
            }
            bytes.add(&[CLOSE]);
        }
    }
}

/// Appends one of the several values that make a key.
pub(crate) fn encode_part(value: &Value, bytes: &mut impl Bytes) {
    encode(value, bytes);
    bytes.add(&[SEPARATOR]);
}

/// The key that [`Keys`] gives a row with these values.
pub(crate) fn of_values(values: impl IntoIterator<Item = impl Borrow<Value>>) -> smallvec::SmallVec<[u8; 16]> {
    let mut bytes: smallvec::SmallVec<_> = decode::of_parts(values);
    bytes.pop();
    bytes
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

/// The keys of columns of text and integers without nulls, a column at a time, if all of them are short.
fn short_keys(columns: &[&Column]) -> Option<Texts> {
    fn append(keys: &mut Option<Vec<View>>, parts: impl Iterator<Item = View>) -> Option<()> {
        let Some(keys) = keys else {
            *keys = Some(parts.collect());
            return Some(());
        };
        keys.iter_mut().zip(parts).try_for_each(|(key, part)| key.join(SEPARATOR, &part).map(|longer| *key = longer))
    }
    let mut keys = None;
    for column in columns {
        match column.cells() {
            Cells::Text(texts) => append(&mut keys, texts.short_views()?.iter().copied())?,
            Cells::Int(ints) => append(&mut keys, ints.iter().map(|&int| tagged(INT, int as u64)))?,
            _ => return None,
        }
    }
    keys.map(Texts::of_views)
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
        if let ([column], false) = (columns, has_nulls)
            && let Cells::Text(texts) = column.cells()
        {
            return Self { texts: Cow::Borrowed(texts), null_rows: Vec::new() };
        }
        let texts = (!has_nulls).then(|| short_keys(columns)).flatten().unwrap_or_else(|| {
            let (mut texts, mut bytes) = (Texts::default(), Vec::new());
            for row in 0..rows {
                bytes.clear();
                for column in columns {
                    encode_cell(column, row, &mut bytes);
                    bytes.push(SEPARATOR);
                }
                bytes.pop();
                texts.push(&bytes);
            }
            texts
        });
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

    pub(super) fn views(&self) -> &[View] {
        self.texts.views()
    }

    pub(super) fn are_short(&self) -> bool {
        self.texts.short_views().is_some()
    }

    pub fn null_rows(&self) -> &[usize] {
        &self.null_rows
    }

    pub fn hashes(&self) -> impl Iterator<Item = u64> {
        let views = self.texts.views().iter().enumerate();
        views.map(|(row, view)| view.short_words().map_or_else(|| stable_hash(self.get(row)), stable_hash))
    }
}
