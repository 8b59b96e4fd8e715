//! Random programs against the brute-force evaluator.
//!
//! `EPL_SEEDS=5000` tries more of them, and `EPL_SEEDS=17..18` just one.

use epl_tests::model::{random_case, seeds};
use epl_tests::{Case, Driver, Way, difference, json_lines};
use fastrand::Rng;
use timely_epl::{Notice, Options};

/// Fails with the smallest case that `check` finds a fault in, and leaves it in files for `epl run`.
fn for_each_case(usual: u64, check: impl Fn(&Case, &mut Rng) -> Result<(), String>) {
    let (mut faults, mut with_rows) = (Vec::new(), 0);
    for (seed, case) in seeds(usual).filter_map(|seed| Some((seed, random_case(seed)?))) {
        with_rows += usize::from(!case.expect.is_empty());
        faults.extend(check(&case, &mut Rng::with_seed(seed)).err().map(|fault| (seed, fault, case)));
    }
    let failed: Vec<u64> = faults.iter().map(|fault| fault.0).collect();
    if let Some((seed, fault, case)) =
        faults.iter().min_by_key(|fault| fault.2.program.len() + 20 * fault.2.events.len())
    {
        let path = format!("{}/seed-{seed}", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(format!("{path}.epl"), &case.program).unwrap();
        std::fs::write(format!("{path}.jsonl"), json_lines(&case.events)).unwrap();
        panic!("seeds {failed:?} failed\n{path}.epl, .jsonl, until {:?}:\n{}{fault}", case.until, case.program);
    }
    let tried = seeds(usual).count();
    println!("{with_rows} of {tried} seeds gave a case with rows");
    // A few seeds may well have none.
    assert!(tried < 100 || with_rows >= tried / 2, "only {with_rows} cases have rows");
}

#[test]
fn every_way_of_running_gives_the_rows_of_the_evaluator() {
    for_each_case(900, |case, rng| {
        let plain = case.check(Way::PLAIN)?;
        for is_live in [false, true] {
            let batch_size = rng.choice([None, Some(1), Some(1), Some(3), Some(16)]).flatten();
            let reach = rng.choice([0, 3, 1000]).unwrap_or_default();
            let way = Way { workers: rng.usize(1..=4), reach, is_live, batch_size };
            if let Some((plain, other)) = plain.lines().zip(case.check(way)?.lines()).find(|(a, b)| a != b) {
                return Err(format!("{way:?} gives\n{other}\nin place of\n{plain}"));
            }
        }
        Ok(())
    });
}

/// The rows of an engine that is advanced and restarted so many times in a hundred events, and its pending timeouts.
fn drive(case: &Case, advances: u32, restarts: u32, rng: &mut Rng) -> (Vec<serde_json::Value>, Vec<u64>) {
    let intervals: &[&str] = if case.has_intervals() { &["s", "t"] } else { &[] };
    let mut driver = Driver::new(&case.program, Options::default(), intervals, case.clock_stop());
    for event in &case.events {
        let end = driver.push(event);
        if rng.u32(..100) < advances {
            driver.engine.advance(end - rng.choice([0, 0, 1, 1500]).unwrap_or_default());
        }
        if rng.u32(..100) < restarts {
            driver.restart();
        }
    }
    let (rows, notices) = driver.finish();
    let pending = |notice| match notice {
        Notice::Tally(tally) => tally.pending_timeouts,
        Notice::OverRate(_) => unreachable!("no stream has a rate"),
        Notice::Rejected(rejection) | Notice::Stopped(rejection) => panic!("{}: {rejection:?}", case.name),
    };
    (rows, notices.into_iter().map(pending).collect())
}

#[test]
fn a_restored_engine_goes_on_as_an_unbroken_one() {
    for_each_case(900, |case, rng| {
        let (unbroken, restarted) = (drive(case, 0, 0, rng), drive(case, 70, 20, rng));
        match difference(&case.expect, restarted.0.clone()) {
            Some(fault) => Err(fault),
            None if restarted.0 != unbroken.0 => Err("the rows are in another order".into()),
            None if restarted.1 != unbroken.1 => Err(format!("pending: {:?}, not {:?}", restarted.1, unbroken.1)),
            None => Ok(()),
        }
    });
}
