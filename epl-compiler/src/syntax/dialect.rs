//! Cuts a source into statements and tells the dialect of each, since the two differ even in how they quote text.

use super::lexer::{Kind, Lexer, Token};
use crate::diagnostic::{Diagnostic, Span};

/// What Esper can create and SODSQL cannot.
const ESPER_DEFINITIONS: [&str; 15] = [
    "schema",
    "context",
    "window",
    "variable",
    "constant",
    "index",
    "unique",
    "expression",
    "dataflow",
    "variant",
    "map",
    "json",
    "objectarray",
    "avro",
    "inlined_class",
];
const ESPER_OPENINGS: [&str; 11] =
    ["@", "insert", "context", "on", "update", "into", "expression", "module", "uses", "import", "inlined_class"];

/// The tokens of one statement, ending in one of kind `End`.
pub(super) struct Segment<'a> {
    pub tokens: Vec<Token<'a>>,
    pub is_esper: bool,
}

pub(super) fn segments<'a>(source: usize, text: &'a str, problems: &mut Vec<Diagnostic>) -> Vec<Segment<'a>> {
    let (mut lexer, mut segments) = (Lexer::new(source, text), Vec::new());
    while lexer.skip_comments() {
        lexer.is_esper = is_esper(lexer);
        let mut tokens = statement(&mut lexer, problems);
        // The end stands for what follows, so that a message can say what was found there.
        let (next, end) = (lexer.next(&mut Vec::new()), tokens.last().map_or(0, |token| token.span.end));
        lexer.rewind(next);
        tokens.push(Token {
            kind: Kind::End,
            ..next.unwrap_or(Token { kind: Kind::End, text: "", span: Span { source, start: end, end } })
        });
        segments.push(Segment { tokens, is_esper: std::mem::take(&mut lexer.is_esper) });
    }
    segments
}

fn is_esper(mut lexer: Lexer<'_>) -> bool {
    let Some(first) = lexer.next(&mut Vec::new()) else { return false };
    if first.is("create") {
        let mut rest = std::iter::from_fn(|| lexer.next(&mut Vec::new()));
        return match rest.next() {
            // Both have tables. Only Esper's can have these words.
            Some(kind) if kind.is("table") => rest
                .take_while(|token| !token.is_any(&[";", "create", "select"]))
                .any(|token| token.is_any(&["as", "primary"])),
            kind => kind.is_some_and(|kind| kind.is_any(&ESPER_DEFINITIONS)),
        };
    } else if !first.is("select") {
        return first.is_any(&ESPER_OPENINGS);
    }
    // A `select` is SODSQL's if a clause that only SODSQL has follows its FROM list.
    let (mut previous, mut depth, mut has_from) = (first, 0, false);
    while let Some(token) =
        lexer.next(&mut Vec::new()).filter(|token| previous.is(".") || !token.is_any(&[";", "create", "@"]))
    {
        depth += i64::from(token.is_any(&["(", "["])) - i64::from(token.is_any(&[")", "]"]));
        let is_clause = token.is_any(&["pattern", "within", "batchmode"])
            && !previous.is_any(&[".", ",", ":", "from", "join", "as"]);
        let starts_operator = || {
            token.is("pattern")
                && lexer
                    .clone()
                    .next(&mut Vec::new())
                    .is_some_and(|next| super::composite::operator(next.text).is_some())
        };
        if depth == 0 && is_clause && (has_from || starts_operator()) {
            return false;
        }
        (has_from, previous) = (has_from || token.is("from"), token);
    }
    true
}

fn statement<'a>(lexer: &mut Lexer<'a>, problems: &mut Vec<Diagnostic>) -> Vec<Token<'a>> {
    let (mut tokens, mut has_body, mut is_in_pattern) = (Vec::<Token<'a>>::new(), false, false);
    while let Some(token) = lexer.next(problems) {
        let follows = |words: &[&str]| tokens.last().is_some_and(|previous| previous.is_any(words));
        let is_annotation = token.is("@") && lexer.clone().next(&mut Vec::new()).is_some_and(|next| next.is("name"));
        if has_body && !follows(&["."]) && (token.is("create") || is_annotation)
            || follows(&[";"]) && token.is_any(&["select", "insert", "@"])
        {
            lexer.rewind(Some(token));
            break;
        }
        has_body |= token.is_any(&["select", "create"]);
        is_in_pattern =
            !lexer.is_esper && (is_in_pattern || token.is("pattern")) && !token.is_any(&["where", "within"]);
        tokens.push(token);
        if token.is(";") && !is_in_pattern {
            break;
        }
    }
    tokens
}
