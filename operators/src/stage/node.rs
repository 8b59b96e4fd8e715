//! One node of a stage: its queues, its timers and its kernel, behind a cursor.

use epl_compiler::Plan;
use epl_compiler::plan::{self, NodeId, Route};
use epl_compiler::time::Micros;
use serde::{Deserialize, Serialize};

use super::family::Counts;
use super::reorder::Reorder;
use super::scan::Scan;
use super::ticks::Ticker;
use super::{Run, Worker};
use crate::data::Batch;
use crate::kernel::{self, BEGINNING, Context, Kernel};
use crate::notice::{Rejection, Tally};

/// The most ticks of one timer that one step makes.
const TICKS_PER_STEP: Micros = 2048;
/// How many ticks past the last one that is known to be needed a step makes, so that steps are not tiny.
const SPARE_TICKS: Micros = 64;

pub(super) struct Node {
    pub id: NodeId,
    kernel: Box<dyn Kernel>,
    /// One for each feed.
    queues: Vec<Reorder>,
    /// The feeds that read timers, once the run has begun.
    tickers: Vec<(usize, Ticker)>,
    /// The feeds of which every match needs an event, and how far from such an event a tick can be in a match.
    required: Option<(Vec<usize>, Micros)>,
    /// The end of the latest event of those feeds.
    last_required: Micros,
    /// The end of the latest event of any feed, ticks apart.
    last_event: Micros,
    /// The kernel has been given every event that ends before this.
    loaded: Micros,
    /// Every row that ends before this has been made.
    pub cursor: Micros,
    pub tally: Tally,
    pub counts: Counts,
    /// The rows of the last step that are for one output only.
    pub directed: Vec<(usize, Batch)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NodeSnapshot {
    queued: Vec<Batch>,
    tickers: Vec<(usize, Ticker)>,
    last_required: Micros,
    last_event: Micros,
    cursor: Micros,
    kernel: Vec<u8>,
}

impl Node {
    pub fn new(plan: &Plan, id: NodeId, worker: Worker) -> Self {
        let required = match &plan.nodes[id].kernel {
            plan::Kernel::Join(join) => {
                let inputs: Vec<usize> =
                    (0..join.tables.len()).filter(|&input| join.tables[input].is_required).collect();
                Some(inputs).filter(|inputs| !inputs.is_empty()).zip(join.span)
            }
            _ => None,
        };
        Self {
            id,
            kernel: kernel::new(plan, id),
            queues: plan.nodes[id].feeds.iter().map(|_| Reorder::default()).collect(),
            tickers: Vec::new(),
            required,
            last_required: BEGINNING,
            last_event: BEGINNING,
            loaded: BEGINNING,
            cursor: BEGINNING,
            tally: Tally { node: id, worker: worker.index, ..Tally::default() },
            counts: Counts::new(plan.sharing.families.get(&id)),
            directed: Vec::new(),
        }
    }

    pub fn push(&mut self, input: usize, events: Batch) {
        self.queues[input].push(events);
    }

    pub fn start_timers(&mut self, plan: &Plan, worker: Worker, first_event: Micros) {
        let feeds = plan.nodes[self.id].feeds.iter().map(|&feed| &plan.feeds[feed]).enumerate();
        let is_here = |route: &Route| !matches!(route, Route::Single(number) if number % worker.peers != worker.index);
        if is_here(feeds.clone().next().map_or(&Route::Single(0), |(_, feed)| &feed.route)) {
            self.kernel.start(first_event);
        }
        let here = feeds.filter(|(_, feed)| is_here(&feed.route));
        self.tickers = here
            .filter_map(|(input, feed)| Some((input, Ticker::new(&plan.streams[feed.stream], first_event)?)))
            .collect();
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
        let mut context = context(run, self.id, (&mut self.tally, &mut self.counts, &mut self.directed), rejections);
        let (rows, reached) = self.kernel.run(self.loaded, &mut context);
        self.cursor = self.cursor.max(reached);
        context.tally.rows += context.directed.iter().fold(rows.len(), |count, (_, rows)| count + rows.len()) as u64;
        rows
    }

