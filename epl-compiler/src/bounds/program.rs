//! The integer program that finds the burst that costs some nodes the most.
//!
//! It maximises Σ cost(v) × runs(v), where the runs of a node are what its operands make, and a node makes at most
//! so many rows for each trigger. More of anything only ever costs more, so those limits are met exactly, and are
//! written into the objective. What is left to choose is how many events each input has, and how many of them have
//! each value that some filter asks for: one event cannot pass both `kind = 'a'` and `kind = 'b'`.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use itertools::Itertools;
use microlp::{ComparisonOp, OptimizationDirection, Problem};

use super::flow::{Flow, fixed_columns};
use super::work::{Costs, Trigger, Unit, Work};
use crate::plan::{FeedId, Kernel, NodeId, StreamId};
use crate::time::Micros;

/// The events that one step of the clock lets go.
#[derive(Clone, Copy)]
pub(super) struct Burst {
    /// How far the clock moves.
    pub span: Micros,
    /// The most events of all inputs together.
    pub most: Option<f64>,
    /// Whether only as much of it counts as a node takes in before it yields.
    pub is_one_step: bool,
}

impl Burst {
    pub fn of(span: Micros) -> Self {
        Self { span, most: None, is_one_step: false }
    }
}

/// The most events of one feed, ties apart, that a node or the filters take in at one step.
const LONGEST_STEP: f64 = 32_768.0;

/// The burst that costs the most, and the work that each node then does.
#[derive(Clone)]
pub(super) struct Worst {
    pub nanos: f64,
    pub nodes: Vec<(NodeId, Work)>,
    pub costs: Costs,
}

impl Worst {
    pub fn total(&self) -> Work {
        let mut total = Work::default();
        self.nodes.iter().for_each(|node| total.add(&node.1, 1.0));
        total
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Variable {
    /// The number 1, for what the clock causes whatever the burst is.
    One,
    Events(StreamId),
    /// Those with this value in this column.
    WithValue(StreamId, usize, String),
}

/// A sum of multiples of variables.
type Runs = BTreeMap<Variable, f64>;
/// Kinds of work, each with how often it is done.
type Terms = Vec<(Runs, Work)>;
type Found<T> = Result<T, Rc<str>>;

struct Builder<'a> {
    flow: &'a Flow<'a>,
    span: Micros,
    is_one_step: bool,
    made: HashMap<StreamId, Runs>,
}

impl Builder<'_> {
    fn is_leaf(&self, stream: StreamId) -> bool {
        self.flow.writers(stream).is_empty()
    }

    /// `runs` of the events of `feed`, or as many as one step takes if that is sure to be fewer.
    fn in_step(&self, feed: FeedId, runs: Runs) -> Found<Runs> {
        if !self.is_one_step {
            return Ok(runs);
        }
        let all: f64 = runs.iter().map(|(variable, times)| Ok(self.cap(variable)? * times)).sum::<Found<f64>>()?;
        let most = LONGEST_STEP + self.flow.feed(feed, 0, &[])?;
        Ok(if most < all { [(Variable::One, most)].into() } else { runs })
    }

    fn cap(&self, variable: &Variable) -> Found<f64> {
        match variable {
            Variable::One => Ok(1.0),
            Variable::Events(stream) => self.flow.stream(*stream, self.span, &[]),
            Variable::WithValue(stream, column, _) => self.flow.stream(*stream, self.span, &[*column]),
        }
    }

