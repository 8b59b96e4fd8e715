//! The input of a run, held in memory, and played to one plan after another within a budget.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam_channel::RecvTimeoutError;
use epl_compiler::relax::Inquiry;
use epl_connectors::{BadRow, Decoded, Inputs, Live, Round};
use signal_hook::consts::SIGINT;
use timely_epl::data::{Batch, Column, Position};
use timely_epl::plan::{Kernel, Purpose, StreamId};
use timely_epl::time::{LIMIT, Micros};
use timely_epl::{Engine, Events, Notice, Options, Plan, Source, Until};

use super::sighting::{Line, Sources};

/// Input past this many events is left unread.
pub(super) const MOST_EVENTS: usize = 1_000_000;
/// The budget of the query itself, and of each count of an alias's events.
pub(super) const WHOLE_RUN: Cost = Cost { rows: 2_000_000, work: 500_000_000, time: Duration::from_secs(60) };
/// The events by which the clock is moved on at a time.
const STRIDE: usize = 64;

pub(crate) struct Recording {
    pub(super) inquiry: Inquiry,
    pub(super) sources: Sources,
    pub(super) until: Until,
    /// Whether the run had more input than is held. `until` then says where that ends.
    pub(super) is_cut: bool,
    /// The time up to which all the events are held.
    pub(super) held_until: Micros,
    /// Whether there are rows after `until`. They are held too, to tell what it has cost.
    pub(super) has_later_rows: bool,
    pub(super) bad_rows: BTreeMap<Line, BadRow>,
    pub(super) events: usize,
    /// The ends of the first and the last event, the updates of tables apart.
    pub(super) extent: (Micros, Micros),
    /// The plan whose streams the reels are of.
    plan: Arc<Plan>,
    /// In order of their least time.
    reels: Vec<Reel>,
    /// The watermarks by which the clock is moved on.
    steps: Vec<Micros>,
}

/// A batch of events, taken apart so that each plan can be given the columns that it reads.
struct Reel {
    least: Micros,
    is_late: bool,
    stream: Option<StreamId>,
    places: Batch,
    starts: Vec<Micros>,
    columns: Vec<Column>,
}

impl Reel {
    fn new(events: &Events, is_late: bool) -> Option<Self> {
        let batch = &*events.batch;
        Some(Self {
            least: *batch.end_times().iter().min()?,
            is_late,
            stream: events.stream,
            places: batch.clone().with_columns(Vec::new()),
            starts: batch.start_times().to_vec(),
            columns: batch.columns().to_vec(),
        })
    }
}

/// How a replay differs from the run itself.
#[derive(Clone, Copy, Default)]
pub(super) struct Variation {
    pub until: Option<Until>,
    pub admits_late_rows: bool,
    /// A time at which the run is to begin, before its first event.
    pub outset: Option<Micros>,
    /// A time from which its rows are of no use.
    pub horizon: Option<Micros>,
}

/// What a replay has cost, or may.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// The weight of its rows.
    pub rows: u64,
    /// See [`Engine::work`].
    pub work: u64,
    /// It bounds the work that nothing counts, such as that of an Esper pattern's waiting attempts.
    pub time: Duration,
}

pub(super) struct Replay {
    /// The plan that the notices are of.
    pub plan: Arc<Plan>,
    pub cost: Cost,
    /// If the budget ran out, the time before which all the rows were given.
    pub cut_at: Option<Micros>,
    pub notices: Vec<Notice>,
}

impl Replay {
    /// The time by which all the timeouts and windows that it has left would be settled.
    pub fn pending_until(&self) -> Option<Micros> {
        let due = |notice: &Notice| if let Notice::Tally(tally) = notice { tally.pending_until } else { None };
        self.notices.iter().filter_map(due).max()
    }

    /// The names of the nodes that have dropped duplicates, and how many.
    pub fn duplicates(&self) -> Vec<(String, u64)> {
        let dropped = |notice: &Notice| {
            let Notice::Tally(tally) = notice else { return None };
            let (node, dropped) = (&self.plan.nodes[tally.node], tally.events.saturating_sub(tally.rows));
            let drops = matches!(&node.kernel, Kernel::Suppress(suppress) if suppress.purpose == Purpose::Duplicates);
            (drops && dropped > 0).then(|| (node.name.clone(), dropped))
        };
        self.notices.iter().filter_map(dropped).collect()
    }
}

