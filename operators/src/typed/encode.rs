//! The operator that turns the host's rows into batches.

use std::any::{Any, TypeId};
use std::rc::Rc;

use serde::Serialize;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use super::{Attached, ties};
use crate::dataflow::{Ordered, Port};
use crate::rows::{Encoder, Router};
use crate::timed::{Late, Timed};

/// The rows that make a full batch.
const BATCH_ROWS: usize = 4096;

pub(super) fn attach<'s, T: Ordered, R: Serialize + 'static>(
    (timed, late): (StreamVec<'s, T, Timed<R>>, StreamVec<'s, T, Late<R>>),
    router: Router,
    attached: &mut Attached<'s, T>,
) {
    let (peers, has_tie_field, mut encoder) = (timed.scope().peers(), router.has_tie_field(), Encoder::new(router));
    let mut builder = OperatorBuilder::new("EplEncode".into(), timed.scope());
    let (mut input, mut late_input) = (builder.new_input(timed, Pipeline), builder.new_input(late, Pipeline));
    (0..2).for_each(|input| builder.set_notify_for(input, FrontierInterest::Never));
    let mut port = Port::wired(&mut builder, &mut attached.tied);
    let mut failure_port = Port::wired(&mut builder, &mut attached.failures);
    let (mut late_port, late) = Port::new(&mut builder);
    attached.late.push((TypeId::of::<R>(), late));
    builder.build(move |_| {
        move |_| {
            input.for_each(|stamp, batches| {
                let Some(time) = stamp.least() else { return };
                let (capability, mut packets, mut failures) =
                    (|port| stamp.delayed(time, port), Vec::new(), Vec::new());
                let last = batches.len().saturating_sub(1);
                for (index, Timed { times, rows }) in batches.drain(..).enumerate() {
                    encoder.extend(rows, &times, &mut failures);
                    if encoder.len() >= BATCH_ROWS || index == last {
                        encoder
                            .take()
                            .for_each(|(stream, batch)| ties::route(stream, batch, has_tie_field, peers, &mut packets));
                    }
                }
                port.give(packets.into(), &capability);
                failure_port.give(failures, &capability);
            });
            late_input.for_each(|stamp, late| {
                let Some(time) = stamp.least() else { return };
                let capability = |port| stamp.delayed(time, port);
                let failures = late.iter().map(|late| encoder.router.failure(&late.row, late.time, late.cause()));
                failure_port.give(failures.collect(), &capability);
                late_port.give(late.drain(..).map(|late| Rc::new(late.row) as Rc<dyn Any>).collect(), &capability);
            });
        }
    });
}
