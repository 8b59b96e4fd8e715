//! Where rows are written.

mod file;
mod formats;
mod ids;
mod outlets;
mod sink;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use epl_connectors::{Address, Table, address_fields};
use timely_epl::data::{Batch, Cells};
use timely_epl::plan::{EVERY_FIELD, QUERY_NAME, Query};
use timely_epl::time::{MILLISECOND, Micros};
use timely_epl::{Plan, Until};

pub(crate) use self::file::{Extent, OutputMark};
use self::formats::Shape;
pub(crate) use self::formats::{Formats, Routing};
use self::ids::{Ids, ROW_ID};
use self::outlets::Outlet;
pub(crate) use self::outlets::Outlets;
pub(crate) use self::sink::Sink;
use crate::args::{Destinations, Job, RowFormat};
use crate::problems::Problem;
use crate::session::require_known;
use crate::{Console, UsageError};

/// How the files of a run are opened.
#[derive(Clone, Copy)]
pub(crate) enum Opening<'a> {
    /// They are emptied.
    Plain,
    /// Checkpoints cover them. A run that resumes has `marks`.
    Saved { marks: Option<&'a [OutputMark]> },
}

pub(crate) struct Sinks {
    /// Standard output, and then the others.
    sinks: Vec<Sink>,
    watchers: Vec<Outlet>,
    /// The last that the outlets have been told.
    clock: Option<Micros>,
    plan: Arc<Plan>,
    formats: Arc<Formats>,
    /// For each sink.
    ids: Vec<Ids>,
    is_live: bool,
    console: Console,
}

/// Whether two paths name one regular file, or will once it exists.
fn is_same_file(a: &Path, b: &Path) -> bool {
    let absolute = |path| std::path::absolute(path).ok();
    if a.exists() { a.is_file() && same_file::is_same_file(a, b).unwrap_or(false) } else { absolute(a) == absolute(b) }
}

fn check(job: &Job, destinations: &Destinations, plan: &Plan, opening: Opening<'_>) -> Result<()> {
    let Destinations { outputs, format, rejects, row_ids, outlets } = destinations;
    if rejects.as_ref().is_some_and(|rejects| outlets.has(rejects)) {
        bail!(UsageError("--rejects needs a file".into()));
    }
    let inputs = job.inputs.iter().map(|input| if input.is_stdin() { Path::new("/dev/stdin") } else { &input.path });
    let read: Vec<&Path> = job.programs.iter().map(AsRef::as_ref).chain(inputs).collect();
    for path in outputs.iter().map(|output| &output.1).filter(|path| !outlets.has(path)).chain(rejects) {
        if read.iter().any(|read| is_same_file(path, read)) {
            bail!(UsageError(format!("{} is read by this run, so it cannot be written too", path.display())));
        }
    }
    let mut printed = plan.queries.iter().filter(|query| query.is_printed);
    for (index, (query, path)) in outputs.iter().enumerate() {
        let names = printed.clone().map(|query| &query.name);
        let mut named = query.iter().filter(|_| job.deployed.is_none());
        named.try_for_each(|name| require_known("--output", "printed query", name, names.clone()))?;
        if outputs[..index].iter().any(|other| other.0 == *query) {
            bail!(UsageError("--output: the same rows are sent to two places".into()));
        } else if rejects.as_ref().is_some_and(|rejects| is_same_file(path, rejects)) {
            bail!(UsageError("--rejects needs a file of its own".into()));
        } else if matches!((opening, format), (Opening::Saved { .. }, Some(RowFormat::Table)))
            && path != Path::new("-")
            && !outlets.has(path)
        {
            bail!(UsageError(
                "with --checkpoint, a file needs --format jsonl or csv: a table cannot be resumed".into()
            ));
        }
    }
    match printed.find(|query| *row_ids && query.columns.iter().any(|column| column.name == ROW_ID)) {
        Some(query) => bail!(UsageError(format!("--row-ids: query `{}` has a column `{ROW_ID}` already", query.name))),
        None => Ok(()),
    }
}

/// Fails unless each query whose rows go to `address` has the columns that it is made of.
fn check_address_fields<'a>(address: &Address, queries: impl Iterator<Item = &'a Query>) -> Result<()> {
    for query in queries.filter(|query| query.is_printed) {
        let has = |name: &str| query.columns.iter().any(|column| column.name == name || column.name == EVERY_FIELD);
        if let Some(name) = address_fields(address).find(|name| !has(name) && *name != QUERY_NAME) {
            bail!(UsageError(format!("{address}: query `{}` has no column `{name}`", query.name)));
        }
    }
    Ok(())
}

