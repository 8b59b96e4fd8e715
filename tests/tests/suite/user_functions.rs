//! `CREATE FUNCTION`, and Rust closures.

use epl_tests::Driver;
use serde_json::{Value as Json, json};
use timely_epl::{Functions, Notice, Options, Type, Until, Value};

fn functions() -> Functions {
    let int = |value: &Value| value.as_int().unwrap_or_default();
    let mut functions = Functions::default();
    functions
        .scalar("twice", 1, Type::Int, move |arguments| Ok((2 * int(&arguments[0])).into()))
        .scalar("com.example.Rules:twice", 1, Type::Text, |_| Ok("the longer name".into()))
        .scalar("odd", 1, Type::Text, move |arguments| Ok((int(&arguments[0]) % 2 == 1).to_string().into()))
        .scalar("fussy", 1, Type::Int, move |arguments| match int(&arguments[0]) {
            2 => panic!("two is too many"),
            3 => Err("three is refused".into()),
            4 => Ok("four".into()),
            n => Ok(n.into()),
        })
        .stateful("running", 1, Type::Int, move |total, arguments| {
            *total = (int(total) + int(&arguments[0])).into();
            Ok(total.clone())
        })
        .aggregate("digits", Type::Int, move |values| Ok(values.iter().fold(0, |all, v| 10 * all + int(v)).into()));
    functions
}

/// The column `x`, and the line and cause of each rejection, over the events `n` = 1 to 5, whose `id` is `n % 2`.
/// The engine is restarted after each event, so that all state must be in its snapshot.
fn run(program: &str) -> (Json, Vec<String>) {
    let options = Options { functions: functions(), ..Options::default() };
    let mut driver =
        Driver::new(&format!("CREATE STREAM s (id BIGINT, n BIGINT) {program}"), options, &[], Until::LastEvent);
    let mut notices = Vec::new();
    for n in 1..=5 {
        let end = driver.push(&json!({"_stream_": "s", "_end_time_": n, "id": n % 2, "n": n}));
        driver.engine.advance(end);
        notices.extend(driver.engine.take_notices());
        driver.restart();
    }
    let (rows, last_notices) = driver.finish();
    let rejection = |notice| match notice {
        Notice::Rejected(rejection) | Notice::Stopped(rejection) => {
            Some(format!("{}: {}", rejection.position?.line(), rejection.cause))
        }
        Notice::Tally(_) | Notice::OverRate(_) => None,
    };
    (
        rows.iter().map(|row| row["x"].clone()).collect(),
        notices.into_iter().chain(last_notices).filter_map(rejection).collect(),
    )
}

#[track_caller]
fn assert_gives(program: &str, x: Json) {
    assert_eq!(run(program), (x, Vec::new()));
}

#[test]
fn created_functions_call_each_other_and_take_any_type() {
    let functions =
        "CREATE FUNCTION both(a, b) AS concat(square(a), '/', SQUARE(b)) CREATE FUNCTION square(x) AS x * x";
    assert_gives(
        &format!("{functions} CREATE QUERY q SELECT both(a.n, 0.5) AS x FROM s a PATTERN a WHERE square(a.n) > 9"),
        json!(["16/0.25", "25/0.25"]),
    );
    assert_gives(
        &format!(
            "{functions} CREATE QUERY q SELECT square(sum(square(k.n))) AS x FROM s a, s k PATTERN a;k^2 WITHIN 2"
        ),
        json!([169, 625, 1681]),
    );
}

#[test]
fn an_argument_that_changes_state_is_evaluated_once() {
    let query = "CREATE FUNCTION square(x) AS x * x CREATE QUERY q SELECT square(running(1)) AS x FROM s a PATTERN a";
    assert_gives(query, json!([1, 4, 9, 16, 25]));
    assert_gives("CREATE QUERY q SELECT a.n AS x FROM s a PATTERN a WHERE running(1) BETWEEN 2 AND 3", json!([2, 3]));
    assert_gives(
        "CREATE QUERY q SELECT a.n AS x FROM s a PATTERN a WHERE running(1) IN (2, a.n - 1, 4)",
        json!([2, 4]),
    );
    let query =
        "CREATE QUERY q SELECT CASE running(1) WHEN 1 THEN 1 WHEN 2 THEN 2 WHEN 3 THEN 3 END AS x FROM s a PATTERN a";
    assert_gives(query, json!([1, 2, 3, null, null]));
}

#[test]
fn java_names_find_the_longer_registration_first() {
    let query = |call| {
        format!(
            "CREATE FUNCTION next(x) AS x + 1 CREATE QUERY q SELECT {call}(a.n) AS x FROM s a PATTERN a WHERE a.n = 4"
        )
    };
    assert_gives(&query("TWICE"), json!([8]));
    assert_gives(&query("JAVA:com.example.Rules:twice"), json!(["the longer name"]));
    assert_gives(&query("JAVASTATIC:org.other.Rules:twice"), json!([8]));
    assert_gives(&query("JAVA:org.other.Rules:next"), json!([5]));
}

#[test]
fn the_text_true_is_a_true_condition() {
    assert_gives("CREATE QUERY q SELECT a.n AS x FROM s a PATTERN a WHERE JAVA:a.B:odd(a.n)", json!([1, 3, 5]));
    assert_gives("CREATE QUERY q SELECT a.n AS x FROM s a PATTERN a WHERE NOT odd(a.n)", json!([2, 4]));
}

#[test]
fn state_belongs_to_its_query_and_partition() {
    assert_gives("CREATE QUERY q SELECT running(a.n) AS x FROM s a PATTERN a", json!([1, 3, 6, 10, 15]));
    assert_gives("CREATE QUERY q SELECT running(a.n) AS x FROM s a PARTITION BY id PATTERN a", json!([1, 2, 4, 6, 9]));
    let counter = |name| format!("CREATE QUERY {name} SELECT running(1) AS x FROM s a PATTERN a WHERE a.n > 3 ");
    assert_gives(&(counter("q") + &counter("r")), json!([1, 1, 2, 2]));
}

#[test]
fn an_aggregate_closure_sees_its_list_in_order() {
    assert_gives(
        "CREATE QUERY q SELECT digits(nullif(k.n, 2)) AS x FROM s k, s a PATTERN k^*;a WITHIN 3",
        json!([0, 1, 1, 13, 34]),
    );
}

#[test]
fn a_closure_that_fails_rejects_that_row_only() {
    for rest in ["fussy(a.n) AS x FROM s a PATTERN a", "a.n AS x FROM s a PATTERN a WHERE fussy(a.n) > 0"] {
        let (x, rejections) = run(&format!("CREATE QUERY q SELECT {rest}"));
        assert_eq!(x, json!([1, 5]));
        let causes = [
            "2: fussy: panicked: two is too many",
            "3: fussy: three is refused",
            "4: fussy: returned 'four', but is registered as BIGINT",
        ];
        assert_eq!(rejections, causes);
    }
}
