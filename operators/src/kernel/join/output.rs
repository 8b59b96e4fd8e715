//! Turns matches into rows: their two times, their places in event order, and their columns.

use std::cmp::Ordering;

use epl_compiler::plan::{Edge, Extent};

use super::partial::{Partials, View};
use super::search::Searcher;
use crate::data::{Batch, Cells, Column, Place, Places, Rows, root};
use crate::eval::{Failures, sound_rows};

/// The places of the events of some matches.
pub(super) struct Located<'a> {
    view: View<'a>,
    len: usize,
    /// The plain aliases, in pattern order.
    plain: Vec<Bound<'a>>,
    /// Those of which one starts the match, unless all can.
    starts: Option<Vec<Bound<'a>>>,
    trigger: Bound<'a>,
    grouped: Option<Bound<'a>>,
}

/// The events that one alias is bound to.
#[derive(Clone, Copy)]
struct Bound<'a> {
    starts: &'a Places,
    ends: &'a Places,
    rows: &'a [u32],
}

impl<'a> Bound<'a> {
    #[inline(always)]
    fn place(&self, at: usize, edge: Edge) -> Place<'a> {
        if edge == Edge::Start { self.starts } else { self.ends }.get(self.rows[at] as usize)
    }
}

impl<'a> Located<'a> {
    pub fn new(view: View<'a>, matches: &'a Partials) -> Self {
        let bound = |alias: usize| {
            let (events, rows) = (view.events(alias), matches.rows.get(alias).map_or(&[][..], |rows| rows));
            Bound { starts: events.places(Edge::Start), ends: &events.ends, rows }
        };
        let (search, len) = (view.search, matches.len);
        let grouped = search.grouped.map(bound).filter(|bound| !bound.rows.is_empty());
        Self {
            view,
            len,
            plain: search.plain.iter().copied().map(bound).collect(),
            starts: search.starts.as_ref().map(|starts| starts.iter().copied().map(bound).collect()),
            trigger: bound(search.trigger),
            grouped,
        }
    }

    /// The end of the match's last event. An open end lies after every event of its time.
    #[inline(always)]
    pub fn end(&self, at: usize) -> Place<'a> {
        match self.view.search.extent {
            Extent::OpenEnd(within) => Place::at(self.trigger.place(at, Edge::Start).time + within, root::AFTER_ALL),
            _ => Self::extreme(&self.plain, at, Edge::End, Ordering::Greater),
        }
    }

    /// The start of the match's first event. An open start lies before every event of its time.
    #[inline(always)]
    pub fn start(&self, at: usize) -> Place<'a> {
        match self.view.search.extent {
            Extent::OpenStart(within) => Place::at(self.trigger.place(at, Edge::End).time - within, root::BEFORE_ALL),
            _ => Self::extreme(self.starts.as_ref().unwrap_or(&self.plain), at, Edge::Start, Ordering::Less),
        }
    }

    #[inline(always)]
    fn extreme(among: &[Bound<'a>], at: usize, edge: Edge, wanted: Ordering) -> Place<'a> {
        let mut best = among[0].place(at, edge);
        for bound in &among[1..] {
            let place = bound.place(at, edge);
            if place.cmp(&best) == wanted {
                best = place;
            }
        }
        best
    }

    /// Each match's place: right after its last event or, if `closes_instant`, after all of its time.
    /// Rows with one cause are in the order in which `BATCHMODE` takes matches, and then in that of their groups.
    pub fn places(&self, closes_instant: bool) -> Places {
        let (join, search) = (self.view.join, self.view.search);
        let is_one_per_cause =
            !closes_instant && join.searches.len() == 1 && search.plain.len() == 1 && search.grouped.is_none();
        if is_one_per_cause && !matches!(search.extent, Extent::OpenEnd(_)) {
            return self.plain[0].ends.take(&Rows::Picked(self.plain[0].rows)).effects(join.statement);
        }
        self.plain.iter().for_each(|bound| bound.ends.prefetch(bound.rows));
        let mut places = Places::with_capacity(self.len);
        places.reserve_words(self.len * if is_one_per_cause { 1 } else { 2 * self.plain.len() + 6 });
        for at in 0..self.len {
            let end = self.end(at);
            let cause = if closes_instant { Place::at(end.time, root::CLOSE + u64::from(join.level)) } else { end };
            places.push_with(cause.time, cause.root, |words| {
                words.push(cause.header_of_effect(join.statement));
                cause.write_tail(words);
                if is_one_per_cause {
                    return;
                }
                let start = self.start(at);
                if join.is_ordered {
                    start.write(words)
                } else {
                    words.push(Place::time_word(start.time))
                }
                self.plain.iter().for_each(|bound| bound.place(at, Edge::End).write(words));
                // A branch's number is less than any time, so a match sorts before one that has more events.
                words.push(search.branch as u64);
                self.grouped.iter().for_each(|bound| bound.place(at, Edge::End).write(words));
            });
        }
        places
    }
}

impl Searcher<'_> {
    /// The rows of `matches`, in no particular order.
    pub fn rows(&mut self, matches: Partials) -> Batch {
        let (view, ties, mut finished) = (self.view, std::mem::take(&mut self.ties), Partials::default());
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

        let located = Located::new(view, &finished);
        let ends = located.places(view.search.closes_instant);
        let starts = view.join.has_length.then(|| {
            let mut starts = Places::with_capacity(finished.len);
            (0..finished.len).for_each(|at| starts.push(located.start(at)));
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
