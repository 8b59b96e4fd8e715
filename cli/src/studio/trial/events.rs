//! The sample as the timeline shows it: every event with all its fields, whether the program reads them or not.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use epl_connectors::{Decoded, Files, Inputs, ReadOptions, SourceReport};
use serde::Serialize;
use timely_epl::plan::{EVERY_FIELD, Field, Stream};
use timely_epl::time::Micros;
use timely_epl::{Limit, Plan, Source, Type, Value};

use super::{EventId, Input, Message, Trial, draft_options, event_id, shown};

/// The page holds them all.
const MOST_EVENTS: u64 = 500_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Sample {
    /// It changes when the events may have.
    key: String,
    sources: Vec<Origin>,
    /// The seconds by which `--timezone` is ahead of UTC at the last event.
    zone_offset: i32,
    lanes: Vec<Lane>,
}

#[derive(Serialize)]
struct Origin {
    name: String,
    /// How it was read.
    notes: Vec<String>,
}

/// The events of one stream, in order.
#[derive(Default, Serialize)]
struct Lane {
    name: String,
    ids: Vec<EventId>,
    starts: Vec<Micros>,
    ends: Vec<Micros>,
    /// The lists of names that its events have, and the position there of each event's.
    layouts: Vec<Vec<String>>,
    layout: Vec<usize>,
    /// Each event's values, with a line feed between two. JSON text has none of its own.
    values: Vec<String>,
}

pub(super) struct Event {
    pub end: Micros,
    pub id: EventId,
    pub start: Micros,
    pub stream: usize,
    /// One for each of its stream's fields.
    pub values: Vec<Value>,
}

/// Has `stream` read each event whole too, into its last field.
pub(super) fn read_whole(stream: &mut Stream) {
    stream.fields.push(Field {
        name: EVERY_FIELD.into(),
        ty: Type::Map,
        is_timestamp: false,
        is_lineage: false,
        usage: None,
    });
    // The events of a stream that has no reader are passed over.
    stream.readers.push(0);
}

/// Every chunk of a sample that is not too large.
pub(super) fn load(files: &Files) -> Result<Vec<Decoded>> {
    let mut rows = 0;
    let load = |chunk| {
        let decoded = files.load(chunk)?;
        rows += decoded.counts.read.values().sum::<u64>() + decoded.counts.unread + decoded.bad_rows.len() as u64;
        ensure!(rows <= MOST_EVENTS, "a sample has at most {MOST_EVENTS} events, so give a part of this one");
        Ok(decoded)
    };
    (0..files.chunk_count()).map(load).collect()
}

/// The events of `inputs` that `plan` reads, in event order, and the end of the last event of any stream.
pub(super) fn read(inputs: Inputs, plan: &Arc<Plan>) -> Result<(Vec<Event>, Option<Micros>)> {
    let (chunks, mut all) = (load(&inputs.into_sources(plan)?.0)?, Vec::new());
    let latest = chunks.iter().filter_map(|decoded| decoded.counts.latest).max();
    for events in chunks.into_iter().flat_map(|decoded| decoded.events) {
        let (Some(stream), batch) = (events.stream, &events.batch) else { continue };
        all.extend(batch.positions().enumerate().filter_map(|(row, position)| {
            let values = batch.columns().iter().map(|column| column.get(row)).collect();
            let (start, end) = (batch.start_times()[row], batch.end_times()[row]);
            Some(Event { end, id: event_id(position?), start, stream, values })
        }));
    }
    all.sort_by_key(|event| (event.end, event.id));
    Ok((all, latest))
}

