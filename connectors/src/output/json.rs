//! Rows as JSON Lines.

use epl_compiler::plan::reactor::REMOVED;
use epl_compiler::plan::{END_TIME, EVERY_FIELD, QUERY_NAME, Query, ROW_FIELDS, START_TIME};
use epl_compiler::time::to_millis;
use epl_compiler::{Plan, Value};
use serde::Serialize;
use timely_epl::Matches;
use timely_epl::data::{Cells, Column, Texts};

/// Formats the rows of a plan's queries, one JSON object to a line.
pub struct JsonLines {
    queries: Vec<Template>,
}

/// The text that is the same in all the rows of one query.
struct Template {
    opening: Vec<u8>,
    /// Each column's name, and the text before its value.
    columns: Vec<(String, Vec<u8>)>,
}

fn write(value: &impl Serialize, line: &mut Vec<u8>) {
    serde_json::to_writer(line, value).expect("writing a value to memory cannot fail");
}

fn write_name(name: &str, line: &mut Vec<u8>) {
    line.push(b',');
    write(&name, line);
    line.push(b':');
}

impl Template {
    fn new(query: &Query) -> Self {
        let mut opening = format!("{{\"{QUERY_NAME}\":").into_bytes();
        write(&query.name, &mut opening);
        write_name(START_TIME, &mut opening);
        let column = |name: &String| {
            let mut text = Vec::new();
            write_name(name, &mut text);
            (name.clone(), text)
        };
        Self { opening, columns: query.columns.iter().map(|field| column(&field.name)).collect() }
    }

    /// The fields of an event that were not known in advance, apart from those that the row has already.
    fn write_every_field(&self, fields: &Value, line: &mut Vec<u8>) {
        let Value::Map(fields) = fields else { return };
        let is_taken = |name: &str| ROW_FIELDS.contains(&name) || self.columns.iter().any(|column| column.0 == name);
        for (name, value) in fields.iter().filter(|field| !is_taken(&field.0)) {
            write_name(name, line);
            write(&value.plain(), line);
        }
    }
}

impl JsonLines {
    /// A formatter for the queries of `plan`.
    pub fn new(plan: &Plan) -> Self {
        Self { queries: plan.queries.iter().map(Template::new).collect() }
    }

    /// The line of each row, with its line ending.
    pub fn format(&self, matches: &Matches) -> Texts {
        let batch = &matches.batch;
        let (mut lines, mut line, mut digits) = (Texts::default(), Vec::new(), itoa::Buffer::new());
        let end_name = format!(",\"{END_TIME}\":");
        for (row, (&start, &end)) in batch.start_times().iter().zip(batch.end_times()).enumerate() {
            let template = &self.queries[matches.query(row)];
            line.clone_from(&template.opening);
            line.extend_from_slice(digits.format(to_millis(start)).as_bytes());
            line.extend_from_slice(end_name.as_bytes());
            line.extend_from_slice(digits.format(to_millis(end)).as_bytes());
            for ((name, text), column) in template.columns.iter().zip(batch.columns()) {
                if name == EVERY_FIELD {
                    template.write_every_field(&column.get(row), &mut line);
                } else if name != REMOVED || !column.is_null(row) {
                    line.extend_from_slice(text);
                    write_cell(column, row, &mut line);
                }
            }
            line.extend_from_slice(b"}\n");
            lines.push(&line);
        }
        lines
    }
}

#[inline]
fn write_cell(column: &Column, row: usize, line: &mut Vec<u8>) {
    match column.cells() {
        Cells::Text(texts) if !column.is_null(row) => write(&String::from_utf8_lossy(texts.get(row)), line),
        _ => write(&column.get(row).plain(), line),
    }
}