impl Recording {
    /// Reads `inputs` for the program that `options` has compiled.
    pub fn read(sources: Vec<Source>, options: &Options, inputs: Inputs, until: Until) -> Result<Self> {
        let inquiry = Inquiry::new(sources, options)?;
        let plan = inquiry.reading_plan()?;
        let sources = Sources::new(inputs.describe().into_iter().map(|source| source.name).collect());
        let (files, live) = inputs.into_sources(&plan)?;
        let ((is_cut, bad_rows, events, extent, reels, steps), held_until) = (Default::default(), Micros::MAX);
        let is_later = |chunk| files.least_time(chunk) > until.latest();
        let has_later_rows = (0..files.chunk_count()).any(is_later);
        let mut all = Self {
            inquiry,
            sources,
            until,
            is_cut,
            held_until,
            has_later_rows,
            bad_rows,
            events,
            extent,
            plan,
            reels,
            steps,
        };
        for chunk in 0..files.chunk_count() {
            if all.events >= MOST_EVENTS {
                all.cut(files.least_time(chunk));
                break;
            }
            let mut decoded = files.load(chunk)?;
            // The run itself would not have read these.
            decoded.bad_rows.retain(|_| !is_later(chunk));
            all.add(decoded);
        }
        if !live.is_empty() {
            all.listen(live)?;
        }
        all.finish();
        Ok(all)
    }

