//! Binds calls: built-in functions, aggregates, `CREATE FUNCTION`s and registered closures.

use super::bind::{Binder, Operand, Scope};
use super::{AggregateCall, Catalog, Context, Shape};
use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{AggregateFunction, AliasId};
use crate::scalar::{Builtin, Returns, UserFunction, UserKind};
use crate::syntax::ast::{self, Name, Operator};
use crate::value::{Type, Value};

/// The functions that skip arguments or use state, with the least and the most arguments that each takes.
const SPECIAL: [(&str, Function, usize, usize); 5] = [
    ("and", Function::And, 1, usize::MAX),
    ("or", Function::Or, 1, usize::MAX),
    ("coalesce", Function::Coalesce, 1, usize::MAX),
    ("get_state", Function::GetState, 1, 1),
    ("set_state", Function::SetState, 2, 2),
];

/// What a name calls. The user's own definitions come first.
enum Callee<'a> {
    Defined(usize),
    Closure(&'a UserFunction),
    Aggregate(AggregateFunction),
    Special(Function, usize, usize),
    Builtin(&'static Builtin),
}

/// Checks each `CREATE FUNCTION` by itself, so that one that no query calls is checked too.
pub(super) fn check_definitions(context: Context<'_>, catalog: &mut Catalog, problems: &mut Vec<Diagnostic>) {
    for (index, function) in context.functions.iter().enumerate() {
        let name = &function.name;
        if let Some(first) = context.functions[..index].iter().find(|f| same_name(&f.name.text, &name.text)) {
            problems.push(Diagnostic::duplicate("function", &name.text, name.span, first.name.span));
        }
        for (at, parameter) in function.parameters.iter().enumerate() {
            if let Some(first) = function.parameters[..at].iter().find(|first| first.text == parameter.text) {
                problems.push(Diagnostic::duplicate("parameter", &parameter.text, parameter.span, first.span));
            }
        }
        let mut scope = Scope::default();
        scope.calls.push((index, vec![Expr { kind: ExprKind::Local(0), ty: Type::Any }; function.parameters.len()]));
        let shape = &Shape::default();
        Binder { context, catalog, problems, aliases: &[], streams: &[], shape, scope }.bind(&function.body);
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

impl<'a> Context<'a> {
    /// Resolves `name`, or `a.b.Class:method` and then `method`.
    fn callee(&self, name: &str) -> Option<Callee<'a>> {
        let Context { functions, options, .. } = *self;
        let method = name.rsplit(':').next().unwrap_or(name);
        let special = || SPECIAL.into_iter().find(|special| special.0.eq_ignore_ascii_case(method));
        (options.functions.get(name).filter(|_| name != method).map(Callee::Closure))
            .or_else(|| functions.iter().position(|f| same_name(&f.name.text, method)).map(Callee::Defined))
            .or_else(|| options.functions.get(method).map(Callee::Closure))
            .or_else(|| AggregateFunction::named(name).map(Callee::Aggregate))
            .or_else(|| special().map(|(_, function, least, most)| Callee::Special(function, least, most)))
            .or_else(|| Builtin::named(name).map(Callee::Builtin))
    }

    fn callee_of(&self, operator: &Operator) -> Option<Callee<'a>> {
        if let Operator::Call(name) | Operator::JavaCall(name) = operator { self.callee(&name.text) } else { None }
    }

    pub fn is_aggregate(&self, operator: &Operator) -> bool {
        match self.callee_of(operator) {
            Some(Callee::Closure(closure)) => closure.kind == UserKind::Aggregate,
            callee => matches!(callee, Some(Callee::Aggregate(_))),
        }
    }

    /// The `CREATE FUNCTION`s that `exprs` call, at any depth.
    pub fn functions_called<'e>(&self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Vec<&'a ast::Function>
    where
        'a: 'e,
    {
        let (mut pending, mut called) = (Vec::from_iter(exprs), std::collections::BTreeSet::new());
        while let Some(expr) = pending.pop() {
            pending.extend(expr.arguments());
            if let ast::ExprKind::Apply(operator, _) = &expr.kind
                && let Some(Callee::Defined(index)) = self.callee_of(operator)
                && called.insert(index)
            {
                pending.push(&self.functions[index].body);
            }
        }
        called.into_iter().map(|index| self.functions[index]).collect()
    }

    pub fn uses_state(&self, expr: &ast::Expr) -> bool {
        let mut is_stateful = |expr: &ast::Expr| {
            let ast::ExprKind::Apply(operator, _) = &expr.kind else { return false };
            match self.callee_of(operator) {
                Some(Callee::Closure(closure)) => closure.is_stateful(),
                callee => matches!(callee, Some(Callee::Special(Function::GetState | Function::SetState, ..))),
            }
        };
        expr.any(&mut is_stateful)
            || self.functions_called([expr]).iter().any(|called| called.body.any(&mut is_stateful))
    }
}

impl<'a> Binder<'a> {
    pub fn is_function(&self, name: &str) -> bool {
        self.context.callee(name).is_some()
    }

    pub fn is_user_call(&self, operator: &Operator) -> bool {
        matches!(self.context.callee_of(operator), Some(Callee::Defined(_) | Callee::Closure(_)))
    }

    pub fn call(&mut self, name: &Name, arguments: &[ast::Expr], span: Span) -> Expr {
        let Some(callee) = self.context.callee(&name.text) else { return self.unknown_function(name) };
        let exactly = |count| (count, count);
        let (least, most) = match &callee {
            Callee::Defined(index) => exactly(self.context.functions[*index].parameters.len()),
            Callee::Closure(closure) => exactly(closure.arity),
            Callee::Aggregate(AggregateFunction::ArgMin | AggregateFunction::ArgMax) => exactly(2),
            Callee::Aggregate(_) => exactly(1),
            Callee::Special(_, least, most) => (*least, *most),
            Callee::Builtin(builtin) => {
                let count = builtin.parameters.len();
                (count - builtin.optional, if builtin.variadic { usize::MAX } else { count })
            }
        };
        if !(least..=most).contains(&arguments.len()) {
            let wanted = match (least, most) {
                (1, 1) => "1 argument".to_owned(),
                (_, usize::MAX) => format!("{least} or more arguments"),
                _ if least == most => format!("{least} arguments"),
                _ => format!("{least} or {most} arguments"),
            };
            return self
                .report(Diagnostic::error(span, format!("`{}` takes {wanted}, not {}", name.text, arguments.len())));
        }
        match callee {
            Callee::Defined(index) => self.inline(index, arguments, span),
            Callee::Aggregate(function) => self.aggregate(function, arguments, span),
            Callee::Closure(closure) => {
                let arguments = match closure.kind {
                    UserKind::Aggregate => vec![self.aggregate(AggregateFunction::List, arguments, span)],
                    _ => arguments.iter().map(|argument| self.bind(argument)).collect(),
                };
                Expr::call(Function::User(closure.clone()), arguments, closure.returns)
            }
            Callee::Special(function, ..) => self.special(function, arguments),
            Callee::Builtin(builtin) => self.builtin(builtin, arguments),
        }
    }

    fn unknown_function(&mut self, name: &Name) -> Expr {
        let Context { functions, options, parsed_whole, .. } = self.context;
        if !parsed_whole {
            return Expr::NULL;
        }
        let method = name.text.rsplit(':').next().unwrap_or_default();
        let known = (functions.iter().map(|function| function.name.text.as_str()))
            .chain(options.functions.names())
            .chain(AggregateFunction::NAMES.map(|known| known.0))
            .chain(SPECIAL.map(|special| special.0))
            .chain(
                Builtin::all()
                    .flat_map(|builtin| builtin.names.iter().copied())
                    .filter(|name| name.ends_with(char::is_alphanumeric)),
            );
        let error = Diagnostic::error(name.span, format!("unknown function `{}`", name.text)).suggest(method, known);
        let is_java = method != name.text;
        self.report(if is_java {
            error.help(format!("define it: CREATE FUNCTION {method}(...) AS ..."))
        } else {
            error
        })
    }

    fn inline(&mut self, index: usize, arguments: &[ast::Expr], span: Span) -> Expr {
        let function = self.context.functions[index];
        if self.scope.calls.iter().any(|call| call.0 == index) {
            return self.report(Diagnostic::error(span, format!("function `{}` calls itself", function.name.text)));
        }
        let operands = self.operands(arguments);
        let expr = self.sharing(operands, |binder, operands| {
            binder.scope.calls.push((index, operands.into_iter().map(|operand| operand.expr).collect()));
            let body = binder.bind(&function.body);
            binder.scope.calls.pop();
            body
        });
        if expr.height() > 2 * self.context.limit(Limit::Nesting) { self.too_deep(span) } else { expr }
    }

    fn special(&mut self, function: Function, arguments: &[ast::Expr]) -> Expr {
        let operands = self.operands(arguments);
        if matches!(function, Function::And | Function::Or) {
            return self.logic(function, operands);
        }
        let values: Vec<Expr> = operands.into_iter().map(|operand| operand.expr).collect();
        match function {
            Function::Coalesce => {
                let ty = self.common_type(values.iter().map(|value| value.ty));
                Expr::call(function, values.into_iter().map(|value| value.cast(ty)).collect(), ty)
            }
            _ => {
                let ty = values.get(1).map_or(Type::Any, |stored| stored.ty);
                Expr::call(function, values, ty)
            }
        }
    }

    /// A call of a built-in function that must exist.
    pub fn builtin_named(&mut self, name: &str, arguments: &[ast::Expr]) -> Expr {
        self.builtin(Builtin::named(name).expect("a built-in function"), arguments)
    }

    fn builtin(&mut self, builtin: &'static Builtin, arguments: &[ast::Expr]) -> Expr {
        let user = format!("`{}`", builtin.name());
        let operands = self.operands(arguments);
        let check = |(index, operand): (usize, Operand)| match builtin.parameter(index) {
            Type::Boolean => self.condition(operand),
            wanted => self.require(operand, wanted, &user),
        };
        let mut values: Vec<Expr> = operands.into_iter().enumerate().map(check).collect();
        if builtin.takes_zone() && values.len() < builtin.parameters.len() {
            values.push(self.zone());
        }
        // A trial call finds a bad pattern, format or zone now, rather than on every row.
        if let Some(template) = builtin.template.filter(|&at| values[at].as_literal().is_some()) {
            let stand_in = |index| if builtin.parameter(index) == Type::Text { "".into() } else { Value::Int(0) };
            let trial = values.iter().enumerate().map(|(index, value)| match value.as_literal() {
                None if builtin.takes_zone() && index + 1 == values.len() => "UTC".into(),
                constant => constant.cloned().unwrap_or_else(|| stand_in(index)),
            });
            if let Err(cause) = builtin.call(&trial.collect::<Vec<_>>()) {
                return self.report(Diagnostic::error(arguments.get(template).unwrap_or(&arguments[0]).span, cause));
            }
        }
        let ty = match builtin.returns {
            Returns::Always(ty) => ty,
            Returns::First => values[0].ty,
            Returns::Union => union(&values),
        };
        Expr::call(Function::Builtin(builtin), values, ty)
    }

    fn aggregate(&mut self, function: AggregateFunction, arguments: &[ast::Expr], span: Span) -> Expr {
        use AggregateFunction::*;
        let name = function.name();
        if !self.scope.calls.is_empty() || self.scope.each.is_some() {
            let place = if self.scope.calls.is_empty() { "another aggregate or GROUP BY" } else { "a function" };
            return self.report(Diagnostic::error(span, format!("`{name}` cannot be used inside {place}")));
        }
        let named = arguments.iter().flat_map(|argument| self.named(argument).anywhere.iter()).collect();
        let lists = self.shape.gap_set().intersection(named);
        let is_star = matches!(arguments[0].kind, ast::ExprKind::Star) && function == Count;
        let known_problems = self.problems.len();
        self.scope.each = lists.iter().next();
        let operands = if is_star { vec![Operand::new(Expr::literal(true), span)] } else { self.operands(arguments) };
        self.scope.each = None;

        let user = format!("`{name}`");
        let wanted = if matches!(function, Sum | Average | Stddev) { Type::Double } else { Type::Any };
        let mut values: Vec<Expr> = operands.into_iter().map(|operand| self.require(operand, wanted, &user)).collect();
        if function == Count && matches!(values[0].kind, ExprKind::Call(Function::Object(_), _)) {
            values[0] = Expr::literal(true);
        }
        if let Some(ordered) = values.last().filter(|_| matches!(function, Min | Max | ArgMin | ArgMax)) {
            self.note_comparison(ordered, ordered, true);
        }
        let fault = match values.last().map(|value| value.ty) {
            _ if lists.len() > 1 => Some("is over more than one `!` or `^` alias"),
            Some(Type::List | Type::Map) if matches!(function, Min | Max | ArgMin | ArgMax) => {
                Some("needs values that have an order")
            }
            _ if values.iter().any(Expr::writes_state) => Some("cannot change state"),
            _ => None,
        };
        if let Some(fault) = fault {
            return self.report(Diagnostic::error(span, format!("{user} {fault}")));
        }
        let (ty, of_nothing) = match function {
            Count | CountDistinct => (Type::Int, Value::Int(0)),
            ToString | ToStringDistinct => (Type::Text, "".into()),
            Average | Stddev => (Type::Double, Value::Null),
            List => (Type::List, Vec::new().into()),
            Sum | Min | Max | First | Last | Head | ArgMin | ArgMax => (values[0].ty, Value::Null),
        };
        match lists.only() {
            Some(alias) if self.kleene_aliases().contains(alias) => self.aggregate_slot(alias, function, values, ty),
            None if named.is_subset(self.shape.plain_set()) && !(is_star && self.scope.pattern_has_kleene) => {
                if self.problems.len() > known_problems {
                    return Expr::NULL;
                }
                let error = Diagnostic::error(span, format!("{user} needs a list of events"));
                self.report(error.help("aggregates work on an alias that has `^+`, `^*` or `^n` in the pattern"))
            }
            _ => Expr { kind: ExprKind::Literal(of_nothing), ty },
        }
    }

    pub fn aggregate_slot(
        &mut self,
        alias: AliasId,
        function: AggregateFunction,
        arguments: Vec<Expr>,
        ty: Type,
    ) -> Expr {
        let (call, known) = (AggregateCall { alias, function, arguments, ty }, &mut self.scope.aggregates);
        let slot = known.iter().position(|known| *known == call).unwrap_or(known.len());
        if slot == known.len() {
            known.push(call);
        }
        Expr { kind: ExprKind::Aggregate(slot), ty }
    }
}

fn union(values: &[Expr]) -> Type {
    values.iter().fold(Type::Null, |ty, value| ty.union(value.ty))
}
