//! The body of a post, as JSON Lines for the engine to read.

use serde::de::IgnoredAny;
use serde_json::Deserializer;
use serde_json::value::RawValue;

/// One event, which has not been checked.
pub(super) struct Item<'a> {
    /// The line of the body that it starts on.
    pub line: usize,
    text: &'a str,
}

/// The events of JSON Lines, of an array, or of objects that follow each other in any layout. Only among JSON Lines
/// can the others be told from one that is not JSON.
pub(super) fn items(body: &str) -> Result<Vec<Item<'_>>, serde_json::Error> {
    let lines = || (1..).zip(body.lines()).map(|(line, text)| Item { line, text: text.trim() });
    let first = lines().find(|item| !item.text.is_empty()).map_or("", |item| item.text);
    let values: Option<Vec<&RawValue>> = if first.starts_with('[') {
        Some(serde_json::from_str(body)?)
    } else if serde_json::from_str::<IgnoredAny>(first).is_ok() {
        None
    } else {
        match Deserializer::from_str(body).into_iter().collect() {
            Err(fault) if first == "{" => return Err(fault),
            values => values.ok(),
        }
    };
    let Some(values) = values else { return Ok(lines().filter(|item| !item.text.is_empty()).collect()) };
    let (mut line, mut passed) = (1, 0);
    let item = |value: &'_ RawValue| {
        let start = value.get().as_ptr().addr() - body.as_ptr().addr();
        line += body[std::mem::replace(&mut passed, start)..start].matches('\n').count();
        Item { line, text: &body[start..start + value.get().len()] }
    };
    Ok(values.into_iter().map(item).collect())
}

/// A line for each item. Each object gets `label`, a field such as `"_stream_":"calls"`, after its own, which it overrides.
pub(super) fn json_lines(items: &[Item<'_>], label: Option<&str>) -> Vec<u8> {
    let size = items.iter().map(|item| item.text.len() + label.map_or(0, str::len) + 2).sum();
    let mut lines = Vec::with_capacity(size);
    for Item { text, .. } in items {
        let start = lines.len();
        match label.zip(text.strip_suffix('}')) {
            Some((label, rest)) => {
                let comma = if rest.trim_end().ends_with('{') { "" } else { "," };
                [rest, comma, label, "}"].iter().for_each(|part| lines.extend_from_slice(part.as_bytes()));
            }
            None => lines.extend_from_slice(text.as_bytes()),
        }
        // JSON has line breaks only between its tokens.
        lines[start..].iter_mut().for_each(|byte| *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte });
        lines.push(b'\n');
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(body: &str) -> (Vec<usize>, String) {
        let items = items(body).unwrap();
        let lines = String::from_utf8(json_lines(&items, Some(r#""s":1"#))).unwrap();
        (items.iter().map(|item| item.line).collect(), lines.replace(' ', ""))
    }

    #[test]
    fn every_layout_gives_the_same_lines() {
        let expected = "{\"a\":[1,\"\\n\"],\"s\":1}\n{\"s\":1}\n";
        for (body, lines) in [
            ("{\"a\":[1,\"\\n\"]}\n{}", [1, 2]),
            ("\r\n{\"a\":[1,\"\\n\"]}\r\n\r\n{ }\r\n", [2, 4]),
            ("{\"a\":[1,\"\\n\"]}{}", [1, 1]),
            ("[{\"a\":[1,\"\\n\"]},{}]", [1, 1]),
            ("[\n {\r\n\"a\": [1,\n\"\\n\"]\n},\n{\n}\n]", [2, 6]),
            ("{\n\"a\": [1, \"\\n\"]\n}\n{\n}", [1, 4]),
        ] {
            assert_eq!(read(body), (lines.into(), expected.into()), "{body}");
        }
    }

    #[test]
    fn a_bad_line_spoils_no_other_but_a_bad_array_is_refused_whole() {
        assert_eq!(read("{\"a\":\nwords\n{}"), (vec![1, 2, 3], "{\"a\":\nwords\n{\"s\":1}\n".into()));
        assert!(items("[{}, {]").is_err() && items("{\n\"a\": 1,\n}").is_err());
    }
}
