//! Where rows are written.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use epl_connectors::{Grid, GridStyle, JsonLines, Table};
use timely_epl::data::{Batch, Cells};
use timely_epl::{Matches, Plan};

use crate::args::{Destinations, Job, RowFormat};
use crate::session::require_known;
use crate::{Console, UsageError};

/// How many rows of a table are aligned with each other, unless the input is live.
const PAGE_ROWS: usize = 1000;

/// An output, with the name that its errors are reported under.
pub(crate) struct Sink {
    name: String,
    writer: BufWriter<Box<dyn Write + Send>>,
    /// The rows that wait to be aligned, if it shows a table.
    table: Option<Table>,
}

impl Sink {
    fn new(name: String, writer: Box<dyn Write + Send>) -> Self {
        Self { name, writer: BufWriter::with_capacity(1 << 16, writer), table: None }
    }

    fn create(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::create(path).with_context(|| format!("cannot write {name}"))?;
        Ok(Self::new(name, Box::new(file)))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.write_all(bytes).with_context(|| format!("cannot write {}", self.name))
    }

    fn write_row(&mut self, line: &[u8]) -> Result<()> {
        match self.table.as_mut().map(|table| table.push(line)) {
            None => self.write(line),
            Some(PAGE_ROWS..) => self.end_page(),
            Some(_) => Ok(()),
        }
    }

    fn end_page(&mut self) -> Result<()> {
        self.table.as_mut().map(Table::take_page).map_or(Ok(()), |page| self.write(page.as_bytes()))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().with_context(|| format!("cannot write {}", self.name))
    }
}

pub(crate) struct Sinks {
    /// Standard output, and then the files.
    sinks: Vec<Sink>,
    formats: Arc<Formats>,
    is_live: bool,
    console: Console,
}

/// Turns rows into lines, on any worker.
pub(crate) struct Formats {
    json: JsonLines,
    /// For each sink, unless it takes JSON Lines.
    grids: Vec<Option<Grid>>,
    /// The sink of each query.
    by_query: Vec<usize>,
}

impl Formats {
    /// Rows as [`Sinks::write`] takes them: the line and the sink of each.
    pub fn format(&self, matches: Matches) -> Batch {
        let sink = self.by_query[matches.query];
        let lines = self.grids[sink].as_ref().map_or_else(|| self.json.format(&matches), |grid| grid.format(&matches));
        let sinks = vec![sink as i64; matches.batch.len()];
        matches.batch.with_columns(vec![Cells::Text(lines).into(), Cells::Int(sinks).into()])
    }
}

/// Whether two paths name one regular file, or will once it exists.
fn is_same_file(a: &Path, b: &Path) -> bool {
    let absolute = |path| std::path::absolute(path).ok();
    if a.exists() { a.is_file() && same_file::is_same_file(a, b).unwrap_or(false) } else { absolute(a) == absolute(b) }
}

