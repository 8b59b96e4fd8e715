//! Checked program to plan.
//!
//! For each query, [`keys`] sorts the conditions into filters, keys and the rest; [`routing`] shares the work
//! between workers; [`timing`] bounds the distances between events; and [`search`] orders the steps. This
//! module wires the resulting nodes together, and [`stages`] groups them into operators.

mod cohorts;
mod inputs;
mod join;
mod keys;
mod lookups;
mod reactor;
mod realtime;
mod routing;
mod search;
mod sharing;
mod stages;
mod tables;
mod timing;
mod traps;

pub(crate) use self::tables::intern;
use crate::Options;
use crate::analyze::{Catalog, Program, Query};
use crate::diagnostic::Diagnostic;
use crate::expr::Expr;
use crate::plan::{
    self, Feed, Field, Insert, Kernel, Node, Output, Plan, Purpose, Route, Schedule, StreamId, Suppress,
};
use crate::syntax::ast::Ties;

/// For each part of the key that a node is routed by, the columns of its rows that equal that part.
type KeyColumns = Option<Vec<Vec<usize>>>;

#[derive(Default)]
struct Planner {
    plan: Plan,
    key_columns: Vec<KeyColumns>,
    enrichments: Vec<(lookups::Enrichment, StreamId)>,
}

pub(crate) fn plan(program: Program, options: &Options, problems: &mut Vec<Diagnostic>) -> Plan {
    let Program { catalog, queries } = program;
    let is_printed = |query: &Query| {
        query.part.is_none() && options.only.as_ref().is_none_or(|only| only.contains(&query.name.text))
    };
    let (is_live, is_read) = liveness(&queries, &catalog, is_printed);

    let mut planner = Planner::default();
    planner.plan.streams.clone_from(&catalog.streams);
    let readable: Vec<StreamId> = (0..catalog.streams.len())
        .map(|id| if is_read[id] { planner.deduplicated(id, &catalog) } else { id })
        .collect();
    let mut members = Vec::new();
    for (id, mut query) in queries.into_iter().enumerate() {
        let needs_span =
            query.ties == Ties::Strict && query.branches.iter().all(|branch| !branch.shape.order.is_empty());
        planner.plan.queries.push(plan::Query {
            name: query.name.text.clone(),
            columns: query.columns.iter().cloned().chain(removal_flag(&query)).collect(),
            needs_span: query.within.filter(|_| needs_span && is_live[id] && query.part.is_none()),
            is_printed: is_printed(&query),
            definition: query.definition,
            source: query.source,
            part: query.part.clone(),
            deadline: query.deadline,
            figure: query.figure.take(),
        });
        if is_live[id] {
            query.inserts.retain(|(insert, _)| is_read[insert.stream]);
            let reads = query.aliases.iter().map(|alias| alias.1).collect();
            if query.esper.is_none() {
                query.aliases.iter_mut().for_each(|alias| alias.1 = readable[alias.1]);
                planner.enrich(&mut query);
                planner.query(id, &query, problems);
            }
            members.push(reactor::Member { id, query, reads });
        }
    }
    planner.reactors(&members, &catalog, &readable, problems);
    (0..catalog.streams.len()).filter(|&stream| is_read[stream]).for_each(|stream| planner.add_meters(stream));
    let Planner { mut plan, key_columns, .. } = planner;
    realtime::spread_deadlines(&mut plan);
    let has_deadline = plan.nodes.iter().any(|node| node.deadline.is_some());
    plan.schedule = options.schedule.unwrap_or(if has_deadline { Schedule::Priority } else { Schedule::Arrival });
    stages::assign(&mut plan, &key_columns);
    inputs::keep_read_fields(&mut plan, &catalog, options, problems);
    (plan.sharing, plan.limits) = (sharing::plan(&plan, &|_| Default::default()), options.limits);
    plan
}

/// The column that marks the rows that have left, for a statement that prints those beside the new ones.
fn removal_flag(query: &Query) -> Option<Field> {
    let prints_both = query.esper.as_ref()?.printed == plan::reactor::Selector::Both;
    prints_both.then(|| Field::new(plan::reactor::REMOVED, crate::Type::Boolean))
}

/// Which queries and which streams the printed rows depend on.
pub(crate) fn liveness(
    queries: &[Query],
    catalog: &Catalog,
    is_printed: impl Fn(&Query) -> bool,
) -> (Vec<bool>, Vec<bool>) {
    let mut writers = vec![Vec::new(); catalog.streams.len()];
    for (id, query) in queries.iter().enumerate() {
        query.inserts.iter().for_each(|(insert, _)| writers[insert.stream].push(id));
    }
    let (mut is_live, mut is_read) = (vec![false; queries.len()], vec![false; writers.len()]);
    let mut pending: Vec<usize> = (0..queries.len()).filter(|&id| is_printed(&queries[id])).collect();
    while let Some(id) = pending.pop() {
        is_live[id] = true;
        for &(_, stream) in &queries[id].aliases {
            is_read[stream] = true;
            pending.append(&mut writers[stream]);
        }
    }
    (is_live, is_read)
}

