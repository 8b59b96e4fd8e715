//! The programs that have been deployed, and the file that keeps them.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use epl_connectors::{Unnamed, write_whole};
use serde::{Deserialize, Serialize};
use timely_epl::Source;

const FILE: &str = "programs.json";
const FORMAT: u32 = 1;
const LONGEST_NAME: usize = 128;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Program {
    pub name: String,
    pub text: String,
}

/// They are the files of one program, in the order in which they first came.
///
/// **This is a stored format**: a change needs a new [`FORMAT`], and a way to read the old one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Programs {
    format: u32,
    programs: Vec<Program>,
    /// What the last change started afresh. After a crash, the last checkpoint may be from before that change.
    pub reset: Vec<String>,
    /// A program that reads another stream must not take away the events of those before it.
    pub unnamed: Unnamed,
}

/// A name goes into paths and messages, and may become that of a query.
pub(super) fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)) && !name.starts_with('.');
    ensure!(
        is_plain && (1..=LONGEST_NAME).contains(&name.chars().count()),
        "a program's name has up to {LONGEST_NAME} letters, digits, `_`, `-` and `.`, and does not start with `.`"
    );
    Ok(())
}

impl Programs {
    pub fn load(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = folder.join(FILE);
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Self { format: FORMAT, programs: Vec::new(), reset: Vec::new(), unnamed: Unnamed::OnlyInput })
            }
            bytes => {
                let bytes = bytes?;
                let Versioned { format } = serde_json::from_slice(&bytes)?;
                ensure!(format == FORMAT, "it has format {format}, which needs a later release");
                Ok(serde_json::from_slice(&bytes)?)
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Once it returns, they are on disk.
    pub fn store(&self, folder: &Path) -> Result<()> {
        let (path, text) = (folder.join(FILE), serde_json::to_string_pretty(self)? + "\n");
        write_whole(&path, &path.with_extension("draft"), text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn all(&self) -> &[Program] {
        &self.programs
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.programs.iter().position(|program| program.name == name)
    }

    /// Gives the program `name` that text, or drops it.
    pub fn set(&mut self, name: &str, text: Option<String>) {
        match (self.position(name), text) {
            (Some(at), Some(text)) => self.programs[at].text = text,
            (Some(at), None) => _ = self.programs.remove(at),
            (None, text) => self.programs.extend(text.map(|text| Program { name: name.into(), text })),
        }
    }

    pub fn text(&self, name: &str) -> Option<&String> {
        self.position(name).map(|at| &self.programs[at].text)
    }

    pub fn sources(&self) -> Vec<Source> {
        self.programs.iter().map(|program| Source::new(&program.name, &program.text)).collect()
    }
}
