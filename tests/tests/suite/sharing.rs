//! Queries that share a join or a scan give the rows, counts and errors that they would give apart.

use std::collections::BTreeMap;
use std::sync::Arc;

use epl_connectors::JsonLines;
use epl_tests::{Sandbox, json_lines, to_events};
use fastrand::Rng;
use serde_json::{Value, json};
use timely_epl::{Engine, Notice, Plan, Resume, Until};

pub const STREAMS: &str = "CREATE STREAM s (id STRING, kind STRING, n BIGINT, x DOUBLE, any ANY);\n";

/// In each copy of a query, `#` stands for a small number, and `$` for the number of the copy.
const QUERIES: &[&str] = &[
    "SELECT a.id AS id, 'rule $' AS rule FROM s a PATTERN a WHERE a.kind = 'k#' AND a.x > #",
    "SELECT a.n AS n FROM s a PATTERN a WHERE a.x BETWEEN # AND 2 + # AND a.n <> #",
    "SELECT a.n AS n FROM s a PATTERN a WHERE a.kind IN ('k#', 'k#') AND (a.n = # OR a.n = #.0) AND # > a.x",
    "SELECT a.n AS n FROM s a PATTERN a WHERE a.any = # AND a.x < #",
    "SELECT a.n AS n FROM s a PATTERN a WHERE a.kind = 'k#' AND a.n * #000000000000000000 > 0 AND a.id = 'i1'",
    "SELECT b.x - a.x + # AS d FROM s a, s b PATTERN a;b WHERE a.id = b.id AND a.kind = 'k#' AND b.kind = 'k#' WITHIN 20",
    "SELECT a.x AS x FROM s a, s b PATTERN a&b WHERE a.kind = 'k#' AND b.n = # AND a.x > b.x - # WITHIN 4",
    "SELECT a.x AS x FROM s a, s b PATTERN a;!b WHERE a.id = b.id AND a.kind = 'k#' AND b.n = 1 WITHIN 15",
    "SELECT a.x AS x FROM s a, s b PATTERN a;b WHERE a.any + 1 = b.n AND a.kind LIKE '%#' AND b.n < # WITHIN 3",
    "SELECT sum(b.x) AS x FROM s a, s b, s c PATTERN a;b^+;c WHERE a.id = c.id AND b.id = c.id AND c.n = # WITHIN 9 ORDERED",
    "SELECT b.kind AS k, count(b.x) AS c FROM s a, s b PATTERN b^+;a GROUP BY b.kind WHERE a.n = # AND b.x > # WITHIN 5",
    "SELECT a.x AS x FROM s a, s b PARTITION BY id PATTERN a;b WHERE a.n > # AND b.kind = 'k#' WITHIN 30 BATCHMODE",
    "SELECT set_state('n', coalesce(get_state('n'), 0) + #) AS n FROM s a PARTITION BY id PATTERN a WHERE a.n = #",
    "SELECT a.n * b.n * #00000000000000000 AS p FROM s a, s b PATTERN a;b WHERE a.kind = 'k#' AND b.n = # WITHIN 3",
    "SELECT a.id AS id FROM s a PATTERN a WHERE a.kind = 'k#' INTO due DELAY 5",
    "SELECT a.id AS id FROM s a, due b PATTERN a;b WHERE a.id = b.id AND a.n = # WITHIN 4",
];

pub fn program(copies: usize, rng: &mut Rng) -> String {
    let mut text = STREAMS.to_owned();
    for (shape, query) in QUERIES.iter().enumerate() {
        for copy in 0..copies {
            let digit = |c| if c == '#' { rng.digit(9) } else { c };
            let query: String = query.replace('$', &copy.to_string()).chars().map(digit).collect();
            text += &format!("CREATE QUERY q{shape}_{copy} {query};\n");
            if copy == 0 {
                text += &format!("CREATE QUERY twin{shape} {query};\n");
            }
        }
    }
    text
}

pub fn events(rng: &mut Rng) -> Vec<Value> {
    let mut time = 0;
    let event = |_| {
        time += rng.i64(0..3);
        let any = [json!(rng.u8(..9)), json!(f64::from(rng.u8(..18)) / 2.0), json!("text"), json!(null)];
        let id = [json!("i1"), json!("i2"), json!("an id that is too long for a view"), json!(null)];
        json!({
            "_stream_": "s", "_end_time_": time, "id": rng.choice(id), "kind": format!("k{}", rng.u8(..9)),
            "n": rng.i64(0..12), "x": (rng.u8(..10) > 0).then(|| f64::from(rng.u8(..20)) / 2.0), "any": rng.choice(any),
        })
    };
    (0..250).map(event).collect()
}

