//! The clock of live sources, and what their journals keep of it.

use std::io::{self, Write};

use epl_cli::{Embedded, Status};
use epl_connectors::{Inbox, Source};

use crate::job::{Job, wait_until};
use crate::service::{ECHO, Service, TIMEOUT, event, now, numbered, rest, send};

const PORT: &str = "--input tcp://127.0.0.1:0";

#[test]
fn a_timeout_fires_in_silence_but_not_while_the_sender_is_gone() {
    let job = Job::empty();
    let run = Service::start(&job, "run", TIMEOUT, &format!("{PORT} --idle 700 --lateness 100"));
    let began = now();
    send(&run.connect(), &[event(began, "start", 1), event(began, "start", 2)].concat());
    run.wait_to_say("held back by tcp://127.0.0.1:0: no sender is connected");
    run.expect([]);
    let again = run.connect();
    send(&again, &event(began + 400, "end", 1));
    run.expect([2]);
    send(&again, &event(began, "start", 3));
    run.wait_to_say(":4: it is late");
    run.wait_to_say("--idle moved on");
}

#[test]
fn a_sender_that_drops_is_waited_for_while_another_goes_on() {
    let job = Job::empty();
    let run = Service::start(&job, "run", TIMEOUT, &format!("{PORT} --idle off --lateness 0"));
    let (steady, shaky, began) = (run.connect(), run.connect(), now() - 60_000);
    send(&shaky, &event(began, "start", 1));
    rest(1500);
    drop(shaky);
    send(&steady, &[event(began + 100, "start", 2), event(began + 30_000, "tick", 0)].concat());
    rest(300);
    // Neither does a short visit from its host end the wait.
    send(&run.connect(), "\n");
    rest(500);
    send(&run.connect(), &[event(began + 400, "end", 1), event(began + 30_000, "tick", 0)].concat());
    run.expect([2]);
}

#[test]
fn a_sender_far_ahead_of_one_that_holds_the_clock_is_made_to_wait() {
    let job = Job::empty();
    let run = Service::start(&job, "run", ECHO, &format!("{PORT} --idle off --lateness 0"));
    let (silent, mut busy, blanks) = (run.connect(), run.connect(), " ".repeat(1 << 19));
    busy.set_write_timeout(Some(std::time::Duration::from_secs(2))).unwrap();
    let sent = (0..400).take_while(|&n| busy.write_all((numbered([n]) + &blanks).as_bytes()).is_ok()).count() as u64;
    assert!(sent < 300, "{sent}");
    send(&silent, &numbered([9999]));
    run.wait_for("rows", || job.read("run.out").lines().count() as u64 + 1 >= sent);
}

/// Many lanes on one thread, as the partitions of a topic are. It fails unless just the busy one is told to wait.
struct Partitions;

impl Source for Partitions {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let lanes = (0..128).map(|number| inbox.lane(&number.to_string())).collect::<io::Result<Vec<_>>>()?;
        let mut sent = 0;
        while !lanes[0].is_ahead() {
            lanes[0].send((numbered([sent]) + &" ".repeat(1 << 18)).into())?;
            sent += 1;
            assert!(sent < 64, "it has sent 16 MiB");
        }
        for lane in &lanes[1..] {
            assert!(lanes[0].is_ahead() && !lane.is_ahead());
            lane.send(numbered([sent]).into())?;
        }
        wait_until("the others to catch up", || !lanes[0].is_ahead());
        Ok(())
    }
}

#[test]
fn one_lane_of_many_is_told_when_it_is_ahead_and_when_it_no_longer_is() {
    let job = Job::empty();
    job.write("run.epl", ECHO);
    let [program, rows] = ["run.epl", "rows"].map(|name| job.path(name).display().to_string());
    let run = Embedded::new().source("topic", Partitions).messages(io::sink());
    assert_eq!(run.run([&program, "--input", "topic", "--output", &rows, "--lateness", "0"]), Status::Success);
}

#[test]
fn a_signal_with_no_checkpoint_ends_the_input() {
    let job = Job::empty();
    let mut run = Service::start(&job, "run", ECHO, &format!("{PORT} --idle off"));
    send(&run.connect(), &numbered([1, 5]));
    run.expect([1]);
    run.stop(0);
    run.expect([1, 5]);
    run.wait_to_say("read 2 events");
}

#[test]
fn a_sender_that_stays_away_is_given_up() {
    let job = Job::empty();
    let run = Service::start(&job, "run", ECHO, &format!("{PORT}?wait=200 --idle off"));
    let (steady, gone) = (run.connect(), run.connect());
    send(&gone, &numbered([1]));
    rest(1500);
    drop(gone);
    send(&steady, &numbered([2, 9]));
    run.expect([1, 2]);
}

