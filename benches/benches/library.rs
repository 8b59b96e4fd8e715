//! Times the `sequence` workload through the library. `docs/library.md` gives the method and the figures.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use compact_str::{CompactString, format_compact};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use timely_epl::data::{Batch, Column, Position};
use timely_epl::time::MILLISECOND;
use timely_epl::timely::dataflow::operators::{Input, Inspect, Probe};
use timely_epl::timely::dataflow::{InputHandleVec, ProbeHandle, StreamVec};
use timely_epl::timely::worker::Worker;
use timely_epl::{Epl, Events, Pace, Plan, RunPlan, TimeUnit, Until, Value, timely};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EVENTS: usize = 2_000_000;
const BATCH: usize = 4096;
const PASSES: usize = 5;

/// An event each millisecond, from time 0. `S` is the type of its text.
#[derive(Clone, Serialize, Deserialize)]
struct Event<S> {
    ts: u64,
    id: S,
    kind: S,
    value: f64,
}

#[derive(Deserialize)]
struct Rise<S> {
    id: S,
    rise: f64,
}

/// Timestamps, each with what is sent at it.
type Feed<D> = Vec<(u64, Vec<D>)>;

fn structs<S: From<CompactString> + Clone>(batch: usize) -> Feed<Event<S>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut event = |ts| Event {
        ts,
        id: format_compact!("k{}", random.u32(..10_000)).into(),
        kind: CompactString::from(["A", "B", "C", "D"][random.usize(..4)]).into(),
        value: f64::from(random.u32(..10_000)) / 100.0,
    };
    (0..EVENTS)
        .step_by(batch)
        .map(|first| (first as u64, (first..EVENTS.min(first + batch)).map(|ts| event(ts as u64)).collect()))
        .collect()
}

fn batches(plan: &Plan) -> Feed<Events> {
    let stream = plan.input("e").expect("the program reads it");
    let batch = |events: Vec<Event<CompactString>>| {
        let value = |name: &str, event: &Event<CompactString>| -> Value {
            match name {
                "id" => event.id.clone().into(),
                "kind" => event.kind.clone().into(),
                _ => event.value.into(),
            }
        };
        let fields = plan.streams[stream].fields.iter();
        let columns =
            fields.map(|field| Column::from_values(field.ty, events.iter().map(|event| value(&field.name, event))));
        let (times, positions) =
            events.iter().map(|event| (event.ts as i64 * MILLISECOND, Position::new(0, event.ts))).unzip();
        Events::new(Some(stream), Batch::new(times, positions, columns.collect()))
    };
    structs(BATCH).into_iter().map(|(time, events)| (time, vec![batch(events)])).collect()
}

/// Builds a dataflow whose output calls `on_rows` with a number of rows.
type Build<D> = dyn for<'s> Fn(StreamVec<'s, u64, D>, Rc<dyn Fn(usize)>) -> ProbeHandle<u64> + Send + Sync;

fn over_batches(plan: &Arc<Plan>) -> Arc<Build<Events>> {
    let plan = plan.clone();
    Arc::new(move |events, on_rows| {
        events.run_plan(&plan, Until::LastEvent).matches.inspect(move |rows| on_rows(rows.batch.len())).probe().0
    })
}

fn over_structs<S: Serialize + DeserializeOwned + 'static>(
    plan: &Arc<Plan>,
    pace: fn() -> Pace<u64>,
) -> Arc<Build<Event<S>>> {
    let plan = plan.clone();
    Arc::new(move |events, on_rows| {
        let rows = events.epl(&plan, "e", pace()).run().and_then(|mut outputs| outputs.rows::<Rise<S>>("rising"));
        let count = move |row: &Rise<S>| {
            black_box((&row.id, row.rise));
            on_rows(1);
        };
        rows.expect("the types fit").inspect(count).probe().0
    })
}

fn start<D: Clone + 'static>(
    worker: &mut Worker,
    build: &Build<D>,
    on_rows: impl Fn(usize) + 'static,
) -> (InputHandleVec<u64, D>, ProbeHandle<u64>) {
    worker.dataflow(|scope| {
        let (input, events) = scope.new_input();
        (input, build(events, Rc::new(on_rows)))
    })
}

/// Makes one pass over its events, and gives the time and the number of rows.
type Pass = Box<dyn Fn() -> (Duration, usize)>;

