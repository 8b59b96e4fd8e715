//! How a node writes its state as records, and finds its own among them again.
//!
//! This is where sharing and workers are taken out and put back: a family's events are saved under the queries that
//! they are for, what every worker has is saved by one, and each worker keeps what the routes would have sent it.

use std::collections::BTreeMap;
use std::ops::Range;

use epl_compiler::plan::{Family, Feed, Kernel, NodeId, Route};
use epl_compiler::time::Micros;
use epl_compiler::{Plan, Type, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Resume, SavedEvents};
use crate::aggregate::Partial;
use crate::data::{Batch, Column, Places, Rows, gather};
use crate::stage::{Worker, share};

/// The kinds of state. A number is that of a feed or a scope of the node.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Part {
    /// Events that wait for the clock.
    Queue(usize),
    /// Events that a join may still match.
    Table(usize),
    /// The times of a node's latest events, which say what ticks it needs.
    Latest,
    /// What a kernel keeps for each key.
    Keyed,
    /// Partitions of Esper statements.
    Partitions(usize),
    /// Their timers.
    Timers(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The labels of the nodes that it belongs to. Each has all of it.
    pub nodes: Vec<usize>,
    part: Part,
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
}

impl Record {
    pub fn size(&self) -> usize {
        self.body.len()
    }
}

/// The events that one row of a table of panes stands for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedPane {
    pub count: u64,
    pub aggregates: Vec<Partial>,
}

/// The body of a queue or a table. There is a pane for each event, or for none.
type Listing = (SavedEvents, Vec<SavedPane>);

/// The column that says which variant an event of a family's feed is for.
pub(super) fn variant_column(family: Option<&Family>, input: usize) -> Option<usize> {
    family?.join.tables[input].variant
}

pub(crate) struct Saver<'a> {
    pub plan: &'a Plan,
    pub node: NodeId,
    pub worker: Worker,
    /// Every row that ends before this has been made.
    pub cursor: Micros,
    pub records: &'a mut Vec<Record>,
}

impl Saver<'_> {
    /// Adds a record. In a family it is for one `variant`, or else for all.
    pub fn put(&mut self, part: Part, variant: Option<usize>, body: &impl Serialize) {
        let nodes = match (self.plan.sharing.families.get(&self.node), variant) {
            (Some(family), Some(variant)) => family.variants[variant].clone(),
            (Some(family), None) => family.variants.concat(),
            (None, _) => vec![self.node],
        };
        self.records.push(Record { nodes, part, body: postcard::to_stdvec(body).expect("state is plain data") });
    }

    pub fn is_family(&self) -> bool {
        self.plan.sharing.families.contains_key(&self.node)
    }

    /// Adds `rows` of the events of the feed `input`. Ticks are left out, since they can be made again.
    pub fn put_events(
        &mut self,
        (part, input): (fn(usize) -> Part, usize),
        (events, rows): (&Batch, Range<usize>),
        panes: impl FnOnce() -> Vec<SavedPane>,
    ) {
        let feed = &self.plan.feeds[self.plan.nodes[self.node].feeds[input]];
        let is_copy = feed.route == Route::Everywhere && self.worker.index > 0;
        if rows.is_empty() || is_copy || self.plan.streams[feed.stream].ticks.is_some() {
            return;
        }
        let save = |rows: Rows<'_>| SavedEvents::new(events, &rows, feed.columns.len());
        let Some(variants) = events.variants(variant_column(self.plan.sharing.families.get(&self.node), input)) else {
            return self.put(part(input), None, &(save(Rows::Range(rows)), panes()));
        };
        let mut by_variant: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
        rows.for_each(|row| by_variant.entry(variants[row] as usize).or_default().push(row as u32));
        for (variant, rows) in by_variant {
            self.put(part(input), Some(variant), &(save(Rows::Picked(&rows)), Vec::<SavedPane>::new()));
        }
    }
}

/// A saved node that has state for one of the plan's.
pub(crate) struct Origin {
    /// Its label.
    pub node: usize,
    /// For each holder here, its position there.
    pub holders: Vec<Option<usize>>,
    /// For each feed here, its position there, and that of each of its columns.
    pub feeds: Vec<Option<(usize, Vec<Option<usize>>)>>,
    /// For each scope here, and each scope there, the position there of each register.
    pub registers: Vec<Vec<Vec<Option<usize>>>>,
}

