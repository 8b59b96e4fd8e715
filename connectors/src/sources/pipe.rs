//! Standard input, or anything else that is not a regular file.

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use super::tape::{LANE, Place, Player};
use crate::text::Bytes;
use crate::{Inbox, Lane, POLL, Source, SourceSpec, lock};

pub(super) struct Pipe {
    spec: SourceSpec,
    player: Player,
}

impl Pipe {
    pub fn new(spec: SourceSpec, player: Player) -> io::Result<Self> {
        (!spec.is_stdin()).then(|| spec.path.metadata()).transpose()?;
        Ok(Self { spec, player })
    }
}

impl Source for Pipe {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let lane = inbox.lane(LANE)?;
        let mut raw: Bytes =
            if self.spec.is_stdin() { Box::new(io::stdin()) } else { Box::new(File::open(&self.spec.path)?) };
        if lane.tap.idle.is_some() {
            raw = Box::new(Watched::new(raw, lane.clone()));
        }
        let earlier = Place::of(&lane);
        let mut tape = self.player.load(raw, &lane, earlier.as_ref())?;
        if let Some(place) = earlier.filter(|place| tape.starts_as(place))
            && !tape.skip_to(&place)?
        {
            return Err(io::Error::other(
                "it starts as it did before the checkpoint, but does not go on as it did then",
            ));
        }
        tape.play(&lane, lane.tap.has_journal())
    }
}

/// A read of a pipe has no time limit, so another thread says that it is quiet.
struct Watched {
    bytes: Bytes,
    waiting_since: Arc<Mutex<Option<Instant>>>,
}

impl Watched {
    fn new(bytes: Bytes, lane: Lane) -> Self {
        let waiting_since = Arc::<Mutex<Option<Instant>>>::default();
        let watched = Arc::downgrade(&waiting_since);
        thread::spawn(move || {
            while let Some(since) = watched.upgrade().map(|since| *lock(&since)) {
                if since.is_some_and(|since| since.elapsed() >= POLL / 2) && lane.quiet().is_err() {
                    return;
                }
                thread::sleep(POLL);
            }
        });
        Self { bytes, waiting_since }
    }
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        *lock(&self.waiting_since) = Some(Instant::now());
        let count = self.bytes.read(buffer);
        *lock(&self.waiting_since) = None;
        count
    }
}
