//! Data windows. Each turns an arrival or a timer into the tuples that enter and leave.

mod saved;

use std::collections::VecDeque;

use epl_compiler::Value;
use epl_compiler::expr::Expr;
use epl_compiler::plan::reactor::{Lookback, View, Window};
use epl_compiler::time::{MILLISECOND, Micros};
use foldhash::HashMap;

pub(super) use self::saved::SavedView;
use super::alarms::{Alarms, Wake};
use super::key_map::KeyMap;
use super::tuple::{Delta, Facts, Item, Key, Row, Tuple, row_of};
use super::warm::{Warm, reach};
use crate::data::prefetch;

/// One window: the view's only one, or that of one key under `groupwin`.
#[derive(Default)]
struct Held {
    /// Oldest first, each with the time from which its age counts. A batch window keeps its open batch here.
    queue: VecDeque<(Micros, Item)>,
    /// What only the batch and unique windows have.
    more: Option<Box<More>>,
}

#[derive(Default)]
struct More {
    by_key: HashMap<Key, Item>,
    last_batch: Vec<Item>,
    /// When the first tuple came.
    anchor: Option<Micros>,
}

impl Held {
    fn is_blank(&self) -> bool {
        self.queue.is_empty() && self.more.is_none()
    }

    fn items(&self) -> Vec<&Item> {
        let mut items: Vec<&Item> = self
            .queue
            .iter()
            .map(|entry| &entry.1)
            .chain(self.more.iter().flat_map(|more| more.by_key.values()))
            .collect();
        items.sort_by_key(|item| item.id);
        items
    }

    fn accepts(&self, window: &Window, tuple: &Tuple, facts: &Facts<'_>) -> bool {
        match window {
            Window::FirstLength(length) => (self.queue.len() as u64) < *length,
            Window::FirstUnique(keys) => {
                self.more.as_ref().is_none_or(|more| !more.by_key.contains_key(&facts.of(tuple).key(keys).0))
            }
            _ => true,
        }
    }

    /// Takes a tuple that it accepts. Returns when it next needs a timer, if it has none running.
    fn insert(&mut self, window: &Window, item: Item, facts: &Facts<'_>, delta: &mut Delta) -> Option<Micros> {
        let (now, was_empty) = (facts.now, self.queue.is_empty());
        let mut time = now;
        match window {
            Window::Unbounded | Window::KeepAll | Window::FirstLength(_) | Window::Time(_) => {}
            Window::Length(length) if (self.queue.len() as u64) < *length => {}
            Window::Length(_) => delta.left.extend(self.queue.pop_front().map(|oldest| oldest.1)),
            Window::ExternallyTimed(timestamp, period) => {
                let Some(millis) = facts.of(&item.tuple).value(timestamp).as_double() else {
                    facts.settle(Err("ext_timed needs a number for its timestamp".into()));
                    return None;
                };
                time = (millis as Micros).saturating_mul(MILLISECOND);
                self.expire(time.saturating_sub(*period), delta);
            }
            Window::Unique(keys) | Window::FirstUnique(keys) => {
                let key = facts.of(&item.tuple).key(keys).0;
                delta.left.extend(self.more.get_or_insert_default().by_key.insert(key, item.clone()));
                delta.entered.push(item);
                return None;
            }
            Window::LengthBatch(length) => {
                self.queue.push_back((now, item));
                if self.queue.len() as u64 == *length {
                    self.close_batch(delta);
                }
                return None;
            }
            Window::TimeBatch(period) => {
                self.queue.push_back((now, item));
                let more = self.more.get_or_insert_default();
                let since = now - *more.anchor.get_or_insert(now);
                return (was_empty && more.last_batch.is_empty()).then(|| now + period - since % period);
            }
        }
        if !matches!(window, Window::Unbounded) {
            // A partition's window often holds one tuple, or is full for good.
            if self.queue.len() == self.queue.capacity() {
                self.queue.reserve_exact(1 + self.queue.len() / 2);
            }
            self.queue.push_back((time, item.clone()));
        }
        delta.entered.push(item);
        if let (Window::Time(period), true) = (window, was_empty) { Some(now + period) } else { None }
    }

    /// Lets go of the tuples whose time is `limit` or earlier.
    fn expire(&mut self, limit: Micros, delta: &mut Delta) {
        while let Some((_, item)) = self.queue.pop_front_if(|oldest| oldest.0 <= limit) {
            delta.left.push(item);
        }
    }

