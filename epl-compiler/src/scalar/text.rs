//! Functions of text. Positions and lengths count characters, and positions start at 1.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use compact_str::CompactString;
use regex::Regex;

use super::Outcome;
use super::builtin::{Arguments, Builtin};
use crate::value::Type::{Any, Boolean, Int, List, Text};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Builtin] = &[
    Builtin::new(&["concat"], &[Any], Text, |a| Ok(Value::Text(a.iter().map(Value::to_text).collect()))).variadic(),
    Builtin::new(&["lower"], &[Text], Text, |a| Ok(a.text(0).to_lowercase().into())),
    Builtin::new(&["upper"], &[Text], Text, |a| Ok(a.text(0).to_uppercase().into())),
    Builtin::new(&["trim"], &[Text], Text, |a| Ok(a.text(0).trim().into())),
    Builtin::new(&["ltrim"], &[Text], Text, |a| Ok(a.text(0).trim_start().into())),
    Builtin::new(&["rtrim"], &[Text], Text, |a| Ok(a.text(0).trim_end().into())),
    Builtin::new(&["substring", "substr"], &[Text, Int, Int], Text, substring).optional(1),
    Builtin::new(&["left"], &[Text, Int], Text, |a| Ok(characters(a.text(0), 0, a.int(1)))),
    Builtin::new(&["right"], &[Text, Int], Text, right),
    Builtin::new(&["replace"], &[Text, Text, Text], Text, replace),
    Builtin::new(&["position", "strpos", "instr"], &[Text, Text], Int, position),
    Builtin::new(&["starts_with", "startswith"], &[Text, Text], Boolean, |a| {
        Ok(a.text(0).starts_with(a.text(1)).into())
    }),
    Builtin::new(&["ends_with", "endswith"], &[Text, Text], Boolean, |a| Ok(a.text(0).ends_with(a.text(1)).into())),
    Builtin::new(&["split"], &[Text, Text], List, split),
    Builtin::new(&["like"], &[Text, Text, Text], Boolean, like).optional(1),
    Builtin::new(&["regexp_like", "matches"], &[Text, Text], Boolean, regexp_like).template(1),
    Builtin::new(&["regexp_extract"], &[Text, Text, Int], Text, regexp_extract).optional(1).template(1),
    Builtin::new(&["regexp_replace"], &[Text, Text, Text], Text, regexp_replace).template(1),
];

/// The characters from index `from` up to index `to`, both counted from 0 and cut to the text.
fn characters(text: &str, from: i64, to: i64) -> Value {
    let [from, to] = [from, to].map(|index| usize::try_from(index).unwrap_or(0));
    Value::Text(text.chars().take(to).skip(from).collect())
}

fn substring(arguments: &[Value]) -> Outcome {
    let from = arguments.int(1).saturating_sub(1);
    let to = if arguments.len() > 2 { from.saturating_add(arguments.int(2)) } else { i64::MAX };
    Ok(characters(arguments.text(0), from, to))
}

fn right(arguments: &[Value]) -> Outcome {
    let length = arguments.text(0).chars().count() as i64;
    Ok(characters(arguments.text(0), length.saturating_sub(arguments.int(1)), length))
}

fn replace(arguments: &[Value]) -> Outcome {
    Ok(match arguments.text(1) {
        "" => arguments[0].clone(),
        from => arguments.text(0).replace(from, arguments.text(2)).into(),
    })
}

fn position(arguments: &[Value]) -> Outcome {
    let text = arguments.text(0);
    Ok(text.find(arguments.text(1)).map_or(0, |at| text[..at].chars().count() as i64 + 1).into())
}

fn split(arguments: &[Value]) -> Outcome {
    Ok(Value::List(match (arguments.text(0), arguments.text(1)) {
        (text, "") => text.chars().map(|c| Value::Text([c].into_iter().collect())).collect(),
        (text, separator) => text.split(separator).map(Value::from).collect(),
    }))
}

/// A pattern's text, and the escape character of `LIKE`.
type Source = (CompactString, Option<char>);
type Cache = RefCell<Compiled>;

#[derive(Default)]
struct Compiled {
    all: HashMap<Source, Rc<Regex>>,
    /// A whole column mostly has one pattern, which this spares a look-up for each value.
    last: Option<(Source, Rc<Regex>)>,
}

thread_local! {
    static REGEXES: Cache = Cache::default();
    static LIKES: Cache = Cache::default();
}

fn with_compiled<T>(
    cache: &Cache,
    key: (&str, Option<char>),
    source: impl FnOnce() -> String,
    action: impl FnOnce(&Regex) -> T,
) -> Result<T, String> {
    /// Patterns that come from events must not pile up.
    const CAPACITY: usize = 4096;
    let Compiled { all, last } = &mut *cache.borrow_mut();
    if let Some((_, regex)) = last.as_ref().filter(|(known, _)| (&*known.0, known.1) == key) {
        return Ok(action(regex));
    }
    if all.len() == CAPACITY {
        all.clear();
    }
    let known = match all.entry((key.0.into(), key.1)) {
        Entry::Occupied(known) => known,
        vacant => vacant.insert_entry(Rc::new(Regex::new(&source()).map_err(|error| {
            let error = error.to_string();
            format!("bad pattern: {}", error.lines().last().unwrap_or_default().trim_start_matches("error: "))
        })?)),
    };
    Ok(action(&last.insert((known.key().clone(), known.get().clone())).1))
}

pub(super) fn with_regex<T>(pattern: &str, action: impl FnOnce(&Regex) -> T) -> Result<T, String> {
    REGEXES.with(|cache| with_compiled(cache, (pattern, None), || pattern.to_owned(), action))
}

fn like(arguments: &[Value]) -> Outcome {
    let (pattern, escape) = (arguments.text(1), arguments.text(2).chars().next());
    let as_regex = || {
        let (mut regex, mut chars) = (String::from("(?s)^"), pattern.chars());
        while let Some(c) = chars.next() {
            match c {
                _ if Some(c) == escape => regex.push_str(&regex::escape(&chars.next().unwrap_or(c).to_string())),
                '%' => regex.push_str(".*"),
                '_' => regex.push('.'),
                _ => regex.push_str(&regex::escape(&c.to_string())),
            }
        }
        regex + "$"
    };
    LIKES.with(|cache| with_compiled(cache, (pattern, escape), as_regex, |r| r.is_match(arguments.text(0)).into()))
}

fn regexp_like(arguments: &[Value]) -> Outcome {
    with_regex(arguments.text(1), |regex| regex.is_match(arguments.text(0)).into())
}

/// The given group of the first match: by default the first group, or the whole match if there is none.
fn regexp_extract(arguments: &[Value]) -> Outcome {
    with_regex(arguments.text(1), |regex| {
        let group = if arguments.len() > 2 { arguments.int(2) } else { i64::from(regex.captures_len() > 1) };
        let found = regex.captures(arguments.text(0)).and_then(|groups| groups.get(usize::try_from(group).ok()?));
        found.map(|found| found.as_str()).into()
    })
}

fn regexp_replace(arguments: &[Value]) -> Outcome {
    with_regex(arguments.text(1), |regex| (&*regex.replace_all(arguments.text(0), arguments.text(2))).into())
}
