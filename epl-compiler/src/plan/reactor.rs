//! The plan of a reactor: Esper statements that react to one event at a time, in event order.
//!
//! A statement is a pipeline. Its [`Source`] gives *tuples* that enter and leave: a window's events, a pattern's
//! matches or a join's pairs. Those that pass `where` update the [`Total`]s of their group and yield rows, which
//! `output`, `order by` and `limit` then shape. The statements of one context, and those that feed each other, share
//! a node, so that an event finds its partition once.
//!
//! The cost of an event is constant for windows and for all totals but `median` and `avedev`. A pattern visits only
//! the instances that wait for the event's key and range. A join or a correlated subselect visits the events with
//! an equal key.

use serde::Serialize;

use super::{Cron, QueryId, StreamId};
use crate::expr::Expr;
use crate::scalar::Comparison;
use crate::time::Micros;
use crate::value::Type;

/// The column that is true in a row that has left, under `irstream`.
pub const REMOVED: &str = "_remove_";

/// Names an event of a tuple: a stream's, a pattern's tag, or a row of values that the engine has computed.
pub type Tag = u32;
/// An index into [`Statement::taps`].
pub type TapId = usize;

/// The statements of one node.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Reactor {
    /// The ways in which they keep separate state.
    pub scopes: Vec<Scope>,
    /// The statements, in the order of the program.
    pub statements: Vec<Statement>,
}

/// Divides state into partitions. With no key there is one, which starts with the run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scope {
    /// The context. A key with no context was found by the planner, and its partitions are dropped when idle.
    pub context: Option<String>,
    /// The key of each stream that has one. An event of any other stream goes to every partition.
    pub keys: Vec<Key>,
    /// The values that stand for `(select x from S#lastevent)`.
    pub registers: Vec<(Tap, Expr)>,
}

/// Finds the partition of an event.
#[derive(Clone, Debug, Serialize)]
pub struct Key {
    /// The events that have a partition. The stream's other events are not seen at all.
    pub tap: Tap,
    /// The parts of the key. Each is a column of the feed.
    pub values: Vec<Expr>,
}

/// The events of one stream that pass a test.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Tap {
    /// The stream.
    pub stream: StreamId,
    /// The position of its feed among the node's.
    pub input: usize,
    /// The test. It is a column of the feed, so it is computed for whole batches before the exchange.
    pub test: Option<Expr>,
}

/// One statement.
#[derive(Clone, Debug, Serialize)]
pub struct Statement {
    /// Its query, which is also its position in the program.
    pub query: QueryId,
    /// The index of its scope.
    pub scope: usize,
    /// What it listens to.
    pub taps: Vec<Tap>,
    /// What each alias of its expressions stands for.
    pub aliases: Vec<Alias>,
    /// What each `ExprKind::Aggregate` of its expressions stands for.
    pub computed: Vec<Computed>,
    /// The windows of its source, and then those of its subselects.
    pub views: Vec<View>,
    /// Where its tuples come from.
    pub source: Source,
    /// Its subselects.
    pub subselects: Vec<Subselect>,
    /// `where`.
    pub condition: Option<Expr>,
    /// `group by`.
    pub group_by: Vec<Expr>,
    /// The aggregates of each group.
    pub totals: Vec<Total>,
    /// What a row stands for.
    pub shape: Shape,
    /// `having`.
    pub having: Option<Expr>,
    /// The row.
    pub select: Vec<Expr>,
    /// `select distinct`.
    pub is_distinct: bool,
    /// `output`.
    pub output: Option<(Emit, Every)>,
    /// Each key of `order by`, and whether it is descending.
    pub order_by: Vec<(Expr, bool)>,
    /// The rows to skip, and the most to keep.
    pub limit: Option<(u64, u64)>,
    /// Where its rows go.
    pub destinations: Vec<Destination>,
}

/// An event of a tuple.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Alias {
    /// Its name in the statement.
    pub name: String,
    /// Its tag.
    pub tag: Tag,
    /// Which of the events with that tag, or `None` for the last.
    pub nth: Option<usize>,
    /// Its stream, unless it is a row of computed values.
    pub stream: Option<StreamId>,
}

/// A value that the engine supplies.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Computed {
    /// One of the totals of the statement, or of the subselect that it is in.
    Total(usize),
    /// `current_timestamp`.
    Now,
    /// A part of the partition's key.
    Key(usize),
    /// One of the scope's registers.
    Register(usize),
    /// A value of the event that it is reacting to, on this tap's feed. It takes the place of a register that only that
    /// event could have set. It is null when a partition begins.
    Current(Tap, Expr),
    /// The result of a subselect.
    Subselect(usize),
    /// An aggregate over the tuple's events that have this tag.
    OverTag(Tag, Total),
}

