//! Keeps apart the queries that began at different times, as they do when some are added to a run that is resumed.
//!
//! Queries that share a join or the partitions of a context share what those remember. One that has just been added
//! must not see that. Once a join has *settled*, and forgotten all the input from before it began, it can be in a family
//! again, though as a variant of its own.

use std::borrow::Cow;

use itertools::Itertools;

use super::{intern, sharing};
use crate::plan::{Kernel, NodeId, Plan};
use crate::time::Micros;

/// What a join must have in common with another to run with it.
#[derive(Clone, Copy, Default)]
pub(super) struct Cohort {
    /// To be in its family.
    pub family: Option<Micros>,
    /// To share its matches, or a table of what other queries have written.
    pub variant: Option<Micros>,
}

impl Plan {
    /// This plan, with nothing shared between holders for which `cohort` differs. It is given a node, and the
    /// position of a holder among [`Plan::holders`]. Streams, queries, feeds and nodes keep their numbers.
    pub fn with_cohorts(
        &self,
        cohort: impl Fn(NodeId, usize) -> Option<Micros>,
        has_settled: impl Fn(NodeId) -> bool,
    ) -> Cow<'_, Plan> {
        let mut plan = Cow::Borrowed(self);
        for (id, node) in self.nodes.iter().enumerate() {
            let Kernel::Reactor(reactor) = &node.kernel else { continue };
            let (mut kinds, statements) = (Vec::new(), reactor.statements.iter().enumerate());
            let scopes = statements.map(|(at, statement)| intern(&mut kinds, (statement.scope, cohort(id, at))));
            let scopes = scopes.collect_vec();
            if kinds.len() > reactor.scopes.len() {
                let mut apart = reactor.clone();
                apart.scopes = kinds.iter().map(|kind| reactor.scopes[kind.0].clone()).collect();
                apart.statements.iter_mut().zip(scopes).for_each(|(statement, scope)| statement.scope = scope);
                plan.to_mut().nodes[id].kernel = Kernel::Reactor(apart);
            }
        }
        let mut families = self.sharing.families.values();
        if !families.all(|family| family.variants.iter().flatten().map(|&node| cohort(node, 0)).all_equal()) {
            let of_join =
                |node| Cohort { family: cohort(node, 0).filter(|_| !has_settled(node)), variant: cohort(node, 0) };
            plan.to_mut().sharing = sharing::plan(self, &of_join);
        }
        plan
    }
}