impl Event {
    /// All its fields, if its stream was [read whole](read_whole).
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        let fields = if let Some(Value::Map(fields)) = self.values.last() { &fields[..] } else { &[] };
        fields.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl Trial {
    /// Sends the events, unless they are those of `known`.
    pub(super) fn send_events(&mut self, text: &str, known: &str) -> Result<()> {
        let draft = self.draft(text);
        let key = self.key(&draft)?;
        if key == known {
            return self.send(&Message::Events(None));
        }
        let (plan, inputs) = self.open_whole(draft)?;
        let origin = |(input, report): (&Input, SourceReport)| Origin { name: input.name.clone(), notes: report.notes };
        let sources = self.inputs.iter().zip(inputs.describe()).map(origin).collect();
        let (events, latest) = read(inputs, &plan)?;
        let last = latest.and_then(|time| jiff::Timestamp::from_microsecond(time).ok());
        let zone_offset = self.read_options()?.zone.to_offset(last.unwrap_or_default()).seconds();
        self.send(&Message::Events(Some(Sample { key, sources, zone_offset, lanes: lanes(events, &plan) })))
    }

    /// The plan of a program whose data has not been seen. One with errors counts as an empty one.
    pub(super) fn draft(&self, text: &str) -> Plan {
        let program = timely_epl::compile_with(vec![Source::new("program", text)], &draft_options(&self.job));
        program.map_or_else(|_| Plan::default(), |program| Plan::clone(&program.plan))
    }

    pub(super) fn read_options(&self) -> Result<ReadOptions> {
        let longest_row = self.job.limits().get(Limit::LineLength);
        Ok(ReadOptions { longest_row, ..self.job.reading.options(&self.console)? })
    }

    /// The inputs, and `plan` changed so that it reads all their streams and fields.
    pub(super) fn open_whole(&self, mut plan: Plan) -> Result<(Arc<Plan>, Inputs)> {
        let options = self.read_options()?;
        // What keeps a schema from being found will be reported when the events are read.
        for schema in self.job.inputs.iter().filter_map(|input| epl_connectors::infer_schema(input, &options).ok()) {
            add_other_streams(&mut plan, &schema);
        }
        for stream in plan.streams.iter_mut().filter(|stream| stream.input.is_some()) {
            stream.fields.retain(|field| field.name != EVERY_FIELD);
            // Any value can be read as text, so an event that the program rejects is still shown.
            for field in &mut stream.fields {
                (field.ty, field.is_timestamp, field.usage) = (Type::Text, false, None);
            }
            read_whole(stream);
        }
        let inputs = Inputs::open(&self.job.inputs, &plan, options, None)?;
        Ok((Arc::new(plan), inputs))
    }

    /// A digest of the files, and of all in `plan` that bears on the stream and the time of a row.
    fn key(&self, plan: &Plan) -> Result<String> {
        let files = self.inputs.iter().map(|input| (&input.name, &input.stream, &input.version));
        let streams = plan.streams.iter().map(|stream| (&stream.name, &stream.input, stream.is_written));
        let facts = serde_json::to_vec(&(files.collect::<Vec<_>>(), streams.collect::<Vec<_>>()))?;
        Ok(blake3::hash(&facts).to_string())
    }
}

/// Adds the streams of `schema` that `plan` lacks, so that each gets a lane.
fn add_other_streams(plan: &mut Plan, schema: &str) {
    for (_, stream, input) in timely_epl::compile(schema).iter().flat_map(|program| program.plan.inputs()) {
        if plan.streams.iter().all(|known| known.name != stream.name) {
            let input = timely_epl::plan::Input { time_field: input.time_field.clone(), ..Default::default() };
            // One that is written is never taken for the program's only input, which rows with no stream go to.
            plan.streams.push(Stream {
                name: stream.name.clone(),
                input: Some(input),
                is_written: true,
                ..Stream::default()
            });
        }
    }
}

fn lanes(events: Vec<Event>, plan: &Plan) -> Vec<Lane> {
    let mut lanes: BTreeMap<usize, (Lane, BTreeMap<Vec<&str>, usize>)> = BTreeMap::new();
    for event in &events {
        let named = || (Lane { name: plan.streams[event.stream].name.clone(), ..Lane::default() }, BTreeMap::new());
        let (lane, layouts) = lanes.entry(event.stream).or_insert_with(named);
        let (names, values): (Vec<&str>, Vec<String>) =
            event.fields().map(|(name, value)| (name, shown(value))).unzip();
        lane.layout.push(*layouts.entry(names).or_insert_with_key(|names| {
            lane.layouts.push(names.iter().map(|&name| name.into()).collect());
            lane.layouts.len() - 1
        }));
        lane.values.push(values.join("\n"));
        lane.ids.push(event.id);
        lane.starts.push(event.start);
        lane.ends.push(event.end);
    }
    lanes.into_values().map(|entry| entry.0).collect()
}
