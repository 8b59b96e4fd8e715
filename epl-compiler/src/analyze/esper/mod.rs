//! Checks one Esper statement. It comes out as a plan of its own, still to be given a node.

mod lineage;
mod membership;
mod names;
mod operators;
mod pattern;
mod recognize;
mod sources;

pub(super) use self::names::Names;
use self::names::{Aggregation, Frame, Visible};
use self::sources::{conjunction, conjuncts};
use super::bind::{Binder, Scope};
use super::catalog::{Catalog, Wires};
use super::{Context, Query, Shape};
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Expr, ExprKind};
use crate::plan::reactor::{self, Every, Key, PatternOperator, REMOVED, Selector, Source, Statement, Tap, Window};
use crate::plan::{Field, ROW_FIELDS};
use crate::syntax::ast::Ties;
use crate::syntax::esper::ast::{self as esper, Item};
use crate::syntax::esper::unsupported;

pub(crate) struct EsperQuery {
    /// Its taps and aliases still name streams and their fields, and it has no destinations yet.
    pub statement: Statement,
    /// Its context, if it has one, and its registers.
    pub scope: reactor::Scope,
    pub printed: Selector,
    /// Which rows each of the query's inserts takes.
    pub inserted: Selector,
    pub span: Span,
}

pub(super) fn bind(
    syntax: &esper::Statement,
    partitioning: Option<&esper::Context>,
    wires: &Wires,
    context: Context<'_>,
    catalog: &mut Catalog,
    problems: &mut Vec<Diagnostic>,
) -> Query {
    let mut scope = Scope::default();
    scope.esper = Some(Names::new());
    let mut binder = Binder { context, catalog, problems, aliases: &[], streams: &[], shape: &Shape::default(), scope };
    let keys = partitioning.map(|partitioning| binder.context_keys(partitioning)).unwrap_or_default();
    let mut columns = binder.select_statement(&syntax.select);
    let Names { plan: mut statement, registers, .. } = binder.scope.esper.take().expect("it was set above");

    let mut uses_state = false;
    statement.for_each_expr(&mut |expr| uses_state |= expr.is_stateful());
    if uses_state {
        problems.push(Diagnostic::error(
            syntax.select.span,
            "`get_state`, `set_state` and stateful functions are for SODSQL queries",
        ));
    }
    let selected = columns.iter().filter(|column| !column.is_lineage).count();
    if let Some(insert) = syntax.insert.as_ref().filter(|insert| ![0, selected].contains(&insert.columns.len())) {
        let message = format!("this names {} columns, but the statement selects {selected}", insert.columns.len());
        problems.push(Diagnostic::error(insert.stream.span, message));
    }
    let names = syntax.insert.iter().flat_map(|insert| &insert.columns);
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(&name.text));
    let esper = EsperQuery {
        statement,
        scope: reactor::Scope { context: partitioning.map(|context| context.name.text.clone()), keys, registers },
        printed: syntax.select.selector,
        inserted: syntax.insert.as_ref().map_or(Selector::New, |insert| insert.selector),
        span: syntax.select.span,
    };
    Query {
        added: Default::default(),
        times: Default::default(),
        part: None,
        deadline: None,
        figure: None,
        name: wires.name.clone(),
        definition: 0,
        source: 0,
        aliases: wires.reads.iter().map(|&stream| (String::new(), stream)).collect(),
        branches: Vec::new(),
        columns,
        throttle_key: Vec::new(),
        throttle: None,
        within: None,
        batchmode: None,
        ties: Ties::Ordered,
        has_length: false,
        inserts: Vec::new(),
        esper: Some(Box::new(esper)),
    }
}

impl Names {
    fn new() -> Self {
        let plan = Statement {
            query: 0,
            scope: 0,
            taps: Vec::new(),
            aliases: Vec::new(),
            computed: Vec::new(),
            views: Vec::new(),
            source: Source::Stream,
            subselects: Vec::new(),
            condition: None,
            group_by: Vec::new(),
            totals: Vec::new(),
            shape: reactor::Shape::PerTuple,
            having: None,
            select: Vec::new(),
            is_distinct: false,
            output: None,
            order_by: Vec::new(),
            limit: None,
            destinations: Vec::new(),
        };
        Self {
            plan,
            frames: vec![Frame::default()],
            context_key: Vec::new(),
            registers: Vec::new(),
            previous: None,
            tags: 0,
        }
    }
}

