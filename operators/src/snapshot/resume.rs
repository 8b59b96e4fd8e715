//! Fits a snapshot to a plan: which saved state each node takes, and which queries are new, gone or changed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{Family, Field, Kernel, NodeId, StreamId};
use epl_compiler::time::Micros;

use super::labels::{FeedLabel, HolderLabel};
use super::refill::{Refills, refills};
use super::{Began, Label, Origin, Record, RestoreError, SavedClock, Snapshot, Start, Unordered, labels};
use crate::data::Batch;
use crate::notice::Tally;
use crate::stage::{Events, project};

/// A [`Snapshot`] that has been fitted to a plan, ready for any number of workers to start from.
///
/// A query is known by its name. One that the snapshot lacks sees only the events that are later than all that the
/// saved run had been given, unless that is [to be refilled](Snapshot::to_be_refilled). The state of one that the plan lacks is dropped.
pub struct Resume {
    /// The plan as it was given.
    given: Arc<Plan>,
    /// The same, with nothing shared between queries that began at different times.
    pub(crate) plan: Arc<Plan>,
    pub(crate) clock: SavedClock,
    pub(crate) began: Began,
    /// For each node.
    pub(crate) origins: Vec<Vec<Origin>>,
    /// What the nodes had done, each with all its workers together.
    pub(crate) counts: BTreeMap<NodeId, Tally>,
    pub(crate) unordered: Vec<(Option<StreamId>, Batch)>,
    /// For each node that looks up in a table and has no saved rows, those that it has been given since.
    pub(crate) table_rows: BTreeMap<NodeId, Batch>,
    pub(super) refills: Refills,
    records: Vec<Record>,
    /// The positions of each saved node's records.
    by_label: HashMap<usize, Vec<usize>>,
    start: Option<Micros>,
    added: Vec<String>,
    removed: Vec<String>,
}

/// The position in `saved` of each of `wanted`. Equal ones are paired in order.
fn pair_up(wanted: &[String], saved: &[String]) -> Vec<Option<usize>> {
    let mut positions: HashMap<&String, Vec<usize>> = HashMap::new();
    saved.iter().enumerate().rev().for_each(|(at, name)| positions.entry(name).or_default().push(at));
    wanted.iter().map(|name| positions.get_mut(name)?.pop()).collect()
}

/// The saved feed that has the events of the one at `input`, and its columns.
fn fit_feed(
    input: usize,
    feed: &FeedLabel,
    saved: &[FeedLabel],
    needs_all: bool,
) -> Option<(usize, Vec<Option<usize>>)> {
    let alike = [input].into_iter().chain(0..saved.len()).filter(|&at| {
        saved.get(at).is_some_and(|saved| (&saved.stream, &saved.selection) == (&feed.stream, &feed.selection))
    });
    alike.map(|at| (at, pair_up(&feed.columns, &saved[at].columns))).find(|fit| !needs_all || !fit.1.contains(&None))
}

fn origin(label: &Label, kernel: &Kernel, (node, saved): (usize, &Label)) -> Origin {
    // Only a join's columns are all its own. Those of another node come and go with the queries that share it.
    let needs_all = matches!(kernel, Kernel::Join(_));
    let registers = |ours: &Vec<String>| saved.registers.iter().map(|theirs| pair_up(ours, theirs)).collect();
    Origin {
        node,
        holders: vec![None; label.holders.len()],
        feeds: label.feeds.iter().enumerate().map(|(at, feed)| fit_feed(at, feed, &saved.feeds, needs_all)).collect(),
        registers: label.registers.iter().map(registers).collect(),
    }
}

/// The horizon from which a join that began at `began` holds the same input as if it had begun with the run.
fn settles_at(plan: &Plan, node: NodeId, began: Micros) -> Option<Micros> {
    let Kernel::Join(join) = &plan.nodes[node].kernel else { return None };
    Some(began + join.tables.iter().map(|table| table.retention).chain(join.span).max().unwrap_or(0) + 2)
}

fn has_settled(plan: &Plan, node: NodeId, began: Micros, horizon: Micros) -> bool {
    settles_at(plan, node, began).is_some_and(|time| time <= horizon)
}

/// Whether a node that began at `began` has by now forgotten all that it would have known had it begun with the run.
fn has_caught_up(plan: &Plan, node: NodeId, began: Micros, horizon: Micros) -> bool {
    let Kernel::Join(join) = &plan.nodes[node].kernel else { return false };
    let mut streams = plan.nodes[node].feeds.iter().map(|&feed| &plan.streams[plan.feeds[feed].stream]);
    !join.is_batchmode
        && !join.is_stateful
        && has_settled(plan, node, began, horizon)
        && streams.all(|stream| !stream.is_written)
}

