//! The running instances of an Esper pattern, in an arena.
//!
//! Each instance is one node of the pattern with the match so far. A parent starts and stops its children. A child
//! tells its parent when it matches, and whether that has finished it, or when it can no longer match. Instances
//! that wait for an event are indexed by filter, key and bound, so an event visits only those that it may advance.

mod saved;
mod waiting;

use std::collections::VecDeque;

use epl_compiler::Value;
use epl_compiler::expr::Expr;
use epl_compiler::plan::reactor::{EventFilter, PatternNode, PatternOperator as Operator};
use epl_compiler::scalar::Comparison;
use epl_compiler::time::Micros;
use foldhash::HashSet;

pub(super) use self::saved::SavedAutomaton;
use self::waiting::{Wait, Waiting};
use super::alarms::{Alarm, Alarms, Wake};
use super::few::Few;
use super::tuple::{Env, Facts, Key, Row, Tuple};
use super::warm::{Warm, reach};
use crate::data::key::stable_hash;
use crate::data::prefetch;

const NONE: u32 = u32::MAX;

#[derive(Clone)]
struct Instance {
    node: u32,
    /// Rises with each instance started. It is 0 in a free place.
    serial: u64,
    parent: u32,
    first_child: u32,
    siblings: [u32; 2],
    /// The match that it started from.
    tuple: Tuple,
    memory: Memory,
    /// Set while it starts a child again, when a match at once must not start yet another.
    is_restarting: bool,
}

#[derive(Clone)]
enum Memory {
    None,
    /// The key's hash and the bound under which it waits.
    Waiting(u64, u64),
    /// Its timer, and how many matches have passed.
    Timer(Alarm, u64),
    /// How many matches it has, and the events that they add.
    Collected(u64, Vec<(u32, Row)>),
    /// The events that each match of each operand adds.
    Operands(Vec<Few<Tuple, 1>>),
    Seen(Box<Seen>),
}

/// The keys that `every-distinct` has let through.
#[derive(Clone, Default)]
struct Seen {
    keys: HashSet<Key>,
    by_age: VecDeque<(Micros, Key)>,
}

#[derive(Clone, Default)]
pub(super) struct Automaton {
    instances: Vec<Instance>,
    free: Vec<u32>,
    waiting: Waiting,
    serial: u64,
}

/// One step of an automaton.
pub(super) struct Run<'a, 't> {
    pub automaton: &'a mut Automaton,
    pub nodes: &'a [PatternNode],
    pub facts: &'a Facts<'a>,
    pub alarms: &'a mut Alarms<'t>,
    pub matches: Few<Tuple, 1>,
}

impl Warm for Automaton {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        reach(self.instances.iter().take(12), steps);
        self.waiting.warm(steps);
        if steps == 0 {
            prefetch(&self.free[..self.free.len().min(1)]);
        }
    }
}

impl Warm for Instance {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        self.tuple.warm(steps);
        if let (Memory::Operands(lists), 0) = (&self.memory, steps) {
            prefetch(&lists[..]);
        }
    }
}

impl Automaton {
    pub fn instances(&self) -> usize {
        self.instances.len() - self.free.len()
    }

    /// The most instances that it has had at once.
    pub fn most_instances(&self) -> usize {
        self.instances.len()
    }

    /// Describes an automaton that holds no event and no timer. Two with one description behave alike.
    pub fn shape(&self) -> Vec<u64> {
        let mut live: Vec<&Instance> = self.instances.iter().filter(|instance| instance.serial != 0).collect();
        live.sort_by_key(|instance| instance.serial);
        let mut shape = Vec::new();
        for instance in &live {
            let parent = self.instances.get(instance.parent as usize).map_or(0, |parent| parent.serial);
            shape.extend([u64::from(instance.node), live.partition_point(|other| other.serial < parent) as u64]);
            match &instance.memory {
                Memory::Collected(count, _) => shape.push(*count),
                Memory::Operands(lists) => shape.extend(lists.iter().map(|list| list.len() as u64)),
                _ => {}
            }
        }
        shape
    }
}

