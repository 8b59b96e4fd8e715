//! Rows as cells under one header: CSV, or the cells of a [`Table`](super::Table).

use std::io::Write;

use epl_compiler::plan::{END_TIME, QUERY_NAME, QueryId, START_TIME};
use epl_compiler::time::{Micros, format_time, to_millis};
use epl_compiler::{Plan, Value};
use foldhash::HashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use timely_epl::Matches;
use timely_epl::data::Texts;

/// Whom a [`Grid`] is for.
#[derive(Clone)]
pub enum GridStyle {
    /// Programs and spreadsheets: CSV, with times in milliseconds.
    Csv,
    /// People: cells between tabs, with times as dates in this zone.
    Readable(TimeZone),
}

/// Formats the rows of some queries under a header that has the columns of all of them.
pub struct Grid {
    style: GridStyle,
    names: Vec<String>,
    /// For each query, its name and its column under each of `names`.
    queries: HashMap<QueryId, (Value, Vec<Option<usize>>)>,
}

impl Grid {
    /// A formatter for these queries of `plan`.
    pub fn new(plan: &Plan, queries: &[QueryId], style: GridStyle) -> Self {
        Self::under(Vec::new(), plan, queries, style)
    }

    /// The same, under a header that starts with `names`.
    pub fn under(mut names: Vec<String>, plan: &Plan, queries: &[QueryId], style: GridStyle) -> Self {
        for column in queries.iter().flat_map(|&query| &plan.queries[query].columns) {
            names.extend((!names.contains(&column.name)).then(|| column.name.clone()));
        }
        let places = |&id: &QueryId| {
            let query = &plan.queries[id];
            let place = |name: &String| query.columns.iter().position(|column| column.name == *name);
            (id, (query.name.as_str().into(), names.iter().map(place).collect()))
        };
        Self { style, queries: queries.iter().map(places).collect(), names }
    }

    /// The names of the queries' columns, in the order of the header.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The line of column names.
    pub fn header(&self) -> Vec<u8> {
        let own = if let GridStyle::Csv = self.style {
            [QUERY_NAME, START_TIME, END_TIME]
        } else {
            ["query", "start", "end"]
        };
        let mut line = Vec::new();
        self.write_line(own.into_iter().chain(self.names.iter().map(String::as_str)).map(Value::from), &mut line);
        line
    }

    /// The line of each row, with its line ending.
    pub fn format(&self, matches: &Matches) -> Texts {
        let (batch, mut lines, mut line) = (&matches.batch, Texts::default(), Vec::new());
        for (row, (&start, &end)) in batch.start_times().iter().zip(batch.end_times()).enumerate() {
            let (query, places) = &self.queries[&matches.query(row)];
            let values = places.iter().map(|place| place.map_or(Value::Null, |at| batch.columns()[at].get(row)));
            line.clear();
            self.write_line([query.clone(), self.time(start), self.time(end)].into_iter().chain(values), &mut line);
            lines.push(&line);
        }
        lines
    }

    fn time(&self, time: Micros) -> Value {
        match (&self.style, Timestamp::from_microsecond(time)) {
            (GridStyle::Csv, _) => to_millis(time).into(),
            (GridStyle::Readable(zone), Ok(time)) => zone.to_datetime(time).strftime("%F %T%.f").to_string().into(),
            (_, Err(_)) => format_time(time).into(),
        }
    }

    fn write_line(&self, values: impl Iterator<Item = Value>, line: &mut Vec<u8>) {
        for (index, value) in values.enumerate() {
            let is_csv = matches!(self.style, GridStyle::Csv);
            line.extend((index > 0).then_some(if is_csv { b',' } else { b'\t' }));
            match value {
                Value::Null => {}
                value if is_csv => write_csv(&value, line),
                value => write_printable(&value.to_text(), line),
            }
        }
        line.push(b'\n');
    }
}

/// Text that a spreadsheet would run as a formula gets an apostrophe before it. Text is quoted if it has any of the
/// delimiters that a spreadsheet may be set to, since a formula could follow one.
fn write_csv(value: &Value, line: &mut Vec<u8>) {
    let text = value.to_text();
    let is_formula = value.as_text().is_some_and(|text| {
        text.starts_with(['\t', '\r', '\n'])
            || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    });
    let guard = if is_formula { "'" } else { "" };
    let needs_quotes = text.is_empty() || text.trim() != text || text.contains([',', ';', '\t', '"', '\r', '\n']);
    _ = if needs_quotes {
        write!(line, "\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        write!(line, "{guard}{text}")
    };
}

/// Control characters are spelt out, so that data cannot command the terminal.
fn write_printable(text: &str, line: &mut Vec<u8>) {
    for c in text.chars() {
        let turns_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        _ = if c.is_control() || turns_text { write!(line, "{}", c.escape_default()) } else { write!(line, "{c}") };
    }
}
