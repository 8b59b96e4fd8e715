//! The `epl` command.

use std::env;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use wait4::Wait4;

use super::Throughput;
use crate::case::Case;

pub struct Epl(pub PathBuf);

#[derive(Clone, Copy)]
pub enum Cores {
    All,
    /// One worker, with the threads that read for it, on one core.
    One,
}

/// The cost of `epl run`, from start to exit.
pub struct Process {
    pub seconds: f64,
    pub peak_bytes: u64,
}

impl Epl {
    /// Builds the release binary, unless it is up to date.
    pub fn build() -> Result<Self> {
        #[derive(Deserialize)]
        struct Message {
            executable: Option<PathBuf>,
        }
        let output = Command::new(env!("CARGO"))
            .args(["build", "--release", "--package", "epl-cli", "--message-format", "json-render-diagnostics"])
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "cannot build epl");
        let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Message>();
        messages.find_map(|message| message.ok()?.executable).map(Self).context("cargo built no executable")
    }

    /// The first line of the compiler's errors, if the program has any.
    pub fn compile_error(&self, case: &Case) -> Result<Option<String>> {
        let output = Command::new(&self.0).arg("check").arg(&case.program).output();
        let output = output.with_context(|| format!("cannot run {}", self.0.display()))?;
        let first_line = || String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default().to_owned();
        Ok((!output.status.success()).then(first_line))
    }

    pub fn bench(&self, case: &Case) -> Result<Throughput> {
        Throughput::printed_by(job(Command::new(&self.0).arg("bench"), case).args(["--workers", "1"]))
    }

    /// One run, from CSV to JSON Lines that are thrown away.
    pub fn run(&self, case: &Case, cores: Cores) -> Result<Process> {
        let mut command;
        match cores {
            Cores::All => {
                command = Command::new(&self.0);
                command.arg("run");
            }
            Cores::One => {
                command = Command::new("taskset");
                command.args(["--cpu-list", "0"]).arg(&self.0).args(["run", "--workers", "1"]);
            }
        }
        job(&mut command, case).stdout(Stdio::null()).stderr(Stdio::piped());

        let (began, mut messages) = (Instant::now(), String::new());
        let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        child.stderr.take().expect("it is piped").read_to_string(&mut messages)?;
        let ended = child.wait4()?;
        ensure!(ended.status.success(), "{command:?} failed: {messages}");
        Ok(Process { seconds: began.elapsed().as_secs_f64(), peak_bytes: ended.rusage.maxrss })
    }
}

/// Adds the arguments that say what to run.
fn job<'a>(command: &'a mut Command, case: &Case) -> &'a mut Command {
    let only = case.workload.only.iter().flat_map(|query| ["--only", query]);
    command.arg(&case.program).arg("--input").arg(&case.data).args(only)
}
