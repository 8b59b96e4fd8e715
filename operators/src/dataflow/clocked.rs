//! The loop that every operator with timers runs: find the watermark, work towards it, and follow the frontier.

use std::collections::{BTreeMap, BTreeSet};

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::operators::{Capability, Concatenate};
use timely::dataflow::{Scope, StreamVec};

use super::{Ordered, Pace, Recovery, Request, Stash};
use crate::snapshot::SavedClock;
use crate::stage::{Clock, Reading, Seen, Until};

/// What an operator needs to have the same watermark as all the others, on every worker.
#[derive(Clone)]
pub(crate) struct Timeline<'s, T: Ordered> {
    pub pace: Pace<T>,
    /// Under epochs, the greatest time of each batch of every worker.
    peaks: Option<StreamVec<'s, T, Micros>>,
    /// Those of every worker.
    requests: Option<StreamVec<'s, T, Request>>,
    /// The clock of the snapshot that the run goes on from.
    pub resumed: Option<SavedClock>,
}

/// One step of an operator. Under epochs, each epoch that has had events gets a turn of its own, in order, so what
/// an operator sends at an epoch does not depend on when it was scheduled.
pub(crate) struct Turn<'a, T: Ordered> {
    /// `None` once the input has ended, unless the run is suspended.
    pub watermark: Option<Micros>,
    /// The greatest event time of the epochs before this turn's, and of those up to it.
    pub peaks: (Micros, Micros),
    /// Set if a snapshot is due once this turn's work is done: to its timestamp, or to `None` at the end.
    pub snapshot: Option<Option<&'a T>>,
    pub may_be_saved: bool,
    epoch: Option<&'a T>,
    frontier: Option<&'a T>,
    capabilities: &'a [Capability<T>],
}

impl<T: Ordered> Turn<'_, T> {
    pub fn capability(&self, port: usize) -> Capability<T> {
        self.capabilities[port].clone()
    }

    /// Whether the input has ended.
    pub fn is_last(&self) -> bool {
        self.frontier.is_none() && self.epoch.is_none()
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
        Self {
            peaks: pace.lateness().map(|_| scope.concatenate(peaks).broadcast()),
            pace,
            requests: None,
            resumed: None,
        }
    }

    pub fn with_recovery(self, recovery: &Recovery<'s, '_, T>) -> Self {
        let requests = recovery.requests.clone().map(Broadcast::broadcast);
        Self { requests, resumed: recovery.resume.map(|resume| resume.clock), ..self }
    }

    pub fn may_be_saved(&self) -> bool {
        self.requests.is_some()
    }

    /// An event before this is late, whatever its timestamp.
    pub fn least_watermark(&self) -> Micros {
        self.resumed.map_or(Micros::MIN, |clock| clock.watermark)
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
        let mut requests = self.requests.clone().map(|requests| builder.new_input(requests, Pipeline));
        let (least, may_be_saved) = (self.least_watermark(), self.may_be_saved());
        let mut peak = self.resumed.map_or(Micros::MIN, |_| least.saturating_add(pace.lateness().unwrap_or(0)));
        let (mut epochs, mut asked) = (BTreeMap::<T, Micros>::new(), BTreeSet::<(T, Request)>::new());
        // The timestamp of the last snapshot, and the watermark at which the run has been suspended.
        let (mut last_saved, mut ceiling) = (None::<T>, None::<Micros>);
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
                if let Some(requests) = &mut requests {
                    requests.for_each(|stamp, batch| {
                        asked.extend(batch.drain(..).filter_map(|request| Some((stamp.least()?.clone(), request))))
                    });
                }
                let frontier = frontiers.iter().filter_map(|input| input.frontier().first().cloned()).min();
                let frontier = frontier.as_ref();
                let bound = |watermark: Micros, ceiling: Option<Micros>| ceiling.unwrap_or(watermark.max(least));
                let watermark_at = |time: &T, peak: Micros| pace.watermark(time).unwrap_or(behind(peak, &pace));
                loop {
                    let epoch = epochs.first_entry().filter(|entry| frontier.is_none_or(|next| entry.key() < next));
                    let next = epoch.as_ref().map(|entry| entry.key()).or(frontier);
                    if let Some((time, request)) =
                        asked.first().filter(|asked| next.is_none_or(|next| asked.0 <= *next))
                    {
                        let watermark = Some(bound(watermark_at(time, peak), ceiling));
                        let is_due = *request == Request::Snapshot && last_saved.as_ref() != Some(time);
                        let (snapshot, frontier) = (is_due.then_some(Some(time)), Some(time));
                        let (peaks, epoch, held) = ((peak, peak), None, &capabilities[..]);
                        let turn =
                            Turn { watermark, peaks, snapshot, may_be_saved, epoch, frontier, capabilities: held };
                        if let Some(reached) = logic(&turn) {
                            downgrade(&mut capabilities, &pace.timestamp(reached));
                            return activator.activate();
                        }
                        downgrade(&mut capabilities, time);
                        match request {
                            Request::Snapshot => last_saved = Some(time.clone()),
                            Request::Suspend => ceiling = watermark,
                        }
                        asked.pop_first();
                    } else if let Some(entry) = epoch {
                        downgrade(&mut capabilities, entry.key());
                        let (peaks, epoch) = ((peak, peak.max(*entry.get())), Some(entry.key()));
                        let (watermark, held) = (Some(bound(behind(peaks.1, &pace), ceiling)), &capabilities[..]);
                        let turn = Turn {
                            watermark,
                            peaks,
                            snapshot: None,
                            may_be_saved,
                            epoch,
                            frontier,
                            capabilities: held,
                        };
                        if logic(&turn).is_some() {
                            return activator.activate();
                        }
                        peak = peak.max(entry.remove());
                    } else {
                        break;
                    }
                }
                let watermark = frontier.map(|next| bound(watermark_at(next, peak), ceiling)).or(ceiling);
                let (peaks, snapshot) = ((peak, peak), (may_be_saved && frontier.is_none()).then_some(None));
                let turn = Turn {
                    watermark,
                    peaks,
                    snapshot,
                    may_be_saved,
                    epoch: None,
                    frontier,
                    capabilities: &capabilities,
                };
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
    /// As [`Timeline::follow`]. `logic` is given the clock's reading too, once the run has begun.
    pub fn build(
        &self,
        builder: OperatorBuilder<'s, T>,
        mut logic: impl FnMut(&Turn<'_, T>, Option<Reading>) -> Option<Micros> + 'static,
    ) {
        self.build_with_clock(builder, move |turn, _, reading| logic(turn, reading));
    }

    pub fn build_with_clock(
        &self,
        mut builder: OperatorBuilder<'s, T>,
        mut logic: impl FnMut(&Turn<'_, T>, &Clock, Option<Reading>) -> Option<Micros> + 'static,
    ) {
        let (mut notes, mut stash) = (builder.new_input(self.notes.clone(), Pipeline), Stash::new());
        let mut clock = self.timeline.resumed.map_or(Clock::new(self.until), |saved| Clock::restore(self.until, saved));
        let mut last_watermark = None;
        self.timeline.follow(self.notes.scope(), builder, move |turn| {
            notes.for_each(|stamp, batch| stash.add(stamp.least(), batch.drain(..)));
            stash.take(turn).for_each(|note| match note {
                Note::Seen(seen) => clock.observe(seen),
                Note::Closed(watermark) => last_watermark = last_watermark.max(Some(watermark)),
            });
            if turn.watermark.is_none() && last_watermark.is_some() {
                clock.read(last_watermark);
            }
            let reading = clock.read(turn.watermark);
            logic(turn, &clock, reading)
        });
    }
}
