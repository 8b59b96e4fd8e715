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
    /// If set, the partition is written as equalities with the field of this alias.
    pub key_anchor: Option<Alias>,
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

#[derive(Clone)]
pub enum Pattern {
    One(Alias),
    Gap(Alias, Count),
    Sequence(Vec<Pattern>),
    All(Vec<Pattern>),
    Either(Vec<Pattern>),
    Operator(Operator, Vec<Pattern>),
}

/// A composite operator, with its counts and milliseconds.
#[derive(Clone, Copy, Debug)]
pub enum Operator {
    And,
    Or,
    Seq,
    Not,
    Bet,
    Any(usize),
    Cou(usize),
    Sim(i64),
    Dur,
    Tcs(i64, i64),
    Rel(i64),
    Per(i64),
    Tim(i64),
}

impl Operator {
    fn name(self) -> String {
        format!("{self:?}").chars().take_while(char::is_ascii_alphabetic).collect()
    }

    /// Each number, with its position among the arguments and its attribute in XML.
    fn numbers(self) -> Vec<(usize, &'static str, i64)> {
        match self {
            Self::Any(count) => vec![(0, "count", count as i64)],
            Self::Cou(count) => vec![(1, "count", count as i64)],
            Self::Sim(tolerance) => vec![(0, "tolerance", tolerance)],
            Self::Tcs(least, most) => vec![(2, "min", least), (3, "max", most)],
            Self::Rel(delay) => vec![(1, "delay", delay)],
            Self::Per(period) => vec![(1, "period", period)],
            Self::Tim(time) => vec![(0, "time", time)],
            _ => Vec::new(),
        }
    }
}

impl Pattern {
    fn parts(&self) -> &[Pattern] {
        match self {
            Self::One(_) | Self::Gap(..) => &[],
            Self::Sequence(parts) | Self::All(parts) | Self::Either(parts) | Self::Operator(_, parts) => parts,
        }
    }

    pub fn has_operator(&self) -> bool {
        matches!(self, Self::Operator(..)) || self.parts().iter().any(Self::has_operator)
    }

    pub fn aliases(&self) -> Vec<Alias> {
        match self {
            Self::One(alias) | Self::Gap(alias, _) => vec![*alias],
            _ => self.parts().iter().flat_map(Self::aliases).collect(),
        }
    }

    /// Its element, unless it has a symbol that XML has no element for.
    fn to_xml(&self, from: &[String]) -> Option<String> {
        let operator = match self {
            Self::One(alias) => return Some(format!("<event stream='{}' as='{}'/>", from[*alias], name(*alias))),
            Self::All(_) => Operator::And,
            Self::Operator(operator, _) => *operator,
            _ => return None,
        };
        let attributes = operator.numbers().iter().map(|(_, name, value)| format!(" {name}='{value}'")).join("");
        let operands: String = self.parts().iter().map(|part| part.to_xml(from)).collect::<Option<_>>()?;
        Some(format!("<{0}{attributes}>{operands}</{0}>", operator.name()))
    }
}

impl Program {
    /// The program in the XML notation, if it is of composite operators alone.
    pub fn to_xml(&self) -> Option<String> {
        let queries: String = self.queries.iter().map(Query::to_xml).collect::<Option<_>>()?;
        Some(format!("<rules><statements>{}</statements>\n{queries}</rules>", Program::default()))
    }
}

impl Query {
    fn columns(&self) -> String {
        self.select.iter().map(|(name, expr)| format!("{expr} AS {name}")).join(", ")
    }

    fn condition(&self) -> Option<String> {
        let key = self.partition.zip(self.key_anchor).into_iter().flat_map(|(field, anchor)| {
            let others = (0..self.from.len()).filter(move |&alias| alias != anchor);
            let equalities = others.map(move |alias| Expr::Field(alias, field).binary("=", Expr::Field(anchor, field)));
            equalities.chain([Expr::Not(Box::new(Expr::IsNull(Box::new(Expr::Field(anchor, field)))))])
        });
        Some(self.conditions.iter().cloned().chain(key).join(" AND ")).filter(|text| !text.is_empty())
    }

    fn to_xml(&self) -> Option<String> {
        let pattern =
            self.branches.iter().filter(|pattern| pattern.has_operator()).exactly_one().ok()?.to_xml(&self.from)?;
        let attributes = [
            ("name", Some(self.name.clone())),
            ("select", Some(self.columns())),
            ("partition", self.partition.filter(|_| self.key_anchor.is_none()).map(Into::into)),
            ("where", self.condition().map(|text| text.replace('<', "&lt;"))),
            ("within", Some(self.within.to_string())),
            ("batchmode", Some(self.is_batchmode.to_string())),
            ("ties", Some(["strict", "extended", "ordered"][self.ties as usize].into())),
        ];
        let attributes = attributes.iter().filter_map(|(name, value)| Some(format!("{name}=\"{}\"", value.as_ref()?)));
        Some(format!("<query {}>{pattern}</query>\n", attributes.format(" ")))
    }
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
        let columns = self.columns();
        let from = self.from.iter().enumerate().map(|(alias, stream)| format!("{stream} {}", name(alias))).join(", ");
        let mut clauses = vec![format!("CREATE QUERY {} SELECT {columns}\n  FROM {from}", self.name)];
        clauses
            .extend(self.partition.filter(|_| self.key_anchor.is_none()).map(|field| format!("PARTITION BY {field}")));
        clauses.push(format!("PATTERN {}", self.branches.iter().join(" | ")));
        clauses.extend(self.group.map(|(alias, field)| format!("GROUP BY {}.{field}", name(alias))));
        clauses.extend(self.condition().map(|condition| format!("\n  WHERE {condition}\n ")));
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
            Pattern::Operator(operator, parts) => {
                let mut arguments = parts.iter().map(Pattern::to_string).collect_vec();
                operator.numbers().iter().for_each(|(at, _, number)| arguments.insert(*at, number.to_string()));
                format!("{}({})", operator.name(), arguments.join(", "))
            }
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
