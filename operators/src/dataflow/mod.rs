//! Renders a plan as timely operators.
//!
//! ```text
//!  Events ─▶ scan ─ exchange ─▶ stage 1 ─ exchange ─▶ stage 2 ...  ─▶ Matches, Notices
//!              └── first and last times, to every worker's stages ──┘
//! ```

mod clocked;
mod merge;
mod outputs;
mod pace;
mod ports;
mod progress;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{Output, StreamId};
use epl_compiler::time::Micros;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Concatenate;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::{Scope, StreamVec};

pub(crate) use self::clocked::{Clocked, Note, Timeline};
pub use self::merge::Merger;
pub(crate) use self::outputs::LateEvents;
pub use self::outputs::Outputs;
pub use self::pace::{Ordered, Pace};
pub(crate) use self::ports::Port;
use self::ports::{Ports, Wiring};
pub use self::progress::{Progress, Watermark};
pub use self::wire::CODEC;
pub(crate) use self::wire::{Parcel, to_worker};
use crate::data::Place;
use crate::notice::Rejection;
use crate::stage::{Events, Outbox, Packet, Stage, Until, Worker};

/// Runs a plan over column batches. [`Epl`](crate::Epl) does so over the host's own types.
pub trait RunPlan<'s, T: Watermark> {
    /// Adds the operators of `plan`. Events may come on any worker and in any order, as long as none ends before
    /// the watermark of its timestamp. When the input closes, the clock stops at `until`.
    ///
    /// ```
    /// use timely_epl::data::{Batch, Column, Position};
    /// use timely_epl::timely::dataflow::operators::{Inspect, ToStream};
    /// use timely_epl::{Events, RunPlan, Type, Until};
    ///
    /// let program = timely_epl::compile(
    ///     "CREATE STREAM reading (celsius DOUBLE);
    ///      SELECT b.celsius - a.celsius AS rise FROM reading a, reading b PATTERN a;b WITHIN 5 sec",
    /// )?;
    /// let celsius = Column::from_values(Type::Double, [20.0.into(), 35.0.into()]);
    /// let batch = Batch::new(vec![0, 2_000_000], vec![Position::new(0, 1), Position::new(0, 2)], vec![celsius]);
    /// let events = Events::new(program.plan.input("reading"), batch);
    /// timely_epl::timely::example(move |scope| {
    ///     let outputs = [events].to_stream(scope).container::<Vec<_>>().run_plan(&program.plan, Until::LastEvent);
    ///     outputs.matches.inspect(|matches| assert_eq!(matches.batch.columns()[0].get(0), 15.0.into()));
    /// });
    /// # Ok::<(), timely_epl::Diagnostics>(())
    /// ```
    fn run_plan(self, plan: &Arc<Plan>, until: Until) -> Outputs<'s, T>;
}

impl<'s, T: Watermark> RunPlan<'s, T> for StreamVec<'s, T, Events> {
    fn run_plan(self, plan: &Arc<Plan>, until: Until) -> Outputs<'s, T> {
        let timeline = Timeline::new(self.scope(), Pace::watermarks(), Vec::new());
        render(self, plan, timeline, until)
    }
}

/// Under epochs, `events` must have no late ones among them.
pub(crate) fn render<'s, T: Ordered>(
    events: StreamVec<'s, T, Events>,
    plan: &Arc<Plan>,
    timeline: Timeline<'s, T>,
    until: Until,
) -> Outputs<'s, T> {
    let scope = events.scope();
    let packets = plan.stages.iter().map(|_| Vec::new()).collect();
    let mut wiring = Wiring { packets, matches: Vec::new(), notices: Vec::new() };
    let notes = scan(events, plan, timeline.pace.clone(), until, &mut wiring).broadcast();
    let clocked = Clocked { timeline, notes, until };
    (0..plan.stages.len()).for_each(|index| stage(scope, plan, index, &clocked, &mut wiring));
    Outputs::new(plan, scope.concatenate(wiring.matches), scope.concatenate(wiring.notices), clocked)
}

fn worker<T: Ordered>(scope: Scope<'_, T>) -> Worker {
    Worker { index: scope.index(), peers: scope.peers() }
}