    /// The events that the filter of `feed` is tested on.
    fn scanned(&mut self, feed: FeedId) -> Found<Runs> {
        let (flow, stream) = (self.flow, self.flow.plan.feeds[feed].stream);
        // This finds any cycle, so the search below ends.
        flow.stream(stream, self.span, &[])?;
        let is_timed = flow.writers(stream).iter().any(|writer| writer.1.delay.is_some());
        if flow.plan.streams[stream].ticks.is_some() || is_timed {
            return Ok([(Variable::One, flow.arrivals(feed, self.span)?)].into());
        } else if self.is_leaf(stream) {
            return Ok([(Variable::Events(stream), 1.0)].into());
        } else if !flow.rates(stream).is_empty() {
            return Ok([(Variable::One, flow.stream(stream, self.span, &[])?)].into());
        } else if let Some(known) = self.made.get(&stream) {
            return Ok(known.clone());
        }
        let mut runs = Runs::new();
        for &(writer, insert) in flow.writers(stream) {
            for trigger in flow.triggers(writer)?.iter() {
                let each = trigger.work[Unit::Row] * insert.split.unwrap_or(1) as f64;
                self.due(trigger)?
                    .into_iter()
                    .for_each(|(variable, times)| *runs.entry(variable).or_default() += times * each);
            }
        }
        Ok(self.made.entry(stream).or_insert(runs).clone())
    }

    /// The events that pass the filter of `feed`.
    fn fed(&mut self, id: FeedId) -> Found<Runs> {
        let (scanned, feed) = (self.scanned(id)?, &self.flow.plan.feeds[id]);
        Ok(
            match fixed_columns(feed)
                .next()
                .filter(|_| scanned.contains_key(&Variable::Events(feed.stream)) && self.is_leaf(feed.stream))
            {
                Some((column, value)) => {
                    // Adding zero makes -0.0 the 0.0 that it equals.
                    let value =
                        value.as_double().map_or_else(|| format!("{value:?}"), |number| (number + 0.0).to_string());
                    [(Variable::WithValue(feed.stream, column, value), 1.0)].into()
                }
                None => scanned,
            },
        )
    }

    /// The triggers that are searched from. One jump of the clock can end the wait of all that wait.
    fn due(&mut self, trigger: &Trigger) -> Found<Runs> {
        match trigger.wait {
            0 => self.fed(trigger.feed),
            wait => Ok([(Variable::One, self.flow.arrivals(trigger.feed, self.span.saturating_add(wait))?)].into()),
        }
    }

    /// The work that goes into the feeds of `node`.
    fn scans(&mut self, node: NodeId) -> Found<Terms> {
        let (plan, mut terms) = (self.flow.plan, Vec::new());
        for &id in &plan.nodes[node].feeds {
            let (feed, mut scanning, mut passing) = (&plan.feeds[id], Work::default(), Work::default());
            match self.flow.selected.get(&id) {
                Some(&members) => scanning[Unit::Entry] = 1.0 / members as f64,
                // The later conditions of a filter see only the events that pass the first.
                None => scanning.evaluate(feed.filter.iter().take_while_inclusive(|test| !is_fixing(test)), 1.0),
            }
            let later =
                feed.filter.iter().skip_while(|test| !is_fixing(test) && !self.flow.selected.contains_key(&id)).skip(1);
            passing.evaluate(later.chain(&feed.columns), 1.0);
            let (scanned, fed) = (self.scanned(id)?, self.fed(id)?);
            terms.extend([(self.in_step(id, scanned)?, scanning), (self.in_step(id, fed)?, passing)]);
        }
        Ok(terms)
    }

    /// All the work of `node`.
    fn terms(&mut self, id: NodeId) -> Found<Terms> {
        let (node, mut terms) = (&self.flow.plan.nodes[id], self.scans(id)?);
        let turns = if self.flow.leader(id) == id { 1.0 } else { 0.125 };
        terms.push(([(Variable::One, turns)].into(), Work::of(Unit::Turn)));
        for (input, &feed) in node.feeds.iter().enumerate() {
            let mut taking = Work::of(Unit::Event);
            if let Kernel::Join(join) = &node.kernel {
                let panes = join.tables[input].panes.iter();
                taking[Unit::Entry] = (join.tables[input].indexes.len() + panes.len()) as f64;
                taking[Unit::Operation] = panes.map(|panes| 2.0 * panes.aggregates.len() as f64).sum();
            }
            let fed = self.fed(feed)?;
            terms.push((self.in_step(feed, fed)?, taking));
        }
        for trigger in self.flow.triggers(id)?.iter() {
            let due = self.due(trigger)?;
            terms.push((self.in_step(trigger.feed, due)?, trigger.work));
        }
        Ok(terms)
    }

