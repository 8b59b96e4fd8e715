//! `epl test`.

use epl_cli::Status;
use epl_tests::Sandbox;

const RULES: &str = "CREATE QUERY slow SELECT a.id, 1.5 * 2 AS n FROM calls a, calls b PATTERN a;!b
WHERE a.kind = 'request' AND b.kind = 'response' AND b.id = a.id WITHIN 2 sec";

const TEST: &str = r#"# A comment.
=== no response
run --until +2s
--- events
1s    calls {"id": "c1", "kind": "request"}
1.5 sec calls {"id": "c2", "kind": "response"}
--- rows
1s..3s slow {"n": 3, "id": "c1"}
"#;

#[track_caller]
fn test(text: &str, status: Status, expected: &str) {
    let finished = Sandbox::with(&[("r.epl", RULES), ("r.epltest", text)]).epl("test @").exits(status);
    assert!(finished.stdout.contains(expected), "expected `{expected}` in:\n{}", finished.stdout);
}

#[test]
fn passes_whatever_the_form_of_the_file() {
    for text in [
        TEST.into(),
        TEST.replace('\n', "\r\n"),
        TEST.replace('\n', "\r"),
        format!("\u{feff}{TEST}"),
        TEST.replace('\n', " \n\n  "),
        TEST.replace("--- events", "--- events\n#requests come first"),
    ] {
        test(&text, Status::Success, "1 test: 1 passed, 0 failed");
    }
}

#[test]
fn a_program_stands_for_the_tests_beside_it() {
    let sandbox = Sandbox::with(&[("r.epl", RULES), ("r.epltest", TEST), ("untested.epl", RULES)]);
    for paths in ["@r.epl", "@r.epl @r.epltest @"] {
        let stdout = sandbox.epl(&format!("test {paths}")).exits(Status::Success).stdout;
        assert!(stdout.contains("1 test: 1 passed"), "{stdout}");
    }
    sandbox.epl("test @untested.epl").exits(Status::Failure).says("its tests belong in untested.epltest");
    sandbox.epl("run @r.epltest").exits(Status::Usage).says("a file of tests, which `epl test` runs");
}

#[test]
fn a_failure_shows_the_rows_that_differ_and_why() {
    test(
        &TEST.replace("\"n\": 3", "\"n\": 4"),
        Status::Failure,
        "+ 1s..3s slow {\"id\":\"c1\",\"n\":3.0}\n      in `n`",
    );
    test(&TEST.replace("c2", "c1"), Status::Failure, "r.epltest:6 came where none may");
    test(&format!("{TEST}{}", TEST.lines().last().unwrap()), Status::Failure, "1 as expected");
    test(&TEST.replace(TEST.lines().last().unwrap(), "none"), Status::Failure, "+ 1s..3s slow");
    test(&TEST.replace("1s..3s", "3s"), Status::Failure, "\n      in its times\n\n1 test");
    let two_rules =
        TEST.replace("run --until +2s", "run r.epl\n--- program\n@name('odd') select id from calls(id = 'c')");
    for query in ["why odd: 0 rows", "why slow: 0 rows"] {
        test(&format!("{two_rules}1s odd {{}}"), Status::Failure, query);
    }
}

#[test]
fn warns_of_a_timeout_that_was_given_no_time_to_fire() {
    let none = TEST.replace(TEST.lines().last().unwrap(), "none");
    test(
        &none.replace("run --until +2s", ""),
        Status::Success,
        "warning: no row has come, with 1 timeout still pending",
    );
    test(&none.replace("+2s", "+1s"), Status::Success, "no response\n\n1 test");
}

#[test]
fn a_test_cannot_pass_by_asserting_nothing() {
    let (events, _) = TEST.split_once("--- rows").unwrap();
    test(events, Status::Failure, "it expects nothing");
    test(&format!("{events}--- rows\n"), Status::Failure, "it expects nothing");
    test("=== empty\n--- rows\nnone", Status::Failure, "it has no events");
    test("=== empty\n--- plan\n", Status::Failure, "it expects no plan");
    test("# Nothing yet.", Status::Failure, "there is no test");
    let sandbox = Sandbox::with(&[("r.epl", RULES)]);
    sandbox.epl("test @").exits(Status::Failure).says("no test was found");
    sandbox.write("r.epltest", TEST);
    sandbox.epl("test @ --filter other").exits(Status::Failure).says("no test has `other`");
}

