//! One order for the rows of all queries and workers.

use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use super::{Clocked, Ordered, Port};
use crate::data::Batch;
use crate::stage::Reorder;

/// Merges rows by the clock of the plan that made them.
pub struct Merger<'s, T: Ordered>(pub(super) Clocked<'s, T>);

impl<'s, T: Ordered> Merger<'s, T> {
    /// Gathers `rows` on `worker`, and gives them out in event order once the clock has passed them. That order is
    /// the same at any number of workers. In a cluster, each worker should name the first of its own process.
    ///
    /// The batches must all have the same columns. Make them of the plan's rows with [`Batch::with_columns`]: for
    /// example each row's text, so that the workers share the work of formatting.
    pub fn merge_on(&self, worker: usize, rows: StreamVec<'s, T, Batch>) -> StreamVec<'s, T, Batch> {
        let mut builder = OperatorBuilder::new("EplMerge".into(), rows.scope());
        let mut input = builder.new_input(rows, Exchange::new(move |_: &Batch| worker as u64));
        let ((mut port, merged), mut queue) = (Port::new(&mut builder), Reorder::default());
        self.0.build(builder, move |turn, reading| {
            input.for_each(|_, batches| batches.drain(..).for_each(|batch| queue.push(batch)));
            let horizon = reading?.horizon;
            let ready = std::iter::from_fn(|| {
                Some(queue.take_before(queue.slice_end(horizon))).filter(|batch| !batch.is_empty())
            });
            port.give(ready.collect(), &|port| turn.capability(port));
            None
        });
        merged
    }

    /// [`Merger::merge_on`] worker 0.
    pub fn merge(&self, rows: StreamVec<'s, T, Batch>) -> StreamVec<'s, T, Batch> {
        self.merge_on(0, rows)
    }
}
