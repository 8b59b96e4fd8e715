//! Judges a row that a probe gives and the query does not: whether what was relaxed is to blame, and how near it was.
//!
//! A distance runs from 0, for events that meet every demand of the pattern, to 1, for those that only happen to fit
//! once a condition is gone, as the events of two keys do.

use epl_compiler::nearest_name;
use epl_compiler::relax::{Comparing, Obstacle, Operand, Role, Subject};
use foldhash::HashSet;
use timely_epl::Value;
use timely_epl::time::{MILLISECOND, Micros};

use super::Recording;
use super::attempt::{Attempt, Suspect};
use super::sighting::{Line, Sighting, Trace};

/// From this distance on, a miss is remote.
pub(super) const REMOTE: f64 = 0.8;
/// The distance of events that only happen to fit once a condition is gone.
pub(super) const UNRELATED: f64 = 1.0;
/// The distance of what would be a match if only the input went on, or began earlier.
pub(super) const PENDING: f64 = 0.15;
/// The greatest distance that an amount or a length of time is given, however far out it is.
const FURTHEST_AMOUNT: f64 = 0.75;

pub(super) struct Judge<'a> {
    pub recording: &'a Recording,
    pub subject: &'a Subject,
    /// The input rows that were dropped as duplicates.
    pub dropped: &'a HashSet<Line>,
    pub attempt: Attempt<'a>,
    /// That of the attempt.
    pub suspect: Suspect<'a>,
    /// Whether the suspect is a condition that no event has passed.
    pub stops_all: bool,
}

fn share(a: f64, b: f64) -> f64 {
    FURTHEST_AMOUNT * ((a - b).abs() / a.abs().max(b.abs()).max(f64::MIN_POSITIVE)).min(1.0)
}

/// Whether the first value differs from another, although they look the same to a person.
pub(super) fn has_look_alike(values: &[(&Operand, &Value)]) -> bool {
    let look = |value: &Value| value.to_text().trim().to_lowercase();
    let Some(((_, first), others)) = values.split_first() else { return false };
    others.iter().any(|(_, other)| !first.equals(other) && look(first) == look(other))
}

/// Whether a value is null, other than a `null` that is written.
pub(super) fn has_null(values: &[(&Operand, &Value)]) -> bool {
    values.iter().any(|value| value.0.text.is_some() && value.1.is_null())
}

pub(super) fn values(sighting: &Sighting) -> &[Value] {
    sighting.evidence.as_ref().map_or(&[], |evidence| &evidence.values)
}

