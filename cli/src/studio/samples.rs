//! The files of events that the program is tried on: those of the command line, and those opened in the page.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use epl_connectors::SourceSpec;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::runner::lock;

/// The size of the largest sample file.
pub(super) const LARGEST: &str = "128MiB";

#[derive(Clone, Serialize)]
pub(super) struct Sample {
    pub name: String,
    #[serde(skip)]
    pub path: PathBuf,
    /// It changes when the file does.
    pub version: String,
    #[serde(flatten)]
    pub choice: Choice,
}

impl Sample {
    fn new(name: String, path: PathBuf, stream: Option<String>) -> Self {
        Self { name, path, version: String::new(), choice: Choice { is_used: true, stream } }
    }
}

/// What the user has said about a sample.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Choice {
    pub is_used: bool,
    /// As in `--input STREAM=FILE`.
    pub stream: Option<String>,
}

pub(super) struct Samples {
    /// It holds the copies of opened files, and the files of trials.
    pub folder: TempDir,
    list: Mutex<Vec<Sample>>,
}

impl Samples {
    pub fn new(inputs: &[SourceSpec]) -> Result<Self> {
        let largest: ByteSize = LARGEST.parse().expect("it is a size");
        let given = |input: &SourceSpec| {
            let (name, path) = (input.name(), input.path.clone());
            let metadata = path.metadata().with_context(|| name.clone())?;
            ensure!(metadata.is_file(), "{name}: the studio reads a sample many times, so it must be a file");
            ensure!(metadata.len() <= largest.as_u64(), "{name}: a sample is at most {LARGEST}, so give a part of it");
            Ok(Sample::new(name, path, input.stream.clone()))
        };
        let list = Mutex::new(inputs.iter().map(given).collect::<Result<_>>()?);
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        Ok(Self { folder: tempfile::Builder::new().prefix("epl-studio-").permissions(private).tempdir()?, list })
    }

    pub fn list(&self) -> Vec<Sample> {
        let as_now = |sample: &Sample| {
            let stamp = sample.path.metadata().ok().map(|metadata| (metadata.len(), metadata.modified().ok()));
            Sample { version: format!("{stamp:?}"), ..sample.clone() }
        };
        lock(&self.list).iter().map(as_now).collect()
    }

    /// Keeps a copy of a file under its own bare name, which tells of its format and its stream. It takes the place of
    /// an earlier copy.
    pub fn add(&self, name: &str, bytes: &[u8]) -> Result<()> {
        ensure!(!bytes.is_empty(), "{name} is empty");
        let folder = self.folder.path().join("opened");
        let (path, mut list) = (folder.join(name), lock(&self.list));
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&path, bytes))
            .with_context(|| format!("cannot keep {name}"))?;
        match list.iter_mut().find(|sample| sample.path == path) {
            Some(sample) => sample.choice.is_used = true,
            None => list.push(Sample::new(name.into(), path, None)),
        }
        Ok(())
    }

    /// One choice for each sample, in order.
    pub fn choose(&self, choices: Vec<Choice>) {
        lock(&self.list).iter_mut().zip(choices).for_each(|(sample, choice)| sample.choice = choice);
    }

    /// Removes the copies now, since a request that is still under way would keep them from being dropped.
    pub fn discard(&self) {
        _ = fs::remove_dir_all(&self.folder);
    }
}
