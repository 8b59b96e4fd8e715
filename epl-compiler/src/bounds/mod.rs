//! Upper bounds on the state, the work and the response time of each query, from the streams' `RATE`s.
//!
//! `flow` bounds the events of a stream in any span of time, `work` what one event can cost a node, and `program`
//! finds the burst that costs the most. The counts are hard bounds. A time is those counts at measured [`Costs`].

mod advice;
mod flow;
mod program;
mod text;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;

use self::flow::Flow;
use self::program::{Burst, Worst};
pub use self::work::{Costs, Unit, Work};
use crate::plan::{NodeId, Output, Plan, QueryId};
use crate::time::{MINUTE, Micros};

/// A number that is never passed, or why there is none.
pub type Bound = Result<f64, Rc<str>>;

/// What an analysis is told besides the plan.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assumptions {
    /// The most events of all inputs together in one burst. Otherwise each may have its whole burst at once.
    pub burst: Option<u64>,
    /// The wait for disorder, in place of the streams' `WATERMARK`.
    pub lateness: Option<Micros>,
}

/// The bounds of a program. Displays as the text that `epl analyze` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Analysis {
    /// One for each printed query.
    pub queries: Vec<QueryBounds>,
    /// The share of one core that the greatest rates take.
    #[serde(serialize_with = "text::number_or_cause")]
    pub load: Bound,
}

/// The bounds of one query, with the nodes that feed it.
#[derive(Clone, Debug, Serialize)]
pub struct QueryBounds {
    /// Its name.
    pub query: String,
    /// The events that are held at once.
    #[serde(serialize_with = "text::number_or_cause")]
    pub buffered_events: Bound,
    /// The bytes that those take.
    #[serde(serialize_with = "text::number_or_cause")]
    pub memory_bytes: Bound,
    /// The rows that one event can finish.
    #[serde(serialize_with = "text::number_or_cause")]
    pub rows_per_event: Bound,
    /// The events, look-ups, candidates and rows that one burst takes.
    #[serde(serialize_with = "text::number_or_cause")]
    pub burst_work: Bound,
    /// Microseconds from an event to the rows that it finishes, with the wait for disorder.
    #[serde(serialize_with = "text::number_or_cause")]
    pub response_micros: Bound,
    /// The same if its rows are merged with those of every other query.
    #[serde(serialize_with = "text::number_or_cause")]
    pub merged_response_micros: Bound,
    /// The wait for disorder.
    pub wait_micros: Micros,
    /// Its `DEADLINE`.
    pub deadline_micros: Option<Micros>,
    /// Whether that can be missed.
    pub can_miss: bool,
    /// What takes most of the response time, and what would shrink it.
    pub advice: Option<String>,
}

/// The worst case of a set of nodes, and of the step of another that they may have to wait for.
struct Lane {
    own: Result<Worst, Rc<str>>,
    blocker: Result<Option<Worst>, Rc<str>>,
}

/// Answers questions about the worst case of one plan.
pub struct Analyzer<'a> {
    plan: &'a Plan,
    flow: Flow<'a>,
}

