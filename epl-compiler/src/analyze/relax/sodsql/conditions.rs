//! The probes of `WHERE` and `PARTITION BY`.

use itertools::Itertools;

use super::Relaxer;
use super::readers::of_one_alias;
use super::usage::Usage;
use crate::analyze::relax::setting::extremes;
use crate::analyze::relax::terms::{self, Event, call};
use crate::analyze::relax::{Operand, Screening, Trial};
use crate::scalar::Comparison;
use crate::syntax::ast::{Alias, Expr, ExprKind, Name, Operator, Statement};

impl Relaxer<'_> {
    /// The aliases that `expr` names, in aggregates too if `is_deep`.
    fn named(&self, expr: &Expr, is_deep: bool) -> Vec<&(Event, Usage)> {
        match &expr.kind {
            ExprKind::Path(_) if self.base.from.len() == 1 => self.aliases.iter().collect(),
            ExprKind::Path(path) => self.alias(&path[0].text).into_iter().collect(),
            ExprKind::Apply(operator, arguments) if is_deep || !self.setting.context.is_aggregate(operator) => {
                let named = arguments.iter().flat_map(|argument| self.named(argument, is_deep));
                named.unique_by(|alias| &alias.0.name.text).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The one alias that `piece` tests, if it needs nothing else.
    fn tested_alone(&self, piece: &Expr) -> Option<&Event> {
        let context = self.setting.context;
        let has_aggregate =
            piece.any(&mut |inner| terms::operator(inner).is_some_and(|call| context.is_aggregate(call)));
        let alias = self.named(piece, true).into_iter().exactly_one().ok()?;
        (!has_aggregate && !context.uses_state(piece)).then_some(&alias.0)
    }

    fn pieces(&self) -> Vec<&Expr> {
        self.base.condition.iter().flat_map(terms::pieces).collect()
    }

    /// `a.id = b.id`, if `piece` is `x.id = b.id` for a negated `x`, and one of the `earlier` is `a.id = x.id`.
    fn implied_equality(&self, piece: &Expr, earlier: &[&Expr]) -> Option<Expr> {
        let is_field_of = |side: &Expr, usage| {
            side.as_path().and_then(|path| self.alias(&path[0].text)).is_some_and(|alias| alias.1 == usage)
        };
        let link = |piece: &Expr| {
            let ExprKind::Apply(Operator::Compare(Comparison::Equal), sides) = &piece.kind else { return None };
            let side = |usage| sides.iter().find(|side| is_field_of(side, usage));
            Some((side(Usage::Negated)?.canonical(), side(Usage::Plain)?.clone()))
        };
        let (through, own) = link(piece)?;
        let (_, other) = earlier.iter().filter_map(|piece| link(piece)).find(|link| link.0 == through)?;
        Some(Expr::apply(Operator::Compare(Comparison::Equal), vec![other, own], piece.span))
    }

    pub(super) fn conditions(&self) -> Vec<Trial> {
        let pieces = self.pieces();
        let trial = |(at, &piece): (usize, &&Expr)| {
            // Without a condition on a negated alias more events stand in the way, unless it ties plain ones together.
            let implied = self.implied_equality(piece, &pieces[..at]);
            let piece = implied.as_ref().unwrap_or(piece);
            let named = self.named(piece, false);
            if named.iter().any(|alias| matches!(alias.1, Usage::Negated | Usage::Unclear)) {
                return None;
            }
            let listed = named.iter().find(|alias| alias.1 != Usage::Plain).map(|alias| &alias.0);
            let base = self.changed(|query| query.condition = terms::without(&pieces, at));
            // State is not what it was once a condition is gone, so its values would mislead.
            let selectable = Some(piece).filter(|_| !self.setting.context.uses_state(piece));
            let mut trial =
                self.setting.without_condition(base, piece, selectable, listed.or(self.tested_alone(piece)));
            if listed.is_some() {
                trial.evidence = trial.evidence.map(|evidence| call("first", vec![evidence], piece.span));
            }
            Some(trial)
        };
        pieces.iter().enumerate().filter_map(trial).collect()
    }

    pub(super) fn partition(&self, at: usize, key: &Name) -> Option<Trial> {
        let path = key.partition_path(&self.base.from);
        let label = |event: &Event| format!("{}.{}", event.name.text, path.join("."));
        let own = |event: &Event| Operand { text: Some(label(event)), aliases: vec![event.name.text.clone()] };
        let keyed = |usage| self.events(usage).filter(|event| event.has_lineage);
        let of_runs = keyed(Usage::Run).flat_map(|event| {
            extremes(&event.field(&path), &label(event))
                .map(|(operand, value)| (Operand { text: operand.text, ..own(event) }, value))
        });
        let values = keyed(Usage::Plain).map(|event| (own(event), event.field(&path))).chain(of_runs).collect_vec();
        let clause = self.setting.clause_called(format!("PARTITION BY {}", key.text), key.span);
        let base = self.changed(|query| _ = query.partition_by.remove(at));
        (!values.is_empty())
            .then(|| self.setting.without_key(base, clause, values, Operator::Compare(Comparison::Equal)))
    }

    pub(super) fn screening(&self, alias: &Alias, usage: Usage) -> Screening {
        let event = self.setting.event(&alias.name, &alias.stream);
        let is_own = |piece: &&Expr| self.tested_alone(piece).is_some_and(|own| own.name.text == alias.name.text);
        let (probe, tests) = (of_one_alias(alias, Vec::new()), self.pieces().into_iter().filter(is_own).collect_vec());
        let screening = self.setting.screening(Statement::Query(Box::new(probe)), &event, &alias.stream, &tests);
        Screening { is_negated: usage == Usage::Negated, ..screening }
    }
}
