//! From tuples that enter and leave to candidate rows: `where`, groups and their totals, `having` and `output`.

mod saved;

use epl_compiler::Value;
use epl_compiler::plan::reactor::{Emit, Every, Selector, Shape, Statement};
use epl_compiler::time::Micros;

pub(super) use self::saved::SavedResults;
use super::alarms::{Alarms, Wake};
use super::few::Few;
use super::key_map::KeyMap;
use super::tuple::{Delta, Env, Facts, Item, Key, Tuple};
use super::warm::Warm;
use crate::aggregate::sliding::Sliding;
use crate::data::prefetch;

/// All that a row is made from. `select` waits until the row is given, since it may read the clock.
#[derive(Clone)]
pub(super) struct Candidate {
    tuple: Tuple,
    totals: Few<Value, 2>,
}

impl Candidate {
    pub fn env<'a>(&'a self, facts: &'a Facts<'a>) -> Env<'a> {
        Env { totals: &self.totals, ..facts.of(&self.tuple) }
    }
}

/// The new rows, and those that have left.
pub(super) type Candidates = [Vec<Candidate>; 2];
const NEW: usize = 0;
const OLD: usize = 1;

struct Group {
    totals: Vec<Sliding>,
    members: i64,
    /// Its latest tuple, from which its key's properties are read.
    latest: Tuple,
    /// The number of the update that made it, and of the last that it was in.
    born: (u64, usize),
    touched: u64,
    pace: Option<Box<GroupPace>>,
}

/// What an `output` clause keeps for one group.
#[derive(Default)]
struct GroupPace {
    /// The rows that it will give at the end of this interval.
    kept: [Option<Candidate>; 2],
    has_changed: bool,
    /// Under `output first`, the time or the count at which it may give a row again.
    quiet_until: Option<i64>,
    updates: i64,
}

impl Group {
    fn new(plan: &Statement, born: (u64, usize)) -> Self {
        Self {
            totals: plan.totals.iter().map(Sliding::new).collect(),
            members: 0,
            latest: Tuple::new(),
            born,
            touched: 0,
            pace: None,
        }
    }

    /// The row for `tuple` with this group's totals, unless `having` drops it.
    fn candidate(&self, tuple: &Tuple, facts: &Facts<'_>) -> Option<Candidate> {
        let mut totals = Few::new();
        let values = facts.plan.totals.iter().zip(&self.totals).map(|(total, state)| facts.settle(state.value(total)));
        facts.soundly(|| totals.extend(values))?;
        let is_kept = Env { totals: &totals, ..facts.of(tuple) }.holds(&facts.plan.having);
        is_kept.then(|| Candidate { tuple: tuple.clone(), totals })
    }

    fn row(&self, facts: &Facts<'_>) -> Option<Candidate> {
        self.candidate(&self.latest, facts)
    }

    /// Whether it is as good as new. Its count of members cannot tell alone: in an outer join, a tuple that entered
    /// with a partner may leave twice.
    fn is_spent(&self, plan: &Statement) -> bool {
        let is_remembered = matches!(plan.output, Some((Emit::All | Emit::First, _))) || self.pace.is_some();
        !is_remembered
            && (plan.totals.is_empty() && plan.output.is_none()
                || self.members <= 0
                    && plan.totals.iter().zip(&self.totals).all(|(total, state)| total.is_sliding && state.is_empty()))
    }
}

/// What an `output` clause keeps for the statement.
#[derive(Default)]
struct Pace {
    waiting: Candidates,
    /// The groups that have changed in this interval, in order.
    changed: Vec<Key>,
    /// How many tuples have entered and left in this interval.
    counts: [u64; 2],
    is_running: bool,
    /// Whether there has been an update in this interval or, under `output first`, a row.
    has_news: bool,
}

#[derive(Default)]
pub(super) struct Results {
    groups: KeyMap<Group>,
    updates: u64,
    pace: Option<Box<Pace>>,
}

