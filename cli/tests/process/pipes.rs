//! What only a real process shows: its pipes, its exit status and its memory.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout};
use std::thread;

use crate::job::Job;

const ECHO: &str = "CREATE QUERY q SELECT a.n FROM s a PATTERN a WHERE a.n > 0";

/// Starts `epl run` in a folder that holds the program and `s.csv`. The folder must outlive the process.
fn start(program: &str, data: &str, options: &str) -> (Child, Lines<BufReader<ChildStdout>>, Job) {
    let job = Job::empty();
    job.write("p.epl", program);
    job.write("s.csv", data);
    let mut child = job.start(&format!("p.epl {options}"));
    let rows = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, rows, job)
}

#[test]
fn the_exit_status_says_how_the_run_went() {
    for (program, data, options, status) in [
        (ECHO, "ts,n\n1,1\n", "-i s.csv", 0),
        ("CREATE QUERY", "ts,n\n1,1\n", "-i s.csv", 1),
        (ECHO, "ts,n\n1,1\n", "--no-such-option", 2),
        (ECHO, "ts,n\n1,1\nnever,2\n", "-i s.csv", 3),
    ] {
        let (child, _rows, _folder) = start(program, data, options);
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(status), "{program} {options}");
    }
}

#[test]
fn live_rows_appear_before_the_input_ends() {
    let program = "CREATE QUERY q SELECT a.n FROM s a, s b PATTERN a;!b WHERE a.n = b.n WITHIN 100";
    let csv = ["ts,n\n0,1\n101,2\n", "202,3\n"];
    let json = ["{\"ts\":0,\"n\":1}\n{\"ts\":101,\"n\":2}\n", "{\"ts\":202,\"n\":3}\n"];
    for (writes, workers) in [(csv, 1), (json, 3)] {
        let (mut child, mut rows, _folder) = start(program, "", &format!("-i - --lateness 0 -w {workers}"));
        for (text, end) in writes.into_iter().zip([100, 201]) {
            child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
            assert!(rows.next().unwrap().unwrap().contains(&format!("\"_end_time_\":{end}")));
        }
        assert!(child.wait().unwrap().success());
        assert_eq!(rows.count(), 0);
    }
}

#[test]
fn a_closed_pipe_ends_an_endless_run_quietly() {
    let (mut child, mut rows, _folder) = start(ECHO, "", "-i - -w 2");
    let mut stdin = child.stdin.take().unwrap();
    thread::spawn(move || (0_u64..).try_for_each(|ts| writeln!(stdin, "{{\"ts\":{ts},\"n\":1}}")));
    rows.next().unwrap().unwrap();
    drop(rows);
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}

#[cfg(target_os = "linux")]
#[test]
fn peak_memory_does_not_grow_with_the_file_when_every_key_is_new() {
    const EVENTS: usize = 2_000_000;
    let program = "CREATE QUERY q SELECT a.id FROM s a, s b PATTERN a;!b WHERE a.id = b.id WITHIN 1000";
    let data: String = ["ts,id\n".into()].into_iter().chain((0..EVENTS).map(|ts| format!("{ts},call{ts}\n"))).collect();
    let (mut child, mut rows, _folder) = start(program, &data, "-i s.csv -w 1");
    // The process is still there, because it waits for its last rows to be read.
    let [early, late] = [EVENTS / 5, EVENTS * 3 / 4].map(|count| {
        rows.nth(count).unwrap().unwrap();
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() / 1024
    });
    drop(rows);
    assert!(child.wait().unwrap().success());
    // Keeping just the keys of the later events would take more than this margin.
    assert!(late < 100 && late < early + 20, "{early} MB became {late} MB");
}
