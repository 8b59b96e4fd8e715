//! Chooses the attempts that look for misses: other runs of the query as it is, and each clause relaxed.

use epl_compiler::relax::{Obstacle, Trial, Tuning};
use timely_epl::Until;
use timely_epl::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND, format_duration};

use super::attempt::{Attempt, Suspect};
use super::findings::{Found, Misses};
use super::investigation::{Investigation, Use};
use super::recording::{Replay, Variation};
use super::report::{Kind, Tested, moment};
use super::verdict::{PENDING, REMOTE};

/// How often the clock is run on. In a cascade, what one timeout gives may start another.
const MOST_TIMEOUTS: usize = 8;

/// The limits to try in place of `limit`, for input of this `length`. The narrow ones come first, since a wide one can
/// have very many matches.
fn wider_than(limit: Micros, length: Micros) -> Vec<Micros> {
    // The widest takes in all the events, and is a round figure since messages show it.
    let length = length.max(limit);
    let unit = [DAY, HOUR, MINUTE, SECOND].into_iter().find(|&unit| unit <= length).unwrap_or(MILLISECOND);
    let all = (length / unit + 1) * unit;
    let mut limits = Vec::from([2, 16, 1024, Micros::MAX].map(|by| limit.max(1).saturating_mul(by).min(all)));
    limits.dedup();
    limits
}

