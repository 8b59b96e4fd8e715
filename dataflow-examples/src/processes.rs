//! Two processes, started as any timely program is. The dataflow is the same as for one.
//!
//! ```sh
//! cargo run -p dataflow-examples -- processes -n 2 -p 0 &
//! cargo run -p dataflow-examples -- processes -n 2 -p 1
//! ```

use serde::{Deserialize, Serialize};
use timely_epl::timely::dataflow::operators::{Input, Inspect};
use timely_epl::{Epl, Pace, TimeUnit, timely};

const PROGRAM: &str = "
    CREATE STREAM reading (sensor BIGINT, level BIGINT);
    CREATE QUERY spike SELECT a.sensor, b.level - a.level AS rise FROM reading a, reading b
    PATTERN a;b WHERE a.sensor = b.sensor AND b.level > a.level + 50 WITHIN 5 ms";

#[derive(Clone, Serialize, Deserialize)]
struct Reading {
    sensor: u64,
    level: u64,
}

/// Runs the example.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = timely_epl::compile(PROGRAM)?.plan;
    let workers = timely::execute_from_args(std::env::args(), move |worker| {
        let mut input = worker.dataflow::<u64, _, _>(|scope| {
            let (input, readings) = scope.new_input::<Vec<Reading>>();
            let mut outputs = readings.epl(&plan, "reading", Pace::timestamps(TimeUnit::Milliseconds)).run()?;
            outputs.rows::<(u64, u64)>("spike")?.inspect(|(sensor, rise)| println!("sensor {sensor} rose by {rise}"));
            Ok::<_, timely_epl::Error>(input)
        })?;
        // The workers take turns, so one sensor's readings come from different processes.
        for time in (0..1000).skip(worker.index()).step_by(worker.peers()) {
            input.advance_to(time);
            input.send(Reading { sensor: time % 5, level: if time % 333 == 9 { time + 100 } else { time } });
        }
        Ok::<_, timely_epl::Error>(())
    })?;
    for outcome in workers.join() {
        outcome??;
    }
    Ok(())
}
