//! Times the scheduler, and the analysis against worst cases. `docs/realtime.md` gives the method and the figures.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use timely_epl::bounds::{Analyzer, Assumptions};
use timely_epl::data::{Batch, Column, Position};
use timely_epl::plan::Schedule;
use timely_epl::time::{Micros, SECOND};
use timely_epl::timely::dataflow::InputHandleVec;
use timely_epl::timely::dataflow::operators::Probe;
use timely_epl::timely::dataflow::operators::vec::Map;
use timely_epl::{Events, Matches, Options, Plan, Progress, RunPlan, Source, Until, Value, timely};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BURST: usize = 100_000;
const RULES: usize = 1000;
const BATCH: usize = 4096;
/// Bursts are 20 seconds of event time apart, and the first is not timed.
const BURSTS: usize = 8;

#[derive(Clone, Copy)]
struct Event {
    stream: &'static str,
    time: Micros,
    id: i64,
    value: f64,
}

fn compile(text: &str, schedule: Option<Schedule>) -> Arc<Plan> {
    let compiled =
        timely_epl::compile_with(vec![Source::new("bench", text)], &Options { schedule, ..Options::default() });
    compiled.unwrap_or_else(|errors| panic!("{errors}")).plan
}

/// A batch for each stream of `events`.
fn batches(plan: &Plan, events: &[Event], first_line: usize) -> Vec<Events> {
    let batch = |(id, stream, _): (_, &timely_epl::plan::Stream, _)| {
        let own = || events.iter().zip(first_line as u64..).filter(|(event, _)| event.stream == stream.name);
        let value = |name: &str, event: &Event| if name == "id" { Value::Int(event.id) } else { event.value.into() };
        let columns =
            stream.fields.iter().map(|field| Column::from_values(field.ty, own().map(|own| value(&field.name, own.0))));
        let (times, positions) = own().map(|(event, line)| (event.time, Position::new(0, line))).unzip();
        Events::new(Some(id), Batch::new(times, positions, columns.collect()))
    };
    plan.inputs().map(batch).filter(|events| !events.batch.is_empty()).collect()
}

fn streams(names: &[&str], rates: &str) -> String {
    names.iter().map(|name| format!("CREATE STREAM {name} (id BIGINT, value DOUBLE) {rates};\n")).collect()
}

/// The fire rule, last, and a rule for each machine that reports its last reading before a fault.
fn building(are_alike: bool) -> String {
    let rule = |id: usize| {
        format!(
            "CREATE QUERY machine{id} SELECT r.value FROM reading r, fault f PATTERN Seq(r, f)
             WHERE r.id = {id} AND f.id = {id} WITHIN {} ORDERED;",
            if are_alike { 10_000 } else { 10_000 + id }
        )
    };
    let fire = "CREATE QUERY fire SELECT coalesce(s.id, h.id) AS room FROM smoke s, heat h, flame f PARTITION BY id
                PATTERN Any(2, s, h, f) WHERE s.value > 0.9 AND h.value > 0.9 AND f.value > 0.9
                WITHIN 5 sec DEADLINE 10 ms";
    streams(&["reading", "fault", "smoke", "heat", "flame"], "") + &(1..RULES).map(rule).collect::<String>() + fire
}

/// Ten seconds of events: 100 fires, 900 faults among `faulty` machines, and readings that lead to nothing.
fn burst(number: usize, faulty: i64, random: &mut fastrand::Rng) -> Vec<Event> {
    let mut last_faulty = 0;
    let event = |at: usize| {
        let (stream, id, value) = match (at % 1000, at % 100) {
            (300, _) => ("smoke", at as i64 / 1000, 1.0),
            (399, _) => (["heat", "flame"][at / 1000 % 2], at as i64 / 1000, 1.0),
            (_, 98) => {
                last_faulty = 1 + random.i64(..).rem_euclid(faulty) * ((RULES as i64 - 1) / faulty);
                ("reading", last_faulty, random.f64())
            }
            (_, 99) => ("fault", last_faulty, 1.0),
            (_, 1..=3) => (["smoke", "heat", "flame"][at % 3], random.i64(0..100), random.f64() / 2.0),
            _ => ("reading", random.i64(1..RULES as i64), random.f64()),
        };
        Event { stream, time: number as Micros * 20 * SECOND + at as Micros * 100, id, value }
    };
    (0..BURST).map(event).collect()
}

