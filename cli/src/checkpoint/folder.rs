//! The folder of checkpoints: a lock, and the last two, each in one file that is whole or not there.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use epl_connectors::write_whole;
use timely_epl::SealError;

use super::{Checkpoint, SEAL};
use crate::Console;

const PREFIX: &str = "checkpoint-";
/// Where a checkpoint is written before it gets its name.
const DRAFT: &str = "draft";

pub(crate) struct Folder {
    path: PathBuf,
    _lock: File,
    /// The numbers of the checkpoints that are there, in order.
    numbers: Vec<u64>,
    /// That of the last one that is known to be sound.
    sound: Option<u64>,
}

fn cannot_use(folder: &Path) -> String {
    format!("cannot keep checkpoints in {}", folder.display())
}

/// Makes the folder if need be, for its owner alone, since it holds events. The system lets go of the lock
/// when the process ends, however that comes about.
pub(crate) fn lock_folder(path: &Path) -> Result<File> {
    let lock = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .and_then(|()| File::create(path.join("lock")))
        .with_context(|| cannot_use(path))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another run is using the checkpoints in {}", path.display()),
        locked => locked.map(|()| lock).map_err(io::Error::from).with_context(|| cannot_use(path)),
    }
}

impl Folder {
    /// Locks the folder, which is made if need be, and reads the last checkpoint that is not damaged.
    pub fn open(path: &Path, console: &Console) -> Result<(Self, Option<Checkpoint>)> {
        let (lock, cannot_use) = (lock_folder(path)?, || cannot_use(path));
        let entries = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>).with_context(cannot_use)?;
        let number = |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
        let mut folder =
            Self { path: path.into(), _lock: lock, numbers: entries.iter().filter_map(number).collect(), sound: None };
        folder.numbers.retain(|&number| entries.iter().any(|entry| entry.path() == file(path, number)));
        folder.numbers.sort_unstable();
        for &number in folder.numbers.iter().rev() {
            let name = file(path, number).display().to_string();
            match SEAL.open(&fs::read(file(path, number)).with_context(|| format!("cannot read {name}"))?) {
                Err(damage @ SealError::Damaged) => {
                    console.say(format_args!("warning: {name}: {damage}, so it is not used"))
                }
                checkpoint => {
                    folder.sound = Some(number);
                    return Ok((folder, Some(checkpoint.context(name)?)));
                }
            }
        }
        if !folder.numbers.is_empty() {
            bail!("every checkpoint in {} is damaged; remove the folder to start from the beginning", path.display());
        }
        Ok((folder, None))
    }

    /// Once it returns, the checkpoint is on disk, and only the one before it is left beside it.
    pub fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let (number, draft) = (self.numbers.last().map_or(1, |last| last + 1), self.path.join(DRAFT));
        let written = write_whole(&file(&self.path, number), &draft, &SEAL.close(checkpoint));
        written.with_context(|| format!("cannot write a checkpoint in {}", self.path.display()))?;
        let before = self.sound.replace(number);
        // One that cannot be removed does no harm.
        self.numbers.retain(|&old| Some(old) == before || fs::remove_file(file(&self.path, old)).is_err());
        self.numbers.push(number);
        Ok(())
    }
}

fn file(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{PREFIX}{number:010}"))
}
