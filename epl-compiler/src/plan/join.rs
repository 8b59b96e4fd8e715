//! The plan of an interval join.
//!
//! The join keeps events, never partial matches. Each match has one *trigger*: the event that ends last or,
//! if the pattern has an open end, the one that starts first. A [`Search`] starts from each trigger and finds
//! the other events one alias at a time, by key and by range of time, so the work is near the size of the
//! output. The cost of a step for each partial match is:
//!
//! - [`Step::Bind`]: a look-up, then a constant for each event in range.
//! - [`Step::Collect`] with no qualifiers or groups: a look-up, then a logarithm of the list's length
//!   (its whole length for the aggregates that keep every value).
//! - [`Step::Collect`] otherwise: a constant for each event in range, or for each pane if there are [`Panes`].

use serde::{Deserialize, Serialize};

use super::Grid;
use crate::expr::Expr;
use crate::time::Micros;
use crate::value::Type;

/// The position of an alias in its query's `FROM`.
pub type AliasId = usize;

/// A set of one query's aliases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AliasSet(u64);

impl AliasSet {
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn of(alias: AliasId) -> Self {
        Self(1 << alias)
    }

    pub fn insert(&mut self, alias: AliasId) {
        self.0 |= 1 << alias;
    }

    pub fn contains(self, alias: AliasId) -> bool {
        self.0 >> alias & 1 == 1
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn is_subset(self, other: Self) -> bool {
        self.minus(other).is_empty()
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = AliasId> + Clone {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |&alias| self.contains(alias))
    }

    /// The one alias in the set.
    pub fn only(self) -> Option<AliasId> {
        (self.len() == 1).then(|| self.0.trailing_zeros() as usize)
    }
}

impl FromIterator<AliasId> for AliasSet {
    fn from_iter<I: IntoIterator<Item = AliasId>>(aliases: I) -> Self {
        aliases.into_iter().fold(Self::default(), |set, alias| set.union(Self::of(alias)))
    }
}

/// Finds the matches of one query.
#[derive(Clone, Debug, Serialize)]
pub struct Join {
    /// The names of the aliases.
    pub aliases: Vec<String>,
    /// What is kept of each of the node's feeds.
    pub tables: Vec<Table>,
    /// One search for each `|` branch and each alias that can be its trigger.
    pub searches: Vec<Search>,
    /// The types of the row's columns.
    pub columns: Vec<Type>,
    /// The longest that a match can last, if there is a limit.
    pub span: Option<Micros>,
    /// Whether a row's start can differ from its end.
    pub has_length: bool,
    /// Whether event order decides between events of one time.
    pub is_ordered: bool,
    /// Whether a match that starts before the last one ended is dropped.
    pub is_batchmode: bool,
    /// Whether matches go through [`Search::serial`] and [`Search::select`] one at a time, in order.
    pub is_stateful: bool,
    /// The query's position in the program, which orders the rows that one event causes.
    pub statement: u32,
    /// The longest chain of queries, without a delay, that leads to this one.
    pub level: u32,
}

/// The recent events of one feed, in event order.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Table {
    /// How long after its end an event can still be part of a match.
    pub retention: Micros,
    /// The key columns of each index. An empty key puts all events in one list.
    pub indexes: Vec<Vec<usize>>,
    /// If set, a row stands for all the events of one pane and group.
    pub panes: Option<Panes>,
    /// Whether some branch needs one of its events. Ticks far from all such events are never made.
    pub is_required: bool,
    /// Times at which an event is likely to surprise the query's author, and so is counted.
    pub watches: Vec<Watch>,
    /// In the join of a [`Family`](super::Family), the column that says which variant an event is for.
    pub variant: Option<usize>,
}

/// Between two ticks, a window holds either all the events or none, so only their aggregates are kept.
#[derive(Clone, Debug, Serialize)]
pub struct Panes {
    /// The ticks. The events at the very time of a tick are a pane of their own.
    pub grids: Vec<Grid>,
    /// The columns whose values get separate aggregates.
    pub key: Vec<usize>,
    /// The aggregates, as the step that reads the table lists them.
    pub aggregates: Vec<Aggregate>,
}

/// Counts the events that end in the `width` microseconds from a time on the grid.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Watch {
    /// Where each stretch starts.
    pub grid: Grid,
    /// How long it is.
    pub width: Micros,
    /// What happens to those events.
    pub trap: Trap,
}

