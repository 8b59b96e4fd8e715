//! The probes of a context's keys and filters, and of the keys of `match_recognize`.

use itertools::Itertools;

use super::conditions::each_piece;
use super::{Reader, Relaxer};
use crate::analyze::relax::setting::extremes;
use crate::analyze::relax::terms::{self, literal};
use crate::analyze::relax::{Operand, Trial};
use crate::syntax::ast::{Expr, Name, Operator, Statement};
use crate::syntax::esper::ast::{self as esper, Context};

impl Relaxer<'_> {
    pub(super) fn partitions(&self) -> Vec<Trial> {
        let mut trials = Vec::new();
        for (at, key) in self.base.select.recognize.iter().flat_map(|rule| &rule.partition_by).enumerate() {
            let base =
                self.changed(|select| select.recognize.iter_mut().for_each(|rule| _ = rule.partition_by.remove(at)));
            trials.push(self.without_key(base, key, Vec::new()));
        }
        let Some(context) = self.context else { return trials };
        trials.extend((0..context.parts[0].0.len()).map(|at| self.context_key(context, at)));
        for (at, (_, filtered)) in context.parts.iter().enumerate() {
            let only = self.readers_of(&filtered.stream).exactly_one().ok();
            for (piece, rest) in each_piece(&filtered.conditions) {
                let base = self.in_context(context, |context| context.parts[at].1.conditions = Vec::from_iter(rest));
                trials.push(self.without_filter(base, piece, only));
            }
        }
        trials
    }

    fn readers_of(&self, stream: &Name) -> impl Iterator<Item = &Reader> {
        self.readers.iter().filter(|reader| reader.filtered.stream.text == stream.text)
    }

    /// The base in a changed copy of its context. The statements that feed it keep the original.
    fn in_context(&self, context: &Context, change: impl FnOnce(&mut Context)) -> Trial {
        let mut copy = Context { name: Name { text: "#context".into(), span: context.name.span }, ..context.clone() };
        change(&mut copy);
        let probe = esper::Statement { context: Some(copy.name.clone()), ..self.base.clone() };
        let amendment = Some((self.setting.inquiry.statements.len(), Statement::Context(copy)));
        Trial { amendment, ..Trial::of(Statement::Esper(Box::new(probe))) }
    }

    fn without_key(&self, base: Trial, key: &Expr, values: Vec<(Operand, Expr)>) -> Trial {
        let clause = self.setting.clause_called(format!("partition by {}", self.setting.text(key.span)), key.span);
        self.setting.without_key(base, clause, values, Operator::Esper(esper::Operator::Is))
    }

    /// The trial in which the key at `at` is null for every event. It keeps its type, since `context.key1` may be read.
    fn context_key(&self, context: &Context, at: usize) -> Trial {
        let blank = |key: &mut Expr| *key = terms::unless(literal(true, key.span), key.clone());
        let base = self.in_context(context, |context| context.parts.iter_mut().for_each(|part| blank(&mut part.0[at])));
        let keyed = context.parts.iter().flat_map(|(keys, filtered)| {
            self.readers_of(&filtered.stream).filter(|reader| self.can_select(reader)).map(|reader| (reader, &keys[at]))
        });
        let (keyed, key) = (keyed.collect_vec(), &context.parts[0].0[at]);
        let value = |&(reader, key): &(&Reader, &Expr)| {
            let text = Some(format!("{}.{}", reader.label, self.setting.text(key.span)));
            (Operand { text, aliases: vec![reader.label.clone()] }, self.qualified(key, reader))
        };
        match keyed[..] {
            [(only, own)] if self.is_aggregated => {
                self.without_key(base, key, extremes(&self.qualified(own, only), &self.setting.text(own.span)).into())
            }
            [_, _, ..] => {
                let trial = self.without_key(base, key, keyed.iter().map(value).collect());
                Trial { evidence: trial.evidence.clone().map(|evidence| self.of_event(evidence)), ..trial }
            }
            _ => self.without_key(base, key, Vec::new()),
        }
    }
}
