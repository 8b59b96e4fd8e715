//! Tells apart the rows and counts of the queries that run as one node.

use epl_compiler::Plan;
use epl_compiler::plan::{self, Kernel, NodeId, Output, QueryId};
use smallvec::SmallVec;

use super::{Matches, printed_query};
use crate::data::{Batch, Rows};
use crate::notice::Tally;

/// What is done with the rows of one node of a family.
struct Member {
    node: NodeId,
    statement: u32,
    printed: Option<QueryId>,
    inserts: bool,
}

/// The counts of a family. Those of any other node are empty.
#[derive(Default)]
pub(super) struct Counts {
    pub variants: Vec<Tally>,
    /// The events of the tables that are held once, which count for every variant.
    pub common_events: u64,
    /// For each variant.
    members: Vec<SmallVec<[Member; 1]>>,
}

impl Counts {
    pub fn new(plan: &Plan, leader: NodeId) -> Self {
        let member = |&node: &NodeId| {
            let plan::Node { kernel: Kernel::Join(join), outputs, .. } = &plan.nodes[node] else {
                unreachable!("a family is of joins")
            };
            let inserts = outputs.iter().any(|output| matches!(output, Output::Insert(_)));
            Member { node, statement: join.statement, printed: printed_query(outputs), inserts }
        };
        let variants = plan.sharing.families.get(&leader).into_iter().flat_map(|family| &family.variants);
        let members: Vec<_> = variants.map(|nodes| nodes.iter().map(member).collect()).collect();
        Self { variants: vec![Tally::default(); members.len()], common_events: 0, members }
    }

    pub fn add_events(&mut self, table: &plan::Table, events: &Batch) {
        match events.variants(table.variant) {
            Some(variants) => variants.iter().for_each(|&variant| self.variants[variant as usize].events += 1),
            None => self.common_events += events.len() as u64,
        }
    }

    /// `rows` as the family's nodes would have made them: all that are printed, and those of each node that inserts.
    pub fn share_out(&mut self, mut rows: Batch) -> (Option<Matches>, Vec<(NodeId, Batch)>) {
        let (mut printed, mut inserted) = (Vec::new(), Vec::new());
        for (&variant, row) in rows.variants(rows.columns.len().checked_sub(1)).into_iter().flatten().zip(0u32..) {
            self.variants[variant as usize].rows += 1;
            for member in &self.members[variant as usize] {
                printed.extend(member.printed.map(|_| (member, row)));
                inserted.extend(member.inserts.then_some((member, row)));
            }
        }
        rows.columns.pop();
        let take = |picked: &[(&Member, u32)]| {
            let mut own = rows.take(&Rows::Picked(&picked.iter().map(|pick| pick.1).collect::<Vec<_>>()));
            own.ends.set_statements(picked.iter().map(|pick| pick.0.statement));
            own
        };
        let queries: Vec<QueryId> = printed.iter().filter_map(|pick| pick.0.printed).collect();
        inserted.sort_by_key(|pick| pick.0.node);
        let inserted = inserted.chunk_by(|a, b| a.0.node == b.0.node).map(|own| (own[0].0.node, take(own)));
        ((!queries.is_empty()).then(|| Matches::mixed(queries, take(&printed))), inserted.collect())
    }

    /// The tally of each node of the family. `whole` is that of the node that ran them.
    pub fn tallies(&self, whole: &Tally) -> Vec<Tally> {
        let of_member = |&Member { node, printed, .. }: &Member, counts: &Tally| {
            let (searched, most_held) = if node == whole.node { (whole.searched, whole.most_held) } else { (0, 0) };
            Tally {
                node,
                worker: whole.worker,
                events: counts.events + self.common_events,
                searched,
                most_held,
                printed: printed.filter(|_| counts.rows > 0).map(|query| (query, counts.rows)).into_iter().collect(),
                ..counts.clone()
            }
        };
        let variants = self.members.iter().zip(&self.variants);
        variants.flat_map(|(members, counts)| members.iter().map(move |member| of_member(member, counts))).collect()
    }
}
