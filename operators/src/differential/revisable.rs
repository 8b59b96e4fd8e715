//! Matching over a collection of events, whose rows are taken back and corrected when the events are.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use differential_dataflow::lattice::Lattice;
use differential_dataflow::{ExchangeData, VecCollection};
use epl_compiler::Plan;
use epl_compiler::plan::{Kernel, Node, Output};
use epl_compiler::time::{Micros, TimeUnit};
use foldhash::HashMap;
use serde::de::DeserializeOwned;
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::{Exchange, Pipeline};
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concatenate, OkErr};

use super::history::{Corrections, History, Outcome};
use super::{Change, Keying, changes, collect, updates};
use crate::data::key::stable_hash;
use crate::dataflow::{Ordered, Pace, Port, Timeline};
use crate::notice::Failure;
use crate::rows::{Decoder, Encoder, Error, NO_TIME, Target};
use crate::timed::Gate;
use crate::typed::Setup;

/// Finds patterns in a collection of events that may be added late, and taken back.
pub trait Revisable<'s, T: Ordered, R> {
    /// Starts to attach `plan`, with these rows as the events of `target`. Their times come from a field.
    ///
    /// The *clock* is the greatest event time of all changes so far. At every timestamp, the rows are those that a fresh
    /// run over the collection would give, with [`Until::Time`](crate::Until::Time) at the clock. A change that is more
    /// than `horizon` behind the clock of earlier timestamps is not applied, and is a failure. The events inside the
    /// horizon are kept in memory.
    ///
    /// A change runs only its own key again, if the plan routes every event by one key. Any other plan, and one with
    /// a timer or an open start, is run as a single key on one worker.
    fn revisable(self, plan: &Arc<Plan>, target: impl Into<Target>, horizon: Micros) -> RevisableBuilder<'s, T, R>;
}

impl<'s, T: Ordered, R: 'static> Revisable<'s, T, R> for VecCollection<'s, T, R> {
    fn revisable(self, plan: &Arc<Plan>, target: impl Into<Target>, horizon: Micros) -> RevisableBuilder<'s, T, R> {
        let (plan, pace) = (plan.clone(), Pace::epochs(horizon));
        let setup = Setup::new(plan, pace);
        RevisableBuilder { events: self, target: target.into(), setup }
    }
}

/// A plan that is being attached to a collection.
#[must_use = "nothing is added to the dataflow until `run`"]
pub struct RevisableBuilder<'s, T: Ordered, R: 'static> {
    events: VecCollection<'s, T, R>,
    target: Target,
    setup: Setup<'s, T>,
}

impl<'s, T: Ordered + Lattice, R: ExchangeData + Hash> RevisableBuilder<'s, T, R> {
    /// As [`EplBuilder::time_field`](crate::EplBuilder::time_field).
    pub fn time_field(mut self, name: &str, unit: TimeUnit) -> Self {
        self.setup.reading.set_time(name, unit);
        self
    }

    /// As [`EplBuilder::ties_by`](crate::EplBuilder::ties_by).
    pub fn ties_by(mut self, name: &str) -> Self {
        self.setup.reading.tie_field = Some(name.into());
        self
    }

    /// Adds the operators. It fails if the events do not fit the program, or if a query cannot be revised.
    pub fn run(mut self) -> Result<Revised<'s, T>, Error> {
        self.setup.plan.nodes.iter().try_for_each(|node| check_revisable(&self.setup.plan, node))?;
        let mut router = self.setup.router::<R>(&self.target)?;
        self.setup.check_all_are_fed()?;
        let (Setup { plan, pace, mut peaks, .. }, scope) = (self.setup, self.events.inner.scope());
        let (mut encoder, mut late_router) = (Encoder::new(router.clone()), router.clone());
        // Changes that cancel each other must not move the clock.
        let gate = Gate::new(updates(self.events.consolidate()), (pace.clone(), false), &mut peaks, move |rows, _| {
            router.times(&rows.iter().map(|row| &row.0).collect::<Vec<_>>(), NO_TIME)
        });
        let timeline = Timeline::new(scope, pace, peaks);
        let (timed, late) = gate.open(&timeline);
        let mut failures = vec![late.map(move |late| (late_router.failure(&late.row.0, late.time, late.cause()), 1))];

        let (mut builder, keying) = (OperatorBuilder::new("EplEncode".into(), scope), Keying::of_plan(&plan));
        let histories = Histories::new(&plan, &keying);
        let mut input = builder.new_input(timed, Pipeline);
        let ((mut port, encoded), mut failure_port) =
            (Port::new(&mut builder), Port::wired(&mut builder, &mut failures));
        builder.build(move |_| {
            move |_| {
                input.for_each(|stamp, batches| {
                    let Some(time) = stamp.least() else { return };
                    let (capability, mut failures) = (|port| stamp.delayed(time, port), Vec::new());
                    let rows = batches.iter().flat_map(|timed| timed.times.iter().copied().zip(&timed.rows));
                    port.give(
                        changes(rows, &mut encoder, &keying, |failure, diff| failures.push((failure, diff))),
                        &capability,
                    );
                    failure_port.give(failures, &capability);
                    batches.clear();
                })
            }
        });
        Ok(Revised { outcomes: revise(encoded, histories, &timeline), plan, failures })
    }
}

