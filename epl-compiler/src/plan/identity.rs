//! Names for the parts of a plan that hold state. They have no stream, node or column number in them, so they stay
//! the same when other queries come and go. Snapshots store them: their text is part of that format.

use std::collections::BTreeSet;

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::{Edge, FeedId, Kernel, NodeId, Plan, Purpose, Stream, StreamId, reactor};
use crate::expr::{Expr, ExprKind};

/// What owns state: a SODSQL query, an Esper statement, or a step that a clause puts before or after one.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    /// What the program calls its query, stream or table.
    pub name: String,
    /// Tells it from the others of that name.
    pub role: String,
    /// A digest that changes when the holder's meaning does.
    pub definition: u128,
}

/// What the events of one feed are.
pub struct FeedIdentity {
    /// The stream, with its ticks if it is a timer.
    pub stream: String,
    /// Which of its events a join keeps, and in what form. Any other kernel has one feed for each stream.
    pub selection: String,
    /// The value of each column, with its type.
    pub columns: Vec<String>,
}

fn text(expr: &Expr, stream: &Stream) -> String {
    match &expr.kind {
        ExprKind::Literal(value) => format!("{value:?}"),
        ExprKind::Field(_, column) => format!("`{}`", stream.fields[*column].name),
        ExprKind::Time(moment) => (if moment.edge == Edge::Start { "start" } else { "end" }).into(),
        ExprKind::Aggregate(slot) | ExprKind::Local(slot) => format!("#{slot}"),
        ExprKind::Call(function, arguments) => {
            format!("{function:?}({})", arguments.iter().map(|argument| text(argument, stream)).format(", "))
        }
    }
}

impl Plan {
    fn stream_identity(&self, stream: StreamId) -> String {
        match &self.streams[stream] {
            Stream { name, ticks: Some(ticks), .. } => {
                format!("{name} every {} from {}", ticks.period, ticks.start + ticks.delay)
            }
            Stream { name, .. } => name.clone(),
        }
    }

    fn column_identity(&self, feed: FeedId, column: usize) -> String {
        let (feed, expr) = (&self.feeds[feed], &self.feeds[feed].columns[column]);
        format!("{} {}", text(expr, &self.streams[feed.stream]), expr.ty)
    }

