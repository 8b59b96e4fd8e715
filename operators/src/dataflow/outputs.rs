//! What a running plan gives, as batches and as the host's own types.

use std::any::{Any, TypeId, type_name};
use std::rc::Rc;
use std::sync::Arc;

use epl_compiler::Plan;
use serde::de::DeserializeOwned;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concatenate, Exchange};
use timely::progress::operate::FrontierInterest;

use super::{Clocked, Merger, Ordered, Port, Taken};
use crate::data::key::stable_hash;
use crate::notice::{Failure, Notice};
use crate::rows::{Decoder, Error};
use crate::stage::Matches;
use crate::timed::InTime;

/// The late events of one input, with their type.
pub(crate) type LateEvents<'s, T> = (TypeId, StreamVec<'s, T, Rc<dyn Any>>);

/// What a plan gives. A stream that nothing reads is dropped, and holds nothing back.
pub struct Outputs<'s, T: Ordered> {
    /// The rows of the printed queries, as column batches. Each query's are in event order on each worker. A batch's
    /// timestamp is no later than that of any of its rows.
    pub matches: StreamVec<'s, T, Matches>,
    /// If some queries have a `DEADLINE`, the part of `matches` that they and the queries that feed them make. Its
    /// frontier does not wait for the others.
    pub urgent: Option<StreamVec<'s, T, Matches>>,
    /// The events and rows that the plan's own operators dropped and, at the end, counts.
    pub notices: StreamVec<'s, T, Notice>,
    /// If there is a stream of [`Request`](crate::Request)s, a snapshot for each and one at the end, on worker 0.
    pub snapshots: StreamVec<'s, T, Taken<T>>,
    /// Puts the rows of all queries and workers in one order.
    pub merger: Merger<'s, T>,
    plan: Arc<Plan>,
    /// `matches`, for many readers without copying.
    shared: Option<StreamVec<'s, T, Rc<Matches>>>,
    /// Those that arise in turning the host's types into events, and rows into the host's types.
    pub(crate) failures: Vec<StreamVec<'s, T, Failure>>,
    pub(crate) late: Vec<LateEvents<'s, T>>,
}

impl<'s, T: Ordered> Outputs<'s, T> {
    pub(super) fn new(
        plan: &Arc<Plan>,
        (matches, urgent): (StreamVec<'s, T, Matches>, Option<StreamVec<'s, T, Matches>>),
        notices: StreamVec<'s, T, Notice>,
        snapshots: StreamVec<'s, T, Taken<T>>,
        clocked: Clocked<'s, T>,
    ) -> Self {
        let (plan, merger) = (plan.clone(), Merger(clocked));
        Self { matches, urgent, notices, snapshots, merger, plan, shared: None, failures: Vec::new(), late: Vec::new() }
    }

    /// The rows of `query`, in event order on each worker.
    ///
    /// `R` is a struct whose fields are columns, `_start_time_` or `_end_time_`; a tuple of all the columns; a map; or
    /// a [`Row`](crate::Row). The error names a field that does not fit.
    ///
    /// A row carries the timestamp of its end time. Under [`Pace::epochs`](crate::Pace::epochs) it carries the epoch
    /// that moved the watermark past its end or, if closing the input fired it, the last frontier before that.
    pub fn rows<R: DeserializeOwned + 'static>(&mut self, query: &str) -> Result<StreamVec<'s, T, R>, Error> {
        let (decoder, pace) = (Decoder::new::<R>(&self.plan, query)?, self.merger.0.timeline.pace.clone());
        let matches = match self.urgent.clone().filter(|_| self.plan.queries[decoder.query].deadline.is_some()) {
            Some(urgent) => urgent.map(Rc::new),
            None => self.shared.get_or_insert_with(|| self.matches.clone().map(Rc::new)).clone(),
        };
        let mut builder = OperatorBuilder::new(format!("EplRows({query})"), matches.scope());
        let mut input = builder.new_input(matches, Pipeline);
        builder.set_notify_for(0, FrontierInterest::Never);
        let ((mut port, rows), mut failure_port) =
            (Port::new(&mut builder), Port::wired(&mut builder, &mut self.failures));
        builder.build(move |_| {
            move |_| {
                input.for_each(|stamp, batches| {
                    let Some(time) = stamp.least() else { return };
                    let (capability, mut failures) = (|port| stamp.delayed(time, port), Vec::new());
                    let rows = batches.iter().flat_map(|matches| decoder.rows(matches));
                    let rows = rows.filter_map(|row| row.map_err(|failure| failures.push(failure)).ok());
                    port.give_each(rows.map(|(end, row)| (pace.timestamp(end), row)), &capability);
                    failure_port.give(failures, &capability);
                    batches.clear();
                })
            }
        });
        Ok(rows)
    }

    /// The rows of `query` as a differential collection, to which each is added at its timestamp.
    #[cfg(feature = "differential")]
    pub fn collection<R: DeserializeOwned + Clone + 'static>(
        &mut self,
        query: &str,
    ) -> Result<differential_dataflow::VecCollection<'s, T, R>, Error> {
        Ok(crate::differential::collect(self.rows::<R>(query)?.map(|row| (row, 1))))
    }

    /// The events of the inputs of type `R` that came behind the watermark, and were not used. Each is in
    /// [`Outputs::failures`] too.
    pub fn late<R: Clone + 'static>(&self) -> Result<StreamVec<'s, T, R>, Error> {
        let inputs: Vec<_> =
            self.late.iter().filter(|late| late.0 == TypeId::of::<R>()).map(|late| late.1.clone()).collect();
        if inputs.is_empty() {
            return Err(Error::new(format_args!("no input is a stream of `{}`", type_name::<R>())));
        }
        Ok(self.matches.scope().concatenate(inputs).flat_map(|event| event.downcast_ref::<R>().cloned()))
    }

    /// Every event and row that was dropped, once. It comes last, since [`Outputs::rows`] adds to it.
    pub fn failures(self) -> StreamVec<'s, T, Failure> {
        let (scope, plan) = (self.notices.scope(), self.plan);
        let rejections =
            self.notices.flat_map(Notice::into_rejection).exchange(|rejection| stable_hash(rejection.time));
        // An event that goes to every worker, or to two aliases, fails the same way in each.
        let rejections = InTime::new(rejections.map(|rejection| (rejection.time, rejection)), self.merger.0.timeline);
        let unique = rejections.release("EplFailures", |due, _| {
            due.sort();
            due.dedup();
        });
        scope.concatenate(self.failures.into_iter().chain([unique.map(move |rejection| rejection.into_failure(&plan))]))
    }
}
