//! Parses the entries of a round, and judges row by row which are late.

use std::cell::Cell;
use std::sync::Arc;

use epl_compiler::plan::{LATE_STREAM, LINEAGE, StreamId};
use epl_compiler::time::{Micros, format_duration, to_millis};
use epl_compiler::{Plan, Value};
use timely_epl::Events;
use timely_epl::data::{Batch, Column};

use super::clock::{Clock, Times};
use super::entry::Entry;
use crate::chunker::Chunk;
use crate::decode::{BadRow, Decoded, bad_row, decode_stamped};
use crate::format::Record;
use crate::layout::Layout;

/// All that a plan has a say in.
pub(crate) struct Judge {
    pub source_name: String,
    pub layout: Layout,
    /// How far a row may be behind the latest one before it.
    pub lateness: Micros,
    pub plan: Arc<Plan>,
    pub keeps_late_rows: bool,
}

/// Entries, and the text of them all.
pub(super) struct Parcel {
    pub entries: Vec<Entry>,
    pub chunk: Chunk,
}

struct LateRow {
    row: BadRow,
    stream: String,
    end: Micros,
    noticed: Micros,
    /// Whether a query reads its stream. If none does nothing is lost, but the late stream still tells of it.
    is_read: bool,
}

impl Judge {
    /// `admit` is asked about each good row, with the index of its entry, its end, whether that is its arrival time, and
    /// whether a query reads it.
    #[inline(always)]
    fn decode(
        &self,
        parcel: &Parcel,
        mut admit: impl FnMut(&Record<'_>, usize, (Micros, bool), bool) -> bool,
    ) -> Decoded {
        let (current, end_line, stamped_line) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let entry_of = |line: u64| {
            if line >= end_line.get() {
                let has_line = |&at: &usize| parcel.entries[at].lines().is_some_and(|lines| lines.contains(&line));
                current.set((current.get()..parcel.entries.len()).find(has_line).expect("each line is in an entry"));
                end_line.set(parcel.entries[current.get()].lines().map_or(0, |lines| lines.end));
            }
            current.get()
        };
        let stamp = |line| {
            stamped_line.set(line);
            parcel.entries[entry_of(line)].stamp(line)
        };
        decode_stamped(&self.layout, &parcel.chunk, stamp, |record, end, is_read| {
            admit(record, entry_of(record.line), (end, stamped_line.get() == record.line), is_read)
        })
    }

    /// Most parcels have no late row, so each is parsed on that assumption before its turn comes.
    pub(super) fn parse(&self, parcel: &Parcel) -> (Decoded, Vec<Times>) {
        let mut times = vec![Times::NONE; parcel.entries.len()];
        let decoded = self.decode(parcel, |_, entry, (end, is_stamped), _| {
            times[entry].add(end, is_stamped, parcel.entries[entry].wall);
            true
        });
        (decoded, times)
    }

    /// Moves `clock` past a parcel that has been parsed, and takes out its late rows.
    pub(super) fn settle(
        &self,
        parcel: &Parcel,
        (decoded, times): (Decoded, Vec<Times>),
        clock: &mut Clock,
    ) -> Decoded {
        // For each entry that may have late rows, the clock before it.
        let mut doubtful = Vec::new();
        for (entry, times) in parcel.entries.iter().zip(times) {
            let may_refuse = clock.may_refuse(entry, times, self.lateness);
            doubtful.push(may_refuse.then(|| (clock.clone(), clock.ceiling(entry), Times::NONE)));
            clock.pass(entry, times, self.lateness);
        }
        if doubtful.iter().all(Option::is_none) {
            return decoded;
        }
        let mut late: Vec<LateRow> = Vec::new();
        let mut decoded = self.decode(parcel, |record, entry, (end, is_stamped), is_read| {
            let Some((clock, ceiling, times)) = &mut doubtful[entry] else { return true };
            times.add(end, is_stamped, parcel.entries[entry].wall);
            let watermark = clock.within(*times, *ceiling, self.lateness);
            if end < watermark {
                let noticed = watermark.saturating_add(self.lateness);
                let cause = match clock.is_idle && watermark == clock.watermark {
                    true => format!(
                        "it is late: {} behind the clock, which --idle moved on while the source was quiet",
                        format_duration(watermark - end)
                    ),
                    false => format!("it is late: {} behind an earlier row", format_duration(noticed - end)),
                };
                let row = BadRow { lateness: Some(noticed - end), ..bad_row(&self.layout, record, cause) };
                late.push(LateRow { row, stream: self.layout.stream_name(record), end, noticed, is_read });
            }
            end >= watermark
        });
        if self.keeps_late_rows {
            let is_late = |line| late.binary_search_by_key(&line, |late| late.row.position.line()).is_ok();
            decoded.late = self.decode(parcel, |record, _, _, _| is_late(record.line)).events;
        }
        decoded.events.extend(self.plan.input(LATE_STREAM).map(|stream| self.late_events(stream, &late)));
        for late in late.into_iter().filter(|late| late.is_read) {
            self.plan.input(&late.stream).into_iter().for_each(|id| *decoded.counts.late.entry(id).or_default() += 1);
            decoded.bad_rows.push(late.row);
        }
        decoded
    }

    /// Each late row as an event at the time at which it was noticed.
    fn late_events(&self, stream: StreamId, late: &[LateRow]) -> Events {
        let value = |name: &str, late: &LateRow| -> Value {
            match name {
                "stream" => late.stream.as_str().into(),
                "source" => self.source_name.as_str().into(),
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