impl Warm for Results {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        if let (Some(group), 0) = (self.groups.first(), steps) {
            group.latest.warm(0);
            prefetch(&group.totals[..]);
        }
        if let (Some(pace), 0) = (self.pace.as_deref(), steps) {
            prefetch(pace);
        }
    }
}

impl Results {
    pub fn is_blank(&self) -> bool {
        self.groups.is_empty() && self.pace.is_none()
    }

    /// Forgets the totals, as a unidirectional join does after each event.
    pub fn reset_totals(&mut self, plan: &Statement) {
        self.groups.retain(|group| {
            (group.totals, group.members) = (plan.totals.iter().map(Sliding::new).collect(), 0);
            group.pace.is_some()
        });
    }

    #[inline]
    fn group(&mut self, key: &Key, plan: &Statement, born: (u64, usize)) -> &mut Group {
        self.groups.get_or_insert_with(key, || Group::new(plan, born))
    }

    fn drop_if_spent(&mut self, key: &Key, plan: &Statement) {
        if self.groups.get(key).is_some_and(|group| group.is_spent(plan)) {
            self.groups.remove(key);
        }
    }

    /// Applies one update, and adds the rows to give now to `rows`. Returns whether the `output` clause is due.
    ///
    /// If `has_one_group`, the partition has made the groups already.
    pub fn update(
        &mut self,
        delta: &mut Delta,
        has_one_group: bool,
        (facts, alarms): (&Facts<'_>, &mut Alarms<'_>),
        rows: &mut Candidates,
    ) -> bool {
        let plan = facts.plan;
        let wants_old = plan.destinations.iter().any(|destination| destination.selector != Selector::New);
        if plan.condition.is_some() {
            for items in [&mut delta.entered, &mut delta.left] {
                items.retain(|item| facts.of(&item.tuple).holds(&plan.condition));
            }
        }
        let (entered, left) = (&delta.entered[..], &delta.left[..]);
        // The changes are numbered: first the tuples that enter, and then those that leave.
        let change = |at: usize| entered.get(at).map_or_else(|| (&left[at - entered.len()], OLD), |item| (item, NEW));
        let (changes, wanted) = (entered.len() + left.len(), entered.len() + if wants_old { left.len() } else { 0 });
        if changes == 0 {
            return false;
        } else if plan.totals.is_empty() && plan.shape == Shape::PerTuple && plan.output.is_none() {
            for (item, side) in (0..wanted).map(change).filter(|(item, _)| facts.of(&item.tuple).holds(&plan.having)) {
                rows[side].push(Candidate { tuple: item.tuple.clone(), totals: Few::new() });
            }
            return false;
        }

        self.updates += 1;
        let (group_by, no_key) = (if has_one_group { &[][..] } else { &plan.group_by }, &Key::new());
        let mut keys = Few::<Key, 2>::new();
        keys.extend(
            (0..if group_by.is_empty() { 0 } else { changes }).map(|at| facts.of(&change(at).0.tuple).key(group_by).0),
        );
        let key = |at: usize| keys.get(at).unwrap_or(no_key);
        // The rows that an `output` clause will judge, each with the number of the change that it is for, and its side.
        let mut made = Few::<(usize, usize, Option<Candidate>), 2>::new();
        let mut make = |at: usize, side: usize, row: Option<Candidate>| match plan.output {
            None => rows[side].extend(row),
            Some(_) => made.push((at, side, row)),
        };
        let (update, is_per_group, mut firsts) = (self.updates, plan.shape == Shape::PerGroup, Few::<usize, 4>::new());
        for (at, (item, side)) in (0..changes).map(change).enumerate() {
            let (group, env) = (self.group(key(at), plan, (update, at)), facts.of(&item.tuple));
            if side == NEW || group.latest.is_empty() {
                group.latest = item.tuple.clone();
            }
            if std::mem::replace(&mut group.touched, update) != update {
                firsts.push(at);
                if is_per_group && wants_old {
                    make(at, OLD, group.row(facts));
                }
            }
            group.members += if side == NEW { 1 } else { -1 };
            for (total, state) in plan.totals.iter().zip(&mut group.totals) {
                env.update(total, state, item.id, side == NEW);
            }
        }
        let is_deferred = matches!(
            (plan.output, plan.shape),
            (Some((Emit::Snapshot, _)), _) | (Some((Emit::Last, _)), Shape::PerGroup)
        );
        if is_per_group {
            for &at in &firsts {
                make(at, NEW, if is_deferred { None } else { self.group(key(at), plan, (0, 0)).row(facts) });
            }
        } else if !is_deferred {
            for (at, (item, side)) in (0..wanted).map(change).enumerate() {
                make(at, side, self.group(key(at), plan, (0, 0)).candidate(&item.tuple, facts));
            }
        }

        let is_due = plan.output.is_some_and(|output| {
            let made = made.drain(..).map(|(at, side, row)| (key(at), side, row));
            if output.0 == Emit::First && !plan.group_by.is_empty() {
                self.first_of_groups(made, output.1, facts, rows);
                return false;
            }
            self.pace(made, output, [entered.len(), left.len()], (facts, alarms), rows)
        });
        if !left.is_empty() || plan.totals.is_empty() {
            firsts.iter().for_each(|&at| self.drop_if_spent(key(at), plan));
        }
        is_due
    }

