//! Reading: formats, times, bad rows, late rows and duplicates.

use epl_cli::Status;
use epl_tests::workload::{self, SEQUENCE};
use epl_tests::{Finished, Sandbox, json_lines, parse_lines};
use fastrand::Rng;
use itertools::Itertools;
use serde_json::json;

const ECHO: &str = "CREATE QUERY q SELECT a.n FROM s a PATTERN a";
const DECLARED: &str = "CREATE STREAM s (ts BIGINT, n BIGINT) TIME ts CREATE QUERY q SELECT a.n FROM s a PATTERN a";

fn run(program: &str, data: &str, options: &str) -> Finished {
    Sandbox::with(&[("p.epl", program), ("data", data)]).epl(&format!("run @p.epl --input @data {options}"))
}

#[test]
fn bad_rows_are_named_and_kept_and_the_rest_are_used() {
    let csv = "ts,n\n1,10\n2,ten\n\nsoon,30\n4,40,extra\n,50\n6,\"6\n0\"\n7,9223372036854775808\n8,80\n";
    let json = "{\"ts\":1,\"n\":10}\n{\"ts\":2,\"n\":\n[3]\n{\"n\":40}\n{\"ts\":5,\"n\":1.5}\n{\"ts\":8,\"n\":80}";
    for (name, data) in [("bad.csv", csv), ("bad.jsonl", json)] {
        let sandbox = Sandbox::with(&[("p.epl", DECLARED), (name, data)]);
        let report = |options| {
            let finished = sandbox.epl(&format!("run @p.epl -i @{name} --rejects @kept {options}"));
            assert_eq!(finished.column("n"), json!([10, 80]));
            let kept = parse_lines(&sandbox.read("kept"))
                .iter()
                .map(|row| format!("{} {}", row["line"], row["row"]))
                .join("\n");
            finished.exits(Status::RowsRejected).stderr + "\nkept:\n" + &kept
        };
        assert_eq!(report("-w 1"), report("-w 3 --batch-size 1"));
        insta::assert_snapshot!(name, report("-w 1"));
    }
}

#[test]
fn only_the_first_bad_rows_are_named_but_all_are_counted() {
    let data = format!("ts,n\n{}", (0..100).map(|ts| format!("{ts},x\n")).join(""));
    let finished =
        run(DECLARED, &data, "").exits(Status::RowsRejected).says("100 rows rejected").says("--rejects FILE");
    assert_eq!(finished.stderr.matches("is not").count(), 20);
}

#[test]
fn csv_comes_in_many_shapes() {
    for data in [
        "ts,n\n1,a b\n2,\"x,\"\"y\"\"\"",
        "\u{feff}ts,n\r\n1,a b\r\n\r\n2,\"x,\"\"y\"\"\"\r\n",
        "n;ts\na b;1\n\"x,\"\"y\"\"\";2\n",
        "ts\tn\n2\t\"x,\"\"y\"\"\"\n1\ta b\n",
    ] {
        assert_eq!(run(ECHO, data, "").exits(Status::Success).column("n"), json!(["a b", "x,\"y\""]), "{data}");
    }
    assert_eq!(run(ECHO, "ts,n\n1,0062\n2,7\n", "").column("n"), json!(["0062", "7"]));
    assert_eq!(run(ECHO, "ts,n\n", "").exits(Status::Success).stdout, "");
    assert_eq!(run(ECHO, "", "").exits(Status::Success).stdout, "");
}

#[test]
fn times_are_read_by_their_size_or_their_text() {
    for (time, options) in [
        ("1700000000.5", ""),
        ("1700000000500", ""),
        ("1700000000500000", ""),
        ("1700000000500000000", ""),
        ("2023-11-14 22:13:20.5", ""),
        ("2023-11-14T23:13:20.5+01:00", "--timezone Asia/Tokyo"),
        ("2023-11-15T06:13:20.500", "--timezone +08:00"),
    ] {
        let finished = run(ECHO, &format!("ts,n\n{time},1\n"), options).exits(Status::Success).says("data: time is");
        assert_eq!(finished.column("_end_time_"), json!([1_700_000_000_500_i64]), "{time}");
    }
    assert_eq!(run(ECHO, "at,n\n5,1\n", "--time at --time-unit s").column("_end_time_"), json!([5000]));
    run(ECHO, "at,n\n5,1\n", "").exits(Status::Failure).says("--time");
    run(ECHO, "ts,time,n\n5,6,1\n", "").exits(Status::Failure).says("choose with --time");
}

#[test]
fn at_one_time_sources_come_in_the_order_given() {
    let sandbox = Sandbox::with(&[("p.epl", ECHO), ("x", "ts,n\n2,1\n1,2\n2,3\n"), ("y", "ts,n\n2,4\n1,5\n")]);
    assert_eq!(sandbox.epl("run @p.epl -i @x -i @y").column("n"), json!([2, 5, 1, 3, 4]));
    assert_eq!(sandbox.epl("run @p.epl -i @y -i @x").column("n"), json!([5, 2, 4, 1, 3]));
    assert_eq!(sandbox.epl_live("run @p.epl -i PIPE -i @x", "ts,n\n1,5\n2,4\n").column("n"), json!([5, 2, 4, 1, 3]));
}

#[test]
fn an_interval_starts_after_the_events_of_its_start_in_any_row_order() {
    let program = "CREATE QUERY q SELECT a.n AS a, b.n AS b FROM s a, s b PATTERN a;b WITHIN 9 ORDERED";
    for rows in ["1,1,1\n1,5,2\n", "1,5,2\n1,1,1\n"] {
        let finished = run(program, &format!("_start_time_,_end_time_,n\n{rows}"), "");
        assert_eq!((finished.column("a"), finished.column("b")), (json!([1]), json!([2])), "{rows}");
    }
}

