//! The interval join: keeps events by key, and searches from each trigger for the rest of its matches.
//!
//! The plan's module says what a search is and what it costs. An event leaves when its table's retention has
//! passed, and a key leaves at most one retention after its last event.

mod collect;
mod first;
mod output;
mod partial;
mod saved;
mod search;
mod serial;
mod table;
mod triggers;

use std::sync::Arc;

use epl_compiler::plan::{self, Step, Trap};
use epl_compiler::time::{self, Micros};

use self::output::Located;
use self::partial::{Partials, View};
use self::search::{CHUNK, Progress, Searcher, follower};
use self::serial::Partitions;
use self::table::Table;
use self::triggers::Triggers;
use super::{BEGINNING, Context, Kernel};
use crate::aggregate::Aggregator;
use crate::data::key::Dictionary;
use crate::data::{Batch, Place};
use crate::eval::{Failures, UserState};
use crate::notice::Rejection;
use crate::snapshot::{Loader, Saver};

/// The most matches found in one call, unless a single instant has more.
const ROOM: usize = 1 << 16;
/// The same under `BATCHMODE`, where each match that is kept rules out many that have not been looked for yet.
const BATCHMODE_ROOM: usize = 1 << 11;
/// About what a match takes as a row. Those of one instant are all held at once, and so count as state.
const MATCH_BYTES: usize = 200;

pub(super) struct Join {
    plan: Arc<plan::Join>,
    store: Store,
    searches: Vec<SearchState>,
    partitions: Partitions,
    /// Every trigger that is due before this has been searched from.
    cursor: Micros,
    /// How many triggers of each search to take at once. It adapts to how many matches they have.
    pace: usize,
    /// The longest that any state outlives the event that it came from.
    memory: Micros,
    /// When keys are next looked through, if there may be any.
    sweep_after: Option<Micros>,
    /// The end of the latest event.
    latest: Micros,
}

struct Store {
    tables: Vec<Table>,
    /// The keys of all the indexes, so that a slot found for one table is good for the others.
    dictionary: Dictionary,
}

struct SearchState {
    triggers: Triggers,
    aggregators: Vec<Option<Box<dyn Aggregator>>>,
}

/// What one attempt at a run of instants has to report, if it is not abandoned.
#[derive(Default)]
struct Findings {
    /// Each with the number of its search.
    failures: Vec<(usize, Failures)>,
    /// The search, the trigger's row and the number of ties.
    ties: Vec<(usize, u32, u32)>,
    tried: usize,
    searched: u64,
}

impl Findings {
    /// Runs `action` with a searcher for the search at `index`.
    fn search<'a, T>(
        &mut self,
        (plan, store, index): (&'a plan::Join, &'a Store, usize),
        search: &'a mut SearchState,
        state: Option<&'a mut UserState>,
        first_event: Micros,
        action: impl FnOnce(&mut Searcher<'a>) -> T,
    ) -> T {
        let view = View { join: plan, search: &plan.searches[index], tables: &store.tables };
        let (dictionary, aggregators) = (&store.dictionary, &mut search.aggregators);
        let mut searcher = Searcher {
            view,
            dictionary,
            aggregators,
            state,
            first_event,
            room: usize::MAX,
            tried: 0,
            failures: Vec::new(),
            ties: Vec::new(),
            searched: 0,
        };
        let result = action(&mut searcher);
        self.tried += searcher.tried;
        self.searched += searcher.searched;
        self.ties.extend(searcher.ties.into_iter().map(|(row, count)| (index, row, count)));
        if !searcher.failures.is_empty() {
            self.failures.push((index, searcher.failures));
        }
        result
    }
}

fn collects(search: &plan::Search) -> impl Iterator<Item = &plan::Collect> {
    let steps = search.steps.iter().chain(&search.serial).chain(&search.finish);
    steps.filter_map(|step| if let Step::Collect(collect) = step { Some(collect) } else { None })
}

