//! Finds the events that never reach the query: those dropped as duplicates, and those in a batch that has not filled.

use std::collections::BTreeMap;

use anyhow::Result;
use epl_compiler::relax::{Batching, Gate, Subject, Tuning};
use foldhash::HashMap;

use super::findings::{Found, Misses, SHOWN};
use super::investigation::{Investigation, Use};
use super::recording::{Variation, WHOLE_RUN};
use super::report::{Cause, Kind, Miss};
use super::sighting::{Reader, Sighting, Trace};
use super::verdict::PENDING;
use super::wording::in_group;
use crate::summary::count;

impl Investigation<'_> {
    /// Gives `take` each event that `gate` has not let through. If they are too many to tell, it gets none.
    fn kept_back(&self, gate: &Gate, mut take: impl FnMut(Sighting)) -> Result<()> {
        let (recording, subject) = (self.recording, Subject::default());
        let play = |trial, take: &mut dyn FnMut(Sighting)| {
            let plan = recording.inquiry.compile(trial, Tuning::default(), None)?;
            let reader = Reader::new(&plan, &subject, &recording.sources);
            recording.play(&plan, Variation::default(), WHOLE_RUN, |batch, row| {
                take(reader.read(batch, row));
                1
            })
        };
        // Events of a cascade may have the same input rows, so they are counted.
        let mut passed = HashMap::<u64, u64>::default();
        if play(&gate.after, &mut |event| *passed.entry(event.cast()).or_default() += 1)?.cut_at.is_none() {
            play(&gate.before, &mut |event| match passed.get_mut(&event.cast()) {
                Some(left @ 1..) => *left -= 1,
                _ => take(event),
            })?;
        }
        Ok(())
    }

    /// Tries the query without each clause that has dropped some of its events.
    pub fn try_deduplications(&mut self) -> Result<()> {
        for (node, number) in std::mem::take(&mut self.duplicates) {
            let number = count(number, "duplicate", "duplicates");
            self.note(format!("`{node}` has dropped {number}, which the counts leave out"));
            for deduplication in self.subject.deduplications.iter().filter(|it| it.node == node) {
                let (mut lines, mut misses) = (Vec::new(), Misses::default());
                self.kept_back(&deduplication.gate, |event| lines.extend(event.lines))?;
                if let Some(line) = self.focus.filter(|line| lines.contains(line)) {
                    self.note(format!("`{node}` has dropped {} as a duplicate", self.recording.sources.row(line)));
                }
                self.dropped.extend(lines);
                self.try_suspect(self.attempt(&deduplication.trial), Use::Misses, &mut misses);
                self.add_cause(misses);
            }
        }
        Ok(())
    }

    /// Reports the batches that have not filled. Each counts as one miss.
    pub fn try_batchings(&mut self) -> Result<()> {
        for Batching { clause, size, gate } in &self.subject.batchings {
            // By group: how many events wait, and those events as one.
            let mut batches = BTreeMap::<String, (u64, Trace)>::new();
            self.kept_back(gate, |Sighting { start, end, lines, group, .. }| {
                let (number, events) =
                    batches.entry(in_group(&group)).or_insert((0, Trace { lines: Vec::new(), start, end }));
                (*number, events.end) = (*number + 1, end);
                events.lines.extend(lines);
            })?;
            let has_focus = |events: &Trace| self.focus.is_none_or(|line| events.lines.contains(&line));
            let mut batches: Vec<_> = batches.into_iter().filter(|(_, (_, events))| has_focus(events)).collect();
            batches.sort_by_key(|(_, (number, _))| std::cmp::Reverse(*number));
            let miss = |(group, (number, events)): &(String, (u64, Trace))| Miss {
                start: events.start,
                end: events.end,
                events: vec![self.recording.sources.party("events", events)],
                reason: format!("the batch has {number} of its {size} events{group}"),
                cure: Some(count(size.saturating_sub(*number), "more event", "more events") + " would fill it"),
            };
            let (stopped, misses) = (batches.len() as u64, batches.iter().take(SHOWN).map(miss).collect());
            let (title, clause) = (clause.text.clone(), Some(clause.clone()));
            let cause =
                Cause { kind: Kind::Window, title, clause, stopped, is_partial: false, is_remote: false, misses };
            self.causes.extend((stopped > 0).then_some(Found { distance: PENDING, cause, nearest: Vec::new() }));
        }
        Ok(())
    }
}
