//! A source that can be read only once. Several threads parse it, and lateness is judged row by row, in order.

mod tape;

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded};
use epl_compiler::plan::{LATE_STREAM, LINEAGE, StreamId};
use epl_compiler::time::{Micros, format_duration, to_millis};
use epl_compiler::{Plan, Value};
use timely_epl::Events;
use timely_epl::data::{Batch, Column};

pub(crate) use self::tape::Tape;
use crate::Error;
use crate::bookmark::{Bookmark, PipeMark, Reached};
use crate::chunker::Chunk;
use crate::decode::{BadRow, Decoded, bad_row, decode};
use crate::layout::Layout;
use crate::source::Source;

/// What a live source yields. The last is `End`, unless one of its threads panics.
pub enum Round {
    /// The next rows, the watermark that holds after them, and how far the source has been read with them.
    Rows(Decoded, Micros, Box<Bookmark>),
    /// The source has ended, or has failed.
    End(Result<(), Error>),
}

/// A pipe, or anything else that is not a regular file.
pub struct Live {
    pub(crate) source: Source,
    pub(crate) layout: Layout,
    pub(crate) tape: Tape,
    /// How far a row may be behind the latest one before it.
    pub(crate) lateness: Micros,
    pub(crate) plan: Arc<Plan>,
    pub(crate) has_gap: bool,
}

/// A live source that is being read.
pub struct Rounds {
    /// Its threads wait while this is behind, and stop once it is dropped.
    pub receiver: Receiver<Round>,
    flow: Arc<Flow>,
}

#[derive(Default)]
struct Flow {
    is_stopped: AtomicBool,
    /// The chunks that have been read and not yet sent, and one more if the tape holds rows.
    under_way: AtomicUsize,
}

impl Rounds {
    /// Whether [`Rounds::stop`] has been called. Its threads then end with no [`Round::End`].
    pub fn is_stopped(&self) -> bool {
        self.flow.is_stopped.load(Ordering::SeqCst)
    }

    /// Has it read no more. Returns whether all that it has read has been received.
    pub fn stop(&self) -> bool {
        self.flow.is_stopped.store(true, Ordering::SeqCst);
        self.flow.under_way.load(Ordering::SeqCst) == 0 && self.receiver.is_empty()
    }
}

/// The end of the latest event so far. Whoever holds it is next to send its rows.
type Baton = Option<Micros>;

struct Shared {
    source: Source,
    layout: Layout,
    lateness: Micros,
    plan: Arc<Plan>,
    /// The reader, and where the thread that reads next will get the baton.
    reader: Mutex<(Tape, Receiver<Baton>)>,
    flow: Arc<Flow>,
}

fn bookmark(source: &Source, mark: PipeMark) -> Bookmark {
    Bookmark { source: source.number, name: source.name.clone(), reached: Reached::Pipe(mark) }
}

impl Live {
    pub(crate) fn name(&self) -> &String {
        &self.source.name
    }

    pub(crate) fn number(&self) -> usize {
        self.source.number
    }

    pub(crate) fn go_on_from(&mut self, saved: PipeMark) {
        self.has_gap = !self.tape.go_on_from(saved);
    }

    /// Whether it goes on after a checkpoint and does not start over, so that what was read after that is not read again.
    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// Whether it may have events of `stream`.
    pub fn feeds(&self, stream: StreamId) -> bool {
        self.layout.targets.iter().any(|target| target.stream == Some(stream))
    }

    /// How far it has been read before its first round.
    pub fn bookmark(&self) -> Bookmark {
        bookmark(&self.source, self.tape.mark.clone())
    }

    /// Starts reading. `wake` is called after each round is sent.
    pub fn start(self, threads: usize, wake: impl Fn() + Send + Clone + 'static) -> Rounds {
        let Live { source, layout, tape, lateness, plan, .. } = self;
        let ((sender, receiver), (first_turn, baton)) = (bounded(2), bounded(1));
        first_turn.send(tape.mark.latest).expect("the receiver is at hand");
        let flow = Arc::new(Flow { under_way: usize::from(tape.holds_rows()).into(), ..Flow::default() });
        let reader = Mutex::new((tape, baton));
        let shared = Arc::new(Shared { source, layout, lateness, plan, reader, flow: flow.clone() });
        for _ in 0..threads {
            let (shared, sender, wake) = (shared.clone(), sender.clone(), wake.clone());
            thread::spawn(move || {
                while shared.take_turn(&sender).is_some() {
                    wake();
                }
                wake();
            });
        }
        Rounds { receiver, flow }
    }
}

