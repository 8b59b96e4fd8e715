//! The partitions of one scope. Each kind of state is one array, so that an event touches few cache lines.

use std::borrow::Borrow;

use epl_compiler::Value;
use epl_compiler::plan::reactor::Scope;

use super::statement::State;
use super::warm::{self, Warm};
use crate::data::key::{self, Dictionary, Keys};
use crate::data::{prefetch, prefetch_at};

/// In place of a state of a pattern's table: the partition has not begun.
const VACANT: u32 = u32::MAX;
/// Likewise: all the statement's state is in its [`State`].
pub(super) const OWN: u32 = u32::MAX - 1;

pub(super) struct Partitions {
    dictionary: Dictionary,
    /// How many of each kind of state one partition has.
    statements: usize,
    key_width: usize,
    register_count: usize,
    keys: Vec<Value>,
    registers: Vec<Value>,
    pub flat: Vec<u32>,
    /// `None` where it is as good as new. It ends at the last cell that has had one, since most tables never do.
    states: Vec<Option<Box<State>>>,
    live: usize,
    /// The slots that have been given out since the vacant ones were last taken back.
    interned: usize,
}

impl Partitions {
    pub fn new(scope: &Scope, statements: usize) -> Self {
        Self {
            dictionary: Dictionary::default(),
            statements,
            key_width: scope.keys.first().map_or(0, |key| key.values.len()),
            register_count: scope.registers.len(),
            keys: Vec::new(),
            registers: Vec::new(),
            flat: Vec::new(),
            states: Vec::new(),
            live: 0,
            interned: 0,
        }
    }

    /// The slot of each key. A partition does not begin by getting one.
    pub fn slots(&mut self, keys: &Keys<'_>) -> Vec<u32> {
        let mut slots = Vec::new();
        self.dictionary.intern(keys, 0..keys.len(), &mut slots);
        self.make_room(keys.len());
        slots
    }

    pub fn slot(&mut self, key: impl IntoIterator<Item = impl Borrow<Value>>) -> u32 {
        let slot = self.dictionary.intern_one(&key::of_values(key));
        self.make_room(1);
        slot
    }

    #[inline]
    fn make_room(&mut self, interned: usize) {
        let count = self.dictionary.slots();
        if self.flat.len() < count * self.statements {
            self.keys.resize(count * self.key_width, Value::Null);
            self.registers.resize(count * self.register_count, Value::Null);
            self.flat.resize(count * self.statements, VACANT);
        }
        self.interned += interned;
    }

    /// Where the state of the scope's statement number `position` is, in `flat` and `states`.
    #[inline]
    pub fn cell(&self, slot: u32, position: usize) -> usize {
        slot as usize * self.statements + position
    }

    #[inline]
    pub fn has_begun(&self, slot: u32) -> bool {
        self.flat[self.cell(slot, 0)] != VACANT
    }

    /// How many have begun and not ended.
    pub fn live(&self) -> usize {
        self.live
    }

    pub fn begun(&self) -> impl Iterator<Item = u32> {
        (0..self.dictionary.slots() as u32).filter(|&slot| self.has_begun(slot))
    }

    pub fn begin(&mut self, slot: u32, key: impl IntoIterator<Item = Value>) {
        self.keys[slot as usize * self.key_width..].iter_mut().zip(key).for_each(|(place, part)| *place = part);
        self.flat[slot as usize * self.statements..][..self.statements].fill(OWN);
        self.live += 1;
    }

    /// Ends a partition that has no state left.
    pub fn end(&mut self, slot: u32) {
        self.flat[slot as usize * self.statements] = VACANT;
        self.live -= 1;
    }

    pub fn has_state(&self, cell: usize) -> bool {
        self.state(cell).is_some()
    }

    pub fn state(&self, cell: usize) -> Option<&State> {
        self.states.get(cell)?.as_deref()
    }

    pub fn take_state(&mut self, cell: usize) -> Option<Box<State>> {
        self.states.get_mut(cell)?.take()
    }

    pub fn state_mut(&mut self, cell: usize) -> &mut Option<Box<State>> {
        if self.states.len() <= cell {
            self.states.resize_with(cell + 1, || None);
        }
        &mut self.states[cell]
    }

    pub fn key(&self, slot: u32) -> &[Value] {
        &self.keys[slot as usize * self.key_width..][..self.key_width]
    }

    pub fn registers(&self, slot: u32) -> &[Value] {
        &self.registers[slot as usize * self.register_count..][..self.register_count]
    }

    #[inline]
    pub fn set_register(&mut self, slot: u32, register: usize, value: Value) {
        self.registers[slot as usize * self.register_count + register] = value;
    }

    /// Takes back the slots of partitions that are not under way, once enough events have come to pay for it.
    pub fn sweep(&mut self) {
        if self.key_width > 0
            && self.interned > self.dictionary.slots()
            && self.dictionary.slots() > 2 * self.live + 1024
        {
            self.dictionary.retain(|slot| self.flat[slot * self.statements] != VACANT);
            self.interned = 0;
        }
    }

    /// Fetches the state of some partitions, which are about to get an event or a timer. Tables need only the first step.
    #[inline]
    pub fn warm(&self, slots: &[u32], are_tables: bool) {
        if self.live < warm::FEWEST_PARTITIONS {
            return;
        }
        // These are read, since a processor may ignore most of a long run of prefetches with no work between them.
        std::hint::black_box(slots.iter().fold(0, |bits, &slot| bits | self.flat[self.cell(slot, 0)]));
        if !are_tables {
            self.warm_states(slots);
        }
    }

    #[inline(never)]
    fn warm_states(&self, slots: &[u32]) {
        for &slot in slots {
            prefetch_at(&self.states, self.cell(slot, 0));
            prefetch(self.key(slot));
            prefetch(self.registers(slot));
        }
        let mut states = Vec::with_capacity(slots.len());
        for position in 0..self.statements {
            states.extend(slots.iter().filter_map(|&slot| self.state(self.cell(slot, position))));
        }
        states.iter().for_each(|&state| prefetch(state));
        // Each step is written out, so that it is compiled with nothing of the others in it.
        states.iter().for_each(|state| state.warm(0));
        states.iter().for_each(|state| state.warm(1));
        states.iter().for_each(|state| state.warm(2));
        states.iter().for_each(|state| state.warm(3));
    }
}