/// The stages that read any of `streams`.
fn reading_stages(plan: &Plan, streams: impl Iterator<Item = StreamId>) -> BTreeSet<usize> {
    streams
        .flat_map(|stream| &plan.streams[stream].readers)
        .map(|&feed| plan.nodes[plan.feeds[feed].node].stage)
        .collect()
}

/// Filters, projects and routes the input. Its one capability follows the frontier, for [`Note::Closed`].
fn scan<'s, T: Ordered>(
    events: StreamVec<'s, T, Events>,
    plan: &Arc<Plan>,
    pace: Pace<T>,
    until: Until,
    wiring: &mut Wiring<'s, T>,
) -> StreamVec<'s, T, Note> {
    let (plan, worker) = (plan.clone(), worker(events.scope()));
    let mut builder = OperatorBuilder::new("EplScan".into(), events.scope());
    let mut input = builder.new_input(events, Pipeline);
    let mut ports = Ports::new(&mut builder, &plan, reading_stages(&plan, plan.inputs().map(|input| input.0)), wiring);
    let (mut note_port, notes) = Port::new(&mut builder);
    builder.build(move |mut capabilities| {
        let (mut outbox, mut for_notes) = (Outbox::default(), capabilities.pop());
        move |frontiers| {
            input.for_each(|stamp, batches| {
                let Some(time) = stamp.least() else { return };
                let usable = (pace.watermark(time).unwrap_or(Micros::MIN), until.latest());
                let seen = batches.drain(..).filter_map(|events| events.admit(&plan, worker, usable, &mut outbox));
                // Under epochs, the time of a table's update is made up, and must not move the clock.
                let seen = seen.filter(|seen| seen.has_events() || pace.lateness().is_none()).map(Note::Seen).collect();
                let capability = |port| stamp.delayed(time, port);
                note_port.give(seen, &capability);
                ports.flush(&mut outbox, &capability);
            });
            if let Some(next) = frontiers[0].frontier().first() {
                for_notes.iter_mut().for_each(|held| held.downgrade(next));
            } else if let Some(held) = for_notes.take() {
                note_port.give(pace.watermark(held.time()).map(Note::Closed).into_iter().collect(), &|_| held.clone());
            }
        }
    });
    notes
}

fn stage<'s, T: Ordered>(
    scope: Scope<'s, T>,
    plan: &Arc<Plan>,
    index: usize,
    clocked: &Clocked<'s, T>,
    wiring: &mut Wiring<'s, T>,
) {
    let packets = scope.concatenate(std::mem::take(&mut wiring.packets[index]));
    let mut builder = OperatorBuilder::new(format!("EplStage{}", index + 1), scope);
    let mut input = builder.new_input(packets, to_worker());
    let outputs = plan.stages[index].groups.iter().flatten().flat_map(|&node| &plan.nodes[node].outputs);
    let written =
        outputs.filter_map(|output| if let Output::Insert(insert) = output { Some(insert.stream) } else { None });
    let mut ports = Ports::new(&mut builder, plan, reading_stages(plan, written).split_off(&(index + 1)), wiring);
    let (mut stage, mut outbox, plan) =
        (Stage::new(plan.clone(), index, worker(scope)), Outbox::default(), plan.clone());
    let fits = move |packet: &Packet| {
        let feed = plan.feeds.get(packet.feed).filter(|feed| plan.nodes[feed.node].stage == index);
        feed.is_some() && (packet.events.is_empty() || packet.events.has_layout(plan.feed_types(packet.feed)))
    };
    clocked.build(builder, move |turn, reading| {
        input.for_each(|_, parcel| {
            parcel.open(&fits).for_each(|packet| match packet {
                Ok(packet) => stage.receive(packet.feed, packet.events),
                Err(cause) => outbox.rejections.push(Rejection::new(Place::at(0, 0), None, cause.into())),
            })
        });
        let reached =
            reading.and_then(|reading| Some(stage.run(reading, &mut outbox)).filter(|&time| time < reading.horizon));
        if turn.watermark.is_none() && reached.is_none() {
            stage.finish(&mut outbox);
        }
        ports.flush(&mut outbox, &|port| turn.capability(port));
        reached
    });
}
