//! An event or a row on one line: its time or `START..END`, its stream or query, and its fields as a JSON object.

use std::fmt::{self, Display, Formatter};

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use serde_json::{Map, Value};
use timely_epl::plan::{END_TIME, QUERY_NAME, START_TIME};
use timely_epl::time::{self, MILLISECOND, Micros};

use crate::why::period;

/// In place of a time, for an event that has none or has it among its fields.
const NO_TIME: &str = "-";

pub(super) struct Item {
    /// Its start and its end.
    pub times: Option<(Micros, Micros)>,
    pub name: String,
    pub fields: Map<String, Value>,
    /// The fields as they were written, in their order.
    pub text: String,
}

fn parse_time(text: &str, zone: &TimeZone) -> Option<Micros> {
    match text.strip_prefix('-') {
        Some(before) => time::parse_duration(before).ok().map(|duration| -duration),
        None => time::parse_duration(text).ok().or_else(|| time::parse_date_time(text.as_bytes(), zone)),
    }
}

impl Item {
    pub fn parse(line: &str, zone: &TimeZone) -> Result<Self, String> {
        let (head, text) = line.find('{').map_or((line, "{}"), |at| line.split_at(at));
        // A time may hold spaces, as `90 sec` does, so the name is what follows the longest one.
        let cuts = head.trim().rmatch_indices(char::is_whitespace).map(|(at, _)| head.trim().split_at(at));
        let timed = cuts.into_iter().find_map(|(times, name)| {
            let (start, end) = times.split_once("..").unwrap_or((times, times));
            let times = parse_time(start.trim(), zone).zip(parse_time(end.trim(), zone));
            (times.is_some() || end.trim() == NO_TIME).then(|| (times, name.trim().to_owned()))
        });
        let (times, name) = timed.ok_or_else(|| match head.trim().rsplit_once(char::is_whitespace) {
            Some((times, _)) if times.starts_with(|c: char| c.is_ascii_digit()) => {
                format!(
                    "`{}` is not a time: expected one such as 90s, 1.5min, 1s..3s or 2025-03-03T09:00:00Z",
                    times.trim()
                )
            }
            _ => r#"expected a time, a name and the fields, such as `1.5s logins {"user": "ann"}`"#.into(),
        })?;
        let fields = serde_json::from_str(text).map_err(|error| {
            let cause = error.to_string();
            let column = head.chars().count() + text[..text.floor_char_boundary(error.column())].chars().count();
            format!(
                "the fields are not JSON: {} at column {column}",
                cause.split(" at line ").next().unwrap_or_default()
            )
        })?;
        if times.is_some_and(|(start, end)| start > end) {
            return Err("it starts after it ends".into());
        }
        Ok(Self { times, name, fields, text: text.trim_end().into() })
    }

    /// A row as `epl run` prints it in JSON Lines.
    pub fn of_row(line: &str) -> Result<Self> {
        let mut fields: Map<String, Value> = serde_json::from_str(line)?;
        let [name, start, end] = [QUERY_NAME, START_TIME, END_TIME].map(|name| fields.remove(name).unwrap_or_default());
        let (_, rest) = line.split_once(&format!("\"{END_TIME}\":{end}")).context("a row has no end")?;
        Ok(Self {
            times: start.as_i64().zip(end.as_i64()).map(|(start, end)| (start * MILLISECOND, end * MILLISECOND)),
            name: name.as_str().unwrap_or_default().into(),
            fields,
            text: format!("{{{}", rest.trim_start_matches(',')),
        })
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {} {}",
            self.times.map_or(NO_TIME.into(), |(start, end)| period(start, end)),
            self.name,
            self.text
        )
    }
}
