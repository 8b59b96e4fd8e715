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

/// Reads tokens on demand, in the dialect of the statement that it is in.
#[derive(Clone, Copy)]
pub(super) struct Lexer<'a> {
    source: usize,
    text: &'a str,
    at: usize,
    pub is_esper: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(source: usize, text: &'a str) -> Self {
        Self { source, text, at: 0, is_esper: false }
    }

    /// Moves to the next token. Returns whether there is one.
    pub fn skip_comments(&mut self) -> bool {
        let token = self.next(&mut Vec::new());
        self.rewind(token);
        token.is_some()
    }

    /// Gives back the token that was just read.
    pub fn rewind(&mut self, token: Option<Token<'a>>) {
        self.at = token.map_or(self.at, |token| token.span.start);
    }

    pub fn next(&mut self, problems: &mut Vec<Diagnostic>) -> Option<Token<'a>> {
        loop {
            let rest = Some(self.text[self.at..].trim_start_matches(is_space)).filter(|rest| !rest.is_empty())?;
            let (start, (length, outcome)) = (self.text.len() - rest.len(), measure(rest, self.is_esper));
            self.at = start + length;
            let span = Span { source: self.source, start, end: self.at };
            let kind = outcome.unwrap_or_else(|message| {
                problems.push(Diagnostic::error(span, message));
                Some(Kind::Invalid)
            });
            if let Some(kind) = kind {
                return Some(Token { kind, text: &rest[..length], span });
            }
        }
    }
}

/// The length and kind of the token that `rest` starts with. A comment has no kind.
fn measure(rest: &str, is_esper: bool) -> (usize, Result<Option<Kind>, String>) {
    let first = rest.chars().next().unwrap_or_default();
    let line = || rest.find(['\n', '\r']).unwrap_or(rest.len());
    let token = |length, kind| (length, Ok(Some(kind)));
    match first {
        // In Esper `a--1` is a subtraction.
        '-' if rest.starts_with("--")
            && !(is_esper && rest[2..].starts_with(|c: char| c.is_alphanumeric() || c == '(')) =>
        {
            (line(), Ok(None))
        }
        '/' if rest.starts_with("//") => (line(), Ok(None)),
        '/' if rest.starts_with("/*") => match rest[2..].find("*/") {
            Some(inside) => (inside + 4, Ok(None)),
            None => (rest.len(), Err("this comment has no closing `*/`".into())),
        },
        '\'' | '"' | '`' => {
            match if is_esper && first != '`' { escaped_length(rest, first) } else { quoted_length(rest, first) } {
                Some(length) => token(
                    length,
                    if first == '\'' || (is_esper && first == '"') { Kind::Text } else { Kind::QuotedName },
                ),
                None => (line(), Err(format!("this quote has no closing {first}"))),
            }
        }
        '0'..='9' => token(number_length(rest), Kind::Number),
        _ if first == '_' || is_xid_start(first) => {
            token(rest.find(|c| !is_xid_continue(c)).unwrap_or(rest.len()), Kind::Word)
        }
        _ if ["<=", ">=", "<>", "!="].iter().any(|symbol| rest.starts_with(symbol)) => token(2, Kind::Symbol),
        _ if is_esper && (rest.starts_with("->") || rest.starts_with("||")) => token(2, Kind::Symbol),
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

/// The length of a Java string, in which a backslash escapes the next character.
fn escaped_length(rest: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    let is_end = |&(_, c): &(usize, char)| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && c == '\\';
        !was_escaped && c == quote
    };
    rest.char_indices().skip(1).find(is_end).map(|(at, _)| at + 1)
}

/// The text of a Java string. An unknown escape keeps its backslash, so `'\d+'` is the pattern that it looks like.
pub(super) fn unescape(quoted: &str) -> String {
    let (mut text, mut chars) = (String::new(), quoted[1..quoted.len() - 1].chars());
    while let Some(c) = chars.next() {
        let code = || char::from_u32(u32::from_str_radix(chars.as_str().strip_prefix('u')?.get(..4)?, 16).ok()?);
        let (meant, length) = match (c, chars.clone().next()) {
            ('\\', Some(same @ ('\\' | '\'' | '"'))) => (same, 1),
            ('\\', Some('n')) => ('\n', 1),
            ('\\', Some('t')) => ('\t', 1),
            ('\\', Some('r')) => ('\r', 1),
            ('\\', Some('u')) => code().map_or((c, 0), |meant| (meant, 5)),
            _ => (c, 0),
        };
        text.push(meant);
        chars = chars.as_str()[length..].chars();
    }
    text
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
