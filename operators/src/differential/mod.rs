//! Differential collections as tables and as events that can be taken back.

mod history;
mod keys;
mod revisable;
mod table;

use differential_dataflow::{AsCollection, VecCollection};
use epl_compiler::Value;
use epl_compiler::plan::{Stream, StreamId};
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use self::keys::Keying;
pub use self::revisable::{Revisable, RevisableBuilder, Revised};
use crate::data::{Batch, Column, Position};
use crate::dataflow::{Ordered, Port};
use crate::notice::Failure;
use crate::rows::Encoder;
use crate::stage::Events;
use crate::typed::ties;

/// A collection that changes by each item's count at the item's timestamp.
pub(crate) fn collect<'s, T: Ordered, D: Clone + 'static>(
    items: StreamVec<'s, T, (D, isize)>,
) -> VecCollection<'s, T, D> {
    let updates = items.unary::<CapacityContainerBuilder<Vec<_>>, _, _, _>(Pipeline, "EplCollect", |_, _| {
        |input, output| {
            input.for_each(|stamp, items| {
                let Some(time) = stamp.least() else { return };
                output.session(&stamp).give_iterator(items.drain(..).map(|(item, diff)| (item, time.clone(), diff)));
            })
        }
    });
    updates.as_collection()
}

/// The updates of a collection, each at its own timestamp. That may be later than the timestamp of its message.
fn updates<'s, T: Ordered, D: Clone + 'static>(collection: VecCollection<'s, T, D>) -> StreamVec<'s, T, (D, isize)> {
    let mut builder = OperatorBuilder::new("EplUpdates".into(), collection.inner.scope());
    let mut input = builder.new_input(collection.inner, Pipeline);
    builder.set_notify_for(0, FrontierInterest::Never);
    let (mut port, updates) = Port::new(&mut builder);
    builder.build(move |_| {
        move |_| {
            input.for_each(|stamp, updates| {
                let Some(least) = stamp.least() else { return };
                updates.sort_by(|a, b| a.1.cmp(&b.1));
                port.give_each(updates.drain(..).map(|(item, time, diff)| (time, (item, diff))), &|port| {
                    stamp.delayed(least, port)
                });
            })
        }
    });
    updates
}

/// An event, and the change in how many of it there are.
#[derive(Clone, Serialize, Deserialize)]
struct Change {
    /// Whose it is. The changes of one key meet on one worker.
    key: Vec<u8>,
    /// Its time, its tie field and a hash of its content: its place in event order, and its identity.
    order: (Micros, u64, u64),
    stream: Option<StreamId>,
    values: Vec<Value>,
    diff: isize,
}

/// Encodes rows, each with its time and its diff. One that does not fit is given to `fail`, with its diff.
fn changes<'a, R: Serialize + 'a>(
    rows: impl Iterator<Item = (Micros, &'a (R, isize))>,
    encoder: &mut Encoder,
    keying: &Keying,
    mut fail: impl FnMut(Failure, isize),
) -> Vec<Change> {
    let mut diffs = Vec::new();
    for (time, (row, diff)) in rows {
        let before = encoder.len();
        match encoder.push(row, time, 0) {
            Ok(stream) => diffs.extend((encoder.len() > before).then_some((stream, *diff))),
            Err(error) => fail(encoder.router.failure(row, time, error), *diff),
        }
    }
    let mut changes = Vec::new();
    for (stream, events) in encoder.take() {
        let hashes = ties::content_hashes(stream, &events);
        let diffs = diffs.iter().filter(|diff| diff.0 == stream).map(|diff| diff.1);
        for (row, (key, diff)) in keying.keys(stream, &events, &hashes).into_iter().zip(diffs).enumerate() {
            let order = (events.end_times()[row], ties::position(&events, row), hashes[row]);
            changes.push(Change {
                key,
                order,
                stream,
                values: events.columns().iter().map(|column| column.get(row)).collect(),
                diff,
            });
        }
    }
    changes
}

/// Events of `stream`, each from a time, the bits of a position, and values.
fn events(stream: Option<(StreamId, &Stream)>, rows: &[(Micros, u64, &[Value])]) -> Events {
    let fields = stream.iter().flat_map(|stream| &stream.1.fields).enumerate();
    let columns = fields.map(|(at, field)| Column::from_values(field.ty, rows.iter().map(|row| row.2[at].clone())));
    let (times, positions) = rows.iter().map(|row| (row.0, Position::from_bits(row.1))).unzip();
    Events::new(stream.map(|stream| stream.0), Batch::new(times, positions, columns.collect()))
}
