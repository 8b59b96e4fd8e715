//! Opens a source, and reads enough of it to know its format.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::chunker::{Chunk, ChunkPlace, Chunker};
use crate::format::{Expected, Format};
use crate::meter::Metered;
use crate::spool::{self, Spool};
use crate::text::{self, Bytes, Changes};
use crate::{Address, Error, ReadOptions};

pub(crate) const CHANGED: &str = "it changed while it was being read";

/// One input of a run.
#[derive(Clone, Debug)]
pub struct SourceSpec {
    /// The stream that all its rows belong to, if that is given.
    pub stream: Option<String>,
    /// The file, `-` for standard input, an [`Address`], or the name of a source that has been added to the taps.
    pub path: PathBuf,
}

impl SourceSpec {
    /// Whether this is standard input.
    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// Its text, if it is an address. That may hold a password.
    pub fn address(&self) -> Option<&str> {
        self.path.to_str().filter(|text| Address::scheme_of(text).is_some())
    }

    /// The name that messages use.
    pub fn name(&self) -> String {
        if self.is_stdin() { "<stdin>".into() } else { Address::name_of(&self.path.to_string_lossy()) }
    }

    /// The name of the file and its extension, leaving out that of its compression.
    pub(crate) fn stem_and_extension(&self) -> (String, String) {
        let path = if self.address().is_some() { self.name().into() } else { self.path.clone() };
        let path = if self.is_packed() { path.with_extension("") } else { path };
        (path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), extension(&path))
    }

    pub(crate) fn is_packed(&self) -> bool {
        ["gz", "zst", "zstd"].contains(&extension(&self.path).as_str())
    }

    fn openable_path(&self) -> &Path {
        if self.is_stdin() { Path::new("/dev/stdin") } else { &self.path }
    }

    /// Its size, if it is a regular file, as in `epl run < file`. The kernel's say that they are empty, and are not.
    pub(crate) fn size(&self) -> Option<u64> {
        let path = self.openable_path();
        let is_kernels = || path.canonicalize().is_ok_and(|path| path.starts_with("/proc") || path.starts_with("/sys"));
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some(metadata.len()).filter(|&size| size > 0 || !is_kernels())
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What is known of an open source before any row has been read.
pub(crate) struct SourceInfo {
    /// Its position among the run's sources.
    pub number: usize,
    pub spec: SourceSpec,
    pub name: String,
    pub format: Format,
    /// What the user should know about how the format was told.
    pub note: Option<String>,
    pub changes: Arc<Changes>,
    /// Where it can be opened again, if it is a regular file.
    pub regular_path: Option<PathBuf>,
    pub spool: Arc<Spool>,
    /// Whether a row that has no time gets that of its arrival.
    pub stamps_rows: bool,
}

impl SourceInfo {
    /// That of a live source of JSON Lines.
    pub fn live(number: usize, spec: &SourceSpec) -> Self {
        let (note, changes, regular_path, spool) = Default::default();
        let (spec, name, format) = (spec.clone(), spec.name(), Format::JsonLines);
        Self { number, spec, name, format, note, changes, regular_path, spool, stamps_rows: true }
    }

    /// The source, and a chunker that stands at its first row.
    pub fn open(
        (number, spec): (usize, &SourceSpec),
        expected: &Expected,
        options: &ReadOptions,
        spool: Arc<Spool>,
    ) -> Result<(Self, Chunker), Error> {
        let (name, path, is_regular) = (spec.name(), spec.openable_path(), spec.size().is_some());
        let fail = |cause: io::Error| Error::new(&name, cause);
        let raw: Bytes = if spec.is_stdin() && !is_regular {
            Box::new(io::stdin())
        } else if is_regular {
            Box::new(Metered(File::open(path).map_err(fail)?, options.meter.clone()))
        } else {
            Box::new(File::open(path).map_err(fail)?)
        };
        let changes = Arc::<Changes>::default();
        let text = text::to_utf8(raw, options.encoding, is_regular, &changes).map_err(fail)?;
        let (mut chunker, extension) =
            (Chunker::new(text, changes.clone(), is_regular, options), spec.stem_and_extension().1);
        let (format, note) = Format::detect(&mut chunker, &extension, options, expected).map_err(fail)?;
        chunker.frame_as(&format, options.batch_rows);
        let regular_path = is_regular.then(|| path.to_owned());
        Ok((
            Self { format, note, changes, regular_path, spool, stamps_rows: false, ..Self::live(number, spec) },
            chunker,
        ))
    }

    /// Makes sure that a chunk that has just come from the chunker can be read again.
    pub fn keep(&self, mut chunk: Chunk) -> io::Result<Chunk> {
        if chunk.place.is_spooled {
            chunk.place.offset = self.spool.append(&chunk.bytes)?;
        }
        Ok(chunk)
    }

    /// The file is opened for each chunk, so that a run can have more files than the system lets it keep open.
    pub fn read(&self, place: ChunkPlace) -> io::Result<Chunk> {
        let length = place.length + place.sorted_rows * size_of::<u64>();
        let mut bytes = match self.regular_path.as_ref().filter(|_| !place.is_spooled) {
            Some(path) => spool::read_at(&mut File::open(path)?, place.offset, length)?,
            None => self.spool.read(place.offset, length)?,
        };
        if bytes.len() != length {
            return Err(io::Error::other(CHANGED));
        }
        let lines = bytes[place.length..].as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        bytes.truncate(place.length);
        Ok(Chunk { bytes, place, lines })
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        Error::new(&self.name, cause)
    }
}
