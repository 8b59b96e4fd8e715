//! Takes one event or one set of timers to the statements and partitions that it concerns.

use std::cell::RefCell;
use std::ops::Range;

use epl_compiler::expr::Expr;
use epl_compiler::plan::reactor::{self, Source, Tap};
use epl_compiler::time::Micros;
use epl_compiler::{Type, Value};

use super::alarms::{Alarms, Wake, rank};
use super::automaton::{Automaton, Run};
use super::delivery::{Cause, Delivery};
use super::event::Event;
use super::few::Few;
use super::flat::{States, Transition};
use super::given::Given;
use super::partitions::{OWN, Partitions};
use super::results::Candidates;
use super::statement::{Reaction, State, Stimulus, project};
use super::timers::{Appointment, Timer, Timers};
use super::tuple::Facts;
use super::warm::AHEAD;
use crate::data::{Place, root};
use crate::kernel::Context;
use crate::notice::Rejection;

/// One statement's interest in one feed.
pub(super) struct Listener {
    pub statement: usize,
    /// The statement's position in its scope.
    position: usize,
    pub taps: Vec<Tap>,
    /// By state and symbol, if the statement's pattern is a table.
    transitions: Vec<Transition>,
}

impl Listener {
    /// Takes a step of the table, if it is known and has no match. What is no state of the table has none.
    #[inline(always)]
    fn steps_quietly(&self, state: &mut u32, symbol: u8) -> bool {
        let entry = (*state as usize) << self.taps.len() | usize::from(symbol);
        self.transitions.get(entry).filter(|step| step.matches == 0).map(|step| *state = step.next).is_some()
    }
}

/// What is worked out for one audience for a whole batch.
pub(super) struct Prepared {
    /// The slot of each event.
    pub slots: Vec<u32>,
    /// For each listener, the symbol of each event.
    pub symbols: Vec<Vec<u8>>,
}

/// One scope's interest in one feed.
pub(super) struct Audience {
    pub scope: usize,
    /// The index of the scope's key for this feed, if it has one.
    pub key: Option<usize>,
    /// Whether equal keys have the very same values, as 1 and 1.0 do not.
    has_exact_key: bool,
    registers: Vec<usize>,
    pub listeners: Vec<Listener>,
    /// Whether all its statements are tables, in a context that takes every event of the feed and keeps none.
    pub can_coast: bool,
}

/// What is kept for a statement across partitions.
pub(super) struct Shared {
    position: usize,
    pub table: Option<States>,
    /// A blank state, so that a partition that needs none for long does not allocate one.
    spare: Option<Box<State>>,
    /// The rows that it has given for the present cause and partition.
    ordinal: (u64, u64),
}

pub(super) struct Dispatcher {
    pub scopes: Vec<Partitions>,
    pub statements: Vec<Shared>,
    pub timers: Timers,
    pub delivery: Delivery,
    /// The scope and slot of the last reaction that had state.
    pub recent: (usize, u32),
    /// Counts the pairs of a cause and a partition.
    turn: u64,
    given: Given,
    candidates: Candidates,
    failures: RefCell<Vec<String>>,
}

