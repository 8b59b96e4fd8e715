//! Four workers, one stream of an enum for two of the program's streams, and timestamps that only count batches.

use serde::{Deserialize, Serialize};
use timely_epl::time::MINUTE;
use timely_epl::timely::dataflow::operators::{Input, Inspect};
use timely_epl::timely::worker::Worker;
use timely_epl::{Epl, Pace, Plan, Target, TimeUnit, timely};

const PROGRAM: &str = "
    CREATE QUERY unshipped SELECT p.number FROM placed p, shipped s
    PATTERN p; !s WHERE p.number = s.number WITHIN 10 min";

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Order {
    Placed { second: u64, number: u64 },
    Shipped { second: u64, number: u64 },
}

/// Runs the example.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = timely_epl::compile(PROGRAM)?.plan;
    for outcome in timely::execute(timely::Config::process(4), move |worker| work(worker, &plan))?.join() {
        outcome??;
    }
    Ok(())
}

fn work(worker: &mut Worker, plan: &std::sync::Arc<Plan>) -> Result<(), timely_epl::Error> {
    let mut input = worker.dataflow::<u32, _, _>(|scope| {
        let (input, orders) = scope.new_input::<Vec<Order>>();
        let builder = orders.epl(plan, Target::ByVariant, Pace::epochs(2 * MINUTE));
        let mut outputs = builder.time_field("second", TimeUnit::Seconds).run()?;
        outputs.rows::<(u64,)>("unshipped")?.inspect(|(number,)| println!("order {number} was not shipped in time"));
        outputs.late::<Order>()?.inspect(|order| println!("too late to use: {order:?}"));
        Ok::<_, timely_epl::Error>(input)
    })?;
    // An order a second, shipped a minute later, except for every thousandth.
    for number in (0..3000).skip(worker.index()).step_by(worker.peers()) {
        input.advance_to(number as u32 / 100);
        input.send(Order::Placed { second: number, number });
        if number % 1000 != 7 {
            input.send(Order::Shipped { second: number + 60, number });
        } else if number == 2007 {
            input.send(Order::Shipped { second: 30, number: 7 });
        }
        worker.step();
    }
    Ok(())
}
