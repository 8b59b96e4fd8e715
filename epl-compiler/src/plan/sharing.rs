//! What queries share, so that an event pays for the rules that it touches and not for those that are deployed.
//!
//! The rest of the plan still has a node and feeds for each query, and says what each one means. This part says
//! which of them run together. It changes no row, count or message.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Formatter};

use itertools::Itertools;
use serde::Serialize;

use super::explain::NodeText;
use super::{FeedId, Join, Kernel, NodeId, Plan, StreamId};
use crate::expr::Expr;
use crate::value::{Type, Value};

/// The work that queries share.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Sharing {
    /// The joins that run as one, by their *leader*: the node whose feeds they use.
    pub families: BTreeMap<NodeId, Family>,
    /// For each stream whose readers share anything, what runs in place of their filters.
    pub scans: BTreeMap<StreamId, SharedScan>,
}

/// Joins that differ only in their filters, their constants and where their rows go.
///
/// They run as one join, in which an event has a copy for each variant whose filter it passes, and the variant's
/// number is part of every key.
#[derive(Clone, Debug, Serialize)]
pub struct Family {
    /// The join that runs. The last column of its rows is the variant's number.
    pub join: Join,
    /// The leader is the first node of the first.
    pub variants: Vec<Variant>,
    /// Each variant's number, and then the constants in which variants differ.
    pub constants: Constants,
    /// For each table, how many of those follow the feed's own columns. A table with none is the same for all
    /// variants, and is held once.
    pub widths: Vec<usize>,
}

/// The nodes whose joins are equal, constants and all. Their matches are found once.
pub type Variant = Vec<NodeId>;

/// Columns of constants, each with its type.
pub type Constants = Vec<(Type, Vec<Value>)>;

/// How the events of one stream find their feeds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct SharedScan {
    /// The feeds that run their own filters.
    pub unshared: Vec<FeedId>,
    /// The filters of the others.
    pub selectors: Vec<Selector>,
}

/// Filters that differ only in their constants. An index of those gives each event its few candidates.
#[derive(Clone, Debug, Serialize)]
pub struct Selector {
    /// The values that must equal one of a member's keys.
    pub key: Vec<Expr>,
    /// If the key is one `ANY` value, the type of the members' keys. An event with a value of another kind is a
    /// candidate for every member, so that each reports it.
    pub expected: Option<Type>,
    /// The number that must be in a member's range.
    pub range: Option<Expr>,
    /// What a candidate must still pass, in order. Alias 1 is the member's row of `constants`.
    pub filter: Vec<Expr>,
    /// The constants in which the members' conditions differ.
    pub constants: Constants,
    /// One for each filter.
    pub members: Vec<Member>,
}

/// One of the filters of a [`Selector`].
#[derive(Clone, Debug, Serialize)]
pub struct Member {
    /// The feed that gets the events that pass.
    pub feed: FeedId,
    /// If that is a leader's, the variant that they are for.
    pub variant: u32,
    /// The keys that it takes.
    pub keys: Vec<Vec<Value>>,
    /// Inclusive bounds, outside which it takes nothing.
    pub range: (f64, f64),
}

/// A pattern whose matches are found once, for several queries.
pub struct SharedPart<'a> {
    /// The node that finds them.
    pub node: NodeId,
    /// Its text.
    pub pattern: &'a str,
    /// The queries that use them, directly or through other parts.
    pub readers: Vec<&'a str>,
}

impl Plan {
    /// The composite operators that several queries have in common.
    pub fn shared_parts(&self) -> Vec<SharedPart<'_>> {
        let query_of = |node: NodeId| match &self.nodes[node].kernel {
            Kernel::Join(join) => Some(&self.queries[join.statement as usize]),
            _ => None,
        };
        let shared = |node: NodeId| {
            let pattern = query_of(node)?.part.as_deref()?;
            let (mut pending, mut reached) = (vec![node], BTreeSet::new());
            while let Some(node) = pending.pop() {
                let next = self.next_nodes(node).filter(|&next| reached.insert(next));
                pending.extend(next.filter(|&next| query_of(next).is_some_and(|query| query.part.is_some())));
            }
            let readers = reached.into_iter().filter_map(query_of).filter(|query| query.part.is_none());
            let readers = readers.map(|query| query.name.as_str()).collect_vec();
            (readers.len() > 1).then_some(SharedPart { node, pattern, readers })
        };
        (0..self.nodes.len()).filter_map(shared).collect()
    }

    /// The nodes that `node` works for when it runs `variant`. Unless it leads a family, that is just itself.
    pub fn nodes_of<'a>(&'a self, node: &'a NodeId, variant: usize) -> &'a [NodeId] {
        self.sharing.families.get(node).map_or(std::slice::from_ref(node), |family| &family.variants[variant])
    }

    /// The types of the columns that a feed's events have: its own, and then any constants of its family.
    pub fn feed_types(&self, id: FeedId) -> impl Iterator<Item = Type> {
        let (feed, family) = (&self.feeds[id], self.sharing.families.get(&self.feeds[id].node));
        let table = id - self.nodes[feed.node].feeds[0];
        let constants = family.into_iter().flat_map(move |family| &family.constants[..family.widths[table]]);
        feed.columns.iter().map(|column| column.ty).chain(constants.map(|constant| constant.0))
    }

    pub(super) fn write_sharing(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Sharing { families, scans } = &self.sharing;
        let parts = self.shared_parts();
        if !scans.is_empty() || !parts.is_empty() {
            writeln!(f, "\nshared")?;
        }
        for SharedPart { node, pattern, readers } in parts {
            writeln!(f, "  {pattern} is matched once, as {}, for {}", self.nodes[node].name, readers.join(", "))?;
        }
        for (stream, selector) in scans.iter().flat_map(|(id, scan)| scan.selectors.iter().map(move |s| (*id, s))) {
            let feed = selector.members[0].feed;
            let node = &self.nodes[self.feeds[feed].node];
            let text = |expr| NodeText { plan: self, node }.event_expr(feed - node.feeds[0], expr, "");
            let count = selector.members.len();
            write!(
                f,
                "  one scan of {} for {count} filter{}",
                self.streams[stream].name,
                if count > 1 { "s" } else { "" }
            )?;
            if !selector.key.is_empty() {
                write!(f, "; looked up by {}", selector.key.iter().map(text).format(", "))?;
            }
            selector.range.iter().try_for_each(|range| write!(f, "; by range of {}", text(range)))?;
            writeln!(f)?;
        }
        for family in families.values() {
            let names = |variant: &Variant| variant.iter().map(|&node| &self.nodes[node].name).join(" = ");
            write!(f, "  one join for {}", family.variants.iter().map(names).format(", "))?;
            family
                .widths
                .iter()
                .positions(|&width| width == 0)
                .try_for_each(|at| write!(f, "; t{} held once", at + 1))?;
            writeln!(f)?;
        }
        Ok(())
    }
}
