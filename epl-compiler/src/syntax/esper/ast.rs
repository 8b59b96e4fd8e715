//! The syntax tree of Esper's statements. Expressions and schemas share SODSQL's.

use crate::diagnostic::Span;
use crate::plan::reactor::{Emit, JoinKind, Selector, Skip};
use crate::scalar::Comparison;
use crate::syntax::ast::{Expr, Name};
use crate::time::Micros;

/// `create context name partition by ... from ..., ...`
#[derive(Clone, Debug)]
pub(crate) struct Context {
    pub name: Name,
    pub parts: Vec<(Vec<Expr>, Filtered)>,
}

/// A `select`, with what may come before it.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub name: Option<Name>,
    pub context: Option<Name>,
    pub insert: Option<Insert>,
    pub select: Select,
    /// Every stream that it names, in subselects too.
    pub reads: Vec<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct Insert {
    pub stream: Name,
    pub selector: Selector,
    pub columns: Vec<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct Select {
    pub span: Span,
    pub selector: Selector,
    pub is_distinct: bool,
    pub items: Vec<Item>,
    pub from: Vec<From>,
    /// How the second of `from` is joined, and on what.
    pub join: (JoinKind, Option<Expr>),
    pub recognize: Option<Recognize>,
    pub condition: Option<Expr>,
    pub group_by: Vec<Expr>,
    pub having: Option<Expr>,
    pub output: Option<(Emit, Every)>,
    /// Each key, and whether it is descending.
    pub order_by: Vec<(Expr, bool)>,
    /// The offset, and the most rows.
    pub limit: Option<(u64, u64)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    /// `*`, or `alias.*` with no `as`.
    Wildcard(Option<Name>, Span),
    Column(Expr, Option<Name>),
}

#[derive(Clone, Debug)]
pub(crate) enum Every {
    Period(Argument),
    Events(u64),
}

/// An expression, or a period such as `1 min 30 sec`: amounts, each with its unit if it has one.
#[derive(Clone, Debug)]
pub(crate) struct Argument {
    pub parts: Vec<(Expr, Option<Micros>)>,
    pub span: Span,
}

/// `Stream(condition, ...)`
#[derive(Clone, Debug)]
pub(crate) struct Filtered {
    pub stream: Name,
    pub conditions: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct From {
    pub source: Source,
    /// Each `#name(arguments)`.
    pub windows: Vec<(Name, Vec<Argument>)>,
    pub alias: Option<Name>,
    pub is_unidirectional: bool,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Stream(Filtered),
    Pattern(Pattern),
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub children: Vec<Pattern>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum PatternKind {
    Event(Option<Name>, Filtered),
    Interval(Argument),
    /// The fields of `timer:at`, and its time zone.
    At(Vec<Vec<CronTerm>>, Option<Name>),
    /// The keys of `every-distinct`, of which the last may be a period.
    Every(Vec<Argument>),
    Not,
    And,
    Or,
    FollowedBy,
    /// The second child, if there is one, comes after `until`.
    Repeat {
        least: Option<Expr>,
        most: Option<Expr>,
    },
    Within(Argument, Option<Argument>),
    While(Expr),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum CronTerm {
    /// `*/n`; `*` is `*/1`.
    MultiplesOf(u64),
    Range(u64, u64, Span),
}

#[derive(Clone, Debug)]
pub(crate) struct Recognize {
    pub partition_by: Vec<Expr>,
    pub measures: Vec<(Expr, Name)>,
    pub all_matches: bool,
    pub skip: Skip,
    pub pattern: RowPattern,
    /// The period, and whether `or terminated` follows it.
    pub interval: Option<(Argument, bool)>,
    pub definitions: Vec<(Name, Expr)>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum RowPattern {
    Variable(Name),
    Sequence(Vec<RowPattern>),
    Either(Vec<RowPattern>),
    Repeat { inner: Box<RowPattern>, least: u64, most: Option<u64>, is_greedy: bool },
}

/// The operators that only Esper has.
#[derive(Clone, Debug)]
pub(crate) enum Operator {
    /// `||`, `&`, `|` or `^`.
    Symbol(&'static str),
    /// `is`, under which null equals null.
    Is,
    /// The value and its two bounds, each of which may be included.
    Range {
        includes: [bool; 2],
        is_negated: bool,
    },
    /// The value, and what it is compared with: all of them, or any. `in` is `= any`.
    Quantified {
        comparison: Comparison,
        all: bool,
    },
    Regexp,
    Now,
    /// The `distinct` before an aggregate's argument.
    Distinct,
    Subselect(Box<Select>),
    Exists(Box<Select>),
    /// `a.b(...)`: an entry of a map, or a Java method.
    Method(Vec<Name>),
}
