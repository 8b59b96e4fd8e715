//! Random programs, and what they must give.
//!
//! `syntax` is a small tree that prints itself as SODSQL, `generate` draws programs and events from a seed, and
//! `evaluate` finds their rows by brute force, with `composite` for the queries that have such operators. None of it
//! shares code with the compiler or the engine.

mod composite;
mod evaluate;
mod expression;
mod generate;
mod matching;
mod place;
mod syntax;

use std::ops::Range;

use serde_json::{Map, Value, json};

use crate::Case;

/// Microseconds in a millisecond. Times are microseconds here, and durations in programs are milliseconds.
const MS: i64 = 1000;

type Fields = Map<String, Value>;

/// An input event.
struct Input {
    stream: &'static str,
    start: i64,
    end: i64,
    fields: Fields,
}

impl Input {
    fn to_json(&self, has_start: bool) -> Value {
        let millis = |time: i64| if time % MS == 0 { json!(time / MS) } else { json!(time as f64 / MS as f64) };
        let mut row = self.fields.clone();
        row.extend([("_stream_".into(), self.stream.into()), ("_end_time_".into(), millis(self.end))]);
        row.extend(has_start.then(|| ("_start_time_".into(), millis(self.start))));
        row.into()
    }
}

/// The seeds to try: the first `usual`, unless `EPL_SEEDS` is another count, or a range such as `17..18`.
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("EPL_SEEDS") else { return 0..usual };
    let (from, to) = text.split_once("..").unwrap_or(("0", &text));
    from.parse().expect("EPL_SEEDS")..to.parse().expect("EPL_SEEDS")
}

/// The case of a seed, unless its rows are too many or depend on an order that the language leaves open.
pub fn random_case(seed: u64) -> Option<Case> {
    let (program, inputs, until) = generate::scenario(seed);
    let has_start = inputs.iter().any(|input| input.start < input.end);
    Some(Case {
        name: format!("seed {seed}"),
        expect: evaluate::rows(&program, &inputs, until)?,
        program: program.to_xml().filter(|_| seed.is_multiple_of(2)).unwrap_or_else(|| program.to_string()),
        events: inputs.iter().map(|input| input.to_json(has_start)).collect(),
        until,
    })
}
