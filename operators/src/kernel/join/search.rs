//! Runs the steps of a search over many partial matches at once.
//!
//! It goes depth first, a chunk at a time, so its memory is bounded however many candidates there are.

use std::ops::ControlFlow;

use epl_compiler::plan::{AliasId, Check, Edge, Lookup, Moment, Probe, Search, Step};
use epl_compiler::time::Micros;

use super::partial::{Partials, View};
use crate::aggregate::Aggregator;
use crate::data::key::{Dictionary, Keys, NO_SLOT};
use crate::data::{Column, gather, positions};
use crate::eval::{Failures, UserState, first_failures};
use crate::kernel::index::{Index, Stretch};

/// The partial matches that go through a step together: enough to spread its set-up, and few enough to stay in cache.
pub(super) const CHUNK: usize = 2048;

/// `Break` means that there are more matches than the caller has room for.
pub(super) type Progress = ControlFlow<()>;

pub(super) struct Searcher<'a> {
    pub view: View<'a>,
    pub dictionary: &'a Dictionary,
    /// By slot.
    pub aggregators: &'a mut [Option<Box<dyn Aggregator>>],
    pub state: Option<&'a mut UserState>,
    pub first_event: Micros,
    /// The most matches that may be found.
    pub room: usize,
    /// How many candidates a search for first matches has tried.
    pub tried: usize,
    /// Each failure, with the row of its trigger.
    pub failures: Failures,
    /// For the rows of some triggers, how often an event was left out only because it was not later in time.
    pub ties: Vec<(u32, u32)>,
    /// The look-ups made, and the candidates looked at.
    pub searched: u64,
}

