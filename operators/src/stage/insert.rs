//! `INTO`: makes events of a node's rows.

use std::borrow::Cow;

use epl_compiler::Value;
use epl_compiler::expr::ExprKind;
use epl_compiler::plan::{Delay, Insert, NodeId};
use epl_compiler::time::{self, Micros};

use super::scan::Scan;
use crate::data::{Batch, Cells, Place, Places, Rows, root};
use crate::eval::Evaluator;
use crate::notice::Rejection;

pub(super) fn events<'a>(
    insert: &Insert,
    rows: &'a Batch,
    node: NodeId,
    rejections: &mut Vec<Rejection>,
) -> Cow<'a, Batch> {
    let mut events = Cow::Borrowed(rows);
    let mut copies: Vec<i64> = Vec::new();
    if let Some(count) = insert.split {
        let originals: Vec<u32> =
            (0..rows.len() as u32).flat_map(|row| std::iter::repeat_n(row, count as usize)).collect();
        copies = (0..originals.len() as i64).map(|copy| copy % count as i64).collect();
        let mut split = rows.take(&Rows::Picked(&originals));
        split.columns.push(Cells::Int(copies.clone()).into());
        events = Cow::Owned(split);
    }

    let has_long_tail = rows.ends.longest_tail() > Place::LONGEST_TAIL;
    if insert.delay.is_some() || insert.split.is_some() || insert.ordinal.is_some() || has_long_tail {
        let delays = insert.delay.as_ref().map(|delay| delays(delay, &events));
        let (mut ends, mut kept) = (Places::with_capacity(events.len()), Vec::with_capacity(events.len()));
        ends.reserve_words(4 * events.len());
        for row in 0..events.len() {
            let cause = events.ends.get(row);
            let delay = match (&insert.delay, &delays) {
                (Some(Delay::Fixed(delay)), _) if *delay <= time::LIMIT - cause.time => Ok(*delay),
                (_, delays) => delays.as_ref().map_or(Ok(0), |delays| delays(row, cause.time)),
            };
            match delay {
                Ok(delay) => {
                    push_place(
                        &mut ends,
                        cause,
                        delay,
                        insert.ordinal.into_iter().chain(copies.get(row).map(|&copy| copy as u64)),
                    );
                    kept.push(row as u32);
                }
                Err(problem) => rejections.push(Rejection::new(cause, Some(node), problem)),
            }
        }
        let kept = if kept.len() == events.len() { Rows::Range(0..kept.len()) } else { Rows::Picked(&kept) };
        let starts = events.starts.as_ref().filter(|_| insert.delay.is_none()).map(|starts| starts.take(&kept));
        let columns = events.columns.iter().map(|column| column.take(&kept)).collect();
        drop(delays);
        events = Cow::Owned(Batch { ends, starts, columns });
    }

    let is_in_place = |(at, column): (usize, &epl_compiler::expr::Expr)| column.kind == ExprKind::Field(0, at);
    if insert.columns.iter().enumerate().all(is_in_place) {
        return events;
    }
    Cow::Owned(Scan { events: &events, node, rejections }.project(&insert.columns, None))
}

/// A function from a row and its end to its delay.
fn delays<'a>(delay: &'a Delay, rows: &'a Batch) -> impl Fn(usize, Micros) -> Result<Micros, String> + 'a {
    let column =
        if let Delay::Millis(expr) = delay { Some(Evaluator::of_batch(rows, None).column(expr)) } else { None };
    move |row, end| {
        let micros = match (delay, column.as_ref().map(|column| column.get(row))) {
            (Delay::Fixed(micros), _) => *micros,
            (_, Some(Value::Int(millis @ 0..))) => millis.saturating_mul(time::MILLISECOND),
            (_, Some(Value::Double(millis @ 0.0..))) => (millis * time::MILLISECOND as f64).round() as Micros,
            (_, other) => {
                return Err(format!(
                    "a delay is a number of milliseconds from 0 up, not {}",
                    other.unwrap_or_default().quoted()
                ));
            }
        };
        if micros <= time::LIMIT - end { Ok(micros) } else { Err("the delay reaches past the year 9999".into()) }
    }
}

/// A delayed event is a new root, in the order of its cause. One with no delay keeps the place of its row.
#[inline]
fn push_place(places: &mut Places, cause: Place<'_>, delay: Micros, suffix: impl Iterator<Item = u64>) {
    places.push_with(cause.time + delay, if delay > 0 { root::DELAYED } else { cause.root }, |words| {
        let start = words.len();
        if delay > 0 {
            // The header of an event at depth 0.
            words.push(0);
            cause.write(words);
        } else {
            cause.write_tail(words);
        }
        Place::cap_tail(words, start);
        words.extend(suffix);
    });
}
