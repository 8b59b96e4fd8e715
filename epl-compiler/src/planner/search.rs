//! Orders the steps of one search: bind the most selective alias next, and test everything as soon as it can be.

use super::join::BranchPlan;
use super::keys::Key;
use super::tables::{Tables, intern};
use super::timing::Timing;
use crate::analyze::{Gap, GapKind};
use crate::expr::{Expr, ExprKind};
use crate::plan::{
    Aggregate, AliasId, AliasSet, Cardinality, Check, Collect, Extent, Lookup, Moment, Panes, Probe, Run, Search, Step,
};
use crate::syntax::ast::Ties;
use crate::time::Micros;

struct Builder<'a> {
    branch: &'a BranchPlan<'a>,
    trigger: AliasId,
    /// The branch's timing, given that `trigger` is the trigger.
    timing: Timing,
    tables: &'a mut Tables,
    table_of: Vec<Option<usize>>,
    bound: AliasSet,
    /// The slots of the aggregates computed so far.
    computed: Vec<usize>,
    finish: Vec<Step>,
}

/// The search from `trigger`, or `None` if it could find nothing.
pub(super) fn plan(branch: &BranchPlan<'_>, trigger: AliasId, tables: &mut Tables) -> Option<Search> {
    // Where several aliases could be the trigger, the latest in FROM wins a tie, so a match is found just once.
    let mut timing = branch.timing.clone();
    for other in branch.triggers().iter().filter(|&other| other != trigger) {
        let most = -Micros::from(other > trigger);
        match branch.extent {
            Extent::OpenEnd(_) => timing.limit(Moment::start(other), Moment::start(trigger), most),
            _ => timing.limit(Moment::end(trigger), Moment::end(other), most),
        }
    }
    if !timing.is_possible {
        return None;
    }
    let table_of = branch.tables(trigger, tables);
    let (bound, computed, finish) = (AliasSet::default(), Vec::new(), Vec::new());
    Some(Builder { branch, trigger, timing, tables, table_of, bound, computed, finish }.build())
}

impl<'a> Builder<'a> {
    fn build(mut self) -> Search {
        let plan = self.branch;
        let (shape, conditions) = (&plan.branch.shape, &plan.conditions);
        let (mut serial_gaps, mut gaps): (Vec<&Gap>, Vec<&Gap>) =
            shape.gaps.iter().partition(|gap| self.gap_values(gap).any(Expr::is_stateful));
        let mut joins: Vec<&Expr> = conditions.joins.iter().collect();

        let timing = self.timing.clone();
        let mut steps: Vec<Step> = self.checks(self.trigger, None, &timing).into_iter().map(Step::Check).collect();
        self.retain(self.trigger, &timing);
        self.bound.insert(self.trigger);
        if let Extent::OpenStart(within) = plan.extent
            && shape.gaps.iter().any(|gap| gap.after.is_empty() && gap.cardinality == Cardinality::Absent)
        {
            steps.push(Step::Check(Check::Observed(self.trigger, within)));
        }
        loop {
            let ready: Vec<&Expr> = joins.extract_if(.., |condition| self.is_ready(condition)).collect();
            steps.extend(ready.into_iter().map(|condition| self.condition(condition)));
            // Negations go first, since they are cheap, and groups last, since they multiply the matches.
            // The guard against later events of the alias just bound can be tested in the same pass.
            let latest = if let Some(Step::Bind(bind)) = steps.last() { Some(bind.alias) } else { None };
            let is_rest = |gap: &Gap| {
                gap.kind != GapKind::Between
                    && latest
                        .is_some_and(|alias| gap.after.contains(alias) && self.table(alias) == self.table(gap.alias))
            };
            gaps.sort_by_key(|gap| {
                (plan.grouped() == Some(gap.alias), gap.cardinality != Cardinality::Absent, !is_rest(gap))
            });
            let is_ready =
                |gap: &&Gap| gap.after.union(gap.before).is_subset(self.bound) && self.needs(gap).is_subset(self.bound);
            if let Some(at) = gaps.iter().position(is_ready) {
                steps.extend(self.collect(gaps.remove(at)));
                if let [.., Step::Bind(bind), Step::Collect(collect)] = &mut steps[..] {
                    collect.is_rest_of_bind = self.is_rest(bind, collect);
                }
            } else if let Some(alias) = shape.plain_set().minus(self.bound).iter().min_by_key(|&alias| self.cost(alias))
            {
                steps.push(Step::Bind(self.lookup(alias, None, &timing)));
                steps.extend(self.checks(alias, None, &timing).into_iter().map(Step::Check));
                self.bound.insert(alias);
            } else {
                break;
            }
        }
        let mut serial: Vec<Step> = serial_gaps.drain(..).filter_map(|gap| self.collect(gap)).collect();
        serial.extend(joins.into_iter().chain(&conditions.serial).map(|condition| self.condition(condition)));

        let mut partition = Vec::new();
        for key in conditions.keys.iter().filter(|key| key.is_partition) {
            let term = [self.trigger].iter().chain(&shape.plain).find_map(|&alias| Some((alias, key.term(alias)?)));
            partition.extend(term.map(|(alias, term)| (alias, self.tables.column(self.table(alias), term))));
        }
        let ties = plan.query.ties;
        Search {
            branch: plan.index,
            trigger: self.trigger,
            plain: shape.plain.clone(),
            starts: (!shape.behind.is_empty()).then(|| shape.extent.iter().collect()),
            grouped: plan.grouped(),
            extent: plan.extent,
            closes_instant: shape.has_open_end()
                || (ties == Ties::Extended && !shape.gaps.is_empty())
                || (ties != Ties::Ordered && plan.query.batchmode.is_some()),
            partition,
            select: plan.branch.select.iter().map(|column| self.localize(column)).collect(),
            binds_in_order: plan.binds_in_order(),
            steps,
            serial,
            finish: self.finish,
            tables: self.table_of,
        }
    }

