//! The aggregate functions. Each has a state that two runs of events can be merged in, with the same result
//! however a list is cut into runs.

pub(super) mod saved;

use std::cmp::Ordering;
use std::marker::PhantomData;

use compact_str::CompactString;
use epl_compiler::Value;
use epl_compiler::plan::AggregateFunction;
use epl_compiler::scalar::Outcome;
use foldhash::HashSet;

use super::exact::ExactSum;
use crate::data::{Cells, Column, key};

pub(super) trait Fold: 'static {
    type State: Clone + Default;
    /// The argument columns, unpacked once for many rows.
    type Input<'a>: Copy;
    /// Whether the order of events is of no account.
    const COMMUTES: bool = true;
    /// Whether the state's size is independent of the number of events.
    const IS_SMALL: bool = true;
    /// Whether the result is the number of distinct values.
    const COUNTS_DISTINCT: bool = false;

    fn input<'a>(arguments: &'a [&'a Column]) -> Self::Input<'a>;
    fn add(&self, state: &mut Self::State, input: Self::Input<'_>, row: usize);
    fn merge(&self, state: &mut Self::State, later: &Self::State);
    fn finish(&self, state: &Self::State) -> Outcome;

    /// A short cut, where there is one: each of `states` takes the next run of `rows`, and gives its result before each.
    fn running(
        &self,
        _: &[Self::State],
        _lengths: impl Iterator<Item = usize>,
        _: Self::Input<'_>,
        _rows: &[u32],
    ) -> Option<Column> {
        None
    }
}

#[inline(always)]
fn cell<T: Copy>((cells, nulls): (&[T], &[bool]), row: usize) -> Option<T> {
    (nulls.get(row) != Some(&true)).then(|| cells[row])
}

/// A type that has a column layout of its own.
pub(super) trait Number: Copy + Into<Value> + 'static {
    type Sum: Clone + Default;
    fn cells(column: &Column) -> &[Self];
    /// An integer that sorts as the number does.
    fn rank(self) -> i64;
    fn of_rank(rank: i64) -> Self;
    fn add_to(self, sum: &mut Self::Sum);
    fn merge(sum: &mut Self::Sum, other: &Self::Sum);
    fn total(sum: &Self::Sum) -> Outcome;
    fn approximate(sum: &Self::Sum) -> f64;
    /// See [`Fold::running`].
    fn running<'a>(_: impl Iterator<Item = (&'a Self::Sum, usize)>, _terms: &[Self], _rows: &[u32]) -> Option<Cells> {
        None
    }
}

impl Number for i64 {
    type Sum = i128;

    fn cells(column: &Column) -> &[i64] {
        if let Cells::Int(cells) = column.cells() { cells } else { unreachable!("the plan says BIGINT") }
    }
    #[inline(always)]
    fn rank(self) -> i64 {
        self
    }
    fn of_rank(rank: i64) -> i64 {
        rank
    }
    #[inline(always)]
    fn add_to(self, sum: &mut i128) {
        *sum += i128::from(self);
    }
    fn merge(sum: &mut i128, other: &i128) {
        *sum += other;
    }
    #[inline(always)]
    fn total(sum: &i128) -> Outcome {
        i64::try_from(*sum).map(Value::Int).map_err(|_| format!("the sum {sum} overflows a 64-bit integer"))
    }
    fn approximate(sum: &i128) -> f64 {
        *sum as f64
    }
}

/// Turns a double's bits into an integer in the order of [`f64::total_cmp`], and back.
#[inline(always)]
fn flip_if_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Number for f64 {
    type Sum = ExactSum;

    fn cells(column: &Column) -> &[f64] {
        if let Cells::Double(cells) = column.cells() { cells } else { unreachable!("the plan says DOUBLE") }
    }
    #[inline(always)]
    fn rank(self) -> i64 {
        flip_if_negative(self.to_bits() as i64)
    }
    fn of_rank(rank: i64) -> f64 {
        f64::from_bits(flip_if_negative(rank) as u64)
    }
    #[inline(always)]
    fn add_to(self, sum: &mut ExactSum) {
        sum.add(self);
    }
    #[inline(always)]
    fn merge(sum: &mut ExactSum, other: &ExactSum) {
        sum.merge(other);
    }
    #[inline(always)]
    fn total(sum: &ExactSum) -> Outcome {
        Ok(Value::Double(sum.value()))
    }
    #[inline(always)]
    fn approximate(sum: &ExactSum) -> f64 {
        sum.value()
    }
    fn running<'a>(runs: impl Iterator<Item = (&'a ExactSum, usize)>, terms: &[f64], rows: &[u32]) -> Option<Cells> {
        ExactSum::running(runs, terms, rows).map(Cells::Double)
    }
}

pub(super) struct Count;

impl Fold for Count {
    type State = i64;
    type Input<'a> = &'a [bool];

