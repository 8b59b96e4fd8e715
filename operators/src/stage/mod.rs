//! A stage: nodes that run together on one worker, with no exchange between them. It is free of timely types.
//!
//! Each node has its own queues and cursor. A pass gives every node one bounded step, and a run ends when its
//! fuel does, so a stage never holds its worker for long. A node's rows are in event order; rows of different
//! nodes are not ordered with each other.

mod admit;
mod clock;
mod insert;
mod node;
mod reorder;
mod scan;
mod ticks;

use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{FeedId, NodeId, Output, QueryId};
use epl_compiler::time::Micros;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::admit::Events;
pub use self::clock::Until;
pub(crate) use self::clock::{Clock, Reading, Seen};
use self::node::Node;
pub(crate) use self::node::NodeSnapshot;
pub(crate) use self::reorder::Reorder;
use self::scan::Scan;
use crate::data::Batch;
use crate::notice::{Notice, Rejection, Tally};

/// About how many events and rows a stage handles before it lets other operators run.
const FUEL: u64 = 1 << 16;
/// What a step costs however little it does, in the same units.
const STEP_COST: u64 = 16;

/// Rows of one query, in event order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Matches {
    /// The query.
    pub query: QueryId,
    /// The rows, with the columns that the plan lists for that query.
    pub batch: Batch,
}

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

/// What leaves a stage.
#[derive(Default)]
pub(crate) struct Outbox {
    pub packets: Vec<Packet>,
    pub matches: Vec<Matches>,
    pub rejections: Vec<Rejection>,
    tallies: Vec<Tally>,
}

impl Outbox {
    fn send(&mut self, plan: &Plan, feed: FeedId, events: &Batch, from: Worker) {
        let mut scan = Scan { events, node: plan.feeds[feed].node, rejections: &mut self.rejections };
        scan.route(&plan.feeds[feed], from, |worker, events| self.packets.push(Packet { worker, feed, events }));
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.rejections.drain(..).map(Notice::Rejected).chain(self.tallies.drain(..).map(Notice::Tally)).collect()
    }
}

/// What is the same for every step of a run.
#[derive(Clone, Copy)]
struct Run<'a> {
    plan: &'a Plan,
    worker: Worker,
    first_event: Micros,
}

pub(crate) struct Stage {
    plan: Arc<Plan>,
    index: usize,
    worker: Worker,
    /// In the order of the plan's groups.
    nodes: Vec<Node>,
    position_of: HashMap<NodeId, usize>,
    /// Set when the run has begun.
    first_event: Option<Micros>,
}

impl Stage {
    pub fn new(plan: Arc<Plan>, index: usize, worker: Worker) -> Self {
        let nodes: Vec<Node> =
            plan.stages[index].groups.iter().flatten().map(|&id| Node::new(&plan, id, worker)).collect();
        let position_of = nodes.iter().enumerate().map(|(position, node)| (node.id, position)).collect();
        Self { plan, index, worker, nodes, position_of, first_event: None }
    }

    pub fn receive(&mut self, feed: FeedId, events: Batch) {
        let node = self.plan.feeds[feed].node;
        self.nodes[self.position_of[&node]].push(feed - self.plan.nodes[node].feeds[0], events);
    }

    /// Works towards the clock's horizon until the fuel runs out. Returns the time before which all rows are out.
    pub fn run(&mut self, reading: Reading, outbox: &mut Outbox) -> Micros {
        let plan = self.plan.clone();
        let run = Run { plan: &plan, worker: self.worker, first_event: reading.first_event };
        if self.first_event.replace(reading.first_event).is_none() {
            self.nodes.iter_mut().for_each(|node| node.start_timers(&plan, run.worker, run.first_event));
        }
        let mut spent = 0;
        loop {
            let cursor = self.nodes.iter().map(|node| node.cursor).fold(reading.horizon, Micros::min);
            if cursor == reading.horizon || spent >= FUEL {
                return cursor;
            }
            let mut first = 0;
            for group in &plan.stages[self.index].groups {
                let members = first..first + group.len();
                first = members.end;
                // A cycle with nothing in it jumps to its next work, rather than going round once for each delay.
                let next_work = |node: &Node| node.next_work().min(self.limit(node, group, reading.horizon));
                let quiet_until = self.nodes[members.clone()].iter().map(next_work).fold(reading.horizon, Micros::min);
                self.nodes[members.clone()].iter_mut().for_each(|node| node.skip_to(quiet_until));
                spent += members.map(|position| self.step(position, reading.horizon, run, outbox)).sum::<u64>();
            }
        }
    }

