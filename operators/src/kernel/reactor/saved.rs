//! Saves and restores a reactor: its partitions and timers, by key and by statement. Also tells its size.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::few::Few;
use epl_compiler::Value;
use epl_compiler::plan::reactor::{Source, Statement};
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::alarms::{Alarms, Wake};
use super::automaton::{Automaton, Run, SavedAutomaton};
use super::flat::States;
use super::partitions::{OWN, Partitions};
use super::revival::{Revival, SavedKey, restore_key, save_key};
use super::statement::{SavedState, State};
use super::timers::{Timer, Timers};
use super::tuple::Facts;
use super::{Inner, Reactor};
use crate::data::key::Keys;
use crate::data::size::{Size, extrapolate};
use crate::data::{Column, gather};
use crate::kernel::BEGINNING;
use crate::snapshot::{Loader, Origin, Part, Saver};

/// The most partitions or timers in one record, so that their stored form is never all in memory at once.
const BLOCK: usize = 4096;

/// Some partitions of one scope.
#[derive(Serialize, Deserialize)]
struct SavedPartitions {
    count: usize,
    /// The values of each partition's key, one partition after another. Likewise for its registers.
    keys: Vec<Value>,
    registers: Vec<Value>,
    statements: Vec<SavedStatement>,
}

#[derive(Serialize, Deserialize)]
struct SavedStatement {
    /// Its position in the node.
    holder: usize,
    /// States of its pattern that hold no event and no timer, and that many partitions may be in.
    shapes: Vec<SavedAutomaton>,
    /// For each partition, 0 or else the number of its shape from 1. It is empty if there are no shapes.
    shape_of: Vec<u32>,
    /// The partitions that have any other state, in order.
    states: Vec<(u32, SavedState)>,
}

/// A timer that is not a pattern's. Those are saved with their instances.
#[derive(Serialize, Deserialize)]
struct SavedTimer {
    time: Micros,
    holder: usize,
    key: Vec<Value>,
    wake: SavedWake,
}

#[derive(Serialize, Deserialize)]
enum SavedWake {
    Window(usize, SavedKey),
    Interval(SavedKey),
    Output,
}

/// What restoring one statement in one partition reads and sets.
fn with_facts<T>(
    (index, plan): (usize, &Statement),
    (slot, key): (u32, &[Value]),
    timers: &mut Timers,
    action: impl FnOnce(&Facts<'_>, &mut Alarms<'_>) -> T,
) -> T {
    let facts = Facts {
        plan,
        now: BEGINNING,
        event: None,
        key,
        event_key: &[],
        registers: &[],
        subselects: &[],
        failures: &RefCell::default(),
    };
    action(&facts, &mut Alarms { timers, now: BEGINNING, statement: index as u32, slot })
}

/// Makes the start of the pattern state 0 of its table, as the first partition to begin would have.
fn open_table(table: &mut Option<States>, statement: (usize, &Statement), timers: &mut Timers) {
    let (Some(states), Source::Pattern(nodes)) = (table.as_mut(), &statement.1.source) else { return };
    if states.all().is_empty() {
        let mut automaton = Automaton::default();
        let has_matches = with_facts(statement, (0, &[]), timers, |facts, alarms| {
            let mut run = Run { automaton: &mut automaton, nodes, facts, alarms, matches: Few::new() };
            run.start_pattern();
            !run.matches.is_empty()
        });
        if has_matches || states.number(&automaton).is_none() {
            *table = None;
        }
    }
}

/// Begins the partitions with these keys, and gives their slots.
fn begin_all(partitions: &mut Partitions, keys: &[&[Value]]) -> Vec<u32> {
    let column = |part: usize| Column::from_values(epl_compiler::Type::Any, keys.iter().map(|key| key[part].clone()));
    let columns: Vec<Column> = (0..keys.first().map_or(0, |key| key.len())).map(column).collect();
    let slots = partitions.slots(&Keys::new(&columns.iter().collect::<Vec<_>>(), keys.len()));
    for (&slot, key) in slots.iter().zip(keys) {
        if !partitions.has_begun(slot) {
            partitions.begin(slot, key.iter().cloned());
        }
    }
    slots
}

/// Cuts `values` into `count` rows.
fn rows(values: &[Value], count: usize) -> impl ExactSizeIterator<Item = &[Value]> + Clone {
    let width = values.len() / count.max(1);
    (0..count).map(move |row| &values[row * width..][..width])
}

impl Reactor {
    /// The statements of a scope, each with its position in the node. Their order is that of their cells.
    fn members(&self, scope: usize) -> Vec<usize> {
        (0..self.plan.statements.len()).filter(|&index| self.plan.statements[index].scope == scope).collect()
    }

