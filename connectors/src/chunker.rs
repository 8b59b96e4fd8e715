//! Cuts a byte stream into chunks of whole records, which can then be parsed on any thread.

use std::io::{self, Cursor, ErrorKind, Read};
use std::sync::Arc;

use memchr::{memchr, memchr_iter, memrchr};

use crate::ReadOptions;
use crate::bookmark::Digester;
use crate::format::{Format, csv};
use crate::text::{Bytes, Changes};
use epl_compiler::Limit;

/// The size of a chunk: large enough to spread the cost of a round, and small enough to stay in cache.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    pub place: ChunkPlace,
    /// The line of each record, if they have been sorted. Otherwise they count on from the first.
    pub lines: Vec<u64>,
}

impl Chunk {
    /// Rows that cannot be read again.
    pub fn of_rows(bytes: Vec<u8>, first_line: u64) -> Self {
        let place = ChunkPlace { offset: 0, length: bytes.len(), first_line, is_spooled: false, sorted_rows: 0 };
        Self { bytes, place, lines: Vec::new() }
    }
}

/// Where a chunk lies in its source.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct ChunkPlace {
    pub offset: u64,
    pub length: usize,
    pub first_line: u64,
    /// Whether the offset is in the spool, because the source itself does not hold these very bytes.
    pub is_spooled: bool,
    /// How many line numbers follow the bytes there.
    pub sorted_rows: usize,
}

pub(crate) struct Chunker {
    reader: Bytes,
    changes: Arc<Changes>,
    /// Whether a read never has to wait for a writer.
    pub can_read_ahead: bool,
    buffer: Vec<u8>,
    /// The part of the buffer that has been read and not given out.
    unread: std::ops::Range<usize>,
    offset: u64,
    line: u64,
    has_ended: bool,
    /// The delimiter, if a quoted field can hold a line break.
    csv_delimiter: Option<u8>,
    most_rows: Option<usize>,
    longest_row: usize,
    /// Of what has been consumed, if it is a file of which bookmarks are taken.
    digester: Option<Digester>,
}

impl Chunker {
    pub fn new(reader: Bytes, changes: Arc<Changes>, can_read_ahead: bool, options: &ReadOptions) -> Self {
        Self {
            reader,
            changes,
            can_read_ahead,
            buffer: Vec::new(),
            unread: 0..0,
            offset: 0,
            line: 1,
            has_ended: false,
            csv_delimiter: None,
            most_rows: None,
            longest_row: options.longest_row,
            digester: options.bookmarks.as_deref().filter(|_| can_read_ahead).map(Digester::new),
        }
    }

    pub fn frame_as(&mut self, format: &Format, most_rows: Option<usize>) {
        self.csv_delimiter = format.delimiter();
        self.most_rows = most_rows;
    }

    /// The line that the unread bytes start on.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The digest of a file that has been read to its end, and the number after that of its last line.
    pub fn into_text(self) -> Option<(Digester, u64)> {
        let digester = self.digester?;
        let end_line = self.line + u64::from(digester.ends_within_line);
        Some((digester, end_line))
    }

    fn too_long(&self, line: u64) -> io::Error {
        let (limit, advice) = (Limit::LineLength.show(self.longest_row as u64), Limit::LineLength.advice());
        io::Error::other(format!("line {line} is longer than {limit}; {advice}"))
    }

