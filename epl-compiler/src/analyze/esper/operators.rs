//! Binds the operators and functions whose meaning is Esper's own. The rest are SODSQL's.

use super::super::bind::{Binder, Operand};
use super::names::Aggregation;
use crate::Limit;
use crate::diagnostic::{Diagnostic, Span};
use crate::expr::{Expr, Function};
use crate::plan::reactor::{Computed, Lookback, SubselectResult, Total, TotalFunction};
use crate::planner::intern;
use crate::scalar::{Arithmetic, Comparison};
use crate::syntax::ast::{self, ExprKind, FieldType, Name, Operator};
use crate::syntax::esper::ast::Operator as Esper;
use crate::syntax::esper::unsupported;
use crate::value::{Type, Value};

const TOTALS: [(&str, TotalFunction); 13] = [
    ("count", TotalFunction::Count),
    ("sum", TotalFunction::Sum),
    ("avg", TotalFunction::Average),
    ("stddev", TotalFunction::Stddev),
    ("avedev", TotalFunction::Avedev),
    ("median", TotalFunction::Median),
    ("min", TotalFunction::Min),
    ("max", TotalFunction::Max),
    ("fmin", TotalFunction::Min),
    ("fmax", TotalFunction::Max),
    ("first", TotalFunction::First(0)),
    ("last", TotalFunction::Last(0)),
    ("window", TotalFunction::Window),
];

const UNSUPPORTED: [&str; 12] = [
    "nth",
    "rate",
    "leaving",
    "sorted",
    "maxby",
    "minby",
    "maxbyever",
    "minbyever",
    "instanceof",
    "typeof",
    "istream",
    "grouping",
];

