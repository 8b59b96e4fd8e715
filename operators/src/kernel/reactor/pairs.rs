//! A join of two views: what enters or leaves one side is paired with what the other side holds.

use epl_compiler::plan::reactor::{Join, JoinKind, Selector, Shape};
use foldhash::HashSet;

use super::few::Few;
use super::tuple::{Delta, Facts, Item, Tuple};
use super::window::ViewState;

/// Appends the pairs that `item`, of `side`, is in. In an outer join, an item with no partner stands alone.
fn pair(join: &Join, side: usize, item: &Item, views: &[ViewState], facts: &Facts<'_>, pairs: &mut Few<Item, 1>) {
    let (env, known) = (facts.of(&item.tuple), pairs.len());
    let id = |other: u64| if side == 0 { (item.id.0, other) } else { (other, item.id.0) };
    for other in views[1 - side].find(&env.key(facts.plan.views[side].index.iter().flatten())) {
        if env.with(&other.tuple).holds(&join.on) {
            let mut tuple = Tuple::new();
            tuple.reserve_exact(item.tuple.len() + other.tuple.len());
            tuple.extend(item.tuple.iter().chain(&other.tuple).cloned());
            pairs.push(Item { id: id(other.id.0), tuple });
        }
    }
    if pairs.len() == known && [JoinKind::Full, [JoinKind::Left, JoinKind::Right][side]].contains(&join.kind) {
        pairs.push(Item { id: id(0), tuple: item.tuple.clone() });
    }
}

/// The pairs of the items of both sides. One that has an item from each is listed once.
fn pair_all(join: &Join, sides: [&[Item]; 2], views: &[ViewState], facts: &Facts<'_>) -> Few<Item, 1> {
    let mut pairs = Few::new();
    for side in (0..2).filter(|&side| join.unidirectional.is_none_or(|driver| driver == side)) {
        sides[side].iter().for_each(|item| pair(join, side, item, views, facts, &mut pairs));
    }
    if sides.iter().all(|items| !items.is_empty()) {
        let mut seen = HashSet::default();
        pairs.retain(|pair: &mut Item| seen.insert(pair.id));
    }
    pairs
}

/// Leavers are paired with what was there before, and arrivals with what is there afterwards.
pub(super) fn apply(join: &Join, deltas: [&Delta; 2], views: &mut [ViewState], facts: &Facts<'_>) -> Delta {
    let has_use_for_leavers = !facts.plan.totals.is_empty()
        || facts.plan.output.is_some()
        || facts.plan.shape == Shape::PerGroup
        || facts.plan.destinations.iter().any(|destination| destination.selector != Selector::New);
    let left = deltas.map(|delta| if has_use_for_leavers { &delta.left[..] } else { &[] });
    let left = pair_all(join, left, views, facts);
    for side in (0..2).filter(|&side| join.unidirectional != Some(side)) {
        views[side].reindex(&facts.plan.views[side], deltas[side], facts);
    }
    Delta { entered: pair_all(join, [&deltas[0].entered, &deltas[1].entered], views, facts), left }
}

/// All the pairs that the views hold now.
pub(super) fn contents(join: &Join, views: &[ViewState], facts: &Facts<'_>) -> Vec<Item> {
    let [left, right] = [0, 1].map(|side| views[side].items().into_iter().cloned().collect::<Vec<_>>());
    pair_all(join, [&left, &right], views, facts).into_iter().collect()
}
