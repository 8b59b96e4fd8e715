//! Points out where SODSQL's meaning is likely to surprise, and names the cure.

use itertools::Itertools;

use super::join::BranchPlan;
use crate::analyze::{Gap, Query, Shape};
use crate::diagnostic::Diagnostic;
use crate::expr::{Expr, ExprKind};
use crate::plan::{AliasSet, Cardinality, Grid, Trap, Watch};
use crate::syntax::ast::Ties;
use crate::time::MILLISECOND;

pub(super) fn warn(query: &Query, branches: &[BranchPlan<'_>], problems: &mut Vec<Diagnostic>) {
    if query.part.is_some() {
        return;
    }
    let is_written = |aliases: AliasSet| aliases.minus(query.added).len() > 1;
    let mut keys = branches.iter().flat_map(|branch| &branch.conditions.keys);
    let has_key = keys.any(|key| !key.is_partition && is_written(key.aliases()));
    if let Some(span) = query.batchmode.filter(|_| has_key && query.branches[0].partition.is_empty()) {
        let warning =
            Diagnostic::warning(span, "BATCHMODE spans all keys, so a match for one key hides those of the others");
        problems.push(warning.help("to batch each key by itself, add `PARTITION BY field` before PATTERN"));
    }
    problems.extend(branches.iter().filter_map(unjoined_alias));
    let pairs = query.branches.iter().cartesian_product(&query.branches);
    problems.extend(pairs.filter_map(|(without, with)| optional_list(&without.shape, &with.shape, query)));
}

/// A plain alias that nothing but time ties to the others, although some of them share a key.
fn unjoined_alias(plan: &BranchPlan<'_>) -> Option<Diagnostic> {
    let shape = &plan.branch.shape;
    let plain: AliasSet = shape.plain.iter().copied().filter(|&alias| plan.stream(alias).ticks.is_none()).collect();
    let plain = plain.minus(plan.query.added);
    let reads_fields = |condition: &&Expr| condition.any(&mut |expr| matches!(expr.kind, ExprKind::Field(..)));
    let keys =
        || plan.conditions.keys.iter().map(|key| key.aliases()).filter(|key| key.minus(plan.query.added).len() > 1);
    let links: Vec<AliasSet> =
        plan.branch.conditions.iter().filter(reads_fields).map(Expr::aliases).chain(keys()).collect();
    let mut joined = keys().next()?;
    while let Some(link) = links.iter().find(|link| !link.intersection(joined).is_empty() && !link.is_subset(joined)) {
        joined = joined.union(*link);
    }
    let (alone, keyed) = (plain.minus(joined).iter().next()?, plain.intersection(joined).iter().next()?);
    let [a, b] = [alone, keyed].map(|alias| &plan.query.aliases[alias].0);
    let message = format!("`{a}` is joined to `{b}` by time alone, although other aliases share a key");
    let help =
        format!("events of different keys will match; if they should not, add a condition such as `{a}.id = {b}.id`");
    Some(Diagnostic::warning(shape.span_of(alone), message).help(help))
}

/// `(A;C)|(A;B^+;C)`, which looks like `A;B^*;C` but matches twice where there is a `B`.
fn optional_list(without: &Shape, with: &Shape, query: &Query) -> Option<Diagnostic> {
    let extra = with.gap(with.gap_set().minus(without.gap_set()).only()?)?;
    let is_twin =
        with.plain == without.plain && with.order == without.order && without.gap_set().is_subset(with.gap_set());
    (is_twin && extra.cardinality == Cardinality::AtLeastOne).then(|| {
        let name = &query.aliases[extra.alias].0;
        Diagnostic::warning(extra.span, format!("the branch without `{name}` also matches when there is a `{name}`"))
            .help(format!("for one row in either case, write a single branch with `{name}^*`"))
    })
}

/// The times at which an event is lost to a timer window, or counted by two.
pub(super) fn watch(plan: &BranchPlan<'_>, gap: &Gap) -> Option<Watch> {
    if !plan.query.added.is_empty() {
        return None;
    }
    let (opening, closing) = (plan.ticks(gap.after)?.grid(), plan.ticks(gap.before)?.grid());
    let shifted = |by| Grid { phase: (opening.phase + by) % opening.period, ..opening };
    match plan.query.ties {
        Ties::Strict if closing == opening => Some(Watch { grid: opening, width: 1, trap: Trap::OnTick }),
        Ties::Strict if closing == shifted(MILLISECOND) => {
            Some(Watch { grid: shifted(1), width: MILLISECOND - 1, trap: Trap::CountedTwice })
        }
        _ => None,
    }
}
