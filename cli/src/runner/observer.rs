//! What a run that takes checkpoints tells of itself as it goes.

use epl_connectors::RowCounts;
use timely_epl::Snapshot;

/// It is called on a worker, and so must be quick.
pub(crate) trait Observer: Send + Sync {
    /// Some input has been read.
    fn input(&self, counts: &RowCounts);
    /// A row was not used, for another reason than being late.
    fn rejection(&self, query: Option<&str>);
    fn snapshot(&self, snapshot: &Snapshot);
}
