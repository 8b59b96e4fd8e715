//! Runs many filters of one template at once: an index gives each event its candidates, which are then tested together.

use std::ops::Range;

use epl_compiler::Type;
use epl_compiler::plan::{self, Constants, FeedId};

use crate::data::key::{Dictionary, Keys, NO_SLOT};
use crate::data::{Batch, Cells, Column, gather, positions};
use crate::eval::{Binding, Evaluator, first_failures};

/// The candidates that are tested together. It bounds the memory that those which fail can take.
const CANDIDATES: usize = 1 << 14;

/// In place of a slot: the key is of the wrong type, which every member must get the chance to report.
const ODD: u32 = NO_SLOT - 1;

/// Pairs of an event's row and a member, in order of row.
struct Picks {
    rows: Vec<u32>,
    members: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Entry {
    member: u32,
    low: f64,
    /// The highest that the range of this entry, or of an earlier one of its key, reaches.
    reach: f64,
}

/// The selectors of one stream. Those with one key share its dictionary, so that an event is looked up once.
pub(super) struct Selectors {
    /// Each dictionary, with the first selector that uses it.
    dictionaries: Vec<(usize, Dictionary)>,
    selectors: Vec<Selector>,
}

impl Selectors {
    pub fn new(plans: &[plan::Selector]) -> Self {
        let mut dictionaries: Vec<(usize, Dictionary)> = Vec::new();
        let selector = |(at, plan): (usize, &plan::Selector)| {
            let is_alike = |other: &plan::Selector| other.key == plan.key && other.expected == plan.expected;
            let shared = dictionaries.iter().position(|known| is_alike(&plans[known.0])).unwrap_or(dictionaries.len());
            dictionaries.resize_with(dictionaries.len().max(shared + 1), || (at, Dictionary::default()));
            Selector::new(plan, shared, &mut dictionaries[shared].1)
        };
        Self { selectors: plans.iter().enumerate().map(selector).collect(), dictionaries }
    }

    /// Calls `pass` with the rows that pass and their variants, some of one feed at a time, and `fail` with the row,
    /// member and cause of each error. It leaves out the selectors whose feeds are not served.
    pub fn run(
        &self,
        plans: &[plan::Selector],
        events: &Batch,
        is_served: impl Fn(FeedId) -> bool,
        mut pass: impl FnMut(FeedId, &[u32], &[u32]),
        mut fail: impl FnMut(u32, &plan::Member, String),
    ) {
        let look_up = |(first, dictionary): &(usize, Dictionary)| {
            let mut evaluator = Evaluator::of_batch(events, None);
            let key: Vec<_> = plans[*first].key.iter().map(|part| evaluator.column(part)).collect();
            let key: Vec<&Column> = key.iter().map(AsRef::as_ref).collect();
            let mut slots =
                if key.is_empty() { vec![0; events.len()] } else { dictionary.find(&Keys::new(&key, events.len())) };
            if let Some(expected) = plans[*first].expected {
                let is_odd = |ty: Type| ty != Type::Null && ty != expected && !(ty.is_number() && expected.is_number());
                let unknown = slots.iter_mut().enumerate().filter(|(_, slot)| **slot == NO_SLOT);
                unknown.filter(|(row, _)| is_odd(key[0].get(*row).ty())).for_each(|(_, slot)| *slot = ODD);
            }
            slots
        };
        let mut slots: Vec<Option<Vec<u32>>> = vec![None; self.dictionaries.len()];
        for (selector, plan) in self.selectors.iter().zip(plans).filter(|(_, plan)| is_served(plan.members[0].feed)) {
            let slots =
                slots[selector.dictionary].get_or_insert_with(|| look_up(&self.dictionaries[selector.dictionary]));
            selector.candidates(plan, events, slots, |picks| {
                let Picks { rows, members } = selector.test(plan, events, picks, &mut fail);
                let feed = |member: &u32| selector.only_feed.unwrap_or_else(|| plan.members[*member as usize].feed);
                let (variants, mut first) = (gather(&selector.variants, &members), 0);
                for run in members.chunk_by(|a, b| selector.only_feed.is_some() || feed(a) == feed(b)) {
                    pass(feed(&run[0]), &rows[first..][..run.len()], &variants[first..][..run.len()]);
                    first += run.len();
                }
            });
        }
    }
}

struct Selector {
    dictionary: usize,
    /// Whether some key has several entries.
    has_choice: bool,
    /// The feed of every member, if they have the same.
    only_feed: Option<FeedId>,
    /// By member.
    variants: Vec<u32>,
    /// Those of the key in each slot start at `starts[slot]`, and are in order of their range.
    entries: Vec<Entry>,
    starts: Vec<u32>,
    constants: Batch,
}

pub(super) fn constant_columns(constants: &Constants) -> Vec<Column> {
    constants.iter().map(|(ty, values)| Column::from_values(*ty, values.iter().cloned())).collect()
}

impl Selector {
    fn new(plan: &plan::Selector, dictionary: usize, keys: &mut Dictionary) -> Self {
        let keyed = || (0..).zip(&plan.members).flat_map(|(at, member)| member.keys.iter().map(move |key| (at, key)));
        let part = |part: usize| Column::from_values(Type::Any, keyed().map(|(_, key)| key[part].clone()));
        let (columns, count): (Vec<Column>, _) = ((0..plan.key.len()).map(part).collect(), keyed().count());
        let mut slots = Vec::new();
        keys.intern(&Keys::new(&columns.iter().collect::<Vec<_>>(), count), 0..count, &mut slots);

        let range = |member: u32| plan.members[member as usize].range;
        let mut pairs: Vec<(u32, u32)> = slots.into_iter().zip(keyed().map(|(member, _)| member)).collect();
        pairs.sort_by(|a, b| {
            let (x, y) = (range(a.1), range(b.1));
            a.0.cmp(&b.0).then(x.0.total_cmp(&y.0)).then(x.1.total_cmp(&y.1))
        });
        pairs.dedup();
        let (mut entries, mut starts) = (Vec::new(), vec![0]);
        for of_one_key in pairs.chunk_by(|a, b| a.0 == b.0) {
            starts.resize(of_one_key[0].0 as usize + 1, entries.len() as u32);
            let mut reach = f64::NEG_INFINITY;
            for &(_, member) in of_one_key {
                reach = reach.max(range(member).1);
                entries.push(Entry { member, low: range(member).0, reach });
            }
            starts.push(entries.len() as u32);
        }
        Self {
            dictionary,
            has_choice: starts.windows(2).any(|pair| pair[1] - pair[0] > 1),
            only_feed: plan
                .members
                .first()
                .map(|first| first.feed)
                .filter(|&feed| plan.members.iter().all(|member| member.feed == feed)),
            variants: plan.members.iter().map(|member| member.variant).collect(),
            entries,
            starts,
            constants: Batch { columns: constant_columns(&plan.constants), ..Batch::default() },
        }
    }

