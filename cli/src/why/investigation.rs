//! Runs the probes of a query, and keeps the nearest of the rows that only they give.

use std::time::Duration;

use anyhow::{Context, Result};
use epl_compiler::relax::{Clause, Obstacle, PROBE, Sample, Subject, Trial};
use foldhash::HashMap;
use timely_epl::data::Position;
use timely_epl::plan::{Kernel, Node, Purpose};
use timely_epl::time::Micros;
use timely_epl::{Notice, Until};

use super::findings::{Kept, Known, Misses, SHOWN};
use super::funnel::{Screened, screen};
use super::recording::{Cost, MOST_EVENTS, Recording, Replay, Variation};
use super::report::{Cause, Focus, Funnel, Kind, Miss, Report, Tested, moment};
use super::sighting::{Line, Reader, Sighting, Trace};
use super::verdict::{Judge, REMOTE, Suspect};
use crate::summary::count;

/// The budget of the query itself, and of each count of an alias's events.
pub(super) const WHOLE_RUN: Cost = Cost { rows: 2_000_000, work: 500_000_000, time: Duration::from_secs(60) };
/// What a relaxed query may cost beyond a few times what the query did.
const MARGIN: Cost = Cost { rows: 50_000, work: 20_000_000, time: Duration::from_secs(5) };
/// The bytes that a relaxed query may hold, and how many more for each event. This also bounds the matches of an instant.
const RELAXED_STATE: (usize, usize) = (32 << 20, 200);
/// Added to the distance of a miss whose events are all in matches anyway.
const ALREADY_MATCHED: f64 = 0.5;
/// The most queries that one report follows upstream.
const MOST_UPSTREAM: usize = 8;

impl Recording {
    /// Finds what has stopped `query` from matching, in the whole input or where the event at `focus` takes part.
    pub fn explain(&self, query: &str, focus: Option<Position>) -> Result<Report> {
        let mut report = self.explain_upstream(query, focus.map(|at| self.sources.line_at(at)), &mut Vec::new())?;
        if self.is_cut {
            let end = moment(self.until.latest());
            report
                .notes
                .push(format!("only about {MOST_EVENTS} events are held, so this covers the input up to {end}"));
        } else if self.has_later_rows || self.extent.1 > self.until.latest() {
            report.notes.push(format!("--until has left out the events after {}", moment(self.until.latest())));
        }
        let focused = report.focus.as_ref().map(|focus| (focus.row.source, focus.row.line));
        for is_late in [true, false] {
            let mut rows = self.bad_rows.iter().filter(|row| row.1.lateness.is_some() == is_late).peekable();
            let of_focus = rows.clone().find(|row| Some(*row.0) == focused);
            if let Some((&line, row)) = of_focus.or(rows.peek().copied()) {
                let (all, fate) =
                    (count(rows.count() as u64, "row", "rows"), if is_late { "left out as late" } else { "rejected" });
                report.notes.push(format!("{all} {fate}, such as {}: {}", self.sources.row(line), row.cause));
            }
        }
        Ok(report)
    }

    fn explain_upstream(&self, query: &str, focus: Option<Line>, explained: &mut Vec<String>) -> Result<Report> {
        explained.push(query.into());
        let focus_time = focus.and_then(|line| self.time_of(line));
        let sample = Sample { length: self.length(), focus: focus_time };
        let subject =
            self.inquiry.subject(query, sample).with_context(|| format!("the program has no query `{query}`"))?;
        let mut investigation = Investigation::new(self, &subject, query, focus);
        let writers = investigation.screen()?;
        investigation.find_matches()?;
        investigation.try_the_run_itself();
        investigation.try_clauses();
        let mut report = investigation.finish();
        let is_unread = focus_time.is_none() && focus.is_some_and(|line| !self.bad_rows.contains_key(&line));
        if let Some(focus) = report.focus.as_ref().filter(|_| is_unread && explained.len() == 1) {
            report.notes.push(format!("{} is no event of a stream that the query depends on", focus.row));
        }
        for writer in writers {
            if !explained.contains(&writer) && explained.len() <= MOST_UPSTREAM {
                report.upstream.push(self.explain_upstream(&writer, focus, explained)?);
            }
        }
        Ok(report)
    }
}

