//! Draws a program and its events from a seed.

mod composite;
mod query;

use fastrand::Rng;
use serde_json::{Value, json};

use self::query::Setting;
use super::syntax::{Delay, Expr, INPUTS, Insert, Pattern, Program, Query, TIMER, TIMER_COPY};
use super::{Input, MS};

/// The values of `id`. The long ones do not fit an inline key, and differ only at their ends.
const IDS: [&str; 4] = ["p", "q", "a key of more than 15 bytes: 1", "a key of more than 15 bytes: 2"];

trait Draw {
    /// True `percent` times in a hundred.
    fn chance(&mut self, percent: u32) -> bool;
    fn pick<T: Clone>(&mut self, items: &[T]) -> T;
}

impl Draw for Rng {
    fn chance(&mut self, percent: u32) -> bool {
        self.u32(..100) < percent
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.usize(..items.len())].clone()
    }
}

/// A program, its events in order, and where the clock stops. Every third is of composite operators.
pub fn scenario(seed: u64) -> (Program, Vec<Input>, Option<i64>) {
    let rng = &mut Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let is_composite = seed.is_multiple_of(3);
    let has_long_lists = rng.chance(8) && !is_composite;
    let inputs = inputs(rng, has_long_lists);
    let [first, last] = [&inputs[0], &inputs[inputs.len() - 1]].map(|input| input.end.div_euclid(MS));
    let until = rng.chance(50).then(|| (last + rng.i64(-4..25)).max(first + 1));
    if is_composite {
        return (composite::program(rng, inputs[0].end), inputs, until);
    }
    let scale = if has_long_lists { (last - first) / 8 + 1 } else { 1 };
    (program(rng, first, scale, has_long_lists), inputs, until)
}

fn inputs(rng: &mut Rng, has_long_lists: bool) -> Vec<Input> {
    let steps = rng.pick::<&[i64]>(&[
        &[0, 0, 0, MS],
        &[0, MS, MS, 2 * MS],
        &[MS, 2 * MS, 3 * MS],
        &[0, 0, MS, MS, MS, 2 * MS, 30 * MS],
        &[0, 1, MS / 4, MS / 2, MS - 1, MS, MS],
    ]);
    let (has_intervals, null_percent) = (rng.chance(20), rng.pick(&[0, 5, 20]));
    let ids = rng.pick::<&[&str]>(&[&IDS[..1], &IDS[..2], &IDS[1..], &IDS[2..]]);
    let mut end = rng.pick(&[0, -12, 1000, 1_700_000_000_000]) * MS;
    let count = if has_long_lists { rng.usize(200..400) } else { rng.usize(1..45) };
    let input = |_| {
        end += rng.pick(steps);
        let start = if has_intervals && rng.bool() { end - rng.pick(steps) - rng.pick(steps) } else { end };
        let k = rng.pick(&[json!(1), json!(1.0), json!(2), json!(2.0), json!(2.5)]);
        let values = [json!(rng.pick(ids)), k, json!(rng.i64(0..5)), json!(f64::from(rng.i32(-4..14)) / 4.0)];
        let fields = ["id", "k", "n", "v"].map(String::from).into_iter().zip(values);
        let fields = fields.map(|(name, value)| (name, if rng.chance(null_percent) { Value::Null } else { value }));
        let fields = fields.collect();
        let stream = if rng.chance(if has_long_lists { 96 } else { 65 }) { INPUTS[0] } else { INPUTS[1] };
        Input { stream, start, end, fields }
    };
    (0..count).map(input).collect()
}

/// `scale` stretches the durations.
fn program(rng: &mut Rng, first_event: i64, scale: i64, has_long_lists: bool) -> Program {
    let mut program = Program::default();
    let mut setting = Setting { streams: INPUTS.map(String::from).into(), timer: None, scale, has_long_lists };
    if rng.chance(35) {
        let (period, start) =
            (rng.i64(1..8) * scale, if rng.bool() { 0 } else { (first_event + rng.i64(-9..9)).max(0) });
        let copy = rng.chance(40).then(|| rng.pick(&[1, 1, 2, period, period + 1]));
        (program.timer, setting.timer) = (Some((period, start)), Some((period, copy)));
        program.queries.extend(copy.map(timer_copy));
    }
    let (count, copies) = (if has_long_lists { 1 } else { rng.pick(&[1, 1, 2, 2, 3]) }, program.queries.len());
    let mut written: Vec<String> = Vec::new();
    for number in 0..count {
        let mut query = query::query(rng, format!("q{number}"), &setting, number + 1 < count);
        if number > 0 && number + 1 < count && rng.chance(30) {
            query.into.push(Insert { stream: query.name.clone(), ..Insert::default() });
            setting.streams.extend(vec![query.name.clone(); 5]);
        } else if number + 1 < count {
            // A second writer may join a stream only while nothing reads it, or there could be a cycle with no delay.
            let unread = written.last().filter(|last| rng.bool() && !query.from.contains(last)).cloned();
            let stream = unread.unwrap_or_else(|| format!("d{number}"));
            query.into = (0..rng.pick(&[1, 1, 1, 2])).map(|_| insert(rng, &stream)).collect();
            setting.streams.extend(vec![stream.clone(); 3]);
            written.push(stream);
        }
        program.queries.push(query);
    }
    if count > 1 && rng.chance(30) {
        let delay = Some(Delay::Fixed(rng.i64(1..9)));
        let back = Insert { stream: rng.pick(&[&written[0], INPUTS[1]]).into(), delay, ..Insert::default() };
        program.queries[copies + rng.usize(..count - 1)].into.push(back);
    }
    program
}

fn timer_copy(delay: i64) -> Query {
    Query {
        name: "copy".into(),
        select: vec![("one".into(), Expr::Literal(1.into()))],
        from: vec![TIMER.into()],
        branches: vec![Pattern::One(0)],
        into: vec![Insert { stream: TIMER_COPY.into(), delay: Some(Delay::Fixed(delay)), ..Insert::default() }],
        ..Query::default()
    }
}

fn insert(rng: &mut Rng, stream: &str) -> Insert {
    let delay = match rng.u32(..10) {
        0..3 => Some(Delay::Fixed(rng.i64(0..7))),
        3..5 => Some(Delay::Column("n")),
        _ => None,
    };
    let split = (!matches!(delay, Some(Delay::Column(_))) && rng.chance(15)).then(|| rng.usize(1..4));
    Insert { stream: stream.into(), delay, split, is_exactly_once: rng.chance(25) }
}
