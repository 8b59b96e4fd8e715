//! The grammar of expressions, loosest operator first.

use super::ast::{Expr, ExprKind, Name, Operator};
use super::lexer::Kind;
use super::parser::{Parsed, Parser, fail};
use crate::diagnostic::{Diagnostic, Span};
use crate::scalar::{Arithmetic, Comparison};
use crate::value::Value;

/// Words that cannot be a bare name, because a missing operand before them would go unnoticed.
const RESERVED: [&str; 12] =
    ["SELECT", "FROM", "WHERE", "WITHIN", "PATTERN", "CREATE", "AND", "OR", "AS", "WHEN", "THEN", "ELSE"];

const COMPARISONS: [(&str, Comparison); 7] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
];

impl Parser<'_> {
    pub fn expression(&mut self) -> Parsed<Expr> {
        self.nested(|parser| {
            parser.connective("OR", Operator::Or, |parser| {
                parser.connective("AND", Operator::And, |parser| parser.esper_chain(&["&", "|", "^"], Self::negation))
            })
        })
    }

    pub fn apply(&self, operator: Operator, arguments: Vec<Expr>, start: Span) -> Parsed<Expr> {
        let expr = Expr::apply(operator, arguments, self.since(start));
        if expr.height > self.deepest { self.too_deep(expr.span) } else { Ok(expr) }
    }

    pub fn call(&self, name: &str, at: Span, arguments: Vec<Expr>, start: Span) -> Parsed<Expr> {
        self.apply(Operator::Call(Name { text: name.into(), span: at }), arguments, start)
    }

    fn connective(
        &mut self,
        keyword: &'static str,
        operator: Operator,
        operand: impl FnMut(&mut Self) -> Parsed<Expr>,
    ) -> Parsed<Expr> {
        let start = self.peek().span;
        let mut operands = self.separated(keyword, operand)?;
        if operands.len() == 1 { Ok(operands.remove(0)) } else { self.apply(operator, operands, start) }
    }

    fn negation(&mut self) -> Parsed<Expr> {
        let start = self.peek().span;
        if self.ahead(1).is(".") || !self.eat("NOT") {
            return self.test();
        }
        let operand = self.nested(Self::negation)?;
        self.apply(Operator::Not, vec![operand], start)
    }

    fn test(&mut self) -> Parsed<Expr> {
        let start = self.peek().span;
        let mut left = self.term()?;
        loop {
            if self.at_esper_test() {
                left = self.esper_test(left, start)?;
                continue;
            }
            let at = self.peek().span;
            let mut negated = self.ahead(1).is_any(&["IN", "BETWEEN", "LIKE", "REGEXP"]) && self.eat("NOT");
            left = if let Some(comparison) = self.comparison() {
                self.advance();
                let right = self.term()?;
                self.apply(Operator::Compare(comparison), vec![left, right], start)?
            } else if self.eat("IS") {
                negated = self.eat("NOT");
                self.expect("NULL")?;
                self.apply(Operator::IsNull, vec![left], start)?
            } else if self.eat("IN") {
                let arguments = [left].into_iter().chain(self.parenthesised(Self::expression)?).collect();
                self.apply(Operator::In, arguments, start)?
            } else if self.eat("BETWEEN") {
                let low = self.term()?;
                self.expect("AND")?;
                let high = self.term()?;
                self.apply(Operator::Between, vec![left, low, high], start)?
            } else if self.eat("LIKE") {
                let mut arguments = vec![left, self.term()?];
                if self.eat("ESCAPE") {
                    arguments.push(self.term()?);
                }
                self.call("like", at, arguments, start)?
            } else if self.eat("REGEXP") {
                let pattern = self.term()?;
                self.call("regexp_like", at, vec![left, pattern], start)?
            } else {
                return Ok(left);
            };
            if negated {
                left = self.apply(Operator::Not, vec![left], start)?;
            }
        }
    }

    /// An operand of a comparison.
    pub fn term(&mut self) -> Parsed<Expr> {
        self.esper_chain(&["||"], Self::sum)
    }

    /// The comparison that comes next, if one does.
    pub fn comparison(&self) -> Option<Comparison> {
        COMPARISONS.iter().find(|(symbol, _)| self.peek().is(symbol)).map(|found| found.1)
    }

    pub fn sum(&mut self) -> Parsed<Expr> {
        use Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
        self.chain(&[Add, Subtract], |parser| parser.chain(&[Multiply, Divide, Remainder], Self::signed))
    }

    fn chain(&mut self, operators: &[Arithmetic], operand: impl Fn(&mut Self) -> Parsed<Expr>) -> Parsed<Expr> {
        let start = self.peek().span;
        let mut left = operand(self)?;
        while let Some(operator) = operators.iter().find(|operator| self.eat(operator.symbol())) {
            let right = operand(self)?;
            left = self.apply(Operator::Arithmetic(*operator), vec![left, right], start)?;
        }
        Ok(left)
    }

    fn signed(&mut self) -> Parsed<Expr> {
        let start = self.peek().span;
        if self.eat("+") {
            self.nested(Self::signed)
        } else if !self.eat("-") {
            self.indexed()
        } else if self.peek().kind == Kind::Number
            && !(self.is_esper && self.ahead(1).span.start == self.peek().span.end && self.ahead(1).is_name())
        {
            self.number("-", start)
        } else {
            let operand = self.nested(Self::signed)?;
            self.apply(Operator::Negate, vec![operand], start)
        }
    }

    fn indexed(&mut self) -> Parsed<Expr> {
        let start = self.peek().span;
        let own = if self.is_esper { self.esper_atom()? } else { None };
        let mut expr = own.map_or_else(|| self.atom(), Ok)?;
        loop {
            if self.is_esper {
                expr = self.esper_suffix(expr, start)?;
            }
            let at = self.peek().span;
            let index = if self.eat("[") {
                let index = self.expression()?;
                self.expect("]")?;
                index
            } else if self.eat(".") {
                let name = self.name("a field name")?;
                Expr::leaf(ExprKind::Literal(name.text.into()), name.span)
            } else {
                return Ok(expr);
            };
            expr = self.call("element_at", at, vec![expr, index], start)?;
        }
    }

    /// Reads a number, with the sign or decimal point that came before it.
    fn number(&mut self, prefix: &str, start: Span) -> Parsed<Expr> {
        let text = format!("{prefix}{}", self.advance().text);
        let value = if text.contains(['.', 'e', 'E']) {
            text.parse().ok().filter(|double: &f64| double.is_finite()).map(Value::Double)
        } else {
            text.parse().ok().map(Value::Int)
        };
        match value {
            Some(value) => Ok(Expr::leaf(ExprKind::Literal(value), self.since(start))),
            None => fail(Diagnostic::error(self.since(start), "this number does not fit in 64 bits")),
        }
    }

    fn atom(&mut self) -> Parsed<Expr> {
        let (token, next) = (self.peek(), self.ahead(1));
        let start = token.span;
        let literal = |parser: &mut Self, value| Ok(Expr::leaf(ExprKind::Literal(value), parser.advance().span));
        match token.kind {
            Kind::Number => self.number("", start),
            Kind::Text => literal(self, self.text(token).into()),
            Kind::Symbol if next.kind == Kind::Number && self.eat(".") => self.number("0.", start),
            Kind::Symbol if self.eat("(") => {
                let inner = self.expression()?;
                self.expect(")")?;
                Ok(Expr { span: self.since(start), ..inner })
            }
            Kind::Word if next.is(".") => self.path(),
            Kind::Word if token.is("NULL") => literal(self, Value::Null),
            Kind::Word if token.is_any(&["TRUE", "FALSE"]) => literal(self, token.is("TRUE").into()),
            Kind::Word if token.is("CASE") => self.case(),
            Kind::Word if token.is("CAST") && next.is("(") => self.cast(),
            Kind::Word if token.is_any(&["JAVA", "JAVASTATIC"]) && next.is(":") => self.java_call(),
            Kind::Word if next.is("(") && (!token.is_any(&RESERVED) || token.is_any(&["AND", "OR"])) => self.function(),
            Kind::Word | Kind::QuotedName if !token.is_any(&RESERVED) => self.path(),
            _ => self.unexpected("an expression"),
        }
    }

    fn path(&mut self) -> Parsed<Expr> {
        let parts = self.separated(".", |parser| parser.name("a field name"))?;
        let span = self.since(parts[0].span);
        if parts.len() > self.deepest { self.too_deep(span) } else { Ok(Expr::leaf(ExprKind::Path(parts), span)) }
    }

    fn function(&mut self) -> Parsed<Expr> {
        let mut name = self.name("a function")?;
        if !self.is_esper && self.ahead(1).is("DISTINCT") && !self.ahead(2).is_any(&[".", ")", ","]) {
            // SQL's `count(DISTINCT x)` is `countdistinct(x)`.
            self.at += 2;
            name.text.push_str("distinct");
            let argument = self.expression()?;
            self.expect(")")?;
            return self.call(&name.text, name.span, vec![argument], name.span);
        }
        let arguments = self.parenthesised(|parser| match parser.peek() {
            star if star.is("*") => Ok(Expr::leaf(ExprKind::Star, parser.advance().span)),
            _ if parser.is_esper => parser.esper_argument(),
            _ => parser.expression(),
        })?;
        self.call(&name.text, name.span, arguments, name.span)
    }

    fn java_call(&mut self) -> Parsed<Expr> {
        let start = self.advance().span;
        self.expect(":")?;
        let class = self.dotted_name("a class name")?;
        self.expect(":")?;
        let method = self.name("a method name")?;
        let name = Name { text: format!("{}:{}", class.text, method.text), span: self.since(class.span) };
        let arguments = self.parenthesised(Self::expression)?;
        self.apply(Operator::JavaCall(name), arguments, start)
    }

    fn cast(&mut self) -> Parsed<Expr> {
        let start = self.advance().span;
        self.expect("(")?;
        let value = self.expression()?;
        if !(self.is_esper && self.eat(",")) {
            self.expect("AS")?;
        }
        let ty = if self.is_esper { self.esper_cast_type()? } else { self.field_type()? };
        self.expect(")")?;
        self.apply(Operator::Cast(ty), vec![value], start)
    }

    fn case(&mut self) -> Parsed<Expr> {
        let start = self.advance().span;
        let subject = if self.peek().is("WHEN") { None } else { Some(self.expression()?) };
        self.expect("WHEN")?;
        let arms = self.separated("WHEN", |parser| {
            let when = parser.expression()?;
            parser.expect("THEN")?;
            Ok([when, parser.expression()?])
        })?;
        let otherwise =
            if self.eat("ELSE") { self.expression()? } else { Expr::leaf(ExprKind::Literal(Value::Null), start) };
        self.expect("END")?;
        let operator = if subject.is_some() { Operator::Switch } else { Operator::Case };
        self.apply(operator, subject.into_iter().chain(arms.into_iter().flatten()).chain([otherwise]).collect(), start)
    }
}
