//! A workload at one size and seed, as files that any peer can read.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::workloads::Workload;

pub struct Case {
    pub workload: &'static Workload,
    pub program: PathBuf,
    pub data: PathBuf,
}

impl Case {
    /// Writes the program into `folder`, and the data unless an earlier run has.
    pub fn prepare(workload: &'static Workload, events: u64, seed: u64, folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let program = folder.join(format!("{}.epl", workload.name));
        fs::write(&program, (workload.program)())?;
        let data = folder.join(format!("{}-{events}-{seed}.csv", workload.name));
        write_once(&data, |out| Ok(workload.data.write(events, seed, out)?))?;
        Ok(Self { workload, program, data })
    }
}

/// Writes the file at `path`, unless an earlier run has.
pub fn write_once(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if !path.exists() {
        // The file gets its name once it is whole, so an interrupted run leaves no short one to be reused.
        let file = NamedTempFile::new_in(path.parent().context("a data file is in a folder")?)?;
        let mut writer = BufWriter::new(file.as_file());
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        file.persist(path)?;
    }
    Ok(())
}
