//! What the engine has to say besides rows. It travels as data, and the workers carry on.

use std::collections::BTreeMap;
use std::fmt;

use epl_compiler::Plan;
use epl_compiler::plan::{NodeId, QueryId, Trap};
use epl_compiler::time::{Micros, format_time};
use serde::{Deserialize, Serialize};

use crate::data::{Place, Position};

/// An item of the second output stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Notice {
    /// An event or a row was dropped.
    Rejected(Rejection),
    /// A query has passed the limit on state. It makes no more rows and neither do some others, so what comes after
    /// this is incomplete, though not wrong. No snapshot follows.
    Stopped(Rejection),
    /// The stream of this node has passed the `RATE` that the node checks. No event is dropped for that. Each worker
    /// says so once, and the node's [`Tally`] has fewer rows than events by the number of those that were too many.
    OverRate(NodeId),
    /// What one node did on one worker. Each is sent once, when the input has ended.
    Tally(Tally),
}

impl Notice {
    pub(crate) fn into_rejection(self) -> Option<Rejection> {
        if let Self::Rejected(rejection) | Self::Stopped(rejection) = self { Some(rejection) } else { None }
    }

    /// The rejections among `notices`, each once, although an event that two aliases read fails in both.
    pub(crate) fn failures(notices: Vec<Self>, plan: &Plan) -> impl Iterator<Item = Failure> {
        let rejections: std::collections::BTreeSet<_> = notices.into_iter().filter_map(Self::into_rejection).collect();
        rejections.into_iter().map(|rejection| rejection.into_failure(plan))
    }
}

/// An event or a row that was dropped, in the program's own names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Failure {
    /// Its event time, if it has one.
    pub time: Option<Micros>,
    /// The query that dropped it, or the stream that it was for.
    pub origin: String,
    /// Why.
    pub cause: String,
}

impl Failure {
    pub(crate) fn new(origin: &str, time: Option<Micros>, cause: impl ToString) -> Self {
        Self { time, origin: origin.into(), cause: cause.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = self.time.map(|time| format!(" at {}", format_time(time))).unwrap_or_default();
        write!(f, "{}{at}: {}", self.origin, self.cause)
    }
}

/// An event or a row that could not be used. They sort by time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rejection {
    /// When it happened, in event time.
    pub time: Micros,
    /// The input row that caused it, unless a tick or a delay did.
    pub position: Option<Position>,
    /// The node that dropped it, or `None` if it was dropped for all.
    pub node: Option<NodeId>,
    /// Which query did, if that node runs several.
    pub query: Option<QueryId>,
    /// Why.
    pub cause: String,
}

impl Rejection {
    /// The name of the query that dropped it, unless it was dropped for all.
    pub fn origin<'a>(&self, plan: &'a Plan) -> Option<&'a str> {
        self.query.map(|query| &*plan.queries[query].name).or(self.node.map(|node| &*plan.nodes[node].name))
    }

    pub(crate) fn into_failure(self, plan: &Plan) -> Failure {
        Failure::new(self.origin(plan).unwrap_or("input"), Some(self.time), self.cause)
    }

    pub(crate) fn new(place: Place<'_>, node: Option<NodeId>, cause: String) -> Self {
        Self { time: place.time, position: place.position(), node, query: None, cause }
    }
}

/// Counts of one node's work on one worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The node.
    pub node: NodeId,
    /// The worker.
    pub worker: usize,
    /// The events that it took in.
    pub events: u64,
    /// The rows that it made.
    pub rows: u64,
    /// The look-ups that a join made and the candidates that it looked at, since the process began. Searches that
    /// it gave up, to try fewer triggers at once, are left out. Joins that run as one count this under the first.
    pub searched: u64,
    /// The most events that its tables held, likewise.
    pub most_held: u64,
    /// The rows that it printed, for each query that had any.
    pub printed: BTreeMap<QueryId, u64>,
    /// How often each trap was met.
    pub traps: BTreeMap<Trap, u64>,
    /// The timeouts that had not fired when the clock stopped: open ends, and delayed events.
    pub pending_timeouts: u64,
    /// Whether a timer window had events and was not yet closed.
    pub has_open_window: bool,
    /// The time that the clock must reach to fire all of those.
    pub pending_until: Option<Micros>,
}

impl Tally {
    /// Adds the counts of `other`, which is of the same node.
    pub fn absorb(&mut self, other: &Tally) {
        (self.events, self.rows) = (self.events + other.events, self.rows + other.rows);
        (self.searched, self.most_held) = (self.searched + other.searched, self.most_held + other.most_held);
        other.printed.iter().for_each(|(&query, rows)| *self.printed.entry(query).or_default() += rows);
        other.traps.iter().for_each(|(&trap, &count)| self.count_trap(trap, count));
        self.add_pending(other.pending_timeouts as usize, other.pending_until);
        self.has_open_window |= other.has_open_window;
    }

    pub(crate) fn count_trap(&mut self, trap: Trap, count: u64) {
        if count > 0 {
            *self.traps.entry(trap).or_default() += count;
        }
    }

    pub(crate) fn add_pending(&mut self, count: usize, last_due: Option<Micros>) {
        self.pending_timeouts += count as u64;
        self.pending_until = self.pending_until.max(last_due);
    }
}
