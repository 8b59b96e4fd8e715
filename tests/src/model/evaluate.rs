//! A whole program's rows: its queries are run again and again until no stream changes.

use itertools::Itertools;
use serde_json::Value;

use super::expression::{field, same_key};
use super::matching::{Matcher, Streams};
use super::place::{Event, Place, Root};
use super::syntax::{Delay, Insert, Program, TIMER, TIMER_COPY};
use super::{Fields, Input, MS};

/// A query with more rows than this makes a case too slow to be worth running.
const MOST_ROWS: usize = 1500;
/// So does a derived stream with more events than this.
const MOST_EVENTS: usize = 150;

pub fn rows(program: &Program, inputs: &[Input], until: Option<i64>) -> Option<Vec<Value>> {
    let clock = (inputs.first()?.end, until.map_or(inputs.last()?.end, |until| until * MS));
    let mut given = Streams::new();
    for (line, input) in inputs.iter().enumerate() {
        let [start, end] = [input.start, input.end].map(|time| Place::at(time, Root::Input(line)));
        given.entry(input.stream.into()).or_default().push(Event {
            start,
            end,
            fields: input.fields.clone(),
            generation: 0,
        });
    }
    if let Some((period, start)) = program.timer.map(|(period, start)| (period * MS, start * MS)) {
        let first = start.max(start + (clock.0 - 1 - start).div_euclid(period) * period);
        let places = (first..=clock.1).step_by(period as usize).map(|time| Place::at(time, Root::Tick));
        given.insert(
            TIMER.into(),
            places.map(|end| Event { start: end.clone(), end, fields: Fields::new(), generation: 0 }).collect(),
        );
    }

    let mut streams = given.clone();
    // Every cycle passes a delay, so each round settles a later time.
    loop {
        let (mut next, mut printed) = (given.clone(), Vec::new());
        for (number, query) in program.queries.iter().enumerate() {
            let matcher = Matcher { number, query, streams: &streams, clock };
            if has_open_order((0..query.from.len()).flat_map(|alias| matcher.events(alias))) {
                return None;
            }
            let rows = matcher.rows().filter(|rows| rows.len() <= MOST_ROWS)?;
            for (ordinal, insert) in query.into.iter().enumerate() {
                let stream = next.entry(insert.stream.clone()).or_default();
                stream.extend(events(insert, ordinal, &rows).into_iter().filter(|event| event.end.time <= clock.1));
                stream.sort_by(|a, b| a.end.cmp(&b.end));
                if stream.len() > MOST_EVENTS {
                    return None;
                }
            }
            printed.extend(rows.iter().map(|row| to_json(&query.name, row)));
        }
        if next == streams {
            return Some(printed);
        }
        streams = next;
    }
}

/// Whether the order of two events of one time is one that the language leaves open, and that [`Place`] does not
/// follow: two queries each waited for the end of the instant, or both events have been round a cycle many times.
fn has_open_order<'a>(events: impl Iterator<Item = &'a Event>) -> bool {
    const LAST_GENERATION: usize = 3;
    let causes = |event: &'a Event| std::iter::successors(Some(&event.end), |place| place.cause.as_deref());
    let events = events.unique_by(|&event| std::ptr::from_ref(event)).collect_vec();
    let closes = events.iter().flat_map(|event| causes(event)).filter(|place| matches!(place.root, Root::Close(_)));
    let mut close_times = closes.map(|place| (place.time, place.root)).sorted().dedup().map(|close| close.0);
    let mut deep_times = events.iter().filter(|event| event.generation > LAST_GENERATION).map(|event| event.end.time);
    !(close_times.all_unique() && deep_times.all_unique())
}

fn events(insert: &Insert, ordinal: usize, rows: &[Event]) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    for (row, copy) in rows.iter().cartesian_product(0..insert.split.unwrap_or(1)) {
        let mut event = row.clone();
        event.end.rank[1..].copy_from_slice(&[ordinal, copy]);
        if let Some(delay) = &insert.delay {
            let millis = match delay {
                Delay::Fixed(millis) => *millis,
                Delay::Column(column) => row.fields[*column].as_i64().expect("a delay is never null"),
            };
            event.end = event.end.delayed(millis * MS);
            if insert.stream == TIMER_COPY {
                event.end = Place::at(event.end.time, Root::TickCopy);
            }
            event.start = event.end.clone();
        }
        event.fields.extend(insert.split.map(|_| ("n".into(), copy.into())));
        let is_equal = |other: &Event| {
            (other.start.time, other.end.time) == (event.start.time, event.end.time)
                && other.fields.values().zip(event.fields.values()).all(|(a, b)| same_key(a, b))
        };
        if !(insert.is_exactly_once && events.iter().any(is_equal)) {
            events.push(event);
        }
    }
    events
}

fn to_json(query: &str, row: &Event) -> Value {
    let times = ["_start_time_", "_end_time_"].map(|name| (name.to_owned(), field(row, name)));
    row.fields.clone().into_iter().chain(times).chain([("_query_".to_owned(), query.into())]).collect()
}
