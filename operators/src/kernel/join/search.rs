//! Runs the steps of a search over many partial matches at once.
//!
//! It goes depth first, a chunk at a time, so its memory is bounded however many candidates there are.

use std::ops::ControlFlow;

use epl_compiler::plan::{Check, Edge, Lookup, Moment, Probe, Step};
use epl_compiler::time::Micros;

use super::partial::{Partials, View};
use crate::aggregate::Aggregator;
use crate::data::key::{Dictionary, Keys};
use crate::data::{Column, gather, positions};
use crate::eval::{Failures, UserState, first_failures};
use crate::kernel::index::{Entry, Index, Stretch};

/// The partial matches that go through a step together: enough to spread its set-up, and few enough to stay in cache.
pub(super) const CHUNK: usize = 2048;

/// `Break` means that there are more matches than the caller has room for.
pub(super) type Progress = ControlFlow<()>;

pub(super) struct Searcher<'a> {
    pub view: View<'a>,
    pub dictionary: &'a Dictionary,
    /// By slot.
    pub aggregators: &'a mut [Option<Box<dyn Aggregator>>],
    pub state: Option<&'a mut UserState>,
    pub first_event: Micros,
    /// The most matches that may be found.
    pub room: usize,
    /// Each failure, with the row of its trigger.
    pub failures: Failures,
    /// How often an event was left out only because it was not later in time.
    pub ties: u64,
}

