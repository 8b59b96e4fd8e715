//! Binds look-ups in reference tables: `limits[p.account].ceiling`.
//!
//! The parser reads one as indexing. It is a look-up if what is indexed is the name of a table.

use super::bind::{Binder, Operand};
use super::catalog::{Catalog, Heading, Wires};
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Expr, Function};
use crate::plan::StreamId;
use crate::scalar::Comparison;
use crate::syntax::ast::{self, ExprKind, Operator};

impl Binder<'_> {
    /// The look-up that `syntax` is, if it is one.
    pub fn lookup(&mut self, syntax: &ast::Expr) -> Option<Expr> {
        let (mut subject, mut indexes) = (syntax, Vec::new());
        while let ExprKind::Apply(Operator::Call(name), arguments) = &subject.kind
            && let ("element_at", [inner, index]) = (name.text.as_str(), &arguments[..])
        {
            indexes.insert(0, index);
            subject = inner;
        }
        let ExprKind::Path(path) = &subject.kind else { return None };
        let table = self.catalog.streams.iter().position(|stream| stream.is_table() && stream.name == path[0].text)?;
        let key = self.catalog.streams[table].table_key();
        let is_alias = self.aliases.iter().any(|alias| alias.name.text == path[0].text);
        if is_alias || path.len() > 1 || indexes.is_empty() || indexes.len() > key.len() + 1 {
            return None;
        }
        let field = indexes.get(key.len()).and_then(|index| match &index.kind {
            ExprKind::Literal(name) => Some((name.as_text()?, index.span)),
            _ => None,
        });
        Some(match field {
            _ if self.streams.is_empty() => {
                self.report(Diagnostic::error(syntax.span, "a table can be looked up only in a SODSQL query itself"))
            }
            Some(field) => self.bind_lookup(table, key.into_iter().zip(indexes).collect(), field),
            None => {
                let stream = &self.catalog.streams[table];
                let key: String = key.iter().map(|&column| format!("[{}]", stream.fields[column].name)).collect();
                let error = Diagnostic::error(syntax.span, "a look-up needs the table's whole key, and then a field");
                self.report(error.help(format!("write {}{key}.field", stream.name)))
            }
        })
    }

    /// `key` has each key column of the table, with what it must equal.
    fn bind_lookup(&mut self, table: StreamId, key: Vec<(usize, &ast::Expr)>, (field, at): (&str, Span)) -> Expr {
        let Some(column) = self.catalog.streams[table].fields.iter().position(|known| known.name == field) else {
            let stream = &self.catalog.streams[table];
            let error = Diagnostic::error(at, format!("table `{}` has no field `{field}`", stream.name));
            let error = error.suggest(field, stream.fields.iter().map(|known| known.name.as_str()));
            return self.report(error);
        };
        let mut values = Vec::new();
        for &(key_column, syntax) in &key {
            let (value, ty) = (self.operand(syntax), self.catalog.streams[table].fields[key_column].ty);
            let stand_in = Expr { kind: crate::expr::ExprKind::Local(0), ty };
            let declared = Operand::new(stand_in, self.catalog.details[table].field_spans[key_column]);
            self.compare(Comparison::Equal, value.clone(), declared);
            values.push(value.expr);
        }
        // The key is of another branch's alias, or has been reported as faulty.
        if values.iter().any(|value| value.as_literal().is_some_and(|constant| constant.is_null())) {
            return Expr::NULL;
        }
        let ty = self.catalog.streams[table].fields[column].ty;
        let lookup = Expr::call(Function::Lookup(table, column), values, ty);
        let is_event = |alias: usize| self.catalog.streams[self.streams[alias]].ticks.is_none();
        if lookup.aliases().only().is_some_and(is_event) && lookup.aggregates().is_empty() && !lookup.is_stateful() {
            return lookup;
        }
        let error = Diagnostic::error(key[0].1.span, "the key of a look-up must come from the fields of one event");
        self.report(error.help("the table is read as of that event's time"))
    }
}

/// Reports the queries that read or write a table as if it were a stream.
pub(super) fn check_wiring(queries: &[Heading], wiring: &[Wires], catalog: &Catalog, problems: &mut Vec<Diagnostic>) {
    for (query, wires) in queries.iter().zip(wiring) {
        let read = wires.reads.iter().zip(&query.reads);
        let written = wires.writes.iter().map(|(stream, into)| (stream, &into.stream));
        for (_, name) in read.chain(written).filter(|(stream, _)| catalog.streams[**stream].is_table()) {
            let error = Diagnostic::error(name.span, format!("`{}` is a table, not a stream", name.text));
            problems.push(error.help(format!("look a row up with {}[key].field", name.text)));
        }
    }
}
