//! Counts the events that one alias lets through, condition by condition.

use anyhow::Result;
use epl_compiler::relax::{Screening, Subject, Tuning};

use super::Recording;
use super::recording::{Variation, WHOLE_RUN};
use super::report::{Admission, Funnel, Step, rows_text};
use super::sighting::{Evidence, Line, Reader};
use super::wording::values_text;

pub(super) struct Screened {
    pub funnel: Funnel,
    /// What became of the event in focus, if the alias saw it.
    pub admission: Option<Admission>,
    pub is_partial: bool,
}

pub(super) fn screen(recording: &Recording, screening: &Screening, focus: Option<Line>) -> Result<Screened> {
    let Screening { alias, stream, tests, trial, .. } = screening;
    let (plan, subject) = (recording.inquiry.compile(trial, Tuning::default(), None)?, Subject::default());
    let reader = Reader::new(&plan, &subject, &recording.sources);
    let tests = if reader.has_evidence() { &tests[..] } else { &[] };
    // By the number of the test that they fail, how many events do, and the first. The last are those that fail none.
    let mut fates = vec![(0, None); tests.len() + 1];
    let mut in_focus: Option<(usize, String)> = None;
    let replay = recording.play(&plan, Variation::default(), WHOLE_RUN, |batch, row| {
        let sighting = reader.read(batch, row);
        let values = sighting.evidence.as_ref().map_or(&[][..], |Evidence { values, .. }| values);
        let failed = values.first().and_then(|number| number.as_int()).map_or(0, |number| number as usize);
        let text = || tests.get(failed).map(|test| values_text(test.1.iter().zip(&values[1..]))).unwrap_or_default();
        fates[failed].0 += 1;
        fates[failed].1.get_or_insert_with(|| {
            let rows: Vec<_> = sighting.lines.iter().map(|&line| recording.sources.row(line)).collect();
            [rows_text(&rows, 0), text()].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
        });
        // An input row may be behind several events of a cascade. The one that gets furthest speaks for it.
        if focus.is_some_and(|line| sighting.lines.contains(&line))
            && in_focus.as_ref().is_none_or(|best| best.0 < failed)
        {
            in_focus = Some((failed, text()));
        }
        sighting.weight()
    })?;

    let events = fates.iter().map(|fate| fate.0).sum();
    let steps = tests.iter().zip(fates).scan(events, |left, ((clause, _), (stopped, first))| {
        *left -= stopped;
        Some(Step {
            clause: clause.clone(),
            passed: *left,
            example: first.filter(|text| *left == 0 && !text.is_empty()),
        })
    });
    let admission = in_focus.map(|(failed, values)| {
        let clause = tests.get(failed).map(|test| test.0.clone());
        let text = match &clause {
            Some(clause) if values.is_empty() => format!("it fails {}", clause.text),
            Some(clause) => format!("it fails {}: {values}", clause.text),
            None => "it passes the conditions on it alone".into(),
        };
        Admission { alias: alias.clone(), text, clause }
    });
    let funnel = Funnel { alias: alias.clone(), stream: stream.clone(), events, steps: steps.collect() };
    Ok(Screened { funnel, admission, is_partial: replay.cut_at.is_some() })
}