    fn close_batch(&mut self, delta: &mut Delta) {
        delta.entered.extend(self.queue.iter().map(|entry| entry.1.clone()));
        let batch = self.queue.drain(..).map(|entry| entry.1).collect();
        delta.left.extend(std::mem::replace(&mut self.more.get_or_insert_default().last_batch, batch));
    }

    /// Handles its timer, and returns the next.
    fn wake(&mut self, window: &Window, now: Micros, delta: &mut Delta) -> Option<Micros> {
        match window {
            Window::Time(period) => {
                self.expire(now - period, delta);
                self.queue.front().map(|oldest| oldest.0 + period)
            }
            Window::TimeBatch(period) => {
                let has_leavers_next = !self.queue.is_empty();
                self.close_batch(delta);
                has_leavers_next.then_some(now + period)
            }
            _ => unreachable!("only windows of time have timers"),
        }
    }
}

#[derive(Default)]
pub(super) struct ViewState {
    only: Held,
    /// What few views have, apart so that the others stay small.
    extras: Option<Box<Extras>>,
    arrivals: u64,
}

#[derive(Default)]
struct Extras {
    groups: HashMap<Key, Held>,
    /// The tuples that have entered and not left, by key and in order of arrival.
    index: KeyMap<VecDeque<Item>>,
    /// The latest arrivals, newest first, for `prior`.
    history: VecDeque<Tuple>,
}

impl Warm for ViewState {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        reach(self.only.queue.front(), steps);
        if let (Some(newest), 0) = (self.only.queue.back(), steps) {
            prefetch(newest);
        }
        reach(self.extras.as_deref(), steps);
    }
}

impl Warm for Extras {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        reach(self.index.first().into_iter().flat_map(|items| items.iter().take(4)), steps);
    }
}

impl ViewState {
    pub fn is_blank(&self) -> bool {
        self.only.is_blank()
            && self.extras.as_ref().is_none_or(|x| x.groups.is_empty() && x.index.is_empty() && x.history.is_empty())
    }

    /// Runs `action` on the window of one group, and sets the timer that it asks for.
    #[inline(always)]
    fn with_window(
        &mut self,
        (index, key): (usize, Key),
        alarms: &mut Alarms<'_>,
        action: impl FnOnce(&mut Held) -> Option<Micros>,
    ) {
        let due = if key.is_empty() {
            action(&mut self.only)
        } else {
            let groups = &mut self.extras.get_or_insert_default().groups;
            let held = groups.entry(key.clone()).or_default();
            let due = action(held);
            if held.is_blank() {
                groups.remove(&key);
            }
            due
        };
        if let Some(due) = due {
            alarms.set(due, Wake::Window(index, key));
        }
    }

    /// Offers a tuple to the view at `index` of the statement.
    pub fn insert(
        &mut self,
        index: usize,
        mut tuple: Tuple,
        facts: &Facts<'_>,
        alarms: &mut Alarms<'_>,
        delta: &mut Delta,
    ) {
        let view = &facts.plan.views[index];
        if !facts.of(&tuple).holds(&view.filter) {
            return;
        }
        self.arrivals += 1;
        let (id, key) = ((self.arrivals, 0), facts.of(&tuple).key(&view.group_by).0);
        let arrival = view.lookbacks.as_ref().and_then(|_| self.add_priors(view, &mut tuple, facts));
        let mut is_accepted = false;
        self.with_window((index, key), alarms, |held| {
            is_accepted = held.accepts(&view.window, &tuple, facts);
            let first_new = delta.entered.len();
            let due = is_accepted.then(|| held.insert(&view.window, Item { id, tuple }, facts, delta)).flatten();
            add_previous(view, held, &mut delta.entered[first_new..], facts);
            due
        });
        if let Some((tuple, depth)) = arrival.filter(|_| is_accepted) {
            let history = &mut self.extras.get_or_insert_default().history;
            history.push_front(tuple);
            history.truncate(depth);
        }
    }

    /// Adds the row of lookbacks, with the values of `prior` filled in. Returns what the history needs to keep.
    fn add_priors(&self, view: &View, tuple: &mut Tuple, facts: &Facts<'_>) -> Option<(Tuple, usize)> {
        let ((tag, lookbacks), bare, mut depth) = (view.lookbacks.as_ref()?, tuple.clone(), 0);
        let value = |lookback: &Lookback| {
            let Lookback::Prior(count, value) = lookback else { return Value::Null };
            depth = depth.max(*count);
            let earlier = count.checked_sub(1).map_or(Some(&bare), |at| self.extras.as_ref()?.history.get(at));
            earlier.map_or(Value::Null, |earlier| facts.of(earlier).value(value))
        };
        tuple.push((*tag, row_of(lookbacks, value)));
        (depth > 0).then_some((bare, depth))
    }