    pub(super) fn save_state(&self, saver: &mut Saver<'_>) {
        for (scope, partitions) in self.dispatcher.scopes.iter().enumerate() {
            let (members, slots) = (self.members(scope), partitions.begun().collect::<Vec<_>>());
            for slots in slots.chunks(BLOCK) {
                let statement = |(position, &holder): (usize, &usize)| self.save_statement(holder, position, slots);
                let mut saved = SavedPartitions {
                    count: slots.len(),
                    keys: Vec::new(),
                    registers: Vec::new(),
                    statements: members.iter().enumerate().map(statement).collect(),
                };
                for &slot in slots {
                    saved.keys.extend_from_slice(partitions.key(slot));
                    saved.registers.extend_from_slice(partitions.registers(slot));
                }
                saver.put(Part::Partitions(scope), None, &saved);
            }
        }
        let mut blocks: BTreeMap<usize, Vec<SavedTimer>> = BTreeMap::new();
        for Timer { time, statement, slot, wake } in self.dispatcher.timers.sorted() {
            let wake = match wake {
                Wake::Start | Wake::Pattern(..) => continue,
                Wake::Window(view, key) => SavedWake::Window(*view, save_key(key)),
                Wake::Interval(key) => SavedWake::Interval(save_key(key)),
                Wake::Output => SavedWake::Output,
            };
            let (holder, scope) = (*statement as usize, self.plan.statements[*statement as usize].scope);
            let block = blocks.entry(scope).or_default();
            block.push(SavedTimer {
                time: *time,
                holder,
                key: self.dispatcher.scopes[scope].key(*slot).to_vec(),
                wake,
            });
            if block.len() == BLOCK {
                saver.put(Part::Timers(scope), None, &std::mem::take(block));
            }
        }
        blocks.into_iter().for_each(|(scope, block)| saver.put(Part::Timers(scope), None, &block));
    }

    fn save_statement(&self, holder: usize, position: usize, slots: &[u32]) -> SavedStatement {
        let partitions = &self.dispatcher.scopes[self.plan.statements[holder].scope];
        let cells = slots.iter().map(|&slot| partitions.cell(slot, position));
        let states = (0..).zip(cells.clone()).filter_map(|(at, cell)| Some((at, partitions.state(cell)?.save())));
        let mut saved = SavedStatement { holder, shapes: Vec::new(), shape_of: Vec::new(), states: states.collect() };
        if let Some(table) = &self.dispatcher.statements[holder].table {
            let mut numbers = vec![0; table.all().len()];
            let number = |cell: usize| {
                let Some(number) = numbers.get_mut(partitions.flat[cell] as usize) else { return 0 };
                if *number == 0 {
                    saved.shapes.push(table.automaton(partitions.flat[cell]).save());
                    *number = saved.shapes.len() as u32;
                }
                *number
            };
            saved.shape_of = cells.map(number).collect();
        }
        saved
    }

    pub(super) fn restore_state(&mut self, loader: &Loader<'_>) -> Option<()> {
        for scope in 0..self.plan.scopes.len() {
            let members = self.members(scope);
            self.began[scope] = loader.began(members[0]);
            for origin in loader.origins(None) {
                // The statements of this scope that the origin had, by their positions there.
                let saved_as = |(position, &index): (usize, &usize)| Some((origin.holders[index]?, (position, index)));
                let kept: BTreeMap<usize, (usize, usize)> = members.iter().enumerate().filter_map(saved_as).collect();
                for (saved_scope, registers) in origin.registers[scope].iter().enumerate().filter(|_| !kept.is_empty())
                {
                    for saved in loader.bodies::<SavedPartitions>(origin, Part::Partitions(saved_scope)) {
                        let saved = saved?;
                        if !saved.statements.iter().any(|statement| kept.contains_key(&statement.holder)) {
                            break;
                        }
                        self.restore_partitions((scope, registers), saved, &kept, (loader, origin))?;
                    }
                    for timers in loader.bodies::<Vec<SavedTimer>>(origin, Part::Timers(saved_scope)) {
                        self.restore_timers(scope, timers?, &kept, loader);
                    }
                }
            }
        }
        // A scope that began later than the run must look at the time of each event.
        let audiences = self.audiences.iter_mut().flatten();
        audiences.for_each(|audience| audience.can_coast &= self.began[audience.scope].is_none());
        Some(())
    }

