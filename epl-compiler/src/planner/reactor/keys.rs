//! Finds a key that splits a statement which has no context, so that it can run on all workers.

use crate::expr::Expr;
use crate::plan::StreamId;
use crate::plan::reactor::{Key, Lookback, PatternNode, PatternOperator, Source, Statement, Tap, View, Window};
use crate::planner::keys::is_per_event;

/// Whether each event is handled by itself, wherever it is.
pub(super) fn is_stateless(statement: &Statement) -> bool {
    matches!(statement.source, Source::Stream) && statement.only_projects()
}

/// Whether it reacts to nothing but the events of `stream`: to no other stream, and to no timer.
pub(super) fn reacts_only_to(statement: &Statement, stream: StreamId) -> bool {
    use PatternOperator::{At, EveryDistinct, Interval, Within};
    let is_timed = |node: &PatternNode| matches!(node.operator, At(_) | EveryDistinct(..) | Interval(_) | Within(..));
    statement.taps.iter().all(|tap| tap.stream == stream)
        && statement.views.iter().all(|view| !matches!(view.window, Window::Time(_) | Window::TimeBatch(_)))
        && statement.output.is_none()
        && match &statement.source {
            Source::Pattern(nodes) => !nodes.iter().any(is_timed),
            Source::Recognize(recognize) => recognize.interval.is_none(),
            Source::Stream | Source::Join(_) => true,
        }
}

/// A key for each stream, such that events with different keys never affect each other's rows.
pub(super) fn implied(statement: &Statement) -> Option<Vec<Key>> {
    let shapes_rows = statement.output.is_some()
        || !statement.order_by.is_empty()
        || statement.limit.is_some()
        || statement.is_distinct;
    if shapes_rows || !statement.subselects.is_empty() {
        return None;
    }
    let (first, is_aggregated) = (&statement.views[0], !statement.totals.is_empty());
    let stream_of = |view: &View| Some(statement.taps[view.tap?.0].stream);
    let of_view = |view: &View, key: &[Expr]| {
        let is_usable = !key.is_empty() && key.iter().all(|part| is_per_event(part) && !part.aliases().is_empty());
        (is_usable && splits(view, key)).then_some((stream_of(view)?, key.iter().map(Expr::of_one_event).collect()))
    };
    let found: Vec<(StreamId, Vec<Expr>)> = match &statement.source {
        Source::Stream if is_aggregated => vec![of_view(first, &statement.group_by)?],
        Source::Stream => vec![of_view(first, &first.group_by)?],
        _ if is_aggregated => return None,
        // Whether a match waits for its interval depends on the other partitions' matches.
        Source::Recognize(recognize) if recognize.interval.is_some() => return None,
        Source::Recognize(recognize) => vec![of_view(first, &recognize.partition_by)?],
        Source::Join(_) => {
            statement.views.iter().map(|view| of_view(view, view.index.as_ref()?)).collect::<Option<_>>()?
        }
        Source::Pattern(nodes) if first.window == Window::Unbounded && first.lookbacks.is_none() => {
            of_pattern(statement, nodes)?
        }
        Source::Pattern(_) => return None,
    };
    let mut keys: Vec<Key> = Vec::new();
    for (stream, values) in found {
        match keys.iter().find(|key| key.tap.stream == stream) {
            Some(key) if key.values != values => return None,
            Some(_) => {}
            None => keys.push(Key { tap: Tap { stream, input: 0, test: None }, values }),
        }
    }
    Some(keys)
}

/// Takes out of a statement the groupings that its implied key has made already.
pub(super) fn drop_groupings(statement: &mut Statement, keys: &[Key]) {
    let clear = |parts: &mut Vec<Expr>, key: &Key| {
        if parts.iter().all(|part| is_per_event(part) && key.values.contains(&part.of_one_event())) {
            parts.clear();
        }
    };
    if let ([view], [key]) = (&mut statement.views[..], keys) {
        match &mut statement.source {
            Source::Stream => clear(&mut view.group_by, key),
            Source::Recognize(recognize) => clear(&mut recognize.partition_by, key),
            Source::Pattern(_) | Source::Join(_) => {}
        }
    }
}

/// Whether a view holds, of each value of `key`, just what a view of that value alone would.
fn splits(view: &View, key: &[Expr]) -> bool {
    let includes_key = |parts: &[Expr]| key.iter().all(|part| parts.contains(part));
    let is_grouped = includes_key(&view.group_by);
    let mut lookbacks = view.lookbacks.iter().flat_map(|lookbacks| &lookbacks.1);
    lookbacks.all(|lookback| is_grouped && !matches!(lookback, Lookback::Prior(..)))
        && match &view.window {
            Window::Unbounded | Window::KeepAll | Window::Time(_) => true,
            Window::Unique(parts) | Window::FirstUnique(parts) => is_grouped || includes_key(parts),
            _ => is_grouped,
        }
}

/// For `every a=A -> ...`, a value of `a` that every later event must equal.
fn of_pattern(statement: &Statement, nodes: &[PatternNode]) -> Option<Vec<(StreamId, Vec<Expr>)>> {
    use PatternOperator::{Event, Every, FollowedBy};
    let [FollowedBy, Every, Event(opener)] =
        [0, 1, 2].map(|at| nodes.get(at).map_or(&PatternOperator::Not, |node| &node.operator))
    else {
        return None;
    };
    let filters: Vec<_> = nodes[3..]
        .iter()
        .filter_map(|node| if let Event(filter) = &node.operator { Some(filter) } else { None })
        .collect();
    let alias = |value: &Expr| Some(&statement.aliases[value.aliases().only()?]);
    let candidates = filters
        .first()?
        .keys
        .iter()
        .map(|key| &key.1)
        .filter(|value| alias(value).map(|alias| alias.tag) == opener.tag);
    candidates.filter(|_| opener.tag.is_some()).find_map(|candidate| {
        let mut keys = vec![(statement.taps[opener.tap].stream, vec![candidate.of_one_event()])];
        for filter in &filters {
            // Every tagged event so far has the key, so it will do to equal any of them.
            let is_key = |value: &Expr| {
                alias(value)
                    .and_then(|alias| alias.stream)
                    .is_some_and(|s| keys.contains(&(s, vec![value.of_one_event()])))
            };
            let own = &filter.keys.iter().find(|key| is_key(&key.1))?.0;
            keys.push((statement.taps[filter.tap].stream, vec![own.of_one_event()]));
        }
        Some(keys)
    })
}
