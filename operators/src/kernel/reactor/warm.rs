//! Reads the state of partitions shortly before it is needed.
//!
//! With many keys, a reaction spends most of its time waiting for memory, one pointer after another. Following the
//! pointers of several partitions in one short loop lets those waits overlap. No result depends on it.

use std::hint::black_box;

use super::tuple::Tuple;

/// How many partitions are read together.
pub(super) const AHEAD: usize = 64;
/// The state of fewer partitions than this stays in the cache anyway.
pub(super) const FEWEST_PARTITIONS: usize = 2048;

/// State that can read the parts of itself that its next reaction is likely to.
pub(super) trait Warm {
    /// Returns a number that depends on what it has read, so that the reads are not optimised away.
    fn warm(&self) -> usize;
}

impl Warm for Tuple {
    fn warm(&self) -> usize {
        self.first().map_or(0, |(_, row)| row.warm())
    }
}

impl Warm for super::tuple::Row {
    fn warm(&self) -> usize {
        Self::strong_count(self) + self.last().map_or(0, |value| usize::from(value.is_null()))
    }
}

impl<T: Warm> Warm for Option<&T> {
    fn warm(&self) -> usize {
        self.map_or(0, T::warm)
    }
}

/// Keeps the reads that gave `sums`.
pub(super) fn keep(sums: impl Iterator<Item = usize>) {
    black_box(sums.fold(0, usize::wrapping_add));
}
