//! Tight loops for the operators that hot paths use. Each gives `None` where the general path must decide.

use std::borrow::Cow;

use epl_compiler::expr::Function;
use epl_compiler::scalar::{Arithmetic, Comparison};
use epl_compiler::value::order_int_double;
use epl_compiler::{Type, Value};

use crate::data::{Cells, Column, Texts};

/// A column, or a constant that stands for one.
pub(super) enum Operand<'a> {
    Constant(Cow<'a, Value>),
    Column(Cow<'a, Column>),
}

/// One operand's values, if they are all of type `T`.
#[derive(Clone, Copy)]
enum Side<'a, T> {
    One(T),
    Many(&'a [T]),
}

macro_rules! side {
    ($name:ident, $variant:ident, $ty:ty) => {
        fn $name(&self) -> Option<Side<'_, $ty>> {
            match self {
                Operand::Constant(value) => {
                    if let Value::$variant(one) = **value {
                        Some(Side::One(one))
                    } else {
                        None
                    }
                }
                Operand::Column(column) => {
                    if let Cells::$variant(many) = column.cells() {
                        Some(Side::Many(many))
                    } else {
                        None
                    }
                }
            }
        }
    };
}

impl Operand<'_> {
    side!(booleans, Boolean, bool);
    side!(ints, Int, i64);
    side!(doubles, Double, f64);

    fn texts(&self) -> Option<&Texts> {
        let Operand::Column(column) = self else { return None };
        if let Cells::Text(texts) = column.cells() { Some(texts) } else { None }
    }

    fn constant_text(&self) -> Option<&[u8]> {
        if let Operand::Constant(value) = self { value.as_text().map(str::as_bytes) } else { None }
    }

    fn nulls(&self) -> &[bool] {
        if let Operand::Column(column) = self { column.nulls() } else { &[] }
    }

    pub fn get(&self, row: usize) -> Value {
        match self {
            Operand::Constant(value) => (**value).clone(),
            Operand::Column(column) => column.get(row),
        }
    }
}

#[inline(always)]
fn zip<A: Copy, B: Copy, O>(a: Side<'_, A>, b: Side<'_, B>, mut combine: impl FnMut(A, B) -> O) -> Option<Vec<O>> {
    match (a, b) {
        (Side::Many(a), Side::Many(b)) => Some(a.iter().zip(b).map(move |(&a, &b)| combine(a, b)).collect()),
        (Side::Many(a), Side::One(b)) => Some(a.iter().map(move |&a| combine(a, b)).collect()),
        (Side::One(a), Side::Many(b)) => Some(b.iter().map(move |&b| combine(a, b)).collect()),
        (Side::One(_), Side::One(_)) => None,
    }
}

/// Repeats `$body` for each variant of `$operator` as the constant `$name`, so that each gets a loop of its own. A
/// variable would be captured by the loop's closure, and tested for every row.
macro_rules! specialize {
    ($operator:ident as $name:ident: $enum:ident [$($variant:ident),*] => $body:expr) => {
        match $operator {
            $($enum::$variant => {
                const $name: $enum = $enum::$variant;
                $body
            })*
        }
    };
}

fn either(a: &[bool], b: &[bool]) -> Vec<bool> {
    let (mut longer, shorter) = if a.len() >= b.len() { (a.to_vec(), b) } else { (b.to_vec(), a) };
    longer.iter_mut().zip(shorter).for_each(|(a, b)| *a |= b);
    longer
}

