//! How many events a stream, a feed or a node can have in a span of event time, in all or for one key.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::Bound;
use super::work::{self, Trigger};
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{Delay, Feed, FeedId, Insert, Kernel, NodeId, Output, Plan, Purpose, Rate, StreamId};
use crate::scalar::Comparison;
use crate::time::Micros;
use crate::value::{Type, Value};

/// The longest chain of queries that is followed.
const DEPTH: usize = 100;
/// The bytes that a text, a list or a map is taken to hold at most.
const LONGEST_VALUE: f64 = 64.0;
/// A table drops expired events when they are half of it, and a vector doubles as it grows.
const SLACK: f64 = 4.0;

/// The arguments of [`Flow::stream`].
type Question = (StreamId, Micros, Vec<usize>);
type Triggers = Result<Rc<[Trigger]>, Rc<str>>;

pub(super) struct Flow<'a> {
    pub plan: &'a Plan,
    writers: Vec<Vec<(NodeId, &'a Insert)>>,
    leaders: HashMap<NodeId, NodeId>,
    /// For each feed that a selector serves, how many others it serves.
    pub selected: HashMap<FeedId, usize>,
    streams: RefCell<HashMap<Question, Bound>>,
    triggers: RefCell<HashMap<NodeId, Triggers>>,
    /// The streams whose bounds are being worked out.
    open: RefCell<Vec<StreamId>>,
}

/// What a node holds at most.
pub(super) struct State {
    pub events: f64,
    pub bytes: Bound,
}

/// The lesser of two bounds.
pub(super) fn tighter(a: Bound, b: Bound) -> Bound {
    match (a, b) {
        (Ok(a), Ok(b)) => Ok(a.min(b)),
        (a, b) => a.clone().or(b).or(a),
    }
}

/// The column that `test` holds to one value, with that value.
pub(super) fn fixed_column(test: &Expr) -> Option<(usize, &Value)> {
    match test.as_comparison()? {
        (Comparison::Equal, a, b) => a.as_column().zip(b.as_literal()).or(b.as_column().zip(a.as_literal())),
        _ => None,
    }
}

pub(super) fn fixed_columns(feed: &Feed) -> impl Iterator<Item = (usize, &Value)> {
    feed.filter.iter().filter_map(fixed_column)
}

/// The field that `value` is, if equal values come from equal fields.
pub(super) fn field_of(value: &Expr) -> Option<(usize, usize)> {
    match &value.kind {
        ExprKind::Field(alias, column) => Some((*alias, *column)),
        ExprKind::Call(Function::Cast(Type::Any), arguments) => field_of(&arguments[0]),
        _ => None,
    }
}

fn columns_behind(values: &[Expr], columns: &[usize]) -> Vec<usize> {
    columns.iter().filter_map(|&column| Some(field_of(values.get(column)?)?.1)).collect()
}

/// The longest that `insert` holds an event back.
pub(super) fn longest_delay(plan: &Plan, insert: &Insert) -> Result<Micros, Rc<str>> {
    match insert.delay {
        None => Ok(0),
        Some(Delay::Fixed(delay)) => Ok(delay),
        Some(Delay::Periods(period)) => Ok(period * insert.split.unwrap_or(1) as Micros),
        Some(Delay::Millis(_)) => Err(format!(
            "the events of `{}` are delayed by a column, so any number can wait",
            plan.streams[insert.stream].name
        )
        .into()),
    }
}