    fn columns_identity(&self, feed: FeedId, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|column| self.column_identity(feed, column)).join(", ")
    }

    /// What a statement of the reactor `node` reads: its streams, the key of its partitions, and its columns.
    fn reads_identity(&self, node: NodeId, scope: &reactor::Scope, statement: &reactor::Statement) -> String {
        let (feeds, mut reads) = (&self.nodes[node].feeds, BTreeSet::new());
        let stream = |tap: &reactor::Tap| self.stream_identity(self.feeds[feeds[tap.input]].stream);
        let mut read = |verb: &str, tap: &reactor::Tap, values: &[Expr]| {
            let columns = values.iter().chain(&tap.test).filter_map(Expr::as_column);
            reads.insert(format!("{verb} {}: {}", stream(tap), self.columns_identity(feeds[tap.input], columns)));
        };
        scope.keys.iter().for_each(|key| read("key", &key.tap, &key.values));
        statement.taps.iter().for_each(|tap| read("tap", tap, &[]));
        for computed in &statement.computed {
            let (tap, value) = match computed {
                reactor::Computed::Register(at) => (&scope.registers[*at].0, &scope.registers[*at].1),
                reactor::Computed::Current(tap, value) => (tap, value),
                _ => continue,
            };
            read("last", tap, std::slice::from_ref(value));
        }
        statement.clone().for_each_expr(&mut |expr| {
            expr.visit(&mut |leaf| {
                if let ExprKind::Field(alias, _) = leaf.kind
                    && let Some(tap) =
                        statement.taps.iter().find(|tap| Some(tap.stream) == statement.aliases[alias].stream)
                {
                    read("field", &reactor::Tap { test: None, ..*tap }, std::slice::from_ref(leaf));
                }
            })
        });
        reads.into_iter().join("; ")
    }

    /// The number of [`Plan::holders`] of a node.
    pub fn holder_count(&self, node: NodeId) -> usize {
        if let Kernel::Reactor(reactor) = &self.nodes[node].kernel { reactor.statements.len() } else { 1 }
    }

    /// The holders of the node `id`. A reactor has one for each statement, and any other node has one.
    pub fn holders(&self, id: NodeId) -> Vec<Holder> {
        let node = &self.nodes[id];
        let query = |query: usize, reads: String| Holder {
            name: self.queries[query].name.clone(),
            role: "query".into(),
            definition: xxh3_128(format!("{:032x}{reads}", self.queries[query].definition).as_bytes()),
        };
        let step = |role: String, definition: String| {
            vec![Holder { name: node.name.clone(), role, definition: xxh3_128(definition.as_bytes()) }]
        };
        match &node.kernel {
            Kernel::Join(join) => vec![query(join.statement as usize, String::new())],
            Kernel::Reactor(reactor) => (reactor.statements.iter())
                .map(|one| query(one.query, self.reads_identity(id, &reactor.scopes[one.scope], one)))
                .collect(),
            Kernel::Suppress(suppress) => {
                let (feed, stream) = (node.feeds[0], self.feeds[node.feeds[0]].stream);
                let verb = if suppress.purpose == Purpose::Throttle { "throttle" } else { "deduplicate" };
                // One that compares whole events remembers none beyond its instant.
                let key = self.columns_identity(feed, suppress.key.iter().copied().filter(|_| !suppress.by_start));
                step(format!("{verb} {}", self.streams[stream].name), format!("{key} for {}", suppress.span))
            }
            Kernel::Meter(rate) => step(format!("check {rate}"), String::new()),
            Kernel::Enrich(enrich) => {
                let [events, updates] = [0, 1].map(|input| (node.feeds[input], &self.feeds[node.feeds[input]]));
                let key_at = events.1.columns.len() - enrich.key_width;
                let key = self.columns_identity(events.0, key_at..events.1.columns.len());
                let row = self.columns_identity(updates.0, 0..updates.1.columns.len());
                step(format!("look up {row} by {key} of {}", self.streams[events.1.stream].name), String::new())
            }
        }
    }

    /// What the events of the feed `id` are.
    pub fn feed_identity(&self, id: FeedId) -> FeedIdentity {
        let (feed, node) = (&self.feeds[id], &self.nodes[self.feeds[id].node]);
        let (stream, input) = (&self.streams[feed.stream], id - node.feeds[0]);
        let selection = match &node.kernel {
            Kernel::Join(join) => {
                let panes = join.tables[input].panes.iter().map(|panes| {
                    let aggregates = panes.aggregates.iter().map(|aggregate| {
                        let arguments = aggregate.arguments.iter().filter_map(Expr::as_column);
                        format!("{}({})", aggregate.function.name(), self.columns_identity(id, arguments))
                    });
                    let key = self.columns_identity(id, panes.key.iter().copied());
                    format!("panes of {} by {key}", aggregates.format(", "))
                });
                feed.filter.iter().map(|condition| text(condition, stream)).chain(panes).join("; ")
            }
            Kernel::Enrich(_) => ["events", "updates"][input].into(),
            Kernel::Suppress(_) | Kernel::Reactor(_) | Kernel::Meter(_) => String::new(),
        };
        let columns = (0..feed.columns.len()).map(|column| self.column_identity(id, column)).collect();
        FeedIdentity { stream: self.stream_identity(feed.stream), selection, columns }
    }

    /// What each register of a scope of the reactor `node` holds.
    pub fn register_identities(&self, node: NodeId, scope: &reactor::Scope) -> Vec<String> {
        let register = |(tap, value): &(reactor::Tap, Expr)| {
            let feed = self.nodes[node].feeds[tap.input];
            let columns = [value].into_iter().chain(&tap.test).filter_map(Expr::as_column);
            format!("{}: {}", self.streams[self.feeds[feed].stream].name, self.columns_identity(feed, columns))
        };
        scope.registers.iter().map(register).collect()
    }
}
