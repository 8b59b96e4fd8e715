//! Aggregates over lists of events: over groups that are filled event by event, or over stretches of a list.

mod distinct;
mod exact;
mod folds;
pub(crate) mod sliding;

use std::any::Any;
use std::marker::PhantomData;

use epl_compiler::plan::{Aggregate, AggregateFunction};
use epl_compiler::{Type, Value};
use foldhash::HashMap;

use self::distinct::SlidingDistinct;
pub(crate) use self::folds::saved::Partial;
use self::folds::saved::Saves;
use self::folds::{Count, Distinct, Extreme, Fold, Listing, Moments, Pick, Total};
use crate::data::size::{Size, extrapolate};
use crate::data::{Column, Rows, positions};
use crate::eval::Failures;
use crate::kernel::index::{Index, Stretch};

/// One aggregate function, with a state for each of any number of groups.
pub(crate) trait Aggregator: Any + Size {
    /// Makes room for groups numbered below `groups`.
    fn grow(&mut self, groups: usize);
    /// Adds row `first_row + i` of `arguments` to group `groups[i]`.
    fn add(&mut self, groups: &[u32], arguments: &[&Column], first_row: usize);
    /// Adds group `sources[i]` of an aggregator of the same function to group `groups[i]`.
    fn merge(&mut self, groups: &[u32], from: &dyn Aggregator, sources: &[u32]);
    /// The result of each of `groups`.
    fn finish(&self, groups: &[u32], failures: &mut Failures) -> Column;
    /// Forgets the first `groups` groups, and renumbers the rest.
    fn drop_front(&mut self, groups: usize);
    /// The result of each stretch.
    fn over_stretches(&mut self, source: Source<'_>, stretches: &[Stretch], failures: &mut Failures) -> Column;
    /// For each of some events, the result of those that come after it in its list.
    fn over_rests(&mut self, source: Source<'_>, rests: Rests<'_>, failures: &mut Failures) -> Column;
    /// The state of one group.
    fn save(&self, group: usize) -> Partial;
    /// Appends a group with a saved state.
    fn restore(&mut self, saved: Partial) -> Option<()>;
}

/// The events that stretches refer to.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub index: &'a Index,
    pub arguments: &'a [&'a Column],
    /// How many rows the arguments have lost from their front.
    pub base: u64,
}

/// Events, each of which stands for those after it.
#[derive(Clone, Copy)]
pub(crate) struct Rests<'a> {
    /// The events, newest first within each stretch.
    pub stretches: &'a [Stretch],
    /// Their rows, in that order.
    pub rows: &'a [u32],
    /// For each stretch, the position at which its list is cut off.
    pub ends: &'a [u32],
}

pub(crate) fn aggregator(aggregate: &Aggregate) -> Box<dyn Aggregator> {
    use AggregateFunction::*;
    fn of<F: Saves>(fold: F, ty: Type) -> Box<dyn Aggregator> {
        let (states, blocks, sliding) = (Vec::new(), HashMap::default(), SlidingDistinct::default());
        Box::new(Folding { fold, ty, states, blocks, sweep_blocks_at: 0, sliding })
    }
    let (function, ty) = (aggregate.function, aggregate.ty);
    match (function, aggregate.arguments[0].ty) {
        (Count, _) => of(self::Count, ty),
        (Sum, Type::Int) => of(Total::<i64, false>(PhantomData), ty),
        (Sum, Type::Double) => of(Total::<f64, false>(PhantomData), ty),
        (Average, Type::Int) => of(Total::<i64, true>(PhantomData), ty),
        (Average, Type::Double) => of(Total::<f64, true>(PhantomData), ty),
        (Sum | Average | Stddev, _) => of(Moments(function), ty),
        (Min, Type::Int) => of(Extreme::<i64, false>(PhantomData), ty),
        (Min, Type::Double) => of(Extreme::<f64, false>(PhantomData), ty),
        (Max, Type::Int) => of(Extreme::<i64, true>(PhantomData), ty),
        (Max, Type::Double) => of(Extreme::<f64, true>(PhantomData), ty),
        (Min | Max | First | Last | Head | ArgMin | ArgMax, _) => of(Pick(function), ty),
        (CountDistinct, _) => of(Distinct, ty),
        (ToString | ToStringDistinct | List, _) => of(Listing(function), ty),
    }
}

