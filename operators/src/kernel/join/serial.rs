//! What must see the matches of a partition one at a time: `BATCHMODE`, and state.

use epl_compiler::time::Micros;
use foldhash::HashMap;

use super::output::Located;
use super::partial::{Partials, View};
use crate::data::key::Keys;
use crate::data::{Column, OwnedPlace, Place, Places, Rows};
use crate::eval::UserState;
use crate::kernel::BEGINNING;

#[derive(Clone, Default)]
pub(super) struct Partition {
    /// The end of the last match that `BATCHMODE` kept.
    pub floor: Option<OwnedPlace>,
    pub state: UserState,
}

impl Partition {
    /// Whether `BATCHMODE` keeps a match that starts here.
    pub fn admits(&self, start: Place<'_>, is_ordered: bool) -> bool {
        self.floor
            .as_ref()
            .map(OwnedPlace::get)
            .is_none_or(|floor| if is_ordered { start >= floor } else { start.time >= floor.time })
    }

    /// Whether it has state, or a last match that did not end before `horizon`.
    pub fn lasts_to(&self, horizon: Micros) -> bool {
        !self.state.is_empty() || self.floor.as_ref().is_some_and(|floor| floor.get().time >= horizon)
    }

    pub fn keep(&mut self, end: Place<'_>) {
        self.floor = Some(OwnedPlace::new(end));
    }
}

#[derive(Default)]
pub(super) struct Partitions {
    /// By the key of `PARTITION BY`, which is empty if there is none.
    pub by_key: HashMap<Box<[u8]>, Partition>,
    /// How many had state at the last sweep. Those never expire, so the next sweep waits for as many others.
    lasting: usize,
}

impl Partitions {
    pub fn get_mut(&mut self, key: &[u8]) -> &mut Partition {
        if !self.by_key.contains_key(key) {
            self.by_key.insert(key.into(), Partition::default());
        }
        self.by_key.get_mut(key).expect("it was just inserted")
    }

    /// For each trigger, the end of the last match that its partition has kept.
    pub fn floors(&self, view: View<'_>, triggers: &Partials) -> Vec<Place<'_>> {
        let columns = key_columns(view, triggers);
        let keys = keys(&columns, triggers.len);
        let floor = |at| Some(self.by_key.get(keys.get(at))?.floor.as_ref()?.get());
        (0..triggers.len).map(|at| floor(at).unwrap_or(Place::at(BEGINNING, 0))).collect()
    }

    /// Forgets the partitions that have no state, and whose last match ended before `horizon`.
    pub fn expire(&mut self, horizon: Micros) {
        if self.by_key.len() < 2 * self.lasting {
            return;
        }
        self.by_key.retain(|_, partition| partition.lasts_to(horizon));
        self.by_key.shrink_to(4 * self.by_key.len());
        self.lasting = self.by_key.values().filter(|partition| !partition.state.is_empty()).count();
    }
}

pub(super) fn key_columns(view: View<'_>, partials: &Partials) -> Vec<Column> {
    let columns = view.search.partition.iter().filter(|_| partials.len > 0);
    columns.map(|&(alias, at)| view.events(alias).columns[at].take(&Rows::Picked(&partials.rows[alias]))).collect()
}

pub(super) fn keys(columns: &[Column], rows: usize) -> Keys<'_> {
    Keys::new(&columns.iter().collect::<Vec<_>>(), rows)
}

/// The search and position of each match, in the order of `BATCHMODE`.
pub(super) fn in_order(found: &[(View<'_>, Partials)]) -> Vec<(usize, usize)> {
    let (mut places, mut matches) = (Places::default(), Vec::new());
    for (search, (view, partials)) in found.iter().enumerate() {
        let own = Located::new(*view, partials).places(view.search.closes_instant || !view.join.is_ordered);
        places.extend(&own, &Rows::Range(0..own.len()));
        matches.extend((0..partials.len).map(|at| (search, at)));
    }
    places.order().map_or_else(|| matches.clone(), |order| crate::data::gather(&matches, &order))
}
