//! A chunk of CSV that can be read a column at a time, which takes a third as long as a row at a time.

use memchr::{memchr, memchr_iter};

use super::{Dialect, Scanner};
use crate::cell::Cell;
use crate::chunker::Chunk;
use crate::format::{Slot, without_padding};

/// The cells of a chunk that has no quotes, and in which every line has a cell for each column.
pub(crate) struct Grid<'a> {
    bytes: &'a [u8],
    width: usize,
    /// Where each cell starts, row by row, and where the next row would.
    starts: Vec<u32>,
    is_padded: bool,
}

impl<'a> Grid<'a> {
    pub fn new(chunk: &'a Chunk, dialect: Dialect, width: usize) -> Option<Self> {
        let bytes = &chunk.bytes[..];
        if bytes.is_empty() || !chunk.lines.is_empty() || memchr(b'"', bytes).is_some() {
            return None;
        }
        let rows = memchr_iter(b'\n', bytes).count() + usize::from(!bytes.ends_with(b"\n"));
        let starts = cell_starts(bytes, dialect.delimiter, rows.checked_mul(width).filter(|&n| n <= bytes.len())?)?;
        // There are only as many line breaks as rows, so no other cell can end at one.
        let ends_line = |&start: &u32| bytes.get(start as usize - 1).is_none_or(|&byte| byte == b'\n');
        let is_comment = |&start: &u32| bytes.get(start as usize) == Some(&b'#');
        let is_regular = starts[width..].iter().step_by(width).all(ends_line)
            && !(dialect.has_comments && starts.iter().step_by(width).any(is_comment));
        is_regular.then(|| Self { bytes, width, starts, is_padded: dialect.may_be_padded(bytes) })
    }

    pub fn rows(&self) -> usize {
        (self.starts.len() - 1) / self.width
    }

    #[inline(always)]
    pub fn column(&self, slot: Slot) -> impl ExactSizeIterator<Item = Cell<'a>> {
        let &Self { bytes, width, is_padded, .. } = self;
        let starts = &self.starts[slot..];
        (0..self.rows()).map(
            #[inline(always)]
            move |row| {
                let ends = &starts[row * width..row * width + 2];
                let bytes = &bytes[ends[0] as usize..ends[1] as usize - 1];
                Cell { bytes: if is_padded { without_padding(bytes) } else { bytes }, is_json: false }
            },
        )
    }

    /// The numbers of a column, if it has nothing but digits.
    pub fn whole_numbers(&self, slot: Slot) -> Option<Vec<i64>> {
        let mut numbers = vec![0; self.rows()];
        for (number, cell) in numbers.iter_mut().zip(self.column(slot)) {
            *number = atoi_simd::parse_pos::<i64, false>(cell.bytes).ok()?;
        }
        Some(numbers)
    }
}

/// Zero, and the position after each delimiter and line, if there are `cells` of those.
fn cell_starts(bytes: &[u8], delimiter: u8, cells: usize) -> Option<Vec<u32>> {
    /// So many are written at once, needed or not, so that the loop over a block ends where it can be predicted to.
    const GROUP: usize = 6;
    let (mut starts, mut count) = (vec![0; cells + 64 + 2 * GROUP], 1);
    let end = bytes.len() + usize::from(!bytes.ends_with(b"\n"));
    for block in (0..end).step_by(64) {
        let mut stops = Scanner::new(bytes, delimiter, block).stops & u64::MAX >> 64usize.saturating_sub(end - block);
        let (found, room) = (stops.count_ones() as usize, starts.get_mut(count..count + 64 + GROUP)?);
        for group in room.as_chunks_mut::<GROUP>().0 {
            for start in group {
                *start = block as u32 + stops.trailing_zeros() + 1;
                stops &= stops.wrapping_sub(1);
            }
            if stops == 0 {
                break;
            }
        }
        count += found;
    }
    starts.truncate(count);
    (count == cells + 1).then_some(starts)
}
