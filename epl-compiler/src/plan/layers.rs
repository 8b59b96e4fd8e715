//! Places the boxes of a graph in columns, so that its arrows run from left to right and pass through none.

use itertools::Itertools;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;

pub(crate) type Point = (usize, usize);
/// A width and a height.
pub(crate) type Size = (usize, usize);

const MARGIN: usize = 16;
const BETWEEN_COLUMNS: usize = 64;
const BETWEEN_BOXES: usize = 20;

pub(crate) struct Layout {
    pub size: Size,
    /// The top left of each box.
    pub corners: Vec<Point>,
    /// The points that each arrow passes.
    pub routes: Vec<Vec<Point>>,
}

/// The column of each box. Only an arrow that closes a cycle leads to an earlier one.
fn columns(count: usize, arrows: &[(usize, usize)]) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    (0..count).for_each(|_| _ = graph.add_node(()));
    graph.extend_with_edges(arrows.iter().map(|&(from, to)| (NodeIndex::new(from), NodeIndex::new(to))));
    let (mut search, mut finished) = (DfsPostOrder::empty(&graph), Vec::new());
    for start in graph.node_indices() {
        search.move_to(start);
        finished.extend(std::iter::from_fn(|| search.next(&graph)));
    }
    let (mut column, mut is_placed) = (vec![0; count], vec![false; count]);
    for &from in finished.iter().rev() {
        is_placed[from.index()] = true;
        for to in graph.neighbors(from).filter(|to| !is_placed[to.index()]) {
            column[to.index()] = column[to.index()].max(column[from.index()] + 1);
        }
    }
    column
}

/// No arrow may lead from a box to itself.
pub(crate) fn arrange(sizes: &[Size], arrows: &[(usize, usize)]) -> Layout {
    let (mut column, mut all) = (columns(sizes.len(), arrows), sizes.to_vec());
    // An arrow gets a box of no size in each column that it crosses. Its chain runs from left to right.
    let mut chain_of = |&(from, to): &(usize, usize)| {
        let (left, right) = if column[from] < column[to] { (from, to) } else { (to, from) };
        let (crossed, first) = (column[left] + 1..column[right], all.len());
        all.resize(first + crossed.len(), (0, 0));
        column.extend(crossed);
        [left].into_iter().chain(first..all.len()).chain([right]).collect_vec()
    };
    let chains = arrows.iter().map(&mut chain_of).collect_vec();
    let sources = chains
        .iter()
        .flat_map(|chain| chain.iter().tuple_windows().map(|(&left, &right)| (right, left)))
        .into_group_map();

    let (mut corners, mut spans) = (vec![(0, 0); all.len()], vec![0..0; all.len()]);
    let (mut left, mut bottom) = (MARGIN, 0);
    for (_, members) in (0..all.len()).into_group_map_by(|&at| column[at]).into_iter().sorted() {
        // Each box goes as near as it can to the middle of those that lead to it.
        let middle = |at: &usize| corners[*at].1 + all[*at].1 / 2;
        let wanted = |at: usize| sources.get(&at).map_or(0, |from| from.iter().map(middle).sum::<usize>() / from.len());
        let (widest, mut free) = (members.iter().map(|&at| all[at].0).max().unwrap_or(0), MARGIN);
        for (wanted, at) in members.iter().map(|&at| (wanted(at), at)).sorted() {
            corners[at] = (left + (widest - all[at].0) / 2, free.max(wanted.saturating_sub(all[at].1 / 2)));
            (spans[at], free) = (left..left + widest, corners[at].1 + all[at].1 + BETWEEN_BOXES);
        }
        (left, bottom) = (left + widest + BETWEEN_COLUMNS, bottom.max(free - BETWEEN_BOXES));
    }

    let route = |(chain, &(from, _)): (&Vec<usize>, &(usize, usize))| {
        let is_backward = chain[0] != from;
        let through = |(step, &at): (usize, &usize)| {
            // An arrow that leads back runs a little lower, so that it is not taken for its opposite.
            let ((x, y), (width, height)) = (corners[at], all[at]);
            let entry = if step == 0 { x + width } else { spans[at].start };
            let exit = if step + 1 == chain.len() { x } else { spans[at].end };
            [entry, exit].map(|x| (x, y + height / 2 + usize::from(is_backward) * height / 4))
        };
        let mut points = chain.iter().enumerate().flat_map(through).dedup().collect_vec();
        if is_backward {
            points.reverse();
        }
        points
    };
    let routes = chains.iter().zip(arrows).map(route).collect();
    corners.truncate(sizes.len());
    Layout { size: (left.saturating_sub(BETWEEN_COLUMNS) + MARGIN, bottom + MARGIN), corners, routes }
}
