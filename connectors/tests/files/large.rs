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