impl<'a> Flow<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let mut writers = vec![Vec::new(); plan.streams.len()];
        for (id, node) in plan.nodes.iter().enumerate() {
            for output in &node.outputs {
                if let Output::Insert(insert) = output {
                    writers[insert.stream].push((id, insert));
                }
            }
        }
        let families = plan.sharing.families.iter();
        let leaders = families
            .flat_map(|(&leader, family)| family.variants.iter().flatten().map(move |&node| (node, leader)))
            .collect();
        let selectors =
            plan.sharing.scans.values().flat_map(|scan| &scan.selectors).filter(|selector| !selector.key.is_empty());
        let mut selected = HashMap::new();
        for (member, count) in
            selectors.flat_map(|selector| selector.members.iter().map(|member| (member, selector.members.len())))
        {
            let leader = &plan.feeds[member.feed].node;
            let table = member.feed - plan.nodes[*leader].feeds[0];
            selected.extend(
                plan.nodes_of(leader, member.variant as usize)
                    .iter()
                    .map(|&node| (plan.nodes[node].feeds[table], count)),
            );
        }
        let (streams, triggers, open) = Default::default();
        Self { plan, writers, leaders, selected, streams, triggers, open }
    }

    pub fn writers(&self, stream: StreamId) -> &[(NodeId, &'a Insert)] {
        &self.writers[stream]
    }

    /// The node that runs `node`.
    pub fn leader(&self, node: NodeId) -> NodeId {
        self.leaders.get(&node).copied().unwrap_or(node)
    }

    pub fn rates(&self, stream: StreamId) -> &'a [Rate] {
        self.plan.streams[stream].input.as_ref().map_or(&[], |input| &input.rates)
    }

    pub fn in_cycle(&self, stream: StreamId) -> Rc<str> {
        let name = &self.plan.streams[stream].name;
        format!("`{name}` is in a cycle of queries, or behind more than {DEPTH}; declare it with a RATE").into()
    }

    /// The most events of `stream` whose ends are at most `span` apart, and that agree on the columns `fixed`.
    pub fn stream(&self, stream: StreamId, span: Micros, fixed: &[usize]) -> Bound {
        let question = (stream, span, fixed.to_vec());
        if let Some(known) = self.streams.borrow().get(&question) {
            return known.clone();
        }
        let known = &self.plan.streams[stream];
        let bound = if let Some(ticks) = &known.ticks {
            Ok((span / ticks.period + 1) as f64)
        } else if !self.rates(stream).is_empty() || self.writers[stream].is_empty() {
            self.declared(stream, span, fixed)
        } else if self.open.borrow().contains(&stream) || self.open.borrow().len() > DEPTH {
            return Err(self.in_cycle(stream));
        } else {
            self.open.borrow_mut().push(stream);
            let written = self.writers[stream].iter().map(|&(node, insert)| {
                // Each copy of a row has a constant delay, unless it is that of a column.
                longest_delay(self.plan, insert)?;
                Ok(self.rows(node, span, &columns_behind(&insert.columns, fixed))? * insert.split.unwrap_or(1) as f64)
            });
            let bound = written.sum();
            self.open.borrow_mut().pop();
            bound
        };
        self.streams.borrow_mut().insert(question, bound.clone());
        bound
    }

    fn declared(&self, stream: StreamId, span: Micros, fixed: &[usize]) -> Bound {
        let (known, rates) = (&self.plan.streams[stream], self.rates(stream));
        let is_fixed = |name: &String| fixed.iter().any(|&column| known.fields[column].name == *name);
        let fitting =
            rates.iter().filter(|rate| rate.key.as_ref().is_none_or(is_fixed) && (span == 0 || !rate.is_implied));
        fitting.map(|rate| rate.most(span)).reduce(f64::min).ok_or_else(|| {
            let name = &known.name;
            match rates.iter().find_map(|rate| Some((rate.key.as_ref()?, rate.most(span)))) {
                Some((key, most)) => format!(
                    "`{name}` has at most {most} events for each `{key}`, but nothing limits how many of those there are; \
                     add a RATE for the whole stream"
                ),
                None => format!("`{name}` has no RATE"),
            }
            .into()
        })
    }

    /// As [`Self::stream`], where `key` are columns of the feed.
    pub fn feed(&self, feed: FeedId, span: Micros, key: &[usize]) -> Bound {
        let feed = &self.plan.feeds[feed];
        let fixed = [columns_behind(&feed.columns, key), fixed_columns(feed).map(|fixed| fixed.0).collect()].concat();
        self.stream(feed.stream, span, &fixed)
    }

    /// As [`Self::stream`], where `fixed` are columns of the node's rows.
    pub fn rows(&self, node: NodeId, span: Micros, fixed: &[usize]) -> Bound {
        let of_trigger = |trigger: &Trigger| {
            let key: Vec<usize> = fixed.iter().filter_map(|&column| *trigger.sources.get(column)?).collect();
            // The rows of an open end are as far apart as their triggers' starts, whose ends can be farther apart.
            let is_long = self.plan.streams[self.plan.feeds[trigger.feed].stream].intervals;
            let span = span.saturating_add(if is_long { trigger.wait } else { 0 });
            Ok(self.feed(trigger.feed, span, &key)? * trigger.work[work::Unit::Row])
        };
        let rows = self.triggers(node)?.iter().map(of_trigger).sum();
        match &self.plan.nodes[node].kernel {
            Kernel::Suppress(suppress)
                if suppress.purpose != Purpose::Moments
                    && !suppress.passes_nulls
                    && suppress.key.iter().all(|column| fixed.contains(column)) =>
            {
                let is_one_key = !suppress.by_start
                    || !self.plan.streams[self.plan.feeds[self.plan.nodes[node].feeds[0]].stream].intervals;
                if is_one_key { tighter(rows, Ok((span / (suppress.span + 1).max(1) + 1) as f64)) } else { rows }
            }
            _ => rows,
        }
    }

    /// What can start work in `node`, and how much.
    pub fn triggers(&self, node: NodeId) -> Triggers {
        if let Some(known) = self.triggers.borrow().get(&node) {
            return known.clone();
        }
        let triggers = work::triggers(self, node).map(Rc::from);
        self.triggers.borrow_mut().insert(node, triggers.clone());
        triggers
    }

    /// The most events that reach `feed`, or wait in its queue, while the clock moves by `step`.
    pub fn arrivals(&self, feed: FeedId, step: Micros) -> Bound {
        let (stream, node) = (self.plan.feeds[feed].stream, &self.plan.nodes[self.plan.feeds[feed].node]);
        if self.plan.streams[stream].ticks.is_some() {
            // A join makes the ticks just before an event when that comes, and the first tick is before the run.
            let span = if let Kernel::Join(join) = &node.kernel { join.span.unwrap_or(0) } else { 0 };
            return Ok(self.stream(stream, step.saturating_add(span), &[])? + 1.0);
        }
        let delays = self.writers[stream].iter().map(|writer| longest_delay(self.plan, writer.1));
        self.feed(feed, step.saturating_add(delays.collect::<Result<Vec<_>, _>>()?.into_iter().max().unwrap_or(0)), &[])
    }

    /// What `node` holds, if the clock moves by at most `step` at a time.
    pub fn state(&self, id: NodeId, step: Micros) -> Result<State, Rc<str>> {
        let (node, mut state) = (&self.plan.nodes[id], State { events: 0.0, bytes: Ok(0.0) });
        for (input, &feed) in node.feeds.iter().enumerate() {
            let (retention, indexes) = match &node.kernel {
                Kernel::Join(join) => (join.tables[input].retention + 1, join.tables[input].indexes.len()),
                Kernel::Suppress(suppress) => (2 * suppress.span.max(0) + 1, 1),
                Kernel::Meter(rate) => (rate.memory(), 1),
                Kernel::Enrich(_) if input == 0 => (0, 0),
                Kernel::Enrich(_) => return Err(format!("the table `{}` keeps every key", node.name).into()),
                Kernel::Reactor(_) => return Err(work::esper(node)),
            };
            let events = self.feed(feed, retention, &[])? + self.arrivals(feed, step)?;
            state.events += events;
            state.bytes = state.bytes.map(|bytes| bytes + events * SLACK * self.event_bytes(feed, indexes));
        }
        if matches!(&node.kernel, Kernel::Join(join) if join.is_stateful) {
            state.bytes = Err(format!("the state that `{}` sets never expires", node.name).into());
        }
        Ok(state)
    }

    fn event_bytes(&self, feed: FeedId, indexes: usize) -> f64 {
        let stream = &self.plan.streams[self.plan.feeds[feed].stream];
        let cell = |ty: Type| match ty {
            Type::Null | Type::Boolean | Type::Int | Type::Double => 9.0,
            _ => 33.0 + LONGEST_VALUE,
        };
        // The place of a derived event lists those of the events that it matched.
        let place = if stream.is_written { 256.0 } else { 16.0 } * if stream.intervals { 2.0 } else { 1.0 };
        place + self.plan.feed_types(feed).map(cell).sum::<f64>() + indexes as f64 * (8.0 + LONGEST_VALUE)
    }
}
