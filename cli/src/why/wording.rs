//! Puts a near miss into words: its events, what has stopped it, and the cure.

use epl_compiler::relax::{Obstacle, Operand};
use timely_epl::time::{DAY, MILLISECOND, Micros, SECOND, format_duration, format_time};
use timely_epl::{Until, Value};

use super::attempt::{Attempt, Suspect};
use super::findings::Kept;
use super::report::{Kind, Miss, moment, rows_text};
use super::sighting::{Line, Sighting, Trace};
use super::verdict::{Judge, has_look_alike, has_null, values};
use crate::summary::option_text;

/// Such as `a.amount is 480 and b.limit is 500`.
pub(super) fn values_text<'a>(values: impl IntoIterator<Item = (&'a Operand, &'a Value)>) -> String {
    let mut parts: Vec<String> = Vec::new();
    for (label, value) in values.into_iter().filter_map(|(operand, value)| Some((operand.text.as_ref()?, value))) {
        let part = format!("{label} is {}", value.quoted());
        parts.extend((!parts.contains(&part)).then_some(part));
    }
    parts.join(" and ")
}

/// What a reason ends with if its row has the keys `group`.
pub(super) fn in_group(group: &Value) -> String {
    let Value::List(keys) = group else { return String::new() };
    format!(", in the group {}", keys.iter().map(Value::quoted).collect::<Vec<_>>().join(", "))
}

impl Attempt<'_> {
    /// The kind and the title of its suspect.
    pub fn heading(&self) -> Option<(Kind, String)> {
        let text = self.trial.clause.as_ref().map_or("", |clause| &clause.text);
        Some(match self.suspect? {
            Suspect::Lateness => (Kind::Lateness, "lateness".into()),
            Suspect::Cutoff => (Kind::Clock, "--until".into()),
            Suspect::End => (Kind::Clock, "the end of the input".into()),
            Suspect::Outset => (Kind::Clock, "the start of the input".into()),
            Suspect::Clause(obstacle) => match obstacle {
                Obstacle::Condition(_) => (Kind::Condition, format!("the condition {text}")),
                Obstacle::Key => (Kind::Condition, text.into()),
                Obstacle::Within { name, .. } => (Kind::Within, name.replacen("{}", text, 1)),
                Obstacle::Window(_) => (Kind::Window, text.into()),
                Obstacle::Negation => (Kind::Negation, format!("the negated event in {text}")),
                Obstacle::Ending => (Kind::Negation, format!("the event that ends {text}")),
                Obstacle::Tie(_) => (Kind::Tie, "a tie in time".into()),
                Obstacle::Batchmode => (Kind::Batchmode, "BATCHMODE".into()),
                Obstacle::Throttle => (Kind::Throttle, "THROTTLE".into()),
                Obstacle::Output(words) => (Kind::Throttle, words.clone()),
                Obstacle::Duplicates => (Kind::Duplicates, text.into()),
                Obstacle::Count(_) => (Kind::Count, format!("the length of the list in {text}")),
                Obstacle::Order => (Kind::Order, format!("the order of {text}")),
                Obstacle::Once(_) => (Kind::Operator, format!("the lack of `every` before {text}")),
                Obstacle::Operator(..) | Obstacle::Shortfall(..) => (Kind::Operator, format!("the operator {text}")),
            },
        })
    }
}