/// For each feed, the scopes that care about it.
pub(super) fn audiences(plan: &reactor::Reactor, inputs: usize) -> Vec<Vec<Audience>> {
    let audience = |input: usize, scope: usize| {
        let members = plan.statements.iter().enumerate().filter(|(_, statement)| statement.scope == scope).enumerate();
        let listener = |(position, (statement, plan)): (usize, (usize, &reactor::Statement))| {
            let taps: Vec<Tap> = plan.taps.iter().filter(|tap| tap.input == input).cloned().collect();
            (!taps.is_empty()).then_some(Listener { statement, position, taps, transitions: Vec::new() })
        };
        let (reactor::Scope { keys, registers, .. }, listeners) =
            (&plan.scopes[scope], members.filter_map(listener).collect::<Vec<_>>());
        let registers: Vec<usize> = (0..registers.len()).filter(|&at| registers[at].0.input == input).collect();
        let key = keys.iter().position(|key| key.tap.input == input);
        let takes_all = key.is_some_and(|key| keys[key].tap.test.is_none()) && registers.is_empty();
        let types = |at: usize| keys[at].values.iter().map(|part| part.ty);
        let has_exact_key = (0..keys.len()).all(|at| {
            types(at).eq(types(0)) && types(at).all(|ty| matches!(ty, Type::Boolean | Type::Int | Type::Text))
        });
        let are_tables =
            !listeners.is_empty() && listeners.iter().all(|one| States::suit(&plan.statements[one.statement]));
        (key.is_some() || !registers.is_empty() || !listeners.is_empty()).then_some(Audience {
            scope,
            key,
            has_exact_key,
            registers,
            listeners,
            can_coast: takes_all && are_tables,
        })
    };
    (0..inputs).map(|input| (0..plan.scopes.len()).filter_map(|scope| audience(input, scope)).collect()).collect()
}

/// A cause, in one partition.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub plan: &'a reactor::Reactor,
    pub cause: Cause<'a>,
    pub slot: u32,
    event: Option<&'a Event<'a>>,
    /// See [`Facts::event_key`].
    event_key: &'a [Expr],
}

impl<'a> Turn<'a> {
    #[inline]
    pub fn new(plan: &'a reactor::Reactor, cause: Cause<'a>, slot: u32) -> Self {
        Self { plan, cause, slot, event: None, event_key: &[] }
    }
}

impl Dispatcher {
    pub fn new(plan: &reactor::Reactor) -> Self {
        let mut counts = vec![0; plan.scopes.len()];
        let shared = |statement: &reactor::Statement| {
            counts[statement.scope] += 1;
            Shared {
                position: counts[statement.scope] - 1,
                table: States::suit(statement).then(States::default),
                spare: None,
                ordinal: (0, 0),
            }
        };
        let statements = plan.statements.iter().map(shared).collect();
        let scopes =
            plan.scopes.iter().zip(counts).map(|(scope, statements)| Partitions::new(scope, statements)).collect();
        Self {
            scopes,
            statements,
            timers: Timers::default(),
            delivery: Delivery::default(),
            recent: (0, 0),
            turn: 0,
            given: Given::default(),
            candidates: Candidates::default(),
            failures: RefCell::default(),
        }
    }

    /// Gives an event to one scope. `slot` is that of its key, and `symbol` tells which taps of a listener it passes, unless
    /// that has had it.
    #[inline]
    pub fn event(
        &mut self,
        audience: &mut Audience,
        event: &Event<'_>,
        turn: Turn<'_>,
        symbol: impl Fn(usize, &Listener) -> Option<u8>,
        context: &mut Context<'_>,
    ) {
        let scope = &turn.plan.scopes[audience.scope];
        let Some(key) = audience.key.map(|key| &scope.keys[key]) else {
            return self.unkeyed_event(audience, event, turn, &symbol, context);
        };
        if !event.passes(&key.tap) {
            return;
        }
        self.turn += 1;
        if !self.scopes[audience.scope].has_begun(turn.slot) {
            self.scopes[audience.scope].begin(turn.slot, key.values.iter().map(|part| event.get(part)));
            if scope.context.is_some() {
                self.start(audience.scope, turn, context);
            }
        }
        let event_key = if audience.has_exact_key { &key.values[..] } else { &[] };
        self.notify(audience, event, Turn { event_key, ..turn }, symbol, context);
        self.end_if_idle(audience.scope, turn);
    }

