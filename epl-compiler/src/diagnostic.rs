//! Errors and warnings that point into a program's text.

mod remarks;

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::Limit;

/// One file of a program.
#[derive(Clone, Debug)]
pub struct Source {
    /// The name that messages give the file.
    pub name: String,
    /// The statements, or a SODBASE model in XML.
    pub text: String,
}

impl Source {
    /// A file called `name` that holds `text`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into() }
    }
}

/// A range of bytes in one of a program's sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Span {
    pub source: usize,
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// The range from the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end.max(self.end), ..self }
    }

    pub fn text(self, sources: &[Source]) -> &str {
        &sources[self.source].text[self.start..self.end]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Diagnostic {
    span: Span,
    is_error: bool,
    /// Whether it is about a limit, and does not yet name the query that has passed it.
    lacks_query: bool,
    message: String,
    label: String,
    related: Vec<(Span, String)>,
    help: Vec<String>,
}

impl Diagnostic {
    pub fn error(span: Span, message: impl Into<String>) -> Self {
        let message = message.into();
        let (label, related, help) = Default::default();
        Self { span, is_error: true, lacks_query: false, message, label, related, help }
    }

    pub fn warning(span: Span, message: impl Into<String>) -> Self {
        Self { is_error: false, ..Self::error(span, message) }
    }

    /// An error for a second definition of a name, which points at both.
    pub fn duplicate(what: &str, name: &str, second: Span, first: Span) -> Self {
        Self::error(second, format!("{what} `{name}` is defined twice")).related(first, "first defined here")
    }

    /// An error for passing a limit. One that is fixed is `None`.
    pub fn past(limit: Option<Limit>, span: Span, message: impl Into<String>) -> Self {
        Self { lacks_query: true, help: Vec::from_iter(limit.map(Limit::advice)), ..Self::error(span, message) }
    }

    /// Has an error for passing a limit name its query, if `name_at` knows it.
    pub fn with_query<'a>(mut self, name_at: impl FnOnce(Span) -> Option<&'a str>) -> Self {
        if let Some(name) = self.lacks_query.then(|| name_at(self.span)).flatten() {
            (self.message, self.lacks_query) = (format!("query `{name}`: {}", self.message), false);
        }
        self
    }

    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    pub fn related(mut self, span: Span, label: impl Into<String>) -> Self {
        self.related.push((span, label.into()));
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help.push(help.into());
        self
    }

    pub fn help_if_any(mut self, help: Option<String>) -> Self {
        self.help.extend(help);
        self
    }

    /// Suggests the known name that is nearest to `name`, or lists the known names if they are few.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        match nearest_name(name, known.iter().copied()) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None if (1..=12).contains(&known.len()) => self.help(format!("expected one of `{}`", known.join("`, `"))),
            None => self,
        }
    }

    fn render(&self, sources: &[Source]) -> String {
        let snippet = |span: Span, kind: AnnotationKind, label| {
            let source = &sources[span.source];
            Snippet::source(&source.text).path(&source.name).annotation(kind.span(span.start..span.end).label(label))
        };
        let mut primary =
            snippet(self.span, AnnotationKind::Primary, Some(self.label.as_str()).filter(|label| !label.is_empty()));
        let mut elsewhere = Vec::new();
        for (span, label) in &self.related {
            if span.source == self.span.source {
                primary = primary.annotation(AnnotationKind::Context.span(span.start..span.end).label(label));
            } else {
                elsewhere.push(snippet(*span, AnnotationKind::Context, Some(label.as_str())));
            }
        }
        let level = if self.is_error { Level::ERROR } else { Level::WARNING };
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let report = level.primary_title(&self.message).element(primary).elements(elsewhere).elements(help);
        Renderer::plain().render(&[report])
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (name, allowed) = (name.to_lowercase(), name.chars().count() / 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 * allowed && candidate.len() < 256)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// The errors and warnings about a program, in the order of its text. Displays them with their source lines.
#[derive(Clone)]
pub struct Diagnostics {
    sources: Arc<[Source]>,
    list: Vec<Diagnostic>,
}

impl Diagnostics {
    /// More than this many messages are only counted: nobody reads further, and each costs a pass over the text.
    const SHOWN: usize = 50;

    pub(crate) fn new(sources: Arc<[Source]>, mut list: Vec<Diagnostic>) -> Self {
        // A query is checked once for each `|` branch, so one fault can be found many times.
        list.sort();
        list.dedup();
        Self { sources, list }
    }

    /// Whether there is nothing to report.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Those that point into a source that `is_wanted`.
    pub fn about(mut self, is_wanted: impl Fn(&Source) -> bool) -> Self {
        self.list.retain(|diagnostic| is_wanted(&self.sources[diagnostic.span.source]));
        self
    }

    /// Fails with the errors alone if there are any: warnings about a broken program are mostly noise.
    pub(crate) fn into_result(mut self) -> Result<Self, Self> {
        if self.list.iter().any(|diagnostic| diagnostic.is_error) {
            self.list.retain(|diagnostic| diagnostic.is_error);
            return Err(self);
        }
        Ok(self)
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<String> = self.list.iter().take(Self::SHOWN).map(|d| d.render(&self.sources)).collect();
        f.write_str(&shown.join("\n\n"))?;
        if self.list.len() > Self::SHOWN {
            write!(f, "\n\n... and {} more", self.list.len() - Self::SHOWN)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Diagnostics {}
