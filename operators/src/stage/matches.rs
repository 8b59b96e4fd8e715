//! The rows that a stage prints.

use epl_compiler::plan::QueryId;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::data::{Batch, Rows, gather};

/// Rows in event order. They are of one query, or of several that run as one join, whose columns have the same types.
///
/// A thousand rules that each match now and then would otherwise make a batch for nearly every row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Matches {
    /// One for each row, or one for all.
    queries: SmallVec<[QueryId; 1]>,
    /// The rows, with the columns that the plan lists for their queries.
    pub batch: Batch,
}

impl Matches {
    /// Rows of one query.
    pub fn new(query: QueryId, batch: Batch) -> Self {
        Self { queries: smallvec![query], batch }
    }

    /// `batch` in event order. It has a row for each of `queries`.
    pub(super) fn mixed(queries: Vec<QueryId>, batch: Batch) -> Self {
        let matches = Self { queries: queries.into(), batch };
        matches.batch.ends.order().map(|order| matches.take(&order)).unwrap_or(matches)
    }

    fn take(&self, rows: &[u32]) -> Self {
        Self { queries: gather(&self.queries, rows).into(), batch: self.batch.take(&Rows::Picked(rows)) }
    }

    /// The query that has made `row`.
    #[inline]
    pub fn query(&self, row: usize) -> QueryId {
        self.queries[row.min(self.queries.len() - 1)]
    }

    /// The numbers of the rows that `query` has made.
    pub fn rows_of(&self, query: QueryId) -> impl Iterator<Item = usize> {
        let rows = if self.queries.contains(&query) { self.batch.len() } else { 0 };
        (0..rows).filter(move |&row| self.query(row) == query)
    }

    /// Sorts the rows into parts, by a key of their queries. `split_by(|query| query)` gives each query its own.
    pub fn split_by<K: Ord + Copy>(self, key: impl Fn(QueryId) -> K) -> Vec<(K, Matches)> {
        let first = key(self.queries[0]);
        if self.queries[1..].iter().all(|&query| key(query) == first) {
            return vec![(first, self)];
        }
        let mut keyed: Vec<(K, u32)> = self.queries.iter().map(|&query| key(query)).zip(0..).collect();
        keyed.sort_unstable();
        let part = |run: &[(K, u32)]| (run[0].0, self.take(&run.iter().map(|row| row.1).collect::<Vec<_>>()));
        keyed.chunk_by(|a, b| a.0 == b.0).map(part).collect()
    }
}