impl Searcher<'_> {
    /// Appends to `found` what is left of `partials` after `steps`.
    pub fn run(&mut self, steps: &[Step], mut partials: Partials, found: &mut Partials) -> Progress {
        for (at, step) in steps.iter().enumerate() {
            if partials.len == 0 {
                return Progress::Continue(());
            }
            match step {
                Step::Check(check) => {
                    let (passing, failures) = self.check(check, &partials);
                    self.reject(&partials, failures);
                    partials.keep(&passing);
                }
                Step::Collect(collect) => partials = self.collect(collect, partials)?,
                Step::Bind(lookup) => {
                    let stretches = self.stretches(lookup, &partials, &partials.floors);
                    // Newest first, so that the stretch between this alias and the trigger only ever grows.
                    return self.expand::<true>(lookup, &partials, &stretches, |searcher, longer, _| {
                        searcher.run(&steps[at + 1..], longer, found)
                    });
                }
            }
        }
        if partials.len > 0 {
            found.append(partials);
        }
        if found.len > self.room { Progress::Break(()) } else { Progress::Continue(()) }
    }

    pub fn reject(&mut self, partials: &Partials, failures: Failures) {
        let triggers = &partials.rows[self.view.search.trigger];
        self.failures.extend(first_failures(failures).into_iter().map(|(at, cause)| (triggers[at as usize], cause)));
    }

    /// The partial matches that pass, and those that fail with an error.
    pub fn check(&mut self, check: &Check, partials: &Partials) -> (Vec<u32>, Failures) {
        let view = self.view;
        let place = |at, alias, edge| view.place(partials, at, alias, edge);
        let passing = match *check {
            Check::Condition(ref condition) => {
                let mut evaluator = view.evaluator(partials, self.state.as_deref_mut());
                return (evaluator.select(condition), evaluator.failures);
            }
            Check::Span(from, to, most) => {
                positions(view.times(partials, from).zip(view.times(partials, to)).map(|(from, to)| to - from <= most))
            }
            Check::Precedes(a, b) => {
                positions((0..partials.len).map(|at| place(at, a, Edge::End) < place(at, b, Edge::Start)))
            }
            Check::Distinct(a, b) => {
                let times = view.times(partials, Moment::end(a)).zip(view.times(partials, Moment::end(b)));
                positions(
                    times.enumerate().map(|(at, (x, y))| x != y || place(at, a, Edge::End) != place(at, b, Edge::End)),
                )
            }
            Check::Observed(alias, span) => {
                positions(view.times(partials, Moment::end(alias)).map(|end| end - span >= self.first_event))
            }
        };
        (passing, Vec::new())
    }

    fn slots(&mut self, lookup: &Lookup, partials: &Partials) -> Vec<u32> {
        match &lookup.probe {
            Probe::All => vec![0; partials.len],
            Probe::SameAs(alias, index) => gather(&self.view.table(*alias).slots[*index], &partials.rows[*alias]),
            Probe::Key(values) => {
                // The parts of a key are stored columns, so they cannot fail here.
                let mut evaluator = self.view.evaluator(partials, None);
                let columns: Vec<_> = values.iter().map(|value| evaluator.column(value)).collect();
                self.dictionary
                    .find(&Keys::new(&columns.iter().map(AsRef::as_ref).collect::<Vec<&Column>>(), partials.len))
            }
        }
    }

    /// The tightest of `bounds` for each partial match.
    fn bound(
        &self,
        bounds: &[(Moment, Micros)],
        partials: &Partials,
        tighter: impl Fn(Micros, Micros) -> Micros,
    ) -> Vec<Micros> {
        let (&(moment, offset), others) = bounds.split_first().expect("WITHIN bounds every range");
        let mut times: Vec<Micros> = self.view.times(partials, moment).map(|time| time + offset).collect();
        for &(moment, offset) in others {
            times
                .iter_mut()
                .zip(self.view.times(partials, moment))
                .for_each(|(time, other)| *time = tighter(*time, other + offset));
        }
        times
    }

    /// The events that `lookup` finds for each partial match, leaving out those that end before `floors`.
    pub fn stretches(&mut self, lookup: &Lookup, partials: &Partials, floors: &[Micros]) -> Vec<Stretch> {
        let mut earliest = self.bound(&lookup.earliest, partials, Micros::max);
        earliest.iter_mut().zip(floors).for_each(|(time, &floor)| *time = floor.max(*time));
        let latest = self.bound(&lookup.latest, partials, Micros::min);
        let index = &self.view.table(lookup.alias).indexes[lookup.index];
        let mut stretches = index.stretches(&self.slots(lookup, partials), &earliest, &latest);
        let neighbours = lookup
            .after
            .iter()
            .map(|&alias| Moment::end(alias))
            .chain(lookup.before.iter().map(|&alias| Moment::start(alias)));
        for neighbour in neighbours {
            let is_in_same_list = matches!(lookup.probe, Probe::SameAs(_, key) if key == lookup.index)
                && self.view.search.tables[neighbour.alias] == self.view.search.tables[lookup.alias];
            if self.view.join.is_ordered {
                self.trim_ties(lookup, index, neighbour, partials, &mut stretches);
            } else if index.has_ties || !is_in_same_list {
                self.count_ties(lookup, index, neighbour, partials, &stretches);
            }
        }
        stretches
    }

    /// Cuts off the events that have the time of a neighbour, but lie on its wrong side in event order.
    fn trim_ties(
        &self,
        lookup: &Lookup,
        index: &Index,
        neighbour: Moment,
        partials: &Partials,
        stretches: &mut [Stretch],
    ) {
        let table = self.view.table(lookup.alias);
        let place = |entry: &Entry| table.events.ends.get((entry.row - table.base) as usize);
        for (at, (stretch, time)) in stretches.iter_mut().zip(self.view.times(partials, neighbour)).enumerate() {
            let entries = &index.entries(stretch.slot)[stretch.start as usize..stretch.end as usize];
            let limit = || self.view.place(partials, at, neighbour.alias, neighbour.edge);
            match (neighbour.edge, entries.first().zip(entries.last())) {
                (Edge::End, Some((first, _))) if first.time == time => {
                    stretch.start +=
                        entries.partition_point(|entry| entry.time == time && place(entry) <= limit()) as u32;
                }
                (Edge::Start, Some((_, last))) if last.time == time => {
                    stretch.end = stretch.start
                        + entries.partition_point(|entry| entry.time < time || place(entry) < limit()) as u32;
                }
                _ => {}
            }
        }
    }

    /// Counts the stretches next to which lies an event that `ORDERED` would have let in.
    fn count_ties(
        &mut self,
        lookup: &Lookup,
        index: &Index,
        neighbour: Moment,
        partials: &Partials,
        stretches: &[Stretch],
    ) {
        let table = self.view.table(lookup.alias);
        for (at, (stretch, time)) in stretches.iter().zip(self.view.times(partials, neighbour)).enumerate() {
            let outside = if neighbour.edge == Edge::End { stretch.start.wrapping_sub(1) } else { stretch.end };
            if let Some(entry) = index.entries(stretch.slot).get(outside as usize)
                && entry.time == time
                && let Some(row) = entry.row.checked_sub(table.base)
            {
                let order = table.events.ends.get(row as usize).cmp(&self.view.place(
                    partials,
                    at,
                    neighbour.alias,
                    neighbour.edge,
                ));
                self.ties += u64::from(if neighbour.edge == Edge::End { order.is_gt() } else { order.is_lt() });
            }
        }
    }

    /// Calls `action` on chunks of the partial matches that bind the alias of `lookup` to each event of their
    /// stretch. It is also told which of `partials` each came from.
    pub fn expand<const NEWEST_FIRST: bool>(
        &mut self,
        lookup: &Lookup,
        partials: &Partials,
        stretches: &[Stretch],
        mut action: impl FnMut(&mut Self, Partials, Vec<u32>) -> Progress,
    ) -> Progress {
        let table = self.view.table(lookup.alias);
        let index = &table.indexes[lookup.index];
        let mut left: usize = stretches.iter().map(|stretch| stretch.len() as usize).sum();
        let (mut at, mut done) = (0, 0);
        while left > 0 {
            let size = left.min(CHUNK);
            let (mut parents, mut rows) = (vec![0; size], vec![0; size]);
            let mut filled = 0;
            while filled < size {
                let Stretch { slot, start, end } = stretches[at];
                let entries = &index.entries(slot)[start as usize..end as usize];
                let count = (entries.len() - done).min(size - filled);
                for (offset, (parent, row)) in
                    parents[filled..][..count].iter_mut().zip(&mut rows[filled..]).enumerate()
                {
                    let entry = entries[if NEWEST_FIRST { entries.len() - 1 - done - offset } else { done + offset }];
                    (*parent, *row) = (at as u32, (entry.row - table.base) as u32);
                }
                filled += count;
                (at, done) = if done + count == entries.len() { (at + 1, 0) } else { (at, done + count) };
            }
            left -= size;
            let mut longer = partials.take(&parents);
            longer.rows[lookup.alias] = rows;
            action(self, longer, parents)?;
        }
        Progress::Continue(())
    }
}
