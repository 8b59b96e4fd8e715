//! Aggregates from which values can be taken out again, as Esper's windows need. Sums are exact here too, so a
//! value that has left leaves no trace.

mod saved;

use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use epl_compiler::Value;
use epl_compiler::plan::reactor::{Total, TotalFunction};
use epl_compiler::scalar::Outcome;

pub(crate) use self::saved::SavedTotal;
use super::exact::ExactSum;

/// Orders any two values: null first, then by kind, then by value.
pub(crate) fn total_order(a: &Value, b: &Value) -> Ordering {
    let is_nan = |value: &Value| value.as_double().is_some_and(f64::is_nan);
    let kind = |value: &Value| {
        (if value.ty().is_number() { epl_compiler::Type::Int } else { value.ty() } as u8, is_nan(value))
    };
    a.order(b).unwrap_or_else(|| kind(a).cmp(&kind(b)).then_with(|| a.to_text().cmp(&b.to_text())))
}

#[derive(Clone)]
struct Ordered(Value);

impl Ord for Ordered {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let of_doubles =
            if let (Value::Double(a), Value::Double(b)) = (&self.0, &other.0) { a.partial_cmp(b) } else { None };
        of_doubles.unwrap_or_else(|| total_order(&self.0, &other.0))
    }
}

impl PartialOrd for Ordered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ordered {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ordered {}

#[derive(Default)]
struct Multiset {
    counts: BTreeMap<Ordered, u64>,
    len: u64,
}

impl Multiset {
    /// Puts a value in or takes it out. Returns how many of it there are then, or `None` if it was not there.
    fn change(&mut self, value: &Value, enters: bool) -> Option<u64> {
        let mut entry = match self.counts.entry(Ordered(value.clone())) {
            Entry::Occupied(entry) => entry,
            vacant if enters => vacant.insert_entry(0),
            _ => return None,
        };
        let count = entry.get_mut();
        (*count, self.len) = if enters { (*count + 1, self.len + 1) } else { (*count - 1, self.len - 1) };
        Some(if *count == 0 { entry.remove() } else { *count })
    }

    fn extreme(&self, greatest: bool) -> Option<&Value> {
        if greatest { self.counts.last_key_value() } else { self.counts.first_key_value() }.map(|entry| &entry.0.0)
    }
}

#[derive(Default)]
struct Sums {
    count: i64,
    ints: i128,
    doubles: i64,
    sum: ExactSum,
    /// The values that are not finite numbers. They are counted apart, so that they too leave no trace.
    others: i64,
}

enum Kept {
    Count(i64),
    Sums(Sums, Option<Box<ExactSum>>),
    /// The least or the greatest, where nothing leaves.
    Best(Value),
    Values(Multiset),
    /// The lower half and the upper half. The lower has the odd one.
    Halves(Box<[Multiset; 2]>),
    /// In order of arrival, each with its tuple's id.
    List(VecDeque<((u64, u64), Value)>),
}

pub(crate) struct Sliding {
    kept: Kept,
    /// Under `distinct`, how often each value is there.
    distinct: Option<Box<Multiset>>,
}

impl Sliding {
    /// Whether as many values have left as have entered.
    pub fn is_empty(&self) -> bool {
        match &self.kept {
            Kept::Count(count) => *count == 0,
            Kept::Sums(sums, _) => sums.count == 0,
            Kept::Best(best) => best.is_null(),
            Kept::Values(values) => values.len == 0,
            Kept::Halves(halves) => halves[0].len == 0,
            Kept::List(list) => list.is_empty(),
        }
    }

    pub fn new(total: &Total) -> Self {
        use TotalFunction::*;
        let kept = match total.function {
            Count => Kept::Count(0),
            Sum | Average | Stddev => Kept::Sums(Sums::default(), (total.function == Stddev).then(Box::default)),
            Min | Max if !total.is_sliding => Kept::Best(Value::Null),
            Min | Max | Avedev => Kept::Values(Multiset::default()),
            Median => Kept::Halves(Box::default()),
            First(_) | Last(_) | Window => Kept::List(VecDeque::new()),
        };
        Self { kept, distinct: total.is_distinct.then(Box::default) }
    }

