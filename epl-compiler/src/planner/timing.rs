//! How far apart the events of a match can be: the closure of the pattern's order, `WITHIN`, and the
//! conditions on time differences. It gives each look-up its range, and each table its retention.

use crate::expr::{Expr, ExprKind, Function};
use crate::plan::{AliasId, Edge, Moment};
use crate::scalar::{Arithmetic, Comparison};
use crate::time::{LIMIT, MILLISECOND, Micros};
use crate::value::Value;

const UNBOUNDED: Micros = Micros::MAX;

/// For each two moments, the most by which the second can be later than the first.
#[derive(Clone)]
pub(super) struct Timing {
    size: usize,
    most: Vec<Micros>,
    /// Cleared when a constraint contradicts the others.
    pub is_possible: bool,
}

impl Timing {
    /// Aliases are numbered below `aliases`. The number `aliases` itself stands for the whole match.
    pub fn new(aliases: usize) -> Self {
        let size = 2 * (aliases + 1);
        let most = (0..size * size).map(|cell| if cell / size == cell % size { 0 } else { UNBOUNDED }).collect();
        Self { size, most, is_possible: true }
    }

    fn variable(moment: Moment) -> usize {
        2 * moment.alias + usize::from(moment.edge == Edge::End)
    }

    /// The most by which `to` can be later than `from`.
    pub fn most(&self, from: Moment, to: Moment) -> Option<Micros> {
        Some(self.most[Self::variable(from) * self.size + Self::variable(to)]).filter(|&most| most != UNBOUNDED)
    }

    /// Requires `to` to be at most `most` later than `from`.
    pub fn limit(&mut self, from: Moment, to: Moment, most: Micros) {
        if self.most(to, from).is_some_and(|back| back + most < 0) {
            self.is_possible = false;
        }
        if !self.is_possible || self.most(from, to).is_some_and(|known| known <= most) {
            return;
        }
        let (size, from, to) = (self.size, Self::variable(from), Self::variable(to));
        for u in 0..size {
            for v in 0..size {
                let (head, tail) = (self.most[u * size + from], self.most[to * size + v]);
                if head != UNBOUNDED && tail != UNBOUNDED {
                    self.most[u * size + v] = self.most[u * size + v].min(head + most + tail);
                }
            }
        }
    }

    pub fn add_event(&mut self, alias: AliasId, is_interval: bool) {
        self.limit(Moment::end(alias), Moment::start(alias), 0);
        if !is_interval {
            self.limit(Moment::start(alias), Moment::end(alias), 0);
        }
    }

    /// Requires `later` to start at least `step` after `earlier` ends.
    pub fn add_order(&mut self, earlier: AliasId, later: AliasId, step: Micros) {
        self.limit(Moment::start(later), Moment::end(earlier), -step);
    }

    /// Requires `inner` to lie within `outer`.
    pub fn add_containment(&mut self, outer: AliasId, inner: AliasId) {
        self.limit(Moment::start(inner), Moment::start(outer), 0);
        self.limit(Moment::end(outer), Moment::end(inner), 0);
    }

    /// Adds what a condition such as `b._end_time_ - a._end_time_ < 500` implies.
    ///
    /// Those fields are rounded down to milliseconds, so the bound is widened, and the condition is still tested.
    pub fn add_condition(&mut self, condition: &Expr) {
        if let ExprKind::Call(Function::And, parts) = &condition.kind {
            return parts.iter().for_each(|part| self.add_condition(part));
        }
        let Some((comparison, left, right)) = condition.as_comparison() else { return };
        let mut sum = Sum::default();
        if sum.add(left, true).and_then(|()| sum.add(right, false)).is_none() {
            return;
        }
        let ([plus], [minus]) = (&sum.plus[..], &sum.minus[..]) else { return };
        for (comparison, from, to, constant) in
            [(comparison, *minus, *plus, -sum.constant), (comparison.flipped(), *plus, *minus, sum.constant)]
        {
            let millis = match comparison {
                Comparison::Less => constant - 1,
                Comparison::LessOrEqual | Comparison::Equal => constant,
                _ => continue,
            };
            if millis.abs() <= i128::from(LIMIT / MILLISECOND) {
                self.limit(from, to, millis as Micros * MILLISECOND + (MILLISECOND - 1));
            }
        }
    }
}

/// A sum of times and whole numbers.
#[derive(Default)]
struct Sum {
    plus: Vec<Moment>,
    minus: Vec<Moment>,
    constant: i128,
}

impl Sum {
    fn add(&mut self, expr: &Expr, is_positive: bool) -> Option<()> {
        match &expr.kind {
            ExprKind::Time(moment) => if is_positive { &mut self.plus } else { &mut self.minus }.push(*moment),
            ExprKind::Literal(Value::Int(int)) => self.constant += i128::from(*int) * if is_positive { 1 } else { -1 },
            ExprKind::Call(Function::Arithmetic(operator @ (Arithmetic::Add | Arithmetic::Subtract)), operands) => {
                self.add(&operands[0], is_positive)?;
                self.add(&operands[1], is_positive == (*operator == Arithmetic::Add))?;
            }
            _ => return None,
        }
        Some(())
    }
}
