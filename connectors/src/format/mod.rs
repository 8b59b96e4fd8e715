//! Formats: how a chunk is cut into records, and a record into cells.

mod backslash;
pub(crate) mod csv;
mod header;
pub(crate) mod json;
mod pattern;

use std::io;
use std::ops::Range;

use memchr::{memchr_iter, memchr2};

pub(crate) use self::header::Expected;
pub use self::pattern::LinePattern;
use crate::ReadOptions;
use crate::cell::Cell;
use crate::chunker::{Chunk, Chunker};
use crate::live::entry::{Form, Opening};
use crate::text::MacLines;

/// How much of a first line is looked at to tell whether its objects run on.
const LONGEST_FIRST_OBJECT: usize = 1 << 20;
/// What is dropped around a cell.
const PADDING: [u8; 3] = *b" \r\t";
/// How an AWS CloudTrail log starts.
const CLOUDTRAIL: &[u8] = br#"{"Records":[{"eventVersion""#;

pub(crate) enum Format {
    Table(Table),
    JsonLines,
}

/// A format in which every row has the same columns.
#[derive(Clone)]
pub(crate) struct Table {
    pub names: Vec<String>,
    pub shape: Shape,
}

#[derive(Clone)]
pub(crate) enum Shape {
    Csv(csv::Dialect),
    Log(LinePattern),
}

/// Where a record keeps the cell of one field. A format gives these out by name.
pub(crate) type Slot = usize;

/// A slot's bit in a set of slots. Those past the 63rd share one.
#[inline(always)]
pub(crate) fn slot_bit(slot: Slot) -> u64 {
    1 << slot.min(63)
}

/// One row of a source.
pub(crate) struct Record<'a> {
    pub line: u64,
    /// The row as it is written, without its line ending.
    pub text: &'a [u8],
    /// Why it cannot be cut into cells.
    pub fault: Option<&'a str>,
    /// Whether that is no error, since the user's pattern is free to pick only some lines.
    pub is_passed_over: bool,
    pub has_quotes: bool,
    /// The slots that may have a value.
    pub filled: u64,
    is_json: bool,
    /// Whether its cells may have spaces around them.
    is_padded: bool,
    cell_bytes: &'a [u8],
    cells: &'a [Range<u32>],
}

impl<'a> Record<'a> {
    #[inline(always)]
    fn new(line: u64, text: &'a [u8], cell_bytes: &'a [u8], cells: &'a [Range<u32>]) -> Self {
        let [is_passed_over, has_quotes, is_json, is_padded] = [false; 4];
        Self {
            line,
            text,
            fault: None,
            is_passed_over,
            has_quotes,
            filled: u64::MAX,
            is_json,
            is_padded,
            cell_bytes,
            cells,
        }
    }

    #[inline(always)]
    pub fn cell(&self, slot: Slot) -> Cell<'a> {
        let range = self.cells.get(slot).cloned().unwrap_or_default();
        let bytes = &self.cell_bytes[range.start as usize..range.end as usize];
        Cell { bytes: if self.is_padded { without_padding(bytes) } else { bytes }, is_json: self.is_json }
    }
}

/// Reads the cells of chosen fields.
pub(crate) enum Reader {
    Table(Table),
    JsonLines(json::Paths),
}

/// The length of the first line, with enough of what follows to tell CR from CRLF.
fn first_line(bytes: &[u8], _: bool) -> Option<usize> {
    let at = memchr2(b'\n', b'\r', bytes)?;
    if bytes[at] == b'\n' {
        return Some(at + 1);
    }
    let returns = bytes[at..].iter().position(|&byte| byte != b'\r')?;
    Some(if bytes[at + returns] == b'\n' { at + returns + 1 } else { at + 1 })
}

/// Passes over a byte order mark and blank lines, and gives the line after them.
fn first_text(chunker: &mut Chunker) -> io::Result<Vec<u8>> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    if chunker.peek(first_line)?.starts_with(BYTE_ORDER_MARK) {
        chunker.consume(BYTE_ORDER_MARK.len());
    }
    loop {
        let line = chunker.peek(first_line)?.to_vec();
        if line.ends_with(b"\r") {
            chunker.rewrite(MacLines);
        } else if line.is_empty() || !line.trim_ascii().is_empty() {
            return Ok(line.trim_ascii().to_vec());
        } else {
            chunker.consume(line.len());
        }
    }
}

