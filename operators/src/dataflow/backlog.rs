//! Under a priority schedule, keeps the work that has no deadline out of the way of the work that has.
//!
//! ```text
//!  Events ─▶ scan ─▶ urgent stages ─▶ urgent rows
//!              └───▶ backlog ─▶ other stages ─▶ other rows
//! ```

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use epl_compiler::Plan;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use super::ports::{Ports, Wiring};
use super::{Ordered, reading_stages, worker};
use crate::data::Rows;
use crate::stage::{Events, Outbox};

/// The events that are filtered before the backlog looks for more urgent work.
const SLICE: usize = 1024;
/// The most events that are merged into one batch, and the most tests of a filter that those may take.
const LONGEST_BATCH: usize = 1 << 15;
const TESTS: usize = 1 << 20;
/// How many batches of other streams are passed over, in looking for some to merge.
const REACH: usize = 256;
/// The turns that it takes the work of one urgent operator to reach the next, or a sink.
const HAND_OVER: u32 = 2;
/// The most turns in a row that an operator gives up, so that a steady trickle of input cannot starve it.
const PATIENCE: u32 = 256;

/// Lets one worker's other operators stand back while its urgent ones are busy.
#[derive(Clone, Default)]
pub(super) struct RightOfWay {
    /// How often an urgent operator has run.
    claims: Rc<Cell<u64>>,
    seen: u64,
    /// The turns since that last changed, and those that this operator has given up in a row.
    quiet: u32,
    given_up: u32,
}

impl RightOfWay {
    pub fn claim(&self) {
        self.claims.set(self.claims.get() + 1);
    }

    /// Whether this operator should do nothing now, and ask for another turn.
    pub fn gives_way(&mut self) -> bool {
        let is_quiet = std::mem::replace(&mut self.seen, self.claims.get()) == self.seen;
        self.quiet = if is_quiet { self.quiet.saturating_add(1) } else { 0 };
        self.given_up = if self.quiet < HAND_OVER && self.given_up < PATIENCE { self.given_up + 1 } else { 0 };
        self.given_up > 0
    }
}

/// Batches, each with a capability for every output.
type Waiting<T> = VecDeque<(Rc<[Capability<T>]>, Events)>;

/// `events`, with some of those of their stream that wait behind them. Many feeds then pay for one batch, not several.
fn with_later<T: Ordered>(mut events: Events, time: &T, waiting: &mut Waiting<T>, plan: &Plan) -> Events {
    let Some(stream) = events.stream else { return events };
    let filters =
        plan.sharing.scans.get(&stream).map_or(plan.streams[stream].readers.len(), |scan| scan.unshared.len());
    let (most, mut at) = (LONGEST_BATCH.min(TESTS / filters.max(1)), 0);
    while let Some((capabilities, later)) = waiting.get(at).filter(|_| at < REACH) {
        if later.stream != events.stream || capabilities[0].time() < time {
            at += 1;
        } else if events.batch.len() + later.batch.len() <= most {
            Arc::make_mut(&mut events.batch).extend(&later.batch, &Rows::Range(0..later.batch.len()));
            waiting.remove(at);
        } else {
            break;
        }
    }
    events
}

/// Filters, projects and routes admitted `events` for the stages that are not urgent, a slice at a time.
///
/// It holds their frontier until it has handed over all that was waiting when it began. They then see a burst whole,
/// and can choose what to do first.
pub(super) fn scan<'s, T: Ordered>(events: StreamVec<'s, T, Events>, plan: &Arc<Plan>, wiring: &mut Wiring<'s, T>) {
    let (scope, plan, mut right_of_way) = (events.scope(), plan.clone(), wiring.right_of_way.clone());
    // A snapshot must have the events before its timestamp, and no others.
    let may_merge = !wiring.savers.is_asked();
    let mut builder = OperatorBuilder::new("EplBacklog".into(), scope);
    let mut input = builder.new_input(events, Pipeline);
    builder.set_notify_for(0, FrontierInterest::Never);
    let stages = reading_stages(&plan, plan.inputs().map(|input| input.0)).split_off(&plan.urgent_stages());
    let mut ports = Ports::new(&mut builder, &plan, stages, wiring);
    let (activator, outputs, worker) =
        (scope.activator_for(builder.operator_info().address), builder.shape().outputs(), worker(scope));
    builder.build(move |_| {
        let (mut outbox, mut next_sweep) = (Outbox::default(), Waiting::<T>::new());
        let (mut sweep, mut held) = (Waiting::<T>::new(), Vec::new());
        move |_| {
            input.for_each(|stamp, batches| {
                let Some(time) = stamp.least() else { return };
                let capabilities: Rc<[_]> = (0..outputs).map(|port| stamp.delayed(time, port)).collect();
                next_sweep.extend(batches.drain(..).map(|events| (capabilities.clone(), events)));
            });
            if !right_of_way.gives_way() {
                if sweep.is_empty() {
                    std::mem::swap(&mut sweep, &mut next_sweep);
                }
                let mut scanned = 0;
                while let Some((capabilities, events)) = sweep.pop_front_if(|_| scanned < SLICE) {
                    let events =
                        if may_merge { with_later(events, capabilities[0].time(), &mut sweep, &plan) } else { events };
                    // A batch costs something for each feed, however small it is.
                    scanned += events.batch.len() + SLICE / 16;
                    events.send_deferred(&plan, worker, &mut outbox);
                    ports.flush(&mut outbox, &|port| capabilities[port].clone());
                    held.push(capabilities);
                }
            }
            if sweep.is_empty() {
                held.clear();
            }
            if !sweep.is_empty() || !next_sweep.is_empty() {
                activator.activate();
            }
        }
    });
}
