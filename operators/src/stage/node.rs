//! One node of a stage: its queues, its timers and its kernel, behind a cursor.

mod saved;

use epl_compiler::plan::{self, NodeId, Output, Route};
use epl_compiler::time::Micros;
use epl_compiler::{Limit, Plan};

use super::family::Counts;
use super::reorder::Reorder;
use super::scan::Scan;
use super::ticks::Ticker;
use super::{Run, Worker};
use crate::data::Batch;
use crate::data::size::Size;
use crate::kernel::{self, BEGINNING, Context, Gauge, Kernel};
use crate::notice::{Rejection, Tally};

/// The most ticks of one timer that one step makes.
const TICKS_PER_STEP: Micros = 2048;
/// How many ticks past the last one that is known to be needed a step makes, so that steps are not tiny.
const SPARE_TICKS: Micros = 64;
/// About how many events `SPLIT` makes in one step.
const COPIES_PER_STEP: u64 = 1 << 14;

pub(super) struct Node {
    pub id: NodeId,
    kernel: Box<dyn Kernel>,
    /// One for each feed.
    queues: Vec<Reorder>,
    /// The feeds that read timers, once the run has begun.
    tickers: Vec<(usize, Ticker)>,
    /// The feeds of which every match needs an event, and how far from such an event a tick can be in a match.
    required: Option<(Vec<usize>, Micros)>,
    /// See [`operands`].
    operands: Vec<usize>,
    /// The end of the latest event of the required feeds.
    last_required: Micros,
    /// The end of the latest event of any feed, ticks apart.
    last_event: Micros,
    /// The kernel has been given every event that ends before this.
    loaded: Micros,
    /// Every row that ends before this has been made.
    pub cursor: Micros,
    /// It sees no event before this, if it was added to a run under way.
    began: Option<Micros>,
    resumed_at: Micros,
    /// The most events of one feed for a step, if `SPLIT` makes many of each row.
    most_events: Option<usize>,
    pub gauge: Gauge,
    pub tally: Tally,
    pub counts: Counts,
    /// The rows of the last step that are for one output only.
    pub directed: Vec<(usize, Batch)>,
}

/// The feed of each operand that a row of `node` needs an event of. Of several branches, the shortest counts.
pub(super) fn operands(plan: &Plan, node: NodeId) -> Vec<usize> {
    let searches = kernel::join_of(plan, node).into_iter().flat_map(|join| &join.searches);
    let is_event = |&input: &usize| plan.streams[plan.feeds[plan.nodes[node].feeds[input]].stream].ticks.is_none();
    let inputs = |search: &plan::Search| -> Vec<usize> {
        let lists = search.steps.iter().filter_map(|step| match step {
            plan::Step::Collect(collect) if !collect.cardinality.accepts(0) => Some(collect.lookup.alias),
            _ => None,
        });
        search.plain.iter().copied().chain(lists).filter_map(|alias| search.tables[alias]).filter(is_event).collect()
    };
    searches.map(inputs).min_by_key(Vec::len).unwrap_or_default()
}

impl Node {
    /// How many operands it has, and how many of those have an event in its kernel, or waiting before `horizon`.
    pub fn operands_held(&self, horizon: Micros) -> (usize, usize) {
        let has_event = |&&input: &&usize| {
            self.kernel.held(input) > 0 || self.queues[input].earliest().is_some_and(|time| time < horizon)
        };
        (self.operands.len(), self.operands.iter().filter(has_event).count())
    }

    pub fn new(plan: &Plan, id: NodeId, worker: Worker) -> Self {
        let required = match &plan.nodes[id].kernel {
            plan::Kernel::Join(join) => {
                let inputs: Vec<usize> =
                    (0..join.tables.len()).filter(|&input| join.tables[input].is_required).collect();
                Some(inputs).filter(|inputs| !inputs.is_empty()).zip(join.span)
            }
            _ => None,
        };
        let split = |output: &Output| if let Output::Insert(insert) = output { insert.split } else { None };
        let copies = plan.nodes[id].outputs.iter().filter_map(split).max();
        Self {
            id,
            began: None,
            resumed_at: BEGINNING,
            most_events: copies.map(|copies| COPIES_PER_STEP.div_ceil(copies) as usize),
            gauge: Gauge::new(plan.limits.get(Limit::State)),
            kernel: kernel::new(plan, id),
            queues: plan.nodes[id].feeds.iter().map(|_| Reorder::default()).collect(),
            tickers: Vec::new(),
            required,
            operands: operands(plan, id),
            last_required: BEGINNING,
            last_event: BEGINNING,
            loaded: BEGINNING,
            cursor: BEGINNING,
            tally: Tally { node: id, worker: worker.index, ..Tally::default() },
            counts: Counts::new(plan, id),
            directed: Vec::new(),
        }
    }

    pub fn push(&mut self, input: usize, events: Batch) {
        self.gauge.spend(events.len());
        self.queues[input].push(match self.began {
            Some(began) if self.cursor <= began => saved::from(began, events),
            _ => events,
        });
    }

