//! A source that can be read only once. Several threads parse it, and lateness is judged row by row, in order.

use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::{Receiver, Sender, bounded};
use epl_compiler::plan::{LATE_STREAM, LINEAGE, StreamId};
use epl_compiler::time::{Micros, format_duration, to_millis};
use epl_compiler::{Plan, Value};
use timely_epl::Events;
use timely_epl::data::{Batch, Column};

use crate::Error;
use crate::chunker::{Chunk, Chunker};
use crate::decode::{BadRow, Decoded, bad_row, decode};
use crate::layout::Layout;
use crate::source::Source;

/// What a live source yields. The last is `End`, unless one of its threads panics.
pub enum Round {
    /// The next rows, and the watermark that holds after them.
    Rows(Decoded, Micros),
    /// The source has ended, or has failed.
    End(Result<(), Error>),
}

/// A pipe, or anything else that is not a regular file.
pub struct Live {
    pub(crate) source: Source,
    pub(crate) layout: Layout,
    /// The chunks that were read to find the unit of time.
    pub(crate) read_ahead: Vec<Chunk>,
    pub(crate) chunker: Chunker,
    /// How far a row may be behind the latest one before it.
    pub(crate) lateness: Micros,
    pub(crate) plan: Arc<Plan>,
}

/// The end of the latest event so far. Whoever holds it is next to send its rows.
type Baton = Option<Micros>;

struct Shared {
    source: Source,
    layout: Layout,
    lateness: Micros,
    plan: Arc<Plan>,
    /// The reader, and where the thread that reads next will get the baton.
    reader: Mutex<(std::vec::IntoIter<Chunk>, Chunker, Receiver<Baton>)>,
}

impl Live {
    /// Starts reading. `wake` is called after each round is sent. The threads wait while the receiver is behind, and
    /// stop once it is dropped.
    pub fn start(self, threads: usize, wake: impl Fn() + Send + Clone + 'static) -> Receiver<Round> {
        let Live { source, layout, read_ahead, chunker, lateness, plan } = self;
        let ((sender, receiver), (first_turn, baton)) = (bounded(2), bounded(1));
        first_turn.send(None).expect("the receiver is at hand");
        let shared = Arc::new(Shared {
            source,
            layout,
            lateness,
            plan,
            reader: Mutex::new((read_ahead.into_iter(), chunker, baton)),
        });
        for _ in 0..threads {
            let (shared, sender, wake) = (shared.clone(), sender.clone(), wake.clone());
            thread::spawn(move || {
                while shared.take_turn(&sender).is_some() {
                    wake();
                }
                wake();
            });
        }
        receiver
    }
}

impl Shared {
    /// Reads, parses and sends one chunk. Returns `None` when there is no more to do.
    fn take_turn(&self, sender: &Sender<Round>) -> Option<()> {
        let (pass_on, next_turn) = bounded(1);
        let (chunk, turn) = {
            let (read_ahead, chunker, turn) = &mut *self.reader.lock().ok()?;
            (
                read_ahead.next().map_or_else(|| chunker.next_chunk(), |chunk| Ok(Some(chunk))),
                std::mem::replace(turn, next_turn),
            )
        };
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
        sender.send(Round::Rows(decoded, latest.map_or(Micros::MIN, |latest| latest - self.lateness))).ok()?;
        pass_on.send(latest).ok()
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
