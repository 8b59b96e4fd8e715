//! `BATCHMODE` without listing the matches that it would drop.
//!
//! A trigger has a match that is kept exactly if its latest start is not before the end of the last one kept. So one
//! search finds each trigger's latest start, a pass over those gives the kept triggers their floors, and a second
//! search finds the first match from each floor. Both stop at the first match that they meet.

use epl_compiler::plan::{Check, Edge, Lookup, Step};

use super::partial::Partials;
use super::search::{Progress, Searcher};
use super::serial::{self, Partitions};
use crate::data::key::Dictionary;
use crate::data::{Place, gather, root};
use crate::kernel::index::Stretch;

impl Searcher<'_> {
    /// A few matches of `triggers`, among which are all those that `BATCHMODE` keeps.
    pub fn likely_kept(&mut self, mut triggers: Partials, partitions: &Partitions) -> Partials {
        let (view, search) = (self.view, self.view.search);
        let (steps, mut floors) = (search.steps.iter().collect::<Vec<_>>(), partitions.floors(view, &triggers));
        triggers.floors = floors.iter().map(|floor| floor.time).collect();
        triggers.owners = (0..triggers.len as u32).collect();
        let newest = self.first::<true>(&steps, triggers.clone(), &[]);
        if newest.len == 0 {
            return newest;
        }
        let mut latest_starts = vec![None; triggers.len];
        for (&owner, &row) in newest.owners.iter().zip(&newest.rows[search.plain[0]]) {
            latest_starts[owner as usize] = latest_starts[owner as usize].max(Some(row as usize));
        }

        let (columns, mut slots) = (serial::key_columns(view, &triggers), Vec::new());
        Dictionary::default().intern(&serial::keys(&columns, triggers.len), 0..triggers.len, &mut slots);
        // For each partition, the floor of the present end, and the end of the last match kept. Unless `ORDERED`, the
        // triggers of one instant have one end, and any of them may have the first match.
        let (mut known, mut kept) = (vec![(None, None); triggers.len], Vec::new());
        let by_time = |place: Place<'_>| Place::at(place.time, root::BEFORE_ALL);
        for (at, start) in latest_starts.into_iter().enumerate().filter_map(|(at, start)| Some((at, start?))) {
            let ((floor, last_end), end) =
                (&mut known[slots[at] as usize], view.place(&triggers, at, search.trigger, Edge::End));
            let end = if view.join.is_ordered { end } else { by_time(end) };
            *floor = if *last_end < Some(end) { *last_end } else { *floor };
            let own = if view.join.is_ordered { floors[at] } else { by_time(floors[at]) };
            let own = floor.map_or(own, |floor| own.max(floor));
            if view.events(search.plain[0]).ends.get(start) >= own {
                (floors[at], triggers.floors[at], *last_end) = (own, own.time, Some(end));
                kept.push(at as u32);
            }
        }
        self.first::<false>(&steps, triggers.take(&kept), &gather(&floors, &kept))
    }

    /// Some matches of each of `partials` that has any, the first among them. They keep their `owners`. If there are
    /// `floors`, the next event that is bound is not before them.
    fn first<const NEWEST_FIRST: bool>(
        &mut self,
        steps: &[&Step],
        partials: Partials,
        floors: &[Place<'_>],
    ) -> Partials {
        let Some((step, later)) = steps.split_first().filter(|_| partials.len > 0) else { return partials };
        let Step::Bind(lookup) = step else {
            // Those that have floors have passed this step before, so all pass again.
            let passing = self.test(step, partials).continue_value().expect("there is room for any number");
            return self.first::<NEWEST_FIRST>(later, passing, floors);
        };
        let (mut untried, mut found) = (self.stretches(lookup, &partials, &partials.floors), Partials::default());
        let (index, ends) = (self.view.index(lookup), &self.view.events(lookup.alias).ends);
        for (stretch, &floor) in untried.iter_mut().zip(floors).filter(|_| self.view.join.is_ordered) {
            stretch.start = index.partition_point(*stretch, |row| ends.get(row) < floor);
        }
        let mut width = 1u32;
        while untried.iter().any(|stretch| stretch.len() > 0) {
            if width == 4 {
                self.drop_hopeless(lookup, later, &partials, &mut untried);
            }
            let now: Vec<Stretch> =
                untried.iter_mut().map(|stretch| stretch.split_off::<NEWEST_FIRST>(width)).collect();
            self.first_of_each::<NEWEST_FIRST>(lookup, later, &partials, &now, |mut matches| {
                matches.owners.iter().for_each(|&parent| untried[parent as usize] = Stretch::NONE);
                matches.owners = gather(&partials.owners, &matches.owners);
                found.append(matches);
            });
            width = width.saturating_mul(2);
        }
        found
    }

    /// Binds each event of `stretches`, and calls `action` with their first matches. Each is owned by its partial match.
    fn first_of_each<const NEWEST_FIRST: bool>(
        &mut self,
        lookup: &Lookup,
        later: &[&Step],
        partials: &Partials,
        stretches: &[Stretch],
        mut action: impl FnMut(Partials),
    ) {
        let _ = self.expand::<NEWEST_FIRST>(lookup, partials, stretches, |searcher, longer, origin| {
            searcher.tried += longer.len;
            let matches = searcher.first::<NEWEST_FIRST>(later, Partials { owners: origin.parents, ..longer }, &[]);
            if matches.len > 0 {
                action(matches);
            }
            Progress::Continue(())
        });
    }

    /// Gives up on the partial matches that later conditions reject whichever event `lookup` binds. Its oldest leaves
    /// the most room for the rest of the pattern, so those conditions are tried just once, with that.
    fn drop_hopeless(&mut self, lookup: &Lookup, later: &[&Step], partials: &Partials, untried: &mut [Stretch]) {
        let is_capped = |step: &&Step| matches!(step, Step::Bind(next) if next.latest.iter().any(|bound| bound.0.alias == lookup.alias));
        let is_independent = |step: &&Step| match step {
            Step::Bind(_) => true,
            Step::Check(Check::Condition(test)) => test.ignores(lookup.alias),
            _ => false,
        };
        let steps: Vec<&Step> = later.iter().copied().filter(is_independent).collect();
        if later.iter().any(is_capped) || steps.iter().all(|step| matches!(step, Step::Bind(_))) {
            return;
        }
        let oldest: Vec<Stretch> = untried.iter().map(|&(mut stretch)| stretch.split_off::<false>(1)).collect();
        let mut has_hope = vec![false; partials.len];
        self.first_of_each::<true>(lookup, &steps, partials, &oldest, |matches| {
            matches.owners.iter().for_each(|&parent| has_hope[parent as usize] = true);
        });
        untried.iter_mut().zip(has_hope).filter(|entry| !entry.1).for_each(|(stretch, _)| *stretch = Stretch::NONE);
    }
}
