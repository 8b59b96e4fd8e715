//! The edges of the aggregates. Their usual values are covered by the random programs.

use epl_cli::Status;
use epl_tests::{Finished, Sandbox, json_lines};
use itertools::Itertools;
use serde_json::{Value, json};

/// `expression` over the `within` milliseconds before each event. `values` are one millisecond apart, and one
/// more event follows them.
fn sliding(expression: &str, ty: &str, values: Value, within: usize) -> Finished {
    let values = values.as_array().unwrap().iter().chain([&Value::Null]);
    let events = values.enumerate().map(|(at, v)| json!({"_end_time_": at, "at": at, "v": v})).collect_vec();
    let program = format!(
        "CREATE STREAM s (at BIGINT, v {ty}) CREATE QUERY q SELECT {expression} AS x FROM s k, s a PATTERN k^*;a WITHIN {within}"
    );
    Sandbox::with(&[("p.epl", &program), ("s.jsonl", &json_lines(&events))]).epl("run @p.epl -i @s.jsonl")
}

#[test]
fn over_nothing_over_nulls_and_over_values() {
    for (expression, over_nothing, over_all) in [
        ("count(k.v)", json!(0), json!(4)),
        ("countdistinct(k.v)", json!(0), json!(2)),
        ("count(DISTINCT k.v)", json!(0), json!(2)),
        ("sum(k.v)", json!(null), json!(17.0)),
        ("avg(k.v)", json!(null), json!(4.25)),
        ("min(k.v)", json!(null), json!(2.5)),
        ("max(k.v)", json!(null), json!(6.0)),
        ("first(k.v)", json!(null), json!(6.0)),
        ("last(k.v)", json!(null), json!(2.5)),
        ("argmax(k.at, k.v)", json!(null), json!(1)),
        ("argmin(k.at, k.v)", json!(null), json!(2)),
        ("round(stddev(k.v), 4)", json!(null), json!(2.0207)),
        ("tostring(k.v)", json!(""), json!("6.0,2.5,6.0,2.5")),
        ("tostringdistinct(k.v)", json!(""), json!("6.0,2.5")),
        ("tolist(k.v)", json!([]), json!([6.0, 2.5, 6.0, 2.5])),
    ] {
        let x =
            sliding(expression, "DOUBLE", json!([null, 6, 2.5, 6, 2.5, null]), 9).exits(Status::Success).column("x");
        assert_eq!([&x[0], &x[1], &x[6]], [&over_nothing, &over_nothing, &over_all], "{expression}");
    }
    assert_eq!(sliding("count(*)", "DOUBLE", json!([null, 1]), 9).column("x"), json!([0, 1, 2]));
}

#[test]
fn a_value_that_has_left_the_window_leaves_no_trace() {
    for within in [2, 200] {
        let values: Value = [1e300, 0.1].into_iter().chain([0.25; 400]).collect();
        let x =
            sliding("list(sum(k.v), stddev(k.v / 1e150))", "DOUBLE", values, within).exits(Status::Success).column("x");
        assert_eq!(x[402], json!([0.25 * within as f64, 0.0]));
    }
}

#[test]
fn large_values_lose_nothing() {
    let last =
        |expression, ty, values| sliding(expression, ty, values, 9).column("x").as_array().unwrap().last().cloned();
    assert_eq!(last("sum(k.v)", "DOUBLE", json!([1e100, 1, -1e100])), Some(json!(1.0)));
    assert_eq!(last("stddev(k.v)", "DOUBLE", json!([1e15 + 1.0, 1e15 + 2.0, 1e15 + 3.0])), Some(json!(1.0)));
    assert_eq!(last("avg(k.v)", "BIGINT", json!([i64::MAX, i64::MAX])), Some(json!(i64::MAX as f64)));
    assert_eq!(last("max(k.v)", "BIGINT", json!([i64::MAX - 1, i64::MAX])), Some(json!(i64::MAX)));
    assert_eq!(last("countdistinct(k.v)", "ANY", json!([i64::MAX - 1, i64::MAX, 1, 1.0, "1", true])), Some(json!(5)));
}

#[test]
fn an_overflowing_sum_rejects_only_the_rows_that_it_is_in() {
    let finished = sliding("sum(k.v)", "BIGINT", json!([i64::MAX, 1, -2]), 9).exits(Status::RowsRejected);
    assert_eq!(
        finished.says("s.jsonl:3: query q").says("overflows").column("x"),
        json!([null, i64::MAX, i64::MAX - 1])
    );
    let finished = sliding("sum(k.v)", "DOUBLE", json!([1e308, 1e308, 1, 2]), 2).exits(Status::RowsRejected);
    assert_eq!(finished.says("too large").column("x"), json!([null, 1e308, 1e308, 3.0]));
}

#[test]
fn a_value_of_the_wrong_kind_rejects_only_the_rows_that_it_is_in() {
    for expression in ["sum(k.v)", "max(k.v)"] {
        let x = sliding(expression, "ANY", json!([1, "x", 0, 2]), 2).exits(Status::RowsRejected).column("x");
        assert_eq!(x, json!([null, 1, 2]), "{expression}");
    }
}
