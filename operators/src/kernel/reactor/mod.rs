//! The reactor: runs Esper statements over their feeds, one event at a time, in event order.
//!
//! Timers fire before the events of their time, and what the statements make for each other is handled breadth
//! first, before the next outside event. Filters and keys are computed for whole batches beforehand. State leaves
//! as Esper's meaning allows: a context's partitions never do.

mod alarms;
mod automaton;
mod delivery;
mod dispatch;
mod event;
mod few;
mod flat;
mod given;
mod key_map;
mod pairs;
mod partitions;
mod recognize;
mod results;
mod revival;
mod saved;
mod statement;
mod subselect;
mod timers;
mod tuple;
mod warm;
mod window;

use std::sync::Arc;

use epl_compiler::plan::reactor;
use epl_compiler::time::Micros;

use self::alarms::Wake;
use self::delivery::{Cause, Inner};
use self::dispatch::{Audience, Dispatcher, Prepared, Turn};
use self::event::{Event, column, symbols};
use self::timers::Timer;
use self::warm::AHEAD;
use super::{Context, Kernel};
use crate::data::key::Keys;
use crate::data::size::Size;
use crate::data::{Batch, Place, root};
use crate::snapshot::{Loader, Saver};

/// The most rows and timers of one call, unless a single instant has more.
const ROOM: usize = 1 << 14;

pub(super) struct Reactor {
    plan: Arc<reactor::Reactor>,
    audiences: Vec<Vec<Audience>>,
    /// The events that have been loaded, for each feed that has some.
    loaded: Vec<Loaded>,
    dispatcher: Dispatcher,
    /// For each scope that was added to a run under way, the time before which it sees no event.
    began: Vec<Option<Micros>>,
}

struct Loaded {
    input: usize,
    events: Batch,
    next: usize,
    /// The first event whose partition has not been read ahead.
    warmed: usize,
    /// For each audience.
    prepared: Vec<Prepared>,
}

impl Reactor {
    pub fn new(plan: Arc<reactor::Reactor>, inputs: usize) -> Self {
        Self {
            audiences: dispatch::audiences(&plan, inputs),
            loaded: Vec::new(),
            dispatcher: Dispatcher::new(&plan),
            began: vec![None; plan.scopes.len()],
            plan,
        }
    }

    /// What comes first in event order, and its time.
    #[inline]
    fn next(&self) -> Option<(Micros, Next)> {
        let mut first = self.dispatcher.timers.next_time().map(|time| (Place::at(time, root::TIMER), Next::Timer));
        let mut offer = |other| {
            if first.as_ref().is_none_or(|first| other < *first) {
                first = Some(other);
            }
        };
        for (at, feed) in self.loaded.iter().enumerate() {
            offer((feed.events.ends.get(feed.next), Next::Feed(feed.input, at)));
        }
        if let Some(inner) = self.dispatcher.delivery.inner.peek() {
            offer((inner.0.place.get(), Next::Inner));
        }
        first.map(|(place, next)| (place.time, next))
    }

    /// Handles the events of one feed, from its next one, until something else may come first.
    fn run_feed(&mut self, at: usize, until: Micros, context: &mut Context<'_>) {
        let Self { plan, audiences, loaded, dispatcher, began } = self;
        let heads = loaded
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != at)
            .map(|(_, other)| other.events.end_times()[other.next]);
        let stop = heads.fold(until, Micros::min);
        let Loaded { input, events, next, warmed, prepared } = &mut loaded[at];
        let times = events.end_times();
        loop {
            if *next == *warmed {
                let are_tables = audiences[*input].iter().all(|audience| audience.can_coast);
                *warmed = times.len().min(*next + if are_tables { 10 * AHEAD } else { AHEAD });
                for (audience, Prepared { slots, .. }) in audiences[*input].iter().zip(&*prepared) {
                    dispatcher.scopes[audience.scope]
                        .warm(slots.get(*next..*warmed).unwrap_or_default(), audience.can_coast);
                }
            }
            let mut told = 0;
            if let [audience @ Audience { can_coast: true, .. }] = &audiences[*input][..]
                && dispatcher.delivery.inner.is_empty()
            {
                // The last event before the stop is left, so that each turn of the loop has one.
                let stop = dispatcher.timers.next_time().map_or(stop, |time| time.min(stop));
                let later = &times[*next + 1..*warmed];
                let count = if times[*warmed - 1] < stop { later.len() } else { later.partition_point(|&t| t < stop) };
                (*next, told) = dispatcher.coast(audience, &prepared[0], *next..*next + count);
            }
            let (row, event) = (*next, Event::stored(*input, events, *next));
            let cause = Cause { place: events.ends.get(row), rank: None, steps: None };
            for (audience, Prepared { slots, symbols }) in audiences[*input].iter_mut().zip(&*prepared) {
                if began[audience.scope].is_some_and(|began| cause.place.sent_at() < began) {
                    continue;
                }
                let turn = Turn::new(plan, cause, slots.get(row).copied().unwrap_or(0));
                dispatcher.event(audience, &event, turn, |at, _| (at >= told).then(|| symbols[at][row]), context);
            }
            *next += 1;
            let Some(&time) = times.get(*next) else { return drop(loaded.remove(at)) };
            let has_timer = dispatcher.timers.next_time().is_some_and(|due| due <= time);
            if time >= stop || has_timer || !dispatcher.delivery.inner.is_empty() || dispatcher.delivery.rows > ROOM {
                return;
            }
        }
    }

    fn run_inner(&mut self, Inner { place, input, row, steps }: Inner, context: &mut Context<'_>) {
        let (event, cause) = (Event::made(input, row), Cause { place: place.get(), rank: None, steps: Some(&steps) });
        for audience in &mut self.audiences[input] {
            if self.began[audience.scope].is_some_and(|began| cause.place.time < began) {
                continue;
            }
            let parts = audience.key.map(|key| &self.plan.scopes[audience.scope].keys[key].values);
            let key = parts.map(|parts| parts.iter().map(|part| event.get(part)));
            let slot = key.map_or(0, |key| self.dispatcher.scopes[audience.scope].slot(key));
            let turn = Turn::new(&self.plan, cause, slot);
            self.dispatcher.event(audience, &event, turn, |_, listener| Some(event.symbol(&listener.taps)), context);
        }
    }
}

