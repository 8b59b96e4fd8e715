//! A pattern in the middle of a pipeline: lines are parsed before it, and its rows are filtered after it.

use serde::{Deserialize, Serialize};
use timely_epl::timely::dataflow::operators::vec::{Filter, Map};
use timely_epl::timely::dataflow::operators::{Input, Inspect, Probe};
use timely_epl::{Epl, Pace, TimeUnit, timely};

/// A login that follows two or more failures.
pub const PROGRAM: &str = "
    CREATE STREAM login (user STRING, ok BOOLEAN);
    CREATE QUERY guessed
    SELECT success.user, count(failure.user) AS failures
    FROM login failure, login success
    PATTERN failure^+; success
    WHERE success.ok AND NOT failure.ok AND failure.user = success.user AND count(failure.user) >= 2
    WITHIN 30 sec";

#[derive(Serialize, Deserialize)]
struct Login {
    user: String,
    ok: bool,
}

#[derive(Deserialize)]
struct Guessed {
    user: String,
    failures: u32,
}

/// Runs the example.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let plan = timely_epl::compile(PROGRAM)?.plan;
    let log = [
        (0, "ann ok"),
        (40, "bob bad"),
        (41, "test bad"),
        (42, "test bad"),
        (43, "bob bad"),
        (44, "test ok"),
        (50, "bob ok"),
    ];
    Ok(timely::execute_directly(move |worker| {
        let (mut lines, probe) = worker.dataflow::<u64, _, _>(|scope| {
            let (input, lines) = scope.new_input::<Vec<&str>>();
            let (probe, _) = lines
                .flat_map(|line| line.split_once(' '))
                .map(|(user, outcome)| Login { user: user.into(), ok: outcome == "ok" })
                .epl(&plan, "login", Pace::timestamps(TimeUnit::Seconds))
                .run()?
                .rows::<Guessed>("guessed")?
                .filter(|alert| alert.user != "test")
                .inspect(|alert| println!("{} got in after {} failures", alert.user, alert.failures))
                .probe();
            Ok::<_, timely_epl::Error>((input, probe))
        })?;
        for (second, line) in log {
            lines.advance_to(second);
            lines.send(line);
            worker.step_while(|| probe.less_than(&second));
        }
        Ok::<_, timely_epl::Error>(())
    })?)
}
