//! Runs a stage by priority: the work that is most likely to finish a row goes first.
//!
//! A node that needs N operands and holds M has the weight `FARTHEST − M / (N − 1) × (FARTHEST − NEAREST)`, or
//! `NEAREST` if N is 1. Its *distance* H is the least sum of weights on a path from it to a printed row. Groups with a
//! deadline go first, the shortest first, and otherwise that with the least distance does.
//!
//! A *sweep* takes every group to one horizon. It ends before the next begins, so no group starves.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use epl_compiler::Plan;
use epl_compiler::plan::{NodeId, Output};
use epl_compiler::time::Micros;

use super::{Bounds, Outbox, Run, Stage};

const NEAREST: u64 = 1000;
const FARTHEST: u64 = 10_000;
/// About how many events and rows a stage handles before it looks for more urgent work.
const FUEL: u64 = 1 << 12;

/// A group's deadline, its distance and its number.
type Turn = (Micros, u64, usize);

#[derive(Default)]
pub(super) struct Priorities {
    groups: Vec<Links>,
    /// The horizon of the sweep under way.
    horizon: Micros,
    /// The groups that it has not finished.
    waiting: BinaryHeap<Reverse<Turn>>,
    /// Each group's entry there. Any other that it has is out of date.
    turns: Vec<Option<Turn>>,
    /// Each group's, when the sweep began or it was last woken.
    distances: Vec<u64>,
}

#[derive(Default)]
struct Links {
    deadline: Micros,
    /// The groups of this stage that write to it, and those that read it.
    writers: Vec<usize>,
    readers: Vec<usize>,
    /// The least distance of what it leads to outside this stage: 0 if it prints.
    beyond: Option<u64>,
}

fn weight(operands: usize, held: usize) -> u64 {
    match operands as u64 {
        0 | 1 => NEAREST,
        // The operand that has just come is not one that it holds.
        needed => FARTHEST - (held as u64).saturating_sub(1).min(needed - 1) * (FARTHEST - NEAREST) / (needed - 1),
    }
}

fn prints(plan: &Plan, node: NodeId) -> bool {
    plan.nodes[node].outputs.iter().any(|output| matches!(output, Output::Print(_)))
}

/// The distance of each node if it and those after it hold nothing. What later stages hold is on other workers too.
fn empty_distances(plan: &Plan) -> HashMap<NodeId, u64> {
    let mut distances = HashMap::new();
    for &node in plan.stages.iter().flat_map(|stage| stage.groups.iter().flatten()).rev() {
        let rest = plan.next_nodes(node).filter_map(|next| distances.get(&next).copied());
        let rest = rest.chain(prints(plan, node).then_some(0)).min();
        distances.extend(rest.map(|rest| (node, rest + weight(super::node::operands(plan, node).len(), 0))));
    }
    distances
}

impl Priorities {
    pub fn new(stage: &Stage) -> Self {
        let (plan, count) = (&*stage.plan, stage.groups.len());
        let mut groups: Vec<Links> = (0..count).map(|_| Links { deadline: Micros::MAX, ..Links::default() }).collect();
        let outside = empty_distances(plan);
        for &node in plan.stages[stage.index].groups.iter().flatten() {
            let group = stage.seats[&node].0;
            groups[group].deadline = groups[group].deadline.min(plan.nodes[node].deadline.unwrap_or(Micros::MAX));
            let later = plan.next_nodes(node).filter(|next| !stage.seats.contains_key(next));
            let beyond = later.filter_map(|next| outside.get(&next).copied()).chain(prints(plan, node).then_some(0));
            groups[group].beyond = beyond.chain(groups[group].beyond).min();
            for writer in
                plan.nodes[node].writers.iter().map(|writer| stage.seats[&writer.0].0).filter(|&at| at != group)
            {
                groups[group].writers.push(writer);
                groups[writer].readers.push(group);
            }
        }
        for links in groups.iter_mut().flat_map(|links| [&mut links.writers, &mut links.readers]) {
            links.sort_unstable();
            links.dedup();
        }
        Self { groups, turns: vec![None; count], distances: vec![FARTHEST; count], ..Self::default() }
    }

    /// `groups`, which are in order, and all that `next` leads to from them.
    fn closure(&self, mut groups: Vec<usize>, next: fn(&Links) -> &[usize]) -> Vec<usize> {
        let mut pending: Vec<usize> = groups.iter().flat_map(|&group| next(&self.groups[group])).copied().collect();
        let mut found = BTreeSet::new();
        while let Some(group) = pending.pop() {
            if found.insert(group) {
                pending.extend(next(&self.groups[group]));
            }
        }
        groups.extend(found);
        groups.sort();
        groups.dedup();
        groups
    }

    /// Works out the distance of `group` from what it holds now, and has it wait its turn if it is awake.
    fn rank(&mut self, stage: &Stage, group: usize) {
        let links = &self.groups[group];
        let rest = links.readers.iter().map(|&reader| self.distances[reader]).chain(links.beyond).min();
        let nodes = stage.nodes[stage.groups[group].clone()].iter().map(|node| node.operands_held(self.horizon));
        let own = nodes.map(|(operands, held)| weight(operands, held)).min().unwrap_or(FARTHEST);
        // A node that leads to no row, as the check of a rate does, goes last.
        self.distances[group] = rest.map_or(u64::MAX, |rest| rest.saturating_add(own));
        if !stage.agenda.is_asleep(group) {
            // One that has no input yet only has to be moved on to the horizon.
            let has_work = stage.nodes[stage.groups[group].clone()].iter().any(|node| node.next_work() < self.horizon);
            let turn = (links.deadline, if has_work { self.distances[group] } else { u64::MAX }, group);
            self.waiting.extend((self.turns[group].replace(turn) != Some(turn)).then_some(Reverse(turn)));
        }
    }

    fn begin_sweep(&mut self, stage: &mut Stage, horizon: Micros) {
        self.horizon = horizon;
        stage.agenda.wake_before(horizon);
        // Readers come after their writers, and are ranked before them.
        let groups = self.closure(stage.agenda.awake().collect(), |links| &links.readers);
        groups.into_iter().rev().for_each(|group| self.rank(stage, group));
    }

    /// Works towards `horizon` until there are rows to hand out, or the fuel runs out.
    pub fn run(&mut self, stage: &mut Stage, horizon: Micros, run: Run<'_>, outbox: &mut Outbox) {
        let (mut spent, rows) = (0, outbox.matches.len());
        if self.waiting.is_empty() && stage.reached < horizon {
            self.begin_sweep(stage, horizon);
        } else if self.waiting.is_empty() {
            return;
        }
        while let Some(&Reverse(turn @ (_, _, first))) = self.waiting.peek() {
            if stage.agenda.is_asleep(first) || self.turns[first] != Some(turn) {
                self.turns[first].take_if(|current| *current == turn);
                self.waiting.pop();
                continue;
            } else if spent >= FUEL || outbox.matches.len() > rows {
                return;
            }
            // A group can go no farther than its writers, which therefore take their turn with it.
            let mut bounds = Bounds { horizon: self.horizon, sleepers: self.horizon };
            for group in self.closure(vec![first], |links| &links.writers) {
                if !stage.agenda.is_asleep(group) {
                    let Some(cost) = stage.visit(group, &mut bounds, run, outbox) else { return };
                    spent += cost;
                    for at in 0..self.groups[group].readers.len() {
                        let reader = self.groups[group].readers[at];
                        if !stage.agenda.is_asleep(reader) {
                            self.rank(stage, reader);
                        }
                    }
                }
            }
        }
        stage.reached = self.horizon;
    }
}
