//! The composite operators: the timelines of the manual, what the random programs leave out, and the shared graph.

use epl_cli::Status;
use epl_tests::{Driver, Sandbox};
use itertools::Itertools;
use serde_json::json;
use timely_epl::{Notice, Options, Until};

/// Events such as `a1`, of the stream `a` at second 1, or `b2-5`, which lasts from second 2 to second 5.
fn events(timeline: &str) -> String {
    let event = |word: &str| {
        let (start, end) = word[1..].split_once('-').unwrap_or((&word[1..], &word[1..]));
        format!("{},{start}000,{end}000,{word}\n", &word[..1])
    };
    format!("_stream_,_start_time_,_end_time_,name\n{}", timeline.split_whitespace().map(event).join(""))
}

/// Each row of `pattern`, as its events and then its span in seconds.
fn matches(pattern: &str, clauses: &str, timeline: &str) -> String {
    let words = pattern.split(|c: char| !c.is_alphanumeric());
    let aliases = words.filter(|word| ["a", "b", "c", "x", "y"].contains(word)).unique().collect_vec();
    let from = if aliases.is_empty() { String::new() } else { format!("FROM {}", aliases.join(", ")) };
    let streams = aliases.iter().map(|alias| format!("CREATE STREAM {alias} (name STRING);")).join("");
    let program = format!("{streams} CREATE QUERY q SELECT * {from} PATTERN {pattern} {clauses}");
    let sandbox = Sandbox::with(&[("q.epl", &program), ("events.csv", &events(timeline))]);
    let finished = sandbox.epl("run @q.epl --input @events.csv --until 20000").exits(Status::Success);
    let row = |row: &serde_json::Value| {
        let items =
            aliases.iter().flat_map(|&alias| row[alias].as_array().cloned().unwrap_or(vec![row[alias].clone()]));
        let names =
            items.chain([row.clone()]).filter_map(|event| Some(format!("{} ", event["name"].as_str()?))).join("");
        let span = ["_start_time_", "_end_time_"].map(|time| row[time].as_i64().unwrap() / 1000);
        format!("{names}({})", span.iter().dedup().join("-"))
    };
    finished.rows().iter().map(row).join(", ")
}

#[test]
fn a_later_instance_of_a_nested_seq_breaks_the_outer_one() {
    assert_eq!(matches("Seq(Seq(a, b), c)", "WITHIN 10 sec", "a1 b2 a3 b4 c5"), "a3 b4 c5 (3-5)");
}

#[test]
fn the_operands_of_any_stay_tied_through_one_that_is_missing() {
    let chain = "a.k = b.k AND b.k = c.k AND c.k = d.k";
    let events = "_stream_,_end_time_,k\na,1,x\nd,2,y\nd,3,x\nc,4,z\nb,5,z\n";
    for (pattern, rows) in [("Any(2, a, b, c, d)", 2), ("Any(2, a, Seq(b, c), d)", 1), ("Any(3, a, b, c, d)", 0)] {
        let program = format!("SELECT a.k FROM a, b, c, d PATTERN {pattern} WHERE {chain} WITHIN 10");
        let sandbox = Sandbox::with(&[("q.epl", &program), ("events.csv", events)]);
        assert_eq!(sandbox.epl("run @q.epl -i @events.csv").exits(Status::Success).rows().len(), rows, "{pattern}");
    }
}

#[test]
fn the_timelines_of_the_manual_are_true() {
    let manual = include_str!("../../../docs/realtime.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| pattern | events | rows |")).skip(2);
    let mut operators = Vec::new();
    for line in table.take_while(|line| line.starts_with('|')) {
        let cells = line.split('|').map(|cell| cell.trim().trim_matches('`')).collect_vec();
        assert_eq!(matches(cells[1], "WITHIN 10 sec", cells[2]), cells[3].replace("none", ""), "{line}");
        operators.extend(cells[1].split('(').next());
    }
    assert_eq!(operators.into_iter().unique().count(), 13);
}

