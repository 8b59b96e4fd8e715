//! Turns a stream's events into a feed's: filters them, keeps the columns that are needed, and routes them.

use epl_compiler::expr::Expr;
use epl_compiler::plan::{Feed, NodeId, Route};

use super::Worker;
use crate::data::key::{Keys, stable_hash};
use crate::data::{Batch, Column, Rows, gather};
use crate::eval::{Evaluator, Failures, first_failures, sound_rows};
use crate::notice::Rejection;

/// Some rows of a batch, or `None` for all.
type Selection = Option<Vec<u32>>;

/// Evaluates expressions over the events of one batch for one node, and rejects those on which they fail.
pub(super) struct Scan<'a> {
    pub events: &'a Batch,
    pub node: NodeId,
    pub rejections: &'a mut Vec<Rejection>,
}

impl Scan<'_> {
    pub fn reject(&mut self, failures: Failures, rows: Option<&[u32]>) {
        for (at, cause) in first_failures(failures) {
            let row = rows.map_or(at, |rows| rows[at as usize]);
            self.rejections.push(Rejection::new(self.events.ends.get(row as usize), Some(self.node), cause));
        }
    }

    pub fn filter(&mut self, conditions: &[Expr]) -> Selection {
        let mut rows: Selection = None;
        for condition in conditions {
            let mut evaluator = Evaluator::of_batch(self.events, rows.as_deref());
            let passing = evaluator.select(condition);
            self.reject(evaluator.failures, rows.as_deref());
            rows = Some(if let Some(rows) = rows { gather(&rows, &passing) } else { passing });
        }
        rows.filter(|rows| rows.len() < self.events.len())
    }

    /// The events at `rows`, with `columns` in place of their own, and those of them on which a column fails.
    pub fn evaluate(events: &Batch, columns: &[Expr], rows: Option<&[u32]>) -> (Batch, Failures) {
        let mut evaluator = Evaluator::of_batch(events, rows);
        let columns = columns.iter().map(|column| evaluator.column(column).into_owned()).collect();
        (events.take_places(&rows.map_or(Rows::Range(0..events.len()), Rows::Picked), columns), evaluator.failures)
    }

    /// The events at `rows`, with `columns` in place of their own.
    pub fn project(&mut self, columns: &[Expr], rows: Option<&[u32]>) -> Batch {
        let (projected, failures) = Self::evaluate(self.events, columns, rows);
        if failures.is_empty() {
            return projected;
        }
        let sound = sound_rows(&failures, projected.len());
        self.reject(failures, rows);
        projected.take(&Rows::Picked(&sound))
    }

    /// Calls `send` with each worker's share of the events at `rows`, which have passed the feed's filter.
    pub fn route(&mut self, feed: &Feed, rows: Option<&[u32]>, from: Worker, mut send: impl FnMut(usize, Batch)) {
        let hashes: Vec<u64> = match &feed.route {
            _ if from.peers == 1 => return send(0, self.project(&feed.columns, rows)),
            Route::Stay => return send(from.index, self.project(&feed.columns, rows)),
            Route::Single(number) => return send(number % from.peers, self.project(&feed.columns, rows)),
            Route::Everywhere => {
                let copies = std::iter::repeat_n(self.project(&feed.columns, rows), from.peers);
                return copies.enumerate().for_each(|(worker, events)| send(worker, events));
            }
            Route::Spread => {
                let mut hashes = Vec::new();
                let hash =
                    |row| hashes.push(stable_hash((self.events.end_times()[row], self.events.ends.get(row).root)));
                rows.map_or(Rows::Range(0..self.events.len()), Rows::Picked).for_each(hash);
                hashes
            }
            Route::Key(key) => {
                // A key that fails here fails again, and is reported, when its column is projected.
                let mut evaluator = Evaluator::of_batch(self.events, rows);
                let columns: Vec<_> = key.iter().map(|&column| evaluator.column(&feed.columns[column])).collect();
                let columns: Vec<&Column> = columns.iter().map(AsRef::as_ref).collect();
                Keys::new(&columns, columns[0].len()).hashes().collect()
            }
        };
        let mut shares: Vec<Vec<u32>> =
            (0..from.peers).map(|_| Vec::with_capacity(2 * hashes.len() / from.peers)).collect();
        for (at, hash) in hashes.into_iter().enumerate() {
            let worker = ((hash >> 32) * from.peers as u64) >> 32;
            shares[worker as usize].push(rows.map_or(at as u32, |rows| rows[at]));
        }
        for (worker, share) in shares.iter().enumerate().filter(|(_, share)| !share.is_empty()) {
            send(worker, self.project(&feed.columns, Some(share)));
        }
    }
}
