//! Drives an [`Engine`] with events written as JSON.

use std::sync::Arc;

use epl_connectors::JsonLines;
use serde_json::Value as Json;
use timely_epl::data::{Batch, Column, Position};
use timely_epl::time::Micros;
use timely_epl::{Engine, Events, Notice, Observed, Options, Plan, Resume, Snapshot, Source, Until, Value};

use crate::case::{end_micros, micros};
use crate::rows::end_time;

/// An engine, and the rows that it has made.
pub struct Driver {
    /// The engine.
    pub engine: Engine,
    plan: Arc<Plan>,
    until: Until,
    lines: u64,
    rows: Vec<Json>,
}

fn value(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(boolean) => (*boolean).into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(items.iter().map(value).collect()),
        Json::Object(entries) => {
            Value::Map(entries.iter().map(|(key, item)| (key.as_str().into(), value(item))).collect())
        }
    }
}

/// `event`, which has a `_stream_` and an `_end_time_`, as the row at `line` of the only source.
pub fn to_events(plan: &Plan, event: &Json, line: u64) -> Events {
    let stream = event["_stream_"].as_str().and_then(|name| plan.input(name));
    let fields = stream.iter().flat_map(|&stream| &plan.streams[stream].fields);
    let columns = fields.map(|field| Column::from_values(field.ty, [value(&event[&field.name])])).collect();
    let (start, end) = (event.get("_start_time_").unwrap_or(&event["_end_time_"]), &event["_end_time_"]);
    let batch = Batch::new(vec![micros(end)], vec![Position::new(0, line)], columns);
    Events::new(stream, batch.with_starts(vec![micros(start)]))
}

impl Driver {
    /// An engine for `program`, whose streams must be declared. Those named in `intervals` may have intervals.
    pub fn new(program: &str, mut options: Options, intervals: &[&str], until: Until) -> Self {
        let observed = Observed { intervals: true, ..Observed::default() };
        options.observed.extend(intervals.iter().map(|&stream| (stream.into(), observed.clone())));
        let compiled = timely_epl::compile_with(vec![Source::new("program", program)], &options);
        let plan = compiled.unwrap_or_else(|errors| panic!("{errors}")).plan;
        Self { engine: Engine::new(plan.clone(), until), plan, until, lines: 0, rows: Vec::new() }
    }

    /// Pushes an event, and gives its end.
    pub fn push(&mut self, event: &Json) -> Micros {
        self.lines += 1;
        self.engine.push(&to_events(&self.plan, event, self.lines));
        end_micros(event)
    }

    /// The engine's state, as bytes.
    pub fn snapshot(&self) -> Vec<u8> {
        self.engine.snapshot().expect("the engine has not stopped").to_bytes()
    }

    /// Replaces the engine by one that is restored from its snapshot.
    pub fn restart(&mut self) {
        self.take_rows();
        let snapshot = Snapshot::from_bytes(&self.snapshot()).expect("a snapshot can be read");
        let resume = Resume::new(&self.plan, snapshot).expect("a snapshot fits its plan");
        self.engine = Engine::resume(&resume, self.until).expect("a snapshot can be restored");
    }

    fn take_rows(&mut self) {
        let format = JsonLines::new(&self.plan);
        for matches in self.engine.take_matches() {
            self.rows.extend(format.format(&matches).iter().map(|line| serde_json::from_slice::<Json>(line).unwrap()));
        }
    }

    /// Ends the input. Gives all the rows, by time and query, and the notices since the last restart.
    pub fn finish(mut self) -> (Vec<Json>, Vec<Notice>) {
        self.engine.finish();
        self.take_rows();
        self.rows.sort_by_cached_key(|row| (end_time(row), row["_query_"].to_string()));
        (self.rows, self.engine.take_notices())
    }
}
