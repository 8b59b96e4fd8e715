//! `epl bench`: times the dataflow over input that has been parsed beforehand.

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use epl_connectors::{Decoded, Error, Round};
use timely_epl::time::Micros;

use crate::args::Job;
use crate::problems::Problems;
use crate::runner::{Chunks, Run};
use crate::session::Session;
use crate::{Console, Status, UsageError, summary};

const PASSES: usize = 5;

/// Input that has been parsed, each chunk with its least time.
struct Parsed(Vec<(Micros, Decoded)>);

impl Chunks for Parsed {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn least_time(&self, chunk: usize) -> Micros {
        self.0[chunk].0
    }

    fn load(&self, chunk: usize) -> Result<Decoded, Error> {
        Ok(self.0[chunk].1.clone())
    }
}

pub(crate) fn run(job: &Job, mut stdout: Box<dyn Write + Send>, console: &Console) -> Result<Status> {
    if job.follow || job.inputs.iter().any(|input| input.address().is_some()) {
        bail!(UsageError("`epl bench` first reads all its input, so it takes no address and no --follow".into()));
    }
    let Session { plan, inputs, workers, until, .. } = Session::open(job, console)?;
    let names: Vec<String> = inputs.describe().into_iter().map(|source| source.name).collect();
    let (files, live) = inputs.into_sources(&plan)?;
    let load = |chunk| Ok((files.least_time(chunk), files.load(chunk)?));
    let mut parsed = (0..files.chunk_count()).map(load).collect::<Result<Vec<_>, Error>>()?;
    for source in live {
        let mut watermark = Micros::MIN;
        for round in &source.start(workers, || ()).receiver {
            match round {
                Round::Rows(decoded, next, _) => parsed.push((std::mem::replace(&mut watermark, next), decoded)),
                Round::End(end) => end?,
            }
        }
    }
    parsed.sort_by_key(|chunk| chunk.0);
    let (parsed, files) = (Arc::new(Parsed(parsed)), Arc::new(files));

    let (mut best, mut last) = (f64::INFINITY, None);
    for pass in 0..PASSES {
        let console =
            if pass == 0 { console.clone() } else { Console::new(Box::new(std::io::sink()), Default::default()) };
        let problems = Problems::new(&plan, names.clone(), files.clone(), None, console);
        let run = Run::new(plan.clone(), (workers, until), parsed.clone(), problems);
        let began = Instant::now();
        last = Some(run.execute()?);
        best = best.min(began.elapsed().as_secs_f64());
    }
    let outcome = last.expect("there was a pass");
    let (events, rows) =
        (outcome.intake.rows(), summary::printed_rows(&plan, &outcome.tallies).map(|query| query.1).sum::<u64>());
    writeln!(stdout, r#"{{"events": {events}, "rows": {rows}, "events_per_second": {:.0}}}"#, events as f64 / best)?;
    stdout.flush()?;
    Ok(outcome.problems.status())
}
