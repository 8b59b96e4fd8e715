//! Finds the work that queries can share: [`families`] of joins, and [`selectors`] for their filters.
//!
//! Both start from a *template*: an expression with its constants taken out.

mod families;
mod selectors;

use std::collections::HashMap;
use std::fmt::Debug;

use itertools::Itertools;

use super::cohorts::Cohort;
use crate::expr::{Expr, ExprKind};
use crate::plan::{Constants, NodeId, Plan, Sharing};
use crate::value::Value;

/// Fewer queries than this are quicker apart, since sharing costs something for each event.
const FEWEST: usize = 8;

/// Only joins of one `cohort` are in a family.
pub(super) fn plan(plan: &Plan, cohort: &dyn Fn(NodeId) -> Cohort) -> Sharing {
    let families = families::find(plan, cohort);
    Sharing { scans: selectors::find(plan, &families), families }
}

/// The items in groups that have equal keys, in order of their first. Keys hold doubles, and so cannot be hashed,
/// but their text says all there is to them.
fn group<T, K: Debug>(items: impl IntoIterator<Item = T>, mut key: impl FnMut(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut numbers) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let number = *numbers.entry(format!("{:?}", key(&item))).or_insert(groups.len());
        groups.resize_with(groups.len().max(number + 1), Vec::new);
        groups[number].push(item);
    }
    groups
}

/// Makes templates of `exprs`, in which each constant is the name of its type. Returns the constants.
fn take_constants<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>) -> Vec<Value> {
    let mut constants = Vec::new();
    for expr in exprs {
        expr.rewrite(&mut |leaf| {
            if let ExprKind::Literal(value) = &mut leaf.kind {
                let name = value.ty().to_string().into();
                constants.push(std::mem::replace(value, name));
            }
        });
    }
    constants
}

/// Fills in templates from `rows` of their constants. One that is not the same in all rows is added to `varying`,
/// and read from the field that `field` gives for its position there.
fn fill<'a>(
    templates: impl IntoIterator<Item = &'a mut Expr>,
    rows: &[&[Value]],
    next: &mut usize,
    varying: &mut Constants,
    field: impl Fn(usize) -> ExprKind,
) {
    for template in templates {
        template.rewrite(&mut |leaf| {
            if leaf.as_literal().is_none() {
                return;
            }
            let at = std::mem::replace(next, *next + 1);
            let values = rows.iter().map(|row| &row[at]);
            // As text, 0.0 is not -0.0.
            leaf.kind = if values.clone().map(|value| format!("{value:?}")).all_equal() {
                ExprKind::Literal(rows[0][at].clone())
            } else {
                varying.push((leaf.ty, values.cloned().collect()));
                field(varying.len() - 1)
            };
        });
    }
}
