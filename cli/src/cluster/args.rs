//! The options that make a run one process of several.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use epl_connectors::ReadOptions;
use timely_epl::{Plan, Until, time};

use super::Cluster;
use super::handshake::Membership;
use crate::UsageError;
use crate::args::{Destinations, Job};

/// The port of process 0 when there is no host file, as in timely.
const FIRST_PORT: u16 = 2101;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args, Default)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterArgs {
    /// The number of processes. Start each with the same options, files and EPL_SECRET
    #[arg(short = 'n', long, value_name = "N", requires = "process", value_parser = clap::value_parser!(u16).range(1..=256))]
    processes: Option<u16>,

    /// The number of this process, from 0
    #[arg(short, long, value_name = "N", requires = "processes")]
    process: Option<u16>,

    /// A file with a HOST:PORT line for each process [default: 127.0.0.1:2101, 127.0.0.1:2102, ...]
    #[arg(long, value_name = "FILE", requires = "processes")]
    hostfile: Option<PathBuf>,

    /// How long to wait for a process to start, or to be heard from [default: 30sec]
    #[arg(long, value_name = "DURATION", requires = "processes", value_parser = patience)]
    peer_timeout: Option<Duration>,
}

fn patience(text: &str) -> Result<Duration, String> {
    let micros = Some(time::parse_duration(text)?).filter(|micros| (time::SECOND..=time::DAY).contains(micros));
    micros.map(|micros| Duration::from_micros(micros as u64)).ok_or_else(|| "it must be from 1sec to 1day".into())
}

impl ClusterArgs {
    /// Whether this is process 0, or the only one.
    pub fn is_first(&self) -> bool {
        self.process.unwrap_or(0) == 0
    }

    /// Connects to the other processes, if there are any, and checks that they have been given the same job.
    pub fn join(&self, job: &Job, draft: &Plan, until: Until, reading: &ReadOptions) -> Result<Option<Cluster>> {
        let (index, count) = (usize::from(self.process.unwrap_or(0)), self.processes.unwrap_or(1));
        if index >= count.into() {
            bail!(UsageError(format!("--process {index}: processes are numbered from 0 to {}", count - 1)));
        } else if count == 1 {
            return Ok(None);
        }
        let is_live = |path: &Path| path.metadata().is_ok_and(|metadata| !metadata.is_file());
        if let Some(input) = job
            .inputs
            .iter()
            .find(|input| job.follow || input.is_stdin() || input.address().is_some() || is_live(&input.path))
        {
            bail!(UsageError(format!("{}: the processes of a cluster can share only regular files", input.name())));
        }
        let Some(secret) = std::env::var_os("EPL_SECRET").filter(|secret| !secret.is_empty()) else {
            bail!(UsageError("set EPL_SECRET to the same long random text for every process".into()));
        };
        let (addresses, patience) = (self.addresses(count)?, self.peer_timeout.unwrap_or(PATIENCE));
        let cluster = Cluster::connect(&Membership::new(index, addresses, secret.as_encoded_bytes(), patience))?;
        let streams: Vec<_> = job.inputs.iter().map(|input| &input.stream).collect();
        cluster.agree("a different version or build of epl", (env!("CARGO_PKG_VERSION"), timely_epl::CODEC))?;
        cluster.agree("a different number of --workers", reading.threads)?;
        cluster.agree_on_plan(draft)?;
        cluster.agree("different options for its input", (until, streams, format!("{reading:?}")))?;
        Ok(Some(cluster))
    }

    fn addresses(&self, count: u16) -> Result<Vec<SocketAddr>> {
        let Some(path) = &self.hostfile else {
            return Ok((0..count).map(|process| (Ipv4Addr::LOCALHOST, FIRST_PORT + process).into()).collect());
        };
        let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        let resolve = |line: &str| {
            let found = line.to_socket_addrs().map_err(Into::into).and_then(|mut all| all.next().context("no address"));
            found.with_context(|| format!("{}: `{line}` is not a HOST:PORT that can be reached", path.display()))
        };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty()).take(count.into());
        let addresses = lines.map(resolve).collect::<Result<Vec<_>>>()?;
        if addresses.len() < count.into() {
            bail!(UsageError(format!("{} needs a line for each of the {count} processes", path.display())));
        }
        Ok(addresses)
    }

    /// `destinations` with the process's number in the name of each file, so that no two processes write one.
    pub fn own_files(&self, destinations: &Destinations) -> Destinations {
        let own = |path: &PathBuf| match self.process.filter(|_| self.processes > Some(1)) {
            Some(process)
                if path != Path::new("-") && !path.starts_with("/dev") && (path.is_file() || !path.exists()) =>
            {
                path.with_extension("")
                    .with_added_extension(process.to_string())
                    .with_added_extension(path.extension().unwrap_or_default())
            }
            _ => path.clone(),
        };
        Destinations {
            outputs: destinations.outputs.iter().map(|(query, path)| (query.clone(), own(path))).collect(),
            rejects: destinations.rejects.as_ref().map(own),
            ..destinations.clone()
        }
    }
}