/// A meaning of SODSQL that is likely to surprise, and that `ORDERED` cures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trap {
    /// An event on a tick is in neither the window that ends there nor the one that starts there.
    OnTick,
    /// An event between a tick and its delayed copy is in both.
    CountedTwice,
    /// An event came next in event order, but is not later in time.
    Tie,
}

/// An event's start or its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Edge {
    /// The start.
    Start,
    /// The end.
    End,
}

/// The start or end of the event that an alias is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Moment {
    /// The alias.
    pub alias: AliasId,
    /// Which of its two times.
    pub edge: Edge,
}

impl Moment {
    /// The start of `alias`.
    pub fn start(alias: AliasId) -> Self {
        Self { alias, edge: Edge::Start }
    }

    /// The end of `alias`.
    pub fn end(alias: AliasId) -> Self {
        Self { alias, edge: Edge::End }
    }
}

/// Whether a match stretches beyond its events.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Extent {
    /// It runs from its earliest start to its latest end.
    Closed,
    /// It starts this long before its end.
    OpenStart(Micros),
    /// It ends this long after its start, and the search runs then.
    OpenEnd(Micros),
}

/// Finds the matches of one branch that have one alias as their trigger.
#[derive(Clone, Debug, Serialize)]
pub struct Search {
    /// The position of the branch in the pattern.
    pub branch: usize,
    /// The alias that the search starts from.
    pub trigger: AliasId,
    /// The branch's plain aliases, in pattern order.
    pub plain: Vec<AliasId>,
    /// Those of which one starts the match, unless all can. What is behind a `Rel` or a `Per` is earlier still.
    pub starts: Option<Vec<AliasId>>,
    /// The alias that `GROUP BY` splits. After its step it is bound to the first event of the group.
    pub grouped: Option<AliasId>,
    /// The table of each alias that the branch has.
    pub tables: Vec<Option<usize>>,
    /// The times of a match.
    pub extent: Extent,
    /// Whether later events of the same time could change a match, which then comes after all of them.
    pub closes_instant: bool,
    /// The columns that name the partition. They are the trigger's, unless that is a mere time.
    pub partition: Vec<(AliasId, usize)>,
    /// Whether the steps meet a trigger's matches in the order of `BATCHMODE`, which keeps at most one of them.
    /// The search can then stop at the first.
    pub binds_in_order: bool,
    /// The steps that find the matches.
    pub steps: Vec<Step>,
    /// The steps that use state.
    pub serial: Vec<Step>,
    /// The steps that only `select` needs, and that are therefore run on the matches that are kept.
    pub finish: Vec<Step>,
    /// The row.
    pub select: Vec<Expr>,
}

/// One step of a search, applied to every partial match.
#[derive(Clone, Debug, Serialize)]
pub enum Step {
    /// Extends it with each event that the look-up finds.
    Bind(Lookup),
    /// Drops it unless the check holds.
    Check(Check),
    /// Counts and aggregates the events of a `!` or `^` alias.
    Collect(Collect),
}

/// Finds the events of one alias that have a key and end in a range.
#[derive(Clone, Debug, Serialize)]
pub struct Lookup {
    /// The alias.
    pub alias: AliasId,
    /// The index of its table.
    pub index: usize,
    /// Where the key comes from.
    pub probe: Probe,
    /// An event ends at or after each of these moments plus its offset.
    pub earliest: Vec<(Moment, Micros)>,
    /// An event ends at or before each of these moments plus its offset.
    pub latest: Vec<(Moment, Micros)>,
    /// The bound aliases that come just before it in a sequence. An event that ends when one of those does is
    /// judged by event order under `ORDERED`, and otherwise counted as a [`Trap::Tie`].
    pub after: Vec<AliasId>,
    /// Likewise, those that come just after it.
    pub before: Vec<AliasId>,
    /// The most by which the ends of two events that it finds can differ.
    pub width: Micros,
    /// Whether the trigger is a moment of `Rel` or `Per`, and each event found is one of those that caused it.
    pub finds_causes: bool,
    /// What `Cou` asks of the events' order.
    pub run: Run,
}

/// Limits a look-up to the events from one to another in event order, whatever the query makes of ties.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Run {
    /// The bound alias before which none comes.
    pub first: Option<AliasId>,
    /// The bound alias after which none comes.
    pub last: Option<AliasId>,
    /// If set, only the event that is this far back from `last` in its index, where `last` itself is number 1.
    pub nth: Option<u32>,
}

