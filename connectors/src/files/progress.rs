//! Which rows of the files earlier runs have read, and which this one has.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::{Range, RangeInclusive};

use epl_compiler::plan::StreamId;
use epl_compiler::time::Micros;
use timely_epl::Events;

use super::{Files, Opened};
use crate::Error;
use crate::bookmark::{Bookmark, FileMark, Prefix, Reached, RowSet};
use crate::chunker::{Chunk, ChunkPlace};
use crate::decode::decode;
use crate::format::Reader;
use crate::sort::{Span, end_of};

impl Opened {
    fn end_line(&self) -> u64 {
        self.text.as_ref().map_or(u64::MAX, |text| text.1)
    }

    /// The lines among which a chunk's rows start.
    fn lines(&self, place: ChunkPlace) -> Range<u64> {
        let next = self.chunks.get(self.chunks.partition_point(|chunk| chunk.first_line <= place.first_line));
        let end = next.filter(|_| place.sorted_rows == 0).map_or(self.end_line(), |next| next.first_line);
        place.first_line..end
    }

    fn is_spent(&self, span: &Span) -> bool {
        self.spent.covers(self.lines(span.place), span.greatest)
    }

    /// The chunk, without the rows that earlier runs have read.
    pub(super) fn read_rest(&self, span: &Span) -> io::Result<Chunk> {
        let chunk = self.source.read(span.place)?;
        // A chunk's least time is that of its good rows, and a bad one counts as earlier than any.
        if !self.spent.touches(self.lines(span.place), Micros::MIN) {
            return Ok(chunk);
        }
        let mut rest = Chunk { bytes: Vec::new(), lines: Vec::new(), ..chunk };
        self.layout.reader.for_each(&chunk, Some(self.layout.last_heading_slot()), |record| {
            if !self.spent.covers(record.line..record.line + 1, end_of(&self.layout, record)) {
                rest.bytes.extend_from_slice(record.text);
                rest.bytes.extend_from_slice(b"\r\n");
                rest.lines.push(record.line);
            }
        });
        Ok(rest)
    }

    fn streams(&self) -> impl Iterator<Item = StreamId> {
        self.layout.targets.iter().filter_map(|target| target.stream)
    }

    /// Whether it has nothing but the rows of tables with no time, and is not what any of `bookmarks` has read.
    fn is_changed_table(&self, bookmarks: &[Bookmark]) -> bool {
        let (mut targets, text) = (self.layout.targets.iter(), self.text.as_ref().map(|text| text.0.prefix()));
        let is_known = |known: &Bookmark| matches!(&known.reached, Reached::File(mark) if Some(mark.text) == text);
        targets.all(|target| target.is_timeless || target.stream.is_none())
            && self.streams().next().is_some()
            && !bookmarks.iter().any(is_known)
    }
}

impl Files {
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> {
        self.files.values().map(|file| &file.source.name)
    }

    /// The tables that have no time field, and whose files are new or have changed since `bookmarks`. Such a file is
    /// the table as it is now, so the saved rows must make way for it.
    pub fn changed_tables(&self, bookmarks: &[Bookmark]) -> BTreeSet<StreamId> {
        self.files.values().filter(|file| file.is_changed_table(bookmarks)).flat_map(Opened::streams).collect()
    }

