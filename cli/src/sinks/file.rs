//! An output file that a later run can go on with, so that each row is in it exactly once.
//!
//! Rows are written as they come, and a checkpoint notes how long the file was. A run that resumes makes the rows
//! after that again. It compares them with what the file has, and writes only from where they differ or the file ends.
//! Lines that must make way are moved to another file, since someone else may have written them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::Shape;
use crate::Console;

/// How many of its last bytes a file is known by.
const SIGNATURE: u64 = 4096;

/// What a checkpoint says of an output file. It is part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OutputMark {
    /// The path as it was given, and in full.
    names: [String; 2],
    pub(super) length: u64,
    /// The digest of the last bytes of that.
    signature: u128,
    /// It is `None` for the file of rejected rows.
    pub(super) shape: Option<Shape>,
}

/// An open output file, and how much of it a checkpoint is to cover.
#[derive(Clone)]
pub(crate) struct Extent {
    file: Arc<File>,
    pub(super) mark: OutputMark,
    console: Console,
}

fn signature(file: &File, length: u64) -> io::Result<u128> {
    let mut bytes = vec![0; length.min(SIGNATURE) as usize];
    file.read_exact_at(&mut bytes, length - length.min(SIGNATURE)).map(|()| xxh3_128(&bytes))
}

impl Extent {
    /// Opens `path` for a run with checkpoints. One that resumes has `marks`, and changes nothing in the file yet.
    pub(super) fn open(path: &Path, marks: Option<&[OutputMark]>, console: &Console) -> Result<Self> {
        let (name, full) = (path.display().to_string(), std::path::absolute(path)?);
        let names = [name.clone(), full.display().to_string()];
        let is_named = |mark: &&OutputMark| mark.names.iter().any(|known| names.contains(known));
        let named = marks.into_iter().flatten().find(is_named);
        let replaced = || {
            format!("{name} is not what the checkpoint has written: put it back, or give a new file for the later rows")
        };
        if named.is_some_and(|mark| mark.length > 0) && !path.exists() {
            bail!(replaced());
        }
        let open = || {
            let file = File::options().read(true).write(true).create(true).truncate(marks.is_none()).open(path)?;
            // Its name must outlast a loss of power too.
            File::open(full.parent().map_or(PathBuf::from("/"), Path::to_owned))?.sync_all()?;
            Ok::<_, io::Error>((file.metadata()?.len(), file))
        };
        let (length, file) = open().with_context(|| format!("cannot write {name}"))?;
        let fits = |mark: &&OutputMark| signature(&file, mark.length).is_ok_and(|found| found == mark.signature);
        let moved =
            || marks.into_iter().flatten().filter(|mark| mark.length > 0).filter(fits).max_by_key(|mark| mark.length);
        let mark = match named.or_else(moved) {
            Some(mark) if fits(&mark) => OutputMark { names, ..mark.clone() },
            Some(_) => bail!(replaced()),
            None if length > 0 => bail!("{name} is not empty, and is not a file that the checkpoint has written"),
            None => OutputMark { names, length: 0, signature: 0, shape: None },
        };
        Ok(Self { file: Arc::new(file), mark, console: console.clone() })
    }

    /// What writes on from the end.
    pub(super) fn writer(&self) -> io::Result<impl Write + Send + use<>> {
        Ok(Continuation { from: self.clone(), position: self.mark.length, written: self.file.metadata()?.len() })
    }

    /// Takes away whatever the file has after the end.
    pub(super) fn end_file(&self) -> io::Result<()> {
        if self.file.metadata()?.len() > self.mark.length { self.cut_at(self.mark.length) } else { Ok(()) }
    }

    /// Shortens the file to `length`, which is not before the end. The lines that this touches are kept beside it.
    fn cut_at(&self, length: u64) -> io::Result<()> {
        let (mut rest, mut position, mut line) = (BufReader::new(&*self.file), self.mark.length, Vec::new());
        rest.seek(SeekFrom::Start(position))?;
        while position <= length && !rest.fill_buf()?.is_empty() {
            line.clear();
            position += rest.read_until(b'\n', &mut line)? as u64;
        }
        let name = &self.mark.names[0];
        let mut kept = File::options().append(true).create(true).open(format!("{name}.cut"))?;
        kept.write_all(&line).and_then(|()| io::copy(&mut rest, &mut kept)).and_then(|_| kept.sync_data())?;
        self.console.say(format_args!("warning: {name} ended with lines that this run does not make; see {name}.cut"));
        self.file.set_len(length)
    }

    /// Waits until it is on disk.
    pub fn commit(self) -> Result<OutputMark> {
        let signature = self.file.sync_data().and_then(|()| signature(&self.file, self.mark.length));
        Ok(OutputMark {
            signature: signature.with_context(|| format!("cannot write {}", self.mark.names[0]))?,
            ..self.mark
        })
    }
}

struct Continuation {
    /// The file, and where this run began in it.
    from: Extent,
    position: u64,
    /// What an earlier run has written ends here.
    written: u64,
}

impl Write for Continuation {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut count = 0;
        if self.position < self.written {
            let mut there = vec![0; (self.written - self.position).min(bytes.len() as u64) as usize];
            self.from.file.read_exact_at(&mut there, self.position)?;
            count = there.iter().zip(bytes).take_while(|(there, new)| there == new).count();
            if count < there.len() {
                self.written = self.position + count as u64;
                self.from.cut_at(self.written)?;
            }
        }
        if count == 0 {
            count = self.from.file.write_at(bytes, self.position)?;
        }
        self.position += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
