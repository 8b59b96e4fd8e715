//! What may change between a checkpoint and the run that goes on from it, and what may not.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::Output;

use crate::job::{ARGUMENTS, FIXTURES, Job, assert_exits, resumed_after, signal, wait_until};

const STREAM: &str = "CREATE STREAM e (ts BIGINT, id STRING, n BIGINT) TIME ts;\n";
const PAIR: &str = "CREATE QUERY pair SELECT a.n, b.n AS m FROM e a, e b PATTERN a;b WHERE a.id = b.id WITHIN 100;\n";
const SUM: &str = "@name('sum') select sum(n) as n from e;\n";
const RUN: &str = "job.epl --input e.csv --output rows.csv --checkpoint saved --time-unit ms";

/// A job that has read two events.
fn begun() -> Job {
    let job = Job::empty();
    job.write("job.epl", [STREAM, PAIR, SUM].concat());
    job.write("e.csv", "ts,id,n\n1,a,1\n2,b,2\n");
    assert_exits(&job.run(RUN), 0, "sum: 2 rows");
    job
}

fn append(job: &Job, name: &str, text: &str) {
    job.write(name, job.read(name) + text);
}

/// The rows after the first two, without their times.
fn later_rows(job: &Job) -> Vec<String> {
    let row = |line: &str| {
        line.split(',')
            .enumerate()
            .filter(|cell| ![1, 2].contains(&cell.0))
            .map(|cell| cell.1)
            .collect::<Vec<_>>()
            .join(",")
    };
    job.read("rows.csv").lines().skip(3).map(row).collect()
}

/// Each folder has a job that was stopped part of the way through its events, by the release that fixed that format.
#[test]
fn the_checkpoints_of_every_format_can_be_resumed() {
    let folders: Vec<_> = Path::new(FIXTURES).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    for (folder, workers) in folders.iter().filter(|path| path.is_dir()).flat_map(|path| [(path, 1), (path, 3)]) {
        let [unbroken, resumed] = [(); 2].map(|()| Job::empty());
        [&unbroken, &resumed].iter().for_each(|job| job.copy_from(folder, "."));
        let run = |job: &Job, options: &str| {
            let mut child =
                job.start(&format!("{ARGUMENTS} --input e=- --batch-size 50 --workers {workers} {options}"));
            child.stdin.take().unwrap().write_all(job.read("pipe.csv").as_bytes()).unwrap();
            child.wait_with_output().unwrap()
        };
        assert_exits(&run(&unbroken, ""), 3, "");
        let output = run(&resumed, "--checkpoint saved");
        assert_exits(&output, 3, "resuming");
        assert!(resumed_after(&output).is_some_and(|events| (1000..2000).contains(&events)));
        resumed.assert_outputs(&unbroken.outputs());
    }
}

#[test]
fn a_file_may_grow_or_move_or_be_followed_by_another() {
    let job = begun();
    assert_exits(&job.run(RUN), 0, "after 2 events");
    append(&job, "e.csv", "3,a,4\n4,b");
    assert_exits(&job.run(RUN), 3, "e.csv:5");
    append(&job, "e.csv", ",8\n1,a,99\n");
    std::fs::rename(job.path("e.csv"), job.path("moved.csv")).unwrap();
    assert_exits(
        &job.run(&RUN.replace("e.csv", "moved.csv")),
        3,
        "moved.csv:6: an earlier run has taken the clock past",
    );
    job.write("next.csv", "ts,id,n\n500,c,16\n");
    assert_exits(&job.run(&RUN.replace("e.csv", "next.csv")), 3, "read 6 events");
    assert_eq!(later_rows(&job), ["pair,1,4", "sum,7,", "pair,2,8", "sum,15,", "sum,31,"]);
}

#[test]
fn half_a_line_that_passed_for_a_row_is_not_counted_again() {
    let job = begun();
    append(&job, "e.csv", "3,a,4");
    assert_exits(&job.run(RUN), 0, "read 3 events");
    append(&job, "e.csv", "5\n");
    assert_exits(&job.run(RUN), 1, "e.csv: its last line was read as a whole row");
}

