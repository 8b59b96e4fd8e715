//! The time machinery as plain operators, on any row type and with no query.

mod gate;
mod timer;

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;

use epl_compiler::time::Micros;
use foldhash::HashSet;
use timely::ExchangeData;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;

pub(crate) use self::gate::{Gate, Late, Timed};
use crate::data::key::stable_hash;
use crate::dataflow::{Ordered, Pace, Port, Stash, Timeline};

/// Gives a stream event time, for the operators of [`InTime`].
pub trait EventTime<'s, T: Ordered, D: 'static> {
    /// Splits the rows into those that are on time and those that are late. `time` gives a row's time in microseconds.
    ///
    /// ```
    /// use timely_epl::timely::dataflow::operators::capture::{Capture, Extract};
    /// use timely_epl::timely::dataflow::operators::ToStream;
    /// use timely_epl::{EventTime, Pace};
    ///
    /// let unique = timely_epl::timely::example(|scope| {
    ///     let clicks = [(30, 'a'), (10, 'a'), (12, 'a')].to_stream(scope).container::<Vec<_>>();
    ///     let (clicks, _late) = clicks.event_time(Pace::epochs(0), |click| click.0);
    ///     clicks.deduplicate(5, |click| click.1, |_| ()).capture()
    /// });
    /// assert_eq!(unique.extract(), [(0, vec![(10, 'a'), (30, 'a')])]);
    /// ```
    fn event_time(
        self,
        pace: Pace<T>,
        time: impl Fn(&D) -> Micros + 'static,
    ) -> (InTime<'s, T, D>, StreamVec<'s, T, D>);
}

impl<'s, T: Ordered, D: 'static> EventTime<'s, T, D> for StreamVec<'s, T, D> {
    fn event_time(
        self,
        pace: Pace<T>,
        time: impl Fn(&D) -> Micros + 'static,
    ) -> (InTime<'s, T, D>, StreamVec<'s, T, D>) {
        let (scope, mut peaks) = (self.scope(), Vec::new());
        let gate = Gate::new(self, (pace.clone(), false), &mut peaks, move |rows, _| rows.iter().map(&time).collect());
        let timeline = Timeline::new(scope, pace, peaks);
        let (timed, late) = gate.open(&timeline);
        (
            InTime::new(timed.flat_map(|timed| timed.times.into_iter().zip(timed.rows)), timeline),
            late.map(|late| late.row),
        )
    }
}

/// Rows that have event times, none of them late.
///
/// Its operators hold a row until the watermark has passed it, and give out all that they hold when the input closes.
/// What they give carries a timestamp as the rows of a query do: see [`Outputs::rows`](crate::Outputs::rows).
#[derive(Clone)]
pub struct InTime<'s, T: Ordered, D: 'static> {
    rows: StreamVec<'s, T, (Micros, D)>,
    timeline: Timeline<'s, T>,
}

impl<'s, T: Ordered, D: 'static> InTime<'s, T, D> {
    pub(crate) fn new(rows: StreamVec<'s, T, (Micros, D)>, timeline: Timeline<'s, T>) -> Self {
        Self { rows, timeline }
    }

    /// Each worker's rows in order of time, and then of `tie`. It exchanges nothing.
    pub fn reorder<K: Ord>(self, tie: impl Fn(&D) -> K + 'static) -> StreamVec<'s, T, D> {
        self.release("EplReorder", move |due, _| due.sort_by_key(|(time, row)| (*time, tie(row))))
    }

    /// Each row, once the watermark has passed its time plus `delay`. A negative delay is none.
    pub fn delay(self, delay: impl Fn(&D) -> Micros + 'static) -> StreamVec<'s, T, D> {
        let rows = self.rows.map(move |(time, row)| (time.saturating_add(delay(&row).max(0)), row));
        Self { rows, ..self }.release("EplDelay", |_, _| {})
    }

    /// The first row of each key, without those that follow it within `span`, inclusive. `tie` orders the rows of one
    /// time. Rows are exchanged by key, and a key is forgotten when the watermark has passed its span.
    pub fn deduplicate<K: Hash + Eq + Clone + 'static, O: Ord>(
        self,
        span: Micros,
        key: impl Fn(&D) -> K + Clone + 'static,
        tie: impl Fn(&D) -> O + 'static,
    ) -> StreamVec<'s, T, D>
    where
        D: ExchangeData,
    {
        let route = key.clone();
        let rows = self.rows.exchange(move |(_, row)| stable_hash(route(row)));
        let (mut recent, mut expiries) = (HashSet::default(), VecDeque::new());
        Self { rows, ..self }.release("EplDeduplicate", move |due, watermark| {
            let expire = |now: Micros, recent: &mut HashSet<K>, expiries: &mut VecDeque<(Micros, K)>| {
                while let Some((_, key)) = expiries.pop_front_if(|expiry| expiry.0 < now) {
                    recent.remove(&key);
                }
            };
            due.sort_by_key(|(time, row)| (*time, tie(row)));
            due.retain(|(time, row)| {
                expire(*time, &mut recent, &mut expiries);
                let is_first = recent.insert(key(row));
                expiries.extend(is_first.then(|| (time.saturating_add(span), key(row))));
                is_first
            });
            expire(watermark, &mut recent, &mut expiries);
        })
    }

    /// Holds rows until the watermark has passed them. `edit` is then given them, in order of time, with the watermark.
    pub(crate) fn release(
        self,
        name: &str,
        mut edit: impl FnMut(&mut Vec<(Micros, D)>, Micros) + 'static,
    ) -> StreamVec<'s, T, D> {
        let (scope, pace) = (self.rows.scope(), self.timeline.pace.clone());
        let mut builder = OperatorBuilder::new(name.into(), scope);
        let (mut input, (mut port, released)) = (builder.new_input(self.rows, Pipeline), Port::new(&mut builder));
        let (mut stash, mut held, mut arrivals) = (Stash::new(), BTreeMap::new(), 0u64..);
        self.timeline.follow(scope, builder, move |turn| {
            input.for_each(|stamp, rows| stash.add(stamp.least(), rows.drain(..)));
            held.extend(stash.take(turn).zip(&mut arrivals).map(|((time, row), at)| ((time, at), row)));
            let mut due = Vec::new();
            // No snapshot has these rows, so they leave before one is taken.
            let watermark = turn.watermark.filter(|_| turn.snapshot.is_none());
            while let Some(entry) = held.first_entry().filter(|entry| watermark.is_none_or(|mark| entry.key().0 < mark))
            {
                due.push((entry.key().0, entry.remove()));
            }
            edit(&mut due, turn.watermark.unwrap_or(Micros::MAX));
            let last = turn.watermark.map_or(Micros::MAX, |mark| mark.saturating_sub(1));
            port.give_each(due.into_iter().map(|(time, row)| (pace.timestamp(time.min(last)), row)), &|port| {
                turn.capability(port)
            });
            None
        });
        released
    }
}
