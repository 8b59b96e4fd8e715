//! How much memory state takes, told from a sample of it.

use std::rc::Rc;

use epl_compiler::Value;

use super::{Batch, Cells, Place};

pub(crate) trait Size {
    /// The bytes that it holds outside itself. A collection is judged by no more than `sample` of its items.
    fn heap(&self, sample: usize) -> usize;
}

/// The bytes of `count` things, of which `sizes` are the first.
pub(crate) fn extrapolate(count: usize, sample: usize, sizes: impl Iterator<Item = usize>) -> usize {
    let (seen, sum) = sizes.take(sample).fold((0, 0), |(seen, sum), size| (seen + 1, sum + size));
    (sum as f64 * count as f64 / f64::from(seen.max(1u32))) as usize
}

/// The bytes of a collection of `count` of these items.
pub(crate) fn of_all<'a, T: Size + 'a>(count: usize, sample: usize, items: impl IntoIterator<Item = &'a T>) -> usize {
    extrapolate(count, sample, items.into_iter().map(|item| size_of::<T>() + item.heap(sample)))
}

impl Size for Value {
    fn heap(&self, sample: usize) -> usize {
        match self {
            Value::Text(text) if text.is_heap_allocated() => text.len(),
            Value::List(items) => items.heap(sample),
            Value::Map(entries) => of_all(2 * entries.len(), sample, entries.iter().map(|entry| &entry.1)),
            _ => 0,
        }
    }
}

impl<T: Size> Size for [T] {
    fn heap(&self, sample: usize) -> usize {
        of_all(self.len(), sample, self)
    }
}

impl<T: Size> Size for Option<Box<T>> {
    fn heap(&self, sample: usize) -> usize {
        self.as_ref().map_or(0, |inner| size_of::<T>() + inner.heap(sample))
    }
}

/// Each holder answers for its share.
impl Size for Rc<[Value]> {
    fn heap(&self, sample: usize) -> usize {
        (2 * size_of::<usize>() + self[..].heap(sample)) / Rc::strong_count(self)
    }
}

impl Size for Batch {
    fn heap(&self, sample: usize) -> usize {
        let place = |place: Place<'_>| 2 * size_of::<u64>() + size_of_val(place.tail);
        let row = |row: usize| {
            let cell = |cells: &Cells| match cells {
                Cells::Boolean(_) => 1,
                Cells::Int(_) | Cells::Double(_) => size_of::<u64>(),
                Cells::Text(texts) => texts.get(row).len().max(16),
                Cells::Any(values) => size_of::<Value>() + values[row].heap(sample),
            };
            let places = self.starts.iter().chain([&self.ends]).map(|places| place(places.get(row)));
            places.chain(self.columns.iter().map(|column| cell(column.cells()))).sum()
        };
        extrapolate(self.len(), sample, (0..self.len()).rev().map(row))
    }
}
