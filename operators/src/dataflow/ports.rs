//! The outputs of operators, and the way an [`Outbox`] leaves through those that the scan and the stages have.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use epl_compiler::Plan;
use timely::Container;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::operators::generic::OutputBuilder;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{Capability, CapabilityTrait};
use timely::dataflow::{Stream, StreamVec};
use timely::progress::{ChangeBatch, Stamp};

use super::backlog::RightOfWay;
use super::wire::Parcel;
use super::{Ordered, Savers};
use crate::data::Batch;
use crate::notice::Notice;
use crate::stage::{Events, Matches, Outbox, Packet};

/// One output of an operator. Its methods take a function that gives a capability for the output with some number.
pub(crate) struct Port<T: Ordered, C: Container> {
    index: usize,
    output: OutputBuilder<T, CapacityContainerBuilder<C>>,
}

impl<T: Ordered, C: Container> Port<T, C> {
    pub fn new<'s>(builder: &mut OperatorBuilder<'s, T>) -> (Self, Stream<'s, T, C>) {
        let index = builder.shape().outputs();
        let (output, stream) = builder.new_output();
        (Self { index, output: OutputBuilder::from(output) }, stream)
    }

    /// A port whose stream is added to `streams`.
    pub fn wired<'s>(builder: &mut OperatorBuilder<'s, T>, streams: &mut Vec<Stream<'s, T, C>>) -> Self {
        let (port, stream) = Self::new(builder);
        streams.push(stream);
        port
    }

    pub fn give(&mut self, mut items: C, capability: &impl Fn(usize) -> Capability<T>) {
        if items.record_count() > 0 {
            self.output.activate().session(&capability(self.index)).give_container(&mut items);
        }
    }
}

impl<T: Ordered, D: 'static> Port<T, Vec<D>> {
    /// Sends each item at its own timestamp, or at the capability's if that is later.
    pub fn give_each(&mut self, items: impl IntoIterator<Item = (T, D)>, capability: &impl Fn(usize) -> Capability<T>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_none() {
            return;
        }
        let (held, mut output, mut group) = (capability(self.index), self.output.activate(), Vec::new());
        while let Some((time, first)) = items.next() {
            group.clear();
            // Most times have one item.
            group.reserve_exact(1);
            group.push(first);
            while let Some((_, next)) = items.next_if(|item| item.0 == time) {
                group.push(next);
            }
            output.session(&Later { held: &held, time }).give_container(&mut group);
        }
    }
}

/// A capability, lent for a later time. A delayed one would put two changes in timely's accounts, only to cancel them.
struct Later<'a, T: Ordered> {
    held: &'a Capability<T>,
    time: T,
}

impl<T: Ordered> CapabilityTrait<T> for Later<'_, T> {
    fn stamp(&self) -> Stamp<T> {
        Stamp::from_elem(self.held.time().max(&self.time).clone())
    }

    fn valid_for_output(&self, changes: &Rc<RefCell<ChangeBatch<T>>>, port: usize) -> bool {
        self.held.valid_for_output(changes, port)
    }
}

/// The streams that the operators built so far have made.
pub(super) struct Wiring<'s, T: Ordered> {
    /// For each stage, those that lead to it.
    pub packets: Vec<Vec<Stream<'s, T, Parcel>>>,
    pub matches: Vec<StreamVec<'s, T, Matches>>,
    pub notices: Vec<StreamVec<'s, T, Notice>>,
    pub savers: Savers<'s, T>,
    /// The input events that have not been through the filters of the stages that are not urgent.
    pub deferred: Vec<StreamVec<'s, T, Events>>,
    pub right_of_way: RightOfWay,
}

/// In place of a packet's feed: its sender has stopped, so the stage that gets it must stop too.
pub(super) const STOP: usize = u32::MAX as usize;

pub(super) struct Ports<T: Ordered> {
    plan: Arc<Plan>,
    /// Each with the stage that it leads to.
    packets: Vec<(usize, Port<T, Parcel>)>,
    matches: Port<T, Vec<Matches>>,
    notices: Port<T, Vec<Notice>>,
}

impl<T: Ordered> Ports<T> {
    /// Adds outputs for rows, for notices, and for the packets of each of `stages`.
    pub fn new<'s>(
        builder: &mut OperatorBuilder<'s, T>,
        plan: &Arc<Plan>,
        stages: impl IntoIterator<Item = usize>,
        wiring: &mut Wiring<'s, T>,
    ) -> Self {
        Self {
            plan: plan.clone(),
            packets: stages
                .into_iter()
                .map(|stage| (stage, Port::wired(builder, &mut wiring.packets[stage])))
                .collect(),
            matches: Port::wired(builder, &mut wiring.matches),
            notices: Port::wired(builder, &mut wiring.notices),
        }
    }

    pub fn stop_readers(&mut self, peers: usize, capability: &impl Fn(usize) -> Capability<T>) {
        let packets: Vec<_> =
            (0..peers).map(|worker| Packet { worker, feed: STOP, events: Batch::default() }).collect();
        self.packets.iter_mut().for_each(|(_, port)| port.give(packets.clone().into(), capability));
    }

    pub fn flush(&mut self, outbox: &mut Outbox, capability: &impl Fn(usize) -> Capability<T>) {
        for (stage, port) in &mut self.packets {
            let is_for_stage = |packet: &mut Packet| self.plan.nodes[self.plan.feeds[packet.feed].node].stage == *stage;
            port.give(outbox.packets.extract_if(.., is_for_stage).collect::<Vec<_>>().into(), capability);
        }
        self.matches.give(std::mem::take(&mut outbox.matches), capability);
        self.notices.give(outbox.take_notices(), capability);
    }
}
