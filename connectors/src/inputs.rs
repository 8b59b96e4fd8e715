//! The sources of a run, from opening them to having them ready for a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use epl_compiler::plan::StreamId;
use epl_compiler::time::{Micros, SECOND};
use epl_compiler::{Observed, Plan};

use crate::bookmark::Digester;
use crate::chunker::Chunk;
use crate::conventions::{self, Conventions};
use crate::dates::{Clues, DateOrder};
use crate::files::{self, Files, SurveyedChunk};
use crate::findings::{self, Findings};
use crate::layout::{self, Layout};
use crate::live::{Judge, Live, Tap};
use crate::sort::{self, Span};
use crate::source::{SourceInfo, SourceSpec};
use crate::sources::{Kind, Started};
use crate::spool::Spool;
use crate::survey::{Survey, Surveyor};
use crate::{DecimalMark, Error, Peers, ReadOptions};

/// How much disorder a live source waits for, unless it is told.
const USUAL_LATENESS: Micros = SECOND;

/// How one source is read, in words for its user.
pub struct SourceReport {
    /// The source's name.
    pub name: String,
    /// What was told from its data, such as the unit of its times.
    pub notes: Vec<String>,
}

/// Sources that have been opened and surveyed.
pub struct Inputs {
    options: ReadOptions,
    sources: Vec<Surveyed>,
}

pub(crate) struct Surveyed {
    pub source: SourceInfo,
    pub surveyor: Surveyor,
    pub survey: Survey,
    conventions: Conventions,
    rest: Rest,
    /// See [`Chunker::into_text`](crate::chunker::Chunker::into_text).
    text: Option<(Digester, u64)>,
}

enum Rest {
    File(Vec<SurveyedChunk>),
    Live(Arc<Tap>),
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
        let spool = Arc::<Spool>::default();
        // Every port is listened on, and every pipe opened, before any is waited for.
        let start = |number| Started::of((number, specs), draft, &options);
        let started = (0..specs.len()).map(start).collect::<Result<Vec<_>, _>>()?;
        options.taps.drop_other_journals(options.bookmarks.as_deref().unwrap_or_default())?;
        let files = specs.iter().zip(&started).filter(|(_, live)| live.is_none());
        options.meter.begin("surveying", files.filter_map(|file| file.0.size()).sum());
        let open = |(spec, live)| match live {
            Some(live) => Surveyed::open_live(spec, live, draft, &options),
            None => Surveyed::open(spec, draft, &options, spool.clone(), peers),
        };
        let mut sources = specs.iter().enumerate().zip(started).map(open).collect::<Result<Vec<_>, _>>()?;
        let first_month = first_month(&sources, &options)?;
        for surveyed in &mut sources {
            surveyed.settle(draft, &options, first_month, peers)?;
        }
        Ok(Self { options, sources })
    }

    /// What the compiler should know of each input stream.
    pub fn observed(&self, draft: &Plan) -> BTreeMap<String, Observed> {
        let mut findings: BTreeMap<StreamId, Findings> = BTreeMap::new();
        self.sources.iter().for_each(|surveyed| surveyed.add_findings(&mut findings));
        findings::observed(draft, findings)
    }

    /// How each source is read.
    pub fn describe(&self) -> Vec<SourceReport> {
        let describe = |surveyed: &Surveyed| SourceReport {
            name: surveyed.source.name.clone(),
            notes: surveyed.notes(&self.options),
        };
        self.sources.iter().map(describe).collect()
    }

    /// The sources, ready to give the events that `plan` reads. A file that is badly out of order is sorted first.
    pub fn into_sources(self, plan: &Arc<Plan>) -> Result<(Files, Vec<Live>), Error> {
        let (mut files, mut live) = (Files::default(), Vec::new());
        let all_bytes: usize = self.sources.iter().map(Surveyed::file_bytes).sum();
        for surveyed in self.sources {
            let share = surveyed.file_bytes() as f64 / all_bytes as f64;
            let Surveyed { source, surveyor, survey, conventions, rest, text } = surveyed;
            let mut layout = Layout::new(&source, plan, &self.options, &conventions)?;
            match rest {
                Rest::File(chunks) => {
                    let (mut spans, allowance) =
                        (spans(&chunks, &surveyor.layout, &conventions), share * self.options.memory as f64);
                    sort::bound_overlap((&source, &layout), &mut spans, allowance as usize, &self.options)
                        .map_err(|error| source.error(error))?;
                    files.add((source, layout), text, chunks.iter().map(|chunk| chunk.0).collect(), &spans);
                }
                Rest::Live(tap) => {
                    // Where a text's first event has a time, a row that lacks one is faulty, and may be years old.
                    let first = survey.targets.iter().position(|found| found.rows > 0 && !survey.has_timeless);
                    first.into_iter().for_each(|target| layout.require_times(&surveyor.layout, target));
                    // One stream's short WATERMARK must not make the events of another late.
                    let read = layout.targets.iter().filter_map(|target| plan.streams[target.stream?].input.as_ref());
                    let declared = read.map(|input| input.watermark.unwrap_or(USUAL_LATENESS));
                    let lateness = self.options.lateness.or(declared.max()).unwrap_or(USUAL_LATENESS);
                    let judge = Judge {
                        is_text: Kind::of(&source.spec, plan, &self.options) != Some(Kind::Messages),
                        source_name: source.name,
                        layout,
                        lateness,
                        plan: plan.clone(),
                        keeps_late_rows: false,
                    };
                    let most_lines = self.options.batch_rows.map_or(u64::MAX, |rows| rows as u64);
                    let (mark, waiting) = Default::default();
                    live.push(Live { judge, tap, _taps: self.options.taps.clone(), most_lines, mark, waiting });
                }
            }
        }
        files.finish(self.options.meter);
        Ok((files, live))
    }
}

