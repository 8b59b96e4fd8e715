//! The stored form of an Esper total, and its size.

use epl_compiler::Value;
use epl_compiler::plan::reactor::Total;
use serde::{Deserialize, Serialize};

use super::{ExactSum, Kept, Multiset, Ordered, Sliding, Sums};
use crate::data::size::{Size, extrapolate};

/// Values in order, each with how often it is there.
type Counted = Vec<(Value, u64)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTotal {
    kept: SavedKept,
    distinct: Counted,
}

#[derive(Serialize, Deserialize)]
enum SavedKept {
    Count(i64),
    /// `doubles` and `others` count values. `sum` and `squares` are terms that add up exactly.
    Sums {
        count: i64,
        ints: i128,
        doubles: i64,
        others: i64,
        sum: Vec<f64>,
        squares: Vec<f64>,
    },
    Best(Value),
    Values(Counted),
    List(Vec<((u64, u64), Value)>),
}

impl Multiset {
    fn save(&self) -> Counted {
        self.counts.iter().map(|(value, &count)| (value.0.clone(), count)).collect()
    }

    fn add(&mut self, value: Value, count: u64) {
        if count > 0 {
            *self.counts.entry(Ordered(value)).or_default() += count;
            self.len += count;
        }
    }
}

impl Sliding {
    pub fn save(&self) -> SavedTotal {
        let kept = match &self.kept {
            Kept::Count(count) => SavedKept::Count(*count),
            &Kept::Sums(Sums { count, ints, doubles, others, ref sum }, ref squares) => {
                let squares = squares.as_deref().map(ExactSum::terms).unwrap_or_default();
                SavedKept::Sums { count, ints, doubles, others, sum: sum.terms(), squares }
            }
            Kept::Best(best) => SavedKept::Best(best.clone()),
            Kept::Values(values) => SavedKept::Values(values.save()),
            Kept::Halves(halves) => SavedKept::Values(halves.iter().flat_map(Multiset::save).collect()),
            Kept::List(list) => SavedKept::List(list.iter().cloned().collect()),
        };
        SavedTotal { kept, distinct: self.distinct.as_deref().map(Multiset::save).unwrap_or_default() }
    }

    pub fn restore(total: &Total, saved: SavedTotal) -> Option<Self> {
        let mut state = Self::new(total);
        match (&mut state.kept, saved.kept) {
            (Kept::Count(count), SavedKept::Count(saved)) => *count = saved,
            (Kept::Sums(sums, kept_squares), SavedKept::Sums { count, ints, doubles, others, sum, squares }) => {
                *sums = Sums { count, ints, doubles, others, sum: ExactSum::of(&sum) };
                kept_squares.iter_mut().for_each(|kept| **kept = ExactSum::of(&squares));
            }
            (Kept::Best(best), SavedKept::Best(saved)) => *best = saved,
            (Kept::Values(values), SavedKept::Values(saved)) => {
                saved.into_iter().for_each(|(value, count)| values.add(value, count))
            }
            (Kept::Halves(halves), SavedKept::Values(saved)) => {
                let lower = saved.iter().map(|entry| entry.1).sum::<u64>().div_ceil(2);
                for (value, count) in saved {
                    let below = count.min(lower - halves[0].len);
                    halves[0].add(value.clone(), below);
                    halves[1].add(value, count - below);
                }
            }
            (Kept::List(list), SavedKept::List(saved)) => *list = saved.into(),
            _ => return None,
        }
        if let Some(distinct) = &mut state.distinct {
            saved.distinct.into_iter().for_each(|(value, count)| distinct.add(value, count));
        }
        Some(state)
    }
}

impl Size for Multiset {
    fn heap(&self, sample: usize) -> usize {
        // A tree's nodes are about two thirds full.
        let entry = |value: &Ordered| 3 * size_of::<(Value, u64)>() / 2 + value.0.heap(sample);
        extrapolate(self.counts.len(), sample, self.counts.keys().map(entry))
    }
}

impl Size for Sliding {
    fn heap(&self, sample: usize) -> usize {
        let kept = match &self.kept {
            Kept::Count(_) | Kept::Sums(..) => 0,
            Kept::Best(best) => best.heap(sample),
            Kept::Values(values) => values.heap(sample),
            Kept::Halves(halves) => halves.heap(sample),
            Kept::List(list) => {
                extrapolate(list.len(), sample, list.iter().map(|entry| size_of_val(entry) + entry.1.heap(sample)))
            }
        };
        kept + self.distinct.heap(sample)
    }
}
