//! Splits a plan's input into parts that can be run apart from each other.

use std::collections::BTreeMap;

use epl_compiler::Plan;
use epl_compiler::expr::{Expr, ExprKind};
use epl_compiler::plan::{Extent, Kernel, Route, StreamId};

use crate::data::Batch;
use crate::data::key::Keys;
use crate::eval::Evaluator;

pub(super) enum Keying {
    /// All the events are one part.
    Whole,
    /// The key of each stream that is read. If it is empty, each event stands alone.
    ByStream(BTreeMap<StreamId, Vec<Expr>>),
}

impl Keying {
    /// A plan can be split by key if it could run on any number of workers with each event sent to just one, and with
    /// no more to know of the others than the clock.
    pub fn of_plan(plan: &Plan) -> Self {
        // Timers and open starts depend on the first event of the whole run.
        let has_open_start = plan.nodes.iter().any(|node| {
            matches!(&node.kernel, Kernel::Join(join) if join.searches.iter().any(|s| matches!(s.extent, Extent::OpenStart(_))))
        });
        if has_open_start || plan.stages.len() > 1 {
            return Self::Whole;
        }
        let mut keys = BTreeMap::<StreamId, Vec<Expr>>::new();
        for feed in &plan.feeds {
            let key: Vec<Expr> = match &feed.route {
                _ if plan.streams[feed.stream].ticks.is_some() => return Self::Whole,
                Route::Key(columns) => columns.iter().map(|&column| feed.columns[column].clone()).collect(),
                Route::Stay => Vec::new(),
                _ => return Self::Whole,
            };
            match keys.entry(feed.stream).or_default() {
                known if known.is_empty() => *known = key,
                known if key.is_empty() || *known == key => {}
                _ => return Self::Whole,
            }
        }
        Self::ByStream(keys)
    }

    pub fn of_table(plan: &Plan, table: StreamId) -> Self {
        let column =
            |column: usize| Expr { kind: ExprKind::Field(0, column), ty: plan.streams[table].fields[column].ty };
        Self::ByStream([(table, plan.streams[table].table_key().into_iter().map(column).collect())].into())
    }

    /// The key of each event, or none at all if the events matter to no part. `hashes` are of their content.
    pub fn keys(&self, stream: Option<StreamId>, events: &Batch, hashes: &[u64]) -> Vec<Vec<u8>> {
        /// Events that stand alone are put in this many parts: enough for any cluster, and fewer than one each.
        const PARTS: u64 = 1024;
        let Self::ByStream(keys) = self else { return vec![Vec::new(); events.len()] };
        match stream.and_then(|stream| keys.get(&stream)).map(Vec::as_slice) {
            None => Vec::new(),
            Some([]) => hashes.iter().map(|hash| (hash % PARTS).to_le_bytes().to_vec()).collect(),
            Some(key) => {
                // A key that fails here fails again, and is reported, when the plan runs.
                let mut evaluator = Evaluator::of_batch(events, None);
                let columns: Vec<_> = key.iter().map(|part| evaluator.column(part)).collect();
                let keys = Keys::new(&columns.iter().map(AsRef::as_ref).collect::<Vec<_>>(), events.len());
                (0..events.len()).map(|row| keys.get(row).to_vec()).collect()
            }
        }
    }
}
