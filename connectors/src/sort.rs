//! The external sort, for a file whose chunks overlap in time by more than memory should hold.
//!
//! The engine merges sorted batches anyway, and keeps only those that its watermark lies within. So it is enough to
//! sort the file in runs and to cut each run into small chunks: one chunk of each run is then in memory at a time.
//! If there are too many runs even for that, the chunks are sorted again, which makes fewer of them overlap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::ops::Range;
use std::thread;

use epl_compiler::time::Micros;

use crate::ReadOptions;
use crate::chunker::ChunkPlace;
use crate::format::Record;
use crate::layout::Layout;
use crate::source::SourceInfo;

/// About how much more memory rows take as events than as text.
const GROWTH: usize = 4;
/// A run takes an eighth of the memory as text and up to as much again for its keys, so this many fit at once.
const RUNS_AT_ONCE: usize = 3;
const LARGEST_SORTED_CHUNK: usize = 64 << 10;

/// A chunk, and the ends of its earliest and latest events.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub place: ChunkPlace,
    pub least: Micros,
    pub greatest: Micros,
}

/// The most bytes of earlier chunks that still have events to give when a chunk's turn comes.
fn overlap(spans: &mut [Span]) -> usize {
    spans.sort_by_key(|span| span.least);
    let (mut open, mut held, mut most) = (BinaryHeap::new(), 0, 0);
    for span in spans {
        while let Some(&(_, length)) = open.peek().filter(|&&(Reverse(greatest), _)| greatest <= span.least) {
            held -= length;
            open.pop();
        }
        most = most.max(held);
        held += span.place.length;
        open.push((Reverse(span.greatest), span.place.length));
    }
    most
}

/// Sorts `spans` until reading them in order of time takes no more than `allowance` bytes of memory, or sorting no
/// longer helps.
pub(crate) fn bound_overlap(
    (source, layout): (&SourceInfo, &Layout),
    spans: &mut Vec<Span>,
    allowance: usize,
    options: &ReadOptions,
) -> io::Result<()> {
    let (run_bytes, mut before) = (options.memory / 8, usize::MAX);
    loop {
        let held = overlap(spans);
        if held <= allowance / GROWTH || held > before / 2 {
            return Ok(());
        }
        before = held;
        options.meter.begin("sorting", spans.len() as u64);
        let mut size = 0;
        let runs = spans.split_inclusive(|span| {
            size = if size >= run_bytes { 0 } else { size } + span.place.length;
            size >= run_bytes
        });
        let (runs, mut sorted): (Vec<&[Span]>, _) = (runs.collect(), Vec::new());
        let sort = |run| sort_run(source, layout, run, LARGEST_SORTED_CHUNK.min(run_bytes / 32), options);
        for runs in runs.chunks(options.threads.min(RUNS_AT_ONCE)) {
            thread::scope(|scope| {
                let threads: Vec<_> = runs.iter().map(|run| scope.spawn(|| sort(run))).collect();
                let join = |thread: thread::ScopedJoinHandle<'_, _>| thread.join().expect("sorting does not panic");
                threads.into_iter().try_for_each(|thread| join(thread).map(|run: Vec<Span>| sorted.extend(run)))
            })?;
        }
        *spans = sorted;
    }
}

struct Row {
    end: Micros,
    line: u64,
    text: Range<u32>,
    /// Whether it may have an unclosed quote, which another row after it in the chunk could close.
    must_be_last: bool,
}

/// The time by which a row is sorted. It is the least of all for one that has none.
pub(crate) fn end_of(layout: &Layout, record: &Record<'_>) -> Micros {
    let Ok(Some(heading)) = layout.heading(record) else { return Micros::MIN };
    heading.time.micros(heading.time_field.and_then(|field| layout.time_fields[field].unit))
}

fn sort_run(
    source: &SourceInfo,
    layout: &Layout,
    run: &[Span],
    chunk_bytes: usize,
    options: &ReadOptions,
) -> io::Result<Vec<Span>> {
    let (mut texts, mut rows) = (Vec::with_capacity(run.iter().map(|span| span.place.length).sum()), Vec::new());
    for span in run {
        layout.reader.for_each(&source.read(span.place)?, Some(layout.last_heading_slot()), |record| {
            let (start, must_be_last) = (texts.len() as u32, record.has_quotes && record.fault.is_some());
            texts.extend_from_slice(record.text);
            let text = start..texts.len() as u32;
            rows.push(Row { end: end_of(layout, record), line: record.line, text, must_be_last });
        });
        options.meter.add(1);
    }
    rows.sort_unstable_by_key(|row| (row.end, row.line));

    let (mut spans, mut bytes, mut first) = (Vec::new(), Vec::new(), 0);
    for (index, row) in rows.iter().enumerate() {
        bytes.extend_from_slice(&texts[row.text.start as usize..row.text.end as usize]);
        bytes.extend_from_slice(b"\r\n");
        if bytes.len() >= chunk_bytes || row.must_be_last || index + 1 == rows.len() {
            let (rows, length) = (&rows[first..=index], bytes.len());
            bytes.extend(rows.iter().flat_map(|row| row.line.to_le_bytes()));
            let offset = source.spool.append(&bytes)?;
            let place = ChunkPlace { offset, length, first_line: 0, is_spooled: true, sorted_rows: rows.len() };
            spans.push(Span { place, least: rows[0].end, greatest: row.end });
            bytes.clear();
            first = index + 1;
        }
    }
    Ok(spans)
}
