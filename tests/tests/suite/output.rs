//! Which rows are written, where, and under which names.

use epl_cli::Status;
use epl_tests::{Sandbox, parse_lines};
use serde_json::json;

fn sandbox() -> Sandbox {
    let program = "CREATE QUERY small SELECT a.n FROM s a PATTERN a WHERE a.n < 3 INTO t
                   CREATE QUERY doubled SELECT 2 * a.n AS n FROM t a PATTERN a";
    Sandbox::with(&[("p.epl", program), ("s.csv", "ts,n\n1,1\n2,2\n3,3\n")])
}

#[test]
fn only_prints_some_queries_and_still_runs_those_that_feed_them() {
    assert_eq!(sandbox().epl("run @p.epl -i @s.csv").column("n"), json!([1, 2, 2, 4]));
    assert_eq!(sandbox().epl("run @p.epl -i @s.csv --only doubled").column("n"), json!([2, 4]));
}

#[test]
fn output_sends_each_query_to_its_file() {
    let sandbox = sandbox();
    let run = |options: &str| sandbox.epl(&format!("run @p.epl -i @s.csv {options}")).exits(Status::Success).stdout;
    let (all, small, doubled) = (run(""), run("--only small"), run("--only doubled"));
    assert_eq!((run("-o @all"), sandbox.read("all")), (String::new(), all.clone()));
    assert_eq!((run("-o small=@x"), sandbox.read("x")), (doubled.clone(), small.clone()));
    assert_eq!((run("-o small=- -o @x"), sandbox.read("x")), (small, doubled));
    assert_eq!((run("-o small=@y -o doubled=@y"), sandbox.read("y")), (String::new(), all));
}

#[test]
fn wrong_usage_is_refused_before_anything_is_overwritten() {
    let sandbox = sandbox();
    sandbox.write("old", "kept");
    for (options, message) in [
        ("", "there is no input"),
        ("-i @s.csv @More.CSV.gz", "needs its own --input"),
        ("-i @s.csv --only dubled", "did you mean `doubled`?"),
        ("-i @s.csv -o smal=@x", "did you mean `small`?"),
        ("-i other=@s.csv", "no input stream `other`"),
        ("-i @s.csv -o small=@s.csv", "cannot be written too"),
        ("-i @s.csv --rejects @p.epl", "cannot be written too"),
        ("-i @s.csv --rejects @old", "a file of its own"),
        ("-i @s.csv --until soon", "--until soon"),
        ("-i @s.csv --workers 0", "--workers"),
        ("-i @s.csv --batch-size 0", "--batch-size"),
        ("-i @s.csv --timezone Mars/Olympus", "--timezone"),
    ] {
        sandbox.epl(&format!("run @p.epl -o @old {options}")).exits(Status::Usage).says(message);
        assert_eq!(sandbox.read("old"), "kept", "{options}");
    }
}

#[test]
fn columns_are_named_as_the_language_says() {
    let row = |select: &str| {
        let program =
            format!("CREATE QUERY q SELECT {select} FROM s a, s b, s x, s c PATTERN a;b^+;!x;c WHERE x.n = 9 WITHIN 5");
        let sandbox = Sandbox::with(&[
            ("p.epl", &program),
            ("s.jsonl", "{\"ts\":1,\"n\":1}\n{\"ts\":2,\"n\":2}\n{\"ts\":3,\"n\":3}"),
        ]);
        let mut row = sandbox.epl("run @p.epl -i @s.jsonl").exits(Status::Success).rows().remove(0);
        row.as_object_mut().unwrap().retain(|name, _| !name.starts_with('_'));
        row
    };
    let event = |n| json!({"_start_time_": n, "_end_time_": n, "ts": n, "n": n});
    assert_eq!(row("a.n, c.ts"), json!({"n": 1, "ts": 3}));
    assert_eq!(row("a.n, c.n, a._end_time_"), json!({"a.n": 1, "c.n": 3, "a._end_time_": 1}));
    assert_eq!(row("c.n - a.n, b.n AS b.值"), json!({"c.n - a.n": 2, "b.值": 2}));
    assert_eq!(row("*"), json!({"a": event(1), "b": [event(2)], "c": event(3)}));
    assert_eq!(row("b, c"), json!({"b": [event(2)], "c": event(3)}));
}

#[test]
fn text_stays_text() {
    let awkward = json!("\"},\n\t\\ \u{1} 模拟 😀");
    let event = json!({"ts": 1, "a\"b": awkward, "nested": {"list": [1, 2.5, null, awkward]}});
    let sandbox =
        Sandbox::with(&[("p.epl", "CREATE QUERY q SELECT * FROM s a PATTERN a"), ("s.jsonl", &event.to_string())]);
    let finished = sandbox.epl("run @p.epl -i @s.jsonl").exits(Status::Success);
    assert_eq!((finished.column("a\"b"), finished.column("nested")), (json!([awkward]), json!([event["nested"]])));
}

#[test]
fn bench_counts_events_and_rows() {
    let report = parse_lines(&sandbox().epl("bench @p.epl -i @s.csv").exits(Status::Success).stdout).remove(0);
    assert_eq!((&report["events"], &report["rows"]), (&json!(3), &json!(4)));
    sandbox().epl("bench @p.epl -i @s.csv --follow").exits(Status::Usage).says("first reads all its input");
}

#[test]
fn completions_know_the_subcommands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Sandbox::with(&[]).epl(&format!("completions {shell}")).exits(Status::Success).stdout;
        assert!(script.contains("explain") && script.contains("deny-warnings"), "{script}");
    }
}
