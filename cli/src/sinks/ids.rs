//! An id for each row that is the same in every run, so that a reader can drop the rows that a restart repeats.
//!
//! It is a digest of the row as JSON, of its end to the microsecond, and of how many equal rows came before it. No
//! worker, line number or other query has a say in it.

use std::collections::HashMap;
use std::io::Write;

use timely_epl::data::{Batch, Cells, Column, Texts};
use timely_epl::time::Micros;
use timely_epl::{Matches, Value};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::args::RowFormat;

/// The name of the column.
pub(super) const ROW_ID: &str = "_id_";

/// The digest of each row, given its line of JSON.
pub(super) fn digests(rows: &Batch, json: &Texts) -> Column {
    let mut digests = Texts::default();
    for (line, &end) in json.iter().zip(rows.end_times()) {
        digests.push(&xxh3_128_with_seed(line, end as u64).to_le_bytes());
    }
    Cells::Text(digests).into()
}

/// `matches` without any id that `SELECT *` has passed on from the input, in its map of all fields at `column`.
pub(super) fn without_earlier_ids(mut matches: Matches, column: usize) -> Matches {
    let batch = matches.batch;
    let strip = |row: usize| match batch.columns()[column].get(row) {
        Value::Map(fields) => Value::Map(fields.iter().filter(|field| field.0 != ROW_ID).cloned().collect()),
        other => other,
    };
    let mut columns = batch.columns().to_vec();
    columns[column] = Column::from_values(columns[column].layout(), (0..batch.len()).map(strip));
    let starts = batch.start_times().to_vec();
    matches.batch = batch.with_columns(columns).with_starts(starts);
    matches
}

/// Tells equal rows apart. They have one end, and a checkpoint never falls among the rows of one time.
#[derive(Default)]
pub(super) struct Ids {
    time: Micros,
    counts: HashMap<Vec<u8>, u64>,
    line: Vec<u8>,
}

impl Ids {
    /// `line` with the row's id in front. Rows must come in order of time.
    pub fn add_to(&mut self, line: &[u8], format: RowFormat, (time, digest): (Micros, &[u8])) -> &[u8] {
        if std::mem::replace(&mut self.time, time) != time {
            self.counts.clear();
            self.counts.shrink_to(64);
        }
        let count = self.counts.entry(digest.into()).or_default();
        let id = xxh3_128(&[digest, &count.to_le_bytes()].concat());
        *count += 1;
        self.line.clear();
        let (_, rest) = match format {
            RowFormat::Jsonl => (write!(self.line, "{{\"{ROW_ID}\":\"{id:032x}\","), &line[1..]),
            RowFormat::Csv => (write!(self.line, "{id:032x},"), line),
            RowFormat::Table => (write!(self.line, "{id:032x}\t"), line),
        };
        self.line.extend_from_slice(rest);
        &self.line
    }
}
