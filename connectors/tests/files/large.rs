//! What shows only in a file of many chunks.

use epl_cli::Status;
use fastrand::Rng;
use serde_json::json;

use crate::{ECHO, run};

#[test]
fn the_last_row_counts_as_much_as_the_first() {
    let many = |row: fn(u32) -> String| (0..60_000).map(row).collect::<String>();
    let last = "CREATE QUERY q SELECT a.n FROM s a PATTERN a WHERE a._end_time_ >= 59999";
    let csv = format!("ts,n\n{}", many(|ts| format!("{ts},1\n")));
    assert_eq!(run(last, format!("{csv}60000,3.5\n"), "").exits(Status::Success).column("n"), json!([1.0, 3.5]));
    assert_eq!(
        run(last, [csv.as_bytes(), b"60000,Jos\xe9 Mu\xf1oz\n"].concat(), "").column("n"),
        json!(["1", "José Muñoz"])
    );
    let json = many(|ts| format!("{{\"ts\":{ts},\"m\":1}}\n"));
    assert_eq!(run(last, json + "{\"ts\":60000,\"n\":2}", "").exits(Status::Success).column("n"), json!([null, 2]));
}

#[test]
fn a_shuffled_file_gives_the_same_rows_and_lines_when_it_is_sorted_on_disk() {
    let mut rng = Rng::with_seed(7);
    let row = |n: usize| match n % 40_000 {
        7 => "never,x,y\n".to_owned(),
        8 => format!("{},{n},\"two\nlines\"\r\n", rng.u32(..5000)),
        9 => format!("{},{n},\"never closed\n", rng.u32(..5000)),
        _ => format!("{},{n},some padding\n", rng.u32(..5000)),
    };
    let data = format!("ts,n,note\n{}", (0..100_000).map(row).collect::<String>());
    let outcome = |options| {
        let finished = run(ECHO, &data, options).exits(Status::RowsRejected).says("6 rows rejected");
        let mut messages: Vec<String> = finished.stderr.lines().map(String::from).collect();
        messages.sort();
        (finished.stdout, messages)
    };
    let in_memory = outcome("-w 1");
    assert_eq!(in_memory.0.lines().count(), 99_994);
    assert!(outcome("-w 1 --memory 1MB") == in_memory && outcome("-w 3 --memory 2MB") == in_memory);
}

/// A blank line at its end makes a file be read a row at a time.
#[test]
fn a_regular_table_gives_by_columns_what_it_gives_by_rows() {
    let (mut rng, select) = (Rng::with_seed(3), "CREATE QUERY q SELECT a.n, a.x, a.t, a.b FROM s a PATTERN a");
    let declared = format!("CREATE STREAM s (ts BIGINT, n BIGINT, x DOUBLE, t STRING, b BOOLEAN) TIME ts; {select}");
    let cells: [&[&str]; 4] = [
        &["1", "-20", "007", "+3", "", " 4 ", "NA", "3.0", "word"],
        &["1.5", "2", "-0.25", "1e3", "", "\t7", "null", "1 234.5", "inf"],
        &["a", "k1234", "longer than sixteen bytes", "é", "", " b c ", "#", "-", "x,y"],
        &["true", "FALSE", "1", "0", "", " true", "-", "yes", "2"],
    ];
    for _ in 0..60 {
        // Most files are without the last choices, which make a row bad.
        let (choices, ending, clock) = (rng.usize(4..=9), ["\n", "\r\n"][rng.usize(..2)], rng.u8(..4));
        let row = |at: u32| {
            let time = match clock {
                0 => format!("2026-01-01T00:00:{at:02}Z"),
                // A double would round these into the next millisecond.
                1 => format!("-17000000000{at:02}000001"),
                _ => (990 + at).to_string(),
            };
            cells.iter().fold(time, |row, cells| format!("{row},{}", cells[rng.usize(..choices)]))
        };
        let rows: Vec<String> = ["ts,n,x,t,b".into()].into_iter().chain((0..20).map(row)).collect();
        let (text, program) = (rows.join(ending), if rng.bool() { select } else { &declared });
        let outcome = |last: &str| {
            let finished = run(program, text.clone() + last, "-w 1");
            (finished.status, finished.stdout)
        };
        assert_eq!(outcome(["", ending][rng.usize(..2)]), outcome(&ending.repeat(2)), "{text}");
    }
}
