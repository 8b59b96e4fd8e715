//! `epl serve`, as its users see it.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::job::{Job, assert_exits, wait_until};
use crate::server::Server;

/// The tests' events have times of their own, long past.
const REPLAY: &str = "--lateness 0 --idle off";
const STREAM: &str = "CREATE STREAM s (ts BIGINT, id STRING, n BIGINT) TIME ts;\n";
const PAIR: &str =
    "CREATE QUERY pair SELECT a.n + b.n AS n FROM s a, s b PATTERN a;b WHERE a.id = b.id WITHIN 1 min;\n";
const TOTAL: &str = "@name('total') select sum(n) as n from s(id is not null);\n";

fn event(second: u64, id: Option<&str>, n: i64) -> String {
    json!({ "ts": 1_700_000_000_000 + 1000 * second, "id": id, "n": n }).to_string() + "\n"
}

/// Posts an event, and one that matches nothing to move the clock past it.
fn post(server: &Server<'_>, second: u64, id: &str, n: i64) {
    server.ok("POST /events/s", event(2 * second, Some(id), n) + &event(2 * second + 1, None, 0));
}

fn brief(row: Value) -> String {
    format!("{} {}", row["_query_"].as_str().unwrap_or_else(|| panic!("{row}")), row["n"])
}

fn written(job: &Job) -> Vec<String> {
    job.read("rows.jsonl").lines().map(|line| brief(serde_json::from_str(line).unwrap())).collect()
}