impl Sinks {
    /// The sinks for rows, and the one for rejected rows. Nothing is created unless all of them make sense.
    pub fn create(
        (job, destinations, plan): (&Job, &Destinations, &Arc<Plan>),
        (stdout, console): (Box<dyn Write + Send>, &Console),
        opening: Opening<'_>,
        is_live: bool,
    ) -> Result<(Self, Option<Sink>)> {
        check(job, destinations, plan, opening)?;
        let Destinations { outputs, format, rejects, row_ids, outlets } = destinations;
        let output_of = |query: &String| {
            let position = |name: Option<&String>| outputs.iter().position(|output| output.0.as_ref() == name);
            position(Some(query)).or(position(None))
        };
        let mut opened = Vec::new();
        for (index, (_, path)) in outputs.iter().enumerate() {
            opened.push(outlets.has(path).then(|| outlets.open(path, console)).transpose()?);
            let own = plan.queries.iter().filter(|query| output_of(&query.name) == Some(index));
            path.to_string_lossy().parse().map_or(Ok(()), |address| check_address_fields(&address, own))?;
        }
        let mut sinks = vec![Sink::new("standard output".into(), stdout)];
        let mut usual_formats = vec![if console.terminals.stdout { RowFormat::Table } else { RowFormat::Jsonl }];
        let mut sink_of_output: Vec<usize> = Vec::new();
        for (index, ((_, path), outlet)) in outputs.iter().zip(opened).enumerate() {
            let is_same =
                |other: &(_, PathBuf)| if outlet.is_some() { *path == other.1 } else { is_same_file(path, &other.1) };
            sink_of_output.push(match outputs[..index].iter().position(is_same) {
                _ if path == Path::new("-") => 0,
                Some(earlier) => sink_of_output[earlier],
                None => {
                    sinks.push(
                        outlet
                            .map_or_else(|| Sink::open(path, opening, console), |outlet| Ok(Sink::of_outlet(outlet)))?,
                    );
                    let is_csv = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
                    usual_formats.push(if is_csv { RowFormat::Csv } else { RowFormat::Jsonl });
                    sinks.len() - 1
                }
            });
        }
        let by_query = plan.queries.iter().map(|query| output_of(&query.name).map_or(0, |at| sink_of_output[at]));
        let earlier_shape =
            |sink: &Sink| sink.extent.as_ref().filter(|extent| extent.mark.length > 0)?.mark.shape.clone();
        let shape = |(sink, usual): (&Sink, RowFormat)| Shape {
            format: if sink.outlet.is_some() { RowFormat::Jsonl } else { format.unwrap_or(usual) },
            has_ids: *row_ids || sink.outlet.as_ref().is_some_and(Outlet::wants_ids),
            columns: earlier_shape(sink).map(|shape| shape.columns).unwrap_or_default(),
        };
        let (shapes, watchers) = (sinks.iter().zip(usual_formats).map(shape).collect(), outlets.watchers());
        let routing = Routing { by_query: by_query.collect(), shapes, is_watched: !watchers.is_empty() };
        let formats = Arc::new(Formats::new(plan, routing, &job.reading.options(console)?.zone));
        for (sink, shape) in sinks.iter().zip(&formats.routing.shapes) {
            if let Some(earlier) = earlier_shape(sink).filter(|earlier| earlier != shape) {
                let cause = match shape.columns.get(earlier.columns.len()).filter(|_| earlier.format == shape.format) {
                    Some(column) => format!("its header has no column `{column}`"),
                    None => "it was written with another --format or --row-ids".into(),
                };
                bail!("{} cannot be resumed: {cause}; give the new rows a file of their own", sink.name);
            }
        }
        let rejects = rejects.as_deref().map(|path| Sink::open(path, opening, console)).transpose()?;
        for (index, (sink, shape)) in sinks.iter_mut().zip(&formats.routing.shapes).enumerate() {
            let is_begun = sink.extent.as_ref().is_some_and(|extent| extent.mark.length > 0);
            sink.extent.iter_mut().for_each(|extent| extent.mark.shape = Some(shape.clone()));
            match formats.header(index).filter(|_| !is_begun) {
                Some(header) if shape.format == RowFormat::Table => sink.table = Some(Table::new(&header)),
                Some(header) => sink.write(&header)?,
                None => {}
            }
        }
        let ids = sinks.iter().map(|_| Ids::default()).collect();
        Ok((
            Self { sinks, watchers, clock: None, plan: plan.clone(), formats, ids, is_live, console: console.clone() },
            rejects,
        ))
    }

