//! The syntax tree of a program. What only Esper has is in [`super::esper::ast`].

use super::esper::ast as esper;
use crate::diagnostic::Span;
use crate::plan::{Cardinality, Cron};
use crate::scalar::{Arithmetic, Comparison};
use crate::time::Micros;
use crate::value::{Type, Value};

/// A name, which may hold dots.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Stream(Stream),
    Timer(Timer),
    Function(Function),
    Query(Box<Query>),
    Context(esper::Context),
    Esper(Box<esper::Statement>),
}

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub name: Name,
    pub fields: Vec<(Name, FieldType)>,
    pub time: Option<Name>,
    pub watermark: Option<Micros>,
    /// The fields after `DEDUPLICATE BY`; none for a bare `DEDUPLICATE`.
    pub deduplicate: Option<Vec<Name>>,
    /// The Esper schemas that its fields have as types.
    pub nested_types: Vec<Name>,
    /// The fields after `KEY`, which make it a reference table.
    pub key: Vec<Name>,
    pub rates: Vec<Rate>,
}

#[derive(Clone, Debug)]
pub(crate) struct Rate {
    pub count: u64,
    pub period: Micros,
    pub key: Option<Name>,
    pub burst: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FieldType {
    Plain(Type),
    /// Read as a time, and held as milliseconds.
    Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct Timer {
    pub name: Name,
    pub period: (Micros, Span),
    /// Milliseconds, or a date as text.
    pub start: Option<(Value, Span)>,
}

impl Timer {
    /// A period after which no second tick can come.
    pub const ONCE: Micros = 2 * crate::time::LIMIT + 1;
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Expr,
}

#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub name: Option<Name>,
    /// The keyword `SELECT`, where messages about the whole query point.
    pub span: Span,
    /// `None` is `SELECT *`.
    pub select: Option<Vec<(Expr, Option<Name>)>>,
    pub from: Vec<Alias>,
    pub partition_by: Vec<Name>,
    pub pattern: Pattern,
    pub group_by: Vec<Expr>,
    pub condition: Option<Expr>,
    pub within: Option<(Micros, Span)>,
    pub batchmode: Option<Span>,
    pub ties: Ties,
    pub throttle: Option<Throttle>,
    pub deadline: Option<Micros>,
    pub into: Vec<Into>,
    /// The pieces of `WHERE` that a composite operator has copied for an alias that it added, each with that alias.
    pub copied_conditions: Vec<(String, Expr)>,
    /// Set if the program does not name it, and it matches a part of other queries' patterns.
    pub part: Option<Part>,
}

impl Query {
    /// `SELECT *`, with no name and no optional clause.
    pub fn new(span: Span, from: Vec<Alias>, pattern: Pattern) -> Self {
        Self {
            name: None,
            span,
            select: None,
            from,
            partition_by: Vec::new(),
            pattern,
            group_by: Vec::new(),
            condition: None,
            within: None,
            batchmode: None,
            ties: Ties::Strict,
            throttle: None,
            deadline: None,
            into: Vec::new(),
            copied_conditions: Vec::new(),
            part: None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// Its pattern, as the first query that has it spells it.
    pub text: String,
    /// The bodies of the functions that its conditions call.
    pub functions: String,
}

/// What `;` makes of two events at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Ties {
    /// Neither is before the other.
    #[default]
    Strict,
    /// Each is before the other.
    Extended,
    /// Event order decides.
    Ordered,
}

#[derive(Clone, Debug)]
pub(crate) struct Alias {
    pub name: Name,
    pub stream: Name,
    pub role: Role,
    /// Set if its events are mere times, which belong to every partition.
    pub clock: Option<Clock>,
}

impl Alias {
    pub fn new(name: Name, stream: Name) -> Self {
        Self { name, stream, role: Role::Declared, clock: None }
    }

    pub fn is_declared(&self) -> bool {
        self.role == Role::Declared
    }

    pub fn is_carrier(&self) -> bool {
        self.role == Role::Carrier
    }
}

/// Why a query has an alias. Composite operators add all but the first kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Declared,
    /// It reads the rows of a part, in place of that part's aliases.
    Carrier,
    /// It is another instance of an operand of `Seq`. If it is strict, `EXTENDED` does not widen its stretch.
    Guard {
        is_strict: bool,
    },
    /// It is the first or the last event of a `Cou`.
    End,
    Clock,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Clock {
    /// Times that follow from events.
    Moment,
    /// The ticks of a `Tim`, and which of them count.
    Time(Option<Cron>),
}

#[derive(Clone, Debug)]
pub(crate) struct Throttle {
    pub period: Micros,
    pub by: Vec<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct Into {
    pub stream: Name,
    pub delay: Option<Delay>,
    pub split: Option<Split>,
    pub exactly_once: bool,
}

impl Into {
    pub fn new(stream: Name) -> Self {
        Self { stream, delay: None, split: None, exactly_once: false }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Delay {
    Fixed(Micros),
    Column(Name),
    /// One period for the first event of a `SPLIT`, two for the second, and so on.
    Periods(Micros),
}

#[derive(Clone, Debug)]
pub(crate) struct Split {
    pub count: (u64, Span),
    pub field: Name,
    pub only: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum PatternKind {
    Plain(Name),
    /// `!x` or `k^n`: the events in the stretch between its neighbours.
    Gap(Name, Cardinality),
    Sequence(Vec<Pattern>),
    All(Vec<Pattern>),
    Either(Vec<Pattern>),
    Composite(Composite, Vec<Pattern>),
}

/// An operator, without its operands.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Composite {
    And,
    Or,
    Seq,
    Not,
    Bet,
    Any(usize),
    Cou(u64),
    Sim(Micros),
    Dur,
    Tcs(Micros, Micros),
    Rel(Micros),
    Per(Micros),
    /// Milliseconds, a date or a cron expression.
    Tim(Value),
    /// `!` or `^` on more than an alias.
    Many(Cardinality),
}

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    /// The height of this tree, which the parser limits so that every pass may recurse.
    pub height: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum ExprKind {
    Literal(Value),
    /// `a`, `a.x` or `a.x.y`.
    Path(Vec<Name>),
    /// The `*` of `count(*)`.
    Star,
    Apply(Operator, Vec<Expr>),
}

#[derive(Clone, Debug)]
pub(crate) enum Operator {
    And,
    Or,
    Not,
    Compare(Comparison),
    Arithmetic(Arithmetic),
    Negate,
    IsNull,
    /// The value, then the candidates.
    In,
    /// The value, then its two bounds.
    Between,
    /// Condition and result in pairs, then the result of `ELSE`.
    Case,
    /// `CASE x WHEN ...`: the value, then as for `Case` with a candidate in place of each condition.
    Switch,
    Cast(FieldType),
    Call(Name),
    /// `JAVA:a.b.Class:method(...)`; the name is `a.b.Class:method`.
    JavaCall(Name),
    Esper(esper::Operator),
}

impl Expr {
    pub fn leaf(kind: ExprKind, span: Span) -> Self {
        Self { kind, span, height: 1 }
    }

    pub fn apply(operator: Operator, arguments: Vec<Expr>, span: Span) -> Self {
        let height = 1 + arguments.iter().map(|argument| argument.height).max().unwrap_or(0);
        Self { kind: ExprKind::Apply(operator, arguments), span, height }
    }
}
