//! Saves and restores a join, and tells its size. Its triggers and indexes follow from its events.

use std::collections::BTreeMap;

use epl_compiler::Value;
use serde::{Deserialize, Serialize};

use super::Join;
use super::serial::Partition;
use crate::data::key::decode;
use crate::data::size::{Size, extrapolate};
use crate::data::{OwnedPlace, Place};
use crate::eval::UserState;
use crate::snapshot::{Loader, Part, SavedPlace, Saver};

/// What is kept for one key of `PARTITION BY`.
#[derive(Serialize, Deserialize)]
struct SavedPartition {
    /// The end of the last match that `BATCHMODE` kept.
    floor: Option<SavedPlace>,
    /// What `set_state` has stored, by its key.
    entries: Vec<(Value, Value)>,
    /// The state of each closure, by its name.
    closures: Vec<(String, Value)>,
}

impl Join {
    pub(super) fn save_state(&self, saver: &mut Saver<'_>) {
        for (input, (table, plan)) in self.store.tables.iter().zip(&self.plan.tables).enumerate() {
            table.save(input, saver.cursor - plan.retention, saver);
        }
        let horizon = saver.cursor - self.memory;
        let mut partitions: Vec<_> = self.partitions.by_key.iter().filter(|entry| entry.1.lasts_to(horizon)).collect();
        partitions.sort_unstable_by_key(|entry| entry.0);
        let width = self.plan.searches.first().map_or(0, |search| search.partition.len());
        let mut by_variant: BTreeMap<Option<usize>, Vec<_>> = BTreeMap::new();
        for (key, Partition { floor, state }) in partitions {
            let mut key = decode::cells(key, width);
            let variant = key.pop_if(|_| saver.is_family()).and_then(|variant| variant.as_int());
            let floor = floor.as_ref().map(OwnedPlace::get).map(|place| (place.time, place.root, place.tail.to_vec()));
            let (entries, closures) = state.contents();
            let saved = SavedPartition { floor, entries, closures };
            by_variant.entry(variant.map(|variant| variant as usize)).or_default().push((key, saved));
        }
        by_variant.into_iter().for_each(|(variant, entries)| saver.put(Part::Keyed, variant, &entries));
    }

    pub(super) fn restore_state(&mut self, loader: &Loader<'_>) -> Option<()> {
        let (cursor, tables) = (loader.cursor, &mut self.store.tables);
        for (table, plan) in tables.iter_mut().zip(self.plan.tables.iter().enumerate()) {
            table.restore(plan, loader, &mut self.store.dictionary)?;
        }
        self.searches.iter_mut().for_each(|search| search.triggers.load(&tables[search.triggers.table], 0, cursor));
        for variant in loader.variants() {
            for (mut key, SavedPartition { floor, entries, closures }) in loader.keyed(variant)? {
                key.extend(variant.map(|variant| Value::Int(variant as i64)));
                let floor = floor.map(|(time, root, tail)| OwnedPlace::new(Place { time, root, tail: &tail }));
                let partition = Partition { floor, state: UserState::new(entries, closures) };
                self.partitions.by_key.insert(decode::of_cells(&key), partition);
            }
        }
        self.cursor = cursor;
        if tables.iter().any(|table| !table.events.is_empty()) || !self.partitions.by_key.is_empty() {
            (self.latest, self.sweep_after) = (cursor, Some(cursor));
        }
        Some(())
    }

    /// In a family, the variant that has the most events.
    pub(super) fn largest_variant(&self) -> usize {
        let tables = self.store.tables.iter().zip(&self.plan.tables);
        let mut counts: BTreeMap<i64, usize> = BTreeMap::new();
        let variants = tables.filter_map(|(table, plan)| table.events.variants(plan.variant)).flatten();
        variants.for_each(|&variant| *counts.entry(variant).or_default() += 1);
        counts.into_iter().max_by_key(|entry| entry.1).map_or(0, |entry| entry.0 as usize)
    }
}

impl Size for Join {
    fn heap(&self, sample: usize) -> usize {
        /// A key's room in the dictionary, and its list in an index.
        const KEY: usize = 64;
        let by_key = &self.partitions.by_key;
        let partition = |(key, partition): (&[u8], &Partition)| {
            KEY + key.len() + size_of_val(partition) + partition.state.heap(sample)
        };
        self.store.tables.heap(sample)
            + KEY * self.store.dictionary.slots()
            + extrapolate(by_key.len(), sample, by_key.iter().map(|(key, state)| partition((key, state))))
    }
}
