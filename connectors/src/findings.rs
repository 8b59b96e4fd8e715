//! From the surveys of a run's sources to the types of its undeclared fields.

use std::collections::BTreeMap;

use epl_compiler::plan::{END_TIME, StreamId};
use epl_compiler::{Observed, Plan, Type};

use crate::inputs::Surveyed;
use crate::kinds::Kinds;
use crate::layout::Origin;

/// What all the sources of one stream have shown.
pub(crate) struct Findings {
    observed: Observed,
    /// The fields that are there.
    kinds: BTreeMap<String, Kinds>,
    is_live: bool,
}

/// What the compiler should know of each stream.
pub(crate) fn observed(draft: &Plan, mut findings: BTreeMap<StreamId, Findings>) -> BTreeMap<String, Observed> {
    for (&stream, found) in &mut findings {
        let resolve = |(name, kinds): (&String, &Kinds)| {
            let ty = match usage(draft, (stream, name)) {
                usage if !found.is_live => kinds.resolve(usage),
                Some(Type::Text) if found.observed.has_header => Type::Text,
                _ => Type::Any,
            };
            (name.clone(), ty)
        };
        found.observed.types = found.kinds.iter().map(resolve).collect();
    }
    settle_comparisons(draft, &mut findings);
    findings.into_iter().map(|(stream, found)| (draft.streams[stream].name.clone(), found.observed)).collect()
}

type FieldName<'a> = (StreamId, &'a String);

fn usage(draft: &Plan, (stream, name): FieldName<'_>) -> Option<Type> {
    draft.streams[stream].fields.iter().find(|field| field.name == *name)?.usage
}

/// Gives one type to CSV columns that are compared with each other, where their cells allow it. Numbers and nothing
/// but words stay as they are, for the compiler to refuse.
fn settle_comparisons(draft: &Plan, findings: &mut BTreeMap<StreamId, Findings>) {
    let links = draft.inputs().flat_map(|(id, _, input)| input.compared_with.iter().map(move |link| (id, link)));
    let links = links.map(|(id, link)| ((id, &link.name), (link.other.0, &link.other.1), link.is_order));
    let links: Vec<_> = links.flat_map(|(a, b, is_order)| [(a, b, is_order), (b, a, is_order)]).collect();
    // The kinds of the columns that the program does not use as any one type, and the data leaves open.
    let open = |findings: &BTreeMap<StreamId, Findings>, field: FieldName<'_>| {
        let found =
            findings.get(&field.0).filter(|found| found.observed.has_header && usage(draft, field).is_none())?;
        found.kinds.get(field.1).map(|&kinds| (kinds, found.is_live))
    };
    let set_type = |findings: &mut BTreeMap<StreamId, Findings>, (stream, name): FieldName<'_>, ty| {
        findings.entry(stream).and_modify(|found| _ = found.observed.types.insert(name.clone(), ty));
    };
    let is_text = |findings: &BTreeMap<StreamId, Findings>, (stream, name): FieldName<'_>| {
        findings.get(&stream).and_then(|found| found.observed.types.get(name)) == Some(&Type::Text)
    };
    // A stray word among numbers that are put in order is a bad row: as text, 9 would be more than 10.
    for &(a, b, _) in links.iter().filter(|link| link.2) {
        let with_numbers =
            findings.get(&b.0).and_then(|found| found.kinds.get(b.1)).is_some_and(|b| b.is_mostly_numbers());
        if let Some((kinds, false)) = open(findings, a).filter(|open| open.0.is_mostly_numbers())
            && with_numbers
            && usage(draft, b) != Some(Type::Text)
        {
            set_type(findings, a, kinds.resolve(Some(Type::Double)));
        }
    }
    // Cells that are compared with text are text, even if they all look like numbers.
    while let Some(&(_, b, _)) = links.iter().find(|&&(a, b, _)| {
        let is_all_words = open(findings, a).is_some_and(|(kinds, is_live)| !is_live && !kinds.has_numbers());
        let can_be_text = |(kinds, is_live): (Kinds, bool)| is_live || !(is_all_words && kinds.has_numbers());
        is_text(findings, a) && !is_text(findings, b) && open(findings, b).is_some_and(can_be_text)
    }) {
        set_type(findings, b, Type::Text);
    }
}

impl Surveyed {
    pub fn add_findings(&self, findings: &mut BTreeMap<StreamId, Findings>) {
        let (layout, header, is_live) =
            (&self.surveyor.layout, self.source.format.header(), self.source.regular_path.is_none());
        for ((target, survey), watched) in layout.targets.iter().zip(&self.survey.targets).zip(&self.surveyor.watched) {
            let is_only_target = header.is_some() && layout.targets.len() == 2;
            let Some(stream) = target.stream.filter(|_| survey.rows > 0 || is_live || is_only_target) else { continue };
            let observed = Observed { names: Some(Vec::new()), has_header: true, ..Observed::default() };
            let found = findings.entry(stream).or_insert(Findings { observed, kinds: BTreeMap::new(), is_live });
            found.is_live |= is_live;
            found.observed.has_header &= header.is_some();
            found.observed.intervals |= survey.has_intervals || (is_live && layout.may_have_intervals(target));
            found.observed.names =
                found.observed.names.take().filter(|_| header.is_some() || !is_live).map(|mut names| {
                    let more = header
                        .into_iter()
                        .flatten()
                        .chain(&survey.names)
                        .filter(|name| !name.is_empty() && *name != END_TIME);
                    more.for_each(|name| names.extend((!names.contains(name)).then(|| name.clone())));
                    names
                });
            for (field, kinds) in
                watched.iter().zip(&survey.kinds).filter(|(_, kinds)| kinds.is_present() || header.is_some())
            {
                found.kinds.entry(field.name.clone()).or_default().add(*kinds);
            }
            for (field, _) in
                target.fields.iter().filter(|(_, origin)| header.is_some() && matches!(origin, Origin::Slot(..)))
            {
                found.kinds.entry(field.name.clone()).or_default();
            }
        }
    }
}
