//! Groups Esper statements into nodes, and gives each node its feeds.
//!
//! Statements that feed each other in a circle must share a node. Those of one context share one too, if that ties
//! in nothing else and keeps each event on the worker of its key.

mod growth;
mod keys;

use std::collections::BTreeMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Planner, intern};
use crate::analyze::{Catalog, EsperQuery, Query};
use crate::diagnostic::Diagnostic;
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::reactor::{Computed, Destination, Key, Reactor, Scope, Selector, Statement, Tap};
use crate::plan::{Feed, Insert, Kernel, Moment, Output, QueryId, Route, StreamId};
use crate::value::Type;

/// A live query, with the streams that it reads before any is swapped for its deduplicated copy.
pub(super) struct Member {
    pub id: QueryId,
    pub query: Query,
    pub reads: Vec<StreamId>,
}

impl Member {
    fn esper(&self) -> &EsperQuery {
        self.query.esper.as_ref().expect("only Esper statements are put in a reactor")
    }
}

/// The members of each node, as indexes into `members`, which are all the live queries.
fn units(members: &[Member], catalog: &Catalog) -> Vec<Vec<usize>> {
    let (mut graph, node) = (DiGraph::<(), ()>::new(), NodeIndex::new);
    (0..members.len() + catalog.streams.len()).for_each(|_| _ = graph.add_node(()));
    for (index, member) in members.iter().enumerate() {
        member.reads.iter().for_each(|&stream| _ = graph.add_edge(node(members.len() + stream), node(index), ()));
        let immediate = member.query.inserts.iter().filter(|insert| insert.0.least_delay() == 0);
        immediate.for_each(|insert| _ = graph.add_edge(node(index), node(members.len() + insert.0.stream), ()));
    }
    let cycles = kosaraju_scc(&graph);
    let context = |index: usize| members[index].query.esper.as_ref()?.scope.context.as_ref();
    let mut first_of_context = BTreeMap::new();
    for (index, context) in (0..members.len()).filter_map(|index| Some((index, context(index)?))) {
        let first = *first_of_context.entry(context).or_insert(index);
        graph.extend_with_edges([(node(first), node(index)), (node(index), node(first))]);
    }
    let queries = |component: &[NodeIndex]| {
        let mut queries: Vec<usize> =
            component.iter().map(|node| node.index()).filter(|&index| index < members.len()).collect();
        queries.sort_unstable();
        queries
    };
    let deduplicates = |node: &NodeIndex| {
        node.index().checked_sub(members.len()).is_some_and(|s| catalog.details[s].deduplicate.is_some())
    };
    let mut units: Vec<Vec<usize>> = (kosaraju_scc(&graph).iter())
        .filter(|component| !component.iter().any(deduplicates))
        .map(|component| queries(component))
        .filter(|unit| !unit.is_empty() && unit.iter().all(|&index| context(index).is_some()))
        .filter(|unit| keeps_context_key(&unit.iter().map(|&index| &members[index]).collect::<Vec<_>>()))
        .collect();
    let mut is_placed = vec![false; members.len()];
    units.iter().flatten().for_each(|&index| is_placed[index] = true);
    let is_open = |unit: &Vec<usize>| {
        unit.first().is_some_and(|&first| !is_placed[first] && members[first].query.esper.is_some())
    };
    units.extend(cycles.iter().map(|component| queries(component)).filter(is_open).collect::<Vec<_>>());
    units.sort();
    units
}

/// Whether the statements are of one context, and what they feed each other has the key of its partition.
fn keeps_context_key(unit: &[&Member]) -> bool {
    let Scope { context, keys, .. } = &unit[0].esper().scope;
    let keeps_key = |statement: &Statement, insert: &Insert| {
        let equal = key_columns(statement, keys);
        let origin = |part: &Expr| insert.columns[part.as_column()?].as_column();
        let key = keys.iter().find(|key| key.tap.stream == insert.stream);
        key.is_some_and(|key| {
            key.values.iter().zip(equal).all(|(part, equal)| origin(part).is_some_and(|at| equal.contains(&at)))
        })
    };
    context.is_some()
        && unit.iter().all(|member| {
            let mut inner = member
                .query
                .inserts
                .iter()
                .filter(|insert| unit.iter().any(|reader| reader.reads.contains(&insert.0.stream)));
            member.esper().scope.context == *context
                && inner.all(|insert| keeps_key(&member.esper().statement, &insert.0))
        })
}