impl Format {
    /// Tells the format from the first rows, and passes over a header. Also gives what the user should know of that.
    pub fn detect(
        chunker: &mut Chunker,
        extension: &str,
        options: &ReadOptions,
        expected: &Expected,
    ) -> io::Result<(Self, Option<String>)> {
        // An array may be one line of any length.
        let is_mark = |byte: &u8| !byte.is_ascii_whitespace() && !"\u{feff}".as_bytes().contains(byte);
        let opening = chunker.peek(|bytes, _| {
            let mut marks = bytes.iter().enumerate().filter(|(_, byte)| is_mark(byte));
            marks
                .next()
                .and_then(|first| if *first.1 == b'[' { marks.next() } else { Some(first) })
                .map(|mark| mark.0 + 1)
        })?;
        let marks: Vec<u8> = opening.iter().copied().filter(is_mark).collect();
        let before = opening.iter().take_while(|byte| !is_mark(byte)).count();
        let unfold = |chunker: &mut Chunker, records: Option<&str>| {
            chunker.consume(before);
            chunker.rewrite(|bytes| json::Unfolded::new(bytes, records));
            Ok((Format::JsonLines, records.map(|name| format!("the rows are those of the array `{name}`"))))
        };
        if matches!(marks[..], [b'[', b'{' | b']']) {
            return unfold(chunker, options.records.as_deref());
        } else if marks == b"{" {
            // Objects that run on may be one long line too.
            let head = &chunker.peek(|bytes, _| {
                let line = first_line(&bytes[before..], false).map(|length| before + length);
                line.or((bytes.len() > LONGEST_FIRST_OBJECT).then_some(bytes.len()))
            })?[before..];
            let (is_folded, is_cloudtrail) = (head.trim_ascii() == b"{", head.starts_with(CLOUDTRAIL));
            let records = options.records.as_deref().or(is_cloudtrail.then_some("Records"));
            if is_folded || records.is_some() || json::is_run_on(head) {
                return unfold(chunker, records);
            }
        }
        let (first, is_csv) = (first_text(chunker)?, ["csv", "tsv"].contains(&extension));
        let refusal = match (&first[..], options.pattern.as_ref().filter(|_| !is_csv)) {
            ([] | [b'{', ..], _) => return Ok((Format::JsonLines, None)),
            ([b'P', b'K', 3, 4, ..], _) => "it is a zip archive or a workbook: unpack it, or save it as CSV",
            (text, _) if text.contains(&0) => "it is not text; if it is UTF-16, give --encoding utf-16le or utf-16be",
            (_, Some(pattern)) => return Ok((Self::log(pattern.clone()), None)),
            _ if ["jsonl", "ndjson", "json"].contains(&extension) => return Ok((Format::JsonLines, None)),
            (text, None) => {
                if let Some(known) = (!is_csv).then(|| LinePattern::known(text)).flatten() {
                    let note = format!("read as {}", known.known_as.unwrap_or_default());
                    return Ok((Self::log(known), Some(note)));
                }
                if options.has_backslash_escapes {
                    chunker.rewrite(backslash::Backslashes::new);
                }
                let (table, title_lines) = header::read(chunker, expected)?;
                let note = (title_lines > 0).then(|| format!("the header is on line {}", title_lines + 1));
                return Ok((Format::Table(table), note));
            }
        };
        Err(io::Error::other(refusal))
    }

    /// What a checkpoint keeps of it.
    pub fn form(&self) -> Form {
        match self {
            Format::JsonLines => Form::JsonLines,
            Format::Table(Table { shape: Shape::Log(_), .. }) => Form::Log,
            &Format::Table(Table { ref names, shape: Shape::Csv(csv::Dialect { delimiter, has_comments }) }) => {
                Form::Csv { names: names.clone(), delimiter, has_comments }
            }
        }
    }

    pub fn of_opening(opening: &Opening, options: &ReadOptions) -> Result<Self, String> {
        let first_line = opening.sample.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
        match opening.form.clone() {
            Form::JsonLines => Ok(Format::JsonLines),
            Form::Csv { names, delimiter, has_comments } => {
                Ok(Format::Table(Table { names, shape: Shape::Csv(csv::Dialect { delimiter, has_comments }) }))
            }
            Form::Log => (options.pattern.clone().or_else(|| LinePattern::known(first_line)).map(Self::log))
                .ok_or_else(|| "it was read with --pattern before the checkpoint".into()),
        }
    }

