//! The stored form of the aggregates of a pane, and their size.

use epl_compiler::Value;
use serde::{Deserialize, Serialize};

use super::{
    Count, Distinct, ExactSum, Extreme, Fold, Least, Listing, Moments, MomentsState, Number, Pick, Picked, Total,
};
use crate::data::key::decode;
use crate::data::size::{Size, extrapolate};

/// What an aggregate knows of some events.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Partial {
    Count(i64),
    Sums {
        count: u64,
        ints: i128,
        /// Terms whose exact sum is that of the doubles, if there were any.
        doubles: Option<Vec<f64>>,
        squares: Vec<f64>,
        has_other: bool,
    },
    /// The result and what it was chosen by, and whether some values could not be compared.
    Best(Option<(Value, Value)>, bool),
    Values(Vec<Value>),
}

pub(in crate::aggregate) trait Saves: Fold {
    fn save(state: &Self::State) -> Partial;
    fn restore(saved: Partial) -> Option<Self::State>;

    /// See [`Size::heap`].
    fn heap(_: &Self::State, _sample: usize) -> usize {
        0
    }
}

impl Saves for Count {
    fn save(count: &i64) -> Partial {
        Partial::Count(*count)
    }

    fn restore(saved: Partial) -> Option<i64> {
        if let Partial::Count(count) = saved { Some(count) } else { None }
    }
}

impl Saves for Moments {
    fn save(&MomentsState { count, ints, ref doubles, ref squares, has_other }: &MomentsState) -> Partial {
        Partial::Sums {
            count,
            ints,
            doubles: doubles.as_ref().map(ExactSum::terms),
            squares: squares.terms(),
            has_other,
        }
    }

    fn restore(saved: Partial) -> Option<MomentsState> {
        let Partial::Sums { count, ints, doubles, squares, has_other } = saved else { return None };
        let (doubles, squares) = (doubles.as_deref().map(ExactSum::of), ExactSum::of(&squares));
        Some(MomentsState { count, ints, doubles, squares, has_other })
    }
}

impl<const MEAN: bool> Saves for Total<i64, MEAN> {
    fn save(&(ints, count): &Self::State) -> Partial {
        Moments::save(&MomentsState { count, ints, ..MomentsState::default() })
    }

    fn restore(saved: Partial) -> Option<Self::State> {
        Moments::restore(saved).map(|sums| (sums.ints, sums.count))
    }
}

impl<const MEAN: bool> Saves for Total<f64, MEAN> {
    fn save((sum, count): &Self::State) -> Partial {
        Moments::save(&MomentsState { count: *count, doubles: Some(sum.clone()), ..MomentsState::default() })
    }

    fn restore(saved: Partial) -> Option<Self::State> {
        Moments::restore(saved).map(|sums| (sums.doubles.unwrap_or_default(), sums.count))
    }
}

impl<T: Number, const GREATEST: bool> Saves for Extreme<T, GREATEST> {
    fn save(least: &Least) -> Partial {
        let best: Value = T::of_rank(if GREATEST { !least.rank } else { least.rank }).into();
        Partial::Best(least.is_set.then(|| (best.clone(), best)), false)
    }

    fn restore(saved: Partial) -> Option<Least> {
        let rank = match saved {
            Partial::Best(None, _) => return Some(Least::default()),
            Partial::Best(Some((Value::Int(int), _)), _) => int.rank(),
            Partial::Best(Some((Value::Double(double), _)), _) => double.rank(),
            _ => return None,
        };
        Some(Least { rank: if GREATEST { !rank } else { rank }, is_set: true })
    }
}

impl Saves for Pick {
    fn save(picked: &Picked) -> Partial {
        Partial::Best(picked.best.clone(), picked.has_no_order)
    }

    fn restore(saved: Partial) -> Option<Picked> {
        if let Partial::Best(best, has_no_order) = saved { Some(Picked { best, has_no_order }) } else { None }
    }
}

impl Saves for Distinct {
    fn save(seen: &Self::State) -> Partial {
        let mut keys: Vec<_> = seen.iter().collect();
        keys.sort_unstable();
        Partial::Values(keys.into_iter().flat_map(|key| decode::cells(key, 1)).collect())
    }

    fn restore(saved: Partial) -> Option<Self::State> {
        Some(Listing::restore(saved)?.chunks(1).map(|value| decode::of_cells(value).into()).collect())
    }

    fn heap(seen: &Self::State, sample: usize) -> usize {
        extrapolate(seen.len(), sample, seen.iter().map(|key| 2 * size_of_val(key) + key.len()))
    }
}

impl Saves for Listing {
    fn save(values: &Vec<Value>) -> Partial {
        Partial::Values(values.clone())
    }

    fn restore(saved: Partial) -> Option<Vec<Value>> {
        if let Partial::Values(values) = saved { Some(values) } else { None }
    }

    fn heap(values: &Vec<Value>, sample: usize) -> usize {
        values.heap(sample)
    }
}
