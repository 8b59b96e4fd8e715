//! What becomes of the events that are waiting for the clock when the queries change.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::job::{Job, wait_until};
use crate::server::Server;

const OPTIONS: &str = "--lateness 10sec --idle off --output rows.jsonl --rejects rejects.jsonl";
const BASE: &str = "CREATE STREAM s (ts BIGINT, id BIGINT, n BIGINT, m BIGINT, text STRING) TIME ts;
                    CREATE STREAM once (ts BIGINT, id BIGINT, n BIGINT, m BIGINT) TIME ts DEDUPLICATE BY ts;
                    CREATE TABLE names (id BIGINT, name STRING) KEY id;
                    create context P partition by id from s;";

/// An event for each number, at that many seconds after a day in 2023.
fn events(numbers: impl IntoIterator<Item = u64>) -> String {
    let event =
        |n| json!({ "ts": 1_700_000_000_000 + 1000 * n, "id": n % 3, "n": n, "m": 1000 + n }).to_string() + "\n";
    numbers.into_iter().map(event).collect()
}

/// The column `x` of each query.
fn written(job: &Job) -> BTreeMap<String, Vec<u64>> {
    let mut queries = BTreeMap::<_, Vec<_>>::new();
    for row in job.read("rows.jsonl").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let x = row["x"].as_u64().unwrap_or_else(|| panic!("{row}"));
        queries.entry(row["_query_"].as_str().unwrap().into()).or_default().push(x);
    }
    queries
}

/// Rules of every kind that give `field` of each event that passes `test`, whose names begin with `name`.
fn rules(name: &str, field: &str, test: &str) -> String {
    let join = |kind: &str, stream: &str, more: &str| {
        format!("CREATE QUERY {name}_{kind} SELECT a.{field} AS x FROM {stream} a PATTERN a WHERE a.{test} {more};")
    };
    let member = |at| join(&format!("member{at}"), "s", &format!("AND a.id < {}", 10 + at));
    let alike = |at| join(&format!("alike{at}"), "s", "AND a.id >= 0");
    [join("join", "s", ""), join("unique", "once", ""), join("table", "s", "AND names[a.id].name = 'any'")]
        .into_iter()
        .chain((0..9).map(member).chain((0..2).map(alike)))
        .chain([
            format!("@name('{name}_alone') select {field} as x from s({test});"),
            format!("@name('{name}_context') context P select max({field}) as x from s({test});"),
        ])
        .collect()
}

#[test]
fn each_event_is_seen_by_one_version_of_a_replaced_rule_whenever_the_server_is_killed() {
    for (kills_before, kills_after, workers) in [(false, false, 1), (true, false, 2), (false, true, 3)] {
        let job = Job::empty();
        job.write("names.csv", "id,name\n0,any\n1,any\n2,any\n");
        let start = |every: &str| {
            let options = format!("{OPTIONS} -i names=names.csv --workers {workers} --checkpoint-every {every}");
            Server::start(&job, &options)
        };
        let post = |server: &Server<'_>, text: String| {
            // Each stream in turn, so that neither is late.
            let named =
                |line: &str| ["s", "once"].map(|name| line.replace('{', &format!("{{\"_stream_\":\"{name}\",")));
            server.ok("POST /events", text.lines().flat_map(named).collect::<Vec<_>>().join("\n"));
        };
        let mut server = start(if kills_before { "10ms" } else { "1h" });
        server.ok("PUT /programs/base", BASE);
        server.ok("PUT /programs/kept", rules("kept", "n", "n % 2 = 0"));
        server.ok("PUT /programs/changed", rules("changed", "n", "n % 2 = 0"));
        post(&server, events(0..=30));
        if kills_before {
            wait_until("a checkpoint", || {
                server.metric(r#"epl_query_state_bytes{program="kept",query="kept_join"}"#) > Some(0.0)
            });
            drop(server);
            server = start("1h");
        }
        // The clock is at 20. The new versions want events and a column that no query has kept.
        server.ok("PUT /programs/changed", rules("changed", "m", "n >= 0"));
        server.ok("PUT /programs/added", rules("added", "m", "n % 2 = 1"));
        post(&server, events(31..=35));
        if kills_after {
            drop(server);
            server = start("1h");
        }
        post(&server, events([50]));
        assert_eq!(server.stop(), Some(0));

        let written = written(&job);
        assert_eq!(written.len(), 3 * 16);
        for (query, rows) in written {
            let expected: Vec<u64> = match query.split_once('_').unwrap().0 {
                "kept" => (0..=35).step_by(2).collect(),
                "changed" => (0..20).step_by(2).chain(1020..=1035).collect(),
                _ => (1021..=1035).step_by(2).collect(),
            };
            assert_eq!(rows, expected, "{query}, with {workers} workers");
        }
    }
}

