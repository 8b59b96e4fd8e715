//! Aggregates over lists of events: over groups that are filled event by event, or over stretches of a list.

mod exact;
mod folds;

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;

use epl_compiler::plan::{Aggregate, AggregateFunction};
use epl_compiler::{Type, Value};
use foldhash::HashMap;

use self::folds::{Count, Distinct, Extreme, Fold, Listing, Moments, Pick, Total};
use crate::data::Column;
use crate::eval::Failures;
use crate::kernel::index::{Entry, Index, Stretch};

/// One aggregate function, with a state for each of any number of groups.
pub(crate) trait Aggregator: Any {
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
    /// The result of each stretch of `index`, whose entries number the rows of `arguments` from `base`.
    fn over_stretches(&mut self, source: Source<'_>, stretches: &[Stretch], failures: &mut Failures) -> Column;
    /// The states of the groups from `first` on.
    fn save(&self, first: usize) -> Vec<u8>;
    /// Appends saved states.
    fn load(&mut self, saved: &[u8]) -> postcard::Result<()>;
}

/// The events that stretches refer to.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub index: &'a Index,
    pub arguments: &'a [&'a Column],
    /// The number that the index gives to row 0 of the arguments.
    pub base: u64,
}

pub(crate) fn aggregator(aggregate: &Aggregate) -> Box<dyn Aggregator> {
    use AggregateFunction::*;
    fn of<F: Fold>(fold: F, ty: Type) -> Box<dyn Aggregator> {
        Box::new(Folding { fold, ty, states: Vec::new(), blocks: HashMap::default(), sweep_blocks_at: 0 })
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
const BLOCK: u64 = 16;

struct Folding<F: Fold> {
    fold: F,
    ty: Type,
    states: Vec<F::State>,
    /// The states of aligned runs of a list, by their first event and their length, which is a power of two.
    /// They form a tree that is built as it is needed, so a stretch of n events costs log n.
    blocks: HashMap<(u64, u64), F::State>,
    sweep_blocks_at: usize,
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
    fn add_each(&self, state: &mut F::State, entries: &[Entry], input: F::Input<'_>, base: u64) {
        entries.iter().for_each(|entry| self.fold.add(state, input, (entry.row - base) as usize));
    }

    /// Adds `entries`, the first of which is number `ordinal` in the whole history of its list.
    #[inline(always)]
    fn add_run(&mut self, state: &mut F::State, entries: &[Entry], ordinal: u64, input: F::Input<'_>, base: u64) {
        if entries.len() as u64 <= 2 * BLOCK || !F::IS_SMALL {
            self.add_each(state, entries, input, base);
        } else {
            self.add_blocks(state, entries, ordinal, input, base);
        }
    }

    fn add_blocks(&mut self, state: &mut F::State, entries: &[Entry], ordinal: u64, input: F::Input<'_>, base: u64) {
        let (head, mut rest) = entries.split_at((ordinal.next_multiple_of(BLOCK) - ordinal) as usize);
        self.add_each(state, head, input, base);
        while rest.len() as u64 >= BLOCK {
            let at = ordinal + (entries.len() - rest.len()) as u64;
            let (block, later) = rest.split_at(1 << at.trailing_zeros().min(rest.len().ilog2()));
            self.add_block(state, block, input, base);
            rest = later;
        }
        self.add_each(state, rest, input, base);
    }

    fn add_block(&mut self, state: &mut F::State, block: &[Entry], input: F::Input<'_>, base: u64) {
        let key = (block[0].row, block.len() as u64);
        if let Some(known) = self.blocks.get(&key) {
            return self.fold.merge(state, known);
        }
        let mut whole = F::State::default();
        if block.len() as u64 == BLOCK {
            self.add_each(&mut whole, block, input, base);
        } else {
            block.chunks(block.len() / 2).for_each(|half| self.add_block(&mut whole, half, input, base));
        }
        self.fold.merge(state, &whole);
        self.blocks.insert(key, whole);
    }
}

impl<F: Fold> Aggregator for Folding<F> {
    fn grow(&mut self, groups: usize) {
        self.states.resize_with(groups, Default::default);
    }

    fn add(&mut self, groups: &[u32], arguments: &[&Column], first_row: usize) {
        let input = F::input(arguments);
        for (row, &group) in (first_row..).zip(groups) {
            self.fold.add(&mut self.states[group as usize], input, row);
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
        let Source { index, arguments, base } = source;
        if self.blocks.len() > self.sweep_blocks_at {
            self.blocks.retain(|key, _| key.0 >= base);
            self.sweep_blocks_at = 2 * self.blocks.len() + 64;
        }
        let (input, mut results) = (F::input(arguments), Column::with_capacity(self.ty, stretches.len()));
        // The stretches of one trigger are often nested, so each extends the state of the one before if it can.
        let (mut state, mut held) = (F::State::default(), Stretch::NONE);
        for &stretch in stretches {
            let (entries, dropped) = index.history(stretch.slot);
            let mut add = |state: &mut F::State, Range { start, end }: Range<u32>| {
                self.add_run(state, &entries[start as usize..end as usize], dropped + u64::from(start), input, base);
            };
            if stretch.slot == held.slot && stretch.end == held.end && stretch.start <= held.start {
                if F::COMMUTES {
                    add(&mut state, stretch.start..held.start);
                } else {
                    let later = std::mem::take(&mut state);
                    add(&mut state, stretch.start..held.start);
                    self.fold.merge(&mut state, &later);
                }
            } else if stretch.slot == held.slot && stretch.start == held.start && stretch.end >= held.end {
                add(&mut state, held.end..stretch.end);
            } else {
                state = F::State::default();
                add(&mut state, stretch.start..stretch.end);
            }
            held = stretch;
            self.push_result(&state, &mut results, failures);
        }
        results
    }

    fn save(&self, first: usize) -> Vec<u8> {
        postcard::to_stdvec(&self.states[first..]).expect("states are plain data")
    }

    fn load(&mut self, saved: &[u8]) -> postcard::Result<()> {
        self.states.extend(postcard::from_bytes::<Vec<F::State>>(saved)?);
        Ok(())
    }
}
