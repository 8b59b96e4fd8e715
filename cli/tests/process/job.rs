//! A folder in which to run `epl`, and for the tests of checkpoints a program with every kernel and its events.

use std::fmt::Write as _;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoints");
/// Every run of the job has these.
pub const ARGUMENTS: &str = "job.epl --input e.csv --input limits.csv --output rows.jsonl --output total=total.csv \
                             --rejects rejects.jsonl";
const OUTPUTS: [&str; 3] = ["rows.jsonl", "total.csv", "rejects.jsonl"];

pub struct Job(TempDir);

/// Events of which some tie, are out of order, are repeated or cannot be read.
pub fn events(count: usize, seed: u64) -> String {
    let (mut text, mut random) = (String::from("ts,id,kind,value\n"), fastrand::Rng::with_seed(seed));
    for at in 0..count {
        let ts = 1_700_000_000_000 + at / 2 * 3 + if random.u8(..20) == 0 { random.usize(..40) } else { 0 };
        let value = if random.u16(..400) == 0 { "?".into() } else { random.u8(..100).to_string() };
        writeln!(text, "{ts},k{},{},{value}", random.u8(..12), random.choice(['A', 'B', 'C']).unwrap()).unwrap();
    }
    text
}

pub fn said(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

#[track_caller]
pub fn assert_exits(output: &Output, status: i32, words: &str) {
    assert!(
        output.status.code() == Some(status) && said(output).contains(words),
        "{}: {}",
        output.status,
        said(output)
    );
}

/// The number of events after which a run says that it has resumed.
pub fn resumed_after(output: &Output) -> Option<u64> {
    said(output).split_once("resuming from the checkpoint, after ")?.1.split(' ').next()?.parse().ok()
}

pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < Duration::from_secs(300), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

impl Job {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn new(events: &str) -> Self {
        let job = Self::empty();
        job.write("job.epl", include_str!("../checkpoints/1/job.epl"));
        job.write("limits.csv", include_str!("../checkpoints/1/limits.csv"));
        job.write("e.csv", events);
        job
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    pub fn copy_from(&self, folder: &Path, to: &str) {
        fs::create_dir_all(self.path(to)).unwrap();
        for entry in folder.read_dir().unwrap().map(Result::unwrap) {
            let name = format!("{to}/{}", entry.file_name().display());
            if entry.path().is_dir() {
                self.copy_from(&entry.path(), &name)
            } else {
                self.write(&name, fs::read(entry.path()).unwrap())
            }
        }
    }

    pub fn outputs(&self) -> [String; 3] {
        OUTPUTS.map(|name| self.read(name))
    }

    #[track_caller]
    pub fn assert_outputs(&self, expected: &[String; 3]) {
        for ((name, found), expected) in OUTPUTS.iter().zip(self.outputs()).zip(expected) {
            assert_eq!(found.lines().zip(expected.lines()).find(|(found, expected)| found != expected), None, "{name}");
            assert!(found == *expected, "{name} has {} bytes, not {}", found.len(), expected.len());
        }
    }

    /// The checkpoints in `saved`, oldest first.
    pub fn checkpoints(&self) -> Vec<PathBuf> {
        let entries = self.path("saved").read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<_> =
            entries.map(|entry| entry.path()).filter(|path| path.to_string_lossy().contains("/checkpoint-")).collect();
        paths.sort();
        paths
    }

    /// `epl run`, after the shell commands in `setting`.
    pub fn command_under(&self, setting: &str, arguments: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{setting}\nexec \"$0\" run \"$@\""), env!("CARGO_BIN_EXE_epl")]);
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).env("EPL_SECRET", "a secret");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.command_under("", arguments).spawn().unwrap()
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.start(arguments).wait_with_output().unwrap()
    }

    /// Writes the file `hosts` for a cluster, with loopback ports that the system picks.
    pub fn write_hosts(&self, processes: usize) -> Vec<SocketAddr> {
        let listeners: Vec<_> = (0..processes).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let hosts: Vec<_> = listeners.into_iter().map(|listener| listener.local_addr().unwrap()).collect();
        self.write("hosts", hosts.iter().map(|host| format!("{host}\n")).collect::<String>());
        hosts
    }

    /// Starts each process of a cluster.
    pub fn start_all(&self, processes: usize, arguments: &str) -> Vec<Child> {
        self.write_hosts(processes);
        (0..processes).map(|at| self.start(&format!("{arguments} -n {processes} -p {at} --hostfile hosts"))).collect()
    }
}