    fn log(pattern: LinePattern) -> Self {
        Format::Table(Table { names: pattern.names(), shape: Shape::Log(pattern) })
    }

    pub fn header(&self) -> Option<&[String]> {
        if let Format::Table(table) = self { Some(&table.names) } else { None }
    }

    pub fn delimiter(&self) -> Option<u8> {
        if let Format::Table(Table { shape: Shape::Csv(dialect), .. }) = self { Some(dialect.delimiter) } else { None }
    }

    /// Whether a decimal comma would be no surprise.
    pub fn expects_commas(&self) -> bool {
        self.delimiter().is_some_and(|delimiter| delimiter != b',')
    }

    pub fn reader(&self) -> Reader {
        match self {
            Format::Table(table) => Reader::Table(table.clone()),
            Format::JsonLines => Reader::JsonLines(json::Paths::default()),
        }
    }
}

impl Table {
    /// The column called `name` or, if there is none, the one that is called so in another letter case or spacing.
    fn slot(&self, name: &str) -> Result<Option<Slot>, String> {
        let find = |is_it: &dyn Fn(&str) -> bool| {
            (0..self.names.len()).filter(|&at| is_it(&self.names[at])).collect::<Vec<_>>()
        };
        let loosely = |name: &str| name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let (exact, loose) = (find(&|known| known == name), loosely(name));
        match if exact.is_empty() { find(&|known| loosely(known) == loose) } else { exact }[..] {
            [] => Ok(None),
            [slot] => Ok(Some(slot)),
            _ => Err(format!("the header has more than one column `{name}`")),
        }
    }
}

impl Reader {
    /// The slot of the field `name`, or `None` if no record can have it.
    pub fn slot(&mut self, name: &str) -> Result<Option<Slot>, String> {
        match self {
            Reader::Table(table) => table.slot(name),
            Reader::JsonLines(paths) => Ok(Some(paths.slot(name))),
        }
    }

    /// The cells of `chunk`, if it can be read a column at a time.
    pub fn grid<'a>(&self, chunk: &'a Chunk) -> Option<csv::Grid<'a>> {
        let Reader::Table(Table { names, shape: Shape::Csv(dialect) }) = self else { return None };
        csv::Grid::new(chunk, *dialect, names.len())
    }

    /// Visits each record that is not blank. If `last_slot` is given, later cells may be left unread and unchecked.
    #[inline(always)]
    pub fn for_each(&self, chunk: &Chunk, last_slot: Option<Slot>, mut visit: impl FnMut(&Record<'_>)) {
        let mut lines = chunk.lines.iter();
        let visit = visitor(
            #[inline(always)]
            |record| {
                record.line = lines.next().copied().unwrap_or(record.line);
                visit(record);
            },
        );
        match self {
            Reader::Table(Table { names, shape: Shape::Csv(dialect) }) => {
                dialect.for_each(names.len(), chunk, last_slot, visit);
            }
            Reader::Table(Table { shape: Shape::Log(pattern), .. }) => pattern.for_each(chunk, visit),
            Reader::JsonLines(paths) => paths.for_each(chunk, visit),
        }
    }
}

/// Only a closure that is an argument can be marked for inlining.
fn visitor<F: FnMut(&mut Record<'_>)>(visit: F) -> F {
    visit
}

/// Visits each line that is not blank, with its number.
#[inline]
fn for_each_line(chunk: &Chunk, mut visit: impl FnMut(u64, &[u8])) {
    let (ends, mut start) = (memchr_iter(b'\n', &chunk.bytes).chain([chunk.bytes.len()]), 0);
    for (line, end) in (chunk.place.first_line..).zip(ends) {
        let text = without_line_ending(&chunk.bytes[start..end]);
        start = end + 1;
        if !text.trim_ascii().is_empty() {
            visit(line, text);
        }
    }
}

#[inline]
fn without_line_ending(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

#[inline(always)]
fn without_padding(mut cell: &[u8]) -> &[u8] {
    let is_padding = |byte: &&u8| PADDING.iter().any(|padding| padding == *byte);
    cell = &cell[cell.iter().take_while(is_padding).count()..];
    &cell[..cell.len() - cell.iter().rev().take_while(is_padding).count()]
}
