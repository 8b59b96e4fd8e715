//! The file that is being edited.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use timely_epl::{Limit, Limits};

use crate::runner::lock;

pub(super) struct ProgramFile {
    /// Absolute, and past any links, so that a save leaves those as they are.
    pub path: PathBuf,
    limits: Limits,
    saving: Mutex<()>,
}

/// `text` as a browser's text field has it.
fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

impl ProgramFile {
    pub fn open(given: &Path, limits: &Limits) -> Result<Self> {
        let path = given.canonicalize().or_else(|_| std::path::absolute(given))?;
        let file = Self { path, limits: *limits, saving: Mutex::default() };
        ensure!(file.folder().is_dir(), "{}: there is no such folder", file.folder().display());
        file.read().map(|_| file)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// It is empty if it does not exist.
    fn read_as_written(&self) -> Result<String> {
        let (most, name) = (self.limits.get(Limit::ProgramSize), self.path.display());
        let text = match epl_connectors::read_text(&self.path, most) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.with_context(|| name.to_string())?,
        };
        let (size, advice) = (self.limits.show(Limit::ProgramSize), Limit::ProgramSize.advice());
        ensure!(text.len() <= most, "{name} is larger than {size}; {advice}");
        Ok(text)
    }

    pub fn read(&self) -> Result<String> {
        Ok(with_line_feeds(&self.read_as_written()?))
    }

    /// Writes `text` with the file's own line endings. Gives false, and writes nothing, if the file no longer holds
    /// `expected`.
    pub fn save(&self, text: &str, expected: Option<&str>) -> Result<bool> {
        let (_alone, old) = (lock(&self.saving), self.read_as_written()?);
        if expected.is_some_and(|expected| ![expected, text].contains(&&*with_line_feeds(&old))) {
            return Ok(false);
        }
        let text = if old.contains("\r\n") { text.replace('\n', "\r\n") } else { text.into() };
        let write = || {
            let permissions =
                std::fs::File::options().append(true).create(true).open(&self.path)?.metadata()?.permissions();
            let mut draft = tempfile::NamedTempFile::new_in(self.folder())?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().set_permissions(permissions)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.path).map_err(|error| error.error)
        };
        write().map(|_| true).with_context(|| format!("cannot save {}", self.path.display()))
    }
}
