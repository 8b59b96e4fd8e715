//! The shapes of the operators that speak of time or of runs, as `composite` has lowered them.
//!
//! The start of `a & b` is that of whichever starts first. Each candidate gets a branch of its own, so that every
//! demand is a distance between the times of two aliases, which look-ups then enforce at no cost.

use super::branches::{Gap, GapKind, Shape};
use crate::plan::{AliasId, AliasSet, Edge, Moment};
use crate::syntax::ast::Composite;
use crate::time::Micros;

/// Splits `shape` by which of `candidates` has the least start or the greatest end. Of equals, the first wins.
fn pin(shape: Shape, candidates: AliasSet, edge: Edge) -> impl Iterator<Item = (Shape, Moment)> {
    candidates.iter().map(move |alias| {
        let (mut shape, chosen) = (shape.clone(), Moment { alias, edge });
        for other in candidates.iter().filter(|&other| other != alias) {
            let (most, other) = (-Micros::from(other < alias), Moment { alias: other, edge });
            shape.limits.push(if edge == Edge::Start { (other, chosen, most) } else { (chosen, other, most) });
        }
        (shape, chosen)
    })
}

/// The times that `operator` relates: for each, its candidates and which of their times it is.
pub(super) fn related_times(operator: &Composite, operands: &[&Shape]) -> Vec<(AliasSet, Edge)> {
    let (start, end) = (|shape: &Shape| (shape.firsts(), Edge::Start), |shape: &Shape| (shape.lasts(), Edge::End));
    match operator {
        Composite::Sim(_) | Composite::Dur => operands.iter().flat_map(|shape| [start(shape), end(shape)]).collect(),
        Composite::Tcs(..) => vec![end(operands[0]), start(operands[1])],
        Composite::Rel(_) | Composite::Per(_) => vec![end(operands[0])],
        _ => Vec::new(),
    }
}

/// The branches of `operator`, given the `whole` of its `operands`, with the order that they have among them.
pub(super) fn relate(operator: &Composite, whole: Shape, operands: &[&Shape]) -> Vec<Shape> {
    let mut pinned = vec![(whole, Vec::new())];
    for (candidates, edge) in related_times(operator, operands) {
        let split = |(shape, times): (Shape, Vec<Moment>)| {
            pin(shape, candidates, edge).map(move |(shape, time)| (shape, [&times[..], &[time]].concat()))
        };
        pinned = pinned.into_iter().flat_map(split).collect();
    }
    let relate = |(mut shape, times): (Shape, Vec<Moment>)| {
        let mut between = |from: Moment, to: Moment, least: Micros, most: Option<Micros>| {
            shape.limits.push((to, from, -least));
            shape.limits.extend(most.map(|most| (from, to, most)));
        };
        let moment = Moment::end(operands[operands.len() - 1].plain[0]);
        match *operator {
            Composite::Sim(tolerance) => {
                for (at, &time) in times.iter().enumerate() {
                    let earlier = times[..at].iter().filter(|other| other.edge == time.edge);
                    earlier.for_each(|&other| between(other, time, -tolerance, Some(tolerance)));
                }
            }
            Composite::Dur => {
                between(times[2], times[0], 0, None);
                between(times[1], times[3], 0, None);
            }
            Composite::Tcs(least, most) => between(times[0], times[1], least, Some(most)),
            Composite::Rel(delay) => {
                between(times[0], moment, delay, Some(delay));
                shape.delays = shape.delays.saturating_add(delay);
                shape.leave_only(moment.alias, operands[0], times[0].alias);
            }
            Composite::Per(period) => {
                between(times[0], moment, period, None);
                shape.periods.push((times[0].alias, moment.alias, period));
                shape.leave_only(moment.alias, operands[0], times[0].alias);
            }
            _ => {}
        }
        shape
    };
    pinned.into_iter().map(relate).collect()
}

impl Shape {
    /// Puts `operand`, which `last` ends, behind `moment`, which alone then says when this pattern starts and ends.
    fn leave_only(&mut self, moment: AliasId, operand: &Shape, last: AliasId) {
        self.causes.push((last, moment));
        self.behind.push(operand.extent);
        self.borrowed = self.borrowed.union(operand.aliases().only().into_iter().collect());
        [self.firsts, self.lasts, self.extent] = [AliasSet::of(moment); 3];
    }
}

/// A `Cou`, from the `whole` of its list and of the aliases of the list's ends.
pub(super) fn run(mut whole: Shape, intervals: AliasSet) -> Shape {
    let (first, last) = (whole.plain[0], whole.plain[whole.plain.len() - 1]);
    let (after, before) = (AliasSet::of(first), AliasSet::of(last));
    whole.gaps[0] = Gap { after, before, kind: GapKind::Run, ..whole.gaps[0] };
    whole.limits.push((Moment::end(last), Moment::end(first), 0));
    // Events are in order of their ends, so a later interval may start earlier.
    (whole.firsts, whole.lasts) = (after.union(before.intersection(intervals)), before);
    whole
}
