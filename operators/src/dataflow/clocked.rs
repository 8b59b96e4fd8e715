//! The loop that every operator with timers runs: read the clock, work towards it, and follow the frontier.

use epl_compiler::time::Micros;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use super::Watermark;
use crate::stage::{Clock, Reading, Seen, Until};

/// What an operator needs to keep the same clock as all the others.
#[derive(Clone)]
pub(super) struct Timeline<'s, T: Watermark> {
    /// The times of every worker's input.
    pub seen: StreamVec<'s, T, Seen>,
    pub until: Until,
}

/// One activation of an operator.
pub(super) struct Turn<'a, T: Watermark> {
    /// `None` until the run has begun.
    pub reading: Option<Reading>,
    pub input_has_ended: bool,
    capabilities: &'a [Capability<T>],
}

impl<T: Watermark> Turn<'_, T> {
    pub fn capability(&self, port: usize) -> Capability<T> {
        self.capabilities[port].clone()
    }
}

impl<'s, T: Watermark> Timeline<'s, T> {
    /// Finishes an operator. `logic` takes in its input and does some work. If it stops short of the clock's
    /// horizon, it returns the time that it has reached, and is called again.
    ///
    /// The operator has one capability for each output. They follow the input frontier, so what waits for a later
    /// time holds nothing back.
    pub fn build(
        self,
        mut builder: OperatorBuilder<'s, T>,
        mut logic: impl FnMut(Turn<'_, T>) -> Option<Micros> + 'static,
    ) {
        let activator = self.seen.scope().activator_for(builder.operator_info().address);
        let (mut seen, mut clock) = (builder.new_input(self.seen, Pipeline), Clock::new(self.until));
        builder.build(move |mut capabilities| {
            move |frontiers| {
                if capabilities.is_empty() {
                    return;
                }
                seen.for_each(|_, batch| batch.drain(..).for_each(|seen| clock.observe(seen)));
                let frontier = frontiers.iter().filter_map(|input| input.frontier().first().cloned()).min();
                let reading = clock.read(frontier.as_ref().map(T::watermark));
                let reached = logic(Turn { reading, input_has_ended: frontier.is_none(), capabilities: &capabilities });
                if reached.is_some() {
                    activator.activate();
                }
                match reached.map(T::from_watermark).or(frontier) {
                    Some(time) => capabilities
                        .iter_mut()
                        .filter(|held| *held.time() < time)
                        .for_each(|held| held.downgrade(&time)),
                    None => capabilities.clear(),
                }
            }
        });
    }
}
