//! The sources of a run, from opening them to having them ready for a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use epl_compiler::plan::{END_TIME, StreamId};
use epl_compiler::time::{Micros, TimeUnit};
use epl_compiler::{Observed, Plan, Type};
use jiff::tz::TimeZone;

use crate::Error;
use crate::cell::Kinds;
use crate::chunker::{Chunk, Chunker};
use crate::files::{self, Files, SurveyedChunk};
use crate::layout::{Layout, Origin};
use crate::live::Live;
use crate::peers::Peers;
use crate::source::{Source, SourceSpec};
use crate::survey::{Survey, Surveyor};

/// How sources are read.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// The field that holds the time, for streams that declare none.
    pub time_field: Option<String>,
    /// The unit of times that are numbers, if their size is not to decide.
    pub time_unit: Option<TimeUnit>,
    /// The zone of dates that name none.
    pub zone: TimeZone,
    /// How much disorder to wait for on live sources, in place of the streams' `WATERMARK`.
    pub lateness: Option<Micros>,
    /// The most rows in a batch, if fewer than a chunk holds.
    pub batch_rows: Option<usize>,
    /// How many threads parse one source.
    pub threads: usize,
}

/// Sources that have been opened and surveyed.
pub struct Inputs {
    options: ReadOptions,
    sources: Vec<Surveyed>,
}

struct Surveyed {
    source: Source,
    surveyor: Surveyor,
    survey: Survey,
    rest: Rest,
}

enum Rest {
    File(Vec<SurveyedChunk>),
    /// The chunks that have been read, and the reader of the others.
    Live(Vec<Chunk>, Chunker),
}

impl Inputs {
    /// Surveys each regular file, and reads each live source as far as its first event. `draft` is the program
    /// compiled with no knowledge of the data, which says what fields it needs. With `peers`, this process surveys
    /// only its share of each file.
    pub fn open(
        specs: &[SourceSpec],
        draft: &Plan,
        options: ReadOptions,
        peers: Option<&dyn Peers>,
    ) -> Result<Self, Error> {
        let mut sources = Vec::new();
        for (number, spec) in specs.iter().enumerate() {
            let (source, mut chunker) = Source::open(number, spec, options.batch_rows)?;
            let surveyor =
                Surveyor::new(Layout::new(&source, draft, &options, &BTreeMap::new())?, source.format.header());
            let (survey, rest) = if source.regular_path.is_some() {
                let (survey, chunks) =
                    files::survey(&surveyor, chunker, options.threads, peers).map_err(|e| source.error(e))?;
                if let Some((line, cause)) =
                    survey.first_fault.as_ref().filter(|_| survey.targets.iter().all(|t| t.rows == 0))
                {
                    return Err(source.error(format!("no row can be read; line {line}: {cause}")));
                }
                (survey, Rest::File(chunks))
            } else {
                /// If this many chunks have no event, the run starts anyway, and says what is wrong with them.
                const PATIENCE: usize = 16;
                let (mut survey, mut chunks) = (surveyor.empty(), Vec::new());
                while survey.targets.iter().all(|target| target.rows == 0) && chunks.len() < PATIENCE {
                    let Some(chunk) = chunker.next_chunk().map_err(|error| source.error(error))? else { break };
                    survey = surveyor.survey(&chunk, 1);
                    chunks.push(chunk);
                }
                (survey, Rest::Live(chunks, chunker))
            };
            sources.push(Surveyed { source, surveyor, survey, rest });
        }
        Ok(Self { options, sources })
    }

    /// What the compiler should know of each input stream.
    pub fn observed(&self, draft: &Plan) -> BTreeMap<String, Observed> {
        let mut findings: BTreeMap<StreamId, Findings> = BTreeMap::new();
        self.sources.iter().for_each(|surveyed| surveyed.add_findings(&mut findings));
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

    /// The name of each source, and how its times are read.
    pub fn describe(&self) -> Vec<(String, String)> {
        let describe = |surveyed: &Surveyed| {
            let mut ways = Vec::new();
            for (field, census) in surveyed.surveyor.layout.time_fields.iter().zip(&surveyed.survey.times) {
                ways.extend(census.unit().map(|unit| format!("`{}` in {}", field.name, field.unit.unwrap_or(unit))));
                let zone = self.options.zone.iana_name().unwrap_or("the given zone");
                ways.extend(
                    (census.dates > 0).then(|| format!("`{}` as a date, in {zone} unless it names a zone", field.name)),
                );
            }
            (surveyed.source.name.clone(), ways.join(" and "))
        };
        self.sources.iter().map(describe).collect()
    }

    /// The sources, ready to give the events that `plan` reads.
    pub fn into_sources(self, plan: &Arc<Plan>) -> Result<(Files, Vec<Live>), Error> {
        let (mut files, mut live) = (Files::default(), Vec::new());
        for Surveyed { source, surveyor, survey, rest } in self.sources {
            let fields = &surveyor.layout.time_fields;
            let unit = |field: usize| fields[field].unit.or(survey.times[field].unit());
            let units =
                (0..fields.len()).filter_map(|field| Some((fields[field].name.clone(), unit(field)?))).collect();
            let layout = Layout::new(&source, plan, &self.options, &units)?;
            match rest {
                Rest::File(chunks) => {
                    let least = |(place, times): SurveyedChunk| {
                        (place, times.iter().map(|(field, time)| time.micros(field.and_then(unit))).min())
                    };
                    files.add(source, layout, chunks.into_iter().map(least).collect());
                }
                Rest::Live(read_ahead, chunker) => {
                    let declared = layout
                        .targets
                        .iter()
                        .filter_map(|target| plan.streams[target.stream?].input.as_ref()?.watermark);
                    let lateness = self.options.lateness.or(declared.max()).unwrap_or(0);
                    live.push(Live { source, layout, read_ahead, chunker, lateness, plan: plan.clone() });
                }
            }
        }
        files.finish();
        Ok((files, live))
    }
}

/// What all the sources of one stream have shown.
struct Findings {
    observed: Observed,
    /// The fields that are there.
    kinds: BTreeMap<String, Kinds>,
    is_live: bool,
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
    fn add_findings(&self, findings: &mut BTreeMap<StreamId, Findings>) {
        let (layout, header, is_live) =
            (&self.surveyor.layout, self.source.format.header(), matches!(self.rest, Rest::Live(..)));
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
            for ((name, _), kinds) in
                watched.iter().zip(&survey.kinds).filter(|(_, kinds)| kinds.is_present() || header.is_some())
            {
                found.kinds.entry(name.clone()).or_default().add(*kinds);
            }
            for (field, _) in
                target.fields.iter().filter(|(_, origin)| header.is_some() && matches!(origin, Origin::Slot(_)))
            {
                found.kinds.entry(field.name.clone()).or_default();
            }
        }
    }
}
