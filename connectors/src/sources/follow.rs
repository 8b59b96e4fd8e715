//! A log that grows, and is now and then renamed, or copied and emptied.
//!
//! A file is known by its rows and not by its name. So after a rotation, even one while no run was there, the rest of
//! it is found under whatever numbered or dated name it has been given, compressed or not.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::tape::{LANE, Place, Player, Tape};
use crate::{Inbox, Lane, ReadOptions, Source};

/// How often the end of the file is looked at.
const PERIOD: Duration = Duration::from_millis(50);
/// How long a file that has been renamed must be still before it is left, since its writers leave it one by one.
const LINGER: Duration = Duration::from_millis(500);
/// How many of the bytes last read must still be there for the file not to have been emptied and filled again.
const TAIL_BYTES: usize = 256;

pub(super) struct Follow {
    path: PathBuf,
    player: Player,
}

/// Which of the rotated files are done with.
struct Rotated {
    /// It has no rows, and only keeps `until` in the journal. That is part of the stored formats.
    lane: Lane,
    /// Those that were last written no later than this.
    until: SystemTime,
}

impl Rotated {
    fn pass(&mut self, modified: SystemTime) -> io::Result<()> {
        self.until = self.until.max(modified);
        self.lane.put(Vec::new(), Some(postcard::to_stdvec(&self.until).map_err(io::Error::other)?))
    }
}

fn is_same_file(a: &Metadata, b: &Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

/// Whether `name` is `own` with a number or a date put in, as `app.log.1.gz` and `app-2024-01-31.log` are for `app.log`.
fn is_rotated(name: &str, own: &str) -> bool {
    let name = [".gz", ".zst"].iter().find_map(|packed| name.strip_suffix(packed)).unwrap_or(name);
    let (stem, extension) = own.split_at(own.rfind('.').unwrap_or(own.len()));
    let is_counter =
        |text: &str| text.starts_with(['.', '-', '_']) && text.chars().all(|c| "0123456789.-_T".contains(c));
    // `worker-2.log` is no old copy of `worker.log`.
    let is_date = |text: &str| is_counter(text) && text.chars().filter(char::is_ascii_digit).count() >= 8;
    name.strip_prefix(own).is_some_and(is_counter)
        || name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension)).is_some_and(is_date)
}

impl Follow {
    pub fn new(path: PathBuf, player: Player, options: &ReadOptions) -> io::Result<Self> {
        // Only a run that resumes can have caught a log between two files.
        if options.bookmarks.as_ref().is_none_or(|bookmarks| bookmarks.is_empty()) {
            path.metadata()?;
        }
        Ok(Self { path, player })
    }

    /// The regular files beside it whose names `is_wanted` picks, oldest first.
    fn siblings(&self, is_wanted: impl Fn(&str, &str) -> bool) -> io::Result<Vec<(SystemTime, PathBuf)>> {
        let own = self.path.file_name().unwrap_or_default().to_string_lossy();
        let folder = self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let files = fs::read_dir(folder)?.flatten().filter(|file| is_wanted(&file.file_name().to_string_lossy(), &own));
        let dated =
            |file: fs::DirEntry| Some((file.metadata().ok().filter(Metadata::is_file)?.modified().ok()?, file.path()));
        let mut files: Vec<_> = files.filter_map(dated).collect();
        // Of those that are as old, the one with the greater number is the older.
        files.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        Ok(files)
    }

    /// A first run is done with all that are there.
    fn rotated(&self, lane: &Lane) -> io::Result<Rotated> {
        let mut rotated = Rotated { lane: lane.beside("rotated"), until: SystemTime::UNIX_EPOCH };
        match rotated.lane.position() {
            Some(saved) => rotated.until = postcard::from_bytes(&saved).map_err(io::Error::other)?,
            None => rotated.pass(self.siblings(is_rotated)?.last().map_or(rotated.until, |newest| newest.0))?,
        }
        Ok(rotated)
    }

    fn load(&self, path: &Path, lane: &Lane) -> io::Result<Tape> {
        self.player.load(Box::new(WithoutHole(File::open(path)?, true)), lane, None)
    }

    /// Reads the rest of the file that `place` is in, which has been renamed or copied. Returns whether it is there.
    fn finish_elsewhere(&self, lane: &Lane, place: &Place, rotated: &mut Rotated) -> io::Result<bool> {
        let is_related = |name: &str, own: &str| name != own && (name.starts_with(own) || is_rotated(name, own));
        let (old, new): (Vec<_>, Vec<_>) =
            self.siblings(is_related)?.into_iter().partition(|file| file.0 <= rotated.until);
        let mut stale_copy = None;
        for (modified, path) in new.into_iter().chain(old.into_iter().rev()) {
            let Some(mut tape) = self.load(&path, lane).ok().filter(|tape| tape.starts_as(place)) else { continue };
            if tape.skip_to(place).unwrap_or(false) {
                tape.play(lane, true)?;
                return rotated.pass(modified).map(|()| true);
            }
            stale_copy = stale_copy.or(tape.is_within(place).then_some(modified));
        }
        // A copy that was made before the last rows were read has nothing new.
        stale_copy.map_or(Ok(false), |modified| rotated.pass(modified).map(|()| true))
    }

