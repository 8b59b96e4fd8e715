//! A run that goes on until the test ends it, and the other ends of its sockets.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

use crate::job::{Job, signal};

/// Gives each event that has an `n`.
pub const ECHO: &str = "CREATE QUERY q SELECT a.n FROM s a PATTERN a";
/// Gives each start that has no end within half a second.
pub const TIMEOUT: &str = "CREATE QUERY q SELECT a.n FROM s a, s b PATTERN a;!b \
                           WHERE a.kind = 'start' AND b.kind = 'end' AND a.n = b.n WITHIN 500";

pub struct Service<'a> {
    job: &'a Job,
    name: &'a str,
    pub child: Child,
}

/// The wall clock, in milliseconds.
pub fn now() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64
}

pub fn rest(millis: u64) {
    thread::sleep(Duration::from_millis(millis));
}

pub fn event(ts: u64, kind: &str, n: u64) -> String {
    format!("{{\"ts\":{ts},\"kind\":\"{kind}\",\"n\":{n}}}\n")
}

/// An event for each number, at that many seconds after a day in 2023.
pub fn numbered(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|n| event(1_700_000_000_000 + n * 1000, "tick", n)).collect()
}

/// The column `n` of the whole lines.
pub fn numbers(rows: &str) -> Vec<u64> {
    let lines = rows.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap()).collect()
}

/// An address on loopback that nothing listens on just now.
pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// A program that the tests can do without, unless `EPL_TEST_ALL` is set, as it is by `.ci/run`.
pub fn tool(name: &str) -> Option<Command> {
    let folders = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
    let found = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    assert!(found.is_some() || std::env::var_os("EPL_TEST_ALL").is_none(), "{name} is not installed");
    found.map(Command::new).or_else(|| {
        eprintln!("skipped: {name} is not installed");
        None
    })
}

impl Job {
    /// Writes `NAME.pem` and `NAME.key` for 127.0.0.1.
    pub fn make_certificate(&self, name: &str) -> Option<()> {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -out {name}.pem -keyout \
             {name}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        let made = tool("openssl")?.args(arguments.split(' ')).current_dir(self.path("")).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        Some(())
    }
}

pub fn send(mut socket: &TcpStream, text: &str) {
    socket.write_all(text.as_bytes()).unwrap();
}

/// Takes every connection to `listener`, and gathers the lines of all.
pub fn gather(listener: TcpListener) -> Arc<Mutex<String>> {
    let text = Arc::<Mutex<String>>::default();
    let gathered = text.clone();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            BufReader::new(socket)
                .lines()
                .map_while(Result::ok)
                .for_each(|line| *text.lock().unwrap() += &(line + "\n"));
        }
    });
    gathered
}

impl<'a> Service<'a> {
    /// Runs `program`, with its standard output in `NAME.out` and its messages in `NAME.said`.
    pub fn start(job: &'a Job, name: &'a str, program: &str, options: &str) -> Self {
        job.write(&format!("{name}.epl"), program);
        job.write(&format!("{name}.said"), "");
        let setting = format!("exec >>{name}.out 2>>{name}.said");
        Self { job, name, child: job.command_under(&setting, &format!("{name}.epl {options}")).spawn().unwrap() }
    }

    pub fn said(&self) -> String {
        self.job.read(&format!("{}.said", self.name))
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        let began = Instant::now();
        while !is_done() {
            assert!(began.elapsed() < Duration::from_secs(60), "waited in vain for {what}:\n{}", self.said());
            rest(5);
        }
    }

    #[track_caller]
    pub fn wait_to_say(&self, words: &str) {
        self.wait_for(words, || self.said().contains(words));
    }

    /// Where it listens.
    pub fn address(&self) -> String {
        self.wait_to_say("listening on ");
        self.said().split_once("listening on ").unwrap().1.lines().next().unwrap().into()
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(self.address()).unwrap()
    }

    /// Asserts the rows in `file`, once there are enough.
    #[track_caller]
    pub fn expect_in(&self, file: &str, expected: impl IntoIterator<Item = u64>) {
        let expected = Vec::from_iter(expected);
        self.wait_for("rows", || self.job.read(file).matches('\n').count() >= expected.len());
        let found = numbers(&self.job.read(file));
        let same = found.iter().zip(&expected).take_while(|pair| pair.0 == pair.1).count();
        let next = |all: &[u64]| Vec::from_iter(all.iter().copied().skip(same).take(20));
        assert_eq!(next(&found), next(&expected), "after {same} rows:\n{}", self.said());
    }

    #[track_caller]
    pub fn expect(&self, expected: impl IntoIterator<Item = u64>) {
        self.expect_in(&format!("{}.out", self.name), expected);
    }

    /// Waits for it to end, and asserts its status.
    #[track_caller]
    pub fn exits(&mut self, status: i32) {
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", self.said());
    }

    /// Stops a run that has checkpoints.
    #[track_caller]
    pub fn stop(&mut self, status: i32) {
        signal(&self.child, "TERM");
        self.exits(status);
    }
}

/// As a crash would.
impl Drop for Service<'_> {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
