//! `INTO`: makes events of a node's rows.

use std::borrow::Cow;

use epl_compiler::Value;
use epl_compiler::expr::ExprKind;
use epl_compiler::plan::{Delay, Insert, NodeId};
use epl_compiler::time::{self, Micros};

use super::scan::Scan;
use crate::data::{Batch, Cells, Place, Places, Rows, positions, root};
use crate::eval::{Evaluator, sound_rows};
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
        let (delays, kept) = delays(insert, &events, node, rejections);
        let ends = places(&events.ends, &kept, &delays, (insert.ordinal, &copies));
        let kept = if kept.len() == events.len() { Rows::Range(0..kept.len()) } else { Rows::Picked(&kept) };
        let starts = events.starts.as_ref().filter(|_| insert.delay.is_none()).map(|starts| starts.take(&kept));
        let columns = events.columns.iter().map(|column| column.take(&kept)).collect();
        events = Cow::Owned(Batch { ends, starts, columns });
    }

    let is_in_place = |(at, column): (usize, &epl_compiler::expr::Expr)| column.kind == ExprKind::Field(0, at);
    if insert.columns.iter().enumerate().all(is_in_place) {
        return events;
    }
    Cow::Owned(Scan { events: &events, node, rejections }.project(&insert.columns, None))
}

/// The delay of each row, and the rows that have a sound one. The others are rejected.
fn delays(insert: &Insert, rows: &Batch, node: NodeId, rejections: &mut Vec<Rejection>) -> (Vec<Micros>, Vec<u32>) {
    let (delay, mut failures) = (insert.delay.as_ref(), Vec::new());
    let mut micros = |(row, millis): (u32, Value)| match millis {
        Value::Int(millis @ 0..) => millis.saturating_mul(time::MILLISECOND),
        Value::Double(millis @ 0.0..) => (millis * time::MILLISECOND as f64).round() as Micros,
        other => {
            failures.push((row, format!("a delay is a number of milliseconds from 0 up, not {}", other.quoted())));
            0
        }
    };
    let delays = match delay {
        None => vec![0; rows.len()],
        Some(Delay::Fixed(micros)) => vec![*micros; rows.len()],
        Some(Delay::Periods(period)) => {
            (1..=insert.split.unwrap_or(1) as Micros).map(|count| count * period).cycle().take(rows.len()).collect()
        }
        Some(Delay::Millis(expr)) => {
            let column = Evaluator::of_batch(rows, None).column(expr);
            (0..rows.len()).map(|row| micros((row as u32, column.get(row)))).collect()
        }
    };
    let too_far =
        delays.iter().zip(rows.end_times()).map(|(&micros, end)| delay.is_some() & (micros > time::LIMIT - end));
    failures.extend(positions(too_far).into_iter().map(|row| (row, "the delay reaches past the year 9999".into())));
    let sound = sound_rows(&failures, rows.len());
    Scan { events: rows, node, rejections }.reject(failures, None);
    (delays, sound)
}

/// The places of the `kept` events. A delayed one is a new root, in the order of its cause. One with no delay keeps the
/// place of its row.
#[inline(never)]
fn places(causes: &Places, kept: &[u32], delays: &[Micros], (ordinal, copies): (Option<u64>, &[i64])) -> Places {
    let mut places = Places::with_capacity(kept.len());
    places.reserve_words(4 * kept.len());
    for row in kept.iter().map(|&row| row as usize) {
        let (cause, delay) = (causes.get(row), delays[row]);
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
            ordinal.into_iter().for_each(|ordinal| words.push(ordinal));
            copies.get(row).into_iter().for_each(|&copy| words.push(copy as u64));
        });
    }
    places
}