impl Judge<'_> {
    fn rows(&self, lines: &[Line]) -> String {
        let shown: Vec<_> = lines.iter().take(8).map(|&line| self.recording.sources.row(line)).collect();
        rows_text(&shown, lines.len() - shown.len())
    }

    /// `hider` is the row that `BATCHMODE` kept instead.
    pub fn miss(&self, sighting: &Sighting, hider: Option<&Kept>) -> Miss {
        let sources = &self.recording.sources;
        let mut events: Vec<_> = self.roles(sighting).map(|(role, trace)| sources.party(&role.name, trace)).collect();
        let culprit = sighting.evidence.as_ref().and_then(|evidence| evidence.culprit.as_ref());
        let mut named: foldhash::HashSet<Line> = self.roles(sighting).flat_map(|role| &role.1.lines).copied().collect();
        if let Some((culprit, alias)) = culprit.zip(self.attempt.trial.culprit.as_ref()) {
            let at = self
                .roles(sighting)
                .position(|(role, trace)| role.name == *alias && trace == culprit)
                .unwrap_or_else(|| {
                    events.push(sources.party(alias, culprit));
                    events.len() - 1
                });
            events[at].is_culprit = true;
            named.extend(&culprit.lines);
        }
        let lines: Vec<Line> = sighting.lines.iter().copied().filter(|&line| named.insert(line)).collect();
        // Of the negated events, the first is enough.
        let are_negated =
            culprit.is_some() && matches!(self.suspect, Suspect::Clause(Obstacle::Negation | Obstacle::Ending));
        if !lines.is_empty() && !are_negated {
            let alias = if events.is_empty() { "events" } else { "others" };
            events.push(sources.party(alias, &Trace { lines, start: sighting.start, end: sighting.end }));
        }
        let (reason, cure) = match self.suspect {
            Suspect::Clause(obstacle) => self.clause_reason(obstacle, sighting, culprit, hider),
            Suspect::Lateness => self.lateness(sighting),
            Suspect::Cutoff | Suspect::End => (
                format!("it is due at {}, after the clock has stopped", moment(sighting.end)),
                self.until_option(sighting.end),
            ),
            Suspect::Outset => {
                let (start, first) = (moment(sighting.start), moment(self.recording.extent.0));
                let reason = format!("it looks back to {start}, but nothing is known before {first}");
                (reason, format!("give input that begins by {start}"))
            }
        };
        let reason = reason + &in_group(&sighting.group);
        Miss { start: sighting.start, end: sighting.end, events, reason, cure: Some(cure) }
    }

    /// The option that runs the clock to `time`, in the form that the run has used.
    pub fn until_option(&self, time: Micros) -> String {
        let counts_from_zero = (0..365 * DAY).contains(&time) && time % MILLISECOND == 0;
        match self.recording.until {
            Until::Time(_) if counts_from_zero => format!("--until {}", time / MILLISECOND),
            Until::Time(_) => format!("--until {}", format_time(time)),
            Until::LastEvent | Until::After(_) => format!("--until +{}", option_text(time - self.recording.extent.1)),
        }
    }

    /// How `obstacle` has stopped `sighting`, and the cure.
    fn clause_reason(
        &self,
        obstacle: &Obstacle,
        sighting: &Sighting,
        culprit: Option<&Trace>,
        hider: Option<&Kept>,
    ) -> (String, String) {
        let (alias, values) = (self.attempt.trial.culprit.as_deref().unwrap_or("an event"), values(sighting));
        let operands = self.operands(sighting);
        let shown = values_text(operands.iter().copied());
        match *obstacle {
            Obstacle::Condition(_) | Obstacle::Key => {
                let is_key = *obstacle == Obstacle::Key;
                let cure = match (has_look_alike(&operands), has_null(&operands), is_key) {
                    (true, _, false) => "the values differ only in case, spaces or type: use lower(), trim() or cast()",
                    (true, _, true) => {
                        "the values differ only in case, spaces or type: make them equal in an earlier query"
                    }
                    (_, true, false) => "null passes no comparison: check the field, or use coalesce()",
                    (_, true, true) => "an event lacks the key: check the field",
                    (.., false) => "loosen the condition",
                    (.., true) => "take the key out, if such events belong together",
                };
                (if shown.is_empty() { "these match without it".into() } else { shown }, cure.into())
            }
            Obstacle::Within { ref name, limit, .. } => {
                let (verb, needed) = (
                    if values.is_empty() { "these span" } else { "the wait was" },
                    self.attempt.tuning.limit.unwrap_or(limit),
                );
                // The events do not show all that a limit has counted, if it needs to be much more than their span.
                let reason = match self.span(sighting, limit).filter(|&span| needed <= span + SECOND) {
                    Some(span) if span == limit => format!("{verb} {}, and it must be less", format_duration(span)),
                    Some(span) => format!("{verb} {}", format_duration(span)),
                    None => "these match with more time".into(),
                };
                (reason, name.replacen("{}", &format_duration(needed), 1))
            }
            Obstacle::Window(length) => {
                ("these match if the window keeps more events".into(), format!("a window such as #length({length})"))
            }
            Obstacle::Negation | Obstacle::Ending => {
                let place = culprit.filter(|trace| !trace.lines.is_empty());
                let place = place.map(|trace| format!(" on {}", self.rows(&trace.lines))).unwrap_or_default();
                let deed = if *obstacle == Obstacle::Ending { "has ended it" } else { "came where none may" };
                let reason = format!("{alias}{place} {deed}");
                (reason, format!("if no such event should count, narrow the conditions on {alias}"))
            }
            Obstacle::Output(ref words) => ("the row was made, but not given out".into(), format!("take {words} out")),
            Obstacle::Duplicates => {
                let reason =
                    self.duplicate(sighting).map_or("these match once the duplicates are used".into(), |line| {
                        format!("{} was dropped as a duplicate", self.rows(&[line]))
                    });
                (reason, "take it out, if that is another event".into())
            }
            Obstacle::Once(ref cured) => ("the pattern has had its only attempt".into(), cured.clone()),
            Obstacle::Tie(keyword) => {
                let pair = self.pair(sighting, |earlier, later| earlier.end == later.start);
                let same = pair.map_or("two events".into(), |[earlier, later]| format!("{earlier} and {later}"));
                match keyword {
                    "ORDERED" => (
                        format!("{same} have the same time, so neither is before the other"),
                        "ORDERED, which follows the order of the input".into(),
                    ),
                    _ => (
                        format!("{same} have the same time, and are the other way round in the input"),
                        format!("{keyword}, which takes ties in either order"),
                    ),
                }
            }
            Obstacle::Batchmode => {
                let row = hider.map_or("a row that was kept".into(), |kept| {
                    format!("the row of {}, which ends at {}", self.rows(&kept.lines), moment(kept.end))
                });
                let is_unrelated =
                    hider.is_some_and(|kept| !kept.lines.iter().any(|line| sighting.lines.contains(line)));
                let cure = match is_unrelated && sighting.partition.is_null() {
                    true => "if they are of different keys, add PARTITION BY; or else take BATCHMODE out",
                    false => "take BATCHMODE out, to let matches overlap",
                };
                (format!("it overlaps {row}"), cure.into())
            }
            Obstacle::Throttle => (
                "it came too soon after another row".into(),
                "take THROTTLE out, or give it a shorter period or a finer key".into(),
            ),
            Obstacle::Count(wanted) => {
                let (found, wanted) = (
                    values.first().cloned().unwrap_or_default(),
                    wanted.map_or("at least 1".into(), |count| format!("exactly {count}")),
                );
                (
                    format!("the list of {alias} has {found} of the events, and needs {wanted}"),
                    "`^*`, with a condition on count()".into(),
                )
            }
            Obstacle::Order => {
                let [earlier, later] =
                    self.pair(sighting, |earlier, later| later.start < earlier.end).unwrap_or_default();
                (format!("{later} started before {earlier} ended"), "`&`, if they may come in any order".into())
            }
            Obstacle::Operator(fault, instead) | Obstacle::Shortfall(fault, instead) => {
                (if shown.is_empty() { fault.into() } else { format!("{fault}: {shown}") }, format!("use {instead}"))
            }
        }
    }

    fn lateness(&self, sighting: &Sighting) -> (String, String) {
        let latest = self.late_rows(sighting).max_by_key(|late| late.1);
        let reason = latest.map_or("these match once the late rows are used".into(), |(line, behind)| {
            let (row, behind) = (self.rows(&[line]), format_duration(behind));
            format!("{row} came {behind} behind an earlier row, and was left out as late")
        });
        // The replay has had all the late rows, and the match may need some that it does not show.
        let of_all = || self.recording.bad_rows.values().filter_map(|row| row.lateness).max();
        let needed = latest.filter(|_| self.subject.is_self_contained).map(|late| late.1).or_else(of_all);
        (reason, format!("--lateness {}", option_text(needed.unwrap_or(0))))
    }
}
