//! The programs that are timed, one to a module. Each runs a [`Case`] in a process of its own.

pub mod baseline;
pub mod epl;
pub mod flink;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::case::Case;

/// What a peer prints, as JSON, after timing one thread over events that are already parsed.
#[derive(Serialize, Deserialize)]
pub struct Throughput {
    pub rows: u64,
    pub events_per_second: f64,
}

impl Throughput {
    pub fn printed_by(command: &mut Command) -> Result<Self> {
        let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
        ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

/// Times the baseline in a child. Linux counts this process's peak memory in that of every child that it starts
/// later, so the events must never be loaded here.
pub fn run_baseline(case: &Case) -> Result<Throughput> {
    let mut command = Command::new(std::env::current_exe()?);
    Throughput::printed_by(command.arg(case.workload.name).arg("--baseline-over").arg(&case.data))
}
