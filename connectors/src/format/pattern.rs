//! Text logs: the named groups of a regular expression are the columns.

use std::str::FromStr;

use regex::bytes::Regex;

use super::{Record, for_each_line};
use crate::chunker::Chunk;

const SYSLOG: &str = concat!(
    r"^(?:<\d+>)?(?<ts>[A-Z][a-z]{2} +\d+ \d\d:\d\d:\d\d(?:\.\d+)?|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+)) ",
    r"(?<host>[^ ]+) +(?:(?<program>[^ :\[]+)(?:\[(?<pid>\d+)\])?: ?)?(?<message>.*)",
);
const WEB_ACCESS: &str = concat!(
    r#"^(?<client>[^ ]+) [^ ]+ (?<user>[^ ]+) \[(?<ts>\d\d/[A-Za-z]{3}/[^\]]+)\] "#,
    r#""(?<request>(?<method>[A-Z]+) (?<path>[^ ]+) HTTP/[\d.]+|(?:[^"\\]|\\.)*)" (?<status>\d+) (?<bytes>\d+|-)"#,
    r#"(?: "(?<referrer>(?:[^"\\]|\\.)*)" "(?<agent>(?:[^"\\]|\\.)*)")?"#,
);

/// A regular expression that cuts a line of a log into fields.
#[derive(Clone, Debug)]
pub struct LinePattern {
    regex: Regex,
    /// The log that it is built in for. Every line of such a log should match, but a user's pattern may pick some.
    pub(crate) known_as: Option<&'static str>,
}

impl FromStr for LinePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = Self { regex: Regex::new(text).map_err(|error| error.to_string())?, known_as: None };
        if pattern.names().is_empty() {
            return Err(r"it needs a named group for each field, such as (?<ts>\S+)".into());
        }
        Ok(pattern)
    }
}

impl LinePattern {
    /// The built-in pattern that `line` matches.
    pub(super) fn known(line: &[u8]) -> Option<Self> {
        // Both have a time of day, and most first lines that have none are spared the cost of compiling them.
        let has_clock = line.windows(4).any(|four| matches!(four, [b':', _, _, b':'])) && line.contains(&b' ');
        [("syslog", SYSLOG), ("a web server's access log", WEB_ACCESS)].into_iter().filter(|_| has_clock).find_map(
            |(name, text)| {
                let regex = regex::bytes::RegexBuilder::new(text).unicode(false).build().expect("it is well formed");
                regex.is_match(line).then_some(Self { regex, known_as: Some(name) })
            },
        )
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.regex.capture_names().flatten().map(String::from).collect()
    }

    pub(super) fn for_each(&self, chunk: &Chunk, mut visit: impl FnMut(&mut Record<'_>)) {
        let named = self.regex.capture_names().enumerate().filter_map(|(group, name)| name.map(|_| group));
        let (groups, mut found, mut cells) = (named.collect::<Vec<_>>(), self.regex.capture_locations(), Vec::new());
        let misfit =
            self.known_as.map_or("it does not match --pattern".into(), |log| format!("it is not a line of {log}"));
        for_each_line(chunk, |line, text| {
            cells.clear();
            let is_match = self.regex.captures_read(&mut found, text).is_some();
            let range = |&group: &usize| found.get(group).map_or(0..0, |(start, end)| start as u32..end as u32);
            cells.extend(groups.iter().filter(|_| is_match).map(range));
            let (fault, is_passed_over) = ((!is_match).then_some(&*misfit), !is_match && self.known_as.is_none());
            visit(&mut Record { fault, is_passed_over, is_padded: true, ..Record::new(line, text, text, &cells) });
        });
    }
}