/// For each part of the partition's key, the columns of the row that are known to equal it.
fn key_columns(statement: &Statement, keys: &[Key]) -> Vec<Vec<usize>> {
    // A tag or one side of an outer join may be null, so only a single stream's own key counts.
    let own = statement.views[0].tap.filter(|_| matches!(statement.source, crate::plan::reactor::Source::Stream));
    let own =
        own.filter(|_| statement.shape == crate::plan::reactor::Shape::PerTuple || !statement.group_by.is_empty());
    let is_part = |value: &Expr, part: usize| match (&value.kind, own) {
        (ExprKind::Aggregate(slot), _) => statement.computed[*slot] == Computed::Key(part),
        (ExprKind::Field(alias, _), Some((tap, tag))) if statement.aliases[*alias].tag == tag => keys
            .iter()
            .any(|key| key.tap.stream == statement.taps[tap].stream && key.values[part] == value.of_one_event()),
        _ => false,
    };
    let columns =
        |part| (0..statement.select.len()).filter(|&column| is_part(&statement.select[column], part)).collect();
    (0..keys.first().map_or(0, |key| key.values.len())).map(columns).collect()
}

/// The feeds of one node, one for each stream.
#[derive(Default)]
struct Feeds {
    streams: Vec<StreamId>,
    columns: Vec<Vec<Expr>>,
    /// For each feed, the tests of which an event must pass one to matter; `None` if every event does.
    wanted: Vec<Option<Vec<Expr>>>,
}

impl Feeds {
    fn input(&mut self, stream: StreamId) -> usize {
        let input = intern(&mut self.streams, stream);
        self.columns.resize(self.streams.len(), Vec::new());
        self.wanted.resize(self.streams.len(), Some(Vec::new()));
        input
    }

    /// Replaces `value`, an expression over one event of `stream`, by the feed's column that holds it.
    fn store(&mut self, stream: StreamId, alias: usize, value: &mut Expr) {
        let input = self.input(stream);
        *value = Expr::field(alias, intern(&mut self.columns[input], value.of_one_event()), value.ty);
    }

    fn connect(&mut self, tap: &mut Tap, wants_events: bool) {
        tap.input = self.input(tap.stream);
        match (&mut self.wanted[tap.input], &tap.test) {
            (Some(tests), Some(test)) if wants_events => _ = intern(tests, test.clone()),
            (wanted, None) if wants_events => *wanted = None,
            _ => {}
        }
        tap.test.iter_mut().for_each(|test| self.store(tap.stream, 0, test));
    }

    fn connect_statement(&mut self, statement: &mut Statement) {
        statement.taps.iter_mut().for_each(|tap| self.connect(tap, true));
        for computed in &mut statement.computed {
            if let Computed::Current(tap, value) = computed {
                self.connect(tap, false);
                self.store(tap.stream, 0, value);
            }
        }
        let streams: Vec<Option<StreamId>> = statement.aliases.iter().map(|alias| alias.stream).collect();
        statement.for_each_expr(&mut |expr| {
            expr.rewrite(&mut |leaf| {
                if let ExprKind::Field(alias, _) | ExprKind::Time(Moment { alias, .. }) = leaf.kind {
                    streams[alias].into_iter().for_each(|stream| self.store(stream, alias, leaf));
                }
            });
        });
    }

    fn connect_scope(&mut self, scope: &mut Scope) {
        for Key { tap, values } in &mut scope.keys {
            // Any event of a context's streams starts a partition, and with it timers.
            self.connect(tap, scope.context.is_some());
            values.iter_mut().for_each(|value| self.store(tap.stream, 0, value));
        }
        for (tap, value) in &mut scope.registers {
            self.connect(tap, true);
            self.store(tap.stream, 0, value);
        }
    }
}

impl Planner {
    /// Adds the nodes of the Esper statements among `members`. `readable` is what each stream's readers really read.
    pub(super) fn reactors(
        &mut self,
        members: &[Member],
        catalog: &Catalog,
        readable: &[StreamId],
        problems: &mut Vec<Diagnostic>,
    ) {
        let mut readers = vec![0; readable.len()];
        members.iter().flat_map(|member| &member.reads).for_each(|&stream| readers[stream] += 1);
        for unit in units(members, catalog) {
            let unit: Vec<&Member> = unit.into_iter().map(|index| &members[index]).collect();
            problems.extend(unit.iter().filter_map(|member| growth::warning(member.esper())));
            self.reactor(&unit, readable, &readers);
        }
    }

