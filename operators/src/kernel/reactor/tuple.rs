//! What flows through a statement, and the evaluation of expressions over it.

use std::cell::RefCell;
use std::rc::Rc;

use epl_compiler::Value;
use epl_compiler::expr::{Expr, ExprKind, Function};
use epl_compiler::plan::reactor::{Computed, Statement, Tag, Total};
use epl_compiler::time::{Micros, to_millis};
use smallvec::SmallVec;

use super::event::Event;
use super::few::Few;
use super::subselect::SubselectState;
use crate::aggregate::sliding::Sliding;
use crate::data::key;

/// The columns of one event, as its feed has them.
pub(super) type Row = Rc<[Value]>;
/// Events, each under its tag, in the order in which they were matched.
pub(super) type Tuple = Few<(Tag, Row), 1>;
/// Some values, as bytes that are equal exactly if the values are.
pub(super) type Key = SmallVec<[u8; 16]>;

/// The row whose values `value` makes of `sources`. They are written where they will stay, since a value that is moved
/// just after it was made stalls the processor.
#[inline(always)]
pub(super) fn row_of<S>(sources: &[S], mut value: impl FnMut(&S) -> Value) -> Row {
    let mut row: Row = sources.iter().map(|_| Value::Null).collect();
    for (place, source) in Rc::get_mut(&mut row).expect("it is new").iter_mut().zip(sources) {
        *place = value(source);
    }
    row
}

/// A tuple that has entered a window.
#[derive(Clone)]
pub(super) struct Item {
    /// Tells it from equal tuples, and rises with arrival. A join's pair has one number from each side.
    pub id: (u64, u64),
    pub tuple: Tuple,
}

/// The tuples that enter and leave at once.
#[derive(Default)]
pub(super) struct Delta {
    pub entered: Few<Item, 1>,
    pub left: Few<Item, 1>,
}

impl Delta {
    pub fn is_empty(&self) -> bool {
        self.entered.is_empty() && self.left.is_empty()
    }
}

/// What all the expressions of one statement can read during one reaction.
#[derive(Clone, Copy)]
pub(super) struct Facts<'a> {
    pub plan: &'a Statement,
    pub now: Micros,
    /// The event that it is reacting to.
    pub event: Option<&'a Event<'a>>,
    pub key: &'a [Value],
    /// The parts of the key as columns of the event, if they are sure to be the same there. Unlike `key`, the event
    /// is in the cache.
    pub event_key: &'a [Expr],
    pub registers: &'a [Value],
    pub subselects: &'a [SubselectState],
    /// An expression that fails gives null, and leaves its cause here.
    pub failures: &'a RefCell<Vec<String>>,
}

impl<'a> Facts<'a> {
    pub fn of(&'a self, tuple: &'a [(Tag, Row)]) -> Env<'a> {
        Env { facts: self, tuple, outer: None, totals: &[] }
    }

    pub fn settle(&self, outcome: Result<Value, String>) -> Value {
        outcome.unwrap_or_else(|cause| {
            self.failures.borrow_mut().push(cause);
            Value::Null
        })
    }

    /// The result of `action`, unless an expression failed in it.
    #[inline(always)]
    pub fn soundly<T>(&self, action: impl FnOnce() -> T) -> Option<T> {
        let known = self.failures.borrow().len();
        Some(action()).filter(|_| self.failures.borrow().len() == known)
    }
}

/// Where an expression is evaluated: over a tuple, perhaps inside another.
#[derive(Clone, Copy)]
pub(super) struct Env<'a> {
    pub facts: &'a Facts<'a>,
    pub tuple: &'a [(Tag, Row)],
    pub outer: Option<&'a Env<'a>>,
    pub totals: &'a [Value],
}

