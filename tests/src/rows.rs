//! Rows as JSON, and how two sets of them differ.

use itertools::Itertools;
use serde_json::Value;

/// One line for each row.
pub fn json_lines<'a>(rows: impl IntoIterator<Item = &'a Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

/// The row on each line.
pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{line}: {error}"))).collect()
}

pub(crate) fn end_time(row: &Value) -> i64 {
    row["_end_time_"].as_i64().unwrap_or_else(|| panic!("{row} has no end"))
}

/// Equality, except that a wanted double matches any number that is close to it.
fn same(want: &Value, got: &Value) -> bool {
    match (want, got) {
        (Value::Object(want), Value::Object(got)) => {
            want.len() == got.len() && want.iter().all(|(name, want)| got.get(name).is_some_and(|got| same(want, got)))
        }
        (Value::Array(want), Value::Array(got)) => {
            want.len() == got.len() && want.iter().zip(got).all(|(want, got)| same(want, got))
        }
        _ if want.is_f64() => want
            .as_f64()
            .zip(got.as_f64())
            .is_some_and(|(want, got)| (want - got).abs() <= 1e-7_f64.max(want.abs() * 1e-13)),
        _ => want == got,
    }
}

/// `None` if both hold the same rows, in any order within one time. Starts are compared only if `want` has some.
pub fn difference(want: &[Value], mut got: Vec<Value>) -> Option<String> {
    if !got.is_sorted_by_key(end_time) {
        return Some("the rows are not in order of _end_time_".into());
    }
    if want.iter().all(|row| row.get("_start_time_").is_none()) {
        got.iter_mut().filter_map(Value::as_object_mut).for_each(|row| _ = row.remove("_start_time_"));
    }
    let group = |row: &Value| (row["_query_"].to_string(), end_time(row));
    let mut unclaimed = got.into_iter().into_group_map_by(group);
    for row in want {
        let candidates = unclaimed.entry(group(row)).or_default();
        match candidates.iter().position(|got| same(row, got)) {
            Some(at) => drop(candidates.remove(at)),
            None => {
                return Some(format!("missing {row}\nleft at that time:\n{}", json_lines(candidates.iter().take(8))));
            }
        }
    }
    unclaimed.into_values().flatten().min_by_key(end_time).map(|row| format!("unexpected {row}"))
}