    fn restore_partitions(
        &mut self,
        (scope, registers): (usize, &[Option<usize>]),
        saved: SavedPartitions,
        kept: &BTreeMap<usize, (usize, usize)>,
        (loader, origin): (&Loader<'_>, &Origin),
    ) -> Option<()> {
        let (dispatcher, keys) = (&mut self.dispatcher, rows(&saved.keys, saved.count));
        let (partitions, own) = (&mut dispatcher.scopes[scope], loader.own_keys(keys.clone()));
        let keys = gather(&keys.collect::<Vec<_>>(), &own);
        let slots = begin_all(partitions, &keys);
        for (values, &slot) in gather(&rows(&saved.registers, saved.count).collect::<Vec<_>>(), &own).iter().zip(&slots)
        {
            for (register, at) in registers.iter().enumerate().filter_map(|(register, at)| Some((register, (*at)?))) {
                partitions.set_register(slot, register, values.get(at)?.clone());
            }
        }
        for SavedStatement { holder, shapes, shape_of, states } in saved.statements {
            let Some(&(position, index)) = kept.get(&holder) else { continue };
            let (statement, timers) = ((index, &self.plan.statements[index]), &mut dispatcher.timers);
            let revival = &Revival::new(statement.1, origin);
            for (at, state) in states {
                let Ok(at) = own.binary_search(&at) else { continue };
                let restore =
                    |facts: &Facts<'_>, alarms: &mut Alarms<'_>| State::restore(state, revival, facts, alarms);
                let state = with_facts(statement, (slots[at], keys[at]), timers, restore)?;
                *partitions.state_mut(partitions.cell(slots[at], position)) = Some(Box::new(state));
            }
            let table = &mut dispatcher.statements[index].table;
            open_table(table, statement, timers);
            let shape = |saved| {
                let automaton = with_facts(statement, (0, &[]), timers, |facts, alarms| {
                    Automaton::restore(saved, revival, facts, alarms)
                })?;
                Some((table.as_mut().and_then(|table| table.number(&automaton)), automaton))
            };
            let shapes = shapes.into_iter().map(shape).collect::<Option<Vec<_>>>()?;
            for (&at, &slot) in own.iter().zip(&slots) {
                let Some(shape) = shape_of.get(at as usize).and_then(|number| number.checked_sub(1)) else { continue };
                let (cell, (number, automaton)) = (partitions.cell(slot, position), shapes.get(shape as usize)?);
                partitions.flat[cell] = number.unwrap_or(OWN);
                if number.is_none() {
                    let state = partitions.state_mut(cell).get_or_insert_with(|| Box::new(State::new(statement.1)));
                    state.adopt(automaton.clone());
                }
            }
        }
        Some(())
    }

    fn restore_timers(
        &mut self,
        scope: usize,
        saved: Vec<SavedTimer>,
        kept: &BTreeMap<usize, (usize, usize)>,
        loader: &Loader<'_>,
    ) {
        for at in loader.own_keys(saved.iter().map(|timer| &timer.key[..])) {
            let SavedTimer { time, holder, key, wake } = &saved[at as usize];
            let Some(&(_, index)) = kept.get(holder) else { continue };
            let wake = match wake {
                SavedWake::Window(view, key) => Wake::Window(*view, restore_key(key)),
                SavedWake::Interval(key) => Wake::Interval(restore_key(key)),
                SavedWake::Output => Wake::Output,
            };
            let slot = self.dispatcher.scopes[scope].slot(key);
            let (statement, timers) = ((index, &self.plan.statements[index]), &mut self.dispatcher.timers);
            with_facts(statement, (slot, key), timers, |_, alarms| alarms.set(*time, wake));
        }
    }

    /// The bytes that each statement holds. What a partition has for all is shared out among them.
    pub(super) fn sizes(&self, sample: usize) -> Vec<usize> {
        /// A partition's room in the dictionary.
        const KEY: usize = 40;
        let mut sizes = vec![0; self.plan.statements.len()];
        for (scope, partitions) in self.dispatcher.scopes.iter().enumerate() {
            let (members, live) = (self.members(scope), partitions.live());
            // One that is far larger than the others is most likely one that has just had an event.
            let (most, (recent_scope, recent)) = (sample.saturating_mul(8), self.dispatcher.recent);
            let recent = Some(recent).filter(|&slot| recent_scope == scope && live > 0 && partitions.has_begun(slot));
            let slots: Vec<u32> = partitions.begun().filter(|&slot| Some(slot) != recent).take(most).collect();
            for (position, &index) in members.iter().enumerate() {
                let size = |&slot: &u32| {
                    let shared = KEY + partitions.key(slot).heap(sample) + partitions.registers(slot).heap(sample);
                    let state = partitions.state(partitions.cell(slot, position));
                    shared / members.len()
                        + size_of::<u32>()
                        + state.map_or(0, |state| size_of::<State>() + state.heap(sample))
                };
                let others = extrapolate(live - usize::from(recent.is_some()), most, slots.iter().map(size));
                sizes[index] = others + recent.as_ref().map_or(0, size);
            }
        }
        sizes
    }
}

impl Size for Reactor {
    fn heap(&self, sample: usize) -> usize {
        let (timers, delivery) = (&self.dispatcher.timers, &self.dispatcher.delivery);
        let outputs = delivery.outputs.iter().map(|rows| rows.heap(sample));
        let inner = delivery
            .inner
            .iter()
            .map(|inner| size_of::<Inner>() + size_of_val(inner.0.place.get().tail) + inner.0.row.heap(sample));
        self.sizes(sample).into_iter().chain(outputs).sum::<usize>()
            + timers.bytes()
            + extrapolate(delivery.inner.len(), sample, inner)
    }
}
