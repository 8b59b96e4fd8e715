//! The loop that every operator with timers runs: find the watermark, work towards it, and follow the frontier.

use std::collections::BTreeMap;

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::operators::{Capability, Concatenate};
use timely::dataflow::{Scope, StreamVec};

use super::{Ordered, Pace};
use crate::stage::{Clock, Reading, Seen, Until};

/// What an operator needs to have the same watermark as all the others, on every worker.
#[derive(Clone)]
pub(crate) struct Timeline<'s, T: Ordered> {
    pub pace: Pace<T>,
    /// Under epochs, the greatest time of each batch of every worker.
    peaks: Option<StreamVec<'s, T, Micros>>,
}

/// One step of an operator. Under epochs, each epoch that has had events gets a turn of its own, in order, so what
/// an operator sends at an epoch does not depend on when it was scheduled.
pub(crate) struct Turn<'a, T: Ordered> {
    /// `None` once the input has ended.
    pub watermark: Option<Micros>,
    /// The greatest event time of the epochs before this turn's, and of those up to it.
    pub peaks: (Micros, Micros),
    epoch: Option<&'a T>,
    frontier: Option<&'a T>,
    capabilities: &'a [Capability<T>],
}

impl<T: Ordered> Turn<'_, T> {
    pub fn capability(&self, port: usize) -> Capability<T> {
        self.capabilities[port].clone()
    }

    /// Removes the first entry of `held`, if its timestamp is complete as of this turn.
    pub fn pop_complete<V>(&self, held: &mut BTreeMap<T, V>) -> Option<(T, V)> {
        let is_complete =
            |time: &T| self.epoch.map_or(self.frontier.is_none_or(|next| time < next), |epoch| time <= epoch);
        held.first_entry().filter(|entry| is_complete(entry.key())).map(|entry| entry.remove_entry())
    }
}

impl<'s, T: Ordered> Timeline<'s, T> {
    /// `peaks` are this worker's, from each input.
    pub fn new(scope: Scope<'s, T>, pace: Pace<T>, peaks: Vec<StreamVec<'s, T, Micros>>) -> Self {
        Self { peaks: pace.lateness().map(|_| scope.concatenate(peaks).broadcast()), pace }
    }

    /// Finishes an operator. `logic` takes in its input and does some work. If it stops short of the watermark, it
    /// returns the time that it has reached, and is called again.
    ///
    /// The operator has one capability for each output. They follow the input frontier, so what waits for a later
    /// time holds nothing back.
    pub fn follow(
        &self,
        scope: Scope<'s, T>,
        mut builder: OperatorBuilder<'s, T>,
        mut logic: impl FnMut(&Turn<'_, T>) -> Option<Micros> + 'static,
    ) {
        let (activator, pace) = (scope.activator_for(builder.operator_info().address), self.pace.clone());
        let mut peaks = self.peaks.clone().map(|peaks| builder.new_input(peaks, Pipeline));
        let (mut epochs, mut peak) = (BTreeMap::<T, Micros>::new(), Micros::MIN);
        let behind = move |peak: Micros, pace: &Pace<T>| peak.saturating_sub(pace.lateness().unwrap_or(0));
        builder.build(move |mut capabilities| {
            move |frontiers| {
                if capabilities.is_empty() {
                    return;
                }
                let downgrade = |capabilities: &mut [Capability<T>], time: &T| {
                    capabilities.iter_mut().filter(|held| held.time() < time).for_each(|held| held.downgrade(time));
                };
                if let Some(peaks) = &mut peaks {
                    peaks.for_each(|stamp, batch| {
                        let Some(epoch) = stamp.least() else { return };
                        let greatest = epochs.entry(epoch.clone()).or_insert(Micros::MIN);
                        *greatest = batch.drain(..).fold(*greatest, Micros::max);
                    });
                }
                let frontier = frontiers.iter().filter_map(|input| input.frontier().first().cloned()).min();
                let frontier = frontier.as_ref();
                while let Some(entry) =
                    epochs.first_entry().filter(|entry| frontier.is_none_or(|next| entry.key() < next))
                {
                    downgrade(&mut capabilities, entry.key());
                    let (peaks, epoch) = ((peak, peak.max(*entry.get())), Some(entry.key()));
                    let watermark = Some(behind(peaks.1, &pace));
                    if logic(&Turn { watermark, peaks, epoch, frontier, capabilities: &capabilities }).is_some() {
                        return activator.activate();
                    }
                    peak = peak.max(entry.remove());
                }
                let watermark = frontier.map(|next| pace.watermark(next).unwrap_or(behind(peak, &pace)));
                let turn = Turn { watermark, peaks: (peak, peak), epoch: None, frontier, capabilities: &capabilities };
                match (logic(&turn), frontier) {
                    (Some(reached), _) => {
                        downgrade(&mut capabilities, &pace.timestamp(reached));
                        activator.activate();
                    }
                    (None, Some(next)) => downgrade(&mut capabilities, next),
                    (None, None) => capabilities.clear(),
                }
            }
        });
    }
}

/// What one worker tells all of them about its input.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Note {
    Seen(Seen),
    /// Its input has closed, and this is the last watermark that it had. Workers may not have seen the same one.
    Closed(Micros),
}

/// What an operator needs to keep the same clock as all the others: where it starts, and where it stops.
#[derive(Clone)]
pub(crate) struct Clocked<'s, T: Ordered> {
    pub timeline: Timeline<'s, T>,
    /// Those of every worker.
    pub notes: StreamVec<'s, T, Note>,
    pub until: Until,
}

impl<'s, T: Ordered> Clocked<'s, T> {
    /// As [`Timeline::follow`]. `logic` is given the clock too, once the run has begun.
    pub fn build(
        &self,
        mut builder: OperatorBuilder<'s, T>,
        mut logic: impl FnMut(&Turn<'_, T>, Option<Reading>) -> Option<Micros> + 'static,
    ) {
        let (mut notes, mut clock) = (builder.new_input(self.notes.clone(), Pipeline), Clock::new(self.until));
        let mut last_watermark = None;
        self.timeline.follow(self.notes.scope(), builder, move |turn| {
            notes.for_each(|_, batch| {
                batch.drain(..).for_each(|note| match note {
                    Note::Seen(seen) => clock.observe(seen),
                    Note::Closed(watermark) => last_watermark = last_watermark.max(Some(watermark)),
                })
            });
            if turn.watermark.is_none() && last_watermark.is_some() {
                clock.read(last_watermark);
            }
            logic(turn, clock.read(turn.watermark))
        });
    }
}