impl Search {
    /// Whether a trigger tells its partition, and no event of a match is before the match's start. `BATCHMODE` can
    /// then pass over the events before the last match kept.
    pub fn has_floors(&self) -> bool {
        self.starts.is_none() && self.partition.iter().all(|column| column.0 == self.trigger)
    }
}

/// The key of a look-up.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Probe {
    /// There is none.
    All,
    /// The one under which this index of its table holds the event of this bound alias. It needs no hashing.
    SameAs(AliasId, usize),
    /// These values.
    Key(Vec<Expr>),
}

/// A test of a partial match.
#[derive(Clone, Debug, Serialize)]
pub enum Check {
    /// The condition is true.
    Condition(Expr),
    /// The second moment is at most this long after the first.
    Span(Moment, Moment, Micros),
    /// The first alias ends before the second starts, in event order.
    Precedes(AliasId, AliasId),
    /// Two aliases of one stream are bound to different events.
    Distinct(AliasId, AliasId),
    /// The alias ends at least this long after the run's first event.
    Observed(AliasId, Micros),
}

/// How many events a `!` or `^` alias must have.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Cardinality {
    /// `!`
    Absent,
    /// `^+`
    AtLeastOne,
    /// `^*`
    Any,
    /// `^n`
    Exactly(u64),
}

impl Cardinality {
    /// Whether a list of this length will do.
    #[inline]
    pub fn accepts(self, count: u64) -> bool {
        match self {
            Self::Absent => count == 0,
            Self::AtLeastOne => count > 0,
            Self::Any => true,
            Self::Exactly(wanted) => count == wanted,
        }
    }
}

/// Counts and aggregates the events of a `!` or `^` alias.
#[derive(Clone, Debug, Serialize)]
pub struct Collect {
    /// The candidates.
    pub lookup: Lookup,
    /// What else a candidate must pass, given the bound aliases.
    pub qualifiers: Vec<Check>,
    /// The length that each list must have.
    pub cardinality: Cardinality,
    /// If there are any, each distinct set of these values is a list, and a partial match, of its own.
    pub group_by: Vec<Expr>,
    /// What is computed of each list.
    pub aggregates: Vec<Aggregate>,
    /// Whether, ties apart, the list is just the later events of the look-up in the step before, so that one pass
    /// over those serves both steps.
    pub is_rest_of_bind: bool,
}

/// An aggregate over a list of events.
#[derive(Clone, Debug, Serialize)]
pub struct Aggregate {
    /// The slot that expressions read it from.
    pub slot: usize,
    /// The function.
    pub function: AggregateFunction,
    /// Its arguments, for each event.
    pub arguments: Vec<Expr>,
    /// The type of its result.
    pub ty: Type,
}

/// An aggregate function. All but `Head` skip nulls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum AggregateFunction {
    /// The number of values.
    Count,
    /// The exact sum, rounded once.
    Sum,
    /// The mean.
    Average,
    /// The sample standard deviation.
    Stddev,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The first.
    First,
    /// The last.
    Last,
    /// The value of the first event, even if it is null.
    Head,
    /// The first argument where the second is least.
    ArgMin,
    /// The first argument where the second is greatest.
    ArgMax,
    /// The number of distinct values.
    CountDistinct,
    /// The values as text, joined by commas.
    ToString,
    /// The distinct values as text, joined by commas.
    ToStringDistinct,
    /// The values as a list.
    List,
}

impl AggregateFunction {
    /// Each name that a query may use, the usual one first.
    pub(crate) const NAMES: [(&str, Self); 16] = [
        ("count", Self::Count),
        ("sum", Self::Sum),
        ("average", Self::Average),
        ("avg", Self::Average),
        ("stddev", Self::Stddev),
        ("min", Self::Min),
        ("max", Self::Max),
        ("first", Self::First),
        ("last", Self::Last),
        ("argmin", Self::ArgMin),
        ("argmax", Self::ArgMax),
        ("countdistinct", Self::CountDistinct),
        ("tostring", Self::ToString),
        ("tostringdistinct", Self::ToStringDistinct),
        ("tolist", Self::List),
        ("collect", Self::List),
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|known| known.0.eq_ignore_ascii_case(name)).map(|known| known.1)
    }

    /// Its usual name.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|known| known.1 == self).map_or("head", |known| known.0)
    }
}
