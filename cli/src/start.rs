//! `epl run`: from a command line, and perhaps a checkpoint, to a run that has ended. `epl serve` sets up each of its
//! runs in the same way.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use epl_connectors::{Files, Live, Peers};
use timely_epl::{Plan, Until};

use crate::args::{Destinations, Job};
use crate::checkpoint::{CheckpointArgs, Checkpoints, Fitting, Ledger, Signals, check_resets, say_resumed};
use crate::cluster::{Cluster, ClusterArgs};
use crate::problems::Problems;
use crate::punctuality::Timekeeper;
use crate::runner::{Intake, Keeper, Outset, Run};
use crate::session::Session;
use crate::sinks::{Formats, Opening, Routing, Sinks};
use crate::status::with_status;
use crate::{Console, Status, summary};

pub(crate) fn run_program(
    (job, destinations): (&Job, &Destinations),
    (cluster_args, checkpoint_args): (&ClusterArgs, &CheckpointArgs),
    stdout: Box<dyn Write + Send>,
    console: &Console,
) -> Result<Status> {
    let mut checkpoints = checkpoint_args.open(cluster_args.is_first(), console)?;
    let folder = checkpoint_args.folder.as_deref().filter(|_| cluster_args.is_first());
    connect((job, destinations), folder.zip(checkpoints.as_ref().map(|all| &*all.signals)), console);
    // With no checkpoint to stop at, a signal is the only end that such an input has.
    let is_endless = job.follow || job.inputs.iter().any(|input| input.address().is_some());
    let ending = (is_endless && checkpoints.is_none()).then(|| Signals::watch(console.clone())).transpose()?;
    ending.iter().for_each(|signals| destinations.outlets.stop_at(signals.flag()));
    let terms = (checkpoints.is_some(), &checkpoint_args.reset, destinations.row_ids, has_outlets(destinations));
    let session = Session::open_on(job, cluster_args, console, |cluster| {
        if let Some(cluster) = cluster {
            cluster.agree("a different --checkpoint, --reset or --row-ids, or another kind of --output", terms)?;
            checkpoints.iter_mut().try_for_each(|checkpoints| checkpoints.share(cluster))?;
        }
        Ok(checkpoints.as_ref().map(Checkpoints::bookmarks))
    })?;
    check_resets(&checkpoint_args.reset, &session.plan)?;
    let (sources, opened) = (session.inputs.describe(), console.with_bar(|| Opened::new(session))?);
    let (run, _) =
        set_up(opened, (job, destinations), (cluster_args, &checkpoint_args.reset), checkpoints, stdout, console)?;
    run.resume.iter().for_each(|resume| say_resumed(resume, run.intake.rows(), console));
    let (plan, until, timekeeper) = (run.plan.clone(), run.until, run.timekeeper.clone());
    if let Some((signals, taps)) = ending.as_ref().zip(Some(job.taps.clone())) {
        signals.begin_run(move || taps.finish());
    }
    let outcome = with_status(&job.taps, console, || console.with_bar(|| run.execute()))?;
    summary::write(&plan, until, &sources, &outcome, console)?;
    summary::say_list(console, timekeeper.map(|timekeeper| timekeeper.summary()).unwrap_or_default(), "deadlines");
    Ok(outcome.problems.status())
}

/// Lets sources and sinks use the network, and keep what they must in the folder of checkpoints.
pub(crate) fn connect((job, destinations): (&Job, &Destinations), saved: Option<(&Path, &Signals)>, console: &Console) {
    let console = console.clone();
    job.taps.connect(saved.map(|saved| saved.0), move |message| console.say(message));
    saved.into_iter().for_each(|(folder, signals)| destinations.outlets.resume_in(folder, signals.flag()));
}

fn has_outlets(destinations: &Destinations) -> bool {
    destinations.outputs.iter().any(|output| destinations.outlets.has(&output.1))
}

/// A plan, and sources that are ready to give its events. Until it is set up, another run may be reading them.
pub(crate) struct Opened {
    pub plan: Arc<Plan>,
    pub files: Files,
    pub live: Vec<Live>,
    names: Vec<String>,
    workers: usize,
    until: Until,
    cluster: Option<Cluster>,
}

impl Opened {
    pub fn new(Session { plan, inputs, workers, until, cluster, .. }: Session) -> Result<Self> {
        let names = inputs.describe().into_iter().map(|source| source.name).collect();
        let (files, live) = inputs.into_sources(&plan)?;
        Ok(Self { plan, files, live, names, workers, until, cluster })
    }
}