/// What a probe's rows are used for.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// They are matches, whether or not a clause has then held them back.
    Matches,
    /// They are misses that nothing else is to be blamed for.
    Settled,
    /// They are misses, which a change to another clause might cure as well.
    Misses,
}

struct Investigation<'a> {
    recording: &'a Recording,
    subject: &'a Subject,
    focus: Option<Line>,
    known: Known,
    /// The number of matches, before any is held back.
    matches: u64,
    budget: Cost,
    pending_until: Option<Micros>,
    /// Each with the distance of its nearest miss.
    causes: Vec<(f64, Cause)>,
    report: Report,
}

impl<'a> Investigation<'a> {
    fn new(recording: &'a Recording, subject: &'a Subject, query: &str, focus: Option<Line>) -> Self {
        let (aliases, conditions, causes, notes, upstream) = Default::default();
        let in_focus = focus.map(|line| Focus { row: recording.sources.row(line), rows: 0, verdicts: Vec::new() });
        let report =
            Report { query: query.into(), rows: 0, aliases, conditions, causes, focus: in_focus, notes, upstream };
        let (known, matches, pending_until, causes) = Default::default();
        Self { recording, subject, focus, known, matches, budget: WHOLE_RUN, pending_until, causes, report }
    }

    /// Counts the events of each alias. Returns the queries that should have given an alias one, and have not.
    fn screen(&mut self) -> Result<Vec<String>> {
        let mut idle = Vec::new();
        for screening in &self.subject.screenings {
            let Screened { funnel, admission, is_partial } = screen(self.recording, screening, self.focus)?;
            let (alias, writers) =
                (&screening.alias, screening.writers.iter().filter(|name| **name != self.report.query));
            let is_starved =
                if self.focus.is_some() { admission.is_none() } else { funnel.passed() == 0 && !screening.is_negated };
            if is_starved {
                idle.extend(writers.cloned());
            } else if self.focus.is_none() {
                let note =
                    |writer| format!("--why {writer} tells of the events that were not written to `{}`", funnel.stream);
                let notes: Vec<_> = writers.map(note).filter(|note| !self.report.notes.contains(note)).collect();
                self.report.notes.extend(notes);
            }
            self.report.notes.extend(is_partial.then(|| format!("{alias} has too many events to count them all")));
            if funnel.events == 0 && screening.is_input && !screening.is_negated {
                let note = format!("`{0}` had no events; a file is given to it with --input {0}=FILE", funnel.stream);
                self.report.notes.extend((!self.report.notes.contains(&note)).then_some(note));
            }
            self.report.aliases.push(funnel);
            self.report.focus.iter_mut().zip(admission).for_each(|(focus, admission)| focus.verdicts.push(admission));
        }
        Ok(idle)
    }