/// What can come next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Next {
    Timer,
    /// A feed's number, and where its events are.
    Feed(usize, usize),
    Inner,
}

impl Kernel for Reactor {
    fn start(&mut self, first_event: Micros) {
        for (scope, began) in self.began.iter().enumerate() {
            self.dispatcher.schedule_start(
                &self.plan,
                scope,
                began.map_or(first_event, |began| began.max(first_event)),
            );
        }
    }

    fn load(&mut self, input: usize, events: Batch, _: &mut Context<'_>) {
        let prepare = |audience: &Audience| {
            let parts = audience
                .key
                .map(|key| self.plan.scopes[audience.scope].keys[key].values.iter().map(column).collect::<Vec<_>>());
            let slots = parts.map(|parts| {
                self.dispatcher.scopes[audience.scope].slots(&Keys::of(&events.columns, &parts, events.len()))
            });
            Prepared {
                slots: slots.unwrap_or_default(),
                symbols: audience.listeners.iter().map(|listener| symbols(&events, &listener.taps)).collect(),
            }
        };
        let prepared = self.audiences[input].iter().map(prepare).collect();
        self.loaded.push(Loaded { input, events, next: 0, warmed: 0, prepared });
    }

    fn run(&mut self, until: Micros, context: &mut Context<'_>) -> (Batch, Micros) {
        let (mut now, mut timers_fired) = (Micros::MIN, 0);
        let reached = loop {
            let Some((time, next)) = self.next() else { break until };
            if time >= until || (time > now && self.dispatcher.delivery.rows + timers_fired > ROOM) {
                break time.min(until);
            }
            if context.gauge.check(|sample| self.heap(sample)) {
                return (Batch::default(), time);
            }
            now = time;
            match next {
                Next::Timer => {
                    self.dispatcher.warm_timers(&self.plan);
                    timers_fired += 1;
                    self.dispatcher.fire(&self.plan, context);
                }
                Next::Feed(input, at) => {
                    self.run_feed(at, until, context);
                    let feed = self.loaded.iter().find(|feed| feed.input == input);
                    now = feed.map_or(until - 1, |feed| feed.events.end_times()[feed.next - 1]);
                }
                Next::Inner => {
                    let inner = self.dispatcher.delivery.inner.pop().expect("it was just seen");
                    self.run_inner(inner.0, context);
                }
            }
        };
        if self.loaded.is_empty() {
            self.dispatcher.scopes.iter_mut().for_each(partitions::Partitions::sweep);
        }
        let outputs = std::mem::take(&mut self.dispatcher.delivery.outputs).into_iter().enumerate();
        context
            .directed
            .extend(outputs.filter(|(_, rows)| !rows.is_empty()).map(|(output, rows)| (output, rows.sorted())));
        self.dispatcher.delivery.rows = 0;
        (Batch::default(), reached)
    }

    fn next_due(&self) -> Option<Micros> {
        self.dispatcher.timers.next_time()
    }

    fn count_pending(&self, context: &mut Context<'_>) {
        for Timer { time, statement, wake, .. } in self.dispatcher.timers.sorted() {
            let views = &self.plan.statements[*statement as usize].views;
            let is_window = match wake {
                Wake::Start => continue,
                Wake::Window(view, _) if !matches!(views[*view].window, reactor::Window::TimeBatch(_)) => continue,
                Wake::Window(..) | Wake::Output => true,
                Wake::Pattern(..) | Wake::Interval(_) => false,
            };
            context.tally.has_open_window |= is_window;
            context.tally.add_pending(usize::from(!is_window), Some(*time));
        }
    }

    fn save(&self, saver: &mut Saver<'_>) {
        self.save_state(saver);
    }

    fn restore(&mut self, loader: &Loader<'_>) -> Option<()> {
        self.restore_state(loader)
    }

    fn largest(&self) -> usize {
        self.sizes(usize::MAX)
            .into_iter()
            .enumerate()
            .max_by_key(|statement| statement.1)
            .map_or(0, |largest| largest.0)
    }
}
