//! CSV. Rows with escapes are read by `csv-core`; the others need only be cut at delimiters and quotes.

mod grid;

use std::ops::Range;

use csv_core::{ReadFieldResult, ReaderBuilder};
use memchr::{memchr, memchr_iter, memchr2, memchr3, memmem};
use wide::u8x16;

pub(crate) use self::grid::Grid;
use super::{PADDING, Record, Slot, without_line_ending};
use crate::chunker::Chunk;

/// How far a quoted field may run. A quote that is not closed by then is taken to be a mistake.
const LONGEST_QUOTED: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    /// Whether lines that start with `#` are not rows.
    pub has_comments: bool,
}

/// The extent of one record.
pub(crate) struct Frame {
    /// With its line ending.
    pub length: usize,
    has_unclosed_quote: bool,
}

/// Finds the end of the record that `bytes` starts with, or `None` if that needs more bytes.
///
/// A quote that is never properly closed spoils only its own line, where a plain CSV reader would take all the
/// rows up to the next quote for one field.
#[inline]
pub(crate) fn frame(bytes: &[u8], delimiter: u8, is_final: bool) -> Option<Frame> {
    let mut at = 0;
    loop {
        let Some(distance) = memchr2(b'\n', b'"', &bytes[at..]) else {
            return is_final.then_some(Frame { length: bytes.len(), has_unclosed_quote: false });
        };
        at += distance + 1;
        if bytes[at - 1] == b'\n' {
            return Some(Frame { length: at, has_unclosed_quote: false });
        }
        if at == distance + 1
            && let Some(end) = Scanner::new(bytes, delimiter, 0).simple_row(0, drop).filter(|&end| end < bytes.len())
        {
            return Some(Frame { length: end + 1, has_unclosed_quote: false });
        }
        if bytes[..at - 1].iter().rfind(|&&byte| byte != b' ').is_none_or(|&before| before == delimiter) {
            match quoted_length(&bytes[at..], delimiter, is_final)? {
                Some(length) => at += length,
                None => {
                    let length =
                        memchr(b'\n', &bytes[at..]).map(|rest| at + rest + 1).or(is_final.then_some(bytes.len()))?;
                    return Some(Frame { length, has_unclosed_quote: true });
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

/// The length and the cells of the record that `bytes` starts with.
pub(crate) fn first_record(bytes: &[u8], delimiter: u8, is_final: bool) -> Option<(usize, Vec<String>)> {
    let (length, mut unquoter) = (frame(bytes, delimiter, is_final)?.length, Unquoter::new(delimiter));
    unquoter.split(without_line_ending(&bytes[..length]));
    let text = |cell: &Range<u32>| String::from_utf8_lossy(&unquoter.bytes[cell.start as usize..cell.end as usize]);
    Some((length, unquoter.cells.iter().map(|cell| text(cell).trim().to_owned()).collect()))
}

/// Unescapes records. Spaces around a field are padding, unless they are inside its quotes.
struct Unquoter {
    delimiter: u8,
    /// Made when it is first needed, since that takes longer than reading a small file.
    reader: Option<csv_core::Reader>,
    bytes: Vec<u8>,
    cells: Vec<Range<u32>>,
}

impl Unquoter {
    fn new(delimiter: u8) -> Self {
        Self { delimiter, reader: None, bytes: Vec::new(), cells: Vec::new() }
    }

    /// Whether every cell that starts with a quote ends at its closing one. Any other is kept as it is written.
    fn split(&mut self, mut rest: &[u8]) -> bool {
        self.bytes.resize(self.bytes.len().max(rest.len() + 1), 0);
        self.cells.clear();
        let (mut start, mut has_more, mut is_regular) = (0, true, true);
        while has_more {
            rest = &rest[rest.iter().take_while(|&&byte| byte == b' ').count()..];
            let (read, written);
            if rest.starts_with(b"\"") {
                let reader = self.reader.get_or_insert_with(|| {
                    ReaderBuilder::new().delimiter(self.delimiter).terminator(csv_core::Terminator::Any(b'\n')).build()
                });
                reader.reset();
                let (result, length, unquoted) = reader.read_field(rest, &mut self.bytes[start..]);
                has_more = matches!(result, ReadFieldResult::Field { record_end: false });
                let field = &rest[..length - usize::from(has_more)];
                let trimmed = field.trim_ascii_end();
                (read, written) = if quoted_length(&trimmed[1..], self.delimiter, true) == Some(Some(trimmed.len() - 1))
                {
                    (length, unquoted.saturating_sub(field.len() - trimmed.len()))
                } else {
                    is_regular = false;
                    self.bytes[start..][..trimmed.len()].copy_from_slice(trimmed);
                    (length, trimmed.len())
                };
            } else {
                let end = memchr(self.delimiter, rest);
                let field = rest[..end.unwrap_or(rest.len())].trim_ascii();
                self.bytes[start..][..field.len()].copy_from_slice(field);
                (read, written, has_more) = (end.map_or(rest.len(), |end| end + 1), field.len(), end.is_some());
            }
            self.cells.push(start as u32..(start + written) as u32);
            (start, rest) = (start + written, &rest[read..]);
        }
        is_regular
    }
}

/// Finds delimiters, line breaks and quotes 64 bytes at a time. A search for each would cost more than short cells do.
struct Scanner<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// Where the block at hand starts.
    block: usize,
    /// A bit for each of its stops that is yet to be given.
    stops: u64,
    /// A bit for each of its line breaks and quotes.
    breaks: u64,
}

impl<'a> Scanner<'a> {
    #[inline(always)]
    fn new(bytes: &'a [u8], delimiter: u8, start: usize) -> Self {
        let mut scanner = Self { bytes, delimiter, block: start, stops: 0, breaks: 0 };
        scanner.load();
        scanner
    }

    /// Past their end, the bytes are taken to be line breaks.
    #[inline(always)]
    fn load(&mut self) {
        let mut padded;
        let rest = &self.bytes[self.block.min(self.bytes.len())..];
        let block = match rest.first_chunk::<64>() {
            Some(block) => block,
            None => {
                padded = [b'\n'; 64];
                padded[..rest.len()].copy_from_slice(rest);
                &padded
            }
        };
        (self.stops, self.breaks) = (0, 0);
        for (index, lanes) in block.as_chunks::<16>().0.iter().enumerate() {
            let is = |byte| u8x16::from_array(*lanes).simd_eq(u8x16::splat(byte));
            self.breaks |= u64::from((is(b'\n') | is(b'"')).to_bitmask()) << (16 * index);
            self.stops |= u64::from(is(self.delimiter).to_bitmask()) << (16 * index);
        }
        self.stops |= self.breaks;
    }

    /// The next stop, passing over delimiters unless they are wanted, and whether it is a line break or a quote.
    #[inline(always)]
    fn next(&mut self, wants_delimiters: bool) -> (usize, bool) {
        loop {
            let wanted = if wants_delimiters { self.stops } else { self.stops & self.breaks };
            if wanted != 0 {
                let bit = wanted.trailing_zeros();
                self.stops &= if wants_delimiters { wanted - 1 } else { !(wanted ^ (wanted - 1)) };
                return (self.block + bit as usize, self.breaks >> bit & 1 == 1);
            }
            self.block += 64;
            self.load();
        }
    }

    /// Cuts the row at `from` into cells and gives where its line break is, if each of its quotes is at an end of a cell.
    #[inline(always)]
    fn simple_row(&mut self, mut from: usize, mut cell: impl FnMut(Range<u32>)) -> Option<usize> {
        let bytes = self.bytes;
        let is_quote = |at: usize| bytes.get(at) == Some(&b'"');
        loop {
            let (mut end, mut is_break) = self.next(true);
            let (start, length);
            if is_quote(end) {
                let close = self.next(false).0;
                (end == from && is_quote(close)).then_some(())?;
                (start, length, (end, is_break)) = (from + 1, close - from - 1, self.next(true));
                let ends_cell = end == close + 1 || (is_break && bytes[close + 1..end] == *b"\r");
                (ends_cell && !is_quote(end)).then_some(())?;
            } else {
                let text = bytes[from..end].trim_ascii_start();
                (start, length) = (end - text.len(), text.trim_ascii_end().len());
            }
            cell(start as u32..(start + length) as u32);
            if is_break {
                return Some(end);
            }
            from = end + 1;
        }
    }
}

impl Dialect {
    #[inline(always)]
    pub(super) fn for_each(
        self,
        width: usize,
        chunk: &Chunk,
        last_slot: Option<Slot>,
        mut visit: impl FnMut(&mut Record<'_>),
    ) {
        let (bytes, mut line, mut start) = (&chunk.bytes[..], chunk.place.first_line, 0);
        let (mut scanner, mut unquoter) = (Scanner::new(bytes, self.delimiter, 0), Unquoter::new(self.delimiter));
        let wanted = last_slot.map_or(width, |last| width.min(last + 1));
        let has_spaces = self.may_be_padded(bytes);
        let mut cells = vec![0..0; wanted];
        let mut misfit;
        while start < bytes.len() {
            let (mut count, mut end, mut is_break) = (0, start.wrapping_sub(1), false);
            for cell in &mut cells {
                let from = end.wrapping_add(1);
                (end, is_break) = scanner.next(true);
                (*cell, count) = (from as u32..end as u32, count + 1);
                if is_break {
                    break;
                }
            }
            while !is_break {
                (end, is_break) = scanner.next(last_slot.is_none());
                count += 1;
            }

            let (mut record, next, lines);
            let has_quotes = bytes.get(end) == Some(&b'"');
            if has_quotes
                && let Some(end) = {
                    scanner = Scanner::new(bytes, self.delimiter, start);
                    unquoter.cells.clear();
                    scanner.simple_row(start, |cell| unquoter.cells.push(cell))
                }
            {
                (next, lines, count) = (end + 1, 1, unquoter.cells.len());
                let text = without_line_ending(&bytes[start..end]);
                record = Record { has_quotes, ..Record::new(line, text, bytes, &unquoter.cells) };
            } else if has_quotes {
                let frame = frame(&bytes[start..], self.delimiter, true).expect("no more bytes are needed");
                next = start + frame.length;
                let text = without_line_ending(&bytes[start..next]);
                let is_regular = unquoter.split(text) && !frame.has_unclosed_quote;
                (scanner, count) = (Scanner::new(bytes, self.delimiter, next), unquoter.cells.len());
                lines = 1 + memchr_iter(b'\n', text).count() as u64;
                record = Record { has_quotes, ..Record::new(line, text, &unquoter.bytes, &unquoter.cells) };
                record.fault = if !is_regular && memmem::find(text, b"\\\"").is_some() {
                    Some("a backslash seems to escape a quote: if so, give --backslash-escapes")
                } else {
                    frame.has_unclosed_quote.then_some("a quote is opened and never closed")
                };
            } else {
                (next, lines) = (end + 1, 1);
                let (text, cells) = (without_line_ending(&bytes[start..end]), &cells[..count.min(wanted)]);
                record = Record { is_padded: has_spaces, ..Record::new(line, text, bytes, cells) };
            }
            if count != width && last_slot.is_none() && record.fault.is_none() {
                misfit = wrong_width(width, count);
                record.fault = Some(&misfit);
            }
            if self.is_row(record.text) {
                visit(&mut record);
            }
            (start, line) = (next, line + lines);
        }
    }

    /// Every byte that is trimmed must be looked for, or a cell would depend on what else its chunk holds.
    fn may_be_padded(self, bytes: &[u8]) -> bool {
        let [space, carriage_return, tab] = PADDING.map(|byte| if byte == self.delimiter { b' ' } else { byte });
        memchr3(space, carriage_return, tab, bytes).is_some()
    }

    /// Spreadsheets save an empty row as delimiters alone.
    #[inline(always)]
    fn is_row(self, text: &[u8]) -> bool {
        let is_empty = text.iter().all(|&byte| byte == self.delimiter || byte == b'"' || byte.is_ascii_whitespace());
        !(is_empty || (self.has_comments && text[0] == b'#'))
    }
}

#[cold]
fn wrong_width(width: usize, cells: usize) -> String {
    format!("the header has {width} columns, but this row has {cells}")
}
