//! What one event can cost a node, step by step, as the engine runs it.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::flow::{Flow, field_of};
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{
    AggregateFunction, AliasId, Cardinality, Check, Collect, Extent, FeedId, Join, Kernel, Lookup, Node, NodeId,
    Output, Probe, Search, Step,
};
use crate::time::Micros;
use crate::value::Type;

/// A kind of work whose time is about the same wherever it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A node's turn, however little it has to do.
    Turn,
    /// An operation on typed columns, for one row.
    Operation,
    /// A call of a function, or an operation on values of unknown type, for one row.
    Call,
    /// An event that a node takes in.
    Event,
    /// The same event's entry in an index.
    Entry,
    /// A search of an index for one partial match.
    Lookup,
    /// An event that a look-up finds, and that is then looked at.
    Candidate,
    /// One list's aggregate, or one value's part in it where every value is visited.
    Fold,
    /// A row.
    Row,
    /// Putting a row of several events in its place in event order.
    Order,
    /// One of a row's columns.
    Cell,
}

const UNITS: usize = Unit::Cell as usize + 1;

/// A number for each [`Unit`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work([f64; UNITS]);

/// The nanoseconds that one of each [`Unit`] takes.
pub type Costs = Work;

impl Index<Unit> for Work {
    type Output = f64;

    fn index(&self, unit: Unit) -> &f64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for Work {
    fn index_mut(&mut self, unit: Unit) -> &mut f64 {
        &mut self.0[unit as usize]
    }
}

impl Work {
    /// Weighs work as the engine counts it: one for each event, look-up, candidate and row.
    pub const COUNTED: Costs = Self([0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0, 0.0, 0.0]);

    /// One of `unit`, and no other work.
    pub fn of(unit: Unit) -> Self {
        let mut work = Self::default();
        work[unit] = 1.0;
        work
    }

    /// The sum of this work at `costs`.
    pub fn at(&self, costs: &Costs) -> f64 {
        self.0.iter().zip(costs.0).filter(|pair| pair.1 > 0.0).map(|(count, cost)| count * cost).sum()
    }

    /// Adds `more`, so many times.
    pub fn add(&mut self, more: &Work, times: f64) {
        self.0.iter_mut().zip(more.0).filter(|pair| pair.1 > 0.0).for_each(|(sum, more)| *sum += more * times);
    }

    pub(super) fn evaluate<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, rows: f64) {
        for expr in exprs {
            expr.visit(&mut |expr| match &expr.kind {
                ExprKind::Literal(_) => {}
                ExprKind::Call(function, arguments) if is_by_value(function, arguments) => self[Unit::Call] += rows,
                _ => self[Unit::Operation] += rows,
            });
        }
    }

    fn check(&mut self, check: &Check, rows: f64) {
        if let Check::Condition(condition) = check {
            self.evaluate([condition], rows)
        } else {
            self[Unit::Operation] += 2.0 * rows
        }
    }
}

fn is_by_value(function: &Function, arguments: &[Expr]) -> bool {
    use Function::{And, Arithmetic, Compare, IsNull, Not, Or, Phase};
    !matches!(function, And | Or | Not | IsNull | Compare(_) | Arithmetic(_) | Phase(_))
        || arguments.iter().any(|argument| matches!(argument.ty, Type::Any | Type::List | Type::Map))
}

/// The events of one feed, as the start of some work.
pub(super) struct Trigger {
    pub feed: FeedId,
    /// How long each waits for the clock first.
    pub wait: Micros,
    /// The most that each costs.
    pub work: Work,
    /// For each column of the rows, the column of the feed that it equals.
    pub sources: Vec<Option<usize>>,
    /// The look-up that finds the most events, if there is one.
    pub widest: Option<Widest>,
}

#[derive(Clone)]
pub(super) struct Widest {
    pub events: f64,
    pub alias: String,
    pub feed: FeedId,
    /// The feed's columns in the look-up's key.
    pub key: Vec<usize>,
}

pub(super) fn esper(node: &Node) -> Rc<str> {
    format!("`{}` is in Esper's EPL, which is not analysed", node.name).into()
}