    /// `output first` with groups: each group keeps quiet for a while after its own last row.
    fn first_of_groups<'k>(
        &mut self,
        made: impl Iterator<Item = (&'k Key, usize, Option<Candidate>)>,
        every: Every,
        facts: &Facts<'_>,
        rows: &mut Candidates,
    ) {
        let mut made: Vec<_> = made.collect();
        made.sort_by_key(|row| row.1);
        let mut speaking: Vec<&Key> = Vec::new();
        for (key, side, row) in made.into_iter().filter(|row| row.2.is_some()) {
            let pace = self.group(key, facts.plan, (0, 0)).pace.get_or_insert_default();
            if side == OLD {
                rows[OLD].extend(row.filter(|_| speaking.contains(&key)));
                continue;
            }
            pace.updates += 1;
            let (now, wait): (i64, Micros) = match every {
                Every::Period(period) => (facts.now, period),
                Every::Events(count) => (pace.updates, count as i64),
            };
            if pace.quiet_until.is_none_or(|until| now >= until) {
                pace.quiet_until = Some(now.saturating_add(wait));
                speaking.push(key);
                rows[NEW].extend(row);
            }
        }
    }

    /// Holds back what an `output` clause will need. Returns whether it is due.
    fn pace<'k>(
        &mut self,
        made: impl Iterator<Item = (&'k Key, usize, Option<Candidate>)>,
        (emit, every): (Emit, Every),
        counts: [usize; 2],
        (facts, alarms): (&Facts<'_>, &mut Alarms<'_>),
        rows: &mut Candidates,
    ) -> bool {
        let (plan, mut pace) = (facts.plan, self.pace.take().unwrap_or_default());
        let is_by_group = emit == Emit::Last || (emit == Emit::All && !plan.group_by.is_empty());
        for (key, side, row) in made {
            let keeps_each = match emit {
                Emit::First => {
                    rows[side].extend(row.filter(|_| !pace.has_news));
                    continue;
                }
                Emit::Snapshot => continue,
                Emit::Each | Emit::All => !is_by_group || plan.shape == Shape::PerTuple,
                Emit::Last => false,
            };
            if is_by_group {
                let group = self.group(key, plan, (0, 0)).pace.get_or_insert_default();
                let is_first = !group.has_changed;
                group.has_changed |= side == NEW || emit == Emit::Last && plan.shape == Shape::PerTuple;
                pace.changed.extend((is_first && group.has_changed).then(|| key.clone()));
                // A group's removal row has the totals from before the interval; a tuple's is simply the last.
                if !keeps_each && if plan.shape == Shape::PerGroup { side == OLD && is_first } else { row.is_some() } {
                    group.kept[side].clone_from(&row);
                }
            }
            pace.waiting[side].extend(row.filter(|_| keeps_each));
        }
        pace.has_news |= emit != Emit::First || rows.iter().any(|rows| !rows.is_empty());
        let is_due = match every {
            // Under `output first`, counting begins with the row.
            _ if !pace.has_news => false,
            Every::Period(period) => {
                if !std::mem::replace(&mut pace.is_running, true) {
                    alarms.set(facts.now + period, Wake::Output);
                }
                false
            }
            Every::Events(most) => {
                pace.counts.iter_mut().zip(counts).for_each(|(count, more)| *count += more as u64);
                pace.counts.iter().any(|&count| count >= most)
            }
        };
        self.pace = Some(pace);
        is_due
    }

