//! Where Esper's expressions differ from SODSQL's. The shared grammar calls these at each level.

use super::ast::Operator as Esper;
use crate::diagnostic::{Diagnostic, Span};
use crate::scalar::Comparison;
use crate::syntax::ast::{Expr, ExprKind, FieldType, Operator};
use crate::syntax::lexer::Kind;
use crate::syntax::parser::{Parsed, Parser, fail};
use crate::time;
use crate::value::Value;

impl Parser<'_> {
    fn esper(&self, operator: Esper, arguments: Vec<Expr>, start: Span) -> Parsed<Expr> {
        self.apply(Operator::Esper(operator), arguments, start)
    }

    /// Operands joined from the left by any of `symbols`, which in SODSQL are not operators.
    pub(in crate::syntax) fn esper_chain(
        &mut self,
        symbols: &[&'static str],
        operand: fn(&mut Self) -> Parsed<Expr>,
    ) -> Parsed<Expr> {
        let start = self.peek().span;
        let mut left = operand(self)?;
        while let Some(symbol) = symbols.iter().find(|symbol| self.is_esper && self.eat(symbol)) {
            let right = operand(self)?;
            left = self.esper(Esper::Symbol(symbol), vec![left, right], start)?;
        }
        Ok(left)
    }

    /// Whether the next test is one that Esper writes or means differently.
    pub(in crate::syntax) fn at_esper_test(&self) -> bool {
        let after_not = self.ahead(usize::from(self.peek().is("not")));
        let is_quantified = self.ahead(1).is_any(&["any", "some", "all"]) && self.ahead(2).is("(");
        self.is_esper
            && (after_not.is_any(&["in", "between", "regexp"])
                || self.peek().is("is")
                || (is_quantified && self.comparison().is_some()))
    }

    pub(in crate::syntax) fn esper_test(&mut self, left: Expr, start: Span) -> Parsed<Expr> {
        let mut arguments = vec![left];
        if let Some(comparison) = self.comparison() {
            self.advance();
            let all = self.advance().is("all");
            self.expect("(")?;
            return self.quantified(Esper::Quantified { comparison, all }, arguments, None, start);
        }
        let is_identity = self.eat("is");
        let is_negated = self.eat("not");
        let operator = if is_identity {
            Esper::Is
        } else if self.eat("regexp") {
            Esper::Regexp
        } else if self.eat("between") {
            arguments.push(self.term()?);
            self.expect("and")?;
            arguments.push(self.term()?);
            return self.esper(Esper::Range { includes: [true; 2], is_negated }, arguments, start);
        } else {
            self.expect("in")?;
            return self.membership(arguments, is_negated, start);
        };
        arguments.push(self.term()?);
        let test = self.esper(operator, arguments, start)?;
        if is_negated { self.apply(Operator::Not, vec![test], start) } else { Ok(test) }
    }

    /// What follows `in`: a range, a list or a subselect.
    fn membership(&mut self, mut arguments: Vec<Expr>, is_negated: bool, start: Span) -> Parsed<Expr> {
        let includes_low = self.eat("[");
        if !includes_low {
            self.expect("(")?;
        }
        let first = if self.peek().is("select") { None } else { Some(self.expression()?) };
        if first.is_some() && self.eat(":") {
            arguments.extend(first);
            arguments.push(self.expression()?);
            let includes_high = self.eat("]");
            if !includes_high {
                self.expect(")")?;
            }
            return self.esper(Esper::Range { includes: [includes_low, includes_high], is_negated }, arguments, start);
        }
        let test =
            self.quantified(Esper::Quantified { comparison: Comparison::Equal, all: false }, arguments, first, start)?;
        if is_negated { self.apply(Operator::Not, vec![test], start) } else { Ok(test) }
    }

    /// The rest of a list or a subselect, up to its closing bracket.
    fn quantified(
        &mut self,
        operator: Esper,
        mut arguments: Vec<Expr>,
        first: Option<Expr>,
        start: Span,
    ) -> Parsed<Expr> {
        arguments.push(match first {
            Some(first) => first,
            None if self.peek().is("select") => self.subselect(Esper::Subselect)?,
            None => self.expression()?,
        });
        while self.eat(",") {
            arguments.push(self.expression()?);
        }
        if !self.eat("]") {
            self.expect(")")?;
        }
        self.esper(operator, arguments, start)
    }

    fn subselect(&mut self, operator: fn(Box<super::ast::Select>) -> Esper) -> Parsed<Expr> {
        let start = self.peek().span;
        if std::mem::replace(&mut self.is_in_subselect, true) {
            self.is_in_subselect = false;
            return self.refuse("a subselect inside a subselect");
        }
        let select = self.select();
        self.is_in_subselect = false;
        self.esper(operator(Box::new(select?)), Vec::new(), start)
    }

    /// An operand that only Esper has, if one comes next.
    pub(in crate::syntax) fn esper_atom(&mut self) -> Parsed<Option<Expr>> {
        let (token, next) = (self.peek(), self.ahead(1));
        let start = token.span;
        let is_joined = next.kind == Kind::Word && next.span.start == start.end;
        let mut atom = match token.kind {
            Kind::Number
                if is_joined
                    && (next.is_any(&["l", "d", "f"]) || (token.text == "0" && next.text.starts_with(['x', 'X']))) =>
            {
                self.at += 2;
                let value = match next.text.to_ascii_lowercase().as_str() {
                    "l" => token.text.parse().ok().map(Value::Int),
                    "d" | "f" => token.text.parse().ok().map(Value::Double),
                    hex => i64::from_str_radix(hex[1..].trim_end_matches('l'), 16).ok().map(Value::Int),
                };
                let Some(value) = value else {
                    return fail(Diagnostic::error(self.since(start), "this is not a 64-bit number"));
                };
                Expr::leaf(ExprKind::Literal(value), start)
            }
            Kind::Symbol if self.eat("{") => {
                let items = if self.peek().is("}") { Vec::new() } else { self.separated(",", Self::expression)? };
                self.expect("}")?;
                self.call("list", start, items, start)?
            }
            Kind::Symbol if token.is("(") && next.is("select") => {
                self.in_parentheses(|parser| parser.subselect(Esper::Subselect))?
            }
            Kind::Word if token.is("exists") && self.ahead(2).is("select") => {
                self.advance();
                self.in_parentheses(|parser| parser.subselect(Esper::Exists))?
            }
            Kind::Word if self.eat("current_timestamp") => {
                if self.eat("(") {
                    self.expect(")")?;
                }
                self.esper(Esper::Now, Vec::new(), start)?
            }
            Kind::Word if next.is_name() && token.is("new") && self.ahead(2).is_any(&["(", "."]) => {
                return self.refuse("`new`");
            }
            Kind::Word if next.is("{") && token.is("new") => return self.refuse("`new`"),
            Kind::Word if next.is("=") && self.ahead(2).is(">") => return self.refuse("a lambda expression"),
            Kind::Word if token.is("distinct") && !next.is_any(&[")", ",", "."]) => {
                self.advance();
                let inner = self.expression()?;
                self.esper(Esper::Distinct, vec![inner], start)?
            }
            _ => return Ok(None),
        };
        atom.span = self.since(start);
        Ok(Some(atom))
    }

    /// An expression where no period belongs. The `sec` of `5 sec` would otherwise pass for a column's name.
    pub(super) fn value(&mut self) -> Parsed<Expr> {
        let expr = self.expression()?;
        if self.tokens[self.at - 1].kind == Kind::Number && time::unit(self.peek().text).is_some() {
            let error = super::unsupported(self.peek().span, "a period as a value");
            return fail(error.help("times are numbers of milliseconds"));
        }
        Ok(expr)
    }

    /// An argument of a function or a method. An aggregate's `filter:` means what its second argument does.
    pub(in crate::syntax) fn esper_argument(&mut self) -> Parsed<Expr> {
        if self.ahead(1).is(":") {
            self.refuse_any(&[("group_by", "`group_by:` in an aggregate")])?;
            self.at += if self.peek().is("filter") { 2 } else { 0 };
        } else if self.peek().is("(") && self.ahead(1).is_name() && self.ahead(2).is(",") {
            return self.refuse("a lambda expression");
        }
        let expr = match self.all_of_stream()? {
            Some((alias, span)) => Expr::leaf(ExprKind::Path(vec![alias]), span),
            None => self.value()?,
        };
        if self.peek().is_any(&["asc", "desc"]) { self.refuse("a sorted aggregate") } else { Ok(expr) }
    }

    pub(in crate::syntax) fn esper_cast_type(&mut self) -> Parsed<FieldType> {
        // A Java class is known by the last part of its name.
        while self.peek().is_name() && self.ahead(1).is(".") {
            self.at += 2;
        }
        let ty = self.field_type()?;
        if self.peek().is(",") { self.refuse("`dateformat` in a cast") } else { Ok(ty) }
    }

    fn in_parentheses(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<Expr>) -> Parsed<Expr> {
        self.expect("(")?;
        let expr = inner(self)?;
        self.expect(")").map(|()| expr)
    }

    /// Applies what may follow a property: the `?` of a dynamic one, or the arguments of a mapped one or a method.
    pub(in crate::syntax) fn esper_suffix(&mut self, expr: Expr, start: Span) -> Parsed<Expr> {
        while self.eat("?") {}
        if !self.peek().is("(") {
            return Ok(expr);
        }
        match expr.kind {
            ExprKind::Path(path) => {
                let arguments = self.parenthesised(Self::esper_argument)?;
                self.esper(Esper::Method(path), arguments, start)
            }
            _ if self.ahead(1).kind == Kind::Text && self.ahead(2).is(")") => {
                let key = self.in_parentheses(Self::expression)?;
                self.call("element_at", start, vec![expr, key], start)
            }
            _ => self.refuse("a call of a Java or enumeration method"),
        }
    }
}
