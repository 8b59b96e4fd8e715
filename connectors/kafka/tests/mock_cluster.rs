//! The source and the sink, in `epl run`, against librdkafka's mock cluster on loopback.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use epl_cli::{Embedded, Status};
use epl_connectors::{Address, Delivery, Inbox, Refusal, Row, Sink, Source};
use epl_kafka::{TopicReader, TopicWriter};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use tempfile::TempDir;

const ECHO: &str = "CREATE QUERY q SELECT a.n FROM s a PATTERN a";

struct Bench {
    cluster: MockCluster<'static, DefaultProducerContext>,
    folder: TempDir,
}

/// The column `n` of each row.
#[derive(Clone, Default)]
struct Numbers(Arc<Mutex<Vec<u64>>>);

impl Sink for Numbers {
    fn write(&mut self, rows: &[Row<'_>]) -> io::Result<Vec<Refusal>> {
        let number = |row: &Row<'_>| serde_json::from_slice::<serde_json::Value>(row.line).unwrap()["n"].as_u64();
        self.0.lock().unwrap().extend(rows.iter().filter_map(number));
        Ok(Vec::new())
    }
}

impl Numbers {
    fn wait_for(&self, count: usize) -> Vec<u64> {
        let began = Instant::now();
        while self.0.lock().unwrap().len() < count {
            assert!(began.elapsed() < Duration::from_secs(60), "only {:?}", self.0.lock().unwrap());
            thread::sleep(Duration::from_millis(5));
        }
        self.0.lock().unwrap().clone()
    }
}

/// A source that holds no clock back, and fails when it is told to. That ends a run with no last checkpoint.
struct Fuse(Arc<AtomicBool>);

impl Source for Fuse {
    fn run(self: Box<Self>, inbox: Inbox) -> io::Result<()> {
        let lane = inbox.lane("")?;
        while !self.0.load(Ordering::SeqCst) {
            lane.promise(i64::MAX)?;
            thread::sleep(Duration::from_millis(50));
        }
        Err(io::Error::other("blown"))
    }
}

struct Run(Arc<AtomicBool>, JoinHandle<Status>);

impl Run {
    fn crash(self) {
        self.0.store(true, Ordering::SeqCst);
        assert_eq!(self.1.join().unwrap(), Status::Failure);
    }
}

impl Bench {
    fn new() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        ["in", "out"].into_iter().for_each(|topic| cluster.create_topic(topic, 2, 1).unwrap());
        Self { cluster, folder: TempDir::new().unwrap() }
    }

    fn address(&self, rest: &str) -> Address {
        format!("kafka://{}/{rest}", self.cluster.bootstrap_servers()).parse().unwrap()
    }

    fn publish(&self, partition: i32, messages: impl IntoIterator<Item = String>) {
        self.publish_to("in", partition..partition + 1, messages);
    }

    fn publish_to(&self, topic: &str, partitions: std::ops::Range<i32>, messages: impl IntoIterator<Item = String>) {
        let producer: BaseProducer =
            ClientConfig::new().set("bootstrap.servers", self.cluster.bootstrap_servers()).create().unwrap();
        for message in messages {
            for partition in partitions.clone() {
                producer.send(BaseRecord::<(), _>::to(topic).partition(partition).payload(&message)).unwrap();
            }
        }
        producer.flush(Duration::from_secs(30)).unwrap();
    }

    /// In `options`, `@` is the folder.
    fn start(&self, topic: &str, program: &str, options: &str, sink: impl Sink + 'static) -> Run {
        let (blown, folder) = (Arc::<AtomicBool>::default(), format!("{}/", self.folder.path().display()));
        std::fs::write(format!("{folder}{topic}.epl"), program).unwrap();
        let line = format!("@{topic}.epl -i topic -i fuse -o sink -w 1 {options}").replace('@', &folder);
        let run = Embedded::new().source("topic", TopicReader::new(&self.address(topic)).unwrap());
        let run = run.source("fuse", Fuse(blown.clone())).sink("sink", sink).messages(io::sink());
        Run(blown, thread::spawn(move || run.run(line.split_whitespace())))
    }

    fn writer(&self) -> TopicWriter {
        let mut delivery = Delivery::new("out".into(), "one-sender".into(), |_| ());
        delivery.folder = Some(self.folder.path().into());
        TopicWriter::new(&self.address("out?key=n"), delivery).unwrap()
    }
}

