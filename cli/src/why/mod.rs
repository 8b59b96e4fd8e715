//! `epl run --why`: what stopped a query from matching.
//!
//! `recording` holds the input, and plays it to any plan. The compiler makes [probes](epl_compiler::relax), which are
//! copies of the query with one clause relaxed, and `explain` leads an `investigation` through them. `funnel` counts
//! what each alias lets through, `suspects` chooses each `attempt`, `gates` finds the events that were kept back, and
//! `findings` holds what they find. `sighting` reads a probe's row, `verdict` says whether it is a near miss and how
//! near, `cure` tries what would make it a match, and `wording` describes it. `report` is the result.

mod attempt;
mod cure;
mod explain;
mod findings;
mod funnel;
mod gates;
mod investigation;
mod recording;
mod report;
mod sighting;
mod suspects;
mod verdict;
mod wording;

use std::io::Write;

use anyhow::Result;
use clap::Args;
use timely_epl::data::Position;

pub(crate) use self::recording::Recording;
pub(crate) use self::report::period;
use crate::args::Job;
use crate::session::{Session, require_known};
use crate::{Console, Status, UsageError};

#[derive(Args)]
#[command(next_help_heading = "Debugging")]
pub(crate) struct WhyArgs {
    /// In place of rows, print what each condition of this query let through, and what stopped its nearest misses
    #[arg(long, value_name = "QUERY")]
    #[arg(conflicts_with_all = ["outputs", "format", "rejects", "row_ids", "folder", "processes"])]
    pub why: Option<String>,

    /// With --why, look only at the input row on this line
    #[arg(long, value_name = "[SOURCE:]LINE", requires = "why")]
    pub event: Option<String>,
}

pub(crate) fn run(job: &Job, query: &str, args: &WhyArgs, stdout: &mut dyn Write, console: &Console) -> Result<Status> {
    let for_sources = console.clone();
    job.taps.connect(None, move |message| for_sources.say(message));
    let Session { plan, inputs, until, program: (sources, mut options), .. } = Session::open(job, console)?;
    require_known("--why", "query", query, plan.named_queries().iter().map(|query| &query.name))?;
    if job.only.as_ref().is_some_and(|only| !only.iter().any(|name| name == query)) {
        return Err(UsageError(format!("--why {query}: --only leaves that query out")).into());
    }
    options.only = Some(vec![query.into()]);
    let names: Vec<String> = inputs.describe().into_iter().map(|source| source.name).collect();
    let focus = args.event.as_deref().map(|event| position(event, &names)).transpose()?;
    let recording = console.with_bar(|| Recording::read(sources, &options, inputs, until))?;
    write!(stdout, "{}", recording.explain(query, focus)?)?;
    stdout.flush()?;
    Ok(if recording.bad_rows.is_empty() { Status::Success } else { Status::RowsRejected })
}

fn position(event: &str, names: &[String]) -> Result<Position, UsageError> {
    let (source, line) = match event.rsplit_once(':') {
        Some((name, line)) => (names.iter().position(|known| known == name), line),
        None => (Some(0).filter(|_| names.len() == 1), event),
    };
    let position = source.zip(line.parse().ok()).map(|(source, line)| Position::new(source, line));
    position
        .ok_or_else(|| UsageError(format!("--event {event}: expected an input and a line, such as {}:12", names[0])))
}