    pub fn wake(&mut self, index: usize, key: Key, facts: &Facts<'_>, alarms: &mut Alarms<'_>, delta: &mut Delta) {
        let view = &facts.plan.views[index];
        self.with_window((index, key), alarms, |held| {
            let first_new = delta.entered.len();
            let due = held.wake(&view.window, facts.now, delta);
            add_previous(view, held, &mut delta.entered[first_new..], facts);
            due
        });
    }

    /// Every tuple that the view holds, in order of arrival.
    pub fn items(&self) -> Vec<&Item> {
        let groups = self.extras.iter().flat_map(|extras| extras.groups.values());
        let mut items: Vec<&Item> = groups.chain([&self.only]).flat_map(Held::items).collect();
        items.sort_by_key(|item| item.id);
        items
    }

    /// The batch that the view has released last, if it is one batch window.
    pub fn last_batch(&self) -> Option<&[Item]> {
        self.only.more.as_ref().map(|more| &more.last_batch[..])
    }

    /// Brings the index up to date. A tuple with a null in its key has no partner, and is left out.
    pub fn reindex(&mut self, view: &View, delta: &Delta, facts: &Facts<'_>) {
        let Some(parts) = view.index.as_ref().filter(|_| !delta.is_empty()) else { return };
        let index = &mut self.extras.get_or_insert_default().index;
        for (item, enters) in
            delta.entered.iter().map(|item| (item, true)).chain(delta.left.iter().map(|item| (item, false)))
        {
            let (key, false) = facts.of(&item.tuple).key(parts) else { continue };
            let items = index.get_or_insert_with(&key, || VecDeque::with_capacity(1));
            match (items.binary_search_by_key(&item.id, |held| held.id), enters) {
                (Err(at), true) => items.insert(at, item.clone()),
                (Ok(at), false) => _ = items.remove(at),
                _ => {}
            }
            if items.is_empty() {
                index.remove(&key);
            }
        }
    }

    /// The indexed tuples that have this key.
    pub fn find(&self, (key, has_null): &(Key, bool)) -> impl Iterator<Item = &Item> + use<'_> {
        self.extras.as_ref().filter(|_| !has_null).and_then(|extras| extras.index.get(key)).into_iter().flatten()
    }
}

/// Fills in the values of `prev` and its kin for tuples that have just entered. In a batch each sees those before it.
#[inline]
fn add_previous(view: &View, held: &Held, entered: &mut [Item], facts: &Facts<'_>) {
    let Some((_, lookbacks)) =
        view.lookbacks.as_ref().filter(|all| all.1.iter().any(|one| !matches!(one, Lookback::Prior(..))))
    else {
        return;
    };
    let batch = held.more.as_ref().map_or(&[][..], |more| &more.last_batch);
    let unique =
        if matches!(view.window, Window::Unique(_) | Window::FirstUnique(_)) { held.items() } else { Vec::new() };
    let is_batch = matches!(view.window, Window::LengthBatch(_) | Window::TimeBatch(_));
    let count = if is_batch { batch.len() } else { held.queue.len() + unique.len() };
    let nth = |at: usize| {
        if is_batch { batch.get(at) } else { held.queue.get(at).map(|entry| &entry.1).or(unique.get(at).copied()) }
    };
    for (position, item) in entered.iter_mut().enumerate() {
        let (env, own) = (facts.of(&item.tuple), if is_batch { position } else { count.saturating_sub(1) });
        let read = |at: Option<usize>, value: &Expr| {
            at.and_then(nth).map_or(Value::Null, |other| facts.of(&other.tuple).value(value))
        };
        let distance = |expr: &Expr| env.value(expr).as_int().and_then(|distance| usize::try_from(distance).ok());
        let priors = &item.tuple[item.tuple.len() - 1].1;
        let value = |(lookback, prior): (&Lookback, &Value)| match lookback {
            Lookback::Prior(..) => prior.clone(),
            Lookback::Previous(back, value) => read(distance(back).and_then(|back| own.checked_sub(back)), value),
            Lookback::Tail(from_oldest, value) => read(distance(from_oldest), value),
            Lookback::Count => Value::Int(count as i64),
            Lookback::All(value) => Value::List((0..count).rev().map(|at| read(Some(at), value)).collect()),
        };
        let row: Row = lookbacks.iter().zip(priors.iter()).map(value).collect();
        item.tuple.last_mut().expect("it has a row of lookbacks").1 = row;
    }
}