    /// Reads the files that have come and gone before `current`.
    fn catch_up(&self, lane: &Lane, rotated: &mut Rotated, current: &File) -> io::Result<()> {
        let (until, current) = (rotated.until, current.metadata()?);
        for (modified, path) in self.siblings(is_rotated)?.into_iter().filter(|file| file.0 > until) {
            if !path.metadata().is_ok_and(|file| !is_same_file(&file, &current)) {
                continue;
            }
            let (mut tape, last) = (self.load(&path, lane)?, Place::of(lane));
            // Compressing the last file makes one that seems new.
            let is_last =
                |last: &Place| Ok::<_, io::Error>(tape.starts_as(last) && tape.skip_to(last)? && tape.is_over()?);
            if !last.as_ref().map_or(Ok(false), is_last)? {
                self.load(&path, lane)?.play(lane, true)?;
            }
            rotated.pass(modified)?;
        }
        Ok(())
    }

    fn open(&self, inbox: &Inbox, lane: &Lane) -> io::Result<File> {
        loop {
            match File::open(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound && !inbox.is_closed() => lane.pause(MISSING),
                opened => return opened,
            }
            thread::sleep(PERIOD);
        }
    }

    fn has(&self, mut file: &File, lane: &Lane, place: &Place) -> io::Result<bool> {
        file.seek(io::SeekFrom::Start(0))?;
        let mut tape = self.player.load(Box::new(WithoutHole(file.try_clone()?, true)), lane, None)?;
        Ok(tape.starts_as(place) && tape.skip_to(place)?)
    }
}

const MISSING: &str = "there is no such file";

impl Source for Follow {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let lane = inbox.lane(LANE)?;
        // The place in a file that may have more.
        let (mut place, mut rotated, mut is_first) = (Place::of(&lane), self.rotated(&lane)?, true);
        loop {
            let file = self.open(&inbox, &lane)?;
            let is_here =
                place.as_ref().filter(|_| is_first).map_or(Ok(false), |place| self.has(&file, &lane, place))?;
            if let Some(place) = place.take_if(|_| !is_here)
                && !self.finish_elsewhere(&lane, &place, &mut rotated)?
                && is_first
            {
                inbox.say("warning: the file that the checkpoint was reading is gone, with any later rows that it had");
            }
            (!is_here).then(|| self.catch_up(&lane, &mut rotated, &file)).transpose()?;
            let is_cut = Arc::<AtomicBool>::default();
            let growing = Growing::new(file.try_clone()?, self.path.clone(), lane.clone(), is_cut.clone());
            let before = lane.position();
            let played = self.player.load(Box::new(WithoutHole(growing, true)), &lane, None).and_then(|mut tape| {
                place.iter().try_for_each(|place| tape.skip_to(place).map(drop))?;
                tape.play(&lane, true)
            });
            match played {
                Ok(()) => place = rotated.pass(file.metadata()?.modified()?).map(|()| None)?,
                Err(_) if is_cut.load(Ordering::SeqCst) => {
                    place = Place::of(&lane).filter(|_| place.is_some() || lane.position() != before);
                }
                Err(error) => return Err(error),
            }
            is_first = false;
        }
    }
}

/// A file that ends only when another has taken its name. It fails if it is emptied.
struct Growing {
    file: File,
    path: PathBuf,
    lane: Lane,
    is_cut: Arc<AtomicBool>,
    offset: u64,
    tail: Vec<u8>,
}

impl Growing {
    fn new(file: File, path: PathBuf, lane: Lane, is_cut: Arc<AtomicBool>) -> Self {
        Self { file, path, lane, is_cut, offset: 0, tail: Vec::new() }
    }

    fn check_tail(&self) -> io::Result<()> {
        let mut there = vec![0; self.tail.len()];
        match self.file.read_exact_at(&mut there, self.offset - self.tail.len() as u64) {
            Ok(()) if there == self.tail => return Ok(()),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
            _ => self.is_cut.store(true, Ordering::SeqCst),
        }
        Err(io::Error::other("it has been emptied"))
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut replaced_at: Option<Instant> = None;
        loop {
            let count = self.file.read_at(buffer, self.offset)?;
            self.check_tail()?;
            if count > 0 || buffer.is_empty() || replaced_at.is_some_and(|at| at.elapsed() >= LINGER) {
                self.offset += count as u64;
                self.tail.extend_from_slice(&buffer[count.saturating_sub(TAIL_BYTES)..count]);
                self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
                return Ok(count);
            }
            match self.path.metadata() {
                Ok(named) if named.len() == 0 || is_same_file(&named, &self.file.metadata()?) => self.lane.quiet()?,
                Ok(_) => _ = replaced_at.get_or_insert_with(Instant::now),
                Err(_) => {
                    self.lane.pause(MISSING);
                    self.lane.tap.wait_for_room()?;
                }
            }
            thread::sleep(PERIOD);
        }
    }
}

/// Passes over the zeros that a file starts with if it was emptied under a writer that does not append.
struct WithoutHole<R>(R, bool);

impl<R: Read> Read for WithoutHole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.0.read(buffer)?;
            let zeros = buffer[..count].iter().take_while(|&&byte| self.1 && byte == 0).count();
            // Text in UTF-16 may start with one zero.
            let zeros = if zeros == 1 && count > 1 { 0 } else { zeros };
            if count == 0 || zeros < count {
                self.1 = false;
                buffer.copy_within(zeros..count, 0);
                return Ok(count - zeros);
            }
        }
    }
}