impl Join {
    pub fn new(plan: Arc<plan::Join>) -> Self {
        let search_state = |search: &plan::Search| {
            let slots =
                collects(search).flat_map(|collect| &collect.aggregates).map(|aggregate| aggregate.slot + 1).max();
            SearchState {
                triggers: Triggers::new(search),
                aggregators: (0..slots.unwrap_or(0)).map(|_| None).collect(),
            }
        };
        let floor_memory = if plan.is_batchmode { plan.span.unwrap_or(2 * time::LIMIT) } else { 0 };
        let mut tables: Vec<Table> = plan.tables.iter().map(Table::new).collect();
        for (search, step) in
            plan.searches.iter().flat_map(|search| search.steps.iter().map(move |step| (search, step)))
        {
            if let Step::Bind(lookup) | Step::Collect(plan::Collect { lookup, .. }) = step
                && let Some(table) = follower(search, lookup).and_then(|alias| search.tables[alias])
            {
                tables[table].indexes[lookup.index].ordinals = Some(Vec::new());
            }
        }
        Self {
            // Until there is a floor, a search under `BATCHMODE` has the whole window to go through.
            pace: if plan.is_batchmode { 1 } else { CHUNK },
            store: Store { tables, dictionary: Dictionary::default() },
            searches: plan.searches.iter().map(search_state).collect(),
            partitions: Partitions::default(),
            cursor: BEGINNING,
            memory: plan.tables.iter().map(|table| table.retention).fold(floor_memory, Micros::max),
            sweep_after: None,
            latest: BEGINNING,
            plan,
        }
    }

    /// When the trigger is due that has `skipped` before it, in the search where that is soonest.
    fn nth_due(&self, skipped: usize) -> Option<Micros> {
        let due = |SearchState { triggers, .. }: &SearchState| {
            triggers.nth_due(&self.store.tables[triggers.table], self.cursor, skipped)
        };
        self.searches.iter().filter_map(due).min()
    }

    /// The matches of each search up to `until`, or `None` if one has more than `room`.
    fn find(
        &mut self,
        until: Micros,
        room: usize,
        first_event: Micros,
        findings: &mut Findings,
    ) -> Option<Vec<Partials>> {
        let mut all = Vec::new();
        for (index, search) in self.searches.iter_mut().enumerate() {
            let rows = search.triggers.between(&self.store.tables[search.triggers.table], self.cursor, until);
            let mut found = Partials::default();
            let progress = findings.search((&self.plan, &self.store, index), search, None, first_event, |searcher| {
                let mut triggers = Partials::of_triggers(searcher.view.search, rows);
                if searcher.view.search.binds_in_order {
                    found = searcher.likely_kept(triggers, &self.partitions);
                    return Progress::Continue(());
                }
                if self.plan.is_batchmode && searcher.view.search.plain.len() > 1 && searcher.view.search.has_floors() {
                    triggers.floors =
                        self.partitions.floors(searcher.view, &triggers).iter().map(|floor| floor.time).collect();
                }
                searcher.room = room;
                searcher.run(&searcher.view.search.steps, triggers, &mut found)
            });
            progress.continue_value()?;
            all.push(found);
        }
        Some(all)
    }

