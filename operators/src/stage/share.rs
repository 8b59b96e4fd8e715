//! Applies a route to events that are restored, so that each worker ends up with those that it would have been sent.

use epl_compiler::Type;
use epl_compiler::expr::{Expr, ExprKind};
use epl_compiler::plan::{Feed, Route};

use super::Worker;
use super::scan::Scan;
use crate::data::{Batch, Cells};
use crate::notice::Rejection;

/// The rows of `events` that belong to `worker`, in order. The events have the columns of the route's feed.
pub(crate) fn share(route: &Route, events: &Batch, worker: Worker) -> Vec<u32> {
    let (route, key) = match route {
        // A batch that has never had an event has no columns either.
        _ if events.is_empty() => return Vec::new(),
        Route::Key(key) => (Route::Key((1..=key.len()).collect()), &key[..]),
        // Any worker will do.
        Route::Stay => (Route::Spread, &[][..]),
        route => (route.clone(), &[][..]),
    };
    // The rows' numbers are routed in their place.
    let numbers = Cells::Int((0..events.len() as i64).collect()).into();
    let columns = [numbers].into_iter().chain(key.iter().map(|&at| events.columns[at].clone())).collect();
    let numbered = Batch { ends: events.ends.clone(), starts: None, columns };
    let types = [Type::Int].into_iter().chain(key.iter().map(|&at| events.columns[at].layout()));
    let columns = types.enumerate().map(|(at, ty)| Expr { kind: ExprKind::Field(0, at), ty }).collect();
    let (feed, mut own) = (Feed { stream: 0, filter: Vec::new(), columns, route, node: 0 }, Vec::new());
    Scan { events: &numbered, node: 0, rejections: &mut Vec::new() }.route(&feed, None, worker, |to, share| {
        if let (Cells::Int(rows), true) = (share.columns[0].cells(), to == worker.index) {
            own.extend(rows.iter().map(|&row| row as u32));
        }
    });
    own
}

/// What `feed` keeps of the `events` of its stream, and those on which it fails.
pub(crate) fn pass_through(events: &Batch, feed: &Feed) -> (Batch, Vec<Rejection>) {
    let mut rejections = Vec::new();
    let mut scan = Scan { events, node: feed.node, rejections: &mut rejections };
    let rows = scan.filter(&feed.filter);
    (scan.project(&feed.columns, rows.as_deref()), rejections)
}

/// `events` with `columns`, which cannot fail, in place of their own.
pub(crate) fn project(events: &Batch, columns: &[Expr]) -> Batch {
    Scan::evaluate(events, columns, None).0
}