    /// Passes the unread bytes, and all that follow, through `filter`.
    pub fn rewrite<R: Read + Send + 'static>(&mut self, filter: impl FnOnce(Bytes) -> R) {
        let unread = Cursor::new(self.buffer[std::mem::take(&mut self.unread)].to_vec());
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(filter(if self.has_ended { Box::new(unread) } else { Box::new(unread.chain(rest)) }));
        self.has_ended = false;
        self.changes.alter();
    }

    /// Waits until `measure` gives a length for the unread bytes, and shows that many. It is told whether there are
    /// no more to come. An empty result is the end of the source.
    pub fn peek(&mut self, measure: impl Fn(&[u8], bool) -> Option<usize>) -> io::Result<&[u8]> {
        loop {
            let unread = &self.buffer[self.unread.clone()];
            if let Some(length) = measure(unread, self.has_ended).or(self.has_ended.then_some(unread.len())) {
                return Ok(&self.buffer[self.unread.start..][..length]);
            }
            self.read_more()?;
        }
    }

    /// What has been read and not given out.
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    /// Passes over `length` bytes.
    pub fn consume(&mut self, length: usize) -> ChunkPlace {
        let is_spooled = self.changes.is_altered();
        let place = ChunkPlace { offset: self.offset, length, first_line: self.line, is_spooled, sorted_rows: 0 };
        self.line += memchr_iter(b'\n', &self.buffer[self.unread.start..][..length]).count() as u64;
        self.digester.iter_mut().for_each(|digester| digester.add(&self.buffer[self.unread.start..][..length]));
        self.offset += length as u64;
        self.unread.start += length;
        place
    }

    /// Reads a chunk's worth of a file. A pipe is read once, so that a quiet one yields what it has.
    pub fn read_more(&mut self) -> io::Result<()> {
        // Telling the format takes a few rows, and `next_chunk` holds each to the limit.
        if self.unread.len() > self.longest_row.max(8 * CHUNK_BYTES) {
            return Err(self.too_long(self.line));
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let full = self.unread.end + CHUNK_BYTES;
        self.buffer.resize(full, 0);
        loop {
            match self.reader.read(&mut self.buffer[self.unread.end..]) {
                Ok(count) => (self.unread.end, self.has_ended) = (self.unread.end + count, count == 0),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
            if !self.can_read_ahead || self.has_ended || self.unread.end == full {
                return Ok(());
            }
        }
    }

    /// What measures a chunk, for [`Chunker::peek`].
    fn whole_records(&self) -> impl Fn(&[u8], bool) -> Option<usize> + use<> {
        let (delimiter, most_rows) = (self.csv_delimiter, self.most_rows);
        move |bytes: &[u8], is_final: bool| {
            if most_rows.is_none() && (delimiter.is_none() || memchr(b'"', bytes).is_none()) {
                return memrchr(b'\n', bytes).map(|at| at + 1);
            }
            let next = |&at: &usize| match delimiter.filter(|_| at < bytes.len()) {
                Some(delimiter) => Some(at + csv::frame(&bytes[at..], delimiter, is_final)?.length),
                None => Some(at + memchr(b'\n', &bytes[at..])? + 1),
            };
            std::iter::successors(next(&0), next).take(most_rows.unwrap_or(usize::MAX)).last()
        }
    }

    /// Whether [`Chunker::next_chunk`] would not have to read.
    pub fn has_record(&self) -> bool {
        self.has_ended || self.whole_records()(self.unread(), false).is_some()
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let length = self.peek(self.whole_records())?.len();
        if length > self.longest_row {
            let mut lines = self.buffer[self.unread.start..][..length].split(|&byte| byte == b'\n');
            if let Some(at) = lines.position(|line| line.strip_suffix(b"\r").unwrap_or(line).len() > self.longest_row) {
                return Err(self.too_long(self.line + at as u64));
            }
        }
        let (start, place) = (self.unread.start, self.consume(length));
        // A chunk that is most of the buffer takes the buffer, and what is left over is copied instead.
        let bytes = if start == 0 && length > CHUNK_BYTES / 2 {
            let mut rest = Vec::with_capacity(self.unread.len() + CHUNK_BYTES);
            rest.extend_from_slice(&self.buffer[self.unread.clone()]);
            self.unread = 0..rest.len();
            self.buffer.truncate(length);
            std::mem::replace(&mut self.buffer, rest)
        } else {
            self.buffer[start..][..length].to_vec()
        };
        Ok((length > 0).then_some(Chunk { bytes, place, lines: Vec::new() }))
    }
}
