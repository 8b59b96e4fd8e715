//! The probes of filters, `on`, `where`, `having` and `define`.

use itertools::Itertools;

use super::ways::filter_at;
use super::{Reader, Relaxer};
use crate::analyze::relax::terms::{self, literal};
use crate::analyze::relax::{Screening, Trial};
use crate::syntax::ast::{self, Expr, Operator};
use crate::syntax::esper::ast::{Filtered, From, Select, Source, Statement};

/// For each piece of `conditions`: itself, and the others as one condition.
pub(super) fn each_piece<'a>(conditions: impl IntoIterator<Item = &'a Expr>) -> Vec<(&'a Expr, Option<Expr>)> {
    let pieces = conditions.into_iter().flat_map(terms::pieces).collect_vec();
    pieces.iter().enumerate().map(|(at, &piece)| (piece, terms::without(&pieces, at))).collect()
}

impl Relaxer<'_> {
    /// The trial of a `base` that lacks `piece`, which tests events, and those of `reader` if there is one.
    fn without_test(&self, base: Trial, piece: &Expr, selectable: Option<&Expr>, reader: Option<&Reader>) -> Trial {
        let trial = self.setting.without_condition(base, piece, selectable, reader.map(|reader| &reader.event));
        let evidence = trial.evidence.clone().map(|evidence| self.of_event(evidence));
        Trial { culprit: reader.map(|reader| reader.label.clone()), evidence, ..trial }
    }

    /// The same for a piece of a filter.
    pub(super) fn without_filter(&self, base: Trial, piece: &Expr, reader: Option<&Reader>) -> Trial {
        let selectable = reader.filter(|reader| self.can_select(reader)).map(|reader| self.qualified(piece, reader));
        self.without_test(base, piece, selectable.as_ref(), reader)
    }

    pub(super) fn filters(&self, reader: &Reader) -> Vec<Trial> {
        let trial = |(piece, rest): (&Expr, Option<Expr>)| {
            let drop = |select: &mut Select| {
                filter_at(select, &reader.way).expect("a reader").conditions = Vec::from_iter(rest);
            };
            self.without_filter(self.changed(drop), piece, Some(reader))
        };
        each_piece(&reader.filtered.conditions).into_iter().filter(|_| !reader.is_negated).map(trial).collect()
    }

    /// The trials of `on`, `where`, `having` and `define`.
    pub(super) fn clauses(&self) -> Vec<Trial> {
        let (select, mut trials) = (&self.base.select, Vec::new());
        let only = self.readers.iter().exactly_one().ok().filter(|reader| self.can_select(reader));
        for (piece, rest) in each_piece(&select.join.1) {
            let base = self.changed(|select| select.join.1 = Some(rest.unwrap_or(literal(true, piece.span))));
            trials.push(self.without_test(base, piece, Some(piece), None));
        }
        for (piece, rest) in each_piece(&select.condition) {
            trials.push(self.without_test(self.changed(|select| select.condition = rest), piece, Some(piece), only));
        }
        for (piece, rest) in each_piece(&select.having) {
            let base = self.changed(|select| select.having = rest);
            trials.push(self.setting.without_condition(base, piece, Some(piece), None));
        }
        for (variable, (_, definition)) in select.recognize.iter().flat_map(|rule| &rule.definitions).enumerate() {
            for (piece, rest) in each_piece([definition]) {
                let rest = rest.unwrap_or(literal(true, piece.span));
                let base = self.changed(|select| {
                    select.recognize.iter_mut().for_each(|rule| rule.definitions[variable].1 = rest.clone());
                });
                trials.push(self.setting.without_condition(base, piece, None, None));
            }
        }
        trials
    }

    pub(super) fn screening(&self, reader: &Reader) -> Screening {
        let Filtered { stream, conditions } = &reader.filtered;
        let needs_more = |expr: &Expr| {
            let is_subselect = matches!(terms::operator(expr), Some(Operator::Esper(operator)) if has_select(operator));
            is_subselect
                || expr
                    .as_path()
                    .is_some_and(|path| path[0].text == "context" || self.is_other_tag(&path[0].text, reader))
        };
        let parts = self.context.iter().flat_map(|context| &context.parts);
        let of_context = parts.filter(|part| part.1.stream.text == stream.text).flat_map(|part| &part.1.conditions);
        let tests = of_context
            .chain(conditions)
            .flat_map(terms::pieces)
            .filter(|piece| !piece.any(&mut |expr| needs_more(expr)));
        let from = From {
            source: Source::Stream(Filtered { stream: stream.clone(), conditions: Vec::new() }),
            windows: Vec::new(),
            alias: Some(reader.event.name.clone()),
            is_unidirectional: false,
            span: stream.span,
        };
        let select = self.select_all(from);
        let probe = Statement { context: None, select, reads: vec![stream.clone()], ..self.base.clone() };
        let screening =
            self.setting.screening(ast::Statement::Esper(Box::new(probe)), &reader.event, stream, &tests.collect_vec());
        Screening { alias: reader.label.clone(), is_negated: reader.is_negated, ..screening }
    }
}

fn has_select(operator: &crate::syntax::esper::ast::Operator) -> bool {
    use crate::syntax::esper::ast::Operator::{Exists, Subselect};
    matches!(operator, Subselect(_) | Exists(_))
}
