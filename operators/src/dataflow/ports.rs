//! The outputs that the scan and the stages have in common, and the way an [`Outbox`] leaves through them.

use std::sync::Arc;

use epl_compiler::Plan;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::StreamVec;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use super::Watermark;
use crate::notice::Notice;
use crate::stage::{Matches, Outbox, Packet};

/// One output of an operator.
pub(super) struct Port<T: Watermark, D: 'static> {
    index: usize,
    output: OutputBuilder<T, CapacityContainerBuilder<Vec<D>>>,
}

impl<T: Watermark, D: 'static> Port<T, D> {
    pub fn new<'s>(builder: &mut OperatorBuilder<'s, T>) -> (Self, StreamVec<'s, T, D>) {
        let index = builder.shape().outputs();
        let (output, stream) = builder.new_output();
        (Self { index, output: OutputBuilder::from(output) }, stream)
    }

    /// Sends `items` under the capability that `capability` gives for this port's number.
    pub fn give(&mut self, mut items: Vec<D>, capability: &impl Fn(usize) -> Capability<T>) {
        if !items.is_empty() {
            self.output.activate().session(&capability(self.index)).give_container(&mut items);
        }
    }
}

/// The streams that the operators built so far have made.
pub(super) struct Wiring<'s, T: Watermark> {
    /// For each stage, those that lead to it.
    pub packets: Vec<Vec<StreamVec<'s, T, Packet>>>,
    pub matches: Vec<StreamVec<'s, T, Matches>>,
    pub notices: Vec<StreamVec<'s, T, Notice>>,
}

pub(super) struct Ports<T: Watermark> {
    plan: Arc<Plan>,
    /// Each with the stage that it leads to.
    packets: Vec<(usize, Port<T, Packet>)>,
    matches: Port<T, Matches>,
    notices: Port<T, Notice>,
}

impl<T: Watermark> Ports<T> {
    /// Adds outputs for rows, for notices, and for the packets of each of `stages`.
    pub fn new<'s>(
        builder: &mut OperatorBuilder<'s, T>,
        plan: &Arc<Plan>,
        stages: impl IntoIterator<Item = usize>,
        wiring: &mut Wiring<'s, T>,
    ) -> Self {
        fn wired<'s, T: Watermark, D>(
            builder: &mut OperatorBuilder<'s, T>,
            to: &mut Vec<StreamVec<'s, T, D>>,
        ) -> Port<T, D> {
            let (port, stream) = Port::new(builder);
            to.push(stream);
            port
        }
        let packets = stages.into_iter().map(|stage| (stage, wired(builder, &mut wiring.packets[stage]))).collect();
        Self {
            plan: plan.clone(),
            packets,
            matches: wired(builder, &mut wiring.matches),
            notices: wired(builder, &mut wiring.notices),
        }
    }

    pub fn flush(&mut self, outbox: &mut Outbox, capability: &impl Fn(usize) -> Capability<T>) {
        for (stage, port) in &mut self.packets {
            let is_for_stage = |packet: &mut Packet| self.plan.nodes[self.plan.feeds[packet.feed].node].stage == *stage;
            port.give(outbox.packets.extract_if(.., is_for_stage).collect(), capability);
        }
        self.matches.give(std::mem::take(&mut outbox.matches), capability);
        self.notices.give(outbox.take_notices(), capability);
    }
}
