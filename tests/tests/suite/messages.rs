//! What `epl check` says of each program in `messages/`, and what is said of programs past a limit or unfit for their data.

use epl_cli::Status;
use epl_tests::Sandbox;
use itertools::Itertools;

/// A file whose name starts with `warn` compiles, and any other does not.
#[test]
fn checked() {
    insta::glob!("../../messages", "*.*", |path| {
        let name = path.file_name().unwrap().to_str().unwrap();
        let sandbox = Sandbox::with(&[(name, &std::fs::read_to_string(path).unwrap())]);
        let status = if name.starts_with("warn") { Status::Success } else { Status::Failure };
        insta::assert_snapshot!(sandbox.epl(&format!("check @{name}")).exits(status).stderr);
    });
}

const CSV: &str = "time,state\n2025-03-03 09:00:00,open\n";
const JSON: &str = r#"{"time": "2025-03-03 09:00:00", "state": "open"}"#;

fn with_doors(program: &str) -> Sandbox {
    Sandbox::with(&[("p.epl", program), ("doors.csv", CSV), ("doors.jsonl", JSON)])
}

#[test]
fn text_in_double_quotes_is_said_to_be_a_name() {
    let (query, help) = ("SELECT d.state FROM doors d PATTERN d WHERE", "text takes single quotes: 'open'");
    for condition in [r#"d.state = "open""#, r#"d.open IS NULL AND d.state IN ('shut', "open")"#] {
        let sandbox = with_doors(&format!("{query} {condition}"));
        for file in ["doors.csv", "doors.jsonl"] {
            sandbox.epl(&format!("run @p.epl -i @{file}")).exits(Status::Failure).says("no field `open`").says(help);
        }
        sandbox.epl_live("run @p.epl -i PIPE", JSON).exits(Status::Success).says(help);
    }
    for condition in [r#""state" = 'open'"#, r#"d."rare field" IS NULL"#] {
        let finished = with_doors(&format!("{query} {condition}")).epl("run @p.epl -i @doors.jsonl");
        assert!(!finished.stderr.contains("quotes"), "{}", finished.stderr);
        assert_eq!(finished.exits(Status::Success).rows().len(), 1);
    }
}

#[test]
fn a_date_used_as_a_number_is_shown_its_cures() {
    for program in [
        "SELECT b.time - a.time AS wait FROM doors a, doors b PATTERN a;b WITHIN 1 min",
        "SELECT max(b.time) - 1 AS wait FROM doors a, doors b PATTERN a;b^+ WITHIN 1 min",
        "SELECT a.state FROM doors a PATTERN a WHERE a._end_time_ > a.time",
        "select avg(time) from doors",
        "insert into copies select time from doors; select time + 1 from copies",
    ] {
        for file in ["doors.csv", "doors.jsonl"] {
            let finished = with_doors(program).epl(&format!("run @p.epl -i @{file}")).exits(Status::Failure);
            finished.says("declare the field a `TIMESTAMP`").says("`_end_time_`");
        }
    }
    let cured = with_doors("select cast(time as timestamp) - _end_time_ as gap from doors");
    assert_eq!(cured.epl("run @p.epl -i @doors.csv").column("gap"), serde_json::json!([0]));
}

#[test]
fn a_program_past_a_limit_is_refused() {
    let query = |select: &str, aliases: usize, pattern: &str| {
        let from = (0..aliases).map(|alias| format!("s a{alias}")).join(", ");
        format!("CREATE QUERY q SELECT {select} FROM {from} PATTERN {pattern} WITHIN 1")
    };
    let nested = |opening: &str, inner: &str| format!("{}{inner}{}", opening.repeat(50_000), ")".repeat(50_000));
    let doubling = (0..40).map(|n| format!("CREATE FUNCTION f{}(x) AS f{n}(x) + f{n}(x + 1)\n", n + 1)).join("");
    let alternatives = (0..16).map(|pair| format!("(a{}|a{})", 2 * pair, 2 * pair + 1)).join(";");
    for (program, message) in [
        (query(&nested("(", "1"), 1, "a0"), "nested more than 100 levels"),
        (query(&nested("abs(", "1"), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("{}true", "NOT ".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("{}a0.x", "- ".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("a0.x{}", " + 1".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query(&format!("a0.x{}", "[0]".repeat(50_000)), 1, "a0"), "nested more than 100 levels"),
        (query("1", 1, &nested("(", "a0")), "nested more than 100 levels"),
        (query("1", 33, "a0"), "at most 32 aliases"),
        (query("1", 32, &alternatives), "more than 256 alternatives"),
        (
            format!("CREATE FUNCTION f0(x) AS x\n{doubling}{}", query("f40(a0.x)", 1, "a0")),
            "more than 200000 operations",
        ),
        (query("1", 1, "a0") + " INTO t SPLIT 10001 AS n", "SPLIT makes 1 to 10000 events"),
    ] {
        Sandbox::with(&[("big.epl", &program)]).epl("check @big.epl").exits(Status::Failure).says(message);
    }
}
