//! The entries of one live source on disk, from the checkpoint before last onwards, and those whose rows still wait.
//!
//! A journal is a folder of segments, each named by the number of its first entry. A segment is [`HEADER`] and then
//! records: a checksum of the rest, the lengths of an entry and of its text, and those two. A record that is not whole
//! was being written at a crash, and ends the journal.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::entry::Entry;

/// It ends in the version of the format. A change needs a new one, and a way to read the old.
const HEADER: &[u8] = b"EPLJOURNAL 1\n";
const SEGMENT_BYTES: u64 = 4 << 20;
const RECORD_HEAD: usize = 24;
pub(super) const LOST: &str = "its journal lacks rows that the checkpoint needs";

pub(super) struct Journal {
    folder: PathBuf,
    /// The number of the first entry of each segment.
    segments: VecDeque<u64>,
    /// The last segment and its length, once this run has written to it.
    current: Option<(Arc<File>, u64)>,
}

/// Reads entries in order.
pub(super) struct Replay {
    folder: PathBuf,
    later_segments: VecDeque<u64>,
    reader: Option<BufReader<File>>,
    /// The number of the entry that comes next, and of the first that is wanted.
    next: u64,
    first: u64,
}

fn segment(folder: &Path, first_entry: u64) -> PathBuf {
    folder.join(format!("{first_entry:020}"))
}

fn checksum(parts: [&[u8]; 3]) -> [u8; 8] {
    let mut hasher = Xxh3Default::new();
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.digest().to_le_bytes()
}

fn at_most(reader: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 20) as usize);
    reader.take(length).read_to_end(&mut bytes).map(|_| bytes)
}

impl Journal {
    /// The folder is made when there is something to put in it.
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let files = if folder.exists() { fs::read_dir(&folder)?.collect::<io::Result<_>>()? } else { Vec::new() };
        let mut segments: Vec<u64> = files.iter().filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        segments.sort_unstable();
        Ok(Self { folder, segments: segments.into(), current: None })
    }

    pub fn replay(&self, first: u64) -> Replay {
        let skipped = self.segments.partition_point(|&segment| segment <= first).saturating_sub(1);
        let later_segments: VecDeque<u64> = self.segments.range(skipped..).copied().collect();
        Replay { folder: self.folder.clone(), later_segments, reader: None, next: 0, first }
    }

    /// It outlasts the process at once, and a loss of power when [`Journal::unsynced`] has been synced.
    pub fn append(&mut self, number: u64, entry: &Entry, text: &[u8]) -> io::Result<()> {
        if self.current.as_ref().is_none_or(|current| current.1 >= SEGMENT_BYTES) {
            self.begin_segment(number)?;
        }
        let (file, length) = self.current.as_mut().expect("a segment has been begun");
        let entry = postcard::to_stdvec(entry).map_err(io::Error::other)?;
        let lengths = [entry.len(), text.len()].map(|length| (length as u64).to_le_bytes()).concat();
        let record = [&checksum([&lengths, &entry, text])[..], &lengths, &entry, text].concat();
        *length += record.len() as u64;
        file.write_all(&record)
    }

    /// The file that has every entry that may not be on disk yet.
    pub fn unsynced(&self) -> io::Result<Option<Arc<File>>> {
        let earlier = || self.segments.back().map(|&last| File::open(segment(&self.folder, last)).map(Arc::new));
        self.current.as_ref().map(|current| Ok(current.0.clone())).or_else(earlier).transpose()
    }

    /// Each run begins one, so nothing is ever written after a record that is not whole.
    fn begin_segment(&mut self, number: u64) -> io::Result<()> {
        self.unsynced()?.iter().try_for_each(|file| file.sync_data())?;
        fs::create_dir_all(&self.folder)?;
        let mut file = File::create(segment(&self.folder, number))?;
        file.write_all(HEADER)?;
        let new_folders = if self.segments.is_empty() { 3 } else { 1 };
        for folder in self.folder.ancestors().take(new_folders).filter(|folder| folder.is_dir()) {
            File::open(folder)?.sync_all()?;
        }
        self.segments.pop_back_if(|last| *last == number);
        self.segments.push_back(number);
        self.current = Some((Arc::new(file), 0));
        Ok(())
    }

    /// Removes the segments that have no entry of the lists in `kept`, each of which is in order. One that cannot be
    /// removed does no harm.
    pub fn trim(&mut self, kept: &[&[Range<u64>]]) {
        let mut ends = Vec::from_iter(self.segments.iter().copied().skip(1)).into_iter();
        self.segments.retain(|&first| {
            let Some(end) = ends.next() else { return true };
            let overlaps = |ranges: &&[Range<u64>]| {
                ranges.get(ranges.partition_point(|range| range.end <= first)).is_some_and(|range| range.start < end)
            };
            kept.iter().any(overlaps) || fs::remove_file(segment(&self.folder, first)).is_err()
        });
    }
}

