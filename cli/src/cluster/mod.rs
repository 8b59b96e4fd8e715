//! Several processes that run one job on timely's cluster layer, over sockets that are made and checked here.
//!
//! In order: `handshake` connects every pair and checks the secret; the processes compare their versions, plans and
//! options; they share out the survey of the files and compare the final plans; then timely gets the `link`s.

mod args;
mod handshake;
mod link;

use std::io;
use std::sync::Arc;
use std::thread;

use anyhow::{Error, Result, bail};
use crossbeam_channel::bounded;
use epl_connectors::Peers;
use serde::Serialize;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};
use timely::worker::Worker;
use timely_epl::Plan;

pub(crate) use self::args::ClusterArgs;
use self::handshake::Membership;
use self::link::{Channel, Link};

/// This process's connections to the others.
pub(crate) struct Cluster {
    index: usize,
    /// By the number of the process at the other end.
    links: Vec<Option<Arc<Link>>>,
}

impl Cluster {
    fn connect(membership: &Membership) -> Result<Self> {
        let sockets = membership.connect()?.into_iter().enumerate();
        let links = sockets.map(|(peer, socket)| socket.map(|socket| Link::new(peer, socket)).transpose());
        Ok(Self { index: membership.index, links: links.collect::<io::Result<_>>()? })
    }

    /// Fails unless every process has the same `value`. `difference` says what one that does not has.
    pub fn agree(&self, difference: &str, value: impl Serialize) -> Result<()> {
        let digest = blake3::hash(&serde_json::to_vec(&value)?).as_bytes().to_vec();
        match self.gather(digest.clone())?.iter().position(|theirs| *theirs != digest) {
            Some(process) => bail!("process {process} has {difference}"),
            None => Ok(()),
        }
    }

    pub fn agree_on_plan(&self, plan: &Plan) -> Result<()> {
        self.agree("a different plan: give all the same program and --only", plan)
    }

    /// Tells the other processes why this one is stopping.
    pub fn abort(&self, cause: &str) {
        self.links.iter().flatten().for_each(|link| link.abort(cause));
    }

    /// Runs `work` on each of this process's workers, and waits until all they sent has left. If a peer fails,
    /// `on_failure` must stop the workers.
    pub fn execute(
        &self,
        workers: usize,
        work: impl Fn(&mut Worker) + Send + Sync + 'static,
        on_failure: impl Fn(Error) + Send + Sync + 'static,
    ) -> Result<Vec<Result<(), String>>> {
        let (ending, ended) = bounded(1);
        let failing = ending.clone();
        let on_failure = Arc::new(move |failure| {
            on_failure(failure);
            _ = failing.try_send(());
        });
        let channel = |link: Arc<Link>| Channel { link, on_failure: on_failure.clone() };
        let channels = self.links.iter().map(|link| link.clone().map(channel)).collect();
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), hooks.spill.clone());
        let (builders, network) = initialize_networking_from_sockets(local, channels, self.index, workers, hooks)?;
        // Dropping the guard waits for the network threads, which after a failure never end.
        thread::spawn(move || {
            drop(network);
            _ = ending.try_send(());
        });
        let builders = builders.into_iter().map(AllocatorBuilder::Tcp).collect();
        let guards = timely::execute::execute_from(builders, Box::new(()), timely::WorkerConfig::default(), work);
        let ends = guards.map_err(Error::msg)?.join();
        ended.recv()?;
        Ok(ends)
    }
}

impl Peers for Cluster {
    fn index(&self) -> usize {
        self.index
    }

    fn count(&self) -> usize {
        self.links.len()
    }

    fn gather(&self, message: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
        let framed = [&(message.len() as u64).to_le_bytes(), &message[..]].concat();
        // Each link has a thread for each direction, so that no full buffer and no failed peer holds up another.
        thread::scope(|scope| {
            self.links.iter().flatten().for_each(|link| _ = scope.spawn(|| link.send(&framed)));
            let receive =
                |link: &Option<Arc<Link>>| link.as_ref().map_or(Ok(message.clone()), |link| link.receive_message());
            let readers: Vec<_> = self.links.iter().map(|link| scope.spawn(move || receive(link))).collect();
            readers
                .into_iter()
                .map(|reader| reader.join().expect("no reader panics").map_err(io::Error::other))
                .collect()
        })
    }
}
