//! Warns of Esper state that nothing ever frees.

use crate::analyze::EsperQuery;
use crate::diagnostic::Diagnostic;
use crate::plan::reactor::{
    Instruction, PatternNode, PatternOperator, Recognize, Source, Total, TotalFunction, Window,
};

pub(super) fn warning(query: &EsperQuery) -> Option<Diagnostic> {
    let statement = &query.statement;
    let keeps_values = |total: &Total| {
        !total.is_sliding
            && (total.is_distinct
                || matches!(total.function, TotalFunction::Median | TotalFunction::Avedev | TotalFunction::Window))
    };
    let is_per_event = matches!(&statement.source, Source::Join(join) if join.unidirectional.is_some());
    let is_unbounded = |view: usize| statement.views[view].window == Window::Unbounded;
    let hoards = |totals: &[Total], view: usize| is_unbounded(view) && totals.iter().any(keeps_values);
    let (what, cure) = if statement.views.iter().any(|view| view.window == Window::KeepAll) {
        ("`keepall` holds every event", "use a window with a limit, such as `#time(1 hour)`")
    } else if (hoards(&statement.totals, 0) && !is_per_event)
        || statement.subselects.iter().any(|subselect| hoards(&subselect.totals, subselect.view))
    {
        ("an aggregate holds every value", "add a data window, such as `#time(1 hour)`")
    } else if let Source::Pattern(nodes) = &statement.source {
        growth(nodes, 0)?
    } else if matches!(&statement.source, Source::Recognize(recognize) if is_unbounded(0) && waits_on_any_row(recognize))
    {
        ("a repeated variable with no definition takes every row", "define it, or add a window such as `#time(1 hour)`")
    } else {
        return None;
    };
    Some(Diagnostic::warning(query.span, format!("this statement's state can grow without bound: {what}")).help(cure))
}

/// Whether the row pattern has a loop that no row can break, with more to match after it.
fn waits_on_any_row(Recognize { program, variables, .. }: &Recognize) -> bool {
    let is_defined = |step: &Instruction| matches!(*step, Instruction::Take(v) if variables[v].definition.is_some());
    program.iter().enumerate().any(|(at, step)| {
        matches!(*step, Instruction::Jump(to) if to < at && !program[to..at].iter().any(is_defined))
            && program[at..].iter().any(is_defined)
    })
}

fn ends_in_negation(node: &PatternNode, nodes: &[PatternNode]) -> bool {
    matches!(node.operator, PatternOperator::FollowedBy)
        && node.children.last().is_some_and(|&last| matches!(nodes[last].operator, PatternOperator::Not))
}

fn has_tag(nodes: &[PatternNode], at: usize) -> bool {
    matches!(&nodes[at].operator, PatternOperator::Event(filter) if filter.tag.is_some())
        || nodes[at].children.iter().any(|&child| has_tag(nodes, child))
}

fn growth(nodes: &[PatternNode], at: usize) -> Option<(&'static str, &'static str)> {
    let PatternNode { operator, children, .. } = &nodes[at];
    let multiplies = |position: usize| children[..position].iter().any(|&child| repeats(nodes, child));
    match operator {
        PatternOperator::Within(..) => None,
        PatternOperator::EveryDistinct(_, None) => {
            Some(("`every-distinct` remembers every key", "give it a period after its keys"))
        }
        PatternOperator::Every if multiplies(1) => {
            Some(("each match of the inner `every` starts another", "remove one `every`"))
        }
        PatternOperator::Every if ends_in_negation(&nodes[children[0]], nodes) => Some((
            "a sequence that ends in `not` goes on after it has matched, beside the one that `every` then starts",
            "join the `not` to an event or a timer, as in `timer:interval(10) and not B`",
        )),
        PatternOperator::Repeat(_, None) if has_tag(nodes, children[0]) && !ends(nodes, at) => {
            Some(("`until` collects events while it waits", "give it a greatest count, as in `[:100]`"))
        }
        PatternOperator::FollowedBy
            if (1..children.len()).any(|position| multiplies(position) && !ends(nodes, children[position])) =>
        {
            Some(("`every` starts attempts that may wait for ever", "add `where timer:within(...)` to what follows it"))
        }
        PatternOperator::And
            if children.iter().filter(|&&child| !matches!(nodes[child].operator, PatternOperator::Not)).count() > 1
                && multiplies(children.len()) =>
        {
            Some(("`and` remembers every match of an `every`", "put `where timer:within(...)` around the `and`"))
        }
        _ => children.iter().find_map(|&child| growth(nodes, child)),
    }
}

/// Whether one instance can match any number of times.
fn repeats(nodes: &[PatternNode], at: usize) -> bool {
    match nodes[at].operator {
        PatternOperator::Every | PatternOperator::EveryDistinct(..) => true,
        PatternOperator::Within(..) | PatternOperator::Repeat(..) | PatternOperator::Not => false,
        _ => nodes[at].children.iter().any(|&child| repeats(nodes, child)),
    }
}

/// Whether every instance ends by time alone.
fn ends(nodes: &[PatternNode], at: usize) -> bool {
    let mut children = nodes[at].children.iter().copied();
    match nodes[at].operator {
        PatternOperator::Interval(_) | PatternOperator::At(_) | PatternOperator::Within(..) => true,
        PatternOperator::Event(_)
        | PatternOperator::Every
        | PatternOperator::EveryDistinct(..)
        | PatternOperator::Not => false,
        PatternOperator::Or => children.any(|child| ends(nodes, child)),
        PatternOperator::And => {
            children.all(|child| ends(nodes, child) || matches!(nodes[child].operator, PatternOperator::Not))
        }
        PatternOperator::Repeat(..) => children.next_back().is_some_and(|last| ends(nodes, last)),
        PatternOperator::FollowedBy | PatternOperator::While(_) => children.all(|child| ends(nodes, child)),
    }
}
