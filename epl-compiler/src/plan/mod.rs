//! The plan: everything that the engine needs to run a program, and that `explain` prints.
//!
//! Events travel on [`Stream`]s. A [`Feed`] filters a stream, keeps the columns that one [`Node`] needs, and
//! routes them to workers. A node's kernel turns its feeds into rows, and its [`Output`]s print them or put
//! them on other streams. Nodes that need no exchange between them run in one [`Stage`].
//!
//! A plan does not depend on the number of workers.

mod cron;
mod dot;
mod explain;
mod explain_reactor;
mod identity;
mod join;
pub(crate) mod layers;
mod notation;
pub(crate) mod picture;
pub mod reactor;
mod realtime;
mod sharing;
mod svg;

use serde::Serialize;

pub use cron::Cron;
pub use identity::{FeedIdentity, Holder};
pub use join::*;
pub use picture::Figure;
pub use realtime::{Rate, Schedule};
pub use sharing::*;

use crate::Limits;
use crate::expr::Expr;
use crate::time::Micros;
use crate::value::{Type, Value};

/// An index into [`Plan::streams`].
pub type StreamId = usize;
/// An index into [`Plan::queries`].
pub type QueryId = usize;
/// An index into [`Plan::feeds`].
pub type FeedId = usize;
/// An index into [`Plan::nodes`].
pub type NodeId = usize;

/// The name of an event's start, in milliseconds.
pub const START_TIME: &str = "_start_time_";
/// The name of an event's end, in milliseconds.
pub const END_TIME: &str = "_end_time_";
/// The field of an output row that names its query.
pub const QUERY_NAME: &str = "_query_";
/// The field of an input row that names its stream.
pub const STREAM_NAME: &str = "_stream_";
/// The names that every output row has, and that a column therefore cannot.
pub const ROW_FIELDS: [&str; 3] = [QUERY_NAME, START_TIME, END_TIME];
/// The name of a map column that holds all the fields of an event whose fields are not known in advance.
pub const EVERY_FIELD: &str = "*";
/// With lineage, the list that names the input rows behind an event or a row.
pub const LINEAGE: &str = "_lineage_";
/// The built-in stream that has an event for each late row.
pub const LATE_STREAM: &str = "_late_";

/// A compiled program. Displays as the text that `epl explain` prints.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    /// Inputs, timers and the streams that queries write.
    pub streams: Vec<Stream>,
    /// The queries, in the order of the program.
    pub queries: Vec<Query>,
    /// The edges from streams to nodes.
    pub feeds: Vec<Feed>,
    /// The stateful operators.
    pub nodes: Vec<Node>,
    /// The nodes in groups. Events only move from a stage to itself or to a later one.
    pub stages: Vec<Stage>,
    /// The feeds and nodes that run together.
    pub sharing: Sharing,
    /// The order in which waiting work is done.
    pub schedule: Schedule,
    /// Those that it was compiled under. The engine keeps to the ones that concern a run.
    pub limits: Limits,
}

impl Plan {
    /// The streams that the host feeds.
    pub fn inputs(&self) -> impl Iterator<Item = (StreamId, &Stream, &Input)> {
        self.streams.iter().enumerate().filter_map(|(id, stream)| Some((id, stream, stream.input.as_ref()?)))
    }

    /// The input stream called `name`.
    pub fn input(&self, name: &str) -> Option<StreamId> {
        self.inputs().find(|input| input.1.name == name).map(|input| input.0)
    }

    /// The feeds that get the events of one of `node`'s inserts. A node reads its own undelayed events by itself.
    pub fn readers(&self, node: NodeId, insert: &Insert) -> impl Iterator<Item = FeedId> {
        let is_own = move |feed: FeedId| insert.delay.is_none() && self.feeds[feed].node == node;
        self.streams[insert.stream].readers.iter().copied().filter(move |&feed| !is_own(feed))
    }

    /// The nodes that read what `node` writes, once for each feed.
    pub fn next_nodes(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let inserts = self.nodes[node].outputs.iter().filter_map(|output| match output {
            Output::Insert(insert) => Some(insert),
            Output::Print(_) => None,
        });
        inserts.flat_map(move |insert| self.readers(node, insert)).map(|feed| self.feeds[feed].node)
    }

    /// The query called `name`.
    pub fn query(&self, name: &str) -> Option<QueryId> {
        self.queries.iter().position(|query| query.name == name)
    }

    /// The queries that the program names. Those after them are [parts](Query::part).
    pub fn named_queries(&self) -> &[Query] {
        &self.queries[..self.queries.partition_point(|query| query.part.is_none())]
    }
}

