//! Resolves the names and checks the types of an expression, for one branch of a pattern.
//!
//! An expression with a fault becomes null, which fits everywhere, so one fault gives one message.

use std::cmp::Ordering;

use super::catalog::{Catalog, follow};
use super::{AggregateCall, Context, Shape, quoting_help};
use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{self, AggregateFunction, AliasId, AliasSet, Cardinality, Moment, StreamId};
use crate::scalar::{Arithmetic, Comparison};
use crate::syntax::ast::{self, FieldType, Name, Operator};
use crate::value::{Type, Value};

pub(super) struct Binder<'a> {
    pub context: Context<'a>,
    pub catalog: &'a mut Catalog,
    pub problems: &'a mut Vec<Diagnostic>,
    pub aliases: &'a [ast::Alias],
    pub streams: &'a [StreamId],
    pub shape: &'a Shape,
    pub scope: Scope,
}

/// The part of a binder that changes as it goes.
#[derive(Default)]
pub(super) struct Scope {
    /// The `!` or `^` alias that stands for each of its events in turn, as it does inside an aggregate.
    pub each: Option<AliasId>,
    /// The alias that `GROUP BY` splits.
    pub grouped: Option<AliasId>,
    /// Whether any branch has a list for `count(*)` to count.
    pub pattern_has_kleene: bool,
    pub aggregates: Vec<AggregateCall>,
    /// The `CREATE FUNCTION`s being written out, innermost last, each with its arguments.
    pub calls: Vec<(usize, Vec<Expr>)>,
    /// Set in an Esper statement, where names and some operators mean something else.
    pub esper: Option<super::esper::Names>,
    locals: usize,
    operations: usize,
    depth: usize,
}

/// An operand, with the place that messages about it point to.
#[derive(Clone)]
pub(super) struct Operand {
    pub expr: Expr,
    pub span: Span,
    /// Whether it is a call of a user function, which may give a condition as text.
    is_user_result: bool,
}

impl Operand {
    pub fn new(expr: Expr, span: Span) -> Self {
        Self { expr, span, is_user_result: false }
    }
}

/// The aliases that an expression names.
#[derive(Clone, Copy, Default)]
pub(super) struct Named {
    pub anywhere: AliasSet,
    pub outside_aggregates: AliasSet,
    pub has_aggregate: bool,
}

