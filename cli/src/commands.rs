//! What each subcommand does.

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use epl_connectors::{Decoded, Error, Round};
use timely_epl::time::Micros;

use crate::args::{Command, PlanFormat};
use crate::problems::Problems;
use crate::runner::{Chunks, Run};
use crate::session::Session;
use crate::start::run_program;
use crate::why::WhyArgs;
use crate::{Console, Status, UsageError, summary};

pub(crate) fn run(mut command: Command, mut stdout: Box<dyn Write + Send>, console: &Console) -> Result<Status> {
    if let Command::Run { job, destinations, why: WhyArgs { why: None, .. }, .. } = &mut command {
        crate::model_sockets::apply(job, destinations, console)?;
    }
    match &command {
        Command::Run { job, .. } | Command::Bench(job) if job.inputs.is_empty() => {
            bail!(UsageError("there is no input: give --input FILE, or --input - for standard input".into()))
        }
        Command::Run { job, why: why @ WhyArgs { why: Some(query), .. }, .. } => {
            crate::why::run(job, query, why, &mut stdout, console)
        }
        Command::Run { job, destinations, checkpoints, cluster, .. } => {
            run_program((job, destinations), (cluster, checkpoints), stdout, console)
        }
        Command::Bench(job) => bench(Session::open(job, console)?, stdout, console),
        Command::Schema { source, reading } => {
            let options = reading.options(console)?;
            stdout.write_all(console.with_bar(|| epl_connectors::infer_schema(source, &options))?.as_bytes())?;
            Ok(stdout.flush().map(|()| Status::Success)?)
        }
        Command::Serve(args) => crate::serve::run(args, stdout, console),
        Command::Studio(args) => crate::studio::run(args, stdout, console),
        Command::Analyze(args) => crate::analyze::run(args, stdout, console),
        Command::Test(args) => crate::testing::run(args, &mut stdout),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut crate::help::command(), "epl", &mut script);
            Ok(stdout.write_all(&script).map(|()| Status::Success)?)
        }
        Command::Check(job) => {
            let queries = Session::open(job, console)?.plan.named_queries().len();
            console.say(format_args!("ok: {}", summary::count(queries as u64, "query", "queries")));
            Ok(Status::Success)
        }
        Command::Explain { job, format } => {
            let plan = Session::open(job, console)?.plan;
            let text = match format {
                PlanFormat::Text => plan.to_string(),
                PlanFormat::Json => serde_json::to_string_pretty(&plan)? + "\n",
                PlanFormat::Svg => plan.svg().to_string(),
                PlanFormat::Dot => plan.dot().to_string(),
                PlanFormat::Picture => plan.picture().to_string(),
            };
            stdout.write_all(text.as_bytes())?;
            Ok(stdout.flush().map(|()| Status::Success)?)
        }
    }
}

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

fn bench(session: Session, mut stdout: Box<dyn Write + Send>, console: &Console) -> Result<Status> {
    const PASSES: usize = 5;
    let Session { plan, inputs, workers, until, .. } = session;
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