    /// Goes through the matches in order. Returns those that are kept or, with state, their rows.
    fn serialize(
        &mut self,
        found: Vec<Partials>,
        first_event: Micros,
        findings: &mut Findings,
    ) -> (Vec<Partials>, Batch) {
        let (plan, store) = (&*self.plan, &self.store);
        let view = |search| View { join: plan, search, tables: &store.tables };
        let found: Vec<(View<'_>, Partials)> = plan.searches.iter().map(view).zip(found).collect();
        let columns: Vec<_> = found.iter().map(|(view, matches)| serial::key_columns(*view, matches)).collect();
        let keys: Vec<_> =
            columns.iter().zip(&found).map(|(columns, found)| serial::keys(columns, found.1.len)).collect();
        let (mut kept, mut rows) = (vec![Vec::new(); found.len()], Batch::default());
        let located: Vec<Located<'_>> = found.iter().map(|(view, matches)| Located::new(*view, matches)).collect();
        let mut last_kept: Option<(usize, usize)> = None;
        for (index, at) in serial::in_order(&found) {
            let ((view, matches), partition) = (&found[index], self.partitions.get_mut(keys[index].get(at)));
            let is_another_group = last_kept.is_some_and(|(search, other)| {
                search == index
                    && view.search.plain.iter().all(|&alias| matches.rows[alias][at] == matches.rows[alias][other])
            });
            if !is_another_group && !partition.admits(located[index].start(at), plan.is_ordered) {
                continue;
            }
            if plan.is_stateful {
                let (search, state) = (&mut self.searches[index], Some(&mut partition.state));
                let passed = findings.search((plan, store, index), search, state, first_event, |searcher| {
                    let mut groups = Partials::default();
                    let _ = searcher.run(&view.search.serial, matches.take(&[at as u32]), &mut groups);
                    (0..groups.len as u32).for_each(|group| rows.append(searcher.rows(groups.take(&[group]))));
                    groups.len > 0
                });
                if !passed {
                    continue;
                }
            } else {
                kept[index].push(at as u32);
            }
            if plan.is_batchmode {
                partition.keep(located[index].end(at));
                last_kept = Some((index, at));
            }
        }
        (found.iter().zip(kept).map(|(found, kept)| found.1.take(&kept)).collect(), rows)
    }

    /// In a family, the variant that a trigger of the search at `index` is for.
    fn variant(&self, index: usize, row: u32) -> Option<i64> {
        let table = self.searches[index].triggers.table;
        Some(self.store.tables[table].events.variants(self.plan.tables[table].variant)?[row as usize])
    }

    fn report(&self, findings: Findings, context: &mut Context<'_>) {
        context.tally.searched += findings.searched;
        for (index, row, count) in findings.ties {
            context.tally_of(self.variant(index, row)).count_trap(Trap::Tie, count.into());
        }
        let mut rejections = Vec::new();
        for (index, failures) in findings.failures {
            let triggers = &self.searches[index].triggers;
            let table = &self.store.tables[triggers.table];
            for (row, cause) in failures {
                let place =
                    Place { time: triggers.due_time(table, row as usize), ..table.events.ends.get(row as usize) };
                let nodes = context.plan.nodes_of(&context.node, self.variant(index, row).unwrap_or(0) as usize);
                rejections.extend(nodes.iter().map(|&node| Rejection::new(place, Some(node), cause.clone())));
            }
        }
        rejections.sort();
        rejections.dedup();
        context.rejections.extend(rejections);
    }

    fn expire(&mut self) {
        let (cursor, Store { tables, dictionary }) = (self.cursor, &mut self.store);
        self.searches.iter_mut().for_each(|search| search.triggers.expire(cursor));
        tables.iter_mut().zip(&self.plan.tables).for_each(|(table, plan)| table.expire(cursor - plan.retention));
        if self.sweep_after.is_none_or(|time| cursor <= time) {
            return;
        }
        let mut is_live = vec![false; dictionary.slots()];
        for (table, plan) in tables.iter_mut().zip(&self.plan.tables) {
            for (index, key) in table.indexes.iter_mut().zip(&plan.indexes) {
                if key.is_empty() { index.sweep(&mut [false]) } else { index.sweep(&mut is_live) }
            }
        }
        dictionary.retain(|slot| is_live[slot]);
        self.partitions.expire(cursor - self.memory);
        self.sweep_after = (self.latest + 2 * self.memory >= cursor - 1).then_some(cursor + self.memory);
    }
}

impl Kernel for Join {
    fn load(&mut self, input: usize, events: Batch, context: &mut Context<'_>) {
        let (plan, table) = (&self.plan.tables[input], &mut self.store.tables[input]);
        let Some((&first, &last)) = events.end_times().first().zip(events.end_times().last()) else { return };
        if context.counts(input) {
            plan.watches.iter().for_each(|watch| context.tally.count_trap(watch.trap, count_watched(watch, &events)));
        }
        self.latest = self.latest.max(last);
        self.sweep_after.get_or_insert(first + self.memory);
        let first_new = table.events.len();
        table.load(plan, events, &mut self.store.dictionary);
        let readers = self.searches.iter_mut().filter(|search| search.triggers.table == input);
        readers.for_each(|search| search.triggers.load(table, first_new, self.cursor));
    }

