//! Times the `sequence` workload through the push API and through differential collections, small and large.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use timely_epl::differential_dataflow::input::Input;
use timely_epl::time::{MILLISECOND, SECOND};
use timely_epl::{Matcher, Plan, Revisable, TimeUnit, Until, timely};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The events between two moves of the clock.
const BATCH: usize = 4096;

/// The value is whole, since a collection's items must have a total order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Event {
    ts: u64,
    id: String,
    kind: String,
    value: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Rise {
    id: String,
}

fn events(count: u64) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(1);
    let event = |ts| {
        let (id, kind) = (format!("k{}", random.u32(..10_000)), random.char('A'..='D').into());
        Event { ts, id, kind, value: random.u32(..10_000) }
    };
    (0..count).map(event).collect()
}

fn pushed(plan: &Arc<Plan>, events: Vec<Event>) -> usize {
    let (mut matcher, mut rows) = (Matcher::new(plan, Until::LastEvent), 0);
    let mut take = |matcher: &mut Matcher| rows += matcher.take::<Rise>("rising").expect("the type fits").len();
    for batch in events.chunks(BATCH) {
        matcher.advance(batch[0].ts as i64 * MILLISECOND);
        take(&mut matcher);
        batch.iter().for_each(|event| matcher.send("e", event.ts as i64 * MILLISECOND, event).expect("it is in time"));
    }
    matcher.finish();
    take(&mut matcher);
    rows
}

/// Nothing is taken back, so this is the cost of being ready for it.
fn revisable(plan: &Arc<Plan>, events: Vec<Event>) -> usize {
    let plan = plan.clone();
    timely::execute_directly(move |worker| {
        let rows = Rc::new(Cell::new(0));
        let counted = rows.clone();
        let (mut input, probe) = worker.dataflow::<u64, _, _>(|scope| {
            let (input, events) = scope.new_collection::<Event, isize>();
            let outputs = events.revisable(&plan, "e", 10 * SECOND).time_field("ts", TimeUnit::Milliseconds).run();
            let rises = outputs.and_then(|mut outputs| outputs.rows::<Rise>("rising")).expect("the types fit");
            (input, rises.inspect(move |change| counted.update(|rows| rows + change.2)).probe().0)
        });
        for (index, event) in events.into_iter().enumerate() {
            input.insert(event);
            if (index + 1) % BATCH == 0 {
                input.advance_to(index as u64);
                input.flush();
                worker.step_while(|| probe.less_than(input.time()));
            }
        }
        drop(input);
        worker.step_while(|| !probe.done());
        rows.get() as usize
    })
}

fn main() {
    let plan = timely_epl::compile(include_str!("../programs/sequence.epl")).expect("it compiles").plan;
    for count in [200_000, 2_000_000] {
        let time = |name: &str, run: fn(&Arc<Plan>, Vec<Event>) -> usize| {
            let (events, began) = (events(count), Instant::now());
            let rows = run(&plan, events);
            let rate = count as f64 / began.elapsed().as_secs_f64() / 1e6;
            println!("{name:<22} {count:>8} events {rate:>6.2} M events/s, {rows} rows");
            rows
        };
        assert_eq!(time("push API", pushed), time("revisable collection", revisable));
    }
}
