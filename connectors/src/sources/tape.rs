//! Plays a text that is read once into a lane: a pipe, or one file of a log that is rotated.
//!
//! Such a text cannot be sought in, since it may be compressed or in any encoding. A later run finds its place by
//! reading it again from the start: one that begins with the very row that it began with before is taken to start over,
//! so what was read then is passed over, and must be the same. Any other goes on where the last one ended.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use memchr::memchr;
use serde::{Deserialize, Serialize};

use crate::bookmark::{Digester, Prefix};
use crate::chunker::{Chunk, Chunker};
use crate::format::{Expected, Format, csv};
use crate::live::Lane;
use crate::live::entry::{Change, Form, Opening};
use crate::text::{self, Bytes, Changes};
use crate::{ReadOptions, SourceSpec, Taps};

/// The name of the only lane of such a source.
pub(crate) const LANE: &str = "";
/// About how much of its first rows a source is known by.
const SAMPLE_BYTES: usize = 4 << 10;
/// The longest half of a line that outlasts a crash.
const LONGEST_REST: usize = 64 << 10;

/// How far a text has been read. It is part of the formats of journals and checkpoints.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    pub first_row: Option<Prefix>,
    /// Its rows so far.
    pub text: Prefix,
    /// What had been read of the next line.
    pub rest: Vec<u8>,
}

impl Place {
    pub(super) fn of(lane: &Lane) -> Option<Self> {
        postcard::from_bytes(&lane.position()?).ok()
    }

    pub fn to_position(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("writing a value to memory cannot fail")
    }
}

/// What it takes to read each text of one source.
pub(super) struct Player {
    extension: String,
    expected: Expected,
    options: ReadOptions,
}

/// A text that has been read as far as its first rows.
pub(super) struct Tape {
    chunker: Chunker,
    next: Option<Chunk>,
    opening: Arc<Opening>,
    first_row: Option<Prefix>,
    digester: Digester,
}

fn digest_of_first_row(text: &[u8]) -> Prefix {
    let (mut digester, text) = (Digester::default(), text.trim_ascii_start());
    digester.add(text[..memchr(b'\n', text).unwrap_or(text.len())].trim_ascii_end());
    digester.prefix()
}

impl Player {
    pub fn new(spec: &SourceSpec, expected: Expected, options: &ReadOptions) -> Self {
        // A source that held the taps would keep itself running.
        let options = ReadOptions { taps: Taps::default(), bookmarks: None, ..options.clone() };
        Self { extension: spec.stem_and_extension().1, expected, options }
    }

    /// Waits for the first rows of `raw`. It may go on from a text that was read as far as `earlier`.
    pub fn load(&self, raw: Bytes, lane: &Lane, earlier: Option<&Place>) -> io::Result<Tape> {
        let (options, changes) = (&self.options, Arc::<Changes>::default());
        let text = text::to_utf8(raw, options.encoding, false, &changes)?;
        let mut chunker = Chunker::new(text, changes.clone(), false, options);
        let known = lane.tap.totals(|totals| totals.opening.clone()).map(|known| Format::of_opening(&known, options));
        let (format, note) = match known.transpose().map_err(io::Error::other)? {
            Some(known) if carries_on(&mut chunker, &known, earlier)? => (known, None),
            _ => Format::detect(&mut chunker, &self.extension, options, &self.expected)?,
        };
        chunker.frame_as(&format, options.batch_rows);
        let (first_line, next) = (chunker.line(), chunker.next_chunk()?);
        let rows = next.as_ref().map_or(&[][..], |chunk| &chunk.bytes);
        let enough = rows.len().min(SAMPLE_BYTES);
        let sample = rows[..memchr(b'\n', &rows[enough..]).map_or(rows.len(), |at| enough + at + 1)].to_vec();
        let encoding = changes.guessed.get().map(|encoding| encoding.name().to_owned());
        let first_row = next.as_ref().map(|chunk| digest_of_first_row(&chunk.bytes));
        let opening = Arc::new(Opening { form: format.form(), sample, first_line, note, encoding });
        Ok(Tape { chunker, next, opening, first_row, digester: Digester::default() })
    }
}

/// Whether the text goes on in the `known` format with no header, as a pipe does whose writer has outlived its reader.
/// If it starts in the middle of a line, the first half is put back.
fn carries_on(chunker: &mut Chunker, known: &Format, earlier: Option<&Place>) -> io::Result<bool> {
    let rest = earlier.map_or(&[][..], |place| &place.rest);
    if rest.is_empty() && known.delimiter().is_none() {
        return Ok(false);
    }
    let line = chunker.peek(|bytes, _| memchr(b'\n', bytes).map(|at| at + 1))?.to_vec();
    let is_row = |text: &[u8]| {
        let mut is_sound = false;
        known.reader().for_each(&Chunk::of_rows(text.into(), 1), None, |record| is_sound = record.fault.is_none());
        is_sound
    };
    let cells = known.delimiter().and_then(|delimiter| csv::first_record(&line, delimiter, true));
    let (cells, names) = (cells.map(|cells| cells.1).unwrap_or_default(), known.header().unwrap_or_default());
    let named = cells.iter().filter(|cell| names.contains(cell)).count();
    if line.is_empty() || 2 * named > names.len() {
        return Ok(false);
    }
    // A row of CSV that has lost part of its first cell still looks whole.
    let may_be_half = known.delimiter().is_some() || !is_row(&line);
    let starts_over = earlier.is_some_and(|place| place.first_row == Some(digest_of_first_row(&line)));
    if !rest.is_empty() && may_be_half && !starts_over && is_row(&[rest, &line].concat()) {
        chunker.rewrite(|bytes| Cursor::new(rest.to_vec()).chain(bytes));
        return Ok(true);
    }
    // A row may have a cell that is also the name of a column, and a header may have changed.
    let has_number = cells.iter().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()));
    Ok(is_row(&line) && (named == 0 || has_number))
}