#[test]
fn a_new_version_gets_no_refused_row_and_tells_of_those_that_it_cannot_use() {
    let job = Job::empty();
    let server = Server::start(&job, OPTIONS);
    let program = |select: &str, add: u64| {
        format!(
            "{BASE} @name('q') select {select} as x from s;
             CREATE QUERY stragglers SELECT l.line + {add} AS x FROM _late_ l PATTERN l"
        )
    };
    server.ok("PUT /programs/p", program("n", 0));
    let unfit =
        |n: u64, field: &str| events([n]).replace(&format!("\"{field}\":"), &format!("\"{field}\":\"?\",\"was\":"));
    let body = [unfit(1, "m"), events([20, 5]), unfit(21, "n"), unfit(22, "m"), events([23, 24])];
    assert_eq!(server.ask("POST /events/s", body.concat()).1["rejected_count"], 2);
    server.ok("PUT /programs/p", program("m + (m - 1020) * (m - 1024) * 4000000000000000000", 100));
    server.ok("POST /events/s", events([50]).replace("1050", "1020"));
    assert_eq!(server.stop(), Some(0));
    assert_eq!(written(&job), [("q".into(), vec![1, 1020, 1024]), ("stragglers".into(), vec![103])].into());
    let rejects: Vec<Value> = job.read("rejects.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(Vec::from_iter(rejects.iter().map(|row| &row["line"])), [3, 4, 5, 6]);
    assert!(rejects[2]["cause"].as_str().unwrap().starts_with("the new queries miss it: `m`"));
    assert_eq!(rejects[3]["query"], "q");
}

#[test]
fn a_new_statement_of_a_context_gets_no_null_for_a_cell_that_cannot_be_read() {
    let job = Job::empty();
    let server = Server::start(&job, OPTIONS);
    server.ok("PUT /programs/base", format!("{BASE} @name('old') context P select max(n) as x from s"));
    server.ok("POST /events/s", events([1, 20, 21, 22]).replace("1021", "\"?\""));
    server.ok("PUT /programs/more", "@name('new') context P select coalesce(m, 0) as x from s");
    server.ok("POST /events/s", events([50]));
    assert_eq!(server.stop(), Some(0));
    assert_eq!(written(&job)["new"], [1020, 1022]);
}

#[test]
fn waiting_rows_are_found_in_a_file_and_in_a_journal_that_has_been_trimmed() {
    let job = Job::empty();
    job.write("s.jsonl", events([1, 1000]));
    let options = "--idle off --lateness 0 --output rows.jsonl --input s=s.jsonl --checkpoint-every 1ms";
    job.write("p.epl", format!("{BASE} @name('q') select n as x from s(n > 0)"));
    let server = Server::start(&job, &format!("p.epl {options}"));
    server.ok("POST /events/s", events([2, 3]));
    // Rows with no time of a stream that nothing reads, which fill the journal and leave the clock alone.
    let filler = json!({ "_stream_": "other", "ts": "never", "text": "x".repeat(1 << 20) }).to_string();
    (0..24).for_each(|_| _ = server.ok("POST /events", &filler));
    assert_eq!(server.stop(), Some(0));
    let journal = job.path("saved/checkpoints/journals").read_dir().unwrap().next().unwrap().unwrap().path();
    assert!(journal.read_dir().unwrap().count() < 5);

    job.write("p.epl", format!("{BASE} @name('q') select m as x from s"));
    let server = Server::start(&job, &format!("p.epl {options}"));
    server.ok("POST /events/s", events([2000]));
    assert_eq!(server.stop(), Some(0));
    assert_eq!(written(&job)["q"], [1, 2, 1003, 2000]);
}

/// The folder was left with five rows posted and none passed by the clock. One was unreadable, one late, and one is dated
/// ahead. It must open in every later release.
#[test]
fn waiting_rows_of_format_1_are_found() {
    let job = Job::empty();
    job.copy_from(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/served/1-waiting"), "saved");
    let server = Server::start(&job, OPTIONS);
    server.ok("PUT /programs/p", format!("{BASE} @name('q') select m as x from s"));
    server.ok("POST /events/s", events([50]));
    assert_eq!((server.stop(), written(&job)), (Some(0), [("q".into(), vec![1001, 1005])].into()));
}
