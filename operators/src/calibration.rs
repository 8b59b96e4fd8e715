//! Measures what each unit of work costs on this machine, for [`Analyzer`](epl_compiler::bounds::Analyzer).
//!
//! Each probe is a small program that differs from an earlier one by a known amount of one kind of work. Its bursts are
//! hard on the engine: all at one instant, each event with another text key, and the keys in no order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use epl_compiler::bounds::{Costs, Unit};
use epl_compiler::time::{Micros, SECOND};
use epl_compiler::{Plan, Value};
use timely::dataflow::InputHandleVec;
use timely::dataflow::operators::Probe;
use timely::dataflow::operators::vec::Map;

use crate::data::{Batch, Column, Position};
use crate::{Events, Matches, Progress, RunPlan, Until};

/// Costs are this many times what is measured, for larger state, colder caches and other processes.
const MARGIN: f64 = 2.0;
const KEYS: usize = 1 << 14;
/// The bursts that fill the longest window of a probe, and those that are then timed.
const WARM_UP: usize = 9;
const TIMED: usize = 5;

/// Makes what a host does with each batch of a plan's rows, so that its time is counted too.
pub type Delivery = fn(&Plan) -> Box<dyn Fn(Matches)>;

/// How long one worker takes over each of `bursts`, from its events until its rows have been delivered. Each comes
/// with the watermark that holds after it.
pub fn time_bursts(plan: &Arc<Plan>, bursts: Vec<(Vec<Events>, Micros)>, delivery: Delivery) -> Vec<Duration> {
    let plan = plan.clone();
    timely::execute_directly(move |worker| {
        let (mut input, deliver) = (InputHandleVec::<Progress, Events>::new(), delivery(&plan));
        let probe = worker
            .dataflow(|scope| input.to_stream(scope).run_plan(&plan, Until::LastEvent).matches.map(deliver).probe().0);
        let time = |((mut events, watermark), round)| {
            let began = Instant::now();
            input.send_batch(&mut events);
            input.advance_to(Progress { watermark, round });
            worker.step_while(|| probe.less_than(input.time()));
            began.elapsed()
        };
        bursts.into_iter().zip(1..).map(time).collect()
    })
}

/// The nanoseconds for each event of `query`, at `keys` events in each second.
fn probe(query: &str, keys: usize, delivery: Delivery) -> f64 {
    let streams = "CREATE STREAM s (id STRING, v DOUBLE); CREATE STREAM silent (id STRING);";
    let plan = epl_compiler::compile(&format!("{streams} CREATE QUERY q {query}")).expect("a probe compiles").plan;
    let stream = plan.input("s").expect("it is declared");
    let burst = |second: usize| {
        // An odd stride visits every key once.
        let key = |row: usize| row.wrapping_mul(40_503 + 2_018 * second) % keys;
        let value = |name: &str, row| {
            if name == "id" { format!("key {}", key(row)).as_str().into() } else { Value::from(key(row) as f64 / 7e4) }
        };
        let fields = plan.streams[stream].fields.iter();
        let columns = fields.map(|field| Column::from_values(field.ty, (0..keys).map(|row| value(&field.name, row))));
        let (time, lines) =
            (second as Micros * SECOND, (0..keys).map(|row| Position::new(0, (second * keys + row) as u64)));
        (vec![Events::new(Some(stream), Batch::new(vec![time; keys], lines.collect(), columns.collect()))], time + 1)
    };
    let mut times = time_bursts(&plan, (0..WARM_UP + TIMED).map(burst).collect(), delivery).split_off(WARM_UP);
    times.sort();
    times[TIMED / 2].as_nanos() as f64 / keys as f64
}

/// Runs the probes, which takes a fraction of a second.
pub fn calibrate(delivery: Delivery) -> Costs {
    let time = |query: &str| probe(query, KEYS, delivery);
    let pairs = |test: &str, seconds| {
        format!("SELECT a.v FROM s a, s b PATTERN a;b WHERE a.id = b.id AND {test} WITHIN {seconds} sec")
    };
    let operations = time("SELECT a.v FROM s a PATTERN a WHERE a.v * 2 + a.v * a.v - a.v / 3 < -1");
    let calls = time("SELECT a.v FROM s a PATTERN a WHERE upper(a.id) = concat(a.id, 'x')");
    let held = time("SELECT a.v, a.id FROM s a, silent b PATTERN b;a WITHIN 8 sec");
    let indexed = time("SELECT a.v FROM s a, silent b PATTERN a;b WHERE a.id = b.id WITHIN 8 sec");
    let looked_up = time("SELECT b.v FROM s a, s b PATTERN !a;b WHERE a.id = b.id WITHIN 8 sec");
    let folded =
        time("SELECT b.v FROM s a, s b PATTERN a^+;b WHERE a.id = b.id AND sum(a.v) + max(a.v) < 0 WITHIN 8 sec");
    let searched = time(&pairs("a.v > b.v", 8));
    let matched = time(&pairs("true", 4));
    let narrow = time("SELECT a.v FROM s a PATTERN a");
    let wide = time("SELECT a.v, a.v AS b, a.v AS c, a.v AS d, a.id, a.id AS e, a.id AS f FROM s a PATTERN a");

    let mut costs = Costs::default();
    // Noise can swallow a difference, so none is taken to be less than a quarter of the whole.
    let each = |whole: f64, known: f64, count: f64| MARGIN * (whole - known).max(whole / 4.0) / count;
    costs[Unit::Turn] = each(probe(&pairs("true", 1), 1, delivery), 0.0, 1.0);
    costs[Unit::Operation] = each(operations, 0.0, 10.0);
    costs[Unit::Call] = each(calls, 0.0, 2.0);
    costs[Unit::Event] = each(held, 0.0, 1.0);
    costs[Unit::Entry] = each(indexed, held, 1.0);
    costs[Unit::Lookup] = each(looked_up, indexed, 1.0);
    costs[Unit::Fold] = each(folded, looked_up, 2.0);
    costs[Unit::Candidate] = each(searched, looked_up, 8.0);
    costs[Unit::Cell] = each(wide, narrow, 6.0);
    costs[Unit::Row] = each(narrow, 0.0, 1.0);
    costs[Unit::Order] = each(matched, looked_up + 4.0 * narrow, 4.0);
    costs
}
