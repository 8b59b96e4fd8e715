//! The cursor over tokens that the statement, pattern and expression grammars share.

use super::ast::{FieldType, Name};
use super::dialect::Segment;
use super::lexer::{Kind, Token, unescape};
use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::time::{self, Micros};
use crate::value::Type;

/// The error is `None` where the lexer has reported the cause.
pub(super) type Parsed<T> = Result<T, Option<Box<Diagnostic>>>;

pub(super) fn fail<T>(diagnostic: Diagnostic) -> Parsed<T> {
    Err(Some(Box::new(diagnostic)))
}

const TYPES: [(FieldType, &[&str]); 8] = [
    (FieldType::Plain(Type::Boolean), &["BOOLEAN", "BOOL"]),
    (
        FieldType::Plain(Type::Int),
        &["BIGINT", "INT", "INTEGER", "LONG", "SMALLINT", "TINYINT", "SHORT", "BYTE", "BIGINTEGER"],
    ),
    (FieldType::Plain(Type::Double), &["DOUBLE", "FLOAT", "REAL", "DECIMAL", "NUMERIC", "NUMBER", "BIGDECIMAL"]),
    (FieldType::Plain(Type::Text), &["STRING", "TEXT", "VARCHAR", "CHAR", "CHARACTER"]),
    (FieldType::Timestamp, &["TIMESTAMP", "DATETIME", "DATE"]),
    (FieldType::Plain(Type::Map), &["MAP"]),
    (FieldType::Plain(Type::List), &["LIST", "ARRAY"]),
    (FieldType::Plain(Type::Any), &["ANY", "OBJECT", "JSON"]),
];

impl FieldType {
    pub(super) fn named(name: &str) -> Option<Self> {
        TYPES.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name))).map(|known| known.0)
    }
}

pub(crate) fn unknown_type(name: &Name) -> Diagnostic {
    Diagnostic::error(name.span, format!("unknown type `{}`", name.text))
        .suggest(&name.text, TYPES.iter().map(|(_, names)| names[0]))
}

pub(super) struct Parser<'a> {
    pub tokens: Vec<Token<'a>>,
    pub at: usize,
    pub is_esper: bool,
    /// The streams that the Esper statement being parsed has named so far.
    pub reads: Vec<Name>,
    /// The schemas that the Esper schema being parsed has used as types.
    pub nested_types: Vec<Name>,
    pub is_in_subselect: bool,
    depth: usize,
    /// The most levels of nesting.
    pub deepest: usize,
    /// The keywords that were tried at the current token, so that an error can say what may be meant.
    pub tried: Vec<&'static str>,
}

impl<'a> Parser<'a> {
    pub fn new(Segment { tokens, is_esper }: Segment<'a>, deepest: usize) -> Self {
        let (reads, nested_types) = (Vec::new(), Vec::new());
        Self {
            tokens,
            at: 0,
            is_esper,
            reads,
            nested_types,
            is_in_subselect: false,
            depth: 0,
            deepest,
            tried: Vec::new(),
        }
    }

    /// The text that a quoted token stands for.
    pub fn text(&self, token: Token<'_>) -> String {
        if self.is_esper { unescape(token.text) } else { token.unquoted() }
    }

    pub fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub fn ahead(&self, distance: usize) -> Token<'a> {
        self.tokens[(self.at + distance).min(self.tokens.len() - 1)]
    }

    pub fn advance(&mut self) -> Token<'a> {
        let token = self.peek();
        self.at += usize::from(token.kind != Kind::End);
        self.tried.clear();
        token
    }

    /// The span from `start` to the last token taken.
    pub fn since(&self, start: Span) -> Span {
        start.to(self.tokens[self.at.saturating_sub(1)].span)
    }

    /// Takes the next token if it is this keyword or symbol.
    pub fn eat(&mut self, expected: &'static str) -> bool {
        let found = self.peek().is(expected);
        if found {
            self.advance();
        } else {
            self.tried.push(expected);
        }
        found
    }

    pub fn expect(&mut self, expected: &'static str) -> Parsed<()> {
        if self.eat(expected) { Ok(()) } else { self.unexpected(&format!("`{expected}`")) }
    }

    pub fn unexpected<T>(&self, expected: &str) -> Parsed<T> {
        let token = self.peek();
        let found = match token.kind {
            Kind::Invalid => return Err(None),
            Kind::End if token.text.is_empty() => "the end of the program".to_owned(),
            _ => format!("`{}`", token.text),
        };
        let error = Diagnostic::error(token.span, format!("expected {expected}, found {found}"));
        match self.advice() {
            Some(advice) => fail(error.help(advice)),
            None => fail(error),
        }
    }

    /// Runs `inner` one level of nesting down.
    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == self.deepest {
            return self.too_deep(self.peek().span);
        }
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }

    pub fn too_deep<T>(&self, span: Span) -> Parsed<T> {
        fail(Diagnostic::past(
            Some(Limit::Nesting),
            span,
            format!("this is nested more than {} levels deep", self.deepest),
        ))
    }

    pub fn separated<T>(
        &mut self,
        separator: &'static str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in parentheses, which may be empty.
    pub fn parenthesised<T>(&mut self, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect("(")?;
        if self.eat(")") {
            return Ok(Vec::new());
        }
        let items = self.separated(",", item)?;
        if self.eat(")") { Ok(items) } else { self.unexpected("`,` or `)`") }
    }

    pub fn name(&mut self, what: &str) -> Parsed<Name> {
        if !self.peek().is_name() {
            return self.unexpected(what);
        }
        let token = self.advance();
        Ok(Name { text: token.unquoted(), span: token.span })
    }

    pub fn dotted_name(&mut self, what: &str) -> Parsed<Name> {
        let parts = self.separated(".", |parser| parser.name(what))?;
        Ok(Name { span: self.since(parts[0].span), text: join_path(&parts) })
    }

    pub fn count(&mut self, what: &str) -> Parsed<(u64, Span)> {
        match self.peek().text.parse() {
            Ok(count) => Ok((count, self.advance().span)),
            Err(_) => self.unexpected(what),
        }
    }

    pub fn duration(&mut self) -> Parsed<(Micros, Span)> {
        if self.peek().kind != Kind::Number {
            return self.unexpected("a duration, such as `500` (milliseconds) or `10 sec`");
        }
        let amount = self.advance();
        let unit = time::unit(self.peek().text);
        if unit.is_some() {
            self.advance();
        } else {
            self.tried.extend(["milliseconds", "seconds", "minutes", "hours", "days"]);
        }
        let span = self.since(amount.span);
        match time::duration(amount.text, unit.unwrap_or(time::MILLISECOND)) {
            Ok(duration) => Ok((duration, span)),
            Err(message) => fail(Diagnostic::error(span, message)),
        }
    }

    pub fn field_type(&mut self) -> Parsed<FieldType> {
        let name = self.name("a type")?;
        let Some(ty) = FieldType::named(&name.text) else { return fail(unknown_type(&name)) };
        // SQL's `DOUBLE PRECISION` and `VARCHAR(20)`: the sizes mean nothing here.
        self.eat("PRECISION");
        if self.peek().is("(") {
            self.parenthesised(|parser| parser.count("a size"))?;
        }
        Ok(ty)
    }
}

fn join_path(parts: &[Name]) -> String {
    parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join(".")
}
