//! Turns matches into rows: their two times, their places in event order, and their columns.

use epl_compiler::plan::{Edge, Extent};

use super::partial::{Partials, View};
use super::search::Searcher;
use crate::data::{Batch, Cells, Column, Place, Places, Rows, root};
use crate::eval::{Failures, sound_rows};

impl<'a> View<'a> {
    /// The end of the match's last event. An open end lies after every event of its time.
    #[inline]
    pub fn end(self, matches: &Partials, at: usize) -> Place<'a> {
        match self.search.extent {
            Extent::OpenEnd(within) => {
                Place::at(self.place(matches, at, self.search.trigger, Edge::Start).time + within, root::AFTER_ALL)
            }
            _ => self.extreme(matches, at, Edge::End, Place::max),
        }
    }

    /// The start of the match's first event. An open start lies before every event of its time.
    #[inline]
    pub fn start(self, matches: &Partials, at: usize) -> Place<'a> {
        match self.search.extent {
            Extent::OpenStart(within) => {
                Place::at(self.place(matches, at, self.search.trigger, Edge::End).time - within, root::BEFORE_ALL)
            }
            _ => self.extreme(matches, at, Edge::Start, Place::min),
        }
    }

    #[inline]
    fn extreme(
        self,
        matches: &Partials,
        at: usize,
        edge: Edge,
        pick: fn(Place<'a>, Place<'a>) -> Place<'a>,
    ) -> Place<'a> {
        let places = self.search.plain.iter().map(|&alias| self.place(matches, at, alias, edge));
        places.reduce(pick).expect("a match has a plain alias")
    }

    /// Appends each match's place: right after its last event or, if `closes_instant`, after all of its time.
    /// Rows with one cause are in the order in which `BATCHMODE` takes matches, and then in that of their groups.
    pub fn push_places(self, matches: &Partials, closes_instant: bool, places: &mut Places) {
        let (join, search) = (self.join, self.search);
        let is_one_per_cause =
            !closes_instant && join.searches.len() == 1 && search.plain.len() == 1 && search.grouped.is_none();
        for at in 0..matches.len {
            let end = self.end(matches, at);
            let cause = if closes_instant { Place::at(end.time, root::CLOSE + u64::from(join.level)) } else { end };
            places.push_with(cause.time, cause.root, |words| {
                words.push(cause.header_of_effect(join.statement));
                words.extend(cause.tail);
                if is_one_per_cause {
                    return;
                }
                let start = self.start(matches, at);
                if join.is_ordered {
                    start.write(words)
                } else {
                    words.push(Place::time_word(start.time))
                }
                search.plain.iter().for_each(|&alias| self.place(matches, at, alias, Edge::End).write(words));
                // A branch's number is less than any time, so a match sorts before one that has more events.
                words.push(search.branch as u64);
                if let Some(alias) = search.grouped.filter(|&alias| !matches.rows[alias].is_empty()) {
                    self.place(matches, at, alias, Edge::End).write(words);
                }
            });
        }
    }
}

impl Searcher<'_> {
    /// The rows of `matches`, in no particular order.
    pub fn rows(&mut self, matches: Partials) -> Batch {
        let (view, ties, mut finished) = (self.view, self.ties, Partials::default());
        self.room = usize::MAX;
        let _ = self.run(&view.search.finish, matches, &mut finished);
        // Those steps look again at stretches whose ties are counted.
        self.ties = ties;
        if finished.len == 0 {
            return Batch::default();
        }
        let mut evaluator = view.evaluator(&finished, self.state.as_deref_mut());
        let columns: Vec<Column> = view.search.select.iter().map(|expr| evaluator.column(expr).into_owned()).collect();
        let mut failures = evaluator.failures;
        columns.iter().for_each(|column| report_overflows(column, &mut failures));

        let mut ends = Places::with_capacity(finished.len);
        view.push_places(&finished, view.search.closes_instant, &mut ends);
        let starts = view.join.has_length.then(|| {
            let mut starts = Places::with_capacity(finished.len);
            (0..finished.len).for_each(|at| starts.push(view.start(&finished, at)));
            starts
        });
        let rows = Batch { ends, starts, columns };
        if failures.is_empty() {
            return rows;
        }
        let sound = sound_rows(&failures, rows.len());
        self.reject(&finished, failures);
        rows.take(&Rows::Picked(&sound))
    }
}

/// Infinity is not a value that a row can have.
fn report_overflows(column: &Column, failures: &mut Failures) {
    let overflowed = |row: usize| match column.cells() {
        Cells::Double(cells) => !cells[row].is_finite(),
        Cells::Any(cells) => cells[row].as_double().is_some_and(|double| !double.is_finite()),
        _ => false,
    };
    if matches!(column.cells(), Cells::Double(_) | Cells::Any(_)) {
        let rows = (0..column.len()).filter(|&row| overflowed(row) && !column.is_null(row));
        failures.extend(rows.map(|row| (row as u32, "a result is too large for a double".to_owned())));
    }
}
