//! Describes the misses of a cause. A new limit is tried on the engine first, and a cure says what else its row needs.

use epl_compiler::relax::{Obstacle, Tuning};
use foldhash::HashMap;
use timely_epl::time::{MILLISECOND, Micros, SECOND};

use super::attempt::{Attempt, Suspect};
use super::findings::Near;
use super::investigation::Investigation;
use super::recording::Variation;
use super::report::{Miss, moment};
use super::sighting::{Reader, Sighting};
use super::verdict::Judge;

/// A length that is a little more than `time`, and is easy to read.
fn just_over(time: Micros) -> Micros {
    let unit = if time % SECOND == 0 || time > 10 * SECOND { SECOND } else { MILLISECOND };
    (time / unit + 1) * unit
}

/// Tries cures on the misses of one cause.
struct Tester<'a> {
    investigation: &'a Investigation<'a>,
    nearest: &'a [Near<'a>],
    /// For each tuning that has been tried, the misses that it cures: their identities, and the ends of their rows.
    tried: Vec<(Tuning, HashMap<u64, Micros>)>,
}

impl Tester<'_> {
    /// The end of the row that `attempt` gives for `wanted`, if it gives one.
    fn row_of(&mut self, wanted: &Sighting, attempt: Attempt<'_>) -> Option<Micros> {
        let at = self.tried.iter().position(|tried| tried.0 == attempt.tuning).unwrap_or_else(|| {
            self.tried.push((attempt.tuning, self.cured_by(attempt).unwrap_or_default()));
            self.tried.len() - 1
        });
        self.tried[at].1.get(&wanted.identity).copied()
    }

    fn cured_by(&self, attempt: Attempt<'_>) -> Option<HashMap<u64, Micros>> {
        let Investigation { recording, subject, budget, .. } = self.investigation;
        let (plan, mut cured) = (self.investigation.compile(attempt).ok()?, HashMap::default());
        let reader = Reader::new(&plan, subject, &recording.sources);
        let horizon = self.nearest.iter().map(|near| near.sighting.end + 1).max();
        let replay = recording.play(&plan, Variation { horizon, ..attempt.variation }, *budget, |batch, row| {
            let sighting = reader.read(batch, row);
            if self.nearest.iter().any(|near| near.sighting.identity == sighting.identity) {
                cured.insert(sighting.identity, sighting.end);
            }
            sighting.weight()
        });
        replay.ok().map(|_| cured)
    }
}

impl<'a> Investigation<'a> {
    /// The cures of a cause that `is_remote` are not worth a replay, so they promise less.
    pub fn describe(&self, nearest: &[Near<'a>], is_remote: bool) -> Vec<Miss> {
        let mut tester = Tester { investigation: self, nearest, tried: Vec::new() };
        let miss = |Near { attempt, sighting, hider, .. }: &Near<'a>| {
            let (recording, subject, dropped, suspect) =
                (self.recording, self.subject, &self.dropped, attempt.suspect?);
            let mut judge = Judge { recording, subject, dropped, attempt: *attempt, suspect, stops_all: false };
            let mut end = sighting.end;
            for limit in self.tighter_limits(&judge, sighting).into_iter().filter(|_| !is_remote) {
                let tighter = self.with_limit(*attempt, limit);
                if let Some(found) = tester.row_of(sighting, tighter) {
                    (judge.attempt, end) = (tighter, found);
                    break;
                }
            }
            let mut needs = Vec::new();
            if end > recording.last_time() && judge.attempt.obstacle().is_some() {
                needs.push(format!("the row is due only with {}", judge.until_option(end)));
            }
            if subject.has_negated_start && sighting.start < recording.extent.0 && judge.attempt.obstacle().is_some() {
                needs.push(format!("it also needs input that begins by {}", moment(sighting.start)));
            }
            if let Some((holders, held)) = self.holders(judge.attempt)
                && held.filter(|_| !is_remote).is_none_or(|held| tester.row_of(sighting, held).is_none())
            {
                needs.push(format!("{holders} may still hold it back"));
            }
            let mut miss = judge.miss(sighting, hider.as_ref());
            miss.cure = miss.cure.map(|cure| [vec![cure], needs].concat().join("; "));
            Some(miss)
        };
        nearest.iter().filter_map(miss).collect()
    }

    /// The limits that the times of its events suggest for `sighting`, below the one at which it was found.
    fn tighter_limits(&self, judge: &Judge<'_>, sighting: &Sighting) -> Vec<Micros> {
        let Attempt { tuning: Tuning { limit: Some(wider), .. }, .. } = judge.attempt else { return Vec::new() };
        let Some(&Obstacle::Within { limit, is_inclusive, .. }) = judge.attempt.obstacle() else { return Vec::new() };
        let first = judge.roles(sighting).map(|role| role.1.start).min();
        let first = first.or_else(|| self.recording.time_of(*sighting.lines.first()?));
        let spans = [judge.span(sighting, limit), first.map(|first| sighting.end - first)].into_iter().flatten();
        let limits = spans.map(|span| if is_inclusive { span } else { just_over(span) });
        limits.filter(|tighter| (limit + 1..wider).contains(tighter)).collect()
    }

    /// The clauses that `attempt` lacks besides its suspect, and if their effect can be told, the attempt with them.
    fn holders(&self, attempt: Attempt<'a>) -> Option<(String, Option<Attempt<'a>>)> {
        let levels = &self.subject.levels;
        let is_level = |at: &usize| std::ptr::eq(&levels[*at], attempt.trial);
        // A level is the query without its own clause and those of the levels before it.
        let lacked = match ((0..levels.len()).find(is_level), attempt.suspect) {
            (Some(at), Some(Suspect::Clause(_))) => &levels[1..at],
            (Some(at), _) => &levels[1..at + 1],
            (None, _) => &levels[1..],
        };
        let names: Vec<String> = lacked.iter().filter_map(|level| Some(Attempt::of(level).heading()?.1)).collect();
        let trial = if attempt.obstacle().is_some() { attempt.trial } else { &levels[0] };
        let held = Attempt { trial, tuning: Tuning { holds_back: true, ..attempt.tuning }, ..attempt };
        let is_output = matches!(lacked.first()?.obstacle, Some(Obstacle::Output(_)));
        Some((names.join(" or "), (!is_output).then_some(held)))
    }
}