/// A number as a word that sorts as the number does.
fn ordinal(value: &Value) -> Option<u64> {
    let bits = (value.as_double()? + 0.0).to_bits();
    Some(if bits >> 63 == 0 { bits | 1 << 63 } else { !bits })
}

/// The hash of a key, unless it has a null and so equals nothing.
fn key_hash<'e>(env: &Env<'_>, parts: impl ExactSizeIterator<Item = &'e Expr>) -> Option<u64> {
    if parts.len() == 0 {
        return Some(0);
    }
    let (key, has_null) = env.key(parts);
    (!has_null).then(|| stable_hash(key))
}

impl<'a> Run<'a, '_> {
    fn at(&mut self, id: u32) -> &mut Instance {
        &mut self.automaton.instances[id as usize]
    }

    fn is_alive(&self, id: u32, serial: u64) -> bool {
        self.automaton.instances[id as usize].serial == serial
    }

    fn node(&self, id: u32) -> &'a PatternNode {
        &self.nodes[self.automaton.instances[id as usize].node as usize]
    }

    fn children(&self, id: u32) -> impl Iterator<Item = u32> + use<'_> {
        let instances = &self.automaton.instances;
        let next = |&child: &u32| Some(instances[child as usize].siblings[1]).filter(|&next| next != NONE);
        std::iter::successors(Some(instances[id as usize].first_child).filter(|&first| first != NONE), next)
    }

    pub fn start_pattern(&mut self) {
        self.start(0, NONE, Tuple::new());
    }

    /// Offers an event to the instances that were waiting for it, oldest first. `passes` tests it against a tap.
    pub fn offer(&mut self, passes: impl Fn(usize) -> bool, row: impl Fn() -> Row) {
        let mut candidates: Few<(u64, u32), 4> = Few::new();
        for (node, PatternNode { operator, .. }) in self.nodes.iter().enumerate() {
            if let Operator::Event(filter) = operator
                && passes(filter.tap)
                && let Some((first, last)) = self.reach(node as u32, filter, &row)
            {
                self.automaton.waiting.for_each_in(first..=last, |wait, id| candidates.push((wait.3, id)));
            }
        }
        candidates.sort_unstable();
        for (serial, id) in candidates {
            let Operator::Event(filter) = &self.node(id).operator else { continue };
            let holds = |tuple: &Tuple| {
                filter.condition.is_none()
                    || self.facts.of(tuple).with(&[(filter.own_tag, row())]).holds(&filter.condition)
            };
            if self.is_alive(id, serial) && holds(&self.automaton.instances[id as usize].tuple) {
                let mut tuple = std::mem::take(&mut self.at(id).tuple);
                tuple.extend(filter.tag.map(|tag| (tag, row())));
                self.matched(id, tuple, true);
            }
        }
    }

    /// The part of the index in which an event's candidates wait.
    fn reach(&self, node: u32, filter: &EventFilter, row: &impl Fn() -> Row) -> Option<(Wait, Wait)> {
        let own = (!filter.keys.is_empty() || filter.range.is_some()).then(|| (filter.own_tag, row()));
        let env = self.facts.of(own.as_slice());
        let hash = key_hash(&env, filter.keys.iter().map(|key| &key.0))?;
        let (least, greatest) = match &filter.range {
            None => (0, u64::MAX),
            Some((value, Comparison::Less | Comparison::LessOrEqual, _)) => (ordinal(&env.value(value))?, u64::MAX),
            Some((value, ..)) => (0, ordinal(&env.value(value))?),
        };
        Some(((node, hash, least, 0), (node, hash, greatest, u64::MAX)))
    }

    pub fn wake(&mut self, serial: u64, id: u32) {
        if !self.is_alive(id, serial) {
            return;
        }
        if let Operator::Within(..) = self.node(id).operator {
            self.failed(id);
        } else {
            let tuple = std::mem::take(&mut self.at(id).tuple);
            self.matched(id, tuple, true);
        }
    }

    fn start(&mut self, node: usize, parent: u32, tuple: Tuple) {
        let PatternNode { operator, children, .. } = &self.nodes[node];
        let would_spin = matches!(operator, Operator::Interval(_)) && self.starts_again_at_once(parent);
        let automaton = &mut *self.automaton;
        automaton.serial += 1;
        let (serial, id) = (automaton.serial, automaton.free.pop().unwrap_or(automaton.instances.len() as u32));
        let next = automaton
            .instances
            .get_mut(parent as usize)
            .map_or(NONE, |parent| std::mem::replace(&mut parent.first_child, id));
        automaton.instances.get_mut(next as usize).into_iter().for_each(|next| next.siblings[0] = id);

        let env = self.facts.of(&tuple);
        let mut set_timer = |due: Option<Micros>| {
            due.map_or(Memory::None, |due| Memory::Timer(self.alarms.set(due, Wake::Pattern(serial, id)), 0))
        };
        let after = |period: &Expr| match env.value(period).as_double() {
            Some(micros) if would_spin && micros < 0.5 => {
                self.facts.settle(Err("a timer that repeats must have a period above zero".into())).as_int()
            }
            Some(micros) => Some(self.facts.now.saturating_add(micros.round() as Micros)),
            None => self.facts.settle(Err("a timer's period is null".into())).as_int(),
        };
        let memory = match operator {
            Operator::Event(filter) => {
                let bound = filter.range.as_ref().map_or(Some(0), |range| ordinal(&env.value(&range.2)));
                key_hash(&env, filter.keys.iter().map(|key| &key.1)).zip(bound).map_or(Memory::None, |(hash, bound)| {
                    automaton.waiting.insert((node as u32, hash, bound, serial), id);
                    Memory::Waiting(hash, bound)
                })
            }
            Operator::Interval(period) | Operator::Within(period, _) => set_timer(after(period)),
            Operator::At(cron) => set_timer(cron.next_after(self.facts.now)),
            Operator::Repeat(..) => Memory::Collected(0, Vec::new()),
            Operator::And => Memory::Operands(vec![Few::new(); children.len()]),
            Operator::EveryDistinct(..) => Memory::Seen(Box::default()),
            _ => Memory::None,
        };
        let instance = Instance {
            node: node as u32,
            serial,
            parent,
            first_child: NONE,
            siblings: [NONE, next],
            tuple,
            memory,
            is_restarting: false,
        };
        match automaton.instances.get_mut(id as usize) {
            Some(place) => *place = instance,
            None => automaton.instances.push(instance),
        }

        match operator {
            Operator::Every | Operator::EveryDistinct(..) => self.restart(id),
            Operator::FollowedBy => self.start_child(id, 0),
            Operator::Repeat(..) => {
                // The terminator is the older, so an event that fits both ends the repeat.
                (1..children.len()).for_each(|position| self.start_child(id, position));
                if self.is_alive(id, serial) {
                    self.restart(id);
                }
            }
            _ => {
                // Where a negation is started last, the other operands are there when its match comes at once.
                for negations in [false, true] {
                    for (position, &child) in children.iter().enumerate() {
                        if matches!(self.nodes[child].operator, Operator::Not) == negations && self.is_alive(id, serial)
                        {
                            self.start_child(id, position);
                        }
                    }
                }
                if matches!(operator, Operator::Not) && self.is_alive(id, serial) {
                    let tuple = self.at(id).tuple.clone();
                    self.matched(id, tuple, false);
                }
            }
        }
    }

    /// Whether a match of a new child of `parent` would start that child again, with no event in between.
    fn starts_again_at_once(&self, parent: u32) -> bool {
        let instance = |id: u32| self.automaton.instances.get(id as usize);
        std::iter::successors(instance(parent), |child| instance(child.parent))
            .map(|ancestor| (&self.nodes[ancestor.node as usize].operator, ancestor.is_restarting))
            .take_while(|(operator, _)| !matches!(operator, Operator::FollowedBy))
            .any(|(operator, is_restarting)| is_restarting && !matches!(operator, Operator::Repeat(_, Some(_))))
    }

    fn start_child(&mut self, id: u32, position: usize) {
        let tuple = self.at(id).tuple.clone();
        self.start(self.node(id).children[position], id, tuple);
    }

    /// Starts the first operand anew.
    fn restart(&mut self, id: u32) {
        let serial = self.at(id).serial;
        self.at(id).is_restarting = true;
        self.start_child(id, 0);
        if self.is_alive(id, serial) {
            self.at(id).is_restarting = false;
        }
    }

    /// Ends an instance and all below it, without a word to its parent.
    fn stop(&mut self, id: u32) {
        while let Some(child) = Some(self.at(id).first_child).filter(|&child| child != NONE) {
            self.stop(child);
        }
        let instance = self.at(id);
        let (node, serial, parent, [previous, next]) =
            (instance.node, std::mem::take(&mut instance.serial), instance.parent, instance.siblings);
        instance.tuple = Tuple::new();
        match std::mem::replace(&mut instance.memory, Memory::None) {
            Memory::Waiting(hash, bound) => self.automaton.waiting.remove((node, hash, bound, serial)),
            Memory::Timer(alarm, _) => self.alarms.cancel(alarm, Wake::Pattern(serial, id)),
            _ => {}
        }
        match (previous, parent) {
            (NONE, NONE) => {}
            (NONE, _) => self.at(parent).first_child = next,
            _ => self.at(previous).siblings[1] = next,
        }
        if next != NONE {
            self.at(next).siblings[0] = previous;
        }
        self.automaton.free.push(id);
    }

    /// The instance can no longer match.
    fn failed(&mut self, child: u32) {
        let id = self.at(child).parent;
        self.stop(child);
        if id == NONE {
            return;
        }
        match self.node(id).operator {
            Operator::Every | Operator::EveryDistinct(..) if self.at(id).is_restarting => {}
            Operator::Every | Operator::EveryDistinct(..) => self.restart(id),
            Operator::Not => {}
            Operator::Or | Operator::FollowedBy if self.at(id).first_child != NONE => {}
            _ => self.failed(id),
        }
    }

    /// The instance has a match. If `is_final`, it will have no other.
    fn matched(&mut self, child: u32, tuple: Tuple, is_final: bool) {
        let (id, position) = (self.at(child).parent, self.node(child).position);
        if id == NONE {
            self.matches.push(tuple);
            return if is_final {
                self.stop(child)
            };
        }
        let node = self.node(id);
        let is_every = matches!(node.operator, Operator::Every | Operator::EveryDistinct(..));
        // An `every` whose operand matches without waiting would never stop starting it.
        let is_instant = is_every && self.at(id).is_restarting;
        if is_final || is_instant {
            self.stop(child);
        }
        match &node.operator {
            _ if is_instant => {}
            Operator::Every | Operator::EveryDistinct(..) => {
                let is_new = self.is_distinct(id, &tuple);
                self.restart(id);
                if is_new {
                    self.matched(id, tuple, false);
                }
            }
            Operator::Not => self.failed(id),
            Operator::Or => self.matched(id, tuple, is_final),
            Operator::FollowedBy => match node.children.get(position + 1) {
                Some(&next) => self.start(next, id, tuple),
                None => {
                    let is_final = self.at(id).first_child == NONE;
                    self.matched(id, tuple, is_final);
                }
            },
            Operator::Within(_, most) => {
                let passed = if let Memory::Timer(_, passed) = &mut self.at(id).memory {
                    std::mem::replace(passed, *passed + 1)
                } else {
                    0
                };
                if most.is_some_and(|most| passed >= most) {
                    self.failed(id)
                } else {
                    self.matched(id, tuple, is_final)
                }
            }
            Operator::While(condition) => match self.facts.of(&tuple).value(condition) {
                Value::Boolean(true) => self.matched(id, tuple, is_final),
                Value::Null if !is_final => {}
                _ => self.failed(id),
            },
            Operator::And => self.operand_matched(id, position, tuple),
            Operator::Repeat(least, most) => self.repeat_matched(id, (*least, *most), (position, is_final), tuple),
            Operator::Event(_) | Operator::Interval(_) | Operator::At(_) => unreachable!("these have no operands"),
        }
    }

    fn is_distinct(&mut self, id: u32, tuple: &Tuple) -> bool {
        let (Operator::EveryDistinct(parts, period), facts) = (&self.node(id).operator, self.facts) else {
            return true;
        };
        let Memory::Seen(seen) = &mut self.at(id).memory else { return true };
        while let Some((_, key)) = seen.by_age.pop_front_if(|oldest| oldest.0 <= facts.now) {
            seen.keys.remove(&key);
        }
        let key = facts.of(tuple).key(parts).0;
        let is_new = seen.keys.insert(key.clone());
        seen.by_age.extend(period.filter(|_| is_new).map(|period| (facts.now + period, key)));
        is_new
    }

    /// Pairs a match of one operand of `and` with every match of the others.
    fn operand_matched(&mut self, id: u32, position: usize, tuple: Tuple) {
        let is_negation = |child: u32| matches!(self.node(child).operator, Operator::Not);
        let running: Few<usize, 4> =
            self.children(id).filter(|&child| !is_negation(child)).map(|child| self.node(child).position).collect();
        let (operands, Instance { serial, tuple: before, memory, .. }) = (self.node(id).children.len(), self.at(id));
        let (Memory::Operands(lists), serial) = (memory, *serial) else { return };
        let mut combinations: Few<Tuple, 1> = Few::from_iter([tuple.clone()]);
        for list in (0..operands).filter(|&other| other != position).map(|other| &lists[other]) {
            combinations = combinations
                .iter()
                .flat_map(|so_far| list.iter().map(move |more| so_far.iter().chain(more).cloned().collect()))
                .collect();
        }
        if combinations.is_empty() || running.iter().any(|&other| other != position) || lists[position].is_empty() {
            lists[position].push(tuple[before.len()..].iter().cloned().collect());
        }
        let count = combinations.len();
        for (at, combination) in combinations.into_iter().enumerate() {
            if self.is_alive(id, serial) {
                self.matched(id, combination, running.is_empty() && at + 1 == count);
            }
        }
    }

    fn repeat_matched(
        &mut self,
        id: u32,
        (least, most): (u64, Option<u64>),
        (position, is_final): (usize, bool),
        tuple: Tuple,
    ) {
        let Instance { tuple: before, memory: Memory::Collected(count, events), is_restarting, .. } = self.at(id)
        else {
            return;
        };
        let added = tuple[before.len()..].iter().cloned();
        if position == 1 {
            let (has_enough, all) = (*count >= least, before.iter().chain(&*events).cloned().chain(added).collect());
            return if has_enough { self.matched(id, all, true) } else { self.failed(id) };
        }
        events.extend(added);
        // With no upper bound, counting on past the lower one would only make states differ.
        *count = (*count + 1).min(most.unwrap_or(least));
        if Some(*count) != most {
            if is_final && !*is_restarting {
                self.restart(id);
            }
        } else if most == Some(least) {
            let all = before.iter().chain(&*events).cloned().collect();
            self.matched(id, all, true);
        } else {
            let operand = self.children(id).find(|&child| self.node(child).position == 0);
            operand.into_iter().for_each(|operand| self.stop(operand));
        }
    }
}
