//! The step for a `!` or `^` alias: counts its events, groups them and aggregates them.

use std::ops::ControlFlow;

use epl_compiler::plan::{Aggregate, Cardinality, Collect, Lookup, Moment};

use super::partial::Partials;
use super::search::{Progress, Searcher};
use super::table::stored_arguments;
use crate::aggregate::{Aggregator, Rests, Source, aggregator};
use crate::data::key::{Dictionary, Keys};
use crate::data::{Column, gather, positions};
use crate::eval::{Failures, sound_rows};
use crate::kernel::index::Stretch;

/// The lists that a step is filling: one for each partial match or, under `GROUP BY`, for each of its groups.
#[derive(Default)]
struct Lists {
    /// The partial match of each list.
    owners: Vec<u32>,
    lengths: Vec<u64>,
    aggregators: Vec<Box<dyn Aggregator>>,
    /// Under `GROUP BY`, the row of each list's first event.
    firsts: Vec<u32>,
    group_keys: Dictionary,
    /// For each group key, the last partial match that had it, and its list there.
    latest: Vec<(u32, u32)>,
}

impl Lists {
    /// The list of each event. Events come partial match by partial match.
    fn group(&mut self, keys: &Keys<'_>, owners: &[u32], rows: &[u32]) -> Vec<u32> {
        let mut lists = Vec::new();
        self.group_keys.intern(keys, 0..keys.len(), &mut lists);
        self.latest.resize(self.group_keys.slots(), (u32::MAX, 0));
        for ((list, &owner), &row) in lists.iter_mut().zip(owners).zip(rows) {
            let latest = &mut self.latest[*list as usize];
            if latest.0 != owner {
                *latest = (owner, self.owners.len() as u32);
                self.owners.push(owner);
                self.firsts.push(row);
            }
            *list = latest.1;
        }
        lists
    }

    fn grow(&mut self) {
        self.lengths.resize(self.owners.len(), 0);
        self.aggregators.iter_mut().for_each(|aggregator| aggregator.grow(self.owners.len()));
    }
}

