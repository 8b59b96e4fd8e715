//! What a live source has given, as a sequence of entries that no plan has a say in.
//!
//! An entry holds every reading of the wall clock that its rows depend on, so reading the same entries again gives the
//! same events and the same watermarks. **These types are part of the formats of journals and checkpoints.**

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use epl_compiler::time::{MILLISECOND, Micros};
use serde::{Deserialize, Serialize};

/// How far arrival stamps may run ahead of the wall clock, so that the rows of a burst each have one of their own.
const STAMPS_AHEAD: Micros = 100 * MILLISECOND;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The wall clock when it was made. It never goes back.
    pub wall: Micros,
    pub change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// How the text of a pipe or a followed file is written.
    Opening(Arc<Opening>),
    /// A lane begins to hold the clock.
    Open(String),
    /// A lane no longer holds the clock.
    Close { lane: String, keeps_position: bool },
    /// Whole rows, whose text goes with the entry.
    Rows { lane: String, lines: Range<u64>, first_stamp: Micros, position: Option<Vec<u8>> },
    /// No later row of the lane ends before this.
    Promise { lane: String, time: Micros },
    /// Each lane had been quiet for `idle` at its time.
    Quiet { lanes: Vec<(String, Micros)>, idle: Micros },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub form: Form,
    /// Its first rows, from which every run tells its conventions.
    pub sample: Vec<u8>,
    pub first_line: u64,
    /// What the user should know about how the form was told.
    pub note: Option<String>,
    /// The encoding, if it was told from the text.
    pub encoding: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Form {
    JsonLines,
    Csv { names: Vec<String>, delimiter: u8, has_comments: bool },
    Log,
}

impl Entry {
    /// The lines of its rows.
    pub fn lines(&self) -> Option<&Range<u64>> {
        if let Change::Rows { lines, .. } = &self.change { Some(lines) } else { None }
    }

    /// The arrival time of the row at `line`.
    pub fn stamp(&self, line: u64) -> Micros {
        let Change::Rows { lines, first_stamp, .. } = &self.change else { return self.wall };
        (first_stamp + (line - lines.start) as Micros).min(self.wall + STAMPS_AHEAD)
    }
}

/// What all the entries up to some point add up to, without their rows being parsed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub entries: u64,
    pub lines: u64,
    pub wall: Micros,
    pub next_stamp: Micros,
    pub opening: Option<Arc<Opening>>,
    pub open_lanes: BTreeSet<String>,
    /// Where each lane's source is to go on from, in its own terms.
    pub positions: BTreeMap<String, Vec<u8>>,
}

impl Totals {
    pub fn add(&mut self, entry: &Entry) {
        (self.entries, self.wall) = (self.entries + 1, entry.wall);
        match &entry.change {
            Change::Opening(opening) => {
                self.lines = self.lines.max(opening.first_line - 1);
                self.opening = Some(opening.clone());
            }
            Change::Open(lane) => _ = self.open_lanes.insert(lane.clone()),
            Change::Close { lane, keeps_position } => {
                self.open_lanes.remove(lane);
                self.positions.retain(|name, _| *keeps_position || name != lane);
            }
            Change::Rows { lane, lines, position, .. } => {
                (self.lines, self.next_stamp) = (lines.end - 1, entry.stamp(lines.end));
                self.positions.extend(position.clone().map(|position| (lane.clone(), position)));
            }
            Change::Promise { .. } | Change::Quiet { .. } => {}
        }
    }
}