pub(super) fn triggers(flow: &Flow<'_>, id: NodeId) -> Result<Vec<Trigger>, Rc<str>> {
    let node = &flow.plan.nodes[id];
    // A kernel that keeps its keys in a hash map pays about as much as for a few calls.
    let passing = |rows: f64, calls: f64| {
        let (mut work, width) = (Work::default(), flow.plan.feeds[node.feeds[0]].columns.len());
        (work[Unit::Row], work[Unit::Cell], work[Unit::Call]) = (rows, rows * width as f64, calls);
        vec![Trigger { feed: node.feeds[0], wait: 0, work, sources: (0..width).map(Some).collect(), widest: None }]
    };
    let mut triggers = match &node.kernel {
        Kernel::Join(join) => {
            let walk =
                |search| Walk { flow, node, join, search, work: Work::default(), partials: 1.0, widest: None }.run();
            join.searches.iter().map(walk).collect::<Result<_, _>>()?
        }
        Kernel::Suppress(_) => passing(1.0, 3.0),
        Kernel::Meter(rate) => {
            let mut triggers = passing(0.0, 0.0);
            // A key may be forgotten between its events, and is then looked for and entered anew.
            triggers[0].work[if rate.key.is_some() { Unit::Entry } else { Unit::Operation }] = 3.0;
            triggers
        }
        Kernel::Enrich(enrich) => {
            let mut triggers = passing(1.0, 3.0);
            let own = triggers[0].sources.len() - enrich.key_width;
            triggers[0].sources.truncate(own);
            triggers
        }
        Kernel::Reactor(_) => return Err(esper(node)),
    };
    for Trigger { work, .. } in &mut triggers {
        for output in &node.outputs {
            if let Output::Insert(insert) = output {
                work.evaluate(&insert.columns, work[Unit::Row] * insert.split.unwrap_or(1) as f64);
            }
        }
    }
    Ok(triggers)
}

/// Follows one trigger through the steps of a search, as if every test passed.
struct Walk<'a> {
    flow: &'a Flow<'a>,
    node: &'a Node,
    join: &'a Join,
    search: &'a Search,
    work: Work,
    partials: f64,
    widest: Option<Widest>,
}