/// The fewest events whose state is worth remembering.
const BLOCK: u32 = 16;

struct Folding<F: Fold> {
    fold: F,
    ty: Type,
    states: Vec<F::State>,
    /// The states of aligned runs of a list, by their first event and their length, which is a power of two.
    /// They form a tree that is built as it is needed, so a stretch of n events costs log n.
    blocks: HashMap<(u64, u32), F::State>,
    sweep_blocks_at: usize,
    sliding: SlidingDistinct,
}

impl<F: Fold> Folding<F> {
    #[inline(always)]
    fn push_result(&self, state: &F::State, results: &mut Column, failures: &mut Failures) {
        match self.fold.finish(state) {
            Ok(value) => results.push(value),
            Err(cause) => {
                failures.push((results.len() as u32, cause));
                results.push(Value::Null);
            }
        }
    }

    #[inline(always)]
    fn add_each(&self, state: &mut F::State, index: &Index, stretch: Stretch, input: F::Input<'_>) {
        for row in index.rows(stretch.positions()) {
            self.fold.add(state, input, row);
        }
    }

    #[inline(always)]
    fn add_stretch(&mut self, state: &mut F::State, source: Source<'_>, stretch: Stretch, input: F::Input<'_>) {
        if stretch.len() <= 2 * BLOCK || !F::IS_SMALL {
            self.add_each(state, source.index, stretch, input);
        } else {
            *state = self.with_blocks(std::mem::take(state), source, stretch, input);
        }
    }

    /// Adds events that come before those of `state`.
    #[inline(always)]
    fn prepend(&mut self, state: &mut F::State, add: impl FnOnce(&mut Self, &mut F::State)) {
        if F::COMMUTES {
            return add(self, state);
        }
        let later = std::mem::take(state);
        add(self, state);
        self.fold.merge(state, &later);
    }

    #[inline(never)]
    fn with_blocks(
        &mut self,
        mut state: F::State,
        source: Source<'_>,
        whole: Stretch,
        input: F::Input<'_>,
    ) -> F::State {
        if self.blocks.len() > self.sweep_blocks_at {
            self.blocks.retain(|key, _| key.0 >= source.base);
            self.sweep_blocks_at = 2 * self.blocks.len() + 64;
        }
        let mut rest = Stretch { start: whole.start + source.index.ordinal(whole).wrapping_neg() % BLOCK, ..whole };
        self.add_each(&mut state, source.index, Stretch { end: rest.start, ..whole }, input);
        while rest.len() >= BLOCK {
            let end = rest.start + (1 << source.index.ordinal(rest).trailing_zeros().min(rest.len().ilog2()));
            self.add_block(&mut state, source, Stretch { end, ..rest }, input);
            rest.start = end;
        }
        self.add_each(&mut state, source.index, rest, input);
        state
    }

    fn add_block(&mut self, state: &mut F::State, source: Source<'_>, block: Stretch, input: F::Input<'_>) {
        let key = (source.base + source.index.row(block.start) as u64, block.len());
        if let Some(known) = self.blocks.get(&key) {
            return self.fold.merge(state, known);
        }
        let (mut whole, middle) = (F::State::default(), block.start + block.len() / 2);
        if block.len() == BLOCK {
            self.add_each(&mut whole, source.index, block, input);
        } else {
            self.add_block(&mut whole, source, Stretch { end: middle, ..block }, input);
            self.add_block(&mut whole, source, Stretch { start: middle, ..block }, input);
        }
        self.fold.merge(state, &whole);
        self.blocks.insert(key, whole);
    }
}

impl<F: Saves> Aggregator for Folding<F> {
    fn grow(&mut self, groups: usize) {
        self.states.resize_with(groups, Default::default);
    }

    fn add(&mut self, groups: &[u32], arguments: &[&Column], first_row: usize) {
        let (input, states) = (F::input(arguments), &mut self.states[..]);
        for (row, &group) in (first_row..).zip(groups) {
            self.fold.add(&mut states[group as usize], input, row);
        }
    }