pub(crate) fn field_labels(fields: &[Field]) -> Vec<String> {
    fields.iter().map(|field| format!("{} {}", field.name, field.ty)).collect()
}

fn open_unordered(plan: &Plan, saved: &Unordered) -> Option<(Option<StreamId>, Batch)> {
    let stream = saved.stream.as_ref().and_then(|name| plan.input(name));
    let fields = stream.map_or(&[][..], |stream| &plan.streams[stream].fields);
    let columns = pair_up(&field_labels(fields), &saved.fields).into_iter().zip(fields.iter().map(|field| field.ty));
    Some((stream, saved.events.open(columns)?))
}

impl Resume {
    /// It fails with [`RestoreError::Changed`] if a query has the name of a saved one, but not its meaning.
    pub fn new(plan: &Arc<Plan>, snapshot: Snapshot) -> Result<Self, RestoreError> {
        Self::resetting(plan, snapshot, &[])
    }

    /// As [`Resume::new`], but the queries with these names start afresh, as new ones do.
    pub fn resetting(plan: &Arc<Plan>, snapshot: Snapshot, afresh: &[String]) -> Result<Self, RestoreError> {
        // Before the first event there is nothing to lose, and the types of undeclared fields are not yet known.
        let is_blank = snapshot.share.clock.is_some_and(|clock| clock.seen.is_none());
        let blank = (is_blank && snapshot.share.unordered.is_empty()).then(|| snapshot.clone());
        match (Self::fit(plan, snapshot, afresh), blank) {
            (Err(RestoreError::Changed(changed)), Some(blank)) => Self::fit(plan, blank, &[afresh, &changed].concat()),
            (fitted, _) => fitted,
        }
    }