#[test]
fn a_failure_is_not_hidden_by_a_source_that_holds_the_clock() {
    let job = Job::empty();
    let mut run =
        Service::start(&job, "run", ECHO, &format!("{PORT} --input - --batch-size 1 --limit line-length=1KiB"));
    let text = numbered(0..100) + &"x".repeat(2000) + "\n";
    run.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    run.wait_to_say("<stdin>: line 101 is longer");
    run.exits(1);
}

/// The folder is that of a run that was killed in the middle of a line, by the release that fixed this format.
#[test]
fn a_journal_of_format_1_is_read() {
    let job = Job::empty();
    job.copy_from(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/journals/1").as_ref(), ".");
    let mut run = Service::start(&job, "run", &job.read("run.epl"), "--input s=- --checkpoint saved");
    run.child.stdin.take().unwrap().write_all(b"0\n").unwrap();
    run.exits(0);
    run.expect([1, 3, 13]);
}

#[test]
fn a_fast_clock_makes_no_other_event_late() {
    let job = Job::empty();
    let run = Service::start(&job, "run", ECHO, &format!("{PORT} --idle 0 --lateness 2sec"));
    let sender = run.connect();
    send(&sender, &[event(now() + 3_600_000, "tick", 9), event(now(), "tick", 1)].concat());
    run.expect([1]);
    send(&sender, &event(now(), "tick", 2));
    run.expect([1, 2]);
}

#[test]
fn a_timer_goes_on_from_old_events_at_the_pace_of_the_wall_clock() {
    for program in [
        "select count(*) as n from s output snapshot every 100 msec",
        "select 1 as n from pattern [every timer:interval(100 msec)]; select kind from s(n < 0)",
        "CREATE TIMER t EVERY 100; CREATE QUERY q SELECT 1 AS n FROM t a, s k, t b PATTERN a;!k;b WITHIN 100",
    ] {
        let (job, began) = (Job::empty(), now());
        let mut run = Service::start(&job, "run", program, "--input s=- --idle 100");
        run.child.stdin.as_ref().unwrap().write_all(numbered([1]).as_bytes()).unwrap();
        run.wait_to_say("the clock goes on from 2023-11-14T22:13:21Z at the wall clock's pace");
        run.wait_for("ticks", || job.read("run.out").lines().count() >= 5);
        drop(run.child.stdin.take());
        run.exits(0);
        assert!(job.read("run.out").lines().count() as u64 <= (now() - began) / 100 + 2, "{program}");
    }
}

#[test]
fn a_quiet_source_does_not_hold_the_old_events_of_another_to_that_pace() {
    let job = Job::empty();
    job.write("quiet.jsonl", numbered([0]));
    let program = "select max(n) as n from s output snapshot every 60 sec";
    let run = Service::start(&job, "run", program, &format!("{PORT} --input quiet.jsonl --follow --idle 500"));
    run.wait_to_say("at the wall clock's pace");
    let sender = run.connect();
    send(&sender, &numbered([100, 200]));
    run.expect([0, 100, 100]);
}

#[test]
fn a_query_that_is_stopped_by_waiting_events_says_so() {
    let job = Job::empty();
    let mut run = Service::start(&job, "run", ECHO, "--input - --lateness 100day --limit state=1MiB --workers 1");
    // It may stop before it has read them all.
    _ = run.child.stdin.take().unwrap().write_all(numbered(0..100_000).as_bytes());
    run.exits(1);
    run.wait_to_say("it is mostly events that wait for the clock");
}

#[test]
fn a_second_of_disorder_is_waited_for() {
    let job = Job::empty();
    let mut run = Service::start(&job, "run", ECHO, "--input -");
    let times = [(2000, 2), (1000, 1), (999, 0)].map(|(ts, n)| event(ts, "tick", n));
    run.child.stdin.take().unwrap().write_all(times.concat().as_bytes()).unwrap();
    run.exits(3);
    run.expect([1, 2]);
}

#[test]
fn rows_with_no_time_get_that_of_their_arrival_in_order() {
    let program = "CREATE QUERY q SELECT b.n FROM s a, s b PATTERN a;b WHERE b.n = a.n + 1 WITHIN 1 min";
    for text in ["n\n1\n2\n3\n", "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n"] {
        let (job, before) = (Job::empty(), now());
        let run = Service::start(&job, "run", program, "--input - --idle 100 --lateness 100");
        run.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
        run.expect([2, 3]);
        let first: serde_json::Value = serde_json::from_str(job.read("run.out").lines().next().unwrap()).unwrap();
        assert!((before..=now()).contains(&first["_end_time_"].as_u64().unwrap()));
    }
}

#[test]
fn one_row_with_no_time_among_old_ones_makes_none_of_them_late() {
    for (text, status, expected) in [
        (numbered([1]) + "{\"n\":7}\n" + &numbered([2]), 3, &[1, 2][..]),
        ("{\"n\":7}\n".to_owned() + &numbered([1, 2]), 0, &[1, 2, 7]),
    ] {
        let job = Job::empty();
        let mut run = Service::start(&job, "run", ECHO, "--input - --batch-size 1");
        run.child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        run.exits(status);
        run.expect(expected.iter().copied());
    }
}

#[test]
fn arrival_stamps_and_idle_advances_outlast_a_crash() {
    let job = Job::empty();
    let options = format!("{PORT} --idle 100 --lateness 100 --checkpoint saved --checkpoint-every 1hour");
    let run = Service::start(&job, "run", TIMEOUT, &options);
    let sender = run.connect();
    send(&sender, "{\"kind\":\"start\",\"n\":1}\n");
    run.expect([1]);
    drop(run);
    // No sender is there, so only the journal can give this row again, and with the very same time.
    let row = job.read("run.out");
    let run = Service::start(&job, "run", TIMEOUT, &options);
    run.expect([1, 1]);
    assert_eq!(job.read("run.out"), row.repeat(2));
    drop(run);
    let mut other = Service::start(&job, "run", TIMEOUT, "--input /dev/null --checkpoint saved");
    other.exits(1);
    other.wait_to_say("its journal has rows that the checkpoint lacks");
}

#[test]
fn a_journal_is_trimmed_by_checkpoints() {
    let job = Job::empty();
    let mut run =
        Service::start(&job, "run", ECHO, &format!("{PORT} --idle off --checkpoint saved --checkpoint-every 1"));
    let (sender, padding) = (run.connect(), "x".repeat(1 << 20));
    for n in 1..=24 {
        send(&sender, &format!("{{\"ts\":{},\"n\":{n},\"padding\":\"{padding}\"}}\n", n * 2000));
        run.expect(1..n);
    }
    run.stop(0);
    let journal = job.path("saved/journals").read_dir().unwrap().next().unwrap().unwrap().path();
    let bytes: u64 = journal.read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes < 16 << 20, "{bytes}");
}

