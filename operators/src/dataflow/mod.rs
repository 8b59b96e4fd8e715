//! Renders a plan as timely operators.
//!
//! ```text
//!  Events ─▶ scan ─ exchange ─▶ stage 1 ─ exchange ─▶ stage 2 ...  ─▶ Matches, Notices
//!              └── first and last times, to every worker's stages ──┘
//! ```

mod clocked;
mod ports;
mod progress;

use std::collections::BTreeSet;
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{Output, StreamId};
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::Concatenate;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::{Scope, StreamVec};

use self::clocked::Timeline;
use self::ports::{Port, Ports, Wiring};
pub use self::progress::{Progress, Watermark};
use crate::data::Batch;
use crate::notice::Notice;
use crate::stage::{Events, Matches, Outbox, Packet, Reorder, Seen, Stage, Until, Worker};

/// Runs a plan over a stream of input batches.
pub trait RunPlan<'s, T: Watermark> {
    /// Adds the operators of `plan`. Events may come on any worker and in any order, as long as none ends before
    /// the watermark of its timestamp. When the input closes, the clock stops at `until`.
    fn run_plan(self, plan: &Arc<Plan>, until: Until) -> Outputs<'s, T>;
}

/// What a plan gives.
pub struct Outputs<'s, T: Watermark> {
    /// The rows of the printed queries. Each query's are in event order on each worker.
    pub matches: StreamVec<'s, T, Matches>,
    /// Rejected events and rows and, at the end, counts.
    pub notices: StreamVec<'s, T, Notice>,
    /// Puts the rows of all queries and workers in one order.
    pub merger: Merger<'s, T>,
}

impl<'s, T: Watermark> RunPlan<'s, T> for StreamVec<'s, T, Events> {
    fn run_plan(self, plan: &Arc<Plan>, until: Until) -> Outputs<'s, T> {
        let scope = self.scope();
        let packets = plan.stages.iter().map(|_| Vec::new()).collect();
        let mut wiring = Wiring { packets, matches: Vec::new(), notices: Vec::new() };
        let timeline = Timeline { seen: scan(self, plan, until, &mut wiring).broadcast(), until };
        (0..plan.stages.len()).for_each(|index| stage(scope, plan, index, timeline.clone(), &mut wiring));
        let (matches, notices) = (scope.concatenate(wiring.matches), scope.concatenate(wiring.notices));
        Outputs { matches, notices, merger: Merger(timeline) }
    }
}

fn worker<T: Watermark>(scope: Scope<'_, T>) -> Worker {
    Worker { index: scope.index(), peers: scope.peers() }
}

/// The stages that read any of `streams`.
fn reading_stages(plan: &Plan, streams: impl Iterator<Item = StreamId>) -> BTreeSet<usize> {
    streams
        .flat_map(|stream| &plan.streams[stream].readers)
        .map(|&feed| plan.nodes[plan.feeds[feed].node].stage)
        .collect()
}

/// Filters, projects and routes the input. It keeps no state and no capability.
fn scan<'s, T: Watermark>(
    events: StreamVec<'s, T, Events>,
    plan: &Arc<Plan>,
    until: Until,
    wiring: &mut Wiring<'s, T>,
) -> StreamVec<'s, T, Seen> {
    let (plan, worker) = (plan.clone(), worker(events.scope()));
    let mut builder = OperatorBuilder::new("EplScan".into(), events.scope());
    let mut input = builder.new_input(events, Pipeline);
    builder.set_notify_for(0, timely::progress::operate::FrontierInterest::Never);
    let mut ports = Ports::new(&mut builder, &plan, reading_stages(&plan, plan.inputs().map(|input| input.0)), wiring);
    let (mut seen_port, seen) = Port::new(&mut builder);
    builder.build(move |_| {
        let mut outbox = Outbox::default();
        move |_| {
            input.for_each(|stamp, batches| {
                let Some(time) = stamp.least() else { return };
                let usable = (time.watermark(), until.latest());
                let seen =
                    batches.drain(..).filter_map(|events| events.admit(&plan, worker, usable, &mut outbox)).collect();
                let capability = |port| stamp.delayed(time, port);
                seen_port.give(seen, &capability);
                ports.flush(&mut outbox, &capability);
            });
        }
    });
    seen
}

fn stage<'s, T: Watermark>(
    scope: Scope<'s, T>,
    plan: &Arc<Plan>,
    index: usize,
    timeline: Timeline<'s, T>,
    wiring: &mut Wiring<'s, T>,
) {
    let packets = scope.concatenate(std::mem::take(&mut wiring.packets[index]));
    let mut builder = OperatorBuilder::new(format!("EplStage{}", index + 1), scope);
    let mut input = builder.new_input(packets, Exchange::new(|packet: &Packet| packet.worker as u64));
    let outputs = plan.stages[index].groups.iter().flatten().flat_map(|&node| &plan.nodes[node].outputs);
    let written =
        outputs.filter_map(|output| if let Output::Insert(insert) = output { Some(insert.stream) } else { None });
    let mut ports = Ports::new(&mut builder, plan, reading_stages(plan, written).split_off(&(index + 1)), wiring);
    let (mut stage, mut outbox) = (Stage::new(plan.clone(), index, worker(scope)), Outbox::default());
    timeline.build(builder, move |turn| {
        input.for_each(|_, packets| packets.drain(..).for_each(|packet| stage.receive(packet.feed, packet.events)));
        let reached = turn
            .reading
            .and_then(|reading| Some(stage.run(reading, &mut outbox)).filter(|&time| time < reading.horizon));
        if turn.input_has_ended && reached.is_none() {
            stage.finish(&mut outbox);
        }
        ports.flush(&mut outbox, &|port| turn.capability(port));
        reached
    });
}

/// Merges rows by the clock of the plan that made them.
pub struct Merger<'s, T: Watermark>(Timeline<'s, T>);

impl<'s, T: Watermark> Merger<'s, T> {
    /// Gathers `rows` on worker 0, and gives them out in event order once the clock has passed them. That order is
    /// the same at any number of workers.
    ///
    /// The batches must all have the same columns. Make them of the plan's rows with [`Batch::with_columns`]: for
    /// example each row's text, so that the workers share the work of formatting.
    pub fn merge(&self, rows: StreamVec<'s, T, Batch>) -> StreamVec<'s, T, Batch> {
        self.merge_on(0, rows)
    }

    /// Like [`Merger::merge`], but each worker says which one gathers its rows, such as the first of its process.
    pub fn merge_on(&self, worker: usize, rows: StreamVec<'s, T, Batch>) -> StreamVec<'s, T, Batch> {
        let mut builder = OperatorBuilder::new("EplMerge".into(), rows.scope());
        let mut input = builder.new_input(rows, Exchange::new(move |_: &Batch| worker as u64));
        let ((mut port, merged), mut queue) = (Port::new(&mut builder), Reorder::default());
        self.0.clone().build(builder, move |turn| {
            input.for_each(|_, batches| batches.drain(..).for_each(|batch| queue.push(batch)));
            let horizon = turn.reading?.horizon;
            let ready = std::iter::from_fn(|| {
                Some(queue.take_before(queue.slice_end(horizon))).filter(|batch| !batch.is_empty())
            });
            port.give(ready.collect(), &|port| turn.capability(port));
            None
        });
        merged
    }
}
