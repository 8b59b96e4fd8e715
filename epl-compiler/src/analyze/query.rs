//! Checks one query, and gives each of its branches its share of the clauses.

use super::bind::{Binder, Operand, Scope};
use super::branches::Expander;
use super::catalog::{Catalog, Wires};
use super::{Context, Shape};
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{self, Expr, Function};
use crate::limits;
use crate::plan::{self, AggregateFunction, AliasId, AliasSet, Cardinality, Field, Moment, ROW_FIELDS, StreamId};
use crate::scalar::Comparison;
use crate::syntax::ast::{self, Clock, ExprKind, Name, Operator, Ties};
use crate::time::{self, Micros};
use crate::value::Type;

pub(crate) struct Query {
    pub name: Name,
    /// See [`plan::Query::definition`].
    pub definition: u128,
    pub source: usize,
    /// The name and stream of each alias.
    pub aliases: Vec<(String, StreamId)>,
    /// The aliases that composite operators have added.
    pub added: AliasSet,
    /// Those of them that stand for a `Tim`.
    pub times: AliasSet,
    /// If it is a part of other queries, its pattern.
    pub part: Option<String>,
    pub branches: Vec<Branch>,
    pub columns: Vec<Field>,
    /// The types of the `THROTTLE` key, which follows the columns in each branch's `select`.
    pub throttle_key: Vec<Type>,
    pub throttle: Option<Micros>,
    pub deadline: Option<Micros>,
    pub figure: Option<plan::Figure>,
    pub within: Option<Micros>,
    pub batchmode: Option<Span>,
    pub ties: Ties,
    /// Whether a row's start can differ from its end, in time or, where that matters, in event order.
    pub has_length: bool,
    /// Each `INTO`, and whether it drops repeated rows.
    pub inserts: Vec<(plan::Insert, bool)>,
    /// Set for an Esper statement, which has no branches.
    pub esper: Option<Box<super::EsperQuery>>,
}

