//! Where the clock stops, what is pending then, and stretches of time in which nothing happens.

use epl_cli::Status;
use epl_tests::{Finished, Sandbox};
use serde_json::json;

const TIMEOUT: &str = "CREATE QUERY q SELECT a.n FROM s a, s b PATTERN a;!b WHERE a.n = b.n WITHIN 100";
const DELAYED: &str =
    "CREATE QUERY w SELECT a.n FROM s a PATTERN a INTO t DELAY 100 CREATE QUERY q SELECT a.n FROM t a PATTERN a";
const WINDOW: &str = "CREATE TIMER tick EVERY 100
    CREATE QUERY q SELECT sum(k.n) AS n FROM tick a, s k, tick b PATTERN a;k^+;b WITHIN 100 ORDERED";
const SLIDING: &str = "CREATE TIMER tick EVERY 100
    CREATE QUERY q SELECT sum(k.n) AS n FROM s k, tick b PATTERN k^+;b WITHIN 300";
const THREE_EVENTS: &str = "_end_time_,n\n10,1\n110,2\n130,3\n";
/// Twenty years, in milliseconds.
const LATER: i64 = 631_152_000_000;

/// Runs from a file and from a pipe, which must agree.
fn run(program: &str, data: &str, options: &str) -> Finished {
    let sandbox = Sandbox::with(&[("p.epl", program), ("s.csv", data)]);
    let live = sandbox.epl_live(&format!("run @p.epl --only q -i PIPE -w 2 --batch-size 1 {options}"), data);
    let file = sandbox.epl(&format!("run @p.epl --only q -i @s.csv -w 1 {options}"));
    assert_eq!((&live.stdout, live.stderr.lines().last()), (&file.stdout, file.stderr.lines().last()));
    file
}

#[test]
fn the_clock_stops_at_the_last_event_or_at_until() {
    for program in [TIMEOUT, DELAYED] {
        for (options, fired) in [
            ("", json!([1])),
            ("--until 109", json!([])),
            ("--until 110", json!([1])),
            ("--until +99", json!([1, 2])),
            ("--until +1sec", json!([1, 2, 3])),
            ("--until 1970-01-01T00:00:00.210", json!([1, 2])),
        ] {
            assert_eq!(run(program, THREE_EVENTS, options).exits(Status::Success).column("n"), fired, "{options}");
        }
    }
    run(TIMEOUT, THREE_EVENTS, "--until 110").says("the events after --until");
}

#[test]
fn a_duration_with_no_plus_is_refused_with_both_its_meanings() {
    run(TIMEOUT, THREE_EVENTS, "--until 20min").exits(Status::Usage).says("write +20min for").says("or 1200000 for");
    run(TIMEOUT, THREE_EVENTS, "--until noon").exits(Status::Usage).says("expected milliseconds, a date such as");
}

#[test]
fn the_summary_says_what_is_pending_and_how_to_fire_it() {
    for (program, pending, cure, fired) in [
        (TIMEOUT, "2 timeouts", "--until +100ms", json!([1, 2, 3])),
        (DELAYED, "2 timeouts", "--until +100ms", json!([1, 2, 3])),
        (WINDOW, "1 window", "--until +70ms", json!([1, 5])),
        (SLIDING, "1 window", "--until +270ms", json!([1, 6, 6, 5])),
        (&WINDOW.replace(", tick b PATTERN a;k^+;b", " PATTERN a;k^+"), "1 window", "--until +70ms", json!([1, 5])),
    ] {
        run(program, THREE_EVENTS, "").says(&format!("{pending} still pending when the clock stopped; {cure} would"));
        let cured = run(program, THREE_EVENTS, cure);
        assert_eq!(cured.column("n"), fired);
        assert!(!cured.stderr.contains("pending"), "{}", cured.stderr);
    }
}

#[test]
fn a_row_that_no_query_reads_moves_the_clock() {
    let finished = run(TIMEOUT, "_stream_,_end_time_,n\ns,10,1\nheartbeat,110,\n", "").exits(Status::Success);
    assert_eq!(finished.column("n"), json!([1]));
}

