//! Runs the probes of a query, and keeps the nearest of the rows that only they give.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use epl_compiler::relax::{Clause, Obstacle, PROBE, Screening, Subject};
use foldhash::{HashMap, HashSet};
use timely_epl::time::Micros;
use timely_epl::{Notice, Plan};

use super::attempt::Attempt;
use super::findings::{Found, Kept, Known, Misses, SHOWN};
use super::funnel::{Screened, screen};
use super::recording::{Cost, Recording, Replay, Variation, WHOLE_RUN};
use super::report::{Cause, Focus, Funnel, Kind, Miss, Report, moment};
use super::sighting::{Line, Reader, Sighting, Trace};
use super::verdict::{Judge, REMOTE, UNRELATED};
use crate::summary::count;

/// What a relaxed query may cost beyond a few times what the query did.
const MARGIN: Cost = Cost { rows: 50_000, work: 20_000_000, time: Duration::from_secs(5) };
/// The bytes that a relaxed query may hold, and how many more for each event. This also bounds the matches of an instant.
const RELAXED_STATE: (usize, usize) = (32 << 20, 200);
/// Added to the distance of a miss whose events are all in matches anyway.
const ALREADY_MATCHED: f64 = 0.5;

/// What a probe's rows are used for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// They are matches, whether or not a clause has then held them back.
    Matches,
    /// They are misses that nothing else is to be blamed for.
    Settled,
    /// They are misses, which a change to another clause might cure as well.
    Misses,
}

/// `suspects` and `gates` add the steps that look for misses, and `cure` the one that describes them.
pub(super) struct Investigation<'a> {
    pub recording: &'a Recording,
    pub subject: &'a Subject,
    pub focus: Option<Line>,
    /// The end of the event in focus.
    pub focus_time: Option<Micros>,
    pub known: Known,
    /// The number of matches, before any is held back.
    pub matches: u64,
    pub budget: Cost,
    /// For each of the subject's levels, the time by which what it has left pending would be settled.
    pub pending_until: Vec<Option<Micros>>,
    /// The nodes that have dropped duplicates, and how many.
    pub duplicates: Vec<(String, u64)>,
    /// The input rows of those duplicates.
    pub dropped: HashSet<Line>,
    pub causes: Vec<Found<'a>>,
    pub report: Report,
}

impl<'a> Investigation<'a> {
    pub fn new(
        recording: &'a Recording,
        subject: &'a Subject,
        query: &str,
        focus: Option<Line>,
        focus_time: Option<Micros>,
    ) -> Self {
        let (aliases, conditions, causes, notes, upstream) = Default::default();
        let in_focus = focus.map(|line| Focus { row: recording.sources.row(line), rows: 0, verdicts: Vec::new() });
        let report =
            Report { query: query.into(), rows: 0, aliases, conditions, causes, focus: in_focus, notes, upstream };
        let ((known, matches, pending_until, duplicates, dropped, causes), budget) = (Default::default(), WHOLE_RUN);
        Self {
            recording,
            subject,
            focus,
            focus_time,
            known,
            matches,
            budget,
            pending_until,
            duplicates,
            dropped,
            causes,
            report,
        }
    }

    pub fn note(&mut self, note: String) {
        if !self.report.notes.contains(&note) {
            self.report.notes.push(note);
        }
    }

    /// Counts the events of each alias. Returns the queries that should have given an alias one, and have not.
    pub fn screen(&mut self) -> Result<Vec<String>> {
        let mut idle = Vec::new();
        for screening in &self.subject.screenings {
            let Screened { funnel, admission, is_partial } = screen(self.recording, screening, self.focus)?;
            let Screening { alias, stream, writers, .. } = screening;
            let writers = writers.iter().filter(|name| **name != self.report.query);
            let is_starved =
                if self.focus.is_some() { admission.is_none() } else { funnel.passed() == 0 && !screening.is_negated };
            if is_starved {
                idle.extend(writers.cloned());
            } else if self.focus.is_none() {
                for writer in writers.cloned().collect::<Vec<_>>() {
                    self.note(format!("--why {writer} tells of the events that were not written to `{stream}`"));
                }
            }
            self.report.notes.extend(is_partial.then(|| format!("{alias} has too many events to count them all")));
            if funnel.events == 0
                && screening.is_input
                && !screening.is_negated
                && !self.recording.has_events_of(stream)
            {
                self.note(format!("`{stream}` had no events; a file is given to it with --input {stream}=FILE"));
            }
            self.report.aliases.push(funnel);
            self.report.focus.iter_mut().zip(admission).for_each(|(focus, admission)| focus.verdicts.push(admission));
        }
        Ok(idle)
    }

