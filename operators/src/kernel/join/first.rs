//! `BATCHMODE` without listing the matches that it would drop.
//!
//! A trigger has a match that is kept exactly if its latest start is not before the end of the last one kept. So one
//! search finds each trigger's latest start, a pass over those gives the kept triggers their floors, and a second
//! search finds the first match from each floor. Both stop at the first match that they meet.

use epl_compiler::plan::{Moment, Step};
use epl_compiler::time::Micros;

use super::partial::Partials;
use super::search::{Progress, Searcher};
use super::serial::{self, Partitions};
use crate::data::gather;
use crate::data::key::Dictionary;
use crate::kernel::BEGINNING;
use crate::kernel::index::Stretch;

impl Searcher<'_> {
    /// A few matches of `triggers`, among which are all those that `BATCHMODE` keeps.
    pub fn likely_kept(&mut self, mut triggers: Partials, partitions: &Partitions) -> Partials {
        let (view, search) = (self.view, self.view.search);
        triggers.owners = (0..triggers.len as u32).collect();
        let newest = self.first::<true>(&search.steps, triggers.clone());
        let mut latest_starts = vec![Micros::MIN; triggers.len];
        if newest.len == 0 {
            return newest;
        }
        for (&owner, start) in newest.owners.iter().zip(view.times(&newest, Moment::start(search.plain[0]))) {
            latest_starts[owner as usize] = start.max(latest_starts[owner as usize]);
        }

        let (columns, mut slots) = (serial::key_columns(view, &triggers), Vec::new());
        Dictionary::default().intern(&serial::keys(&columns, triggers.len), 0..triggers.len, &mut slots);
        // For each partition, the floor of the present instant, and the end of the last match kept.
        let (mut known, mut kept) = (vec![(BEGINNING, BEGINNING); triggers.len], Vec::new());
        let mut floors = partitions.floors(view, &triggers);
        for (at, end) in view.times(&triggers, Moment::end(search.trigger)).enumerate() {
            let (floor, last_end) = &mut known[slots[at] as usize];
            *floor = floors[at].max(if *last_end < end { *last_end } else { *floor });
            if latest_starts[at] >= *floor {
                (floors[at], *last_end) = (*floor, end);
                kept.push(at as u32);
            }
        }
        triggers.floors = floors;
        // The ties are those of the first search, which does not depend on how triggers are batched.
        let ties = std::mem::take(&mut self.ties);
        let oldest = self.first::<false>(&search.steps, triggers.take(&kept));
        self.ties = ties;
        oldest
    }

    /// Some matches of each of `partials` that has any, the first among them. They keep their `owners`.
    fn first<const NEWEST_FIRST: bool>(&mut self, steps: &[Step], partials: Partials) -> Partials {
        let Some((step, later)) = steps.split_first().filter(|_| partials.len > 0) else { return partials };
        let Step::Bind(lookup) = step else {
            let passing = self.test(step, partials).continue_value().expect("there is room for any number");
            return self.first::<NEWEST_FIRST>(later, passing);
        };
        let (mut untried, mut found) = (self.stretches(lookup, &partials, &partials.floors), Partials::default());
        let mut width = 1u32;
        while untried.iter().any(|stretch| stretch.len() > 0) {
            let now: Vec<Stretch> =
                untried.iter_mut().map(|stretch| stretch.split_off::<NEWEST_FIRST>(width)).collect();
            let _ = self.expand::<NEWEST_FIRST>(lookup, &partials, &now, |searcher, longer, origin| {
                let mut matches = searcher.first::<NEWEST_FIRST>(later, Partials { owners: origin.parents, ..longer });
                matches.owners.iter().for_each(|&parent| untried[parent as usize] = Stretch::NONE);
                matches.owners = gather(&partials.owners, &matches.owners);
                if matches.len > 0 {
                    found.append(matches);
                }
                Progress::Continue(())
            });
            width = width.saturating_mul(2);
        }
        found
    }
}