/// A run that goes on from the last of `checkpoints`, with its outputs open.
pub(crate) fn set_up(
    Opened { plan, mut files, mut live, names, workers, until, cluster }: Opened,
    (job, destinations): (&Job, &Destinations),
    (cluster_args, reset): (&ClusterArgs, &[String]),
    mut checkpoints: Option<Checkpoints>,
    stdout: Box<dyn Write + Send>,
    console: &Console,
) -> Result<(Run, Fitting)> {
    // A file that any number of processes can go on with has one writer, and so have ids that tell equal rows apart.
    let has_one_writer = checkpoints.is_some() || destinations.row_ids || has_outlets(destinations);
    let last = checkpoints.as_mut().and_then(|checkpoints| checkpoints.last.take());
    let resumed = last.map(|last| last.resume((&plan, until, reset), (&mut files, &mut live)));
    let (resumed, fitting) = resumed.transpose()?.unzip();
    let ((resume, ledger), fitting) = (resumed.unzip(), fitting.unwrap_or_default());
    // A server can be sent the rows again.
    if let Some(table) = fitting.empty_tables.first().filter(|_| job.deployed.is_none()) {
        bail!(
            "a new query looks up in `{table}`, whose earlier rows cannot be read from a pipe again; add --input {table}=FILE"
        );
    }

    let marks = ledger.as_ref().map(|ledger| &ledger.outputs[..]);
    let opening = if checkpoints.is_some() { Opening::Saved { marks } } else { Opening::Plain };
    let destinations = if has_one_writer { destinations.clone() } else { cluster_args.own_files(destinations) };
    let create = || Sinks::create((job, &destinations, &plan), (stdout, console), opening, !live.is_empty());
    let (sinks, rejects) = (cluster_args.is_first() || !has_one_writer).then(create).transpose()?.unzip();
    let formats = match (sinks.as_ref().map(Sinks::formats), cluster.as_ref().filter(|_| has_one_writer)) {
        (Some(formats), None) => formats,
        (own, cluster) => {
            let routing =
                share_routing(own.map(|formats| formats.routing.clone()), cluster.expect("another process writes"))?;
            Arc::new(Formats::new(&plan, routing, &job.reading.options(console)?.zone))
        }
    };

    let files = Arc::new(files);
    let mut problems = Problems::new(&plan, names, files.clone(), rejects.flatten(), console.clone());
    let mut intake = Intake::new(&plan);
    let timekeeper =
        Timekeeper::new(&plan, ledger.as_ref().map(|ledger| ledger.punctuality.clone()).unwrap_or_default(), console);
    warn_of_shared_sinks(&plan, &formats, !live.is_empty(), console);
    if let Some(Ledger { intake: saved_intake, problems: saved_problems, .. }) = ledger {
        intake.restore(saved_intake, &plan);
        problems.restore(saved_problems);
    }
    let (keeper, signals) = checkpoints.map_or((None, None), |Checkpoints { folder, every, signals, .. }| {
        let (live, is_resumed) = (live.iter().map(Live::bookmark).collect(), resume.is_some());
        let outset = Outset {
            files: files.clone(),
            live,
            intake: intake.clone(),
            is_resumed,
            timekeeper: timekeeper.clone(),
            taps: job.taps.clone(),
        };
        (folder.map(|folder| Keeper::new(plan.clone(), (folder, every), outset, until.latest())), Some(signals))
    });
    let run = Run {
        live,
        sinks,
        formats: Some(formats),
        has_one_writer,
        cluster,
        intake,
        resume,
        keeper,
        signals,
        timekeeper,
        ..Run::new(plan.clone(), (workers, until), files, problems)
    };
    Ok((run, fitting))
}

/// Rows that share an output are merged in order of time, so each waits for the slowest query.
fn warn_of_shared_sinks(plan: &Plan, formats: &Formats, is_live: bool, console: &Console) {
    let is_urgent = formats.urgent_sinks(plan);
    let mut queries =
        plan.queries.iter().zip(&formats.routing.by_query).filter(|_| is_live && plan.urgent_stages() > 0);
    if let Some((query, _)) =
        queries.find(|(query, sink)| query.is_printed && query.deadline.is_some() && !is_urgent[**sink])
    {
        console.say(format_args!(
            "note: `{0}` has a DEADLINE, but waits for the queries that share its output; give it --output {0}=FILE",
            query.name
        ));
    }
}

/// That of process 0, which the others format their rows by.
fn share_routing(own: Option<Routing>, cluster: &Cluster) -> Result<Routing> {
    Ok(serde_json::from_slice(&cluster.gather(serde_json::to_vec(&own)?)?[0])?)
}
