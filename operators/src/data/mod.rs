//! Events in memory: typed columns, batches of them, and each event's place in event order.

mod batch;
mod column;
mod dictionary;
pub(crate) mod key;
mod place;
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

/// Drops the first `count` items, and gives back the room that a burst left behind.
pub(crate) fn drop_front<T>(items: &mut Vec<T>, count: usize) {
    let recent = items.len();
    items.drain(..count);
    items.shrink_to(4 * recent);
}

/// The positions at which `flags` is true. It does not branch on the flags, which are often unpredictable.
#[inline]
pub(crate) fn positions(flags: impl ExactSizeIterator<Item = bool>) -> Vec<u32> {
    let (mut kept, mut count) = (vec![0; flags.len()], 0);
    for (position, flag) in flags.enumerate() {
        kept[count] = position as u32;
        count += usize::from(flag);
    }
    kept.truncate(count);
    kept
}