    /// The entries of the key in `slot`.
    #[inline(always)]
    fn entries_of(&self, slot: u32) -> Range<usize> {
        let last = self.starts.len() - 1;
        self.starts[last.min(slot as usize)] as usize..self.starts[last.min(slot as usize + 1)] as usize
    }

    /// Calls `action` with the pairs that may pass, some at a time. `slots` are those of the events' keys.
    fn candidates(&self, plan: &plan::Selector, events: &Batch, slots: &[u32], mut action: impl FnMut(Picks)) {
        if !self.has_choice && plan.expected.is_none() {
            let rows = positions(slots.iter().map(|&slot| !self.entries_of(slot).is_empty()));
            let member = |&row: &u32| self.entries[self.starts[slots[row as usize] as usize] as usize].member;
            return action(Picks { members: rows.iter().map(member).collect(), rows });
        }
        let ranged = plan.range.as_ref().map(|range| Evaluator::of_batch(events, None).column(range));
        let number = |row: usize| match ranged.as_ref()?.cells() {
            Cells::Double(cells) => Some(cells[row]),
            Cells::Int(cells) => Some(cells[row] as f64),
            _ => None,
        };
        let mut row = 0;
        while row < events.len() {
            let room = events.len() - row;
            let (mut rows, mut members) = (Vec::with_capacity(room), Vec::with_capacity(room));
            while row < events.len() && rows.len() < CANDIDATES {
                let mut entries = &self.entries[self.entries_of(slots[row])];
                if let Some(number) = number(row) {
                    entries = &entries[..entries.partition_point(|entry| entry.low <= number)];
                    entries = &entries[entries.partition_point(|entry| entry.reach < number)..];
                }
                members.extend(entries.iter().map(|entry| entry.member));
                if slots[row] == ODD {
                    members.extend(0..plan.members.len() as u32);
                }
                rows.resize(members.len(), row as u32);
                row += 1;
            }
            action(Picks { rows, members });
        }
    }

    fn test(
        &self,
        plan: &plan::Selector,
        events: &Batch,
        mut picks: Picks,
        fail: &mut impl FnMut(u32, &plan::Member, String),
    ) -> Picks {
        for condition in &plan.filter {
            let Picks { rows, members } = &picks;
            let bindings = [(events, rows), (&self.constants, members)];
            let bindings = bindings.map(|(batch, rows)| Some(Binding { batch, rows: Some(rows) }));
            let mut evaluator = Evaluator::new(rows.len(), bindings.into(), &[], None);
            let passing = evaluator.select(condition);
            for (at, cause) in first_failures(evaluator.failures) {
                fail(rows[at as usize], &plan.members[members[at as usize] as usize], cause);
            }
            picks = Picks { rows: gather(rows, &passing), members: gather(members, &passing) };
        }
        picks
    }
}
