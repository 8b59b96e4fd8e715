//! Bytes of UTF-8 to units of UTF-16, which is what editors and browsers count.

use std::ops::Range;

/// A start and an end in a text, in units of UTF-16.
pub type Place = [usize; 2];

/// Turns ranges of bytes in one text into [`Place`]s.
pub struct Offsets {
    /// For each character outside ASCII, the byte after it and how many more bytes than units there are up to there.
    excess: Vec<(usize, usize)>,
}

impl Offsets {
    /// For `text`.
    pub fn new(text: &str) -> Self {
        let excess = text.char_indices().filter(|(_, c)| !c.is_ascii()).scan(0, |excess, (at, c)| {
            *excess += c.len_utf8() - c.len_utf16();
            Some((at + c.len_utf8(), *excess))
        });
        Self { excess: excess.collect() }
    }

    /// The place of `bytes`, which start and end between characters.
    pub fn place(&self, bytes: Range<usize>) -> Place {
        [bytes.start, bytes.end].map(|byte| {
            let before = &self.excess[..self.excess.partition_point(|entry| entry.0 <= byte)];
            byte - before.last().map_or(0, |entry| entry.1)
        })
    }
}