/// An aggregate from which values can be taken out again.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Total {
    /// The function.
    pub function: TotalFunction,
    /// What it aggregates.
    pub argument: Expr,
    /// Which tuples count.
    pub filter: Option<Expr>,
    /// Whether equal values count once.
    pub is_distinct: bool,
    /// Whether values ever leave. If not, it keeps no more than its result needs.
    pub is_sliding: bool,
    /// The type of its result.
    pub ty: Type,
}

/// Esper's aggregate functions. The last three keep nulls, and the others skip them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum TotalFunction {
    /// `count`
    Count,
    /// `sum`
    Sum,
    /// `avg`
    Average,
    /// `stddev`
    Stddev,
    /// `avedev`
    Avedev,
    /// `median`
    Median,
    /// `min`
    Min,
    /// `max`
    Max,
    /// The value that has this many before it.
    First(usize),
    /// The value that has this many after it.
    Last(usize),
    /// All the values, as a list.
    Window,
}

/// A window over the events of one tap, or over a pattern's matches.
#[derive(Clone, Debug, Serialize)]
pub struct View {
    /// The events, with the tag that they get. A pattern's view has none.
    pub tap: Option<(TapId, Tag)>,
    /// The part of the stream's filter that needs a subselect or the clock.
    pub filter: Option<Expr>,
    /// The keys of `groupwin`: each has a window of its own.
    pub group_by: Vec<Expr>,
    /// Which tuples it holds.
    pub window: Window,
    /// Whether it is searched, and if so by which values of a tuple.
    pub index: Option<Vec<Expr>>,
    /// The calls of `prev` and `prior`. Their values join each tuple as it enters, as a row under this tag.
    pub lookbacks: Option<(Tag, Vec<Lookback>)>,
}

/// Which tuples a view holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Window {
    /// None: tuples enter, and never leave.
    Unbounded,
    /// All.
    KeepAll,
    /// The latest so many.
    Length(u64),
    /// Those that came less than this long ago.
    Time(Micros),
    /// Those whose timestamp, in milliseconds, is less than this behind the newest one's.
    ExternallyTimed(Expr, Micros),
    /// The first so many.
    FirstLength(u64),
    /// The latest of each key.
    Unique(Vec<Expr>),
    /// The first of each key.
    FirstUnique(Vec<Expr>),
    /// The last batch of this many.
    LengthBatch(u64),
    /// The last batch of this long, counted from the first tuple.
    TimeBatch(Micros),
}

impl Window {
    /// Whether a tuple can leave it.
    pub fn releases(&self) -> bool {
        !matches!(self, Self::Unbounded | Self::KeepAll | Self::FirstLength(_) | Self::FirstUnique(_))
    }
}

/// A value of earlier tuples.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Lookback {
    /// `prior`: of the tuple that came this many before, in the window or not.
    Prior(usize, Expr),
    /// `prev`: of the tuple in the window that is as many from the newest as the first expression says.
    Previous(Expr, Expr),
    /// `prevtail`: likewise, from the oldest.
    Tail(Expr, Expr),
    /// `prevcount`: the number of tuples in the window.
    Count,
    /// `prevwindow`: of every tuple in the window, newest first.
    All(Expr),
}

/// Where a statement's tuples come from.
#[derive(Clone, Debug, Serialize)]
pub enum Source {
    /// The first view.
    Stream,
    /// The matches of a pattern, through the first view. The first node is the root.
    Pattern(Vec<PatternNode>),
    /// Pairs from the first two views.
    Join(Join),
    /// Runs of rows of the first view.
    Recognize(Box<Recognize>),
}

/// A join of two views.
#[derive(Clone, Debug, Serialize)]
pub struct Join {
    /// Which tuples are kept although they have no partner.
    pub kind: JoinKind,
    /// What makes two tuples partners. The views' indexes hold its equalities.
    pub on: Option<Expr>,
    /// The only side whose tuples look for partners, if there is one.
    pub unidirectional: Option<usize>,
}

/// Which side of a join is kept whole.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum JoinKind {
    /// Neither.
    Inner,
    /// The first.
    Left,
    /// The second.
    Right,
    /// Both.
    Full,
}

