//! The first pass over a chunk: its least times, and what its undeclared fields hold.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::cell::Kinds;
use crate::chunker::Chunk;
use crate::format::{Slot, json};
use crate::layout::{Layout, Origin};
use crate::times::TimeCensus;

/// The most field names that are remembered of one stream, for suggestions.
const MOST_NAMES: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// For each of the layout's time fields.
    pub times: Vec<TimeCensus>,
    /// For each of the layout's targets.
    pub targets: Vec<TargetSurvey>,
    /// The line and cause of the first row that has no stream or time.
    pub first_fault: Option<(u64, String)>,
    /// Whether some row is of a table that has no time.
    pub has_timeless: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct TargetSurvey {
    pub rows: u64,
    /// For each of the slots that [`Surveyor`] looks at.
    pub kinds: Vec<Kinds>,
    pub names: BTreeSet<String>,
    pub has_intervals: bool,
}

pub(crate) struct Surveyor {
    pub layout: Layout,
    /// For each target, the fields whose cells are looked at.
    pub watched: Vec<Vec<(String, Slot)>>,
    is_json: bool,
}

impl Surveyor {
    /// Under a header, declared fields need no look, and `SELECT *` needs one at every column.
    pub fn new(layout: Layout, header: Option<&[String]>) -> Self {
        let watched = layout.targets.iter().map(|target| {
            let mut watched = Vec::new();
            for (field, origin) in target.fields.iter().filter(|_| header.is_none() || !target.is_declared) {
                match *origin {
                    Origin::Slot(slot) => watched.push((field.name.clone(), slot)),
                    Origin::Record => watched.extend(header.into_iter().flatten().cloned().zip(0..)),
                    Origin::Nowhere => {}
                }
            }
            watched
        });
        Self { watched: watched.collect(), layout, is_json: header.is_none() }
    }

    pub fn empty(&self) -> Survey {
        let target =
            |watched: &Vec<_>| TargetSurvey { kinds: vec![Kinds::default(); watched.len()], ..TargetSurvey::default() };
        let times = vec![TimeCensus::default(); self.layout.time_fields.len()];
        Survey { times, targets: self.watched.iter().map(target).collect(), ..Survey::default() }
    }

    /// Looks at the rows of `chunk` that have a time, but at no more than `most_rows` of them.
    pub fn survey(&self, chunk: &Chunk, mut most_rows: u64) -> Survey {
        let (layout, mut survey) = (&self.layout, self.empty());
        let last_slot = self.watched.iter().all(Vec::is_empty).then(|| layout.last_heading_slot());
        layout.reader.for_each(chunk, last_slot, |record| match layout.heading(&record) {
            Ok(Some(heading)) if most_rows > 0 => {
                most_rows -= 1;
                match heading.time_field {
                    Some(field) => survey.times[field].count(heading.time),
                    None => survey.has_timeless = true,
                }
                let target = &mut survey.targets[heading.target];
                for (kinds, (_, slot)) in target.kinds.iter_mut().zip(&self.watched[heading.target]) {
                    kinds.add(record.cell(*slot).kinds());
                }
                if layout.start_slot.is_some_and(|slot| !record.cell(slot).is_null()) {
                    target.has_intervals |= layout.times(&record, &heading).is_ok_and(|(start, end)| start < end);
                }
                if self.is_json && target.rows < 4 {
                    add_names(record.text, "", &mut target.names);
                }
                target.rows += 1;
            }
            Ok(_) => {}
            Err(cause) => _ = survey.first_fault.get_or_insert((record.line, cause)),
        });
        survey
    }
}

fn add_names(object: &[u8], prefix: &str, names: &mut BTreeSet<String>) {
    for (name, value) in json::entries(object).unwrap_or_default().into_iter().take(MOST_NAMES) {
        let path = format!("{prefix}{name}");
        if value.starts_with('{') && path.len() < 100 && names.len() < MOST_NAMES {
            add_names(value.as_bytes(), &format!("{path}."), names);
        }
        names.insert(path);
    }
}

impl Survey {
    /// Adds what `other` has counted, apart from its least times.
    pub fn absorb(&mut self, other: Survey) {
        self.times.iter_mut().zip(&other.times).for_each(|(census, more)| census.add_counts(more));
        self.first_fault = self.first_fault.take().into_iter().chain(other.first_fault).min();
        for (target, more) in self.targets.iter_mut().zip(other.targets) {
            target.rows += more.rows;
            target.kinds.iter_mut().zip(more.kinds).for_each(|(kinds, more)| kinds.add(more));
            target.names = std::mem::take(&mut target.names).union(&more.names).take(MOST_NAMES).cloned().collect();
            target.has_intervals |= more.has_intervals;
        }
    }
}
