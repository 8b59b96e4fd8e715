//! Syntax tree to checked program.
//!
//! If no error is reported, then in the result:
//! - every name is an index, every expression has a type, and calls of `CREATE FUNCTION`s are written out;
//! - each pattern is a list of branches with no `|`, and each branch has its own share of `WHERE`;
//! - every stream's fields are final, and every cycle passes a constant delay or is of Esper statements alone.

mod bind;
mod branches;
mod calls;
mod catalog;
mod composite;
mod destinations;
mod distances;
mod esper;
mod lineage;
mod lookups;
mod model;
mod query;
pub mod relax;
mod slips;

use std::collections::BTreeMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

pub(crate) use branches::{Gap, GapKind, Shape};
pub(crate) use catalog::Catalog;
pub(crate) use esper::EsperQuery;
pub(crate) use model::model;
pub(crate) use query::{AggregateCall, Branch, Query};
pub(crate) use slips::quoting_help;

use crate::diagnostic::{Diagnostic, Source};
use crate::syntax::Outlines;
use crate::syntax::ast::{self, Statement};
use crate::syntax::esper::ast as esper_ast;
use crate::{Limit, Options};

pub(crate) struct Program {
    pub catalog: Catalog,
    pub queries: Vec<Query>,
}

/// What every part of the analysis reads.
#[derive(Clone, Copy)]
struct Context<'a> {
    sources: &'a [Source],
    options: &'a Options,
    functions: &'a [&'a ast::Function],
    /// If some statement did not parse, a name that is unknown may be one that it defined.
    parsed_whole: bool,
    /// Whether any query is `ORDERED`.
    uses_event_order: bool,
    /// The names of the reference tables.
    tables: &'a [&'a str],
}

impl Context<'_> {
    fn limit(&self, limit: Limit) -> usize {
        self.options.limits.get(limit)
    }

    fn is_table(&self, name: &str) -> bool {
        self.tables.contains(&name)
    }

    fn expander<'a>(&self, aliases: &'a [ast::Alias]) -> branches::Expander<'a> {
        branches::Expander { aliases, intervals: Default::default(), most: self.limit(Limit::Alternatives) }
    }
}

/// A statement that makes rows.
#[derive(Clone, Copy)]
enum Syntax<'a> {
    Sodsql(&'a ast::Query),
    Esper(&'a esper_ast::Statement, Option<&'a esper_ast::Context>),
}

impl Syntax<'_> {
    fn heading(&self) -> catalog::Heading {
        match *self {
            Syntax::Sodsql(query) => {
                let reads = query.from.iter().map(|alias| alias.stream.clone()).collect();
                catalog::Heading { name: query.name.clone(), span: query.span, reads, into: query.into.clone() }
            }
            Syntax::Esper(statement, context) => {
                let listed = context.iter().flat_map(|context| &context.parts).map(|part| &part.1.stream);
                let into = |insert: &esper_ast::Insert| ast::Into::new(insert.stream.clone());
                let (reads, into) = (
                    statement.reads.iter().chain(listed).cloned().collect(),
                    statement.insert.iter().map(into).collect(),
                );
                catalog::Heading { name: statement.name.clone(), span: statement.select.span, reads, into }
            }
        }
    }
}

/// The heading of a statement that makes rows, without what its context adds.
fn heading_of(statement: &Statement) -> Option<catalog::Heading> {
    match statement {
        Statement::Query(query) => Some(Syntax::Sodsql(query).heading()),
        Statement::Esper(statement) => Some(Syntax::Esper(statement, None).heading()),
        _ => None,
    }
}

fn contexts<'a>(
    statements: &'a [Statement],
    problems: &mut Vec<Diagnostic>,
) -> BTreeMap<&'a str, &'a esper_ast::Context> {
    let mut contexts = BTreeMap::new();
    for statement in statements {
        if let Statement::Context(context @ esper_ast::Context { name, .. }) = statement
            && let Some(first) = contexts.insert(name.text.as_str(), context)
        {
            problems.push(Diagnostic::duplicate("context", &name.text, name.span, first.name.span));
        }
    }
    contexts
}

