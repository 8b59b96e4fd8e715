//! Where rows are written.

mod file;
mod formats;
mod ids;
mod sink;

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use epl_connectors::Table;
use timely_epl::Plan;
use timely_epl::data::{Batch, Cells};

pub(crate) use self::file::{Extent, OutputMark};
use self::formats::Shape;
pub(crate) use self::formats::{Formats, Routing};
use self::ids::{Ids, ROW_ID};
pub(crate) use self::sink::Sink;
use crate::args::{Destinations, Job, RowFormat};
use crate::session::require_known;
use crate::{Console, UsageError};

/// How the files of a run are opened.
#[derive(Clone, Copy)]
pub(crate) enum Opening<'a> {
    /// They are emptied.
    Plain,
    /// Checkpoints cover them. A run that resumes has `marks`.
    ///
    /// If its input `has_gap`, the rows that came after the checkpoint cannot all be made again. They are kept, and
    /// one that is made again is not written twice.
    Saved { marks: Option<&'a [OutputMark]>, has_gap: bool },
}

pub(crate) struct Sinks {
    /// Standard output, and then the files.
    sinks: Vec<Sink>,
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
    let Destinations { outputs, format, rejects, row_ids } = destinations;
    let inputs = job.inputs.iter().map(|input| if input.is_stdin() { Path::new("/dev/stdin") } else { &input.path });
    let read: Vec<&Path> = job.programs.iter().map(AsRef::as_ref).chain(inputs).collect();
    for path in outputs.iter().map(|output| &output.1).chain(rejects) {
        if read.iter().any(|read| is_same_file(path, read)) {
            bail!(UsageError(format!("{} is read by this run, so it cannot be written too", path.display())));
        }
    }
    let mut printed = plan.queries.iter().filter(|query| query.is_printed);
    for (index, (query, path)) in outputs.iter().enumerate() {
        let names = printed.clone().map(|query| &query.name);
        query.iter().try_for_each(|name| require_known("--output", "printed query", name, names.clone()))?;
        if outputs[..index].iter().any(|other| other.0 == *query) {
            bail!(UsageError("--output: the same rows are sent to two places".into()));
        } else if rejects.as_ref().is_some_and(|rejects| is_same_file(path, rejects)) {
            bail!(UsageError("--rejects needs a file of its own".into()));
        } else if matches!((opening, format), (Opening::Saved { .. }, Some(RowFormat::Table))) && path != Path::new("-")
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

impl Sinks {
    /// The sinks for rows, and the one for rejected rows. Nothing is created unless all of them make sense.
    pub fn create(
        (job, destinations, plan): (&Job, &Destinations, &Plan),
        (stdout, console): (Box<dyn Write + Send>, &Console),
        opening: Opening<'_>,
        is_live: bool,
    ) -> Result<(Self, Option<Sink>)> {
        check(job, destinations, plan, opening)?;
        let Destinations { outputs, format, rejects, row_ids } = destinations;
        let mut sinks = vec![Sink::new("standard output".into(), stdout)];
        let mut usual_formats = vec![if console.terminals.stdout { RowFormat::Table } else { RowFormat::Jsonl }];
        let mut sink_of_output: Vec<usize> = Vec::new();
        for (index, (_, path)) in outputs.iter().enumerate() {
            sink_of_output.push(match outputs[..index].iter().position(|other| is_same_file(path, &other.1)) {
                _ if path == Path::new("-") => 0,
                Some(earlier) => sink_of_output[earlier],
                None => {
                    sinks.push(Sink::open(path, opening)?);
                    let is_csv = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
                    usual_formats.push(if is_csv { RowFormat::Csv } else { RowFormat::Jsonl });
                    sinks.len() - 1
                }
            });
        }
        let sink_for = |query: Option<&String>| {
            outputs.iter().position(|output| output.0.as_ref() == query).map(|at| sink_of_output[at])
        };
        let by_query = plan.queries.iter().map(|query| sink_for(Some(&query.name)).or(sink_for(None)).unwrap_or(0));
        let earlier_shape =
            |sink: &Sink| sink.extent.as_ref().filter(|extent| extent.mark.length > 0)?.mark.shape.clone();
        let shape = |(sink, usual): (&Sink, RowFormat)| Shape {
            format: format.unwrap_or(usual),
            has_ids: *row_ids,
            columns: earlier_shape(sink).map(|shape| shape.columns).unwrap_or_default(),
        };
        let routing =
            Routing { by_query: by_query.collect(), shapes: sinks.iter().zip(usual_formats).map(shape).collect() };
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
        let rejects = rejects.as_deref().map(|path| Sink::open(path, opening)).transpose()?;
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
        Ok((Self { sinks, formats, ids, is_live, console: console.clone() }, rejects))
    }

    pub fn formats(&self) -> Arc<Formats> {
        self.formats.clone()
    }

    /// Writes rows, and flushes them so that an alert is not held back by a buffer.
    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let (Cells::Text(lines), Cells::Int(queries)) = (batch.columns()[0].cells(), batch.columns()[1].cells()) else {
            unreachable!("the rows come from Formats::format")
        };
        let Some(Cells::Text(digests)) = batch.columns().get(2).map(|column| column.cells()) else {
            return self.write_and_flush(self.is_live, |this| {
                let by_query = &this.formats.routing.by_query;
                lines
                    .iter()
                    .zip(queries)
                    .try_for_each(|(line, &query)| this.sinks[by_query[query as usize]].write_row(line))
            });
        };
        self.write_and_flush(self.is_live, |Self { sinks, formats, ids, .. }| {
            (0..batch.len()).try_for_each(|row| {
                let (sink, content) =
                    (formats.routing.by_query[queries[row] as usize], (batch.end_times()[row], digests.get(row)));
                sinks[sink].write_row(ids[sink].add_to(lines.get(row), formats.routing.shapes[sink].format, content))
            })
        })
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
