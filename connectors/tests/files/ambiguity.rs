//! What has two readings is refused with the option that settles it, and that option does.

use epl_cli::Status;
use epl_tests::Sandbox;
use serde_json::{Value, json};

use crate::{ECHO, run};

fn time_of(cell: &str, options: &str) -> Value {
    run(ECHO, format!("ts,n\n{cell},1\n"), options).exits(Status::Success).column("_end_time_")[0].clone()
}

#[test]
fn day_and_month_are_never_guessed() {
    run(ECHO, "ts,n\n01/01/2024,1\n01/02/2024,2\n", "")
        .exits(Status::Failure)
        .says("line 3: '01/02/2024'")
        .says("--date-order");
    run(ECHO, "ts,n\n13/01/2024,1\n01/13/2024,2\n", "").exits(Status::Failure).says("--date-order");
    assert_eq!(time_of("01/02/2024", "--date-order dmy"), time_of("2024-02-01", ""));
    assert_eq!(time_of("01/02/2024", "--date-order mdy"), time_of("2024-01-02", ""));
    run(ECHO, "ts,n\n01/02/24,1\n", "").exits(Status::Failure).says("'01/02/24'");
    assert_eq!(time_of("01/02/24", "--time-format %d/%m/%y"), time_of("2024-02-01", ""));

    let finished = run(ECHO, "ts,n\n02/01/2024,1\n01/02/2024,2\n01/13/2024,3\n", "--batch-size 1");
    assert_eq!(finished.says("the month first").column("n"), json!([2, 3, 1]));
    let live = Sandbox::with(&[("p.epl", ECHO)]).epl_live("run @p.epl -i PIPE", "ts,n\n01/01/2024,1\n01/02/2024,2\n");
    live.exits(Status::RowsRejected).says("PIPE:3").says("--date-order");
    let declared = format!("CREATE STREAM s (ts BIGINT, n TIMESTAMP) {ECHO}");
    run(&declared, "ts,n\n1,01/02/2024\n", "").exits(Status::Failure).says("--date-order");
}

#[test]
fn a_local_time_that_occurs_twice_or_never_is_not_guessed() {
    for (local, cause, earlier, later) in [
        ("2024-10-27 02:30:00", "occurs twice", "2024-10-27T00:30Z", "2024-10-27T01:30Z"),
        ("2024-03-31 02:30:00", "is skipped", "2024-03-31T00:30Z", "2024-03-31T01:30Z"),
    ] {
        let finished = run(ECHO, format!("ts,n\n2024-01-01,1\n{local},2\n"), "--timezone Europe/Paris");
        finished.exits(Status::RowsRejected).says(cause).says("--dst");
        assert_eq!(time_of(local, "--timezone Europe/Paris --dst earlier"), time_of(earlier, ""));
        assert_eq!(time_of(local, "--timezone Europe/Paris --dst later"), time_of(later, ""));
    }
}

#[test]
fn numbers_that_may_be_dates_are_not_taken_for_a_count_since_1970() {
    for (cell, format) in [
        ("20240131120000", "%Y%m%d%H%M%S"),
        ("202401311200", "%Y%m%d%H%M"),
        ("45322.5", "excel"),
        ("638422992000000000", "dotnet"),
        ("133511760000000000", "filetime"),
    ] {
        let cure = format!("--time-format {format}");
        run(ECHO, format!("ts,n\n{cell},1\n"), "").exits(Status::Failure).says(&cure);
        assert_eq!(time_of(cell, &cure), time_of("2024-01-31 12:00", ""));
    }
    assert_eq!(time_of("20240131", "--time-unit ms"), json!(20_240_131));
}

#[test]
fn dates_without_a_year_keep_their_order_across_files() {
    let files = [
        ("p.epl", ECHO),
        ("new", "ts,n\nFeb 29 00:00:00,2\n"),
        ("old", "ts,n\nDec 31 00:00:00,1\n"),
        ("dated", "ts,n\n2024-01-15,3\n"),
    ];
    let sandbox = Sandbox::with(&files);
    assert_eq!(sandbox.epl("run @p.epl -i @new -i @old").exits(Status::Success).column("n"), json!([1, 2]));
    sandbox.epl("run @p.epl -i @new -i @old -i @dated").exits(Status::Failure).says("give --year");
    assert_eq!(sandbox.epl("run @p.epl -i @new -i @old -i @dated --year 2023").column("n"), json!([1, 3, 2]));
}

