//! Finds the delimiter and the column names of a CSV file, by the names that the program expects.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use memchr::memchr_iter;

use super::csv::{self, Dialect};
use super::{Shape, Table};
use crate::cell::Cell;
use crate::chunker::Chunker;
use crate::dates::Calendar;
use crate::times::Written;

/// How far down a header is looked for.
const MOST_LINES: usize = 64;

/// The column of the time, and that of the date if there is one.
type TimeAndDate = (usize, Option<usize>);

/// What is known of a source's columns before it is opened.
pub(crate) struct Expected {
    /// The names that its header may have, in lower case.
    pub names: BTreeSet<String>,
    /// The fields of its stream's declaration, and which of them hold the time.
    pub declared: Option<(Vec<String>, Option<TimeAndDate>)>,
    pub calendar: Calendar,
}

/// One of the first lines, cut at one delimiter.
struct Candidate {
    delimiter: u8,
    line: usize,
    /// Where the next line starts.
    end: usize,
    cells: Vec<String>,
    known_names: usize,
}

impl Candidate {
    fn has_only_words(&self) -> bool {
        !self.cells.iter().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
    }

    fn is_declared_row(&self, expected: &Expected) -> bool {
        expected.declared.as_ref().is_some_and(|(fields, time)| {
            let is_time = |at: usize| {
                Written::read(Cell { bytes: self.cells[at].as_bytes(), is_json: false }, &expected.calendar).is_ok()
            };
            let has_time = |(time, date): TimeAndDate| is_time(time) || date.is_some_and(is_time);
            self.line == 0 && self.cells.len() == fields.len() && time.map_or(self.known_names == 0, has_time)
        })
    }
}

fn candidates(head: &[u8], is_final: bool, expected: &Expected) -> Vec<Candidate> {
    let starts = [0].into_iter().chain(memchr_iter(b'\n', head).map(|at| at + 1)).filter(|&at| at < head.len());
    let mut candidates = Vec::new();
    for (line, start) in starts.take(MOST_LINES).enumerate() {
        for delimiter in *b",;\t|" {
            let Some((length, mut cells)) = csv::first_record(&head[start..], delimiter, is_final) else { continue };
            // A header may be written as a comment: `# ts,value`.
            if let Some(name) =
                cells[0].strip_prefix('#').filter(|name| expected.names.contains(&name.trim().to_lowercase()))
            {
                cells[0] = name.trim().to_owned();
            }
            let names: BTreeSet<String> = cells.iter().map(|cell| cell.to_lowercase()).collect();
            let known_names = names.intersection(&expected.names).count();
            candidates.push(Candidate { delimiter, line, end: start + length, cells, known_names });
        }
    }
    candidates
}

/// Reads the header, and passes over it and any title above it. Gives the number of lines of that title too.
pub(super) fn read(chunker: &mut Chunker, expected: &Expected) -> io::Result<(Table, usize)> {
    let (has_ended, first_line) = (std::cell::Cell::new(false), chunker.line());
    let head = chunker.peek(|bytes, is_final| {
        has_ended.set(is_final);
        let found = candidates(bytes, is_final, expected);
        let has_next_line = |one: &Candidate| bytes[one.end..].contains(&b'\n');
        let is_enough = |one: &Candidate| {
            (one.known_names > 0 && has_next_line(one)) || one.line + 1 == MOST_LINES || one.is_declared_row(expected)
        };
        found.iter().any(is_enough).then_some(bytes.len())
    })?;
    let candidates = candidates(head, has_ended.get(), expected);
    let table =
        |names, delimiter, has_comments| Table { names, shape: Shape::Csv(Dialect { delimiter, has_comments }) };
    if let Some((row, (fields, _))) =
        candidates.iter().find(|row| row.is_declared_row(expected)).zip(expected.declared.as_ref())
    {
        return Ok((table(fields.clone(), row.delimiter, false), 0));
    }

    let mut lines_by_shape: BTreeMap<(u8, usize), usize> = BTreeMap::new();
    let shape = |one: &Candidate| (one.delimiter, one.cells.len());
    candidates
        .iter()
        .filter(|one| one.cells.len() > 1)
        .for_each(|one| *lines_by_shape.entry(shape(one)).or_default() += 1);
    let rank = |one: &Candidate| {
        let is_full = one.cells.iter().filter(|cell| cell.is_empty()).count() * 2 < one.cells.len();
        let alike = lines_by_shape.get(&shape(one)).copied();
        let is_header = one.known_names > 0 && one.has_only_words();
        // Among lines that name as many fields, the first wins: the rows under a header may all be of another width.
        let alike = if is_header { None } else { alike };
        (one.known_names, is_header, alike, is_full, Reverse(one.line), one.cells.len(), one.delimiter == b',')
    };
    let Some(best) = candidates.iter().max_by_key(|one| rank(one)) else {
        return Ok((table(Vec::new(), b',', false), 0));
    };
    if best.known_names == 0 && !best.has_only_words() && best.line == 0 {
        let numbered = (1..=best.cells.len()).map(|column| format!("column{column}")).collect();
        return Ok((table(numbered, best.delimiter, false), 0));
    }
    // Zeek's logs name their columns in one of several comments.
    let is_zeek = best.cells[0] == "#fields";
    let mut names = best.cells[usize::from(is_zeek)..].to_vec();
    let rows = candidates.iter().filter(|row| row.delimiter == best.delimiter && row.line > best.line);
    // How much of a pipe has come is a matter of timing, so only its first row counts.
    fit_last_delimiter(&mut names, rows.take(if chunker.can_read_ahead { MOST_LINES } else { 1 }));
    chunker.consume(best.end);
    let title_lines = if best.line > 0 && !is_zeek { first_line as usize - 1 + best.line } else { 0 };
    Ok((table(names, best.delimiter, is_zeek), title_lines))
}

/// Some programs end each row with a delimiter but not the header, or the other way round.
fn fit_last_delimiter<'a>(names: &mut Vec<String>, rows: impl Iterator<Item = &'a Candidate>) {
    let rows: Vec<&[String]> = rows.map(|row| &row.cells[..]).filter(|cells| cells.len() > 1).collect();
    let ends_empty = |cells: &[String]| cells.last().is_some_and(String::is_empty);
    if rows.is_empty() {
        return;
    }
    if rows.iter().all(|row| row.len() == names.len() + 1 && ends_empty(row)) {
        names.push(String::new());
    } else if ends_empty(names) && rows.iter().all(|row| row.len() + 1 == names.len()) {
        names.pop();
    }
}