impl Searcher<'_> {
    /// Appends to `found` what is left of `partials` after `steps`.
    pub fn run(&mut self, steps: &[Step], mut partials: Partials, found: &mut Partials) -> Progress {
        for (at, step) in steps.iter().enumerate() {
            if partials.len == 0 {
                return Progress::Continue(());
            }
            match step {
                Step::Check(_) | Step::Collect(_) => partials = self.test(step, partials)?,
                Step::Bind(lookup) => {
                    let mut slots = self.slots(lookup, &partials);
                    if 2 * slots.iter().filter(|&&slot| slot == NO_SLOT).count() > slots.len() {
                        let known = positions(slots.iter().map(|&slot| slot != NO_SLOT));
                        (partials, slots) = (partials.take(&known), gather(&slots, &known));
                    }
                    let stretches = self.stretches_of(&slots, lookup, &partials, &partials.floors);
                    if let Some(Step::Collect(collect)) = steps.get(at + 1)
                        && collect.is_rest_of_bind
                        && (self.view.join.is_ordered || !self.view.index(lookup).has_ties)
                    {
                        return self.bind_and_collect(lookup, collect, &partials, &stretches, |searcher, longer| {
                            searcher.run(&steps[at + 2..], longer, found)
                        });
                    }
                    // Newest first, so that the stretch between this alias and the trigger only ever grows.
                    return self.expand::<true>(lookup, &partials, &stretches, |searcher, longer, _| {
                        searcher.run(&steps[at + 1..], longer, found)
                    });
                }
            }
        }
        if partials.len > 0 {
            found.append(partials);
        }
        if found.len > self.room { Progress::Break(()) } else { Progress::Continue(()) }
    }

    /// What is left of `partials` after a step that binds nothing.
    pub fn test(&mut self, step: &Step, mut partials: Partials) -> ControlFlow<(), Partials> {
        match step {
            Step::Check(check) => {
                let (passing, failures) = self.check(check, &partials);
                self.reject(&partials, failures);
                partials.keep(&passing);
                ControlFlow::Continue(partials)
            }
            Step::Collect(collect) => self.collect(collect, partials),
            Step::Bind(_) => unreachable!("its caller binds"),
        }
    }

    pub fn reject(&mut self, partials: &Partials, failures: Failures) {
        let triggers = &partials.rows[self.view.search.trigger];
        self.failures.extend(first_failures(failures).into_iter().map(|(at, cause)| (triggers[at as usize], cause)));
    }

    /// The partial matches that pass, and those that fail with an error.
    pub fn check(&mut self, check: &Check, partials: &Partials) -> (Vec<u32>, Failures) {
        let view = self.view;
        let place = |at, alias, edge| view.place(partials, at, alias, edge);
        let passing = match *check {
            Check::Condition(ref condition) => {
                let mut evaluator = view.evaluator(partials, self.state.as_deref_mut());
                return (evaluator.select(condition), evaluator.failures);
            }
            Check::Span(from, to, most) => {
                positions(view.times(partials, from).zip(view.times(partials, to)).map(|(from, to)| to - from <= most))
            }
            Check::Precedes(a, b) => {
                positions((0..partials.len).map(|at| place(at, a, Edge::End) < place(at, b, Edge::Start)))
            }
            Check::Distinct(a, b) => {
                let times = view.times(partials, Moment::end(a)).zip(view.times(partials, Moment::end(b)));
                positions(
                    times.enumerate().map(|(at, (x, y))| x != y || place(at, a, Edge::End) != place(at, b, Edge::End)),
                )
            }
            Check::Observed(alias, span) => {
                positions(view.times(partials, Moment::end(alias)).map(|end| end - span >= self.first_event))
            }
        };
        (passing, Vec::new())
    }

    fn slots(&mut self, lookup: &Lookup, partials: &Partials) -> Vec<u32> {
        match &lookup.probe {
            Probe::All => vec![0; partials.len],
            Probe::SameAs(alias, index) => gather(&self.view.table(*alias).slots[*index], &partials.rows[*alias]),
            Probe::Key(values) => {
                // The parts of a key are stored columns, so they cannot fail here.
                let mut evaluator = self.view.evaluator(partials, None);
                let columns: Vec<_> = values.iter().map(|value| evaluator.column(value)).collect();
                self.dictionary
                    .find(&Keys::new(&columns.iter().map(AsRef::as_ref).collect::<Vec<&Column>>(), partials.len))
            }
        }
    }

    /// The tightest of `bounds` for each partial match.
    fn bound(
        &self,
        bounds: &[(Moment, Micros)],
        partials: &Partials,
        tighter: impl Fn(Micros, Micros) -> Micros,
    ) -> Vec<Micros> {
        let (&(moment, offset), others) = bounds.split_first().expect("WITHIN bounds every range");
        let mut times: Vec<Micros> = self.view.times(partials, moment).map(|time| time + offset).collect();
        for &(moment, offset) in others {
            times
                .iter_mut()
                .zip(self.view.times(partials, moment))
                .for_each(|(time, other)| *time = tighter(*time, other + offset));
        }
        times
    }

    /// The events that `lookup` finds for each partial match, leaving out those that end before `floors`.
    pub fn stretches(&mut self, lookup: &Lookup, partials: &Partials, floors: &[Micros]) -> Vec<Stretch> {
        let slots = self.slots(lookup, partials);
        self.stretches_of(&slots, lookup, partials, floors)
    }

    fn stretches_of(&mut self, slots: &[u32], lookup: &Lookup, partials: &Partials, floors: &[Micros]) -> Vec<Stretch> {
        self.searched += partials.len as u64;
        let mut earliest = self.bound(&lookup.earliest, partials, Micros::max);
        earliest.iter_mut().zip(floors).for_each(|(time, &floor)| *time = floor.max(*time));
        let (index, events) = (self.view.index(lookup), self.view.events(lookup.alias));
        let mut stretches = match follower(self.view.search, lookup) {
            Some(alias) if index.ordinals.is_some() && !index.has_ties && events.starts.is_none() => {
                index.stretches_up_to((slots, &partials.rows[alias]), events.end_times(), &earliest)
            }
            _ => index.stretches(
                slots,
                events.end_times(),
                &earliest,
                &self.bound(&lookup.latest, partials, Micros::min),
            ),
        };
        let neighbours = lookup
            .after
            .iter()
            .map(|&alias| Moment::end(alias))
            .chain(lookup.before.iter().map(|&alias| Moment::start(alias)));
        for neighbour in neighbours {
            if self.view.join.is_ordered {
                self.trim_ties(lookup, index, neighbour, partials, &mut stretches);
            } else {
                self.count_ties(lookup, neighbour, partials, &stretches, |_| 1);
            }
        }
        if lookup.run.first.or(lookup.run.last).is_some() {
            self.trim_to_run(lookup, partials, &mut stretches);
        }
        stretches
    }

    /// Cuts off the events that lie outside the run of a `Cou`.
    fn trim_to_run(&self, lookup: &Lookup, partials: &Partials, stretches: &mut [Stretch]) {
        let (index, ends) = (self.view.index(lookup), &self.view.events(lookup.alias).ends);
        for (at, stretch) in stretches.iter_mut().enumerate().filter(|(_, stretch)| stretch.len() > 0) {
            let (list, place) = (index.list(stretch.slot), |alias| self.view.place(partials, at, alias, Edge::End));
            let start =
                lookup.run.first.map_or(0, |first| index.partition_point(list, |row| ends.get(row) < place(first)));
            let end = lookup
                .run
                .last
                .map_or(list.end, |last| index.partition_point(list, |row| ends.get(row) <= place(last)));
            let (start, end) = match lookup.run.nth {
                Some(nth) => end.checked_sub(nth).map_or((0, 0), |position| (position, position + 1)),
                None => (start, end),
            };
            stretch.start = start.clamp(stretch.start, stretch.end);
            stretch.end = end.clamp(stretch.start, stretch.end);
        }
    }

    /// Cuts off the events that have the time of a neighbour, but lie on its wrong side in event order.
    fn trim_ties(
        &self,
        lookup: &Lookup,
        index: &Index,
        neighbour: Moment,
        partials: &Partials,
        stretches: &mut [Stretch],
    ) {
        let ends = &self.view.events(lookup.alias).ends;
        for (at, (stretch, time)) in stretches.iter_mut().zip(self.view.times(partials, neighbour)).enumerate() {
            let limit = || self.view.place(partials, at, neighbour.alias, neighbour.edge);
            match neighbour.edge {
                _ if stretch.len() == 0 => {}
                Edge::End if ends.times[index.row(stretch.start)] == time => {
                    let is_early = |row| ends.times[row] == time && ends.get(row) <= limit();
                    stretch.start = index.partition_point(*stretch, is_early);
                }
                Edge::Start if ends.times[index.row(stretch.end - 1)] == time => {
                    stretch.end =
                        index.partition_point(*stretch, |row| ends.times[row] < time || ends.get(row) < limit());
                }
                _ => {}
            }
        }
    }

    /// Counts the ties next to some complete matches.
    pub fn count_ties_of(&mut self, matches: &Partials) {
        for step in &self.view.search.steps {
            match step {
                Step::Bind(lookup) => _ = self.stretches(lookup, matches, &[]),
                Step::Collect(collect) => _ = self.stretches(&collect.lookup, matches, &[]),
                Step::Check(_) => {}
            }
        }
    }

    /// Counts the stretches next to which lies an event that `ORDERED` would have let in, each `weight` times.
    pub fn count_ties(
        &mut self,
        lookup: &Lookup,
        neighbour: Moment,
        partials: &Partials,
        stretches: &[Stretch],
        weight: impl Fn(Stretch) -> u32,
    ) {
        let (view, index, ends) = (self.view, self.view.index(lookup), &self.view.events(lookup.alias).ends);
        let is_in_same_list = match lookup.probe {
            Probe::All => true,
            Probe::SameAs(_, key) => key == lookup.index,
            Probe::Key(_) => false,
        } && view.search.tables[neighbour.alias] == view.search.tables[lookup.alias];
        if is_in_same_list && !index.has_ties && view.events(lookup.alias).starts.is_none() {
            return;
        }
        let outside =
            |stretch: Stretch| if neighbour.edge == Edge::End { stretch.start.wrapping_sub(1) } else { stretch.end };
        // Whether a list goes on past its stretch cannot be predicted, so those that do are picked out first.
        let goes_on = |&stretch: &Stretch| {
            let list = index.list(stretch.slot);
            outside(stretch).wrapping_sub(list.start) < list.len()
        };
        let (times, rows) =
            (&view.events(neighbour.alias).places(neighbour.edge).times, &partials.rows[neighbour.alias]);
        for at in positions(stretches.iter().map(goes_on)).into_iter().map(|at| at as usize) {
            let (stretch, outside) = (stretches[at], outside(stretches[at]));
            if ends.times[index.row(outside)] == times[rows[at] as usize] {
                let order =
                    ends.get(index.row(outside)).cmp(&view.place(partials, at, neighbour.alias, neighbour.edge));
                let is_tie = if neighbour.edge == Edge::End { order.is_gt() } else { order.is_lt() };
                if is_tie {
                    match (self.ties.last_mut(), partials.rows[view.search.trigger][at]) {
                        (Some((last, count)), trigger) if *last == trigger => {
                            *count = count.saturating_add(weight(stretch))
                        }
                        (_, trigger) => self.ties.push((trigger, weight(stretch))),
                    }
                }
            }
        }
    }

    /// Calls `action` on chunks of the partial matches that bind the alias of `lookup` to each event of their stretch.
    pub fn expand<const NEWEST_FIRST: bool>(
        &mut self,
        lookup: &Lookup,
        partials: &Partials,
        stretches: &[Stretch],
        mut action: impl FnMut(&mut Self, Partials, Origin) -> Progress,
    ) -> Progress {
        let index = self.view.index(lookup);
        let (mut first, mut rest) = (0, stretches.first().copied());
        while let Some(head) = rest {
            let (mut pieces, mut size) = (Vec::with_capacity(CHUNK.min(stretches.len() - first)), 0);
            rest = None;
            for mut piece in std::iter::once(head).chain(stretches[first + 1..].iter().copied()) {
                let room = CHUNK as u32 - size;
                if piece.len() > room {
                    piece = rest.insert(piece).split_off::<NEWEST_FIRST>(room);
                }
                pieces.push(piece);
                size += piece.len();
                if rest.is_some() {
                    break;
                }
            }
            let next = first + pieces.len() - 1;
            if size > 0 {
                self.searched += u64::from(size);
                let (parents, rows) = spread::<NEWEST_FIRST>(index, &pieces, first, size as usize);
                let mut longer = partials.take(&parents);
                longer.rows[lookup.alias] = rows;
                action(self, longer, Origin { parents, first, pieces })?;
            }
            first = next;
        }
        Progress::Continue(())
    }
}

