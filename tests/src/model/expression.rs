//! The values of expressions, and the rules that cut `WHERE` into pieces.

use std::cmp::Ordering;

use itertools::Itertools;
use serde_json::Value;

use super::place::Event;
use super::syntax::{Alias, Expr};
use super::{Fields, MS};

/// The events of each alias: one if it is plain, a list if it has `^`, and none if the branch lacks it.
pub type Bound<'a> = [Vec<&'a Event>];

fn order(a: &Value, b: &Value) -> Ordering {
    a.as_str().cmp(&b.as_str()).then_with(|| a.as_f64().partial_cmp(&b.as_f64()).expect("no NaN"))
}

/// Equality of keys: 1 equals 1.0, and null equals null.
pub fn same_key(a: &Value, b: &Value) -> bool {
    order(a, b).is_eq()
}

pub fn field(event: &Event, name: &str) -> Value {
    match name {
        "_start_time_" => event.start.time.div_euclid(MS).into(),
        "_end_time_" => event.end.time.div_euclid(MS).into(),
        _ => event.fields.get(name).cloned().unwrap_or_default(),
    }
}

fn binary(operator: &str, a: &Value, b: &Value) -> Value {
    let arithmetic = |on_ints: fn(i64, i64) -> i64, on_doubles: fn(f64, f64) -> f64| match a.as_i64().zip(b.as_i64()) {
        Some((a, b)) => on_ints(a, b).into(),
        None => on_doubles(double(a), double(b)).into(),
    };
    match operator {
        "AND" if a == false || b == false => false.into(),
        "OR" if a == true || b == true => true.into(),
        _ if a.is_null() || b.is_null() => Value::Null,
        "AND" | "OR" => a.clone(),
        "=" => order(a, b).is_eq().into(),
        "<>" => order(a, b).is_ne().into(),
        "<" => order(a, b).is_lt().into(),
        "<=" => order(a, b).is_le().into(),
        ">" => order(a, b).is_gt().into(),
        ">=" => order(a, b).is_ge().into(),
        "+" => arithmetic(|a, b| a + b, |a, b| a + b),
        "-" => arithmetic(|a, b| a - b, |a, b| a - b),
        "*" => arithmetic(|a, b| a * b, |a, b| a * b),
        "/" | "%" if double(b) == 0.0 => Value::Null,
        "/" => (double(a) / double(b)).into(),
        "%" => arithmetic(|a, b| a % b, |a, b| a % b),
        _ => unreachable!("{operator}"),
    }
}