    /// Whether it holds more than the limit on state.
    #[inline]
    pub fn is_too_large(&mut self) -> bool {
        let Self { gauge, kernel, queues, .. } = self;
        gauge.check(|sample| kernel.heap(sample) + queues.iter().map(|queue| queue.heap(sample)).sum::<usize>())
    }

    /// The error for that, at `time`. It names the query that holds the most.
    pub fn overflow(&self, plan: &Plan, time: Micros) -> Rejection {
        let largest = self.kernel.largest();
        let (node, query) = match &plan.nodes[self.id].kernel {
            plan::Kernel::Reactor(reactor) => (self.id, Some(reactor.statements[largest].query)),
            _ => (plan.nodes_of(&self.id, largest)[0], None),
        };
        let mut cause =
            format!("its state has grown past {}; {}", plan.limits.show(Limit::State), Limit::State.advice());
        if self.queues.iter().map(|queue| queue.heap(usize::MAX)).sum::<usize>() > self.gauge.limit / 2 {
            cause += "; it is mostly events that wait for the clock";
        }
        Rejection { time, position: None, node: Some(node), query, cause }
    }

    pub fn start_timers(&mut self, plan: &Plan, worker: Worker, first_event: Micros) {
        let feeds = plan.nodes[self.id].feeds.iter().map(|&feed| &plan.feeds[feed]).enumerate();
        let is_here = |route: &Route| !matches!(route, Route::Single(number) if number % worker.peers != worker.index);
        if is_here(feeds.clone().next().map_or(&Route::Single(0), |(_, feed)| &feed.route)) {
            self.kernel.start(first_event.max(self.cursor));
        }
        let ticker = |(input, feed): (usize, &plan::Feed)| {
            let ticker = Ticker::new(&plan.streams[feed.stream], self.began.unwrap_or(first_event))?;
            // After a restore, a join gets again the ticks that it would still hold.
            let held = kernel::join_of(plan, self.id).map_or(0, |join| join.tables[input].retention + 1);
            Some((input, Ticker { next: ticker.at_or_after(self.cursor - held), ..ticker }))
        };
        self.tickers = feeds.filter(|(_, feed)| is_here(&feed.route)).filter_map(ticker).collect();
    }

    /// The earliest time at which it has anything to do, given the events that it has.
    pub fn next_work(&self) -> Micros {
        if self.cursor < self.loaded {
            return self.cursor;
        }
        let reach = self.required.as_ref().map_or(Micros::MAX, |(_, span)| self.last_required + span);
        let ticks = self.tickers.iter().map(|(_, ticker)| ticker.next).filter(|&tick| tick <= reach);
        let events = self.queues.iter().filter_map(Reorder::earliest);
        ticks.chain(events).chain(self.kernel.next_due()).min().unwrap_or(Micros::MAX).max(self.cursor)
    }

    /// Moves the cursor over a time in which there is nothing to do.
    pub fn skip_to(&mut self, time: Micros) {
        if time > self.cursor {
            (self.cursor, self.loaded) = (time, time);
        }
    }

    /// Moves the cursor some way towards `limit`, before which no more events will come. Returns the rows made.
    pub fn step(&mut self, limit: Micros, run: Run<'_>, rejections: &mut Vec<Rejection>) -> Batch {
        if self.cursor == self.loaded {
            if self.next_work() >= limit {
                self.skip_to(limit);
                return Batch::default();
            }
            self.load(limit, run, rejections);
        }
        let until = self.loaded;
        let (kernel, mut context) = self.context(run, rejections);
        let (rows, reached) = kernel.run(until, &mut context);
        self.cursor = self.cursor.max(reached);
        let made = self.directed.iter().fold(rows.len(), |count, (_, rows)| count + rows.len());
        self.tally.rows += made as u64;
        self.gauge.spend(made);
        rows
    }

    /// Gives the kernel the next slice of events and ticks.
    fn load(&mut self, limit: Micros, run: Run<'_>, rejections: &mut Vec<Rejection>) {
        let mut until = self.queues.iter().fold(limit, |until, queue| queue.slice_end(until));
        if let Some(most) = self.most_events {
            until = self.queues.iter().filter_map(|queue| queue.end_of_first(most)).fold(until, Micros::min);
        }
        let makes_ticks = self.skip_idle_ticks(&mut until);
        let mut batches: Vec<Batch> = self.queues.iter_mut().map(|queue| queue.take_before(until)).collect();
        let last_end = |input: usize| batches[input].end_times().last().copied();
        let required = self.required.iter().flat_map(|required| &required.0);
        self.last_required = required.filter_map(|&input| last_end(input)).fold(self.last_required, Micros::max);
        self.last_event = (0..batches.len()).filter_map(last_end).fold(self.last_event, Micros::max);
        for (input, ticker) in self.tickers.iter_mut().filter(|_| makes_ticks) {
            let feed = &run.plan.feeds[run.plan.nodes[self.id].feeds[*input]];
            let ticks = ticker.take_before(until, feed.stream, &run.plan.streams[feed.stream]);
            let mut failures = Vec::new();
            let mut scan = Scan { events: &ticks, node: self.id, rejections: &mut failures };
            let rows = scan.filter(&feed.filter);
            scan.route(feed, rows.as_deref(), run.worker, |worker, share| {
                if worker == run.worker.index {
                    batches[*input] = share;
                }
            });
            rejections.extend(failures.into_iter().filter(|failure| failure.time >= self.resumed_at));
        }
        for (input, events) in batches.into_iter().enumerate().filter(|(_, events)| !events.is_empty()) {
            self.tally.events += events.len() as u64;
            if let Some(family) = run.plan.sharing.families.get(&self.id) {
                self.counts.add_events(&family.join.tables[input], &events);
            }
            self.gauge.spend(events.len());
            let (kernel, mut context) = self.context(run, rejections);
            kernel.load(input, events, &mut context);
        }
        let held: usize = (0..self.queues.len()).map(|input| self.kernel.held(input)).sum();
        (self.loaded, self.tally.most_held) = (until, self.tally.most_held.max(held as u64));
    }