    /// The time before which no more events will reach `node`, leaving aside the writers in `ignored`.
    fn limit(&self, node: &Node, ignored: &[NodeId], horizon: Micros) -> Micros {
        let writers = self.plan.nodes[node.id].writers.iter().filter(|(writer, _)| !ignored.contains(writer));
        writers.map(|(writer, delay)| self.nodes[self.position_of[writer]].cursor + delay).fold(horizon, Micros::min)
    }

    /// Gives one node a step, and delivers its rows. Returns the fuel spent.
    fn step(&mut self, position: usize, horizon: Micros, run: Run<'_>, outbox: &mut Outbox) -> u64 {
        let limit = self.limit(&self.nodes[position], &[], horizon);
        let node = &mut self.nodes[position];
        if limit <= node.cursor {
            return 0;
        }
        let (id, work_before) = (node.id, node.tally.events + node.tally.rows);
        let rows = node.step(limit, run, &mut outbox.rejections);
        let spent = STEP_COST + node.tally.events + node.tally.rows - work_before;
        let outputs = &run.plan.nodes[id].outputs;
        for (output, rows) in std::mem::take(&mut node.directed) {
            self.deliver(position, &outputs[output..=output], rows, run, outbox);
        }
        self.deliver(position, outputs, rows, run, outbox);
        spent
    }

    fn deliver(&mut self, position: usize, outputs: &[Output], mut rows: Batch, run: Run<'_>, outbox: &mut Outbox) {
        if rows.is_empty() {
            return;
        }
        let id = self.nodes[position].id;
        for output in outputs {
            let Output::Insert(insert) = output else { continue };
            let events = insert::events(insert, &rows, id, &mut outbox.rejections);
            for feed in run.plan.readers(id, insert).filter(|_| !events.is_empty()) {
                let reader = run.plan.feeds[feed].node;
                if run.plan.nodes[reader].stage == self.index {
                    let mut scan = Scan { events: &events, node: reader, rejections: &mut outbox.rejections };
                    self.receive(feed, scan.local(&run.plan.feeds[feed]));
                } else {
                    outbox.send(run.plan, feed, &events, run.worker);
                }
            }
        }
        if let Some(&Output::Print(query)) = outputs.iter().find(|output| matches!(output, Output::Print(_))) {
            rows.columns.truncate(run.plan.queries[query].columns.len());
            *self.nodes[position].tally.printed.entry(query).or_default() += rows.len() as u64;
            outbox.matches.push(Matches { query, batch: rows });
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
            if let Some(first_event) = self.first_event {
                node.count_pending(Run { plan: &self.plan, worker: self.worker, first_event });
            }
            outbox.tallies.push(node.tally.clone());
        }
    }

    /// The state of each node, if the stage has reached the clock's horizon.
    pub fn snapshot(&self) -> StageSnapshot {
        StageSnapshot { first_event: self.first_event, nodes: self.nodes.iter().map(Node::snapshot).collect() }
    }

    pub fn restore(&mut self, snapshot: StageSnapshot) -> postcard::Result<()> {
        self.first_event = snapshot.first_event;
        self.nodes.iter_mut().zip(snapshot.nodes).try_for_each(|(node, saved)| node.restore(saved))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StageSnapshot {
    first_event: Option<Micros>,
    nodes: Vec<NodeSnapshot>,
}
