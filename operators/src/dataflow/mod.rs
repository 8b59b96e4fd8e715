//! Renders a plan as timely operators.
//!
//! ```text
//!  Events ─▶ scan ─ exchange ─▶ stage 1 ─ exchange ─▶ stage 2 ...  ─▶ Matches, Notices
//!              └── first and last times, to every worker's stages ──┘
//! ```

mod backlog;
mod clocked;
mod merge;
mod outputs;
mod pace;
mod ports;
mod progress;
mod recovery;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{Output, Schedule, StreamId};
use epl_compiler::time::Micros;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Concatenate;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::{Scope, StreamVec};

pub(crate) use self::clocked::{Clocked, Note, Timeline, Turn};
pub use self::merge::Merger;
pub(crate) use self::outputs::LateEvents;
pub use self::outputs::Outputs;
pub use self::pace::{Ordered, Pace};
pub(crate) use self::ports::Port;
use self::ports::{Ports, STOP, Wiring};
pub use self::progress::{Progress, Watermark};
pub use self::recovery::{Recovery, Request, Taken};
pub(crate) use self::recovery::{Savers, Stash};
pub use self::wire::CODEC;
pub(crate) use self::wire::{Parcel, to_worker};
use crate::data::Place;
use crate::notice::Rejection;
use crate::snapshot::{Began, RestoreError, Resume, Share};
use crate::stage::{Events, Outbox, Packet, Stage, Until, Usable, Worker};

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

    /// The same, with snapshots in [`Outputs::snapshots`], or from one, or both.
    fn run_plan_with(
        self,
        plan: &Arc<Plan>,
        until: Until,
        recovery: Recovery<'s, '_, T>,
    ) -> Result<Outputs<'s, T>, RestoreError>;
}

impl<'s, T: Watermark> RunPlan<'s, T> for StreamVec<'s, T, Events> {
    fn run_plan(self, plan: &Arc<Plan>, until: Until) -> Outputs<'s, T> {
        self.run_plan_with(plan, until, Recovery::default()).expect("only restoring can fail")
    }

    fn run_plan_with(
        self,
        plan: &Arc<Plan>,
        until: Until,
        recovery: Recovery<'s, '_, T>,
    ) -> Result<Outputs<'s, T>, RestoreError> {
        if recovery.resume.is_some_and(|resume| !resume.unordered.is_empty()) {
            return Err(RestoreError::OfTypedDataflow);
        }
        let stages = stages(self.scope(), plan, recovery.resume)?;
        let timeline = Timeline::new(self.scope(), Pace::watermarks(), Vec::new()).with_recovery(&recovery);
        let savers = Savers::new(self.scope(), timeline.may_be_saved());
        Ok(render(self, stages, timeline, until, savers))
    }
}

/// One worker's stages, with the plan that they follow.
pub(crate) struct Stages {
    plan: Arc<Plan>,
    stages: Vec<Stage>,
    began: Began,
}

/// This comes before any operator is built, so that a snapshot that does not fit leaves none half made.
pub(crate) fn stages<T: Ordered>(
    scope: Scope<'_, T>,
    plan: &Arc<Plan>,
    resume: Option<&Resume>,
) -> Result<Stages, RestoreError> {
    let (indexes, worker) = (0..plan.stages.len(), worker(scope));
    let Some(resume) = resume else {
        let stages = indexes.map(|index| Stage::new(plan.clone(), index, worker)).collect();
        return Ok(Stages { plan: plan.clone(), stages, began: Began::new() });
    };
    resume.check_plan(plan)?;
    let stages = indexes.map(|index| Stage::restore(resume, index, worker)).collect::<Result<_, _>>()?;
    Ok(Stages { plan: resume.plan.clone(), stages, began: resume.began.clone() })
}

/// Under epochs, `events` must have no late ones among them.
pub(crate) fn render<'s, T: Ordered>(
    events: StreamVec<'s, T, Events>,
    Stages { plan, stages, began }: Stages,
    timeline: Timeline<'s, T>,
    until: Until,
    savers: Savers<'s, T>,
) -> Outputs<'s, T> {
    let scope = events.scope();
    let packets = plan.stages.iter().map(|_| Vec::new()).collect();
    let (matches, notices, deferred, right_of_way) = Default::default();
    let mut wiring = Wiring { packets, matches, notices, savers, deferred, right_of_way };
    let notes = scan(events, &plan, &timeline, until, &mut wiring).broadcast();
    let clocked = Clocked { timeline, notes, until };
    // Operators get their turns in the order in which they are built.
    let mut stages = stages.into_iter().enumerate();
    stages.by_ref().take(plan.urgent_stages()).for_each(|indexed| stage(scope, &plan, indexed, &clocked, &mut wiring));
    let urgent = (plan.urgent_stages() > 0).then(|| scope.concatenate(wiring.matches.clone()));
    wiring.deferred.pop().into_iter().for_each(|events| backlog::scan(events, &plan, &mut wiring));
    stages.for_each(|indexed| stage(scope, &plan, indexed, &clocked, &mut wiring));
    if wiring.savers.is_asked() {
        save_clock(&clocked, &mut wiring.savers);
    }
    let snapshots = wiring.savers.gather(scope, plan.clone(), began);
    Outputs::new(
        &plan,
        (scope.concatenate(wiring.matches), urgent),
        scope.concatenate(wiring.notices),
        snapshots,
        clocked,
    )
}

