//! Where to find a live source's rows that still wait for the run's clock, so that a new query can be given them.
//!
//! Most are in the journal, which keeps their entries. A row that is dated far ahead would keep its part of the journal
//! for as long, so it is copied. **These types are part of the checkpoint format.**

use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::journal::{LOST, Replay};
use super::judge::Parcel;
use super::tap::Item;
use super::{Live, parcel};
use crate::chunker::CHUNK_BYTES;
use crate::{Decoded, Error};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Waiting {
    /// In the order of the journal.
    stretches: Vec<Stretch>,
    pub(super) ahead: Vec<Arc<RowAhead>>,
}

/// Entries that follow each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stretch {
    pub entries: Range<u64>,
    /// About what they take in the journal.
    pub bytes: usize,
    /// None of their events ends later.
    pub latest: Micros,
    /// The lines that were refused or far ahead, in order. One that was late has the time at which that was noticed.
    pub left_out: Vec<(u64, Option<Micros>)>,
}

/// A row that a query reads, and that was dated far ahead of the wall clock.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RowAhead {
    pub line: u64,
    pub end: Micros,
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
}

impl Waiting {
    pub(super) fn of_round(stretch: Stretch, ahead: Vec<Arc<RowAhead>>) -> Self {
        Self { stretches: vec![stretch], ahead }
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty() && self.ahead.is_empty()
    }

    /// Adds the rounds that come next. Short stretches are joined, so that a trickle of events makes few.
    pub fn append(&mut self, later: Waiting) {
        self.ahead.extend(later.ahead);
        for next in later.stretches {
            match self.stretches.last_mut() {
                Some(last) if last.entries.end == next.entries.start && last.bytes + next.bytes <= CHUNK_BYTES => {
                    (last.entries.end, last.bytes) = (next.entries.end, last.bytes + next.bytes);
                    last.latest = last.latest.max(next.latest);
                    last.left_out.extend(next.left_out);
                }
                _ => self.stretches.push(next),
            }
        }
    }

    pub fn forget_before(&mut self, watermark: Micros) {
        self.stretches.retain(|stretch| stretch.latest >= watermark);
        self.ahead.retain(|row| row.end >= watermark);
    }

    /// What the journal must keep for it, in order.
    pub fn entries(&self) -> impl Iterator<Item = Range<u64>> {
        self.stretches.iter().map(|stretch| stretch.entries.clone())
    }
}

fn read(replay: &mut Replay, entries: Range<u64>) -> io::Result<Parcel> {
    let item = |_| match replay.next()? {
        Some((entry, text)) => Ok(Item { entry, text, reply: None }),
        None => Err(io::Error::other(LOST)),
    };
    entries.map(item).collect::<io::Result<_>>().map(parcel)
}

impl Live {
    /// Gives `take` the events that earlier runs have accepted and that end at one of `times`, which begin no earlier
    /// than the watermark of the checkpoint. The bad rows are those of them that this plan cannot read.
    pub fn waiting_rows(&self, times: &RangeInclusive<Micros>, mut take: impl FnMut(Decoded)) -> Result<(), Error> {
        let fail = |cause| Error::new(self.name(), cause);
        for run in self.waiting.stretches.chunk_by(|a, b| a.entries.end == b.entries.start) {
            let mut replay = self.tap.replay(run[0].entries.start).map_err(fail)?;
            for Stretch { entries, left_out, .. } in run {
                take(self.judge.read_again(&read(&mut replay, entries.clone()).map_err(fail)?, left_out, times));
            }
        }
        self.waiting
            .ahead
            .chunks(4096)
            .for_each(|rows| take(self.judge.read_again(&Parcel::of_copies(rows), &[], times)));
        Ok(())
    }
}
