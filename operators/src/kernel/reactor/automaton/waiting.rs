//! The instances of a pattern that wait for an event, by what they wait for.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::data::prefetch;
use crate::kernel::reactor::warm::Warm;

/// The filter's node, the hash of the key, the bound, and the instance's serial number.
pub(super) type Wait = (u32, u64, u64, u64);

/// A partition mostly has a few, for which a list is much smaller and quicker than a tree.
#[derive(Clone)]
pub(super) enum Waiting {
    Few(Vec<(Wait, u32)>),
    Many(BTreeMap<Wait, u32>),
}

impl Default for Waiting {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Waiting {
    const MOST_IN_LIST: usize = 16;

    pub fn len(&self) -> usize {
        match self {
            Self::Few(list) => list.len(),
            Self::Many(tree) => tree.len(),
        }
    }

    #[inline]
    pub fn insert(&mut self, wait: Wait, id: u32) {
        match self {
            Self::Few(list) if list.len() < Self::MOST_IN_LIST => list.push((wait, id)),
            Self::Few(list) => *self = Self::Many(list.drain(..).chain([(wait, id)]).collect()),
            Self::Many(tree) => _ = tree.insert(wait, id),
        }
    }

    #[inline]
    pub fn remove(&mut self, wait: Wait) {
        match self {
            Self::Few(list) => _ = list.iter().position(|entry| entry.0.3 == wait.3).map(|at| list.swap_remove(at)),
            Self::Many(tree) => _ = tree.remove(&wait),
        }
    }

    /// In no particular order.
    #[inline]
    pub fn for_each_in(&self, range: RangeInclusive<Wait>, mut visit: impl FnMut(Wait, u32)) {
        match self {
            Self::Few(list) => list.iter().filter(|one| range.contains(&one.0)).for_each(|one| visit(one.0, one.1)),
            Self::Many(tree) => tree.range(range).for_each(|(&wait, &id)| visit(wait, id)),
        }
    }
}

impl Warm for Waiting {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        if let (Self::Few(list), 0) = (self, steps) {
            prefetch(&list[..]);
        }
    }
}