/// A stream of events.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stream {
    /// Its name in the program.
    pub name: String,
    /// The columns of its batches. An input has only those that some query reads.
    pub fields: Vec<Field>,
    /// Whether an event's start may differ from its end.
    pub intervals: bool,
    /// Set if the host may feed it.
    pub input: Option<Input>,
    /// Set if it is a timer, or a delayed copy of one. Each reader makes the ticks that it needs.
    pub ticks: Option<Ticks>,
    /// Whether queries write to it.
    pub is_written: bool,
    /// The feeds that read it.
    pub readers: Vec<FeedId>,
}

impl Stream {
    /// Whether it is a reference table, whose events are updates.
    pub fn is_table(&self) -> bool {
        self.input.as_ref().is_some_and(|input| !input.key.is_empty())
    }

    /// The columns of a reference table's key.
    pub fn table_key(&self) -> Vec<usize> {
        let key = self.input.iter().flat_map(|input| &input.key);
        key.filter_map(|name| self.fields.iter().position(|field| field.name == *name)).collect()
    }
}

/// A column of a stream or of a query's rows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Field {
    /// Its name. In an input, dots may be a path into nested objects.
    pub name: String,
    /// What it holds.
    pub ty: Type,
    /// Whether it is declared `TIMESTAMP`: read as a time, and held as milliseconds.
    pub is_timestamp: bool,
    /// Whether it is the [`LINEAGE`] that the compiler has added, and not a field of the data.
    pub is_lineage: bool,
    /// For an undeclared field, what the program uses it as. `Double` stands for any number.
    #[serde(skip)]
    pub usage: Option<Type>,
}

impl Field {
    pub(crate) fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, is_timestamp: false, is_lineage: false, usage: None }
    }
}

/// What the program says about reading an input stream.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Input {
    /// Whether it has a `CREATE STREAM`.
    pub is_declared: bool,
    /// The names of all the fields that it declares, read or not, for data that has no header.
    pub declared_fields: Vec<String>,
    /// The field that holds the event's time.
    pub time_field: Option<String>,
    /// How much disorder to wait for on a live source.
    pub watermark: Option<Micros>,
    /// How fast its events can come.
    pub rates: Vec<Rate>,
    /// If it is a reference table, the fields of its key.
    pub key: Vec<String>,
    /// Where the program compares one of its undeclared fields with another undeclared field.
    #[serde(skip)]
    pub compared_with: Vec<Compared>,
}

/// A comparison of two fields whose types come from the data.
#[derive(Clone, Debug, PartialEq)]
pub struct Compared {
    /// The field of the stream that lists this.
    pub name: String,
    /// The other field, and its stream.
    pub other: (StreamId, String),
    /// Whether it asks which is the greater, and not just whether they are equal.
    pub is_order: bool,
}

/// Ticks at `start + k × period + delay`, from the last `start + k × period` before the run's first event.
#[derive(Clone, Debug, Serialize)]
pub struct Ticks {
    /// The time between ticks.
    pub period: Micros,
    /// The first tick of the timer.
    pub start: Micros,
    /// How far this copy is behind the timer.
    pub delay: Micros,
    /// The value of each of the stream's fields.
    pub values: Vec<Value>,
}

impl Ticks {
    /// The times of all the ticks, as a grid.
    pub fn grid(&self) -> Grid {
        Grid { period: self.period, phase: (self.start + self.delay).rem_euclid(self.period) }
    }
}

/// The times `phase + k × period`, for every whole `k`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Grid {
    /// The distance between times.
    pub period: Micros,
    /// The least time that is not negative.
    pub phase: Micros,
}

impl Grid {
    /// The first time on the grid that is not before `time`.
    pub fn at_or_after(self, time: Micros) -> Micros {
        time + (self.phase - time).rem_euclid(self.period)
    }
}

/// A query, as its readers see it.
#[derive(Clone, Debug, Serialize)]
pub struct Query {
    /// Its name.
    pub name: String,
    /// The columns of its rows.
    pub columns: Vec<Field>,
    /// Its `WITHIN`, if a match needs events at two different times.
    pub needs_span: Option<Micros>,
    /// Whether its rows are wanted.
    pub is_printed: bool,
    /// A digest of its words, and of those of the functions and the context that it uses.
    #[serde(skip)]
    pub definition: u128,
    /// The position of its source among those that were compiled.
    #[serde(skip)]
    pub source: usize,
    /// If the program does not name it, the pattern that it matches for composite operators of other queries.
    pub part: Option<String>,
    /// How long after its last event a row may appear.
    pub deadline: Option<Micros>,
    /// Its pattern as it is written, if it is a SODSQL query.
    #[serde(skip)]
    pub figure: Option<Figure>,
}

