//! Queries that have a row for each event of one stream.

use super::usage::{Usage, usages};
use crate::analyze::relax::PROBE;
use crate::analyze::relax::terms::{Event, literal};
use crate::syntax::ast::{Alias, Expr, Name, Pattern, PatternKind, Query, Statement};

pub(super) fn of_one_alias(alias: &Alias, select: Vec<Expr>) -> Query {
    let Name { span, .. } = alias.name;
    let named = |(at, expr)| (expr, Some(Name { text: format!("#{at}"), span }));
    Query {
        name: Some(Name { text: PROBE.into(), span }),
        select: Some([literal(true, span)].into_iter().chain(select).enumerate().map(named).collect()),
        ..Query::new(span, vec![alias.clone()], Pattern { kind: PatternKind::Plain(alias.name.clone()), span })
    }
}

pub(in crate::analyze::relax) fn of_stream(stream: &Name) -> Query {
    of_one_alias(&Alias::new(stream.clone(), stream.clone()), Vec::new())
}

/// For each alias of a statement, a query that selects its lineage, and the fields that a plan might leave out.
pub(in crate::analyze::relax) fn readers(statement: &Statement) -> Vec<Query> {
    let query = match statement {
        Statement::Query(query) => query,
        Statement::Esper(statement) => return statement.reads.iter().map(of_stream).collect(),
        _ => return Vec::new(),
    };
    let (mut paths, mut aliases) = (Vec::new(), Vec::new());
    for expr in query.select.iter().flatten().map(|item| &item.0).chain(&query.group_by).chain(&query.condition) {
        expr.visit(&mut |inner| paths.extend(inner.as_path().map(|path| (&path[0].text, inner))));
    }
    usages(&query.pattern, Usage::Plain, &mut aliases);
    let reader = |alias: &Alias| {
        let event = Event { name: alias.name.clone(), nth: None, has_lineage: false };
        let keys = query.partition_by.iter().map(|key| event.field(&key.partition_path(&query.from)));
        let own = paths.iter().filter(|path| *path.0 == alias.name.text).map(|path| path.1.clone());
        of_one_alias(alias, own.chain(keys).collect())
    };
    let is_used = |alias: &&Alias| query.from.len() > 1 && aliases.iter().any(|used| used.0.text == alias.name.text);
    query.from.iter().filter(is_used).map(reader).collect()
}