    /// Lists the query's rows, and then the matches that it has held back.
    pub fn find_matches(&mut self) -> Result<()> {
        let levels = &self.subject.levels;
        for (at, level) in levels.iter().enumerate() {
            let (mut attempt, mut misses, mut rows, mut in_focus) = (self.attempt(level), Misses::default(), 0, 0);
            // Once rows have come out at other times than they were made, nothing tells which are missing.
            let output = if let Some(Obstacle::Output(words)) = &level.obstacle { Some(words) } else { None };
            attempt.suspect = attempt.suspect.filter(|_| output.is_none() || self.report.rows == 0);
            let precedes_batchmode = levels.get(at + 1).is_some_and(|next| next.obstacle == Some(Obstacle::Batchmode));
            let (focus, mut kept) = (self.focus, HashMap::<_, Vec<_>>::default());
            let replay = self.play(attempt, Use::Matches, &mut misses, |sighting| {
                rows += 1;
                in_focus += u64::from(focus.is_some_and(|line| sighting.lines.contains(&line)));
                if precedes_batchmode {
                    let Sighting { start, end, lines, partition, .. } = sighting;
                    kept.entry(partition.to_string()).or_default().push(Kept { start, end, lines });
                }
            })?;
            if at == 0 {
                self.report.rows = rows;
                self.report.focus.iter_mut().for_each(|focus| focus.rows = in_focus);
                self.blame_errors(&replay);
                self.duplicates = replay.duplicates();
            } else if let Some(words) = output.filter(|_| ![0, rows].contains(&self.report.rows)) {
                self.note(format!("without {words}, it has {}", count(rows, "row", "rows")));
            }
            self.add_cause(misses);
            (self.matches, self.known.kept) = (rows, kept);
            self.known.cut_at = self.known.cut_at.into_iter().chain(replay.cut_at).min();
            self.pending_until.push(replay.pending_until());
            if replay.cut_at.is_none() || at == 0 {
                // All other probes are compared with the matches, so listing those gets more room.
                let (Cost { rows, work, time }, room) = (replay.cost, if at + 1 < levels.len() { 4 } else { 1 });
                let rows = 2 * rows + room * (self.recording.events as u64 + MARGIN.rows);
                self.budget = Cost { rows, work: 4 * work + room * MARGIN.work, time: 8 * time + MARGIN.time };
            }
        }
        let too_many = |time| {
            format!("there are too many matches to list, so misses were looked for only before {}", moment(time))
        };
        self.report.notes.extend(self.known.cut_at.map(|time| too_many(time.max(self.recording.extent.0))));
        Ok(())
    }

    /// Reports the rows that an expression has failed on, here or upstream.
    fn blame_errors(&mut self, Replay { plan, notices, .. }: &Replay) {
        let (sources, mut errors) = (&self.recording.sources, BTreeSet::new());
        for notice in notices {
            if let Notice::Rejected(error) = notice
                && self.focus.is_none_or(|line| error.position.is_some_and(|at| sources.line_at(at) == line))
            {
                errors.insert(error);
            }
        }
        if errors.is_empty() {
            return;
        }
        let misses = errors.iter().take(SHOWN).map(|error| {
            let (start, end, lines) =
                (error.time, error.time, Vec::from_iter(error.position.map(|at| sources.line_at(at))));
            let origin = error.origin(plan).filter(|&origin| origin != PROBE).map(|origin| format!("in `{origin}`, "));
            let events = vec![sources.party("event", &Trace { lines, start, end })];
            Miss { start, end, events, reason: origin.unwrap_or_default() + &error.cause, cure: None }
        });
        let (title, stopped, misses) = ("an error".into(), errors.len() as u64, misses.collect());
        let cause =
            Cause { kind: Kind::Error, title, clause: None, stopped, is_partial: false, is_remote: false, misses };
        self.causes.push(Found { distance: 0.0, cause, nearest: Vec::new() });
    }

    /// The funnel that has `clause`, and its place there.
    pub fn step_of(&self, clause: &Clause) -> Option<(&Funnel, usize)> {
        let place = |funnel: &Funnel| funnel.steps.iter().position(|step| step.clause == *clause);
        self.report.aliases.iter().find_map(|funnel| Some((funnel, place(funnel)?)))
    }

    pub fn compile(&self, Attempt { suspect, trial, tuning, .. }: Attempt<'_>) -> Result<Arc<Plan>> {
        let state = suspect.map(|_| RELAXED_STATE.0 + RELAXED_STATE.1 * self.recording.events);
        Ok(self.recording.inquiry.compile(trial, tuning, state)?)
    }

