//! Runs the `epl` binary as several processes, on loopback ports that the system picks.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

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

struct Job {
    folder: TempDir,
    ports: Vec<u16>,
}

impl Job {
    fn new(processes: usize) -> Self {
        let listeners: Vec<_> = (0..processes).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let ports = listeners.iter().map(|listener| listener.local_addr().unwrap().port()).collect();
        let (job, mut random) = (Self { folder: TempDir::new().unwrap(), ports }, fastrand::Rng::with_seed(1));
        let mut events = String::from("ts,id,value\n");
        (0..20_000).for_each(|ts| writeln!(events, "{},k{},{}", ts / 2, random.u8(..60), random.u8(..100)).unwrap());
        job.write("e.csv", &events);
        job.write("limits.csv", "id,ceiling\nk1,50\nk2,90\n");
        job.write("job.epl", PROGRAM);
        job.write("hosts", &job.ports.iter().map(|port| format!("127.0.0.1:{port}\n")).collect::<String>());
        job
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_epl"));
        command.current_dir(&self.folder).env("EPL_SECRET", "a secret").stdout(Stdio::piped()).stderr(Stdio::piped());
        command.args("run job.epl --input limits.csv --batch-size 500".split(' ')).args(arguments.split_whitespace());
        command
    }

    fn process(&self, index: usize, arguments: &str) -> Command {
        self.command(&format!("--processes {} --process {index} --hostfile hosts {arguments}", self.ports.len()))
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
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(words) && !said.contains("panicked"), "{said}");
}

#[test]
fn processes_share_out_the_rows_of_one_worker_and_agree_on_the_summary() {
    let alone = Job::new(1).command("--input e.csv --workers 1").output().unwrap();
    for query in ["rise", "twice", "quiet", "total", "over"] {
        assert!(String::from_utf8_lossy(&alone.stdout).contains(&format!(":\"{query}\"")), "no rows of {query}");
    }
    for (processes, workers) in [(2, 2), (3, 1)] {
        let job = Job::new(processes);
        let outputs = finish((0..processes).map(|index| job.start(index, &format!("--input e.csv -w {workers}"))));
        for output in &outputs {
            assert_eq!(String::from_utf8_lossy(&output.stderr), String::from_utf8_lossy(&alone.stderr));
            assert!(output.status.success() && !output.stdout.is_empty());
        }
        assert!(sorted_lines(outputs.iter().map(|output| &output.stdout)) == sorted_lines([&alone.stdout]));
    }
}

#[test]
fn each_process_writes_files_of_its_own() {
    let job = Job::new(2);
    let alone = job.command("--input e.csv").output().unwrap();
    finish((0..2).map(|index| job.start(index, "--input e.csv --output rows.jsonl")));
    let files = ["rows.0.jsonl", "rows.1.jsonl"].map(|name| std::fs::read(job.folder.path().join(name)).unwrap());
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
        let job = Job::new(2);
        job.write("other.csv", "ts,id,value\n1,k1,1\n");
        for output in finish([job.start(0, "--input e.csv -w 1"), job.start(1, arguments)]) {
            assert_fails(&output, words);
            assert!(output.stdout.is_empty());
        }
    }
}

#[test]
fn a_wrong_secret_is_refused() {
    let job = Job::new(2);
    let stranger = job.process(1, "--input e.csv").env("EPL_SECRET", "another").spawn().unwrap();
    let outputs = finish([job.start(0, "--input e.csv --peer-timeout 3sec"), stranger]);
    outputs.iter().for_each(|output| assert_fails(output, "different EPL_SECRET"));
    let unset = job.process(0, "--input e.csv").env_remove("EPL_SECRET").output().unwrap();
    assert_eq!(unset.status.code(), Some(2));
}

#[test]
fn callers_that_are_not_peers_do_not_stop_a_run() {
    let job = Job::new(2);
    let first = job.start(0, "--input e.csv");
    let call = || std::iter::repeat_with(|| TcpStream::connect(("127.0.0.1", job.ports[0]))).find_map(Result::ok);
    let (_silent, mut talker) = (call().unwrap(), call().unwrap());
    talker.write_all(&[b'x'; 100]).unwrap();
    assert!(finish([first, job.start(1, "--input e.csv")]).iter().all(|output| output.status.success()));
}

#[test]
fn a_missing_peer_is_named() {
    let jobs = [Job::new(2), Job::new(2)];
    let outputs = finish((0..2).map(|index| jobs[index].start(index, "--input e.csv --peer-timeout 1sec")));
    assert_fails(&outputs[0], "process 1 (127.0.0.1:");
    assert_fails(&outputs[1], "process 0 (127.0.0.1:");
}

#[cfg(unix)]
#[test]
fn a_peer_that_dies_or_freezes_stops_the_run() {
    for (signal, words) in [("-KILL", "process 1 has failed"), ("-STOP", "process 1 has failed: it has stopped")] {
        let job = Job::new(2);
        let [survivor, mut victim] = [0, 1].map(|index| job.start(index, "--input e.csv --peer-timeout 3sec"));
        // Its first row shows that the run has begun. The others fill the pipe, so it cannot end.
        BufReader::new(victim.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let kill = format!("kill {signal} {}", victim.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        let outputs = finish([survivor]);
        victim.kill().and_then(|()| victim.wait()).unwrap();
        assert_fails(&outputs[0], words);
    }
}
