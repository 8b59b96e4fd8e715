//! CSV with a header. Rows with quotes are unescaped by `csv-core`; the others need only be cut at delimiters.

use std::io;
use std::ops::Range;

use csv_core::{ReadRecordResult, ReaderBuilder};
use memchr::{memchr, memchr_iter, memchr2};

use super::{Record, Slot, without_line_ending};
use crate::chunker::{Chunk, Chunker};

/// How far a quoted field may run. A quote that is not closed by then is taken to be a mistake.
const LONGEST_QUOTED: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Header {
    pub delimiter: u8,
    pub names: Vec<String>,
}

/// The extent of one record.
pub(crate) struct Frame {
    /// With its line ending.
    pub length: usize,
    has_quotes: bool,
    has_unclosed_quote: bool,
}

/// Finds the end of the record that `bytes` starts with, or `None` if that needs more bytes.
///
/// A quote that is never properly closed spoils only its own line, where a plain CSV reader would take all the
/// rows up to the next quote for one field.
#[inline]
pub(crate) fn frame(bytes: &[u8], delimiter: u8, is_final: bool) -> Option<Frame> {
    let (mut at, mut has_quotes) = (0, false);
    loop {
        let Some(distance) = memchr2(b'\n', b'"', &bytes[at..]) else {
            return is_final.then_some(Frame { length: bytes.len(), has_quotes, has_unclosed_quote: false });
        };
        at += distance + 1;
        if bytes[at - 1] == b'\n' {
            return Some(Frame { length: at, has_quotes, has_unclosed_quote: false });
        }
        if at == 1 || bytes[at - 2] == delimiter {
            has_quotes = true;
            match quoted_length(&bytes[at..], delimiter, is_final)? {
                Some(length) => at += length,
                None => {
                    let length =
                        memchr(b'\n', &bytes[at..]).map(|rest| at + rest + 1).or(is_final.then_some(bytes.len()))?;
                    return Some(Frame { length, has_quotes, has_unclosed_quote: true });
                }
            }
        }
    }
}

/// The length of a quoted field's inside with its closing quote; `Some(None)` if it has no closing quote.
fn quoted_length(inside: &[u8], delimiter: u8, is_final: bool) -> Option<Option<usize>> {
    let mut length = 0;
    loop {
        let Some(distance) = memchr(b'"', &inside[length..]) else {
            return (is_final || inside.len() > LONGEST_QUOTED).then_some(None);
        };
        length += distance + 1;
        let ends_field = match inside.get(length) {
            Some(b'"') => {
                length += 1;
                continue;
            }
            None if !is_final => return None,
            next => next.is_none_or(|&next| next == delimiter || next == b'\r' || next == b'\n'),
        };
        let is_closed = (ends_field && length <= LONGEST_QUOTED) || memchr(b'\n', &inside[..length]).is_none();
        return Some(is_closed.then_some(length));
    }
}

/// Unescapes records.
struct Unquoter {
    reader: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Unquoter {
    fn new(delimiter: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).terminator(csv_core::Terminator::Any(b'\n')).build();
        Self { reader, bytes: Vec::new(), ends: Vec::new() }
    }

    fn split(&mut self, record: &[u8], cells: &mut Vec<Range<u32>>) -> &[u8] {
        self.bytes.resize(self.bytes.len().max(record.len() + 1), 0);
        self.ends.resize(self.ends.len().max(record.len() + 2), 0);
        self.reader.reset();
        let (result, _, written, mut fields) = self.reader.read_record(record, &mut self.bytes, &mut self.ends);
        if result == ReadRecordResult::InputEmpty {
            fields += self.reader.read_record(&[], &mut self.bytes[written..], &mut self.ends[fields..]).3;
        }
        let ends = self.ends[..fields].iter().map(|&end| end as u32);
        cells.extend(ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end)));
        &self.bytes
    }
}

/// Cuts a record that has no quoted field at its delimiters, and stops once it has more than `last_slot` cells.
#[inline]
fn split_plain(record: &[u8], delimiter: u8, last_slot: Slot, cells: &mut Vec<Range<u32>>) {
    let mut start = 0;
    for end in memchr_iter(delimiter, record) {
        cells.push(start..end as u32);
        if cells.len() > last_slot {
            return;
        }
        start = end as u32 + 1;
    }
    cells.push(start..record.len() as u32);
}

impl Header {
    /// Reads the first record. The delimiter is the one that cuts it into the most names.
    pub fn read(chunker: &mut Chunker) -> io::Result<Self> {
        let mut best = (0, Header { delimiter: b',', names: Vec::new() });
        for delimiter in *b",;\t|" {
            let record = chunker.peek(|bytes, is_final| Some(frame(bytes, delimiter, is_final)?.length))?;
            let (mut unquoter, mut cells) = (Unquoter::new(delimiter), Vec::new());
            let bytes = unquoter.split(without_line_ending(record), &mut cells);
            let name = |cell: &Range<u32>| {
                String::from_utf8_lossy(&bytes[cell.start as usize..cell.end as usize]).trim().to_owned()
            };
            if cells.len() > best.1.names.len() {
                best = (record.len(), Header { delimiter, names: cells.iter().map(name).collect() });
            }
        }
        chunker.consume(best.0);
        Ok(best.1)
    }

    /// The column called `name` or, if there is none, the one that is called so in another letter case.
    pub fn slot(&self, name: &str) -> Result<Option<Slot>, String> {
        let find = |is_it: &dyn Fn(&str) -> bool| {
            (0..self.names.len()).filter(|&at| is_it(&self.names[at])).collect::<Vec<_>>()
        };
        let exact = find(&|known| known == name);
        match if exact.is_empty() { find(&|known| known.to_lowercase() == name.to_lowercase()) } else { exact }[..] {
            [] => Ok(None),
            [slot] => Ok(Some(slot)),
            _ => Err(format!("the header has more than one column `{name}`")),
        }
    }

    #[inline]
    pub(super) fn for_each(&self, chunk: &Chunk, last_slot: Option<Slot>, mut visit: impl FnMut(Record<'_>)) {
        let (mut rest, mut line) = (&chunk.bytes[..], chunk.place.first_line);
        let (mut unquoter, mut cells) = (None, Vec::new());
        while let Some(frame) = frame(rest, self.delimiter, true).filter(|frame| frame.length > 0) {
            let text = without_line_ending(&rest[..frame.length]);
            cells.clear();
            let cell_bytes = if frame.has_quotes {
                unquoter.get_or_insert_with(|| Unquoter::new(self.delimiter)).split(text, &mut cells)
            } else {
                split_plain(text, self.delimiter, last_slot.unwrap_or(Slot::MAX), &mut cells);
                text
            };
            // Spreadsheets save an empty row as delimiters alone.
            if !text.iter().all(|&byte| byte == self.delimiter || byte == b'"' || byte.is_ascii_whitespace()) {
                let fault = if frame.has_unclosed_quote {
                    Some("a quote is opened and never closed".to_owned())
                } else {
                    (cells.len() != self.names.len() && last_slot.is_none()).then(|| self.wrong_width(cells.len()))
                };
                visit(Record { line, text, fault, is_json: false, cell_bytes, cells: &cells });
            }
            line += 1 + if frame.has_quotes { memchr_iter(b'\n', text).count() as u64 } else { 0 };
            rest = &rest[frame.length..];
        }
    }

    #[cold]
    fn wrong_width(&self, cells: usize) -> String {
        format!("the header has {} columns, but this row has {cells}", self.names.len())
    }
}
