//! Arithmetic, comparison and casts.

use std::cmp::Ordering;

use serde::Serialize;

use super::Outcome;
use crate::value::{Type, Value, whole};

/// A binary operator on numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Arithmetic {
    /// `+`
    Add,
    /// `-`
    Subtract,
    /// `*`
    Multiply,
    /// `/`, always real division.
    Divide,
    /// `%`, with the sign of the dividend.
    Remainder,
}

impl Arithmetic {
    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }

    /// Whether a right operand of zero gives null.
    pub fn divides(self) -> bool {
        matches!(self, Self::Divide | Self::Remainder)
    }

    /// The result for two integers, or `None` if it is not an integer of 64 bits.
    #[inline(always)]
    pub fn on_ints(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => None,
            Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
        }
    }

    /// The result for two doubles.
    #[inline(always)]
    pub fn on_doubles(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        }
    }

    /// The result for any two values.
    pub fn apply(self, a: &Value, b: &Value) -> Outcome {
        if a.is_null() || b.is_null() {
            return Ok(Value::Null);
        }
        let failure = |cause: &str| format!("{} {} {} {cause}", a.quoted(), self.symbol(), b.quoted());
        let (x, y) = a.as_double().zip(b.as_double()).ok_or_else(|| failure("needs two numbers"))?;
        match (a, b) {
            _ if self.divides() && y == 0.0 => Ok(Value::Null),
            (Value::Int(a), Value::Int(b)) if self != Self::Divide => {
                self.on_ints(*a, *b).map(Value::Int).ok_or_else(|| failure("overflows a 64-bit integer"))
            }
            _ => Ok(Value::Double(self.on_doubles(x, y))),
        }
    }
}

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<>`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    pub(super) const ALL: [Self; 6] =
        [Self::Equal, Self::NotEqual, Self::Less, Self::LessOrEqual, Self::Greater, Self::GreaterOrEqual];

    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }

    /// Whether this is `=` or `<>`, which need no order.
    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    /// The comparison that says the same with its operands swapped.
    pub fn flipped(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            equality => equality,
        }
    }

    /// Whether `a` and `b` compare this way.
    #[inline(always)]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
        }
    }

    /// Whether two values in this order compare this way. Values in no order are only unequal.
    #[inline(always)]
    pub fn accepts(self, order: Option<Ordering>) -> bool {
        order.map_or(self == Self::NotEqual, |order| self.holds(order, Ordering::Equal))
    }

    /// The result for any two values. Values of different kinds are an error, or just unequal if `lenient`.
    pub fn apply(self, a: &Value, b: &Value, lenient: bool) -> Outcome {
        if a.is_null() || b.is_null() {
            return Ok(Value::Null);
        }
        let same_kind = a.ty().fits(b.ty());
        if self.is_equality() && (same_kind || lenient) {
            Ok(Value::Boolean(a.equals(b) == (self == Self::Equal)))
        } else if same_kind && !matches!(a.ty(), Type::List | Type::Map) {
            Ok(Value::Boolean(self.accepts(a.order(b))))
        } else {
            let (a_kind, b_kind) = (a.ty().describe(), b.ty().describe());
            Err(format!("cannot compare {} ({a_kind}) with {} ({b_kind})", a.quoted(), b.quoted()))
        }
    }
}

/// A value as a condition. SODBASE's user functions answer with the text `true` or `false`.
pub fn truth(value: &Value) -> Result<Option<bool>, String> {
    match value {
        Value::Null => Ok(None),
        Value::Boolean(boolean) => Ok(Some(*boolean)),
        Value::Text(text) => Ok(Some(text.eq_ignore_ascii_case("true"))),
        other => Err(format!("{} is not a condition", other.quoted())),
    }
}

/// Converts a value. A double loses its fraction on the way to an integer.
pub fn cast(value: &Value, to: Type) -> Outcome {
    let converted = match (value, to) {
        _ if value.is_null() || to == Type::Any || value.ty() == to => Some(value.clone()),
        (_, Type::Text) => Some(Value::Text(value.to_text())),
        (Value::Int(int), Type::Double) => Some(Value::Double(*int as f64)),
        (Value::Int(int), Type::Boolean) => Some(Value::Boolean(*int != 0)),
        (Value::Double(double), Type::Int) => whole(double.trunc()).map(Value::Int),
        (Value::Boolean(boolean), Type::Int | Type::Double) => cast(&Value::Int(i64::from(*boolean)), to).ok(),
        (Value::Text(text), Type::Boolean) => text.trim().to_lowercase().parse().ok().map(Value::Boolean),
        (Value::Text(text), Type::Int | Type::Double) => {
            let double = || text.trim().parse().ok().filter(|double: &f64| double.is_finite()).map(Value::Double);
            text.trim().parse().ok().map(Value::Int).or_else(double).and_then(|number| cast(&number, to).ok())
        }
        _ => None,
    };
    converted.ok_or_else(|| format!("cannot cast {} to {to}", value.quoted()))
}
