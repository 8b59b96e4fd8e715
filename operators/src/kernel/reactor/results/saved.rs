//! The stored form of a statement's groups and of what its `output` clause holds back, and their size.

use epl_compiler::Value;
use serde::{Deserialize, Serialize};

use super::super::revival::*;
use super::{Candidate, Group, GroupPace, Pace, Results};
use crate::aggregate::sliding::{SavedTotal, Sliding};
use crate::data::size::Size;

/// A tuple with its totals.
type SavedCandidate = (SavedTuple, Vec<Value>);

#[derive(Serialize, Deserialize)]
pub(in crate::kernel::reactor) struct SavedResults {
    /// In the order in which they were made.
    groups: Vec<SavedGroup>,
    output: Option<SavedOutput>,
}

#[derive(Serialize, Deserialize)]
struct SavedGroup {
    key: SavedKey,
    totals: Vec<SavedTotal>,
    members: i64,
    latest: SavedTuple,
    output: Option<SavedGroupOutput>,
}

/// Pairs have the new rows first, and then those that have left.
#[derive(Serialize, Deserialize)]
struct SavedGroupOutput {
    kept: [Option<SavedCandidate>; 2],
    has_changed: bool,
    quiet_until: Option<i64>,
    updates: i64,
}

#[derive(Serialize, Deserialize)]
struct SavedOutput {
    waiting: [Vec<SavedCandidate>; 2],
    changed: Vec<SavedKey>,
    counts: [u64; 2],
    is_running: bool,
    has_news: bool,
}

fn save_candidate(candidate: &Candidate) -> SavedCandidate {
    (save_tuple(&candidate.tuple), candidate.totals.to_vec())
}

impl Results {
    pub fn save(&self) -> SavedResults {
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_unstable_by_key(|(key, group)| (group.born, *key));
        let group = |(key, group): (_, &Group)| SavedGroup {
            key: save_key(key),
            totals: group.totals.iter().map(Sliding::save).collect(),
            members: group.members,
            latest: save_tuple(&group.latest),
            output: group.pace.as_deref().map(|&GroupPace { ref kept, has_changed, quiet_until, updates }| {
                let kept = kept.each_ref().map(|kept| kept.as_ref().map(save_candidate));
                SavedGroupOutput { kept, has_changed, quiet_until, updates }
            }),
        };
        let output = |&Pace { ref waiting, ref changed, counts, is_running, has_news }: &Pace| {
            let waiting = waiting.each_ref().map(|rows| rows.iter().map(save_candidate).collect());
            SavedOutput { waiting, changed: changed.iter().map(save_key).collect(), counts, is_running, has_news }
        };
        SavedResults { groups: groups.into_iter().map(group).collect(), output: self.pace.as_deref().map(output) }
    }

    pub fn restore(saved: SavedResults, revival: &Revival<'_>) -> Option<Self> {
        let candidate = |(tuple, totals): SavedCandidate| Candidate {
            tuple: revival.tuple(tuple),
            totals: totals.into_iter().collect(),
        };
        let pace = saved.output.map(|SavedOutput { waiting, changed, counts, is_running, has_news }| {
            let waiting = waiting.map(|rows| rows.into_iter().map(candidate).collect());
            let changed = changed.iter().map(|key| restore_key(key)).collect();
            Box::new(Pace { waiting, changed, counts, is_running, has_news })
        });
        // The groups are as if the first update had made them all.
        let mut results = Self { pace, updates: 1, ..Self::default() };
        for (at, SavedGroup { key, totals, members, latest, output }) in saved.groups.into_iter().enumerate() {
            let totals = revival.plan.totals.iter().zip(totals).map(|(total, saved)| Sliding::restore(total, saved));
            let pace = output.map(|SavedGroupOutput { kept, has_changed, quiet_until, updates }| {
                Box::new(GroupPace { kept: kept.map(|kept| kept.map(candidate)), has_changed, quiet_until, updates })
            });
            let (totals, latest) = (totals.collect::<Option<_>>()?, revival.tuple(latest));
            let group = Group { totals, members, latest, born: (1, at), touched: 0, pace };
            results.groups.get_or_insert_with(&restore_key(&key), || group);
        }
        Some(results)
    }
}

impl Size for Candidate {
    fn heap(&self, sample: usize) -> usize {
        self.tuple.heap(sample)
    }
}

impl Size for Group {
    fn heap(&self, sample: usize) -> usize {
        self.totals.heap(sample.max(self.totals.len())) + self.latest.heap(sample)
    }
}

impl Size for Results {
    fn heap(&self, sample: usize) -> usize {
        let waiting = self.pace.iter().flat_map(|pace| &pace.waiting).map(|rows| rows[..].heap(sample));
        self.groups.heap(sample) + waiting.sum::<usize>()
    }
}
