//! Adds the nodes that check rates, and hands each deadline back to all the nodes that its query waits for.

use super::Planner;
use crate::expr::Expr;
use crate::plan::{Feed, Kernel, Output, Plan, Route, StreamId};

impl Planner {
    pub(super) fn add_meters(&mut self, stream: StreamId) {
        let known = self.plan.streams[stream].clone();
        for rate in known.input.iter().flat_map(|input| &input.rates) {
            let key = known.fields.iter().enumerate().filter(|(_, field)| Some(&field.name) == rate.key.as_ref());
            let columns: Vec<Expr> = key.map(|(column, field)| Expr::field(0, column, field.ty)).collect();
            let route = if columns.is_empty() { Route::Single(0) } else { Route::Key(vec![0]) };
            let feed = Feed { stream, filter: Vec::new(), columns, route, node: 0 };
            self.add_node(&known.name, vec![feed], Kernel::Meter(rate.clone()), Vec::new(), None);
        }
    }
}

pub(super) fn spread_deadlines(plan: &mut Plan) {
    let mut pending = Vec::new();
    for (id, node) in plan.nodes.iter().enumerate() {
        let own = if let Kernel::Join(join) = &node.kernel { Some(join.statement as usize) } else { None };
        let printed = node
            .outputs
            .iter()
            .filter_map(|output| if let Output::Print(query) = output { Some(*query) } else { None });
        pending.extend(printed.chain(own).filter_map(|query| Some((plan.queries[query].deadline?, id))));
    }
    if pending.is_empty() {
        return;
    }
    let mut writers = vec![Vec::new(); plan.nodes.len()];
    (0..plan.nodes.len()).for_each(|writer| plan.next_nodes(writer).for_each(|reader| writers[reader].push(writer)));
    // The shortest deadline reaches a node first.
    pending.sort_by(|a, b| b.cmp(a));
    while let Some((deadline, node)) = pending.pop() {
        if plan.nodes[node].deadline.is_none() {
            plan.nodes[node].deadline = Some(deadline);
            pending.extend(writers[node].iter().map(|&writer| (deadline, writer)));
        }
    }
}
