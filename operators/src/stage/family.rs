//! Tells apart the rows and counts of the queries that run as one node.

use epl_compiler::Plan;
use epl_compiler::plan::{self, Kernel, NodeId, Output};

use crate::data::{Batch, Rows};
use crate::notice::Tally;

/// The counts of a family. Those of any other node are empty.
#[derive(Default)]
pub(super) struct Counts {
    pub variants: Vec<Tally>,
    /// The events of the tables that are held once, which count for every variant.
    pub common_events: u64,
}

impl Counts {
    pub fn new(family: Option<&plan::Family>) -> Self {
        Self { variants: vec![Tally::default(); family.map_or(0, |family| family.variants.len())], common_events: 0 }
    }

    pub fn add_events(&mut self, table: &plan::Table, events: &Batch) {
        match events.variants(table.variant) {
            Some(variants) => variants.iter().for_each(|&variant| self.variants[variant as usize].events += 1),
            None => self.common_events += events.len() as u64,
        }
    }

    /// Calls `action` with each node of `family` that has any of `rows`, and with those as it would have made them.
    pub fn split(
        &mut self,
        plan: &Plan,
        family: &plan::Family,
        mut rows: Batch,
        mut action: impl FnMut(NodeId, Batch),
    ) {
        let Some(variants) = rows.variants(rows.columns.len().checked_sub(1)) else { return };
        let mut order: Vec<(u32, u32)> = variants.iter().map(|&variant| variant as u32).zip(0..).collect();
        order.sort_unstable();
        let picked: Vec<u32> = order.iter().map(|pair| pair.1).collect();
        rows.columns.pop();
        let mut first = 0;
        for run in order.chunk_by(|a, b| a.0 == b.0) {
            let (variant, picked) = (run[0].0 as usize, Rows::Picked(&picked[first..first + run.len()]));
            self.variants[variant].rows += run.len() as u64;
            for &node in &family.variants[variant] {
                let Kernel::Join(join) = &plan.nodes[node].kernel else { unreachable!("a family is of joins") };
                let mut own = rows.take(&picked);
                own.ends.set_statement(join.statement);
                action(node, own);
            }
            first += run.len();
        }
    }

    /// The tally of each node of `family`. `whole` is that of the node that ran them.
    pub fn tallies(&self, plan: &Plan, family: &plan::Family, whole: &Tally) -> Vec<Tally> {
        let of_node = |node: NodeId, counts: &Tally| {
            let printed = plan.nodes[node].outputs.iter().filter_map(|output| match output {
                Output::Print(query) => Some((*query, *whole.printed.get(query)?)),
                Output::Insert(_) => None,
            });
            let events = counts.events + self.common_events;
            let (searched, most_held) = if node == whole.node { (whole.searched, whole.most_held) } else { (0, 0) };
            Tally {
                node,
                worker: whole.worker,
                events,
                searched,
                most_held,
                printed: printed.collect(),
                ..counts.clone()
            }
        };
        let variants = family.variants.iter().zip(&self.variants);
        variants.flat_map(|(nodes, counts)| nodes.iter().map(move |&node| of_node(node, counts))).collect()
    }
}