impl Replay {
    pub fn next(&mut self) -> io::Result<Option<(Entry, Vec<u8>)>> {
        loop {
            if let Some(record) = self.reader.as_mut().map(read_record).transpose()?.flatten() {
                self.next += 1;
                if self.next > self.first {
                    return Ok(Some(record));
                }
                continue;
            }
            let Some(first) = self.later_segments.pop_front() else { return Ok(None) };
            let path = segment(&self.folder, first);
            if first > self.next.max(self.first) {
                let cause = format!("its journal is damaged: what came before {} is missing", path.display());
                return Err(io::Error::other(cause));
            }
            let mut reader = BufReader::new(File::open(&path)?);
            let header = at_most(&mut reader, HEADER.len() as u64)?;
            if !HEADER.starts_with(&header) && header.iter().any(|&byte| byte != 0) {
                return Err(io::Error::other(format!("{} is not a journal that this release reads", path.display())));
            }
            (self.reader, self.next) = (Some(reader), first);
        }
    }
}

fn read_record(reader: &mut BufReader<File>) -> io::Result<Option<(Entry, Vec<u8>)>> {
    let head = at_most(reader, RECORD_HEAD as u64)?;
    let &[sum, entry_length, text_length] = head.as_chunks().0 else { return Ok(None) };
    let entry = at_most(reader, u64::from_le_bytes(entry_length))?;
    let text = at_most(reader, u64::from_le_bytes(text_length))?;
    if sum != checksum([&head[8..], &entry, &text]) {
        return Ok(None);
    }
    Ok(Some((postcard::from_bytes(&entry).map_err(io::Error::other)?, text)))
}

#[cfg(test)]
mod tests {
    use super::super::entry::Change;
    use super::*;

    fn texts(folder: &Path, first: u64) -> io::Result<Vec<u8>> {
        let mut replay = Journal::open(folder.into())?.replay(first);
        std::iter::from_fn(|| replay.next().transpose()).map(|record| Ok(record?.1[0])).collect()
    }

    fn append(folder: &Path, numbers: Range<u8>) -> Journal {
        let (mut journal, entry) =
            (Journal::open(folder.into()).unwrap(), Entry { wall: 0, change: Change::Open("".into()) });
        numbers.for_each(|number| journal.append(number.into(), &entry, &[number]).unwrap());
        journal
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_keeps_its_whole_records_and_goes_on() {
        let folder = tempfile::tempdir().unwrap();
        append(folder.path(), 0..3);
        let whole = fs::read(segment(folder.path(), 0)).unwrap();
        for length in 0..=whole.len() {
            let folder = tempfile::tempdir().unwrap();
            fs::write(segment(folder.path(), 0), &whole[..length]).unwrap();
            let kept = texts(folder.path(), 0).unwrap().len();
            assert_eq!(kept, 3 * length.saturating_sub(HEADER.len()) / (whole.len() - HEADER.len()));
            append(folder.path(), kept as u8..5);
            assert_eq!(texts(folder.path(), 1).unwrap(), [1, 2, 3, 4]);
        }
    }

    #[test]
    fn what_has_been_trimmed_is_missed_and_not_skipped() {
        let folder = tempfile::tempdir().unwrap();
        append(folder.path(), 0..2);
        append(folder.path(), 2..4);
        let mut journal = append(folder.path(), 4..6);
        journal.trim(&[&[1..2, 5..u64::MAX]]);
        assert_eq!(texts(folder.path(), 4).unwrap(), [4, 5]);
        assert_eq!(journal.replay(1).next().unwrap().unwrap().1, [1]);
        for first in 1..4 {
            assert!(texts(folder.path(), first).unwrap_err().to_string().contains("damaged"));
        }
    }
}
