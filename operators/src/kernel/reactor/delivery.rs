//! Gives each row its place in event order, and sends it out of the node or back into it.

use std::cell::Cell;
use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::rc::Rc;

use epl_compiler::plan::reactor::{Destination, Selector};
use epl_compiler::plan::{Node, Output};
use epl_compiler::{Plan, Value};

use super::alarms::Rank;
use super::statement::Given;
use super::tuple::{Facts, Row, of_row};
use crate::data::{Batch, Column, OwnedPlace, Place, Places};

/// The most events that the statements of one node may make for each other out of one event or timer.
pub(super) const MOST_STEPS: u32 = 100_000;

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
        for (row, has_left) in given.drain(..) {
            let push_place = |places: &mut Places| {
                places.push_with(cause.place.time, cause.place.root, |words| {
                    let start = words.len();
                    words.push(cause.place.header_of_effect(facts.plan.query as u32));
                    words.extend_from_slice(cause.place.tail);
                    Place::cap_tail(words, start);
                    words.extend(cause.rank.into_iter().flatten().chain([*ordinal]));
                });
            };
            let takes = |destination: &&Destination| {
                [Selector::Both, if has_left { Selector::Old } else { Selector::New }].contains(&destination.selector)
            };
            for Destination { columns, output, input, .. } in facts.plan.destinations.iter().filter(takes) {
                let fields = |columns: &Vec<_>| {
                    facts.soundly(|| columns.iter().map(|column| of_row(column, &row, facts)).collect())
                };
                let Some(fields): Option<Row> = columns.as_ref().map_or(Some(row.clone()), fields) else { continue };
                if let Some(output) = *output {
                    let batch = self.batch(output, plan, node);
                    push_place(&mut batch.ends);
                    let values = fields.iter().cloned().chain([has_left.then_some(true).into()]);
                    batch.columns.iter_mut().zip(values).for_each(|(column, value): (_, Value)| column.push(value));
                    self.rows += 1;
                }
                let Some(input) = *input else { continue };
                let steps = cause.steps.cloned().unwrap_or_default();
                if steps.replace(steps.get().saturating_add(1)) == MOST_STEPS {
                    facts.settle(Err(format!("statements feed each other more than {MOST_STEPS} times for one event")));
                }
                let columns = plan.feeds[node.feeds[input]].columns.iter().map(|column| of_row(column, &fields, facts));
                if let Some(row) = facts.soundly(|| columns.collect()).filter(|_| steps.get() <= MOST_STEPS) {
                    let mut place = Places::default();
                    push_place(&mut place);
                    self.inner.push(Reverse(Inner { place: OwnedPlace::new(place.get(0)), input, row, steps }));
                }
            }
            *ordinal += 1;
        }
    }

    fn batch(&mut self, output: usize, plan: &Plan, node: &Node) -> &mut Batch {
        self.outputs.resize_with(node.outputs.len(), Batch::default);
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
