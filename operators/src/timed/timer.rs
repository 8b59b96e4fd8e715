//! Ticks, made from progress alone.

use epl_compiler::plan::Grid;
use epl_compiler::time::{self, Micros};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{Exchange, Operator};

use super::InTime;
use crate::dataflow::{Clocked, Note, Ordered, Port};
use crate::stage::{Seen, Until};

/// The most ticks that are made before other operators get to run.
const TICKS_PER_TURN: usize = 4096;

impl<'s, T: Ordered, D: 'static> InTime<'s, T, D> {
    /// The multiples of `period`, on worker 0, each once the watermark has passed it. They start at the first row's
    /// time. When the input closes they go on to `until`, and no further.
    ///
    /// # Panics
    /// If `period` is not positive, or is longer than [`time::LIMIT`].
    pub fn timer(self, period: Micros, until: Until) -> StreamVec<'s, T, Micros> {
        assert!((1..=time::LIMIT).contains(&period), "a timer's period is from 1 microsecond to 8,000 years");
        let notes = self.rows.unary::<CapacityContainerBuilder<Vec<Note>>, _, _, _>(Pipeline, "EplExtent", |_, _| {
            |input, output| {
                input.for_each(|stamp, rows| {
                    let times = rows.iter().map(|row| row.0).filter(|time| (-time::LIMIT..=time::LIMIT).contains(time));
                    let seen =
                        times.clone().min().zip(times.max()).map(|(first, last)| Note::Seen(Seen { first, last }));
                    output.session(&stamp).give_container(&mut seen.into_iter().collect());
                    rows.clear();
                })
            }
        });
        let mut builder = OperatorBuilder::new("EplTimer".into(), notes.scope());
        let ((mut port, ticks), pace, mut next) = (Port::new(&mut builder), self.timeline.pace.clone(), None);
        // Only worker 0 learns of the first row, so only its clock starts.
        Clocked { timeline: self.timeline, notes: notes.exchange(|_| 0), until }.build(
            builder,
            move |turn, reading| {
                let reading = reading?;
                let next = next.get_or_insert_with(|| Grid { period, phase: 0 }.at_or_after(reading.first_event));
                let due = (*next..reading.horizon).step_by(period as usize).take(TICKS_PER_TURN);
                let due = due.inspect(|tick| *next = tick + period).map(|tick| (pace.timestamp(tick), tick));
                port.give_each(due, &|port| turn.capability(port));
                Some(*next).filter(|&next| next < reading.horizon)
            },
        );
        ticks
    }
}