impl Searcher<'_> {
    pub fn collect(&mut self, collect: &Collect, partials: Partials) -> ControlFlow<(), Partials> {
        let stretches = self.stretches(&collect.lookup, &partials, &[]);
        let table = self.view.table(collect.lookup.alias);
        let is_stored =
            |aggregate: &Aggregate| stored_arguments(aggregate, Some(collect.lookup.alias), &table.events).is_some();
        let takes_whole_stretches =
            collect.qualifiers.is_empty() && collect.group_by.is_empty() && table.panes.is_none();
        let mut failures = Vec::new();
        let partials = if takes_whole_stretches && collect.aggregates.iter().all(is_stored) {
            self.by_stretch(collect, partials, stretches, &mut failures)
        } else {
            self.by_event(collect, &partials, stretches, &mut failures)?
        };
        ControlFlow::Continue(self.without_failures(partials, failures))
    }

    fn without_failures(&mut self, mut partials: Partials, failures: Failures) -> Partials {
        if !failures.is_empty() {
            let sound = sound_rows(&failures, partials.len);
            self.reject(&partials, failures);
            partials.keep(&sound);
        }
        partials
    }

    /// Binds an alias to the events of `stretches`, and collects those after each in the same pass.
    pub fn bind_and_collect(
        &mut self,
        bind: &Lookup,
        collect: &Collect,
        partials: &Partials,
        stretches: &[Stretch],
        mut action: impl FnMut(&mut Self, Partials) -> Progress,
    ) -> Progress {
        let is_strict = !self.view.join.is_ordered;
        for &alias in collect.lookup.before.iter().filter(|_| is_strict) {
            self.count_ties(&collect.lookup, Moment::start(alias), partials, stretches, Stretch::len);
        }
        // The length of the list says how far from the end of its stretch an event must be.
        let (fewest, most) = match collect.cardinality {
            Cardinality::Absent => (0, 0),
            Cardinality::AtLeastOne => (1, u64::MAX),
            Cardinality::Any => (0, u64::MAX),
            Cardinality::Exactly(count) => (count, count),
        };
        let back = |stretch: Stretch, count: u64| stretch.end - count.min(u64::from(stretch.len())) as u32;
        let fitting: Vec<Stretch> = (stretches.iter())
            .map(|&whole| Stretch { start: back(whole, most.saturating_add(1)), end: back(whole, fewest), ..whole })
            .collect();
        let ends: Vec<u32> = stretches.iter().map(|stretch| stretch.end).collect();
        self.expand::<true>(bind, partials, &fitting, |searcher, mut longer, origin| {
            let mut failures = Vec::new();
            let rows = std::mem::take(&mut longer.rows[bind.alias]);
            let rests = Rests { stretches: &origin.pieces, rows: &rows, ends: &ends[origin.first..] };
            searcher.aggregate(collect, &mut longer, |aggregator, source| {
                aggregator.over_rests(source, rests, &mut failures)
            });
            longer.rows[bind.alias] = rows;
            let sound = searcher.without_failures(longer, failures);
            action(searcher, sound)
        })
    }

    /// Gives `partials` the result of `compute` for each aggregate of `collect`, all of which read stored columns.
    fn aggregate(
        &mut self,
        collect: &Collect,
        partials: &mut Partials,
        mut compute: impl FnMut(&mut dyn Aggregator, Source<'_>) -> Column,
    ) {
        let table = self.view.table(collect.lookup.alias);
        for aggregate in &collect.aggregates {
            let arguments = &stored_arguments(aggregate, None, &table.events).expect("the caller has checked");
            let source = Source { index: self.view.index(&collect.lookup), arguments, base: table.base };
            let aggregator = self.aggregators[aggregate.slot].get_or_insert_with(|| aggregator(aggregate));
            partials.set_aggregate(aggregate.slot, compute(&mut **aggregator, source));
        }
    }

    /// Every event in range counts, so none needs to be looked at for the length, and few for an aggregate.
    fn by_stretch(
        &mut self,
        collect: &Collect,
        mut partials: Partials,
        mut stretches: Vec<Stretch>,
        failures: &mut Failures,
    ) -> Partials {
        let fitting = positions(stretches.iter().map(|stretch| collect.cardinality.accepts(u64::from(stretch.len()))));
        if fitting.len() < partials.len {
            (partials, stretches) = (partials.take(&fitting), gather(&stretches, &fitting));
        }
        self.aggregate(collect, &mut partials, |aggregator, source| {
            aggregator.over_stretches(source, &stretches, failures)
        });
        partials
    }

    fn by_event(
        &mut self,
        collect: &Collect,
        partials: &Partials,
        mut stretches: Vec<Stretch>,
        failures: &mut Failures,
    ) -> ControlFlow<(), Partials> {
        let owners = if collect.group_by.is_empty() { (0..partials.len as u32).collect() } else { Vec::new() };
        let mut lists =
            Lists { owners, aggregators: collect.aggregates.iter().map(aggregator).collect(), ..Lists::default() };
        lists.grow();
        let mut failed_owners = Vec::new();
        // One event settles a negation, so it looks at a few, and at more only for the matches that are still open.
        let mut width = if collect.cardinality == Cardinality::Absent { 4 } else { u32::MAX };
        while stretches.iter().any(|stretch| stretch.len() > 0) {
            let now: Vec<Stretch> =
                stretches.iter().map(|s| Stretch { end: s.start + s.len().min(width), ..*s }).collect();
            self.expand::<false>(&collect.lookup, partials, &now, |searcher, events, origin| {
                searcher.add_events(collect, events, origin.parents, &mut lists, &mut failed_owners);
                if lists.firsts.len() > searcher.room { Progress::Break(()) } else { Progress::Continue(()) }
            })?;
            for (owner, (rest, now)) in stretches.iter_mut().zip(&now).enumerate() {
                rest.start = if now.end < rest.end && lists.lengths[owner] == 0 { now.end } else { rest.end };
            }
            width = width.saturating_mul(4);
        }

        let mut is_sound = vec![true; partials.len];
        failed_owners.iter().for_each(|failure| is_sound[failure.0 as usize] = false);
        self.reject(partials, failed_owners);
        let fits = |(&owner, &length): (&u32, &u64)| is_sound[owner as usize] && collect.cardinality.accepts(length);
        let fitting = positions(lists.owners.iter().zip(&lists.lengths).map(fits));
        let mut result = partials.take(&gather(&lists.owners, &fitting));
        if !collect.group_by.is_empty() {
            result.rows[collect.lookup.alias] = gather(&lists.firsts, &fitting);
        }
        for (aggregate, aggregator) in collect.aggregates.iter().zip(&lists.aggregators) {
            result.set_aggregate(aggregate.slot, aggregator.finish(&fitting, failures));
        }
        ControlFlow::Continue(result)
    }

    /// Adds to `lists` those of `events` that qualify. Each is a partial match with the alias bound.
    fn add_events(
        &mut self,
        collect: &Collect,
        mut events: Partials,
        mut owners: Vec<u32>,
        lists: &mut Lists,
        failed_owners: &mut Failures,
    ) {
        let mut blame = |failures: Failures, owners: &[u32]| {
            failed_owners.extend(failures.into_iter().map(|(at, cause)| (owners[at as usize], cause)));
        };
        for qualifier in &collect.qualifiers {
            let (passing, failures) = self.check(qualifier, &events);
            blame(failures, &owners);
            (events, owners) = (events.take(&passing), gather(&owners, &passing));
        }
        let rows = &events.rows[collect.lookup.alias];
        let mut evaluator = self.view.evaluator(&events, self.state.as_deref_mut());
        let mut with_columns = |exprs, action: &mut dyn FnMut(&[&Column])| {
            let columns: Vec<_> = <[_]>::iter(exprs).map(|expr| evaluator.column(expr)).collect();
            action(&columns.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        };
        let mut targets = owners.clone();
        if !collect.group_by.is_empty() {
            with_columns(&collect.group_by, &mut |columns| {
                targets = lists.group(&Keys::new(columns, events.len), &owners, rows)
            });
            lists.grow();
        }
        let panes = self.view.table(collect.lookup.alias).panes.as_ref();
        for (&list, &row) in targets.iter().zip(rows) {
            lists.lengths[list as usize] += panes.map_or(1, |panes| panes.counts[row as usize]);
        }
        for (at, (aggregate, aggregator)) in collect.aggregates.iter().zip(&mut lists.aggregators).enumerate() {
            match panes {
                Some(panes) => aggregator.merge(&targets, &*panes.aggregators[at], rows),
                None => with_columns(&aggregate.arguments, &mut |columns| aggregator.add(&targets, columns, 0)),
            }
        }
        blame(evaluator.failures, &owners);
    }
}