fn check_revisable(plan: &Plan, node: &Node) -> Result<(), Error> {
    let mut query = node;
    while let (Kernel::Enrich(_), Some(Output::Insert(insert))) = (&query.kernel, query.outputs.first()) {
        query = &plan.nodes[plan.feeds[plan.streams[insert.stream].readers[0]].node];
    }
    let reason = match node.kernel {
        Kernel::Enrich(_) => format!("it looks up `{}`, and the past of a table is not kept", node.name),
        _ if matches!(node.kernel, Kernel::Join(_) | Kernel::Suppress(_) | Kernel::Meter(_)) => return Ok(()),
        _ => "only SODSQL patterns are known to give the same rows when they are run again".into(),
    };
    Err(Error::new(format_args!("the query `{}` cannot be revised: {reason}", query.name)))
}

/// What a plan gives over a collection.
pub struct Revised<'s, T: Ordered> {
    plan: Arc<Plan>,
    outcomes: StreamVec<'s, T, (Outcome, isize)>,
    failures: Vec<StreamVec<'s, T, (Failure, isize)>>,
}

impl<'s, T: Ordered> Revised<'s, T> {
    /// The rows of `query`. `R` is as for [`Outputs::rows`](crate::Outputs::rows).
    pub fn rows<R: DeserializeOwned + Clone + 'static>(
        &mut self,
        query: &str,
    ) -> Result<VecCollection<'s, T, R>, Error> {
        let decoder = Decoder::new::<R>(&self.plan, query)?;
        let rows = self.outcomes.clone().flat_map(move |(outcome, diff)| match outcome {
            Outcome::Row { query, times, values } if query == decoder.query => {
                Some((decoder.row(times, |at| values[at].clone()), diff))
            }
            _ => None,
        });
        let (rows, failures) = rows.ok_err::<Vec<_>, _, Vec<_>, _, _>(|(row, diff)| {
            row.map(|row| (row, diff)).map_err(|failure| (failure, diff))
        });
        self.failures.push(failures);
        Ok(collect(rows))
    }

    /// The events and rows that were dropped. A failure is taken back with its cause, unless that was a late change.
    pub fn failures(mut self) -> VecCollection<'s, T, Failure> {
        let scope = self.outcomes.scope();
        self.failures.push(self.outcomes.flat_map(|(outcome, diff)| match outcome {
            Outcome::Failure(failure) => Some((failure, diff)),
            Outcome::Row { .. } => None,
        }));
        collect(scope.concatenate(self.failures))
    }
}

fn revise<'s, T: Ordered>(
    changes: StreamVec<'s, T, Change>,
    mut histories: Histories,
    timeline: &Timeline<'s, T>,
) -> StreamVec<'s, T, (Outcome, isize)> {
    let scope = changes.scope();
    let mut builder = OperatorBuilder::new("EplRevise".into(), scope);
    let mut input = builder.new_input(changes, Exchange::new(|change: &Change| stable_hash(&change.key)));
    let ((mut port, outcomes), mut held) = (Port::new(&mut builder), BTreeMap::<T, Vec<Change>>::new());
    timeline.follow(scope, builder, move |turn| {
        input.for_each(|stamp, changes| {
            stamp.least().into_iter().for_each(|time| held.entry(time.clone()).or_default().append(changes))
        });
        let changes = std::iter::from_fn(|| turn.pop_complete(&mut held)).flat_map(|(_, changes)| changes);
        let corrections = histories.step(changes, turn.peaks.1, turn.watermark?);
        port.give(corrections.into_outcomes(), &|port| turn.capability(port));
        None
    });
    outcomes
}

/// The keys of one worker. An epoch costs only those that it changes, or whose timers it fires.
struct Histories {
    plan: Arc<Plan>,
    is_split: bool,
    /// Whether a key that has nothing more to do may still have something to remember.
    remembers: bool,
    by_key: HashMap<Vec<u8>, History>,
    /// Each key by its [`History::next_work`].
    busy: BTreeSet<(Micros, Vec<u8>)>,
    idle: BTreeSet<(Micros, Vec<u8>)>,
}

impl Histories {
    fn new(plan: &Arc<Plan>, keying: &Keying) -> Self {
        let is_split = matches!(keying, Keying::ByStream(_));
        let remembers =
            !is_split || plan.nodes.iter().any(|node| matches!(&node.kernel, Kernel::Join(join) if join.is_stateful));
        Self {
            plan: plan.clone(),
            is_split,
            remembers,
            by_key: HashMap::default(),
            busy: BTreeSet::new(),
            idle: BTreeSet::new(),
        }
    }

    fn step(&mut self, changes: impl Iterator<Item = Change>, clock: Micros, watermark: Micros) -> Corrections {
        let mut work: HashMap<Vec<u8>, Vec<Change>> =
            self.busy.iter().take_while(|due| due.0 <= clock).map(|due| (due.1.clone(), Vec::new())).collect();
        changes.for_each(|mut change| work.entry(std::mem::take(&mut change.key)).or_default().push(change));
        let mut corrections = Corrections::default();
        for (key, changes) in work {
            let history = self.by_key.entry(key.clone()).or_insert_with(|| History::new(&self.plan, self.is_split));
            match history.next_work() {
                Ok(due) => self.busy.remove(&(due, key.clone())),
                Err(since) => self.idle.remove(&(since, key.clone())),
            };
            history.revise(changes, clock + 1, &mut corrections);
            history.forget_before(watermark);
            match history.next_work() {
                Ok(due) => self.busy.insert((due, key)),
                Err(since) => self.idle.insert((since, key)),
            };
        }
        while self.idle.first().is_some_and(|idle| idle.0 <= watermark)
            && let Some((_, key)) = self.idle.pop_first()
        {
            match self.by_key.get_mut(&key).filter(|_| self.remembers) {
                Some(history) => history.forget_before(watermark),
                None => drop(self.by_key.remove(&key)),
            }
        }
        corrections
    }
}