    fn input<'a>(arguments: &'a [&'a Column]) -> &'a [bool] {
        arguments[0].nulls()
    }
    #[inline(always)]
    fn add(&self, count: &mut i64, nulls: &[bool], row: usize) {
        *count += i64::from(nulls.get(row) != Some(&true));
    }
    fn merge(&self, count: &mut i64, later: &i64) {
        *count += later;
    }
    #[inline(always)]
    fn finish(&self, count: &i64) -> Outcome {
        Ok(Value::Int(*count))
    }
}

/// `sum`, or `average` if `MEAN`, of a typed column.
pub(super) struct Total<T, const MEAN: bool>(pub PhantomData<T>);

impl<T: Number, const MEAN: bool> Fold for Total<T, MEAN> {
    type State = (T::Sum, u64);
    type Input<'a> = (&'a [T], &'a [bool]);

    fn input<'a>(arguments: &'a [&'a Column]) -> Self::Input<'a> {
        (T::cells(arguments[0]), arguments[0].nulls())
    }
    #[inline(always)]
    fn add(&self, (sum, count): &mut Self::State, input: Self::Input<'_>, row: usize) {
        if let Some(value) = cell(input, row) {
            value.add_to(sum);
            *count += 1;
        }
    }
    #[inline]
    fn merge(&self, (sum, count): &mut Self::State, later: &Self::State) {
        T::merge(sum, &later.0);
        *count += later.1;
    }
    #[inline(always)]
    fn finish(&self, (sum, count): &Self::State) -> Outcome {
        match count {
            0 => Ok(Value::Null),
            _ if MEAN => Ok(Value::Double(T::approximate(sum) / *count as f64)),
            _ => T::total(sum),
        }
    }
    fn running(
        &self,
        states: &[Self::State],
        lengths: impl Iterator<Item = usize>,
        (terms, nulls): Self::Input<'_>,
        rows: &[u32],
    ) -> Option<Column> {
        let is_null = |&row: &u32| nulls.get(row as usize) == Some(&true);
        let has_no_nulls = (nulls.is_empty() || !rows.iter().any(is_null)) && states.iter().all(|state| state.1 > 0);
        let runs = (has_no_nulls && !MEAN).then(|| states.iter().map(|state| &state.0).zip(lengths))?;
        T::running(runs, terms, rows).map(Column::from)
    }
}

/// `max` if `GREATEST`, or else `min`, of a typed column.
pub(super) struct Extreme<T, const GREATEST: bool>(pub PhantomData<T>);

/// The least rank so far. For `max`, ranks are inverted.
#[derive(Clone)]
pub(super) struct Least {
    rank: i64,
    is_set: bool,
}

impl Default for Least {
    fn default() -> Self {
        Self { rank: i64::MAX, is_set: false }
    }
}

impl<T: Number, const GREATEST: bool> Fold for Extreme<T, GREATEST> {
    type State = Least;
    type Input<'a> = (&'a [T], &'a [bool]);

    fn input<'a>(arguments: &'a [&'a Column]) -> Self::Input<'a> {
        (T::cells(arguments[0]), arguments[0].nulls())
    }
    #[inline(always)]
    fn add(&self, least: &mut Least, input: Self::Input<'_>, row: usize) {
        if let Some(value) = cell(input, row) {
            self.merge(least, &Least { rank: if GREATEST { !value.rank() } else { value.rank() }, is_set: true });
        }
    }
    #[inline(always)]
    fn merge(&self, least: &mut Least, later: &Least) {
        least.rank = std::hint::select_unpredictable(later.rank < least.rank, later.rank, least.rank);
        least.is_set |= later.is_set;
    }
    #[inline(always)]
    fn finish(&self, least: &Least) -> Outcome {
        Ok(least.is_set.then(|| T::of_rank(if GREATEST { !least.rank } else { least.rank })).into())
    }
}

/// `sum`, `average` or `stddev` of values that may be integers, doubles or neither.
pub(super) struct Moments(pub AggregateFunction);

#[derive(Clone, Default)]
pub(super) struct MomentsState {
    count: u64,
    ints: i128,
    /// `None` until there is a double.
    doubles: Option<ExactSum>,
    squares: ExactSum,
    has_other: bool,
}

impl Fold for Moments {
    type State = MomentsState;
    type Input<'a> = &'a Column;

