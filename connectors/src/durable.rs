//! Small files that must outlast a crash.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Gives `path` these bytes, by way of `draft` beside it, so that after a crash it has all of them or what it had.
/// Only its owner may read it.
pub fn write_whole(path: &Path, draft: &Path, bytes: &[u8]) -> io::Result<()> {
    let write = || {
        let mut stored = File::options().write(true).create(true).truncate(true).mode(0o600).open(draft)?;
        stored.write_all(bytes)?;
        stored.sync_all()?;
        fs::rename(draft, path)?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    // A draft that has filled the disk should not keep it full.
    write().inspect_err(|_| _ = fs::remove_file(draft))
}
