//! Puts a near miss into words: its events, what has stopped it, and the cure.

use epl_compiler::relax::{Obstacle, Operand, Trial};
use timely_epl::Value;
use timely_epl::time::{Micros, format_duration};

use super::findings::Kept;
use super::report::{Kind, Miss, moment, rows_text};
use super::sighting::{Line, Sighting, Trace};
use super::verdict::{Judge, Suspect, has_look_alike, has_null, values};

/// Such as `a.amount is 480 and b.limit is 500`.
pub(super) fn values_text<'a>(values: impl IntoIterator<Item = (&'a Operand, &'a Value)>) -> String {
    let mut parts: Vec<String> = Vec::new();
    for (label, value) in values.into_iter().filter_map(|(operand, value)| Some((operand.text.as_ref()?, value))) {
        let part = format!("{label} is {}", value.quoted());
        parts.extend((!parts.contains(&part)).then_some(part));
    }
    parts.join(" and ")
}

/// A duration as an option takes it.
fn option_text(duration: Micros) -> String {
    format_duration(duration).replace(' ', "")
}

impl Suspect<'_> {
    pub fn heading(self) -> (Kind, String) {
        let (trial, obstacle) = match self {
            Suspect::Clause(trial, obstacle) => (trial, obstacle),
            Suspect::Lateness => return (Kind::Lateness, "lateness".into()),
            Suspect::End => return (Kind::Clock, "the end of the input".into()),
            Suspect::Outset => return (Kind::Clock, "the start of the input".into()),
        };
        let text = trial.clause.as_ref().map_or("", |clause| &clause.text);
        match obstacle {
            Obstacle::Condition(_) => (Kind::Condition, format!("the condition {text}")),
            Obstacle::Within { name, .. } => (Kind::Within, name.replace("{}", text)),
            Obstacle::Negation => (Kind::Negation, format!("the negated event in {text}")),
            Obstacle::Tie(_) => (Kind::Tie, "a tie in time".into()),
            Obstacle::Batchmode => (Kind::Batchmode, "BATCHMODE".into()),
            Obstacle::Throttle => (Kind::Throttle, "THROTTLE".into()),
            Obstacle::Count(_) => (Kind::Count, format!("the length of the list in {text}")),
            Obstacle::Order => (Kind::Order, format!("the order of {text}")),
            Obstacle::Operator(..) => (Kind::Operator, format!("the operator {text}")),
        }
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
        if let (Some(culprit), Suspect::Clause(Trial { culprit: Some(alias), .. }, _)) = (culprit, self.suspect) {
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
        let are_negated = culprit.is_some() && matches!(self.suspect, Suspect::Clause(_, Obstacle::Negation));
        if !lines.is_empty() && !are_negated {
            let alias = if events.is_empty() { "events" } else { "others" };
            events.push(sources.party(alias, &Trace { lines, start: sighting.start, end: sighting.end }));
        }
        let (mut reason, cure) = self.reason(sighting, culprit, hider);
        if let Value::List(keys) = &sighting.group {
            reason += &format!(", in the group {}", keys.iter().map(Value::quoted).collect::<Vec<_>>().join(", "));
        }
        Miss { start: sighting.start, end: sighting.end, events, reason, cure }
    }

    /// What has stopped `sighting`, and the cure.
    fn reason(&self, sighting: &Sighting, culprit: Option<&Trace>, hider: Option<&Kept>) -> (String, Option<String>) {
        let (first, last) = self.recording.extent;
        let (trial, obstacle) = match self.suspect {
            Suspect::Clause(trial, obstacle) => (trial, obstacle),
            Suspect::Lateness => return self.lateness(sighting),
            Suspect::End => {
                let until = if sighting.end > last {
                    format!("+{}", option_text(sighting.end - last))
                } else {
                    moment(sighting.end)
                };
                return (
                    format!("it is due at {}, after the clock has stopped", moment(sighting.end)),
                    Some(format!("--until {until}")),
                );
            }
            Suspect::Outset => {
                let reason = format!(
                    "it looks back to {}, but nothing is known before {}",
                    moment(sighting.start),
                    moment(first)
                );
                return (reason, Some("give input that begins earlier".into()));
            }
        };
        let (alias, values) = (trial.culprit.as_deref().unwrap_or("an event"), values(sighting));
        let operands = self.operands(trial, sighting);
        let shown = values_text(operands.iter().copied());
        let (reason, cure) = match *obstacle {
            Obstacle::Condition(_) if shown.is_empty() => {
                ("these match without it".into(), "loosen the condition".into())
            }
            Obstacle::Condition(_) => {
                let cure = match &operands {
                    values if has_look_alike(values) => {
                        "the values differ only in case, spaces or type: use lower(), trim() or cast()"
                    }
                    values if has_null(values) => "null passes no comparison: check the field, or use coalesce()",
                    _ => "loosen the condition",
                };
                (shown, cure.into())
            }
            Obstacle::Within { name, limit, wider } => {
                let set_to = |time| name.replace("{}", &format_duration(time));
                match self.needed_time(sighting, limit) {
                    // An Esper guard has ended by the time that it names.
                    Some(needed) if !values.is_empty() => {
                        (format!("the wait was {}", format_duration(needed)), format!("more than {}", set_to(needed)))
                    }
                    Some(needed) => (format!("these span {}", format_duration(needed)), set_to(needed)),
                    None => ("these match with more time".into(), format!("{} is enough", set_to(wider))),
                }
            }
            Obstacle::Negation => {
                let place = culprit
                    .filter(|trace| !trace.lines.is_empty())
                    .map(|trace| format!(" on {}", self.rows(&trace.lines)));
                let reason = format!("{alias}{} came where none may", place.unwrap_or_default());
                (reason, format!("if it should not count, narrow the conditions on {alias}"))
            }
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
            Obstacle::Throttle => {
                ("it came too soon after another row".into(), "a shorter THROTTLE, or a finer key".into())
            }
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
            Obstacle::Operator(fault, instead) if shown.is_empty() => (fault.into(), format!("use {instead}")),
            Obstacle::Operator(fault, instead) => (format!("{fault}: {shown}"), format!("use {instead}")),
        };
        (reason, Some(cure))
    }

    fn lateness(&self, sighting: &Sighting) -> (String, Option<String>) {
        let latest = self.late_rows(sighting).max_by_key(|late| late.1);
        let of_all = || self.recording.bad_rows.values().filter_map(|row| row.lateness).max();
        let reason = latest.map_or("these match once the late rows are used".into(), |(line, behind)| {
            format!(
                "{} came {} behind an earlier row, and was left out as late",
                self.rows(&[line]),
                format_duration(behind)
            )
        });
        (reason, latest.map(|late| late.1).or_else(of_all).map(|needed| format!("--lateness {}", option_text(needed))))
    }
}
