//! Runs are killed at random moments and started again, and their files must end up as those of an unbroken run.
//!
//! `EPL_KILLS=200` is the full form, and `EPL_SEED` picks other moments.

use std::collections::BinaryHeap;
use std::process::{Child, Output};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::job::{ARGUMENTS, Job, assert_exits, events, resumed_after, said, signal, wait_until};

const EVENTS: usize = 40_000;
const BATCHES: &str = "--batch-size 300";
const SAVING: &str = "--checkpoint saved --checkpoint-every 3ms";

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

/// A job that has not been run, and the files and summary of one that has been with no break.
fn job_and_outcome(events: &str, sizes: &str) -> (Job, [String; 3], String) {
    let unbroken = Job::new(events);
    let output = unbroken.run(&format!("{ARGUMENTS} {sizes} --workers 1"));
    assert_exits(&output, 3, "rows rejected");
    (Job::new(events), unbroken.outputs(), summary(&output))
}

fn summary(output: &Output) -> String {
    said(output).split_once("e.csv: time is").unwrap_or_else(|| panic!("{}", said(output))).1.into()
}

fn shuffled(events: &str, rng: &mut Rng) -> String {
    let mut lines: Vec<&str> = events.split_inclusive('\n').collect();
    rng.shuffle(&mut lines[1..]);
    lines.concat()
}

fn finish(children: Vec<Child>) -> Vec<Output> {
    children.into_iter().map(|child| child.wait_with_output().unwrap()).collect()
}

/// Waits until the run has taken a checkpoint and written more, or has ended.
fn wait_for_progress(job: &Job, child: &mut Child, bytes: u64) {
    let length = || job.path("rows.jsonl").metadata().map_or(0, |metadata| metadata.len());
    let (last, goal) = (job.checkpoints().pop(), length() + bytes);
    wait_until("progress", || {
        child.try_wait().unwrap().is_some() || (length() >= goal && job.checkpoints().pop() > last)
    });
}

#[test]
fn a_run_that_is_killed_again_and_again_writes_the_files_of_an_unbroken_one() {
    let (rng, wanted) = (&mut Rng::with_seed(setting("EPL_SEED", 1)), setting("EPL_KILLS", 30));
    let (mut kills, mut cluster_kills, mut resumed, mut jobs) = (0, 0, 0, 0);
    while kills < wanted {
        // Of every three files, one is in no order and is sorted on disk, and one is cut up anew by each run.
        let (events, is_shuffled) = (events(EVENTS, rng.u64(..)), jobs % 3 == 1);
        let (is_recut, usual_sizes) = (jobs % 3 == 2, if is_shuffled { "--memory 1MB" } else { BATCHES });
        let events = if is_shuffled { shuffled(&events, rng) } else { events };
        let (job, mut expected, expected_summary) = job_and_outcome(&events, usual_sizes);
        let (mut furthest, mut written) = (0, String::new());
        let last = loop {
            let sizes = if is_recut { format!("--batch-size {}", rng.usize(100..900)) } else { usual_sizes.into() };
            let (processes, workers) = (1 + usize::from(rng.u8(..4) == 0), rng.usize(1..=4));
            let mut children = job.start_all(processes, &format!("{ARGUMENTS} {SAVING} {sizes} --workers {workers}"));
            if rng.u8(..8) > 0 {
                wait_for_progress(&job, &mut children[0], rng.u64(..expected[0].len() as u64 / 6));
            }
            sleep(Duration::from_micros(rng.u64(..20_000)));
            let has_met = rng.bool();
            let victim = if has_met { rng.usize(..processes) } else { 0 };
            children[victim].kill().unwrap();
            if !has_met {
                children.iter_mut().for_each(|child| child.kill().unwrap());
            }
            let outputs = finish(children);
            assert!(outputs.iter().all(|output| !said(output).contains("panicked")), "{}", said(&outputs[0]));
            if let Some(events) = resumed_after(&outputs[0]) {
                assert!(events >= furthest, "resumed after {events} events, and earlier after {furthest}");
                (furthest, resumed) = (events, resumed + u64::from(events > 0));
            }
            let now = job.read("rows.jsonl");
            assert!(expected[0].starts_with(&now) && (furthest == 0 || now.starts_with(&written)));
            written = now;
            if outputs[0].status.code() == Some(3) {
                break outputs.into_iter().next().unwrap();
            }
            (kills, cluster_kills) = (kills + 1, cluster_kills + u64::from(processes > 1 && has_met));
        };
        assert!(furthest > 0, "no run resumed past the start");
        if is_recut {
            // How the rows that a source rejects fall among those that a query does depends on the batches.
            let sorted = |text: &str| {
                text.split_inclusive('\n').map(str::to_owned).collect::<BinaryHeap<_>>().into_sorted_vec().concat()
            };
            job.write("rejects.jsonl", sorted(&job.read("rejects.jsonl")));
            expected[2] = sorted(&expected[2]);
        }
        job.assert_outputs(&expected);
        assert_eq!(summary(&last), expected_summary);
        jobs += 1;
    }
    println!(
        "{kills} kills in {jobs} jobs, {cluster_kills} of one process of two; {resumed} restarts resumed past the start"
    );
}