impl Binder<'_> {
    pub fn report(&mut self, problem: Diagnostic) -> Expr {
        self.problems.push(problem);
        Expr::NULL
    }

    /// The alias that a path starts from, and the rest of the path. With one alias, a bare name is its field.
    pub fn alias_of<'p>(&self, path: &'p [Name]) -> Option<(AliasId, &'p [Name])> {
        let named = self.aliases.iter().position(|alias| alias.name.text == path[0].text);
        named.map(|alias| (alias, &path[1..])).or((self.aliases.len() == 1 && path.len() == 1).then_some((0, path)))
    }

    pub fn named(&self, expr: &ast::Expr) -> Named {
        let mut named = Named::default();
        match &expr.kind {
            ast::ExprKind::Path(path) => {
                named.anywhere = self.alias_of(path).map(|found| found.0).into_iter().collect()
            }
            ast::ExprKind::Star => named.anywhere = self.kleene_aliases(),
            ast::ExprKind::Literal(_) => {}
            ast::ExprKind::Apply(operator, arguments) => {
                for inner in arguments.iter().map(|argument| self.named(argument)) {
                    named.anywhere = named.anywhere.union(inner.anywhere);
                    named.outside_aggregates = named.outside_aggregates.union(inner.outside_aggregates);
                    named.has_aggregate |= inner.has_aggregate;
                }
                if self.context.is_aggregate(operator) {
                    (named.outside_aggregates, named.has_aggregate) = (AliasSet::default(), true);
                }
                return named;
            }
        }
        Named { outside_aggregates: named.anywhere, ..named }
    }

    pub fn kleene_aliases(&self) -> AliasSet {
        self.shape.gaps.iter().filter(|gap| gap.cardinality != Cardinality::Absent).map(|gap| gap.alias).collect()
    }

    pub fn bind(&mut self, syntax: &ast::Expr) -> Expr {
        if !self.charge(1, syntax.span) {
            return Expr::NULL;
        }
        self.warn_of_null(syntax);
        self.scope.depth += 1;
        let expr = match &syntax.kind {
            _ if self.scope.depth > 2 * self.context.limit(Limit::Nesting) => self.too_deep(syntax.span),
            _ if self.is_esper()
                && let Some(expr) = self.bind_esper(syntax) =>
            {
                expr
            }
            ast::ExprKind::Literal(value) => Expr::literal(value.clone()),
            ast::ExprKind::Path(path) => self.path(path, syntax.span),
            ast::ExprKind::Star => self.report(Diagnostic::error(syntax.span, "`*` is an argument of `count` only")),
            ast::ExprKind::Apply(Operator::Call(name) | Operator::JavaCall(name), arguments) => {
                self.lookup(syntax).unwrap_or_else(|| self.call(name, arguments, syntax.span))
            }
            ast::ExprKind::Apply(operator, arguments) => {
                let operands = self.operands(arguments);
                self.operator(operator, operands, syntax.span)
            }
        };
        self.scope.depth -= 1;
        expr
    }

    /// The body of a `CREATE FUNCTION` is SODSQL, whoever calls it.
    pub fn is_esper(&self) -> bool {
        self.scope.esper.is_some() && self.scope.calls.is_empty()
    }

    /// The type that holds values of all these. Esper makes doubles of mixed numbers, and SODSQL keeps each as it is.
    pub fn common_type(&self, types: impl Iterator<Item = Type>) -> Type {
        types.fold(Type::Null, |a, b| {
            if self.is_esper() && a != b && a.is_number() && b.is_number() { Type::Double } else { a.union(b) }
        })
    }

    pub fn stream_of(&self, alias: AliasId) -> Option<StreamId> {
        self.scope.esper.as_ref().map_or_else(|| Some(self.streams[alias]), |names| names.plan.aliases[alias].stream)
    }

    pub fn too_deep(&mut self, span: Span) -> Expr {
        let limit = 2 * self.context.limit(Limit::Nesting);
        self.report(Diagnostic::past(
            Some(Limit::Nesting),
            span,
            format!("with its functions written out, this is over {limit} levels deep"),
        ))
    }

    /// Counts operations against the limit. Returns whether there is room for them.
    fn charge(&mut self, operations: usize, span: Span) -> bool {
        let most = self.context.limit(Limit::Operations);
        let had_room = self.scope.operations <= most;
        self.scope.operations += operations;
        let has_room = self.scope.operations <= most;
        if had_room && !has_room {
            self.report(Diagnostic::past(
                Some(Limit::Operations),
                span,
                format!("this query has more than {most} operations"),
            ));
        }
        has_room
    }

    /// One more use of an expression that is already bound.
    pub fn copy(&mut self, operand: &Operand) -> Operand {
        let fits = self.scope.operations <= self.context.limit(Limit::Operations)
            && self.charge(operand.expr.size(), operand.span);
        if fits { operand.clone() } else { Operand::new(Expr::NULL, operand.span) }
    }

    pub fn operands(&mut self, arguments: &[ast::Expr]) -> Vec<Operand> {
        arguments.iter().map(|argument| self.operand(argument)).collect()
    }

    pub fn operand(&mut self, syntax: &ast::Expr) -> Operand {
        let is_user_result = matches!(&syntax.kind, ast::ExprKind::Apply(operator, _) if self.is_user_call(operator));
        Operand { expr: self.bind(syntax), span: syntax.span, is_user_result }
    }

    /// Builds an expression that may use `operands` any number of times, while stateful ones run just once.
    pub fn sharing(&mut self, mut operands: Vec<Operand>, build: impl FnOnce(&mut Self, Vec<Operand>) -> Expr) -> Expr {
        let mut held = Vec::new();
        for operand in operands.iter_mut().filter(|operand| operand.expr.is_stateful()) {
            let local = Expr { kind: ExprKind::Local(self.scope.locals), ty: operand.expr.ty };
            held.push((self.scope.locals, std::mem::replace(&mut operand.expr, local)));
            self.scope.locals += 1;
        }
        held.into_iter().rfold(build(self, operands), |body, (slot, value)| {
            let ty = body.ty;
            Expr::call(Function::Let(slot), vec![value, body], ty)
        })
    }

    fn path(&mut self, path: &[Name], span: Span) -> Expr {
        let quoted = self.double_quoted(path);
        let of_quotes = || quoted.map(|name| quoting_help(&name.text));
        if let Some((function, arguments)) = self.scope.calls.last() {
            let parameters = &self.context.functions[*function].parameters;
            let Some(index) = parameters.iter().position(|parameter| parameter.text == path[0].text) else {
                let error = Diagnostic::error(path[0].span, format!("unknown parameter `{}`", path[0].text));
                let known = parameters.iter().map(|name| name.text.as_str());
                return self.report(error.help_if_any(of_quotes()).suggest(&path[0].text, known));
            };
            let argument = Operand::new(arguments[index].clone(), span);
            return follow(self.copy(&argument).expr, &texts(&path[1..]));
        }
        let Some((alias, rest)) = self.alias_of(path) else {
            let error = Diagnostic::error(path[0].span, format!("unknown alias `{}`", path[0].text));
            let declared = self.aliases.iter().filter(|alias| alias.is_declared());
            let mut error =
                error.help_if_any(of_quotes()).suggest(&path[0].text, declared.map(|alias| alias.name.text.as_str()));
            if let ([name], Some(alias)) = (path, self.aliases.first()) {
                let (name, alias) = (&name.text, &alias.name.text);
                error = error.help(match quoted {
                    Some(_) => format!("a field is written `{alias}.\"{name}\"`"),
                    None => format!("a field is written `{alias}.{name}`, and text is written '{name}'"),
                });
            }
            return self.report(error);
        };
        let known = self.problems.len();
        let expr = self.read(alias, &texts(rest), rest.first().map_or(span, |first| first.span.to(span)));
        if let Some(name) = quoted {
            self.problems[known..].iter_mut().for_each(|problem| *problem = problem.clone().help_if_any(of_quotes()));
            if let Some((stream, column)) = self.undeclared_field(&expr) {
                self.catalog.details[stream].quoted_fields.push((column, name.span));
            }
        }
        expr
    }

    /// Reads `path` from an alias; an empty path is the whole event.
    pub fn read(&mut self, alias: AliasId, path: &[&str], span: Span) -> Expr {
        let event = self.event_field(alias, path, span);
        match self.shape.gap(alias) {
            _ if !self.shape.aliases().contains(alias) => Expr::NULL,
            None => event,
            Some(_) if self.scope.each == Some(alias) => event,
            Some(gap) if gap.cardinality == Cardinality::Absent => {
                let message = format!("`{}` is negated, so this is always null", self.aliases[alias].name.text);
                self.report(Diagnostic::warning(span, message))
            }
            Some(_) if path.is_empty() => self.aggregate_slot(alias, AggregateFunction::List, vec![event], Type::List),
            Some(_) if self.scope.grouped == Some(alias) => event,
            Some(_) => {
                let ty = event.ty;
                self.aggregate_slot(alias, AggregateFunction::Head, vec![event], ty)
            }
        }
    }

    pub fn event_field(&mut self, alias: AliasId, path: &[&str], span: Span) -> Expr {
        let (stream, options) = (self.stream_of(alias).unwrap_or_default(), self.context.options);
        let time = |moment| Expr { kind: ExprKind::Time(moment), ty: Type::Int };
        match path {
            [plan::START_TIME] => time(Moment::start(alias)),
            [plan::END_TIME] => time(Moment::end(alias)),
            [plan::STREAM_NAME] => Expr::literal(self.catalog.streams[stream].name.as_str()),
            [] => {
                let times = [plan::START_TIME, plan::END_TIME].map(|n| (n.into(), self.event_field(alias, &[n], span)));
                let fields = times.into_iter().chain(self.catalog.read_all(stream, alias, span, options));
                let (names, values) = fields.map(|(name, value): (String, _)| (name.into(), value)).unzip();
                Expr::call(Function::Object(names), values, Type::Map)
            }
            _ => match self.catalog.read(stream, alias, path, span, options) {
                Ok(expr) => expr,
                Err(_) if !self.context.parsed_whole && self.catalog.streams[stream].is_written => Expr::NULL,
                Err(problem) => self.report(*problem),
            },
        }
    }

    /// The stream and column of an operand that is a field of an undeclared input.
    fn undeclared_field(&self, expr: &Expr) -> Option<(StreamId, usize)> {
        let ExprKind::Field(alias, column) = expr.kind else { return None };
        Some((self.stream_of(alias)?, column)).filter(|field| self.catalog.is_undeclared(field.0))
    }

    /// Remembers what an undeclared field is used as, since a CSV cell does not say what it is.
    fn note_usage(&mut self, expr: &Expr, used_as: Type) {
        let used_as = if used_as.is_number() { Type::Double } else { used_as };
        if let (Some((stream, column)), Type::Double | Type::Text | Type::Boolean) =
            (self.undeclared_field(expr), used_as)
        {
            let usage = &mut self.catalog.streams[stream].fields[column].usage;
            *usage = Some(usage.map_or(used_as, |known| known.union(used_as)));
        }
    }

    /// The operand, if it can be of the `wanted` type. `user` is what needs it.
    pub fn require(&mut self, operand: Operand, wanted: Type, user: &str) -> Expr {
        self.note_usage(&operand.expr, wanted);
        if operand.expr.ty.fits(wanted) {
            return operand.expr;
        }
        let error = Diagnostic::error(operand.span, format!("{user} needs {}", wanted.describe()));
        let help = self.date_help(&operand.expr, wanted);
        self.report(error.label(format!("this is {}", operand.expr.ty.describe())).help_if_any(help))
    }

    pub fn condition(&mut self, operand: Operand) -> Expr {
        let is_text = operand.is_user_result && operand.expr.ty == Type::Text;
        match if is_text { operand.expr } else { self.require(operand, Type::Boolean, "a condition") } {
            expr if matches!(expr.ty, Type::Boolean | Type::Null) => expr.cast(Type::Boolean),
            expr => Expr::call(Function::Truth, vec![expr], Type::Boolean),
        }
    }

    pub fn bind_condition(&mut self, syntax: &ast::Expr) -> Expr {
        let operand = self.operand(syntax);
        self.condition(operand)
    }

    pub fn logic(&mut self, function: Function, operands: Vec<Operand>) -> Expr {
        let conditions = operands.into_iter().map(|operand| self.condition(operand)).collect();
        Expr::call(function, conditions, Type::Boolean)
    }

    fn operator(&mut self, operator: &Operator, mut operands: Vec<Operand>, span: Span) -> Expr {
        let pair = |mut operands: Vec<Operand>| (operands.remove(0), operands.remove(0));
        match operator {
            Operator::And => self.logic(Function::And, operands),
            Operator::Or => self.logic(Function::Or, operands),
            Operator::Not => self.logic(Function::Not, operands),
            Operator::IsNull => Expr::call(Function::IsNull, vec![operands.remove(0).expr], Type::Boolean),
            Operator::Compare(comparison) => {
                let (left, right) = pair(operands);
                self.compare(*comparison, left, right)
            }
            Operator::Arithmetic(operator) => {
                let (left, right) = pair(operands);
                self.arithmetic(*operator, left, right)
            }
            Operator::Negate => {
                self.arithmetic(Arithmetic::Subtract, Operand::new(Expr::literal(0), span), operands.remove(0))
            }
            Operator::Between => {
                let bounds =
                    [Comparison::GreaterOrEqual, Comparison::LessOrEqual].into_iter().zip(operands.split_off(1));
                self.compare_each(operands, bounds, |_, tests| Expr::call(Function::And, tests, Type::Boolean))
            }
            Operator::In => self.membership(operands),
            Operator::Case => self.case(operands),
            Operator::Switch => {
                let mut arms = operands.split_off(1);
                let candidates: Vec<_> = arms.chunks_exact(2).map(|arm| (Comparison::Equal, arm[0].clone())).collect();
                self.compare_each(operands, candidates.into_iter(), |binder, tests| {
                    arms.iter_mut().step_by(2).zip(tests).for_each(|(when, test)| when.expr = test);
                    binder.case(arms)
                })
            }
            Operator::Cast(FieldType::Plain(to)) => operands.remove(0).expr.cast(*to),
            Operator::Cast(FieldType::Timestamp) => {
                Expr::builtin("to_timestamp", vec![operands.remove(0).expr, self.zone()], Type::Int)
            }
            Operator::Call(_) | Operator::JavaCall(_) | Operator::Esper(_) => {
                unreachable!("these bind their own arguments")
            }
        }
    }

    pub fn zone(&self) -> Expr {
        Expr::literal(self.context.options.timezone.as_deref().unwrap_or("UTC"))
    }

    /// Compares one subject with several operands.
    pub fn compare_each(
        &mut self,
        subject: Vec<Operand>,
        others: impl Iterator<Item = (Comparison, Operand)>,
        combine: impl FnOnce(&mut Self, Vec<Expr>) -> Expr,
    ) -> Expr {
        self.sharing(subject, |binder, subject| {
            let compare = |(comparison, other)| {
                let subject = binder.copy(&subject[0]);
                binder.compare(comparison, subject, other)
            };
            let tests = others.map(compare).collect();
            combine(binder, tests)
        })
    }

    /// Notes that two undeclared fields are compared, so that the data gives them one type. Returns whether they are.
    pub fn note_comparison(&mut self, left: &Expr, right: &Expr, is_order: bool) -> bool {
        let Some((a, b)) = self.undeclared_field(left).zip(self.undeclared_field(right)) else { return false };
        let name = |(stream, column): (StreamId, usize)| self.catalog.streams[stream].fields[column].name.clone();
        let link = crate::plan::Compared { name: name(a), other: (b.0, name(b)), is_order };
        let links = self.catalog.streams[a.0].input.iter_mut().map(|input| &mut input.compared_with);
        links.filter(|links| (a != b || is_order) && !links.contains(&link)).for_each(|links| links.push(link.clone()));
        true
    }

    pub fn compare(&mut self, comparison: Comparison, left: Operand, right: Operand) -> Expr {
        if !self.note_comparison(&left.expr, &right.expr, !comparison.is_equality()) {
            [(&left, &right), (&right, &left)].iter().for_each(|(a, b)| self.note_usage(&a.expr, b.expr.ty));
        }
        let (left_type, right_type) = (left.expr.ty, right.expr.ty);
        let has_order = |ty| comparison.is_equality() || !matches!(ty, Type::List | Type::Map);
        if !left_type.fits(right_type) || !has_order(left_type) || !has_order(right_type) {
            let message = format!("cannot compare {} with {}", left_type.describe(), right_type.describe());
            let error = Diagnostic::error(left.span, message).label(left_type.to_string());
            let help = "convert one side with cast(... AS type), or give the field its type in a CREATE STREAM";
            let of_dates = self.date_help(&left.expr, right_type).or_else(|| self.date_help(&right.expr, left_type));
            return self.report(error.related(right.span, right_type.to_string()).help(help).help_if_any(of_dates));
        }
        // A whole constant beside a double becomes one, if that is exact, so that both sides have one type.
        let widen = |expr: Expr, other: Type| match expr.as_literal() {
            Some(&Value::Int(int)) if other == Type::Double && int.unsigned_abs() < 1 << 53 => expr.cast(other),
            _ => expr,
        };
        if self.is_esper() && comparison.is_equality() && [left_type, right_type].contains(&Type::Any) {
            return Expr::call(Function::CompareLoosely(comparison), vec![left.expr, right.expr], Type::Boolean);
        }
        Expr::compare(comparison, widen(left.expr, right_type), widen(right.expr, left_type))
    }

    fn arithmetic(&mut self, operator: Arithmetic, left: Operand, right: Operand) -> Expr {
        let user = format!("`{}`", operator.symbol());
        let operands = [left, right].map(|operand| self.require(operand, Type::Double, &user));
        let has = |ty| operands.iter().any(|operand| operand.ty == ty);
        let is_double = operator == Arithmetic::Divide || has(Type::Double);
        let ty = if is_double {
            Type::Double
        } else if has(Type::Any) {
            Type::Any
        } else {
            Type::Int
        };
        let operands = if has(Type::Any) { operands } else { operands.map(|operand| operand.cast(ty)) };
        Expr::call(Function::Arithmetic(operator), operands.into(), ty)
    }

    pub fn membership(&mut self, mut operands: Vec<Operand>) -> Expr {
        /// Up to this many comparisons of whole columns are quicker than a search for each row.
        const FEW: usize = 16;
        let candidates = operands.split_off(1);
        let of_one_kind =
            |value: &Value| candidates[0].expr.as_literal().and_then(|first| first.order(value)).is_some();
        let constants: Option<Vec<Value>> =
            candidates.iter().map(|item| item.expr.as_literal().filter(|value| of_one_kind(value)).cloned()).collect();
        match constants {
            Some(mut constants) if constants.len() > FEW => {
                constants.sort_by(|a, b| a.order(b).unwrap_or(Ordering::Equal));
                let subject = self.require(operands.remove(0), constants[0].ty(), "this IN list");
                Expr::call(Function::In(constants), vec![subject], Type::Boolean)
            }
            _ => {
                let candidates = candidates.into_iter().map(|candidate| (Comparison::Equal, candidate));
                self.compare_each(operands, candidates, |_, tests| Expr::call(Function::Or, tests, Type::Boolean))
            }
        }
    }

    pub fn case(&mut self, operands: Vec<Operand>) -> Expr {
        let last = operands.len() - 1;
        let is_result = |index: usize| index % 2 == 1 || index == last;
        let results = operands.iter().enumerate().filter(|(index, _)| is_result(*index));
        let ty = self.common_type(results.map(|(_, result)| result.expr.ty));
        let convert = |(index, operand): (usize, Operand)| {
            if is_result(index) { operand.expr.cast(ty) } else { self.condition(operand) }
        };
        Expr::call(Function::Case, operands.into_iter().enumerate().map(convert).collect(), ty)
    }
}

fn texts(path: &[Name]) -> Vec<&str> {
    path.iter().map(|name| name.text.as_str()).collect()
}