    fn fit(plan: &Arc<Plan>, snapshot: Snapshot, afresh: &[String]) -> Result<Self, RestoreError> {
        let Snapshot { labels: saved, share, start } = snapshot;
        let unordered = share.unordered.iter().map(|events| open_unordered(plan, events));
        let unordered = unordered.collect::<Option<Vec<_>>>().ok_or(RestoreError::DAMAGED)?;
        let mut resume = Self::unfitted(plan, share.clock, share.records).ok_or(RestoreError::DAMAGED)?;
        let SavedClock { seen, horizon, watermark } = resume.clock;
        let last_seen = seen.filter(|(first, last)| first <= last).map(|seen| seen.1);
        let last_given = unordered.iter().flat_map(|events| events.1.end_times()).copied().chain(last_seen).max();

        // Holders with one name and role are paired in order.
        let mut unclaimed: BTreeMap<_, Vec<(usize, usize)>> = BTreeMap::new();
        for (node, label) in saved.iter().enumerate().rev() {
            for (at, holder) in label.holders.iter().enumerate().rev() {
                unclaimed.entry((holder.name.clone(), holder.role.clone())).or_default().push((node, at));
            }
        }
        let (mut changed, mut kept, mut heirs) = (BTreeSet::new(), BTreeSet::new(), HashMap::new());
        let mut fresh = Vec::new();
        for (id, label) in labels(plan, &Began::new()).iter().enumerate() {
            let kernel = &plan.nodes[id].kernel;
            let is_query = matches!(kernel, Kernel::Join(_) | Kernel::Reactor(_));
            let mut origins: BTreeMap<usize, Origin> = BTreeMap::new();
            for (at, HolderLabel { name, role, definition, .. }) in label.holders.iter().enumerate() {
                let found = unclaimed.get_mut(&(name.clone(), role.clone())).and_then(Vec::pop);
                let is_reset = afresh.contains(name) && !matches!(kernel, Kernel::Enrich(_));
                // A step before or after a query keeps its queue even so, since other queries may wait for that.
                let Some((node, position)) = found.filter(|_| !(is_reset && is_query)) else {
                    fresh.extend(is_query.then_some((id, at)));
                    resume.added.extend(is_query.then(|| name.clone()));
                    continue;
                };
                let origin = origins.entry(node).or_insert_with(|| origin(label, kernel, (node, &saved[node])));
                let holder = &saved[node].holders[position];
                let lacks_events = matches!(kernel, Kernel::Join(_)) && origin.feeds.contains(&None);
                if is_reset {
                    continue;
                } else if holder.definition != *definition || lacks_events {
                    changed.insert(name.clone());
                }
                origin.holders[at] = Some(position);
                let began = holder.began.filter(|&began| !has_caught_up(plan, id, began, horizon));
                resume.began.extend(began.map(|began| ((id, at), began)));
                heirs.entry(node).or_insert(id);
                kept.extend(is_query.then(|| (name.clone(), id)));
            }
            if matches!(kernel, Kernel::Enrich(_)) && origins.is_empty() {
                resume.table_rows.insert(id, Batch::default());
            }
            resume.origins.push(origins.into_values().collect());
        }
        if !changed.is_empty() {
            return Err(RestoreError::Changed(changed.into_iter().collect()));
        }
        resume.start = match start {
            // Until the watermark passes the first event, all of them wait, and a new query misses nothing.
            Start::AtWatermark => seen.filter(|seen| seen.0 < watermark).map(|_| watermark),
            Start::AfterEvents(present) => {
                // A new query may get waiting events through a node that it shares. It must not if they lack its columns.
                let mut feeds = resume.origins.iter().flatten().flat_map(|origin| origin.feeds.iter().flatten());
                let present = if feeds.any(|feed| feed.1.contains(&None)) { Micros::MAX } else { present };
                last_given.map(|last| watermark.max(last.min(present) + 1))
            }
        };
        resume.began.extend(fresh.into_iter().filter_map(|holder| Some((holder, resume.start?))));
        let gone = unclaimed.into_iter().filter(|((_, role), left)| role == "query" && !left.is_empty());
        (resume.removed, resume.unordered) = (gone.map(|gone| gone.0.0).collect(), unordered);
        resume.carry_counts(&share.counts, &heirs, &kept.into_iter().collect());
        let began = |node, at| resume.began.get(&(node, at)).copied();
        let is_settled = |node| began(node, 0).is_some_and(|began| has_settled(plan, node, began, horizon));
        if let Cow::Owned(apart) = plan.with_cohorts(began, is_settled) {
            // A scope that has been split has the registers that it had.
            for (id, origins) in resume.origins.iter_mut().enumerate() {
                let (Kernel::Reactor(whole), Kernel::Reactor(split)) =
                    (&plan.nodes[id].kernel, &apart.nodes[id].kernel)
                else {
                    continue;
                };
                let pairs = split.statements.iter().zip(&whole.statements);
                let scopes: BTreeMap<usize, usize> = pairs.map(|(split, whole)| (split.scope, whole.scope)).collect();
                for origin in origins {
                    origin.registers = scopes.values().map(|&scope| origin.registers[scope].clone()).collect();
                }
            }
            resume.plan = Arc::new(apart);
        }
        if let Start::AtWatermark = start {
            resume.refills = refills(&resume.plan, &resume.origins);
        }
        Ok(resume)
    }

    fn unfitted(plan: &Arc<Plan>, clock: Option<SavedClock>, records: Vec<Record>) -> Option<Self> {
        let mut by_label: HashMap<usize, Vec<usize>> = HashMap::new();
        for (at, record) in records.iter().enumerate() {
            record.nodes.iter().for_each(|&node| by_label.entry(node).or_default().push(at));
        }
        Some(Self {
            given: plan.clone(),
            plan: plan.clone(),
            clock: clock?,
            began: Began::new(),
            origins: Vec::new(),
            counts: BTreeMap::new(),
            unordered: Vec::new(),
            table_rows: BTreeMap::new(),
            refills: Refills::new(),
            records,
            by_label,
            start: None,
            added: Vec::new(),
            removed: Vec::new(),
        })
    }

    /// For state that this very plan has saved, which needs no labels.
    #[cfg(feature = "differential")]
    pub(crate) fn of_same_plan(plan: &Arc<Plan>, share: super::Share) -> Option<Self> {
        let same = |count: usize| (0..count).map(Some).collect::<Vec<_>>();
        let origin = |(node, own): (NodeId, &epl_compiler::plan::Node)| {
            let scopes = if let Kernel::Reactor(reactor) = &own.kernel { &reactor.scopes[..] } else { &[] };
            let feeds = own.feeds.iter().enumerate().map(|(at, &id)| Some((at, same(plan.feeds[id].columns.len()))));
            let registers = scopes.iter().map(|scope| vec![same(scope.registers.len()); scopes.len()]).collect();
            vec![Origin { node, holders: same(plan.holder_count(node)), feeds: feeds.collect(), registers }]
        };
        let origins = plan.nodes.iter().enumerate().map(origin).collect();
        Some(Self { origins, ..Self::unfitted(plan, share.clock, share.records)? })
    }