pub(crate) struct Branch {
    pub shape: Shape,
    /// For each key of `PARTITION BY`, its value for each alias of the branch.
    pub partition: Vec<Vec<(AliasId, Expr)>>,
    /// The pieces of `WHERE` that must be true of the match, in order.
    pub conditions: Vec<Expr>,
    /// The pieces that say which events of a `!` or `^` alias qualify.
    pub qualifiers: Vec<(AliasId, Expr)>,
    pub group_by: Option<(AliasId, Vec<Expr>)>,
    /// What `ExprKind::Aggregate` refers to.
    pub aggregates: Vec<AggregateCall>,
    pub select: Vec<Expr>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct AggregateCall {
    pub alias: AliasId,
    pub function: AggregateFunction,
    pub arguments: Vec<Expr>,
    pub ty: Type,
}

pub(super) fn bind(
    syntax: &ast::Query,
    wires: &Wires,
    context: Context<'_>,
    catalog: &mut Catalog,
    problems: &mut Vec<Diagnostic>,
) -> Query {
    let aliases = |test: &dyn Fn(AliasId) -> bool| {
        (0..syntax.from.len().min(AliasSet::CAPACITY)).filter(|&id| test(id)).collect()
    };
    let intervals = aliases(&|alias| catalog.streams[wires.reads[alias]].intervals);
    let shapes = shapes(syntax, Expander { intervals, ..context.expander(&syntax.from) }, problems);
    let with_gap = |test: fn(Cardinality) -> bool| -> AliasSet {
        shapes.iter().flat_map(|shape| &shape.gaps).filter(|gap| test(gap.cardinality)).map(|gap| gap.alias).collect()
    };
    let negated = with_gap(|cardinality| cardinality == Cardinality::Absent);
    let pattern_has_kleene = !with_gap(|cardinality| cardinality != Cardinality::Absent).is_empty();

    let (mut names, mut branches) = (Vec::new(), Vec::new());
    for shape in &shapes {
        let mut scope = Scope::default();
        scope.pattern_has_kleene = pattern_has_kleene;
        let mut binder =
            Binder { context, catalog, problems, aliases: &syntax.from, streams: &wires.reads, shape, scope };
        let partition: Vec<_> = syntax.partition_by.iter().map(|key| binder.partition_key(key)).collect();
        let group_by = binder.group_by(&syntax.group_by);
        let (conditions, qualifiers) = binder.conditions(syntax);
        let mut select: Vec<Expr>;
        (names, select) =
            binder.select(syntax, negated, shapes.iter().all(|shape| shape.plain.contains(&0))).into_iter().unzip();
        if context.options.lineage {
            binder.reserve_lineage(&names, syntax.span);
            names.push(plan::LINEAGE.into());
            select.push(binder.branch_lineage());
        }
        match &syntax.throttle {
            Some(throttle) if throttle.by.is_empty() => select.extend(partition.iter().map(|key| key[0].1.clone())),
            Some(throttle) => {
                let key: Vec<_> = throttle.by.iter().map(|key| binder.throttle_key(key, &names, &select)).collect();
                select.extend(key);
            }
            None => {}
        }
        let aggregates = binder.scope.aggregates;
        branches.push(Branch { shape: shape.clone(), partition, conditions, qualifiers, group_by, aggregates, select });
    }
    if shapes.is_empty() {
        // The pattern is faulty. Readers of the query are still checked against its column names.
        names = syntax.column_names(context.sources);
    }

    let width = branches.first().map_or(names.len(), |branch| branch.select.len());
    let type_of = |column: usize| branches.iter().fold(Type::Null, |ty, branch| ty.union(branch.select[column].ty));
    let mut types: Vec<Type> = (0..width).map(type_of).collect();
    for branch in &mut branches {
        branch.select = branch.select.drain(..).zip(&types).map(|(expr, ty)| expr.cast(*ty)).collect();
    }
    let is_point =
        |shape: &Shape| shape.aliases().only().is_some_and(|alias| !catalog.streams[wires.reads[alias]].intervals);
    Query {
        has_length: !shapes.iter().all(is_point) || (context.uses_event_order && !wires.writes.is_empty()),
        name: wires.name.clone(),
        definition: 0,
        source: 0,
        aliases: syntax.from.iter().map(|alias| alias.name.text.clone()).zip(wires.reads.iter().copied()).collect(),
        added: aliases(&|alias| !syntax.from[alias].is_declared()),
        times: aliases(&|alias| matches!(syntax.from[alias].clock, Some(Clock::Time(_)))),
        part: syntax.part.as_ref().map(|part| part.text.clone()),
        branches,
        throttle_key: types.split_off(names.len()),
        columns: (names.into_iter().zip(types))
            .map(|(name, ty)| Field {
                is_lineage: context.options.lineage && name == plan::LINEAGE,
                ..Field::new(name, ty)
            })
            .collect(),
        throttle: syntax.throttle.as_ref().map(|throttle| throttle.period),
        within: syntax.within.map(|within| within.0),
        batchmode: syntax.batchmode,
        deadline: syntax.deadline,
        figure: None,
        ties: syntax.ties,
        inserts: Vec::new(),
        esper: None,
    }
}

/// What is wrong with the aliases that `FROM` declares.
pub(super) fn alias_problems(aliases: &[ast::Alias]) -> Vec<Diagnostic> {
    if let Some(extra) = aliases.iter().filter(|alias| alias.is_declared()).nth(limits::ALIASES) {
        return vec![Diagnostic::past(
            None,
            extra.name.span,
            format!("a query has at most {} aliases", limits::ALIASES),
        )];
    }
    let duplicate = |(index, ast::Alias { name, .. }): (usize, &ast::Alias)| {
        let first = aliases[..index].iter().find(|first| first.name.text == name.text)?;
        Some(Diagnostic::duplicate("alias", &name.text, name.span, first.name.span))
    };
    aliases.iter().enumerate().filter_map(duplicate).collect()
}

/// The pattern's branches, or none if `FROM` or `PATTERN` is faulty.
fn shapes(syntax: &ast::Query, expander: Expander<'_>, problems: &mut Vec<Diagnostic>) -> Vec<Shape> {
    problems.extend(alias_problems(&syntax.from));
    if syntax.from.iter().filter(|alias| alias.is_declared()).count() > limits::ALIASES {
        return Vec::new();
    }
    let shapes = expander.expand(&syntax.pattern).unwrap_or_else(|problem| {
        problems.push(*problem);
        Vec::new()
    });
    let within = syntax.within.map_or(0, |within| within.0);
    let lacks_event = |shape: &Shape| shape.plain.iter().all(|&alias| syntax.from[alias].clock.is_some());
    if syntax.within.is_none() && !shapes.iter().all(Shape::is_single) {
        let error = Diagnostic::error(syntax.pattern.span, "this pattern needs a WITHIN");
        problems.push(error.help("say how long a match may last, such as `WITHIN 10 min`, so that events can expire"));
    } else if shapes.iter().any(|shape| shape.reach(within) > time::LIMIT) {
        problems.push(Diagnostic::error(syntax.pattern.span, "this pattern reaches back more than 8,000 years"));
    } else if let Some(key) = syntax.partition_by.first().filter(|_| shapes.iter().any(lacks_event)) {
        problems.push(Diagnostic::error(key.span, "PARTITION BY needs an event in each match, and not just times"));
        return Vec::new();
    }
    for (id, ast::Alias { name, .. }) in syntax.from.iter().enumerate().filter(|_| !shapes.is_empty()) {
        if !shapes.iter().any(|shape| shape.aliases().contains(id)) && syntax.from[id].is_declared() {
            let warning = Diagnostic::warning(name.span, format!("`{}` is not in the pattern", name.text));
            problems.push(warning.help("its fields are null, and conditions on it are left out"));
        }
    }
    shapes
}

impl Binder<'_> {
    /// The value of `key` for each alias that has one, the plain ones first.
    fn partition_key(&mut self, key: &Name) -> Vec<(AliasId, Expr)> {
        let (path, declared) = (key.partition_path(self.aliases), self.aliases);
        let aliases = self.shape.plain.iter().copied().chain(self.shape.gap_set().iter());
        let aliases: Vec<AliasId> = aliases.filter(|&alias| declared[alias].clock.is_none()).collect();
        let values: Vec<Expr> = aliases.iter().map(|&alias| self.event_field(alias, &path, key.span)).collect();
        for other in &values[1..] {
            let [first, other] = [&values[0], other].map(|value| Operand::new(value.clone(), key.span));
            self.compare(Comparison::Equal, first, other);
        }
        aliases.into_iter().zip(values).collect()
    }

