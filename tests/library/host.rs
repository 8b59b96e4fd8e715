//! A small host: it feeds rows to a dataflow on some workers, and collects what comes out.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use timely_epl::timely::dataflow::operators::{Input, Inspect, Probe};
use timely_epl::timely::dataflow::{ProbeHandle, StreamVec};
use timely_epl::{Pace, Plan, TimeUnit, timely};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Event {
    pub ts: i64,
    pub id: String,
    pub v: i64,
}

pub fn event(ts: i64, id: &str, v: i64) -> Event {
    Event { ts, id: id.into(), v }
}

/// An event of a few keys and values, so that many are equal.
pub fn random_event(random: &mut fastrand::Rng, ts: i64) -> Event {
    event(ts, ["a", "b", "c"][random.usize(..3)], random.i64(..5).rem_euclid(5))
}

/// Queries called `q` over `e`, which between them use every kind of state.
pub const QUERIES: [&str; 12] = [
    "CREATE QUERY q SELECT a.id, 10 / a.v AS part, 9223372036854775805 + a.v AS big FROM e a PATTERN a",
    "CREATE QUERY q SELECT a.id, b.v FROM e a, e b PATTERN a;b WHERE a.id = b.id AND a.v < b.v WITHIN 6",
    "CREATE QUERY q SELECT a.id, a.v FROM e a, e b PATTERN a;!b WHERE a.id = b.id WITHIN 4 ORDERED",
    "CREATE QUERY q SELECT a.id, a.v FROM e a, e b PATTERN !b;a WHERE a.id = b.id WITHIN 4",
    "CREATE QUERY q SELECT a.id, tostring(k.v) AS vs FROM e a, e k, e c PARTITION BY id PATTERN a;k^+;c WITHIN 9 BATCHMODE ORDERED",
    "CREATE QUERY q SELECT a.id, set_state('n', coalesce(get_state('n'), 0) + a.v) AS total FROM e a PARTITION BY id PATTERN a",
    "CREATE QUERY q SELECT a.id, a.v FROM e a PATTERN a WHERE a.v > 1 THROTTLE 7 BY id",
    "CREATE QUERY q SELECT a.id AS first, b.id AS second FROM e a, e b PATTERN a&b WHERE a.v = 4 AND b.v = 4 WITHIN 2",
    "CREATE TIMER t EVERY 5; CREATE QUERY q SELECT k.id, count(k.v) AS n FROM t t1, e k, t t2 PATTERN t1;k^+;t2 GROUP BY k.id WITHIN 10 ORDERED",
    "CREATE TIMER t EVERY 5; CREATE QUERY q SELECT count(k.v) AS n FROM t t1, e k, t t2 PATTERN t1;k^*;t2 WITHIN 5",
    "CREATE QUERY p SELECT a.id, a.v FROM e a, e b PATTERN a;b WHERE a.id = b.id AND b.v = 0 WITHIN 3 INTO later DELAY 6;
     CREATE QUERY q SELECT l.id, b.v FROM later l, e b PATTERN l;b WHERE l.id = b.id WITHIN 2",
    "CREATE QUERY p SELECT a.id, b.v FROM e a, e b PATTERN a;b WHERE a.id = b.id WITHIN 2;
     CREATE QUERY q SELECT x.id, y.v FROM p x, p y PATTERN x;y WHERE x.v = y.v WITHIN 6 BATCHMODE",
];

/// `queries`, over a stream `e` of [`Event`]s that declares no time.
pub fn plan(queries: &str) -> Arc<Plan> {
    let text = format!("CREATE STREAM e (id STRING, v BIGINT); {queries}");
    timely_epl::compile(&text).unwrap_or_else(|problems| panic!("{problems}")).plan
}

pub fn millis() -> Pace<u64> {
    Pace::timestamps(TimeUnit::Milliseconds)
}

