//! `--follow`.

use std::fs::{self, File};
use std::io::Write;

use crate::job::Job;
use crate::service::{ECHO, Service, TIMEOUT, event, now, numbered, rest, tool};

const FOLLOW: &str = "--input app.log --follow --idle off --lateness 0";

fn append(job: &Job, name: &str, text: &str) {
    File::options().append(true).create(true).open(job.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

fn rename(job: &Job, from: &str, to: &str) {
    fs::rename(job.path(from), job.path(to)).unwrap();
}

#[test]
fn half_a_line_is_held_back_and_each_file_has_its_own_header() {
    let job = Job::empty();
    job.write("app.log", "ts,n\n1,1\n2,2\n3,3");
    let run = Service::start(&job, "run", ECHO, FOLLOW);
    run.expect([1]);
    append(&job, "app.log", "0\n4,4\n");
    run.expect([1, 2, 30]);
    rename(&job, "app.log", "app.log.1");
    // Its writer has not heard of the rotation yet.
    append(&job, "app.log.1", "5,5\n");
    job.write("app.log", "n;ts\n6;6\n7;7\n");
    run.expect([1, 2, 30, 4, 5, 6]);
}

#[test]
fn a_file_that_is_emptied_is_read_from_its_start_and_the_rest_from_its_copy() {
    let job = Job::empty();
    job.write("app.log", numbered(1..=2));
    let run = Service::start(&job, "run", ECHO, FOLLOW);
    run.expect([1]);
    // It is longer at once than it was.
    job.write("app.log.1", numbered(1..=3));
    job.write("app.log", numbered(4..=8));
    run.expect(1..8);
    job.write("app.log", ["\0".repeat(500), numbered(9..=10)].concat());
    run.expect(1..10);
}

#[test]
fn rotations_while_no_run_was_there_are_caught_up_with() {
    let (job, options) = (Job::empty(), format!("{FOLLOW} --output rows --checkpoint saved"));
    let Some(mut gzip) = tool("gzip") else { return };
    job.write("app.log", numbered(1..=2));
    Service::start(&job, "run", ECHO, &options).expect_in("rows", [1]);
    append(&job, "app.log", &numbered([3]));
    Service::start(&job, "run", ECHO, &options).expect_in("rows", 1..3);
    append(&job, "app.log", &numbered([4]));
    rename(&job, "app.log", "app.log.2");
    assert!(gzip.arg(job.path("app.log.2")).status().unwrap().success());
    rest(20);
    job.write("app.log.1", numbered(5..=6));
    job.write("app.log", numbered(7..=8));
    let mut run = Service::start(&job, "run", ECHO, &options);
    run.expect_in("rows", 1..8);
    run.stop(0);
    job.write("app.log", numbered(9..=10));
    let run = Service::start(&job, "run", ECHO, &options);
    run.expect_in("rows", 1..10);
    run.wait_to_say("the file that the checkpoint was reading is gone");
}

#[test]
fn a_log_that_falls_silent_raises_its_timeout_beside_a_table_and_an_empty_log() {
    let job = Job::empty();
    job.write("app.log", event(now(), "start", 1));
    job.write("empty.jsonl", "");
    job.write("t.csv", "n,m\n1,5");
    let program =
        format!("CREATE TABLE t (n BIGINT, m BIGINT) KEY n; {}", TIMEOUT.replace("SELECT a.n", "SELECT t[a.n].m AS n"));
    Service::start(&job, "run", &program, "-i s=empty.jsonl -i s=app.log -i t.csv --follow --idle 100").expect([5]);
}

#[test]
fn no_rotated_file_is_passed_over_for_its_banner_or_for_what_came_before_it() {
    let rows = |numbers: &[u64]| numbers.iter().map(|n| format!("{{\"n\":{n}}}\n")).collect::<String>();
    // What the log had at first, and whether that file is kept.
    for (first, is_kept) in [(&[0, 1][..], true), (&[], true), (&[7], false)] {
        let (job, options) = (Job::empty(), "-i app.jsonl -f --idle 0 --lateness 0 -o rows --checkpoint saved");
        job.write("app.jsonl.9", rows(&[99]));
        rest(20);
        job.write("app.jsonl", rows(first));
        let mut run = Service::start(&job, "run", ECHO, options);
        run.wait_for("a checkpoint", || !job.checkpoints().is_empty());
        run.expect_in("rows", first.iter().copied());
        rest(300);
        run.stop(0);
        if is_kept {
            rename(&job, "app.jsonl", "app.jsonl.2");
        }
        job.write("app.jsonl.1", rows(&[0, 2]));
        job.write("app.jsonl", rows(&[0, 3]));
        Service::start(&job, "run", ECHO, options).expect_in("rows", [first, &[0, 2, 0, 3]].concat());
    }
}

#[test]
fn a_table_goes_on_with_no_header_and_an_open_quote_holds_the_clock() {
    let job = Job::empty();
    job.write("app.log", "n,x\n1,a\n");
    let run = Service::start(&job, "run", ECHO, "-i app.log -f --idle 0 --lateness 0");
    run.expect([1]);
    job.write("app.log", "2,x\n3,c\n");
    run.expect(1..=3);
    append(&job, "app.log", "4,\"oops\n5,e\n");
    run.wait_to_say("app.log: a quote is not closed");
}
