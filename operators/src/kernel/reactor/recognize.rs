//! `match_recognize`: attempts to match a row pattern, all advanced by each row, in order of preference.

mod saved;

use std::collections::VecDeque;

use epl_compiler::Value;
use epl_compiler::plan::reactor::{Instruction, Recognize, Skip, Tag};
use epl_compiler::time::Micros;
use foldhash::HashSet;
use smallvec::SmallVec;

pub(super) use self::saved::SavedRecognizer;
use super::alarms::{Alarms, Wake};
use super::few::Few;
use super::key_map::KeyMap;
use super::tuple::{Delta, Facts, Item, Key, Row, Tuple, row_of};
use super::warm::{Warm, reach};
use crate::data::prefetch;

/// A stretch of one partition's rows, and which variable took each.
#[derive(Clone)]
struct Stretch {
    /// The number of its first row in the partition.
    first: u64,
    began: Micros,
    /// Each variable with how many rows it took in a row.
    runs: Few<(u32, u32), 4>,
}

impl Stretch {
    fn end(&self) -> u64 {
        self.first + self.runs.iter().map(|run| u64::from(run.1)).sum::<u64>()
    }

    /// Each run with its variable and its rows.
    fn ranges(&self) -> impl Iterator<Item = (usize, std::ops::Range<u64>)> {
        self.runs.iter().scan(self.first, |at, &(variable, count)| {
            Some((variable as usize, std::mem::replace(at, *at + u64::from(count))..*at))
        })
    }
}

#[derive(Default)]
struct Partition {
    /// The rows that an attempt, a waiting match or `prev` may still read, each with its id in the window.
    rows: VecDeque<(u64, Row)>,
    dropped: u64,
    /// Each with the instruction that it is at.
    attempts: Vec<(usize, Stretch)>,
    /// The matches that wait for their interval.
    waiting: Vec<Stretch>,
}

#[derive(Default)]
pub(super) struct Recognizer {
    partitions: KeyMap<Partition>,
    /// The times that matches wait for.
    deadlines: HashSet<Micros>,
    /// The sum of every rise in the number of attempts.
    pub added_attempts: usize,
}

/// Appends the instructions that take a row or accept, and that `at` leads to without one, most preferred first.
fn follow(program: &[Instruction], at: usize, reached: &mut Few<usize, 8>) {
    let (mut pending, mut forks) = (Few::<usize, 8>::from_iter([at]), Few::<usize, 8>::new());
    while let Some(at) = pending.pop() {
        match program[at] {
            Instruction::Jump(to) => pending.push(to),
            Instruction::Fork(..) if forks.contains(&at) => {}
            Instruction::Fork(first, second) => {
                forks.push(at);
                pending.extend([second, first]);
            }
            Instruction::Take(_) | Instruction::Accept => reached.extend((!reached.contains(&at)).then_some(at)),
        }
    }
}

/// Of matches that are given together, in order of preference, keeps one for each first row that is not skipped.
fn keep_preferred<T>(plan: &Recognize, matches: &mut Vec<T>, stretch: fn(&T) -> &Stretch) {
    let mut resume_at = 0;
    matches.retain(|found| {
        let (found, is_kept) = (stretch(found), plan.all_matches || stretch(found).first >= resume_at);
        if is_kept {
            resume_at = if plan.skip == Skip::PastLastRow { found.end() } else { found.first + 1 };
        }
        is_kept
    });
}

impl Partition {
    /// The rows of `stretch` that `is_wanted` variables took, under their tags.
    fn tuple(&self, plan: &Recognize, stretch: &Stretch, is_wanted: impl Fn(usize) -> bool) -> Tuple {
        let ranges = stretch.ranges().filter(|(variable, _)| is_wanted(*variable));
        let row = |variable: usize, number: u64| {
            (plan.variables[variable].tag, self.rows[(number - self.dropped) as usize].1.clone())
        };
        let mut tuple = Tuple::new();
        ranges.for_each(|(variable, rows)| tuple.extend(rows.map(|number| row(variable, number))));
        tuple
    }

