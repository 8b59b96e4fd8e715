//! One query's rows: every combination of events is tried.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use super::expression::{field, pieces, same_key};
use super::place::{Event, Place, Root};
use super::syntax::{Alias, Count, Expr, Pattern, Query, Ties};
use super::{Fields, MS};

/// More combinations than this make a case too slow to be worth running.
const MOST_COMBINATIONS: usize = 20_000;

pub type Streams = BTreeMap<String, Vec<Event>>;

/// Events for the plain aliases of a part of a pattern.
#[derive(Clone)]
struct Combination<'a> {
    plain: Vec<(Alias, &'a Event)>,
    gaps: Vec<Gap<'a>>,
    start: &'a Place,
    end: &'a Place,
}

#[derive(Clone)]
struct Gap<'a> {
    alias: Alias,
    count: Count,
    /// Its neighbours' end and start. One is missing where the sequence is open.
    left: Option<&'a Place>,
    right: Option<&'a Place>,
}

/// A value for each key, where 1 and 1.0 are one key.
struct ByKey<T>(Vec<(Value, T)>);

impl<T: Default> ByKey<T> {
    fn get(&mut self, key: &Value) -> &mut T {
        let at = self.0.iter().position(|entry| same_key(&entry.0, key)).unwrap_or_else(|| {
            self.0.push((key.clone(), T::default()));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }
}

pub struct Matcher<'a> {
    pub number: usize,
    pub query: &'a Query,
    pub streams: &'a Streams,
    /// The times of the run's first event, and where the clock stops.
    pub clock: (i64, i64),
}

impl<'a> Matcher<'a> {
    pub fn events(&self, alias: Alias) -> &'a [Event] {
        self.streams.get(&self.query.from[alias]).map_or(&[], Vec::as_slice)
    }

    /// What the query sees of a place: all of it under `ORDERED`, and otherwise its time.
    pub fn moment(&self, place: &Place) -> Place {
        if self.query.ties == Ties::Ordered { place.clone() } else { Place::at(place.time, Root::BeforeAll) }
    }

    pub fn is_before(&self, earlier: &Place, later: &Place) -> bool {
        match self.query.ties {
            Ties::Strict => earlier.time < later.time,
            Ties::Extended => earlier.time <= later.time,
            Ties::Ordered => earlier < later,
        }
    }

    fn partition(&self, event: &Event) -> Value {
        self.query.partition.map_or(0.into(), |name| field(event, name))
    }

