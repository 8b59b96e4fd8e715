//! A collection as a reference table: its changes become the updates that the plan reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use differential_dataflow::VecCollection;
use epl_compiler::plan::StreamId;
use epl_compiler::time::{self, Micros};
use epl_compiler::{Plan, Value};
use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;

use super::{Change, Keying, changes, events, updates};
use crate::data::key::stable_hash;
use crate::dataflow::{Ordered, Port, Timeline};
use crate::notice::Failure;
use crate::rows::{Encoder, Error, Router, Target};
use crate::typed::{Attached, EplBuilder};

impl<'s, T: Ordered> EplBuilder<'s, T> {
    /// Makes `rows` the contents of the table `name`, which the program declares with `CREATE TABLE`.
    ///
    /// A change holds from the time of its timestamp, inclusive. Under [`Pace::epochs`](crate::Pace::epochs) it holds
    /// for the events that are later than all those of earlier epochs. If a key has two different rows at once, one
    /// is used, the same in every run, and a failure says so.
    pub fn table<R: Serialize + DeserializeOwned + Clone + 'static>(
        mut self,
        name: &str,
        rows: VecCollection<'s, T, R>,
    ) -> Self {
        let name = name.to_owned();
        self.inputs.push(Box::new(move |setup| {
            let (plan, table) = (setup.plan.clone(), Target::stream(&setup.plan, &name)?);
            if !plan.streams[table].is_table()
                || plan.streams[table].input.iter().any(|input| input.time_field.is_some())
            {
                return Err(Error::new(format_args!("a collection needs `{name}` to be a table with no TIME field")));
            }
            let router = Router::new(&plan, &Target::Stream(name), Default::default())?;
            setup.fed.extend(router.check::<R>()?);
            Ok(Box::new(move |timeline, attached| {
                let changes = encode(updates(rows), router, Keying::of_table(&plan, table), attached);
                maintain(changes, plan, table, timeline, attached);
            }))
        }));
        self
    }
}

fn encode<'s, T: Ordered, R: Serialize + 'static>(
    rows: StreamVec<'s, T, (R, isize)>,
    router: Router,
    keying: Keying,
    attached: &mut Attached<'s, T>,
) -> StreamVec<'s, T, Change> {
    let mut builder = OperatorBuilder::new("EplEncodeTable".into(), rows.scope());
    let (mut input, mut encoder) = (builder.new_input(rows, Pipeline), Encoder::new(router));
    let ((mut port, encoded), mut failure_port) =
        (Port::new(&mut builder), Port::wired(&mut builder, &mut attached.failures));
    builder.build(move |_| {
        move |_| {
            input.for_each(|stamp, rows| {
                let Some(time) = stamp.least() else { return };
                let (capability, mut failures) = (|port| stamp.delayed(time, port), Vec::new());
                let fail = |failure, diff| failures.extend((diff > 0).then_some(Failure { time: None, ..failure }));
                port.give(changes(rows.iter().map(|row| (0, row)), &mut encoder, &keying, fail), &capability);
                failure_port.give(failures, &capability);
                rows.clear();
            })
        }
    });
    encoded
}

fn maintain<'s, T: Ordered>(
    changes: StreamVec<'s, T, Change>,
    plan: Arc<Plan>,
    table: StreamId,
    timeline: &Timeline<'s, T>,
    attached: &mut Attached<'s, T>,
) {
    let (scope, pace, least) = (changes.scope(), timeline.pace.clone(), timeline.least_watermark().max(-time::LIMIT));
    let mut builder = OperatorBuilder::new(format!("EplTable({})", plan.streams[table].name), scope);
    let mut input = builder.new_input(changes, Exchange::new(|change: &Change| stable_hash(&change.key)));
    let mut port = Port::wired(&mut builder, &mut attached.events);
    let mut failure_port = Port::wired(&mut builder, &mut attached.failures);
    let (mut held, mut contents) =
        (BTreeMap::<T, Vec<Change>>::new(), Contents { plan, table, rows: HashMap::default(), sent: 0 });
    timeline.follow(scope, builder, move |turn| {
        input.for_each(|stamp, changes| {
            stamp.least().into_iter().for_each(|time| held.entry(time.clone()).or_default().append(changes))
        });
        while let Some((timestamp, changes)) = turn.pop_complete(&mut held) {
            let time = pace.watermark(&timestamp).unwrap_or(turn.peaks.0.saturating_add(1)).max(least);
            let (updates, failures) = contents.apply(time, changes);
            port.give(vec![updates], &|port| turn.capability(port));
            failure_port.give(failures, &|port| turn.capability(port));
        }
        None
    });
}

/// One worker's share of a table.
struct Contents {
    plan: Arc<Plan>,
    table: StreamId,
    /// The rows of each key, by hash, each with its count in place of a diff.
    rows: HashMap<Vec<u8>, BTreeMap<u64, Change>>,
    /// Orders the updates of one key that are given the same time.
    sent: u64,
}

impl Contents {
    /// Returns an update for each key that has changed. That of a key with no row has nulls.
    fn apply(&mut self, time: Micros, changes: Vec<Change>) -> (crate::Events, Vec<Failure>) {
        let (stream, mut changed) = (&self.plan.streams[self.table], BTreeSet::new());
        for change in changes {
            changed.insert(change.key.clone());
            let (rows, diff) = (self.rows.entry(change.key.clone()).or_default(), change.diff);
            rows.entry(change.order.2).or_insert(Change { diff: 0, ..change }).diff += diff;
        }
        let (key_columns, mut updates, mut failures) = (stream.table_key(), Vec::new(), Vec::new());
        for key in changed {
            let Some(mut rows) = self.rows.remove(&key) else { continue };
            let only_key = |(column, value): (usize, &Value)| {
                if key_columns.contains(&column) { value.clone() } else { Value::Null }
            };
            let empty: Vec<Value> =
                rows.values().take(1).flat_map(|row| row.values.iter().enumerate()).map(only_key).collect();
            let mut present = rows.values().filter(|row| row.diff > 0).map(|row| row.values.clone());
            let row = present.next().unwrap_or(empty);
            if present.next().is_some() {
                let key: Vec<String> = key_columns.iter().map(|&column| row[column].quoted()).collect();
                let cause = format_args!("the key {} has more than one row", key.join(", "));
                failures.push(Failure::new(&stream.name, Some(time).filter(|&time| time > -time::LIMIT), cause));
            }
            updates.push(row);
            rows.retain(|_, row| row.diff != 0);
            self.rows.extend((!rows.is_empty()).then_some((key, rows)));
        }
        let updates: Vec<_> =
            updates.iter().zip(self.sent..).map(|(row, position)| (time, position, &row[..])).collect();
        self.sent += updates.len() as u64;
        (events(Some((self.table, stream)), &updates), failures)
    }
}
