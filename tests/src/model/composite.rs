//! The matches of composite operators, straight from their definitions.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use itertools::Itertools;

use super::expression::{Bound, field, same_key};
use super::matching::Matcher;
use super::place::{Event, Place, Root};
use super::syntax::{Alias, Count, Expr, Operator, Pattern, Ties};
use super::{Fields, MS};

/// More candidates than this make a case too slow to be worth running.
const MOST: usize = 3000;

/// A candidate for a match of some pattern. Its `demands` are tested once all of the match is known.
#[derive(Clone)]
struct Found<'a> {
    plain: Vec<(Alias, &'a Event)>,
    /// The instances that begin and end a `Cou`. Like plain events, they fill no other alias.
    run_ends: Vec<(&'a Pattern, Instance<'a>)>,
    /// The end of each plain event, end of a run and moment, in pattern order.
    order: Vec<Place>,
    demands: Vec<Demand<'a>>,
    start: Place,
    end: Place,
}

/// A match of an operand by itself.
#[derive(Clone)]
struct Instance<'a> {
    /// Its position among those of its operand.
    number: usize,
    events: Vec<(Alias, &'a Event)>,
    start: Place,
    end: Place,
}

#[derive(Clone)]
struct Demand<'a> {
    operand: &'a Pattern,
    count: Count,
    /// The right is missing at an open end.
    stretch: (Place, Option<Place>),
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Between,
    /// Another instance of an operand of `Seq`.
    Other,
    /// From the instance with this number to that one.
    Run(usize, usize),
}

struct Judge<'a> {
    matcher: &'a Matcher<'a>,
    key: serde_json::Value,
    /// Set when the result rests on an order that the language leaves open, or there is too much to try.
    is_void: Cell<bool>,
    /// The instances of each operand that has been asked for.
    known: RefCell<HashMap<*const Pattern, Rc<[Instance<'a>]>>>,
}

fn alternatives(pattern: &Pattern) -> Vec<&Pattern> {
    match pattern {
        Pattern::Operator(Operator::Or | Operator::Any(1), parts) => parts.iter().flat_map(alternatives).collect(),
        _ => vec![pattern],
    }
}

fn is_clock(place: &Place) -> bool {
    matches!(place.root, Root::Tick | Root::Delayed)
}

impl<'a> Found<'a> {
    fn at(start: Place, end: Place) -> Self {
        Self { plain: vec![], run_ends: vec![], order: vec![end.clone()], demands: vec![], start, end }
    }

    /// The events that no other alias may have, nor any list.
    fn taken(&self) -> impl Iterator<Item = &'a Event> {
        let ends = self.run_ends.iter().filter(|end| matches!(end.0, Pattern::One(_)));
        self.plain.iter().chain(ends.flat_map(|end| &end.1.events)).map(|bound| bound.1)
    }
}

impl<'a> Judge<'a> {
    fn is_before(&self, earlier: &Place, later: &Place) -> bool {
        let is_open = earlier.time == later.time && is_clock(earlier) && is_clock(later);
        self.is_void.set(self.is_void.get() || (is_open && self.matcher.query.ties == Ties::Ordered));
        self.matcher.is_before(earlier, later)
    }

    fn fits(&self, found: &Found<'_>) -> bool {
        found.end.time - found.start.time <= self.matcher.query.within * MS
    }