#[test]
fn programs_come_and_go_while_the_others_keep_their_state() {
    let job = Job::empty();
    let server = Server::start(&job, REPLAY);
    let rows = server.subscribe("");
    let (status, answer) = server.ask("PUT /programs/first", format!("{STREAM}{PAIR}{TOTAL}"));
    assert_eq!((status, &answer["queries"], &answer["started"]), (201, &json!(["pair", "total"]), &answer["queries"]));
    post(&server, 1, "x", 1);
    // It repeats the declaration, has no name, and was saved as UTF-16.
    let text = format!("\u{feff}{STREAM}select count(*) as n from s(id = 'x')");
    let answer = server.ok("PUT /programs/second", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(answer["started"], json!(["second"]));
    let of_second = server.subscribe("?query=second");
    post(&server, 2, "x", 10);

    let (status, answer) = server.ask("PUT /programs/first", format!("{STREAM}{}{TOTAL}", PAIR.replace('+', "*")));
    assert_eq!((status, &answer["started"], &answer["dropped"]), (200, &json!(["pair"]), &json!([])));
    post(&server, 3, "x", 100);
    post(&server, 4, "x", 2);
    assert_eq!(server.ok("DELETE /programs/first", "")["dropped"], json!(["pair", "total"]));
    post(&server, 5, "x", 3);
    assert_eq!(server.ok("GET /programs", ""), json!({"programs": [{"name": "second", "queries": ["second"]}]}));
    assert!(server.ok("GET /programs/second", "").as_str().unwrap().ends_with("(id = 'x')"));
    assert_eq!(server.stop(), Some(0));

    let expected = "total 1, pair 11, total 11, second 1, total 111, second 2, pair 200, total 113, second 3, second 4";
    assert_eq!(rows.map(brief).collect::<Vec<_>>().join(", "), expected);
    assert_eq!(of_second.map(brief).collect::<Vec<_>>(), ["second 1", "second 2", "second 3", "second 4"]);
}

#[test]
fn a_change_that_is_refused_changes_nothing() {
    let job = Job::empty();
    let server = Server::start(&job, &format!("{REPLAY} --output rows.csv"));
    let rows = server.subscribe("");
    server.ok("PUT /programs/base", format!("{STREAM}CREATE FUNCTION f(x) AS x + 1;"));
    server.ok("PUT /programs/rules", "@name('sum') select sum(f(n)) as n from s(id = 'x')");
    post(&server, 1, "x", 1);
    let (stored, changed) = (job.read("saved/programs.json"), format!("{STREAM}CREATE FUNCTION f(x) AS x + 2;"));
    server.assert_refuses("PUT /programs/rules", "select m from s", 422, "--> rules:1:8");
    server.assert_refuses("PUT /programs/more", "@name('sum') select n from s", 422, "`sum` is defined twice");
    server.assert_refuses("PUT /programs/more", "select id from s", 409, "its header has no column `id`");
    server.assert_refuses("PUT /programs/base", &changed, 409, "?reset=sum");
    server.assert_refuses("DELETE /programs/base", "", 422, "`f`");
    server.assert_refuses("DELETE /programs/rulez", "", 404, "did you mean `rules`?");
    for blank in [" \n", "-- a comment select n from s", "/* a */ ;"] {
        server.assert_refuses("PUT /programs/rules", blank, 400, "DELETE");
    }
    server.assert_refuses("PUT /programs/..%2Fx", PAIR, 400, "name");
    server.assert_refuses("PUT /programs/base?rest=sum", &changed, 400, "`reset`");
    server.assert_refuses("GET /rows?query=sun", "", 404, "did you mean `sum`?");
    assert_eq!(job.read("saved/programs.json"), stored);
    post(&server, 2, "x", 1);
    assert_eq!(server.ok("PUT /programs/base?reset=sum", changed)["started"], json!(["sum"]));
    post(&server, 3, "x", 1);
    assert_eq!(server.stop(), Some(0));
    assert_eq!(rows.map(brief).collect::<Vec<_>>(), ["sum 2", "sum 4", "sum 3"]);
    assert_eq!(job.read("rows.csv").lines().map(|line| line.rsplit(',').next().unwrap()).collect::<String>(), "n243");
}

#[test]
fn a_post_is_told_what_became_of_each_event_and_the_metrics_count_them() {
    let job = Job::empty();
    let server = Server::start(&job, &format!("{REPLAY} --checkpoint-every 20ms"));
    let odd = r#"@name('a "b" \\ c') select n * 4000000000000000000 as n from s(n > 5);"#;
    server.ok("PUT /programs/p", format!("{STREAM}{PAIR}{odd} CREATE QUERY other SELECT a.n FROM t a PATTERN a"));
    let body =
        [event(5, Some("x"), 1), "\nwords\n".into(), event(1, None, 1), event(6, Some("x"), 9), "{\"n\":\"?\"}".into()];
    let (status, answer) = server.ask("POST /events/s", body.concat());
    let places: Vec<_> =
        answer["rejected"].as_array().unwrap().iter().map(|row| [&row["index"], &row["line"]]).collect();
    assert_eq!((status, &answer["accepted"], json!(places)), (422, &json!(2), json!([[1, 3], [2, 4], [4, 6]])));
    assert!(answer["rejected"][1]["cause"].as_str().unwrap().contains("late"));
    let named =
        json!([{"_stream_": "s", "ts": 1_700_000_009_000_u64}, {"_stream_": "nobody", "ts": 1_700_000_009_000_u64}]);
    let answer = server.ok("POST /events", format!("{named:#}"));
    assert_eq!(answer, json!({"accepted": 2, "unread": 1, "rejected": [], "rejected_count": 0}));
    assert_eq!(server.ok("POST /events/t", named[1].to_string())["unread"], 0);
    server.assert_refuses("POST /events/s", "[{}", 400, "none of it was taken");
    server.assert_refuses("POST /events/s", "1\n".repeat(1_000_001), 413, "at most 1000000 events");
    server.assert_refuses("POST /events/nobody", "{}", 404, "no input stream `nobody`");

    let of = |name: &str, query: &str| server.metric(&format!(r#"epl_query_{name}{{program="p",query="{query}"}}"#));
    wait_until("a checkpoint", || {
        of("state_bytes", "pair") > Some(0.0) && server.metric("epl_rejected_total") == Some(3.0)
    });
    server.ok("PUT /programs/later", "select n from s");
    let counts =
        |query| ["events_total", "late_total", "rows_total", "rejected_total"].map(|name| of(name, query).unwrap());
    assert_eq!(counts("pair"), [3.0, 1.0, 1.0, 0.0]);
    assert_eq!(counts(r#"a \"b\" \\ c"#), [3.0, 1.0, 0.0, 1.0]);
    assert_eq!(counts("other"), [1.0, 0.0, 0.0, 0.0]);
    let clock = jiff::Timestamp::now().as_second() as f64 - of("lag_seconds", "pair").unwrap();
    assert!((clock - 1_700_000_009.0).abs() < 100.0);
    let listed = server.ok("GET /queries", "");
    assert_eq!((&listed["queries"][0]["events"], &listed["queries"][3]["events"]), (&json!(3), &json!(0)));
}

#[test]
fn programs_state_and_accepted_events_survive_a_kill() {
    let (job, arguments) = (Job::empty(), format!("{REPLAY} --output rows.jsonl --checkpoint-every 1h"));
    let server = Server::start(&job, &arguments);
    server.ok("PUT /programs/p", format!("{STREAM}{PAIR}{TOTAL}"));
    post(&server, 1, "x", 1);
    drop(server);
    let server = Server::start(&job, &format!("{arguments} --workers 3"));
    post(&server, 2, "x", 10);
    // The last checkpoint is then from before the change.
    server.ok("PUT /programs/p", format!("{STREAM}{PAIR}{}", TOTAL.replace("sum", "max")));
    post(&server, 3, "y", 5);
    drop(server);
    let server = Server::start(&job, &arguments);
    post(&server, 4, "x", 2);
    assert_eq!(server.stop(), Some(0));
    assert_eq!(written(&job), ["total 1", "pair 11", "total 11", "total 5", "pair 3", "pair 12", "total 5"]);
    // Other options cannot cost a query its state unasked.
    let changed = Server::command(env!("CARGO_BIN_EXE_epl"), &job, &format!("{arguments} --lineage")).output().unwrap();
    assert_exits(&changed, 1, "--reset");
}

/// The folder was left by a server that was killed with events in its journal. It must open in every later release.
#[test]
fn a_folder_of_format_1_is_resumed() {
    let job = Job::empty();
    job.copy_from(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/served/1"), "saved");
    let server = Server::start(&job, &format!("{REPLAY} --output rows.jsonl"));
    post(&server, 3, "x", 100);
    assert_eq!(server.stop(), Some(0));
    assert_eq!(written(&job), ["pair 11", "total 11", "pair 101", "pair 110", "total 111"]);
    job.write("saved/programs.json", r#"{"format": 2}"#);
    assert_exits(&Server::command(env!("CARGO_BIN_EXE_epl"), &job, "").output().unwrap(), 1, "later release");
}

#[test]
fn files_and_pipes_are_read_on_through_a_change() {
    let job = Job::empty();
    job.write("names.csv", "id,n\nx,7\n");
    job.write("total.epl", format!("{STREAM}{TOTAL}"));
    job.write("early.jsonl", event(1, Some("x"), 1));
    let arguments =
        format!("total.epl {REPLAY} --input s=early.jsonl --input names=names.csv --input s=- -o later=rows.jsonl");
    let (mut command, (stdin, mut pipe)) =
        (Server::command(env!("CARGO_BIN_EXE_epl"), &job, &arguments), std::io::pipe().unwrap());
    command.stdin(stdin);
    let mut send =
        |second, n| pipe.write_all((event(second, Some("x"), n) + &event(second + 1, None, 0)).as_bytes()).unwrap();
    send(2, 10);
    let server = Server::spawn(&job, command);
    let mut rows = server.subscribe("?after=0").map(brief);
    assert_eq!([rows.next().unwrap(), rows.next().unwrap()], ["total 1", "total 11"]);
    let table = "CREATE TABLE names (id STRING, n BIGINT) KEY id;";
    server.ok("PUT /programs/later", format!("{table} SELECT names[a.id].n AS n FROM s a PATTERN a WHERE a.n > 0"));
    job.write("early.jsonl", event(1, Some("y"), 1));
    server.assert_refuses("DELETE /programs/later", "", 422, "replaced or edited");
    send(4, 100);
    assert_eq!([rows.next().unwrap(), rows.next().unwrap()], ["total 111", "later 7"]);
    assert_eq!((server.stop(), written(&job)), (Some(0), vec!["later 7".into()]));
}

#[test]
fn a_program_that_reads_another_stream_takes_no_event_from_the_others() {
    let (job, arguments) = (Job::empty(), "--idle off --output rows.jsonl");
    let server = Server::start(&job, arguments);
    server.ok("PUT /programs/total", format!("{STREAM}{TOTAL}"));
    server.ok("PUT /programs/other", "CREATE STREAM t (n BIGINT) WATERMARK 0; select n from t");
    drop(server);
    let server = Server::start(&job, arguments);
    server.ok("POST /events", [event(2, Some("x"), 1), event(1, Some("x"), 10), event(9, None, 0)].concat());
    assert_eq!((server.stop(), written(&job)), (Some(0), vec!["total 10".into(), "total 11".into()]));
}

#[test]
fn an_event_that_is_dated_far_ahead_does_not_keep_new_queries_waiting() {
    let job = Job::empty();
    let server = Server::start(&job, "--lateness 0 --idle 100ms");
    server.ok("PUT /programs/old", "create context P partition by id from s; context P select count(*) as c from s");
    server.ok("POST /events", r#"{"ts": "3000-01-01T00:00:00Z", "id": "x", "n": 1}"#);
    assert_eq!(server.ok("PUT /programs/new", "select n from s")["warnings"], "");
    let mut rows = server.subscribe("?query=new");
    server.ok("POST /events", r#"{"n": 2}"#);
    assert_eq!(brief(rows.next().unwrap()), "new 2");
    // This one shares the queue in which the event waits for `old`.
    assert_eq!(server.ok("PUT /programs/joined", "context P select sum(n) as n from s(id = 'y')")["warnings"], "");
    let mut rows = server.subscribe("?query=joined");
    server.ok("POST /events", r#"{"id": "y", "n": 3}"#);
    assert_eq!(brief(rows.next().unwrap()), "joined 3");
}

#[test]
fn rows_that_are_dated_ahead_are_refused_past_a_limit_that_outlasts_a_restart() {
    let (job, options) = (Job::empty(), "--lateness 0 --idle 100ms --limit state=64MiB");
    let ahead = json!({ "ts": "3000-01-01T00:00:00Z", "n": 1, "text": "x".repeat(100_000) }).to_string() + "\n";
    let server = Server::start(&job, options);
    server.ok("PUT /programs/all", "select n from s");
    let (status, answer) = server.ask("POST /events", ahead.repeat(12));
    assert_eq!((status, &answer["accepted"], &answer["rejected_count"]), (422, &json!(10), &json!(2)));
    assert!(answer["rejected"][0]["cause"].as_str().unwrap().contains("in the future, and only 1 MiB"), "{answer}");
    assert_eq!(server.stop(), Some(0));
    let server = Server::start(&job, options);
    let mut rows = server.subscribe("");
    let answer = server.ask("POST /events", ahead + r#"{"n": 2}"#).1;
    assert_eq!((&answer["accepted"], &answer["rejected"][0]["index"]), (&json!(1), &json!(0)));
    assert_eq!(brief(rows.next().unwrap()), "all 2");
}

#[test]
fn a_program_is_given_its_own_warnings_and_no_others() {
    let job = Job::empty();
    let server = Server::start(&job, "");
    let warnings = |name: &str, text: &str| server.ok(&format!("PUT /programs/{name}"), text)["warnings"].to_string();
    let loose = "SELECT a.n FROM s a, s b PATTERN a;b WHERE a.id = b.id WITHIN 5 BATCHMODE";
    assert!(warnings("loose", loose).contains("--> loose:1"));
    assert_eq!(warnings("plain", "select n from s"), r#""""#);
    let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/messages/warn_model_with_every_adaptor.xml");
    assert!(warnings("model", &std::fs::read_to_string(model).unwrap()).contains("opens no socket"));
}

#[test]
fn a_timeout_fires_when_nothing_more_is_posted() {
    let job = Job::empty();
    let server = Server::start(&job, "--lateness 0 --idle 100ms");
    server.ok("PUT /programs/silent", "SELECT a.n FROM s a, s b PATTERN a;!b WITHIN 300");
    let mut rows = server.subscribe("");
    server.ok("POST /events", r#"{"n": 4}"#);
    assert_eq!(brief(rows.next().unwrap()), "silent 4");
}

#[test]
fn a_sender_that_is_kept_waiting_by_an_output_is_not_taken_for_quiet() {
    let job = Job::empty();
    let mut command = Server::command(env!("CARGO_BIN_EXE_epl"), &job, "--idle 2sec --workers 1 --output -");
    let (mut printed, stdout) = std::io::pipe().unwrap();
    command.stdout(stdout);
    let server = Server::spawn(&job, command);
    server.ok("PUT /programs/all", format!("{STREAM}select id from s"));
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(4));
        std::io::copy(&mut printed, &mut std::io::sink())
    });
    // The events are old, so the first step of the clock by the wall would make all the rest late.
    (0..60).for_each(|n| post(&server, n, &"x".repeat(20_000), 1));
}

#[test]
fn posts_and_signals_are_answered_while_another_source_holds_the_clock() {
    let job = Job::empty();
    let arguments = "--lateness 0 --idle 100ms --workers 1 --output rows.jsonl";
    let server = Server::start(&job, &format!("{arguments} --input tcp://127.0.0.1:0"));
    server.ok("PUT /programs/p", TOTAL);
    let (mut taken, mut stored) = (0, 0);
    let refusal = loop {
        let padding = "x".repeat(if stored > 0 { 5 << 20 } else { 1 });
        match server.ask("POST /events/s", json!({ "id": padding, "n": 1 }).to_string()) {
            (503, refusal) => break refusal,
            (status, _) => (taken, stored) = (taken + 1, stored + u64::from(status == 202)),
        }
    };
    assert!(stored > 0 && refusal["error"].as_str().unwrap().contains("held back by tcp://"), "{refusal}");
    assert_eq!(server.stop(), Some(0));
    let _server = Server::start(&job, arguments);
    wait_until("the rows", || job.read("rows.jsonl").matches('\n').count() as u64 == taken);
    assert_eq!(written(&job).pop(), Some(format!("total {taken}")));
}

#[test]
fn the_run_is_rebuilt_unasked_once_a_new_rule_can_share_with_the_others() {
    let job = Job::empty();
    let server = Server::start(&job, "--checkpoint-every 1h --lateness 0");
    let rule = |n: u8| format!("CREATE QUERY r{n} SELECT a.n FROM s a, s b PATTERN a;b WHERE b.n = {n} WITHIN 100;");
    server.ok("PUT /programs/many", (1..10).map(rule).collect::<String>());
    // The second takes the clock past the first, which the new rule thus misses.
    (0..2).for_each(|_| _ = server.ok("POST /events", r#"{"n": 1}"#));
    server.ok("PUT /programs/one", rule(0));
    let checkpoints =
        || Vec::from_iter(job.path("saved/checkpoints").read_dir().unwrap().map(|file| file.unwrap().path()));
    let before = checkpoints();
    wait_until("a new run", || checkpoints() != before);
    assert_eq!(server.ok("GET /queries", "")["queries"][9]["name"], "r0");
}

#[test]
fn a_subscriber_that_does_not_read_holds_nothing_up_and_is_told_what_it_lost() {
    let job = Job::empty();
    let server = Server::start(&job, &format!("{REPLAY} --backlog 1MB"));
    server.ok("PUT /programs/all", format!("{STREAM}select id, n from s(id is not null)"));
    let (rows, gone, padding) = (server.subscribe(""), server.subscribe(""), "x".repeat(100_000));
    drop(gone);
    wait_until("the end of a subscription", || server.metric("epl_subscribers") == Some(1.0));
    (0..300).for_each(|n| post(&server, n, &padding, n as i64));
    let (mut next, mut lost) = (0, 0);
    for row in rows {
        assert!(row["_lost_"].is_u64() || row["n"] == next);
        (next, lost) = (next + row["_lost_"].as_u64().unwrap_or(1), lost + row["_lost_"].as_u64().unwrap_or(0));
        if next == 300 {
            break;
        }
    }
    assert!(lost > 0 && server.metric("epl_subscriber_lost_rows_total") == Some(lost as f64));
}

#[test]
fn a_query_that_passes_the_limit_on_state_can_be_dropped_and_nothing_is_lost() {
    let job = Job::empty();
    let server = Server::start(&job, &format!("{REPLAY} --limit state=1MB --output total=rows.jsonl --workers 1"));
    server.ok("PUT /programs/total", format!("{STREAM}{TOTAL}"));
    server.ok("PUT /programs/greedy", "select count(*) as n from s#unique(id)");
    let mut accepted = 0;
    wait_until("the limit", || {
        let events = (accepted..accepted + 500).map(|n| event(n, Some(&format!("{n:0100}")), 1));
        let is_refused = server.ask("POST /events/s", events.collect::<String>()).0 == 503;
        accepted += if is_refused { 0 } else { 500 };
        is_refused
    });
    assert_eq!((server.ask("GET /health", "").0, server.metric("epl_up")), (503, Some(0.0)));
    assert!(server.ok("GET /queries", "")["stopped"].as_str().unwrap().contains("`greedy`"));
    server.ok("DELETE /programs/greedy", "");
    post(&server, accepted, "x", 1);
    assert_eq!((server.ask("GET /health", "").0, server.stop()), (200, Some(0)));
    assert_eq!(written(&job), (1..=accepted + 1).map(|n| format!("total {n}")).collect::<Vec<_>>());
}
