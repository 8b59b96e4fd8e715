//! Runs a plan over streams of the host's own types.
//!
//! ```text
//!  rows ─ times ─ lateness ─ encode ─ exchange ─ ties ─▶ the plan's operators ─▶ rows of each query
//!                    └─ late rows
//! ```

mod encode;
pub(crate) mod ties;

use std::collections::BTreeSet;
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{LATE_STREAM, StreamId};
use epl_compiler::time::{Micros, TimeUnit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::dataflow::operators::Concatenate;
use timely::dataflow::{Scope, Stream, StreamVec};

use crate::dataflow::{
    LateEvents, Ordered, Outputs, Pace, Parcel, Recovery, Request, Savers, Timeline, render, stages,
};
use crate::notice::Failure;
use crate::rows::{Error, NO_TIME, Reading, Router, Target};
use crate::snapshot::Resume;
use crate::stage::{Events, Until};
use crate::timed::Gate;

/// Finds patterns in a timely stream. The [crate's docs](crate) open with an example.
pub trait Epl<'s, T: Ordered> {
    /// Starts to attach `plan`, with these rows as the events of `target`.
    ///
    /// The rows are structs, maps, [`Row`](crate::Row)s, or enums of those. They need `Deserialize` only so that their
    /// type can be checked against the program before any data flows.
    fn epl(self, plan: &Arc<Plan>, target: impl Into<Target>, pace: Pace<T>) -> EplBuilder<'s, T>;
}

impl<'s, T: Ordered, R: Serialize + DeserializeOwned + 'static> Epl<'s, T> for StreamVec<'s, T, R> {
    fn epl(self, plan: &Arc<Plan>, target: impl Into<Target>, pace: Pace<T>) -> EplBuilder<'s, T> {
        let setup = Setup::new(plan.clone(), pace);
        EplBuilder { scope: self.scope(), setup, until: Until::LastEvent, resume: None, inputs: Vec::new() }
            .input(target, self)
    }
}

/// A plan that is being attached to a dataflow. Its methods may be called in any order before [`EplBuilder::run`].
#[must_use = "nothing is added to the dataflow until `run`"]
pub struct EplBuilder<'s, T: Ordered> {
    scope: Scope<'s, T>,
    setup: Setup<'s, T>,
    until: Until,
    resume: Option<Arc<Resume>>,
    pub(crate) inputs: Vec<Begin<'s, T>>,
}

/// An input is attached in two steps, since under epochs the watermark of each depends on all the others.
pub(crate) type Begin<'s, T> = Box<dyn FnOnce(&mut Setup<'s, T>) -> Result<Finish<'s, T>, Error> + 's>;
pub(crate) type Finish<'s, T> = Box<dyn FnOnce(&Timeline<'s, T>, &mut Attached<'s, T>) + 's>;

/// What the first step of an input reads and adds to.
pub(crate) struct Setup<'s, T: Ordered> {
    pub plan: Arc<Plan>,
    pub pace: Pace<T>,
    pub reading: Reading,
    pub fed: BTreeSet<StreamId>,
    pub peaks: Vec<StreamVec<'s, T, Micros>>,
    requests: Option<StreamVec<'s, T, Request>>,
}

/// What the second step adds to.
pub(crate) struct Attached<'s, T: Ordered> {
    /// Events whose ties are still to be broken.
    tied: Vec<Stream<'s, T, Parcel>>,
    pub events: Vec<StreamVec<'s, T, Events>>,
    pub failures: Vec<StreamVec<'s, T, Failure>>,
    late: Vec<LateEvents<'s, T>>,
}

impl<T: Ordered> Setup<'_, T> {
    pub fn new(plan: Arc<Plan>, pace: Pace<T>) -> Self {
        Self { plan, pace, reading: Reading::default(), fed: BTreeSet::new(), peaks: Vec::new(), requests: None }
    }

    /// Checks that rows of type `R` can be the events of `target`.
    pub fn router<R: DeserializeOwned>(&mut self, target: &Target) -> Result<Router, Error> {
        let router = Router::new(&self.plan, target, self.reading.clone())?;
        for stream in router.check::<R>()? {
            if self.pace.lateness().is_some() && router.time_field(Some(stream)).is_none() {
                let name = &self.plan.streams[stream].name;
                return Err(Error::new(format_args!(
                    "epochs are not times, so `{name}` needs a TIME field, or a call of `time_field`"
                )));
            }
            self.fed.insert(stream);
        }
        Ok(router)
    }

    /// Fails if a query reads a stream that would never have an event.
    pub fn check_all_are_fed(&self) -> Result<(), Error> {
        let mut read = self.plan.inputs().filter(|(_, stream, _)| !stream.readers.is_empty() && !stream.is_written);
        match read
            .find(|(id, stream, _)| !self.fed.contains(id) || stream.name == LATE_STREAM)
            .map(|input| &*input.1.name)
        {
            Some(LATE_STREAM) => Err(Error::new("only the `epl` command feeds `_late_`: use `Outputs::late`")),
            Some(name) => Err(Error::new(format_args!("the program reads `{name}`, but nothing is attached to it"))),
            None => Ok(()),
        }
    }
}

