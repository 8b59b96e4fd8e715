//! Runs many filters of one template at once: an index gives each event its candidates, which are then tested together.

use epl_compiler::plan::{self, Constants};
use epl_compiler::{Type, Value};

use crate::data::key::{Dictionary, Keys};
use crate::data::{Batch, Cells, Column, Rows, gather};
use crate::eval::{Binding, Evaluator, first_failures};

/// The candidates that are tested together. It bounds the memory that those which fail can take.
const CANDIDATES: usize = 1 << 14;

/// Pairs of an event's row and a member, in order of row.
#[derive(Default)]
pub(super) struct Picks {
    pub rows: Vec<u32>,
    pub members: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Entry {
    member: u32,
    low: f64,
    /// The highest that the range of this entry, or of an earlier one of its key, reaches.
    reach: f64,
}

pub(super) struct Selector {
    keys: Dictionary,
    /// Those of the key in each slot start at `starts[slot]`, and are in order of their range.
    entries: Vec<Entry>,
    starts: Vec<u32>,
    constants: Batch,
}

pub(super) fn constant_columns(constants: &Constants) -> Vec<Column> {
    constants.iter().map(|(ty, values)| Column::from_values(*ty, values.iter().cloned())).collect()
}

impl Selector {
    pub fn new(plan: &plan::Selector) -> Self {
        let keyed = || (0..).zip(&plan.members).flat_map(|(at, member)| member.keys.iter().map(move |key| (at, key)));
        let part = |part: usize| Column::from_values(Type::Any, keyed().map(|(_, key)| key[part].clone()));
        let (columns, count): (Vec<Column>, _) = ((0..plan.key.len()).map(part).collect(), keyed().count());
        let (mut keys, mut slots) = (Dictionary::default(), Vec::new());
        keys.intern(&Keys::new(&columns.iter().collect::<Vec<_>>(), count), &Rows::Range(0..count), &mut slots);

        let range = |member: u32| plan.members[member as usize].range;
        let mut pairs: Vec<(u32, u32)> = slots.into_iter().zip(keyed().map(|(member, _)| member)).collect();
        pairs.sort_by(|a, b| {
            let (x, y) = (range(a.1), range(b.1));
            a.0.cmp(&b.0).then(x.0.total_cmp(&y.0)).then(x.1.total_cmp(&y.1))
        });
        pairs.dedup();
        let (mut entries, mut starts) = (Vec::new(), vec![0]);
        for of_one_key in pairs.chunk_by(|a, b| a.0 == b.0) {
            let mut reach = f64::NEG_INFINITY;
            for &(_, member) in of_one_key {
                reach = reach.max(range(member).1);
                entries.push(Entry { member, low: range(member).0, reach });
            }
            starts.push(entries.len() as u32);
        }
        Self {
            keys,
            entries,
            starts,
            constants: Batch { columns: constant_columns(&plan.constants), ..Batch::default() },
        }
    }

    /// Calls `pass` with the pairs that pass, some at a time, and `fail` with the row, member and cause of each error.
    pub fn run(
        &self,
        plan: &plan::Selector,
        events: &Batch,
        mut pass: impl FnMut(Picks),
        mut fail: impl FnMut(u32, u32, String),
    ) {
        let mut evaluator = Evaluator::of_batch(events, None);
        let key: Vec<_> = plan.key.iter().map(|part| evaluator.column(part)).collect();
        let key: Vec<&Column> = key.iter().map(AsRef::as_ref).collect();
        let slots = if key.is_empty() { vec![0; events.len()] } else { self.keys.find(&Keys::new(&key, events.len())) };
        let has_choice = self.entries.len() >= self.starts.len();
        let ranged = plan.range.as_ref().filter(|_| has_choice).map(|range| evaluator.column(range));
        let number = |row: usize| match ranged.as_ref()?.cells() {
            Cells::Double(cells) => Some(cells[row]),
            Cells::Int(cells) => Some(cells[row] as f64),
            _ => None,
        };
        let is_odd = |expected: Type, value: Value| {
            !value.is_null() && value.ty() != expected && !(value.ty().is_number() && expected.is_number())
        };

        let mut row = 0;
        while row < events.len() {
            let room = events.len() - row;
            let (mut rows, mut members) = (Vec::with_capacity(room), Vec::with_capacity(room));
            while row < events.len() && rows.len() < CANDIDATES {
                if let Some(&[start, end]) = self.starts.get(slots[row] as usize..).and_then(<[u32]>::first_chunk) {
                    let mut entries = &self.entries[start as usize..end as usize];
                    if let Some(number) = number(row) {
                        entries = &entries[..entries.partition_point(|entry| entry.low <= number)];
                        entries = &entries[entries.partition_point(|entry| entry.reach < number)..];
                    }
                    for entry in entries {
                        rows.push(row as u32);
                        members.push(entry.member);
                    }
                } else if plan.expected.is_some_and(|expected| is_odd(expected, key[0].get(row))) {
                    members.extend(0..plan.members.len() as u32);
                    rows.resize(members.len(), row as u32);
                }
                row += 1;
            }
            pass(self.test(plan, events, Picks { rows, members }, &mut fail));
        }
    }

    fn test(
        &self,
        plan: &plan::Selector,
        events: &Batch,
        mut picks: Picks,
        fail: &mut impl FnMut(u32, u32, String),
    ) -> Picks {
        for condition in &plan.filter {
            let Picks { rows, members } = &picks;
            let bindings = [(events, rows), (&self.constants, members)];
            let bindings = bindings.map(|(batch, rows)| Some(Binding { batch, rows: Some(rows) }));
            let mut evaluator = Evaluator::new(rows.len(), bindings.into(), &[], None);
            let passing = evaluator.select(condition);
            for (at, cause) in first_failures(evaluator.failures) {
                fail(rows[at as usize], members[at as usize], cause);
            }
            picks = Picks { rows: gather(rows, &passing), members: gather(members, &passing) };
        }
        picks
    }
}