    /// Takes the events at `rows` for as long as they only move tables on. Returns the row at which it has stopped, and
    /// how many of the listeners have had that event.
    #[inline(never)]
    pub fn coast(&mut self, audience: &Audience, prepared: &Prepared, rows: Range<usize>) -> (usize, usize) {
        let partitions = &mut self.scopes[audience.scope];
        for (row, &slot) in rows.clone().zip(&prepared.slots[rows.clone()]) {
            let first_cell = partitions.cell(slot, 0);
            for (at, (listener, symbols)) in audience.listeners.iter().zip(&prepared.symbols).enumerate() {
                if !listener.steps_quietly(&mut partitions.flat[first_cell + listener.position], symbols[row]) {
                    return (row, at);
                }
            }
        }
        (rows.end, 0)
    }

    fn unkeyed_event(
        &mut self,
        audience: &mut Audience,
        event: &Event<'_>,
        turn: Turn<'_>,
        symbol: &dyn Fn(usize, &Listener) -> Option<u8>,
        context: &mut Context<'_>,
    ) {
        if turn.plan.scopes[audience.scope].keys.is_empty() {
            self.turn += 1;
            self.begin_only_partition(audience.scope, turn, context);
            return self.notify(audience, event, Turn { slot: 0, ..turn }, symbol, context);
        }
        for slot in self.scopes[audience.scope].begun().collect::<Vec<_>>() {
            self.turn += 1;
            let cause = Cause { rank: Some(rank(self.scopes[audience.scope].key(slot))), ..turn.cause };
            self.notify(audience, event, Turn { cause, slot, ..turn }, symbol, context);
        }
    }

    fn begin_only_partition(&mut self, scope: usize, turn: Turn<'_>, context: &mut Context<'_>) {
        let partitions = &mut self.scopes[scope];
        if partitions.flat.is_empty() {
            let slot = partitions.slot(&[] as &[Value]);
            partitions.begin(slot, []);
            self.start(scope, Turn { slot, ..turn }, context);
        }
    }

    /// A partition whose key the planner found has one statement, and ends when that has nothing to remember.
    #[inline]
    fn end_if_idle(&mut self, scope: usize, turn: Turn<'_>) {
        let (plan, partitions) = (&turn.plan.scopes[scope], &mut self.scopes[scope]);
        if is_implied(plan) && !partitions.has_state(partitions.cell(turn.slot, 0)) {
            partitions.end(turn.slot);
        }
    }

    fn start(&mut self, scope: usize, turn: Turn<'_>, context: &mut Context<'_>) {
        let patterns = turn
            .plan
            .statements
            .iter()
            .enumerate()
            .filter(|(_, s)| s.scope == scope && matches!(s.source, Source::Pattern(_)));
        for (index, _) in patterns {
            let cell = self.scopes[scope].cell(turn.slot, self.statements[index].position);
            match self.statements[index].table.as_ref().map(|table| table.all().is_empty()) {
                Some(false) => self.scopes[scope].flat[cell] = 0,
                Some(true) => {
                    // State 0 is the start, unless starting gives a match or is too large for the table.
                    let (automaton, matches) =
                        self.run_alone(index, Automaton::default(), turn, |run| run.start_pattern());
                    let table = &mut self.statements[index].table;
                    match table.as_mut().filter(|_| matches == 0).and_then(|table| table.number(&automaton)) {
                        Some(state) => self.scopes[scope].flat[cell] = state,
                        None => {
                            *table = None;
                            self.react(index, Stimulus::Start, turn, context);
                        }
                    }
                }
                None => self.react(index, Stimulus::Start, turn, context),
            }
        }
    }