#[test]
fn a_cluster_that_loses_one_process_is_resumed_by_another_number_of_them() {
    let (job, expected, _) = job_and_outcome(&events(EVENTS, 2), BATCHES);
    let arguments = format!("{ARGUMENTS} {SAVING} {BATCHES}");
    for (processes, victim) in [(2, 1), (2, 0), (3, 2)] {
        let mut children = job.start_all(processes, &format!("{arguments} --workers 2"));
        wait_for_progress(&job, &mut children[0], expected[0].len() as u64 / 8);
        children[victim].kill().unwrap();
        assert_exits(&finish(children)[usize::from(victim == 0)], 1, "has failed");
    }
    let last = job.run(&format!("{arguments} --workers 3"));
    assert!(resumed_after(&last) > Some(0));
    job.assert_outputs(&expected);
}

#[test]
fn a_signal_to_any_process_stops_the_run_at_a_checkpoint() {
    let (job, expected, expected_summary) = job_and_outcome(&events(EVENTS, 3), BATCHES);
    let (arguments, mut furthest) = (format!("{ARGUMENTS} --checkpoint saved {BATCHES}"), None);
    for (processes, name) in [(1, "TERM"), (1, "INT"), (2, "TERM")] {
        let mut children = job.start_all(processes, &format!("{arguments} --checkpoint-every 20ms -w {processes}"));
        wait_for_progress(&job, &mut children[0], expected[0].len() as u64 / 8);
        signal(&children[processes - 1], name);
        for output in finish(children) {
            assert_exits(&output, 3, "stopped at a checkpoint");
            assert!(resumed_after(&output) >= furthest);
            furthest = resumed_after(&output);
        }
    }
    let last = job.run(&arguments);
    assert!(resumed_after(&last) > furthest && summary(&last) == expected_summary, "{}", said(&last));
    job.assert_outputs(&expected);
}

#[test]
fn a_full_disk_stops_the_run_and_loses_nothing() {
    let (job, expected, _) = job_and_outcome(&events(EVENTS, 4), BATCHES);
    let arguments = format!("{ARGUMENTS} {SAVING} {BATCHES}");
    // Past so many blocks of 512 bytes, a write to any one file fails.
    let limited = |blocks: usize, arguments: &str| {
        job.command_under(&format!("trap '' XFSZ; ulimit -f {blocks}"), arguments).output().unwrap()
    };
    assert_exits(
        &limited(2, "job.epl -i e.csv -i limits.csv -o /dev/null --checkpoint saved"),
        1,
        "cannot write a checkpoint",
    );
    for part in 1..=3 {
        assert_exits(&limited(expected[0].len() / 512 * part / 4, &arguments), 1, "cannot write rows.jsonl");
    }
    assert!(resumed_after(&job.run(&arguments)) > Some(0));
    job.assert_outputs(&expected);
}

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let (job, expected, _) = job_and_outcome(&events(EVENTS, 5), BATCHES);
    let arguments = format!("{ARGUMENTS} {SAVING} {BATCHES}");
    let damages: [fn(&mut Vec<u8>); 3] = [|bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[999] ^= 1, Vec::clear];
    let damage = |path: &std::path::Path, damage: fn(&mut Vec<u8>)| {
        let mut bytes = std::fs::read(path).unwrap();
        damage(&mut bytes);
        std::fs::write(path, bytes).unwrap();
    };
    for (round, how) in damages.into_iter().enumerate() {
        let mut child = job.start(&arguments);
        (0..2).for_each(|_| wait_for_progress(&job, &mut child, expected[0].len() as u64 / 12));
        child.kill().unwrap();
        assert_eq!(said(&child.wait_with_output().unwrap()).contains("cut short or damaged"), round > 0);
        damage(&job.checkpoints().pop().unwrap(), how);
    }
    let last = job.run(&arguments);
    assert_exits(&last, 3, "cut short or damaged");
    assert!(resumed_after(&last) > Some(0) && job.checkpoints().len() == 2);
    job.assert_outputs(&expected);
    job.checkpoints().iter().for_each(|path| damage(path, damages[0]));
    assert_exits(&job.run(&arguments), 1, "every checkpoint in saved is damaged");
    job.assert_outputs(&expected);
}

#[test]
fn an_urgent_output_that_runs_ahead_of_the_others_is_resumed_exactly() {
    let program = "CREATE STREAM e (ts BIGINT, id STRING, kind STRING, value DOUBLE) TIME ts RATE 1 PER 30 ms PER id;
        CREATE QUERY urgent SELECT a.id, b.value FROM e a, e b PARTITION BY id PATTERN Seq(a, b) WITHIN 50 DEADLINE 1 sec;
        CREATE QUERY quiet SELECT a.id FROM e a, e b PARTITION BY id PATTERN Not(a, b, Rel(a, 20)) WITHIN 20;
        CREATE QUERY runs SELECT sum(a.value) AS total FROM e a PARTITION BY id PATTERN Cou(a, 3) WITHIN 100";
    let arguments = format!("job.epl -i e.csv -o rows.jsonl -o urgent=total.csv --rejects rejects.jsonl {BATCHES}");
    let [unbroken, job] = [(); 2].map(|()| Job::new(&events(EVENTS, 5)));
    [&unbroken, &job].iter().for_each(|job| job.write("job.epl", program));
    let whole = unbroken.run(&format!("{arguments} --schedule arrival"));
    assert_exits(&whole, 3, "came faster than RATE");
    let expected = unbroken.outputs();
    for workers in [1, 3, 2, 1] {
        let mut children = job.start_all(1, &format!("{arguments} {SAVING} --workers {workers}"));
        wait_for_progress(&job, &mut children[0], expected[0].len() as u64 / 8);
        children[0].kill().unwrap();
        finish(children);
    }
    let last = job.run(&format!("{arguments} {SAVING}"));
    assert!(resumed_after(&last) > Some(0));
    job.assert_outputs(&expected);
    assert_eq!(summary(&last), summary(&whole));
}