#[test]
fn what_has_been_replaced_is_noticed_and_nothing_is_written() {
    for (name, contents, words) in [
        ("e.csv", "ts,id,n\n1,a,1\n2,b,3\n3,a,4\n", "e.csv: it has been replaced"),
        ("e.csv", "ts,id,n\n1,a,1\n", "e.csv: it has been replaced"),
        ("e.csv", "", "e.csv: it has been replaced"),
        ("rows.csv", "", "rows.csv is not what the checkpoint has written"),
        ("rows.csv", &"x".repeat(999), "rows.csv is not what the checkpoint has written"),
        ("job.epl", &[STREAM, PAIR, "select id from e"].concat(), "its header has no column `id`"),
    ] {
        let job = begun();
        job.write(name, contents);
        let rows = job.read("rows.csv");
        assert_exits(&job.run(RUN), 1, words);
        assert_eq!(job.read("rows.csv"), rows);
    }
    let job = begun();
    job.write("other.csv", "kept");
    assert_exits(&job.run(&RUN.replace("rows.csv", "other.csv")), 1, "other.csv is not empty");
    assert_exits(&job.run(&format!("{RUN} --row-ids")), 1, "another --format or --row-ids");
    let stopped = RUN.replace("saved", "other");
    assert_exits(&job.run(&format!("{stopped} --until 1")), 0, "were not used");
    assert_exits(&job.run(&stopped), 1, "--until cannot be later");
}

#[test]
fn a_changed_query_is_refused_until_it_is_reset_and_the_others_keep_their_state() {
    let job = begun();
    job.write("job.epl", [STREAM, SUM, &PAIR.replace("100", "200")].concat());
    append(&job, "e.csv", "3,a,4\n");
    assert_exits(&job.run(RUN), 1, "the state of `pair`");
    assert_exits(&job.run(&format!("{RUN} --reset pairs")), 2, "did you mean `pair`?");
    assert_exits(&job.run(&format!("{RUN} --reset pair")), 0, "pair: starts afresh");
    // It has not changed again, so the same command keeps its state.
    job.write("job.epl", [STREAM, &PAIR.replace("100", "200")].concat());
    append(&job, "e.csv", "150,a,8\n");
    assert_exits(&job.run(&format!("{RUN} --reset pair")), 0, "sum: is no longer run");
    assert_eq!(later_rows(&job), ["sum,7,", "pair,4,8"]);
}

#[test]
fn a_new_query_finds_the_rows_of_a_table_that_were_read_before_it() {
    let job = begun();
    let query = |name, column| format!("CREATE QUERY {name} SELECT t[a.id].{column} AS n FROM e a PATTERN a;\n");
    job.write("t.csv", "id,x,y\na,10,20\nb,30,40\n");
    append(&job, "job.epl", "CREATE TABLE t (id STRING, x BIGINT, y BIGINT) KEY id;\n");
    for (name, column, event) in [("first", "x", "300,a,0\n"), ("second", "y", "600,b,0\n")] {
        append(&job, "job.epl", &query(name, column));
        append(&job, "e.csv", event);
        assert_exits(&job.run(&format!("{RUN} --input t.csv --workers 3")), 0, "starts afresh");
    }
    let rows: BTreeSet<_> = later_rows(&job).into_iter().filter(|row| !row.starts_with("sum")).collect();
    assert_eq!(Vec::from_iter(rows), ["first,10,", "first,30,", "second,40,"]);
}

#[test]
fn a_table_with_no_time_is_what_its_file_says_now() {
    let (job, run) = (begun(), format!("{RUN} --input t.csv --workers 2"));
    append(&job, "job.epl", "CREATE TABLE t (id STRING, x BIGINT) KEY id;\n");
    append(&job, "job.epl", "CREATE QUERY look SELECT t[a.id].x AS n FROM e a PATTERN a;\n");
    for (second, table) in (1..).zip(["a,1\n", "a,1\nb,2\n", "a,1\nb,2\n", "b,3\n", ""]) {
        job.write("t.csv", format!("id,x\n{table}"));
        append(&job, "e.csv", &format!("{second}000,a,0\n{second}001,b,0\n"));
        let output = job.run(&run);
        assert_exits(&output, 0, "");
        assert!(!String::from_utf8_lossy(&output.stderr).contains("had no events"));
    }
    let found = later_rows(&job).into_iter().filter_map(|row| Some(row.strip_prefix("look,")?.to_owned()));
    assert_eq!(found.collect::<String>(), "1,,1,2,1,2,,3,,,");
    job.write("t.csv", "id,x\nb,three\n");
    assert_exits(&job.run(&run), 1, "t.csv: line 2: ");
}

#[test]
fn lines_that_someone_else_has_added_to_an_output_are_kept_beside_it() {
    let job = begun();
    append(&job, "rows.csv", "pair, seen to\n");
    append(&job, "e.csv", "3,a,4\n");
    assert_exits(&job.run(RUN), 0, "see rows.csv.cut");
    append(&job, "rows.csv", "all done\n");
    assert_exits(&job.run(RUN), 0, "see rows.csv.cut");
    assert_eq!(job.read("rows.csv.cut"), "pair, seen to\nall done\n");
    assert_eq!(later_rows(&job), ["pair,1,4", "sum,7,"]);
}