    fn combinations(&self, pattern: &Pattern) -> Option<Vec<Combination<'a>>> {
        let parts = match pattern {
            Pattern::One(alias) => {
                let one =
                    |e: &'a Event| Combination { plain: vec![(*alias, e)], gaps: vec![], start: &e.start, end: &e.end };
                return Some(self.events(*alias).iter().map(one).collect());
            }
            Pattern::Either(parts) => return self.either(parts),
            Pattern::Gap(..) => unreachable!("a gap is a step of a sequence"),
            Pattern::Operator(..) => unreachable!("`composite` matches these"),
            Pattern::Sequence(parts) | Pattern::All(parts) => parts,
        };
        let is_sequence = matches!(pattern, Pattern::Sequence(_));
        let (mut so_far, mut waiting): (Option<Vec<Combination<'a>>>, Vec<(Alias, Count)>) = (None, Vec::new());
        let with_gaps = |mut whole: Combination<'a>, waiting: &[(Alias, Count)], left, right| {
            whole.gaps.extend(waiting.iter().map(|&(alias, count)| Gap { alias, count, left, right }));
            whole
        };
        for part in parts {
            if let Pattern::Gap(alias, count) = part {
                waiting.push((*alias, *count));
                continue;
            }
            let next = self.combinations(part)?;
            let joined = match &so_far {
                None => next.into_iter().map(|b| with_gaps(b.clone(), &waiting, None, Some(b.start))).collect_vec(),
                Some(so_far) => {
                    let pairs = so_far.iter().cartesian_product(&next);
                    let pairs = pairs.filter(|(a, b)| !is_sequence || self.is_before(a.end, b.start));
                    let join = |(a, b): (&Combination<'a>, &Combination<'a>)| {
                        Some(with_gaps(self.joined(a, b)?, &waiting, Some(a.end), Some(b.start)))
                    };
                    pairs.filter_map(join).take(MOST_COMBINATIONS).collect()
                }
            };
            so_far = Some(Some(joined).filter(|joined| joined.len() < MOST_COMBINATIONS)?);
            waiting.clear();
        }
        Some(so_far?.into_iter().map(|a| with_gaps(a.clone(), &waiting, Some(a.end), None)).collect())
    }

    fn either(&self, branches: &[Pattern]) -> Option<Vec<Combination<'a>>> {
        Some(branches.iter().map(|branch| self.combinations(branch)).collect::<Option<Vec<_>>>()?.concat())
    }

    fn joined(&self, a: &Combination<'a>, b: &Combination<'a>) -> Option<Combination<'a>> {
        let (start, end) = (a.start.min(b.start), a.end.max(b.end));
        let shares_event = || a.plain.iter().any(|x| b.plain.iter().any(|y| std::ptr::eq(x.1, y.1)));
        (end.time - start.time <= self.query.within * MS && !shares_event()).then(|| Combination {
            plain: [&a.plain[..], &b.plain].concat(),
            gaps: [&a.gaps[..], &b.gaps].concat(),
            start,
            end,
        })
    }

    /// The start and the end of a match, with an open side closed by `WITHIN`.
    fn extent(&self, found: &Combination<'a>) -> (Place, Place) {
        let (within, start, end) = (self.query.within * MS, found.start.clone(), found.end.clone());
        if found.gaps.iter().any(|gap| gap.right.is_none()) {
            (start, Place::at(found.start.time + within, Root::AfterAll))
        } else if found.gaps.iter().any(|gap| gap.left.is_none()) {
            (Place::at(end.time - within, Root::BeforeAll), end)
        } else {
            (start, end)
        }
    }

    /// The columns of each row of a match, or none if it fails a condition.
    fn groups(&self, found: &Combination<'a>, (start, end): (i64, i64), state: &mut Fields) -> Vec<Fields> {
        let key = self.partition(found.plain[0].1);
        let is_in_partition = |event: &Event| !key.is_null() && same_key(&self.partition(event), &key);
        let claims_too_early =
            start < self.clock.0 && found.gaps.iter().any(|g| g.left.is_none() && g.count == Count::None);
        if claims_too_early || !found.plain.iter().all(|plain| is_in_partition(plain.1)) {
            return Vec::new();
        }
        let plain = found.plain.iter().map(|plain| plain.0).collect_vec();
        let gaps = found.gaps.iter().map(|gap| gap.alias).collect_vec();
        let pieces = pieces(&self.query.conditions, &plain, &gaps);
        let qualified = |piece: &Expr| piece.aliases(false).into_iter().find(|alias| gaps.contains(alias));
        let mut bound = vec![Vec::new(); self.query.from.len()];
        found.plain.iter().for_each(|&(alias, event)| bound[alias].push(event));
        for gap in &found.gaps {
            let own = pieces.iter().filter(|piece| qualified(piece) == Some(gap.alias)).collect_vec();
            let members = self.events(gap.alias).iter().filter(|&event| {
                gap.left.map_or(event.start.time >= start, |left| self.is_before(left, &event.start))
                    && gap.right.map_or(event.end.time <= end, |right| self.is_before(&event.end, right))
                    && is_in_partition(event)
                    && !found.plain.iter().any(|plain| std::ptr::eq(plain.1, event))
                    && {
                        bound[gap.alias] = vec![event];
                        own.iter().all(|piece| piece.holds(&bound, state))
                    }
            });
            let members = members.collect();
            bound[gap.alias] = members;
        }
        let mut groups = vec![bound.clone()];
        if let Some((alias, name)) = self.query.group.filter(|group| gaps.contains(&group.0)) {
            let mut lists: ByKey<Vec<&Event>> = ByKey(Vec::new());
            bound[alias].iter().for_each(|event| lists.get(&field(event, name)).push(event));
            groups = vec![bound; lists.0.len()];
            groups.iter_mut().zip(lists.0).for_each(|(group, list)| group[alias] = list.1);
        }
        let row = |group: Vec<Vec<&Event>>| {
            let fits = |gap: &Gap<'_>| match (gap.count, group[gap.alias].len()) {
                (Count::Any, _) | (Count::None, 0) | (Count::AtLeastOne, 1..) => true,
                (count, length) => count == Count::Exactly(length),
            };
            let mut tests = pieces.iter().filter(|piece| qualified(piece).is_none());
            (found.gaps.iter().all(fits) && tests.all(|test| test.holds(&group, state)))
                .then(|| self.query.select.iter().map(|(name, e)| (name.clone(), e.value(&group, state))).collect())
        };
        groups.into_iter().filter_map(row).collect()
    }

    /// The query's rows, in event order.
    pub fn rows(&self) -> Option<Vec<Event>> {
        let query = self.query;
        if query.branches.iter().any(Pattern::has_operator) {
            return super::composite::rows(self);
        }
        let found = self.either(&query.branches)?;
        let mut found = found.into_iter().map(|found| (self.extent(&found), found)).collect_vec();
        found.retain(|((_, end), found)| {
            end.time <= self.clock.1 && found.end.time - found.start.time <= query.within * MS
        });
        found.sort_by_cached_key(|((start, end), found)| {
            (self.moment(end), self.moment(start), found.plain.iter().map(|plain| &plain.1.end).collect_vec())
        });
        let mut partitions: ByKey<(Option<Place>, Fields)> = ByKey(Vec::new());
        let mut rows = Vec::new();
        for ((start, end), found) in found {
            let key = self.partition(found.plain[0].1);
            let (last_end, state) = partitions.get(&key);
            if query.is_batchmode && last_end.as_ref().is_some_and(|last_end| self.moment(&start) < *last_end) {
                continue;
            }
            let waits_for_instant = end.root == Root::AfterAll
                || (query.ties == Ties::Extended && !found.gaps.is_empty())
                || (query.is_batchmode && query.ties != Ties::Ordered);
            let cause = if waits_for_instant { Place::at(end.time, Root::Close(self.number)) } else { end.clone() };
            let generation = found.plain.iter().map(|plain| plain.1.generation + 1).max()?;
            for fields in self.groups(&found, (start.time, end.time), state) {
                *last_end = Some(self.moment(&end));
                let end = cause.clone().effect(self.number, rows.len());
                rows.push((key.clone(), Event { start: start.clone(), end, fields, generation }));
            }
        }
        rows.sort_by(|a, b| a.1.end.cmp(&b.1.end));
        if let Some((period, column)) = query.throttle {
            let mut passed: ByKey<Option<i64>> = ByKey(Vec::new());
            rows.retain(|(partition, row)| {
                let last = passed.get(column.map_or(partition, |column| &row.fields[column]));
                let passes = last.is_none_or(|last| row.end.time - last >= period * MS);
                *last = if passes { Some(row.end.time) } else { *last };
                passes
            });
        }
        Some(rows.into_iter().map(|row| row.1).collect())
    }
}
