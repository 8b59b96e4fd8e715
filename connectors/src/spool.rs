//! A temporary file for the chunks that cannot be read from their source again: unpacked, decoded or sorted ones.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

/// One serves all the sources of a run. It is made when it is first needed, has no name, and goes with the process.
#[derive(Default)]
pub(crate) struct Spool(Mutex<Option<File>>);

impl Spool {
    fn with_file<T>(&self, act: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let opened = file.take().map_or_else(tempfile::tempfile, Ok);
        opened.and_then(|opened| act(file.insert(opened))).map_err(|error| {
            let folder = std::env::temp_dir();
            io::Error::other(format!(
                "cannot keep a copy in {}: {error}; TMPDIR names another folder",
                folder.display()
            ))
        })
    }

    /// Stores `bytes`, and gives their offset.
    pub fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        self.with_file(|file| file.seek(SeekFrom::End(0)).and_then(|offset| file.write_all(bytes).map(|()| offset)))
    }

    pub fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.with_file(|file| read_at(file, offset, length))
    }
}

/// Reads `length` bytes, or as many as there are.
pub(crate) fn read_at(file: &mut File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    file.seek(SeekFrom::Start(offset))?;
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