    pub fn formats(&self) -> Arc<Formats> {
        self.formats.clone()
    }

    /// Writes rows, and flushes them so that an alert is not held back by a buffer. Gives those that were refused.
    pub fn write(&mut self, batch: &Batch) -> Result<Vec<Problem>> {
        let text = |column: usize| match batch.columns().get(column)?.cells() {
            Cells::Text(texts) => Some(texts),
            _ => None,
        };
        let (Some(lines), Cells::Int(queries)) = (text(0), batch.columns()[1].cells()) else {
            unreachable!("the rows come from Formats::format")
        };
        let (digests, json) = (text(2), text(3));
        self.write_and_flush(self.is_live, |Self { sinks, watchers, formats, ids, .. }| {
            for (row, (mut line, (&query, &end))) in lines.iter().zip(queries.iter().zip(batch.end_times())).enumerate()
            {
                let (query, sink) = (query as usize, formats.routing.by_query[query as usize]);
                if let Some(digest) = digests.map(|digests| digests.get(row)).filter(|digest| !digest.is_empty()) {
                    line = ids[sink].add_to(line, formats.routing.shapes[sink].format, (end, digest));
                }
                for watcher in watchers.iter_mut() {
                    watcher.push(
                        query,
                        end,
                        json.map(|json| json.get(row)).filter(|json| !json.is_empty()).unwrap_or(line),
                    );
                }
                match &mut sinks[sink].outlet {
                    Some(outlet) => outlet.push(query, end, line),
                    None => sinks[sink].write_row(line)?,
                }
            }
            Ok(())
        })?;
        let (plan, mut refused) = (self.plan.clone(), Vec::new());
        self.outlets().try_for_each(|outlet| outlet.hand_over(&plan, &mut refused)).map(|()| refused)
    }

    fn outlets(&mut self) -> impl Iterator<Item = &mut Outlet> {
        self.watchers.iter_mut().chain(self.sinks.iter_mut().filter_map(|sink| sink.outlet.as_mut()))
    }

    /// Says that every row that ends before `clock` has been written.
    pub fn advance(&mut self, clock: Micros) -> Result<()> {
        if self.clock >= Some(clock) {
            return Ok(());
        }
        self.clock = Some(clock);
        self.outlets().try_for_each(|outlet| outlet.call(|sink| sink.advance(clock)))
    }

    /// Says that the input has ended with an event at `latest`, and that all rows have been written.
    pub fn stop_clock(&mut self, until: Until, latest: Option<Micros>) -> Result<()> {
        let stop = match until {
            Until::LastEvent => latest,
            Until::After(wait) => latest.map(|latest| latest.saturating_add(wait)),
            Until::Time(time) => Some(time),
        };
        // Rows are written with whole milliseconds, and the last of those is over too.
        stop.into_iter().try_for_each(|stop| self.advance(stop.saturating_add(MILLISECOND)))?;
        self.outlets().try_for_each(|outlet| outlet.call(|sink| sink.finish()))
    }

    /// Writes what is still held back, and says how much each sink has, if checkpoints cover it.
    pub fn extents(&mut self) -> Result<Vec<Option<Extent>>> {
        self.write_and_flush(true, |_| Ok(()))?;
        Ok(self.sinks.iter().map(Sink::extent).collect())
    }

    /// Writes what is still held back. If the input `has_ended`, no row that an earlier run left can still come.
    pub fn finish(&mut self, has_ended: bool) -> Result<()> {
        self.write_and_flush(true, |_| Ok(()))?;
        self.sinks.iter().filter(|_| has_ended).try_for_each(Sink::end_file)
    }

    fn write_and_flush(&mut self, ends_page: bool, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let console = self.console.terminals.stdout.then(|| self.console.clone());
        let write_all = || {
            write(self)?;
            self.sinks.iter_mut().filter(|_| ends_page).try_for_each(Sink::end_page)?;
            self.sinks.iter_mut().try_for_each(Sink::flush)
        };
        match console {
            Some(console) => console.without_bar(write_all),
            None => write_all(),
        }
    }
}