/// The properties that `exprs` read outside aggregates.
fn properties<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Expr> {
    let mut found = Vec::new();
    let mut note =
        |expr: &Expr| found.extend(matches!(expr.kind, ExprKind::Field(..) | ExprKind::Time(_)).then(|| expr.clone()));
    exprs.into_iter().for_each(|expr| expr.visit(&mut note));
    found
}

impl Binder<'_> {
    fn context_keys(&mut self, context: &esper::Context) -> Vec<Key> {
        let mut keys: Vec<Key> = Vec::new();
        for (values, filtered) in &context.parts {
            let event = Visible::new(&filtered.stream.text, self.new_tag(), self.stream_named(&filtered.stream));
            let (tap, rest) = self.filter(filtered, vec![event.clone()]);
            let values: Vec<Expr> =
                self.within(vec![event.clone()], |binder| values.iter().map(|value| binder.bind(value)).collect());
            let fits = |first: &Key| {
                first.values.len() == values.len() && first.values.iter().zip(&values).all(|(a, b)| a.ty.fits(b.ty))
            };
            let span = filtered.stream.span;
            if !rest.is_empty() || !values.iter().all(|value| self.reads_only(value, event.tag)) {
                self.report(Diagnostic::error(span, "a context's keys and filters read nothing but their own event"));
            } else if keys.iter().any(|key| key.tap.stream == tap.stream) {
                self.report(unsupported(span, "a stream that is listed twice in a context"));
            } else if !keys.first().is_none_or(fits) {
                self.report(Diagnostic::error(
                    span,
                    "each stream of a context needs as many keys as the first, of the same types",
                ));
            } else {
                keys.push(Key { tap, values: values.iter().map(Expr::of_one_event).collect() });
            }
        }
        let part = |part: usize| keys.iter().fold(crate::Type::Null, |ty, key| ty.union(key.values[part].ty));
        let types: Vec<_> = (0..keys.first().map_or(0, |key| key.values.len())).map(part).collect();
        self.names().context_key = types;
        keys
    }

    /// Fills in the statement's plan, and returns its columns.
    fn select_statement(&mut self, select: &esper::Select) -> Vec<Field> {
        let mut source = self.source(select);
        let mut condition = select.condition.as_ref().map(|condition| self.bind_condition(condition));
        let group_by: Vec<Expr> = select.group_by.iter().map(|key| self.bind(key)).collect();
        let views = &self.names().plan.views;
        let can_leave = match &source {
            Source::Join(join) => join.unidirectional.is_none() && views[..2].iter().any(|view| view.window.releases()),
            Source::Recognize(_) => false,
            Source::Stream | Source::Pattern(_) => views[0].window.releases(),
        };
        self.frame().aggregation = Aggregation::Totals(Vec::new(), can_leave);
        let (names, mut values): (Vec<String>, Vec<Expr>) = self.columns(select, &source).into_iter().unzip();
        let having = select.having.as_ref().map(|having| self.bind_condition(having));
        self.frame().columns = names.iter().cloned().zip(values.iter().cloned()).collect();
        let order_by: Vec<_> =
            select.order_by.iter().map(|(key, is_descending)| (self.bind(key), *is_descending)).collect();
        let mut totals = self.take_totals();
        let output = select.output.as_ref().map(|(emit, every)| match every {
            esper::Every::Events(count) => (*emit, Every::Events(*count)),
            esper::Every::Period(period) => (*emit, Every::Period(self.constant_period(period))),
        });

        let read = properties(
            values.iter().chain(having.iter().filter(|_| group_by.is_empty())).chain(order_by.iter().map(|key| &key.0)),
        );
        let (keys, is_aggregated) = (properties(&group_by), !totals.is_empty() || !group_by.is_empty());
        let is_per_group = is_aggregated && read.iter().all(|property| keys.contains(property));
        match &source {
            Source::Join(join) => self.index_join(join, condition.as_ref()),
            Source::Stream => condition = self.push_into_tap(condition),
            Source::Pattern(_) | Source::Recognize(_) => {}
        }
        let mut columns: Vec<_> = names.iter().zip(&values).map(|(name, value)| Field::new(name, value.ty)).collect();
        if self.context.options.lineage {
            self.reserve_lineage(&names, select.span);
            columns.push(super::lineage::field());
            values.push(match (select.is_distinct, is_per_group) {
                // Rows that are equal must stay so.
                (true, _) => super::lineage::join(Vec::new()),
                (_, true) => self.group_lineage(&mut totals, can_leave, select.span),
                _ => self.tuple_lineage(select.span),
            });
        }
        let plan = &mut self.names().plan;
        if let Source::Pattern(nodes) = &mut source {
            // A tag that nothing reads is not kept, which leaves many patterns with a finite number of states.
            for node in nodes {
                if let PatternOperator::Event(filter) = &mut node.operator {
                    filter.tag = filter.tag.filter(|&tag| plan.aliases.iter().any(|alias| alias.tag == tag));
                }
            }
        }
        plan.shape = if is_per_group { reactor::Shape::PerGroup } else { reactor::Shape::PerTuple };
        (plan.source, plan.condition, plan.group_by, plan.totals, plan.having) =
            (source, condition, group_by, totals, having);
        (plan.select, plan.is_distinct, plan.output, plan.order_by, plan.limit) =
            (values, select.is_distinct, output, order_by, select.limit);
        columns
    }

    /// Where no window or `prior` would notice, tests `where` with the stream's filter. Returns what is left of it.
    fn push_into_tap(&mut self, condition: Option<Expr>) -> Option<Expr> {
        let view = self.names().plan.views[0].clone();
        let Some((tap, tag)) = view.tap.filter(|_| view.window == Window::Unbounded && view.lookbacks.is_none()) else {
            return condition;
        };
        let (mut rest, tap) = (conjuncts(condition?), self.names().plan.taps[tap].clone());
        let own = rest.iter().take_while(|test| self.reads_only(test, tag)).count();
        let tests = tap.test.into_iter().chain(rest.drain(..own).map(|test| test.of_one_event())).collect();
        let narrower = Tap { test: conjunction(tests), ..tap };
        let plan = &mut self.names().plan;
        let tap = if plan.views.len() == 1 {
            plan.taps = vec![narrower];
            0
        } else {
            self.tap(narrower)
        };
        self.names().plan.views[0].tap = Some((tap, tag));
        conjunction(rest)
    }

    fn columns(&mut self, select: &esper::Select, source: &Source) -> Vec<(String, Expr)> {
        let mut columns: Vec<(String, Expr, Span)> = Vec::new();
        for item in &select.items {
            let events = self.frame().events.clone();
            let (span, more) = match item {
                Item::Column(expr, name) => {
                    let text = || expr.span.text(self.context.sources).to_owned();
                    (expr.span, vec![(name.as_ref().map_or_else(text, |name| name.text.clone()), self.bind(expr))])
                }
                Item::Wildcard(Some(name), span) => {
                    match events.iter().find(|event| event.name == name.text && !event.is_array) {
                        Some(event) => (*span, self.read_all(event, None, *span)),
                        None => {
                            let error = Diagnostic::error(name.span, format!("unknown stream `{}`", name.text));
                            self.report(error.suggest(&name.text, events.iter().map(|event| event.name.as_str())));
                            continue;
                        }
                    }
                }
                Item::Wildcard(None, span) if matches!(source, Source::Join(_) | Source::Pattern(_)) => (
                    *span,
                    events.iter().map(|event| (event.name.clone(), self.read_event(event, &[], *span))).collect(),
                ),
                Item::Wildcard(None, span) => {
                    (*span, events.iter().flat_map(|event| self.read_all(event, None, *span)).collect())
                }
            };
            for (name, value) in more {
                if let Some(first) = columns.iter().find(|column| column.0 == name) {
                    self.report(Diagnostic::duplicate("column", &name, span, first.2));
                } else if ROW_FIELDS.contains(&name.as_str()) || name == REMOVED {
                    self.report(Diagnostic::error(
                        span,
                        format!("every row has `{name}` already: choose another name"),
                    ));
                }
                columns.push((name, value, span));
            }
        }
        columns.into_iter().map(|(name, value, _)| (name, value)).collect()
    }
}
