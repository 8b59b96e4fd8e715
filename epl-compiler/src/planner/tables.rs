//! Collects the tables of one join. Aliases that read a stream through the same filter and route share one.

use crate::expr::{Expr, ExprKind};
use crate::plan::{AliasId, Feed, Route, StreamId, Table};

/// What tells one table from another.
#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    pub stream: StreamId,
    pub filter: Vec<Expr>,
    pub route: Route,
    /// The values behind a `Route::Key`.
    pub route_key: Vec<Expr>,
    /// For a table of panes, the branch and alias whose aggregates it holds.
    pub panes_of: Option<(usize, AliasId)>,
}

#[derive(Default)]
pub(super) struct Tables {
    identities: Vec<Identity>,
    columns: Vec<Vec<Expr>>,
    pub tables: Vec<Table>,
}

/// The position of `item`, which is added if it is new.
pub(crate) fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

impl Tables {
    pub fn table(&mut self, identity: Identity) -> usize {
        let table = intern(&mut self.identities, identity);
        self.columns.resize_with(self.identities.len(), Vec::new);
        self.tables.resize_with(self.identities.len(), Table::default);
        table
    }

    /// The column of `table` that holds `value`, an expression over one event of its stream.
    pub fn column(&mut self, table: usize, value: &Expr) -> usize {
        intern(&mut self.columns[table], value.of_one_event())
    }

    pub fn columns<'a>(&mut self, table: usize, values: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
        values.into_iter().map(|value| self.column(table, value)).collect()
    }

    /// The index of `table` on these values, if it has one.
    pub fn find_index(&self, table: usize, values: &[&Expr]) -> Option<usize> {
        let holds = |(column, value): (&usize, &&Expr)| self.columns[table][*column] == value.of_one_event();
        self.tables[table].indexes.iter().position(|key| key.len() == values.len() && key.iter().zip(values).all(holds))
    }

    /// `expr` with each field of a stream replaced by the column of its alias's table.
    pub fn localize(&mut self, expr: &Expr, tables: &[Option<usize>]) -> Expr {
        let mut local = expr.clone();
        local.rewrite(&mut |leaf| {
            if let ExprKind::Field(alias, _) = leaf.kind
                && let Some(table) = tables[alias]
            {
                *leaf = Expr::field(alias, self.column(table, leaf), leaf.ty);
            }
        });
        local
    }

    pub fn finish(mut self) -> (Vec<Table>, Vec<Feed>) {
        let identities = std::mem::take(&mut self.identities);
        let feed = |(table, identity): (usize, Identity)| {
            let route = match identity.route {
                Route::Key(_) => Route::Key(self.columns(table, &identity.route_key)),
                route => route,
            };
            let columns = std::mem::take(&mut self.columns[table]);
            Feed { stream: identity.stream, filter: identity.filter, columns, route, node: 0 }
        };
        let feeds = identities.into_iter().enumerate().map(feed).collect();
        (self.tables, feeds)
    }
}
