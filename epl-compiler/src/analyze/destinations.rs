//! `INTO`: the fields that a query gives a stream, and how a row becomes an event.

use super::Query;
use super::catalog::{Catalog, Wires, read_path};
use crate::diagnostic::Diagnostic;
use crate::expr::{Expr, ExprKind};
use crate::plan::{Delay, EVERY_FIELD, Field, Insert, Ticks};
use crate::syntax::ast;
use crate::time;
use crate::value::{Type, Value};
use crate::{Limit, Limits};

/// The row that `into` sees: the query's columns, those of its `THROTTLE` key and the `SPLIT` number.
/// Columns that do not reach the stream have no name.
fn row(query: &Query, into: &ast::Into) -> Vec<Field> {
    let mut row = query.columns.clone();
    row.extend(query.throttle_key.iter().map(|&ty| Field::new("", ty)));
    if let Some(split) = &into.split {
        row.iter_mut()
            .filter(|field| (split.only && !field.is_lineage) || field.name == split.field.text)
            .for_each(|field| field.name.clear());
        row.push(Field::new(&split.field.text, Type::Int));
    }
    row
}

/// Gives the streams that `query` writes its columns and its kind of events. Returns whether any changed.
pub(super) fn widen(query: &Query, wires: &Wires, catalog: &mut Catalog) -> bool {
    let mut changed = false;
    for (id, into) in &wires.writes {
        let is_sole_writer = catalog.details[*id].writers == 1 && catalog.streams[*id].input.is_none();
        let ticks = delayed_ticks(query, into, catalog).filter(|_| is_sole_writer);
        let stream = &mut catalog.streams[*id];
        let before = (stream.fields.clone(), stream.intervals);
        stream.intervals |= query.has_length && into.delay.is_none();
        stream.ticks = stream.ticks.take().or(ticks);
        let is_declared = stream.input.is_some();
        for column in row(query, into).into_iter().filter(|column| !is_declared && !column.name.is_empty()) {
            match stream.fields.iter_mut().find(|field| field.name == column.name) {
                Some(field) => field.ty = field.ty.union(column.ty),
                None => stream.fields.push(column),
            }
        }
        changed |= before.0 != stream.fields || before.1 != stream.intervals;
    }
    changed
}

/// A query that only delays a timer makes another timer, which each reader can then make for itself.
fn delayed_ticks(query: &Query, into: &ast::Into, catalog: &Catalog) -> Option<Ticks> {
    let ([branch], Some(ast::Delay::Fixed(delay)), None) = (&query.branches[..], &into.delay, &into.split) else {
        return None;
    };
    let ticks = catalog.streams[query.aliases[branch.shape.aliases().only()?].1].ticks.as_ref()?;
    let value = |expr: &Expr| match &expr.kind {
        ExprKind::Field(_, column) => Some(ticks.values[*column].clone()),
        _ => expr.as_literal().cloned(),
    };
    let values: Vec<Value> = branch.select.iter().map(value).collect::<Option<_>>()?;
    // The ticks of a `Tim` count only from the run's first event, and its moments must too.
    let copies_all =
        query.part.is_none() && branch.conditions.is_empty() && branch.partition.is_empty() && query.throttle.is_none();
    (copies_all && ticks.delay + delay <= time::LIMIT).then(|| Ticks { delay: ticks.delay + delay, values, ..*ticks })
}

pub(super) fn inserts(
    query: &Query,
    wires: &Wires,
    (catalog, limits): (&Catalog, &Limits),
    problems: &mut Vec<Diagnostic>,
) -> Vec<(Insert, bool)> {
    let mut inserts = Vec::new();
    for (index, (id, into)) in wires.writes.iter().enumerate() {
        let (stream, row) = (&catalog.streams[*id], row(query, into));
        for column in row.iter().filter(|column| !["", EVERY_FIELD].contains(&column.name.as_str())) {
            let error = |message| Diagnostic::error(into.stream.span, message);
            match stream.fields.iter().find(|field| field.name == column.name) {
                None => problems.push(
                    error(format!("stream `{}` has no field for the column `{}`", stream.name, column.name))
                        .suggest(&column.name, stream.fields.iter().map(|field| field.name.as_str())),
                ),
                Some(field) if !column.ty.fits(field.ty) || (column.ty, field.ty) == (Type::Double, Type::Int) => {
                    let message =
                        format!("`{}` is {} in the query but {} in the stream", field.name, column.ty, field.ty);
                    problems.push(error(message).help("convert it with cast(... AS type)"));
                }
                Some(_) => {}
            }
        }
        let most = limits.get(Limit::Split) as u64;
        if let Some(split) = into.split.as_ref().filter(|split| !(1..=most).contains(&split.count.0)) {
            let limit = Some(Limit::Split).filter(|_| split.count.0 > 0);
            let error = Diagnostic::past(limit, split.count.1, format!("SPLIT makes 1 to {most} events"));
            problems.push(error.with_query(|_| Some(&query.name.text)));
        }
        let delay = into.delay.as_ref().map(|delay| match delay {
            ast::Delay::Fixed(delay) => Delay::Fixed(*delay),
            ast::Delay::Periods(period) => Delay::Periods(*period),
            ast::Delay::Column(name) => Delay::Millis(delay_column(query, name).unwrap_or_else(|problem| {
                problems.push(*problem);
                Expr::NULL
            })),
        });
        let value = |field: &Field| read_path(&row, 0, &[&field.name]).unwrap_or(Expr::NULL).cast(field.ty);
        let insert = Insert {
            stream: *id,
            columns: stream.fields.iter().map(value).collect(),
            delay,
            split: into.split.as_ref().map(|split| split.count.0),
            ordinal: (wires.writes.len() > 1).then_some(index as u64),
        };
        if stream.ticks.is_none() {
            inserts.push((insert, into.exactly_once));
        }
    }
    inserts
}

fn delay_column(query: &Query, name: &ast::Name) -> Result<Expr, Box<Diagnostic>> {
    match read_path(&query.columns, 0, &[&name.text]) {
        Some(column) if column.ty.fits(Type::Double) => Ok(column),
        Some(column) => Err(Diagnostic::error(name.span, "a delay is a number of milliseconds")
            .label(format!("this is {}", column.ty.describe()))
            .into()),
        None => Err(Diagnostic::error(name.span, format!("the query has no column `{}`", name.text))
            .suggest(&name.text, query.columns.iter().map(|column| column.name.as_str()))
            .into()),
    }
}
