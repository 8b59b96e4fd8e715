//! Walks and rewrites the syntax tree.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::ast::{Alias, Composite, Expr, ExprKind, Name, Operator, Pattern, PatternKind, Query};
use crate::diagnostic::Source;
use crate::plan::{Cardinality, ROW_FIELDS};
use crate::scalar::Comparison;

impl Name {
    /// The path that a key of `PARTITION BY` names. `a.id` means the same as `id`.
    pub fn partition_path(&self, aliases: &[Alias]) -> Vec<&str> {
        let path: Vec<&str> = self.text.split('.').collect();
        let has_alias = path.len() > 1 && aliases.iter().any(|alias| alias.name.text == path[0]);
        path[usize::from(has_alias)..].to_vec()
    }
}

pub(crate) fn dotted(path: &[Name]) -> String {
    path.iter().map(|name| &name.text).join(".")
}

impl Query {
    /// The expressions of `SELECT`, `GROUP BY` and `WHERE`.
    pub fn expressions(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.select.iter_mut().flatten().map(|item| &mut item.0).chain(&mut self.group_by).chain(&mut self.condition)
    }

    /// The name of each item of `SELECT`. A field is named with its alias only where it would clash.
    pub fn column_names(&self, sources: &[Source]) -> Vec<String> {
        let items = self.select.iter().flatten();
        let short = |(expr, given): &(Expr, Option<Name>)| match (given, expr.as_path()) {
            (Some(name), _) => name.text.clone(),
            (None, Some(path)) => dotted(&path[usize::from(path.len() > 1)..]),
            (None, None) => expr.span.text(sources).to_owned(),
        };
        let uses = items.clone().map(short).counts();
        let name = |item: &(Expr, Option<Name>)| match (short(item), item.0.as_path().filter(|_| item.1.is_none())) {
            (name, Some(path)) if uses[&name] > 1 || ROW_FIELDS.contains(&name.as_str()) => {
                match (path, &self.from[..]) {
                    ([field], [alias]) if field.text != alias.name.text => {
                        format!("{}.{}", alias.name.text, field.text)
                    }
                    _ => dotted(path),
                }
            }
            (name, _) => name,
        };
        items.map(name).collect()
    }

    /// Gives each item of `SELECT` the name that it would get, so that it can be rewritten.
    pub fn name_columns(&mut self, sources: &[Source]) {
        let names = self.column_names(sources);
        for ((expr, given), text) in self.select.iter_mut().flatten().zip(names) {
            given.get_or_insert(Name { text, span: expr.span });
        }
    }
}

impl Pattern {
    pub fn parts(&self) -> &[Pattern] {
        use PatternKind::{All, Composite, Either, Sequence};
        if let Sequence(parts) | All(parts) | Either(parts) | Composite(_, parts) = &self.kind { parts } else { &[] }
    }

    pub fn parts_mut(&mut self) -> Option<&mut Vec<Pattern>> {
        use PatternKind::{All, Composite, Either, Sequence};
        if let Sequence(parts) | All(parts) | Either(parts) | Composite(_, parts) = &mut self.kind {
            Some(parts)
        } else {
            None
        }
    }

    /// Visits each mention of an alias, in the order of the text.
    pub fn rewrite_aliases(&mut self, change: &mut impl FnMut(&mut Name)) {
        if let PatternKind::Plain(name) | PatternKind::Gap(name, _) = &mut self.kind {
            change(name);
        }
        self.parts_mut().into_iter().flatten().for_each(|part| part.rewrite_aliases(change));
    }

    /// Each mention of an alias, with the `!`, `^` or operator that negates it or makes a list of it.
    fn mentions<'a>(&'a self, around: Option<Cardinality>, found: &mut Vec<(&'a str, Option<Cardinality>)>) {
        let under =
            |inner: Option<Cardinality>| around.filter(|outer| *outer == Cardinality::Absent).or(inner).or(around);
        match &self.kind {
            PatternKind::Plain(name) => found.push((&name.text, around)),
            PatternKind::Gap(name, cardinality) => found.push((&name.text, under(Some(*cardinality)))),
            _ => {}
        }
        for (at, part) in self.parts().iter().enumerate() {
            let inner = match (&self.kind, at) {
                (PatternKind::Composite(Composite::Many(cardinality), _), _) => Some(*cardinality),
                (PatternKind::Composite(Composite::Not | Composite::Per(_), _), 1) => Some(Cardinality::Absent),
                (PatternKind::Composite(Composite::Bet, _), 1) | (PatternKind::Composite(Composite::Cou(_), _), 0) => {
                    Some(Cardinality::AtLeastOne)
                }
                _ => None,
            };
            part.mentions(under(inner), found);
        }
    }