    fn merge(&mut self, groups: &[u32], from: &dyn Aggregator, sources: &[u32]) {
        let from: &Self = (from as &dyn Any).downcast_ref().expect("panes hold the aggregates that their reader lists");
        for (&group, &source) in groups.iter().zip(sources) {
            self.fold.merge(&mut self.states[group as usize], &from.states[source as usize]);
        }
    }

    fn finish(&self, groups: &[u32], failures: &mut Failures) -> Column {
        let mut results = Column::with_capacity(self.ty, groups.len());
        groups.iter().for_each(|&group| self.push_result(&self.states[group as usize], &mut results, failures));
        results
    }

    fn drop_front(&mut self, groups: usize) {
        self.states.drain(..groups);
    }

    fn over_stretches(&mut self, source: Source<'_>, stretches: &[Stretch], failures: &mut Failures) -> Column {
        let (input, mut results) = (F::input(source.arguments), Column::with_capacity(self.ty, stretches.len()));
        // The stretches of one trigger are often nested, so each extends the state of the one before if it can.
        let (mut state, mut held) = (F::State::default(), Stretch::NONE);
        for &stretch in stretches {
            if F::COUNTS_DISTINCT
                && let Some(count) = self.sliding.count(source, stretch)
            {
                results.push(Value::Int(count as i64));
                continue;
            }
            if stretch.slot == held.slot && stretch.end == held.end && stretch.start <= held.start {
                let earlier = Stretch { end: held.start, ..stretch };
                self.prepend(&mut state, |this, state| this.add_stretch(state, source, earlier, input));
            } else if stretch.slot == held.slot && stretch.start == held.start && stretch.end >= held.end {
                self.add_stretch(&mut state, source, Stretch { start: held.end, ..stretch }, input);
            } else {
                state = F::State::default();
                self.add_stretch(&mut state, source, stretch, input);
            }
            held = stretch;
            self.push_result(&state, &mut results, failures);
        }
        results
    }

    fn over_rests(&mut self, source: Source<'_>, rests: Rests<'_>, failures: &mut Failures) -> Column {
        // Everything that may miss the cache is read first, in loops whose branches are predictable.
        let (input, filled) = (F::input(source.arguments), positions(rests.stretches.iter().map(|s| s.len() > 0)));
        let beyond = |&at: &u32| {
            let stretch = rests.stretches[at as usize];
            Stretch { start: stretch.end, end: rests.ends[at as usize], ..stretch }
        };
        for column in source.arguments {
            column.prefetch(filled.iter().filter_map(|at| source.index.rows(beyond(at).positions()).next()));
        }
        let mut states = Vec::new();
        states.resize_with(filled.len(), F::State::default);
        states.iter_mut().zip(&filled).for_each(|(state, at)| self.add_stretch(state, source, beyond(at), input));
        let lengths = filled.iter().map(|&at| rests.stretches[at as usize].len() as usize);
        if let Some(results) = self.fold.running(&states, lengths.clone(), input, rests.rows) {
            return results;
        }
        let columns: Vec<Column> =
            source.arguments.iter().map(|column| column.take(&Rows::Picked(rests.rows))).collect();
        let columns: Vec<&Column> = columns.iter().collect();
        let (input, mut results) = (F::input(&columns), Column::with_capacity(self.ty, rests.rows.len()));
        for (mut state, length) in states.into_iter().zip(lengths) {
            for row in results.len()..results.len() + length {
                self.push_result(&state, &mut results, failures);
                self.prepend(&mut state, |this, state| this.fold.add(state, input, row));
            }
        }
        results
    }

    fn save(&self, group: usize) -> Partial {
        F::save(&self.states[group])
    }

    fn restore(&mut self, saved: Partial) -> Option<()> {
        F::restore(saved).map(|state| self.states.push(state))
    }
}

impl<F: Saves> Size for Folding<F> {
    fn heap(&self, sample: usize) -> usize {
        let size = |state| size_of::<F::State>() + F::heap(state, sample);
        extrapolate(self.states.len(), sample, self.states.iter().rev().map(size))
    }
}
