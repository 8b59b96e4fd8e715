//! What the numbers in a snapshot's records stand for.

use std::collections::BTreeMap;

use epl_compiler::Plan;
use epl_compiler::plan::{FeedIdentity, Holder, Kernel, NodeId, Trap};
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use crate::notice::Tally;

/// When each holder began that was added to a run under way, by its node and its position there.
pub(crate) type Began = BTreeMap<(NodeId, usize), Micros>;

/// One node of the plan that was saved.
#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    pub holders: Vec<HolderLabel>,
    pub feeds: Vec<FeedLabel>,
    /// For each scope of a reactor, what its registers hold.
    pub registers: Vec<Vec<String>>,
}

/// See [`Holder`].
#[derive(Serialize, Deserialize)]
pub(crate) struct HolderLabel {
    pub name: String,
    pub role: String,
    pub definition: u128,
    /// It has seen no event before this, if it began later than the run.
    pub began: Option<Micros>,
}

/// See [`FeedIdentity`].
#[derive(Serialize, Deserialize)]
pub(crate) struct FeedLabel {
    pub stream: String,
    pub selection: String,
    pub columns: Vec<String>,
}

pub(crate) fn labels(plan: &Plan, began: &Began) -> Vec<Label> {
    let feed = |&id| {
        let FeedIdentity { stream, selection, columns } = plan.feed_identity(id);
        FeedLabel { stream, selection, columns }
    };
    let label = |id: NodeId| {
        let holder = |(at, Holder { name, role, definition })| HolderLabel {
            name,
            role,
            definition,
            began: began.get(&(id, at)).copied(),
        };
        let scopes = if let Kernel::Reactor(reactor) = &plan.nodes[id].kernel { &reactor.scopes[..] } else { &[] };
        Label {
            holders: plan.holders(id).into_iter().enumerate().map(holder).collect(),
            feeds: plan.nodes[id].feeds.iter().map(feed).collect(),
            registers: scopes.iter().map(|scope| plan.register_identities(id, scope)).collect(),
        }
    };
    (0..plan.nodes.len()).map(label).collect()
}

/// Part of what a node has done so far. See [`Tally`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedCounts {
    pub node: usize,
    pub events: u64,
    pub rows: u64,
    /// By the query's name.
    pub printed: Vec<(String, u64)>,
    pub traps: Vec<(Trap, u64)>,
}

impl SavedCounts {
    pub fn new(plan: &Plan, tally: &Tally) -> Self {
        Self {
            node: tally.node,
            events: tally.events,
            rows: tally.rows,
            printed: tally.printed.iter().map(|(&query, &rows)| (plan.queries[query].name.clone(), rows)).collect(),
            traps: tally.traps.clone().into_iter().collect(),
        }
    }
}