/// A query inside an expression.
#[derive(Clone, Debug, Serialize)]
pub struct Subselect {
    /// The index of its view.
    pub view: usize,
    /// The values of the outer tuple that the view's index is searched for.
    pub probe: Vec<Expr>,
    /// `where`.
    pub condition: Option<Expr>,
    /// Whether `condition` reads the outer tuple, so that totals must be computed for each.
    pub is_correlated: bool,
    /// If there are any, the subselect has one row.
    pub totals: Vec<Total>,
    /// `having`.
    pub having: Option<Expr>,
    /// Its column.
    pub select: Expr,
    /// What it gives.
    pub result: SubselectResult,
}

/// What a subselect gives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum SubselectResult {
    /// The value of its only row, or null.
    Single,
    /// Whether it has a row.
    Exists,
    /// The values of all its rows.
    List,
}

/// An operator of a pattern.
#[derive(Clone, Debug, Serialize)]
pub struct PatternNode {
    /// What it does.
    pub operator: PatternOperator,
    /// Its operands.
    pub children: Vec<usize>,
    /// Its position among its parent's operands.
    pub position: usize,
}

/// What a node of a pattern does. Periods are expressions in microseconds.
#[derive(Clone, Debug, Serialize)]
pub enum PatternOperator {
    /// Waits for one event.
    Event(EventFilter),
    /// `timer:interval`
    Interval(Expr),
    /// `timer:at`
    At(Cron),
    /// Restarts its operand whenever that matches or fails.
    Every,
    /// Likewise, and drops matches with the keys of an earlier one, which is forgotten after the period.
    EveryDistinct(Vec<Expr>, Option<Micros>),
    /// `not`
    Not,
    /// `and`
    And,
    /// `or`
    Or,
    /// `->`
    FollowedBy,
    /// Collects matches of its first operand, from so many up to so many, until its second matches.
    Repeat(u64, Option<u64>),
    /// `timer:within`, or `timer:withinmax` with its count.
    Within(Expr, Option<u64>),
    /// `while`
    While(Expr),
}

/// What an instance of a pattern waits for.
#[derive(Clone, Debug, Serialize)]
pub struct EventFilter {
    /// The events that could do.
    pub tap: TapId,
    /// The tag that the event gets in the match, if anything reads it.
    pub tag: Option<Tag>,
    /// The tag under which the expressions here read the event.
    pub own_tag: Tag,
    /// What else must be true, given the match so far.
    pub condition: Option<Expr>,
    /// The equalities of `condition`: a value of the event, and one of the match. Instances are indexed by them.
    pub keys: Vec<(Expr, Expr)>,
    /// One comparison of `condition` between a number of the event and one of the match. It orders the index.
    pub range: Option<(Expr, Comparison, Expr)>,
}

/// `match_recognize`.
#[derive(Clone, Debug, Serialize)]
pub struct Recognize {
    /// `partition by`.
    pub partition_by: Vec<Expr>,
    /// The pattern as an automaton, whose first instruction is its start.
    pub program: Vec<Instruction>,
    /// The variables.
    pub variables: Vec<Variable>,
    /// The values that `prev` reads, each with how many rows back, as a row under this tag.
    pub previous: (Tag, Vec<(usize, Expr)>),
    /// The measures, as a row under this tag.
    pub measures: (Tag, Vec<Expr>),
    /// Whether every match is given, rather than the preferred one.
    pub all_matches: bool,
    /// Which attempts end when there is a match.
    pub skip: Skip,
    /// How long after its first row a match waits, and whether it stops waiting when it can no longer grow.
    pub interval: Option<(Micros, bool)>,
}

/// A variable of `match_recognize`.
#[derive(Clone, Debug, Serialize)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// The tag of its rows.
    pub tag: Tag,
    /// What a row must pass. It reads the row under the view's tag.
    pub definition: Option<Expr>,
    /// Whether a definition reads its earlier rows.
    pub is_remembered: bool,
}

/// A state of a row pattern.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum Instruction {
    /// Takes a row as this variable, and goes on to the next instruction.
    Take(usize),
    /// Goes on at both, preferring the first.
    Fork(usize, usize),
    /// Goes on there.
    Jump(usize),
    /// A match.
    Accept,
}

/// `after match skip`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Skip {
    /// All attempts end.
    PastLastRow,
    /// Those end that began no later than the match.
    ToNextRow,
    /// None ends.
    ToCurrentRow,
}

/// What a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Shape {
    /// A tuple that entered or left, with the totals of its group.
    PerTuple,
    /// A group that changed: it selects nothing but totals and group keys.
    PerGroup,
}