impl<'a> Investigation<'a> {
    /// `trial` on the run as it was, and near the event in focus.
    pub fn attempt(&self, trial: &'a Trial) -> Attempt<'a> {
        Attempt { tuning: Tuning { focus: self.focus_time, ..Tuning::default() }, ..Attempt::of(trial) }
    }

    /// `attempt` with another limit on time. A wider open end needs the clock to run on for as much longer.
    pub fn with_limit(&self, mut attempt: Attempt<'a>, limit: Micros) -> Attempt<'a> {
        attempt.tuning.limit = Some(limit);
        if self.subject.has_open_end && self.recording.has_seen_the_end() {
            attempt.variation.until = Some(Until::Time(self.recording.last_time() + limit));
        }
        attempt
    }

    /// Tries the query as it is, on a run that has the late rows, begins earlier, or goes on longer.
    pub fn try_the_run_itself(&mut self) {
        let (recording, levels, same) = (self.recording, &self.subject.levels, Variation::default());
        // Under `output`, a row is not due when it is made.
        let has_output = matches!(levels[levels.len() - 1].obstacle, Some(Obstacle::Output(_)));
        let level = if has_output { 0 } else { levels.len() - 1 };
        let (plain, mut pending) = (self.attempt(&levels[level]), self.pending_until[level]);
        let has_late_rows = recording.bad_rows.values().any(|row| row.lateness.is_some());
        let outset = self.subject.open_start.map(|within| recording.extent.0 - within);
        let to_the_last = Some(Until::Time(recording.extent.1.min(recording.held_until)));
        let variations = [
            has_late_rows.then_some((Suspect::Lateness, Variation { admits_late_rows: true, ..same })),
            outset.map(|_| (Suspect::Outset, Variation { outset, ..same })),
            (recording.has_later_rows && !recording.is_cut)
                .then_some((Suspect::Cutoff, Variation { until: to_the_last, ..same })),
        ];
        for (suspect, variation) in variations.into_iter().flatten() {
            let (attempt, mut misses) = (Attempt { suspect: Some(suspect), variation, ..plain }, Misses::default());
            let replay = self.try_suspect(attempt, Use::Settled, &mut misses);
            if matches!(suspect, Suspect::Cutoff) {
                pending = replay.and_then(|replay| replay.pending_until());
            }
            self.add_cause(misses);
        }
        let mut misses = Misses::default();
        self.run_clock_on(Attempt { suspect: Some(Suspect::End), ..plain }, pending, Use::Settled, &mut misses);
        self.add_cause(misses);
        // If the rows are only waiting for their time, a longer run is a better cure than to take `output` out.
        let is_waiting = |found: &Found<'_>| found.cause.kind == Kind::Clock && found.distance < REMOTE;
        if has_output && self.report.rows == 0 && self.causes.iter().any(is_waiting) {
            for found in &mut self.causes {
                found.distance = match found.cause.kind {
                    Kind::Throttle => PENDING,
                    _ if is_waiting(found) => 0.0,
                    _ => found.distance,
                };
            }
        }
    }

    /// Tries `attempt` with the clock run on to what is `pending`, until it has a miss.
    fn run_clock_on(
        &mut self,
        mut attempt: Attempt<'a>,
        mut pending: Option<Micros>,
        used: Use,
        misses: &mut Misses<'a>,
    ) {
        for _ in 0..MOST_TIMEOUTS {
            let is_known = |&time: &Micros| time <= self.recording.held_until;
            let Some(time) = pending.filter(is_known).filter(|_| misses.nearest.is_empty()) else { break };
            attempt.variation.until = Some(Until::Time(time));
            pending = self.try_suspect(attempt, used, misses).and_then(|replay| replay.pending_until());
        }
    }

    pub fn try_clauses(&mut self) {
        for trial in &self.subject.trials {
            let (attempt, mut misses) = (self.attempt(trial), Misses::default());
            match trial.obstacle {
                Some(Obstacle::Within { limit, .. }) => {
                    for wider in wider_than(limit, self.recording.length()) {
                        self.try_suspect(self.with_limit(attempt, wider), Use::Misses, &mut misses);
                        if misses.is_telling || misses.is_partial {
                            break;
                        }
                    }
                }
                Some(Obstacle::Negation | Obstacle::Ending) => {
                    // The event has stopped the match for good, even if the clock stopped before that was due.
                    let replay = self.try_suspect(attempt, Use::Misses, &mut misses);
                    let pending = replay.and_then(|replay| replay.pending_until());
                    let is_sound = misses.has_evidence && self.recording.has_seen_the_end();
                    self.run_clock_on(attempt, pending.filter(|_| is_sound), Use::Misses, &mut misses);
                }
                Some(Obstacle::Tie(_)) => _ = self.try_suspect(attempt, Use::Settled, &mut misses),
                _ => _ = self.try_suspect(attempt, Use::Misses, &mut misses),
            }
            self.report.conditions.extend(self.tested(trial, &misses));
            self.add_cause(misses);
        }
    }

    /// The counts of a condition that is in no funnel.
    fn tested(&self, trial: &Trial, misses: &Misses<'_>) -> Option<Tested> {
        let is_test = matches!(trial.obstacle, Some(Obstacle::Condition(_) | Obstacle::Key));
        let clause =
            trial.clause.clone().filter(|clause| is_test && self.focus.is_none() && self.step_of(clause).is_none())?;
        let (passed, stopped) = (self.matches, misses.identities.len() as u64);
        // One that picks the events of a list, or has no evidence, may have stopped more than was seen.
        let picks_list =
            self.subject.roles.iter().any(|role| !role.is_identity && Some(&role.name) == trial.culprit.as_ref());
        let is_telling = stopped > 0 || (passed > 0 && misses.has_evidence && !picks_list);
        is_telling.then_some(Tested { clause, passed, stopped, is_partial: misses.is_partial })
    }

    /// As [`Self::play`], but what goes wrong is only noted.
    pub fn try_suspect(&mut self, attempt: Attempt<'a>, used: Use, misses: &mut Misses<'a>) -> Option<Replay> {
        let (title, replay) = (attempt.heading()?.1, self.play(attempt, used, misses, drop));
        let is_news = |&time: &Micros| !misses.is_telling && self.known.cut_at.is_none_or(|known| time < known);
        self.report.notes.extend(match &replay {
            Ok(replay) => replay.cut_at.filter(is_news).map(|time| {
                let time = moment(time.max(self.recording.extent.0));
                format!("for {title} there is too much to try, so that was stopped at {time}")
            }),
            Err(_) => Some(match attempt.tuning.limit.map(format_duration) {
                Some(limit) => {
                    format!("{title} was not tried at {limit}, since the query cannot be compiled with that")
                }
                None => format!("{title} was not tried, since the query cannot be compiled without it"),
            }),
        });
        misses.is_partial |= replay.is_err();
        replay.ok()
    }
}
