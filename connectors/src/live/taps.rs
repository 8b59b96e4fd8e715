//! The live sources of a process, which outlive its runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fmt, fs, io};

use epl_compiler::time::{Micros, SECOND};
use xxhash_rust::xxh3::xxh3_64;

use super::inbox::Source;
use super::journal::Journal;
use super::tap::Tap;
use crate::bookmark::{Bookmark, LiveMark, Reached};
use crate::{Address, Error, Idle, ReadOptions, Say, SourceSpec, lock};

/// How long a followed or network source is quiet before its clock moves, and how far that stays behind the wall clock.
const USUAL_IDLE: Micros = 3 * SECOND;

/// The live sources of a process. Each starts when a run first opens it, and goes on until the last clone of this is
/// dropped, so a later run with another plan takes up exactly where the last one stopped.
#[derive(Clone, Default)]
pub struct Taps(Arc<Mutex<Registry>>);

type Opener = fn(&Address) -> io::Result<Box<dyn Source>>;

#[derive(Default)]
struct Registry {
    /// By name. One that has been started is `None`.
    added: BTreeMap<String, Option<Box<dyn Source>>>,
    /// What makes the sources of schemes that are not built in.
    schemes: BTreeMap<String, Opener>,
    /// By the source's number, each with what it was opened as.
    open: BTreeMap<usize, (String, Arc<Tap>)>,
    /// It is set once sources may use the network.
    say: Option<Say>,
    journals: Option<PathBuf>,
}

/// Where a live source stands.
#[derive(Clone, Debug)]
pub struct Status {
    /// The source's name.
    pub name: String,
    /// Its watermark, if it has one yet.
    pub clock: Option<Micros>,
    /// Why that is no later.
    pub reason: String,
    /// Whether it has given more than the run has read.
    pub has_unread: bool,
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.open.values().for_each(|open| open.1.close());
    }
}

impl fmt::Debug for Taps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Taps")
    }
}

fn identity(spec: &SourceSpec) -> String {
    format!("{}={}", spec.stream.as_deref().unwrap_or_default(), spec.name())
}

/// The mark of `specs[number]`, and the entries that its journal keeps. A pipe or a port may have changed its name, if it has kept its place among the inputs.
fn find_mark((number, specs): (usize, &[SourceSpec]), bookmarks: &[Bookmark]) -> (LiveMark, Vec<Range<u64>>) {
    let (name, journal) = (specs[number].name(), xxh3_64(identity(&specs[number]).as_bytes()));
    let fit = |mark: &Bookmark| match &mark.reached {
        Reached::File(_) => None,
        _ if mark.live().is_some_and(|live| live.journal == journal) => Some(2),
        _ if mark.source != number => None,
        _ if mark.name == name => Some(1),
        _ if specs.iter().any(|spec| spec.name() == mark.name) => None,
        _ => (Address::scheme_of(&mark.name) == Address::scheme_of(&name)).then_some(0),
    };
    let found = bookmarks.iter().filter_map(|mark| Some((fit(mark)?, mark))).max_by_key(|found| found.0);
    let mark = match found.map(|found| &found.1.reached) {
        Some(Reached::Live(mark, _) | Reached::BareLive(mark)) => (**mark).clone(),
        Some(Reached::Pipe(mark)) => LiveMark::of_pipe(mark, journal, 0),
        _ => LiveMark { journal, ..LiveMark::default() },
    };
    (mark, found.map_or(std::iter::once(0..u64::MAX).collect(), |found| found.1.needed_entries()))
}

fn journal_name(journal: u64) -> String {
    format!("{journal:016x}")
}

impl Taps {
    /// Makes `source` the one that an input called `name` reads.
    pub fn add(&self, name: &str, source: impl Source) {
        lock(&self.0).added.insert(name.into(), Some(Box::new(source)));
    }

    /// Has `open` make the source for each input that is an address of `scheme`.
    pub fn add_scheme(&self, scheme: &str, open: Opener) {
        lock(&self.0).schemes.insert(scheme.into(), open);
    }

    /// Lets sources listen and connect, which `check` and the like must not. Their journals are kept in the folder of
    /// `checkpoints`, which must be locked, and `say` is given what they have to tell the user.
    pub fn connect(&self, checkpoints: Option<&Path>, say: impl Fn(&str) + Send + Sync + 'static) {
        let mut registry = lock(&self.0);
        (registry.say, registry.journals) =
            (Some(Arc::new(say) as Say), checkpoints.map(|folder| folder.join("journals")));
    }