#[derive(Default)]
struct Timings {
    /// Milliseconds from the start of its burst, for each row and for each row of the fire rule.
    all: Vec<f64>,
    fire: Vec<f64>,
    /// For each burst, until all its work is done.
    whole: Vec<f64>,
}

/// Each burst waits at the input, in batches of `rows`. `in_flight` of those may be in the dataflow at once.
fn run(plan: &Arc<Plan>, bursts: &[Vec<Event>], rows: usize, in_flight: usize) -> Timings {
    let round = |(at, events): (usize, &[Event])| (batches(plan, events, at * rows), events[events.len() - 1].time + 1);
    let bursts: Vec<Vec<_>> =
        bursts.iter().map(|events| events.chunks(rows).enumerate().map(round).collect()).collect();
    let (plan, fire) = (plan.clone(), plan.query("fire").expect("it is there"));
    timely::execute_directly(move |worker| {
        let (mut input, seen) = (InputHandleVec::<Progress, Events>::new(), Rc::new(RefCell::new(Vec::new())));
        let (mut timings, told) = (Timings::default(), seen.clone());
        let note = move |rows: Matches| told.borrow_mut().push((rows.query(0), rows.batch.len(), Instant::now()));
        let probe = worker
            .dataflow(|scope| input.to_stream(scope).run_plan(&plan, Until::LastEvent).matches.map(note).probe().0);
        for (number, rounds) in bursts.into_iter().enumerate() {
            let (began, mut sent) = (Instant::now(), Vec::new());
            for (mut events, watermark) in rounds {
                input.send_batch(&mut events);
                input.advance_to(Progress { watermark, round: 0 });
                sent.push(*input.time());
                worker.step();
                if let Some(oldest) = sent.len().checked_sub(in_flight) {
                    worker.step_while(|| probe.less_than(&sent[oldest]));
                }
            }
            worker.step_while(|| probe.less_than(input.time()));
            timings.whole.extend((number > 0).then(|| began.elapsed().as_secs_f64() * 1e3));
            for (query, count, at) in seen.take().into_iter().filter(|_| number > 0) {
                let took = std::iter::repeat_n((at - began).as_secs_f64() * 1e3, count);
                timings.fire.extend(took.clone().filter(|_| query == fire));
                timings.all.extend(took);
            }
        }
        timings
    })
}

fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * share).round() as usize]
}

fn scheduler() {
    println!("| rules | faults | order | rows a burst | mean detection, ms | fire p99, ms | M events/s |");
    println!("|---|---|---|---|---|---|---|");
    for (are_alike, faulty) in [(false, 100), (false, 999), (true, 100)] {
        let mut random = fastrand::Rng::with_seed(1);
        let bursts: Vec<_> = (0..BURSTS).map(|number| burst(number, faulty, &mut random)).collect();
        let [arrival, priority] =
            [Schedule::Arrival, Schedule::Priority].map(|order| compile(&building(are_alike), Some(order)));
        // As in `epl run`: four rounds in flight, or under priority a whole burst.
        for (order, plan, rows, in_flight) in [
            ("arrival", &arrival, BATCH, 4),
            ("priority", &priority, BATCH, usize::MAX),
            ("arrival, one batch", &arrival, BURST, 1),
            ("priority, one batch", &priority, BURST, 1),
            ("priority, no queue", &priority, BATCH, 1),
            ("arrival, no queue", &arrival, BATCH, 1),
        ] {
            let Timings { all, fire, whole } = run(plan, &bursts, rows, in_flight);
            println!(
                "| {} | on {faulty} | {order} | {} | {:.1} | {:.2} | {:.2} |",
                if are_alike { "one family" } else { "all differ" },
                all.len() / whole.len(),
                all.iter().sum::<f64>() / all.len() as f64,
                quantile(&fire, 0.99),
                BURST as f64 / quantile(&whole, 0.5) / 1e3,
            );
        }
    }
}