impl Judge<'_> {
    pub fn roles<'s>(&'s self, sighting: &'s Sighting) -> impl Iterator<Item = (&'s Role, &'s Trace)> + Clone {
        self.subject.roles.iter().zip(&sighting.roles).filter_map(|(role, trace)| Some((role, trace.as_ref()?)))
    }

    /// The first two roles, in the order of the pattern, whose events pass `test`.
    pub fn pair<'s>(&'s self, sighting: &'s Sighting, test: fn(&Trace, &Trace) -> bool) -> Option<[&'s str; 2]> {
        let roles = self.roles(sighting);
        roles.clone().enumerate().find_map(|(at, earlier)| {
            let later = roles.clone().skip(at + 1).find(|later| test(earlier.1, later.1))?;
            Some([&*earlier.0.name, &later.0.name])
        })
    }

    /// How long `sighting` has taken, where the row tells and that explains why `limit` has stopped it.
    pub fn span(&self, sighting: &Sighting, limit: Micros) -> Option<Micros> {
        if let [Value::Int(waited)] = values(sighting) {
            return Some(waited * MILLISECOND);
        }
        let is_closed = !self.subject.has_open_end && self.subject.open_start.is_none();
        let traces = || self.roles(sighting).map(|role| role.1);
        let of_events = traces().map(|trace| trace.end).max().zip(traces().map(|trace| trace.start).min());
        let is_inclusive = matches!(self.suspect, Suspect::Clause(Obstacle::Within { is_inclusive: true, .. }));
        let spans = [is_closed.then_some((sighting.end, sighting.start)), of_events].into_iter().flatten();
        spans.map(|(end, start)| end - start).find(|&span| span > limit || (span == limit && !is_inclusive))
    }

    /// The first of its input rows that was dropped as a duplicate.
    pub fn duplicate(&self, sighting: &Sighting) -> Option<Line> {
        sighting.lines.iter().copied().find(|line| self.dropped.contains(line))
    }

    pub fn late_rows<'s>(&'s self, sighting: &'s Sighting) -> impl Iterator<Item = (Line, Micros)> + Clone {
        sighting.lines.iter().filter_map(|line| Some((*line, self.recording.bad_rows.get(line)?.lateness?)))
    }

    /// How far `sighting` is from a match, or `None` if the suspect is not what stopped it.
    pub fn distance(&self, sighting: &Sighting) -> Option<f64> {
        let obstacle = match self.suspect {
            Suspect::Clause(obstacle) => obstacle,
            Suspect::Lateness => return Some(if self.late_rows(sighting).next().is_some() { 0.0 } else { 0.5 }),
            Suspect::Cutoff | Suspect::End => {
                let first = self.roles(sighting).map(|role| role.1.start).fold(sighting.start, Micros::min);
                let is_all_later = self.recording.has_later_rows && first > self.recording.last_time();
                return Some(if is_all_later { REMOTE } else { PENDING });
            }
            Suspect::Outset => return (sighting.start < self.recording.extent.0).then_some(PENDING),
        };
        Some(match *obstacle {
            Obstacle::Condition(comparing) => self.condition_distance(comparing, &self.operands(sighting))?,
            Obstacle::Key if values(sighting).is_empty() => UNRELATED,
            Obstacle::Key => self.condition_distance(Comparing::Identities, &self.operands(sighting))?,
            // For a wider open end the clock has run on, and may have made events that the run never had.
            Obstacle::Within { .. } if self.roles(sighting).any(|role| role.1.end > self.recording.last_time()) => {
                return None;
            }
            Obstacle::Within { limit, .. } => {
                // Two ticks that are further apart are just another window.
                let is_window = self.is_window(sighting);
                share(limit as f64, self.span(sighting, limit).or(self.attempt.tuning.limit)? as f64)
                    + if is_window { 0.6 } else { 0.0 }
            }
            Obstacle::Batchmode | Obstacle::Throttle | Obstacle::Output(_) | Obstacle::Tie("ORDERED") => 0.0,
            Obstacle::Tie(_) => 0.2,
            Obstacle::Negation | Obstacle::Ending if sighting.end > self.recording.last_time() => 0.1 + PENDING,
            Obstacle::Negation | Obstacle::Ending | Obstacle::Once(_) => 0.1,
            Obstacle::Duplicates => self.duplicate(sighting).map_or(0.5, |_| 0.1),
            Obstacle::Window(_) => 0.6,
            Obstacle::Count(wanted) => {
                let found = values(sighting).first()?.as_int()? as u64;
                match wanted {
                    Some(wanted) => (found != wanted).then(|| share(found as f64, wanted as f64))?,
                    None => (found == 0).then_some(REMOTE)?,
                }
            }
            Obstacle::Order => self.pair(sighting, |earlier, later| later.start < earlier.end).map(|_| REMOTE)?,
            // A pattern with an event less says little.
            Obstacle::Shortfall(..) => REMOTE,
            Obstacle::Operator(..) => 0.4,
        })
    }

    /// Whether only ticks tell `sighting` from other rows.
    pub fn is_window(&self, sighting: &Sighting) -> bool {
        let mut fixed = self.roles(sighting).filter(|role| role.0.is_identity).peekable();
        fixed.peek().is_some() && fixed.all(|role| role.1.lines.is_empty())
    }

    /// The values in the evidence, without those of the aliases of other branches.
    pub fn operands<'s>(&'s self, sighting: &'s Sighting) -> Vec<(&'s Operand, &'s Value)> {
        let absent =
            self.subject.roles.iter().zip(&sighting.roles).filter(|role| role.0.is_identity && role.1.is_none());
        let is_present = |operand: &Operand| !absent.clone().any(|role| operand.aliases.contains(&role.0.name));
        self.attempt.trial.values.iter().zip(values(sighting)).filter(|value| is_present(value.0)).collect()
    }

    fn condition_distance(&self, comparing: Comparing, values: &[(&Operand, &Value)]) -> Option<f64> {
        let Some((&(_, first), others)) = values.split_first() else { return Some(FURTHEST_AMOUNT) };
        let amounts = others.iter().filter_map(|bound| Some(share(first.as_double()?, bound.1.as_double()?)));
        let constants = others.iter().filter(|other| other.0.text.is_none()).filter_map(|other| other.1.as_text());
        let is_misspelt = || first.as_text().is_some_and(|text| nearest_name(text, constants).is_some());
        let distance = match comparing {
            _ if has_look_alike(values) => 0.05,
            _ if has_null(values) => 0.6,
            Comparing::Amounts => amounts.reduce(f64::min).unwrap_or(FURTHEST_AMOUNT),
            Comparing::Identities if others.iter().all(|other| first.equals(other.1)) && !others.is_empty() => {
                return None;
            }
            Comparing::Identities if self.stops_all && is_misspelt() => 0.05,
            Comparing::Identities => UNRELATED,
            Comparing::Otherwise => REMOTE,
        };
        Some(if self.stops_all { distance / 4.0 } else { distance })
    }
}