    fn reactor(&mut self, unit: &[&Member], readable: &[StreamId], readers: &[usize]) {
        let own_reads =
            |stream: StreamId| unit.iter().flat_map(|member| &member.reads).filter(|&&read| read == stream).count();
        let first = unit[0].esper();
        let is_alone = unit.len() == 1 && unit[0].query.inserts.iter().all(|insert| own_reads(insert.0.stream) == 0);
        let is_free = is_alone && first.scope.context.is_none() && first.scope.registers.is_empty();
        let implied = is_free.then(|| keys::implied(&first.statement)).flatten();
        let is_keyed = implied.is_some() || keeps_context_key(unit);
        let key = (is_keyed && unit.len() == 1)
            .then(|| key_columns(&first.statement, implied.as_ref().unwrap_or(&first.scope.keys)));

        let mut reactor = Reactor::default();
        for member in unit {
            let EsperQuery { statement, scope, .. } = member.esper();
            let known = reactor.scopes.iter().position(|known| known.context == scope.context);
            let index = known.unwrap_or(reactor.scopes.len());
            let keys = implied.as_ref().unwrap_or(&scope.keys);
            reactor.scopes.extend(known.is_none().then(|| Scope {
                context: scope.context.clone(),
                keys: keys.clone(),
                registers: Vec::new(),
            }));
            let mut statement = Statement { query: member.id, scope: index, ..statement.clone() };
            implied.iter().for_each(|keys| keys::drop_groupings(&mut statement, keys));
            for computed in &mut statement.computed {
                let Computed::Register(register) = *computed else { continue };
                let (tap, value) = scope.registers[register].clone();
                *computed = if tap.test.is_none() && keys::reacts_only_to(&member.esper().statement, tap.stream) {
                    Computed::Current(tap, value)
                } else {
                    Computed::Register(intern(&mut reactor.scopes[index].registers, (tap, value)))
                };
            }
            reactor.statements.push(statement);
        }
        let mut feeds = Feeds::default();
        reactor.scopes.iter_mut().for_each(|scope| feeds.connect_scope(scope));
        reactor.statements.iter_mut().for_each(|statement| feeds.connect_statement(statement));

        let mut outputs = Vec::new();
        let mut output = |output: Output| {
            outputs.push(output);
            outputs.len() - 1
        };
        for (member, statement) in unit.iter().zip(&mut reactor.statements) {
            if self.plan.queries[member.id].is_printed {
                let (selector, output) = (member.esper().printed, Some(output(Output::Print(member.id))));
                statement.destinations.push(Destination { selector, columns: None, output, input: None });
            }
            for (position, (insert, _)) in member.query.inserts.iter().enumerate() {
                // Only the first can be an `insert into`: any other is the statement read by its name.
                let selector = if position == 0 { member.esper().inserted } else { Selector::New };
                let output =
                    (readers[insert.stream] > own_reads(insert.stream)).then(|| output(self.copy_to(insert.stream)));
                let input = feeds.streams.iter().position(|&stream| stream == insert.stream);
                statement.destinations.push(Destination {
                    selector,
                    columns: Some(insert.columns.clone()),
                    output,
                    input,
                });
            }
        }

        let route = |input: usize| match reactor.scopes[0].keys.iter().find(|key| key.tap.input == input) {
            _ if is_free && keys::is_stateless(&first.statement) => Route::Stay,
            _ if !is_keyed => Route::Single(0),
            Some(key) => Route::Key(key.values.iter().filter_map(Expr::as_column).collect()),
            None => Route::Everywhere,
        };
        let feed = |(input, (columns, wanted)): (usize, (Vec<Expr>, Option<Vec<Expr>>))| {
            let any = |mut tests: Vec<Expr>| {
                if tests.len() == 1 { tests.remove(0) } else { Expr::call(Function::Or, tests, Type::Boolean) }
            };
            Feed {
                stream: readable[feeds.streams[input]],
                filter: wanted.map(any).into_iter().collect(),
                columns,
                route: route(input),
                node: 0,
            }
        };
        let feeds = feeds.columns.into_iter().zip(feeds.wanted).enumerate().map(feed).collect();
        // The key's columns are known by their place in the selected row, which a column list or a schema may change.
        let keeps_order = |insert: &(Insert, bool)| {
            insert.0.columns.iter().enumerate().all(|(at, column)| column.as_column() == Some(at))
        };
        let key = key.filter(|_| unit[0].query.inserts.iter().all(keeps_order));
        let name = reactor.scopes[0]
            .context
            .clone()
            .filter(|_| unit.len() > 1)
            .unwrap_or_else(|| unit[0].query.name.text.clone());
        self.add_node(&name, feeds, Kernel::Reactor(reactor), outputs, key);
    }
}
