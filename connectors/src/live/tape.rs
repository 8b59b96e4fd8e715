//! The chunks of a pipe, with a mark after each.
//!
//! A pipe cannot be rewound, so after a checkpoint its writer either starts over or goes on. One that starts with
//! the very row that it started with before is taken to start over: what was read then is passed over, and must be
//! the same.

use std::collections::VecDeque;
use std::io;

use memchr::{memchr, memchr_iter};

use crate::bookmark::{Digester, PipeMark, Prefix};
use crate::chunker::{Chunk, Chunker};

pub(crate) struct Tape {
    read_ahead: VecDeque<Chunk>,
    chunker: Chunker,
    /// It is `None` unless bookmarks are wanted.
    digester: Option<Digester>,
    pub mark: PipeMark,
    /// What is being passed over.
    repeated: Option<Prefix>,
}

fn lines_in(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}

impl Tape {
    pub fn new(read_ahead: Vec<Chunk>, chunker: Chunker, wants_bookmarks: bool) -> Self {
        let opening = read_ahead.first().map(|chunk| {
            let (mut digester, text) = (Digester::default(), chunk.bytes.trim_ascii_start());
            digester.add(text[..memchr(b'\n', text).unwrap_or(text.len())].trim_ascii_end());
            digester.prefix()
        });
        let mark =
            PipeMark { opening, text: Digester::default().prefix(), earlier_lines: 0, next_line: 0, latest: None };
        Self {
            read_ahead: read_ahead.into(),
            chunker,
            digester: wants_bookmarks.then(Digester::default),
            mark,
            repeated: None,
        }
    }

    /// Returns whether the pipe starts over.
    pub fn go_on_from(&mut self, saved: PipeMark) -> bool {
        let starts_over = self.mark.opening == saved.opening;
        match self.read_ahead.front().filter(|_| !starts_over) {
            Some(first) => {
                let earlier_lines = saved.next_line.saturating_sub(first.place.first_line);
                self.mark = PipeMark { opening: self.mark.opening, text: self.mark.text, earlier_lines, ..saved };
            }
            None => {
                self.repeated = Some(saved.text).filter(|text| starts_over && text.length > 0);
                self.mark = saved;
            }
        }
        starts_over
    }

    /// Whether it holds rows that have left the pipe, and that a stop would lose.
    pub fn holds_rows(&self) -> bool {
        self.digester.is_some() && (!self.read_ahead.is_empty() || self.chunker.has_record())
    }

    pub fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        let differs =
            || io::Error::other("it starts as it did before the checkpoint, but does not go on as it did then");
        loop {
            let next =
                self.read_ahead.pop_front().map_or_else(|| self.chunker.next_chunk(), |chunk| Ok(Some(chunk)))?;
            let Some(digester) = &mut self.digester else { return Ok(next) };
            let Some(mut chunk) = next else { return self.repeated.map_or(Ok(None), |_| Err(differs())) };
            chunk.place.first_line += self.mark.earlier_lines;
            if let Some(repeated) = self.repeated {
                let count = chunk.bytes.len().min((repeated.length - digester.prefix().length) as usize);
                digester.add(&chunk.bytes[..count]);
                chunk.place.first_line += lines_in(&chunk.bytes[..count]);
                chunk.bytes.drain(..count);
                match digester.prefix() {
                    prefix if prefix == repeated => self.repeated = None,
                    prefix if prefix.length == repeated.length => return Err(differs()),
                    _ => continue,
                }
            }
            digester.add(&chunk.bytes);
            self.mark.text = digester.prefix();
            self.mark.next_line =
                chunk.place.first_line + lines_in(&chunk.bytes) + u64::from(digester.ends_within_line);
            return Ok(Some(chunk));
        }
    }
}
