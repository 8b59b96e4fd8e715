//! How a source hands over its events.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::bounded;
use epl_compiler::time::Micros;

use super::entry::Change;
use super::tap::Tap;

/// How often a source that has nothing to give should call [`Lane::quiet`], and look at [`Inbox::is_closed`].
pub const POLL: Duration = Duration::from_millis(200);

/// Something that gives events as they happen, as JSON Lines. It knows nothing of the queries, and outlives a change
/// to them.
///
/// ```
/// use epl_connectors::{Inbox, Source};
///
/// struct Countdown(u32);
///
/// impl Source for Countdown {
///     fn run(self: Box<Self>, inbox: Inbox) -> std::io::Result<()> {
///         let lane = inbox.lane("numbers")?;
///         (0..self.0).rev().try_for_each(|n| lane.send(format!("{{\"n\":{n}}}\n").into()))
///     }
/// }
/// ```
pub trait Source: Send + 'static {
    /// Is called once, on a thread of its own. The input ends when it returns, and an error stops the run.
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()>;
}

/// A source's way into a run. Once the run is over, all that writes to it fails.
#[derive(Clone)]
pub struct Inbox(pub(crate) Arc<Tap>);

/// Events that come in order, give or take the lateness: those of one sender, or of one partition.
///
/// A source's clock is that of its slowest lane. A lane holds the clock from when it is opened until it is closed,
/// even across a restart, and does not move while nothing is called on it.
#[derive(Clone)]
pub struct Lane {
    pub(crate) tap: Arc<Tap>,
    name: String,
}

/// What became of the rows of [`Lane::send_checked`].
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// How many were good, whether or not a query reads their stream.
    pub accepted: u64,
    /// How many of those no query reads.
    pub unread: u64,
    /// The line of each of the others, counted from 1, and what is wrong with it.
    pub rejected: Vec<(u64, String)>,
}

impl Inbox {
    /// The lane called `name`, which is opened if need be.
    pub fn lane(&self, name: &str) -> io::Result<Lane> {
        self.0.open_lane(name)?;
        Ok(Lane { tap: self.0.clone(), name: name.into() })
    }

    /// The lanes that are open, which at the start are those that the last run left open.
    pub fn open_lanes(&self) -> Vec<Lane> {
        let names = self.0.totals(|totals| totals.open_lanes.clone());
        names.into_iter().map(|name| Lane { tap: self.0.clone(), name }).collect()
    }

    /// Whether the run is over, so that the source should return.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Sets what the status line says if no lane is open, such as `no sender is connected`.
    pub fn explain(&self, reason: impl Into<String>) {
        self.0.explain(reason.into());
    }

    /// Tells the user something, after the source's name.
    pub fn say(&self, message: impl std::fmt::Display) {
        self.0.say(message);
    }
}

impl Lane {
    /// The name that it was opened with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Hands over whole lines. It waits while the run is behind, which is how a slow sink slows a source.
    pub fn send(&self, lines: Vec<u8>) -> io::Result<()> {
        self.put(lines, None)?;
        self.tap.wait_for_room()
    }

    /// As [`Lane::send`], and saves `position` in one step with the lines, for [`Lane::position`] to give back.
    pub fn send_at(&self, lines: Vec<u8>, position: Vec<u8>) -> io::Result<()> {
        self.put(lines, Some(position))?;
        self.tap.wait_for_room()
    }

    /// As [`Lane::send`] and [`Lane::sync`], and then waits until a run has parsed the lines. There is no verdict if
    /// that run fails first, or if `gives_up`, which is asked every [`POLL`]. A later run still gets the lines.
    pub fn send_checked(&self, lines: Vec<u8>, gives_up: impl Fn() -> bool) -> io::Result<Option<Verdict>> {
        let (reply, verdict) = bounded(1);
        self.tap.put_rows(&self.name, lines, None, Some(reply))?;
        loop {
            match verdict.recv_timeout(POLL) {
                Ok(verdict) => return Ok(Some(verdict)),
                Err(error) if error.is_timeout() && !gives_up() => {}
                Err(_) => return self.sync().map(|()| None),
            }
        }
    }

    /// Whether the run is keeping up, so that [`Lane::promise`] would not wait. [`Lane::send_checked`] never waits for
    /// that, so ask first.
    pub fn has_room(&self) -> bool {
        self.tap.has_room()
    }

    /// Whether it has given so much more than the source's slowest lane that it should give nothing for now, since its
    /// events only wait in memory. Ask after each send. The other lanes must go on meanwhile.
    pub fn is_ahead(&self) -> bool {
        self.tap.is_ahead(&self.name)
    }

    /// For a lane with a thread of its own.
    pub(crate) fn wait_while_ahead(&self) -> io::Result<()> {
        self.tap.wait_while_ahead(&self.name)
    }

    /// A lane that is never opened, and so only keeps a position.
    pub(crate) fn beside(&self, name: &str) -> Lane {
        Lane { tap: self.tap.clone(), name: name.into() }
    }

    /// As [`Lane::send_at`], without the wait.
    pub(crate) fn put(&self, lines: Vec<u8>, position: Option<Vec<u8>>) -> io::Result<()> {
        self.tap.put_rows(&self.name, lines, position, None)
    }

    /// The last position that was sent, in this run or in one whose checkpoint and journal this one goes on from.
    pub fn position(&self) -> Option<Vec<u8>> {
        self.tap.totals(|totals| totals.positions.get(&self.name).cloned())
    }

    /// Waits until all that has been sent is on disk, if there are checkpoints. Acknowledge nothing before that.
    pub fn sync(&self) -> io::Result<()> {
        self.tap.sync(self.tap.totals(|totals| totals.entries))
    }

    /// Says that the lane is connected and caught up, and that a look has just found nothing. Once that has been so for
    /// `--idle`, each call moves its clock on with the wall clock. Two seconds with no call end the quiet spell.
    pub fn quiet(&self) -> io::Result<()> {
        self.tap.note_quiet(&self.name)
    }

    /// Says that the lane is disconnected or behind, so that a quiet spell begins afresh. The status line gives `reason`.
    pub fn pause(&self, reason: impl Into<String>) {
        self.tap.pause(&self.name, reason.into());
    }

    /// Says that no later event of the lane ends before `time`.
    pub fn promise(&self, time: Micros) -> io::Result<()> {
        self.tap.put(Change::Promise { lane: self.name.clone(), time })?;
        self.tap.wait_for_room()
    }

    /// Lets go of the clock. Its position is still there if it is opened again.
    pub fn release(&self) -> io::Result<()> {
        self.tap.put(Change::Close { lane: self.name.clone(), keeps_position: true })
    }

    /// Lets go of the clock, and forgets its position.
    pub fn close(&self) -> io::Result<()> {
        self.tap.put(Change::Close { lane: self.name.clone(), keeps_position: false })
    }
}