    /// Advances every attempt by the newest row, and starts new ones. Returns the matches that end with it, and
    /// whether each could still grow.
    fn advance(&mut self, plan: &Recognize, row_tag: Tag, facts: &Facts<'_>) -> Vec<(Stretch, bool)> {
        let back = |count: usize| self.rows.len().checked_sub(count + 1).map(|at| [(row_tag, self.rows[at].1.clone())]);
        let previous =
            |(count, value): &(usize, _)| back(*count).map_or(Value::Null, |row| facts.of(&row).value(value));
        let mut current = Few::<(Tag, Row), 2>::from_iter(self.rows.back().map(|row| (row_tag, row.1.clone())));
        current.extend((!plan.previous.1.is_empty()).then(|| (plan.previous.0, row_of(&plan.previous.1, previous))));

        let mut starts = Few::new();
        follow(&plan.program, 0, &mut starts);
        let fresh = Stretch { first: self.dropped + self.rows.len() as u64 - 1, began: facts.now, runs: Few::new() };
        // The attempts that go on are added behind the present ones, which are then dropped.
        let (earlier, count) = (self.attempts.len(), self.attempts.len() + starts.len());
        let instruction = |attempts: &[(usize, Stretch)], at: usize| {
            at.checked_sub(earlier).map_or_else(|| attempts[at].0, |at| starts[at])
        };
        // Of two attempts in one state that nothing can tell apart from here on, the less preferred never matters.
        let start_matters =
            plan.skip != Skip::PastLastRow || plan.interval.is_some() || facts.plan.views[0].window.releases();
        let (mut states, mut matches) = (None::<HashSet<_>>, Vec::new());
        // An attempt that is alone at its instruction has no equal. Instructions may share a bit.
        let bits = (0..count).map(|attempt| 1 << (instruction(&self.attempts, attempt) % 64));
        let (_, crowded) = bits.fold((0u64, 0), |(seen, crowded), bit| (seen | bit, crowded | seen & bit));
        for attempt in 0..count {
            let at = instruction(&self.attempts, attempt);
            let Instruction::Take(variable) = plan.program[at] else { continue };
            let stretch = if attempt < earlier { &self.attempts[attempt].1 } else { &fresh };
            let remembered = self.tuple(plan, stretch, |variable| plan.variables[variable].is_remembered);
            if !facts.of(&remembered).with(&current).holds(&plan.variables[variable].definition) {
                continue;
            }
            let mut stretch = stretch.clone();
            match stretch.runs.last_mut().filter(|run| run.0 as usize == variable) {
                Some(run) => run.1 += 1,
                None => stretch.runs.push((variable as u32, 1)),
            }
            let read = || -> SmallVec<[_; 2]> {
                stretch.ranges().filter(|(variable, _)| plan.variables[*variable].is_remembered).collect()
            };
            if !plan.all_matches
                && crowded >> (at % 64) & 1 == 1
                && !states.get_or_insert_default().insert((at, start_matters.then_some(stretch.first), read()))
            {
                continue;
            }
            let mut reached = Few::new();
            follow(&plan.program, at + 1, &mut reached);
            for &next in &reached {
                match plan.program[next] {
                    Instruction::Accept => matches.push((stretch.clone(), reached.len() > 1)),
                    _ => self.attempts.push((next, stretch.clone())),
                }
            }
        }
        self.attempts.drain(..earlier);
        matches
    }

    fn measure(&self, plan: &Recognize, stretch: &Stretch, facts: &Facts<'_>) -> Option<Item> {
        let measures = facts.soundly(|| facts.of(&self.tuple(plan, stretch, |_| true)).values(&plan.measures.1))?;
        Some(Item { id: (stretch.first, stretch.end()), tuple: [(plan.measures.0, measures)].into_iter().collect() })
    }

    /// Takes the waiting matches that `is_due`.
    fn release(&mut self, plan: &Recognize, is_due: impl Fn(&Stretch) -> bool) -> Vec<Stretch> {
        let mut due: Vec<Stretch> = self.waiting.extract_if(.., |stretch| is_due(stretch)).collect();
        due.sort_by_key(|stretch| stretch.first);
        keep_preferred(plan, &mut due, |stretch| stretch);
        due
    }

    /// Drops the rows that nothing needs. Returns whether it holds anything.
    fn tidy(&mut self, plan: &Recognize) -> bool {
        let depth = plan.previous.1.iter().map(|previous| previous.0).max().unwrap_or(0);
        let needed = self
            .attempts
            .iter()
            .map(|attempt| &attempt.1)
            .chain(&self.waiting)
            .map(|stretch| stretch.first - self.dropped)
            .min();
        let spare = self.rows.len().saturating_sub(depth).min(needed.map_or(usize::MAX, |needed| needed as usize));
        (0..spare).for_each(|_| drop(self.rows.pop_front()));
        self.dropped += spare as u64;
        !self.rows.is_empty()
    }
}

impl Warm for Recognizer {
    #[inline(always)]
    fn warm(&self, steps: usize) {
        let Some(Partition { rows, attempts, .. }) = self.partitions.first() else { return };
        reach(rows.front(), steps);
        reach(rows.back(), steps);
        if steps == 0 {
            prefetch(&attempts[..attempts.len().min(4)]);
        }
    }
}

