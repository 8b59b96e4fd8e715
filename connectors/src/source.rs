//! Opens a source, and reads enough of it to know its format.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::chunker::Chunker;
use crate::format::Format;

/// One input of a run.
#[derive(Clone, Debug)]
pub struct SourceSpec {
    /// The stream that all its rows belong to, if that is given.
    pub stream: Option<String>,
    /// The file, or `-` for standard input.
    pub path: PathBuf,
}

impl SourceSpec {
    /// Whether this is standard input.
    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// The name that messages use.
    pub fn name(&self) -> String {
        if self.is_stdin() { "<stdin>".into() } else { self.path.display().to_string() }
    }
}

/// What is known of an open source before any row has been read.
pub(crate) struct Source {
    /// Its position among the run's sources.
    pub number: usize,
    pub spec: SourceSpec,
    pub name: String,
    pub format: Format,
    /// Where it can be opened again, if it is a regular file.
    pub regular_path: Option<PathBuf>,
}

impl Source {
    /// The source, and a chunker that stands at its first row.
    pub fn open(number: usize, spec: &SourceSpec, batch_rows: Option<usize>) -> Result<(Self, Chunker), Error> {
        let name = spec.name();
        let fail = |cause: io::Error| Error::new(&name, cause);
        let path = if spec.is_stdin() { Path::new("/dev/stdin") } else { &spec.path };
        // `epl run < file` is a regular file too. Files under /proc say that they are empty, and are not.
        let is_regular = path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
        let reader: Box<dyn Read + Send> = if spec.is_stdin() && !is_regular {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(fail)?)
        };
        let mut chunker = Chunker::new(reader);
        let format = Format::detect(&mut chunker, &spec.path).map_err(fail)?;
        chunker.frame_as(&format, batch_rows);
        let regular_path = is_regular.then(|| path.to_owned());
        Ok((Self { number, spec: spec.clone(), name, format, regular_path }, chunker))
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        Error::new(&self.name, cause)
    }
}
