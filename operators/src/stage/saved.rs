//! Saves and restores a stage.

use super::{Clock, Node, Stage, Worker};
use crate::data::Position;
use crate::notice::Tally;
use crate::snapshot::{Loader, Record, RestoreError, Resume, SavedCounts, Saver};

impl Stage {
    /// The state of each node, once the stage has reached the clock's horizon.
    pub fn save(&self, clock: &Clock) -> Vec<Record> {
        let mut records = Vec::new();
        for node in &self.nodes {
            let (plan, worker, cursor) = (&*self.plan, self.worker, clock.horizon());
            node.save(&mut Saver { plan, node: node.id, worker, cursor, records: &mut records });
        }
        records
    }

    pub fn save_counts(&self) -> Vec<SavedCounts> {
        let has_counts = |tally: &&Tally| tally.events + tally.rows > 0 || !tally.printed.is_empty();
        self.tallies().iter().filter(has_counts).map(|tally| SavedCounts::new(&self.plan, tally)).collect()
    }

    /// The greatest position among the input events that are waiting.
    pub fn last_position(&self) -> Option<Position> {
        self.nodes.iter().filter_map(Node::last_position).max()
    }

    /// The stage at `index` of the plan of `resume`, with this worker's share of the state.
    pub fn restore(resume: &Resume, index: usize, worker: Worker) -> Result<Self, RestoreError> {
        let (mut stage, clock) = (Self::new(resume.plan.clone(), index, worker), resume.clock);
        for node in &mut stage.nodes {
            node.restore(&Loader { resume, node: node.id, worker, cursor: clock.horizon })
                .ok_or(RestoreError::DAMAGED)?;
        }
        let own = resume.counts.iter().filter(|(node, _)| worker.index == 0 && stage.seats.contains_key(node));
        (stage.earlier_counts, stage.reached) =
            (own.map(|(&node, counts)| (node, counts.clone())).collect(), clock.horizon);
        if let Some((first_event, _)) = clock.seen.filter(|seen| seen.0 < clock.horizon) {
            stage.start(first_event);
        }
        Ok(stage)
    }
}