/// The alias whose event is in the very list that `lookup` reads, if the look-up ends just before that event.
pub(super) fn follower(search: &Search, lookup: &Lookup) -> Option<AliasId> {
    let &[(Moment { alias, .. }, -1)] = &lookup.latest[..] else { return None };
    let has_key = match lookup.probe {
        Probe::All => true,
        Probe::SameAs(other, index) => (other, index) == (alias, lookup.index),
        Probe::Key(_) => false,
    };
    (has_key && search.tables[alias] == search.tables[lookup.alias]).then_some(alias)
}

/// Where a chunk of longer partial matches came from.
pub(super) struct Origin {
    /// The shorter partial match behind each.
    pub parents: Vec<u32>,
    /// The first of the shorter ones that has a piece.
    pub first: usize,
    /// The part of each one's stretch that is in this chunk.
    pub pieces: Vec<Stretch>,
}

/// For each of the `size` events of `pieces`, the number of its piece, counted from `first`, and its row.
///
/// A loop for each piece would end at a branch that cannot be predicted, so this marks where each piece begins,
/// and carries the marks forward.
fn spread<const NEWEST_FIRST: bool>(
    index: &Index,
    pieces: &[Stretch],
    first: usize,
    size: usize,
) -> (Vec<u32>, Vec<u32>) {
    let (mut parents, mut anchors, mut offset) = (vec![0; size + 1], vec![0; pieces.len()], 0);
    for ((piece, anchor), number) in pieces.iter().zip(&mut anchors).zip(0..) {
        parents[offset as usize] = number;
        offset += piece.len();
        *anchor = if NEWEST_FIRST {
            piece.start.wrapping_add(offset).wrapping_sub(1)
        } else {
            piece.end.wrapping_sub(offset)
        };
    }
    parents.pop();
    let (mut rows, row_at, mut latest) = (vec![0; size], index.row_finder(), 0);
    for (at, (parent, row)) in parents.iter_mut().zip(&mut rows).enumerate() {
        latest = latest.max(*parent);
        *parent = latest + first as u32;
        let anchor = anchors[latest as usize];
        *row = row_at(if NEWEST_FIRST { anchor.wrapping_sub(at as u32) } else { anchor.wrapping_add(at as u32) });
    }
    (parents, rows)
}
