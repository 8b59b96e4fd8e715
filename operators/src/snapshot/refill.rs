//! Fills the queues of new queries with the input events that were waiting for the watermark.
//!
//! A snapshot has those events only as each old feed had filtered and narrowed them. So the host reads them again, and
//! each feed that may lack some of them, or some of their columns, takes its own.

use std::collections::{BTreeMap, BTreeSet};

use epl_compiler::Plan;
use epl_compiler::plan::{Kernel, NodeId};

use super::records::variant_column;
use super::{Origin, Resume};
use crate::data::Batch;
use crate::notice::Rejection;
use crate::stage::{Events, pass_through};

/// By the first of the nodes that hold a queue together, and the position of its feed there.
pub(super) type Refills = BTreeMap<(NodeId, usize), Refill>;

pub(super) struct Refill {
    nodes: Vec<NodeId>,
    events: Batch,
}

/// Whether what was saved for a node has all that the feed at `input` would have kept.
fn is_whole(plan: &Plan, (node, input): (NodeId, usize), origins: &[Origin]) -> bool {
    let columns = || origins.iter().filter_map(|origin| Some(&origin.feeds[input].as_ref()?.1));
    let is_old = |holder: usize| origins.iter().any(|origin| origin.holders[holder].is_some());
    // A reactor's feed lets through only what one of its statements wants.
    let is_filtered_alike =
        !matches!(plan.nodes[node].kernel, Kernel::Reactor(_)) || (0..plan.holder_count(node)).all(is_old);
    is_filtered_alike && columns().next().is_some() && columns().all(|columns| !columns.contains(&None))
}

/// The queues of input events that `origins` cannot fill.
pub(super) fn refills(plan: &Plan, origins: &[Vec<Origin>]) -> Refills {
    let families = &plan.sharing.families;
    let members: BTreeSet<NodeId> = families.values().flat_map(|family| family.variants.concat()).collect();
    let mut refills = Refills::new();
    for (id, node) in plan.nodes.iter().enumerate().filter(|(id, _)| families.contains_key(id) || !members.contains(id))
    {
        let is_input = |&input: &usize| plan.streams[plan.feeds[node.feeds[input]].stream].input.is_some();
        for input in (0..node.feeds.len()).filter(is_input) {
            let queues = match families.get(&id) {
                Some(family) if variant_column(Some(family), input).is_some() => family.variants.clone(),
                Some(family) => vec![family.variants.concat()],
                None => vec![vec![id]],
            };
            for nodes in queues {
                if !nodes.iter().any(|&node| is_whole(plan, (node, input), &origins[node])) {
                    refills.insert((nodes[0], input), Refill { nodes, events: Batch::default() });
                }
            }
        }
    }
    refills
}

impl Resume {
    /// Whether [`Resume::refill`] has anything to fill. If not, the waiting events need not be read again.
    pub fn needs_refill(&self) -> bool {
        !self.refills.is_empty()
    }

    /// Takes input events that the saved run had been given and that do not end before its watermark, each once and
    /// in any order. Returns those on which a new query fails.
    pub fn refill(&mut self, events: &Events) -> Vec<Rejection> {
        let (plan, mut rejections) = (&self.plan, Vec::new());
        let fits = |&stream: &usize| events.batch.has_layout(plan.streams[stream].fields.iter().map(|field| field.ty));
        let stream = events.stream.filter(|&stream| stream < plan.streams.len()).filter(fits);
        for (&(node, input), refill) in &mut self.refills {
            let feed = &plan.feeds[plan.nodes[node].feeds[input]];
            let is_for_fill_table = input == 1 && self.table_rows.contains_key(&node);
            if stream == Some(feed.stream) && !is_for_fill_table {
                let (kept, failures) = pass_through(&events.batch, feed);
                refill.events.append(kept);
                for &node in &refill.nodes {
                    rejections.extend(failures.iter().map(|one| Rejection { node: Some(node), ..one.clone() }));
                }
            }
        }
        rejections
    }

    /// What [`Resume::refill`] has given one queue, in no order.
    pub(super) fn refilled(&self, node: NodeId, input: usize) -> Option<&Batch> {
        self.refills.get(&(node, input)).map(|refill| &refill.events)
    }
}
