//! Bounds the rows of a source that are dated far ahead of the wall clock.
//!
//! Holding their sender back would not help, since the events that move the clock come after them. So past a limit they
//! are refused. Like lateness, that depends on the entries alone.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use epl_compiler::time::{MINUTE, Micros, format_time};
use epl_compiler::{Limit, Limits};

use super::waiting::Waiting;

/// A row that ends more than this after the wall clock of its entry is far ahead.
pub(super) const FAR: Micros = MINUTE;
/// Such rows may take this part of the limit on state.
const PARTS_OF_STATE: usize = 64;
/// What a row counts for, besides its text.
const ROW_BYTES: usize = 64;

pub(super) struct RowsAhead {
    /// The end and the size of each, with the earliest on top.
    rows: BinaryHeap<Reverse<(Micros, usize)>>,
    bytes: usize,
    most_bytes: usize,
}

impl RowsAhead {
    /// A source that `is_text`, a pipe or a file, may well be a recording. Only the limit on state bounds its rows.
    pub fn new(waiting: &Waiting, limits: &Limits, is_text: bool) -> Self {
        let rows: BinaryHeap<_> =
            waiting.ahead.iter().map(|row| Reverse((row.end, row.text.len() + ROW_BYTES))).collect();
        let bytes = rows.iter().map(|Reverse(row)| row.1).sum();
        Self { rows, bytes, most_bytes: if is_text { usize::MAX } else { limits.get(Limit::State) / PARTS_OF_STATE } }
    }

    /// Counts a row that is far ahead of `wall`, or says why it is refused.
    pub fn admit(&mut self, end: Micros, text: &[u8], wall: Micros) -> Result<(), String> {
        while let Some(&Reverse((_, bytes))) = self.rows.peek().filter(|Reverse(row)| row.0 <= wall + FAR) {
            self.bytes -= bytes;
            self.rows.pop();
        }
        let bytes = text.len() + ROW_BYTES;
        if self.bytes + bytes > self.most_bytes {
            return Err(format!(
                "it is dated {}, which is in the future, and only {} of such rows may wait for their time; check the \
                 sender's clock and --timezone, or read them from a file; {}",
                format_time(end),
                Limit::State.show(self.most_bytes as u64),
                Limit::State.advice()
            ));
        }
        self.bytes += bytes;
        self.rows.push(Reverse((end, bytes)));
        Ok(())
    }
}
