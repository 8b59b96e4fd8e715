//! A test file: its tests and their sections, each with the lines that it is on.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow};
use epl_compiler::nearest_name;

const MOST_BYTES: usize = 256 << 20;

/// A line's number, from 1, and its text.
pub(super) type Line = (usize, String);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Program,
    Events,
    Rows,
    Plan,
}

impl Part {
    const ALL: [(Part, &str); 4] =
        [(Part::Program, "program"), (Part::Events, "events"), (Part::Rows, "rows"), (Part::Plan, "plan")];

    fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|part| part.1.eq_ignore_ascii_case(name)).map(|part| part.0)
    }
}

#[derive(Clone)]
pub(super) struct Section {
    part: Part,
    /// The line of its `---`.
    pub heading: usize,
    /// Without comments and blank lines, except for those in a program.
    pub lines: Vec<Line>,
}

#[derive(Clone, Default)]
pub(super) struct Test {
    pub name: String,
    pub line: usize,
    /// The last line that is neither blank nor a comment.
    last_line: usize,
    pub arguments: Vec<String>,
    sections: Vec<Section>,
}

/// New lines in place of some of the file's. Comments among those stay.
pub(super) struct Edit {
    part: Part,
    lines: Range<usize>,
    text: Vec<String>,
}

impl Test {
    pub fn section(&self, part: Part) -> Option<&Section> {
        self.sections.iter().rfind(|section| section.part == part)
    }

    /// The edit that gives the section these lines. Only one of rows is added if it is not there.
    pub fn replace(&self, part: Part, mut text: Vec<String>) -> Edit {
        let Some(Section { heading, lines, .. }) = self.section(part) else {
            text.insert(0, "--- rows".into());
            return Edit { part, lines: self.last_line + 1..self.last_line + 1, text };
        };
        Edit { part, lines: heading + 1..lines.last().map_or(*heading, |last| last.0) + 1, text }
    }
}

pub(super) struct TestFile {
    pub path: PathBuf,
    text: String,
    /// How its lines end.
    ending: &'static str,
    pub tests: Vec<Test>,
}

/// In the `part` that is a program or a plan, `#time(5)` is no comment, but an Esper window.
fn is_comment(line: &str, part: Option<Part>) -> bool {
    let has_windows = matches!(part, Some(Part::Program | Part::Plan));
    line.trim_start().strip_prefix('#').is_some_and(|rest| !(has_windows && rest.starts_with(char::is_alphabetic)))
}

impl TestFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, epl_connectors::read_text(path, MOST_BYTES).with_context(|| path.display().to_string())?)
    }

    pub fn error(&self, line: usize, message: impl std::fmt::Display) -> Error {
        anyhow!("{}:{line}: {message}", self.path.display())
    }

    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let ending = ["\r\n", "\n", "\r"].into_iter().find(|&ending| text.contains(ending)).unwrap_or("\n");
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut file = Self { path: path.into(), text, ending, tests: Vec::new() };
        if file.text.len() > MOST_BYTES {
            return Err(file.error(1, "a test file has at most 256 MiB"));
        }
        // What stands before the first test is where each of them starts from.
        let mut tests = vec![Test::default()];
        for (number, line) in (1..).zip(file.text.lines()) {
            if is_comment(line, tests.last().and_then(Test::current_part)) {
                continue;
            } else if let Some(name) = line.trim().strip_prefix("===") {
                let name = name.trim_matches(|c: char| c == '=' || c.is_whitespace()).into();
                tests.push(Test { name, line: number, ..tests[0].clone() });
            } else {
                let test = tests.last_mut().expect("there is one from the start");
                test.take(number, line).map_err(|message| file.error(number, message))?;
            }
            tests.last_mut().filter(|_| !line.trim().is_empty()).into_iter().for_each(|test| test.last_line = number);
        }
        file.tests = tests.split_off(1);
        if file.tests.is_empty() {
            Err(file.error(1, "there is no test: each starts with `=== its name`"))
        } else {
            Ok(file)
        }
    }

    /// Its text after `edits`, which do not overlap.
    pub fn rewritten(&self, mut edits: Vec<Edit>) -> String {
        let mut lines: Vec<String> = self.text.lines().map(String::from).collect();
        edits.sort_by_key(|edit| std::cmp::Reverse(edit.lines.start));
        for Edit { part, lines: old, text } in edits {
            let old = old.start - 1..old.end - 1;
            let comments: Vec<String> =
                lines[old.clone()].iter().filter(|line| is_comment(line, Some(part))).cloned().collect();
            lines.splice(old, comments.into_iter().chain(text));
        }
        lines.join(self.ending) + self.ending
    }
}

impl Test {
    /// The section that the next line belongs to.
    fn current_part(&self) -> Option<Part> {
        self.sections.last().filter(|section| section.heading > self.line).map(|section| section.part)
    }

    /// Takes the next line.
    fn take(&mut self, number: usize, line: &str) -> Result<(), String> {
        let (start, text, current) = (self.line, line.trim(), self.current_part());
        let heading =
            text.strip_prefix("---").map(|name| name.trim_matches(|c: char| c == '-' || c == ':' || c.is_whitespace()));
        match (heading.and_then(Part::named), heading, current) {
            (Some(part), ..) if self.section(part).is_some_and(|known| known.heading > start) => {
                return Err("this section is there twice; a new test starts with `=== its name`".into());
            }
            (Some(Part::Rows | Part::Plan), ..) if start == 0 => {
                return Err("this must be in a test, which starts with `=== its name`".into());
            }
            (Some(part), ..) => self.sections.push(Section { part, heading: number, lines: Vec::new() }),
            // In a program it is a comment.
            (None, Some(name), current) if current != Some(Part::Program) => {
                let hint =
                    nearest_name(name, Part::ALL.map(|part| part.1)).map(|near| format!("did you mean `{near}`?"));
                return Err(format!(
                    "unknown section `{name}`; {}",
                    hint.unwrap_or("expected program, events, rows or plan".into())
                ));
            }
            _ if text.starts_with('=') && current != Some(Part::Program) => {
                return Err("a test starts with three signs: `=== its name`".into());
            }
            _ if text.is_empty() && current != Some(Part::Program) => {}
            (.., Some(_)) => self
                .sections
                .iter_mut()
                .last()
                .into_iter()
                .for_each(|section| section.lines.push((number, line.trim_end().into()))),
            (.., None) => {
                let words = shlex::split(text).ok_or("a quote is not closed")?;
                match words.strip_prefix(&["epl".to_owned()]).unwrap_or(&words) {
                    [run, arguments @ ..] if run == "run" => self.arguments.extend_from_slice(arguments),
                    _ => {
                        return Err(
                            "expected `=== a test's name`, `run` and its arguments, or a section such as `--- events`"
                                .into(),
                        );
                    }
                }
            }
        }
        Ok(())
    }
}