fn save_clock<'s, T: Ordered>(clocked: &Clocked<'s, T>, savers: &mut Savers<'s, T>) {
    let mut builder = OperatorBuilder::new("EplClock".into(), clocked.notes.scope());
    let (mut port, least) = (savers.port(&mut builder), clocked.timeline.least_watermark());
    clocked.build_with_clock(builder, move |turn, clock, _| {
        port.save(turn, || {
            Some(Share { clock: Some(clock.save(turn.watermark.unwrap_or(least))), ..Share::default() })
        });
        None
    });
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
    timeline: &Timeline<'s, T>,
    until: Until,
    wiring: &mut Wiring<'s, T>,
) -> StreamVec<'s, T, Note> {
    let (plan, worker) = (plan.clone(), worker(events.scope()));
    let (pace, least) = (timeline.pace.clone(), timeline.least_watermark());
    let mut builder = OperatorBuilder::new("EplScan".into(), events.scope());
    let mut input = builder.new_input(events, Pipeline);
    let (defers, right_of_way) = (plan.schedule == Schedule::Priority, wiring.right_of_way.clone());
    let stages = reading_stages(&plan, plan.inputs().map(|input| input.0));
    let mut ports = Ports::new(
        &mut builder,
        &plan,
        stages.into_iter().filter(|&stage| !defers || stage < plan.urgent_stages()),
        wiring,
    );
    let mut backlog = defers.then(|| Port::wired(&mut builder, &mut wiring.deferred));
    let (mut note_port, notes) = Port::new(&mut builder);
    builder.build(move |mut capabilities| {
        let (mut outbox, mut for_notes) = (Outbox::default(), capabilities.pop());
        outbox.deferred = defers.then(Vec::new);
        move |frontiers| {
            right_of_way.claim();
            input.for_each(|stamp, batches| {
                let Some(time) = stamp.least() else { return };
                let watermark = pace.watermark(time).unwrap_or(Micros::MIN);
                let usable = Usable { resumed_at: least, watermark, latest: until.latest() };
                let seen = batches.drain(..).filter_map(|events| events.admit(&plan, worker, usable, &mut outbox));
                // Under epochs, the time of a table's update is made up, and must not move the clock.
                let seen = seen.filter(|seen| seen.has_events() || pace.lateness().is_none()).map(Note::Seen).collect();
                let capability = |port| stamp.delayed(time, port);
                note_port.give(seen, &capability);
                ports.flush(&mut outbox, &capability);
                backlog
                    .iter_mut()
                    .zip(&mut outbox.deferred)
                    .for_each(|(port, events)| port.give(std::mem::take(events), &capability));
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
    (index, mut stage): (usize, Stage),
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
    let (mut share_port, mut stash) = (wiring.savers.port(&mut builder), Stash::new());
    let (mut outbox, plan, peers, mut has_told) = (Outbox::default(), plan.clone(), scope.peers(), false);
    let (is_urgent, mut right_of_way) = (index < plan.urgent_stages(), wiring.right_of_way.clone());
    let stands_back = plan.schedule == Schedule::Priority && !is_urgent;
    let fits = move |packet: &Packet| {
        let feed = plan.feeds.get(packet.feed).filter(|feed| plan.nodes[feed.node].stage == index);
        let has_layout = || packet.events.is_empty() || packet.events.has_layout(plan.feed_types(packet.feed));
        packet.feed == STOP || feed.is_some() && has_layout()
    };
    clocked.build_with_clock(builder, move |turn, clock, reading| {
        if is_urgent {
            right_of_way.claim();
        } else if stands_back && right_of_way.gives_way() {
            // Its capabilities stay where they are.
            return Some(Micros::MIN);
        }
        input.for_each(|stamp, parcel| stash.add(stamp.least(), parcel.open(&fits)));
        stash.take(turn).for_each(|packet| match packet {
            Ok(Packet { feed: STOP, .. }) => stage.stop(),
            Ok(packet) => stage.receive(packet.feed, packet.events, &mut outbox),
            Err(cause) => outbox.rejections.push(Rejection::new(Place::at(0, 0), None, cause.into())),
        });
        let reached =
            reading.and_then(|reading| Some(stage.run(reading, &mut outbox)).filter(|&time| time < reading.horizon));
        if reached.is_none() {
            let share = || Share { records: stage.save(clock), counts: stage.save_counts(), ..Share::default() };
            share_port.save(turn, || (!stage.has_stopped()).then(share));
            if turn.is_last() {
                stage.finish(&mut outbox);
            }
        }
        ports.flush(&mut outbox, &|port| turn.capability(port));
        if stage.has_stopped() && !std::mem::replace(&mut has_told, true) {
            ports.stop_readers(peers, &|port| turn.capability(port));
        }
        reached
    });
}
