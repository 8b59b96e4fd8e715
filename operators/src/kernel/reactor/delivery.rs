//! Gives each row its place in event order, and sends it out of the node or back into it.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::rc::Rc;

use epl_compiler::expr::Expr;
use epl_compiler::plan::reactor::{Destination, Selector};
use epl_compiler::plan::{Node, Output};
use epl_compiler::{Limit, Plan, Value};

use super::alarms::Rank;
use super::given::Given;
use super::tuple::{Facts, Row, of_row};
use crate::data::{Batch, Column, OwnedPlace, Place};

/// What a reaction is to.
#[derive(Clone, Copy)]
pub(super) struct Cause<'a> {
    pub place: Place<'a>,
    /// The partition, if others react to the same cause.
    pub rank: Option<Rank>,
    /// How many events have come of the same outside event, if this one is the node's own.
    pub steps: Option<&'a Rc<Cell<u32>>>,
}

/// An event that the node has made for itself.
pub(super) struct Inner {
    pub place: OwnedPlace,
    pub input: usize,
    pub row: Row,
    pub steps: Rc<Cell<u32>>,
}

impl Ord for Inner {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.place.get(), self.input).cmp(&(other.place.get(), other.input))
    }
}

impl PartialOrd for Inner {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Inner {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Inner {}

#[derive(Default)]
pub(super) struct Delivery {
    /// The rows for each of the node's outputs.
    pub outputs: Vec<Batch>,
    pub inner: BinaryHeap<Reverse<Inner>>,
    pub rows: usize,
}

impl Delivery {
    /// `ordinal` counts the rows that the statement has given for this cause.
    pub fn send(
        &mut self,
        given: &mut Given,
        (cause, ordinal): (Cause<'_>, &mut u64),
        facts: &Facts<'_>,
        (plan, node): (&Plan, &Node),
    ) {
        given.drain(facts.plan.select.len(), |row, has_left| {
            let (time, root) = (cause.place.time, cause.place.root);
            let write_tail = |words: &mut Vec<u64>| {
                let start = words.len();
                words.push(cause.place.header_of_effect(facts.plan.query as u32));
                cause.place.write_tail(words);
                Place::cap_tail(words, start);
                cause.rank.into_iter().for_each(|rank| words.extend(rank));
                words.push(*ordinal);
            };
            let takes = |destination: &&Destination| {
                [Selector::Both, if has_left { Selector::Old } else { Selector::New }].contains(&destination.selector)
            };
            for Destination { columns, output, input, .. } in facts.plan.destinations.iter().filter(takes) {
                let fields = columns.as_ref().map_or(Some(row.into()), |columns| remake(row, columns, facts));
                let Some(fields) = fields else { continue };
                if let Some(output) = *output {
                    let batch = self.batch(output, plan, node);
                    batch.ends.push_with(time, root, write_tail);
                    batch.columns.iter_mut().zip(&*fields).for_each(|(column, value)| column.push_copy(value));
                    if let Some(removals) = batch.columns.get_mut(fields.len()) {
                        removals.push(has_left.then_some(true).into());
                    }
                    self.rows += 1;
                }
                let Some(input) = *input else { continue };
                let (steps, most) =
                    (cause.steps.cloned().unwrap_or_default(), plan.limits.get(Limit::CycleSteps) as u32);
                if steps.replace(steps.get().saturating_add(1)) == most {
                    let advice = Limit::CycleSteps.advice();
                    facts.settle(Err(format!(
                        "statements feed each other more than {most} times for one event; {advice}"
                    )));
                }
                let row = remake(&fields, &plan.feeds[node.feeds[input]].columns, facts);
                if let Some(row) = row.filter(|_| steps.get() <= most) {
                    let place = OwnedPlace::with_tail(time, root, write_tail);
                    self.inner.push(Reverse(Inner { place, input, row: row.into(), steps }));
                }
            }
            *ordinal += 1;
        });
    }

    #[inline]
    fn batch(&mut self, output: usize, plan: &Plan, node: &Node) -> &mut Batch {
        if self.outputs.is_empty() {
            self.outputs.resize_with(node.outputs.len(), Batch::default);
        }
        let batch = &mut self.outputs[output];
        if batch.is_empty() {
            let fields = match &node.outputs[output] {
                Output::Print(query) => &plan.queries[*query].columns,
                Output::Insert(insert) => &plan.streams[insert.stream].fields,
            };
            batch.columns = fields.iter().map(|field| Column::with_capacity(field.ty, 0)).collect();
        }
        batch
    }
}

/// The row that `columns` make of `row`, unless one fails.
fn remake<'r>(row: &'r [Value], columns: &[Expr], facts: &Facts<'_>) -> Option<Cow<'r, [Value]>> {
    if columns.len() == row.len() && columns.iter().enumerate().all(|(at, column)| column.as_column() == Some(at)) {
        return Some(row.into());
    }
    facts.soundly(|| columns.iter().map(|column| of_row(column, row, facts)).collect())
}
