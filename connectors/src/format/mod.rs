//! Formats: how a chunk is cut into records, and a record into cells.

pub(crate) mod csv;
pub(crate) mod json;

use std::io;
use std::ops::Range;
use std::path::Path;

use memchr::memchr;

use crate::cell::Cell;
use crate::chunker::{Chunk, Chunker};

pub(crate) enum Format {
    Csv(csv::Header),
    JsonLines,
}

/// Where a record keeps the cell of one field. A format gives these out by name.
pub(crate) type Slot = usize;

/// One row of a source.
pub(crate) struct Record<'a> {
    pub line: u64,
    /// The row as it is written, without its line ending.
    pub text: &'a [u8],
    /// Why it cannot be cut into cells.
    pub fault: Option<String>,
    is_json: bool,
    cell_bytes: &'a [u8],
    cells: &'a [Range<u32>],
}

impl<'a> Record<'a> {
    #[inline]
    pub fn cell(&self, slot: Slot) -> Cell<'a> {
        let range = self.cells.get(slot).cloned().unwrap_or_default();
        Cell { bytes: &self.cell_bytes[range.start as usize..range.end as usize], is_json: self.is_json }
    }
}

/// Reads the cells of chosen fields.
pub(crate) enum Reader {
    Csv(csv::Header),
    JsonLines(json::Paths),
}

impl Format {
    /// Tells the format from the first row, and passes over a header.
    pub fn detect(chunker: &mut Chunker, path: &Path) -> io::Result<Self> {
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        let line = |bytes: &[u8], _| memchr(b'\n', bytes).map(|at| at + 1);
        let has_mark = chunker.peek(line)?.starts_with(BYTE_ORDER_MARK);
        chunker.consume(if has_mark { BYTE_ORDER_MARK.len() } else { 0 });
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        loop {
            let first = chunker.peek(line)?;
            let refusal = match first.trim_ascii() {
                [] if !first.is_empty() => {
                    let length = first.len();
                    chunker.consume(length);
                    continue;
                }
                [] | [b'{', ..] => return Ok(Format::JsonLines),
                [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "it is UTF-16 text: save it as UTF-8",
                [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [b'P', b'K', 3, 4, ..] => {
                    "it is compressed: unpack it first"
                }
                text if text.contains(&0) => "it is not UTF-8 text",
                text if text.contains(&b'\r') => "its lines end in a bare carriage return: save it with LF or CRLF",
                [b'['] | [b'[', b'{' | b']', ..] => "it is a JSON array: write it as JSON Lines, one object to a line",
                _ if ["jsonl", "ndjson", "json"].iter().any(|known| extension == *known) => {
                    return Ok(Format::JsonLines);
                }
                _ => return csv::Header::read(chunker).map(Format::Csv),
            };
            return Err(io::Error::other(refusal));
        }
    }

    pub fn header(&self) -> Option<&[String]> {
        if let Format::Csv(header) = self { Some(&header.names) } else { None }
    }

    pub fn reader(&self) -> Reader {
        match self {
            Format::Csv(header) => Reader::Csv(header.clone()),
            Format::JsonLines => Reader::JsonLines(json::Paths::default()),
        }
    }
}

impl Reader {
    /// The slot of the field `name`, or `None` if no record can have it.
    pub fn slot(&mut self, name: &str) -> Result<Option<Slot>, String> {
        match self {
            Reader::Csv(header) => header.slot(name),
            Reader::JsonLines(paths) => Ok(Some(paths.slot(name))),
        }
    }

    /// Visits each record that is not blank. If `last_slot` is given, later cells may be left unread and unchecked.
    #[inline]
    pub fn for_each(&self, chunk: &Chunk, last_slot: Option<Slot>, visit: impl FnMut(Record<'_>)) {
        match self {
            Reader::Csv(header) => header.for_each(chunk, last_slot, visit),
            Reader::JsonLines(paths) => paths.for_each(chunk, visit),
        }
    }
}

#[inline]
fn without_line_ending(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}
