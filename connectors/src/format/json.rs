//! JSON Lines. Only the fields that are asked for are looked at, and those are left as text until their type is known.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use compact_str::CompactString;
use epl_compiler::Value;
use foldhash::HashMap;
use serde::de::{self, Deserialize, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Record, Slot, for_each_line};
use crate::chunker::Chunk;

/// How deep a list or map that is read as a value may nest.
const DEEPEST: usize = 64;

/// The fields that are wanted of an object. `a.b` is found under that very name, or as `b` inside `a`.
#[derive(Default)]
pub(crate) struct Paths {
    by_name: HashMap<String, Wanted>,
    slots: usize,
}

#[derive(Default)]
struct Wanted {
    slot: Option<Slot>,
    inside: Paths,
}

impl Paths {
    pub fn slot(&mut self, name: &str) -> Slot {
        self.by_name.get(name).and_then(|wanted| wanted.slot).unwrap_or_else(|| {
            self.add(name, self.slots);
            self.slots += 1;
            self.slots - 1
        })
    }

    fn add(&mut self, name: &str, slot: Slot) {
        self.by_name.entry(name.to_owned()).or_default().slot = Some(slot);
        if let Some((outer, inner)) = name.split_once('.') {
            self.by_name.entry(outer.to_owned()).or_default().inside.add(inner, slot);
        }
    }

    pub(super) fn for_each(&self, chunk: &Chunk, mut visit: impl FnMut(&mut Record<'_>)) {
        let mut cells = vec![0..0; self.slots];
        for_each_line(chunk, |line, text| {
            cells.fill(0..0);
            let fault = match str::from_utf8(text) {
                Ok(text) => {
                    read_object(text, Finder { paths: self, line: text, cells: &mut cells }).err().map(|e| describe(&e))
                }
                Err(_) => Some("it is not UTF-8".into()),
            };
            visit(&mut Record { fault: fault.as_deref(), is_json: true, ..Record::new(line, text, text, &cells) });
        });
    }
}

fn describe(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |parts| parts.0);
    format!("it is not a JSON object: {cause} at column {}", error.column())
}

fn read_object<'a, V: Visitor<'a>>(text: &'a str, visitor: V) -> serde_json::Result<V::Value> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let value = de::Deserializer::deserialize_map(&mut deserializer, visitor)?;
    deserializer.end().map(|()| value)
}

/// A string that is borrowed unless it has escapes.
struct Name;

impl<'a> DeserializeSeed<'a> for Name {
    type Value = Cow<'a, str>;

    fn deserialize<D: de::Deserializer<'a>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'a> Visitor<'a> for Name {
    type Value = Cow<'a, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(text))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Cow::Owned(text.to_owned()))
    }
}

/// Notes where in `line` each wanted value lies.
struct Finder<'a> {
    paths: &'a Paths,
    line: &'a str,
    cells: &'a mut [Range<u32>],
}

impl<'de> Visitor<'de> for Finder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(name) = map.next_key_seed(Name)? {
            let Some(Wanted { slot, inside }) = self.paths.by_name.get(&*name) else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            let value = map.next_value::<&RawValue>()?.get();
            if let Some(slot) = slot {
                let start = (value.as_ptr().addr() - self.line.as_ptr().addr()) as u32;
                self.cells[*slot] = start..start + value.len() as u32;
            }
            if !inside.by_name.is_empty() && value.starts_with('{') {
                read_object(value, Finder { paths: inside, line: self.line, cells: self.cells })
                    .map_err(de::Error::custom)?;
            }
        }
        Ok(())
    }
}

/// The entries of an object, in order.
struct Entries;

impl<'a> Visitor<'a> for Entries {
    type Value = Vec<(Cow<'a, str>, &'a str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut entries = Vec::new();
        while let Some(name) = map.next_key_seed(Name)? {
            entries.push((name, map.next_value::<&RawValue>()?.get()));
        }
        Ok(entries)
    }
}

/// The names and the JSON text of the entries of an object.
pub(crate) fn entries(text: &[u8]) -> Result<Vec<(Cow<'_, str>, &str)>, String> {
    read_object(str::from_utf8(text).map_err(|_| "it is not UTF-8")?, Entries).map_err(|error| describe(&error))
}

/// The text of a JSON string.
#[inline]
pub(crate) fn unescape(quoted: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if !quoted.contains(&b'\\') {
        return Ok(Cow::Borrowed(&quoted[1..quoted.len() - 1]));
    }
    let text: String = serde_json::from_slice(quoted).map_err(|_| "it has a \\u escape that is not a character")?;
    Ok(Cow::Owned(text.into_bytes()))
}

/// A value from JSON text that is known to be well formed. An integer too long for 64 bits stays text.
pub(crate) fn value(text: &[u8], depth: usize) -> Result<Value, String> {
    let inner = |text: &str| value(text.as_bytes(), depth + 1);
    Ok(match text.first() {
        Some(b'{' | b'[') if depth == DEEPEST => return Err(format!("it is nested more than {DEEPEST} levels deep")),
        Some(b'{') => {
            let entry = |(name, text): &(Cow<'_, str>, &str)| Ok((CompactString::new(name), inner(text)?));
            Value::Map(entries(text)?.iter().map(entry).collect::<Result<_, String>>()?)
        }
        Some(b'[') => {
            let items = Vec::<&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(text))
                .map_err(|e| describe(&e))?;
            Value::List(items.iter().map(|item| inner(item.get())).collect::<Result<_, _>>()?)
        }
        Some(b'"') => Value::Text(CompactString::from_utf8_lossy(&unescape(text)?)),
        Some(b't') => Value::Boolean(true),
        Some(b'f') => Value::Boolean(false),
        Some(b'n') | None => Value::Null,
        Some(_) => crate::cell::number(text).unwrap_or_else(|| Value::Text(CompactString::from_utf8_lossy(text))),
    })
}