/// The text of `notice`, without the counts of searching and holding, which sharing is there to lower.
fn without_effort(mut notice: Notice) -> String {
    if let Notice::Tally(tally) = &mut notice {
        (tally.searched, tally.most_held) = (0, 0);
    }
    format!("{notice:?}")
}

/// Each query's rows, in order, and all the notices.
fn run(plan: Arc<Plan>, events: &[Value], restarts: bool) -> (BTreeMap<usize, String>, Vec<String>) {
    let (mut engine, mut rows, mut notices) =
        (Engine::new(plan.clone(), Until::LastEvent), BTreeMap::new(), Vec::new());
    let format = JsonLines::new(&plan);
    let mut take = |engine: &mut Engine| {
        for (query, matches) in engine.take_matches().into_iter().flat_map(|matches| matches.split_by(|query| query)) {
            let text: &mut String = rows.entry(query).or_default();
            text.extend(format.format(&matches).iter().map(String::from_utf8_lossy));
        }
        notices.extend(engine.take_notices().into_iter().map(without_effort));
    };
    for (line, event) in events.iter().enumerate() {
        engine.push(&to_events(&plan, event, line as u64));
        if restarts && line % 40 == 39 {
            engine.advance(event["_end_time_"].as_i64().unwrap() * 1000);
            take(&mut engine);
            engine =
                Engine::resume(&Resume::new(&plan, engine.snapshot().unwrap()).unwrap(), Until::LastEvent).unwrap();
        }
    }
    engine.finish();
    take(&mut engine);
    notices.sort();
    (rows, notices)
}

#[test]
fn sharing_changes_no_row_count_or_error() {
    for (seed, copies) in [(1, 2), (2, 14), (3, 30), (4, 30)] {
        let rng = &mut Rng::with_seed(seed);
        let (plan, events) = (timely_epl::compile(&program(copies, rng)).unwrap().plan, events(rng));
        assert!(plan.sharing.families.len() > QUERIES.len() / 2);
        let apart = Arc::new(Plan { sharing: Default::default(), ..(*plan).clone() });
        let ((rows, notices), expected) = (run(plan.clone(), &events, seed == 4), run(apart, &events, seed == 4));
        assert!(rows.keys().eq(expected.0.keys()) && rows.len() > plan.queries.len() / 2);
        for (query, rows) in rows {
            assert_eq!(rows, expected.0[&query], "{}", plan.queries[query].name);
        }
        assert_eq!(notices.iter().zip(&expected.1).find(|(a, b)| a != b), None);
        assert_eq!(notices.len(), expected.1.len());
    }
}

#[test]
fn shared_queries_print_the_same_at_any_number_of_workers() {
    let rng = &mut Rng::with_seed(5);
    let sandbox = Sandbox::with(&[("rules.epl", &program(14, rng)), ("s.jsonl", &json_lines(&events(rng)))]);
    let [one, three] =
        [1, 3].map(|workers| sandbox.epl(&format!("run @rules.epl --input @s.jsonl --workers {workers}")));
    assert!(one.rows().len() > 1000, "{}", one.stderr);
    assert!(one.stdout == three.stdout);
    // The rows that one event causes are in the order of the program.
    let names = one.column("_query_");
    let names: Vec<&str> = names.as_array().unwrap().iter().filter_map(Value::as_str).collect();
    let first_twins: Vec<_> =
        names.windows(2).filter(|pair| pair[1].starts_with("twin") && pair[0] != pair[1]).collect();
    assert!(!first_twins.is_empty());
    first_twins.iter().for_each(|pair| assert_eq!(pair[0], pair[1].replace("twin", "q") + "_0"));
}

#[test]
fn explain_shows_what_is_shared() {
    let rule = |n| {
        format!("CREATE QUERY r{n} SELECT a.x FROM s a, s b PATTERN a;b WHERE b.kind = 'k{n}' AND b.x > {n} WITHIN 5;")
    };
    let rules: String = (0..8).map(rule).collect();
    let text = timely_epl::compile(&format!("{STREAMS}{rules}")).unwrap().plan.to_string();
    let shared = "\nshared\n  one scan of s for 8 filters; looked up by kind; by range of x\n  \
                  one join for r0, r1, r2, r3, r4, r5, r6, r7; t1 held once\n";
    assert!(text.ends_with(shared), "{text}");
}