#[test]
fn fields_are_checked_against_the_data() {
    let query = |condition| format!("CREATE QUERY q SELECT a.code FROM s a PATTERN a WHERE {condition}");
    let data = "ts,code,amount\n1,x,5\n";
    run(&query("a.amuont > 1"), data, "").exits(Status::Failure).says("did you mean `amount`?");
    run(&query("a.code = a.amount"), data, "").exits(Status::Failure).says("cannot compare");
    Sandbox::with(&[("p.epl", ECHO)]).epl("run @p.epl -i @absent.csv").exits(Status::Failure).says("absent.csv");
}

#[test]
fn csv_columns_that_are_compared_get_one_type() {
    let query = |operator| format!("CREATE QUERY q SELECT a.x FROM s a PATTERN a WHERE a.x {operator} a.y");
    assert_eq!(run(&query("="), "ts,x,y\n1,62,0062\n2,7,7\n", "").exits(Status::Success).column("x"), json!(["7"]));
    let finished = run(&query(">"), "ts,x,y\n1,9,10\n2,10,9\n3,5,broken\n", "").exits(Status::RowsRejected);
    assert_eq!(finished.says("data:4: `y`").column("x"), json!([10]));
    let rising = "CREATE QUERY q SELECT b.x FROM s a, s b PATTERN a;b WHERE a.x < b.x WITHIN 1";
    let highest = "CREATE QUERY q SELECT max(k.x) AS x FROM s k, s a PATTERN k^2;a WITHIN 2";
    for program in [rising, highest] {
        let finished = run(program, "ts,x\n1,9\n2,10\n3,1\n9,broken\n", "").exits(Status::RowsRejected);
        assert_eq!(finished.column("x"), json!([10]), "{program}");
    }
    assert_eq!(run(rising, "ts,x\n1,17\n2,a3\n3,0f\n", "").exits(Status::Success).column("x"), json!(["a3"]));
}

#[test]
fn late_rows_are_named_with_the_lateness_that_saves_them() {
    let program =
        format!("{DECLARED} CREATE QUERY late SELECT a.stream, a.line, a.time, a.lateness FROM _late_ a PATTERN a");
    let sandbox = Sandbox::with(&[("p.epl", &program)]);
    let run = |options: &str| {
        sandbox.epl_live(&format!("run @p.epl -i s=PIPE {options}"), "ts,n\n10,1\n50,2\n45,3\n20,4\n44,5\n60,6\n")
    };
    for options in ["-w 1", "-w 3 --batch-size 1"] {
        let finished = run(&format!("--lateness 5 --only q --rejects @kept {options}")).exits(Status::RowsRejected);
        let finished = finished.says("PIPE:5: it is late: 30 ms").says("2 rows came too late; --lateness 30ms");
        assert_eq!(finished.column("n"), json!([1, 3, 2, 6]));
        assert_eq!(parse_lines(&sandbox.read("kept")).iter().map(|row| &row["row"]).collect_vec(), ["20,4", "44,5"]);
        let late = run(&format!("--lateness 5 --only late {options}"));
        let columns = ["_end_time_", "stream", "line", "time", "lateness"].map(|name| late.column(name));
        assert_eq!(json!(columns), json!([[50, 50], ["s", "s"], [5, 6], [20, 44], [30, 6]]));
    }
    assert_eq!(run("--lateness 30ms").exits(Status::Success).column("n"), json!([1, 4, 5, 3, 2, 6]));
}

#[test]
fn each_event_twice_gives_the_rows_of_the_clean_input() {
    let mut events = workload::events(3000, 20, 1);
    events.iter_mut().enumerate().for_each(|(serial, event)| event["serial"] = serial.into());
    let mut rng = Rng::with_seed(3);
    let twice =
        events.iter().enumerate().flat_map(|event| [event; 2]).map(|(at, event)| (at + rng.usize(..=50), event));
    let twice = json_lines(twice.sorted_by_key(|entry| entry.0).map(|entry| entry.1));
    for key in ["", "BY serial"] {
        let stream = "CREATE STREAM e (id STRING, kind STRING, value DOUBLE, serial BIGINT) WATERMARK 50 DEDUPLICATE";
        let program = format!("{stream} {key} {SEQUENCE}");
        let sandbox = Sandbox::with(&[("p.epl", &program), ("clean", &json_lines(&events)), ("twice", &twice)]);
        let clean = sandbox.epl("run @p.epl -i @clean").exits(Status::Success).stdout;
        assert!(clean.lines().count() > 500);
        for finished in
            [sandbox.epl("run @p.epl -i @twice -w 3"), sandbox.epl_live("run @p.epl -i PIPE --batch-size 7", &twice)]
        {
            assert!(finished.exits(Status::Success).says("dropped 3000 duplicates").stdout == clean, "{key}");
        }
    }
}

#[test]
fn deduplication_sees_fields_that_no_query_reads_and_forgets_after_the_watermark() {
    let program =
        |key| format!("CREATE STREAM s (ts BIGINT, id STRING, n BIGINT) TIME ts WATERMARK 10 DEDUPLICATE {key} {ECHO}");
    assert_eq!(run(&program(""), "ts,id,n\n1,x,1\n1,y,1\n1,x,1\n2,x,1\n", "").column("_end_time_"), json!([1, 1, 2]));
    let resent = "ts,id,n\n0,x,1\n10,x,2\n11,x,3\n12,,4\n13,,5\n";
    assert_eq!(run(&program("BY id"), resent, "").column("n"), json!([1, 3, 4, 5]));
}
