//! Posted events, as a live source.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use epl_connectors::{Inbox, Lane, POLL, Source, Verdict};
use timely_epl::time::{self, Micros};

use crate::runner::lock;

/// The name of the source.
pub(super) const NAME: &str = "posted";
/// All senders share one lane, since nothing tells when one of them is done.
const POSTS: &str = "posts";
/// The lane that there is until the first post, if other live sources would otherwise wait for that.
const UNUSED: &str = "unused";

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
        match (&*lock(&self.lane), self.unused_lag.get(), self.is_refusing.load(Ordering::SeqCst)) {
            (Some(lane), _, true) => lane.pause("posts are being refused"),
            (Some(lane), ..) if self.unanswered.load(Ordering::SeqCst) > 0 => lane.pause("a post is waiting"),
            (Some(lane), _, false) => lane.quiet()?,
            (None, Some(lag), false) => {
                inbox.lane(UNUSED)?.promise(time::from_timestamp(jiff::Timestamp::now()) - lag)?
            }
            (None, ..) => {}
        }
        Ok(())
    }

    /// Returns once the lines are on disk and have been parsed. They are not parsed yet if the queries stop.
    pub fn send(&self, lines: Vec<u8>) -> io::Result<Option<Verdict>> {
        let (inbox, mut open) = (self.inbox.wait(), lock(&self.lane));
        let lane = match &*open {
            Some(lane) => lane.clone(),
            None => {
                let lane = open.insert(inbox.lane(POSTS)?).clone();
                open_lane(inbox, UNUSED).iter().try_for_each(Lane::close)?;
                lane
            }
        };
        drop(open);
        self.unanswered.fetch_add(1, Ordering::SeqCst);
        let verdict = lane.send_checked(lines, || self.is_refusing.load(Ordering::SeqCst));
        self.unanswered.fetch_sub(1, Ordering::SeqCst);
        verdict
    }
}
