//! A column of text in which short strings, which most keys are, need no indirection.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{Rows, drop_front};

/// The longest string that is held in its view.
const INLINE: usize = 15;
const OUT_OF_LINE: u8 = u8::MAX;

/// A short string's bytes, zeros and length; or a long string's offset and length, and [`OUT_OF_LINE`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct View([u8; 16]);

impl View {
    #[inline(always)]
    pub fn inline(bytes: &[u8]) -> Option<View> {
        // Overlapping loads of a fixed size are several times quicker than a copy of variable length.
        let length = bytes.len();
        let bits = if length > INLINE {
            return None;
        } else if length >= 8 {
            let word = |at: usize| u128::from(u64::from_le_bytes(bytes[at..at + 8].as_chunks().0[0]));
            word(0) | word(length - 8) << (8 * (length - 8))
        } else if length >= 4 {
            let word = |at: usize| u64::from(u32::from_le_bytes(bytes[at..at + 4].as_chunks().0[0]));
            u128::from(word(0) | word(length - 4) << (8 * (length - 4)))
        } else if length > 0 {
            let byte = |at: usize| u32::from(bytes[at]) << (8 * at);
            u128::from(byte(0) | byte(length / 2) | byte(length - 1))
        } else {
            0
        };
        Some(View::of_bits(bits, length))
    }

    fn out_of_line(offset: usize, length: usize) -> View {
        View((offset as u128 | (length as u128) << 64 | u128::from(OUT_OF_LINE) << 120).to_le_bytes())
    }

    #[inline]
    pub fn is_inline(&self) -> bool {
        self.0[INLINE] != OUT_OF_LINE
    }

    /// The two words of a short string.
    #[inline(always)]
    pub fn short_words(&self) -> Option<(u64, u64)> {
        Some(self.words()).filter(|words| words.1 >> 56 != u64::from(OUT_OF_LINE))
    }

    /// The short string `self`, then `separator`, then the short string `other`; or `None` if that is not short.
    #[inline]
    pub fn join(&self, separator: u8, other: &View) -> Option<View> {
        const BYTES: u128 = u128::MAX >> 8;
        let (first, second) = (u128::from_le_bytes(self.0), u128::from_le_bytes(other.0));
        let (head, tail) = ((first >> 120) as usize, (second >> 120) as usize);
        (head + tail < INLINE).then(|| {
            let rest = (second & BYTES) << 8 | u128::from(separator);
            View::of_bits(first & BYTES | rest << (8 * head), head + 1 + tail)
        })
    }

    /// The short string whose `length` bytes are those of `bits`, from the lowest.
    #[inline]
    pub fn of_bits(bits: u128, length: usize) -> View {
        View((bits | (length as u128) << 120).to_le_bytes())
    }

    /// The inverse of [`View::words`].
    pub fn of_words(low: u64, high: u64) -> View {
        View((u128::from(low) | u128::from(high) << 64).to_le_bytes())
    }

    #[inline]
    pub fn inline_bytes(&self) -> &[u8] {
        &self.0[..usize::from(self.0[INLINE])]
    }

    /// The view as two words. Two short strings are equal exactly if these are.
    #[inline]
    pub fn words(&self) -> (u64, u64) {
        let bits = u128::from_le_bytes(self.0);
        (bits as u64, (bits >> 64) as u64)
    }
}

/// The strings of one column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Texts {
    views: Vec<View>,
    long: Vec<u8>,
}

impl Texts {
    /// The number of strings.
    pub fn len(&self) -> usize {
        self.views.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    /// Appends a string, given as UTF-8.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        match View::inline(bytes) {
            // With nothing left to do after a call, a caller need not save any registers.
            Some(view) if self.views.len() < self.views.capacity() => self.views.push(view),
            _ => self.push_with_room(bytes),
        }
    }

    #[inline(never)]
    fn push_with_room(&mut self, bytes: &[u8]) {
        let view = View::inline(bytes).unwrap_or_else(|| {
            self.long.extend_from_slice(bytes);
            View::out_of_line(self.long.len() - bytes.len(), bytes.len())
        });
        self.views.push(view);
    }

    /// The UTF-8 of the string at `row`.
    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        let view = &self.views[row];
        if view.is_inline() {
            return view.inline_bytes();
        }
        let (offset, length) = view.words();
        &self.long[offset as usize..][..(length & (u64::MAX >> 8)) as usize]
    }

    /// The string at `row`. Checking it and copying it whole takes half as long as mending it as it is copied.
    #[inline]
    pub(super) fn text(&self, row: usize) -> CompactString {
        CompactString::from_utf8(self.get(row)).unwrap_or_else(|_| CompactString::from_utf8_lossy(self.get(row)))
    }

    /// Every string, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// Strings that are all short.
    pub(super) fn of_views(views: Vec<View>) -> Self {
        Self { views, long: Vec::new() }
    }

    /// The views, if every string is short.
    pub(super) fn short_views(&self) -> Option<&[View]> {
        self.long.is_empty().then_some(&self.views)
    }

    pub(crate) fn views(&self) -> &[View] {
        &self.views
    }

    pub(super) fn reserve(&mut self, additional: usize) {
        self.views.reserve(additional);
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.views.truncate(length);
    }

    pub(super) fn drop_front(&mut self, count: usize) {
        if self.long.is_empty() {
            return drop_front(&mut self.views, count);
        }
        let all = std::mem::take(self);
        self.extend(&all, &Rows::Range(count..all.len()));
    }

    pub(super) fn extend(&mut self, from: &Texts, rows: &Rows<'_>) {
        if from.long.is_empty() {
            rows.copy(&from.views, &mut self.views);
        } else {
            self.views.reserve(rows.len());
            self.long.reserve(from.long.len() / from.len().max(1) * rows.len().min(from.len()));
            rows.for_each(|row| self.push(from.get(row)));
        }
    }
}
