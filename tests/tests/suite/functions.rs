//! Operators and built-in functions, from the table in `functions.txt`.

use epl_cli::Status;
use epl_tests::{Sandbox, difference};
use itertools::Itertools;
use serde_json::{Value, json};

/// Whether `expression` gives `wanted` when each `{literal}` in it is a constant, a typed column and an `ANY` column.
/// Those take different paths through the engine.
fn check(expression: &str, wanted: &str) -> Result<(), String> {
    let pieces = expression.split(['{', '}']).collect_vec();
    let literals = pieces.iter().copied().skip(1).step_by(2).collect_vec();
    let value = |literal: &str| match literal.strip_prefix('\'') {
        Some(text) => json!(text.trim_end_matches('\'')),
        None => serde_json::from_str(literal).expect(literal),
    };
    let mut event = json!({"_end_time_": 0});
    literals.iter().enumerate().for_each(|(at, literal)| event[format!("f{at}")] = value(literal));
    let untyped = (0..=literals.len()).map(|at| format!("f{at} ANY")).join(", ");
    let of_columns = pieces
        .iter()
        .step_by(2)
        .map(ToString::to_string)
        .interleave((0..literals.len()).map(|at| format!("a.f{at}")))
        .join("");
    for (stream, text) in
        [("", &pieces.concat()), ("", &of_columns), (&format!("CREATE STREAM s ({untyped})"), &of_columns)]
    {
        let program = format!("{stream} CREATE QUERY q SELECT {text} AS x FROM s a PATTERN a");
        let finished =
            Sandbox::with(&[("p.epl", &program), ("s.jsonl", &event.to_string())]).epl("run @p.epl -i @s.jsonl -w 1");
        let is_right = match wanted.strip_prefix("error: ") {
            Some(cause) => {
                finished.status != Status::Success && finished.stdout.is_empty() && finished.stderr.contains(cause)
            }
            None => {
                let x: Value = serde_json::from_str(wanted).expect(wanted);
                let is_same_type = x.is_f64() == finished.column("x")[0].is_f64();
                is_same_type
                    && difference(&[json!({"_query_": "q", "_end_time_": 0, "x": x})], finished.rows()).is_none()
            }
        };
        if !is_right {
            return Err(format!("{expression} should be {wanted}\n{program}\n{}{}", finished.stdout, finished.stderr));
        }
    }
    Ok(())
}

#[test]
fn each_expression_has_its_value() {
    let lines = include_str!("functions.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let cases = lines.map(|line| line.split_once(" => ").expect(line));
    let faults = cases.filter_map(|(expression, wanted)| check(expression, wanted).err()).join("\n");
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn an_overflow_rejects_only_its_row_and_only_where_it_is_evaluated() {
    let run = |rest: &str| {
        let program = format!("CREATE QUERY q SELECT {rest}");
        Sandbox::with(&[("p.epl", &program), ("s.csv", "ts,n\n1,1\n2,9223372036854775807\n3,3\n")])
            .epl("run @p.epl -i @s.csv")
    };
    for rest in ["a.n + 1 AS x FROM s a PATTERN a", "a.n + 1 AS x FROM s a PATTERN a WHERE a.n * 2 > 0"] {
        let finished = run(rest).exits(Status::RowsRejected).says("s.csv:3: query q: ").says("overflows");
        assert_eq!(finished.says("1 row rejected").column("x"), json!([2, 4]));
    }
    for (rest, x) in [
        ("a.n + 1 AS x FROM s a PATTERN a WHERE a.n < 9 AND a.n * 2 > 0", json!([2, 4])),
        (
            "CASE WHEN a.n < 9 THEN a.n + 1 END AS x FROM s a PATTERN a WHERE a.n > 9 OR a.n * 2 > 0",
            json!([2, null, 4]),
        ),
    ] {
        assert_eq!(run(rest).exits(Status::Success).column("x"), x, "{rest}");
    }
}
