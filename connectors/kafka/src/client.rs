//! Clients of the cluster that an address names, and what they can ask of it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use epl_connectors::{Address, for_good};
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub(crate) const REQUEST_TIME: Duration = Duration::from_secs(5);

/// An offset for each partition of the topic.
pub(crate) type Offsets = BTreeMap<i32, i64>;

pub(crate) struct Cluster {
    config: ClientConfig,
    pub topic: String,
}

/// It is [`ErrorKind::InvalidInput`] if trying again would not help.
pub(crate) fn plainly(error: KafkaError) -> io::Error {
    use RDKafkaErrorCode::*;
    match (&error, error.rdkafka_error_code()) {
        // The value may be a secret.
        (KafkaError::ClientConfig(_, _, name, _), _) => for_good(format!("librdkafka does not take this `{name}`")),
        (KafkaError::ClientCreation(_) | KafkaError::Nul(_), _) => for_good(error.to_string()),
        (KafkaError::Transaction(cause), _) if cause.is_fatal() => for_good(error.to_string()),
        (_, Some(AutoOffsetReset)) => for_good(
            "the topic no longer has the messages that come next; ?auto.offset.reset=earliest goes on without them",
        ),
        (_, Some(Authentication | SaslAuthenticationFailed | TopicAuthorizationFailed | Fatal)) => {
            for_good(error.to_string())
        }
        _ => io::Error::other(error.to_string()),
    }
}

impl Cluster {
    /// Every option but the `own` ones is a setting of librdkafka.
    pub fn new(address: &Address, own: &[&str]) -> io::Result<Self> {
        let (mut config, topic) = (ClientConfig::new(), address.path());
        if topic.is_empty() || !topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(for_good("it needs one topic, as in kafka://broker:9092/events"));
        }
        config.set("bootstrap.servers", address.host()).set("client.id", "epl").set("auto.offset.reset", "error");
        config.set("reconnect.backoff.max.ms", "2000").set("socket.keepalive.enable", "true");
        if let Some((user, password)) = address.login() {
            config.set("security.protocol", "sasl_ssl").set("sasl.mechanism", "PLAIN");
            config.set("sasl.username", user).set("sasl.password", password);
        }
        config.extend(address.options().filter(|option| !own.contains(&option.0.as_str())));
        config.create_native_config().map_err(plainly)?;
        Ok(Self { config, topic })
    }

    pub fn client<C: FromClientConfig>(&self, settings: &[(&str, &str)]) -> io::Result<C> {
        let mut config = self.config.clone();
        config.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        config.create().map_err(plainly)
    }

    /// One that is given its partitions and offsets. librdkafka wants a group for it, which it never joins.
    pub fn consumer(&self, isolation: &str) -> io::Result<BaseConsumer> {
        let group = self.config.get("group.id").unwrap_or("epl");
        self.client(&[("group.id", group), ("enable.auto.commit", "false"), ("isolation.level", isolation)])
    }

    pub fn partitions(&self, client: &BaseConsumer) -> io::Result<Vec<i32>> {
        let metadata = client.fetch_metadata(Some(&self.topic), REQUEST_TIME).map_err(|error| {
            // The client's own events say why, such as that its password is wrong.
            let events = std::iter::from_fn(|| client.poll(Duration::ZERO)?.err()).map(plainly);
            events.into_iter().find(|event| event.kind() == ErrorKind::InvalidInput).unwrap_or_else(|| plainly(error))
        })?;
        let topic = metadata.topics().first().ok_or_else(|| io::Error::other("there is no such topic"))?;
        match topic.error() {
            Some(error) => Err(plainly(KafkaError::MetadataFetch(error.into()))),
            None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
        }
    }

    /// Where each of `partitions` begins or ends.
    pub fn offsets(&self, client: &BaseConsumer, partitions: &[i32], edge: Offset) -> io::Result<Offsets> {
        let asked = self.list(partitions.iter().map(|&partition| (partition, edge))).map_err(plainly)?;
        let found = offsets_in(&client.offsets_for_times(asked, REQUEST_TIME).map_err(plainly)?);
        if found.len() == partitions.len() { Ok(found) } else { Err(io::Error::other("a partition has no leader")) }
    }

    /// Has `consumer` read these partitions too, from these offsets.
    pub fn assign(&self, consumer: &BaseConsumer, offsets: &Offsets) -> io::Result<()> {
        let list = self.list(offsets.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset))));
        list.and_then(|list| consumer.incremental_assign(&list)).map_err(plainly)
    }

    /// Has `consumer` stop fetching a partition, or go on after the last message that it gave.
    pub fn set_paused(&self, consumer: &BaseConsumer, partition: i32, is_paused: bool) -> io::Result<()> {
        let list = self.list([(partition, Offset::Invalid)].into_iter());
        list.and_then(|list| if is_paused { consumer.pause(&list) } else { consumer.resume(&list) }).map_err(plainly)
    }

    fn list(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic, partition, offset)?;
        }
        Ok(list)
    }
}

fn offsets_in(list: &TopicPartitionList) -> Offsets {
    let known = |one: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| match (one.offset(), one.error()) {
        (Offset::Offset(offset), Ok(())) => Some((one.partition(), offset)),
        _ => None,
    };
    list.elements().iter().filter_map(known).collect()
}

/// The offset that comes next in each partition that `consumer` has moved in. It is past the markers of transactions.
pub(crate) fn positions(consumer: &BaseConsumer) -> io::Result<Offsets> {
    consumer.position().map(|list| offsets_in(&list)).map_err(plainly)
}