    fn joined(&self, a: &Found<'a>, b: &Found<'a>) -> Option<Found<'a>> {
        let mut b = b.clone();
        // An alias that is named again in a `Rel` is the same event.
        for (alias, event) in b.plain.extract_if(.., |bound| a.plain.iter().any(|own| own.0 == bound.0)) {
            a.plain.iter().find(|own| own.0 == alias && std::ptr::eq(own.1, event))?;
            b.order.retain(|place| *place != event.end);
        }
        let both = Found {
            plain: [&a.plain[..], &b.plain].concat(),
            run_ends: [&a.run_ends[..], &b.run_ends].concat(),
            order: [&a.order[..], &b.order].concat(),
            demands: [&a.demands[..], &b.demands].concat(),
            start: a.start.clone().min(b.start.clone()),
            end: a.end.clone().max(b.end.clone()),
        };
        (self.fits(&both) && !a.taken().any(|x| b.taken().any(|y| std::ptr::eq(x, y)))).then_some(both)
    }

    /// Each way to choose a candidate of every one of `parts`, where `accepts` takes each after those before it.
    fn choices(
        &self,
        parts: &[&'a Pattern],
        accepts: impl Fn(&[Found<'a>], &Found<'a>) -> bool,
    ) -> Vec<(Found<'a>, Vec<Found<'a>>)> {
        let mut so_far = self.candidates(parts[0]).into_iter().map(|one| (one.clone(), vec![one])).collect_vec();
        for part in &parts[1..] {
            let next = self.candidates(part);
            let pairs = so_far.iter().cartesian_product(&next).filter(|((_, chosen), one)| accepts(chosen, one));
            let longer = pairs.filter_map(|((whole, chosen), one)| {
                Some((self.joined(whole, one)?, [&chosen[..], std::slice::from_ref(one)].concat()))
            });
            so_far = longer.take(MOST).collect();
            if so_far.len() == MOST || self.is_void.get() {
                self.is_void.set(true);
                return Vec::new();
            }
        }
        so_far
    }

    fn all(&self, parts: &[&'a Pattern], accepts: impl Fn(&[Found<'a>], &Found<'a>) -> bool) -> Vec<Found<'a>> {
        self.choices(parts, accepts).into_iter().map(|choice| choice.0).collect()
    }

    /// `steps` in order, with the demands of `between` on the stretch between each two.
    fn sequence(&self, steps: &[&'a Pattern], between: &[(&'a Pattern, Count, Kind)]) -> Vec<Found<'a>> {
        let choices = self.choices(steps, |chosen, next| self.is_before(&chosen[chosen.len() - 1].end, &next.start));
        let with_demands = |(mut whole, chosen): (Found<'a>, Vec<Found<'a>>)| {
            for (pair, &(operand, count, kind)) in chosen.windows(2).cartesian_product(between) {
                let stretch = (pair[0].end.clone(), Some(pair[1].start.clone()));
                whole.demands.push(Demand { operand, count, stretch, kind });
            }
            whole
        };
        choices.into_iter().map(with_demands).collect()
    }

    fn moment(&self, found: &Found<'a>, delay: i64) -> Found<'a> {
        let moment = Place::at(found.end.time + delay * MS, Root::Delayed);
        let order = [&found.order[..], std::slice::from_ref(&moment)].concat();
        Found { order, start: moment.clone(), end: moment, ..found.clone() }
    }

    fn candidates(&self, pattern: &'a Pattern) -> Vec<Found<'a>> {
        let (query, none) = (self.matcher.query, |operand| (operand, Count::None, Kind::Between));
        let (operator, parts) = match pattern {
            Pattern::One(alias) | Pattern::Gap(alias, _) => {
                let is_here =
                    |event: &&Event| query.partition.is_none_or(|key| same_key(&field(event, key), &self.key));
                let one =
                    |e: &'a Event| Found { plain: vec![(*alias, e)], ..Found::at(e.start.clone(), e.end.clone()) };
                return self
                    .matcher
                    .events(*alias)
                    .iter()
                    .filter(is_here)
                    .map(one)
                    .filter(|one| self.fits(one))
                    .collect();
            }
            Pattern::Sequence(steps) => {
                // The only gap that is drawn is an open end.
                let (open, steps): (Vec<_>, Vec<_>) = steps.iter().partition(|step| matches!(step, Pattern::Gap(..)));
                let mut found = self.sequence(&steps, &[]);
                for (found, operand) in found.iter_mut().zip(open.into_iter().cycle()) {
                    let stretch = (found.end.clone(), None);
                    found.demands.push(Demand { operand, count: Count::None, stretch, kind: Kind::Between });
                    found.end = Place::at(found.start.time + query.within * MS, Root::AfterAll);
                }
                return found;
            }
            Pattern::All(parts) => (Operator::And, parts.iter().collect_vec()),
            Pattern::Operator(operator, parts) => (*operator, parts.iter().collect_vec()),
            Pattern::Either(_) => unreachable!("it is drawn as `Or`"),
        };
        match operator {
            Operator::And => self.all(&parts, |_, _| true),
            Operator::Or => parts.iter().flat_map(|part| self.candidates(part)).collect(),
            Operator::Any(count) => {
                parts.into_iter().combinations(count).flat_map(|some| self.all(&some, |_, _| true)).collect()
            }
            Operator::Seq => {
                let others =
                    parts.iter().flat_map(|part| alternatives(part)).map(|part| (part, Count::None, Kind::Other));
                self.sequence(&parts, &others.collect_vec())
            }
            Operator::Not => {
                self.sequence(&[parts[0], parts[2]], &alternatives(parts[1]).into_iter().map(none).collect_vec())
            }
            Operator::Bet => self.sequence(&[parts[0], parts[2]], &[(parts[1], Count::AtLeastOne, Kind::Between)]),
            Operator::Sim(tolerance) => self.all(&parts, |chosen, b| {
                chosen
                    .iter()
                    .all(|a| (a.start.time - b.start.time).abs().max((a.end.time - b.end.time).abs()) <= tolerance * MS)
            }),
            Operator::Dur => self.all(&parts, |a, b| b.start.time <= a[0].start.time && a[0].end.time <= b.end.time),
            Operator::Tcs(least, most) => self.all(&parts, |a, b| {
                (least * MS..=most * MS).contains(&(b.start.time - a[0].end.time))
                    && self.is_before(&a[0].end, &b.start)
            }),
            Operator::Rel(delay) => self.candidates(parts[0]).iter().map(|found| self.moment(found, delay)).collect(),
            Operator::Per(period) => {
                let repeat = |(found, count): (&Found<'a>, i64)| {
                    let mut moment = self.moment(found, count * period);
                    let stretch = (found.end.clone(), Some(moment.end.clone()));
                    let stop =
                        |operand| Demand { operand, count: Count::None, stretch: stretch.clone(), kind: Kind::Between };
                    moment.demands.extend(alternatives(parts[1]).into_iter().map(stop));
                    moment
                };
                self.candidates(parts[0]).iter().cartesian_product(1..=query.within / period).map(repeat).collect()
            }
            Operator::Tim(time) => {
                let place = Place::at(time * MS, Root::Tick);
                Vec::from_iter((place.time >= self.matcher.clock.0).then(|| Found::at(place.clone(), place)))
            }
            Operator::Cou(count) => self.runs(parts[0], count),
        }
    }

    fn runs(&self, operand: &'a Pattern, count: usize) -> Vec<Found<'a>> {
        let (instances, mut runs) = (self.instances(operand), Vec::new());
        // The language does not order two matches that end together.
        let is_tied = !matches!(operand, Pattern::One(_)) && !instances.iter().map(|one| one.end.time).all_unique();
        self.is_void.set(self.is_void.get() || is_tied);
        for (first, last) in instances.iter().cartesian_product(instances.iter()).filter(|_| !is_tied) {
            if first.number + count <= last.number + 1 && (count > 1 || first.number == last.number) {
                let ends = [first, last].into_iter().take(count).map(|end| (operand, end.clone())).collect_vec();
                let (stretch, kind) = ((first.end.clone(), None), Kind::Run(first.number, last.number));
                runs.push(Found {
                    order: ends.iter().map(|end| end.1.end.clone()).collect(),
                    run_ends: ends,
                    demands: vec![Demand { operand, count: Count::Exactly(count), stretch, kind }],
                    ..Found::at(first.start.clone().min(last.start.clone()), last.end.clone())
                });
            }
        }
        runs.retain(|run| self.fits(run));
        runs
    }

    /// The matches of `operand` under the conditions that name nothing else, in order of their ends.
    fn instances(&self, operand: &'a Pattern) -> Rc<[Instance<'a>]> {
        if let Some(known) = self.known.borrow().get(&std::ptr::from_ref(operand)) {
            return known.clone();
        }
        let mut found = self.candidates(operand);
        found.retain(|found| found.end.time <= self.matcher.clock.1 && self.settle(found).is_some());
        found.sort_by(|a, b| a.end.cmp(&b.end));
        let instance = |(number, found): (usize, Found<'a>)| Instance {
            number,
            events: found.plain,
            start: found.start,
            end: found.end,
        };
        let instances = found.into_iter().enumerate().map(instance).collect();
        self.known.borrow_mut().entry(operand).or_insert(instances).clone()
    }

    /// Whether the conditions hold that name one of `some`, and no alias that `bound` has no event for.
    fn passes(&self, bound: &Bound<'_>, some: &[(Alias, &Event)]) -> bool {
        let applies = |test: &&Expr| {
            let named = test.aliases(true);
            named.iter().all(|&alias| !bound[alias].is_empty()) && some.iter().any(|one| named.contains(&one.0))
        };
        self.matcher.query.conditions.iter().filter(applies).all(|test| test.holds(bound, &mut Fields::new()))
    }

    /// The events of each alias, if `found` passes its conditions and demands.
    fn settle(&self, found: &Found<'a>) -> Option<Vec<Vec<&'a Event>>> {
        let mut plain = vec![Vec::new(); self.matcher.query.from.len()];
        found.plain.iter().for_each(|&(alias, event)| plain[alias].push(event));
        if !self.passes(&plain, &found.plain) {
            return None;
        }
        let mut bound = plain.clone();
        for Demand { operand, count, stretch: (left, right), kind } in &found.demands {
            let is_alias =
                matches!(operand, Pattern::One(_) | Pattern::Gap(..) | Pattern::Operator(Operator::Tim(_), _));
            let is_strict = *kind == Kind::Other && !is_alias && self.matcher.query.ties == Ties::Extended;
            let is_before = |a: &Place, b: &Place| if is_strict { a.time < b.time } else { self.is_before(a, b) };
            let counts = |one: &&Instance<'a>| {
                let is_own =
                    is_alias && found.taken().any(|taken| one.events.iter().any(|own| std::ptr::eq(own.1, taken)));
                let is_own = is_own || (is_alias && one.events.is_empty() && found.order.contains(&one.end));
                let is_inside = match (kind, right) {
                    (Kind::Run(first, last), _) => {
                        [*first, *last].contains(&one.number) || ((*first..*last).contains(&one.number) && !is_own)
                    }
                    (_, Some(right)) => !is_own && is_before(left, &one.start) && is_before(&one.end, right),
                    (_, None) => {
                        !is_own
                            && is_before(left, &one.start)
                            && one.end.time <= found.start.time + self.matcher.query.within * MS
                    }
                };
                let mut with = plain.clone();
                operand.aliases().into_iter().for_each(|alias| with[alias].clear());
                one.events.iter().for_each(|&(alias, event)| with[alias].push(event));
                is_inside && self.passes(&with, &one.events)
            };
            let members = self.instances(operand);
            let members = members.iter().filter(counts).collect_vec();
            let has_ends =
                |numbers: [usize; 2]| numbers.iter().all(|&number| members.iter().any(|one| one.number == number));
            let fits = match (*count, *kind) {
                (Count::Exactly(count), Kind::Run(first, last)) => members.len() == count && has_ends([first, last]),
                (count, _) => members.is_empty() == (count == Count::None),
            };
            if !fits {
                return None;
            }
            members.iter().flat_map(|one| &one.events).for_each(|&(alias, event)| bound[alias].push(event));
        }
        Some(bound)
    }
}

/// The rows of a query that has composite operators, unless they are too many or rest on an open order.
pub fn rows(matcher: &Matcher<'_>) -> Option<Vec<Event>> {
    let query = matcher.query;
    let keys =
        matcher.streams.values().flatten().map(|event| query.partition.map_or(0.into(), |key| field(event, key)));
    let keys =
        keys.filter(|key| !key.is_null()).unique_by(|key| key.as_f64().map_or(key.to_string(), |n| n.to_string()));
    let mut rows = Vec::new();
    for key in keys {
        let judge = Judge { matcher, key, is_void: Cell::new(false), known: RefCell::default() };
        let candidates =
            judge.candidates(&query.branches[0]).into_iter().filter(|found| found.end.time <= matcher.clock.1);
        let mut matches = candidates.filter_map(|found| Some((judge.settle(&found)?, found))).collect_vec();
        let span = |found: &Found<'_>| (matcher.moment(&found.end), matcher.moment(&found.start));
        matches.sort_by_cached_key(|(_, found)| (span(found), found.order.clone()));
        let mut last_end: Option<Place> = None;
        for (at, (bound, found)) in matches.iter().enumerate() {
            if query.is_batchmode {
                // Neither two moments of one time nor two instances that end together have a stated order.
                let is_vague = |found: &Found<'_>| found.order.iter().any(is_clock) || !found.run_ends.is_empty();
                let is_tied =
                    |other: &Found<'_>| (other.end.time, other.start.time) == (found.end.time, found.start.time);
                let has_rival =
                    matches[at + 1..].iter().any(|other| is_tied(&other.1) && (is_vague(found) || is_vague(&other.1)));
                let follows = |end: &Place| {
                    end.time < found.start.time
                        || (end.time == found.start.time
                            && (query.ties != Ties::Ordered
                                || judge.is_before(end, &found.start)
                                || *end == found.start))
                };
                if !last_end.as_ref().is_none_or(follows) {
                    continue;
                } else if has_rival {
                    return None;
                }
                last_end = Some(found.end.clone());
            }
            let fields = query.select.iter().map(|(name, expr)| (name.clone(), expr.value(bound, &mut Fields::new())));
            rows.push(Event {
                start: found.start.clone(),
                end: found.end.clone(),
                fields: fields.collect(),
                generation: 1,
            });
        }
        if judge.is_void.get() {
            return None;
        }
    }
    Some(rows)
}