#[test]
fn faults_in_the_file_are_named_by_line() {
    for (from, to, message) in [
        (
            "1s    calls",
            "1s cals",
            "r.epltest:5: this event: the program has no input stream `cals`; did you mean `calls`?",
        ),
        ("1s    calls", "soon calls", "r.epltest:5: expected a time"),
        ("1s    calls", "1m30s calls", "r.epltest:5: `1m30s` is not a time"),
        ("\"c2\",", "c2,", "r.epltest:6: the fields are not JSON"),
        ("--- rows", "--- row", "r.epltest:7: unknown section `row`; did you mean `rows`?"),
        ("--- rows", "--- events", "r.epltest:7: this section is there twice"),
        ("--until +2s", "--output rows.csv", "unexpected argument '--output'"),
        ("--until +2s", "--follow", "would never end"),
        ("--until +2s", "--input -", "a test reads only files"),
        ("--- events", "--- program\nSELECT FROM\n--- events", "r.epltest:5:"),
    ] {
        test(&TEST.replace(from, to), Status::Failure, message);
    }
}

#[test]
fn update_records_rows_and_plans_and_keeps_the_rest() {
    let (events, rows) = TEST.split_once("--- rows\n").unwrap();
    let before = format!("{events}\n# The next.\n=== plan\n--- plan\n\n{TEST}# Wrong:\n{rows}");
    let sandbox = Sandbox::with(&[("r.epl", RULES), ("r.epltest", &before)]);
    assert!(sandbox.epl("test @ --update").exits(Status::Success).stdout.contains("3 updated"));
    let (after, row) = (sandbox.read("r.epltest"), "1s..3s slow {\"id\":\"c1\",\"n\":3.0}\n");
    assert!(after.starts_with(&format!("{events}--- rows\n{row}\n# The next.\n=== plan\n--- plan\n")), "{after}");
    assert!(after.ends_with(&format!("{events}--- rows\n# Wrong:\n{row}")), "{after}");
    assert!(sandbox.epl("test @ --update").exits(Status::Success).stdout.contains("3 passed, 0 updated"));

    sandbox.write("r.epl", RULES.replace("2 sec", "3 sec"));
    assert!(sandbox.epl("test @ --filter plan").exits(Status::Failure).stdout.contains("the plan differs"));
}

#[test]
fn update_erases_no_event_that_is_in_the_wrong_place() {
    let event = r#"5s calls {"id": "c3", "kind": "request"}"#;
    for (added, message) in [
        (event.to_owned(), "r.epltest:9: `calls` is a stream"),
        (format!("--- plan\n{event}"), "r.epltest:10: `calls` is a stream"),
        (format!("--- plan\n== another\n{event}"), "r.epltest:10: a test starts with three signs"),
    ] {
        let before = format!("{TEST}{added}\n");
        let sandbox = Sandbox::with(&[("r.epl", RULES), ("r.epltest", &before)]);
        let finished = sandbox.epl("test @ --update").exits(Status::Failure);
        assert!((finished.stdout + &finished.stderr).contains(message), "{added}");
        assert_eq!(sandbox.read("r.epltest"), before);
    }
}

#[test]
fn gives_times_to_declared_fields_intervals_and_tables() {
    let text = r#"--- program
CREATE STREAM pay (ts BIGINT, who STRING, sum DOUBLE) TIME ts;
CREATE TABLE limits (who STRING, most DOUBLE) KEY who;
---------- Large payments.
CREATE QUERY over SELECT p.ts FROM pay p PATTERN p WHERE p.sum > limits[p.who].most;
CREATE QUERY long SELECT j.id FROM jobs j PATTERN j;

=== days
--- events
- limits {"who": "ann", "most": 5}
3 days pay {"who": "ann", "sum": 6}
1min..90.0005s jobs {"id": "007"}
--- rows
3day over {"ts": 259200000}
60s..90s long {"id": "007"}

=== dates
--- events
2025-03-03 09:00:00 jobs {"id": 7}
--- rows
2025-03-03T09:00:00Z long {"id": 7}
"#;
    test(text, Status::Success, "2 passed");
    test(&text.replace("\"sum\": 6", "\"sum\": \"six\""), Status::Failure, "r.epltest:11");
    test(&text.replace("\"sum\": 6", "\"ts\": 6"), Status::Failure, "gives `ts` already");
}

#[test]
fn a_program_may_be_in_xml() {
    let text = r#"=== xml
--- program
<?xml version="1.0"?>
<rules><query name="q" select="e.n"><event stream="e" where="e.n > 1"/></query></rules>
--- events
1s e {"n": 1}
2s e {"n": 2}
--- rows
2s q {"n": 2}
"#;
    test(text, Status::Success, "1 passed");
}
