//! Sources that give their events as they happen.
//!
//! ```text
//!  Source ─ Lane ─▶ Tap ─ entries ─▶ Live ─ Judge ─▶ rounds of events, each with a watermark
//!                    └─▶ Journal
//!  └──── one for the process ────┘   └──── one for each run, with its plan ────┘
//! ```
//!
//! Several threads parse one source. They then take turns at its clock, so lateness is judged row by row, in order.

mod ahead;
mod clock;
pub(crate) mod entry;
mod inbox;
mod journal;
mod judge;
mod tap;
mod taps;
mod waiting;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded};
use epl_compiler::plan::StreamId;
use epl_compiler::time::Micros;

use self::ahead::RowsAhead;
pub(crate) use self::clock::Clock;
pub use self::inbox::{Inbox, Lane, POLL, Source, Verdict};
pub(crate) use self::judge::Judge;
use self::judge::Parcel;
pub(crate) use self::tap::Tap;
pub use self::tap::wall_clock;
use self::tap::{Item, Taken};
pub use self::taps::{Status, Taps};
pub(crate) use self::waiting::Waiting;
use crate::Error;
use crate::bookmark::{Bookmark, LiveMark, PipeMark, Reached};
use crate::chunker::Chunk;
use crate::decode::Decoded;

/// What a live source yields. The last is `End`, unless it is stopped or one of its threads panics.
pub enum Round {
    /// The next rows, the watermark that holds after them, and what to [add](Bookmark::advance) to its bookmark.
    Rows(Decoded, Micros, Box<Bookmark>),
    /// The source has ended, or has failed.
    End(Result<(), Error>),
}

/// A live source, as one plan reads it.
pub struct Live {
    pub(crate) judge: Judge,
    pub(crate) tap: Arc<Tap>,
    /// It keeps the source running.
    pub(crate) _taps: Taps,
    pub(crate) most_lines: u64,
    /// Where it goes on from, if not from where the last run of this process stopped.
    pub(crate) mark: Option<LiveMark>,
    /// What waits of the rows before that.
    pub(crate) waiting: Waiting,
}

/// A live source that is being read.
pub struct Rounds {
    /// Its threads wait while this is behind, and stop once it is dropped.
    pub receiver: Receiver<Round>,
    shared: Arc<Shared>,
}

impl Rounds {
    /// Whether [`Rounds::stop`] has been called. Its threads then end with no [`Round::End`].
    pub fn is_stopped(&self) -> bool {
        self.shared.is_stopped.load(Ordering::SeqCst)
    }

    /// Fails if the source has, and the rounds before its [`Round::End`] have long been left unread.
    pub fn check(&self) -> Result<(), Error> {
        let live = &self.shared.live;
        live.tap.overdue_failure().map_or(Ok(()), |cause| Err(Error::new(live.name(), cause)))
    }

