//! A topic on librdkafka's mock cluster, or on the brokers in `KAFKA_BROKERS`, and plain clients of it.

use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub const TIMEOUT: Duration = Duration::from_secs(120);

pub type Mock = MockCluster<'static, DefaultProducerContext>;

pub struct Kafka {
    pub brokers: String,
    /// Also the name of the group.
    pub topic: String,
    pub partitions: i32,
    pub mock: Option<Mock>,
}

impl Kafka {
    pub fn start(partitions: i32) -> Self {
        match std::env::var("KAFKA_BROKERS") {
            Ok(brokers) => Self::with_topic(brokers, partitions, None),
            Err(_) => Self::mock(partitions),
        }
    }

    /// For what no real broker does on request.
    pub fn mock(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        Self::with_topic(mock.bootstrap_servers(), partitions, Some(mock))
    }

    fn with_topic(brokers: String, partitions: i32, mock: Option<Mock>) -> Self {
        let topic = format!("millrace-{:016x}", fastrand::u64(..));
        let kafka = Self { brokers, topic, partitions, mock };
        kafka.create_topic(&kafka.topic);
        kafka
    }

    pub fn create_topic(&self, name: &str) {
        if let Some(mock) = &self.mock {
            return mock.create_topic(name, self.partitions, 1).unwrap();
        }
        let admin: AdminClient<DefaultClientContext> = self.config().create().unwrap();
        let topic = NewTopic::new(name, self.partitions, TopicReplication::Fixed(-1));
        let options = AdminOptions::new().operation_timeout(Some(TIMEOUT / 4));
        let created = admin.create_topics([&topic], &options).map(Result::unwrap);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(created).remove(0).unwrap();
    }

    /// Real brokers are stopped and started by the commands in `KAFKA_STOP` and `KAFKA_START`.
    pub fn set_up(&self, is_up: bool) {
        match &self.mock {
            Some(mock) if is_up => mock.broker_up(-1).unwrap(),
            Some(mock) => mock.broker_down(-1).unwrap(),
            None => {
                let name = if is_up { "KAFKA_START" } else { "KAFKA_STOP" };
                let command = std::env::var(name)
                    .unwrap_or_else(|_| panic!("this test has an outage, and needs `{name}`"));
                assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
            }
        }
    }

    /// Each of the mock's rebalances takes a second less than this. Brokers refuse less than 6 s.
    pub fn session_seconds(&self) -> u64 {
        if self.mock.is_some() { 2 } else { 6 }
    }

    pub fn sink(&self) -> String {
        format!("kafka = '{}', topic = '{}'", self.brokers, self.topic)
    }

    pub fn source(&self) -> String {
        let seconds = self.session_seconds();
        format!("{}, group = '{}', session_timeout = '{seconds}s'", self.sink(), self.topic)
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        config
    }

    pub fn producer_config(&self) -> ClientConfig {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        config
    }

    pub fn consumer_config(&self, group: &str) -> ClientConfig {
        let mut config = self.config();
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10");
        config
    }

    pub fn produce<'a>(&self, records: impl IntoIterator<Item = BaseRecord<'a, [u8], [u8]>>) {
        let producer: BaseProducer = self.producer_config().create().unwrap();
        // Without this, a new producer waits half a second to ask for its id.
        producer.client().fetch_metadata(Some(&self.topic), TIMEOUT).unwrap();
        for record in records {
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(TIMEOUT).unwrap();
    }

    /// Deals the values out to the partitions in turn.
    pub fn send(&self, values: &[String]) {
        let partitions = (0..self.partitions).cycle();
        self.produce(values.iter().zip(partitions).map(|(value, partition)| {
            BaseRecord::to(&self.topic).partition(partition).payload(value.as_bytes())
        }));
    }

    /// Every partition, at this offset.
    pub fn all_at(&self, topic: &str, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, self.partitions - 1);
        list.set_all_offsets(offset).unwrap();
        list
    }

    pub fn records(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut config = self.consumer_config("reader");
        let consumer: BaseConsumer = config.set("enable.partition.eof", "true").create().unwrap();
        consumer.assign(&self.all_at(topic, Offset::Beginning)).unwrap();
        let (mut records, mut unfinished, began) = (Vec::new(), self.partitions, Instant::now());
        while unfinished > 0 {
            assert!(began.elapsed() < TIMEOUT, "the topic never ended");
            match consumer.poll(Duration::from_millis(100)) {
                Some(Err(KafkaError::PartitionEOF(_))) => unfinished -= 1,
                Some(record) => records.push(record.unwrap().detach()),
                None => {}
            }
        }
        records
    }

    /// The sum of the group's offsets.
    pub fn committed(&self) -> i64 {
        let consumer: BaseConsumer = self.consumer_config(&self.topic).create().unwrap();
        let all = self.all_at(&self.topic, Offset::Invalid);
        let list = consumer.committed_offsets(all, TIMEOUT).unwrap();
        list.elements().iter().map(|it| it.offset().to_raw().unwrap().max(0)).sum()
    }

    /// The sum of the partitions' first offsets, and that of their ends.
    pub fn bounds(&self) -> (i64, i64) {
        let consumer: BaseConsumer = self.config().create().unwrap();
        let bounds =
            |partition| consumer.fetch_watermarks(&self.topic, partition, TIMEOUT).unwrap();
        (0..self.partitions).map(bounds).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
    }
}
