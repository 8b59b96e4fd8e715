//! Parses the entries of a round, and judges row by row which are late or too far ahead.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use epl_compiler::plan::{LATE_STREAM, LINEAGE, StreamId};
use epl_compiler::time::{self, Micros, format_duration, to_millis};
use epl_compiler::{Plan, Value};
use timely_epl::Events;
use timely_epl::data::{Batch, Column};

use super::Baton;
use super::ahead::FAR;
use super::clock::Times;
use super::entry::{Change, Entry};
use super::tap::ENTRY_BYTES;
use super::waiting::{RowAhead, Stretch, Waiting};
use crate::chunker::Chunk;
use crate::decode::{BadRow, Decoded, bad_row, decode_columns, decode_stamped};
use crate::format::Record;
use crate::layout::Layout;
use crate::sort::end_of;

/// All that a plan has a say in.
pub(crate) struct Judge {
    pub source_name: String,
    pub layout: Layout,
    /// How far a row may be behind the latest one before it.
    pub lateness: Micros,
    pub plan: Arc<Plan>,
    pub keeps_late_rows: bool,
    /// Whether the source is a pipe or a followed file, and not one of messages.
    pub is_text: bool,
}

/// Entries, and the text of them all.
pub(super) struct Parcel {
    pub entries: Vec<Entry>,
    pub chunk: Chunk,
}

impl Parcel {
    /// Rows that have been copied out of their entries. Each arrives at its time, should a plan find none in it.
    pub fn of_copies(rows: &[Arc<RowAhead>]) -> Self {
        let entry = |row: &Arc<RowAhead>| {
            let (lane, lines) = (String::new(), row.line..row.line + 1);
            Entry { wall: row.end, change: Change::Rows { lane, lines, first_stamp: row.end, position: None } }
        };
        let text = rows.iter().flat_map(|row| [&row.text[..], b"\r\n"]).collect::<Vec<_>>().concat();
        let chunk = Chunk { lines: rows.iter().map(|row| row.line).collect(), ..Chunk::of_rows(text, 0) };
        Self { entries: rows.iter().map(entry).collect(), chunk }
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
        if let Some(decoded) = decode_columns(&self.layout, &parcel.chunk) {
            let ends = decoded.events[0].batch.end_times();
            let row = |line: u64| ends.len().min(line.saturating_sub(parcel.chunk.place.first_line) as usize);
            for (entry, times) in parcel.entries.iter().zip(&mut times) {
                let own = entry.lines().map_or(&[][..], |lines| &ends[row(lines.start)..row(lines.end)]);
                own.iter().for_each(|&end| times.add(end, false, entry.wall));
            }
            return (decoded, times);
        }
        let decoded = self.decode(parcel, |_, entry, (end, is_stamped), _| {
            times[entry].add(end, is_stamped, parcel.entries[entry].wall);
            true
        });
        (decoded, times)
    }