fn double(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

/// `rows` are the arguments for each event of the list.
fn aggregate(name: &str, mut rows: Vec<Vec<Value>>) -> Value {
    rows.retain(|row| row.last().is_some_and(|last| !last.is_null()));
    let mut values = rows.iter().map(|row| row[0].clone()).collect_vec();
    if name.ends_with("distinct") {
        let is_first = |at: &usize| !values[..*at].iter().any(|earlier| same_key(earlier, &values[*at]));
        values = (0..values.len()).filter(is_first).map(|at| values[at].clone()).collect();
    }
    let count = values.len() as f64;
    let mean = || values.iter().map(double).sum::<f64>() / count;
    let best = |wanted| {
        let beats = |row: &[Value], best: &[Value]| order(&row[row.len() - 1], &best[row.len() - 1]) == wanted;
        rows.iter().fold(&rows[0], |best, row| if beats(row, best) { row } else { best })[0].clone()
    };
    match name {
        "count" | "countdistinct" => values.len().into(),
        "tostring" | "tostringdistinct" => {
            values.iter().map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into)).join(",").into()
        }
        _ if values.is_empty() => Value::Null,
        "sum" => values.iter().fold(0.into(), |sum, value| binary("+", &sum, value)),
        "average" => mean().into(),
        "stddev" if values.len() == 1 => Value::Null,
        "stddev" => {
            let mean = mean();
            (values.iter().map(|value| (double(value) - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt().into()
        }
        "min" | "argmin" => best(Ordering::Less),
        "max" | "argmax" => best(Ordering::Greater),
        "first" => values[0].clone(),
        "last" => values[values.len() - 1].clone(),
        _ => unreachable!("{name}"),
    }
}

impl Expr {
    pub fn binary(self, operator: &'static str, right: Expr) -> Expr {
        Expr::Binary(operator, Box::new(self), Box::new(right))
    }

    pub fn value(&self, bound: &Bound<'_>, state: &mut Fields) -> Value {
        match self {
            Expr::Literal(value) => value.clone(),
            Expr::Field(alias, name) => bound[*alias].first().map_or(Value::Null, |event| field(event, name)),
            Expr::Binary(operator, a, b) => binary(operator, &a.value(bound, state), &b.value(bound, state)),
            Expr::Not(operand) => operand.value(bound, state).as_bool().map(|truth| !truth).into(),
            Expr::IsNull(operand) => operand.value(bound, state).is_null().into(),
            Expr::Call(name, arguments) => {
                let values = arguments.iter().map(|argument| argument.value(bound, state)).collect_vec();
                match (*name, &values[..]) {
                    ("coalesce", _) => values.into_iter().find(|value| !value.is_null()).unwrap_or_default(),
                    ("get_state", [Value::String(key)]) => state.get(key).cloned().unwrap_or_default(),
                    ("set_state", [Value::String(key), value]) => {
                        state.insert(key.clone(), value.clone());
                        value.clone()
                    }
                    _ => unreachable!("{name}"),
                }
            }
            Expr::Aggregate(name, alias, arguments) => {
                let mut one = bound.to_vec();
                let rows = bound[*alias].iter().map(|&event| {
                    one[*alias] = vec![event];
                    arguments.iter().map(|argument| argument.value(&one, state)).collect()
                });
                aggregate(name, rows.collect())
            }
        }
    }

    pub fn holds(&self, bound: &Bound<'_>, state: &mut Fields) -> bool {
        self.value(bound, state) == true
    }

    /// The aliases that it names, in aggregates too or only outside them.
    pub fn aliases(&self, in_aggregates: bool) -> Vec<Alias> {
        let parts = match self {
            Expr::Field(alias, _) => return vec![*alias],
            Expr::Binary(_, a, b) => vec![&**a, b],
            Expr::Not(operand) | Expr::IsNull(operand) => vec![&**operand],
            Expr::Call(_, arguments) => arguments.iter().collect(),
            Expr::Aggregate(_, _, arguments) if in_aggregates => arguments.iter().collect(),
            Expr::Aggregate(..) | Expr::Literal(_) => Vec::new(),
        };
        parts.into_iter().flat_map(|part| part.aliases(in_aggregates)).collect()
    }

    /// This condition without its tests on aliases other than `present`.
    fn pruned(&self, present: &[Alias]) -> Option<Expr> {
        match self {
            Expr::Binary(operator @ ("AND" | "OR"), a, b) => {
                a.pruned(present).into_iter().chain(b.pruned(present)).reduce(|a, b| a.binary(operator, b))
            }
            Expr::Not(operand) => Some(Expr::Not(Box::new(operand.pruned(present)?))),
            test => test.aliases(true).iter().all(|alias| present.contains(alias)).then(|| test.clone()),
        }
    }

    fn conjuncts(self) -> Vec<Expr> {
        if let Expr::Binary("AND", a, b) = self { [a.conjuncts(), b.conjuncts()].concat() } else { vec![self] }
    }
}

/// The pieces of `conditions` for a branch, with the equalities between its plain aliases that they imply.
pub fn pieces(conditions: &[Expr], plain: &[Alias], gaps: &[Alias]) -> Vec<Expr> {
    let present = [plain, gaps].concat();
    let mut pieces = conditions.iter().filter_map(|c| c.pruned(&present)).flat_map(Expr::conjuncts).collect_vec();
    let mut classes: Vec<Vec<(Alias, &'static str)>> = Vec::new();
    for piece in &pieces {
        if let Expr::Binary("=", left, right) = piece
            && let (&Expr::Field(a, x), &Expr::Field(b, y)) = (&**left, &**right)
        {
            let touched = classes.extract_if(.., |class| class.contains(&(a, x)) || class.contains(&(b, y)));
            let joined = touched.flatten().chain([(a, x), (b, y)]).unique().collect();
            classes.push(joined);
        }
    }
    for class in classes {
        let fields = class.into_iter().filter(|field| plain.contains(&field.0)).map(|(a, name)| Expr::Field(a, name));
        pieces.extend(fields.collect_vec().windows(2).map(|pair| pair[0].clone().binary("=", pair[1].clone())));
    }
    pieces
}
