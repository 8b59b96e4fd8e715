//! A host saves its dataflow, or its matcher, and goes on from there.

use std::sync::{Arc, Mutex};

use timely_epl::time::MILLISECOND;
use timely_epl::timely::dataflow::InputHandleVec;
use timely_epl::timely::dataflow::operators::Inspect;
use timely_epl::{
    Epl, Limit, Limits, Matcher, Options, Pace, Plan, Request, Resume, Row, Snapshot, Source, TimeUnit, Until, timely,
};

use crate::host::{Event, QUERIES, event, millis, plan, random_event};

/// The rows with their timestamps, the failures, and the snapshot at `cut`.
#[derive(Default)]
struct Outcome {
    rows: Vec<(u64, String)>,
    failures: Vec<String>,
    snapshot: Option<Snapshot>,
}

/// Sends each event at its timestamp. Under epochs, the events may be 4 ms out of order.
fn run(
    plan: &Arc<Plan>,
    events: &[(u64, Event)],
    (workers, has_epochs): (usize, bool),
    cut: u64,
    from: Option<Snapshot>,
) -> Outcome {
    let resume = from.map(|snapshot| Arc::new(Resume::new(plan, snapshot).unwrap()));
    let (plan, events, outcome) = (plan.clone(), events.to_vec(), Arc::new(Mutex::new(Outcome::default())));
    let shared = outcome.clone();
    let work = move |worker: &mut timely::worker::Worker| {
        let (mut input, mut requests) = (InputHandleVec::new(), InputHandleVec::new());
        let [rows, failures, snapshots] = [(); 3].map(|()| shared.clone());
        worker.dataflow::<u64, _, _>(|scope| {
            let pace = if has_epochs { Pace::epochs(4 * MILLISECOND) } else { millis() };
            let builder = input.to_stream(scope).epl(&plan, "e", pace).time_field("ts", TimeUnit::Milliseconds);
            let builder = resume.iter().cloned().fold(builder, |builder, resume| builder.resume(resume));
            let mut outputs = builder.snapshots(requests.to_stream(scope)).run().unwrap();
            outputs.rows::<Row>("q").unwrap().inspect_core(move |seen| {
                let Ok((stamp, batch)) = seen else { return };
                let timed = batch.iter().map(|row| (*stamp.least().unwrap(), format!("{row:?}")));
                rows.lock().unwrap().rows.extend(timed);
            });
            outputs.snapshots.clone().inspect(move |taken| {
                if taken.at == Some(cut) {
                    snapshots.lock().unwrap().snapshot =
                        Some(Snapshot::from_bytes(&taken.snapshot.to_bytes()).unwrap());
                }
            });
            outputs.failures().inspect(move |failure| failures.lock().unwrap().failures.push(failure.to_string()));
        });
        requests.advance_to(cut);
        requests.send(Request::Snapshot);
        drop(requests);
        for (at, (time, event)) in events.iter().enumerate() {
            input.advance_to(*time);
            if at % worker.peers() == worker.index() {
                input.send(event.clone());
            }
            if at % 7 == 0 {
                worker.step();
            }
        }
    };
    assert!(timely::execute(timely::Config::process(workers), work).unwrap().join().iter().all(Result::is_ok));
    std::mem::take(&mut *outcome.lock().unwrap())
}

fn sorted(rows: impl IntoIterator<Item = (u64, String)>) -> Vec<String> {
    let mut rows: Vec<String> = rows.into_iter().map(|row| row.1).collect();
    rows.sort();
    rows
}

#[test]
fn a_typed_dataflow_goes_on_from_a_snapshot_with_other_workers() {
    let random = &mut fastrand::Rng::with_seed(1);
    for (query, has_epochs) in QUERIES.into_iter().flat_map(|query| [(query, false), (query, true)]) {
        let event = |at: u64| (at / 3 * 2, random_event_at(random, at / 3 * 2));
        let (plan, events) = (plan(query), (0..150).map(event).collect::<Vec<_>>());
        let unbroken = sorted(run(&plan, &events, (1, has_epochs), 0, None).rows);
        assert!(!unbroken.is_empty(), "{query}");
        for (before, after) in [(1, 3), (3, 2), (2, 1)] {
            let cut = 2 * random.u64(..50);
            let first = run(&plan, &events, (before, has_epochs), cut, None);
            let second = run(&plan, &events[3 * cut as usize / 2..], (after, has_epochs), 0, first.snapshot);
            let rows = first.rows.into_iter().filter(|row| row.0 < cut).chain(second.rows);
            assert_eq!(sorted(rows), unbroken, "{query} at {cut}, epochs: {has_epochs}");
        }
    }
}

fn random_event_at(random: &mut fastrand::Rng, timestamp: u64) -> Event {
    let ts = timestamp as i64 + random.i64(0..4);
    random_event(random, ts)
}

#[test]
fn a_matcher_keeps_the_order_of_ties_across_a_snapshot() {
    let plan = plan("CREATE QUERY q SELECT a.v, b.v AS w FROM e a, e b PATTERN a;b WITHIN 5 ORDERED");
    let mut matcher = Matcher::new(&plan, Until::LastEvent);
    for v in 1..=3 {
        matcher.send("e", 0, &event(0, "a", v)).unwrap();
        let stored = serde_json::to_string(&matcher.snapshot().unwrap()).unwrap();
        let resume = Resume::new(&plan, serde_json::from_str(&stored).unwrap()).unwrap();
        matcher = Matcher::resume(&resume, Until::LastEvent).unwrap();
    }
    matcher.finish();
    assert_eq!(matcher.take::<(i64, i64)>("q").unwrap(), [(1, 2), (1, 3), (2, 3)]);
}

#[test]
fn a_query_that_passes_the_limit_on_state_gives_no_snapshot_and_causes_no_wrong_row() {
    let mut limits = Limits::default();
    limits.set(Limit::State, 100_000).unwrap();
    // Each event has its echo, so `q` has no rows unless echoes go missing.
    let program = "CREATE STREAM e (id STRING, v BIGINT);
        @name('hoard') insert into echo select v, count(*) as n from e#keepall;
        CREATE QUERY q SELECT a.v FROM e a, echo b PATTERN a;!b WHERE a.v + 1 = b.v WITHIN 5";
    let options = Options { limits, ..Options::default() };
    let plan = timely_epl::compile_with(vec![Source::new("program", program)], &options).unwrap().plan;
    let events: Vec<_> = (0..4000).map(|at| (at as u64, event(at, "a", at))).collect();
    for workers in [1, 3] {
        let Outcome { rows, failures, snapshot } = run(&plan, &events, (workers, false), 3900, None);
        assert!(failures.len() == 1 && failures[0].starts_with("hoard at"), "{failures:?}");
        assert!(failures[0].contains("past 100000 bytes") && snapshot.is_none());
        assert_eq!(rows, []);
    }
}
