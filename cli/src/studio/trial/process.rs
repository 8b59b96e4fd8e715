//! The studio's side of a trial: it starts the process, and reads its messages.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::Duration;
use std::{env, fs, iter, mem, thread};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use tempfile::TempDir;

use super::{Allowance, Brief, Input, Message, Order, line};
use crate::studio::samples::{Sample, Samples};

/// Others wait for one of these to end.
const AT_ONCE: usize = 3;
/// How soon a trial notices that the page no longer listens.
const HEARTBEAT: Duration = Duration::from_millis(50);

pub(in crate::studio) struct Trials {
    binary: PathBuf,
    allowance: Allowance,
    /// Holds an item for each trial that is under way.
    seats: (Sender<()>, Receiver<()>),
}

struct Seat(Receiver<()>);

impl Drop for Seat {
    fn drop(&mut self) {
        _ = self.0.try_recv();
    }
}

/// The lines of a trial's messages, with a blank one now and then. Dropping it ends the trial.
pub(in crate::studio) struct Underway {
    child: Child,
    lines: Receiver<Vec<u8>>,
    allowance: Allowance,
    has_ended: bool,
    /// The process ends when its input is closed, even if the studio is killed.
    _held: (ChildStdin, TempDir, Seat),
}

impl Trials {
    pub fn new(allowance: Allowance) -> Result<Self> {
        Ok(Self { binary: env::current_exe()?, allowance, seats: bounded(AT_ONCE) })
    }

    pub fn start(&self, order: Order, samples: &Samples) -> Result<Underway> {
        self.seats.0.send(())?;
        let (seat, folder) = (Seat(self.seats.1.clone()), TempDir::new_in(&samples.folder)?);
        let brief = line(&brief(order, samples, folder.path())?);
        let mut command = Command::new(&self.binary);
        command.args(["studio", "--trial"]).args(env::args_os().skip(2)).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot start {}", self.binary.display()))?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
        // If it cannot be told, it has ended, and its status says why.
        _ = input.write_all(&brief);

        let ((sender, lines), mut output) = (bounded(4), BufReader::with_capacity(1 << 16, output));
        let next_whole_line = move || {
            let mut line = Vec::new();
            output.read_until(b'\n', &mut line).ok().and(line.ends_with(b"\n").then_some(line))
        };
        thread::spawn(move || iter::from_fn(next_whole_line).try_for_each(|line| sender.send(line)));
        Ok(Underway { child, lines, allowance: self.allowance, has_ended: false, _held: (input, folder, seat) })
    }
}

fn brief(mut order: Order, samples: &Samples, folder: &Path) -> Result<Brief> {
    let (program, mut inputs) = (folder.join("program"), Vec::new());
    fs::write(&program, &order.program)?;
    for sample in samples.list().into_iter().filter(|sample| sample.choice.is_used) {
        let Sample { name, path, version, choice } = sample;
        inputs.push(Input { name, stream: choice.stream, path, version });
    }
    let typed = mem::take(&mut order.typed);
    if !typed.trim().is_empty() {
        let (path, version) = (folder.join("events"), blake3::hash(typed.as_bytes()).to_string());
        fs::write(&path, typed)?;
        inputs.push(Input { name: "typed events".into(), stream: None, path, version });
    }
    Ok(Brief { order, program, inputs })
}

impl Iterator for Underway {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        match self.lines.recv_timeout(HEARTBEAT) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Timeout) => Some(b"\n".into()),
            Err(RecvTimeoutError::Disconnected) if mem::replace(&mut self.has_ended, true) => None,
            Err(RecvTimeoutError::Disconnected) => {
                let status = self.child.wait().ok().filter(|status| !status.success())?;
                Some(line(&match status.code().and_then(|code| self.allowance.passed(code)) {
                    Some(limit) => Message::Stopped(limit),
                    None => Message::Failed(format!("the run ended with {status}; the studio's terminal may say why")),
                }))
            }
        }
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
