//! Keeps `--idle` from taking the clock of old events to the present in one leap, if a timer would go off all the way.
//!
//! Only the run's clock is held. Each source still judges lateness by its own, so this delays rows and changes none.

use std::sync::{Mutex, Once};
use std::time::Instant;

use epl_compiler::Value;
use epl_compiler::plan::reactor::{Every, PatternNode, PatternOperator, Source, Statement};
use timely_epl::Plan;
use timely_epl::plan::{Kernel, Node};
use timely_epl::time::{self, MILLISECOND, MINUTE, Micros, SECOND};

use super::lock;
use crate::Console;

/// How often a timer may go off in one leap.
const MOST_TICKS: Micros = 1_000_000;
/// The clock is moved in steps of this, since each costs a turn of every worker.
const STEP: Micros = 100 * MILLISECOND;

pub(super) struct Governor {
    /// There is none if no timer goes on without events.
    longest_leap: Option<Micros>,
    /// The latest time that the data has shown, and when it did.
    known: Mutex<Option<(Micros, Instant)>>,
    console: Console,
    told: Once,
}

/// The shortest timer that the pattern at `at` sets when it starts, before it has had an event.
fn first_timer(nodes: &[PatternNode], at: usize) -> Option<Micros> {
    let PatternNode { operator, children, .. } = &nodes[at];
    let own = match operator {
        PatternOperator::Interval(period) | PatternOperator::Within(period, _) => {
            Some(period.as_literal().and_then(Value::as_double).map_or(SECOND, |micros| micros as Micros))
        }
        PatternOperator::At(cron) => Some(MINUTE / Micros::from(cron.sets[5].count_ones().max(1))),
        _ => None,
    };
    let started = if let PatternOperator::FollowedBy = operator { &children[..1] } else { children };
    started.iter().filter_map(|&child| first_timer(nodes, child)).chain(own).min()
}

fn period_of_statement(statement: &Statement) -> Option<Micros> {
    let output = if let Some((_, Every::Period(period))) = statement.output { Some(period) } else { None };
    let Source::Pattern(nodes) = &statement.source else { return output };
    let repeats = |&at: &usize| {
        matches!(
            nodes[at].operator,
            PatternOperator::Every | PatternOperator::EveryDistinct(..) | PatternOperator::Repeat(..)
        )
    };
    (0..nodes.len()).filter(repeats).filter_map(|at| first_timer(nodes, at)).chain(output).min()
}

/// The period of the node's fastest timer, of those that go on without events.
fn period_of(node: &Node, plan: &Plan) -> Option<Micros> {
    let ticks =
        node.feeds.iter().filter_map(|&feed| Some(plan.streams[plan.feeds[feed].stream].ticks.as_ref()?.period));
    match &node.kernel {
        // It skips the ticks that are far from every event.
        Kernel::Join(join) if join.span.is_some() && join.tables.iter().any(|table| table.is_required) => None,
        Kernel::Reactor(reactor) => reactor.statements.iter().filter_map(period_of_statement).chain(ticks).min(),
        _ => ticks.min(),
    }
}

impl Governor {
    pub fn new(plan: &Plan, console: Console) -> Self {
        let period = plan.nodes.iter().filter_map(|node| period_of(node, plan)).min();
        let longest_leap = period.map(|period| period.max(MILLISECOND).saturating_mul(MOST_TICKS));
        Self { longest_leap, known: Mutex::default(), console, told: Once::new() }
    }

    /// Takes note of a time that the clock has reached before, or that an event will take it to.
    pub fn note(&self, time: Option<Micros>) {
        if let Some(time) = time.filter(|&time| self.longest_leap.is_some() && time > -time::LIMIT) {
            let mut known = lock(&self.known);
            *known = known.filter(|known| known.0 >= time).or(Some((time, Instant::now())));
        }
    }

    /// How far the clock may go, when a source would take it to `watermark`.
    pub fn allow(&self, watermark: Micros) -> Micros {
        let Some((leap, (time, since))) = self.longest_leap.and_then(|leap| Some((leap, (*lock(&self.known))?))) else {
            return watermark;
        };
        let paced = time + since.elapsed().as_micros() as Micros / STEP * STEP;
        if watermark.saturating_sub(paced) <= leap {
            return watermark;
        }
        self.told.call_once(|| {
            self.console.say(format_args!(
                "note: the events are old, and a timer would go off over a million times between them and the present; so \
                 in silence the clock goes on from {} at the wall clock's pace",
                time::format_time(time)
            ))
        });
        paced
    }
}