    fn table(&self, alias: AliasId) -> usize {
        self.table_of[alias].expect("every alias of the branch has a table")
    }

    fn localize(&mut self, expr: &Expr) -> Expr {
        self.tables.localize(expr, &self.table_of)
    }

    fn condition(&mut self, condition: &Expr) -> Step {
        Step::Check(Check::Condition(self.localize(condition)))
    }

    fn is_ready(&self, condition: &Expr) -> bool {
        condition.aliases().is_subset(self.bound)
            && condition.aggregates().iter().all(|slot| self.computed.contains(slot))
    }

    /// The keys that tie `alias` to the aliases bound so far.
    fn keys(&self, alias: AliasId) -> Vec<&'a Key> {
        let applies = |key: &&Key| key.term(alias).is_some() && !key.aliases().intersection(self.bound).is_empty();
        self.branch.conditions.keys.iter().filter(applies).collect()
    }

    /// Lower is better: unless the order is fixed, having a key, then a narrow range, then being near the trigger in the pattern.
    fn cost(&self, alias: AliasId) -> impl Ord + use<> {
        let end = Moment::end(alias);
        let width = |anchor| Some(self.timing.most(anchor, end)? + self.timing.most(end, anchor)?);
        let position = |alias| self.branch.branch.shape.plain.iter().position(|&plain| plain == alias).unwrap_or(0);
        let narrowest = self.anchors().into_iter().filter_map(width).min();
        let turn = self.branch.binds_in_order().then(|| position(alias));
        // The first event of a `Cou` is found at once from its last.
        let waits =
            self.run_of(alias).is_some_and(|run| run.after.contains(alias) && !run.before.is_subset(self.bound));
        (turn, waits, self.keys(alias).is_empty(), narrowest, position(alias).abs_diff(position(self.trigger)))
    }

    /// The `Cou` of two or more events that has the plain `alias` at one of its ends.
    fn run_of(&self, alias: AliasId) -> Option<&'a Gap> {
        let mut runs = self.branch.branch.shape.gaps.iter().filter(|gap| gap.kind == GapKind::Run);
        runs.find(|gap| gap.after != gap.before && gap.after.union(gap.before).contains(alias))
    }

    /// What `Cou` asks of a look-up of `alias` by `keys`.
    fn run(&self, alias: AliasId, gap: Option<&Gap>, keys: &[&Key]) -> Run {
        let Some(run) = gap.map_or(self.run_of(alias), Some).filter(|gap| gap.kind == GapKind::Run) else {
            return Run::default();
        };
        let [first, last] = [run.after, run.before].map(|end| end.intersection(self.bound).only());
        let (conditions, list) = (&self.branch.conditions, run.alias);
        let filter = |alias| conditions.filter(alias).map(Expr::of_one_event).collect::<Vec<_>>();
        let list_key = conditions.keys.iter().filter_map(|key| key.term(list)).map(Expr::of_one_event);
        // Counting back is right only if the index has just the events that the list takes.
        let counts_back = gap.is_none()
            && filter(alias) == filter(list)
            && keys.iter().filter_map(|key| key.term(alias)).map(Expr::of_one_event).eq(list_key)
            && conditions.qualifiers(list).next().is_none()
            && self.checks(list, Some(run), &self.gap_timing(run)).is_empty()
            && self.twins(list, Some(run), &self.gap_timing(run)).is_empty();
        let count = if let Cardinality::Exactly(count) = run.cardinality { u32::try_from(count).ok() } else { None };
        Run { first, last, nth: count.filter(|_| counts_back && last.is_some()) }
    }

    /// The times of the bound aliases.
    fn anchors(&self) -> Vec<Moment> {
        let starts = self.bound.iter().filter(|&alias| self.branch.stream(alias).intervals).map(Moment::start);
        starts.chain(self.bound.iter().map(Moment::end)).collect()
    }

    /// How much earlier or later than `anchors` the moment `target` can be, without the bounds that others imply.
    fn bounds(&self, target: Moment, anchors: &[Moment], timing: &Timing, is_upper: bool) -> Vec<(Moment, Micros)> {
        let most = |timing: &Timing, a, b| if is_upper { timing.most(a, b) } else { timing.most(b, a) };
        // What a gap's events imply about the plain aliases need not hold, since the gap may be empty.
        let known = |a: Moment, b: Moment| {
            most(if a.alias == target.alias || b.alias == target.alias { timing } else { &self.timing }, a, b)
        };
        let mut kept: Vec<_> =
            anchors.iter().filter_map(|&anchor| Some((anchor, most(timing, anchor, target)?))).collect();
        let mut at = 0;
        while let Some(&(anchor, limit)) = kept.get(at) {
            let implies = |&(other, rest): &(Moment, Micros)| {
                other != anchor && known(anchor, other).is_some_and(|d| d + rest <= limit)
            };
            if kept.iter().any(implies) { _ = kept.remove(at) } else { at += 1 }
        }
        kept
    }

    /// The plain aliases that come right before `alias` in a sequence, and those that come right after it.
    /// Here and below, `gap` says where a `!` or `^` alias is.
    fn neighbours(&self, alias: AliasId, gap: Option<&Gap>) -> (AliasSet, AliasSet) {
        let shape = &self.branch.branch.shape;
        match gap {
            Some(gap) => (gap.after, gap.before),
            None => (
                shape.order.iter().filter(|pair| pair.1 == alias).map(|pair| pair.0).collect(),
                shape.order.iter().filter(|pair| pair.0 == alias).map(|pair| pair.1).collect(),
            ),
        }
    }

    /// The plain aliases that could be bound to the very event that `alias` is.
    fn twins(&self, alias: AliasId, gap: Option<&Gap>, timing: &Timing) -> AliasSet {
        let (query, end) = (self.branch.query, Moment::end(alias));
        let reach = |side: fn((AliasSet, AliasSet)) -> AliasSet| {
            let grow = |set: &AliasSet| {
                Some(set.iter().fold(*set, |set, at| set.union(side(self.neighbours(at, None))))).filter(|s| s != set)
            };
            std::iter::successors(Some(side(self.neighbours(alias, gap))), grow).last().unwrap_or_default()
        };
        let in_sequence =
            if query.ties == Ties::Ordered { reach(|n| n.0).union(reach(|n| n.1)) } else { AliasSet::default() };
        let may_coincide = |other: &AliasId| {
            let distances = [timing.most(end, Moment::end(*other)), timing.most(Moment::end(*other), end)];
            *other != alias
                && query.aliases[*other].1 == query.aliases[alias].1
                && distances.iter().flatten().all(|d| *d >= 0)
        };
        let ends = gap.filter(|gap| gap.kind == GapKind::Run).map(|run| run.after.union(run.before));
        self.branch
            .branch
            .shape
            .plain_set()
            .minus(in_sequence)
            .minus(ends.unwrap_or_default())
            .iter()
            .filter(may_coincide)
            .collect()
    }

    /// What the range of a look-up cannot enforce about an event of `alias`.
    fn checks(&self, alias: AliasId, gap: Option<&Gap>, timing: &Timing) -> Vec<Check> {
        let mut checks: Vec<Check> = self
            .twins(alias, gap, timing)
            .intersection(self.bound)
            .iter()
            .map(|twin| Check::Distinct(twin, alias))
            .collect();
        checks.extend(self.branch.query.times.contains(alias).then_some(Check::Observed(alias, 0)));
        if self.branch.stream(alias).intervals && timing.is_possible {
            let (start, end) = (Moment::start(alias), Moment::end(alias));
            let anchors = [self.anchors(), vec![end]].concat();
            let upper = self.bounds(start, &anchors, timing, true).into_iter().filter(|&bound| bound != (end, 0));
            checks.extend(upper.map(|(anchor, most)| Check::Span(anchor, start, most)));
            checks.extend(
                self.bounds(start, &anchors, timing, false).into_iter().map(|(to, most)| Check::Span(start, to, most)),
            );
            if self.branch.query.ties == Ties::Ordered && gap.is_none_or(|gap| gap.kind != GapKind::Run) {
                let earlier = self.neighbours(alias, gap).0.intersection(self.bound);
                checks.extend(earlier.iter().map(|earlier| Check::Precedes(earlier, alias)));
            }
        }
        checks
    }

    /// Keeps the events of `alias` for as long as a search can reach back to them.
    fn retain(&mut self, alias: AliasId, timing: &Timing) {
        let reach = match self.branch.extent {
            // A trigger waits in its table, even one that is too short for the conditions on its times.
            Extent::OpenEnd(within) if alias == self.trigger => Some(within),
            Extent::OpenEnd(within) => timing.most(Moment::end(alias), Moment::start(self.trigger)).map(|d| d + within),
            _ => timing.most(Moment::end(alias), Moment::end(self.trigger)),
        };
        let table = self.table(alias);
        let retention = &mut self.tables.tables[table].retention;
        *retention = reach.unwrap_or(0).max(*retention);
    }

    fn lookup(&mut self, alias: AliasId, gap: Option<&Gap>, timing: &Timing) -> Lookup {
        let (table, keys) = (self.table(alias), self.keys(alias));
        let key = self.tables.columns(table, keys.iter().filter_map(|key| key.term(alias)));
        let index = intern(&mut self.tables.tables[table].indexes, key);
        let indexed = |other: AliasId| {
            let terms: Vec<&Expr> = keys.iter().map(|key| key.term(other)).collect::<Option<_>>()?;
            Some(Probe::SameAs(other, self.tables.find_index(self.table(other), &terms)?))
        };
        let probe = if keys.is_empty() { Some(Probe::All) } else { self.bound.iter().find_map(indexed) };
        let probe = probe.unwrap_or_else(|| {
            let bound = self.bound;
            let terms = keys.iter().filter_map(|key| bound.iter().find_map(|other| Some((other, key.term(other)?))));
            Probe::Key(terms.map(|(other, term)| self.stored(other, term)).collect())
        });
        let (end, anchors) = (Moment::end(alias), self.anchors());
        let (earliest, latest) = if timing.is_possible {
            self.retain(alias, timing);
            let earliest = self.bounds(end, &anchors, timing, false).into_iter().map(|(anchor, most)| (anchor, -most));
            (earliest.collect(), self.bounds(end, &anchors, timing, true))
        } else {
            (vec![(Moment::end(self.trigger), 1)], vec![(Moment::end(self.trigger), 0)])
        };
        let (after, before) = self.neighbours(alias, gap);
        let judges_tie = |other: &AliasId| match self.branch.query.ties {
            _ if gap.is_some_and(|gap| gap.kind == GapKind::Run) => false,
            Ties::Ordered => true,
            // Events on a tick are counted as they arrive.
            Ties::Strict => self.branch.stream(*other).ticks.is_none() && self.branch.stream(alias).ticks.is_none(),
            Ties::Extended => false,
        };
        let [after, before] =
            [after, before].map(|side| side.intersection(self.bound).iter().filter(judges_tie).collect());
        let width = |&anchor: &Moment| Some(timing.most(anchor, end)? + timing.most(end, anchor)?);
        let width = anchors.iter().filter_map(width).min().filter(|_| timing.is_possible).unwrap_or(0);
        let finds_causes = self.branch.branch.shape.causes.contains(&(alias, self.trigger));
        Lookup {
            finds_causes,
            alias,
            index,
            probe,
            earliest,
            latest,
            after,
            before,
            width,
            run: self.run(alias, gap, &keys),
        }
    }

    /// `value`, read from a column of the table of `alias`.
    fn stored(&mut self, alias: AliasId, value: &Expr) -> Expr {
        Expr::field(alias, self.tables.column(self.table(alias), value), value.ty)
    }

    fn groups(&self, gap: &Gap) -> &'a [Expr] {
        self.branch
            .branch
            .group_by
            .as_ref()
            .filter(|group_by| group_by.0 == gap.alias)
            .map_or(&[], |group_by| &group_by.1)
    }

    /// Everything that is computed for each event of a gap.
    fn gap_values(&self, gap: &Gap) -> impl Iterator<Item = &'a Expr> + use<'a> {
        let (plan, alias) = (self.branch, gap.alias);
        let calls = plan.branch.aggregates.iter().filter(move |call| call.alias == alias);
        plan.conditions.qualifiers(alias).chain(calls.flat_map(|call| &call.arguments)).chain(self.groups(gap))
    }

    /// The plain aliases that must be bound before a gap can be collected.
    fn needs(&self, gap: &Gap) -> AliasSet {
        let plain = self.branch.branch.shape.plain_set();
        if self.branch.grouped() == Some(gap.alias) {
            return plain;
        }
        let unmet = |aliases: &AliasSet| aliases.contains(gap.alias) && aliases.intersection(self.bound).is_empty();
        (self.gap_values(gap).map(Expr::aliases))
            .chain(self.branch.conditions.keys.iter().map(Key::aliases).filter(unmet))
            .chain([gap.after, gap.before, self.twins(gap.alias, Some(gap), &self.gap_timing(gap))])
            .fold(AliasSet::default(), AliasSet::union)
            .intersection(plain)
    }

    fn gap_timing(&self, gap: &Gap) -> Timing {
        let (mut timing, plan, alias) = (self.timing.clone(), self.branch, gap.alias);
        timing.add_event(alias, plan.stream(alias).intervals);
        let is_strict = gap.kind == GapKind::Guard { is_strict: true } && plan.query.ties == Ties::Extended;
        let step = if is_strict { 1 } else { plan.least_step() };
        if gap.kind == GapKind::Run {
            gap.after.iter().for_each(|first| timing.limit(Moment::end(alias), Moment::end(first), 0));
            gap.before.iter().for_each(|last| timing.limit(Moment::end(last), Moment::end(alias), 0));
        } else {
            gap.after.iter().for_each(|earlier| timing.add_order(earlier, alias, step));
            gap.before.iter().for_each(|later| timing.add_order(alias, later, step));
        }
        match plan.extent {
            Extent::OpenStart(within) if gap.after.is_empty() => {
                timing.limit(Moment::start(alias), Moment::end(self.trigger), within);
            }
            Extent::OpenEnd(within) if gap.before.is_empty() => {
                timing.limit(Moment::start(self.trigger), Moment::end(alias), within);
            }
            _ => {}
        }
        plan.conditions.qualifiers(alias).for_each(|qualifier| timing.add_condition(qualifier));
        timing
    }

    /// Whether the list of `collect` is all that `bind` finds after the event that it binds.
    fn is_rest(&self, bind: &Lookup, collect: &Collect) -> bool {
        let gap = &collect.lookup;
        let is_stored = |argument: &Expr| matches!(argument.kind, ExprKind::Field(alias, _) if alias == gap.alias);
        let is_same_list = (self.table(gap.alias), gap.index) == (self.table(bind.alias), bind.index)
            && (gap.probe == bind.probe || gap.probe == Probe::SameAs(bind.alias, bind.index));
        let is_same_range = gap.earliest == [(Moment::end(bind.alias), self.branch.least_step())]
            && gap.after == [bind.alias]
            && (&gap.latest, &gap.before) == (&bind.latest, &bind.before);
        is_same_list
            && is_same_range
            && collect.qualifiers.is_empty()
            && collect.group_by.is_empty()
            && collect.aggregates.iter().flat_map(|aggregate| &aggregate.arguments).all(is_stored)
    }

    /// The step that tests a gap, if it needs one. Aggregates that only `SELECT` reads are put off where possible.
    fn collect(&mut self, gap: &Gap) -> Option<Step> {
        let (plan, alias, timing) = (self.branch, gap.alias, self.gap_timing(gap));
        let lookup = self.lookup(alias, Some(gap), &timing);
        let mut qualifiers = self.checks(alias, Some(gap), &timing);
        qualifiers
            .extend(plan.conditions.qualifiers(alias).map(|qualifier| Check::Condition(self.localize(qualifier))));
        let groups = self.groups(gap);
        let mut per_event = |values: &[Expr]| -> Vec<Expr> {
            let read = |value| {
                if BranchPlan::is_stored(value, alias) { self.stored(alias, value) } else { self.localize(value) }
            };
            values.iter().map(read).collect()
        };
        let group_by = per_event(groups);
        let mut aggregates: Vec<Aggregate> = (plan.branch.aggregates.iter().enumerate())
            .filter(|(_, call)| call.alias == alias)
            .map(|(slot, call)| Aggregate {
                slot,
                function: call.function,
                arguments: per_event(&call.arguments),
                ty: call.ty,
            })
            .collect();
        self.computed.extend(aggregates.iter().map(|aggregate| aggregate.slot));

        if plan.has_panes(gap) {
            let table = self.table(alias);
            let key =
                [self.tables.tables[table].indexes[lookup.index].clone(), self.tables.columns(table, groups)].concat();
            let grids =
                [gap.after, gap.before].iter().filter_map(|&side| plan.ticks(side)).map(|ticks| ticks.grid()).collect();
            self.tables.tables[table].panes = Some(Panes { grids, key, aggregates: aggregates.clone() });
        } else if qualifiers.is_empty() && group_by.is_empty() {
            let tested: Vec<usize> = plan.branch.conditions.iter().flat_map(Expr::aggregates).collect();
            let can_wait = |aggregate: &mut Aggregate| {
                !tested.contains(&aggregate.slot) && !aggregate.arguments.iter().any(Expr::is_stateful)
            };
            let later: Vec<Aggregate> = aggregates.extract_if(.., can_wait).collect();
            if !later.is_empty() {
                let (lookup, cardinality) = (lookup.clone(), Cardinality::Any);
                let (qualifiers, group_by) = (Vec::new(), Vec::new());
                self.finish.push(Step::Collect(Collect {
                    lookup,
                    qualifiers,
                    cardinality,
                    group_by,
                    aggregates: later,
                    is_rest_of_bind: false,
                }));
            }
        }
        let has_effect = gap.cardinality != Cardinality::Any || !aggregates.is_empty() || !group_by.is_empty();
        has_effect.then_some(Step::Collect(Collect {
            lookup,
            qualifiers,
            cardinality: gap.cardinality,
            group_by,
            aggregates,
            is_rest_of_bind: false,
        }))
    }
}