    pub fn update(&mut self, total: &Total, value: Value, id: (u64, u64), enters: bool) {
        let is_skipped = value.is_null() && !matches!(self.kept, Kept::List(_));
        if is_skipped
            || self.distinct.as_mut().is_some_and(|seen| seen.change(&value, enters) != Some(u64::from(enters)))
        {
            return;
        }
        let sign = if enters { 1 } else { -1 };
        match &mut self.kept {
            Kept::Count(count) => *count += sign,
            Kept::Sums(sums, squares) => {
                sums.count += sign;
                match (&value, value.as_double().filter(|double| double.is_finite())) {
                    (_, None) => sums.others += sign,
                    (Value::Int(int), _) if squares.is_none() => sums.ints += i128::from(*int) * i128::from(sign),
                    (_, Some(double)) => {
                        sums.doubles += sign;
                        sums.sum.add(double * sign as f64);
                        squares.iter_mut().for_each(|squares| squares.add_product(double, double * sign as f64));
                    }
                }
            }
            Kept::Best(best) => {
                let wanted = if total.function == TotalFunction::Max { Ordering::Greater } else { Ordering::Less };
                if best.is_null() || total_order(&value, best) == wanted {
                    *best = value;
                }
            }
            Kept::Values(values) => _ = values.change(&value, enters),
            Kept::Halves(halves) => {
                let half =
                    usize::from(halves[0].extreme(true).is_some_and(|middle| total_order(&value, middle).is_gt()));
                halves[half].change(&value, enters);
                let larger = usize::from(halves[1].len > halves[0].len);
                if let Some(moved) = halves[larger]
                    .extreme(larger == 0)
                    .filter(|_| larger == 1 || halves[0].len > halves[1].len + 1)
                    .cloned()
                {
                    halves[larger].change(&moved, false);
                    halves[1 - larger].change(&moved, true);
                }
            }
            Kept::List(list) if !enters => {
                _ = list.iter().position(|entry| entry.0 == id).and_then(|at| list.remove(at))
            }
            Kept::List(list) => {
                list.push_back((id, value));
                match total.function {
                    TotalFunction::First(skipped) if !total.is_sliding => list.truncate(skipped + 1),
                    TotalFunction::Last(skipped) if !total.is_sliding && list.len() > skipped + 1 => {
                        _ = list.pop_front()
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn value(&self, total: &Total) -> Outcome {
        let number = |value: &Value| value.as_double().ok_or_else(|| format!("{} is not a number", value.quoted()));
        Ok(match (&self.kept, total.function) {
            (Kept::Count(count), _) => Value::Int(*count),
            (Kept::Sums(sums, squares), function) => sums.value(function, squares.as_deref())?,
            (Kept::Best(best), _) => best.clone(),
            (Kept::Values(values), TotalFunction::Avedev) if values.len > 0 => {
                let numbers = values.counts.iter().map(|(value, &count)| Ok((number(&value.0)?, count as f64)));
                let numbers = numbers.collect::<Result<Vec<_>, String>>()?;
                let mean = |of: &dyn Fn(f64) -> f64| {
                    numbers.iter().map(|&(number, count)| of(number) * count).sum::<f64>() / values.len as f64
                };
                let centre = mean(&|number| number);
                mean(&|number| (number - centre).abs()).into()
            }
            (Kept::Values(values), function) => {
                values.extreme(function == TotalFunction::Max).cloned().unwrap_or_default()
            }
            (Kept::Halves(halves), _) => {
                let upper = halves[1].extreme(false).filter(|_| halves[0].len == halves[1].len);
                let middle = halves[0]
                    .extreme(true)
                    .map(|lower| Ok::<_, String>(number(lower)?.midpoint(number(upper.unwrap_or(lower))?)));
                middle.transpose()?.into()
            }
            (Kept::List(list), TotalFunction::First(skipped)) => {
                list.get(skipped).map(|entry| entry.1.clone()).unwrap_or_default()
            }
            (Kept::List(list), TotalFunction::Last(skipped)) => {
                list.iter().nth_back(skipped).map(|entry| entry.1.clone()).unwrap_or_default()
            }
            (Kept::List(list), _) if list.is_empty() => Value::Null,
            (Kept::List(list), _) => Value::List(list.iter().map(|entry| entry.1.clone()).collect()),
        })
    }
}

impl Sums {
    fn value(&self, function: TotalFunction, squares: Option<&ExactSum>) -> Outcome {
        if self.others > 0 {
            return Err("a total has a value that is not a finite number".into());
        } else if self.count <= i64::from(squares.is_some()) {
            return Ok(Value::Null);
        } else if function == TotalFunction::Sum && self.doubles == 0 {
            return i64::try_from(self.ints)
                .map(Value::Int)
                .map_err(|_| format!("the sum {} overflows a 64-bit integer", self.ints));
        }
        let mut sum = self.sum.clone();
        sum.add_int(self.ints);
        Ok(Value::Double(match squares {
            Some(squares) => sum.deviation(squares, self.count as f64),
            None if function == TotalFunction::Sum => sum.value(),
            None => sum.value() / self.count as f64,
        }))
    }
}