    /// Gives the kernel the next slice of events and ticks.
    fn load(&mut self, limit: Micros, run: Run<'_>, rejections: &mut Vec<Rejection>) {
        let mut until = self.queues.iter().fold(limit, |until, queue| queue.slice_end(until));
        let makes_ticks = self.skip_idle_ticks(&mut until);
        let mut batches: Vec<Batch> = self.queues.iter_mut().map(|queue| queue.take_before(until)).collect();
        let last_end = |input: usize| batches[input].end_times().last().copied();
        let required = self.required.iter().flat_map(|required| &required.0);
        self.last_required = required.filter_map(|&input| last_end(input)).fold(self.last_required, Micros::max);
        self.last_event = (0..batches.len()).filter_map(last_end).fold(self.last_event, Micros::max);
        for (input, ticker) in self.tickers.iter_mut().filter(|_| makes_ticks) {
            let feed = &run.plan.feeds[run.plan.nodes[self.id].feeds[*input]];
            let ticks = ticker.take_before(until, feed.stream, &run.plan.streams[feed.stream]);
            let mut scan = Scan { events: &ticks, node: self.id, rejections };
            let rows = scan.filter(&feed.filter);
            scan.route(feed, rows.as_deref(), run.worker, |worker, share| {
                if worker == run.worker.index {
                    batches[*input] = share;
                }
            });
        }
        for (input, events) in batches.into_iter().enumerate().filter(|(_, events)| !events.is_empty()) {
            self.tally.events += events.len() as u64;
            if let Some(family) = run.plan.sharing.families.get(&self.id) {
                self.counts.add_events(&family.join.tables[input], &events);
            }
            self.kernel.load(
                input,
                events,
                &mut context(run, self.id, (&mut self.tally, &mut self.counts, &mut self.directed), rejections),
            );
        }
        self.loaded = until;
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
        let mut context =
            context(run, self.id, (&mut self.tally, &mut self.counts, &mut self.directed), &mut rejections);
        self.kernel.count_pending(&mut context);
        let Some(join) = kernel::join_of(run.plan, self.id) else { return };
        let is_trigger = |input: usize| join.searches.iter().any(|search| search.tables[search.trigger] == Some(input));
        for (input, queue) in self.queues.iter().enumerate().filter(|(input, _)| is_trigger(*input)) {
            let waiting = queue.contents();
            if context.counts(input) {
                let variants = waiting.variants(join.tables[input].variant);
                for (row, &due) in waiting.end_times().iter().enumerate() {
                    context.tally_of(variants.map(|variants| variants[row])).add_pending(1, Some(due));
                }
            }
        }
        for (search, (input, ticker)) in join.searches.iter().flat_map(|s| self.tickers.iter().map(move |t| (s, t))) {
            if search.tables[search.trigger] != Some(*input) || join.aliases.len() == 1 {
                continue;
            }
            let closing = if let plan::Extent::OpenEnd(within) = search.extent {
                let opening = self.last_event - (self.last_event - ticker.next).rem_euclid(ticker.period);
                Some(opening + within).filter(|&closing| closing >= self.cursor)
            } else {
                // Windows that slide overlap, and the last to hold an event ends up to a whole span after it.
                let reach = self.last_event + join.span.unwrap_or(0);
                Some(reach - (reach - ticker.next).rem_euclid(ticker.period))
                    .filter(|&closing| closing >= ticker.at_or_after(self.cursor))
            };
            context.tally.has_open_window |= closing.is_some();
            context.tally.add_pending(0, closing);
        }
    }

    pub fn snapshot(&self) -> NodeSnapshot {
        debug_assert_eq!(self.cursor, self.loaded, "a snapshot is taken between rounds");
        let queued = self.queues.iter().map(Reorder::contents).collect();
        let (tickers, last_required, cursor) = (self.tickers.clone(), self.last_required, self.cursor);
        NodeSnapshot {
            queued,
            tickers,
            last_required,
            last_event: self.last_event,
            cursor,
            kernel: self.kernel.snapshot(),
        }
    }

    pub fn restore(&mut self, snapshot: NodeSnapshot) -> postcard::Result<()> {
        self.queues.iter_mut().zip(snapshot.queued).for_each(|(queue, events)| queue.push(events));
        (self.tickers, self.last_required, self.last_event) =
            (snapshot.tickers, snapshot.last_required, snapshot.last_event);
        self.skip_to(snapshot.cursor);
        self.kernel.restore(&snapshot.kernel, snapshot.cursor)
    }
}

fn context<'a>(
    run: Run<'a>,
    node: NodeId,
    (tally, counts, directed): (&'a mut Tally, &'a mut Counts, &'a mut Vec<(usize, Batch)>),
    rejections: &'a mut Vec<Rejection>,
) -> Context<'a> {
    Context {
        plan: run.plan,
        node,
        is_first_worker: run.worker.index == 0,
        first_event: run.first_event,
        tally,
        variants: &mut counts.variants,
        directed,
        rejections,
    }
}
