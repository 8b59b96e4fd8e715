//! Groups nodes into stages. A node joins the stage of those that feed it if their rows are already on the
//! right worker, and otherwise starts a later one. A cycle stays in one stage, on one worker if need be.

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};

use super::KeyColumns;
use crate::plan::{FeedId, Insert, Kernel, NodeId, Output, Plan, Route, Stage};

/// One way in which the rows of one node reach another.
struct Edge {
    writer: NodeId,
    feed: FeedId,
    insert: Insert,
}

pub(super) fn assign(plan: &mut Plan, key_columns: &[KeyColumns]) {
    let mut graph = DiGraph::<(), bool>::new();
    let mut incoming: Vec<Vec<Edge>> = plan.nodes.iter().map(|_| Vec::new()).collect();
    plan.nodes.iter().for_each(|_| _ = graph.add_node(()));
    for (writer, node) in plan.nodes.iter().enumerate() {
        for output in &node.outputs {
            let Output::Insert(insert) = output else { continue };
            for feed in plan.readers(writer, insert) {
                let reader = plan.feeds[feed].node;
                graph.add_edge(NodeIndex::new(writer), NodeIndex::new(reader), insert.least_delay() > 0);
                incoming[reader].push(Edge { writer, feed, insert: insert.clone() });
            }
        }
    }

    let immediate = graph.filter_map(|_, ()| Some(()), |_, &is_delayed| (!is_delayed).then_some(()));
    let mut levels = vec![0; plan.nodes.len()];
    for node in toposort(&immediate, None).expect("every cycle passes a delay") {
        let level = levels[node.index()];
        immediate.neighbors(node).for_each(|next| levels[next.index()] = levels[next.index()].max(level + 1));
        if let Kernel::Join(join) = &mut plan.nodes[node.index()].kernel {
            join.level = level;
        }
    }

    // Urgent nodes have stages of their own. They come first, as all that feeds an urgent node is urgent.
    let (mut singles, mut components, mut first_other) = (0, kosaraju_scc(&graph), None);
    components.sort_by_key(|component| plan.is_urgent(component[0].index()));
    for component in components.into_iter().rev() {
        let earliest =
            if plan.is_urgent(component[0].index()) { 0 } else { *first_other.get_or_insert(plan.stages.len()) };
        let mut group: Vec<NodeId> = component.iter().map(|node| node.index()).collect();
        group.sort_by_key(|&node| (levels[node], node));
        let (inner, outer): (Vec<&Edge>, Vec<&Edge>) =
            group.iter().flat_map(|&node| &incoming[node]).partition(|edge| group.contains(&edge.writer));
        let is_serial = !inner.iter().all(|edge| stays_on_worker(plan, edge, key_columns));
        let feeds: Vec<FeedId> = group.iter().flat_map(|&node| plan.nodes[node].feeds.clone()).collect();
        let mut is_single = false;
        for feed in feeds
            .into_iter()
            .filter(|&feed| is_serial || matches!(plan.feeds[feed].route, Route::Single(_)))
            .collect::<Vec<_>>()
        {
            (plan.feeds[feed].route, is_single) = (Route::Single(singles), true);
        }
        singles += usize::from(is_single);

        let after =
            |edge: &&Edge| plan.nodes[edge.writer].stage + usize::from(!stays_on_worker(plan, edge, key_columns));
        let stage = outer.iter().map(after).fold(earliest, usize::max);
        group.iter().for_each(|&node| plan.nodes[node].stage = stage);
        for &node in &group {
            let fused = incoming[node].iter().filter(|edge| plan.nodes[edge.writer].stage == stage);
            plan.nodes[node].writers = fused.map(|edge| (edge.writer, edge.insert.least_delay())).collect();
        }
        plan.stages.resize_with(plan.stages.len().max(stage + 1), Stage::default);
        plan.stages[stage].groups.push(group);
    }
}

/// Whether every event on this edge is made on the worker that its feed would route it to.
fn stays_on_worker(plan: &Plan, edge: &Edge, key_columns: &[KeyColumns]) -> bool {
    let feed = &plan.feeds[edge.feed];
    let origin = |column: usize| edge.insert.columns[feed.columns[column].as_column()?].as_column();
    let is_keyed =
        !plan.nodes[edge.writer].feeds.iter().any(|&feed| matches!(plan.feeds[feed].route, Route::Single(_)));
    match (&feed.route, &key_columns[edge.writer]) {
        (Route::Stay, _) => true,
        (Route::Key(key), Some(parts)) if is_keyed && key.len() == parts.len() => {
            key.iter().zip(parts).all(|(&column, equal)| origin(column).is_some_and(|origin| equal.contains(&origin)))
        }
        _ => false,
    }
}