    fn all_groups(&self) -> Vec<&Group> {
        let mut groups: Vec<&Group> = self.groups.values().collect();
        groups.sort_by_key(|group| group.born);
        groups
    }

    /// Ends an interval of the `output` clause. `contents` gives what the source holds, if it has a window.
    pub fn flush(&mut self, contents: impl FnOnce() -> Option<Vec<Item>>, facts: &Facts<'_>) -> Candidates {
        let (plan, mut pace) = (facts.plan, self.pace.take().unwrap_or_default());
        let (mut rows, changed) = (std::mem::take(&mut pace.waiting), std::mem::take(&mut pace.changed));
        let (is_per_group, is_grouped) = (plan.shape == Shape::PerGroup, !plan.group_by.is_empty());
        match plan.output.map_or(Emit::Each, |output| output.0) {
            Emit::First => {}
            Emit::Snapshot => rows[NEW] = self.snapshot(contents().filter(|_| !is_per_group || is_grouped), facts),
            // A single total is given again when nothing has happened.
            _ if is_per_group && !is_grouped && !pace.has_news => {
                let row = self.group(&Key::new(), plan, (0, 0)).row(facts);
                rows.iter_mut().for_each(|rows| rows.extend(row.clone()));
            }
            Emit::All if is_grouped => {
                for group in self.all_groups() {
                    let pace = group.pace.as_ref().filter(|pace| pace.has_changed);
                    rows[NEW].extend(group.row(facts).filter(|_| is_per_group || pace.is_none()));
                    rows[OLD].extend(
                        pace.map_or_else(|| group.row(facts), |pace| pace.kept[OLD].clone()).filter(|_| is_per_group),
                    );
                }
            }
            Emit::Last => {
                for key in &changed {
                    let group = self.group(key, plan, (0, 0));
                    let [new, old] = std::mem::take(&mut group.pace.get_or_insert_default().kept);
                    rows[NEW].extend(if is_per_group { group.row(facts) } else { new });
                    rows[OLD].extend(old);
                }
            }
            Emit::Each | Emit::All => {}
        }
        for key in &changed {
            self.group(key, plan, (0, 0)).pace = None;
            self.drop_if_spent(key, plan);
        }
        (pace.counts, pace.has_news) = ([0; 2], false);
        self.pace = Some(pace);
        rows
    }

    fn snapshot(&mut self, contents: Option<Vec<Item>>, facts: &Facts<'_>) -> Vec<Candidate> {
        let plan = facts.plan;
        let Some(items) = contents else {
            if plan.shape == Shape::PerGroup && plan.group_by.is_empty() {
                self.group(&Key::new(), plan, (0, 0));
            }
            return self
                .all_groups()
                .into_iter()
                .filter(|_| plan.shape == Shape::PerGroup)
                .filter_map(|group| group.row(facts))
                .collect();
        };
        self.updates += 1;
        let (update, mut rows) = (self.updates, Vec::new());
        for (at, item) in items.iter().enumerate().filter(|(_, item)| facts.of(&item.tuple).holds(&plan.condition)) {
            let group = self.group(&facts.of(&item.tuple).key(&plan.group_by).0, plan, (update, at));
            if std::mem::replace(&mut group.touched, update) != update || plan.shape == Shape::PerTuple {
                rows.extend(group.candidate(&item.tuple, facts));
            }
        }
        rows
    }
}