impl Shared {
    /// Reads, parses and sends one chunk. Returns `None` when there is no more to do.
    fn take_turn(&self, sender: &Sender<Round>) -> Option<()> {
        let (pass_on, next_turn) = bounded(1);
        let (chunk, mark, turn) = {
            let (tape, turn) = &mut *self.reader.lock().ok()?;
            let held_rows = tape.holds_rows();
            if !held_rows && self.flow.is_stopped.load(Ordering::SeqCst) {
                return None;
            }
            let chunk = tape.next_chunk();
            self.flow
                .under_way
                .fetch_add(1 + usize::from(tape.holds_rows()) - usize::from(held_rows), Ordering::SeqCst);
            (chunk, tape.mark.clone(), std::mem::replace(turn, next_turn))
        };
        let sent = self.send(chunk, mark, turn, sender);
        self.flow.under_way.fetch_sub(1, Ordering::SeqCst);
        pass_on.send(sent?).ok()
    }

    /// Returns the baton, unless the source has ended.
    fn send(
        &self,
        chunk: io::Result<Option<Chunk>>,
        mark: PipeMark,
        turn: Receiver<Baton>,
        sender: &Sender<Round>,
    ) -> Option<Baton> {
        let chunk = match chunk {
            Ok(Some(chunk)) => chunk,
            ended => {
                turn.recv().ok()?;
                _ = sender.send(Round::End(ended.map(|_| ()).map_err(|error| self.source.error(error))));
                return None;
            }
        };
        // Most chunks have no late row, so each is parsed on that assumption before its turn comes.
        let (mut earliest, mut latest, mut disorder) = (Micros::MAX, Micros::MIN, 0);
        let mut decoded = decode(&self.layout, &chunk, |_, end, _| {
            (earliest, latest) = (earliest.min(end), latest.max(end));
            disorder = disorder.max(latest - end);
            true
        });
        let before = turn.recv().ok()?;
        if disorder > self.lateness || before.is_some_and(|before| earliest < before - self.lateness) {
            decoded = self.decode_without_late_rows(&chunk, before);
        }
        let latest = before.max(decoded.counts.latest);
        let watermark = latest.map_or(Micros::MIN, |latest| latest - self.lateness);
        sender
            .send(Round::Rows(decoded, watermark, bookmark(&self.source, PipeMark { latest, ..mark }).into()))
            .ok()?;
        Some(latest)
    }

    fn decode_without_late_rows(&self, chunk: &Chunk, mut latest: Baton) -> Decoded {
        let mut late: Vec<LateRow> = Vec::new();
        let mut decoded = decode(&self.layout, chunk, |record, end, is_read| {
            let noticed = *latest.insert(latest.map_or(end, |latest| latest.max(end)));
            let is_late = noticed - end > self.lateness;
            if is_late {
                let cause = format!("it is late: {} behind an earlier row", format_duration(noticed - end));
                let row = BadRow { lateness: Some(noticed - end), ..bad_row(&self.layout, record, cause) };
                late.push(LateRow { row, stream: self.layout.stream_name(record), end, noticed, is_read });
            }
            !is_late
        });
        decoded.events.extend(self.plan.input(LATE_STREAM).map(|stream| self.late_events(stream, &late)));
        decoded.bad_rows.extend(late.into_iter().filter(|late| late.is_read).map(|late| late.row));
        decoded
    }

    /// Each late row as an event at the time at which it was noticed.
    fn late_events(&self, stream: StreamId, late: &[LateRow]) -> Events {
        let value = |name: &str, late: &LateRow| -> Value {
            match name {
                "stream" => late.stream.as_str().into(),
                "source" => self.source.name.as_str().into(),
                "line" => Value::Int(late.row.position.line() as i64),
                "time" => to_millis(late.end).into(),
                "lateness" => (-to_millis(late.end - late.noticed)).into(),
                LINEAGE => self.layout.lineage(late.row.position.line()),
                _ => late.row.text.as_str().into(),
            }
        };
        let fields = self.plan.streams[stream].fields.iter();
        let columns = fields
            .map(|field| Column::from_values(field.ty, late.iter().map(|late| value(&field.name, late))))
            .collect();
        let (ends, positions) = late.iter().map(|late| (late.noticed, late.row.position)).unzip();
        Events::new(Some(stream), Batch::new(ends, positions, columns))
    }
}

struct LateRow {
    row: BadRow,
    stream: String,
    end: Micros,
    noticed: Micros,
    /// Whether a query reads its stream. If none does nothing is lost, but the late stream still tells of it.
    is_read: bool,
}