pub(super) fn apply(function: &Function, operands: &[Operand<'_>]) -> Option<Column> {
    match (function, operands) {
        (Function::Compare(comparison), [a, b]) => {
            Some(Column::with_nulls(Cells::Boolean(compare(*comparison, a, b)?), either(a.nulls(), b.nulls())))
        }
        (Function::Arithmetic(operator), [a, b]) => arithmetic(*operator, a, b),
        (Function::IsNull, [Operand::Column(column)]) => {
            Some(Cells::Boolean((0..column.len()).map(|row| column.is_null(row)).collect()).into())
        }
        (Function::Not | Function::Cast(Type::Double), [Operand::Column(column)]) => {
            let cells = match (function, column.cells()) {
                (Function::Not, Cells::Boolean(cells)) => Cells::Boolean(cells.iter().map(|cell| !cell).collect()),
                (Function::Cast(_), Cells::Int(cells)) => {
                    Cells::Double(cells.iter().map(|&cell| cell as f64).collect())
                }
                _ => return None,
            };
            Some(Column::with_nulls(cells, column.nulls().to_vec()))
        }
        _ => None,
    }
}

fn compare(comparison: Comparison, a: &Operand<'_>, b: &Operand<'_>) -> Option<Vec<bool>> {
    fn same_type<T: Copy + PartialOrd>(comparison: Comparison, a: Side<'_, T>, b: Side<'_, T>) -> Option<Vec<bool>> {
        specialize!(comparison as COMPARISON: Comparison [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual] => {
            zip(a, b, |a, b| COMPARISON.holds(a, b))
        })
    }
    if let Some((a, b)) = a.doubles().zip(b.doubles()) {
        same_type(comparison, a, b)
    } else if let Some((a, b)) = a.ints().zip(b.ints()) {
        same_type(comparison, a, b)
    } else if let Some((a, b)) = a.booleans().zip(b.booleans()) {
        same_type(comparison, a, b)
    } else if let Some((a, b)) = a.ints().zip(b.doubles()) {
        zip(a, b, |a, b| comparison.accepts(order_int_double(a, b)))
    } else if let Some((a, b)) = a.texts().zip(b.constant_text()) {
        Some(compare_with_text(comparison, a, b))
    } else if let Some((a, b)) = a.texts().zip(b.texts()) {
        Some(a.iter().zip(b.iter()).map(|(a, b)| comparison.holds(a, b)).collect())
    } else if b.ints().and(a.doubles()).is_some() || b.texts().and(a.constant_text()).is_some() {
        compare(comparison.flipped(), b, a)
    } else {
        None
    }
}

fn compare_with_text(comparison: Comparison, texts: &Texts, constant: &[u8]) -> Vec<bool> {
    let mut wanted = Texts::default();
    wanted.push(constant);
    match wanted.views()[0] {
        view if view.is_inline() && comparison.is_equality() => {
            let ((low, high), if_equal) = (view.words(), comparison == Comparison::Equal);
            let words = texts.views().iter().map(|view| view.words());
            words.map(move |words| ((words.0 ^ low) | (words.1 ^ high) == 0) == if_equal).collect()
        }
        _ => texts.iter().map(|text| comparison.holds(text, constant)).collect(),
    }
}

fn arithmetic(operator: Arithmetic, a: &Operand<'_>, b: &Operand<'_>) -> Option<Column> {
    let mut nulls = either(a.nulls(), b.nulls());
    let cells = if let Some((a, b)) = a.doubles().zip(b.doubles()) {
        if operator.divides() {
            let by_zero = zip(a, b, |_, b| b == 0.0)?;
            nulls = if by_zero.contains(&true) { either(&nulls, &by_zero) } else { nulls };
        }
        Cells::Double(specialize!(operator as OPERATOR: Arithmetic [Add, Subtract, Multiply, Divide, Remainder] => {
            zip(a, b, |a, b| OPERATOR.on_doubles(a, b))?
        }))
    } else {
        let ((a, b), mut all_fit) = (a.ints().zip(b.ints())?, true);
        let all_fit_so_far = &mut all_fit;
        let results = specialize!(operator as OPERATOR: Arithmetic [Add, Subtract, Multiply, Divide, Remainder] => {
            zip(a, b, move |a, b| {
                let result = OPERATOR.on_ints(a, b);
                *all_fit_so_far &= result.is_some();
                result.unwrap_or(0)
            })?
        });
        Cells::Int(all_fit.then_some(results)?)
    };
    Some(Column::with_nulls(cells, nulls))
}
