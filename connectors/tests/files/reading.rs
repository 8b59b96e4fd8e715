//! Every form gives the rows of the clean file.

use epl_cli::Status;
use epl_tests::Sandbox;
use serde_json::json;

use crate::{ECHO, folder, run, sandbox};

const PAYMENTS: &str = "CREATE QUERY q SELECT a.user, a.amount + 0.0 AS amount FROM s a PATTERN a";
const DECLARATION: &str = "CREATE STREAM s (ts TIMESTAMP, user STRING, amount DOUBLE) TIME ts";

fn assert_payments(sandbox: &Sandbox, line: &str) {
    let finished = sandbox.epl(line);
    let columns = json!(["_end_time_", "user", "amount"].map(|name| finished.column(name)));
    let times = [1_706_702_400_000_i64, 1_706_776_205_000, 1_707_868_799_000];
    let expected = json!([times, ["José Muñoz", "0062", "NA"], [1234.5, 0.25, 12000.0]]);
    assert_eq!(columns, expected, "{line}\n{}", finished.stderr);
    finished.exits(Status::Success);
}

/// A new form is a new file in `forms/` that holds the same three payments.
#[test]
fn every_form_gives_the_same_rows() {
    let names =
        std::fs::read_dir(folder("forms")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = names.filter(|name| !name.starts_with('.')).collect();
    assert!(names.len() > 40);
    for name in names {
        let sandbox = sandbox(PAYMENTS, &[&format!("forms/{name}")]);
        sandbox.write("declared.epl", format!("{DECLARATION} {PAYMENTS}"));
        for options in ["@p.epl -w 1", "@p.epl -w 2 --batch-size 1", "@declared.epl -w 1"] {
            assert_payments(&sandbox, &format!("run {options} -i @{name}"));
        }
        if name != "quoted-numbers.jsonl" && name != "quoted-decimal-commas.csv" {
            sandbox.write("schema.epl", sandbox.epl(&format!("schema s=@{name}")).exits(Status::Success).stdout);
            let declared = sandbox.read("schema.epl").to_lowercase();
            assert!(declared.contains("user string,\n    amount double\n) time ts;"), "{name}: {declared}");
        }
    }
}

#[test]
fn a_pipe_takes_the_forms_too() {
    for name in ["array.json", "cr.csv", "decimal-commas.csv", "title.csv", "time-day-first.csv", "zeek.log"] {
        let (sandbox, text) = (sandbox(PAYMENTS, &[]), std::fs::read_to_string(folder("forms").join(name)).unwrap());
        let finished = sandbox.epl_live("run @p.epl -i PIPE", &text).exits(Status::Success);
        assert_eq!(finished.column("amount"), json!([1234.5, 0.25, 12000.0]), "{name}");
    }
}

#[test]
fn a_file_without_a_header_takes_the_declared_columns() {
    let sandbox = sandbox(&format!("{DECLARATION} {PAYMENTS}"), &["special/no-header.csv"]);
    assert_payments(&sandbox, "run @p.epl -i @no-header.csv");
    sandbox.write("p.epl", PAYMENTS);
    sandbox.epl("run @p.epl -i @no-header.csv").exits(Status::Failure).says("CREATE STREAM must list all 3 columns");
    let schema = sandbox.epl("schema s=@no-header.csv").stdout;
    assert_eq!(
        schema,
        "CREATE STREAM s (\n    column1 TIMESTAMP,\n    column2 STRING,\n    column3 DOUBLE\n) TIME column1;\n"
    );
}

#[test]
fn a_date_and_a_time_may_be_in_separate_columns() {
    let sandbox = sandbox(PAYMENTS, &["special/date-and-time.csv"]);
    assert_payments(&sandbox, "run @p.epl -i @date-and-time.csv");
    sandbox.write("schema.epl", sandbox.epl("schema s=@date-and-time.csv").stdout);
    assert_payments(&sandbox, "run @schema.epl @p.epl -i @date-and-time.csv");
}

#[test]
fn programs_and_data_may_be_in_other_encodings() {
    let sandbox = sandbox("", &["special/gbk.epl", "special/gbk.csv", "special/utf-16.epl", "forms/windows-1252.csv"]);
    let finished = sandbox.epl("run @gbk.epl -i @gbk.csv").exits(Status::Success).says("decoded as GBK");
    assert_eq!(finished.column("设备"), json!(["一号变压器温度传感器"]));
    assert_eq!(sandbox.epl("run @utf-16.epl -i @windows-1252.csv").column("user"), json!(["José Muñoz"]));
    assert_eq!(run(ECHO, b"ts,n\n1,\xe9\n", "--encoding windows-1251").column("n"), json!(["й"]));
}

#[test]
fn one_damaged_row_does_not_change_the_encoding_of_the_others() {
    let finished = run(ECHO, b"ts,n\n1,Zo\xc3\xab\n2,x\xff\n", "").exits(Status::RowsRejected).says("data:3");
    assert_eq!(finished.column("n"), json!(["Zoë"]));
}

#[test]
fn logs_are_read_as_they_are_or_through_a_pattern() {
    let query = |fields| format!("CREATE QUERY q SELECT {fields} FROM s a PATTERN a");
    let sandbox = sandbox(&query("a.program, a.pid"), &["special/syslog.log", "special/access.log"]);
    let finished = sandbox.epl("run @p.epl -i @syslog.log --year 2023").exits(Status::Success);
    assert_eq!(finished.column("program"), json!(["sshd", "CRON", "sshd"]));
    assert_eq!(
        finished.column("_end_time_"),
        json!([1_704_067_198_000_i64, 1_704_067_199_000_i64, 1_704_067_201_000_i64])
    );

    sandbox.write("p.epl", query("a.user"));
    let finished = sandbox.epl(r"run @p.epl -i @syslog.log --pattern ^(?<ts>.{15}).*for\s(?<user>\w+)");
    let finished = finished.exits(Status::Success).says("passed over 1 line").says("begin in 1970");
    assert_eq!(finished.column("user"), json!(["ann", "bob"]));
    sandbox.epl("run @p.epl -i @syslog.log --pattern (?<ts>never)").exits(Status::Failure).says("does not match");
    run(ECHO, "[boot] all is well\n", "").exits(Status::Failure).says("give --pattern");

    sandbox.write("p.epl", query("a.status, a.path, a.bytes"));
    let finished = sandbox.epl("run @p.epl -i @access.log").exits(Status::Success);
    let columns = json!(["status", "path", "bytes"].map(|name| finished.column(name)));
    assert_eq!(columns, json!([[200, 400], ["/a", null], [12, null]]));
    assert_eq!(finished.column("_end_time_")[0], json!(1_706_702_400_000_i64));
}

#[test]
fn any_field_can_name_the_stream_and_any_name_can_be_quoted() {
    let program =
        r#"CREATE QUERY q SELECT a."Case ID" AS id, b.alert.severity AS n FROM x a, y b PATTERN a;b WITHIN 9"#;
    let data = "{\"kind\":\"y\",\"ts\":2,\"alert\":{\"severity\":3}}\n{\"kind\":\"x\",\"ts\":1,\"Case ID\":\"NA\"}\n";
    let finished = run(program, data, "--stream-field=kind").exits(Status::Success);
    assert_eq!((finished.column("id"), finished.column("n")), (json!(["NA"]), json!([3])));
    run(ECHO, data, "--stream-field kin").exits(Status::Failure).says("no row has the --stream-field `kin`");
    run(ECHO, "ts,n\n1,1\n", "--stream-field kin").exits(Status::Failure).says("no column `kin`");
}

#[test]
fn text_that_looks_like_a_number_stays_what_it_is() {
    for (cells, expected) in [
        (["4111111111111111111", "4111111111111111112"], json!([4111111111111111111_i64, 4111111111111111112_i64])),
        (["9999999999999999999", "1"], json!(["9999999999999999999", "1"])),
        (["192.168.100.200", "10.100.100.100"], json!(["192.168.100.200", "10.100.100.100"])),
        (["555 123 456", "555 123 457"], json!(["555 123 456", "555 123 457"])),
        (["\" a \"", "NA"], json!([" a ", "NA"])),
    ] {
        for delimiter in [',', ';'] {
            let data = format!("ts{delimiter}n\n1{delimiter}{}\n2{delimiter}{}\n", cells[0], cells[1]);
            assert_eq!(run(ECHO, &data, "").exits(Status::Success).column("n"), expected, "{data}");
        }
    }
    assert_eq!(run(ECHO, "ts,n\n1,\"1,20\"\n", "").column("n"), json!(["1,20"]));
    assert_eq!(run(ECHO, "{\"ts\":1,\"n\":\"7\"}\n{\"ts\":2,\"n\":7}", "").column("n"), json!(["7", 7]));
}

#[test]
fn the_objects_of_an_array_are_named_by_their_own_lines() {
    let data =
        "[\n  {\n    \"ts\": 1,\n    \"n\": \"]}\\\"\"\n  },\n  {\n    \"n\": 2\n  },\n  7,\n  {\"ts\": 3, \"n\"";
    let finished = run(ECHO, data, "").exits(Status::RowsRejected).says("data:6: it has no time").says("data:9:");
    assert_eq!(finished.says("data:10:").column("n"), json!(["]}\""]));
}

#[test]
fn a_compressed_file_that_is_cut_short_is_an_error() {
    for name in ["plain.csv.gz", "lines.jsonl.zst"] {
        let bytes = std::fs::read(folder("forms").join(name)).unwrap();
        assert_eq!(run(PAYMENTS, &bytes[..bytes.len() - 12], "").exits(Status::Failure).stdout, "");
    }
}

#[test]
fn rows_may_be_in_an_array_inside_an_object() {
    let data = r#"{"note": "hits", "other": {"hits": [{"ts": 9, "n": 9}]},
        "hits": {"total": [2], "hits": [{"ts": 1, "n": 1},
        {"ts": 2, "n": 2}], "more": "]"}} {"hits": {"hits": [{"ts": 3, "n": 3}]}}"#;
    assert_eq!(run(ECHO, data, "--records hits.hits").exits(Status::Success).column("n"), json!([1, 2, 3]));
    run(ECHO, data, "--records rows").exits(Status::Failure).says("no array `rows`");
    run(ECHO, r#"{"data": [{"ts": 1, "n": 1}]}"#, "")
        .exits(Status::Failure)
        .says("--records if the rows are in `data`");
}

#[test]
fn the_nan_that_python_writes_is_null() {
    let data = "{\"ts\": 1, \"n\": NaN, \"other\": [-Infinity, \"\\ud83d\"]}\n{\"ts\": 2, \"\\u006e\": 0.5}\n";
    assert_eq!(run(ECHO, data, "").exits(Status::Success).column("n"), json!([null, 0.5]));
}

#[test]
fn numbers_may_have_a_plus_or_a_typeset_minus() {
    let finished = run(PAYMENTS, "ts,user,amount\n1,a,+2.5\n2,b,−1\n", "").exits(Status::Success);
    assert_eq!(finished.column("amount"), json!([2.5, -1.0]));
}

#[test]
fn a_check_without_data_allows_that_events_have_a_length() {
    let check = |condition| {
        let program = format!("CREATE QUERY q SELECT a.n FROM s a PATTERN a WHERE {condition} WITHIN 9");
        sandbox(&program, &[]).epl("check @p.epl").exits(Status::Success).stderr.contains("can never match")
    };
    assert!(!check("a._end_time_ - a._start_time_ > 5"));
    assert!(check("a._end_time_ - a._start_time_ > 50"));
}

#[test]
fn padding_is_dropped_whatever_the_other_rows_hold() {
    for data in ["ts,n\n1,\ta\n2,b c\n", "ts,n\r\r\n1,a\r\r\n2,b c\r\r\n"] {
        for options in ["", "--batch-size 1"] {
            assert_eq!(run(ECHO, data, options).exits(Status::Success).column("n"), json!(["a", "b c"]), "{data:?}");
        }
    }
}

#[test]
fn json_that_is_cut_short_loses_no_row_in_silence() {
    let row = |n: u32| format!(r#"{{"ts":{n},"n":{n}}}"#);
    for (separator, cut) in [("\n", r#"{"ts":3,"n"#), ("\n", r#"{"ts":3,"#), (",\n", r#"{"ts":3,"n":3"#)] {
        let data = [row(1) + &row(2), cut.into(), row(4), row(5)].join(separator);
        assert_eq!(run(ECHO, data, "").exits(Status::RowsRejected).column("n"), json!([1, 2, 4, 5]), "{cut}");
    }
    let wrapped = |n| format!(r#"{{"data":[{}]}}"#, row(n));
    for (data, options) in [
        ([row(1) + &row(2), r#"{"ts":3,"n":"#.into(), row(4), row(5)].join("\n"), ""),
        (format!("[{},\n{},\n", row(1), row(2)), ""),
        ([wrapped(1), r#"{"x":"cut"#.into(), wrapped(3)].join("\n"), "--records data"),
        ([wrapped(1), r#"{"x":{"y":1"#.into(), wrapped(3)].join("\n"), "--records data"),
    ] {
        run(ECHO, data, options).exits(Status::Failure).says("cut short");
    }
    assert_eq!(run(ECHO, format!("[{},{}]", wrapped(1), wrapped(2)), "--records data").column("n"), json!([1, 2]));
}

#[test]
fn a_time_of_day_that_has_lost_its_zeros_is_not_read_as_hours() {
    let data = "date,time,n\n1970-01-01,5,1\n1970-01-01,500,2\n1970-01-01,93000,3\n";
    let finished = run(ECHO, data, "--date date --time-format %Y-%m-%d%t%H%M%S");
    assert_eq!(finished.column("_end_time_"), json!([5000, 300_000, 34_200_000]));
    run(ECHO, data, "--date date").exits(Status::RowsRejected).says("--time-format");
    assert_eq!(run(ECHO, "date,ts,n\n1970-01-01,00:00:05,1\n", "").column("_end_time_"), json!([5000]));
}

#[test]
fn a_quote_in_mid_cell_does_not_hide_later_backslashes() {
    let finished = run(ECHO, "ts,n\n1,5\" pipe\n2,\"a \\\"b\\\"\"\n", "--backslash-escapes");
    assert_eq!(finished.exits(Status::Success).column("n"), json!(["5\" pipe", "a \"b\""]));
}
