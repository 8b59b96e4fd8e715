//! Complex event processing as timely dataflow operators: patterns, written in an event language, over your own types.
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use timely_epl::timely::dataflow::operators::{Input, Inspect};
//! use timely_epl::{Epl, Pace, TimeUnit, timely};
//!
//! #[derive(Clone, Serialize, Deserialize)]
//! struct Reading { sensor: String, celsius: f64 }
//!
//! #[derive(Debug, Deserialize)]
//! struct Jump { sensor: String, rise: f64 }
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let program = timely_epl::compile(
//!         "CREATE QUERY jump SELECT a.sensor, b.celsius - a.celsius AS rise FROM reading a, reading b
//!          PATTERN a;b WHERE a.sensor = b.sensor AND b.celsius > a.celsius + 10 WITHIN 5 sec",
//!     )?;
//!     timely::execute_directly(move |worker| {
//!         let mut input = worker.dataflow::<u64, _, _>(|scope| {
//!             let (input, readings) = scope.new_input::<Vec<Reading>>();
//!             let mut outputs = readings.epl(&program.plan, "reading", Pace::timestamps(TimeUnit::Seconds)).run()?;
//!             outputs.rows::<Jump>("jump")?.inspect(|jump| println!("{} rose by {}", jump.sensor, jump.rise));
//!             outputs.failures().inspect(|failure| eprintln!("{failure}"));
//!             Ok::<_, timely_epl::Error>(input)
//!         })?;
//!         for (second, celsius) in [(0, 20.0), (2, 35.0), (9, 50.0)] {
//!             input.advance_to(second);
//!             input.send(Reading { sensor: "boiler".into(), celsius });
//!         }
//!         Ok::<_, timely_epl::Error>(())
//!     })?;
//!     Ok(())
//! }
//! ```
//!
//! | to | use |
//! |---|---|
//! | match in a stream of your own types | [`Epl`], with a [`Pace`] |
//! | match in column batches | [`RunPlan`] |
//! | match with no dataflow | [`Matcher`], or [`Engine`] for column batches |
//! | save state, and go on from it with other workers or queries | [`Request`], [`Snapshot`] and [`Resume`] |
//! | reorder, deduplicate, delay or tick, with no query | [`EventTime`] |
//! | bound response times, or count missed deadlines | [`bounds::Analyzer`] with [`calibrate`], [`DeadlineWatch`] |
//! | get rows as a collection, or look one up | `Outputs::collection`, `EplBuilder::table` |
//! | take events back, and have matches corrected | `Revisable` |
//!
//! The last two need the feature `differential`, which is on by default. The operators start no thread and print
//! nothing. Their names in timely's logs start with `Epl`.
//!
//! The layers, each built on those before it:
//!
//! - [`data`]: typed columns, batches, and event order;
//! - `eval`, `aggregate` and `kernel`, which know nothing of timely;
//! - `stage`, which runs kernels by the clock, and `engine`, which runs stages on one thread;
//! - `snapshot`, the stored form of what those hold;
//! - `rows`, which converts the host's types through serde;
//! - `dataflow`, which renders a plan as timely operators;
//! - `timed`, `typed` and `differential`, which attach those to the host's streams and collections.

mod aggregate;
mod calibration;
pub mod data;
mod dataflow;
mod deadlines;
#[cfg(feature = "differential")]
mod differential;
mod engine;
mod eval;
mod kernel;
mod matcher;
mod notice;
mod rows;
mod snapshot;
mod stage;
mod timed;
mod typed;

pub use calibration::{Delivery, calibrate, time_bursts};
pub use dataflow::{CODEC, Merger, Ordered, Outputs, Pace, Progress, Recovery, Request, RunPlan, Taken, Watermark};
pub use deadlines::{DeadlineWatch, Punctuality};
#[cfg(feature = "differential")]
pub use differential::{Revisable, RevisableBuilder, Revised};
#[cfg(feature = "differential")]
pub use differential_dataflow;
pub use engine::Engine;
pub use epl_compiler::bounds;
pub use epl_compiler::time::TimeUnit;
pub use epl_compiler::{
    Diagnostics, Functions, Limit, Limits, Observed, Options, Plan, Program, Source, Type, Value, compile,
    compile_with, plan, time,
};
pub use matcher::Matcher;
pub use notice::{Failure, Notice, Rejection, Tally};
pub use rows::{Error, Row, Target};
pub use snapshot::{RestoreError, Resume, Seal, SealError, Snapshot};
pub use stage::{Events, Matches, Until};
pub use timed::{EventTime, InTime};
pub use timely;
pub use typed::{Epl, EplBuilder};