    fn run(&mut self, until: Micros, context: &mut Context<'_>) -> (Batch, Micros) {
        let plan = self.plan.clone();
        let mut rows = Batch::default();
        let Some(first_due) = self.nth_due(0).filter(|&due| due < until) else {
            self.cursor = until;
            self.expire();
            return (rows, until);
        };
        let (reached, mut found, mut findings) = loop {
            let reached = self.nth_due(self.pace - 1).map_or(until, |due| until.min(due + 1));
            let is_one_instant = self.pace == 1 || reached == first_due + 1;
            let room = if is_one_instant {
                context.gauge.limit / MATCH_BYTES
            } else if plan.is_batchmode {
                BATCHMODE_ROOM
            } else {
                ROOM
            };
            let mut findings = Findings::default();
            match self.find(reached, room, context.first_event, &mut findings) {
                // Which candidates `BATCHMODE` spares depends on the pace, and which errors are reported must not.
                Some(_) if plan.is_batchmode && !is_one_instant && !findings.failures.is_empty() => self.pace = 1,
                Some(found) => break (reached, found, findings),
                None if is_one_instant => {
                    context.gauge.is_over = true;
                    return (rows, self.cursor);
                }
                None => self.pace = self.pace.div_ceil(8),
            }
        };
        let count = |found: &[Partials]| found.iter().map(|matches| matches.len).sum::<usize>();
        let candidates = count(&found);
        if plan.is_batchmode || plan.is_stateful {
            (found, rows) = self.serialize(found, context.first_event, &mut findings);
        }
        if plan.is_batchmode && !plan.is_ordered {
            // How many candidates were tried depends on the pace, so only the ties of those that are kept count.
            findings.ties.clear();
            for (index, (search, kept)) in
                self.searches.iter_mut().zip(&found).enumerate().filter(|(_, found)| found.1.len > 0)
            {
                findings.search((&plan, &self.store, index), search, None, context.first_event, |searcher| {
                    searcher.count_ties_of(kept)
                });
            }
        }
        let is_wasteful = plan.is_batchmode && candidates > 4 * (count(&found) + rows.len()) + 32;
        let is_crowded = 2 * candidates > if plan.is_batchmode { BATCHMODE_ROOM } else { ROOM };
        let lists_all = !plan.searches.iter().all(|search| search.binds_in_order);
        // The triggers of one call all search from the floors that it began with.
        let floors_are_stale = candidates > 1 && findings.tried > 16 * self.pace + CHUNK;
        self.pace = if floors_are_stale || lists_all && (is_wasteful || is_crowded) {
            self.pace.div_ceil(2)
        } else {
            CHUNK.min(self.pace + self.pace.div_ceil(2))
        };

        for (index, (search, matches)) in
            self.searches.iter_mut().zip(found).enumerate().filter(|(_, found)| found.1.len > 0)
        {
            rows.append(findings.search((&plan, &self.store, index), search, None, context.first_event, |searcher| {
                searcher.rows(matches)
            }));
        }
        self.report(findings, context);
        self.cursor = reached;
        if reached == until {
            self.expire();
        }
        (rows.sorted(), reached)
    }

    fn held(&self, input: usize) -> usize {
        self.store.tables[input].live()
    }

    fn next_due(&self) -> Option<Micros> {
        self.nth_due(0).into_iter().chain(self.sweep_after).min()
    }

    fn count_pending(&self, context: &mut Context<'_>) {
        for (index, SearchState { triggers, .. }) in self.searches.iter().enumerate() {
            let table = &self.store.tables[triggers.table];
            // Idle ticks may or may not have been made, so the node counts their windows from the timer itself.
            let feed = &context.plan.feeds[context.plan.nodes[context.node].feeds[triggers.table]];
            if triggers.waits() && context.counts(triggers.table) && context.plan.streams[feed.stream].ticks.is_none() {
                for row in triggers.between(table, self.cursor, -BEGINNING) {
                    let due = triggers.due_time(table, row as usize);
                    context.tally_of(self.variant(index, row)).add_pending(1, Some(due));
                }
            }
        }
    }

    fn save(&self, saver: &mut Saver<'_>) {
        self.save_state(saver);
    }

    fn restore(&mut self, loader: &Loader<'_>) -> Option<()> {
        self.restore_state(loader)
    }

    fn largest(&self) -> usize {
        self.largest_variant()
    }
}

/// The number of `events` that end in one of the watched stretches.
fn count_watched(watch: &plan::Watch, events: &Batch) -> u64 {
    let (mut rest, mut count) = (events.end_times(), 0);
    while let Some(&time) = rest.first() {
        let from = watch.grid.at_or_after(time - watch.width + 1);
        let (before, through) =
            (rest.partition_point(|&t| t < from), rest.partition_point(|&t| t < from + watch.width));
        count += (through - before) as u64;
        rest = &rest[through..];
    }
    count
}