impl Tape {
    fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        self.next.take().map_or_else(|| self.chunker.next_chunk(), |chunk| Ok(Some(chunk)))
    }

    pub fn starts_as(&self, place: &Place) -> bool {
        self.first_row.is_some() && self.first_row == place.first_row
    }

    /// Passes over what had been read at `place`. Returns whether that is what it has.
    pub fn skip_to(&mut self, place: &Place) -> io::Result<bool> {
        let mut left = place.text.length;
        while left > 0 {
            let Some(mut chunk) = self.next_chunk()? else { return Ok(false) };
            let count = left.min(chunk.bytes.len() as u64);
            self.digester.add(chunk.bytes.drain(..count as usize).as_slice());
            (left, self.next) = (left - count, Some(chunk).filter(|chunk| !chunk.bytes.is_empty()));
        }
        Ok(self.digester.prefix() == place.text)
    }

    /// Whether [`Tape::skip_to`] has found it to end before `place`.
    pub fn is_within(&self, place: &Place) -> bool {
        self.digester.prefix().length < place.text.length
    }

    pub fn is_over(&mut self) -> io::Result<bool> {
        self.next_chunk().map(|chunk| chunk.is_none())
    }

    /// Sends the rest of it, with its place if that is to be `kept`.
    pub fn play(mut self, lane: &Lane, is_kept: bool) -> io::Result<()> {
        let known = lane.tap.totals(|totals| totals.opening.clone());
        let own = self.opening.form.clone();
        if known.is_none() && (self.first_row.is_some() || own != Form::JsonLines) {
            lane.tap.put(Change::Opening(self.opening.clone()))?;
        }
        let other_form = known.as_ref().map(|known| &known.form).filter(|known| **known != own);
        if other_form.is_some() && self.first_row.is_some() {
            lane.tap.say("its columns have changed, so they are read by the names that it had at first");
        }
        while let Some(chunk) = self.next_chunk()? {
            if is_kept {
                self.digester.add(&chunk.bytes);
            }
            let rows = match other_form {
                Some(known) => rearrange(&chunk.bytes, &own, known)?,
                None => chunk.bytes,
            };
            lane.put(rows, is_kept.then(|| self.place().to_position()))?;
            // What has left a pipe is put in the journal before any wait, and that goes for half a line too.
            while !self.chunker.has_record() {
                lane.tap.wait_for_room()?;
                // The rows behind a quote that is not closed are there, and unread.
                let is_stuck = memchr(b'\n', self.chunker.unread()).is_some();
                lane.tap.obstruct(is_stuck.then_some("a quote is not closed, so the lines after it are not read"));
                self.chunker.read_more()?;
                if is_kept && !self.chunker.has_record() && self.chunker.unread().len() <= LONGEST_REST {
                    lane.put(Vec::new(), Some(self.place().to_position()))?;
                }
            }
        }
        Ok(())
    }

    fn place(&self) -> Place {
        let rest = Some(self.chunker.unread()).filter(|rest| rest.len() <= LONGEST_REST && !self.chunker.has_record());
        Place { first_row: self.first_row, text: self.digester.prefix(), rest: rest.unwrap_or_default().into() }
    }
}

/// The rows of a table with its cells in the order of another's columns.
fn rearrange(mut rows: &[u8], from: &Form, to: &Form) -> io::Result<Vec<u8>> {
    let (Form::Csv { names, delimiter, has_comments }, Form::Csv { names: wanted, delimiter: joiner, .. }) = (from, to)
    else {
        return Err(io::Error::other("it is no longer in the format that it began in"));
    };
    let (mut text, joiner) = (Vec::new(), char::from(*joiner).to_string());
    let quoted = |cell: &str| format!("\"{}\"", cell.replace('"', "\"\""));
    let write = |cell: &String| {
        if cell.contains(['"', '\n', '\r']) || cell.contains(&joiner) { quoted(cell) } else { cell.clone() }
    };
    while !rows.is_empty() {
        let (length, cells) = csv::first_record(rows, *delimiter, true).unwrap_or((rows.len(), Vec::new()));
        let row = rows.split_off(..length.clamp(1, rows.len())).unwrap_or_default().trim_ascii();
        let cell = |name| names.iter().position(|own| own == name).map_or_else(String::new, |at| write(&cells[at]));
        text.extend(match cells.len() == names.len() {
            _ if row.is_empty() || (*has_comments && row.starts_with(b"#")) => Vec::new(),
            true => wanted.iter().map(cell).collect::<Vec<_>>().join(&joiner).into_bytes(),
            // As one cell, it is rejected for its width.
            false => quoted(&String::from_utf8_lossy(row)).into_bytes(),
        });
        text.push(b'\n');
    }
    Ok(text)
}
