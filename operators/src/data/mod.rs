//! Events in memory: typed columns, batches of them, and each event's place in event order.

mod batch;
mod column;
mod dictionary;
pub(crate) mod key;
mod place;
pub(crate) mod size;
mod text;

use std::ops::Range;

pub use batch::Batch;
pub use column::{Cells, Column};
pub use place::Position;
pub(crate) use place::{OwnedPlace, Place, Places, root, times_rise};
pub use text::Texts;

/// Some rows of a batch. Row numbers are `u32` to halve the memory that selections move.
#[derive(Clone)]
pub(crate) enum Rows<'a> {
    Range(Range<usize>),
    Picked(&'a [u32]),
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Rows::Range(range) => range.len(),
            Rows::Picked(rows) => rows.len(),
        }
    }

    #[inline]
    pub fn for_each(&self, action: impl FnMut(usize)) {
        match self {
            Rows::Range(range) => range.clone().for_each(action),
            Rows::Picked(rows) => rows.iter().map(|&row| row as usize).for_each(action),
        }
    }

    /// Appends these rows of `from` to `to`.
    #[inline]
    pub fn copy<T: Clone>(&self, from: &[T], to: &mut Vec<T>) {
        match self {
            Rows::Range(range) => to.extend_from_slice(&from[range.clone()]),
            Rows::Picked(rows) => to.extend(rows.iter().map(|&row| from[row as usize].clone())),
        }
    }
}

/// The items of `from` at `rows`.
#[inline]
pub(crate) fn gather<T: Clone>(from: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| from[row as usize].clone()).collect()
}

/// Asks for `target` to be brought into the cache, and does not wait for it.
#[inline(always)]
pub(crate) fn prefetch<T: ?Sized>(target: &T) {
    const LINE: usize = 64;
    let start = std::ptr::from_ref(target).cast::<u8>();
    let Some(last) = size_of_val(target).checked_sub(1) else { return };
    for line in 0..=last / LINE {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(line * LINE));
    }
    branches::prefetch_read_data::<_, 0>(start.wrapping_add(last));
}

/// Likewise for the start of `items[at]`, which need not exist.
#[inline(always)]
pub(crate) fn prefetch_at<T>(items: &[T], at: usize) {
    branches::prefetch_read_data::<_, 0>(items.as_ptr().wrapping_add(at));
}

/// Drops the first `count` items, and gives back the room that a burst left behind.
pub(crate) fn drop_front<T>(items: &mut Vec<T>, count: usize) {
    let recent = items.len();
    items.drain(..count);
    items.shrink_to(4 * recent);
}

/// The positions at which `flags` is true.
#[inline]
pub(crate) fn positions(flags: impl ExactSizeIterator<Item = bool>) -> Vec<u32> {
    positions_in(&flags.collect::<Vec<bool>>())
}

/// Likewise. It takes eight flags at a time, and does not branch on them, since they are often unpredictable.
pub(crate) fn positions_in(flags: &[bool]) -> Vec<u32> {
    /// For each byte, the positions of its set bits.
    static SET_BITS: [[u32; 8]; 256] = {
        let (mut table, mut entry) = ([[0; 8]; 256], 0usize);
        while entry < 256 * 8 {
            let (byte, bit) = (entry / 8, entry % 8);
            table[byte][(byte % (1 << bit)).count_ones() as usize] = bit as u32;
            entry += 1;
        }
        table
    };
    let ((eights, rest), mut kept, mut count) = (flags.as_chunks::<8>(), vec![0; flags.len()], 0);
    for (eight, first) in eights.iter().zip((0..).step_by(8)) {
        // One product gathers the flags in its top byte, and the other adds them up there.
        let word = u64::from_le_bytes(eight.map(u8::from));
        let bits = SET_BITS[(word.wrapping_mul(0x0102_0408_1020_4080) >> 56) as usize];
        kept[count..count + 8].copy_from_slice(&bits.map(|bit| first + bit));
        count += (word.wrapping_mul(0x0101_0101_0101_0101) >> 56) as usize;
    }
    for (&flag, position) in rest.iter().zip(8 * eights.len() as u32..) {
        kept[count] = position;
        count += usize::from(flag);
    }
    kept.truncate(count);
    kept
}
