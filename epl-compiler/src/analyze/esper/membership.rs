//! Answers `x in (select y from ...)` from an index on `y`, so that an event does not read the whole window.

use super::super::bind::{Binder, Operand};
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::reactor::SubselectResult;
use crate::scalar::Comparison;
use crate::syntax::ast::{self, Name, Operator};
use crate::syntax::esper::ast::{Item, Select};
use crate::value::Type;

impl Binder<'_> {
    /// `None` unless both sides are plain properties, and the subselect has no `where` or `having`.
    pub fn indexed_membership(&mut self, subject: &Operand, select: &Select) -> Option<Expr> {
        let [Item::Column(property @ ast::Expr { kind: ast::ExprKind::Path(_), .. }, _)] = &select.items[..] else {
            return None;
        };
        if !matches!(subject.expr.kind, ExprKind::Field(..)) || select.condition.is_some() || select.having.is_some() {
            return None;
        }
        let (known, span) = (self.problems.len(), property.span);
        let (is_found, _) = self.subselect(select, SubselectResult::Exists);
        if self.problems.len() > known {
            return Some(Expr::NULL);
        }
        let plan = &self.names().plan;
        let (view, column) = plan.subselects.last().map(|last| (last.view, last.select.clone()))?;
        let (_, tag) = plan.views[view].tap?;
        if !self.reads_only(&column, tag) {
            return None;
        }
        let test = self.compare(Comparison::Equal, Operand::new(column, span), subject.clone());
        let (keys, probe) = self.equalities(std::slice::from_ref(&test), tag).into_iter().unzip();
        let plan = &mut self.names().plan;
        plan.views[view].index = Some(keys);
        let search = plan.subselects.last_mut()?;
        (search.condition, search.probe, search.is_correlated) = (Some(test), probe, true);

        // A miss is null, not false, if a null on either side might have been equal. Two running counts tell.
        let [rows, values] = [ast::Expr::leaf(ast::ExprKind::Star, span), property.clone()].map(|argument| {
            let count = ast::Expr::apply(Operator::Call(Name { text: "count".into(), span }), vec![argument], span);
            let select = Select { items: vec![Item::Column(count, None)], is_distinct: false, ..select.clone() };
            Operand::new(self.subselect(&select, SubselectResult::Single).0, span)
        });
        let is_empty = self.compare(Comparison::Equal, rows.clone(), Operand::new(Expr::literal(0_i64), span));
        let has_no_null = self.compare(Comparison::Equal, rows, values);
        let is_certain = Expr::call(Function::And, vec![subject.expr.clone().not_null(), has_no_null], Type::Boolean);
        let is_absent = Expr::call(Function::Or, vec![is_empty, is_certain], Type::Boolean);
        let arms = vec![is_found, Expr::literal(true), is_absent, Expr::literal(false), Expr::NULL.cast(Type::Boolean)];
        Some(Expr::call(Function::Case, arms, Type::Boolean))
    }
}
