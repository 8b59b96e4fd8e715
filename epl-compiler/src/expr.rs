//! Typed expressions: names are resolved to indexes, and constants are folded.

use std::cmp::Ordering;

use compact_str::CompactString;
use serde::Serialize;

use crate::plan::{AliasId, AliasSet, Cron, EVERY_FIELD, Moment, StreamId};
use crate::scalar::{self, Arithmetic, Builtin, Comparison, Outcome, UserFunction};
use crate::time::{self, Micros};
use crate::value::{Type, Value};

/// An expression with its type.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Expr {
    /// What it computes.
    pub kind: ExprKind,
    /// The type of every value that it gives.
    pub ty: Type,
}

/// The forms of an expression. One that reads a single event or row calls it alias 0.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum ExprKind {
    /// A constant.
    Literal(Value),
    /// A column of the event that an alias is bound to.
    Field(AliasId, usize),
    /// An event's start or end, in milliseconds.
    Time(Moment),
    /// The aggregate that an earlier step put in this slot.
    Aggregate(usize),
    /// The value that an enclosing [`Function::Let`] put in this slot.
    Local(usize),
    /// An operator or a function.
    Call(Function, Vec<Expr>),
}

/// An operator or a function.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Function {
    /// Three-valued `AND` of any number of operands.
    And,
    /// Three-valued `OR` of any number of operands.
    Or,
    /// `NOT`.
    Not,
    /// A comparison.
    Compare(Comparison),
    /// `=` or `<>` between two values of unknown type, which are just unequal if their kinds differ.
    CompareLoosely(Comparison),
    /// An arithmetic operator. If neither operand is `ANY`, both have the result's type.
    Arithmetic(Arithmetic),
    /// `IS NULL`.
    IsNull,
    /// Whether the argument is among these constants, which are sorted.
    In(Vec<Value>),
    /// Conditions and results in pairs, then the result if none holds.
    Case,
    /// The first argument that is not null.
    Coalesce,
    /// A conversion.
    Cast(Type),
    /// A value as a condition.
    Truth,
    /// A map with these names. One called [`EVERY_FIELD`] stands for the entries of its value.
    Object(Vec<CompactString>),
    /// A built-in function.
    Builtin(&'static Builtin),
    /// A registered closure.
    User(UserFunction),
    /// `get_state(key)`.
    GetState,
    /// `set_state(key, value)`.
    SetState,
    /// Puts the first argument in a slot and gives the second, so that a stateful operand runs just once.
    Let(usize),
    /// This column of the row of this table that has the arguments as its key. No plan has one left in it.
    Lookup(StreamId, usize),
    /// How many microseconds an [`ExprKind::Time`] is past a multiple of this period.
    Phase(Micros),
    /// Whether a time is one of these.
    Cron(Box<Cron>),
}

impl Function {
    /// The result for one row, or `None` for a function that needs state or skips some of its arguments.
    pub fn apply(&self, arguments: &[Value]) -> Option<Outcome> {
        Some(match (self, arguments) {
            (Self::Not, [value]) => scalar::truth(value).map(|truth| truth.map(|truth| !truth).into()),
            (Self::Compare(comparison), [a, b]) => comparison.apply(a, b, false),
            (Self::CompareLoosely(comparison), [a, b]) => comparison.apply(a, b, true),
            (Self::Arithmetic(operator), [a, b]) => operator.apply(a, b),
            (Self::IsNull, [value]) => Ok(value.is_null().into()),
            (Self::In(sorted), [value]) => Comparison::Equal.apply(value, &sorted[0], false).map(|first| {
                let found = || sorted.binary_search_by(|item| item.order(value).unwrap_or(Ordering::Less)).is_ok();
                if first.is_null() { first } else { found().into() }
            }),
            (Self::Cast(to), [value]) => scalar::cast(value, *to),
            (Self::Truth, [value]) => scalar::truth(value).map(Value::from),
            (Self::Cron(cron), [Value::Int(millis)]) => Ok(cron.has(millis * time::MILLISECOND).into()),
            (Self::Object(names), _) => Ok(object(names, arguments)),
            (Self::Builtin(builtin), _) => builtin.call(arguments),
            (Self::User(function), _) if !function.is_stateful() => function.call(&mut Value::Null, arguments),
            _ => return None,
        })
    }

    fn writes_state(&self) -> bool {
        matches!(self, Self::SetState) || matches!(self, Self::User(function) if function.is_stateful())
    }
}

fn object(names: &[CompactString], values: &[Value]) -> Value {
    let mut entries = Vec::with_capacity(names.len());
    for (name, value) in names.iter().zip(values) {
        match value {
            Value::Map(all) if name == EVERY_FIELD => {
                entries.extend(all.iter().filter(|entry| !names.contains(&entry.0)).cloned());
            }
            _ if name == EVERY_FIELD => {}
            _ => entries.push((name.clone(), value.clone())),
        }
    }
    Value::Map(entries.into())
}

impl Expr {
    pub(crate) const NULL: Expr = Expr { kind: ExprKind::Literal(Value::Null), ty: Type::Null };

    pub(crate) fn literal(value: impl Into<Value>) -> Self {
        let value = value.into();
        Self { ty: value.ty(), kind: ExprKind::Literal(value) }
    }

    pub(crate) fn field(alias: AliasId, column: usize, ty: Type) -> Self {
        Self { kind: ExprKind::Field(alias, column), ty }
    }

    /// A call, or its result if that is a constant. A call that fails stays, to fail on the rows that reach it.
    pub(crate) fn call(function: Function, arguments: Vec<Expr>, ty: Type) -> Self {
        let constants: Option<Vec<Value>> = arguments.iter().map(|argument| argument.as_literal().cloned()).collect();
        let is_closure = matches!(function, Function::User(_));
        match constants.filter(|_| !is_closure).and_then(|constants| function.apply(&constants)) {
            Some(Ok(value)) => Self { kind: ExprKind::Literal(value), ty },
            _ => Self { kind: ExprKind::Call(function, arguments), ty },
        }
    }