impl<'s, T: Ordered> EplBuilder<'s, T> {
    /// Attaches another stream. If `target` is a table, each row replaces the one that has its key.
    pub fn input<R: Serialize + DeserializeOwned + 'static>(
        mut self,
        target: impl Into<Target>,
        rows: StreamVec<'s, T, R>,
    ) -> Self {
        let target = target.into();
        self.inputs.push(Box::new(move |setup| {
            let router = setup.router::<R>(&target)?;
            let (mut timer, pace) = (router.clone(), setup.pace.clone());
            let times =
                move |rows: &[R], timestamp: &T| timer.times(rows, pace.watermark(timestamp).unwrap_or(NO_TIME));
            let gate = Gate::new(rows, (setup.pace.clone(), setup.requests.is_some()), &mut setup.peaks, times);
            Ok(Box::new(move |timeline, attached| encode::attach(gate.open(timeline), router, attached)))
        }));
        self
    }

    /// Takes event time from the field `name`, which is a number of `unit` or RFC 3339 text. A stream that declares
    /// its own `TIME` field keeps that name, in this unit.
    ///
    /// Without this call, a declared field is in milliseconds, and the time of any other event is its timestamp.
    pub fn time_field(mut self, name: &str, unit: TimeUnit) -> Self {
        self.setup.reading.set_time(name, unit);
        self
    }

    /// Orders the events of one time by the field `name`, which is a whole number that is not negative.
    ///
    /// Events that still tie are ordered by a hash of their stream and of the fields that the program reads.
    pub fn ties_by(mut self, name: &str) -> Self {
        self.setup.reading.tie_field = Some(name.into());
        self
    }

    /// Says where the clock stops when the inputs close. By default it is at the last event, and timers that are
    /// due later do not fire. It never goes back behind a watermark that the operators have seen.
    pub fn until(self, until: Until) -> Self {
        Self { until, ..self }
    }

    /// Has [`Outputs::snapshots`] give a snapshot for each of `requests`, and one when the inputs close. The frontier
    /// of `requests` holds the plan back as that of an input does, so advance it with them.
    pub fn snapshots(mut self, requests: StreamVec<'s, T, Request>) -> Self {
        self.setup.requests = Some(requests);
        self
    }

    /// Goes on from a snapshot, which every worker must be given. Send the events that it does not have: those that
    /// were sent at its timestamp or later.
    pub fn resume(self, resume: Arc<Resume>) -> Self {
        Self { resume: Some(resume), ..self }
    }

    /// Adds the operators. It fails if a name or a type does not fit the program, or an input stream is left out.
    pub fn run(mut self) -> Result<Outputs<'s, T>, Error> {
        let finishes = self.inputs.into_iter().map(|begin| begin(&mut self.setup)).collect::<Result<Vec<_>, _>>()?;
        self.setup.check_all_are_fed()?;
        let Setup { plan, pace, peaks, requests, reading, .. } = self.setup;
        let recovery = Recovery { requests, resume: self.resume.as_deref() };
        let stages = stages(self.scope, &plan, recovery.resume).map_err(Error::new)?;
        let timeline = Timeline::new(self.scope, pace, peaks).with_recovery(&recovery);
        let mut savers = Savers::new(self.scope, timeline.may_be_saved());
        let waiting =
            ties::restore(recovery.resume, reading.tie_field.is_some(), (self.scope.index(), self.scope.peers()));
        let mut attached = Attached { tied: Vec::new(), events: Vec::new(), failures: Vec::new(), late: Vec::new() };
        finishes.into_iter().for_each(|finish| finish(&timeline, &mut attached));
        let Attached { tied, mut events, mut failures, late } = attached;
        events.push(ties::break_ties(
            self.scope.concatenate(tied),
            waiting,
            &plan,
            &timeline,
            (&mut failures, &mut savers),
        ));
        let mut outputs = render(self.scope.concatenate(events), stages, timeline, self.until, savers);
        (outputs.failures, outputs.late) = (failures, late);
        Ok(outputs)
    }
}
