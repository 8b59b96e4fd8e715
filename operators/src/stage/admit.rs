//! Takes input events in: checks them, notes their times for the clock, and feeds them to their readers.

use std::borrow::Cow;
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{Stream, StreamId};
use epl_compiler::time::{self, Micros, format_duration};

use super::clock::Seen;
use super::dispatch::Sender;
use super::{Outbox, Worker};
use crate::data::{Batch, Rows, positions};
use crate::notice::Rejection;

/// Input events of one stream.
#[derive(Clone, Debug)]
pub struct Events {
    /// The input stream, or `None` for events that no query reads. Those still move the clock.
    pub stream: Option<StreamId>,
    /// The events, with the columns that the plan lists for that stream.
    pub batch: Arc<Batch>,
}

/// The times that an event may end at.
#[derive(Clone, Copy)]
pub(crate) struct Usable {
    /// The watermark of the snapshot that the run goes on from, if an event is to be told that it is behind that.
    pub resumed_at: Micros,
    pub watermark: Micros,
    /// A later event is passed over, and is no fault.
    pub latest: Micros,
}

impl Events {
    /// `batch` as events of `stream`.
    pub fn new(stream: Option<StreamId>, batch: Batch) -> Self {
        Self { stream, batch: Arc::new(batch) }
    }

    /// Feeds events that have been admitted to the readers that are not urgent.
    pub(crate) fn send_deferred(&self, plan: &Plan, worker: Worker, outbox: &mut Outbox) {
        let sender = Sender { worker, stage: None, skipped: None, urgent: Some(false) };
        self.stream.into_iter().for_each(|stream| outbox.send(plan, stream, &self.batch, sender));
    }

    /// Feeds the `usable` events to their readers, and rejects the earlier ones.
    pub(crate) fn admit(&self, plan: &Plan, worker: Worker, usable: Usable, outbox: &mut Outbox) -> Option<Seen> {
        let (watermark, latest) = (usable.watermark.max(usable.resumed_at), usable.latest);
        let mut seen = extent(self.batch.end_times())?;
        let stream = self.stream.map(|id| plan.streams.get(id).filter(|stream| stream.input.is_some()));
        let misfit = stream.and_then(|stream| misfit(stream, &self.batch));
        let (mut events, earliest) = (Cow::Borrowed(&*self.batch), watermark.max(-time::LIMIT));
        if misfit.is_some() || seen.first < earliest || seen.last > latest || events.starts.is_some() {
            let takes_intervals = stream.flatten().is_none_or(|stream| stream.intervals);
            let fault = |start: Micros, end: Micros| match &misfit {
                Some(misfit) => Some(misfit.clone()),
                None if start < -time::LIMIT || end > time::LIMIT => Some("its time is out of range".to_owned()),
                None if end < usable.resumed_at => Some("an earlier run has taken the clock past its time".to_owned()),
                None if end < watermark => {
                    Some(format!("it is {} behind the watermark", format_duration(watermark - end)))
                }
                None if start > end => Some("it starts after it ends".to_owned()),
                None if start < end && !takes_intervals => {
                    Some("it is an interval, but the plan expects instants".to_owned())
                }
                None => None,
            };
            let faults: Vec<_> =
                events.start_times().iter().zip(events.end_times()).map(|(&start, &end)| fault(start, end)).collect();
            let sound = events.take(&Rows::Picked(&positions(faults.iter().map(Option::is_none))));
            for (row, cause) in faults.into_iter().enumerate().filter_map(|(row, cause)| Some((row, cause?))) {
                outbox.rejections.push(Rejection::new(events.ends.get(row), None, cause));
            }
            seen = extent(sound.end_times())?;
            events =
                Cow::Owned(sound.take(&Rows::Picked(&positions(sound.end_times().iter().map(|&end| end <= latest)))));
        }
        if let Some(id) = self.stream.filter(|_| stream.flatten().is_some()) {
            let urgent = outbox.deferred.is_some().then_some(true);
            outbox.send(plan, id, &events, Sender { worker, stage: None, skipped: None, urgent });
            if let Some(deferred) = &mut outbox.deferred {
                deferred.push(if let Cow::Owned(sound) = events { Self::new(Some(id), sound) } else { self.clone() });
            }
        }
        // A table is usually filled long before the first event, and must not start the timers then.
        Some(if stream.flatten().is_some_and(Stream::is_table) { Seen { first: Micros::MAX, ..seen } } else { seen })
    }
}

fn extent(times: &[Micros]) -> Option<Seen> {
    let (&first, &last) = times.first().zip(times.last())?;
    // Unlike a minimum, this test vectorises on every processor, and most batches pass it.
    let falls =
        times.windows(2).fold(0, |falls, pair| falls | pair[1].wrapping_sub(pair[0]) | pair[0].wrapping_add(1 << 62));
    if falls >= 0 && last >= first {
        return Some(Seen { first, last });
    }
    Some(Seen { first: *times.iter().min()?, last: *times.iter().max()? })
}

/// Why `batch` cannot be events of `stream`.
fn misfit(stream: Option<&Stream>, batch: &Batch) -> Option<String> {
    let Some(stream) = stream else { return Some("its stream is not an input of the plan".into()) };
    (!batch.has_layout(stream.fields.iter().map(|field| field.ty))).then(|| {
        let fields: Vec<String> = stream.fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect();
        format!("a batch of `{}` must have the columns ({})", stream.name, fields.join(", "))
    })
}
