//! What the server sees of its runs: rows for the subscribers, and figures.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crossbeam_channel::Sender;
use epl_connectors::{Refusal, Row, RowCounts, Sink};
use timely_epl::Snapshot;
use timely_epl::time::{self, Micros};

use super::backlog::Backlog;
use super::figures::Figures;
use crate::runner::{Observer, lock};

pub(super) struct Watch {
    pub backlog: Arc<Backlog>,
    pub figures: Mutex<Figures>,
    /// When the run should be rebuilt so that its queries share more: by its own clock, and no sooner by the wall's.
    pub regroups_at: Mutex<Option<(Micros, Instant)>>,
    pub regroup: Sender<()>,
}

/// The sink that is given every row.
pub(super) struct Watcher(pub Arc<Watch>);

impl Sink for Watcher {
    fn write(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        let mut figures = lock(&self.0.figures);
        for run in rows.chunk_by(|a, b| a.query == b.query) {
            figures.own(run[0].query).into_iter().for_each(|query| query.rows += run.len() as u64);
        }
        drop(figures);
        self.0.backlog.add(rows.iter().map(|row| (row.query, row.line)));
        Ok(Vec::new())
    }

    fn advance(&mut self, clock: Micros) -> io::Result<()> {
        let mut figures = lock(&self.0.figures);
        figures.clock = figures.clock.max(Some(clock).filter(|clock| (-time::LIMIT..time::LIMIT).contains(clock)));
        if lock(&self.0.regroups_at).take_if(|at| at.0 <= clock && at.1 <= Instant::now()).is_some() {
            _ = self.0.regroup.try_send(());
        }
        Ok(())
    }
}

/// The sink of the rows that only subscribers get.
pub(super) struct Discard;

impl Sink for Discard {
    fn write(&mut self, _: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        Ok(Vec::new())
    }
}

impl Observer for Watch {
    fn input(&self, counts: &RowCounts) {
        lock(&self.figures).add_input(counts);
    }

    fn rejection(&self, query: Option<&str>) {
        let mut figures = lock(&self.figures);
        figures.rejected += 1;
        query.and_then(|query| figures.own(query)).into_iter().for_each(|query| query.rejected += 1);
    }

    fn snapshot(&self, snapshot: &Snapshot) {
        lock(&self.figures).weigh(snapshot);
    }
}
