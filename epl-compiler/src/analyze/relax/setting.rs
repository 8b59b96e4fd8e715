//! The parts of probes that are the same in both dialects.

use itertools::Itertools;

use super::{Clause, Inquiry, Obstacle, Operand, Screening, Trial, terms};
use crate::analyze::{Context, Query};
use crate::diagnostic::Span;
use crate::syntax::ast::{Expr, Name, Operator, Statement};

/// What the probes of both dialects are made from.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub context: Context<'a>,
    pub inquiry: &'a Inquiry,
    pub checked: &'a Query,
}

impl<'a> Setting<'a> {
    pub fn text(&self, span: Span) -> String {
        span.text(self.context.sources).split_whitespace().join(" ")
    }

    pub fn clause(&self, span: Span) -> Clause {
        let (Span { source, start, end }, file) = (span, &self.context.sources[span.source]);
        let line = 1 + file.text[..start].matches('\n').count();
        Clause { text: self.text(span), file: file.name.clone(), source, line, start, end }
    }

    pub fn stream(&self, name: &Name) -> &'a crate::plan::Stream {
        let catalog = &self.inquiry.checked.catalog;
        &catalog.streams[catalog.id(&name.text).expect("the program has been checked")]
    }

    /// How the probes read the event of `stream` that is called `name`.
    pub fn event(&self, name: &Name, stream: &Name) -> terms::Event {
        let stream = self.stream(stream);
        let has_lineage = stream.ticks.is_none() && stream.fields.iter().any(|field| field.is_lineage);
        terms::Event { name: name.clone(), nth: None, has_lineage }
    }

    /// The clause at `span`, under a name that says more than its own words do.
    pub fn clause_called(&self, text: String, span: Span) -> Clause {
        Clause { text, ..self.clause(span) }
    }

    pub fn trial(&self, base: Trial, obstacle: Obstacle, span: Span) -> Trial {
        Trial { obstacle: Some(obstacle), clause: Some(self.clause(span)), ..base }
    }

    fn operands(&self, test: &Expr) -> Vec<Operand> {
        let operand = |value: &Expr| {
            let mut aliases = Vec::new();
            value.visit(&mut |inner| aliases.extend(inner.as_path().map(|path| path[0].text.clone())));
            Operand { text: (!terms::is_constant(value)).then(|| self.text(value.span)), aliases }
        };
        terms::operands(test).into_iter().map(operand).collect()
    }

    /// The trial of a `base` that lacks the condition `piece`. It is `selectable` as the probe's columns can name it.
    pub fn without_condition(
        &self,
        base: Trial,
        piece: &Expr,
        selectable: Option<&Expr>,
        culprit: Option<&terms::Event>,
    ) -> Trial {
        let is_aggregate = |expr: &Expr| terms::operator(expr).is_some_and(|call| self.context.is_aggregate(call));
        let obstacle = Obstacle::Condition(terms::comparing(piece, is_aggregate));
        Trial {
            culprit: culprit.map(|event| event.name.text.clone()),
            values: self.operands(piece),
            may_shift: true,
            evidence: selectable.map(|piece| terms::first_failure([(piece, None)], culprit, piece.span)),
            ..self.trial(base, obstacle, piece.span)
        }
    }

    /// The trial of a `base` that lacks the key in `clause`. `values` are those of its events, which must be `same`.
    pub fn without_key(&self, base: Trial, clause: Clause, values: Vec<(Operand, Expr)>, same: Operator) -> Trial {
        let (operands, values): (Vec<Operand>, Vec<Expr>) = values.into_iter().unzip();
        let is_first = |value: &Expr| Expr::apply(same.clone(), vec![values[0].clone(), value.clone()], value.span);
        let agree = terms::all_of(&values.iter().map(is_first).collect_vec());
        let unless = |agree: Expr| terms::unless(agree.clone(), terms::evidence(None, values.clone(), agree.span));
        let (obstacle, clause) = (Some(Obstacle::Key), Some(clause));
        Trial { obstacle, clause, values: operands, may_shift: true, evidence: agree.map(unless), ..base }
    }

    /// `probe` reads `stream` alone, as `event`.
    pub fn screening(&self, probe: Statement, event: &terms::Event, stream: &Name, tests: &[&Expr]) -> Screening {
        let program = &self.inquiry.checked;
        let id = program.catalog.id(&stream.text);
        let writes = |query: &&Query| query.inserts.iter().any(|insert| Some(insert.0.stream) == id);
        let always = terms::literal(false, stream.span);
        let numbered = tests.iter().copied().chain([&always]).zip((0..).map(Some));
        Screening {
            alias: event.name.text.clone(),
            stream: stream.text.clone(),
            writers: program.queries.iter().filter(writes).map(|query| query.name.text.clone()).collect(),
            is_input: self.stream(stream).input.is_some() && !self.stream(stream).is_written,
            is_negated: false,
            tests: tests.iter().map(|test| (self.clause(test.span), self.operands(test))).collect(),
            trial: Trial {
                evidence: Some(terms::first_failure(numbered, Some(event), stream.span)),
                ..Trial::of(probe)
            },
        }
    }
}

pub(super) fn role_column(name: &Name) -> String {
    format!("#role {}", name.text)
}

/// The least and the greatest of the values that `key` has in a list or a window, where it is called `name`.
pub(super) fn extremes(key: &Expr, name: &str) -> [(Operand, Expr); 2] {
    [("min", format!("one {name}")), ("max", "another".into())].map(|(function, text)| {
        (Operand { text: Some(text), aliases: Vec::new() }, terms::call(function, vec![key.clone()], key.span))
    })
}