pub(crate) struct Loader<'a> {
    pub resume: &'a Resume,
    pub node: NodeId,
    pub worker: Worker,
    /// Every row that ends before this has been made.
    pub cursor: Micros,
}

impl<'a> Loader<'a> {
    pub fn plan(&self) -> &'a Plan {
        &self.resume.plan
    }

    fn family(&self) -> Option<&'a Family> {
        self.plan().sharing.families.get(&self.node)
    }

    fn feed(&self, input: usize) -> &'a Feed {
        &self.plan().feeds[self.plan().nodes[self.node].feeds[input]]
    }

    /// The variants of the node's family, or just `None` if it leads none.
    pub fn variants(&self) -> Vec<Option<usize>> {
        self.family().map_or(vec![None], |family| (0..family.variants.len()).map(Some).collect())
    }

    pub fn origins(&self, variant: Option<usize>) -> &'a [Origin] {
        &self.resume.origins[self.plan().nodes_of(&self.node, variant.unwrap_or(0))[0]]
    }

    /// The origins that have the events of a table, for one variant or for all. The nodes that hold it together now may
    /// have been saved apart, and one that began later may lack an event that was dated ahead. So the fullest counts.
    fn fullest(&self, variant: Option<usize>, part: fn(usize) -> Part, input: usize) -> &'a [Origin] {
        let Some(family) = self.family() else { return self.origins(None) };
        let size = |origin: &Origin| -> usize {
            let saved = origin.feeds[input].as_ref().map(|feed| part(feed.0));
            self.resume.records_of(origin.node).filter(|record| Some(record.part) == saved).map(Record::size).sum()
        };
        let nodes = variant.map_or(&family.variants[..], |at| &family.variants[at..=at]).iter().flatten();
        let origins = nodes.map(|&node| &self.resume.origins[node][..]);
        origins.rev().max_by_key(|origins| origins.iter().map(size).sum::<usize>()).unwrap_or_default()
    }

    /// When one of the node's holders began, if that was after the run did.
    pub fn began(&self, holder: usize) -> Option<Micros> {
        self.resume.began.get(&(self.node, holder)).copied()
    }

    /// The bodies of an origin's records of one kind. One that cannot be read is `None`.
    pub fn bodies<T: DeserializeOwned>(
        &self,
        origin: &Origin,
        part: Part,
    ) -> impl Iterator<Item = Option<T>> + use<'a, T> {
        let records = self.resume.records_of(origin.node).filter(move |record| record.part == part);
        records.map(|record| postcard::from_bytes(&record.body).ok())
    }

    /// The saved events of the feed `input` for one variant or for all, on all the workers, with any that refill it.
    fn listings(
        &self,
        variant: Option<usize>,
        part: fn(usize) -> Part,
        input: usize,
    ) -> Option<Vec<(Batch, Vec<SavedPane>)>> {
        let (types, mut listings) = (self.feed(input).columns.iter().map(|expr| expr.ty), Vec::new());
        for origin in self.fullest(variant, part, input) {
            let Some((saved_input, columns)) = &origin.feeds[input] else { continue };
            for listing in self.bodies::<Listing>(origin, part(*saved_input)) {
                let (saved, panes) = listing?;
                listings.push((saved.open(columns.iter().copied().zip(types.clone()))?, panes));
            }
        }
        let first = self.plan().nodes_of(&self.node, variant.unwrap_or(0))[0];
        let Some(refill) = self.resume.refilled(first, input).filter(|_| part(input) == Part::Queue(input)) else {
            return Some(listings);
        };
        // An event that could not be read again would reach a new statement with nulls for the columns that it lacks.
        let lacks_columns = |origin: &Origin| origin.feeds[input].as_ref().is_some_and(|feed| feed.1.contains(&None));
        if matches!(self.plan().nodes[self.node].kernel, Kernel::Reactor(_))
            && !self.plan().streams[self.feed(input).stream].is_written
            && self.origins(variant).iter().any(lacks_columns)
        {
            listings.clear();
        }
        // An event that is in both must be made one before it is routed, since the saved one may lack its key.
        let (mut all, overlaps) = (refill.clone(), !listings.is_empty());
        listings.into_iter().for_each(|listing| all.append(listing.0));
        if all.is_empty() {
            return Some(Vec::new());
        }
        Some(vec![(if overlaps { coalesce(&all.sorted()) } else { all }, Vec::new())])
    }

    /// This worker's share of the saved events of the feed `input`, in order, and their panes.
    pub fn events(&self, part: fn(usize) -> Part, input: usize) -> Option<(Batch, Vec<SavedPane>)> {
        let (feed, family) = (self.feed(input), self.family());
        let variants = if variant_column(family, input).is_some() { self.variants() } else { vec![None] };
        let (mut all, mut all_panes) = (Batch::default(), Vec::new());
        for variant in variants {
            for (mut events, panes) in self.listings(variant, part, input)? {
                if let Some((family, variant)) = family.zip(variant) {
                    let repeat = |(ty, values): &(Type, Vec<Value>)| {
                        Column::from_values(*ty, std::iter::repeat_n(values[variant].clone(), events.ends.len()))
                    };
                    events.columns.extend(family.constants[..family.widths[input]].iter().map(repeat));
                }
                let own = share(&feed.route, &events, self.worker);
                all_panes.extend(own.iter().filter_map(|&row| panes.get(row as usize).cloned()));
                all.append(events.take(&Rows::Picked(&own)));
            }
        }
        if let Some(order) = all.ends.order() {
            all = all.take(&Rows::Picked(&order));
            all_panes = if all_panes.len() == order.len() { gather(&all_panes, &order) } else { Vec::new() };
        }
        Some((if self.origins(None).len() > 1 { coalesce(&all) } else { all }, all_panes))
    }

    /// The rows of a reference table that the node did not have when it was saved, in order.
    pub fn table_rows(&self) -> Batch {
        let Some(rows) = self.resume.table_rows.get(&self.node) else { return Batch::default() };
        rows.take(&Rows::Picked(&share(&self.feed(1).route, rows, self.worker))).sorted()
    }

    /// The positions of those of `keys` that this worker owns. They are keys by which the node's feeds are routed.
    pub fn own_keys<'k>(&self, keys: impl ExactSizeIterator<Item = &'k [Value]> + Clone) -> Vec<u32> {
        let (count, width) = (keys.len(), keys.clone().next().map_or(0, <[Value]>::len));
        let mut routes = self.plan().nodes[self.node].feeds.iter().map(|&feed| &self.plan().feeds[feed].route);
        let route = match routes.find(|route| matches!(route, Route::Key(_) | Route::Single(_))) {
            Some(Route::Key(_)) if width > 0 && self.worker.peers > 1 => Route::Key((0..width).collect()),
            Some(&Route::Single(number)) => Route::Single(number),
            _ => Route::Single(0),
        };
        let column = |part| Column::from_values(Type::Any, keys.clone().map(|key| key.get(part).cloned().into()));
        let columns = if let Route::Key(_) = route { (0..width).map(column).collect() } else { Vec::new() };
        let ends = Places::of_roots(vec![0; count], vec![0; count]);
        share(&route, &Batch { ends, starts: None, columns }, self.worker)
    }

    /// This worker's share of what the node kept for each key, for one variant.
    pub fn keyed<T: DeserializeOwned>(&self, variant: Option<usize>) -> Option<Vec<(Vec<Value>, T)>> {
        let mut all = Vec::new();
        for origin in self.origins(variant).iter().filter(|origin| origin.holders[0].is_some()) {
            for entries in self.bodies::<Vec<(Vec<Value>, T)>>(origin, Part::Keyed) {
                let entries = entries?;
                let mut own = self.own_keys(entries.iter().map(|entry| &entry.0[..])).into_iter().peekable();
                all.extend((0..).zip(entries).filter_map(|(at, entry)| own.next_if_eq(&at).map(|_| entry)));
            }
        }
        Some(all)
    }
}

/// Statements that were in separate nodes may each have saved one event, with their own columns, and a refill may
/// have it too. This makes it one.
fn coalesce(events: &Batch) -> Batch {
    let rows: Vec<u32> = (0..events.len() as u32).collect();
    let runs = || rows.chunk_by(|&a, &b| events.ends.get(a as usize) == events.ends.get(b as usize));
    let column = |column: &Column| {
        let value = |run: &[u32]| run.iter().map(|&row| column.get(row as usize)).find(|value| !value.is_null());
        Column::from_values(column.layout(), runs().map(|run| value(run).unwrap_or_default()))
    };
    let firsts: Vec<u32> = runs().map(|run| run[0]).collect();
    events.take_places(&Rows::Picked(&firsts), events.columns.iter().map(column).collect())
}