    /// Reads live sources until they end, have given their share of the events, or Ctrl-C is pressed.
    fn listen(&mut self, live: Vec<Live>) -> Result<()> {
        // Once this is set, Ctrl-C ends the process as it usually does.
        let is_over = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register_conditional_default(SIGINT, is_over.clone())?;
        signal_hook::flag::register(SIGINT, is_over.clone())?;
        let share = MOST_EVENTS / live.len();
        let mut open: VecDeque<_> =
            live.into_iter().map(|live| (live.keeping_late_rows().start(1, || ()), 0)).collect();
        while let Some((rounds, mut taken)) = open.pop_front().filter(|_| !is_over.load(Ordering::SeqCst)) {
            match rounds.receiver.recv_timeout(Duration::from_millis(10)) {
                Ok(Round::Rows(decoded, watermark, _)) => {
                    taken += self.add(decoded);
                    if taken >= share || watermark > self.until.latest() {
                        self.cut(watermark);
                    } else {
                        open.push_front((rounds, taken));
                    }
                }
                Ok(Round::End(end)) => end?,
                Err(RecvTimeoutError::Timeout) => open.push_back((rounds, taken)),
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("internal error: a thread that reads the input has stopped")
                }
            }
        }
        is_over.store(true, Ordering::SeqCst);
        Ok(())
    }

    /// Returns the number of events.
    fn add(&mut self, decoded: Decoded) -> usize {
        let events = decoded.events.iter().map(|events| events.batch.len()).sum::<usize>();
        let late = decoded.late.iter().map(|events| events.batch.len()).sum::<usize>();
        self.reels.extend(decoded.events.iter().filter_map(|events| Reel::new(events, false)));
        self.reels.extend(decoded.late.iter().filter_map(|events| Reel::new(events, true)));
        self.bad_rows.extend(decoded.bad_rows.into_iter().map(|row| (self.sources.line_at(row.position), row)));
        self.events += events;
        events + late
    }

    /// Notes that events from `time` on may be missing.
    fn cut(&mut self, time: Micros) {
        self.held_until = self.held_until.min(time.saturating_sub(1));
        if self.held_until < self.until.latest() {
            (self.is_cut, self.until) = (true, Until::Time(self.held_until));
        }
    }

    /// Whether the clock can be run on past where it has stopped, with no event coming in that time.
    pub(super) fn has_seen_the_end(&self) -> bool {
        !self.has_later_rows && self.held_until >= LIMIT
    }

    fn finish(&mut self) {
        self.reels.sort_by_key(|reel| reel.least);
        let mut times: Vec<Micros> = self.timed_reels().flat_map(|reel| reel.places.end_times()).copied().collect();
        times.sort_unstable();
        let Some((&first, &last)) = times.first().zip(times.last()) else { return };
        self.steps = times.iter().copied().step_by(STRIDE).collect();
        self.steps.dedup();
        self.extent = (first, last);
        self.has_later_rows |= last > self.until.latest();
    }

    /// The time from the earliest start of an event to the latest end that the run has used.
    pub(super) fn length(&self) -> Micros {
        self.extent.1.min(self.until.latest())
            - self.timed_reels().flat_map(|reel| &reel.starts).fold(self.extent.0, |least, &start| least.min(start))
    }

    fn timed_reels(&self) -> impl Iterator<Item = &Reel> {
        let is_table = |reel: &Reel| reel.stream.is_some_and(|stream| self.plan.streams[stream].is_table());
        self.reels.iter().filter(move |reel| !reel.is_late && !is_table(reel))
    }

    /// Whether the input has an event of `stream`, even one that is late or lies after `until`.
    pub(super) fn has_events_of(&self, stream: &str) -> bool {
        self.plan.input(stream).is_some_and(|stream| self.reels.iter().any(|reel| reel.stream == Some(stream)))
    }

    /// Where the run's own clock has stopped.
    pub(super) fn last_time(&self) -> Micros {
        match self.until {
            Until::LastEvent => self.extent.1,
            Until::After(wait) => self.extent.1 + wait,
            Until::Time(time) => time,
        }
    }

    /// The end of the event on `line`, if a query reads it.
    pub(super) fn time_of(&self, line: Line) -> Option<Micros> {
        self.reels.iter().find_map(|reel| {
            let lineage =
                &reel.columns[self.plan.streams[reel.stream?].fields.iter().position(|field| field.is_lineage)?];
            let row = (0..lineage.len()).find(|&row| self.sources.lines(&lineage.get(row)) == [line])?;
            Some(reel.places.end_times()[row])
        })
    }

    /// The events of `reel` as `plan` reads them.
    fn events_for(&self, plan: &Plan, reel: &Reel) -> Result<Events> {
        let recorded = reel.stream.map(|stream| &self.plan.streams[stream]);
        let stream = recorded.and_then(|recorded| plan.input(&recorded.name));
        let column = |name: &String| {
            let at = recorded.and_then(|recorded| recorded.fields.iter().position(|field| field.name == *name));
            at.map(|at| reel.columns[at].clone()).with_context(|| format!("`{name}` has not been read"))
        };
        let fields = stream.iter().flat_map(|&stream| &plan.streams[stream].fields);
        let columns = fields.map(|field| column(&field.name)).collect::<Result<_>>()?;
        Ok(Events::new(stream, reel.places.clone().with_columns(columns).with_starts(reel.starts.clone())))
    }

    /// Runs `plan`, which prints one query. `take` gets each of its rows in order, and returns the row's weight.
    pub(super) fn play(
        &self,
        plan: &Arc<Plan>,
        variation: Variation,
        budget: Cost,
        mut take: impl FnMut(&Batch, usize) -> u64,
    ) -> Result<Replay> {
        let until = variation.until.unwrap_or(self.until);
        let mut engine = Engine::new(plan.clone(), until);
        if let Some(time) = variation.outset {
            engine.push(&Events::new(None, Batch::new(vec![time], vec![Position::new(0, 0)], Vec::new())));
        }
        let is_used = |reel: &&Reel| reel.least <= until.latest() && (variation.admits_late_rows || !reel.is_late);
        let mut reels = self.reels.iter().filter(is_used).peekable();
        let (began, mut cost) = (Instant::now(), Cost { rows: 0, work: 0, time: Duration::ZERO });
        let (mut reached, mut is_whole) = (Micros::MIN, true);
        for step in self.steps.iter().copied().take_while(|&step| step <= until.latest()).map(Some).chain([None]) {
            while let Some(reel) = reels.next_if(|reel| step.is_none_or(|step| reel.least < step)) {
                engine.push(&self.events_for(plan, reel)?);
            }
            let mut is_within_budget = |engine: &mut Engine| {
                for batch in engine.take_matches().iter().map(|matches| &matches.batch) {
                    for row in 0..batch.len() {
                        if cost.rows > budget.rows {
                            return false;
                        }
                        (reached, cost.rows) = (batch.end_times()[row], cost.rows + take(batch, row));
                    }
                }
                (cost.work, cost.time) = (engine.work().max(cost.work), began.elapsed());
                cost.work <= budget.work && cost.time <= budget.time
            };
            engine.run_while(step, &mut is_within_budget);
            is_whole = is_within_budget(&mut engine) && !engine.has_stopped();
            reached = step.filter(|_| is_whole).unwrap_or(reached);
            is_whole &= step.is_none() || variation.horizon.is_none_or(|horizon| reached < horizon);
            if !is_whole {
                break;
            }
        }
        Ok(Replay { plan: plan.clone(), cost, cut_at: (!is_whole).then_some(reached), notices: engine.take_notices() })
    }
}
