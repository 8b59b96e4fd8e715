//! One writer for several owners.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use crate::runner::lock;

/// Its clones all write to the same `W`.
pub(crate) struct SharedWriter<W>(Arc<Mutex<W>>);

impl<W> SharedWriter<W> {
    pub fn new(writer: W) -> Self {
        Self(Arc::new(Mutex::new(writer)))
    }
}

impl SharedWriter<Vec<u8>> {
    /// What has been written.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&lock(&self.0)).into()
    }
}

impl<W> Clone for SharedWriter<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: Write> Write for SharedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.0).flush()
    }
}
