//! Syntax tree to checked program.
//!
//! If no error is reported, then in the result:
//! - every name is an index, every expression has a type, and calls of `CREATE FUNCTION`s are written out;
//! - each pattern is a list of branches with no `|`, and each branch has its own share of `WHERE`;
//! - every stream's fields are final, and every cycle of queries passes a constant delay.

mod bind;
mod branches;
mod calls;
mod catalog;
mod destinations;
mod query;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

pub(crate) use branches::{Gap, Shape};
pub(crate) use catalog::Catalog;
pub(crate) use query::{AggregateCall, Branch, Query};

use crate::Options;
use crate::diagnostic::{Diagnostic, Source};
use crate::syntax::ast::{self, Statement};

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
}

pub(crate) fn analyze(
    statements: &[Statement],
    sources: &[Source],
    options: &Options,
    parsed_whole: bool,
    problems: &mut Vec<Diagnostic>,
) -> Program {
    let (mut functions, mut syntax) = (Vec::new(), Vec::new());
    for statement in statements {
        match statement {
            Statement::Function(function) => functions.push(function),
            Statement::Query(query) => syntax.push(&**query),
            Statement::Stream(_) | Statement::Timer(_) => {}
        }
    }
    let uses_event_order = syntax.iter().any(|query| query.ties == ast::Ties::Ordered);
    let context = Context { sources, options, functions: &functions, parsed_whole, uses_event_order };
    let mut catalog = Catalog::declare(statements, options, problems);
    calls::check_definitions(context, &mut catalog, problems);
    let wiring = catalog.wire(&syntax, options, problems);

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
    report_cycles(&graph, &wiring, &catalog, problems);

    let mut queries: Vec<Option<Query>> = syntax.iter().map(|_| None).collect();
    for component in kosaraju_scc(&graph).into_iter().rev() {
        let members: Vec<usize> = component.iter().map(|n| n.index()).filter(|&n| n < syntax.len()).collect();
        // In a cycle, a stream's types depend on themselves. They only ever widen, so this settles.
        loop {
            let (mut found, mut changed) = (Vec::new(), false);
            for &index in &members {
                let query = query::bind(syntax[index], &wiring[index], context, &mut catalog, &mut found);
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
    for (query, wires) in queries.iter_mut().zip(&wiring) {
        query.inserts = destinations::inserts(query, wires, &catalog, problems);
    }
    Program { catalog, queries }
}

/// Reports each cycle that passes no delay, since an event would go round it for ever at one time.
fn report_cycles(
    graph: &DiGraph<(), bool>,
    wiring: &[catalog::Wires],
    catalog: &Catalog,
    problems: &mut Vec<Diagnostic>,
) {
    let immediate = graph.filter_map(|_, ()| Some(()), |_, &is_delayed| (!is_delayed).then_some(()));
    for component in kosaraju_scc(&immediate).into_iter().filter(|component| component.len() > 1) {
        let Some(&first) = component.iter().min() else { continue };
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