    fn aliases_where(&self, test: impl Fn(Cardinality) -> bool) -> BTreeSet<String> {
        let mut found = Vec::new();
        self.mentions(None, &mut found);
        found.into_iter().filter(|mention| mention.1.is_some_and(&test)).map(|mention| mention.0.to_owned()).collect()
    }

    /// The aliases that are negated, or in a pattern that is.
    pub fn negated(&self) -> BTreeSet<String> {
        self.aliases_where(|cardinality| cardinality == Cardinality::Absent)
    }

    /// The aliases that are lists, or in a pattern that is listed.
    pub fn listed(&self) -> BTreeSet<String> {
        self.aliases_where(|cardinality| cardinality != Cardinality::Absent)
    }

    /// A text that is the same for two patterns only if they are.
    pub fn canonical(&self) -> String {
        let parts = self.parts().iter().map(Pattern::canonical).join(",");
        match &self.kind {
            PatternKind::Plain(name) => name.text.clone(),
            PatternKind::Gap(name, cardinality) => format!("{}^{cardinality:?}", name.text),
            PatternKind::Sequence(_) => format!(";({parts})"),
            PatternKind::All(_) => format!("And({parts})"),
            PatternKind::Either(_) => format!("Or({parts})"),
            PatternKind::Composite(operator, _) => format!("{operator:?}({parts})"),
        }
    }
}

impl Expr {
    pub fn as_path(&self) -> Option<&[Name]> {
        if let ExprKind::Path(path) = &self.kind { Some(path) } else { None }
    }

    pub fn arguments(&self) -> &[Expr] {
        if let ExprKind::Apply(_, arguments) = &self.kind { arguments } else { &[] }
    }

    pub fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.arguments().iter().any(|argument| argument.any(test))
    }

    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Expr)) {
        visitor(self);
        self.arguments().iter().for_each(|argument| argument.visit(visitor));
    }

    pub fn rewrite_paths(&mut self, change: &mut impl FnMut(&mut Vec<Name>)) {
        match &mut self.kind {
            ExprKind::Path(path) => change(path),
            ExprKind::Apply(_, arguments) => arguments.iter_mut().for_each(|inner| inner.rewrite_paths(change)),
            _ => {}
        }
    }

    /// This condition with only the tests that `is_kept` takes left in its `AND`s, `OR`s and `NOT`s.
    pub fn pruned(&self, is_kept: &impl Fn(&Expr) -> bool) -> Option<Expr> {
        match &self.kind {
            ExprKind::Apply(operator @ (Operator::And | Operator::Or | Operator::Not), parts) => {
                let mut kept: Vec<Expr> = parts.iter().filter_map(|part| part.pruned(is_kept)).collect();
                if kept.len() == parts.len() || kept.len() > 1 {
                    Some(Expr::apply(operator.clone(), kept, self.span))
                } else {
                    kept.pop()
                }
            }
            _ => is_kept(self).then(|| self.clone()),
        }
    }

    /// A text that is the same for two expressions only if they mean the same. That of a path is its dotted form.
    pub fn canonical(&self) -> String {
        let mut arguments = self.arguments().iter().map(Expr::canonical);
        match &self.kind {
            ExprKind::Literal(value) => format!("{value:?}"),
            ExprKind::Path(path) => dotted(path),
            ExprKind::Star => "*".into(),
            ExprKind::Apply(Operator::Call(name) | Operator::JavaCall(name), _) => {
                format!("{}({})", name.text, arguments.join(", "))
            }
            ExprKind::Apply(Operator::Compare(Comparison::Equal), _) => format!("({})", arguments.sorted().join(" = ")),
            ExprKind::Apply(operator, _) => format!("{operator:?}[{}]", arguments.join(", ")),
        }
    }
}