impl Walk<'_> {
    fn table(&self, alias: AliasId) -> usize {
        self.search.tables[alias].expect("an alias of the branch has a table")
    }

    /// The most events within `span` of each other that `lookup` has under one key.
    fn events(&self, lookup: &Lookup, span: Micros) -> super::Bound {
        let table = self.table(lookup.alias);
        self.flow.feed(self.node.feeds[table], span, &self.join.tables[table].indexes[lookup.index])
    }

    fn look_at(&mut self, lookup: &Lookup, events: f64) {
        self.work[Unit::Candidate] += self.partials * events;
        if self.widest.as_ref().is_none_or(|widest| widest.events < events) {
            let (alias, table) = (self.join.aliases[lookup.alias].clone(), self.table(lookup.alias));
            let key = self.join.tables[table].indexes[lookup.index].clone();
            self.widest = Some(Widest { events, alias, feed: self.node.feeds[table], key });
        }
    }

    fn bind(&mut self, lookup: &Lookup, next: Option<&Step>) -> Result<(), Rc<str>> {
        // Only one time in a list has exactly so many events after it, and in event order only one event does.
        let is_pinned = matches!(next, Some(Step::Collect(collect))
            if collect.is_rest_of_bind && matches!(collect.cardinality, Cardinality::Absent | Cardinality::Exactly(_)));
        let is_one = lookup.run.nth.is_some() || (is_pinned && self.join.is_ordered && !self.search.binds_in_order);
        // A moment is counted once for each of its causes, although it comes just once.
        let events = if is_one || lookup.finds_causes { 1.0 } else { self.events(lookup, lookup.width)? };
        // A search for first matches tries one event twice, to learn whether any could do.
        let events = events + f64::from(u8::from(self.search.binds_in_order));
        self.work[Unit::Lookup] += self.partials;
        self.look_at(lookup, events);
        if is_pinned && !is_one {
            self.work[Unit::Lookup] += self.partials * events;
            self.partials *= events.min(self.events(lookup, 0)? + f64::from(u8::from(self.search.binds_in_order)));
        } else {
            self.partials *= events;
        }
        Ok(())
    }

    fn collect(&mut self, collect: &Collect) -> Result<(), Rc<str>> {
        use AggregateFunction::{CountDistinct, List, ToString, ToStringDistinct};
        let (lookup, mut arguments) = (&collect.lookup, collect.aggregates.iter().flat_map(|one| &one.arguments));
        let panes = self.join.tables[self.table(lookup.alias)].panes.as_ref();
        let is_stored =
            arguments.all(|argument| matches!(argument.kind, ExprKind::Field(alias, _) if alias == lookup.alias));
        let visits_events =
            panes.is_some() || !is_stored || !collect.qualifiers.is_empty() || !collect.group_by.is_empty();
        let keeps_values = |function| matches!(function, CountDistinct | List | ToString | ToStringDistinct);
        // One look-up serves the step before too, unless that list has ties.
        self.work[Unit::Lookup] += if collect.is_rest_of_bind && self.join.is_ordered && !self.search.binds_in_order {
            0.0
        } else {
            self.partials
        };
        let values = || self.events(lookup, lookup.width);
        let mut folds = 0.0;
        for aggregate in &collect.aggregates {
            folds += if keeps_values(aggregate.function) { values()? } else { 1.0 };
        }
        if visits_events {
            let mut events = values()?;
            if let Some(panes) = panes.filter(|_| collect.group_by.is_empty()) {
                // A pane ends before and after each tick, and at a restart.
                events =
                    events.min(panes.grids.iter().map(|grid| 2 * (lookup.width / grid.period + 2)).sum::<i64>() as f64);
            }
            self.look_at(lookup, events);
            collect.qualifiers.iter().for_each(|check| self.work.check(check, self.partials * events));
            let arguments = collect.aggregates.iter().flat_map(|aggregate| &aggregate.arguments);
            // Adding a value to a running aggregate costs about as much as reading it does.
            self.work.evaluate(arguments.clone().chain(arguments).chain(&collect.group_by), self.partials * events);
            if !collect.group_by.is_empty() {
                self.work[Unit::Entry] += self.partials * events;
                folds = folds.max(events * collect.aggregates.len() as f64) / events.max(1.0);
                self.partials *= events;
            }
        }
        self.work[Unit::Fold] += self.partials * folds;
        Ok(())
    }

    fn steps(&mut self, steps: &[Step]) -> Result<(), Rc<str>> {
        for (at, step) in steps.iter().enumerate() {
            if let Step::Bind(lookup) | Step::Collect(Collect { lookup, .. }) = step {
                // The ends of a run are found one partial match at a time, by their places.
                self.work[Unit::Order] +=
                    2.0 * self.partials * lookup.run.first.iter().chain(&lookup.run.last).count() as f64;
            }
            match step {
                Step::Bind(lookup) => self.bind(lookup, steps.get(at + 1))?,
                Step::Check(check) => self.work.check(check, self.partials),
                Step::Collect(collect) => self.collect(collect)?,
            }
        }
        Ok(())
    }

    /// The column of the trigger that keys make equal to `column` of `alias`.
    fn source(&self, (alias, column): (AliasId, usize)) -> Option<usize> {
        if alias == self.search.trigger {
            return Some(column);
        }
        let lookup = self.search.steps.iter().find_map(|step| match step {
            Step::Bind(lookup) | Step::Collect(Collect { lookup, .. }) if lookup.alias == alias => Some(lookup),
            _ => None,
        })?;
        let key = |alias: AliasId, index: usize| &self.join.tables[self.table(alias)].indexes[index];
        let part = key(alias, lookup.index).iter().position(|&known| known == column)?;
        self.source(match &lookup.probe {
            Probe::All => return None,
            Probe::SameAs(other, index) => (*other, key(*other, *index)[part]),
            Probe::Key(values) => field_of(&values[part])?,
        })
    }

    fn run(mut self) -> Result<Trigger, Rc<str>> {
        let (join, search) = (self.join, self.search);
        self.steps(&search.steps)?;
        if join.is_batchmode {
            // It may search twice, and then looks at the matches that it keeps once more for ties.
            let (once, lookups) = (self.work, search.steps.iter().filter(|step| !matches!(step, Step::Check(_))));
            self.work.add(&once, f64::from(u8::from(search.binds_in_order)));
            self.work[Unit::Lookup] += lookups.count() as f64 * if search.binds_in_order { 1.0 } else { self.partials };
        }
        if join.is_batchmode || join.is_stateful {
            let ordered = if search.binds_in_order { 1.0 } else { self.partials };
            self.work[Unit::Order] += 2.0 * ordered;
            self.work[Unit::Turn] += if join.is_stateful { self.partials / 4.0 } else { 0.0 };
            self.partials = if search.binds_in_order { self.partials.min(1.0) } else { self.partials };
        }
        self.steps(&search.serial)?;
        self.steps(&search.finish)?;
        self.work.evaluate(&search.select, self.partials);
        // A row's place in event order has a part for each of its events.
        self.work[Unit::Cell] += self.partials * (search.select.len() + search.plain.len()) as f64;
        self.work[Unit::Row] += self.partials;
        // The rows of one search come nearly in order, and those of several must be sorted together.
        let has_one_event = search.plain.len() == 1 && search.grouped.is_none() && !search.closes_instant;
        self.work[Unit::Order] +=
            self.partials * if join.searches.len() > 1 { 2.0 } else { f64::from(u8::from(!has_one_event)) };
        Ok(Trigger {
            feed: self.node.feeds[self.table(search.trigger)],
            wait: if let Extent::OpenEnd(within) = search.extent { within } else { 0 },
            sources: search.select.iter().map(|column| self.source(field_of(column)?)).collect(),
            work: self.work,
            widest: self.widest,
        })
    }
}
