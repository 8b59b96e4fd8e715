//! A workload at one size and seed, as files that any peer can read.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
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
        if !data.exists() {
            // The file gets its name once it is whole, so an interrupted run leaves no short one to be reused.
            let file = NamedTempFile::new_in(folder)?;
            let mut writer = BufWriter::new(file.as_file());
            workload.data.write(events, seed, &mut writer)?;
            writer.flush()?;
            drop(writer);
            file.persist(&data)?;
        }
        Ok(Self { workload, program, data })
    }
}