    /// Skips the ticks that are too far from every event to be in a match, and shortens the slice to a bounded
    /// number of the others. Returns whether the slice needs any.
    ///
    /// The ticks just before an event are made when that event is loaded, although the cursor may have passed
    /// them: a match that has both is not due before the event.
    fn skip_idle_ticks(&mut self, until: &mut Micros) -> bool {
        let mut needed_until = Micros::MAX;
        if let Some((inputs, span)) = &self.required {
            let next_event =
                inputs.iter().filter_map(|&input| self.queues[input].earliest()).min().filter(|time| time < until);
            let is_near_last = |ticker: &Ticker| ticker.next <= self.last_required + span;
            let event = match next_event {
                _ if self.tickers.iter().any(|(_, ticker)| is_near_last(ticker)) => {
                    self.last_required.max(self.cursor - span)
                }
                Some(event) => {
                    self.tickers.iter_mut().for_each(|(_, ticker)| ticker.next = ticker.at_or_after(event - span));
                    event
                }
                None => return false,
            };
            needed_until = event + span + 1;
        }
        for (_, ticker) in &self.tickers {
            let after = |time: Micros, ticks: Micros| time.saturating_add(ticker.period.saturating_mul(ticks));
            let most = after(ticker.next.max(self.cursor), TICKS_PER_STEP).min(after(needed_until, SPARE_TICKS));
            *until = most.min(*until);
        }
        true
    }

    /// Counts what was still waiting for the clock when it stopped.
    pub fn count_pending(&mut self, run: Run<'_>) {
        let mut rejections = Vec::new();
        let (contents, tickers) = (self.queues.iter().map(Reorder::contents).collect::<Vec<_>>(), self.tickers.clone());
        let (id, cursor, last_event) = (self.id, self.cursor, self.last_event);
        let (kernel, mut context) = self.context(run, &mut rejections);
        kernel.count_pending(&mut context);
        if matches!(run.plan.nodes[id].kernel, plan::Kernel::Suppress(_)) {
            context.tally.add_pending(contents[0].len(), contents[0].end_times().last().copied());
        }
        let Some(join) = kernel::join_of(run.plan, id) else { return };
        let is_trigger = |input: usize| join.searches.iter().any(|search| search.tables[search.trigger] == Some(input));
        for (input, waiting) in contents.iter().enumerate().filter(|(input, _)| is_trigger(*input)) {
            if context.counts(input) {
                let variants = waiting.variants(join.tables[input].variant);
                for (row, &due) in waiting.end_times().iter().enumerate() {
                    context.tally_of(variants.map(|variants| variants[row])).add_pending(1, Some(due));
                }
            }
        }
        for (search, (input, ticker)) in join.searches.iter().flat_map(|s| tickers.iter().map(move |t| (s, t))) {
            if search.tables[search.trigger] != Some(*input) || join.aliases.len() == 1 {
                continue;
            }
            let closing = if let plan::Extent::OpenEnd(within) = search.extent {
                let opening = last_event - (last_event - ticker.next).rem_euclid(ticker.period);
                Some(opening + within).filter(|&closing| closing >= cursor)
            } else {
                // Windows that slide overlap, and the last to hold an event ends up to a whole span after it.
                let reach = last_event + join.span.unwrap_or(0);
                Some(reach - (reach - ticker.next).rem_euclid(ticker.period))
                    .filter(|&closing| closing >= ticker.at_or_after(cursor))
            };
            context.tally.has_open_window |= closing.is_some();
            context.tally.add_pending(0, closing);
        }
    }

    fn context<'a>(
        &'a mut self,
        run: Run<'a>,
        rejections: &'a mut Vec<Rejection>,
    ) -> (&'a mut dyn Kernel, Context<'a>) {
        let context = Context {
            plan: run.plan,
            node: self.id,
            is_first_worker: run.worker.index == 0,
            first_event: self.began.unwrap_or(run.first_event),
            tally: &mut self.tally,
            gauge: &mut self.gauge,
            variants: &mut self.counts.variants,
            directed: &mut self.directed,
            rejections,
        };
        (&mut *self.kernel, context)
    }
}