#[test]
fn years_of_ticks_that_can_yield_nothing_are_skipped() {
    let data = format!("_end_time_,n\n5,1\n{LATER},2\n");
    for query in [
        "sum(k.n) AS n FROM tick a, s k, tick b PATTERN a;k^+;b WITHIN 1 ORDERED",
        "sum(k.n) AS n FROM tick a, s k, tick b PATTERN a;k^1;b WITHIN 1 ORDERED",
        "sum(k.n) AS n FROM tick a, s k, tick b PATTERN a;k^*;b GROUP BY k.n WITHIN 1 ORDERED",
        "sum(k.n) AS n FROM tick a, s k, tick b PATTERN a;k^*;b WHERE count(k.n) > 0 WITHIN 1 ORDERED",
        "sum(k.n) AS n FROM tick a, s k, tick b PATTERN a;k^*;b WHERE max(k.n) > 0 WITHIN 1 ORDERED",
        "k.n FROM tick a, s k, tick b PATTERN a;k^*;b WHERE min(k.n) < b._end_time_ OR count(k.n) > 9 WITHIN 1 ORDERED",
        "k.n FROM tick a, s k, tick b PATTERN a;k^*;b WHERE coalesce(sum(k.n), 0) > 0 WITHIN 1 ORDERED",
        "sum(k.n) AS n FROM tick a, s k, tock b PATTERN a;k^+;b WITHIN 2",
        "sum(k.n) AS n FROM tick a, s k PATTERN a;k^+ WITHIN 0 ORDERED",
        "k.n FROM s k, tick b PATTERN k;b WITHIN 1",
        "k.n FROM s k, tick a PATTERN a;k WITHIN 1",
        "k.n FROM s k, tick a PATTERN a&k WITHIN 0",
    ] {
        let program = format!(
            "CREATE TIMER tick EVERY 1 CREATE QUERY copy SELECT * FROM tick a PATTERN a INTO tock DELAY 1
             CREATE QUERY q SELECT {query}"
        );
        assert_eq!(run(&program, &data, "--until +365day").column("n"), json!([1, 2]), "{query}");
    }
}

#[test]
fn a_cycle_neither_spins_when_idle_nor_outlives_the_clock() {
    let program = |limit| {
        format!(
            "CREATE QUERY enter SELECT a.n FROM s a PATTERN a INTO ring
             CREATE QUERY q SELECT a.n + 1 AS n FROM ring a PATTERN a WHERE a.n < {limit} INTO ring DELAY 1"
        )
    };
    let idle = run(&program(3), &format!("_end_time_,n\n0,0\n{LATER},1\n"), "--until +365day");
    assert_eq!(idle.column("_end_time_"), json!([0, 1, 2, LATER, LATER + 1]));
    let endless = run(&program(i64::MAX), "_end_time_,n\n0,0\n", "--until 999").says("1 timeout still pending");
    assert_eq!(endless.column("n"), (1..=1000).collect::<serde_json::Value>());
}

#[test]
fn an_open_end_passes_over_the_intervals_that_are_too_short() {
    let program = |rest| format!("CREATE QUERY q SELECT a.n FROM s a, s b, s x PATTERN {rest} AND x.n = 0 WITHIN 10");
    let data = "_start_time_,_end_time_,n\n0,1,1\n8,8,2\n9,9,3\n2,9,4\n30,30,5\n";
    for rest in [
        "a;!x WHERE a._end_time_ - a._start_time_ > 5",
        "(a&b);!x WHERE a._end_time_ > b._end_time_ AND b._start_time_ > a._start_time_ + 5",
    ] {
        assert_eq!(run(&program(rest), data, "").exits(Status::Success).column("n"), json!([4]), "{rest}");
    }
}

#[test]
fn a_null_or_negative_delay_rejects_its_row() {
    let finished = run(&DELAYED.replace("100", "n"), "_end_time_,n\n1,5\n2,\n3,-1\n4,0\n", "--until +9");
    let finished =
        finished.exits(Status::RowsRejected).says("s.csv:3: query w: a delay").says("s.csv:4: query w: a delay");
    assert_eq!(finished.column("_end_time_"), json!([4, 6]));
}
