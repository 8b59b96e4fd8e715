//! The committed messages of a topic. Each partition is a lane, whose position is its next offset.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use epl_connectors::{Address, Inbox, Lane, POLL, Source, add_message, for_good, lock};
use rdkafka::consumer::BaseConsumer;
use rdkafka::{Message, Offset};

use crate::client::{Cluster, Offsets, plainly, positions};

const BATCH_BYTES: usize = 256 << 10;
/// How often the topic is asked whether it has new partitions.
const DISCOVERY: Duration = Duration::from_secs(2);

/// A [`Source`] that reads every partition of a topic, from the offsets in the checkpoint.
pub struct TopicReader {
    cluster: Cluster,
    /// Where the first run begins.
    from: Offset,
}

/// Each with the offset up to which it has been sent.
type Partitions = Mutex<BTreeMap<i32, (Lane, i64)>>;

impl TopicReader {
    /// It connects when it is run. The option `from=latest` has a first run pass over what the topic has.
    pub fn new(address: &Address) -> io::Result<Self> {
        let from = match address.option("from").as_deref() {
            None | Some("earliest") => Offset::Beginning,
            Some("latest") => Offset::End,
            Some(_) => return Err(for_good("`from` is earliest or latest")),
        };
        Ok(Self { cluster: Cluster::new(address, &["from"])?, from })
    }

    /// Opens a lane for each partition that has none, and has `consumer` read it.
    fn discover(&self, [consumer, scout]: [&BaseConsumer; 2], inbox: &Inbox, known: &Partitions) -> io::Result<()> {
        let mut new = self.cluster.partitions(scout)?;
        new.retain(|partition| !lock(known).contains_key(partition));
        if new.is_empty() {
            return Ok(());
        }
        let name = |partition: i32| format!("{} {partition}", self.cluster.topic);
        let own = |lane: &Lane| lane.name().split(' ').next() == Some(&self.cluster.topic);
        let is_first = !inbox.open_lanes().iter().any(|lane| own(lane) && lane.position().is_some());
        let mut starts = self.cluster.offsets(scout, &new, if is_first { self.from } else { Offset::Beginning })?;
        for (&partition, start) in &mut starts {
            let lane = inbox.lane(&name(partition))?;
            *start = lane.position().map_or(Ok(*start), |position| serde_json::from_slice(&position))?;
            lane.send_at(Vec::new(), serde_json::to_vec(start)?)?;
            lock(known).insert(partition, (lane, *start));
        }
        // Those of a topic that this input read before would hold the clock for ever.
        inbox.open_lanes().iter().filter(|lane| !own(lane)).try_for_each(Lane::release)?;
        self.cluster.assign(consumer, &starts)?;
        inbox.say(format_args!("partitions being read: {}", lock(known).len()));
        Ok(())
    }

    /// A partition is quiet only when its leader says that all of it has been sent, open transactions included.
    fn look(&self, scout: &BaseConsumer, known: &Partitions) -> io::Result<()> {
        let partitions: Vec<i32> = lock(known).keys().copied().collect();
        let ends = self.cluster.offsets(scout, &partitions, Offset::End)?;
        lock(known).iter().try_for_each(|(partition, (lane, sent))| {
            if ends.get(partition).is_some_and(|end| end <= sent) {
                return lane.quiet();
            }
            lane.pause(format!("partition {partition} has messages that are unread or not committed"));
            Ok(())
        })
    }

    /// Pauses the partitions that are far ahead of the others in time, until those catch up.
    fn keep_level(&self, consumer: &BaseConsumer, known: &Partitions, paused: &mut BTreeSet<i32>) -> io::Result<()> {
        let ahead: BTreeSet<i32> =
            lock(known).iter().filter(|(_, known)| known.0.is_ahead()).map(|one| *one.0).collect();
        for partition in ahead.symmetric_difference(paused) {
            self.cluster.set_paused(consumer, *partition, ahead.contains(partition))?;
        }
        *paused = ahead;
        Ok(())
    }

    fn watch(
        &self,
        consumer: &BaseConsumer,
        inbox: &Inbox,
        known: &Partitions,
        goes_on: impl Fn() -> bool,
    ) -> io::Result<()> {
        let scout = self.cluster.consumer("read_uncommitted")?;
        let (mut discovered, mut is_told) = (None::<Instant>, false);
        while goes_on() {
            let is_due = discovered.is_none_or(|at| at.elapsed() >= DISCOVERY);
            let found = if is_due { self.discover([consumer, &scout], inbox, known) } else { Ok(()) };
            match found.and_then(|()| self.look(&scout, known)) {
                Ok(()) => (discovered, is_told) = (if is_due { Some(Instant::now()) } else { discovered }, false),
                Err(error) if error.kind() == ErrorKind::InvalidInput || inbox.is_closed() => return Err(error),
                Err(error) => {
                    inbox.explain(error.to_string());
                    inbox.open_lanes().iter().for_each(|lane| lane.pause(error.to_string()));
                    if !std::mem::replace(&mut is_told, true) {
                        inbox.say(format_args!("warning: {error}; trying again"));
                    }
                }
            }
            while scout.poll(Duration::ZERO).is_some() {}
            thread::sleep(POLL);
        }
        Ok(())
    }
}

/// Sends what has come, if anything does within [`POLL`].
fn read_some(consumer: &BaseConsumer, known: &Partitions) -> io::Result<()> {
    let (mut batches, mut bytes) = (BTreeMap::<i32, Vec<u8>>::new(), 0);
    while let Some(next) =
        (bytes < BATCH_BYTES).then(|| consumer.poll(if bytes == 0 { POLL } else { Duration::ZERO })).flatten()
    {
        match next.map_err(plainly) {
            Ok(message) => {
                let payload = message.payload().unwrap_or_default();
                add_message(batches.entry(message.partition()).or_default(), payload);
                bytes += payload.len() + 1;
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error),
            // librdkafka connects again by itself.
            Err(_) => break,
        }
    }
    let reached: Offsets = positions(consumer)?;
    for (partition, next) in reached {
        let Some((lane, _)) = lock(known).get(&partition).filter(|known| known.1 != next).cloned() else { continue };
        lane.send_at(batches.remove(&partition).unwrap_or_default(), serde_json::to_vec(&next)?)?;
        lock(known).insert(partition, (lane, next));
    }
    if batches.is_empty() { Ok(()) } else { Err(io::Error::other("librdkafka has given messages with no offset")) }
}

impl Source for TopicReader {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let (consumer, known) = (self.cluster.consumer("read_committed")?, Partitions::default());
        let (failure, inbox) = (std::sync::OnceLock::new(), &inbox);
        let goes_on = || failure.get().is_none() && !inbox.is_closed();
        thread::scope(|scope| {
            scope.spawn(|| self.watch(&consumer, inbox, &known, goes_on).map_err(|error| _ = failure.set(error)));
            let mut paused = BTreeSet::new();
            while goes_on() {
                let read = read_some(&consumer, &known).and_then(|()| self.keep_level(&consumer, &known, &mut paused));
                read.unwrap_or_else(|error| _ = failure.set(error));
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
