//! Fetches the state of partitions shortly before it is needed.
//!
//! With many keys, a reaction spends most of its time waiting for memory, one pointer after another. So the pointers of
//! several partitions are followed together, a step at a time, and those waits overlap. No result depends on it.

use super::tuple::{Item, Row, Tuple};
use crate::data::{prefetch, prefetch_at};

/// How many partitions are fetched together.
pub(super) const AHEAD: usize = 48;
/// The state of fewer partitions than this stays in the cache anyway.
pub(super) const FEWEST_PARTITIONS: usize = 1024;

/// State that knows which parts of itself its next reaction is likely to read.
pub(super) trait Warm {
    /// Asks for those that are `steps + 1` pointers away. The nearer ones have been asked for already.
    fn warm(&self, steps: usize);
}

/// Follows the pointer to `target`.
#[inline(always)]
pub(super) fn reach<'a, T: Warm + 'a>(target: impl IntoIterator<Item = &'a T>, steps: usize) {
    for target in target {
        if steps == 0 { prefetch(target) } else { target.warm(steps - 1) }
    }
}

impl Warm for Row {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        if steps == 0 {
            // The counts of an `Rc` lie just before its values, and an index wraps around.
            prefetch_at(self, usize::MAX);
            prefetch(&self[..self.len().min(4)]);
        }
    }
}

impl Warm for Tuple {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        if let Some((_, row)) = self.first().filter(|_| !self.spilled()) {
            row.warm(steps);
        }
    }
}

impl Warm for Item {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        self.tuple.warm(steps);
    }
}

impl<K, T: Warm> Warm for (K, T) {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        self.1.warm(steps);
    }
}