    /// Moves `baton` past a parcel that has been parsed, and takes out the rows that are late or too far ahead. Also
    /// says where the others are to be found while they wait.
    pub(super) fn settle(
        &self,
        parcel: &Parcel,
        (mut decoded, times): (Decoded, Vec<Times>),
        Baton { mark, rows_ahead }: &mut Baton,
    ) -> (Decoded, Waiting) {
        let (first, clock, mut latest) = (mark.totals.entries, &mut mark.clock, Micros::MIN);
        // For each entry that may have rows to refuse, the clock before it.
        let mut doubtful = Vec::new();
        for (entry, times) in parcel.entries.iter().zip(times) {
            let may_refuse = clock.may_refuse(entry, times, self.lateness) || times.furthest > entry.wall + FAR;
            doubtful.push(may_refuse.then(|| (clock.clone(), clock.ceiling(entry), Times::NONE)));
            clock.pass(entry, times, self.lateness);
            mark.totals.add(entry);
            latest = latest.max(times.latest_near);
        }
        let (mut left_out, mut ahead) = (Vec::new(), Vec::new());
        if doubtful.iter().any(Option::is_some) {
            let (mut late, mut refused) = (Vec::new(), Vec::new());
            decoded = self.decode(parcel, |record, entry, (end, is_stamped), is_read| {
                let Some((clock, ceiling, times)) = &mut doubtful[entry] else { return true };
                let (line, wall) = (record.line, parcel.entries[entry].wall);
                times.add(end, is_stamped, wall);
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
                    late.push(self.late_row(record, (end, noticed), is_read, cause));
                    left_out.push((line, Some(noticed)));
                    return false;
                } else if end > wall + FAR {
                    left_out.push((line, None));
                    if !is_read {
                        return true;
                    } else if let Err(cause) = rows_ahead.admit(end, record.text, wall) {
                        refused.push(bad_row(&self.layout, record, cause));
                        return false;
                    }
                    ahead.push(Arc::new(RowAhead { line, end, text: record.text.into() }));
                }
                true
            });
            decoded.bad_rows.extend(refused);
            if self.plan.input(LATE_STREAM).is_some() {
                latest = late.iter().map(|late| late.noticed).fold(latest, Micros::max);
            }
            self.report_late(parcel, late, &mut decoded);
        }
        left_out.extend(decoded.bad_rows.iter().map(|row| (row.position.line(), None)));
        left_out.sort_by_key(|row| row.0);
        left_out.dedup_by_key(|row| row.0);
        let bytes = parcel.chunk.bytes.len() + parcel.entries.len() * ENTRY_BYTES;
        (decoded, Waiting::of_round(Stretch { entries: first..mark.totals.entries, bytes, latest, left_out }, ahead))
    }

    fn late_row(&self, record: &Record<'_>, (end, noticed): (Micros, Micros), is_read: bool, cause: String) -> LateRow {
        let row = BadRow { lateness: Some(noticed - end), ..bad_row(&self.layout, record, cause) };
        LateRow { row, stream: self.layout.stream_name(record), end, noticed, is_read }
    }

    fn report_late(&self, parcel: &Parcel, late: Vec<LateRow>, decoded: &mut Decoded) {
        if self.keeps_late_rows {
            let is_late = |line| late.binary_search_by_key(&line, |late| late.row.position.line()).is_ok();
            decoded.late = self.decode(parcel, |record, _, _, _| is_late(record.line)).events;
        }
        decoded.events.extend(self.plan.input(LATE_STREAM).map(|stream| self.late_events(stream, &late)));
        for late in late.into_iter().filter(|late| late.is_read) {
            self.plan.input(&late.stream).into_iter().for_each(|id| *decoded.counts.late.entry(id).or_default() += 1);
            decoded.bad_rows.push(late.row);
        }
    }

    /// The events at `times` of a parcel that an earlier run has judged, whose verdicts stand. See [`Stretch`].
    pub(super) fn read_again(
        &self,
        parcel: &Parcel,
        left_out: &[(u64, Option<Micros>)],
        times: &RangeInclusive<Micros>,
    ) -> Decoded {
        let verdict = |line| left_out.binary_search_by_key(&line, |row| row.0).ok().map(|at| left_out[at].1);
        let mut late = Vec::new();
        let mut decoded = self.decode(parcel, |record, _, (end, _), is_read| match verdict(record.line) {
            None => times.contains(&end),
            Some(noticed) => {
                let noticed = noticed.filter(|noticed| times.contains(noticed));
                late.extend(noticed.map(|noticed| self.late_row(record, (end, noticed), is_read, String::new())));
                false
            }
        });
        decoded.events.extend(self.plan.input(LATE_STREAM).map(|stream| self.late_events(stream, &late)));
        decoded.bad_rows.retain(|row| verdict(row.position.line()).is_none());
        if !decoded.bad_rows.is_empty() {
            // Those that the clock has passed would have been of no use anyway.
            let mut waiting = BTreeSet::new();
            self.layout.reader.for_each(&parcel.chunk, None, |record| {
                let own = Some(end_of(&self.layout, record)).filter(|&end| end > -time::LIMIT);
                let has_line = |entry: &&Entry| entry.lines().is_some_and(|lines| lines.contains(&record.line));
                let end = own.or_else(|| Some(parcel.entries.iter().find(has_line)?.stamp(record.line)));
                waiting.extend(end.filter(|end| times.contains(end)).map(|_| record.line));
            });
            decoded.bad_rows.retain(|row| waiting.contains(&row.position.line()));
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