    /// The value of each variable at which `gains` add up to the most.
    fn solve(&self, gains: &Runs, most: Option<f64>) -> Found<Runs> {
        let (mut problem, mut variables) = (Problem::new(OptimizationDirection::Maximize), BTreeMap::new());
        // The solver's tolerances are absolute, and no gain may fall below them.
        let scale = gains.values().copied().filter(|&gain| gain > 0.0).fold(f64::MAX, f64::min);
        for (variable, gain) in gains.iter().filter(|entry| *entry.0 != Variable::One) {
            let added = problem.add_integer_var(gain / scale, (0.0, self.cap(variable)?));
            variables.insert(variable.clone(), added);
        }
        let (mut shares, mut inputs) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (variable, &added) in &variables {
            match *variable {
                Variable::WithValue(stream, column, _) => {
                    shares.entry((stream, column)).or_default().push((added, 1.0))
                }
                _ => inputs.push((added, 1.0)),
            }
        }
        for ((stream, _), mut terms) in shares {
            terms.push((variables[&Variable::Events(stream)], -1.0));
            problem.add_constraint(&terms, ComparisonOp::Le, 0.0);
        }
        let mut values = Runs::from([(Variable::One, 1.0)]);
        if !inputs.is_empty() {
            most.into_iter().for_each(|most| _ = problem.add_constraint(&inputs, ComparisonOp::Le, most));
            let solution = problem.solve().map_err(|error| format!("the solver failed: {error}"))?;
            let solution = solution.into_solution().map_err(|_| "the solver stopped early")?;
            values.extend(variables.into_iter().map(|(variable, added)| (variable, solution.var_value(added).round())));
        }
        Ok(values)
    }

    fn worst(
        mut self,
        nodes: &[NodeId],
        most: Option<f64>,
        costs: &Costs,
        terms_of: fn(&mut Self, NodeId) -> Found<Terms>,
    ) -> Found<Worst> {
        let terms: Vec<_> = nodes.iter().map(|&node| terms_of(&mut self, node)).try_collect()?;
        let mut gains = Runs::new();
        for (runs, work) in terms.iter().flatten() {
            runs.iter()
                .for_each(|(variable, times)| *gains.entry(variable.clone()).or_default() += times * work.at(costs));
        }
        for variable in gains.keys().cloned().collect_vec() {
            if let Variable::WithValue(stream, ..) = variable {
                gains.entry(Variable::Events(stream)).or_default();
            }
        }
        if !gains.values().all(|gain| *gain < 1e30) {
            return Err("one event can cost more than 10^30 steps".into());
        }
        let values = self.solve(&gains, most)?;
        let work_of = |terms: &Terms| {
            let mut sum = Work::default();
            terms.iter().for_each(|(runs, work)| {
                sum.add(work, runs.iter().map(|(variable, times)| values[variable] * times).sum())
            });
            sum
        };
        let nodes = nodes.iter().copied().zip(terms.iter().map(work_of)).collect_vec();
        Ok(Worst { nanos: nodes.iter().map(|node| node.1.at(costs)).sum(), nodes, costs: *costs })
    }
}

/// Whether `test` holds a column to one value.
fn is_fixing(test: &crate::expr::Expr) -> bool {
    super::flow::fixed_column(test).is_some()
}

pub(super) fn worst<'a>(flow: &'a Flow<'a>, nodes: &[NodeId], burst: Burst, costs: &Costs) -> Found<Worst> {
    Builder { flow, span: burst.span, is_one_step: burst.is_one_step, made: HashMap::new() }.worst(
        nodes,
        burst.most,
        costs,
        Builder::terms,
    )
}

/// As [`worst`], for the nodes' filters alone.
pub(super) fn worst_scan<'a>(flow: &'a Flow<'a>, nodes: &[NodeId], burst: Burst, costs: &Costs) -> Found<Worst> {
    Builder { flow, span: burst.span, is_one_step: burst.is_one_step, made: HashMap::new() }.worst(
        nodes,
        burst.most,
        costs,
        Builder::scans,
    )
}