    /// Has it take no more from the source. The rounds that are under way still come, and the rest is left for the next
    /// run.
    pub fn stop(&self) {
        self.shared.live.tap.stop(&self.shared.is_stopped);
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Whoever holds it is next to send its rows.
struct Baton {
    /// How far the source has been read.
    mark: LiveMark,
    rows_ahead: RowsAhead,
}

struct Shared {
    live: Live,
    is_stopped: AtomicBool,
    /// Where the thread that takes the next entries will get the baton.
    turn: Mutex<Receiver<Baton>>,
}

impl Live {
    pub(crate) fn name(&self) -> &String {
        &self.judge.source_name
    }

    pub(crate) fn number(&self) -> usize {
        self.judge.layout.source
    }

    /// Goes on from `mark`, if that is its own. Returns whether it is.
    pub(crate) fn go_on_from(&mut self, mark: &LiveMark, waiting: Option<&Waiting>) -> bool {
        if self.owns(mark) {
            (self.mark, self.waiting) = (Some(mark.clone()), waiting.cloned().unwrap_or_default());
        }
        self.owns(mark)
    }

    pub(crate) fn owns(&self, mark: &LiveMark) -> bool {
        self.tap.mark().journal == mark.journal
    }

    pub(crate) fn go_on_from_pipe(&mut self, mark: &PipeMark) {
        self.mark = Some(LiveMark::of_pipe(mark, self.tap.mark().journal, self.judge.lateness));
    }

    /// Has it give [`Decoded::late`].
    pub fn keeping_late_rows(mut self) -> Self {
        self.judge.keeps_late_rows = true;
        self
    }

    /// Whether it may have events of `stream`.
    pub fn feeds(&self, stream: StreamId) -> bool {
        self.judge.layout.targets.iter().any(|target| target.stream == Some(stream))
    }

    fn first_mark(&self) -> LiveMark {
        self.mark.clone().unwrap_or_else(|| self.tap.mark())
    }

    fn bookmark_at(&self, mark: LiveMark, waiting: Waiting) -> Bookmark {
        Bookmark { source: self.number(), name: self.name().clone(), reached: Reached::Live(mark.into(), waiting) }
    }

    /// How far it has been read before its first round.
    pub fn bookmark(&self) -> Bookmark {
        self.bookmark_at(self.first_mark(), self.waiting.clone())
    }

    /// Starts reading. `wake` is called after each round is sent.
    pub fn start(mut self, threads: usize, wake: impl Fn() + Send + Clone + 'static) -> Rounds {
        let ((sender, receiver), (first_turn, baton), mark) = (bounded(2), bounded(1), self.first_mark());
        self.tap.go_back_to(mark.clone(), wake.clone());
        let rows_ahead =
            RowsAhead::new(&std::mem::take(&mut self.waiting), &self.judge.plan.limits, self.judge.is_text);
        first_turn.send(Baton { mark, rows_ahead }).expect("the receiver is at hand");
        let shared = Arc::new(Shared { live: self, is_stopped: AtomicBool::new(false), turn: Mutex::new(baton) });
        for _ in 0..threads {
            let (shared, sender, wake) = (shared.clone(), sender.clone(), wake.clone());
            thread::spawn(move || {
                while shared.take_turn(&sender).is_some() {
                    wake();
                }
                drop((sender, shared));
                wake();
            });
        }
        Rounds { receiver, shared }
    }
}

impl Shared {
    /// Takes, parses and sends one round. Returns `None` when there is no more to do.
    fn take_turn(&self, sender: &Sender<Round>) -> Option<()> {
        let (Live { judge, tap, most_lines, .. }, (pass_on, next_turn)) = (&self.live, bounded(1));
        let (taken, turn) = {
            let turn = &mut *self.turn.lock().ok()?;
            (tap.take(*most_lines, &self.is_stopped), std::mem::replace(turn, next_turn))
        };
        let taken = match taken {
            Taken::Items(items, entries) => tap.sync(entries).map(|()| items).map_err(|error| Err(error.to_string())),
            Taken::End(end) => Err(end),
            Taken::Stopped => return None,
        };
        let mut items = match taken {
            Ok(items) => items,
            Err(end) => {
                turn.recv().ok()?;
                _ = sender.send(Round::End(end.map_err(|cause| Error::new(self.live.name(), cause))));
                return None;
            }
        };
        let owed = items.last_mut().and_then(|last| Some((last.reply.take()?, verdict_of(last)?)));
        let parcel = parcel(items);
        let parsed = judge.parse(&parcel);
        let mut baton = turn.recv().ok()?;
        let ((decoded, waiting), mark) = (judge.settle(&parcel, parsed, &mut baton), &baton.mark);
        owed.into_iter().for_each(|(reply, verdict)| _ = reply.send(verdict(&decoded)));
        tap.note_read(mark.clone());
        let bookmark = self.live.bookmark_at(mark.clone(), waiting);
        sender.send(Round::Rows(decoded, mark.clock.watermark, bookmark.into())).ok()?;
        // The thread that is next may have been stopped.
        _ = pass_on.send(baton);
        Some(())
    }
}

fn parcel(mut items: Vec<Item>) -> Parcel {
    let first_line = items
        .iter()
        .filter_map(|item| item.entry.lines())
        .find(|lines| !lines.is_empty())
        .map_or(0, |lines| lines.start);
    let mut text = std::mem::take(&mut items[0].text);
    items.iter().for_each(|item| text.extend_from_slice(&item.text));
    Parcel { entries: items.into_iter().map(|item| item.entry).collect(), chunk: Chunk::of_rows(text, first_line) }
}

/// What gives the verdict on `item`, which has the only rows of a round.
fn verdict_of(item: &Item) -> Option<impl FnOnce(&Decoded) -> Verdict + use<>> {
    let first = item.entry.lines()?.start;
    let rows = item.text.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).count();
    Some(move |decoded: &Decoded| {
        let own = decoded.bad_rows.iter().filter(|row| row.position.line() >= first);
        let mut rejected: Vec<_> = own.map(|row| (row.position.line() - first + 1, row.cause.clone())).collect();
        rejected.sort();
        Verdict { accepted: rows.saturating_sub(rejected.len()) as u64, unread: decoded.counts.unread, rejected }
    })
}
