//! The grammar of Esper's patterns, loosest operator first: `->`, `or`, `and`, `until`, `every` and `not`, guards.

use super::ast::{CronTerm, Pattern, PatternKind};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::Name;
use crate::syntax::lexer::Kind;
use crate::syntax::parser::{Parsed, Parser, fail};

impl Parser<'_> {
    pub(super) fn event_pattern(&mut self) -> Parsed<Pattern> {
        self.nested(|parser| {
            let pattern = parser.joined("->", PatternKind::FollowedBy, |parser| {
                parser.joined("or", PatternKind::Or, |parser| parser.joined("and", PatternKind::And, Self::repeated))
            })?;
            if parser.peek().is("-") { parser.refuse("a followed-by with a limit") } else { Ok(pattern) }
        })
    }

    fn node(&self, kind: PatternKind, children: Vec<Pattern>, start: Span) -> Pattern {
        Pattern { kind, children, span: self.since(start) }
    }

    fn joined(
        &mut self,
        operator: &'static str,
        kind: PatternKind,
        operand: impl FnMut(&mut Self) -> Parsed<Pattern>,
    ) -> Parsed<Pattern> {
        let start = self.peek().span;
        let mut children = self.separated(operator, operand)?;
        Ok(if children.len() == 1 { children.remove(0) } else { self.node(kind, children, start) })
    }

    /// `[n]`, `[a:b]`, `[a:]` or `[:b]`.
    fn bounds(&mut self) -> Parsed<Option<PatternKind>> {
        if !self.eat("[") {
            return Ok(None);
        }
        let least = if self.peek().is(":") { None } else { Some(self.expression()?) };
        let most = match self.eat(":") {
            true if self.peek().is("]") => None,
            true => Some(self.expression()?),
            false => least.clone(),
        };
        self.expect("]").map(|()| Some(PatternKind::Repeat { least, most }))
    }

    fn repeated(&mut self) -> Parsed<Pattern> {
        let (start, bounds) = (self.peek().span, self.bounds()?);
        let mut children = vec![self.qualified()?];
        if self.eat("until") {
            children.push(self.qualified()?);
        } else if bounds.is_none() {
            return Ok(children.remove(0));
        }
        Ok(self.node(bounds.unwrap_or(PatternKind::Repeat { least: None, most: None }), children, start))
    }

    fn qualified(&mut self) -> Parsed<Pattern> {
        let start = self.peek().span;
        let kind = if self.eat("not") {
            PatternKind::Not
        } else if !self.eat("every") {
            return self.guarded();
        } else if self.eat("-") {
            self.expect("distinct")?;
            PatternKind::Every(self.parenthesised(Self::argument)?)
        } else {
            PatternKind::Every(Vec::new())
        };
        let (inner_start, bounds) = (self.peek().span, self.bounds()?);
        let mut inner = self.guarded()?;
        if let Some(bounds) = bounds {
            inner = self.node(bounds, vec![inner], inner_start);
        }
        Ok(self.node(kind, vec![inner], start))
    }

    fn guarded(&mut self) -> Parsed<Pattern> {
        let start = self.peek().span;
        let inner = self.pattern_atom()?;
        let guard = if self.eat("while") {
            PatternKind::While(self.expression_in_parentheses()?)
        } else if self.eat("where") {
            let name = self.timer_name()?;
            let mut arguments = self.parenthesised(Self::argument)?.into_iter();
            match (name.text.as_str(), arguments.next(), arguments.next(), arguments.next()) {
                ("within", Some(period), None, None) => PatternKind::Within(period, None),
                ("withinmax", Some(period), most @ Some(_), None) => PatternKind::Within(period, most),
                _ => {
                    return fail(Diagnostic::error(
                        name.span,
                        "expected `timer:within(period)` or `timer:withinmax(period, count)`",
                    ));
                }
            }
        } else {
            return Ok(inner);
        };
        Ok(self.node(guard, vec![inner], start))
    }

    fn expression_in_parentheses(&mut self) -> Parsed<crate::syntax::ast::Expr> {
        self.expect("(")?;
        let expr = self.expression()?;
        self.expect(")").map(|()| expr)
    }

    fn timer_name(&mut self) -> Parsed<Name> {
        self.expect("timer")?;
        self.expect(":")?;
        self.name("the kind of timer").map(|name| Name { text: name.text.to_lowercase(), ..name })
    }

    fn pattern_atom(&mut self) -> Parsed<Pattern> {
        let start = self.peek().span;
        if self.eat("(") {
            let inner = self.event_pattern()?;
            return self.expect(")").map(|()| inner);
        }
        let kind = if self.ahead(1).is(":") {
            self.observer()?
        } else {
            let tag = if self.ahead(1).is("=") { Some(self.name("a tag")?) } else { None };
            self.at += usize::from(tag.is_some());
            let event = self.filtered()?;
            self.refuse_any(&[("@", "`@consume`"), ("[", "contained-event selection")])?;
            PatternKind::Event(tag, event)
        };
        Ok(self.node(kind, Vec::new(), start))
    }

    fn observer(&mut self) -> Parsed<PatternKind> {
        let name = self.timer_name()?;
        self.expect("(")?;
        let kind = match name.text.as_str() {
            "interval" => PatternKind::Interval(self.argument()?),
            "at" => {
                let (mut fields, mut zone) = (vec![self.cron_field()?], None);
                while zone.is_none() && self.eat(",") {
                    match self.peek() {
                        token if token.kind == Kind::Text => {
                            zone = Some(Name { text: self.text(token), span: self.advance().span })
                        }
                        _ => fields.push(self.cron_field()?),
                    }
                }
                PatternKind::At(fields, zone)
            }
            "schedule" => return fail(super::unsupported(name.span, "`timer:schedule`")),
            other => {
                return fail(
                    Diagnostic::error(name.span, format!("unknown timer `{other}`")).suggest(other, ["interval", "at"]),
                );
            }
        };
        self.expect(")").map(|()| kind)
    }

    fn cron_field(&mut self) -> Parsed<Vec<CronTerm>> {
        let is_list = self.eat("[");
        let terms = if is_list { self.separated(",", Self::cron_term)? } else { vec![self.cron_term()?] };
        if is_list { self.expect("]").map(|()| terms) } else { Ok(terms) }
    }

    fn cron_term(&mut self) -> Parsed<CronTerm> {
        if self.eat("*") {
            return Ok(CronTerm::MultiplesOf(if self.eat("/") { self.count("a step")?.0 } else { 1 }));
        } else if self.peek().is_name() || self.ahead(1).is_name() {
            return self.refuse("`last`, `weekday` or an expression in `timer:at`");
        }
        let (low, span) = self.count("a number, a range or `*`")?;
        Ok(CronTerm::Range(
            low,
            if self.eat(":") { self.count("the end of the range")?.0 } else { low },
            self.since(span),
        ))
    }
}
