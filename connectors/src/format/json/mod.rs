//! JSON Lines. Only the fields that are asked for are looked at, and those are left as text until their type is known.

mod scan;
mod unfold;

use std::borrow::Cow;
use std::ops::Range;

use compact_str::CompactString;
use epl_compiler::Value;
use serde::de::IgnoredAny;

use self::scan::Scanner;
pub(super) use self::unfold::Unfolded;
use super::{Record, Slot, for_each_line, slot_bit};
use crate::chunker::Chunk;

/// How deep a list or map that is read as a value may nest.
const DEEPEST: usize = 64;
const BUCKETS: usize = 256;

/// The fields that are wanted of an object. `a.b` is found under that very name, or as `b` inside `a`.
#[derive(Default)]
pub(crate) struct Paths {
    /// By [`bucket`], or empty if none is wanted.
    buckets: Vec<Vec<Wanted>>,
    slots: usize,
}

#[derive(Default)]
struct Wanted {
    name: Vec<u8>,
    slot: Option<Slot>,
    inside: Paths,
}

/// Every name of every row is looked up, among few, so a proper hash would cost more than it saves.
#[inline(always)]
fn bucket(name: &[u8]) -> usize {
    let byte = |byte: Option<&u8>| byte.copied().map_or(0, usize::from);
    (name.len() * 37 + byte(name.first()) * 7 + byte(name.last())) % BUCKETS
}

/// Where the wanted values of one line lie.
struct Found {
    cells: Vec<Range<u32>>,
    filled: u64,
}

impl Paths {
    pub fn slot(&mut self, name: &str) -> Slot {
        self.get(name.as_bytes()).and_then(|wanted| wanted.slot).unwrap_or_else(|| {
            self.add(name, self.slots);
            self.slots += 1;
            self.slots - 1
        })
    }

    #[inline(always)]
    fn get(&self, name: &[u8]) -> Option<&Wanted> {
        // Names are too short to pay for a call to `memcmp`.
        let is_it = |known: &[u8]| known.len() == name.len() && known.iter().zip(name).all(|(a, b)| a == b);
        self.buckets.get(bucket(name))?.iter().find(|wanted| is_it(&wanted.name))
    }

    fn entry(&mut self, name: &str) -> &mut Wanted {
        self.buckets.resize_with(BUCKETS, Vec::new);
        let bucket = &mut self.buckets[bucket(name.as_bytes())];
        let at = bucket.iter().position(|wanted| wanted.name == name.as_bytes()).unwrap_or_else(|| {
            bucket.push(Wanted { name: name.into(), ..Wanted::default() });
            bucket.len() - 1
        });
        &mut bucket[at]
    }

    fn add(&mut self, name: &str, slot: Slot) {
        self.entry(name).slot = Some(slot);
        if let Some((outer, inner)) = name.split_once('.') {
            self.entry(outer).inside.add(inner, slot);
        }
    }

    pub(super) fn for_each(&self, chunk: &Chunk, mut visit: impl FnMut(&mut Record<'_>)) {
        let (mut found, is_utf8) =
            (Found { cells: vec![0..0; self.slots], filled: 0 }, str::from_utf8(&chunk.bytes).is_ok());
        for_each_line(chunk, |line, text| {
            found.cells.fill(0..0);
            found.filled = 0;
            let is_sound = (is_utf8 || str::from_utf8(text).is_ok())
                && Scanner::whole(text, |scanner| self.find(scanner, &mut found)).is_some();
            let (fault, filled) = ((!is_sound).then(|| describe(text, "object")), found.filled);
            let record = Record::new(line, text, text, &found.cells);
            visit(&mut Record { fault: fault.as_deref(), is_json: true, filled, ..record });
        });
    }

    fn find(&self, scanner: &mut Scanner<'_>, found: &mut Found) -> Option<()> {
        scanner.object(
            #[inline(always)]
            |scanner, name| {
                let Some(Wanted { slot, inside, .. }) = self.get(&name) else { return scanner.value(0) };
                let span = if inside.buckets.is_empty() || scanner.peek() != Some(b'{') {
                    scanner.span(|scanner| scanner.value(0))?
                } else {
                    scanner.span(|scanner| inside.find(scanner, found))?
                };
                if let Some(slot) = *slot {
                    found.cells[slot] = span.start as u32..span.end as u32;
                    found.filled |= slot_bit(slot);
                }
                Some(())
            },
        )
    }
}

/// Why `text` is not the `kind` of value that it should be.
#[cold]
fn describe(text: &[u8], kind: &str) -> String {
    let Ok(text) = str::from_utf8(text) else { return "it is not UTF-8".into() };
    let Err(error) = serde_json::from_str::<IgnoredAny>(text) else { return format!("it is not a JSON {kind}") };
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |parts| parts.0);
    format!("it is not a JSON {kind}: {cause} at column {}", error.column())
}

/// The names and the JSON text of the entries of an object.
pub(crate) fn entries(bytes: &[u8]) -> Result<Vec<(CompactString, &str)>, String> {
    let (text, mut entries) = (str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?, Vec::new());
    let read = Scanner::whole(bytes, |scanner| {
        scanner.object(|scanner, name| {
            let span = scanner.span(|scanner| scanner.value(0))?;
            entries.push((CompactString::from_utf8_lossy(&name), &text[span]));
            Some(())
        })
    });
    read.map(|()| entries).ok_or_else(|| describe(bytes, "object"))
}

/// The JSON text of the items of an array.
fn items(text: &[u8]) -> Result<Vec<&[u8]>, String> {
    let mut items = Vec::new();
    let item = |scanner: &mut Scanner<'_>| scanner.span(|scanner| scanner.value(0)).map(|span| items.push(&text[span]));
    let read = str::from_utf8(text).ok().and_then(|_| Scanner::whole(text, |scanner| scanner.sequence(*b"[]", item)));
    read.map(|()| items).ok_or_else(|| describe(text, "array"))
}

/// Whether `line` starts with an object that a comma or another object follows.
pub(super) fn is_run_on(line: &[u8]) -> bool {
    let mut next = None;
    Scanner::whole(line, |scanner| scanner.value(0).map(|()| next = scanner.peek()));
    matches!(next, Some(b',' | b'{'))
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
    let inner = |text: &[u8]| value(text, depth + 1);
    Ok(match text.first() {
        Some(b'{' | b'[') if depth == DEEPEST => return Err(format!("it is nested more than {DEEPEST} levels deep")),
        Some(b'{') => {
            let entry = |(name, text): (_, &str)| Ok((name, inner(text.as_bytes())?));
            Value::Map(entries(text)?.into_iter().map(entry).collect::<Result<_, String>>()?)
        }
        Some(b'[') => Value::List(items(text)?.into_iter().map(inner).collect::<Result<_, _>>()?),
        Some(b'"') => Value::Text(CompactString::from_utf8_lossy(&unescape(text)?)),
        Some(b't') => Value::Boolean(true),
        Some(b'f') => Value::Boolean(false),
        Some(b'n' | b'N') | None => Value::Null,
        Some(_) => crate::cell::number(text).unwrap_or_else(|| Value::Text(CompactString::from_utf8_lossy(text))),
    })
}
