//! An alert that is taken back when the reply that it missed turns up late.

use serde::{Deserialize, Serialize};
use timely_epl::differential_dataflow::input::Input;
use timely_epl::time::HOUR;
use timely_epl::{Revisable, Target, TimeUnit, timely};

const PROGRAM: &str = "
    CREATE QUERY unanswered SELECT q.id FROM request q, reply r PATTERN q; !r WHERE q.id = r.id WITHIN 5 sec";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
enum Message {
    Request { second: u64, id: u32 },
    Reply { second: u64, id: u32 },
}

/// Runs the example.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = timely_epl::compile(PROGRAM)?.plan;
    Ok(timely::execute_directly(move |worker| {
        let mut input = worker.dataflow::<u64, _, _>(|scope| {
            let (input, messages) = scope.new_collection::<Message, isize>();
            let builder = messages.revisable(&plan, Target::ByVariant, HOUR).time_field("second", TimeUnit::Seconds);
            builder.run()?.rows::<(u32,)>("unanswered")?.inspect(|((id,), epoch, diff)| {
                println!("epoch {epoch}: {} the alert for request {id}", if *diff > 0 { "raise" } else { "take back" });
            });
            Ok::<_, timely_epl::Error>(input)
        })?;
        input.insert(Message::Request { second: 0, id: 1 });
        input.insert(Message::Request { second: 60, id: 2 });
        input.advance_to(1);
        input.insert(Message::Reply { second: 3, id: 1 });
        Ok::<_, timely_epl::Error>(())
    })?)
}