impl Sinks {
    /// The sinks for rows, and the one for rejected rows. Nothing is created unless all of them make sense.
    pub fn create(
        job: &Job,
        destinations: &Destinations,
        plan: &Plan,
        (stdout, console): (Box<dyn Write + Send>, &Console),
        is_live: bool,
    ) -> Result<(Self, Option<Sink>)> {
        let Destinations { outputs, format, rejects } = destinations;
        let inputs =
            job.inputs.iter().map(|input| if input.is_stdin() { Path::new("/dev/stdin") } else { &input.path });
        let read: Vec<&Path> = job.programs.iter().map(AsRef::as_ref).chain(inputs).collect();
        for path in outputs.iter().map(|output| &output.1).chain(rejects) {
            if read.iter().any(|read| is_same_file(path, read)) {
                bail!(UsageError(format!("{} is read by this run, so it cannot be written too", path.display())));
            }
        }
        for (index, (query, path)) in outputs.iter().enumerate() {
            let printed = plan.queries.iter().filter(|query| query.is_printed).map(|query| &query.name);
            query.iter().try_for_each(|name| require_known("--output", "printed query", name, printed.clone()))?;
            if outputs[..index].iter().any(|other| other.0 == *query) {
                bail!(UsageError("--output: the same rows are sent to two places".into()));
            } else if rejects.as_ref().is_some_and(|rejects| is_same_file(path, rejects)) {
                bail!(UsageError("--rejects needs a file of its own".into()));
            }
        }

        let mut sinks = vec![Sink::new("standard output".into(), stdout)];
        let mut usual_formats = vec![if console.terminals.stdout { RowFormat::Table } else { RowFormat::Jsonl }];
        let mut sink_of_output: Vec<usize> = Vec::new();
        for (index, (_, path)) in outputs.iter().enumerate() {
            sink_of_output.push(match outputs[..index].iter().position(|other| is_same_file(path, &other.1)) {
                _ if path == Path::new("-") => 0,
                Some(earlier) => sink_of_output[earlier],
                None => {
                    sinks.push(Sink::create(path)?);
                    let is_csv = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
                    usual_formats.push(if is_csv { RowFormat::Csv } else { RowFormat::Jsonl });
                    sinks.len() - 1
                }
            });
        }
        let sink_for = |query: Option<&String>| {
            outputs.iter().position(|output| output.0.as_ref() == query).map(|at| sink_of_output[at])
        };
        let by_query: Vec<usize> =
            plan.queries.iter().map(|query| sink_for(Some(&query.name)).or(sink_for(None)).unwrap_or(0)).collect();
        let zone = job.reading.options(console)?.zone;
        let mut grids = Vec::new();
        for (index, (sink, usual)) in sinks.iter_mut().zip(usual_formats).enumerate() {
            let queries: Vec<usize> =
                (0..by_query.len()).filter(|&id| by_query[id] == index && plan.queries[id].is_printed).collect();
            grids.push(match Some(format.unwrap_or(usual)).filter(|_| !queries.is_empty()) {
                None | Some(RowFormat::Jsonl) => None,
                Some(RowFormat::Csv) => {
                    let grid = Grid::new(plan, &queries, GridStyle::Csv);
                    sink.write(&grid.header())?;
                    Some(grid)
                }
                Some(RowFormat::Table) => {
                    let grid = Grid::new(plan, &queries, GridStyle::Readable(zone.clone()));
                    sink.table = Some(Table::new(&grid.header()));
                    Some(grid)
                }
            });
        }
        let formats = Arc::new(Formats { json: JsonLines::new(plan), grids, by_query });
        Ok((
            Self { sinks, formats, is_live, console: console.clone() },
            rejects.as_deref().map(Sink::create).transpose()?,
        ))
    }

    pub fn formats(&self) -> Arc<Formats> {
        self.formats.clone()
    }

    /// Writes rows, and flushes them so that an alert is not held back by a buffer.
    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let (Cells::Text(lines), Cells::Int(places)) = (batch.columns()[0].cells(), batch.columns()[1].cells()) else {
            unreachable!("the rows come from Formats::format")
        };
        self.write_and_flush(self.is_live, |sinks| {
            lines.iter().zip(places).try_for_each(|(line, &sink)| sinks[sink as usize].write_row(line))
        })
    }

    /// Writes what is still held back.
    pub fn finish(&mut self) -> Result<()> {
        self.write_and_flush(true, |_| Ok(()))
    }

    fn write_and_flush(&mut self, ends_page: bool, write: impl FnOnce(&mut [Sink]) -> Result<()>) -> Result<()> {
        let sinks = &mut self.sinks;
        let write_all = || {
            write(sinks)?;
            sinks.iter_mut().filter(|_| ends_page).try_for_each(Sink::end_page)?;
            sinks.iter_mut().try_for_each(Sink::flush)
        };
        if self.console.terminals.stdout { self.console.without_bar(write_all) } else { write_all() }
    }
}