    fn group_by(&mut self, keys: &[ast::Expr]) -> Option<(AliasId, Vec<Expr>)> {
        let mut bound = Vec::new();
        for key in keys {
            let lists = self.named(key).anywhere.intersection(self.shape.gap_set());
            let alias = lists.iter().next();
            self.scope.each = alias;
            let expr = self.bind(key);
            self.scope.each = None;
            let Some(alias) = alias else { continue };
            if lists.len() > 1 || *self.scope.grouped.get_or_insert(alias) != alias {
                self.report(Diagnostic::error(key.span, "GROUP BY can split only one list"));
            } else if !self.kleene_aliases().contains(alias) {
                self.report(Diagnostic::error(key.span, "a negated alias has no events to group"));
            } else if expr.is_stateful() {
                self.report(Diagnostic::error(key.span, "GROUP BY cannot use state"));
            }
            bound.push(expr);
        }
        Some((self.scope.grouped?, bound))
    }

    /// The conditions that say which times a `Per` or a `Tim` stands for.
    fn clock_conditions(&self) -> impl Iterator<Item = (AliasId, Expr)> {
        let call = |function, alias, ty| {
            Expr::call(function, vec![Expr { kind: expr::ExprKind::Time(Moment::end(alias)), ty: Type::Int }], ty)
        };
        let in_step = self.shape.periods.iter().map(move |&(from, moment, period)| {
            let [a, b] = [from, moment].map(|alias| call(Function::Phase(period), alias, Type::Int));
            (moment, Expr::compare(Comparison::Equal, a, b))
        });
        in_step.chain(self.shape.aliases().iter().filter_map(move |alias| match &self.aliases[alias].clock {
            Some(Clock::Time(Some(cron))) => {
                Some((alias, call(Function::Cron(cron.clone().into()), alias, Type::Boolean)))
            }
            _ => None,
        }))
    }