impl<'a> Env<'a> {
    /// The same, with `tuple` seen first.
    pub fn with(&'a self, tuple: &'a [(Tag, Row)]) -> Env<'a> {
        Env { tuple, outer: Some(self), ..*self }
    }

    fn rows(&self, tag: Tag) -> impl DoubleEndedIterator<Item = &'a (Tag, Row)> + use<'a> {
        self.tuple.iter().filter(move |entry| entry.0 == tag)
    }

    #[inline(always)]
    fn row(&self, tag: Tag, nth: Option<usize>) -> Option<&Row> {
        let mut env = self;
        loop {
            match nth.map_or_else(|| env.rows(tag).next_back(), |nth| env.rows(tag).nth(nth)) {
                Some(entry) => return Some(&entry.1),
                None => env = env.outer?,
            }
        }
    }

    /// The value of a literal or a property, where it lies.
    #[inline(always)]
    fn stored<'e>(&'e self, expr: &'e Expr) -> Option<&'e Value> {
        match &expr.kind {
            ExprKind::Literal(value) => Some(value),
            ExprKind::Field(alias, column) => {
                let alias = &self.facts.plan.aliases[*alias];
                Some(self.row(alias.tag, alias.nth).map_or(&Value::Null, |row| &row[*column]))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn value(&self, expr: &Expr) -> Value {
        self.stored(expr).map_or_else(|| self.compute(expr), Value::clone)
    }

    fn compute(&self, expr: &Expr) -> Value {
        match &expr.kind {
            ExprKind::Aggregate(slot) => self.computed(&self.facts.plan.computed[*slot]),
            ExprKind::Call(function, arguments) => {
                if let (Function::Compare(comparison), [a, b]) = (function, &arguments[..]) {
                    match (self.stored(a), self.stored(b)) {
                        (Some(Value::Double(a)), Some(Value::Double(b))) => return comparison.holds(a, b).into(),
                        (Some(Value::Int(a)), Some(Value::Int(b))) => return comparison.holds(a, b).into(),
                        (Some(Value::Text(a)), Some(Value::Text(b))) => return comparison.holds(a, b).into(),
                        _ => {}
                    }
                }
                self.facts.settle(call(function, arguments, &|argument| self.value(argument)))
            }
            _ => unreachable!("a reactor reads times as columns, and has no state"),
        }
    }

    fn computed(&self, computed: &Computed) -> Value {
        match computed {
            Computed::Total(index) => self.totals[*index].clone(),
            Computed::Now => Value::Int(to_millis(self.facts.now)),
            Computed::Key(part) => match self.facts.event.zip(self.facts.event_key.get(*part)) {
                Some((event, column)) => event.get(column),
                None => self.facts.key[*part].clone(),
            },
            Computed::Current(_, column) => self.facts.event.map_or(Value::Null, |event| event.get(column)),
            Computed::Register(index) => self.facts.registers[*index].clone(),
            Computed::Subselect(index) => {
                self.facts.subselects[*index].evaluate(&self.facts.plan.subselects[*index], self)
            }
            Computed::OverTag(tag, total) => {
                let mut state = Sliding::new(total);
                let holders = std::iter::successors(Some(self), |env| env.outer);
                for (at, entry) in holders.flat_map(|env| env.rows(*tag)).enumerate() {
                    self.with(std::slice::from_ref(entry)).update(total, &mut state, (at as u64, 0), true);
                }
                self.facts.settle(state.value(total))
            }
        }
    }

    /// Whether a condition is true. No condition is.
    #[inline(always)]
    pub fn holds(&self, condition: &Option<Expr>) -> bool {
        condition.as_ref().is_none_or(|condition| self.is_true(condition))
    }

    fn is_true(&self, condition: &Expr) -> bool {
        self.facts.soundly(|| matches!(self.value(condition), Value::Boolean(true))) == Some(true)
    }

    pub fn values(&self, exprs: &[Expr]) -> Row {
        row_of(exprs, |expr| self.value(expr))
    }

    /// The key that `parts` make, and whether one of them is null.
    #[inline]
    pub fn key<'e>(&self, parts: impl IntoIterator<Item = &'e Expr>) -> (Key, bool) {
        let (mut bytes, mut has_null) = (Key::new(), false);
        for value in parts.into_iter().map(|part| self.value(part)) {
            has_null |= value.is_null();
            key::encode_part(&value, &mut bytes);
        }
        (bytes, has_null)
    }

    /// Puts this tuple into a total, or takes it out.
    pub fn update(&self, total: &Total, state: &mut Sliding, id: (u64, u64), enters: bool) {
        if (enters || total.is_sliding) && self.holds(&total.filter) {
            state.update(total, self.value(&total.argument), id, enters);
        }
    }
}

/// Applies a function, evaluating only the arguments that it needs.
#[inline]
fn call(function: &Function, arguments: &[Expr], value: &dyn Fn(&Expr) -> Value) -> Result<Value, String> {
    match (function, arguments) {
        (Function::And | Function::Or, _) => {
            let (decisive, mut is_known) = (Value::Boolean(*function == Function::Or), true);
            for operand in arguments.iter().map(value) {
                if operand == decisive {
                    return Ok(decisive);
                }
                is_known &= !operand.is_null();
            }
            Ok(is_known.then_some(*function == Function::And).into())
        }
        (Function::Case, _) => {
            let mut arms = arguments.chunks(2);
            Ok(arms
                .find(|arm| arm.len() == 1 || value(&arm[0]) == Value::Boolean(true))
                .map_or(Value::Null, |arm| value(&arm[arm.len() - 1])))
        }
        (Function::Coalesce, _) => Ok(arguments.iter().map(value).find(|value| !value.is_null()).unwrap_or_default()),
        (_, [a, b]) => function.apply(&[value(a), value(b)]).expect("a reactor has no state"),
        _ => function.apply(&arguments.iter().map(value).collect::<Few<Value, 4>>()).expect("a reactor has no state"),
    }
}

/// Evaluates an expression over one row by itself, as a feed's column or an insert's is.
pub(super) fn of_row(expr: &Expr, row: &[Value], facts: &Facts<'_>) -> Value {
    match &expr.kind {
        ExprKind::Literal(value) => value.clone(),
        ExprKind::Field(_, column) => row[*column].clone(),
        ExprKind::Time(_) => Value::Int(to_millis(facts.now)),
        ExprKind::Call(function, arguments) => {
            facts.settle(call(function, arguments, &|argument| of_row(argument, row, facts)))
        }
        ExprKind::Aggregate(_) | ExprKind::Local(_) => unreachable!("it reads nothing but its row"),
    }
}
