//! A program as a graph of its streams and queries, laid out for drawing.

use itertools::Itertools;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::Description;
use crate::plan::layers::{Layout, Point, Size, arrange};

/// A box has room for two lines of text, and for a name of so many letters.
const LETTERS: std::ops::RangeInclusive<usize> = 12..=28;
const LETTER_WIDTH: usize = 8;
const HEIGHT: usize = 40;

/// What a box stands for, by its position in the [`Description`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Member {
    /// A query.
    Query(usize),
    /// A stream, a table or a timer.
    Stream(usize),
}

/// Boxes and arrows. Lengths are in pixels.
#[derive(Clone, Debug, Serialize)]
pub struct Graph {
    /// The width and the height of all of it.
    pub size: Size,
    /// Each box with its label, its top left corner and its size.
    pub boxes: Vec<(Member, String, Point, Size)>,
    /// Each arrow with the boxes that it joins, and the points that it passes.
    pub arrows: Vec<((usize, usize), Vec<Point>)>,
}

impl Description {
    /// The graph. A query that is read by its own name has no stream after it.
    pub fn graph(&self) -> Graph {
        let queries = || self.queries.iter().enumerate();
        let writes = queries().flat_map(|(at, query)| query.writes.iter().map(move |&stream| (stream, at)));
        let writers = writes.clone().into_group_map();
        let mut members: Vec<_> = queries().map(|(at, query)| (Member::Query(at), &query.name)).collect();
        let mut box_of = Vec::new();
        for (at, stream) in self.streams.iter().enumerate() {
            let is_own = |query: &super::Query| query.name == stream.name && !query.reads.contains(&at);
            match writers.get(&at).map(Vec::as_slice) {
                Some(&[only]) if !stream.is_input && is_own(&self.queries[only]) => box_of.push(only),
                _ => {
                    box_of.push(members.len());
                    members.push((Member::Stream(at), &stream.name));
                }
            }
        }
        let reads = queries().flat_map(|(at, query)| query.reads.iter().map(move |&stream| (stream, at)));
        let arrows = reads.map(|(stream, query)| (box_of[stream], query));
        let arrows = arrows.chain(writes.map(|(stream, query)| (query, box_of[stream])));
        let arrows = arrows.filter(|(from, to)| from != to).collect_vec();

        let label = |name: &str| match name.char_indices().nth(*LETTERS.end()) {
            Some((end, _)) => format!("{}…", &name[..end]),
            None => name.into(),
        };
        let labels = members.iter().map(|member| label(member.1)).collect_vec();
        let size = |label: &String| ((label.width().max(*LETTERS.start()) + 2) * LETTER_WIDTH, HEIGHT);
        let sizes = labels.iter().map(size).collect_vec();
        let Layout { size, corners, routes } = arrange(&sizes, &arrows);
        let boxes = itertools::multizip((members.iter().map(|member| member.0), labels, corners, sizes)).collect();
        Graph { size, boxes, arrows: arrows.into_iter().zip(routes).collect() }
    }
}