/// The part of a stream that one node needs. It is computed before the exchange.
#[derive(Clone, Debug, Serialize)]
pub struct Feed {
    /// The stream read.
    pub stream: StreamId,
    /// Conditions on an event, tested in order.
    pub filter: Vec<Expr>,
    /// The values kept of each event.
    pub columns: Vec<Expr>,
    /// The workers that get an event.
    pub route: Route,
    /// The node fed.
    pub node: NodeId,
}

/// Which workers get an event.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Route {
    /// The one that it is on.
    Stay,
    /// The one that owns the values of these columns of the feed.
    Key(Vec<usize>),
    /// Any one, so that all get a share.
    Spread,
    /// All of them.
    Everywhere,
    /// The one with this number, modulo the number of workers.
    Single(usize),
}

/// A stateful operator.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    /// The name of the query or stream that it works for.
    pub name: String,
    /// Its inputs.
    pub feeds: Vec<FeedId>,
    /// What it does.
    pub kernel: Kernel,
    /// Where its rows go.
    pub outputs: Vec<Output>,
    /// The index of its stage.
    pub stage: usize,
    /// The nodes of that stage that write to its feeds, each with the least delay on the way.
    pub writers: Vec<(NodeId, Micros)>,
    /// The shortest deadline among the queries that wait for it.
    pub deadline: Option<Micros>,
}

/// What a node does.
#[derive(Clone, Debug, Serialize)]
pub enum Kernel {
    /// Finds the matches of a pattern.
    Join(Join),
    /// Drops repeats.
    Suppress(Suppress),
    /// Runs Esper statements.
    Reactor(reactor::Reactor),
    /// Looks events up in a reference table.
    Enrich(Enrich),
    /// Counts the events that keep to a rate. Its feed has the key, if there is one.
    Meter(Rate),
}

/// Passes on the first event of each key, and drops those that end within `span` after it, inclusive.
#[derive(Clone, Debug, Serialize)]
pub struct Suppress {
    /// The clause that asked for it.
    pub purpose: Purpose,
    /// The columns of the key.
    pub key: Vec<usize>,
    /// Whether an event's start is part of the key too.
    pub by_start: bool,
    /// Whether an event with a null in its key always passes.
    pub passes_nulls: bool,
    /// How long a key is remembered.
    pub span: Micros,
}

/// Passes on the events of its first feed, each with the latest update of its key from the second, or with nulls.
#[derive(Clone, Debug, Serialize)]
pub struct Enrich {
    /// How many columns the key has. They are the last of both feeds, and are not passed on.
    pub key_width: usize,
    /// The types of an update's other columns.
    pub types: Vec<Type>,
}

/// Why repeats are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Purpose {
    /// `DEDUPLICATE` on an input, or `INTO ... WATERMARK`.
    Duplicates,
    /// `THROTTLE`.
    Throttle,
    /// `Rel` and `Per`, which need each time once.
    Moments,
}

/// A destination for a node's rows.
#[derive(Clone, Debug, Serialize)]
pub enum Output {
    /// The rows of this query. Columns past the query's own are left off.
    Print(QueryId),
    /// Events of a stream.
    Insert(Insert),
}

/// Makes events of rows.
#[derive(Clone, Debug, Serialize)]
pub struct Insert {
    /// The stream written.
    pub stream: StreamId,
    /// The value of each of its fields. Under `split`, the row has one more column: the copy's number.
    pub columns: Vec<Expr>,
    /// If set, both times become the row's end plus this.
    pub delay: Option<Delay>,
    /// How many events to make of each row.
    pub split: Option<u64>,
    /// If set, it tells these events from those that the node's other inserts make of the same row.
    pub ordinal: Option<u64>,
}

/// How long an event is held back.
#[derive(Clone, Debug, Serialize)]
pub enum Delay {
    /// The same for all rows.
    Fixed(Micros),
    /// Milliseconds computed from the row.
    Millis(Expr),
    /// One period for the first event that `split` makes of a row, two for the second, and so on.
    Periods(Micros),
}

impl Insert {
    /// The least time from a row's end to the end of its event.
    pub fn least_delay(&self) -> Micros {
        if let Some(Delay::Fixed(delay)) = self.delay { delay } else { 0 }
    }
}

/// Nodes that run in one timely operator.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stage {
    /// Single nodes and cycles of nodes. Each comes after those that feed it.
    pub groups: Vec<Vec<NodeId>>,
}