    /// `heirs` has the node that takes the counts of each saved one, and `kept` that of each query that goes on.
    fn carry_counts(
        &mut self,
        counts: &[super::SavedCounts],
        heirs: &HashMap<usize, NodeId>,
        kept: &HashMap<String, NodeId>,
    ) {
        let ids: HashMap<&String, usize> = self.plan.queries.iter().map(|query| &query.name).zip(0..).collect();
        for saved in counts {
            if let Some(&node) = heirs.get(&saved.node) {
                let traps = saved.traps.iter().copied().collect();
                let counts = Tally { events: saved.events, rows: saved.rows, traps, ..Tally::default() };
                self.counts.entry(node).or_default().absorb(&counts);
            }
            for (name, rows) in &saved.printed {
                let Some((&node, &query)) = kept.get(name).zip(ids.get(name)) else { continue };
                if self.plan.queries[query].is_printed {
                    *self.counts.entry(node).or_default().printed.entry(query).or_default() += rows;
                }
            }
        }
    }

    pub(crate) fn records_of(&self, label: usize) -> impl Iterator<Item = &Record> {
        self.by_label.get(&label).into_iter().flatten().map(|&at| &self.records[at])
    }

    pub(crate) fn check_plan(&self, plan: &Arc<Plan>) -> Result<(), RestoreError> {
        if Arc::ptr_eq(plan, &self.given) { Ok(()) } else { Err(RestoreError::OtherPlan) }
    }

    /// An event that ends before this is late.
    pub fn watermark(&self) -> Micros {
        self.clock.watermark
    }

    /// Queries that were added lately are kept apart from those that they would run with. If some are, this is the
    /// first watermark at which a new snapshot would be resumed with fewer of them apart.
    pub fn shares_more_at(&self) -> Option<Micros> {
        let is_apart = |(leader, family): &(&NodeId, &Family)| {
            self.plan.sharing.families.get(leader).is_none_or(|now| now.variants != family.variants)
        };
        let members = self.given.sharing.families.iter().filter(is_apart).flat_map(|family| family.1.variants.concat());
        let times = members.filter_map(|node| settles_at(&self.given, node, *self.began.get(&(node, 0))?));
        times.filter(|&time| time > self.clock.horizon).min()
    }

    /// The plan that runs, in which the queries that were added lately may share less.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// The names of the queries that start afresh.
    pub fn added(&self) -> &[String] {
        &self.added
    }

    /// Those see no event that ends before this. There is no such time if they miss none.
    pub fn start(&self) -> Option<Micros> {
        self.start
    }

    /// The names of the queries whose state is dropped.
    pub fn removed(&self) -> &[String] {
        &self.removed
    }

    /// The reference tables in which a new query looks up what the snapshot does not hold. Give their rows so far to
    /// [`Resume::fill_table`], or send them again as updates. Until then that query finds nulls.
    pub fn unfilled_tables(&self) -> BTreeSet<StreamId> {
        self.table_rows.keys().map(|&node| self.plan.feeds[self.plan.nodes[node].feeds[1]].stream).collect()
    }

    /// Forgets the saved rows of `table`, which thus becomes one of [`Resume::unfilled_tables`].
    pub fn empty_table(&mut self, table: StreamId) {
        for feed in self.plan.streams[table].readers.iter().map(|&feed| &self.plan.feeds[feed]) {
            let node = &self.plan.nodes[feed.node];
            if matches!(node.kernel, Kernel::Enrich(_)) && self.plan.feeds[node.feeds[1]].stream == table {
                self.table_rows.insert(feed.node, Batch::default());
                self.origins[feed.node]
                    .iter_mut()
                    .for_each(|origin| (origin.holders[0], origin.feeds[1]) = (None, None));
            }
        }
    }

    /// Takes earlier updates of one of [`Resume::unfilled_tables`], in any order. It passes over any other events.
    pub fn fill_table(&mut self, updates: &Events) {
        for (&node, rows) in &mut self.table_rows {
            let feed = &self.plan.feeds[self.plan.nodes[node].feeds[1]];
            let types = self.plan.streams[feed.stream].fields.iter().map(|field| field.ty);
            if updates.stream == Some(feed.stream) && updates.batch.has_layout(types) {
                rows.append(project(&updates.batch, &feed.columns));
            }
        }
    }
}