impl Binder<'_> {
    /// Binds `syntax` if Esper gives it a meaning of its own.
    pub fn bind_esper(&mut self, syntax: &ast::Expr) -> Option<Expr> {
        let span = syntax.span;
        Some(match &syntax.kind {
            ExprKind::Path(path) => self.esper_path(path, span),
            ExprKind::Apply(Operator::Esper(operator), arguments) => self.esper_operator(operator, arguments, span),
            ExprKind::Apply(Operator::Call(name), arguments) => return self.esper_call(name, arguments, span),
            ExprKind::Apply(Operator::Arithmetic(Arithmetic::Divide), arguments) if !matches!(&arguments[1].kind, ExprKind::Literal(divisor) if divisor.as_double() != Some(0.0)) => {
                self.builtin_named("/", arguments)
            }
            ExprKind::Apply(Operator::Cast(FieldType::Plain(Type::Text)), arguments) => {
                self.builtin_named("string ", arguments)
            }
            ExprKind::Apply(Operator::Switch, arguments) => {
                let (subject, mut arms) = (self.operand(&arguments[0]), self.operands(&arguments[1..]));
                for arm in arms.chunks_exact_mut(2) {
                    let subject = self.copy(&subject);
                    arm[0].expr = self.is(subject, arm[0].clone());
                }
                self.case(arms)
            }
            _ => return None,
        })
    }

    fn is(&mut self, a: Operand, b: Operand) -> Expr {
        self.compare(Comparison::Equal, a.clone(), b.clone());
        match b.expr.as_literal() {
            Some(Value::Null) => Expr::call(Function::IsNull, vec![a.expr], Type::Boolean),
            _ => Expr::builtin("is ", vec![a.expr, b.expr], Type::Boolean),
        }
    }

    /// `least` or `greatest`, with mixed numbers all made doubles.
    fn extreme(&mut self, name: &str, operands: Vec<Operand>) -> Expr {
        for other in &operands[1..] {
            self.compare(Comparison::Less, operands[0].clone(), other.clone());
        }
        let ty = self.common_type(operands.iter().map(|operand| operand.expr.ty));
        Expr::builtin(name, operands.into_iter().map(|operand| operand.expr.cast(ty)).collect(), ty)
    }

    fn esper_operator(&mut self, operator: &Esper, arguments: &[ast::Expr], span: Span) -> Expr {
        match operator {
            Esper::Symbol("||") => {
                let texts = self
                    .operands(arguments)
                    .into_iter()
                    .map(|operand| self.require(operand, Type::Text, "`||`"))
                    .collect();
                Expr::builtin("concat", texts, Type::Text)
            }
            Esper::Symbol(symbol) => match self.builtin_named(symbol, arguments) {
                result if matches!(result.ty, Type::Int | Type::Boolean | Type::Any | Type::Null) => result,
                _ => {
                    self.report(Diagnostic::error(span, format!("`{symbol}` needs two whole numbers or two booleans")))
                }
            },
            Esper::Is => {
                let [a, b] = [0, 1].map(|at| self.operand(&arguments[at]));
                self.is(a, b)
            }
            Esper::Range { includes, is_negated } => self.range(arguments, *includes, *is_negated),
            Esper::Quantified { comparison, all } => self.quantified(*comparison, *all, arguments),
            Esper::Regexp => self.builtin_named("regexp ", arguments),
            Esper::Now => self.computed(Computed::Now, Type::Int),
            Esper::Distinct => {
                self.report(Diagnostic::error(span, "`distinct` belongs before an aggregate's argument"))
            }
            Esper::Subselect(select) => self.subselect(select, SubselectResult::Single).0,
            Esper::Exists(select) => self.subselect(select, SubselectResult::Exists).0,
            Esper::Method(path) => self.method(path, arguments, span),
        }
    }

    /// A range takes its bounds in either order, and is false if anything is null, even when it is negated.
    fn range(&mut self, arguments: &[ast::Expr], includes: [bool; 2], is_negated: bool) -> Expr {
        let (subject, bounds) = (self.operand(&arguments[0]), self.operands(&arguments[1..]));
        let sides = [
            ("least", Comparison::Greater, Comparison::GreaterOrEqual),
            ("greatest", Comparison::Less, Comparison::LessOrEqual),
        ];
        let mut tests = Vec::new();
        for ((name, exclusive, inclusive), includes) in sides.into_iter().zip(includes) {
            let (subject, copies) = (self.copy(&subject), bounds.iter().map(|bound| self.copy(bound)).collect());
            let bound = Operand::new(self.extreme(name, copies), bounds[0].span);
            tests.push(self.compare(if includes { inclusive } else { exclusive }, subject, bound));
        }
        let inside = Expr::call(Function::And, tests, Type::Boolean);
        let test = if is_negated { Expr::call(Function::Not, vec![inside], Type::Boolean) } else { inside };
        Expr::call(Function::Coalesce, vec![test, Expr::literal(false)], Type::Boolean)
    }

    fn quantified(&mut self, comparison: Comparison, all: bool, arguments: &[ast::Expr]) -> Expr {
        let subject = self.operand(&arguments[0]);
        let others = match &arguments[1..] {
            [ast::Expr { kind: ExprKind::Apply(Operator::Esper(Esper::Subselect(select)), _), span, .. }] => {
                let is_membership = comparison == Comparison::Equal && !all;
                if let Some(test) = is_membership.then(|| self.indexed_membership(&subject, select)).flatten() {
                    return test;
                }
                let (list, item) = self.subselect(select, SubselectResult::List);
                self.compare(comparison, subject.clone(), Operand::new(Expr::NULL.cast(item), *span));
                vec![Operand::new(list, *span)]
            }
            others => self.operands(others),
        };
        if others.iter().all(|other| !matches!(other.expr.ty, Type::List | Type::Any)) {
            if comparison == Comparison::Equal && !all {
                return self.membership([vec![subject], others].concat());
            }
            let combine =
                |_: &mut Self, tests| Expr::call(if all { Function::And } else { Function::Or }, tests, Type::Boolean);
            return self.compare_each(vec![subject], others.into_iter().map(|other| (comparison, other)), combine);
        }
        // An array that is null has no items, unlike a single value that is null.
        let as_list = |other: Operand| {
            if other.expr.ty == Type::List { other.expr } else { Expr::builtin("items ", vec![other.expr], Type::List) }
        };
        let values =
            [Expr::literal(comparison.symbol()), subject.expr].into_iter().chain(others.into_iter().map(as_list));
        Expr::builtin(if all { "all " } else { "any " }, values.collect(), Type::Boolean)
    }

    /// `a.tags('host')`, or a function that is called as a static Java method would be.
    fn method(&mut self, path: &[Name], arguments: &[ast::Expr], span: Span) -> Expr {
        let (method, class) = path.split_last().expect("a path has a part");
        let class = class.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join(".");
        let qualified = Name { text: format!("{class}:{}", method.text), span };
        let is_math = ["Math", "java.lang.Math"].contains(&class.as_str());
        if self.is_user_call(&Operator::Call(qualified.clone())) {
            self.call(&qualified, arguments, span)
        } else if let Some(result) = is_math.then(|| self.math(method, arguments, span)).flatten() {
            result
        } else if let [key @ ast::Expr { kind: ExprKind::Literal(Value::Text(_)), .. }] = arguments
            && self.could_be_map(path)
        {
            self.mapped(path, key, span)
        } else {
            let error = unsupported(span, &format!("the call of the Java or enumeration method `{}`", method.text));
            self.report(error.help("a function that is registered or defined under that name would be called"))
        }
    }

    /// Whether `path` starts at an event and does not go on past a simple property.
    fn could_be_map(&mut self, path: &[Name]) -> bool {
        let known = self.problems.len();
        let fits = self.esper_path(path, path[0].span).ty.fits(Type::Map) && self.problems.len() == known;
        self.problems.truncate(known);
        let is_string_method =
            ["equals", "contains", "startsWith", "endsWith", "matches", "get", "containsKey", "equalsIgnoreCase"];
        fits && !is_string_method.contains(&path[path.len() - 1].text.as_str())
    }

    /// The methods of `java.lang.Math` that give just what a built-in function does.
    fn math(&mut self, method: &Name, arguments: &[ast::Expr], span: Span) -> Option<Expr> {
        const SAME: [&str; 10] = ["abs", "sqrt", "pow", "exp", "sin", "cos", "tan", "atan2", "log", "log10"];
        match method.text.as_str() {
            name if SAME.contains(&name) => Some(self.call(method, arguments, span)),
            "floor" | "ceil" => Some(self.call(method, arguments, span).cast(Type::Double)),
            "min" | "max" if arguments.len() == 2 => self.esper_call(method, arguments, span),
            _ => None,
        }
    }

    fn mapped(&mut self, path: &[Name], key: &ast::Expr, span: Span) -> Expr {
        let map = Operand::new(self.esper_path(path, span), span);
        Expr::builtin(
            "element_at",
            vec![self.require(map, Type::Map, "a key in parentheses"), self.bind(key)],
            Type::Any,
        )
    }

    fn esper_call(&mut self, name: &Name, arguments: &[ast::Expr], span: Span) -> Option<Expr> {
        let (lower, call) = (name.text.to_lowercase(), Operator::Call(name.clone()));
        let has_ever_form = |base: &&str| ["count", "first", "last", "min", "max", "fmin", "fmax"].contains(base);
        let base = lower.strip_suffix("ever").filter(has_ever_form).unwrap_or(&lower);
        let total = TOTALS.iter().find(|total| total.0 == base).map(|total| total.1);
        Some(match (lower.as_str(), arguments) {
            _ if self.is_user_call(&call) => return None,
            ("element_at", _) => return self.read_indexed_tag(arguments, span),
            ("exists", [property]) => self.bind(property).not_null(),
            ("prior" | "prev" | "prevtail" | "prevcount" | "prevwindow", [_] | [_, _]) => {
                self.lookback(&lower, arguments, span)
            }
            ("first" | "last" | "window", []) => {
                self.total(total?, &lower, &[ast::Expr::leaf(ExprKind::Star, span)], span)
            }
            _ if total.is_some() => self.total(total?, &lower, arguments, span),
            _ if UNSUPPORTED.contains(&lower.as_str()) || self.context.is_aggregate(&call) => {
                self.report(unsupported(name.span, &format!("the function `{}`", name.text)))
            }
            (_, [key]) if !self.is_function(&name.text) || self.is_property(&name.text) == Some(true) => {
                let is_text = matches!(key.kind, ExprKind::Literal(Value::Text(_)));
                self.is_property(&name.text)
                    .unwrap_or(is_text)
                    .then(|| self.mapped(std::slice::from_ref(name), key, span))?
            }
            _ => return None,
        })
    }

    /// A count that must be written as a number.
    pub fn constant_count(&mut self, syntax: &ast::Expr, most: u64) -> u64 {
        let count = self.bind(syntax).as_literal().and_then(Value::as_int).and_then(|count| u64::try_from(count).ok());
        count.filter(|&count| count <= most).unwrap_or_else(|| {
            self.report(Diagnostic::error(syntax.span, format!("expected a constant whole number from 0 to {most}")));
            1
        })
    }

    /// How many events back a function looks.
    fn reach(&mut self, syntax: &ast::Expr) -> u64 {
        let (count, most) = (self.constant_count(syntax, u32::MAX.into()), self.context.limit(Limit::Lookback) as u64);
        if count > most {
            let message = format!("this looks more than {most} events back");
            self.report(Diagnostic::past(Some(Limit::Lookback), syntax.span, message));
        }
        count.min(most)
    }

    /// An argument in which `*` or a stream's name stands for the event.
    fn event_or_value(&mut self, syntax: &ast::Expr) -> Operand {
        match (&syntax.kind, self.frame().events.first().cloned()) {
            (ExprKind::Star, Some(event)) => Operand::new(self.read_event(&event, &[], syntax.span), syntax.span),
            _ => self.operand(syntax),
        }
    }

    fn lookback(&mut self, name: &str, arguments: &[ast::Expr], span: Span) -> Expr {
        // `match_recognize` writes the count second.
        let is_row_pattern = self.names().previous.is_some() && name == "prev";
        let (value, count) = match arguments {
            [value, count] if is_row_pattern => (value, Some(count)),
            [count, value] => (value, Some(count)),
            _ => (&arguments[0], None),
        };
        let value = self.event_or_value(value).expr;
        let (ty, fixed) = (value.ty, |binder: &mut Self| count.map_or(1, |count| binder.reach(count)) as usize);
        if is_row_pattern {
            let count = fixed(self);
            let (tag, values) = self.names().previous.as_mut().expect("it was just seen");
            let (tag, column) = (*tag, intern(values, (count, value)));
            return self.computed_field("prev", tag, column, ty, span);
        }
        let Some(view) = self.first_event_of(&value).and_then(|event| event.view) else {
            return self.report(Diagnostic::error(
                span,
                format!("`{name}` needs a property of a stream in `from`, outside its filter"),
            ));
        };
        let mut index = |default: i64| count.map_or(Expr::literal(default), |count| self.number(count, name));
        let (lookback, ty) = match name {
            "prev" => (Lookback::Previous(index(1), value), ty),
            "prevtail" => (Lookback::Tail(index(0), value), ty),
            "prevcount" => (Lookback::Count, Type::Int),
            "prevwindow" => (Lookback::All(value), Type::List),
            _ => (Lookback::Prior(fixed(self), value), ty),
        };
        let spare_tag = self.new_tag();
        let view = &mut self.names().plan.views[view];
        if name != "prior" && view.window == crate::plan::reactor::Window::Unbounded {
            return self.report(
                Diagnostic::error(span, format!("`{name}` needs a data window")).help("`prior` works without one"),
            );
        }
        let (tag, lookbacks) = view.lookbacks.get_or_insert((spare_tag, Vec::new()));
        let (tag, column) = (*tag, intern(lookbacks, lookback));
        self.computed_field(name, tag, column, ty, span)
    }

    pub fn number(&mut self, syntax: &ast::Expr, user: &str) -> Expr {
        let operand = self.operand(syntax);
        self.require(operand, Type::Double, &format!("`{user}`"))
    }

    fn total(&mut self, mut function: TotalFunction, name: &str, arguments: &[ast::Expr], span: Span) -> Expr {
        use TotalFunction::*;
        let is_extreme = matches!(name, "min" | "max");
        if is_extreme && arguments.len() > 1 {
            let operands = self.operands(arguments);
            if arguments.len() > 2 || operands[1].expr.ty != Type::Boolean {
                return self.extreme(if function == Min { "least" } else { "greatest" }, operands);
            }
        }
        let ([argument] | [argument, _]) = arguments else {
            return self
                .report(Diagnostic::error(span, format!("`{name}` takes 1 or 2 arguments, not {}", arguments.len())));
        };
        let inside = match self.frame().aggregation {
            Aggregation::Totals(..) => Aggregation::Forbidden,
            Aggregation::OverTag(false) => Aggregation::OverTag(true),
            _ => return self.report(Diagnostic::error(span, format!("the aggregate `{name}` cannot be used here"))),
        };
        let outside = std::mem::replace(&mut self.frame().aggregation, inside);
        let (is_distinct, operand) = match &argument.kind {
            ExprKind::Apply(Operator::Esper(Esper::Distinct), inner) => (true, self.operand(&inner[0])),
            ExprKind::Star if function == Count => (false, Operand::new(Expr::literal(true), span)),
            _ => (false, self.event_or_value(argument)),
        };
        let is_numeric = matches!(function, Sum | Average | Stddev | Avedev | Median);
        let argument = self.require(operand, if is_numeric { Type::Double } else { Type::Any }, &format!("`{name}`"));
        let filter = match (&mut function, arguments.get(1)) {
            (First(skipped) | Last(skipped), Some(index)) if matches!(index.kind, ExprKind::Literal(Value::Int(_))) => {
                *skipped = self.reach(index) as usize;
                None
            }
            (_, filter) => filter.map(|filter| self.bind_condition(filter)),
        };
        let ty = match function {
            Count => Type::Int,
            Average | Stddev | Avedev | Median => Type::Double,
            Window => Type::List,
            Sum | Min | Max | First(_) | Last(_) => argument.ty,
        };
        let (event, total) =
            (self.first_event_of(&argument), Total { function, argument, filter, is_distinct, is_sliding: false, ty });
        self.frame().aggregation = outside;
        let computed = match (&mut self.frame().aggregation, event) {
            (Aggregation::Totals(totals, can_leave), _) => {
                Computed::Total(intern(totals, Total { is_sliding: *can_leave && !name.ends_with("ever"), ..total }))
            }
            (_, Some(event)) => Computed::OverTag(event.tag, total),
            (_, None) => {
                return self.report(Diagnostic::error(span, format!("`{name}` needs a property of a variable")));
            }
        };
        self.computed(computed, ty)
    }
}