    /// The bookmarks that still hold, without those of the files of [`Files::changed_tables`].
    pub(crate) fn still_hold<'b>(&self, bookmarks: &'b [Bookmark]) -> Vec<&'b Bookmark> {
        let changed: Vec<&Opened> = self.files.values().filter(|file| file.is_changed_table(bookmarks)).collect();
        let is_of = |Bookmark { name, reached, .. }: &Bookmark, file: &Opened| {
            let starts_with = |text| file.text.iter().flat_map(|text| &text.0.found).any(|found| found.0 == text);
            file.source.name == *name || matches!(reached, Reached::File(mark) if starts_with(mark.text))
        };
        bookmarks.iter().filter(|bookmark| !changed.iter().any(|file| is_of(bookmark, file))).collect()
    }

    /// The number and name of each file that starts with `text`, and whether it goes on within the last line of that.
    pub(crate) fn starting_with(&self, text: Prefix) -> impl Iterator<Item = (usize, &String, bool)> {
        self.files.iter().filter_map(move |(&number, file)| {
            let found = file.text.as_ref()?.0.found.iter().find(|found| found.0 == text)?;
            Some((number, &file.source.name, found.1))
        })
    }

    /// Whether the half-written line that `mark` ends with passed for a row, and so may have been used.
    pub(crate) fn may_have_used_last_line(&self, source: usize, mark: &FileMark) -> Result<bool, Error> {
        let (file, line, length) = (&self.files[&source], mark.end_line - 1, mark.text.length);
        let has_line = |place: &&ChunkPlace| (place.offset + 1..=place.offset + place.length as u64).contains(&length);
        if !mark.rows.touches(line..line + 1, Micros::MIN) {
            return Ok(false);
        }
        let Some(&place) = file.chunks.iter().filter(|place| !place.is_spooled).find(has_line) else {
            // Half a line of JSON is never a row.
            return Ok(matches!(file.layout.reader, Reader::Table(_)));
        };
        let (mut chunk, mut is_row) = (file.source.read(place).map_err(|error| file.source.error(error))?, false);
        chunk.bytes.truncate((length - place.offset) as usize);
        decode(&file.layout, &chunk, |row, _, _| {
            is_row |= row.line == line;
            false
        });
        Ok(is_row)
    }

    pub(crate) fn go_on_from(
        &mut self,
        mut spent: BTreeMap<usize, RowSet>,
        tables: &BTreeSet<StreamId>,
        watermark: Micros,
    ) {
        for (number, file) in &mut self.files {
            let is_table = file.streams().next().is_some() && file.streams().all(|stream| tables.contains(&stream));
            let before = Vec::from_iter(is_table.then_some((watermark, file.end_line())));
            file.is_new_table = is_table && !spent.contains_key(number);
            file.spent = spent.remove(number).unwrap_or(RowSet { lines: Vec::new(), before });
        }
        self.meter.add((0..self.schedule.len()).filter(|&chunk| self.is_spent(chunk)).count());
    }

    /// Whether earlier runs have read all of a chunk, so that it need not be loaded.
    pub fn is_spent(&self, chunk: usize) -> bool {
        let (source, span) = &self.schedule[chunk];
        self.files[source].is_spent(span)
    }

    /// Gives `take` the events that this run will not load, of each file that may have some of `streams`.
    pub fn earlier_rows(&self, streams: &BTreeSet<StreamId>, mut take: impl FnMut(&Events)) -> Result<(), Error> {
        for file in self.files.values().filter(|file| file.streams().any(|stream| streams.contains(&stream))) {
            for &place in file.chunks.iter().filter(|&&place| file.spent.touches(file.lines(place), Micros::MIN)) {
                let chunk = file.source.read(place).map_err(|error| file.source.error(error))?;
                let decoded =
                    decode(&file.layout, &chunk, |row, end, _| file.spent.covers(row.line..row.line + 1, end));
                if let Some(bad) = decoded.bad_rows.first().filter(|_| file.is_new_table) {
                    return Err(file.source.error(format_args!("line {}: {}", bad.position.line(), bad.cause)));
                }
                decoded.events.iter().for_each(&mut take);
            }
        }
        Ok(())
    }

    /// Gives `take` the events that earlier runs have read and that end at one of `times`.
    pub fn waiting_rows(&self, times: &RangeInclusive<Micros>, mut take: impl FnMut(&Events)) -> Result<(), Error> {
        for (file, span) in self.schedule.iter().map(|(source, span)| (&self.files[source], span)) {
            if span.greatest >= *times.start() && file.spent.touches(file.lines(span.place), *times.start()) {
                let chunk = file.source.read(span.place).map_err(|error| file.source.error(error))?;
                let waits = |line, end| times.contains(&end) && file.spent.covers(line..line + 1, end);
                decode(&file.layout, &chunk, |row, end, _| waits(row.line, end)).events.iter().for_each(&mut take);
            }
        }
        Ok(())
    }

    /// How far each file has been read, once the chunks that `is_loaded` marks have been. There are bookmarks only if
    /// [`ReadOptions::bookmarks`](crate::ReadOptions::bookmarks) was set.
    pub fn bookmarks(&self, is_loaded: &[bool]) -> Result<Vec<Bookmark>, Error> {
        let is_read = |chunk: usize| is_loaded[chunk] || self.is_spent(chunk);
        // Every row before this has been read, so only the later rows of sorted chunks need be listed.
        let settled =
            (0..self.schedule.len()).find(|&chunk| !is_read(chunk)).map_or(Micros::MAX, |at| self.least_time(at));
        let mut rows: BTreeMap<usize, (RowSet, bool)> =
            self.files.iter().map(|(&number, file)| (number, (file.spent.clone(), true))).collect();
        for (chunk, (source, span)) in self.schedule.iter().enumerate() {
            let (file, (rows, is_finished)) = (&self.files[source], rows.get_mut(source).expect("each file is there"));
            if !is_read(chunk) {
                *is_finished = false;
            } else if span.place.sorted_rows == 0 {
                rows.lines.push(file.lines(span.place));
            } else if span.greatest >= settled {
                let lines = file.source.read(span.place).map_err(|error| file.source.error(error))?.lines;
                rows.lines.extend(lines.into_iter().map(|line| line..line + 1));
            }
            if span.place.sorted_rows > 0 && rows.before.last() != Some(&(settled, file.end_line())) {
                rows.before.push((settled, file.end_line()));
            }
        }
        let bookmark = |(source, (mut rows, is_finished)): (usize, (RowSet, bool))| {
            let (file, end_line) = (&self.files[&source], self.files[&source].end_line());
            if is_finished {
                rows = RowSet { lines: std::iter::once(0..end_line).collect(), before: Vec::new() };
            }
            rows.tidy();
            let mark = FileMark { text: file.text.as_ref()?.0.prefix(), end_line, rows };
            Some(Bookmark { source, name: file.source.name.clone(), reached: Reached::File(mark) })
        };
        Ok(rows.into_iter().filter_map(bookmark).collect())
    }
}