/// Several workers exchange bytes, as processes do.
fn pass<D: Clone + Send + Sync + 'static>(workers: usize, feed: Feed<D>, build: Arc<Build<D>>) -> Pass {
    let feed = Arc::new(feed);
    Box::new(move || {
        let (feed, build) = (feed.clone(), build.clone());
        let communication = if workers == 1 {
            timely::CommunicationConfig::Thread
        } else {
            timely::CommunicationConfig::ProcessBinary(workers)
        };
        let work = move |worker: &mut Worker| {
            let own: Feed<D> = feed.iter().skip(worker.index()).step_by(workers).cloned().collect();
            let rows = Rc::new(Cell::new(0));
            let counted = rows.clone();
            let (mut input, probe) = start(worker, &*build, move |count| counted.update(|rows| rows + count));
            let (began, mut stepped) = (Instant::now(), 0);
            for (time, mut items) in own {
                input.advance_to(time);
                if time >= stepped + BATCH as u64 {
                    worker.step();
                    worker.step_while(|| probe.less_than(&stepped.saturating_sub(4 * BATCH as u64)));
                    stepped = time;
                }
                input.send_batch(&mut items);
            }
            drop(input);
            worker.step_while(|| !probe.done());
            (began.elapsed(), rows.get())
        };
        let ends = timely::execute(timely::Config { communication, worker: Default::default() }, work)
            .expect("it starts")
            .join();
        ends.into_iter()
            .map(|end| end.expect("no worker panics"))
            .fold((Duration::ZERO, 0), |all, end| (all.0.max(end.0), all.1 + end.1))
    })
}

/// Prints the best rate of each, and returns those. They take turns, so that a busy machine slows all alike.
fn rates<const N: usize>(passes: [(&str, Pass); N]) -> [f64; N] {
    let rounds: Vec<_> = (0..PASSES).map(|_| passes.each_ref().map(|(_, pass)| pass())).collect();
    std::array::from_fn(|at| {
        let (took, rows) = rounds.iter().map(|round| round[at]).min().expect("there are passes");
        let rate = EVENTS as f64 / took.as_secs_f64() / 1e6;
        println!("{:<56} {rate:>6.1} M events/s, {rows} rows", passes[at].0);
        rate
    })
}

/// Each millisecond, sends 1,000 events and moves the frontier past them. Times each row from when that was due.
fn latency(build: Arc<Build<Event<String>>>) {
    let mut delays = timely::execute_directly(move |worker| {
        let (feed, due, delays) =
            (structs(1000), Rc::new(Cell::new(Instant::now())), Rc::new(RefCell::new(Vec::new())));
        let (since, noted) = (due.clone(), delays.clone());
        let (mut input, probe) = start(worker, &*build, move |_| noted.borrow_mut().push(since.get().elapsed()));
        due.set(Instant::now());
        for (time, mut events) in feed {
            due.update(|due| due + Duration::from_millis(1));
            while Instant::now() < due.get() {
                std::hint::spin_loop();
            }
            input.send_batch(&mut events);
            input.advance_to(time + 1000);
            worker.step_while(|| probe.less_than(input.time()));
        }
        delays.take()
    });
    delays.sort();
    let at = |share: f64| delays[((delays.len() - 1) as f64 * share) as usize];
    println!("latency at 1 M events/s: median {:.0?}, p99 {:.0?}, most {:.0?}", at(0.5), at(0.99), at(1.0));
}

fn main() {
    let plan = timely_epl::compile(include_str!("../programs/sequence.epl")).expect("it compiles").plan;
    let millis = || Pace::timestamps(TimeUnit::Milliseconds);
    let exchanging = format!("column batches, 2 workers exchanging {} bytes", timely_epl::CODEC);
    let [columns, inline, heap, ..] = rates([
        ("column batches", pass(1, batches(&plan), over_batches(&plan))),
        ("structs with CompactString", pass(1, structs(BATCH), over_structs::<CompactString>(&plan, millis))),
        ("structs with String", pass(1, structs(BATCH), over_structs::<String>(&plan, millis))),
        ("structs with String, epochs", pass(1, structs(BATCH), over_structs::<String>(&plan, || Pace::epochs(0)))),
        ("structs with String, a timestamp for each", pass(1, structs(1), over_structs::<String>(&plan, millis))),
        (&exchanging, pass(2, batches(&plan), over_batches(&plan))),
    ]);
    println!("structs over batches: {:.2} with CompactString, {:.2} with String", inline / columns, heap / columns);
    latency(over_structs(&plan, millis));
}
