//! The stored form of tuples and keys, and what is needed to make them live again.

use std::rc::Rc;

use epl_compiler::Value;
use epl_compiler::plan::reactor::{Statement, Tag};

use super::tuple::{Item, Key, Row, Tuple};
use crate::data::key::decode;
use crate::data::size::{Size, extrapolate};
use crate::snapshot::Origin;

/// The columns that its feed had when it was saved.
pub(super) type SavedRow = Rc<[Value]>;
pub(super) type SavedTuple = Vec<(u32, SavedRow)>;
pub(super) type SavedItem = ((u64, u64), SavedTuple);
pub(super) type SavedKey = Vec<Value>;

pub(super) fn save_tuple(tuple: &[(Tag, Row)]) -> SavedTuple {
    tuple.to_vec()
}

pub(super) fn save_item(item: &Item) -> SavedItem {
    (item.id, save_tuple(&item.tuple))
}

pub(super) fn save_key(key: &Key) -> SavedKey {
    decode::parts(key)
}

pub(super) fn restore_key(key: &[Value]) -> Key {
    decode::of_parts(key)
}

/// The entries of a map in the order of their keys, which unlike the map's own is the same in every run.
pub(super) fn save_map<'a, T: 'a, S>(
    entries: impl IntoIterator<Item = (&'a Key, T)>,
    save: impl Fn(T) -> S,
) -> Vec<(SavedKey, S)> {
    let mut entries: Vec<_> = entries.into_iter().collect();
    entries.sort_unstable_by_key(|entry| entry.0);
    entries.into_iter().map(|(key, value)| (save_key(key), save(value))).collect()
}

/// Gives one statement's saved rows the columns that their feeds have now. Those change with the other statements of
/// its node.
pub(super) struct Revival<'a> {
    pub plan: &'a Statement,
    /// For each feed whose columns have moved, where each was.
    moved: Vec<Option<&'a [Option<usize>]>>,
    /// The feed of each tag whose events the statement reads.
    inputs: Vec<(Tag, usize)>,
}

impl<'a> Revival<'a> {
    pub fn new(plan: &'a Statement, origin: &'a Origin) -> Self {
        let has_moved = |columns: &&[Option<usize>]| columns.iter().enumerate().any(|(at, saved)| *saved != Some(at));
        let moved = origin.feeds.iter().map(|feed| feed.as_ref().map(|feed| &feed.1[..]).filter(has_moved)).collect();
        let input = |stream| plan.taps.iter().find(|tap| tap.stream == stream).map(|tap| tap.input);
        let inputs = plan.aliases.iter().filter_map(|alias| Some((alias.tag, input(alias.stream?)?))).collect();
        Self { plan, moved, inputs }
    }

    pub fn row(&self, input: Option<usize>, row: SavedRow) -> Row {
        let Some(columns) = input.and_then(|input| self.moved[input]) else { return row };
        columns.iter().map(|saved| saved.and_then(|at| row.get(at)).cloned().unwrap_or_default()).collect()
    }

    pub fn tuple(&self, tuple: SavedTuple) -> Tuple {
        let input = |tag: Tag| self.inputs.iter().find(|input| input.0 == tag).map(|input| input.1);
        tuple.into_iter().map(|(tag, row)| (tag, self.row(input(tag), row))).collect()
    }

    pub fn item(&self, (id, tuple): SavedItem) -> Item {
        Item { id, tuple: self.tuple(tuple) }
    }
}

impl Size for Tuple {
    fn heap(&self, sample: usize) -> usize {
        let own = if self.spilled() { size_of_val(&self[..]) } else { 0 };
        own + extrapolate(self.len(), sample, self.iter().map(|entry| entry.1.heap(sample)))
    }
}

impl Size for Item {
    fn heap(&self, sample: usize) -> usize {
        self.tuple.heap(sample)
    }
}

impl Size for Key {
    fn heap(&self, _: usize) -> usize {
        if self.spilled() { self.len() } else { 0 }
    }
}
