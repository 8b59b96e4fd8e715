//! The stored form of a pattern's instances, and their size. The arena, the index and the timers follow from them.

use epl_compiler::plan::reactor::Source;
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::super::revival::*;
use super::{Alarms, Automaton, Facts, Instance, Memory, NONE, Operator, Seen, Wait, Wake, key_hash, ordinal};
use crate::data::size::{Size, of_all};

/// Oldest first, so each comes after its parent.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::kernel::reactor) struct SavedAutomaton(Vec<SavedInstance>);

#[derive(Clone, Serialize, Deserialize)]
struct SavedInstance {
    /// The operator, counting from the root in the order of the pattern's text.
    node: u32,
    parent: Option<u32>,
    tuple: SavedTuple,
    memory: SavedMemory,
}

#[derive(Clone, Serialize, Deserialize)]
enum SavedMemory {
    None,
    /// When it is due, and how many matches have passed.
    Timer(Micros, u64),
    /// How many matches a repeat has, and their events.
    Collected(u64, SavedTuple),
    /// The events of each match of each operand of `and`.
    Operands(Vec<Vec<SavedTuple>>),
    /// The keys of `every-distinct`, oldest first, each with when it is forgotten.
    Seen(Vec<(SavedKey, Option<Micros>)>),
}

impl Automaton {
    pub fn save(&self) -> SavedAutomaton {
        let mut live: Vec<&Instance> = self.instances.iter().filter(|instance| instance.serial != 0).collect();
        live.sort_unstable_by_key(|instance| instance.serial);
        let position = |instance: &Instance| live.partition_point(|other| other.serial < instance.serial) as u32;
        let instance = |instance: &&Instance| SavedInstance {
            node: instance.node,
            parent: self.instances.get(instance.parent as usize).map(position),
            tuple: save_tuple(&instance.tuple),
            memory: match &instance.memory {
                Memory::None | Memory::Waiting(..) => SavedMemory::None,
                Memory::Timer(alarm, passed) => SavedMemory::Timer(alarm.due, *passed),
                Memory::Collected(count, events) => SavedMemory::Collected(*count, save_tuple(events)),
                Memory::Operands(lists) => SavedMemory::Operands(
                    lists.iter().map(|list| list.iter().map(|tuple| save_tuple(tuple)).collect()).collect(),
                ),
                Memory::Seen(seen) if seen.by_age.is_empty() => {
                    SavedMemory::Seen(save_map(seen.keys.iter().map(|key| (key, ())), |()| None))
                }
                Memory::Seen(seen) => {
                    SavedMemory::Seen(seen.by_age.iter().map(|(until, key)| (save_key(key), Some(*until))).collect())
                }
            },
        };
        SavedAutomaton(live.iter().map(instance).collect())
    }

    /// Sets its timers too.
    pub fn restore(
        saved: SavedAutomaton,
        revival: &Revival<'_>,
        facts: &Facts<'_>,
        alarms: &mut Alarms<'_>,
    ) -> Option<Self> {
        let Source::Pattern(nodes) = &revival.plan.source else { return None };
        let mut automaton = Self { serial: saved.0.len() as u64, ..Self::default() };
        automaton.instances.reserve_exact(saved.0.len());
        for (id, SavedInstance { node, parent, tuple, memory }) in (0..).zip(saved.0) {
            let (serial, tuple) = (u64::from(id) + 1, revival.tuple(tuple));
            let memory = match (memory, &nodes.get(node as usize)?.operator) {
                (SavedMemory::None, Operator::Event(filter)) => {
                    let env = facts.of(&tuple);
                    let bound = filter.range.as_ref().map_or(Some(0), |range| ordinal(&env.value(&range.2)));
                    let wait = key_hash(&env, filter.keys.iter().map(|key| &key.1)).zip(bound);
                    wait.into_iter()
                        .for_each(|(hash, bound)| automaton.waiting.insert((node, hash, bound, serial), id));
                    wait.map_or(Memory::None, |(hash, bound)| Memory::Waiting(hash, bound))
                }
                (SavedMemory::None, _) => Memory::None,
                (SavedMemory::Timer(due, passed), _) => {
                    Memory::Timer(alarms.set(due, Wake::Pattern(serial, id)), passed)
                }
                (SavedMemory::Collected(count, events), _) => Memory::Collected(count, revival.tuple(events).to_vec()),
                (SavedMemory::Operands(lists), _) => Memory::Operands(
                    lists.into_iter().map(|list| list.into_iter().map(|one| revival.tuple(one)).collect()).collect(),
                ),
                (SavedMemory::Seen(keys), _) => Memory::Seen(Box::new(Seen {
                    keys: keys.iter().map(|key| restore_key(&key.0)).collect(),
                    by_age: keys.iter().filter_map(|(key, until)| Some(((*until)?, restore_key(key)))).collect(),
                })),
            };
            let next = match parent {
                Some(parent) => std::mem::replace(&mut automaton.instances.get_mut(parent as usize)?.first_child, id),
                None => NONE,
            };
            automaton.instances.get_mut(next as usize).into_iter().for_each(|next| next.siblings[0] = id);
            let (parent, siblings) = (parent.unwrap_or(NONE), [NONE, next]);
            let instance =
                Instance { node, serial, parent, first_child: NONE, siblings, tuple, memory, is_restarting: false };
            automaton.instances.push(instance);
        }
        Some(automaton)
    }
}

impl Size for Instance {
    fn heap(&self, sample: usize) -> usize {
        let memory = match &self.memory {
            Memory::None | Memory::Waiting(..) | Memory::Timer(..) => 0,
            Memory::Collected(_, events) => of_all(events.len(), sample, events.iter().map(|event| &event.1)),
            Memory::Operands(lists) => lists.iter().map(|list| list[..].heap(sample)).sum(),
            Memory::Seen(seen) => of_all(2 * seen.keys.len() + seen.by_age.len(), sample, &seen.keys),
        };
        self.tuple.heap(sample) + memory
    }
}

impl Size for Automaton {
    fn heap(&self, sample: usize) -> usize {
        // The first few instances are the roots, which are unlike the others, and which may hold the most.
        let (roots, others) = self.instances.split_at(self.instances.len().min(8));
        roots.heap(sample.max(roots.len())) + others.heap(sample) + 2 * size_of::<Wait>() * self.waiting.len()
    }
}
