//! How a pattern uses its aliases and its parts.

use crate::plan::Cardinality;
use crate::syntax::ast::{Composite, Name, Pattern, PatternKind};

/// How a pattern uses an alias.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Plain,
    List,
    /// The list of a `Cou`.
    Run,
    Negated,
    /// It is a list inside a list, or differs between branches.
    Unclear,
}

/// What the operand at `at` of `pattern` is, if it is not one event or match.
fn operand_usage(pattern: &Pattern, at: usize) -> Option<Usage> {
    match (&pattern.kind, at) {
        (PatternKind::Gap(_, cardinality) | PatternKind::Composite(Composite::Many(cardinality), _), _) => {
            Some(if *cardinality == Cardinality::Absent { Usage::Negated } else { Usage::List })
        }
        (PatternKind::Composite(Composite::Not | Composite::Per(_), _), 1) => Some(Usage::Negated),
        (PatternKind::Composite(Composite::Bet, _), 1) => Some(Usage::List),
        (PatternKind::Composite(Composite::Cou(_), _), 0) => Some(Usage::Run),
        _ => None,
    }
}

/// The aliases of `pattern` in the order of its text, where it is used as `around`.
pub(super) fn usages<'a>(pattern: &'a Pattern, around: Usage, found: &mut Vec<(&'a Name, Usage)>) {
    let inside = |at| match (around, operand_usage(pattern, at)) {
        (Usage::Negated, _) | (_, Some(Usage::Negated)) => Usage::Negated,
        (around, None) => around,
        (Usage::Plain, Some(usage)) => usage,
        _ => Usage::Unclear,
    };
    if let PatternKind::Plain(name) | PatternKind::Gap(name, _) = &pattern.kind {
        match found.iter_mut().find(|known| known.0.text == name.text) {
            Some(known) if known.1 != inside(0) => known.1 = Usage::Unclear,
            Some(_) => {}
            None => found.push((name, inside(0))),
        }
    }
    pattern.parts().iter().enumerate().for_each(|(at, part)| usages(part, inside(at), found));
}

/// The parts of `pattern` that are not inside a negated or listed one, each with the operands that lead to it.
pub(super) fn sites(pattern: &Pattern) -> Vec<(Vec<usize>, &Pattern)> {
    let parts = pattern.parts().iter().enumerate().filter(|&(at, _)| operand_usage(pattern, at).is_none());
    let inner =
        parts.flat_map(|(at, part)| sites(part).into_iter().map(move |(way, site)| ([vec![at], way].concat(), site)));
    [(Vec::new(), pattern)].into_iter().chain(inner).collect()
}
