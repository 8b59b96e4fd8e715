//! Rust closures that a query calls, here with dynamic rows and no dataflow.

use timely_epl::time::SECOND;
use timely_epl::{Matcher, Options, Row, Source, Type, Until, Value};

const PROGRAM: &str = "
    CREATE QUERY hot SELECT r.room, celsius(r.fahrenheit) AS celsius, serial() AS alert
    FROM reading r PATTERN r WHERE celsius(r.fahrenheit) >= 30";

/// Runs the example.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut options = Options::default();
    options.functions.scalar("celsius", 1, Type::Double, |arguments| {
        Ok(arguments[0].as_double().map(|fahrenheit| (fahrenheit - 32.0) / 1.8).into())
    });
    // The engine keeps the state, so it is the same on any number of workers, and is in snapshots.
    options.functions.stateful("serial", 0, Type::Int, |count, _| {
        *count = Value::Int(count.as_int().unwrap_or(0) + 1);
        Ok(count.clone())
    });
    let program = timely_epl::compile_with(vec![Source::new("rooms", PROGRAM)], &options)?;

    let mut matcher = Matcher::new(&program.plan, Until::LastEvent);
    for (second, room, fahrenheit) in [(0, "lab", 95), (1, "hall", 68), (2, "attic", 104)] {
        matcher.send("reading", second * SECOND, &Row::default().with("room", room).with("fahrenheit", fahrenheit))?;
    }
    matcher.finish();
    matcher.take::<Row>("hot")?.iter().for_each(|row| println!("{row}"));
    Ok(())
}