impl<'a> Analyzer<'a> {
    /// An analyzer of `plan`.
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, flow: Flow::new(plan) }
    }

    /// The most events that `node` holds, if the clock moves by at most `step` at a time.
    pub fn buffered_events(&self, node: NodeId, step: Micros) -> Bound {
        Ok(self.flow.state(node, step)?.events)
    }

    /// The most work, weighed by `costs`, that `nodes` do while the clock moves by `step`.
    pub fn work(&self, nodes: &[NodeId], step: Micros, costs: &Costs) -> Result<Work, Rc<str>> {
        Ok(program::worst(&self.flow, nodes, Burst::of(step), costs)?.total())
    }

    /// The nodes that make the rows of a query: `last`, and all that feed it.
    fn feeders(&self, last: NodeId) -> Vec<NodeId> {
        let (mut pending, mut found) = (vec![last], BTreeSet::new());
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                let streams = self.plan.nodes[node].feeds.iter().map(|&feed| self.plan.feeds[feed].stream);
                pending.extend(streams.flat_map(|stream| self.flow.writers(stream)).map(|writer| writer.0));
            }
        }
        found.into_iter().collect()
    }

    /// The longest step of the nodes that have no deadline, when they are `lag` behind.
    fn longest_step(&self, lag: Micros, costs: &Costs) -> Result<Option<Worst>, Rc<str>> {
        let plan = self.plan;
        let others: Vec<NodeId> = (0..plan.nodes.len()).filter(|&node| !plan.is_urgent(node)).collect();
        let burst = Burst { is_one_step: true, ..Burst::of(lag) };
        let mut steps: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
        others.iter().for_each(|&node| steps.entry(self.flow.leader(node)).or_default().push(node));
        let steps = steps.values().map(|nodes| program::worst(&self.flow, nodes, burst, costs));
        let steps =
            steps.chain([program::worst_scan(&self.flow, &others, burst, costs)]).collect::<Result<Vec<_>, _>>()?;
        Ok(steps.into_iter().filter(|_| !others.is_empty()).max_by(|a, b| a.nanos.total_cmp(&b.nanos)))
    }

    /// The bounds of every printed query.
    pub fn analyze(&self, costs: &Costs, assumptions: Assumptions) -> Analysis {
        let plan = self.plan;
        // The clock waits for the slowest source, and then lets go of all that it held.
        let wait = assumptions.lateness.or(plan.inputs().filter_map(|input| input.2.watermark).max()).unwrap_or(0);
        let (burst, all) = (
            Burst { most: assumptions.burst.map(|most| most as f64), ..Burst::of(wait) },
            Vec::from_iter(0..plan.nodes.len()),
        );
        let nanos = |span| program::worst(&self.flow, &all, Burst::of(span), costs).map(|worst| worst.nanos);
        let load = nanos(2 * MINUTE).and_then(|two| Ok((two - nanos(MINUTE)?) / (1000 * MINUTE) as f64));
        let whole = Lane { own: program::worst(&self.flow, &all, burst, costs), blocker: Ok(None) };
        let urgent: Vec<NodeId> = all.iter().copied().filter(|&node| plan.is_urgent(node)).collect();
        let urgent = (!urgent.is_empty()).then(|| {
            let lag = whole.own.as_ref().ok().filter(|_| load.is_ok()).map_or(0.0, |worst| worst.nanos / 1000.0);
            let blocker = self.longest_step(wait + (lag as Micros).min(MINUTE), costs);
            Lane { own: program::worst(&self.flow, &urgent, burst, costs), blocker }
        });
        let response = |lane: &Lane| -> Bound {
            let busy = lane.own.clone()?.nanos + lane.blocker.clone()?.map_or(0.0, |step| step.nanos);
            match load {
                Ok(load) if load >= 1.0 => Err(advice::overload(load, &self.flow, &whole.own.clone()?).into()),
                _ => Ok(wait as f64 + (busy / 1000.0).ceil()),
            }
        };

        let mut printers: BTreeMap<QueryId, NodeId> = BTreeMap::new();
        for (id, node) in plan.nodes.iter().enumerate() {
            printers.extend(
                node.outputs
                    .iter()
                    .filter_map(|output| if let Output::Print(query) = output { Some((*query, id)) } else { None }),
            );
        }
        // No row waits for more than all the work that there is, but urgent work that comes later can overtake others.
        let overtaken = load.clone().ok().filter(|_| urgent.is_some()).unwrap_or(0.0);
        let merged = response(&whole).map(|micros| (wait as f64 + (micros - wait as f64) / (1.0 - overtaken)).ceil());
        let first = urgent.as_ref().map(|lane| flow::tighter(response(lane), response(&whole)));
        let bounds = |(query, last): (QueryId, NodeId)| {
            let (nodes, deadline) = (self.feeders(last), plan.queries[query].deadline);
            let states = || nodes.iter().map(|&node| self.flow.state(node, wait));
            let (lane, response) =
                urgent.as_ref().zip(first.clone()).filter(|_| deadline.is_some()).unwrap_or((&whole, merged.clone()));
            let can_miss =
                deadline.is_some_and(|deadline| !response.as_ref().is_ok_and(|&micros| micros <= deadline as f64));
            QueryBounds {
                query: plan.queries[query].name.clone(),
                buffered_events: states().map(|state| Ok(state?.events)).sum(),
                memory_bytes: states().map(|state| state?.bytes).sum(),
                rows_per_event: self.rows_per_event(last),
                burst_work: program::worst(&self.flow, &nodes, burst, &Costs::COUNTED).map(|worst| worst.nanos),
                advice: (deadline.is_some() && response.is_ok())
                    .then(|| advice::dominant(&self.flow, lane, wait))
                    .flatten(),
                response_micros: response,
                merged_response_micros: merged.clone(),
                wait_micros: wait,
                deadline_micros: deadline,
                can_miss,
            }
        };
        Analysis { queries: printers.into_iter().map(bounds).collect(), load }
    }

    /// The most rows of `node` that one input event or tick is the last cause of.
    fn rows_per_event(&self, node: NodeId) -> Bound {
        let mut most: BTreeMap<NodeId, f64> = BTreeMap::new();
        let feeders = self.feeders(node);
        let in_order = self.plan.stages.iter().flat_map(|stage| stage.groups.iter().flatten());
        for &node in in_order.filter(|node| feeders.binary_search(node).is_ok()) {
            let mut rows = 0.0;
            for trigger in self.flow.triggers(node)?.iter() {
                let stream = self.plan.feeds[trigger.feed].stream;
                let made = self.flow.writers(stream).iter().map(|(writer, insert)| {
                    // A rate makes a stream in a cycle a source of its own.
                    let rows = most.get(writer).or((!self.flow.rates(stream).is_empty()).then_some(&1.0));
                    Ok(rows.ok_or_else(|| self.flow.in_cycle(stream))? * insert.split.unwrap_or(1) as f64)
                });
                let is_source = self.plan.streams[stream].input.is_some() || self.flow.writers(stream).is_empty();
                rows += trigger.work[Unit::Row] * made.sum::<Bound>()?.max(f64::from(u8::from(is_source)));
            }
            most.insert(node, rows);
        }
        Ok(most[&node])
    }
}
