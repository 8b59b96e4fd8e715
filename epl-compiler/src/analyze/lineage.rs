//! Lineage: with the option set, every row has a column that names the input rows behind it.
//!
//! Each input gets one more field, which its reader fills. Each query gets one more column, which joins that field of
//! all its events. `INTO` carries the column like any other, so a cascade's rows name the original input.

use super::bind::Binder;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::Expr;
use crate::plan::{self, AggregateFunction, AliasId, Cardinality, Field, LINEAGE, StreamId};
use crate::value::{Type, Value};

/// Gives `stream` the field if it is an input, and says whether it did.
pub(super) fn add_field(stream: &mut plan::Stream) -> bool {
    stream.fields.extend(stream.input.is_some().then(field));
    stream.input.is_some()
}

pub(super) fn field() -> Field {
    Field { is_lineage: true, ..Field::new(LINEAGE, Type::List) }
}

/// The column, from the lineage of each of a row's events or lists of events.
pub(super) fn join(parts: Vec<Expr>) -> Expr {
    if parts.is_empty() { Expr::literal(Vec::<Value>::new()) } else { Expr::builtin("flatten", parts, Type::List) }
}

impl Binder<'_> {
    /// The lineage of the event of `stream` that is bound to `alias`. Ticks have none.
    pub fn lineage_of(&self, stream: StreamId, alias: AliasId) -> Option<Expr> {
        let stream = &self.catalog.streams[stream];
        let column = stream.fields.iter().position(|field| field.is_lineage).filter(|_| stream.ticks.is_none())?;
        Some(Expr::field(alias, column, stream.fields[column].ty))
    }

    /// The column of one branch of a SODSQL query, with its aliases in the order of `FROM`.
    pub fn branch_lineage(&mut self) -> Expr {
        let mut parts = Vec::new();
        let aliases = self.aliases;
        for alias in self.shape.aliases().iter().filter(|&id| aliases[id].is_declared() || aliases[id].is_carrier()) {
            let Some(own) = self.lineage_of(self.streams[alias], alias) else { continue };
            match self.shape.gap(alias).map(|gap| gap.cardinality) {
                None => parts.push(own),
                Some(Cardinality::Absent) => {}
                Some(_) => parts.push(self.aggregate_slot(alias, AggregateFunction::List, vec![own], Type::List)),
            }
        }
        join(parts)
    }

    /// Reports a column of the program's own that has the name of this one.
    pub fn reserve_lineage(&mut self, names: &[String], span: Span) {
        if names.iter().any(|name| name == LINEAGE) {
            self.report(Diagnostic::error(span, format!("with lineage, every row has `{LINEAGE}` already")));
        }
    }
}