    #[inline]
    fn notify(
        &mut self,
        audience: &mut Audience,
        event: &Event<'_>,
        turn: Turn<'_>,
        symbol: impl Fn(usize, &Listener) -> Option<u8>,
        context: &mut Context<'_>,
    ) {
        let (scope, turn) = (audience.scope, Turn { event: Some(event), ..turn });
        for &register in &audience.registers {
            let (tap, value) = &turn.plan.scopes[scope].registers[register];
            if event.passes(tap) {
                self.scopes[scope].set_register(turn.slot, register, event.get(value));
            }
        }
        let first_cell = self.scopes[scope].cell(turn.slot, 0);
        for (at, listener) in audience.listeners.iter_mut().enumerate() {
            let Some(symbol) = symbol(at, listener) else { continue };
            let state = &mut self.scopes[scope].flat[first_cell + listener.position];
            if *state == OWN {
                if symbol != 0 {
                    self.react(listener.statement, Stimulus::Event(event), turn, context);
                }
            } else if !listener.steps_quietly(state, symbol) {
                self.step_table(listener, event, symbol, turn, context);
            }
        }
    }

    /// A step of a table that has matches, or is not known yet.
    #[inline(never)]
    fn step_table(
        &mut self,
        listener: &mut Listener,
        event: &Event<'_>,
        symbol: u8,
        turn: Turn<'_>,
        context: &mut Context<'_>,
    ) {
        let (index, plan) = (listener.statement, &turn.plan.statements[listener.statement]);
        let cell = self.scopes[plan.scope].cell(turn.slot, listener.position);
        let state = self.scopes[plan.scope].flat[cell];
        let entry = (state as usize) << listener.taps.len() | usize::from(symbol);
        listener.transitions.resize(listener.transitions.len().max(entry + 1), Transition::UNKNOWN);
        let mut transition = listener.transitions[entry];
        if transition.next == Transition::UNKNOWN.next {
            let before = self.statements[index].table.as_ref().expect("a state is of a table").automaton(state).clone();
            let (after, matches) = self
                .run_alone(index, before, turn, |run| run.offer(|tap| event.passes(&plan.taps[tap]), || event.row()));
            transition = Transition {
                next: self.statements[index].table.as_mut().and_then(|table| table.number(&after)).unwrap_or(OWN),
                matches,
            };
            if transition.next == OWN {
                self.scopes[plan.scope].state_mut(cell).get_or_insert_with(|| Box::new(State::new(plan))).adopt(after);
            } else {
                listener.transitions[entry] = transition;
            }
        }
        self.scopes[plan.scope].flat[cell] = transition.next;
        if transition.matches > 0 {
            self.react(index, Stimulus::Matches(transition.matches), turn, context);
        }
    }

    /// Runs a pattern that reads nothing but its events' taps. Returns it with the number of its matches.
    fn run_alone(
        &mut self,
        index: usize,
        mut automaton: Automaton,
        turn: Turn<'_>,
        action: impl FnOnce(&mut Run<'_, '_>),
    ) -> (Automaton, u32) {
        let (plan, now) = (&turn.plan.statements[index], turn.cause.place.time);
        let Source::Pattern(nodes) = &plan.source else { unreachable!("only a pattern has a table") };
        let facts = &Facts {
            plan,
            now,
            event: None,
            key: &[],
            event_key: &[],
            registers: &[],
            subselects: &[],
            failures: &self.failures,
        };
        let alarms = &mut Alarms { timers: &mut self.timers, now, statement: 0, slot: 0 };
        let mut run = Run { automaton: &mut automaton, nodes, facts, alarms, matches: Few::new() };
        action(&mut run);
        let matches = run.matches.len() as u32;
        (automaton, matches)
    }

    /// Fires the next timers: all those of one time, statement and partition.
    pub fn fire(&mut self, plan: &reactor::Reactor, context: &mut Context<'_>) {
        let rank = |timer: &Timer| rank(self.scopes[plan.statements[timer.statement as usize].scope].key(timer.slot));
        let Some(Appointment { time, statement, slot, rank, wakes }) = self.timers.pop(rank) else { return };
        let turn = Turn::new(plan, Cause { place: Place::at(time, root::TIMER), rank: Some(rank), steps: None }, slot);
        let scope = plan.statements[statement as usize].scope;
        self.turn += 1;
        if wakes[0] == Wake::Start {
            self.begin_only_partition(scope, turn, context);
        }
        self.react(statement as usize, Stimulus::Timers(&wakes), turn, context);
        self.end_if_idle(scope, turn);
    }

