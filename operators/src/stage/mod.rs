//! A stage: nodes that run together on one worker, with no exchange between them. It is free of timely types.
//!
//! Each node has its own queues and cursor. A pass gives every node that has work one bounded step, and a run ends when its
//! fuel does, so a stage never holds its worker for long. A node's rows are in event order; rows of different
//! nodes are not ordered with each other.

mod admit;
mod agenda;
mod clock;
mod dispatch;
mod family;
mod insert;
mod matches;
mod node;
mod priority;
mod reorder;
mod saved;
mod scan;
mod select;
mod share;
mod ticks;

use std::ops::Range;
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{FeedId, Kernel, NodeId, Output, QueryId, Schedule};
use epl_compiler::time::Micros;
use foldhash::HashMap;

pub use self::admit::Events;
pub(crate) use self::admit::Usable;
use self::agenda::Agenda;
pub use self::clock::Until;
pub(crate) use self::clock::{Clock, Reading, Seen};
use self::dispatch::{Dispatcher, Sender};
pub use self::matches::Matches;
use self::node::Node;
use self::priority::Priorities;
pub(crate) use self::reorder::Reorder;
pub(crate) use self::share::{pass_through, project, share};
use crate::data::Batch;
use crate::data::size::Size;
use crate::kernel::BEGINNING;
use crate::notice::{Notice, Rejection, Tally};

/// About how many events and rows a stage handles before it lets other operators run.
const FUEL: u64 = 1 << 16;
/// What a step costs however little it does, in the same units.
const STEP_COST: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Worker {
    pub index: usize,
    pub peers: usize,
}

/// Events on their way to one feed on one worker.
#[derive(Clone)]
pub(crate) struct Packet {
    pub worker: usize,
    pub feed: FeedId,
    pub events: Batch,
}

/// What leaves a stage. One outbox serves one plan.
#[derive(Default)]
pub(crate) struct Outbox {
    pub packets: Vec<Packet>,
    pub matches: Vec<Matches>,
    pub rejections: Vec<Rejection>,
    tallies: Vec<Tally>,
    overflows: Vec<Rejection>,
    over_rate: Vec<NodeId>,
    /// If set, input events go at once only to urgent nodes, and are left here for the others.
    pub deferred: Option<Vec<Events>>,
    /// Events for the feeds of the stage that made them.
    local: Vec<(FeedId, Batch)>,
    dispatcher: Dispatcher,
}

impl Outbox {
    pub fn take_notices(&mut self) -> Vec<Notice> {
        let (rejections, overflows) = (self.rejections.drain(..), self.overflows.drain(..));
        let faults = rejections.map(Notice::Rejected).chain(overflows.map(Notice::Stopped));
        faults
            .chain(self.over_rate.drain(..).map(Notice::OverRate))
            .chain(self.tallies.drain(..).map(Notice::Tally))
            .collect()
    }
}

/// What is the same for every step of a run.
#[derive(Clone, Copy)]
struct Run<'a> {
    plan: &'a Plan,
    worker: Worker,
    first_event: Micros,
}

/// How far the nodes can go in one pass.
#[derive(Clone, Copy)]
struct Bounds {
    horizon: Micros,
    /// The time before which no node that sleeps will make a row.
    sleepers: Micros,
}

fn printed_query(outputs: &[Output]) -> Option<QueryId> {
    outputs.iter().find_map(|output| if let Output::Print(query) = output { Some(*query) } else { None })
}

pub(crate) struct Stage {
    plan: Arc<Plan>,
    index: usize,
    worker: Worker,
    /// In the order of the plan's groups. A family has only its leader here.
    nodes: Vec<Node>,
    /// The positions of each group's nodes.
    groups: Vec<Range<usize>>,
    /// The group of the node that runs each of the plan's, and its position.
    seats: HashMap<NodeId, (usize, usize)>,
    agenda: Agenda,
    priorities: Option<Priorities>,
    /// Every node has made its rows before this, although the cursor of one that sleeps may not say so.
    reached: Micros,
    /// Set when the run has begun.
    first_event: Option<Micros>,
    /// What the nodes had done before the run was resumed.
    earlier_counts: HashMap<NodeId, Tally>,
    /// The position of a node that has just passed the limit on state.
    too_large: Option<usize>,
    has_stopped: bool,
    /// The events that `SPLIT` has made in this step.
    copies: u64,
}

impl Stage {
    pub fn new(plan: Arc<Plan>, index: usize, worker: Worker) -> Self {
        let (mut nodes, mut groups, mut seats) = (Vec::new(), Vec::new(), HashMap::default());
        for group in &plan.stages[index].groups {
            if seats.contains_key(&group[0]) {
                continue;
            }
            for &id in group {
                let family =
                    plan.sharing.families.get(&id).into_iter().flat_map(|family| family.variants.iter().flatten());
                seats.extend(family.chain([&id]).map(|&member| (member, (groups.len(), nodes.len()))));
                nodes.push(Node::new(&plan, id, worker));
            }
            groups.push(nodes.len() - group.len()..nodes.len());
        }
        let agenda = Agenda::new(groups.len());
        Self {
            plan,
            index,
            worker,
            nodes,
            groups,
            seats,
            agenda,
            priorities: None,
            reached: BEGINNING,
            first_event: None,
            earlier_counts: HashMap::default(),
            too_large: None,
            has_stopped: false,
            copies: 0,
        }
    }

