//! The operators whose meaning is Esper's own. Their names are symbols or end in a space, so no query can call them.

use super::builtin::{Arguments, Builtin, Returns};
use super::{Comparison, Outcome, text};
use crate::value::Type::{Any, Boolean, Double, List, Text};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Builtin] = &[
    // Division by zero is infinite, as in Java.
    Builtin::new(&["/"], &[Double, Double], Double, |a| Ok((a.double(0) / a.double(1)).into())),
    Builtin::new(&["&"], &[Any, Any], Any, |a| bitwise(a, |x, y| x & y)).returning(Returns::Union),
    Builtin::new(&["|"], &[Any, Any], Any, |a| bitwise(a, |x, y| x | y)).returning(Returns::Union),
    Builtin::new(&["^"], &[Any, Any], Any, |a| bitwise(a, |x, y| x ^ y)).returning(Returns::Union),
    Builtin::new(&["is "], &[Any, Any], Boolean, |a| Ok(a[0].equals(&a[1]).into())).seeing_nulls(),
    Builtin::new(&["regexp "], &[Text, Text], Boolean, matches_whole).template(1),
    Builtin::new(&["any "], &[Text, Any, List], Boolean, |a| quantified(a, true)).variadic().seeing_nulls(),
    Builtin::new(&["all "], &[Text, Any, List], Boolean, |a| quantified(a, false)).variadic().seeing_nulls(),
    Builtin::new(&["items "], &[Any], List, |a| Ok(if a[0].ty() == List { a[0].clone() } else { a.to_vec().into() }))
        .seeing_nulls(),
    Builtin::new(&["string "], &[Any], Text, as_java_string),
];

fn bitwise(arguments: &[Value], operator: fn(i64, i64) -> i64) -> Outcome {
    match arguments {
        [Value::Int(a), Value::Int(b)] => Ok(operator(*a, *b).into()),
        [Value::Boolean(a), Value::Boolean(b)] => Ok((operator(i64::from(*a), i64::from(*b)) != 0).into()),
        _ => Err("it needs two whole numbers or two booleans".into()),
    }
}

fn matches_whole(arguments: &[Value]) -> Outcome {
    text::with_regex(&format!("^(?:{})$", arguments.text(1)), |regex| regex.is_match(arguments.text(0)).into())
}

/// Compares a value, by the operator that the first argument spells, with the items of some lists. One
/// comparison that gives `decisive` settles it.
fn quantified(arguments: &[Value], decisive: bool) -> Outcome {
    let comparison =
        Comparison::ALL.into_iter().find(|known| known.symbol() == arguments.text(0)).ok_or("no such operator")?;
    let mut has_unknown = false;
    for item in (2..arguments.len()).flat_map(|list| arguments.list(list)) {
        match comparison.apply(&arguments[1], item, true)? {
            Value::Boolean(outcome) if outcome == decisive => return Ok(decisive.into()),
            outcome => has_unknown |= outcome.is_null(),
        }
    }
    Ok((!has_unknown).then_some(!decisive).into())
}

/// Java writes a double in scientific notation from 10^7 up and below 10^-3.
fn as_java_string(arguments: &[Value]) -> Outcome {
    Ok(match arguments[0] {
        Value::Double(double) if !double.is_finite() => double.to_string().replace("inf", "Infinity").into(),
        Value::Double(double) if double != 0.0 && !(1e-3..1e7).contains(&double.abs()) => {
            let text = format!("{double:E}");
            if text.contains('.') { text } else { text.replace('E', ".0E") }.into()
        }
        ref other => other.to_text().into(),
    })
}
