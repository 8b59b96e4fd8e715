//! The stored form of a view, and its size.

use std::collections::VecDeque;

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::super::revival::*;
use super::{Extras, Held, Item, Key, More, ViewState};
use crate::data::size::{Size, of_all};

#[derive(Serialize, Deserialize)]
pub(in crate::kernel::reactor) struct SavedView {
    arrivals: u64,
    /// By the key of `groupwin`, which is empty if there is none.
    windows: Vec<(SavedKey, SavedWindow)>,
    /// The tuples that a join or a subselect can find, by key.
    indexed: Vec<(SavedKey, Vec<SavedItem>)>,
    /// For `prior`, newest first.
    history: Vec<SavedTuple>,
}

#[derive(Serialize, Deserialize)]
struct SavedWindow {
    /// Oldest first, each with the time from which its age counts.
    queue: Vec<(Micros, SavedItem)>,
    unique: Vec<(SavedKey, SavedItem)>,
    last_batch: Vec<SavedItem>,
    /// The time from which batches are counted.
    anchor: Option<Micros>,
}

impl Held {
    fn save(&self) -> SavedWindow {
        SavedWindow {
            queue: self.queue.iter().map(|(time, item)| (*time, save_item(item))).collect(),
            unique: save_map(self.more.iter().flat_map(|more| &more.by_key), save_item),
            last_batch: self.more.iter().flat_map(|more| &more.last_batch).map(save_item).collect(),
            anchor: self.more.as_ref().and_then(|more| more.anchor),
        }
    }

    fn restore(SavedWindow { queue, unique, last_batch, anchor }: SavedWindow, revival: &Revival<'_>) -> Self {
        let more = (!unique.is_empty() || !last_batch.is_empty() || anchor.is_some()).then(|| More {
            by_key: unique.into_iter().map(|(key, item)| (restore_key(&key), revival.item(item))).collect(),
            last_batch: last_batch.into_iter().map(|item| revival.item(item)).collect(),
            anchor,
        });
        let queue = queue.into_iter().map(|(time, item)| (time, revival.item(item))).collect();
        Self { queue, more: more.map(Box::new) }
    }
}

impl ViewState {
    pub fn save(&self) -> SavedView {
        let (no_key, extras) = (Key::new(), || self.extras.iter());
        let only = Some((&no_key, &self.only)).filter(|_| !self.only.is_blank());
        let items = |items: &VecDeque<Item>| items.iter().map(save_item).collect();
        SavedView {
            arrivals: self.arrivals,
            windows: save_map(extras().flat_map(|extras| &extras.groups).chain(only), Held::save),
            indexed: save_map(extras().flat_map(|extras| extras.index.iter()), items),
            history: extras().flat_map(|extras| &extras.history).map(|tuple| save_tuple(tuple)).collect(),
        }
    }

    pub fn restore(SavedView { arrivals, windows, indexed, history }: SavedView, revival: &Revival<'_>) -> Self {
        let mut view = Self { arrivals, ..Self::default() };
        for (key, window) in windows {
            let held = Held::restore(window, revival);
            if key.is_empty() {
                view.only = held;
            } else {
                view.extras.get_or_insert_default().groups.insert(restore_key(&key), held);
            }
        }
        for (key, items) in indexed {
            let items = items.into_iter().map(|item| revival.item(item));
            view.extras.get_or_insert_default().index.get_or_insert_with(&restore_key(&key), || items.collect());
        }
        for tuple in history {
            view.extras.get_or_insert_default().history.push_back(revival.tuple(tuple));
        }
        view
    }
}

impl Size for Held {
    fn heap(&self, sample: usize) -> usize {
        let spare = (self.queue.capacity() - self.queue.len()) * size_of::<(Micros, Item)>();
        spare + of_all(self.queue.len(), sample, self.queue.iter().map(|entry| &entry.1)) + self.more.heap(sample)
    }
}

impl Size for More {
    fn heap(&self, sample: usize) -> usize {
        let keys = of_all(self.by_key.len(), sample, self.by_key.keys());
        keys + of_all(self.by_key.len(), sample, self.by_key.values()) + self.last_batch.heap(sample)
    }
}

impl Size for VecDeque<Item> {
    fn heap(&self, sample: usize) -> usize {
        of_all(self.len(), sample, self)
    }
}

impl Size for Extras {
    fn heap(&self, sample: usize) -> usize {
        of_all(self.groups.len(), sample, self.groups.keys())
            + of_all(self.groups.len(), sample, self.groups.values())
            + self.index.heap(sample)
            + of_all(self.history.len(), sample, &self.history)
    }
}

impl Size for ViewState {
    fn heap(&self, sample: usize) -> usize {
        self.only.heap(sample) + self.extras.heap(sample)
    }
}
