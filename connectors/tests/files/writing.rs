//! Rows as CSV and as a table.

use epl_cli::Status;

use crate::{ECHO, run, sandbox};

#[test]
fn csv_has_the_columns_of_all_its_queries_and_can_be_read_again() {
    let sandbox = sandbox(&format!("{ECHO} CREATE QUERY r SELECT a.m, a.n FROM s a PATTERN a WHERE a.n < 0"), &[]);
    sandbox.write("s", "ts,n,m\n1,-1,\"a,\"\"b\"\"\"\n2,2,\n");
    sandbox.epl("run @p.epl -i @s -o @out.csv").exits(Status::Success);
    let expected = "_query_,_start_time_,_end_time_,n,m\nq,1,1,-1,\nr,1,1,-1,\"a,\"\"b\"\"\"\nq,2,2,2,\n";
    assert_eq!(sandbox.read("out.csv"), expected);
    assert_eq!(sandbox.epl("run @p.epl -i @out.csv --only r").column("m")[1], "a,\"b\"");
}

#[test]
fn text_that_a_spreadsheet_would_run_stays_text() {
    let data =
        ["=1+1", "+1", "-x", "@x", " =1", "\\t1", "a;=1"].map(|n| format!("{{\"ts\":1,\"n\":\"{n}\"}}\n")).concat();
    let csv = run(ECHO, data, "--format csv").stdout;
    let cells: Vec<&str> = csv.lines().skip(1).map(|line| line.strip_prefix("q,1,1,").unwrap()).collect();
    assert_eq!(cells, ["'=1+1", "'+1", "'-x", "'@x", "\"' =1\"", "\"'\t1\"", "\"a;=1\""]);
}

#[test]
fn a_table_is_aligned_and_cannot_command_the_terminal() {
    let program = "CREATE QUERY q SELECT a.n, a.m FROM s a PATTERN a";
    let data = "ts,n,m\n2024-01-31 12:00:00,温度,1\n2024-01-31 12:00:01,\u{1b}[2J,20\n";
    let expected = "\
query  start                end                  n          m
-----  -------------------  -------------------  ---------  --
q      2024-01-31 12:00:00  2024-01-31 12:00:00  温度       1
q      2024-01-31 12:00:01  2024-01-31 12:00:01  \\u{1b}[2J  20
";
    assert_eq!(run(program, data, "--format table --timezone +08:00 --batch-size 1").stdout, expected);
}
