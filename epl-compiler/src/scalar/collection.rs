//! Functions of lists and maps. Indexes start at 0, and negative ones count from the end.

use std::cmp::Ordering;

use itertools::Itertools;

use super::builtin::{Arguments, Builtin, Returns};
use super::{Comparison, Outcome};
use crate::value::Type::{Any, Boolean, Int, List, Map, Text};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["element_at", "index"], &[Any, Any], Any, element_at),
    Builtin::new(&["length", "size", "len"], &[Any], Int, length),
    Builtin::new(&["contains"], &[Any, Any], Boolean, contains),
    Builtin::new(&["list", "array"], &[Any], List, |a| Ok(a.to_vec().into())).optional(1).variadic().seeing_nulls(),
    Builtin::new(&["flatten"], &[Any], List, |a| Ok(flatten(a, Vec::new()).into())).variadic().seeing_nulls(),
    Builtin::new(&["keys"], &[Map], List, keys),
    Builtin::new(&["join"], &[List, Text], Text, |a| Ok(present(a.list(0)).join(a.text(1)).into())),
    Builtin::new(&["sort"], &[List], List, |a| Ok(sorted(a.list(0))?.into())),
    Builtin::new(&["topk", "top_k"], &[List, Int], List, top_k),
    Builtin::new(&["nullif"], &[Any, Any], Any, |a| Ok(if a[0].equals(&a[1]) { Value::Null } else { a[0].clone() }))
        .returning(Returns::First)
        .seeing_nulls(),
];

fn present(items: &[Value]) -> impl Iterator<Item = &Value> {
    items.iter().filter(|item| !item.is_null())
}

/// Appends the values that are not lists or null, at any depth.
fn flatten(items: &[Value], flat: Vec<Value>) -> Vec<Value> {
    present(items).fold(flat, |mut flat, item| match item {
        Value::List(inner) => flatten(inner, flat),
        _ => {
            flat.push(item.clone());
            flat
        }
    })
}

/// An item or an entry. It is null where there is none, since events of one stream often differ in shape.
fn element_at(arguments: &[Value]) -> Outcome {
    let element = match (&arguments[0], &arguments[1]) {
        (Value::List(items), index) => index.as_int().and_then(|index| {
            items.get(usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()?)
        }),
        (map, Value::Text(name)) => map.get(name),
        _ => None,
    };
    Ok(element.cloned().unwrap_or_default())
}

fn length(arguments: &[Value]) -> Outcome {
    let length = match &arguments[0] {
        Value::Text(text) => text.chars().count(),
        Value::List(items) => items.len(),
        Value::Map(entries) => entries.len(),
        other => return Err(format!("{} is not text, a list or a map", other.quoted())),
    };
    Ok(Value::Int(length as i64))
}

fn contains(arguments: &[Value]) -> Outcome {
    match (&arguments[0], &arguments[1]) {
        (Value::List(items), wanted) => Ok(items.iter().any(|item| item.equals(wanted)).into()),
        (Value::Text(text), Value::Text(part)) => Ok(text.contains(part.as_str()).into()),
        (map @ Value::Map(_), Value::Text(name)) => Ok(map.get(name).is_some().into()),
        (whole, part) => Err(format!("cannot look for {} in {}", part.quoted(), whole.quoted())),
    }
}

fn keys(arguments: &[Value]) -> Outcome {
    let Value::Map(entries) = &arguments[0] else { return Ok(Value::Null) };
    Ok(Value::List(entries.iter().map(|entry| Value::Text(entry.0.clone())).collect()))
}

/// The items that are not null, least first.
fn sorted(items: &[Value]) -> Result<Vec<Value>, String> {
    let mut items: Vec<Value> =
        present(items).filter(|item| !item.as_double().is_some_and(f64::is_nan)).cloned().collect();
    for pair in items.windows(2) {
        Comparison::Less.apply(&pair[0], &pair[1], false)?;
    }
    items.sort_by(|a, b| a.order(b).unwrap_or(Ordering::Equal));
    Ok(items)
}

fn top_k(arguments: &[Value]) -> Outcome {
    let count = usize::try_from(arguments.int(1)).unwrap_or(0);
    Ok(Value::List(sorted(arguments.list(0))?.into_iter().rev().take(count).collect()))
}
