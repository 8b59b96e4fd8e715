//! Takes conditions apart, and builds the expressions that probes select.

use crate::diagnostic::Span;
use crate::plan::{END_TIME, LINEAGE, START_TIME};
use crate::syntax::ast::{Expr, ExprKind, Name, Operator};
use crate::syntax::esper::ast::Operator as Esper;
use crate::value::Value;

use super::Comparing;

pub(super) fn literal(value: impl Into<Value>, span: Span) -> Expr {
    Expr::leaf(ExprKind::Literal(value.into()), span)
}

pub(super) fn call(function: &str, arguments: Vec<Expr>, span: Span) -> Expr {
    Expr::apply(Operator::Call(Name { text: function.into(), span }), arguments, span)
}

pub(super) fn list(items: impl IntoIterator<Item = Expr>, span: Span) -> Expr {
    call("array", items.into_iter().collect(), span)
}

pub(super) fn operator(expr: &Expr) -> Option<&Operator> {
    if let ExprKind::Apply(operator, _) = &expr.kind { Some(operator) } else { None }
}

/// An event that a probe's columns can name.
#[derive(Clone)]
pub(super) struct Event {
    pub name: Name,
    /// Which it is, of an Esper tag that has any number.
    pub nth: Option<i64>,
    pub has_lineage: bool,
}

impl Event {
    pub fn field(&self, path: &[&str]) -> Expr {
        let span = self.name.span;
        let path_of = |rest: &[&str]| {
            let rest = rest.iter().map(|&text| Name { text: text.into(), span });
            Expr::leaf(ExprKind::Path([self.name.clone()].into_iter().chain(rest).collect()), span)
        };
        let Some(nth) = self.nth else { return path_of(path) };
        let indexes = [Value::from(nth)].into_iter().chain(path.iter().map(|&name| name.into()));
        indexes.fold(path_of(&[]), |whole, index| call("element_at", vec![whole, literal(index, span)], span))
    }

    /// Its lineage, its start and its end.
    pub fn trace(&self) -> [Expr; 3] {
        let lineage = if self.has_lineage { self.field(&[LINEAGE]) } else { literal(Value::Null, self.name.span) };
        [lineage, self.field(&[START_TIME]), self.field(&[END_TIME])]
    }
}

/// The parts of a condition that must each be true.
pub(super) fn pieces(condition: &Expr) -> Vec<&Expr> {
    match &condition.kind {
        ExprKind::Apply(Operator::And, parts) => parts.iter().flat_map(pieces).collect(),
        _ => vec![condition],
    }
}

pub(super) fn all_of<'a>(pieces: impl IntoIterator<Item = &'a Expr>) -> Option<Expr> {
    let pieces: Vec<Expr> = pieces.into_iter().cloned().collect();
    let span = pieces.first()?.span;
    Some(Expr::apply(Operator::And, pieces, span))
}

/// What is left of `pieces` without the one at `dropped`.
pub(super) fn without(pieces: &[&Expr], dropped: usize) -> Option<Expr> {
    all_of(pieces.iter().enumerate().filter(|piece| piece.0 != dropped).map(|piece| *piece.1))
}

pub(super) fn is_constant(expr: &Expr) -> bool {
    let is_arithmetic = matches!(operator(expr), Some(Operator::Negate | Operator::Arithmetic(_)));
    matches!(expr.kind, ExprKind::Literal(_)) || (is_arithmetic && expr.arguments().iter().all(is_constant))
}

/// The values that show why `test` has failed.
pub(super) fn operands(test: &Expr) -> Vec<&Expr> {
    /// A long `IN` list says no more than its start does.
    const MOST: usize = 8;
    let arguments = test.arguments().iter();
    let is_value = |expr: &&Expr| {
        !matches!(expr.kind, ExprKind::Star)
            && !matches!(operator(expr), Some(Operator::Esper(Esper::Subselect(_) | Esper::Distinct)))
    };
    match operator(test) {
        Some(Operator::And | Operator::Or | Operator::Not) => arguments.flat_map(operands).take(MOST).collect(),
        Some(Operator::Case | Operator::Switch) => Vec::new(),
        Some(_) => arguments.filter(is_value).take(MOST).collect(),
        None => vec![test],
    }
}

pub(super) fn comparing(test: &Expr, is_aggregate: impl Fn(&Expr) -> bool) -> Comparing {
    match operator(test) {
        Some(Operator::Compare(_)) if test.arguments().iter().any(is_aggregate) => Comparing::Amounts,
        Some(Operator::Compare(crate::scalar::Comparison::Equal) | Operator::In) => Comparing::Identities,
        Some(Operator::Esper(Esper::Is | Esper::Quantified { all: false, .. })) => Comparing::Identities,
        Some(Operator::Compare(comparison)) if !comparison.is_equality() => Comparing::Amounts,
        Some(Operator::Between | Operator::Esper(Esper::Range { .. })) => Comparing::Amounts,
        _ => Comparing::Otherwise,
    }
}

/// The list that an evidence column holds.
pub(super) fn evidence(culprit: Option<&Event>, values: impl IntoIterator<Item = Expr>, span: Span) -> Expr {
    let trace = culprit.map_or_else(|| [(); 3].map(|()| literal(Value::Null, span)), Event::trace);
    list(trace.into_iter().chain(values), span)
}

/// `value` if `test` is false or null, and otherwise null.
pub(super) fn unless(test: Expr, value: Expr) -> Expr {
    let span = test.span;
    Expr::apply(Operator::Case, vec![test, literal(Value::Null, span), value], span)
}

/// The evidence against the first of `tests` that fails, with its number if it has one. Later ones are not computed.
pub(super) fn first_failure<'a>(
    tests: impl IntoIterator<Item = (&'a Expr, Option<i64>)>,
    culprit: Option<&Event>,
    span: Span,
) -> Expr {
    let arm = |(test, number): (&Expr, Option<i64>)| {
        let values = number.map(|number| literal(number, span)).into_iter().chain(operands(test).into_iter().cloned());
        [unless(test.clone(), literal(true, span)), evidence(culprit, values, span)]
    };
    let arms = tests.into_iter().flat_map(arm).chain([literal(Value::Null, span)]);
    Expr::apply(Operator::Case, arms.collect(), span)
}
