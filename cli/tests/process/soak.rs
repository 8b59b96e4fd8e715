//! The short form of the benchmarks' soak.

#[path = "../../../benches/src/soak.rs"]
mod harness;

use std::time::Duration;

#[test]
fn nothing_is_lost_or_false_with_a_reader_that_stalls_and_a_sender_that_drops() {
    let seconds = Duration::from_secs;
    // The sender is gone for longer than a quiet one would take to raise its timeouts.
    let trial = harness::Trial {
        events_per_second: 10_000,
        length: seconds(6),
        stalls: (seconds(1), seconds(3)),
        absence: seconds(4),
        idle: seconds(1),
        has_checkpoints: true,
    };
    let report = trial.run(env!("CARGO_BIN_EXE_epl").as_ref(), tempfile::tempdir().unwrap().path()).unwrap();
    assert!(report.rows == 2900 && report.idle_cpu < 0.2, "{report}");
}