#[test]
fn patterns_are_negated_and_listed_with_symbols_too() {
    assert_eq!(matches("a; !(x; y); b", "WITHIN 10 sec", "a1 y2 x3 b4 y5 b6"), "a1 b4 (1-4)");
    assert_eq!(matches("a; Seq(x, y)^2; b", "WITHIN 10 sec", "a1 x2 y3 b4 x5 y6 b7"), "a1 x2 x5 y3 y6 b7 (1-7)");
    assert_eq!(matches("Rel(a, 15 sec)", "", "a1 a2"), "a1 (16), a2 (17)");
}

#[test]
fn cron_times_follow_the_zone() {
    let program = "CREATE STREAM a (name STRING);
                   CREATE QUERY missed SELECT 1 AS one FROM a PATTERN Tim('30 9 * * mon-fri'); !a WITHIN 1 hour";
    let data = "ts,name\n2025-01-02T08:00:00Z,p\n2025-01-03T09:00:00Z,q\n2025-01-07T00:00:00Z,r\n";
    let sandbox = Sandbox::with(&[("q.epl", program), ("a.csv", data)]);
    let finished = sandbox.epl("run @q.epl --input @a.csv --timezone Europe/Paris").exits(Status::Success);
    // Thursday and Monday at 08:30 UTC. Friday had an event in time.
    assert_eq!(finished.column("_start_time_"), json!([1_735_806_600_000i64, 1_736_152_200_000i64]));
}

fn readers(count: usize) -> String {
    let query = |at| {
        format!(
            "CREATE QUERY q{at}x SELECT p.id, r.n FROM s p, s q, t r PATTERN Seq(p, q); r
             WHERE p.id = r.id AND q.id = r.id AND q.n > p.n AND r.n = {at} WITHIN 1 sec;"
        )
    };
    format!(
        "CREATE STREAM s (id STRING, n BIGINT); CREATE STREAM t (id STRING, n BIGINT); {}",
        (0..count).map(query).join("")
    )
}

#[test]
fn an_operator_that_queries_have_in_common_is_evaluated_once() {
    // In each fifty events, `n` rises once, and the last is of `t`.
    let event = |at: i64| {
        let (stream, n) = (if at % 50 == 49 { "t" } else { "s" }, at / 50 % 5 + i64::from(at % 50 == 48));
        json!({"_stream_": stream, "_end_time_": at, "id": "p", "n": n})
    };
    let run = |queries: usize| {
        let mut driver = Driver::new(&readers(queries), Options::default(), &[], Until::LastEvent);
        (0..500).for_each(|at| _ = driver.push(&event(at)));
        let (mut rows, notices) = driver.finish();
        rows.retain(|row| row["_query_"] == "q0x");
        let taken = notices.iter().map(|notice| if let Notice::Tally(tally) = notice { tally.events } else { 0 });
        // Only a node that reads `s` takes in this many.
        (rows.iter().map(ToString::to_string).sorted().collect_vec(), taken.filter(|&events| events >= 490).count())
    };
    let (alone, among_five) = (run(1), run(5));
    assert!(!alone.0.is_empty());
    assert_eq!(alone, among_five);
    assert_eq!(alone.1, 1);

    let data =
        epl_tests::json_lines(&(0..3).map(|at| json!({"_stream_": "s", "ts": at, "id": "p", "n": at})).collect_vec());
    let sandbox = Sandbox::with(&[("q.epl", &readers(3)), ("s.jsonl", &data)]);
    let plan = sandbox.epl("explain @q.epl").exits(Status::Success).stdout;
    assert!(plan.contains("Seq(p, q) is matched once, as part#") && plan.contains("for q0x, q1x, q2x"), "{plan}");
    sandbox.epl("run @q.epl --input @s.jsonl").says("shared: Seq(p, q) had 2 matches, found once for 3 queries");
}
