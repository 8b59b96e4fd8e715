//! Text to tokens. Keywords are plain words here: the parser reserves one only where it must.

use unicode_ident::{is_xid_continue, is_xid_start};

use crate::diagnostic::{Diagnostic, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Word,
    /// A name in double quotes or backticks.
    QuotedName,
    Number,
    Text,
    Symbol,
    /// Something that the lexer has already reported.
    Invalid,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub span: Span,
}

impl Token<'_> {
    /// Whether this is the given keyword or symbol.
    pub fn is(&self, expected: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(expected)
    }

    pub fn is_any(&self, expected: &[&str]) -> bool {
        expected.iter().any(|expected| self.is(expected))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::QuotedName)
    }

    /// The text without its quotes. A quote inside is written twice.
    pub fn unquoted(&self) -> String {
        match self.kind {
            Kind::Text | Kind::QuotedName => {
                let quote = &self.text[..1];
                self.text[1..self.text.len() - 1].replace(&quote.repeat(2), quote)
            }
            _ => self.text.to_owned(),
        }
    }
}

/// Unicode spaces, and the invisible marks that editors and web pages leave in text.
pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

/// The tokens of `text`, ending in one of kind `End`.
pub(super) fn tokenize<'a>(source: usize, text: &'a str, problems: &mut Vec<Diagnostic>) -> Vec<Token<'a>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start_matches(is_space);
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let (length, outcome) = next(rest);
        let span = Span { source, start, end: start + length };
        let kind = outcome.unwrap_or_else(|message| {
            problems.push(Diagnostic::error(span, message));
            Some(Kind::Invalid)
        });
        tokens.extend(kind.map(|kind| Token { kind, text: &rest[..length], span }));
        rest = rest[length..].trim_start_matches(is_space);
    }
    let end = tokens.last().map_or(0, |token| token.span.end);
    tokens.push(Token { kind: Kind::End, text: "", span: Span { source, start: end, end } });
    tokens
}

/// The length and kind of the token that `rest` starts with. A comment has no kind.
fn next(rest: &str) -> (usize, Result<Option<Kind>, String>) {
    let first = rest.chars().next().unwrap_or_default();
    let line = || rest.find(['\n', '\r']).unwrap_or(rest.len());
    let token = |length, kind| (length, Ok(Some(kind)));
    match first {
        '-' if rest.starts_with("--") => (line(), Ok(None)),
        '/' if rest.starts_with("/*") => match rest[2..].find("*/") {
            Some(inside) => (inside + 4, Ok(None)),
            None => (rest.len(), Err("this comment has no closing `*/`".into())),
        },
        '\'' | '"' | '`' => match quoted_length(rest, first) {
            Some(length) => token(length, if first == '\'' { Kind::Text } else { Kind::QuotedName }),
            None => (line(), Err(format!("this quote has no closing {first}"))),
        },
        '0'..='9' => token(number_length(rest), Kind::Number),
        _ if first == '_' || is_xid_start(first) => {
            token(rest.find(|c| !is_xid_continue(c)).unwrap_or(rest.len()), Kind::Word)
        }
        _ if ["<=", ">=", "<>", "!="].iter().any(|symbol| rest.starts_with(symbol)) => token(2, Kind::Symbol),
        _ if first.is_ascii_punctuation() => token(1, Kind::Symbol),
        '‘' | '’' | '“' | '”' => {
            (first.len_utf8(), Err("a typographic quote: write text between plain ' quotes".into()))
        }
        _ => (first.len_utf8(), Err(format!("unexpected character {first:?} (U+{:04X})", u32::from(first)))),
    }
}

fn quoted_length(rest: &str, quote: char) -> Option<usize> {
    let mut length = 1;
    loop {
        length += rest[length..].find(quote)? + 1;
        if !rest[length..].starts_with(quote) {
            return Some(length);
        }
        length += 1;
    }
}

fn number_length(rest: &str) -> usize {
    let digits = |from: usize| rest[from..].bytes().take_while(u8::is_ascii_digit).count();
    let mut length = digits(0);
    for markers in [&["."][..], &["e+", "e-", "E+", "E-", "e", "E"]] {
        if let Some(marker) = markers.iter().find(|marker| rest[length..].starts_with(**marker))
            && let more @ 1.. = digits(length + marker.len())
        {
            length += marker.len() + more;
        }
    }
    length
}
