//! The part of SODSQL that is generated, and its text.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use serde_json::Value;

/// An index into [`Query::from`].
pub type Alias = usize;

/// The input streams. Derived streams have the same fields.
pub const INPUTS: [&str; 2] = ["s", "t"];
pub const TIMER: &str = "tick";
/// A delayed copy of the timer.
pub const TIMER_COPY: &str = "tock";

#[derive(Default)]
pub struct Program {
    /// The period and the start of [`TIMER`].
    pub timer: Option<(i64, i64)>,
    pub queries: Vec<Query>,
}

#[derive(Default)]
pub struct Query {
    pub name: String,
    pub select: Vec<(String, Expr)>,
    /// The stream of each alias.
    pub from: Vec<String>,
    pub partition: Option<&'static str>,
    pub branches: Vec<Pattern>,
    pub group: Option<(Alias, &'static str)>,
    pub conditions: Vec<Expr>,
    pub within: i64,
    pub is_batchmode: bool,
    pub ties: Ties,
    /// The period, and the column that is the key.
    pub throttle: Option<(i64, Option<&'static str>)>,
    pub into: Vec<Insert>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Ties {
    #[default]
    Strict,
    Extended,
    Ordered,
}

pub enum Pattern {
    One(Alias),
    Gap(Alias, Count),
    Sequence(Vec<Pattern>),
    All(Vec<Pattern>),
    Either(Vec<Pattern>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Count {
    None,
    Any,
    AtLeastOne,
    Exactly(usize),
}

#[derive(Clone)]
pub enum Expr {
    Literal(Value),
    Field(Alias, &'static str),
    Binary(&'static str, Box<Expr>, Box<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Call(&'static str, Vec<Expr>),
    /// Its name, the Kleene alias that it runs over, and its arguments.
    Aggregate(&'static str, Alias, Vec<Expr>),
}

#[derive(Default)]
pub struct Insert {
    pub stream: String,
    pub delay: Option<Delay>,
    /// The number of copies, which are counted in the field `n`.
    pub split: Option<usize>,
    pub is_exactly_once: bool,
}

pub enum Delay {
    Fixed(i64),
    Column(&'static str),
}

fn name(alias: Alias) -> String {
    format!("a{alias}")
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for stream in INPUTS {
            writeln!(f, "CREATE STREAM {stream} (id STRING, k ANY, n BIGINT, v DOUBLE)")?;
        }
        if let Some((period, start)) = self.timer {
            writeln!(f, "CREATE TIMER {TIMER} EVERY {period} START {start}")?;
        }
        self.queries.iter().try_for_each(|query| writeln!(f, "{query}"))
    }
}

impl Display for Query {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let columns = self.select.iter().map(|(name, expr)| format!("{expr} AS {name}")).join(", ");
        let from = self.from.iter().enumerate().map(|(alias, stream)| format!("{stream} {}", name(alias))).join(", ");
        let mut clauses = vec![format!("CREATE QUERY {} SELECT {columns}\n  FROM {from}", self.name)];
        clauses.extend(self.partition.map(|field| format!("PARTITION BY {field}")));
        clauses.push(format!("PATTERN {}", self.branches.iter().join(" | ")));
        clauses.extend(self.group.map(|(alias, field)| format!("GROUP BY {}.{field}", name(alias))));
        if !self.conditions.is_empty() {
            clauses.push(format!("\n  WHERE {}\n ", self.conditions.iter().join(" AND ")));
        }
        clauses.push(format!("WITHIN {}", self.within));
        clauses.extend(self.is_batchmode.then(|| "BATCHMODE".into()));
        clauses.extend((self.ties == Ties::Extended).then(|| "EXTENDED".into()));
        clauses.extend((self.ties == Ties::Ordered).then(|| "ORDERED".into()));
        if let Some((period, key)) = self.throttle {
            clauses.push(format!("THROTTLE {period}"));
            clauses.extend(self.select.iter().find(|column| Some(&*column.0) == key).map(|column| match column {
                (_, field @ Expr::Field(0, _)) => format!("BY {field}"),
                (name, _) => format!("BY {name}"),
            }));
        }
        // A query's own name is a stream without an `INTO`.
        for insert in self.into.iter().filter(|insert| insert.stream != self.name) {
            clauses.push(format!("INTO {}", insert.stream));
            clauses.extend(insert.delay.iter().map(|delay| match delay {
                Delay::Fixed(millis) => format!("DELAY {millis}"),
                Delay::Column(column) => format!("DELAY {column}"),
            }));
            clauses.extend(insert.split.map(|count| format!("SPLIT {count} AS n")));
            clauses.extend(insert.is_exactly_once.then(|| "WATERMARK 10".into()));
        }
        f.write_str(&clauses.join(" "))
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let joined = |parts: &[Pattern], operator| {
            let is_atom = |part: &Pattern| matches!(part, Pattern::One(_) | Pattern::Gap(..));
            parts.iter().map(|part| if is_atom(part) { part.to_string() } else { format!("({part})") }).join(operator)
        };
        f.write_str(&match self {
            Pattern::One(alias) => name(*alias),
            Pattern::Gap(alias, Count::None) => format!("!{}", name(*alias)),
            Pattern::Gap(alias, Count::Any) => format!("{}^*", name(*alias)),
            Pattern::Gap(alias, Count::AtLeastOne) => format!("{}^+", name(*alias)),
            Pattern::Gap(alias, Count::Exactly(count)) => format!("{}^{count}", name(*alias)),
            Pattern::Sequence(parts) => joined(parts, ";"),
            Pattern::All(parts) => joined(parts, "&"),
            Pattern::Either(parts) => joined(parts, "|"),
        })
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Expr::Literal(Value::String(text)) => write!(f, "'{text}'"),
            Expr::Literal(value) => write!(f, "{value}"),
            Expr::Field(alias, field) => write!(f, "{}.{field}", name(*alias)),
            Expr::Binary(operator, left, right) => write!(f, "({left} {operator} {right})"),
            Expr::Not(operand) => write!(f, "(NOT {operand})"),
            Expr::IsNull(operand) => write!(f, "({operand} IS NULL)"),
            Expr::Call(name, arguments) | Expr::Aggregate(name, _, arguments) => {
                write!(f, "{name}({})", arguments.iter().join(", "))
            }
        }
    }
}
