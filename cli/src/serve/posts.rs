//! Posted events, as a live source.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use epl_connectors::{Inbox, Lane, POLL, Source, Verdict};
use timely_epl::time::Micros;

use crate::runner::lock;

/// The name of the source.
pub(super) const NAME: &str = "posted";
/// All senders share one lane, since nothing tells when one of them is done.
const POSTS: &str = "posts";
/// The lane that there is until the first post, if other live sources would otherwise wait for that.
const UNUSED: &str = "unused";
/// How long a post waits to be taken and read.
const PATIENCE: Duration = Duration::from_secs(2);

/// What has become of a post.
pub(super) enum Receipt {
    /// It is on disk, and has been parsed.
    Read(Verdict),
    /// It is on disk, and will be parsed later.
    Stored,
    /// It was not taken, since too much is unread.
    NoRoom,
}

#[derive(Default)]
pub(super) struct Posts {
    inbox: OnceLock<Inbox>,
    /// It is opened by the first post, so the clock does not start before the events do.
    lane: Mutex<Option<Lane>>,
    /// If there are other live sources, how far behind the wall clock the unused lane keeps.
    pub unused_lag: OnceLock<Micros>,
    /// While posts are turned away, their absence says nothing.
    pub is_refusing: AtomicBool,
    /// Nor does it while senders wait for their answers.
    unanswered: AtomicUsize,
}

pub(super) struct PostSource(pub Arc<Posts>);

fn open_lane(inbox: &Inbox, name: &str) -> Option<Lane> {
    inbox.open_lanes().into_iter().find(|lane| lane.name() == name)
}

impl Source for PostSource {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let posts = self.0;
        inbox.explain("nothing has been posted");
        *lock(&posts.lane) = open_lane(&inbox, POSTS);
        posts.inbox.get_or_init(|| inbox.clone());
        while !inbox.is_closed() {
            thread::sleep(POLL);
            posts.pass_time(&inbox)?;
        }
        Ok(())
    }
}

impl Posts {
    fn pass_time(&self, inbox: &Inbox) -> io::Result<()> {
        let is_refusing = self.is_refusing.load(Ordering::SeqCst);
        match (&*lock(&self.lane), self.unused_lag.get()) {
            (Some(lane), _) if is_refusing || !lane.has_room() => lane.pause("posts are being refused"),
            (Some(lane), _) if self.unanswered.load(Ordering::SeqCst) > 0 => lane.pause("a post is waiting"),
            (Some(lane), _) => lane.quiet()?,
            (None, Some(lag)) => {
                let (lane, now) = (inbox.lane(UNUSED)?, epl_connectors::wall_clock());
                (!is_refusing && lane.has_room()).then(|| lane.promise(now - lag)).transpose()?;
            }
            (None, None) => {}
        }
        Ok(())
    }

    fn lane(&self) -> io::Result<Lane> {
        let (inbox, mut open) = (self.inbox.wait(), lock(&self.lane));
        if let Some(lane) = &*open {
            return Ok(lane.clone());
        }
        let lane = open.insert(inbox.lane(POSTS)?).clone();
        open_lane(inbox, UNUSED).iter().try_for_each(Lane::close).map(|()| lane)
    }

    /// It never waits for long, since an output or another source can hold the run up for any length of time.
    pub fn send(&self, lines: Vec<u8>) -> io::Result<Receipt> {
        let (lane, began) = (self.lane()?, Instant::now());
        let gives_up = || began.elapsed() >= PATIENCE || self.is_refusing.load(Ordering::SeqCst);
        self.unanswered.fetch_add(1, Ordering::SeqCst);
        let receipt = loop {
            if lane.has_room() {
                break lane.send_checked(lines, gives_up).map(|verdict| verdict.map_or(Receipt::Stored, Receipt::Read));
            } else if gives_up() {
                break Ok(Receipt::NoRoom);
            }
            thread::sleep(Duration::from_millis(2));
        };
        self.unanswered.fetch_sub(1, Ordering::SeqCst);
        receipt
    }
}