    fn input<'a>(arguments: &'a [&'a Column]) -> &'a Column {
        arguments[0]
    }
    fn add(&self, state: &mut MomentsState, column: &Column, row: usize) {
        let value = column.get(row);
        let Some(double) = value.as_double() else { return state.has_other |= !value.is_null() };
        state.count += 1;
        match value {
            _ if self.0 == AggregateFunction::Stddev => {
                state.doubles.get_or_insert_default().add(double);
                state.squares.add_product(double, double);
            }
            Value::Int(int) => int.add_to(&mut state.ints),
            _ => state.doubles.get_or_insert_default().add(double),
        }
    }
    fn merge(&self, state: &mut MomentsState, later: &MomentsState) {
        state.count += later.count;
        state.ints += later.ints;
        later.doubles.iter().for_each(|doubles| state.doubles.get_or_insert_default().merge(doubles));
        state.squares.merge(&later.squares);
        state.has_other |= later.has_other;
    }
    fn finish(&self, state: &MomentsState) -> Outcome {
        let (mut sum, count) = (state.doubles.clone().unwrap_or_default(), state.count as f64);
        sum.add_int(state.ints);
        match self.0 {
            _ if state.has_other => Err(format!("{} needs numbers", self.0.name())),
            _ if state.count <= u64::from(self.0 == AggregateFunction::Stddev) => Ok(Value::Null),
            AggregateFunction::Sum if state.doubles.is_none() => i64::total(&state.ints),
            AggregateFunction::Sum => Ok(sum.value().into()),
            AggregateFunction::Average => Ok((sum.value() / count).into()),
            _ => Ok(sum.deviation(&state.squares, count).into()),
        }
    }
}

/// The functions that give the value of one event: by its place in the list, or by its last argument.
pub(super) struct Pick(pub AggregateFunction);

#[derive(Clone, Default)]
pub(super) struct Picked {
    /// The result, and what it was chosen by.
    best: Option<(Value, Value)>,
    has_no_order: bool,
}

impl Pick {
    /// Whether an event with `key` takes the place of the best so far.
    #[inline]
    fn wins(&self, state: &mut Picked, key: &Value) -> bool {
        use AggregateFunction::{ArgMax, First, Head, Last, Max};
        let Some((_, best)) = &state.best else { return true };
        match self.0 {
            First | Head => false,
            Last => true,
            function => {
                let order = key.order(best);
                state.has_no_order |= order.is_none();
                order == Some(if matches!(function, Max | ArgMax) { Ordering::Greater } else { Ordering::Less })
            }
        }
    }
}

impl Fold for Pick {
    type State = Picked;
    type Input<'a> = &'a [&'a Column];
    const COMMUTES: bool = false;

    fn input<'a>(arguments: &'a [&'a Column]) -> Self::Input<'a> {
        arguments
    }
    #[inline]
    fn add(&self, state: &mut Picked, arguments: Self::Input<'_>, row: usize) {
        let key = arguments[arguments.len() - 1].get(row);
        if (!key.is_null() || self.0 == AggregateFunction::Head) && self.wins(state, &key) {
            state.best = Some((arguments[0].get(row), key));
        }
    }
    fn merge(&self, state: &mut Picked, later: &Picked) {
        state.has_no_order |= later.has_no_order;
        if later.best.as_ref().is_some_and(|(_, key)| self.wins(state, key)) {
            state.best.clone_from(&later.best);
        }
    }
    fn finish(&self, state: &Picked) -> Outcome {
        if state.has_no_order {
            return Err(format!("{} needs values that can be compared with each other", self.0.name()));
        }
        Ok(state.best.as_ref().map(|best| best.0.clone()).unwrap_or_default())
    }
}

/// `countdistinct`.
pub(super) struct Distinct;

impl Fold for Distinct {
    type State = HashSet<Vec<u8>>;
    type Input<'a> = &'a Column;
    const COUNTS_DISTINCT: bool = true;
    const IS_SMALL: bool = false;

    fn input<'a>(arguments: &'a [&'a Column]) -> &'a Column {
        arguments[0]
    }
    fn add(&self, seen: &mut Self::State, column: &Column, row: usize) {
        if !column.is_null(row) {
            let mut bytes = Vec::new();
            key::encode_cell(column, row, &mut bytes);
            seen.insert(bytes);
        }
    }
    fn merge(&self, seen: &mut Self::State, later: &Self::State) {
        seen.extend(later.iter().cloned());
    }
    fn finish(&self, seen: &Self::State) -> Outcome {
        Ok(Value::Int(seen.len() as i64))
    }
}

/// The functions whose result lists the values.
pub(super) struct Listing(pub AggregateFunction);

impl Fold for Listing {
    type State = Vec<Value>;
    type Input<'a> = &'a Column;
    const COMMUTES: bool = false;
    const IS_SMALL: bool = false;

    fn input<'a>(arguments: &'a [&'a Column]) -> &'a Column {
        arguments[0]
    }
    fn add(&self, values: &mut Vec<Value>, column: &Column, row: usize) {
        values.extend(Some(column.get(row)).filter(|value| !value.is_null()));
    }
    fn merge(&self, values: &mut Vec<Value>, later: &Vec<Value>) {
        values.extend_from_slice(later);
    }
    fn finish(&self, values: &Vec<Value>) -> Outcome {
        if self.0 == AggregateFunction::List {
            return Ok(Value::List(values.as_slice().into()));
        }
        let (mut text, mut seen) = (CompactString::default(), HashSet::default());
        let is_wanted = |value: &&Value| {
            self.0 == AggregateFunction::ToString || {
                let mut bytes = Vec::new();
                key::encode(value, &mut bytes);
                seen.insert(bytes)
            }
        };
        for value in values.iter().filter(is_wanted) {
            text.push_str(&value.to_text());
            text.push(',');
        }
        text.pop();
        Ok(Value::Text(text))
    }
}