    /// Lists the query's rows, and then the matches that it has held back.
    fn find_matches(&mut self) -> Result<()> {
        let levels = &self.subject.levels;
        for (at, level) in levels.iter().enumerate() {
            let (mut misses, mut rows, mut in_focus) = (Misses::default(), 0, 0);
            let suspect = level.obstacle.as_ref().map(|obstacle| Suspect::Clause(level, obstacle));
            let precedes_batchmode = levels.get(at + 1).is_some_and(|next| next.obstacle == Some(Obstacle::Batchmode));
            let (focus, mut kept) = (self.focus, HashMap::<_, Vec<_>>::default());
            let replay = self.play(level, Variation::default(), (suspect, Use::Matches), &mut misses, |sighting| {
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
                self.note_duplicates(&replay);
            } else if suspect.is_none() && rows != self.report.rows {
                self.report.notes.push(format!(
                    "without its `output`, `limit`, `distinct` or stream selector, it has {}",
                    count(rows, "row", "rows")
                ));
            }
            suspect.into_iter().for_each(|suspect| self.add_cause(suspect, std::mem::take(&mut misses)));
            (self.matches, self.known.kept) = (rows, kept);
            self.known.cut_at = self.known.cut_at.into_iter().chain(replay.cut_at).min();
            self.pending_until = replay.pending_until();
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

    /// Tells of the events that `DEDUPLICATE` has dropped before any alias could see them.
    fn note_duplicates(&mut self, Replay { plan, notices, .. }: &Replay) {
        for notice in notices {
            if let Notice::Tally(tally) = notice
                && let (Node { name, kernel: Kernel::Suppress(suppress), .. }, dropped @ 1..) =
                    (&plan.nodes[tally.node], tally.events.saturating_sub(tally.rows))
                && matches!(suppress.purpose, Purpose::Duplicates)
            {
                let dropped = count(dropped, "duplicate", "duplicates");
                self.report.notes.push(format!("`{name}` has dropped {dropped}, which no count or miss here includes"));
            }
        }
    }

    /// Reports the rows that an expression has failed on, here or upstream.
    fn blame_errors(&mut self, Replay { plan, notices, .. }: &Replay) {
        let (sources, mut errors) = (&self.recording.sources, std::collections::BTreeSet::new());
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
        self.causes.push((
            0.0,
            Cause { kind: Kind::Error, title, clause: None, stopped, is_partial: false, is_remote: false, misses },
        ));
    }

    /// Tries the query as it is, on a run that has the late rows, begins earlier, or goes on longer.
    fn try_the_run_itself(&mut self) {
        let (recording, same) = (self.recording, Variation::default());
        let plain = self.subject.levels.last().expect("the query itself is one");
        let has_late_rows = recording.bad_rows.values().any(|row| row.lateness.is_some());
        let outset = self.subject.open_start.map(|within| recording.extent.0 - within);
        let variations = [
            has_late_rows.then_some((Suspect::Lateness, Variation { admits_late_rows: true, ..same })),
            outset.map(|_| (Suspect::Outset, Variation { outset, ..same })),
        ];
        for (suspect, variation) in variations.into_iter().flatten() {
            let mut misses = Misses::default();
            self.try_suspect(plain, variation, (suspect, Use::Settled), &mut misses);
            self.add_cause(suspect, misses);
        }
        // In a cascade, what one timeout gives may start another.
        let (mut misses, mut pending) = (Misses::default(), self.pending_until.filter(|_| !recording.is_cut));
        for _ in 0..MOST_UPSTREAM {
            let Some(time) = pending.filter(|_| misses.nearest.is_empty()) else { break };
            let longer = Variation { until: Some(Until::Time(time)), ..same };
            pending = self
                .try_suspect(plain, longer, (Suspect::End, Use::Settled), &mut misses)
                .and_then(|replay| replay.pending_until());
        }
        self.add_cause(Suspect::End, misses);
    }

    fn try_clauses(&mut self) {
        let is_limit = |trial: &Trial| matches!(trial.obstacle, Some(Obstacle::Within { .. }));
        for ladder in self.subject.trials.chunk_by(|a, b| is_limit(a) && is_limit(b) && a.clause == b.clause) {
            let mut misses = Misses::default();
            let suspects = ladder.iter().filter_map(|trial| Some((trial, trial.obstacle.as_ref()?)));
            for (trial, obstacle) in suspects.clone() {
                // A wider open end needs the clock to run on for as much longer.
                let until = match (obstacle, self.recording.until) {
                    (_, Until::Time(_)) => None,
                    (&Obstacle::Within { wider, .. }, _) if self.subject.has_open_end => {
                        Some(Until::After(self.recording.last_time() - self.recording.extent.1 + wider))
                    }
                    _ => None,
                };
                let used = if matches!(obstacle, Obstacle::Tie(_)) { Use::Settled } else { Use::Misses };
                self.try_suspect(
                    trial,
                    Variation { until, ..Variation::default() },
                    (Suspect::Clause(trial, obstacle), used),
                    &mut misses,
                );
                if misses.is_telling || misses.is_partial {
                    break;
                }
            }
            let Some((trial, obstacle)) = suspects.clone().next() else { continue };
            if let (Obstacle::Condition(_), Some(clause), None) = (obstacle, &trial.clause, self.focus)
                && self.step_of(clause).is_none()
            {
                let (stopped, is_partial) = (misses.identities.len() as u64, misses.is_partial);
                // One that picks the events of a list, or has no evidence, may have stopped more than was seen.
                let picks_list = self
                    .subject
                    .roles
                    .iter()
                    .any(|role| !role.is_identity && Some(&role.name) == trial.culprit.as_ref());
                if stopped > 0 || (self.matches > 0 && misses.has_evidence && !picks_list) {
                    self.report.conditions.push(Tested {
                        clause: clause.clone(),
                        passed: self.matches,
                        stopped,
                        is_partial,
                    });
                }
            }
            self.add_cause(Suspect::Clause(trial, obstacle), misses);
        }
    }

    /// The funnel that has `clause`, and its place there.
    fn step_of(&self, clause: &Clause) -> Option<(&Funnel, usize)> {
        let place = |funnel: &Funnel| funnel.steps.iter().position(|step| step.clause == *clause);
        self.report.aliases.iter().find_map(|funnel| Some((funnel, place(funnel)?)))
    }

    /// As [`Self::play`], but what goes wrong is only noted.
    fn try_suspect(
        &mut self,
        trial: &Trial,
        variation: Variation,
        (suspect, used): (Suspect<'a>, Use),
        misses: &mut Misses,
    ) -> Option<Replay> {
        let (title, replay) = (suspect.heading().1, self.play(trial, variation, (Some(suspect), used), misses, drop));
        let is_news = |&time: &Micros| !misses.is_telling && self.known.cut_at.is_none_or(|known| time < known);
        self.report.notes.extend(match &replay {
            Ok(replay) => replay.cut_at.filter(is_news).map(|time| {
                let time = moment(time.max(self.recording.extent.0));
                format!("without {title} there is too much to try, so that was stopped at {time}")
            }),
            Err(_) => Some(format!("{title} was not tried, since the query cannot be compiled without it")),
        });
        misses.is_partial |= replay.is_err();
        replay.ok()
    }

    /// Runs a probe. Its rows that are to be blamed on the suspect go to `misses`, and `then` gets them all.
    fn play(
        &mut self,
        trial: &Trial,
        variation: Variation,
        (suspect, used): (Option<Suspect<'a>>, Use),
        misses: &mut Misses,
        mut then: impl FnMut(Sighting),
    ) -> Result<Replay> {
        let (recording, subject, focus) = (self.recording, self.subject, self.focus);
        let plan =
            recording.inquiry.compile(trial, suspect.map(|_| RELAXED_STATE.0 + RELAXED_STATE.1 * recording.events))?;
        let reader = Reader::new(&plan, subject, &recording.sources);
        let step = trial.clause.as_ref().and_then(|clause| self.step_of(clause));
        let stops_all = step.is_some_and(|(funnel, at)| funnel.steps[at].passed == 0);
        let judge = suspect.map(|suspect| Judge { recording, subject, suspect, stops_all });
        // With events of one time, or in any order, a match turns up again with its aliases swapped.
        let swaps = matches!(trial.obstacle, Some(Obstacle::Tie(_) | Obstacle::Order));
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
                    misses.add(sighting.identity, distance, || judge.miss(&sighting, known.hider(&sighting)));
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

    fn add_cause(&mut self, suspect: Suspect<'_>, Misses { identities, nearest, is_partial, .. }: Misses) {
        let Some(&(distance, _)) = nearest.first() else { return };
        let clause = if let Suspect::Clause(trial, _) = suspect { trial.clause.clone() } else { None };
        let ((kind, title), stopped) = (suspect.heading(), identities.len() as u64);
        let misses =
            nearest.into_iter().filter(|miss| miss.0 < REMOTE || distance >= REMOTE).map(|miss| miss.1).collect();
        self.causes.push((distance, Cause { kind, title, clause, stopped, is_partial, is_remote: false, misses }));
    }

    fn finish(mut self) -> Report {
        self.causes.sort_by(|a, b| a.0.total_cmp(&b.0));
        // If nothing has matched or come near, the remote misses are the best answer that there is.
        let has_matched = self.report.focus.as_ref().map_or(self.report.rows, |focus| focus.rows) > 0;
        let has_better = has_matched || self.causes.first().is_some_and(|cause| cause.0 < REMOTE);
        let ranked = |(distance, cause)| Cause { is_remote: has_better && distance >= REMOTE, ..cause };
        Report { causes: self.causes.into_iter().map(ranked).collect(), ..self.report }
    }
}