    /// Ends each source after what it has given so far, as if its input had ended.
    pub fn finish(&self) {
        lock(&self.0).open.values().for_each(|open| open.1.finish());
    }

    /// Where each source stands that has not ended.
    pub fn statuses(&self) -> Vec<Status> {
        lock(&self.0).open.values().filter_map(|open| open.1.status()).collect()
    }

    /// To be called when a checkpoint with `bookmarks` is on disk. Removes from the journals what no run can need again.
    pub fn trim(&self, bookmarks: &[Bookmark]) {
        let registry = lock(&self.0);
        for bookmark in bookmarks {
            if let Some((_, tap)) = registry.open.get(&bookmark.source) {
                tap.note_saved(bookmark.needed_entries());
            }
        }
    }

    /// Whether a source has been added under `name`.
    pub fn has(&self, name: &str) -> bool {
        lock(&self.0).added.contains_key(name)
    }

    pub(crate) fn is_open(&self, number: usize) -> bool {
        lock(&self.0).open.contains_key(&number)
    }

    /// The tap of `specs[number]`. If it is new, its source is the one that has been added, or else what `make` gives.
    /// That is told whether it may use the network.
    pub(crate) fn open(
        &self,
        (number, specs): (usize, &[SourceSpec]),
        (options, idles_unasked): (&ReadOptions, bool),
        make: impl FnOnce(bool) -> io::Result<Box<dyn Source>>,
    ) -> io::Result<Arc<Tap>> {
        let (registry, spec) = (&mut *lock(&self.0), &specs[number]);
        match registry.open.iter().find(|(_, open)| open.0 == identity(spec)) {
            Some((&known, open)) if known == number => return Ok(open.1.clone()),
            Some(_) => return Err(io::Error::other("it is given twice")),
            None => {}
        }
        let source = match registry.added.get_mut(&spec.name()) {
            Some(added) => added.take().ok_or_else(|| io::Error::other("it is given twice"))?,
            None => match Address::scheme_of(&spec.name()).and_then(|scheme| registry.schemes.get(&scheme)) {
                Some(open) if registry.say.is_some() => open(&spec.address().unwrap_or_default().parse()?)?,
                _ => make(registry.say.is_some())?,
            },
        };
        let (mark, kept) = find_mark((number, specs), options.bookmarks.as_deref().unwrap_or_default());
        let folder = registry.journals.as_ref().map(|journals| journals.join(journal_name(mark.journal)));
        let idle = match options.idle {
            Idle::Usual => idles_unasked.then_some(USUAL_IDLE),
            Idle::Never => None,
            Idle::After(idle) => Some(idle),
        };
        let say = registry.say.clone().unwrap_or_else(|| Arc::new(|_| ()));
        let tap = Arc::new(Tap::new(spec.name(), (mark, kept, folder), idle, say)?);
        tap.start(source);
        registry.open.insert(number, (identity(spec), tap.clone()));
        Ok(tap)
    }

    /// Removes the journals of sources that are no longer given, and fails if one has rows that no checkpoint has.
    pub(crate) fn drop_other_journals(&self, bookmarks: &[Bookmark]) -> Result<(), Error> {
        let registry = lock(&self.0);
        let used: Vec<_> = registry.open.values().map(|open| journal_name(open.1.mark().journal)).collect();
        for folder in registry.journals.iter().flat_map(fs::read_dir).flatten().flatten() {
            if used.iter().any(|used| folder.file_name() == **used) {
                continue;
            }
            let mut marks = bookmarks.iter().filter_map(|bookmark| Some((bookmark, bookmark.live()?)));
            let saved = marks.find(|saved| folder.file_name() == *journal_name(saved.1.journal));
            let (path, first) = (folder.path(), saved.map_or(0, |saved| saved.1.totals.entries));
            let remove = || {
                let mut replay = Journal::open(path.clone())?.replay(first);
                while let Some((_, text)) = replay.next()? {
                    if !text.is_empty() {
                        return Err(io::Error::other(format!(
                            "it is not among the inputs, but its journal has rows that the checkpoint lacks; give it \
                             once more, or remove {} to do without them",
                            path.display()
                        )));
                    }
                }
                fs::remove_dir_all(&path)
            };
            remove().map_err(|error| Error::new(saved.map_or("an earlier input", |saved| &saved.0.name), error))?;
        }
        Ok(())
    }
}
