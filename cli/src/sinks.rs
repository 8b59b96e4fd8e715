//! Where rows are written.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use epl_connectors::JsonLines;
use timely_epl::data::{Batch, Cells};
use timely_epl::{Matches, Plan};

use crate::UsageError;
use crate::args::{Destinations, Job};
use crate::session::require_known;

/// An output, with the name that its errors are reported under.
pub(crate) struct Sink {
    name: String,
    writer: BufWriter<Box<dyn Write + Send>>,
}

impl Sink {
    fn new(name: String, writer: Box<dyn Write + Send>) -> Self {
        Self { name, writer: BufWriter::with_capacity(1 << 16, writer) }
    }

    fn create(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::create(path).with_context(|| format!("cannot write {name}"))?;
        Ok(Self::new(name, Box::new(file)))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.writer.write_all(bytes).with_context(|| format!("cannot write {}", self.name))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().with_context(|| format!("cannot write {}", self.name))
    }
}

pub(crate) struct Sinks {
    /// Standard output, and then the files.
    sinks: Vec<Sink>,
    /// The sink of each query.
    by_query: Vec<usize>,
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
        stdout: Box<dyn Write + Send>,
    ) -> Result<(Self, Option<Sink>)> {
        let Destinations { outputs, rejects } = destinations;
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
        let mut sink_of_output: Vec<usize> = Vec::new();
        for (index, (_, path)) in outputs.iter().enumerate() {
            sink_of_output.push(match outputs[..index].iter().position(|other| is_same_file(path, &other.1)) {
                _ if path == Path::new("-") => 0,
                Some(earlier) => sink_of_output[earlier],
                None => {
                    sinks.push(Sink::create(path)?);
                    sinks.len() - 1
                }
            });
        }
        let sink_for = |query: Option<&String>| {
            outputs.iter().position(|output| output.0.as_ref() == query).map(|at| sink_of_output[at])
        };
        let by_query =
            plan.queries.iter().map(|query| sink_for(Some(&query.name)).or(sink_for(None)).unwrap_or(0)).collect();
        Ok((Self { sinks, by_query }, rejects.as_deref().map(Sink::create).transpose()?))
    }

    /// Rows as [`Sinks::write`] takes them: the line and the query of each.
    pub fn format(format: &JsonLines, matches: Matches) -> Batch {
        let (lines, queries) = (format.format(&matches), vec![matches.query as i64; matches.batch.len()]);
        matches.batch.with_columns(vec![Cells::Text(lines).into(), Cells::Int(queries).into()])
    }

    /// Writes rows, and flushes them so that an alert is not held back by a buffer.
    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let (Cells::Text(lines), Cells::Int(queries)) = (batch.columns()[0].cells(), batch.columns()[1].cells()) else {
            unreachable!("the rows come from Sinks::format")
        };
        lines
            .iter()
            .zip(queries)
            .try_for_each(|(line, &query)| self.sinks[self.by_query[query as usize]].write(line))?;
        self.sinks.iter_mut().try_for_each(Sink::flush)
    }
}
