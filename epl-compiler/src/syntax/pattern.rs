//! The grammar of patterns, loosest operator first: `|`, `&`, `;`, `!`, `^`.

use super::ast::{Alias, Composite, Pattern, PatternKind};
use super::parser::{Parsed, Parser, fail};
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::Cardinality;

/// Words that may follow a pattern, and so do not start a step unless they are aliases.
const FOLLOWERS: [&str; 12] = [
    "CREATE",
    "SELECT",
    "INSERT",
    "GROUP",
    "WHERE",
    "WITHIN",
    "BATCHMODE",
    "EXTENDED",
    "ORDERED",
    "THROTTLE",
    "DEADLINE",
    "INTO",
];

impl Parser<'_> {
    pub fn pattern(&mut self, aliases: &[Alias]) -> Parsed<Pattern> {
        let start = self.peek().span;
        let branches = self.separated("|", |parser| {
            let start = parser.peek().span;
            let parts = parser.separated("&", |parser| parser.sequence(aliases))?;
            Ok(parser.combine(PatternKind::All, parts, start))
        })?;
        Ok(self.combine(PatternKind::Either, branches, start))
    }

    fn combine(&self, kind: fn(Vec<Pattern>) -> PatternKind, mut parts: Vec<Pattern>, start: Span) -> Pattern {
        if parts.len() == 1 { parts.remove(0) } else { Pattern { kind: kind(parts), span: self.since(start) } }
    }

    fn starts_step(&self, distance: usize, aliases: &[Alias]) -> bool {
        let token = self.ahead(distance);
        let is_alias = || aliases.iter().any(|alias| alias.name.text == token.text);
        token.is_any(&["(", "!"]) || (token.is_name() && (!token.is_any(&FOLLOWERS) || is_alias()))
    }

    fn sequence(&mut self, aliases: &[Alias]) -> Parsed<Pattern> {
        let start = self.peek().span;
        let mut steps = vec![self.step(aliases)?];
        // A `;` that no step follows ends the statement.
        while self.starts_step(1, aliases) && self.eat(";") {
            steps.push(self.step(aliases)?);
        }
        Ok(self.combine(PatternKind::Sequence, steps, start))
    }

    fn step(&mut self, aliases: &[Alias]) -> Parsed<Pattern> {
        let start = self.peek().span;
        let negated = self.eat("!");
        let operand = if self.eat("(") {
            let inner = self.nested(|parser| parser.pattern(aliases))?;
            self.expect(")")?;
            inner.kind
        } else if self.starts_step(0, aliases) && self.starts_composite() {
            self.composite(aliases)?
        } else if self.starts_step(0, aliases) {
            PatternKind::Plain(self.name("an alias")?)
        } else {
            return self.unexpected("an alias");
        };
        let repeated = if self.eat("^") { Some(self.repetition()?) } else { None };
        let span = self.since(start);
        let kind = match (operand, negated, repeated) {
            (operand, false, None) => operand,
            (PatternKind::Plain(alias), true, None) => PatternKind::Gap(alias, Cardinality::Absent),
            (PatternKind::Plain(alias), false, Some(cardinality)) => PatternKind::Gap(alias, cardinality),
            (_, true, Some(_)) => return fail(Diagnostic::error(span, "a step takes `!` or `^`, not both")),
            (kind, ..) => {
                let many = Composite::Many(repeated.unwrap_or(Cardinality::Absent));
                PatternKind::Composite(many, vec![Pattern { kind, span }])
            }
        };
        Ok(Pattern { kind, span })
    }

    fn repetition(&mut self) -> Parsed<Cardinality> {
        if self.eat("+") {
            Ok(Cardinality::AtLeastOne)
        } else if self.eat("*") {
            Ok(Cardinality::Any)
        } else {
            Ok(Cardinality::Exactly(self.count("`+`, `*` or a count")?.0))
        }
    }
}