#[test]
fn a_file_may_have_been_empty_or_had_only_its_header() {
    let lines = "{\"ts\":1,\"id\":1,\"n\":1}\n{\"ts\":2,\"id\":1,\"n\":2}\n";
    for (before, more) in [("ts,id,n\n", "1,a,1\n2,a,2\n"), ("", "ts,id,n\n1,a,1\n2,a,2\n"), ("", lines)] {
        let job = Job::empty();
        job.write("job.epl", PAIR);
        job.write("e.csv", before);
        (0..2).for_each(|_| assert_exits(&job.run(RUN), 0, "pair: 0 rows"));
        append(&job, "e.csv", more);
        assert_exits(&job.run(RUN), 0, "pair: 1 row");
    }
}

#[test]
fn an_empty_file_is_not_taken_for_the_start_of_another() {
    let job = begun();
    job.write("none.csv", "");
    assert_exits(&job.run(&format!("{RUN} --input e=none.csv")), 0, "sum: 2 rows");
    append(&job, "e.csv", "3,a,3\n");
    assert_exits(&job.run(RUN), 0, "sum: 3 rows");
}

/// Writes `text` to a run's standard input, which stays open, and sends it a signal once it has so many rows.
fn interrupt(job: &Job, options: &str, text: &str, (rows, name): (usize, &str)) -> Output {
    let mut child = job.start(&format!("{} {options}", RUN.replace("e.csv", "e=-")));
    let mut input = child.stdin.take().unwrap();
    input.write_all(text.as_bytes()).unwrap();
    wait_until("rows", || job.read("rows.csv").lines().count() > rows && !job.checkpoints().is_empty());
    assert_exits(&job.run(RUN), 1, "another run is using the checkpoints in saved");
    signal(&child, name);
    child.wait_with_output().unwrap()
}

fn pipe(job: &Job, text: &str) -> Output {
    let mut child = job.start(&format!("{} --lateness 5", RUN.replace("e.csv", "e=-")));
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn a_pipe_may_start_over_or_go_on() {
    let (header, first, rest) = ("ts,id,n\n", "1,a,1\n2,b,2\n9,a,4\n", "7,b,8\n1,a,99\n20,c,16\n");
    let expected = ["pair,2,8", "sum,11,", "pair,1,4", "sum,15,", "sum,31,"];
    for (name, again) in [("TERM", first), ("TERM", ""), ("KILL", first), ("KILL", "")] {
        let job = Job::empty();
        job.write("job.epl", [STREAM, PAIR, SUM].concat());
        let stopped = interrupt(&job, "--lateness 5 --batch-size 1", &[header, first].concat(), (2, name));
        if name == "TERM" {
            assert_exits(&stopped, 0, "stopped at a checkpoint");
            assert_exits(&pipe(&job, &[header, "1,a,1\n2,b,3\n9,a,4\n"].concat()), 1, "does not go on as it did");
        }
        assert_exits(&pipe(&job, &[header, again, rest].concat()), 3, "<stdin>:6: it is late");
        assert_eq!(later_rows(&job), expected, "{name}");
    }
}

#[test]
fn row_ids_tell_equal_rows_apart_and_depend_on_nothing_else() {
    let job = Job::empty();
    job.write("e.jsonl", "{\"ts\":1,\"_id_\":\"x\"}\n".repeat(600));
    let ids = |program: &str, outputs: Vec<Output>| {
        outputs.iter().for_each(|output| assert_exits(output, 0, ""));
        let text = String::from_utf8(outputs[0].stdout.clone()).unwrap();
        let rows = text.lines().filter(|row| row.contains("\"all\""));
        rows.inspect(|row| assert_eq!(row.matches("_id_").count(), 1, "{program}"))
            .map(|row| row[9..41].to_owned())
            .collect()
    };
    let run = |program: &str, processes: usize| -> BTreeSet<String> {
        job.write("job.epl", program);
        let children = job.start_all(processes, "job.epl -i e=e.jsonl --row-ids -w 2 --batch-size 50 --time-unit ms");
        ids(program, children.into_iter().map(|child| child.wait_with_output().unwrap()).collect())
    };
    let alone = run("@name('all') select * from e", 1);
    assert_eq!(alone.len(), 600);
    assert_eq!(run("select ts from e; @name('all') select * from e", 2), alone);
    // Readers keep ids for longer than a release lasts.
    assert!(alone.first().unwrap().starts_with("006ab21d8a127873302155072904072"));
}