impl Recognizer {
    pub fn is_blank(&self) -> bool {
        self.partitions.is_empty() && self.deadlines.is_empty()
    }

    #[inline(always)]
    fn with_partition(
        partitions: &mut KeyMap<Partition>,
        plan: &Recognize,
        key: &Key,
        facts: &Facts<'_>,
        found: &mut Delta,
        action: impl FnOnce(&mut Partition) -> Vec<Stretch>,
    ) {
        let partition = partitions.get_or_insert_with(key, Partition::default);
        let matches = action(partition);
        found.entered.extend(matches.iter().filter_map(|stretch| partition.measure(plan, stretch, facts)));
        if !partition.tidy(plan) {
            partitions.remove(key);
        }
    }

    /// Takes what the window gives, and returns the measures of the matches.
    pub fn apply(&mut self, plan: &Recognize, rows: &Delta, facts: &Facts<'_>, alarms: &mut Alarms<'_>) -> Delta {
        let (mut found, Self { partitions, deadlines, added_attempts }) = (Delta::default(), self);
        for item in &rows.left {
            Self::with_partition(
                partitions,
                plan,
                &facts.of(&item.tuple).key(&plan.partition_by).0,
                facts,
                &mut found,
                |partition| {
                    if partition.rows.pop_front_if(|oldest| oldest.0 == item.id.0).is_some() {
                        partition.dropped += 1;
                        partition.attempts.retain(|attempt| attempt.1.first >= partition.dropped);
                        partition.waiting.retain(|stretch| stretch.first >= partition.dropped);
                    }
                    Vec::new()
                },
            );
        }
        for item in &rows.entered {
            let (key, (tag, row)) = (facts.of(&item.tuple).key(&plan.partition_by).0, item.tuple[0].clone());
            Self::with_partition(partitions, plan, &key, facts, &mut found, |partition| {
                partition.rows.push_back((item.id.0, row));
                let (attempts, mut matches) = (partition.attempts.len(), partition.advance(plan, tag, facts));
                *added_attempts += partition.attempts.len().saturating_sub(attempts);
                keep_preferred(plan, &mut matches, |found| &found.0);
                let Some((period, or_terminated)) = plan.interval else {
                    let last_skipped = match plan.skip {
                        Skip::PastLastRow => matches.first().map(|_| u64::MAX),
                        Skip::ToNextRow => matches.iter().map(|found| found.0.first).max(),
                        Skip::ToCurrentRow => None,
                    };
                    if matches.is_empty() {
                        return Vec::new();
                    }
                    partition.attempts.retain(|attempt| Some(attempt.1.first) > last_skipped);
                    return matches.into_iter().map(|found| found.0).collect();
                };
                // Esper lets a match wait only in the first half of its interval, or if another waits for the same time.
                let waits = |(stretch, can_grow): &mut (Stretch, bool)| {
                    let is_early = 2 * (facts.now - stretch.began) < period;
                    (is_early || deadlines.contains(&(stretch.began + period))) && (*can_grow || !or_terminated)
                };
                for (stretch, _) in matches.extract_if(.., waits).collect::<Vec<_>>() {
                    deadlines.insert(stretch.began + period);
                    if partition.waiting.iter().all(|other| other.began != stretch.began) {
                        alarms.set(stretch.began + period, Wake::Interval(key.clone()));
                    }
                    partition.waiting.retain(|shorter| plan.all_matches || shorter.first != stretch.first);
                    partition.waiting.push(stretch);
                }
                let mut ready: Vec<Stretch> = matches.into_iter().map(|found| found.0).collect();
                if or_terminated {
                    partition
                        .waiting
                        .retain(|shorter| plan.all_matches || ready.iter().all(|longer| longer.first != shorter.first));
                    let growing: HashSet<u64> = partition.attempts.iter().map(|attempt| attempt.1.first).collect();
                    ready.extend(partition.release(plan, |stretch| !growing.contains(&stretch.first)));
                }
                ready
            });
        }
        found
    }

    pub fn wake(&mut self, plan: &Recognize, key: Key, facts: &Facts<'_>) -> Delta {
        let (mut found, period) = (Delta::default(), plan.interval.map_or(0, |interval| interval.0));
        self.deadlines.remove(&facts.now);
        Self::with_partition(&mut self.partitions, plan, &key, facts, &mut found, |partition| {
            partition.release(plan, |stretch| stretch.began + period <= facts.now)
        });
        found
    }
}