pub(crate) fn analyze(
    (statements, outlines): (&[Statement], &Outlines),
    sources: &[Source],
    options: &Options,
    parsed_whole: bool,
    problems: &mut Vec<Diagnostic>,
) -> Program {
    let (mut functions, mut tables, mut uses_event_order) = (Vec::new(), Vec::new(), false);
    for statement in statements {
        match statement {
            Statement::Function(function) => functions.push(function),
            Statement::Stream(stream) if !stream.key.is_empty() => tables.push(stream.name.text.as_str()),
            Statement::Query(query) => uses_event_order |= query.ties == ast::Ties::Ordered,
            _ => {}
        }
    }
    let context = Context { sources, options, functions: &functions, parsed_whole, uses_event_order, tables: &tables };
    let patterns = statements
        .iter()
        .filter_map(|statement| if let Statement::Query(query) = statement { Some(&query.pattern) } else { None });
    let statements = &*composite::lower(statements, context, problems);
    let (contexts, mut syntax) = (contexts(statements, problems), Vec::new());
    for statement in statements {
        match statement {
            Statement::Query(query) => syntax.push(Syntax::Sodsql(query)),
            Statement::Esper(statement) => {
                match statement.context.as_ref().map(|name| (name, contexts.get(&*name.text))) {
                    Some((name, None)) if parsed_whole => {
                        let error = Diagnostic::error(name.span, format!("unknown context `{}`", name.text));
                        problems.push(error.suggest(&name.text, contexts.keys().copied()));
                    }
                    context => syntax.push(Syntax::Esper(statement, context.and_then(|context| context.1.copied()))),
                }
            }
            _ => {}
        }
    }
    let mut catalog = Catalog::declare(statements, options, problems);
    calls::check_definitions(context, &mut catalog, problems);
    let headings: Vec<_> = syntax.iter().map(Syntax::heading).collect();
    let wiring = catalog.wire(&headings, options, problems);
    lookups::check_wiring(&headings, &wiring, &catalog, problems);

    // An edge leads from each query to each stream that it writes, and on to the stream's readers.
    let mut graph = DiGraph::<(), bool>::new();
    let node = NodeIndex::new;
    (0..syntax.len() + catalog.streams.len()).for_each(|_| _ = graph.add_node(()));
    for (index, wires) in wiring.iter().enumerate() {
        for &stream in &wires.reads {
            graph.add_edge(node(syntax.len() + stream), node(index), false);
        }
        for (stream, into) in &wires.writes {
            let is_delayed = matches!(into.delay, Some(ast::Delay::Fixed(1..)));
            graph.add_edge(node(index), node(syntax.len() + stream), is_delayed);
        }
    }
    report_cycles(&graph, &syntax, &wiring, &catalog, problems);

    let mut queries: Vec<Option<Query>> = syntax.iter().map(|_| None).collect();
    for component in kosaraju_scc(&graph).into_iter().rev() {
        let members: Vec<usize> = component.iter().map(|n| n.index()).filter(|&n| n < syntax.len()).collect();
        // In a cycle, a stream's types depend on themselves. They only ever widen, so this settles.
        loop {
            let (mut found, mut changed) = (Vec::new(), false);
            for &index in &members {
                let known = found.len();
                let query = match syntax[index] {
                    Syntax::Sodsql(query) => query::bind(query, &wiring[index], context, &mut catalog, &mut found),
                    Syntax::Esper(statement, partitioning) => {
                        esper::bind(statement, partitioning, &wiring[index], context, &mut catalog, &mut found)
                    }
                };
                let name = |problem: &mut Diagnostic| {
                    *problem =
                        problem.clone().with_query(|_| Some(query.name.text.as_str()).filter(|_| query.part.is_none()))
                };
                found[known..].iter_mut().for_each(name);
                changed |= destinations::widen(&query, &wiring[index], &mut catalog);
                queries[index] = Some(query);
            }
            if component.len() == 1 || !changed {
                problems.extend(found);
                break;
            }
        }
    }
    let mut queries: Vec<Query> = queries.into_iter().flatten().collect();
    for ((query, wires), heading) in queries.iter_mut().zip(&wiring).zip(&headings) {
        query.inserts = destinations::inserts(query, wires, (&catalog, &options.limits), problems);
        // The name of a part is a digest of its meaning, whichever query spells it first.
        query.definition = if query.part.is_some() { 0 } else { outlines.definition(heading.span) };
        query.source = outlines.given_source(heading.span);
    }
    let of_sodsql = queries.iter_mut().filter(|query| query.esper.is_none());
    of_sodsql.zip(patterns).for_each(|(query, pattern)| query.figure = Some(crate::plan::Figure::of(pattern)));
    Program { catalog, queries }
}

/// Reports each cycle that passes no delay, since an event would go round it for ever at one time.
/// Esper statements may form one, since their kernel counts the steps.
fn report_cycles(
    graph: &DiGraph<(), bool>,
    syntax: &[Syntax<'_>],
    wiring: &[catalog::Wires],
    catalog: &Catalog,
    problems: &mut Vec<Diagnostic>,
) {
    let immediate = graph.filter_map(|_, ()| Some(()), |_, &is_delayed| (!is_delayed).then_some(()));
    for component in kosaraju_scc(&immediate).into_iter().filter(|component| component.len() > 1) {
        let is_sodsql = |node: &&NodeIndex| matches!(syntax.get(node.index()), Some(Syntax::Sodsql(_)));
        let Some(&first) = component.iter().filter(is_sodsql).min() else {
            let streams =
                component.iter().filter_map(|node| catalog.details.get(node.index().checked_sub(syntax.len())?));
            let deduplicated = streams.filter(|stream| stream.deduplicate.is_some());
            problems.extend(deduplicated.map(|stream| {
                Diagnostic::error(stream.span, "a stream with DEDUPLICATE cannot be in a cycle that has no delay")
            }));
            continue;
        };
        let closes = |node| immediate.contains_edge(node, first);
        let Some((_, path)) = petgraph::algo::astar(&immediate, first, closes, |_| 1, |_| 0) else {
            continue;
        };
        let names = path.iter().chain([&first]).map(|node| match wiring.get(node.index()) {
            Some(wires) => format!("query {}", wires.name.text),
            None => format!("stream {}", catalog.streams[node.index() - wiring.len()].name),
        });
        problems.push(
            Diagnostic::error(wiring[first.index()].name.span, "these queries feed each other without a delay")
                .label(names.collect::<Vec<_>>().join(" -> "))
                .help("give one INTO of the cycle a constant delay, such as `DELAY 1`"),
        );
    }
}
