//! Gives rows their times, and sets the late ones aside.
//!
//! If timestamps are times, a row is judged as it arrives. Under epochs the watermark comes from the rows of all
//! inputs and workers, so each input first reports its peaks, and its rows wait until their epoch is complete.

use std::collections::BTreeMap;

use epl_compiler::time::{self, Micros};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::progress::operate::FrontierInterest;

use crate::dataflow::{Ordered, Pace, Port, Timeline};

/// Rows, and the time of each.
pub(crate) struct Timed<D> {
    pub times: Vec<Micros>,
    pub rows: Vec<D>,
}

pub(crate) struct Late<D> {
    pub row: D,
    pub time: Micros,
    pub watermark: Micros,
}

impl<D> Late<D> {
    pub fn cause(&self) -> String {
        format!("it is {} behind the watermark", time::format_duration(self.watermark.saturating_sub(self.time)))
    }
}

impl<D> Timed<D> {
    fn without_late(mut self, watermark: Micros, late: &mut Vec<Late<D>>) -> Self {
        if self.times.iter().fold(false, |any, &time| any | (time < watermark)) {
            let mut times = self.times.iter();
            let rows =
                self.rows.extract_if(.., |_| times.next().is_some_and(|&time| time < watermark)).collect::<Vec<_>>();
            let times = self.times.extract_if(.., |time| *time < watermark);
            late.extend(rows.into_iter().zip(times).map(|(row, time)| Late { row, time, watermark }));
        }
        self
    }
}

/// An input whose rows have their times.
pub(crate) struct Gate<'s, T: Ordered, D> {
    timed: StreamVec<'s, T, Timed<D>>,
    late: StreamVec<'s, T, Late<D>>,
}

impl<'s, T: Ordered, D: 'static> Gate<'s, T, D> {
    /// `times` is given rows and their timestamp. The input's peaks are added to `peaks`. If the run `may_be_saved`,
    /// no row is given an earlier timestamp, which could put it in a snapshot that it comes after.
    pub fn new(
        rows: StreamVec<'s, T, D>,
        (pace, may_be_saved): (Pace<T>, bool),
        peaks: &mut Vec<StreamVec<'s, T, Micros>>,
        mut times: impl FnMut(&[D], &T) -> Vec<Micros> + 'static,
    ) -> Self {
        let mut builder = OperatorBuilder::new("EplTimes".into(), rows.scope());
        let mut input = builder.new_input(rows, Pipeline);
        builder.set_notify_for(0, FrontierInterest::Never);
        let ((mut port, timed), (mut late_port, late)) = (Port::new(&mut builder), Port::new(&mut builder));
        let mut peak_port = Port::wired(&mut builder, peaks);
        builder.build(move |_| {
            move |_| {
                // Rows that have been judged go on together, so that a timestamp for each event costs little.
                let (mut judged, mut earliest) = (Vec::new(), None::<timely::dataflow::operators::Capability<T>>);
                input.for_each(|stamp, rows| {
                    let Some(time) = stamp.least() else { return };
                    let capability = |port| stamp.delayed(time, port);
                    let timed = Timed { times: times(rows, time), rows: std::mem::take(rows) };
                    let Some(watermark) = pace.watermark(time) else {
                        let usable = timed.times.iter().copied().filter(|&time| time <= time::LIMIT);
                        peak_port.give(vec![usable.fold(Micros::MIN, Micros::max)], &capability);
                        return port.give(vec![timed], &capability);
                    };
                    let mut late = Vec::new();
                    judged.push(timed.without_late(watermark, &mut late));
                    late_port.give(late, &capability);
                    if may_be_saved {
                        port.give(std::mem::take(&mut judged), &capability);
                    } else if earliest.as_ref().is_none_or(|held| time < held.time()) {
                        earliest = Some(capability(0));
                    }
                });
                earliest.into_iter().for_each(|held| port.give(std::mem::take(&mut judged), &|_| held.clone()));
            }
        });
        Self { timed, late }
    }

    /// The rows that are on time, and those that are late. Under epochs, both keep their timestamps.
    pub fn open(self, timeline: &Timeline<'s, T>) -> (StreamVec<'s, T, Timed<D>>, StreamVec<'s, T, Late<D>>) {
        let Some(lateness) = timeline.pace.lateness() else { return (self.timed, self.late) };
        let scope = self.timed.scope();
        let mut builder = OperatorBuilder::new("EplLateness".into(), scope);
        let (mut input, mut held) = (builder.new_input(self.timed, Pipeline), BTreeMap::<T, Vec<Timed<D>>>::new());
        let ((mut port, timed), (mut late_port, late)) = (Port::new(&mut builder), Port::new(&mut builder));
        timeline.follow(scope, builder, move |turn| {
            input.for_each(|stamp, batches| {
                stamp.least().into_iter().for_each(|time| held.entry(time.clone()).or_default().append(batches))
            });
            while let Some((_, batches)) = turn.pop_complete(&mut held) {
                let (watermark, mut late) = (turn.peaks.0.saturating_sub(lateness), Vec::new());
                let on_time = batches.into_iter().map(|timed| timed.without_late(watermark, &mut late)).collect();
                port.give(on_time, &|port| turn.capability(port));
                late_port.give(late, &|port| turn.capability(port));
            }
            None
        });
        (timed, late)
    }
}
