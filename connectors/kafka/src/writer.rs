//! Rows as messages of a topic, each exactly once for a reader of committed messages.
//!
//! Each batch of rows is a transaction, committed at once and not at the next checkpoint, and each message has its row's
//! place in a header. After a crash or a failure, a new producer fences the old one off, and reads the end of the topic
//! to learn the last row that was committed. A note in the folder of checkpoints keeps that reading short.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use epl_connectors::{Address, Delivery, POLL, Refusal, Row, RowPlace, Sink, for_good, write_whole};
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset};
use serde::{Deserialize, Serialize};

use crate::client::{Cluster, Offsets, plainly, positions};

const HEADER: &str = "epl-row";
const TRANSACTION_TIME: Duration = Duration::from_secs(15);
const NOTE_PERIOD: Duration = Duration::from_secs(10);

/// A [`Sink`] that writes to a topic in transactions.
pub struct TopicWriter {
    cluster: Cluster,
    delivery: Delivery,
    /// The column whose value is each message's key.
    key: Option<String>,
    /// The producer, and a client that sees the very end of each partition.
    clients: Option<(BaseProducer, BaseConsumer)>,
    note: Option<Note>,
    noted_at: Instant,
    /// The last row that has been committed.
    last: Option<RowPlace>,
}

/// No row after `last` is before these offsets. It is stored, so a change needs a new `version`.
#[derive(Clone, Serialize, Deserialize)]
struct Note {
    version: u32,
    last: Option<RowPlace>,
    ends: Offsets,
}

impl TopicWriter {
    /// It connects when it has its first row. The option `key=COLUMN` gives each message a key.
    pub fn new(address: &Address, delivery: Delivery) -> io::Result<Self> {
        let (cluster, key) = (Cluster::new(address, &["key"])?, address.option("key"));
        let mut writer =
            Self { cluster, delivery, key, clients: None, note: None, noted_at: Instant::now(), last: None };
        if let Some(path) = writer.note_path().filter(|path| path.exists()) {
            let note = serde_json::from_slice(&std::fs::read(&path)?).ok().filter(|note: &Note| note.version == 1);
            writer.note = Some(note.ok_or_else(|| for_good(format!("this release cannot read {}", path.display())))?);
        }
        Ok(writer)
    }

    fn note_path(&self) -> Option<PathBuf> {
        Some(self.delivery.folder.as_ref()?.join(format!("kafka-{}", self.delivery.sender)))
    }

    fn ends(&self, scout: &BaseConsumer) -> io::Result<Offsets> {
        self.cluster.offsets(scout, &self.cluster.partitions(scout)?, Offset::End)
    }

    fn take_note(&mut self, ends: Offsets) -> io::Result<()> {
        let note = Note { version: 1, last: self.last, ends };
        if let Some(path) = self.note_path() {
            write_whole(&path, &path.with_added_extension("draft"), &serde_json::to_vec(&note)?)?;
        }
        (self.note, self.noted_at) = (Some(note), Instant::now());
        Ok(())
    }

    fn connect(&mut self) -> io::Result<(BaseProducer, BaseConsumer)> {
        let scout = self.cluster.consumer("read_uncommitted")?;
        self.cluster.partitions(&scout)?;
        let id = format!("epl-{}", self.delivery.sender);
        let producer: BaseProducer = self.cluster.client(&[("transactional.id", &id)])?;
        producer.init_transactions(TRANSACTION_TIME).map_err(plainly)?;
        let ends = self.ends(&scout)?;
        if let Some(note) = &self.note {
            self.last = self.last.max(note.last).max(self.last_committed(&scout, &note.ends, &ends)?);
        }
        self.take_note(ends).map(|()| (producer, scout))
    }