#[test]
fn a_pipe_that_carries_on_after_a_crash_loses_nothing_even_in_mid_line() {
    let program = "@name('q') select sum(n) as n from s";
    let json =
        ["{\"ts\":1,\"n\":1}\n{\"ts\":2,\"n\":2}\n{\"ts\":3,\"n\":4}\n{\"ts\":4,\"n\":1", "0}\n{\"ts\":5,\"n\":20}\n"];
    let (csv, begun) = ("ts,n\n1,1\n2,2\n3,4\n4,1", "ts,n\n1,1\n2,2\n3,4\n");
    for [before, after] in [json, [csv, "0\n5,20\n"], [begun, "4,10\n5,20\n"], [begun, "n,x,ts\n10,,4\n20,,5\n"]] {
        let job = Job::empty();
        let options = "--input s=- --output rows --lateness 0 --checkpoint saved --checkpoint-every 1hour";
        let run = Service::start(&job, "run", program, options);
        run.child.stdin.as_ref().unwrap().write_all(before.as_bytes()).unwrap();
        run.expect_in("rows", [1, 3]);
        drop(run);
        let mut run = Service::start(&job, "run", program, options);
        run.child.stdin.take().unwrap().write_all(after.as_bytes()).unwrap();
        run.exits(0);
        run.expect_in("rows", [1, 3, 7, 17, 37]);
    }
}

#[test]
fn a_pipe_may_have_any_number_of_rows_that_are_dated_ahead() {
    let job = Job::empty();
    job.write("p.epl", "select count(*) as n from s having count(*) = 30000");
    job.write(
        "s.csv",
        (0..30_000u64).fold("ts\n".to_owned(), |text, at| text + &format!("{}\n", 32_503_680_000_000 + at)),
    );
    let script = r#"cat s.csv | "$0" run p.epl --input s=- --limit state=64MiB"#;
    let mut command = std::process::Command::new("sh");
    let output = command.args(["-c", script, env!("CARGO_BIN_EXE_epl")]).current_dir(job.path("")).output().unwrap();
    crate::job::assert_exits(&output, 0, "1 row\n");
}
