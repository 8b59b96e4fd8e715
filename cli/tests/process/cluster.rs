//! Runs the `epl` binary as several processes, on loopback ports that the system picks.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Output};

use crate::job::{Job, assert_exits, said, signal};

/// Keyed, unkeyed and serial queries, a timer, a timeout, a cascade and a table.
const PROGRAM: &str = "
    CREATE TABLE limits (id STRING, ceiling DOUBLE) KEY id;
    CREATE TIMER tick EVERY 1000;
    CREATE QUERY rise SELECT a.id, b.value - a.value AS gain FROM e a, e b PATTERN a;b
        WHERE a.id = b.id AND b.value > a.value + 80 WITHIN 200;
    CREATE QUERY twice SELECT b.gain FROM rise a, rise b PATTERN a;b WITHIN 300 BATCHMODE;
    CREATE QUERY quiet SELECT a.id FROM e a, e b PATTERN a;!b WHERE a.id = b.id AND a.value > 90 WITHIN 150;
    CREATE QUERY total SELECT k.id, sum(k.value) AS total FROM tick t1, e k, tick t2 PATTERN t1;k^+;t2
        GROUP BY k.id WITHIN 1000 ORDERED;
    CREATE QUERY over SELECT * FROM e a PATTERN a WHERE a.value > limits[a.id].ceiling";

struct Cluster {
    job: Job,
    hosts: Vec<SocketAddr>,
}

impl Cluster {
    fn new(processes: usize) -> Self {
        let (job, mut random) = (Job::empty(), fastrand::Rng::with_seed(1));
        let mut events = String::from("ts,id,value\n");
        (0..20_000).for_each(|ts| writeln!(events, "{},k{},{}", ts / 2, random.u8(..60), random.u8(..100)).unwrap());
        job.write("e.csv", &events);
        job.write("limits.csv", "id,ceiling\nk1,50\nk2,90\n");
        job.write("job.epl", PROGRAM);
        Self { hosts: job.write_hosts(processes), job }
    }

    fn command(&self, arguments: &str) -> Command {
        self.job.command_under("", &format!("job.epl --input limits.csv --batch-size 500 {arguments}"))
    }

    fn process(&self, index: usize, arguments: &str) -> Command {
        self.command(&format!("--processes {} --process {index} --hostfile hosts {arguments}", self.hosts.len()))
    }

    fn start(&self, index: usize, arguments: &str) -> Child {
        self.process(index, arguments).spawn().unwrap()
    }
}

/// Reads all the processes at once, since one whose output is full holds up the others.
fn finish(children: impl IntoIterator<Item = Child>) -> Vec<Output> {
    let readers: Vec<_> = children.into_iter().map(|child| std::thread::spawn(|| child.wait_with_output())).collect();
    readers.into_iter().map(|reader| reader.join().unwrap().unwrap()).collect()
}

fn sorted_lines<'a>(texts: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<&'a str> {
    let mut lines: Vec<_> = texts.into_iter().flat_map(|text| str::from_utf8(text).unwrap().lines()).collect();
    lines.sort_unstable();
    lines
}

#[track_caller]
fn assert_fails(output: &Output, words: &str) {
    assert_exits(output, 1, words);
    assert!(!said(output).contains("panicked"), "{}", said(output));
}

#[test]
fn processes_share_out_the_rows_of_one_worker_and_agree_on_the_summary() {
    let alone = Cluster::new(1).command("--input e.csv --workers 1").output().unwrap();
    for query in ["rise", "twice", "quiet", "total", "over"] {
        assert!(String::from_utf8_lossy(&alone.stdout).contains(&format!(":\"{query}\"")), "no rows of {query}");
    }
    for (processes, workers) in [(2, 2), (3, 1)] {
        let cluster = Cluster::new(processes);
        let outputs = finish((0..processes).map(|index| cluster.start(index, &format!("--input e.csv -w {workers}"))));
        for output in &outputs {
            assert_eq!(said(output), said(&alone));
            assert!(output.status.success() && !output.stdout.is_empty());
        }
        assert!(sorted_lines(outputs.iter().map(|output| &output.stdout)) == sorted_lines([&alone.stdout]));
    }
}

#[test]
fn each_process_writes_files_of_its_own() {
    let cluster = Cluster::new(2);
    let alone = cluster.command("--input e.csv").output().unwrap();
    finish((0..2).map(|index| cluster.start(index, "--input e.csv --output rows.jsonl")));
    let files = ["rows.0.jsonl", "rows.1.jsonl"].map(|name| std::fs::read(cluster.job.path(name)).unwrap());
    assert!(sorted_lines(&files) == sorted_lines([&alone.stdout]));
}

#[test]
fn processes_with_different_jobs_refuse_each_other() {
    for (arguments, words) in [
        ("--input e.csv -w 2", "different number of --workers"),
        ("--input e.csv -w 1 --only rise", "different plan"),
        ("--input e.csv -w 1 --until 5", "different options"),
        ("--input other.csv -w 1", "different copy of this file"),
    ] {
        let cluster = Cluster::new(2);
        cluster.job.write("other.csv", "ts,id,value\n1,k1,1\n");
        for output in finish([cluster.start(0, "--input e.csv -w 1"), cluster.start(1, arguments)]) {
            assert_fails(&output, words);
            assert!(output.stdout.is_empty());
        }
    }
}

#[test]
fn a_wrong_secret_is_refused() {
    let cluster = Cluster::new(2);
    let stranger = cluster.process(1, "--input e.csv").env("EPL_SECRET", "another").spawn().unwrap();
    let outputs = finish([cluster.start(0, "--input e.csv --peer-timeout 3sec"), stranger]);
    outputs.iter().for_each(|output| assert_fails(output, "different EPL_SECRET"));
    let unset = cluster.process(0, "--input e.csv").env_remove("EPL_SECRET").output().unwrap();
    assert_eq!(unset.status.code(), Some(2));
}

#[test]
fn callers_that_are_not_peers_do_not_stop_a_run() {
    let cluster = Cluster::new(2);
    let first = cluster.start(0, "--input e.csv");
    let call = || std::iter::repeat_with(|| TcpStream::connect(cluster.hosts[0])).find_map(Result::ok);
    let (_silent, mut talker) = (call().unwrap(), call().unwrap());
    talker.write_all(&[b'x'; 100]).unwrap();
    assert!(finish([first, cluster.start(1, "--input e.csv")]).iter().all(|output| output.status.success()));
}

#[test]
fn a_missing_peer_is_named() {
    let clusters = [Cluster::new(2), Cluster::new(2)];
    let outputs = finish((0..2).map(|index| clusters[index].start(index, "--input e.csv --peer-timeout 1sec")));
    assert_fails(&outputs[0], "process 1 (127.0.0.1:");
    assert_fails(&outputs[1], "process 0 (127.0.0.1:");
}

#[test]
fn a_peer_that_dies_or_freezes_stops_the_run() {
    for (name, words) in [("KILL", "process 1 has failed"), ("STOP", "process 1 has failed: it has stopped")] {
        let cluster = Cluster::new(2);
        let [survivor, mut victim] = [0, 1].map(|index| cluster.start(index, "--input e.csv --peer-timeout 3sec"));
        // Its first row shows that the run has begun. The others fill the pipe, so it cannot end.
        BufReader::new(victim.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        signal(&victim, name);
        let outputs = finish([survivor]);
        victim.kill().and_then(|()| victim.wait()).unwrap();
        assert_fails(&outputs[0], words);
    }
}
