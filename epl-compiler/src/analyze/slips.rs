//! Names the cause where an expression is well formed, but does not mean what its author is likely to think.

use jiff::tz::TimeZone;

use super::bind::Binder;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Expr, ExprKind};
use crate::plan::END_TIME;
use crate::scalar::Comparison;
use crate::syntax::ast::{self, Name, Operator};
use crate::syntax::esper::ast::Operator as Esper;
use crate::time;
use crate::value::{Type, Value};

/// The help for `name`, which stands by itself in double quotes.
pub(crate) fn quoting_help(name: &str) -> String {
    format!("double quotes make a name in SODSQL; text takes single quotes: '{}'", name.replace('\'', "''"))
}

impl Binder<'_> {
    /// The name that `path` consists of, if it is written as text is in most languages.
    pub fn double_quoted<'p>(&self, path: &'p [Name]) -> Option<&'p Name> {
        let [name] = path else { return None };
        name.span.text(self.context.sources).starts_with('"').then_some(name)
    }

    /// Warns if `syntax` compares with a written `NULL`. A bound null may only stand for a fault or another branch.
    pub fn warn_of_null(&mut self, syntax: &ast::Expr) {
        let ast::ExprKind::Apply(operator, arguments) = &syntax.kind else { return };
        let is_null = |expr: &&ast::Expr| matches!(expr.kind, ast::ExprKind::Literal(Value::Null));
        let warning = |span: Span, message: &str, test: &str| {
            Diagnostic::warning(span, message).help(format!("test for null with `{test}`"))
        };
        match operator {
            Operator::Compare(comparison) if arguments.iter().any(|argument| is_null(&argument)) => {
                let test = if *comparison == Comparison::NotEqual { "IS NOT NULL" } else { "IS NULL" };
                self.problems.push(warning(syntax.span, "a comparison with NULL is never true", test));
            }
            Operator::In | Operator::Esper(Esper::Quantified { .. }) => {
                let message = "nothing equals a NULL in a list, and with one `NOT IN` is never true";
                let nulls = arguments[1..].iter().filter(is_null);
                self.problems.extend(nulls.map(|null| warning(null.span, message, "IS NULL")));
            }
            // Esper's `case` does find a null.
            Operator::Switch if !self.is_esper() => {
                let nulls = arguments[1..].chunks_exact(2).map(|arm| &arm[0]).filter(is_null);
                let test = "CASE WHEN ... IS NULL";
                self.problems.extend(nulls.map(|null| warning(null.span, "`WHEN NULL` is never chosen", test)));
            }
            _ => {}
        }
    }

    /// What to do if `found` is text where a number is `wanted`, and may be a date.
    pub fn date_help(&self, found: &Expr, wanted: Type) -> Option<String> {
        let may_be_date = match found.kind {
            _ if found.ty != Type::Text || !wanted.is_number() => false,
            ExprKind::Field(alias, _) => {
                let input = self.stream_of(alias).and_then(|stream| self.catalog.streams[stream].input.as_ref());
                input.is_none_or(|input| !input.is_declared)
            }
            ExprKind::Aggregate(_) => true,
            _ => {
                time::parse_date_time(found.as_literal()?.as_text()?.as_bytes(), &TimeZone::UTC)?;
                return Some("a date is text; `cast(... AS TIMESTAMP)` gives its milliseconds".into());
            }
        };
        may_be_date.then(|| {
            format!(
                "if it is a date, declare the field a `TIMESTAMP` or use `cast(... AS TIMESTAMP)`; \
                 an event's own time is `{END_TIME}`"
            )
        })
    }
}
