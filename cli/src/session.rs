//! From a command line to a plan and its sources.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use epl_compiler::nearest_name;
use epl_connectors::{Bookmark, Inputs, Peers, ReadOptions};
use jiff::tz::TimeZone;
use timely_epl::data::Position;
use timely_epl::{Diagnostics, Limit, Options, Plan, Source, Until, time};

use crate::args::{Job, Schedule};
use crate::cluster::{Cluster, ClusterArgs};
use crate::{Console, UsageError};

pub(crate) struct Session {
    pub plan: Arc<Plan>,
    pub warnings: Diagnostics,
    pub inputs: Inputs,
    pub workers: usize,
    pub until: Until,
    pub cluster: Option<Cluster>,
    /// What the plan is compiled from.
    pub program: (Vec<Source>, Options),
}

impl Session {
    /// A session of one process.
    pub fn open(job: &Job, console: &Console) -> Result<Self> {
        Self::open_on(job, &ClusterArgs::default(), console, |_| Ok(None))
    }

    /// Compiles the program to learn which fields it needs, and again with what the data says about them.
    ///
    /// `bookmarks` is called once the processes have met. It gives [`ReadOptions::bookmarks`].
    pub fn open_on(
        job: &Job,
        cluster: &ClusterArgs,
        console: &Console,
        bookmarks: impl FnOnce(Option<&Cluster>) -> Result<Option<Arc<[Bookmark]>>>,
    ) -> Result<Self> {
        let (read_options, limits) = (job.reading.options(console)?, job.limits());
        let until = job.until.as_deref().map_or(Ok(Until::LastEvent), |text| parse_until(text, &read_options.zone))?;
        let read = || job.programs.iter().map(|path| read_program(path, limits.get(Limit::ProgramSize))).collect();
        let sources: Vec<Source> = job.deployed.clone().map_or_else(read, Ok)?;
        let mut options = Options {
            only: job.only.clone(),
            has_modules: job.deployed.is_some(),
            // A server always has an input, so its first compilation can be the draft.
            assumes_intervals: job.deployed.is_some(),
            lineage: job.lineage,
            timezone: job.reading.timezone.clone(),
            limits,
            schedule: job.schedule.map(|schedule| match schedule {
                Schedule::Arrival => timely_epl::plan::Schedule::Arrival,
                Schedule::Priority => timely_epl::plan::Schedule::Priority,
            }),
            ..Options::default()
        };
        let mut program = timely_epl::compile_with(sources.clone(), &options)?;
        check_names(job, &program.plan)?;

        #[cfg(feature = "kafka")]
        job.taps.add_scheme("kafka", |address| Ok(Box::new(epl_kafka::TopicReader::new(address)?)));
        let workers =
            job.workers.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
        let read_options = ReadOptions {
            lateness: job.lateness,
            idle: job.idle.unwrap_or_default(),
            follows: job.follow,
            taps: job.taps.clone(),
            batch_rows: job.batch_size.map(usize::from),
            threads: workers,
            longest_row: limits.get(Limit::LineLength),
            ..read_options
        };
        // Only the data can tell whether events have a length. Until then a query that needs one must stay in the plan.
        let draft = match options.assumes_intervals {
            true => program.clone(),
            false => {
                timely_epl::compile_with(sources.clone(), &Options { assumes_intervals: true, ..options.clone() })?
            }
        };
        if job.inputs.is_empty() {
            program.warnings = draft.warnings;
        }
        let draft = draft.plan;
        let cluster = cluster.join(job, &draft, until, &read_options)?;
        let read_options = ReadOptions { bookmarks: bookmarks(cluster.as_ref())?, ..read_options };
        let peers = cluster.as_ref().map(|cluster| cluster as &dyn Peers);
        let inputs = console.with_bar(|| Inputs::open(&job.inputs, &draft, read_options, peers))?;
        options.observed = inputs.observed(&draft);
        if !options.observed.is_empty() {
            program = timely_epl::compile_with(sources.clone(), &options)?;
        }
        cluster.iter().try_for_each(|cluster| cluster.agree_on_plan(&program.plan))?;
        if !program.warnings.is_empty() && job.deployed.is_none() {
            console.say(format_args!("{}\n", program.warnings));
        }
        Ok(Self {
            plan: program.plan,
            warnings: program.warnings,
            inputs,
            workers,
            until,
            cluster,
            program: (sources, options),
        })
    }
}

pub(crate) fn read_program(path: &std::path::Path, most_bytes: usize) -> Result<Source> {
    let name = epl_connectors::Address::name_of(&path.to_string_lossy());
    let text = epl_connectors::read_text(path, most_bytes).with_context(|| name.clone())?;
    Ok(Source::new(name, text))
}

fn parse_until(text: &str, zone: &TimeZone) -> Result<Until, UsageError> {
    let until = match (text.strip_prefix('+'), text.parse::<i64>()) {
        (Some(duration), _) => time::parse_duration(duration).map(Until::After),
        (None, Ok(millis)) => {
            Ok(Until::Time(millis.saturating_mul(time::MILLISECOND).clamp(-time::LIMIT, time::LIMIT)))
        }
        (None, Err(_)) => time::parse_date_time(text.as_bytes(), zone).map(Until::Time).ok_or_else(|| {
            // A test file counts a duration from 1970, but most who type one here mean it to follow the last event.
            match time::parse_duration(text).map(time::to_millis) {
                Ok(millis) => format!(
                    "write +{} for that long after the last event, or {millis} for that long after 1970, \
                     from which the times of a test count",
                    text.replace(char::is_whitespace, "")
                ),
                Err(_) => {
                    "expected milliseconds, a date such as 2024-01-31T12:00:00, or a duration such as +5min".into()
                }
            }
        }),
    };
    until.map_err(|cause| UsageError(format!("--until {text}: {cause}")))
}

/// Fails unless `name` is among `known`. `what` is the kind of name, and `option` is where it was given.
pub(crate) fn require_known<'a>(
    option: &str,
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a String>,
) -> Result<(), UsageError> {
    let known: Vec<&str> = known.map(String::as_str).collect();
    let hint = match nearest_name(name, known.iter().copied()) {
        _ if known.contains(&name) => return Ok(()),
        Some(near) => format!("; did you mean `{near}`?"),
        None if (1..=12).contains(&known.len()) => format!("; it has `{}`", known.join("`, `")),
        None => String::new(),
    };
    Err(UsageError(format!("{option}: the program has no {what} `{name}`{hint}")))
}

fn check_names(job: &Job, plan: &Plan) -> Result<()> {
    if plan.queries.is_empty() && job.deployed.is_none() {
        bail!("the program has no query");
    }
    for name in job.only.iter().flatten() {
        require_known("--only", "query", name, plan.named_queries().iter().map(|query| &query.name))?;
    }
    for name in job.inputs.iter().filter_map(|input| input.stream.as_ref()).filter(|_| job.deployed.is_none()) {
        require_known("--input", "input stream", name, plan.inputs().map(|input| &input.1.name))?;
    }
    if job.inputs.iter().filter(|input| input.is_stdin()).count() > 1 {
        bail!(UsageError("--input: standard input can be read only once".into()));
    } else if job.inputs.len() > Position::SOURCES {
        bail!(UsageError(format!("--input: a run has at most {} sources", Position::SOURCES)));
    }
    Ok(())
}
