//! Times the rows of a live run against their deadlines, and says so when they miss.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use timely_epl::data::{Batch, Cells};
use timely_epl::time::{Micros, format_duration, format_elapsed};
use timely_epl::{DeadlineWatch, Plan, Punctuality};

use crate::Console;
use crate::runner::lock;
use crate::summary::count;

/// The counts of each query that has any, by name.
pub(crate) type SavedPunctuality = Vec<(String, Punctuality)>;

pub(crate) struct Timekeeper {
    plan: Arc<Plan>,
    watch: Mutex<DeadlineWatch>,
    console: Console,
}

impl Timekeeper {
    /// There is one if a printed query has a deadline. `saved` are the counts of earlier runs.
    pub fn new(plan: &Arc<Plan>, saved: SavedPunctuality, console: &Console) -> Option<Arc<Self>> {
        plan.queries.iter().find(|query| query.is_printed && query.deadline.is_some())?;
        let mut watch = DeadlineWatch::new(plan);
        saved
            .into_iter()
            .for_each(|(name, counts)| plan.query(&name).into_iter().for_each(|id| watch.counts[id] = counts));
        Some(Arc::new(Self { plan: plan.clone(), watch: Mutex::new(watch), console: console.clone() }))
    }

    /// Notes that a live source has just given events up to `time`.
    pub fn arrive(&self, time: Micros) {
        lock(&self.watch).arrive(time, Instant::now());
    }

    pub fn forget_before(&self, time: Micros) {
        lock(&self.watch).forget_before(time);
    }

    /// Notes rows that have just been written. A run may never end, so the first, tenth, hundredth and so on of each
    /// query's misses are told at once.
    pub fn deliver(&self, rows: &Batch) {
        let Cells::Int(queries) = rows.columns()[1].cells() else { unreachable!("the rows come from Formats::format") };
        let (mut watch, now) = (lock(&self.watch), Instant::now());
        for (&query, &time) in queries.iter().zip(rows.end_times()) {
            let Some(took) = watch.deliver(query as usize, time, now) else { continue };
            let (missed, query) = (watch.counts[query as usize].missed, &self.plan.queries[query as usize]);
            if 10u64.pow(missed.ilog10()) == missed {
                let (took, deadline) =
                    (format_elapsed(took.as_micros() as f64), format_duration(query.deadline.unwrap_or(0)));
                let name = &query.name;
                self.console.say(format_args!(
                    "warning: {name}: a row took {took}, past its deadline of {deadline} ({missed} so far)"
                ));
            }
        }
    }

    pub fn save(&self) -> SavedPunctuality {
        let (watch, names) = (lock(&self.watch), self.plan.queries.iter().map(|query| query.name.clone()));
        names.zip(watch.counts.iter().copied()).filter(|saved| saved.1.rows > 0).collect()
    }

    /// A line for each query that has had rows timed.
    pub fn summary(&self) -> Vec<String> {
        let line = |(name, Punctuality { rows, missed, slowest }): (String, Punctuality)| {
            let (rows, slowest) = (count(rows, "row", "rows"), format_elapsed(slowest.as_micros() as f64));
            let warning = if missed > 0 { "warning: " } else { "" };
            format!("{warning}{name}: {missed} of {rows} missed the deadline; the slowest took {slowest}")
        };
        self.save().into_iter().map(line).collect()
    }
}
