//! The stateful logic of nodes, free of timely types.
//!
//! A kernel is given whole instants in event order. Its rows leave in event order, and its state leaves by
//! time alone.

mod enrich;
mod gauge;
pub(crate) mod index;
mod join;
mod meter;
mod reactor;
mod suppress;

use std::sync::Arc;

use epl_compiler::Plan;
use epl_compiler::plan::{self, NodeId};
use epl_compiler::time::{self, Micros};

pub(crate) use self::gauge::Gauge;
use crate::data::Batch;
use crate::data::size::Size;
use crate::notice::{Rejection, Tally};
use crate::snapshot::{Loader, Saver};

/// Earlier than any event, and still safe to add a duration to or subtract one from.
pub(crate) const BEGINNING: Micros = -8 * time::LIMIT;

/// What a kernel reads and reports while it runs.
pub(crate) struct Context<'a> {
    pub plan: &'a Plan,
    pub node: NodeId,
    pub is_first_worker: bool,
    /// The end of the run's first event.
    pub first_event: Micros,
    pub tally: &'a mut Tally,
    /// A kernel in which one instant can make any amount of state must look at it as it goes.
    pub gauge: &'a mut Gauge,
    /// If the node leads a family, the tally of each variant.
    pub variants: &'a mut [Tally],
    pub rejections: &'a mut Vec<Rejection>,
    /// Rows for just one of the node's outputs, with its index. A kernel that runs several queries gives its rows
    /// this way, and returns none.
    pub directed: &'a mut Vec<(usize, Batch)>,
}

impl Context<'_> {
    pub fn tally_of(&mut self, variant: Option<i64>) -> &mut Tally {
        variant.map_or(&mut *self.tally, |variant| &mut self.variants[variant as usize])
    }

    /// Whether this worker counts the events of a feed. Those that every worker gets are counted by one.
    pub fn counts(&self, input: usize) -> bool {
        self.is_first_worker
            || self.plan.feeds[self.plan.nodes[self.node].feeds[input]].route != plan::Route::Everywhere
    }
}

pub(crate) trait Kernel: Size {
    /// Says when the run began, or where it is resumed. A kernel that runs on one worker is told so only there.
    fn start(&mut self, _first_event: Micros) {}

    /// Takes the next events of one feed. They are in order, and none ends before the last call of `run` reached.
    fn load(&mut self, input: usize, events: Batch, context: &mut Context<'_>);

    /// Makes the rows of some whole instants before `until`, up to which every feed has been loaded.
    /// Returns them with the time reached, which is short of `until` if there were many.
    fn run(&mut self, until: Micros, context: &mut Context<'_>) -> (Batch, Micros);

    /// How many events of the feed `input` it keeps for later matches.
    fn held(&self, _input: usize) -> usize {
        0
    }

    /// The next time at which it has something to do without further events.
    fn next_due(&self) -> Option<Micros>;

    /// Counts what the clock has not reached.
    fn count_pending(&self, _context: &mut Context<'_>) {}

    /// Saves the events that are still needed, and what is kept for each key.
    fn save(&self, saver: &mut Saver<'_>);

    /// Fills a new kernel with this worker's share of what was saved. It is `None` if that makes no sense.
    fn restore(&mut self, loader: &Loader<'_>) -> Option<()>;

    /// The statement, or the variant of a family, that holds the most.
    fn largest(&self) -> usize {
        0
    }
}

/// The join that a node runs: that of its family, if it leads one.
pub(crate) fn join_of(plan: &Plan, node: NodeId) -> Option<&plan::Join> {
    let plan::Kernel::Join(own) = &plan.nodes[node].kernel else { return None };
    Some(plan.sharing.families.get(&node).map_or(own, |family| &family.join))
}

pub(crate) fn new(plan: &Plan, node: NodeId) -> Box<dyn Kernel> {
    match &plan.nodes[node].kernel {
        plan::Kernel::Join(join) => Box::new(join::Join::new(Arc::new(join_of(plan, node).unwrap_or(join).clone()))),
        plan::Kernel::Reactor(reactor) => {
            Box::new(reactor::Reactor::new(Arc::new(reactor.clone()), plan.nodes[node].feeds.len()))
        }
        plan::Kernel::Meter(rate) => Box::new(meter::Meter::new(rate.clone())),
        plan::Kernel::Enrich(enrich) => Box::new(enrich::Enrich::new(enrich.clone())),
        plan::Kernel::Suppress(suppress) => Box::new(suppress::Suppress::new(suppress.clone())),
    }
}