fn every_column(fields: &[Field]) -> Vec<Expr> {
    fields.iter().enumerate().map(|(column, field)| Expr::field(0, column, field.ty)).collect()
}

impl Planner {
    fn add_node(&mut self, name: &str, feeds: Vec<Feed>, kernel: Kernel, outputs: Vec<Output>, key: KeyColumns) {
        let ids = self.plan.feeds.len()..self.plan.feeds.len() + feeds.len();
        for (id, feed) in ids.clone().zip(feeds) {
            self.plan.streams[feed.stream].readers.push(id);
            self.plan.feeds.push(Feed { node: self.plan.nodes.len(), ..feed });
        }
        self.plan.nodes.push(Node {
            name: name.into(),
            feeds: ids.collect(),
            kernel,
            outputs,
            stage: 0,
            writers: Vec::new(),
            deadline: None,
        });
        self.key_columns.push(key);
    }

    /// A stream that the program does not name, between two nodes.
    fn add_stream(&mut self, name: String, fields: Vec<Field>, intervals: bool) -> StreamId {
        self.plan.streams.push(plan::Stream { name, fields, intervals, is_written: true, ..plan::Stream::default() });
        self.plan.streams.len() - 1
    }

    /// Writes rows to `stream` as they are.
    fn copy_to(&self, stream: StreamId) -> Output {
        let columns = every_column(&self.plan.streams[stream].fields);
        Output::Insert(Insert { stream, columns, delay: None, split: None, ordinal: None })
    }

    fn add_suppress(&mut self, name: &str, stream: StreamId, suppress: Suppress, outputs: Vec<Output>) {
        let is_keyed = !suppress.key.is_empty();
        let route = if is_keyed { Route::Key(suppress.key.clone()) } else { Route::Single(0) };
        let key = is_keyed.then(|| suppress.key.iter().map(|&column| vec![column]).collect());
        let columns = every_column(&self.plan.streams[stream].fields);
        let feed = Feed { stream, filter: Vec::new(), columns, route, node: 0 };
        self.add_node(name, vec![feed], Kernel::Suppress(suppress), outputs, key);
    }

    /// Drops the events of `stream` that equal an earlier one in their times and fields.
    fn equal_events(&self, stream: StreamId) -> Suppress {
        let fields = &self.plan.streams[stream].fields;
        let key = (0..fields.len()).filter(|&column| !fields[column].is_lineage).collect();
        Suppress { purpose: Purpose::Duplicates, key, by_start: true, passes_nulls: false, span: 0 }
    }

    /// The stream that the readers of `stream` really read.
    fn deduplicated(&mut self, stream: StreamId, catalog: &Catalog) -> StreamId {
        let Some(key) = catalog.details[stream].deduplicate.clone() else { return stream };
        let plan::Stream { name, fields, intervals, input, is_written, .. } = catalog.streams[stream].clone();
        let span = input.and_then(|input| input.watermark).unwrap_or(0);
        let suppress = match self.equal_events(stream) {
            equal if key.is_empty() => equal,
            equal => Suppress { key, by_start: false, passes_nulls: true, span, ..equal },
        };
        let unique = self.add_stream(format!("{name} (deduplicated)"), fields, intervals);
        self.plan.streams[unique].is_written = is_written;
        self.add_suppress(&name, stream, suppress, vec![self.copy_to(unique)]);
        unique
    }

    fn query(&mut self, id: plan::QueryId, query: &Query, problems: &mut Vec<Diagnostic>) {
        let name = &query.name.text;
        let mut outputs: Vec<Output> =
            self.plan.queries[id].is_printed.then_some(Output::Print(id)).into_iter().collect();
        for (insert, exactly_once) in &query.inserts {
            let mut insert = insert.clone();
            if *exactly_once {
                let plan::Stream { name: target, fields, intervals, .. } = self.plan.streams[insert.stream].clone();
                let repeats = self.add_stream(format!("{target} (from {name})"), fields, intervals);
                let purpose = if query.part.is_some() { Purpose::Moments } else { Purpose::Duplicates };
                self.add_suppress(
                    name,
                    repeats,
                    Suppress { purpose, ..self.equal_events(repeats) },
                    vec![self.copy_to(insert.stream)],
                );
                insert.stream = repeats;
            }
            outputs.push(Output::Insert(insert));
        }
        if let Some(period) = query.throttle {
            let key_fields =
                query.throttle_key.iter().enumerate().map(|(at, &ty)| Field::new(format!("key{}", at + 1), ty));
            let fields: Vec<Field> = query.columns.iter().cloned().chain(key_fields).collect();
            let key = (query.columns.len()..fields.len()).collect();
            let all = self.add_stream(format!("{name} (before THROTTLE)"), fields, query.has_length);
            let suppress =
                Suppress { purpose: Purpose::Throttle, key, by_start: false, passes_nulls: false, span: period - 1 };
            self.add_suppress(name, all, suppress, outputs);
            outputs = vec![self.copy_to(all)];
        }
        let (join, feeds, key) = join::plan(id, query, &self.plan.streams, problems);
        self.add_node(name, feeds, Kernel::Join(join), outputs, key);
    }
}