    /// Fetches the state of the partitions whose timers come next.
    #[inline]
    pub fn warm_timers(&mut self, plan: &reactor::Reactor) {
        let scope = |timer: &Timer| plan.statements[timer.statement as usize].scope;
        let Some(next) = self.timers.look_ahead(AHEAD) else { return };
        for run in next.chunk_by(|a, b| scope(a) == scope(b)) {
            self.scopes[scope(run[0])].warm(&run.iter().map(|timer| timer.slot).collect::<Vec<_>>(), false);
        }
    }

    /// Has a scope with no key start at `time`, unless it has been restored.
    pub fn schedule_start(&mut self, plan: &reactor::Reactor, scope: usize, time: Micros) {
        let is_due = plan.scopes[scope].keys.is_empty() && self.scopes[scope].live() == 0;
        let first = plan.statements.iter().position(|statement| is_due && statement.scope == scope);
        if let Some(statement) = first {
            self.timers.set(Timer { time, statement: statement as u32, slot: 0, wake: Wake::Start });
        }
    }

    #[inline(never)]
    fn react(
        &mut self,
        index: usize,
        stimulus: Stimulus<'_>,
        Turn { plan: reactor, cause, slot, event, event_key }: Turn<'_>,
        context: &mut Context<'_>,
    ) {
        let (plan, shared, now) = (&reactor.statements[index], &mut self.statements[index], cause.place.time);
        let (partitions, is_implied) = (&mut self.scopes[plan.scope], is_implied(&reactor.scopes[plan.scope]));
        let cell = partitions.cell(slot, shared.position);
        let take = || partitions.take_state(cell).or_else(|| shared.spare.take());
        let needs_state = !(plan.only_projects() && stimulus.is_tuples(plan));
        let mut state = needs_state.then(take).map(|state| state.unwrap_or_else(|| Box::new(State::new(plan))));
        let (key, registers) = (partitions.key(slot), partitions.registers(slot));
        let facts = Facts { plan, now, event, key, event_key, registers, subselects: &[], failures: &self.failures };
        let alarms = &mut Alarms { timers: &mut self.timers, now, statement: index as u32, slot };
        let reaction =
            Reaction { facts: &facts, alarms, is_implied, given: &mut self.given, candidates: &mut self.candidates };
        match &mut state {
            Some(state) => {
                let breadth = state.breadth();
                state.react(stimulus, reaction);
                // Growth counts as rows do, so that a run of events is soon broken off for a look at the gauge.
                let growth = state.breadth() - breadth;
                self.delivery.rows += growth;
                context.gauge.spend(growth);
                self.recent = (plan.scope, slot);
            }
            None => project(stimulus, reaction),
        }
        context.gauge.spend(self.given.len());

        if !self.given.is_empty() {
            if shared.ordinal.0 != self.turn {
                shared.ordinal = (self.turn, 0);
            }
            let node = (context.plan, &context.plan.nodes[context.node]);
            self.delivery.send(&mut self.given, (cause, &mut shared.ordinal.1), &facts, node);
        }
        if let Some(state) = state {
            let home = if state.is_blank(is_implied) { &mut shared.spare } else { partitions.state_mut(cell) };
            *home = Some(state);
        }
        let rejection =
            |text| Rejection { query: Some(plan.query), ..Rejection::new(cause.place, Some(context.node), text) };
        // What follows from a value that failed is not worth reporting.
        if !self.failures.get_mut().is_empty() {
            context.rejections.extend(self.failures.take().into_iter().next().map(rejection));
        }
    }
}

#[inline]
fn is_implied(scope: &reactor::Scope) -> bool {
    scope.context.is_none() && !scope.keys.is_empty()
}
