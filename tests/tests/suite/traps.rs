//! The traps that show only in the data. The compiler's warnings are in `messages/`.

use epl_cli::Status;
use epl_tests::Sandbox;

/// Asserts that `program` gets `warning` at any number of workers, and none once it is `ORDERED`.
#[track_caller]
fn assert_warns(program: &str, rows: &str, warning: &str) {
    let (data, cured) = (format!("_end_time_,id,kind\n{rows}"), format!("{program} ORDERED"));
    let sandbox = Sandbox::with(&[("trap.epl", program), ("cured.epl", &cured), ("s.csv", &data)]);
    for options in ["-w 1", "-w 3 --batch-size 1"] {
        sandbox.epl(&format!("run @trap.epl -i @s.csv {options}")).exits(Status::Success).says(warning).says("ORDERED");
    }
    let said = sandbox.epl("run @cured.epl -i @s.csv").exits(Status::Success).stderr;
    assert!(!said.contains("warning"), "{said}");
}

#[test]
fn events_on_a_tick() {
    for group in ["", "GROUP BY k.id"] {
        let program = format!(
            "CREATE TIMER tick EVERY 10
             CREATE QUERY q SELECT count(k.id) AS n FROM tick a, s k, tick b PATTERN a;k^*;b {group} WITHIN 10"
        );
        assert_warns(&program, "1,x,\n10,x,\n10,y,\n15,x,\n20,z,\n31,x,\n", "q: 3 events fell exactly on a tick");
    }
}

#[test]
fn events_between_a_tick_and_its_copy() {
    let program = "CREATE TIMER tick EVERY 10 CREATE TIMER tock EVERY 10 START 1
        CREATE QUERY q SELECT count(k.id) AS n FROM tick a, s k, tock b PATTERN a;k^*;b
        WHERE b._end_time_ - a._end_time_ = 11 WITHIN 11";
    assert_warns(
        program,
        "3,x,\n10,x,\n10.5,x,\n11,x,\n20.001,x,\n35,x,\n",
        "q: 2 events fell between a tick and its copy",
    );
}

#[test]
fn a_negated_event_missed_by_a_tie() {
    let query = "CREATE QUERY q SELECT a.id FROM s a, s b, s c PATTERN a;!b;c
        WHERE a.id = b.id AND b.id = c.id AND a.kind = 'A' AND b.kind = 'B' AND c.kind = 'C' WITHIN 10";
    assert_warns(query, "1,x,A\n1,x,B\n1,y,B\n2,x,C\n", "q: once, an event was passed over");
    assert_warns(query, "1,x,A\n2,x,B\n2,x,C\n", "q: once, an event was passed over");
}

#[test]
fn a_closing_event_missed_by_a_tie() {
    let query = "CREATE QUERY q SELECT a.id FROM s a, s b PATTERN a;b
        WHERE a.id = b.id AND a.kind = 'A' AND b.kind = 'B' WITHIN 10";
    assert_warns(query, "1,x,A\n1,x,B\n2,y,A\n2,y,B\n3,z,A\n4,z,B\n", "q: 2 times, an event was passed over");
}

#[test]
fn a_within_finer_than_the_data() {
    let query = "CREATE QUERY q SELECT a.id FROM s a, s b PATTERN a;b WITHIN 500";
    assert_warns(query, "1000,x,\n3000,x,\n4000,x,\n", "WITHIN is 500 ms, but all times are multiples of 1 sec");
}