/// Which rows an `output` clause gives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Emit {
    /// Those since the last time.
    Each,
    /// Those, and one for each group that had none.
    All,
    /// The first, at once.
    First,
    /// The last.
    Last,
    /// The window's present contents.
    Snapshot,
}

/// When it does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Every {
    /// At this period, counted from the first tuple.
    Period(Micros),
    /// When this many tuples have entered, or as many have left.
    Events(u64),
}

/// Which rows a destination takes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Selector {
    /// `istream`
    New,
    /// `rstream`
    Old,
    /// `irstream`
    Both,
}

/// Where a statement's rows go.
#[derive(Clone, Debug, Serialize)]
pub struct Destination {
    /// Which rows.
    pub selector: Selector,
    /// For a stream, its fields, as expressions over the row.
    pub columns: Option<Vec<Expr>>,
    /// The index of the node's output, unless only this node reads the stream.
    pub output: Option<usize>,
    /// The node's own feed of the stream, if it has one.
    pub input: Option<usize>,
}

impl Statement {
    /// Whether a tuple gives its row at once and by itself, so that nothing is kept of it.
    pub fn only_projects(&self) -> bool {
        self.views.iter().all(|view| view.window == Window::Unbounded && view.lookbacks.is_none())
            && self.shape == Shape::PerTuple
            && self.totals.is_empty()
            && self.subselects.is_empty()
            && self.output.is_none()
            && self.limit.is_none()
    }

    /// Visits every expression that reads the statement's aliases.
    pub(crate) fn for_each_expr(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        fn of_total(total: &mut Total) -> impl Iterator<Item = &mut Expr> {
            [&mut total.argument].into_iter().chain(&mut total.filter)
        }
        let mut all: Vec<&mut Expr> = Vec::new();
        all.extend(self.condition.iter_mut().chain(&mut self.group_by).chain(&mut self.having).chain(&mut self.select));
        all.extend(self.order_by.iter_mut().map(|key| &mut key.0).chain(self.totals.iter_mut().flat_map(of_total)));
        for computed in &mut self.computed {
            if let Computed::OverTag(_, total) = computed {
                all.extend(of_total(total));
            }
        }
        for Subselect { probe, condition, totals, having, select, .. } in &mut self.subselects {
            all.extend(
                probe
                    .iter_mut()
                    .chain(condition)
                    .chain(having)
                    .chain([select])
                    .chain(totals.iter_mut().flat_map(of_total)),
            );
        }
        for View { filter, group_by, window, index, lookbacks, .. } in &mut self.views {
            all.extend(filter.iter_mut().chain(group_by).chain(index.iter_mut().flatten()));
            match window {
                Window::ExternallyTimed(timestamp, _) => all.push(timestamp),
                Window::Unique(keys) | Window::FirstUnique(keys) => all.extend(keys),
                _ => {}
            }
            for lookback in lookbacks.iter_mut().flat_map(|lookbacks| &mut lookbacks.1) {
                match lookback {
                    Lookback::Prior(_, value) | Lookback::All(value) => all.push(value),
                    Lookback::Previous(index, value) | Lookback::Tail(index, value) => all.extend([index, value]),
                    Lookback::Count => {}
                }
            }
        }
        match &mut self.source {
            Source::Stream => {}
            Source::Join(join) => all.extend(&mut join.on),
            Source::Pattern(nodes) => nodes.iter_mut().for_each(|node| node.operator.list_exprs(&mut all)),
            Source::Recognize(recognize) => {
                let Recognize { partition_by, variables, previous, measures, .. } = &mut **recognize;
                all.extend(
                    partition_by
                        .iter_mut()
                        .chain(&mut measures.1)
                        .chain(previous.1.iter_mut().map(|value| &mut value.1)),
                );
                all.extend(variables.iter_mut().flat_map(|variable| &mut variable.definition));
            }
        }
        all.into_iter().for_each(visit);
    }
}

impl PatternOperator {
    fn list_exprs<'a>(&'a mut self, all: &mut Vec<&'a mut Expr>) {
        match self {
            Self::Event(EventFilter { condition, keys, range, .. }) => {
                all.extend(condition.iter_mut().chain(keys.iter_mut().flat_map(|key| [&mut key.0, &mut key.1])));
                all.extend(range.iter_mut().flat_map(|range| [&mut range.0, &mut range.2]));
            }
            Self::Interval(expr) | Self::Within(expr, _) | Self::While(expr) => all.push(expr),
            Self::EveryDistinct(keys, _) => all.extend(keys),
            _ => {}
        }
    }
}
