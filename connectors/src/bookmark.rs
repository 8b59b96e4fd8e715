//! How far each source has been read, in a form that a checkpoint stores.
//!
//! A bookmark speaks of lines and times, never of chunks, so it holds however a later run cuts the source up. It
//! knows its source by a digest of the text. **These types are part of the checkpoint format.** A new kind of source
//! adds a variant at the end of [`Reached`].

use std::ops::Range;

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::live::entry::Totals;
use crate::live::{Clock, Waiting};
use crate::sources::{Place, TEXT_LANE};

/// How far one source has been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    /// The number of the source.
    pub source: usize,
    pub(crate) name: String,
    pub(crate) reached: Reached,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Reached {
    File(FileMark),
    /// This and the next are only read, and go on as [`Reached::Live`].
    Pipe(PipeMark),
    BareLive(Box<LiveMark>),
    Live(Box<LiveMark>, Waiting),
}

/// The start of a text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    pub length: u64,
    pub digest: u128,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileMark {
    /// All that the file held. It may have grown since.
    pub text: Prefix,
    /// The number after that of its last line.
    pub end_line: u64,
    pub rows: RowSet,
}

/// Rows of a file, which is read in order of time and not of line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowSet {
    /// Those that start on these lines. The ranges are in order, with gaps between them.
    pub lines: Vec<Range<u64>>,
    /// Those that end before one of these times, and start before its line.
    pub before: Vec<(Micros, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PipeMark {
    /// Its first row, by which a pipe that starts over is told from one that goes on.
    pub opening: Option<Prefix>,
    /// Its rows so far.
    pub text: Prefix,
    /// What is added to its own line numbers, so that they follow those of the pipes before it.
    pub earlier_lines: u64,
    /// The number, with that, of the line that comes next.
    pub next_line: u64,
    /// The end of the latest event.
    pub latest: Option<Micros>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LiveMark {
    /// The name of its journal.
    pub journal: u64,
    pub totals: Totals,
    pub clock: Clock,
}

impl LiveMark {
    pub fn of_pipe(pipe: &PipeMark, journal: u64, lateness: Micros) -> Self {
        let place = Place { first_row: pipe.opening, text: pipe.text, rest: Vec::new() };
        let totals = Totals {
            lines: pipe.next_line.saturating_sub(1),
            open_lanes: [TEXT_LANE.into()].into(),
            positions: [(TEXT_LANE.into(), place.to_position())].into(),
            ..Totals::default()
        };
        Self {
            journal,
            totals,
            clock: Clock::at(TEXT_LANE, pipe.latest.map_or(Micros::MIN, |latest| latest - lateness)),
        }
    }
}

impl Bookmark {
    /// If the source is live, what the wall clock read when it gave the last that has been read.
    pub fn wall_clock(&self) -> Option<Micros> {
        self.live().map(|mark| mark.totals.wall.max(mark.totals.next_stamp))
    }

    /// Moves on past the next [round](crate::Round::Rows) of its source.
    pub fn advance(&mut self, round: Bookmark) {
        match (&mut self.reached, round.reached) {
            (Reached::Live(mark, waiting), Reached::Live(next, more)) => {
                *mark = next;
                waiting.append(more);
            }
            (reached, next) => *reached = next,
        }
    }

    /// Takes note that the rows that end before `watermark` no longer wait for the clock.
    pub fn forget_before(&mut self, watermark: Micros) {
        if let Reached::Live(_, waiting) = &mut self.reached {
            waiting.forget_before(watermark);
        }
    }

    pub(crate) fn live(&self) -> Option<&LiveMark> {
        if let Reached::Live(mark, _) | Reached::BareLive(mark) = &self.reached { Some(mark) } else { None }
    }

    pub(crate) fn waiting(&self) -> Option<&Waiting> {
        if let Reached::Live(_, waiting) = &self.reached { Some(waiting) } else { None }
    }

    /// The entries of its journal that a run may need if it goes on from here, in order.
    pub(crate) fn needed_entries(&self) -> Vec<Range<u64>> {
        let unread = self.live().map_or(0, |mark| mark.totals.entries)..u64::MAX;
        self.waiting().into_iter().flat_map(Waiting::entries).chain([unread]).collect()
    }
}

impl RowSet {
    /// Whether it has every row that is on `lines` and ends no later than `greatest`.
    pub fn covers(&self, lines: Range<u64>, greatest: Micros) -> bool {
        let range = self.lines.get(self.lines.partition_point(|range| range.end < lines.end));
        range.is_some_and(|range| range.start <= lines.start)
            || self.before.iter().any(|&(time, line)| greatest < time && lines.end <= line)
    }

    /// Whether it may have a row that is on `lines` and ends no earlier than `least`.
    pub fn touches(&self, lines: Range<u64>, least: Micros) -> bool {
        let range = self.lines.get(self.lines.partition_point(|range| range.end <= lines.start));
        range.is_some_and(|range| range.start < lines.end)
            || self.before.iter().any(|&(time, line)| least < time && lines.start < line)
    }

    /// Puts the ranges in order, and drops what says nothing more.
    pub fn tidy(&mut self) {
        self.lines.retain(|range| !range.is_empty());
        self.lines.sort_unstable_by_key(|range| range.start);
        self.lines.dedup_by(|later, earlier| {
            let is_joined = later.start <= earlier.end;
            earlier.end = if is_joined { earlier.end.max(later.end) } else { earlier.end };
            is_joined
        });
        self.before.sort_unstable_by(|a, b| b.cmp(a));
        self.before.dedup_by(|earlier, later| earlier.1 <= later.1);
    }

    /// Leaves out the rows from `line` on.
    pub fn cut_at(&mut self, line: u64) {
        self.lines.iter_mut().for_each(|range| range.end = range.end.min(line));
        self.before.iter_mut().for_each(|before| before.1 = before.1.min(line));
        self.tidy();
    }
}

/// Follows a text as it goes by.
#[derive(Clone, Default)]
pub(crate) struct Digester {
    hasher: Box<Xxh3Default>,
    length: u64,
    /// The lengths at which a bookmark was taken, the least last.
    wanted: Vec<u64>,
    /// The text at each of those, and whether it ended within a line that has since gone on.
    pub found: Vec<(Prefix, bool)>,
    pub ends_within_line: bool,
}

impl Digester {
    /// One that can tell whether the text starts with that of a file in `bookmarks`.
    pub fn new(bookmarks: &[Bookmark]) -> Self {
        let length =
            |mark: &Bookmark| if let Reached::File(file) = &mark.reached { Some(file.text.length) } else { None };
        let mut wanted: Vec<u64> = bookmarks.iter().filter_map(length).collect();
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        Self { wanted, ..Self::default() }
    }

    pub fn add(&mut self, mut bytes: &[u8]) {
        while let Some(length) = self.wanted.pop_if(|length| *length - self.length <= bytes.len() as u64) {
            self.extend(bytes.split_off(..(length - self.length) as usize).unwrap_or_default());
            let goes_on = self.ends_within_line && bytes.first().is_some_and(|byte| !b"\r\n".contains(byte));
            self.found.push((self.prefix(), goes_on));
        }
        self.extend(bytes);
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        self.ends_within_line = bytes.last().map_or(self.ends_within_line, |&last| last != b'\n');
    }

    pub fn prefix(&self) -> Prefix {
        Prefix { length: self.length, digest: self.hasher.digest128() }
    }
}
