//! Lowers the composite operators to aliases, conditions and further queries, so that they need no kernel of their own.
//!
//! | operator | what is added |
//! |---|---|
//! | `Seq` | a negated *guard* alias for each operand, between each two neighbours |
//! | `Cou` | plain aliases for the first and the last event of the list |
//! | `Rel`, `Per` | an alias of a stream of moments, which a *part* makes by delaying the operand's last events |
//! | `Tim` | an alias of a timer |
//! | a pattern that is negated, listed or shared | a part that matches it, and a *carrier* alias of its rows |
//!
//! A part is a query that the program does not name. Equal parts are one, which makes the patterns one graph.
//! `branches` then turns the operators into order and distances between aliases.

mod draft;
mod graph;
mod lower;
mod share;

use std::borrow::Cow;

use self::draft::Draft;
use self::graph::Graph;
use super::Context;
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{Pattern, PatternKind, Statement};

type Lowered<T> = Result<T, Box<Diagnostic>>;

fn has_composite(pattern: &Pattern) -> bool {
    matches!(pattern.kind, PatternKind::Composite(..)) || pattern.parts().iter().any(has_composite)
}

/// Lowers each query in its place, and appends the parts and timers that they need.
pub(super) fn lower<'a>(
    written: &'a [Statement],
    context: Context<'_>,
    problems: &mut Vec<Diagnostic>,
) -> Cow<'a, [Statement]> {
    if !written.iter().any(|statement| matches!(statement, Statement::Query(query) if has_composite(&query.pattern))) {
        return Cow::Borrowed(written);
    }
    let (mut statements, mut graph, mut drafts) = (written.to_vec(), Graph::default(), Vec::new());
    for (at, statement) in statements.iter_mut().enumerate() {
        let Statement::Query(query) = statement else { continue };
        if has_composite(&query.pattern) {
            match Draft::new(query, context).and_then(|draft| draft.lower(&mut graph)) {
                Ok(draft) => drafts.push((at, draft)),
                Err(problem) => {
                    problems.push(*problem);
                    // A pattern with no alternatives is known to be faulty, and gives no further message.
                    query.pattern.kind = PatternKind::Either(Vec::new());
                }
            }
        }
    }
    share::merge(&mut drafts, written, &mut graph);
    for (at, draft) in drafts {
        statements[at] = Statement::Query(Box::new(draft.finish()));
    }
    statements.extend(graph.into_statements());
    Cow::Owned(statements)
}