    pub fn receive(&mut self, feed: FeedId, events: Batch, outbox: &mut Outbox) {
        if !self.has_stopped {
            self.enqueue(feed, events);
            self.heed_limit(outbox);
        }
    }

    fn enqueue(&mut self, feed: FeedId, events: Batch) {
        let node = self.plan.feeds[feed].node;
        let (group, position) = self.seats[&node];
        self.agenda.wake(group);
        self.nodes[position].push(feed - self.plan.nodes[node].feeds[0], events);
        self.measure(position);
    }

    fn measure(&mut self, position: usize) {
        if self.nodes[position].is_too_large() {
            self.too_large.get_or_insert(position);
        }
    }

    fn start(&mut self, first_event: Micros) {
        if self.first_event.replace(first_event).is_none() {
            self.nodes.iter_mut().for_each(|node| node.start_timers(&self.plan, self.worker, first_event));
        }
    }

    /// Works towards the clock's horizon until the fuel runs out. Returns the time before which all rows are out.
    pub fn run(&mut self, reading: Reading, outbox: &mut Outbox) -> Micros {
        let plan = self.plan.clone();
        let run = Run { plan: &plan, worker: self.worker, first_event: reading.first_event };
        if self.has_stopped {
            return reading.horizon;
        }
        self.start(reading.first_event);
        let (horizon, mut spent) = (reading.horizon, 0);
        if plan.schedule == Schedule::Priority {
            let mut priorities = self.priorities.take().unwrap_or_else(|| Priorities::new(self));
            priorities.run(self, horizon, run, outbox);
            self.priorities = Some(priorities);
            return if self.has_stopped { horizon } else { self.reached.min(horizon) };
        }
        self.agenda.wake_before(horizon);
        while self.reached < horizon && spent < FUEL {
            // A group's writers come before it, so one that sleeps is as far as the slowest group passed so far.
            let (mut bounds, mut next) = (Bounds { horizon, sleepers: horizon }, 0);
            while let Some(group) = self.agenda.next_awake(next) {
                let Some(cost) = self.visit(group, &mut bounds, run, outbox) else { return horizon };
                (spent, next) = (spent + cost, group + 1);
            }
            self.reached = self.reached.max(bounds.sleepers);
        }
        self.reached.min(horizon)
    }

    /// Gives each node of `group` a step. Returns the fuel spent, unless the stage has had to stop.
    fn visit(&mut self, group: usize, bounds: &mut Bounds, run: Run<'_>, outbox: &mut Outbox) -> Option<u64> {
        let horizon = bounds.horizon;
        let members = self.groups[group].clone();
        // A cycle with nothing in it jumps to its next work, rather than going round once for each delay.
        let next_work = |node: &Node| node.next_work().min(self.limit(node, Some(group), *bounds));
        let quiet_until = self.nodes[members.clone()].iter().map(next_work).fold(horizon, Micros::min);
        self.nodes[members.clone()].iter_mut().for_each(|node| node.skip_to(quiet_until));
        let spent = members.clone().map(|position| self.step(position, *bounds, run, outbox)).sum::<u64>();
        if self.heed_limit(outbox) {
            return None;
        }
        let nodes = self.nodes[members].iter();
        let cursor = nodes.clone().map(|node| node.cursor).fold(horizon, Micros::min);
        if cursor == horizon {
            self.agenda.sleep(group, nodes.map(Node::next_work).fold(Micros::MAX, Micros::min));
        }
        bounds.sleepers = bounds.sleepers.min(cursor);
        Some(spent)
    }

    /// The time before which no more events will reach `node`, leaving aside the writers in the group `ignored`.
    fn limit(&self, node: &Node, ignored: Option<usize>, bounds: Bounds) -> Micros {
        let arrival = |&(writer, delay): &(NodeId, Micros)| match self.seats[&writer] {
            (group, _) if Some(group) == ignored => Micros::MAX,
            (group, position) if self.agenda.is_asleep(group) => {
                self.nodes[position].cursor.max(bounds.sleepers) + delay
            }
            (_, position) => self.nodes[position].cursor + delay,
        };
        self.plan.nodes[node.id].writers.iter().map(arrival).fold(bounds.horizon, Micros::min)
    }

