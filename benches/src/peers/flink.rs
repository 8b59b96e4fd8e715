//! Apache Flink, with the jobs in `benches/flink/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Throughput;
use crate::case::Case;

pub struct Flink {
    class_path: String,
}

impl Flink {
    /// Compiles the jobs into `classes`, against the jars in the folder `jars`.
    pub fn build(jars: &Path, classes: &Path) -> Result<Self> {
        let mut dist = files(jars, "jar")?.into_iter().filter(|jar| is_named(jar, "flink-dist"));
        let dist = dist.next().with_context(|| format!("{} has no flink-dist jar", jars.display()))?;
        let sources = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("flink"), "java")?;
        let mut javac = Command::new("javac");
        javac.arg("--class-path").arg(&dist).arg("-d").arg(classes).args(sources);
        ensure!(javac.status().context("cannot run javac")?.success(), "cannot compile the Flink jobs");
        Ok(Self { class_path: format!("{}:{}", classes.display(), dist.display()) })
    }

    pub fn bench(&self, case: &Case) -> Result<Throughput> {
        let mut java = Command::new("java");
        // This collector has the cheapest write barrier, and a heap that starts large is not resized while it is timed.
        java.args(["-XX:+UseParallelGC", "-XX:InitialRAMPercentage=15", "--class-path", &self.class_path]);
        Throughput::printed_by(java.args(["Peer", case.workload.name]).arg(&case.data))
    }
}

fn is_named(path: &Path, start: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
}

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| path.extension().is_some_and(|own| own == extension)).collect())
}