    /// A call of the built-in function `name`, which must exist.
    pub(crate) fn builtin(name: &str, arguments: Vec<Expr>, ty: Type) -> Self {
        Self::call(Function::Builtin(Builtin::named(name).expect("a built-in function")), arguments, ty)
    }

    pub(crate) fn cast(self, to: Type) -> Self {
        if self.ty == to { self } else { Self::call(Function::Cast(to), vec![self], to) }
    }

    pub(crate) fn not_null(self) -> Self {
        Self::call(Function::Not, vec![Self::call(Function::IsNull, vec![self], Type::Boolean)], Type::Boolean)
    }

    pub(crate) fn compare(comparison: Comparison, left: Expr, right: Expr) -> Self {
        let loose = comparison.is_equality() && left.ty == Type::Any && right.ty == Type::Any;
        let function = if loose { Function::CompareLoosely(comparison) } else { Function::Compare(comparison) };
        Self::call(function, vec![left, right], Type::Boolean)
    }

    /// The constant that this is, if it is one.
    pub fn as_literal(&self) -> Option<&Value> {
        if let ExprKind::Literal(value) = &self.kind { Some(value) } else { None }
    }

    /// The column that this is, if it is nothing more.
    pub fn as_column(&self) -> Option<usize> {
        if let ExprKind::Field(_, column) = self.kind { Some(column) } else { None }
    }

    /// The operator and operands, if this is a comparison.
    pub(crate) fn as_comparison(&self) -> Option<(Comparison, &Expr, &Expr)> {
        match &self.kind {
            ExprKind::Call(Function::Compare(comparison) | Function::CompareLoosely(comparison), operands) => {
                Some((*comparison, &operands[0], &operands[1]))
            }
            _ => None,
        }
    }

    pub(crate) fn arguments(&self) -> &[Expr] {
        if let ExprKind::Call(_, arguments) = &self.kind { arguments } else { &[] }
    }

    pub(crate) fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.arguments().iter().any(|argument| argument.any(test))
    }

    pub(crate) fn visit(&self, visitor: &mut impl FnMut(&Expr)) {
        visitor(self);
        self.arguments().iter().for_each(|argument| argument.visit(visitor));
    }

    /// Changes every leaf.
    pub(crate) fn rewrite(&mut self, change: &mut impl FnMut(&mut Expr)) {
        match &mut self.kind {
            ExprKind::Call(_, arguments) => arguments.iter_mut().for_each(|argument| argument.rewrite(change)),
            _ => change(self),
        }
    }

    /// This expression over one event, with that event called alias 0.
    pub(crate) fn of_one_event(&self) -> Expr {
        let mut expr = self.clone();
        expr.rewrite(&mut |leaf| {
            if let ExprKind::Field(alias, _) | ExprKind::Time(Moment { alias, .. }) = &mut leaf.kind {
                *alias = 0;
            }
        });
        expr
    }

    /// The aliases whose events it reads directly, not through an aggregate.
    pub(crate) fn aliases(&self) -> AliasSet {
        let mut aliases = AliasSet::default();
        self.visit(&mut |expr| {
            if let ExprKind::Field(alias, _) | ExprKind::Time(Moment { alias, .. }) = expr.kind {
                aliases.insert(alias);
            }
        });
        aliases
    }

    /// The slots of the aggregates that it reads.
    pub(crate) fn aggregates(&self) -> Vec<usize> {
        let mut slots = Vec::new();
        self.visit(&mut |expr| {
            if let ExprKind::Aggregate(slot) = expr.kind {
                slots.push(slot);
            }
        });
        slots
    }

    /// Whether it reads or writes state, and so must run on one row at a time, in order.
    pub fn is_stateful(&self) -> bool {
        self.writes_state()
            || self.any(&mut |expr| matches!(expr.kind, ExprKind::Local(_) | ExprKind::Call(Function::GetState, _)))
    }

    pub(crate) fn writes_state(&self) -> bool {
        self.any(&mut |expr| matches!(&expr.kind, ExprKind::Call(function, _) if function.writes_state()))
    }

    /// Whether it can reject a row.
    pub fn can_fail(&self) -> bool {
        self.any(&mut |expr| {
            let ExprKind::Call(function, arguments) = &expr.kind else { return false };
            let dynamic = arguments.iter().any(|argument| argument.ty == Type::Any);
            match function {
                Function::Compare(_) | Function::In(_) | Function::Truth => dynamic,
                // Times are too small to overflow when subtracted.
                Function::Arithmetic(Arithmetic::Subtract)
                    if arguments.iter().all(|argument| matches!(argument.kind, ExprKind::Time(_))) =>
                {
                    false
                }
                Function::Arithmetic(operator) => dynamic || (expr.ty == Type::Int && !operator.divides()),
                Function::Cast(to) => !matches!(to, Type::Any | Type::Text) && arguments[0].ty != Type::Int,
                Function::Builtin(_) | Function::User(_) => true,
                _ => false,
            }
        })
    }

    /// Whether its value is the same whichever event `alias` is bound to. That of an aggregate may not be.
    pub fn ignores(&self, alias: usize) -> bool {
        !self.aliases().contains(alias) && self.aggregates().is_empty()
    }

    pub(crate) fn size(&self) -> usize {
        1 + self.arguments().iter().map(Expr::size).sum::<usize>()
    }

    pub(crate) fn height(&self) -> usize {
        1 + self.arguments().iter().map(Expr::height).max().unwrap_or(0)
    }
}
