//! Hands each subcommand to its module, and does the short ones.

use std::io::Write;

use anyhow::{Result, bail};

use crate::args::{Command, PlanFormat};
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
        Command::Bench(job) => crate::bench::run(job, stdout, console),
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
