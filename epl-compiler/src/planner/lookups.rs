//! Turns each look-up in a reference table into a field of the event, which a node fills before the query.

use super::{Planner, every_column};
use crate::analyze::Query;
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{Enrich, Feed, Field, Kernel, Route, StreamId};

/// A stream with more fields: those of the row that `key` finds in `table`.
#[derive(PartialEq)]
pub(super) struct Enrichment {
    stream: StreamId,
    table: StreamId,
    key: Vec<Expr>,
    columns: Vec<usize>,
}

fn expressions(query: &mut Query) -> impl Iterator<Item = &mut Expr> {
    query.branches.iter_mut().flat_map(|branch| {
        (branch.partition.iter_mut().flatten().map(|term| &mut term.1))
            .chain(&mut branch.conditions)
            .chain(branch.qualifiers.iter_mut().map(|qualifier| &mut qualifier.1))
            .chain(branch.group_by.iter_mut().flat_map(|group_by| &mut group_by.1))
            .chain(branch.aggregates.iter_mut().flat_map(|call| &mut call.arguments))
            .chain(&mut branch.select)
    })
}

/// Calls `action` on each look-up that has no other in its key, with its enrichment of one column.
fn for_each_innermost(expr: &mut Expr, streams: &[StreamId], action: &mut impl FnMut(&mut Expr, Enrichment)) {
    let has_lookup = |expr: &Expr| expr.any(&mut |inner| matches!(inner.kind, ExprKind::Call(Function::Lookup(..), _)));
    match &mut expr.kind {
        ExprKind::Call(Function::Lookup(table, column), key) if !key.iter().any(has_lookup) => {
            let (table, columns, key) = (*table, vec![*column], key.iter().map(Expr::of_one_event).collect());
            let stream = streams[alias_of(expr)];
            action(expr, Enrichment { stream, table, key, columns });
        }
        ExprKind::Call(_, arguments) => {
            arguments.iter_mut().for_each(|inner| for_each_innermost(inner, streams, action))
        }
        _ => {}
    }
}

fn alias_of(lookup: &Expr) -> usize {
    lookup.aliases().only().expect("the key of a look-up reads one event")
}

impl Enrichment {
    fn finds_same_row(&self, other: &Self) -> bool {
        (self.stream, self.table, &self.key) == (other.stream, other.table, &other.key)
    }
}

impl Planner {
    /// Leaves `query` with no look-ups, reading enriched streams.
    pub(super) fn enrich(&mut self, query: &mut Query) {
        loop {
            let streams: Vec<StreamId> = query.aliases.iter().map(|alias| alias.1).collect();
            let mut next: Option<Enrichment> = None;
            let mut gather = |_: &mut Expr, found: Enrichment| match &mut next {
                None => next = Some(found),
                Some(next) if next.finds_same_row(&found) && !next.columns.contains(&found.columns[0]) => {
                    next.columns.extend(found.columns);
                }
                Some(_) => {}
            };
            expressions(query).for_each(|expr| for_each_innermost(expr, &streams, &mut gather));
            let Some(next) = next else { return };

            let width = self.plan.streams[next.stream].fields.len();
            let mut replace = |expr: &mut Expr, found: Enrichment| {
                let at = next.columns.iter().position(|&column| column == found.columns[0]);
                if let Some(at) = at.filter(|_| next.finds_same_row(&found)) {
                    *expr = Expr::field(alias_of(expr), width + at, expr.ty);
                }
            };
            expressions(query).for_each(|expr| for_each_innermost(expr, &streams, &mut replace));
            // All the aliases of the stream move, so that one event still cannot fill two of them.
            let (plain, enriched) = (next.stream, self.enriched(next));
            query.aliases.iter_mut().filter(|alias| alias.1 == plain).for_each(|alias| alias.1 = enriched);
        }
    }

    /// The stream that has the events of `enrichment`. Queries that need the same one share it.
    fn enriched(&mut self, enrichment: Enrichment) -> StreamId {
        if let Some(known) = self.enrichments.iter().find(|known| known.0 == enrichment) {
            return known.1;
        }
        let [events, table] = [enrichment.stream, enrichment.table].map(|id| self.plan.streams[id].clone());
        let found = enrichment.columns.iter().map(|&column| &table.fields[column]);
        let added = found.map(|field| Field::new(format!("{}.{}", table.name, field.name), field.ty));
        let fields = events.fields.iter().cloned().chain(added).collect();
        let enriched = self.add_stream(format!("{} (with {})", events.name, table.name), fields, events.intervals);
        self.plan.streams[enriched].is_written = events.is_written;

        let feed = |stream, mut columns: Vec<Expr>, key: Vec<Expr>| {
            let route = Route::Key((columns.len()..columns.len() + key.len()).collect());
            columns.extend(key);
            Feed { stream, filter: Vec::new(), columns, route, node: 0 }
        };
        let (own, of_table) = (every_column(&events.fields), every_column(&table.fields));
        let picked = |columns: &[usize]| columns.iter().map(|&column| of_table[column].clone()).collect();
        let equal_columns = |part: &Expr| own.iter().position(|column| column == part).into_iter().collect();
        let key_columns = enrichment.key.iter().map(equal_columns).collect();
        let feeds = vec![
            feed(enrichment.stream, own, enrichment.key.clone()),
            feed(enrichment.table, picked(&enrichment.columns), picked(&table.table_key())),
        ];
        let types = enrichment.columns.iter().map(|&column| table.fields[column].ty).collect();
        let kernel = Kernel::Enrich(Enrich { key_width: enrichment.key.len(), types });
        self.add_node(&table.name, feeds, kernel, vec![self.copy_to(enriched)], Some(key_columns));
        self.enrichments.push((enrichment, enriched));
        enriched
    }
}