#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub workers: usize,
    /// Whether it waits for the output after each timestamp, or sends everything before the dataflow runs.
    pub waits: bool,
}

pub const ALONE: Host = Host { workers: 1, waits: true };
pub const HOSTS: [Host; 4] =
    [ALONE, Host { workers: 1, waits: false }, Host { workers: 3, waits: true }, Host { workers: 2, waits: false }];

impl Host {
    /// Deals `rows` out to the workers, each at its timestamp. Returns the output with its timestamps, sorted.
    /// Several workers exchange bytes, as processes do.
    pub fn run<R: Clone + Send + Sync + 'static, O: Clone + Ord + Send + 'static>(
        self,
        rows: &[(u64, R)],
        build: impl for<'s> Fn(StreamVec<'s, u64, R>) -> StreamVec<'s, u64, O> + Send + Sync + 'static,
    ) -> Vec<(u64, O)> {
        let (rows, output) = (rows.to_vec(), Arc::new(Mutex::new(Vec::new())));
        let communication = timely::CommunicationConfig::ProcessBinary(self.workers);
        let (config, shared) = (timely::Config { communication, worker: Default::default() }, output.clone());
        let work = move |worker: &mut timely::worker::Worker| {
            let (probe, output) = (ProbeHandle::new(), shared.clone());
            let mut input = worker.dataflow(|scope| {
                let (input, rows) = scope.new_input();
                watch(build(rows), move |time, row| output.lock().unwrap().push((*time, row.clone())))
                    .probe_with(&probe);
                input
            });
            for (index, (time, row)) in rows.iter().enumerate() {
                input.advance_to(*time);
                worker.step_or_park_while(None, || self.waits && probe.less_than(time));
                if index % worker.peers() == worker.index() {
                    input.send(row.clone());
                }
            }
        };
        timely::execute(config, work).unwrap().join().into_iter().for_each(Result::unwrap);
        let mut output = std::mem::take(&mut *output.lock().unwrap());
        output.sort();
        output
    }

    /// Runs on every host, and returns the one output that they all give.
    #[track_caller]
    pub fn all<R: Clone + Send + Sync + 'static, O: Clone + Ord + Send + std::fmt::Debug + 'static>(
        rows: &[(u64, R)],
        build: impl for<'s> Fn(StreamVec<'s, u64, R>) -> StreamVec<'s, u64, O> + Clone + Send + Sync + 'static,
    ) -> Vec<(u64, O)> {
        let expected = ALONE.run(rows, build.clone());
        for host in &HOSTS[1..] {
            assert_eq!(host.run(rows, build.clone()), expected, "{host:?}");
        }
        expected
    }
}

/// Calls `action` with each row and its timestamp.
pub fn watch<'s, T: timely_epl::Ordered, D: 'static>(
    rows: StreamVec<'s, T, D>,
    action: impl Fn(&T, &D) + 'static,
) -> StreamVec<'s, T, D> {
    rows.inspect_core(move |event| {
        if let Ok((stamp, rows)) = event {
            rows.iter().for_each(|row| action(stamp.least().unwrap(), row));
        }
    })
}

/// Each event at the timestamp that is its time.
pub fn stamped(events: impl IntoIterator<Item = Event>) -> Vec<(u64, Event)> {
    events.into_iter().map(|event| (event.ts as u64, event)).collect()
}

pub fn unstamped<O>(output: Vec<(u64, O)>) -> Vec<O> {
    output.into_iter().map(|row| row.1).collect()
}

/// The rows of `q` as JSON, and the failures, as one stream of text.
pub fn text<'s>(mut outputs: timely_epl::Outputs<'s, u64>) -> StreamVec<'s, u64, String> {
    use timely::dataflow::operators::Concat;
    use timely::dataflow::operators::vec::Map;
    let rows = outputs.rows::<timely_epl::Row>("q").unwrap().map(|row| row.to_string());
    rows.concat(outputs.failures().map(|failure| failure.to_string()))
}