    /// Cuts `WHERE` at its `AND`s, into conditions on the match and qualifiers of `!` and `^` aliases.
    fn conditions(&mut self, query: &ast::Query) -> (Vec<Expr>, Vec<(AliasId, Expr)>) {
        let (mut conditions, mut qualifiers) = (Vec::new(), Vec::new());
        for (alias, expr) in self.clock_conditions() {
            if self.shape.gap(alias).is_some() { qualifiers.push((alias, expr)) } else { conditions.push(expr) }
        }
        // A branch leaves out the tests on aliases that it lacks.
        let pruned = |test: &ast::Expr| test.pruned(&|test| self.named(test).anywhere.is_subset(self.shape.aliases()));
        let copies = query.copied_conditions.iter().filter_map(|(name, test)| {
            let (alias, test) = (self.aliases.iter().position(|alias| alias.name.text == *name)?, pruned(test)?);
            let named = self.named(&test).anywhere;
            (named.contains(alias) && named.minus(AliasSet::of(alias)).is_subset(self.shape.plain_set()))
                .then_some(test)
        });
        // The copies say what a match is, so they are tested before anything that changes state.
        let mut pieces: Vec<ast::Expr> = copies.chain(query.condition.as_ref().and_then(pruned)).collect();
        pieces.reverse();
        while let Some(piece) = pieces.pop() {
            if let ExprKind::Apply(Operator::And, parts) = piece.kind {
                pieces.extend(parts.into_iter().rev());
                continue;
            }
            let named = self.named(&piece);
            let gaps = named.outside_aggregates.intersection(self.shape.gap_set());
            if gaps.len() > 1 || (gaps.len() == 1 && named.has_aggregate) {
                let other = if gaps.len() > 1 { "another `!` or `^` alias" } else { "an aggregate" };
                let name = gaps.iter().next().map_or("", |alias| &self.aliases[alias].name.text);
                let message = format!("a condition that picks the events of `{name}` cannot also name {other}");
                self.report(
                    Diagnostic::error(piece.span, message).help("write it as separate conditions, joined by AND"),
                );
                continue;
            }
            self.scope.each = gaps.only();
            let expr = self.bind_condition(&piece);
            match self.scope.each.take() {
                Some(_) if expr.writes_state() => {
                    self.report(Diagnostic::error(piece.span, "a condition on a `!` or `^` alias cannot change state"));
                }
                Some(alias) => qualifiers.push((alias, expr)),
                None => conditions.push(expr),
            }
        }
        (conditions, qualifiers)
    }

    /// `is_first_plain` says whether every branch has one event for the first alias.
    fn select(&mut self, query: &ast::Query, negated: AliasSet, is_first_plain: bool) -> Vec<(String, Expr)> {
        let Some(items) = &query.select else {
            let declared = self.aliases.iter().filter(|alias| alias.is_declared()).count();
            if declared == 1 && is_first_plain {
                return self.catalog.read_all(self.streams[0], 0, query.span, self.context.options);
            }
            let shown = (0..declared).filter(|&alias| !negated.contains(alias));
            return shown.map(|id| (self.aliases[id].name.text.clone(), self.read(id, &[], query.span))).collect();
        };
        let mut columns: Vec<(String, Expr)> = Vec::new();
        let span_of = |(expr, name): &(ast::Expr, Option<Name>)| name.as_ref().map_or(expr.span, |name| name.span);
        for (item, name) in items.iter().zip(query.column_names(self.context.sources)) {
            if let Some(first) = columns.iter().position(|column| column.0 == name) {
                self.report(Diagnostic::duplicate("column", &name, span_of(item), span_of(&items[first])));
            } else if ROW_FIELDS.contains(&name.as_str()) || name == plan::EVERY_FIELD {
                self.report(Diagnostic::error(
                    span_of(item),
                    format!("every row has `{name}` already: choose another name"),
                ));
            }
            columns.push((name, self.bind(&item.0)));
        }
        columns
    }

    /// A key of `THROTTLE` is one of the row's columns, or else a field of an alias.
    fn throttle_key(&mut self, key: &Name, names: &[String], select: &[Expr]) -> Expr {
        let expr = match names.iter().position(|name| *name == key.text) {
            Some(column) => select[column].clone(),
            None => {
                let path = key.text.split('.').map(|text| Name { text: text.into(), span: key.span }).collect();
                self.bind(&ast::Expr::leaf(ExprKind::Path(path), key.span))
            }
        };
        if expr.is_stateful() {
            self.report(Diagnostic::error(key.span, "a THROTTLE key cannot use state"))
        } else {
            expr
        }
    }
}
