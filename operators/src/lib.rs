//! Complex event processing as timely dataflow operators.
//!
//! The layers, each built on those before it:
//!
//! - [`data`]: typed columns, batches, and event order;
//! - expressions, aggregates and kernels, which know nothing of timely;
//! - stages, which run kernels by the clock, and [`Engine`], which runs stages on one thread;
//! - [`RunPlan`], which renders a plan as timely operators.
//!
//! ```
//! use timely::dataflow::operators::{Input, Inspect};
//! use timely_epl::data::{Batch, Column, Position};
//! use timely_epl::{Events, RunPlan, Type, Until};
//!
//! let plan = timely_epl::compile(
//!     "CREATE STREAM reading (celsius DOUBLE);
//!      SELECT b.celsius - a.celsius AS rise FROM reading a, reading b
//!      PATTERN a;b WHERE b.celsius > a.celsius + 10 WITHIN 5 sec",
//! )?
//! .plan;
//!
//! timely::execute_directly(move |worker| {
//!     let mut input = worker.dataflow::<u64, _, _>(|scope| {
//!         let (input, events) = scope.new_input::<Vec<Events>>();
//!         events.run_plan(&plan, Until::LastEvent).matches.inspect(|matches| {
//!             assert_eq!(matches.batch.columns()[0].get(0), 15.0.into());
//!         });
//!         input
//!     });
//!     let celsius = Column::from_values(Type::Double, [20.0.into(), 35.0.into()]);
//!     let positions = vec![Position::new(0, 1), Position::new(0, 2)];
//!     input.send(Events::new(plan.input("reading"), Batch::new(vec![0, 2_000_000], positions, vec![celsius])));
//! });
//! # Ok::<(), timely_epl::Diagnostics>(())
//! ```

mod aggregate;
pub mod data;
mod dataflow;
mod engine;
mod eval;
mod kernel;
mod notice;
mod stage;

pub use dataflow::{Merger, Outputs, Progress, RunPlan, Watermark};
pub use engine::{Engine, RestoreError, Snapshot};
pub use epl_compiler::{
    Diagnostics, Functions, Observed, Options, Plan, Program, Source, Type, Value, compile, compile_with, plan, time,
};
pub use notice::{Notice, Rejection, Tally};
pub use stage::{Events, Matches, Until};
