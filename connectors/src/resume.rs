//! Finds each source's place in a checkpoint, and notices a source that is not the one that was read.

use std::collections::{BTreeMap, BTreeSet};

use epl_compiler::plan::StreamId;
use epl_compiler::time::Micros;

use crate::bookmark::{Bookmark, Reached, RowSet};
use crate::{Error, Files, Live};

/// Has `files` and `live` go on from `bookmarks`.
///
/// A file may have grown or moved. One that had been read to its end may be left out, and new ones may be added. If a
/// new one feeds nothing but `tables`, its rows before `watermark` are left to [`Files::earlier_rows`].
pub fn resume(
    (files, live): (&mut Files, &mut [Live]),
    bookmarks: &[Bookmark],
    (tables, watermark): (&BTreeSet<StreamId>, Micros),
) -> Result<(), Error> {
    let spent = find_places((files, live), bookmarks)?;
    files.go_on_from(spent, tables, watermark);
    Ok(())
}

/// Whether all the rows that wait for the clock can be read again, with the positions that they had. See
/// [`Files::waiting_rows`] and [`Live::waiting_rows`].
pub fn has_waiting_rows((files, live): (&Files, &[Live]), bookmarks: &[Bookmark]) -> bool {
    files.still_hold(bookmarks).into_iter().all(|Bookmark { source, reached, .. }| match reached {
        Reached::File(mark) => mark.text.length == 0 || files.starting_with(mark.text).any(|copy| copy.0 == *source),
        Reached::Pipe(mark) => mark.latest.is_none(),
        Reached::BareLive(mark) => mark.totals.lines == 0,
        Reached::Live(mark, waiting) => {
            waiting.is_empty() || live.iter().any(|live| live.owns(mark) && live.number() == *source)
        }
    })
}

/// Fails as [`resume`] would because of a file, and changes nothing.
pub fn check_files(files: &Files, bookmarks: &[Bookmark]) -> Result<(), Error> {
    let of_files = bookmarks.iter().filter(|bookmark| matches!(bookmark.reached, Reached::File(_)));
    find_places((files, &mut []), &of_files.cloned().collect::<Vec<_>>()).map(drop)
}

/// Has `live` go on from `bookmarks`, and gives the rows that have been read of each file.
fn find_places((files, live): (&Files, &mut [Live]), bookmarks: &[Bookmark]) -> Result<BTreeMap<usize, RowSet>, Error> {
    let mut marks = BTreeMap::new();
    for bookmark @ Bookmark { source, name, reached } in files.still_hold(bookmarks) {
        let fail = |cause: &str| Err(Error::new(name, cause));
        let is_given = files.names().chain(live.iter().map(Live::name)).any(|given| given == name);
        match reached {
            // Every file starts with the text of an empty one, and nothing of that has been read.
            Reached::File(mark) if mark.text.length == 0 => {}
            Reached::File(mark) => {
                let is_finished = mark.rows.covers(0..mark.end_line, Micros::MAX);
                let copies = files.starting_with(mark.text).filter(|copy| !marks.contains_key(&copy.0));
                match copies.min_by_key(|copy| (copy.1 != name, copy.0 != *source)) {
                    Some((number, _, is_last_line_longer)) if number == *source || is_finished => {
                        if is_last_line_longer && files.may_have_used_last_line(number, mark)? {
                            return fail(
                                "its last line was read as a whole row, and has grown since the checkpoint; read a \
                                 file that is still being written with --follow",
                            );
                        }
                        let mut rows = mark.rows.clone();
                        // A row that was still being written is read again, whole.
                        rows.cut_at(mark.end_line - u64::from(is_last_line_longer));
                        marks.insert(number, rows);
                    }
                    Some(_) => {
                        return fail("it had another place among the inputs: keep their order, and add new ones last");
                    }
                    None if is_given => {
                        return fail(
                            "it has been replaced or edited since the checkpoint; only adding to its end is allowed",
                        );
                    }
                    None if is_finished => {}
                    None => return fail("the checkpoint has read only part of it, and it is not among the inputs"),
                }
            }
            Reached::Pipe(mark) => match live.iter_mut().find(|live| live.name() == name || live.number() == *source) {
                Some(live) => live.go_on_from_pipe(mark),
                None if is_given && mark.text.length > 0 => return fail("it was a pipe when the checkpoint was taken"),
                None => {}
            },
            Reached::Live(mark, _) | Reached::BareLive(mark) => {
                let is_taken_up = live.iter_mut().any(|live| live.go_on_from(mark, bookmark.waiting()));
                if !is_taken_up && is_given && mark.totals.lines > 0 {
                    return fail("it was a pipe, or was read with --follow, when the checkpoint was taken");
                }
            }
        }
    }
    Ok(marks)
}
