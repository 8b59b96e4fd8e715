//! `countdistinct` over stretches that slide along their list, at a constant cost for each event.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::Source;
use crate::data::key::encode_cell;
use crate::kernel::index::{Index, Stretch};

/// The stretch of one list that was counted last. Events are known by their ordinals, which wrap around.
#[derive(Default)]
struct Window {
    start: u32,
    /// For each event, whether no later one has its value. The count is the number of these.
    is_latest: VecDeque<bool>,
    count: usize,
    /// The latest event of each value. It may have left the window.
    latest: HashMap<Box<[u8]>, u32>,
}

#[derive(Default)]
pub(super) struct SlidingDistinct {
    /// By slot. A list's ordinals go on rising when its slot gets a new key, so the old events just slide out.
    windows: HashMap<u32, Window>,
    counted_since_sweep: usize,
    key: Vec<u8>,
}

impl SlidingDistinct {
    /// The number of distinct values in `stretch`, unless either end is behind that of the list's last stretch.
    pub fn count(&mut self, source: Source<'_>, stretch: Stretch) -> Option<usize> {
        if stretch.len() <= 1 {
            return None;
        }
        self.sweep(source.index);
        let (start, column) = (source.index.ordinal(stretch), source.arguments[0]);
        let window = self.windows.entry(stretch.slot).or_insert_with(|| Window { start, ..Window::default() });
        let left = usize::try_from(start.wrapping_sub(window.start) as i32).ok()?.min(window.is_latest.len());
        let kept = Some((window.is_latest.len() - left) as u32).filter(|&kept| kept <= stretch.len())?;
        window.count -= window.is_latest.drain(..left).filter(|&is_latest| is_latest).count();
        window.start = start;
        for row in source.index.rows(stretch.start + kept..stretch.end) {
            if !column.is_null(row) {
                self.key.clear();
                encode_cell(column, row, &mut self.key);
                window.note(&self.key);
            }
            window.is_latest.push_back(!column.is_null(row));
        }
        if window.latest.len() > 2 * window.count + 16 {
            window.latest.retain(|_, ordinal| ordinal.wrapping_sub(start) < stretch.len());
            window.latest.shrink_to(4 * window.count + 32);
        }
        Some(window.count)
    }

    /// Forgets the windows of empty lists, once enough has been counted to pay for it.
    fn sweep(&mut self, index: &Index) {
        self.counted_since_sweep += 1;
        if self.counted_since_sweep > 2 * self.windows.capacity() {
            self.windows.retain(|&slot, _| index.list(slot).len() > 0);
            self.counted_since_sweep = 0;
        }
    }
}

impl Window {
    /// Takes note of the value of the event that is about to be added.
    fn note(&mut self, key: &[u8]) {
        let ordinal = self.start.wrapping_add(self.is_latest.len() as u32);
        let Some(latest) = self.latest.get_mut(key) else {
            self.latest.insert(key.into(), ordinal);
            return self.count += 1;
        };
        match self.is_latest.get_mut(std::mem::replace(latest, ordinal).wrapping_sub(self.start) as usize) {
            Some(is_latest) => *is_latest = false,
            None => self.count += 1,
        }
    }
}