    /// Gives one node a step, and delivers its rows. Returns the fuel spent.
    fn step(&mut self, position: usize, bounds: Bounds, run: Run<'_>, outbox: &mut Outbox) -> u64 {
        let limit = self.limit(&self.nodes[position], None, bounds);
        let node = &mut self.nodes[position];
        if limit <= node.cursor || self.too_large.is_some() {
            return 0;
        }
        let (id, work_before) = (node.id, node.tally.events + node.tally.rows);
        let kept_rate = matches!(run.plan.nodes[id].kernel, Kernel::Meter(_)) && node.tally.rows == node.tally.events;
        let rows = node.step(limit, run, &mut outbox.rejections);
        outbox.over_rate.extend((kept_rate && node.tally.rows < node.tally.events).then_some(id));
        let spent = STEP_COST + node.tally.events + node.tally.rows - work_before;
        if node.is_too_large() {
            self.too_large = Some(position);
            return spent;
        }
        self.copies = 0;
        if run.plan.sharing.families.contains_key(&id) {
            let (printed, inserted) = node.counts.share_out(rows);
            outbox.matches.extend(printed);
            for (member, rows) in inserted {
                self.insert((position, member), &run.plan.nodes[member].outputs, &rows, run, outbox);
            }
            return spent + self.copies;
        }
        let outputs = &run.plan.nodes[id].outputs;
        for (output, rows) in std::mem::take(&mut node.directed) {
            self.deliver((position, id), &outputs[output..=output], rows, run, outbox);
        }
        self.deliver((position, id), outputs, rows, run, outbox);
        spent + self.copies
    }

    /// Gives `outputs` the rows that the node at `position` has made for the plan's node `id`.
    fn deliver(
        &mut self,
        (position, id): (usize, NodeId),
        outputs: &[Output],
        mut rows: Batch,
        run: Run<'_>,
        outbox: &mut Outbox,
    ) {
        if rows.is_empty() {
            return;
        }
        self.insert((position, id), outputs, &rows, run, outbox);
        if let Some(query) = printed_query(outputs).filter(|_| self.too_large.is_none()) {
            rows.columns.truncate(run.plan.queries[query].columns.len());
            *self.nodes[position].tally.printed.entry(query).or_default() += rows.len() as u64;
            outbox.matches.push(Matches::new(query, rows));
        }
    }

    /// As [`Self::deliver`], but only for the outputs that are streams.
    fn insert(
        &mut self,
        (position, id): (usize, NodeId),
        outputs: &[Output],
        rows: &Batch,
        run: Run<'_>,
        outbox: &mut Outbox,
    ) {
        for output in outputs {
            let Output::Insert(insert) = output else { continue };
            if let Some(copies) = insert.split {
                self.copies += copies * rows.len() as u64;
                if rows.heap(usize::MAX).saturating_mul(copies as usize) > self.nodes[position].gauge.limit {
                    self.too_large = Some(position);
                    return;
                }
            }
            let events = insert::events(insert, rows, id, &mut outbox.rejections);
            let sender = Sender {
                worker: run.worker,
                stage: Some(self.index),
                skipped: insert.delay.is_none().then_some(id),
                urgent: None,
            };
            outbox.send(run.plan, insert.stream, &events, sender);
            outbox.local.drain(..).for_each(|(feed, events)| self.enqueue(feed, events));
        }
    }

    /// The earliest time at which a node has anything to do without further events.
    #[cfg(feature = "differential")]
    pub fn next_work(&self) -> Option<Micros> {
        self.nodes.iter().map(Node::next_work).min().filter(|&time| time < Micros::MAX)
    }

    /// Reports what each node has done, and what it was still waiting for.
    pub fn finish(&mut self, outbox: &mut Outbox) {
        for node in &mut self.nodes {
            node.skip_to(self.reached);
            if let Some(first_event) = self.first_event {
                node.count_pending(Run { plan: &self.plan, worker: self.worker, first_event });
            }
        }
        outbox.tallies.extend(self.tallies());
    }

    fn tallies(&self) -> Vec<Tally> {
        let of_node = |node: &Node| match self.plan.sharing.families.contains_key(&node.id) {
            true => node.counts.tallies(&node.tally),
            false => vec![node.tally.clone()],
        };
        let mut tallies: Vec<Tally> = self.nodes.iter().flat_map(of_node).collect();
        for tally in &mut tallies {
            self.earlier_counts.get(&tally.node).into_iter().for_each(|earlier| tally.absorb(earlier));
        }
        tallies
    }

    /// The candidates that its nodes have looked at, and as much again for each row as a step costs.
    pub fn work(&self) -> u64 {
        self.nodes.iter().map(|node| node.tally.searched + STEP_COST * node.tally.rows).sum()
    }

    /// Whether one of its nodes, or one that it depends on, has passed the limit on state.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    /// Drops all state and makes no more rows, since they would be wrong. The stages after it must be stopped too.
    pub fn stop(&mut self) {
        (self.has_stopped, self.nodes) = (true, Vec::new());
    }

    /// Stops if a node has passed the limit.
    fn heed_limit(&mut self, outbox: &mut Outbox) -> bool {
        if let Some(position) = self.too_large.take() {
            let node = &self.nodes[position];
            outbox.overflows.push(node.overflow(&self.plan, node.cursor.max(self.first_event.unwrap_or(0))));
            self.stop();
        }
        self.has_stopped
    }
}
