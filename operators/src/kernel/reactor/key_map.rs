//! A map by key that holds its first entry in place. In a partition, most maps never have a second.

use foldhash::HashMap;

use super::tuple::Key;
use crate::data::size::{Size, of_all};

pub(super) struct KeyMap<T> {
    first: Option<(Key, T)>,
    others: Option<Box<HashMap<Key, T>>>,
}

impl<T> Default for KeyMap<T> {
    fn default() -> Self {
        Self { first: None, others: None }
    }
}

impl<T> KeyMap<T> {
    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.others.as_ref().is_none_or(|others| others.is_empty())
    }

    pub fn first(&self) -> Option<&T> {
        self.first.as_ref().map(|first| &first.1)
    }

    pub fn get(&self, key: &Key) -> Option<&T> {
        match &self.first {
            Some((first, value)) if first == key => Some(value),
            _ => self.others.as_ref()?.get(key),
        }
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, key: &Key, make: impl FnOnce() -> T) -> &mut T {
        let is_first = match &self.first {
            Some((first, _)) => first.len() == key.len() && (key.is_empty() || first == key),
            None => self.others.as_ref().is_none_or(|others| others.is_empty()),
        };
        if is_first {
            &mut self.first.get_or_insert_with(|| (key.clone(), make())).1
        } else {
            self.others.get_or_insert_default().entry(Key::from_slice(key)).or_insert_with(make)
        }
    }

    pub fn remove(&mut self, key: &Key) {
        if self.first.take_if(|first| first.0 == *key).is_none() {
            self.others.as_mut().and_then(|others| others.remove(key));
        }
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &T)> {
        let first = self.first.iter().map(|first| (&first.0, &first.1));
        first.chain(self.others.iter().flat_map(|others| others.iter()))
    }

    /// In no particular order.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.first().into_iter().chain(self.others.iter().flat_map(|others| others.values()))
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&mut T) -> bool) {
        self.first.take_if(|first| !keeps(&mut first.1));
        self.others.iter_mut().for_each(|others| others.retain(|_, value| keeps(value)));
    }
}

impl<T: Size> Size for KeyMap<T> {
    fn heap(&self, sample: usize) -> usize {
        let others =
            |map: &HashMap<Key, T>| of_all(map.len(), sample, map.keys()) + of_all(map.len(), sample, map.values());
        self.first().map_or(0, |first| first.heap(sample)) + self.others.as_deref().map_or(0, others)
    }
}