/// The times of each chunk. One that has only bad rows is read next to the one before it.
fn spans(chunks: &[SurveyedChunk], surveyed_as: &Layout, conventions: &Conventions) -> Vec<Span> {
    let (unit, mut least) =
        (|field: usize| conventions.units.get(&surveyed_as.time_fields[field].name).copied(), Micros::MIN);
    let span = |(place, extremes): &SurveyedChunk| {
        let times = extremes.iter().map(|(field, time)| time.micros(field.and_then(unit)));
        least = times.clone().min().unwrap_or(least);
        Span { place: *place, least, greatest: times.max().unwrap_or(least) }
    };
    chunks.iter().map(span).collect()
}

/// Where the dates without a year begin. It is the same for all sources, since a log is often in several files.
fn first_month(sources: &[Surveyed], options: &ReadOptions) -> Result<Option<(i16, i8)>, Error> {
    let (yearless, others): (Vec<_>, Vec<_>) = sources.iter().partition(|one| one.survey.clues.has(Clues::MONTHS));
    let clues = Clues(yearless.iter().fold(0, |all, one| all | one.survey.clues.0));
    let fail = |cause| yearless[0].source.error(cause);
    if let (Some(dated), [_, ..], None) = (others.iter().find(|one| one.survey.has_rows()), &yearless[..], options.year)
    {
        return Err(fail(format!("its dates have no year, but those of {} do: give --year", dated.source.name)));
    }
    let is_live = yearless.iter().any(|one| one.source.regular_path.is_none());
    conventions::first_month(clues, is_live, options.year).map_err(fail)
}

impl Surveyed {
    fn open(
        spec: (usize, &SourceSpec),
        draft: &Plan,
        options: &ReadOptions,
        spool: Arc<Spool>,
        peers: Option<&dyn Peers>,
    ) -> Result<Self, Error> {
        let (source, mut chunker) = SourceInfo::open(spec, &layout::expected(spec.1, draft, options), options, spool)?;
        let conventions = Conventions::given(options);
        let surveyor = Surveyor::new(Layout::new(&source, draft, options, &conventions)?, &source.format, true);
        // Each process of a cluster keeps every chunk, in the same order, so their places are the same in all.
        let chunks = std::iter::from_fn(|| chunker.next_chunk().transpose()).map(|chunk| source.keep(chunk?));
        let (survey, chunks) = files::survey(&surveyor, chunks, options.threads, peers).map_err(|e| source.error(e))?;
        Ok(Self { source, surveyor, survey, conventions, rest: Rest::File(chunks), text: chunker.into_text() })
    }

