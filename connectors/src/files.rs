//! Regular files, as chunks in order of their least time.

mod progress;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread;

use epl_compiler::time::Micros;
use timely_epl::data::Position;

use crate::bookmark::{Digester, RowSet};
use crate::chunker::{Chunk, ChunkPlace};
use crate::decode::{Decoded, decode, decode_columns};
use crate::layout::{Layout, TIMELESS};
use crate::sort::Span;
use crate::source::{CHANGED, SourceInfo};
use crate::survey::{Survey, Surveyor};
use crate::times::Written;
use crate::{Error, Meter, Peers};

/// A chunk, with the least and the greatest number and date in each time field.
pub(crate) type SurveyedChunk = (ChunkPlace, Vec<(Option<usize>, Written)>);

/// Surveys a whole file. The threads take turns to read, and parse side by side.
pub(crate) fn survey(
    surveyor: &Surveyor,
    chunks: impl Iterator<Item = io::Result<Chunk>> + Send,
    threads: usize,
    peers: Option<&dyn Peers>,
) -> io::Result<(Survey, Vec<SurveyedChunk>)> {
    let (reading, all) =
        (Mutex::new(Reading { chunks, count: 0, digest: 0 }), Mutex::new((surveyor.empty(), Vec::new())));
    let survey_next = || -> io::Result<bool> {
        let Some(chunk) = reading.lock().expect("no other reader panicked").next_own(peers)? else { return Ok(false) };
        let survey = surveyor.survey(&chunk, u64::MAX);
        let extremes = survey
            .times
            .iter()
            .enumerate()
            .flat_map(|(field, census)| census.extremes().map(move |time| (Some(field), time)));
        let extremes = extremes.chain(survey.has_timeless.then_some((None, TIMELESS)));
        let mut all = all.lock().expect("no other reader panicked");
        all.1.push((chunk.place, extremes.collect()));
        all.0.absorb(survey);
        Ok(true)
    };
    let survey_rest = || -> io::Result<()> {
        while survey_next()? {}
        Ok(())
    };
    // A file of one chunk is not worth starting threads for.
    if survey_next()? && survey_next()? {
        thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(survey_rest)).collect();
            survey_rest()
                .and(helpers.into_iter().try_for_each(|helper| helper.join().expect("no other reader panicked")))
        })?;
    }
    let (mut survey, mut chunks) = all.into_inner().expect("no reader panicked");
    if let Some(peers) = peers {
        let digest = reading.into_inner().expect("no reader panicked").digest;
        let own = (digest, std::mem::replace(&mut survey, surveyor.empty()), std::mem::take(&mut chunks));
        for (process, share) in peers.gather(serde_json::to_vec(&own)?)?.into_iter().enumerate() {
            let (their_digest, more, their_chunks): (u64, Survey, Vec<SurveyedChunk>) = serde_json::from_slice(&share)?;
            if their_digest != digest {
                return Err(io::Error::other(format!("process {process} has a different copy of this file")));
            }
            survey.absorb(more);
            chunks.extend(their_chunks);
        }
    }
    chunks.sort_by_key(|chunk: &SurveyedChunk| chunk.0.first_line);
    Ok((survey, chunks))
}

/// How far a survey has read.
struct Reading<I> {
    chunks: I,
    count: usize,
    /// Of all the chunks so far, if there are peers to compare it with.
    digest: u64,
}

impl<I: Iterator<Item = io::Result<Chunk>>> Reading<I> {
    /// The next chunk that is this process's to parse.
    fn next_own(&mut self, peers: Option<&dyn Peers>) -> io::Result<Option<Chunk>> {
        let Some(peers) = peers else { return self.chunks.next().transpose() };
        while let Some(chunk) = self.chunks.next().transpose()? {
            self.digest = foldhash::quality::FixedState::with_seed(self.digest).hash_one(&chunk.bytes);
            self.count += 1;
            if (self.count - 1) % peers.count() == peers.index() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

/// The source and index of a chunk, and its rows by line.
type ChunkRows = (Option<(usize, usize)>, BTreeMap<u64, String>);

struct Opened {
    source: SourceInfo,
    layout: Layout,
    /// In the order of the file.
    chunks: Vec<ChunkPlace>,
    /// Its digest and the number after that of its last line, if bookmarks are taken.
    text: Option<(Digester, u64)>,
    /// The rows that earlier runs have read.
    spent: RowSet,
    /// Whether those are the rows of a table, which no run has really read.
    is_new_table: bool,
}

/// The regular files of a run. A file in any order, even newest first, is served in an order in which the least
/// time of the next chunk is a watermark.
#[derive(Default)]
pub struct Files {
    /// By the source's number.
    files: BTreeMap<usize, Opened>,
    /// Each chunk with its source, in order of their least time.
    schedule: Vec<(usize, Span)>,
    meter: Arc<Meter>,
    /// The rows of the chunk that [`Files::row_text`] read last.
    recent: Mutex<ChunkRows>,
}

impl Files {
    /// `chunks` are the file's own, and `spans` are those that are served, which differ if it has been sorted.
    pub(crate) fn add(
        &mut self,
        (source, layout): (SourceInfo, Layout),
        text: Option<(Digester, u64)>,
        chunks: Vec<ChunkPlace>,
        spans: &[Span],
    ) {
        self.schedule.extend(spans.iter().map(|&span| (source.number, span)));
        let (spent, is_new_table) = Default::default();
        self.files.insert(source.number, Opened { source, layout, chunks, text, spent, is_new_table });
    }

    pub(crate) fn finish(&mut self, meter: Arc<Meter>) {
        self.schedule.sort_by_key(|chunk| chunk.1.least);
        meter.begin("running", self.schedule.len() as u64);
        self.meter = meter;
    }

    /// The number of chunks.
    pub fn chunk_count(&self) -> usize {
        self.schedule.len()
    }

    /// No event of this chunk, or of a later one, ends before this.
    pub fn least_time(&self, chunk: usize) -> Micros {
        self.schedule[chunk].1.least
    }

    /// Reads and parses one chunk.
    pub fn load(&self, chunk: usize) -> Result<Decoded, Error> {
        let (source, span) = self.schedule[chunk];
        let file = &self.files[&source];
        let chunk = file.read_rest(&span).map_err(|error| file.source.error(error))?;
        self.meter.add(1);
        let decoded =
            decode_columns(&file.layout, &chunk).unwrap_or_else(|| decode(&file.layout, &chunk, |_, _, _| true));
        let is_as_surveyed =
            decoded.events.iter().all(|events| events.batch.end_times().iter().all(|&end| end >= span.least));
        if is_as_surveyed { Ok(decoded) } else { Err(file.source.error(CHANGED)) }
    }

    /// The text of the row at `position`, if that is in one of these files.
    pub fn row_text(&self, position: Position) -> Option<String> {
        let file = self.files.get(&position.source())?;
        let index = file.chunks.partition_point(|chunk| chunk.first_line <= position.line()).checked_sub(1)?;
        let (key, rows) = &mut *self.recent.lock().ok()?;
        if key.replace((position.source(), index)) != Some((position.source(), index)) {
            rows.clear();
            let keep = |record: &crate::format::Record<'_>| {
                _ = rows.insert(record.line, String::from_utf8_lossy(record.text).into())
            };
            file.layout.reader.for_each(&file.source.read(file.chunks[index]).ok()?, Some(0), keep);
        }
        rows.get(&position.line()).cloned()
    }
}
