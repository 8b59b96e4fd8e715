//! Which groups of a stage have work, so that a pass need not visit the others.

use std::collections::BTreeSet;

use epl_compiler::time::Micros;

/// A group is awake until it has reached the horizon, and then sleeps until its next work is due or events come.
pub(super) struct Agenda {
    awake: BTreeSet<usize>,
    /// The sleeping groups that will have work, by its time.
    alarms: BTreeSet<(Micros, usize)>,
    /// For each group that sleeps, the time of its next work.
    due: Vec<Option<Micros>>,
}

impl Agenda {
    pub fn new(groups: usize) -> Self {
        Self { awake: (0..groups).collect(), alarms: BTreeSet::new(), due: vec![None; groups] }
    }

    pub fn is_asleep(&self, group: usize) -> bool {
        self.due[group].is_some()
    }

    pub fn awake(&self) -> impl Iterator<Item = usize> {
        self.awake.iter().copied()
    }

    /// The first group from `first` on that is awake.
    pub fn next_awake(&self, first: usize) -> Option<usize> {
        self.awake.range(first..).next().copied()
    }

    pub fn sleep(&mut self, group: usize, due: Micros) {
        self.awake.remove(&group);
        self.alarms.extend((due < Micros::MAX).then_some((due, group)));
        self.due[group] = Some(due);
    }

    pub fn wake(&mut self, group: usize) {
        if let Some(due) = self.due[group].take() {
            self.alarms.remove(&(due, group));
            self.awake.insert(group);
        }
    }

    /// Wakes the groups that have work before `horizon`.
    pub fn wake_before(&mut self, horizon: Micros) {
        while let Some(&(_, group)) = self.alarms.first().filter(|alarm| alarm.0 < horizon) {
            self.wake(group);
        }
    }
}
