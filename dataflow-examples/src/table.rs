//! A differential collection as a reference table. Each payment is judged by the limit that held at its time.

use serde::{Deserialize, Serialize};
use timely_epl::differential_dataflow::input::Input as _;
use timely_epl::timely::dataflow::operators::Input;
use timely_epl::{Epl, Pace, TimeUnit, timely};

const PROGRAM: &str = "
    CREATE TABLE limits (account STRING, amount BIGINT) KEY account;
    CREATE QUERY over SELECT p.amount, limits[p.account].amount AS allowed FROM payment p
    PATTERN p WHERE p.amount > limits[p.account].amount";

/// A payment, or a limit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sum {
    account: String,
    amount: u32,
}

/// Runs the example.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (plan, sum) = (timely_epl::compile(PROGRAM)?.plan, |amount| Sum { account: "ann".into(), amount });
    Ok(timely::execute_directly(move |worker| {
        let (mut payments, mut limits) = worker.dataflow::<u64, _, _>(|scope| {
            let (payment_input, payments) = scope.new_input::<Vec<Sum>>();
            let (limit_input, limits) = scope.new_collection::<Sum, isize>();
            let builder = payments.epl(&plan, "payment", Pace::timestamps(TimeUnit::Seconds)).table("limits", limits);
            let over = builder.run()?.collection::<(u32, u32)>("over")?;
            over.inspect(|((amount, limit), second, _)| println!("at {second}: {amount} is over the limit of {limit}"));
            Ok::<_, timely_epl::Error>((payment_input, limit_input))
        })?;
        limits.insert(sum(100));
        limits.advance_to(20);
        limits.remove(sum(100));
        limits.insert(sum(500));
        for (second, amount) in [(10, 300), (20, 300), (30, 700)] {
            payments.advance_to(second);
            payments.send(sum(amount));
        }
        Ok::<_, timely_epl::Error>(())
    })?)
}