#[test]
fn a_decimal_mark_is_shown_by_some_row_or_is_given() {
    for (cell, point, comma) in [("1.234", json!([1.234]), json!([1234])), ("1,234", json!([1234]), json!([1.234]))] {
        let data = format!("ts;n\n1;{cell}\n");
        run(ECHO, &data, "").exits(Status::Failure).says("--decimal");
        assert_eq!(run(ECHO, &data, "--decimal point").column("n"), point);
        assert_eq!(run(ECHO, &data, "--decimal comma").column("n"), comma);
    }
    assert_eq!(run(ECHO, "ts;n\n1;1.234\n2;0.5\n", "").column("n"), json!([1.234, 0.5]));
    assert_eq!(run(ECHO, "ts;n\n1;1.234\n2;0,5\n", "").column("n"), json!([1234.0, 0.5]));
    let mixed = run(ECHO, "ts;n\n1;0.5\n2;0,5\n", "").exits(Status::RowsRejected).says("data:3");
    assert_eq!(mixed.column("n"), json!([0.5]));
}

#[test]
fn a_date_and_a_time_of_day_are_joined_or_the_run_says_how() {
    let time = |data: &str, options: &str| run(ECHO, data, options).exits(Status::Success).column("_end_time_");
    let expected = json!([time_of("2024-01-31 01:30", "")]);
    let refused = |data: &str, cure: &str| _ = run(ECHO, data, "").exits(Status::Failure).says(cure);

    let hour = "date,hour,n\n2024-01-31 00:00:00,1:30,1\n";
    assert_eq!(time(hour, "--time hour"), expected);
    let hour = hour.replace(" 00:00:00", "");
    refused(&hour, "--time 'hour'");
    assert_eq!(time(&hour, "--time date"), json!([time_of("2024-01-31", "")]));

    let packed = "date,time,n\n2024-01-31,13000,1\n";
    refused(packed, "--date date");
    assert_eq!(time(packed, "--time-unit ms"), json!([13000]));
    let sandbox = Sandbox::with(&[("p.epl", ECHO), ("data", packed)]);
    let finished = sandbox.epl("run @p.epl -i @data --date date --time-format %Y-%m-%d%n%H%M%S");
    assert_eq!(finished.exits(Status::Success).column("_end_time_"), expected);

    assert_eq!(time(r#"{"day":"2024-01-31","at":"01:30:00","n":1}"#, "--date day --time at"), expected);
    assert_eq!(time("date,time,n\n1999-01-01,1706664600,1\n", ""), expected);
    refused("date,time,n\n01/02/2024,1:30,1\n", "line 2: '01/02/2024'");
    run(ECHO, "time,n\n1,1\n", "--date day").exits(Status::Failure).says("`day` for --date");

    let declared = format!("CREATE STREAM s (date STRING, time TIMESTAMP, n BIGINT) TIME time {ECHO}");
    let finished = run(&declared.replace("a.n", "a.time AS n"), "2024-01-31,01:30,1\n", "").exits(Status::Success);
    assert_eq!(finished.column("n"), expected);
}

#[test]
fn a_quote_inside_a_cell_is_never_dropped() {
    let escaped = "ts,n\n1,a\n2,\"say \\\"hi\\\", \\\\ \\d\"\n";
    let finished = run(ECHO, escaped, "").exits(Status::RowsRejected).says("data:3").says("--backslash-escapes");
    assert_eq!(finished.column("n"), json!(["a"]));
    let finished = run(ECHO, escaped, "--backslash-escapes").exits(Status::Success);
    assert_eq!(finished.column("n"), json!(["a", "say \"hi\", \\ \\d"]));
    let finished = run(ECHO, "ts\tn\n1\t\"hi\" said he\n2\t\"C:\\\"\n3\t\"a\"\"\" \n", "").exits(Status::Success);
    assert_eq!(finished.column("n"), json!(["\"hi\" said he", "C:\\", "a\""]));
}