    fn open_live(
        spec: (usize, &SourceSpec),
        live: Started,
        draft: &Plan,
        options: &ReadOptions,
    ) -> Result<Self, Error> {
        /// If this many chunks have no event, the run starts anyway, and says what is wrong with them.
        const PATIENCE: usize = 16;
        let ((source, sample), Started { tap, is_new, .. }) = (live.describe(spec, options)?, live);
        let conventions = Conventions::given(options);
        let surveyor = Surveyor::new(Layout::new(&source, draft, options, &conventions)?, &source.format, true);
        let patience = if is_new && sample.is_some() { PATIENCE } else { 0 };
        let later = (0..patience).map_while(|index| tap.peek(index)).map(|(line, rows)| Chunk::of_rows(rows, line));
        let mut surveys = sample.into_iter().chain(later).map(|chunk| surveyor.survey(&chunk, 1));
        let survey = surveys.find(Survey::has_rows).unwrap_or_else(|| surveyor.empty());
        Ok(Self { source, surveyor, survey, conventions, rest: Rest::Live(tap), text: None })
    }

    /// Settles the source's conventions. A file is surveyed again if the first look could not yet read it rightly.
    fn settle(
        &mut self,
        draft: &Plan,
        options: &ReadOptions,
        first_month: Option<(i16, i8)>,
        peers: Option<&dyn Peers>,
    ) -> Result<(), Error> {
        let Self { source, surveyor, survey, conventions, rest, .. } = self;
        conventions.settle_dates(survey, first_month).map_err(|cause| source.error(cause))?;
        if let Rest::File(chunks) = rest {
            let has_commas = survey.targets.iter().flat_map(|target| &target.kinds).any(|kinds| kinds.has_commas());
            if survey.clues.has(Clues::MONTHS | Clues::EITHER_FIRST) || (surveyor.is_hasty && has_commas) {
                *surveyor = Surveyor::new(Layout::new(source, draft, options, conventions)?, &source.format, false);
                let again = chunks.iter().map(|chunk| source.read(chunk.0));
                (*survey, *chunks) =
                    files::survey(surveyor, again, options.threads, peers).map_err(|e| source.error(e))?;
            }
            let stream_field =
                options.stream_field.as_ref().filter(|_| source.spec.stream.is_none() && !survey.is_routed);
            match (survey.has_rows(), &survey.first_fault, stream_field) {
                (false, Some((line, cause)), _) => {
                    return Err(source.error(format!("no row can be read; line {line}: {cause}")));
                }
                (true, _, Some(name)) => return Err(source.error(format!("no row has the --stream-field `{name}`"))),
                _ => {}
            }
        }
        let settled = conventions.settle_units(surveyor, survey);
        settled.and(conventions.settle_marks(source, (surveyor, survey), options)).map_err(|cause| source.error(cause))
    }

    fn file_bytes(&self) -> usize {
        if let Rest::File(chunks) = &self.rest { chunks.iter().map(|chunk| chunk.0.length).sum() } else { 0 }
    }

    fn notes(&self, options: &ReadOptions) -> Vec<String> {
        let (Conventions { calendar, units, marks }, mut ways) = (&self.conventions, Vec::new());
        for (field, census) in self.surveyor.layout.time_fields.iter().zip(&self.survey.times) {
            ways.extend(census.unit().map(|_| format!("`{}` in {}", field.name, units[&field.name])));
            let zone = options.zone.iana_name().unwrap_or("the given zone");
            ways.extend(
                census.has_dates().then(|| format!("`{}` as a date, in {zone} unless it names a zone", field.name)),
            );
        }
        let encoding = self.source.changes.guessed.get();
        let order = calendar.order.filter(|_| options.date_order.is_none());
        let year = calendar.first_month.filter(|_| options.year.is_none() && self.survey.clues.has(Clues::MONTHS));
        let has_commas = options.decimal.is_none() && marks.values().any(|&mark| mark == Some(DecimalMark::Comma));
        let mut targets = self.surveyor.layout.targets.iter().zip(&self.survey.targets);
        let is_stamped = self.survey.has_timeless
            && targets.any(|(target, found)| target.is_stamped && !target.is_timeless && found.rows > 0);
        let notes = [
            encoding.map(|encoding| format!("decoded as {}; if that is wrong, give --encoding", encoding.name())),
            self.source.note.clone(),
            is_stamped.then(|| "rows that have no time field get the time of their arrival".into()),
            (!ways.is_empty()).then(|| format!("time is {}", ways.join(" and "))),
            order.map(|order| {
                format!("dates have the {} first", if order == DateOrder::DayFirst { "day" } else { "month" })
            }),
            year.map(|(year, _)| format!("dates have no year, so they begin in {year}; --year gives the right one")),
            has_commas.then(|| "numbers have decimal commas".into()),
        ];
        notes.into_iter().flatten().collect()
    }
}