/// Each second, streams `a` and `b` both have one event for each of `keys` keys, all at one instant, which is the most
/// that their rates allow. Every match passes its conditions, and no event stops a negation.
fn worst_cases() {
    let costs = timely_epl::calibrate(|_| Box::new(drop));
    println!(
        "\n{costs:.1?}\n\n| pattern | keys | bound, ms | slowest of 10 bursts, ms | ratio |\n|---|---|---|---|---|"
    );
    let key = "PARTITION BY id PATTERN";
    for (name, keys, query) in [
        ("filter", 100_000, "SELECT x.id, x.value * 2 AS v FROM a x PATTERN x WHERE x.value + 1 > 0".to_owned()),
        ("`x; y; z`", 2000, format!("SELECT x.id, z.value FROM a x, b y, a z {key} x;y;z WITHIN 10 sec")),
        ("`And`, no key", 150, "SELECT x.id, y.id FROM a x, b y PATTERN And(x, y) WITHIN 3 sec".into()),
        (
            "`x; y`, no key",
            100,
            "SELECT x.id FROM a x, b y PATTERN x;y WHERE x.value < y.value + 1 WITHIN 10 sec".into(),
        ),
        (
            "`Bet`, aggregates",
            5000,
            format!("SELECT avg(k.value), min(k.value) FROM a x, b k, a y {key} Bet(x, k, y) WITHIN 10 sec"),
        ),
        ("`Cou`", 20_000, format!("SELECT x.id, sum(x.value) FROM a x {key} Cou(x, 5) WITHIN 10 sec")),
        ("`Seq`", 20_000, format!("SELECT x.id FROM a x, a y {key} Seq(x, y) WITHIN 10 sec ORDERED")),
        ("`Tcs`", 10_000, format!("SELECT x.id FROM a x, b y {key} Tcs(x, y, 2 sec, 5 sec) WITHIN 10 sec")),
        (
            "`Not`, correlated",
            2000,
            format!("SELECT x.id FROM a x, b n, a y {key} Not(x, n, y) WHERE n.value > x.value + 1 WITHIN 10 sec"),
        ),
        (
            "`Any`",
            3000,
            format!("SELECT x.value, y.value, z.value FROM a x, b y, a z {key} Any(2, x, y, z) WITHIN 4 sec"),
        ),
    ] {
        let rates = format!("RATE {keys} PER 1 sec RATE 1 PER 1 sec PER id");
        let plan = compile(&format!("{} CREATE QUERY q {query}", streams(&["a", "b"], &rates)), None);
        let bound = Analyzer::new(&plan).analyze(&costs, Assumptions::default()).queries[0].response_micros.clone();
        let mut random = fastrand::Rng::with_seed(2);
        let burst = |second: usize| {
            let time = second as Micros * SECOND;
            let mut events: Vec<Event> = (0..2 * keys)
                .map(|at| Event { stream: ["a", "b"][at % 2], time, id: at as i64 / 2, value: random.f64() })
                .collect();
            random.shuffle(&mut events);
            (batches(&plan, &events, second * 2 * keys), time + 1)
        };
        let times = timely_epl::time_bursts(&plan, (0..21).map(burst).collect(), |_| Box::new(drop));
        let (bound, slowest) =
            (bound.expect("it has one") / 1e3, times[11..].iter().max().expect("ten").as_secs_f64() * 1e3);
        println!("| {name} | {keys} | {bound:.1} | {slowest:.1} | {:.1} |", bound / slowest);
    }
}

fn main() {
    let is_wanted = |part: &str| std::env::args().nth(1).is_none_or(|only| only == part || only.starts_with('-'));
    if is_wanted("scheduler") {
        scheduler();
    }
    if is_wanted("bounds") {
        worst_cases();
    }
}
