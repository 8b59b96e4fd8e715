//! How the rows or the plan of a test differ from those expected.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use similar::TextDiff;

use super::notation::Item;

/// More lines than this are only counted.
const SHOWN: usize = 40;

/// The rows that only one side has. Their order does not count, since each has its times.
pub(super) struct RowDiff<'a> {
    pub missing: Vec<&'a Item>,
    pub unexpected: Vec<&'a Item>,
    same: usize,
}

/// `value` in a form in which 20 and 20.0 are the same.
fn canonical(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => {
            number.as_f64().and_then(epl_compiler::value::whole).map_or(value.clone(), Value::from)
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), canonical(value))).collect(),
        _ => value.clone(),
    }
}

/// Where two rows differ, if they are of one query and have the same times or the same fields.
fn difference(row: &Item, other: &Item) -> Option<String> {
    let differs = |name: &&String| row.fields.get(*name).map(canonical) != other.fields.get(*name).map(canonical);
    let names = row.fields.keys().chain(other.fields.keys().filter(|name| !row.fields.contains_key(*name)));
    let names: Vec<String> = names.filter(differs).map(|name| format!("`{name}`")).collect();
    match (row.name == other.name, row.times == other.times, names.is_empty()) {
        (true, true, false) => Some(names.join(", ")),
        (true, false, true) => Some("its times".into()),
        _ => None,
    }
}

impl<'a> RowDiff<'a> {
    pub fn new(expected: &'a [Item], found: &'a [Item]) -> Self {
        let key = |row: &'a Item| (row.times, &row.name, canonical(&row.fields.clone().into()).to_string());
        let mut wanted: BTreeMap<_, Vec<&Item>> = BTreeMap::new();
        expected.iter().for_each(|row| wanted.entry(key(row)).or_default().push(row));
        let unexpected: Vec<_> =
            found.iter().filter(|row| wanted.get_mut(&key(row)).and_then(Vec::pop).is_none()).collect();
        Self { missing: wanted.into_values().flatten().collect(), same: found.len() - unexpected.len(), unexpected }
    }

    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.unexpected.is_empty()
    }

    /// The queries with a missing row for which no other has come, at its time or with its fields.
    pub fn silent_queries(&self) -> BTreeSet<&'a str> {
        let is_absent = |row: &&Item| !self.unexpected.iter().any(|other| difference(row, other).is_some());
        self.missing.iter().copied().take(SHOWN).filter(is_absent).map(|row| &*row.name).collect()
    }

    pub fn text(&self) -> String {
        let sides = [('-', &self.missing), ('+', &self.unexpected)].into_iter();
        let mut rows: Vec<(char, &Item)> =
            sides.flat_map(|(sign, rows)| rows.iter().map(move |&row| (sign, row))).collect();
        rows.sort_by_key(|(_, row)| (row.times.map(|(start, end)| (end, start)), &row.name));
        let mut lines = vec![format!("the rows differ (- expected, + found; {} as expected):", self.same)];
        for (at, (sign, row)) in rows.iter().enumerate().take(SHOWN) {
            lines.push(format!("{sign} {row}"));
            let other = rows[..at].last().filter(|(other_sign, _)| other_sign != sign);
            lines.extend(other.and_then(|(_, other)| difference(row, other)).map(|place| format!("  in {place}")));
        }
        lines.extend((rows.len() > SHOWN).then(|| format!("... and {} more", rows.len() - SHOWN)));
        lines.join("\n")
    }
}

pub(super) fn plan_diff(expected: &[String], found: &[String]) -> String {
    let [expected, found] =
        [expected, found].map(|lines| lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    format!("the plan differs (- expected, + found):\n{}", TextDiff::from_lines(&expected, &found).unified_diff())
}