    /// Runs a probe. Its rows that are to be blamed on the suspect go to `misses`, and `then` gets them all.
    pub fn play(
        &mut self,
        attempt: Attempt<'a>,
        used: Use,
        misses: &mut Misses<'a>,
        mut then: impl FnMut(Sighting),
    ) -> Result<Replay> {
        let (Attempt { suspect, trial, variation, .. }, recording, focus) = (attempt, self.recording, self.focus);
        let (subject, dropped, plan) = (self.subject, &self.dropped, self.compile(attempt)?);
        let reader = Reader::new(&plan, subject, &recording.sources);
        let step = trial.clause.as_ref().and_then(|clause| self.step_of(clause));
        let stops_all = step.is_some_and(|(funnel, at)| funnel.steps[at].passed == 0);
        let judge = suspect.map(|suspect| Judge { recording, subject, dropped, attempt, suspect, stops_all });
        // With events of one time, or in any order, a match turns up again with its aliases swapped.
        let swaps = matches!(attempt.obstacle(), Some(Obstacle::Tie(_) | Obstacle::Order));
        let (known, mut matched) = (&mut self.known, Vec::new());
        let variation = Variation { horizon: known.cut_at, ..variation };
        let replay = recording.play(&plan, variation, self.budget, |batch, row| {
            let sighting = reader.read(batch, row);
            let is_new = known.cut_at.is_none_or(|time| sighting.end < time)
                && focus.is_none_or(|line| sighting.lines.contains(&line))
                && !known.identities.contains(&sighting.identity)
                && !(swaps && !sighting.lines.is_empty() && known.casts.contains(&sighting.cast()));
            let mut is_settled = used == Use::Matches;
            if let Some(judge) = judge.as_ref().filter(|_| is_new) {
                let matched = sighting.lines.iter().filter(|line| known.lines.contains(line)).count();
                let is_sound =
                    if reader.has_evidence() { sighting.evidence.is_some() } else { !trial.may_shift || matched == 0 };
                if let Some(distance) = judge.distance(&sighting).filter(|_| is_sound) {
                    let is_repeat = matched > 0 && matched == sighting.lines.len();
                    misses.is_telling |= judge.is_window(&sighting) || (!is_repeat && distance < REMOTE);
                    let distance = distance + if is_repeat { ALREADY_MATCHED } else { 0.0 };
                    misses.add(attempt, &sighting, distance, known);
                    is_settled |= used == Use::Settled;
                }
            }
            if is_settled {
                known.identities.insert(sighting.identity);
                known.casts.insert(sighting.cast());
                matched.extend(sighting.lines.iter().filter(|_| used == Use::Matches));
            }
            let weight = sighting.weight();
            then(sighting);
            weight
        })?;
        known.lines.extend::<Vec<Line>>(matched);
        misses.has_evidence = reader.has_evidence();
        misses.is_partial |= replay.cut_at.or(known.cut_at).is_some();
        Ok(replay)
    }

    pub fn add_cause(&mut self, Misses { identities, mut nearest, is_partial, .. }: Misses<'a>) {
        let Some((distance, attempt)) = nearest.first().map(|near| (near.distance, near.attempt)) else { return };
        let Some((kind, title)) = attempt.heading() else { return };
        let (clause, stopped) = (attempt.obstacle().and(attempt.trial.clause.clone()), identities.len() as u64);
        nearest.retain(|near| near.distance < REMOTE || distance >= REMOTE);
        let cause = Cause { kind, title, clause, stopped, is_partial, is_remote: false, misses: Vec::new() };
        self.causes.push(Found { distance, cause, nearest });
    }

    pub fn finish(mut self) -> Report {
        let mut found = std::mem::take(&mut self.causes);
        found.sort_by(|a, b| a.distance.total_cmp(&b.distance));
        // If nothing has matched or come near, the least remote misses are the best answer that there is.
        let has_matched = self.report.focus.as_ref().map_or(self.report.rows, |focus| focus.rows) > 0;
        let least = found.first().filter(|_| !has_matched).map_or(0.0, |first| first.distance);
        if least >= UNRELATED && found[0].cause.kind == Kind::Condition {
            self.note("none of these misses is near, so the cause may be another, or two clauses at once".into());
        }
        let described = |Found { distance, mut cause, nearest }| {
            cause.is_remote = distance >= REMOTE && distance > least;
            cause.misses.extend(self.describe(&nearest, cause.is_remote));
            cause
        };
        Report { causes: found.into_iter().map(described).collect(), ..self.report }
    }
}
