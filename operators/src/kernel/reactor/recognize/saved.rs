//! The stored form of `match_recognize`, and its size.

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::super::revival::*;
use super::{Partition, Recognizer, Stretch};
use crate::data::size::{Size, of_all};

#[derive(Serialize, Deserialize)]
pub(in crate::kernel::reactor) struct SavedRecognizer {
    partitions: Vec<(SavedKey, SavedPartition)>,
    deadlines: Vec<Micros>,
}

#[derive(Serialize, Deserialize)]
struct SavedPartition {
    /// Each with its number among the arrivals in the window.
    rows: Vec<(u64, SavedRow)>,
    /// Each with the instruction that it is at, in order of preference.
    attempts: Vec<(usize, SavedStretch)>,
    waiting: Vec<SavedStretch>,
}

/// The position of its first row among those that are saved, when it began, and how many rows each variable took.
type SavedStretch = (u64, Micros, Vec<(u32, u32)>);

impl Recognizer {
    pub fn save(&self) -> SavedRecognizer {
        let partition = |Partition { rows, dropped, attempts, waiting }: &Partition| {
            let stretch = |stretch: &Stretch| (stretch.first - dropped, stretch.began, stretch.runs.to_vec());
            SavedPartition {
                rows: rows.iter().cloned().collect(),
                attempts: attempts.iter().map(|(at, so_far)| (*at, stretch(so_far))).collect(),
                waiting: waiting.iter().map(stretch).collect(),
            }
        };
        let mut deadlines: Vec<Micros> = self.deadlines.iter().copied().collect();
        deadlines.sort_unstable();
        SavedRecognizer { partitions: save_map(self.partitions.iter(), partition), deadlines }
    }

    pub fn restore(saved: SavedRecognizer, revival: &Revival<'_>) -> Self {
        let input = revival.plan.views[0].tap.map(|(tap, _)| revival.plan.taps[tap].input);
        let stretch = |(first, began, runs): SavedStretch| Stretch { first, began, runs: runs.into_iter().collect() };
        let mut recognizer = Self { deadlines: saved.deadlines.into_iter().collect(), ..Self::default() };
        for (key, SavedPartition { rows, attempts, waiting }) in saved.partitions {
            recognizer.partitions.get_or_insert_with(&restore_key(&key), || Partition {
                rows: rows.into_iter().map(|(id, row)| (id, revival.row(input, row))).collect(),
                dropped: 0,
                attempts: attempts.into_iter().map(|(at, so_far)| (at, stretch(so_far))).collect(),
                waiting: waiting.into_iter().map(stretch).collect(),
            });
        }
        recognizer
    }
}

impl Size for Stretch {
    fn heap(&self, _: usize) -> usize {
        if self.runs.spilled() { size_of_val(&self.runs[..]) } else { 0 }
    }
}

impl Size for Partition {
    fn heap(&self, sample: usize) -> usize {
        of_all(self.rows.len(), sample, self.rows.iter().map(|row| &row.1))
            + of_all(self.attempts.len(), sample, self.attempts.iter().map(|attempt| &attempt.1))
            + self.waiting.heap(sample)
    }
}

impl Size for Recognizer {
    fn heap(&self, sample: usize) -> usize {
        self.partitions.heap(sample)
    }
}