    /// The last of its own rows between two sets of offsets.
    fn last_committed(&self, scout: &BaseConsumer, noted: &Offsets, ends: &Offsets) -> io::Result<Option<RowPlace>> {
        let mut unread = self.cluster.offsets(scout, &Vec::from_iter(ends.keys().copied()), Offset::Beginning)?;
        unread
            .iter_mut()
            .for_each(|(partition, first)| *first = noted.get(partition).map_or(*first, |at| *at.max(first)));
        unread.retain(|partition, first| *first < ends[partition]);
        let (consumer, mut last, mut heard) = (self.cluster.consumer("read_committed")?, None, Instant::now());
        self.cluster.assign(&consumer, &unread)?;
        while !unread.is_empty() {
            if let Some(message) = consumer.poll(POLL).transpose().map_err(plainly)? {
                let places =
                    message.headers().into_iter().flat_map(Headers::iter).filter(|header| header.key == HEADER);
                let places = places.filter_map(|header| serde_json::from_slice::<(&str, RowPlace)>(header.value?).ok());
                last = last.max(places.filter(|found| found.0 == self.delivery.sender).map(|found| found.1).max());
                heard = Instant::now();
            } else if heard.elapsed() > TRANSACTION_TIME || self.delivery.gives_up() {
                return Err(io::Error::other(
                    "the end of the topic cannot be read, perhaps for another's open transaction",
                ));
            }
            let reached = positions(&consumer)?;
            unread.retain(|partition, _| reached.get(partition) < ends.get(partition));
        }
        Ok(last)
    }

    fn key_of(&self, row: &Row<'_>) -> io::Result<Option<String>> {
        let Some(column) = &self.key else { return Ok(None) };
        match serde_json::from_slice::<serde_json::Value>(row.line)?.get(column) {
            Some(value) if value.is_null() => Ok(None),
            Some(value) => Ok(Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))),
            None => Err(for_good(format!("query `{}` has no column `{column}` for the key", row.query))),
        }
    }

    /// Returns whether the row is too large for a message.
    fn produce(&self, producer: &BaseProducer, row: &Row<'_>) -> io::Result<bool> {
        let (place, key) = (serde_json::to_vec(&(&self.delivery.sender, row.place))?, self.key_of(row)?);
        let headers = OwnedHeaders::new().insert(Header { key: HEADER, value: Some(&place) });
        let mut record = BaseRecord::to(&self.cluster.topic).payload(row.line.trim_ascii_end()).headers(headers);
        record.key = key.as_deref();
        loop {
            match producer.send(record) {
                Ok(()) => return Ok(false),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::MessageSizeTooLarge), _)) => return Ok(true),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), again)) => record = again,
                Err((error, _)) => return Err(plainly(error)),
            }
            producer.poll(Duration::from_millis(10));
        }
    }

    fn commit(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        let (producer, scout) = self.clients.take().map_or_else(|| self.connect(), Ok)?;
        let (first, mut refusals) = (rows.partition_point(|row| Some(row.place) <= self.last), Vec::new());
        if first < rows.len() {
            producer.begin_transaction().map_err(plainly)?;
            for (index, row) in rows.iter().enumerate().skip(first) {
                let refusal = || Refusal { row: index, cause: "it is larger than message.max.bytes".into() };
                refusals.extend(self.produce(&producer, row)?.then(refusal));
            }
            // The commit would wait for them too, but looks only ten times a second.
            let began = Instant::now();
            while producer.in_flight_count() > 0 {
                if began.elapsed() > TRANSACTION_TIME || self.delivery.gives_up() {
                    return Err(io::Error::new(ErrorKind::TimedOut, "the brokers do not answer"));
                }
                producer.poll(Duration::from_millis(1));
            }
            producer.commit_transaction(TRANSACTION_TIME).map_err(plainly)?;
            self.last = rows.last().map(|row| row.place);
        }
        if let Some(Ok(ends)) = (self.noted_at.elapsed() >= NOTE_PERIOD).then(|| self.ends(&scout)) {
            self.take_note(ends)?;
            while scout.poll(Duration::ZERO).is_some() {}
        }
        self.clients = Some((producer, scout));
        Ok(refusals)
    }
}

impl Sink for TopicWriter {
    fn write(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        self.delivery.clone().persist(|| self.commit(rows))
    }
}