fn numbered(numbers: impl IntoIterator<Item = u64>) -> impl Iterator<Item = String> {
    numbers.into_iter().map(|n| format!("{{\"ts\":{},\"n\":{n}}}", 1_700_000_000_000 + n * 60_000))
}

#[test]
fn each_partition_has_its_own_watermark_and_its_offset_in_the_checkpoint() {
    let (bench, rows) = (Bench::new(), Numbers::default());
    let options = "--idle off --checkpoint @saved --checkpoint-every 20";
    bench.publish(0, numbered([1, 3, 5, 7]));
    let run = bench.start("in", ECHO, options, rows.clone());
    thread::sleep(Duration::from_millis(1000));
    bench.publish(1, numbered([2, 4]));
    assert_eq!(rows.wait_for(3), [1, 2, 3]);
    thread::sleep(Duration::from_millis(500));
    run.crash();

    let rows = Numbers::default();
    bench.publish(1, numbered([6, 8]));
    let run = bench.start("in", ECHO, options, rows.clone());
    assert_eq!(rows.wait_for(3), [4, 5, 6]);
    run.crash();
}

#[test]
fn a_partition_that_is_far_ahead_loses_and_repeats_nothing_through_its_pause() {
    let (bench, rows) = (Bench::new(), Numbers::default());
    // With so many, each may lead by 1 to 2 MiB.
    bench.cluster.create_topic("wide", 128, 1).unwrap();
    let padded = |message: String| message.replace('}', &format!(",\"text\":\"{}\"}}", "x".repeat(10_000)));
    bench.publish_to("wide", 0..1, numbered(0..400).map(padded));
    let run = bench.start("wide", ECHO, "--idle off --lateness 0", rows.clone());
    thread::sleep(Duration::from_millis(2000));
    bench.publish_to("wide", 1..128, numbered([400]));
    assert_eq!(rows.wait_for(399), Vec::from_iter(0..399));
    run.crash();
}

#[test]
fn a_quiet_topic_raises_a_timeout_but_not_while_its_broker_is_down() {
    let (bench, rows) = (Bench::new(), Numbers::default());
    let program = "CREATE QUERY q SELECT a.n FROM s a, s b PATTERN a;!b WHERE b.n = -a.n AND a.n > 0 WITHIN 2 sec";
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis();
    let event = |after: u128, n: i64| format!("{{\"ts\":{},\"n\":{n}}}", now + after);
    bench.publish(0, [event(0, 1), event(0, 2)]);
    let run = bench.start("in", program, "--idle 2500", rows.clone());
    thread::sleep(Duration::from_millis(1000));
    bench.cluster.broker_down(1).unwrap();
    thread::sleep(Duration::from_millis(3000));
    bench.cluster.broker_up(1).unwrap();
    bench.publish(0, [event(1900, -1)]);
    assert_eq!(rows.wait_for(1), [2]);
    run.crash();
}

#[test]
fn rows_are_committed_once_through_a_failed_transaction_and_a_crash() {
    let (bench, rows) = (Bench::new(), Numbers::default());
    let reader = bench.start("out", ECHO, "--idle off --lateness 0", rows.clone());
    let options = "--idle off --checkpoint @saved --checkpoint-every 1hour";
    let publish = |numbers: std::ops::Range<u64>| {
        (0..2).for_each(|partition| {
            bench.publish(partition as i32, numbered(numbers.clone().filter(|n| n % 2 == partition)))
        });
    };
    // The rows of the first transaction are in the topic, and must stay aborted.
    bench.cluster.request_errors(RDKafkaApiKey::EndTxn, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID]);
    publish(0..100);
    let run = bench.start("in", ECHO, options, bench.writer());
    rows.wait_for(50);
    run.crash();
    publish(100..200);
    let run = bench.start("in", ECHO, options, bench.writer());
    assert_eq!(rows.wait_for(170)[..170], Vec::from_iter(0..170));
    [run, reader].into_iter().for_each(Run::crash);
}

#[test]
fn a_wrong_setting_is_named_without_its_value() {
    let error = TopicReader::new(&"kafka://127.0.0.1:1/in?sasl.pasword=s3cret".parse().unwrap()).err().unwrap();
    assert_eq!(error.to_string(), "librdkafka does not take this `sasl.pasword`");
}
