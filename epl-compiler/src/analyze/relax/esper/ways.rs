//! Finds the parts of a statement, in it and in its copies.

use crate::syntax::esper::ast::{Filtered, Pattern, PatternKind, Select, Source};

/// Where a stream or a part of a pattern is: the number of its `from`, and the children that lead to it.
pub(super) type Way = (usize, Vec<usize>);

pub(super) fn pattern_at<'a>(select: &'a mut Select, (from, children): &Way) -> Option<&'a mut Pattern> {
    let Source::Pattern(root) = &mut select.from[*from].source else { return None };
    Some(children.iter().fold(root, |pattern, &child| &mut pattern.children[child]))
}

pub(super) fn filter_at<'a>(select: &'a mut Select, way: &Way) -> Option<&'a mut Filtered> {
    if matches!(select.from[way.0].source, Source::Pattern(_)) {
        return if let PatternKind::Event(_, filtered) = &mut pattern_at(select, way)?.kind {
            Some(filtered)
        } else {
            None
        };
    }
    if let Source::Stream(filtered) = &mut select.from[way.0].source { Some(filtered) } else { None }
}

/// Every part of `pattern`, each with the children that lead to it.
pub(super) fn sites(pattern: &Pattern) -> Vec<(Vec<usize>, &Pattern)> {
    let children = pattern.children.iter().enumerate();
    let inner = children
        .flat_map(|(at, child)| sites(child).into_iter().map(move |(way, site)| ([vec![at], way].concat(), site)));
    [(Vec::new(), pattern)].into_iter().chain(inner).collect()
}

/// The parts that `way` passes from `root`, each with the child that it takes.
pub(super) fn ancestors<'a>(root: &'a Pattern, way: &'a [usize]) -> impl Iterator<Item = (&'a Pattern, usize)> {
    way.iter().scan(root, |at, &child| Some((std::mem::replace(at, &at.children[child]), child)))
}

/// Whether `way` passes a `not`.
pub(super) fn is_negated(root: &Pattern, way: &[usize]) -> bool {
    ancestors(root, way).any(|up| matches!(up.0.kind, PatternKind::Not))
}
