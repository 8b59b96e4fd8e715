//! CSV in which a backslash escapes a quote, as Spark and MySQL write it.

use std::io::{self, Read};

use crate::text::Bytes;

/// Rewrites `\"` as `""`, and `\\` as `\`, inside quotes. Any other backslash stays.
pub(super) struct Backslashes {
    source: Bytes,
    rewritten: io::Cursor<Vec<u8>>,
    is_quoted: bool,
    is_escaped: bool,
    /// Whether a quote would start a cell, or double the one before. One in mid-cell, as in `5" pipe`, opens nothing.
    may_open: bool,
}

impl Backslashes {
    pub fn new(source: Bytes) -> Self {
        Self { source, rewritten: io::Cursor::default(), is_quoted: false, is_escaped: false, may_open: true }
    }
}

impl Read for Backslashes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rewritten.position() == self.rewritten.get_ref().len() as u64 {
            let (count, mut out) = (self.source.read(buffer)?, Vec::new());
            if count == 0 {
                return Ok(0);
            }
            for &byte in &buffer[..count] {
                match (std::mem::take(&mut self.is_escaped), byte) {
                    (true, b'"') => out.extend(b"\"\""),
                    (true, b'\\') => out.push(byte),
                    (true, _) => out.extend([b'\\', byte]),
                    (false, b'\\') if self.is_quoted => self.is_escaped = true,
                    (false, _) => {
                        self.is_quoted ^= byte == b'"' && (self.is_quoted || self.may_open);
                        self.may_open = b",;|\"".contains(&byte) || byte.is_ascii_whitespace();
                        out.push(byte);
                    }
                }
            }
            self.rewritten = io::Cursor::new(out);
        }
        self.rewritten.read(buffer)
    }
}
