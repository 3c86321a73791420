//! Produces a batch at a time, and waits until all replicas in sync have each record.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use super::client::{self, Context, LookupError};
use super::record::Record;
use super::settings::{SinkSpec, check_topic};
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler};
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message};
use crate::net::excerpt;

/// A client never forgets a topic that it was asked about, so after this many it is replaced.
const MAX_TOPICS: usize = 10_000;

/// A message's index in its batch, and its topic.
type Routed<'a> = (usize, Cow<'a, str>);

/// The delivery reports of the records that are in flight.
#[derive(Default)]
struct Reports {
    tally: Mutex<Tally>,
    all_in: Condvar,
}

#[derive(Default)]
struct Tally {
    awaited: usize,
    /// By the number that each record was sent with.
    errors: Vec<(usize, KafkaError)>,
}

impl Reports {
    fn add(&self, number: usize, error: Option<&KafkaError>) {
        let mut tally = self.tally.lock();
        tally.errors.extend(error.map(|error| (number, error.clone())));
        tally.awaited = tally.awaited.saturating_sub(1);
        if tally.awaited == 0 {
            self.all_in.notify_one();
        }
    }
}

impl ProducerContext for Context<Reports> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        self.state.add(number, result.as_ref().err().map(|(error, _)| error));
    }
}

pub(super) struct KafkaSink {
    spec: SinkSpec,
    node: String,
    link: Option<Link>,
}

struct Link {
    producer: ThreadedProducer<Context<Reports>>,
    /// The topics that exist. Without the question, records for another would only time out.
    topics: HashSet<String>,
    lookups: usize,
    /// It may have records in flight, or a stale view of a topic, so it is not to be used again.
    is_spent: bool,
}

impl KafkaSink {
    /// It connects at its first batch.
    pub fn new(spec: &SinkSpec, node: &str) -> Self {
        Self { spec: spec.clone(), node: node.to_owned(), link: None }
    }
}

impl Link {
    fn new(spec: &SinkSpec, node: &str) -> Result<Self, Fault> {
        let producer = client::config(&spec.connection, node)
            .set("enable.idempotence", "true")
            .set("acks", "all")
            .set("partitioner", "murmur2_random")
            .set("compression.type", spec.compression)
            .set("message.timeout.ms", spec.timeout.as_millis().to_string())
            // A call has all of its records at hand.
            .set("linger.ms", "1")
            .set("queue.buffering.max.messages", "0")
            // Batches fit a broker's default limit. Whether a larger record does is for it to say.
            .set("batch.size", "1000000")
            .set("message.max.bytes", (MAX_MESSAGE_BYTES + (1 << 20)).to_string())
            .create_with_context(Context::default())
            .map_err(client::not_created)?;
        Ok(Self { producer, topics: HashSet::new(), lookups: 0, is_spent: false })
    }

    fn context(&self) -> &Context<Reports> {
        self.producer.context()
    }

    /// Finds each message's topic, and fails those that have none. An error is for all that remain.
    fn route<'a>(
        &mut self,
        spec: &SinkSpec,
        fixed: Option<&'a str>,
        batch: &Batch,
        faults: &mut Vec<(usize, Fault)>,
    ) -> Result<Vec<Routed<'a>>, Fault> {
        if let Some(topic) = fixed {
            self.find(topic).map_err(|error| self.context().fault(&error, topic))?;
            return Ok((0..batch.len()).map(|index| (index, topic.into())).collect());
        }
        let (mut routed, mut missing) = (Vec::new(), HashMap::new());
        for (index, message) in batch.iter().enumerate() {
            let topic = match topic_of(spec, message) {
                Ok(topic) => topic,
                Err(fault) => {
                    faults.push((index, fault));
                    continue;
                }
            };
            match missing.get(&topic).cloned().map_or_else(|| self.find(&topic), Err) {
                Ok(()) => routed.push((index, topic.into())),
                Err(error @ LookupError::Topic(_)) => {
                    faults.push((index, self.topic_fault(spec, &error, &topic)));
                    missing.insert(topic, error);
                }
                Err(error) => return Err(self.context().fault(&error, &topic)),
            }
        }
        Ok(routed)
    }

    fn find(&mut self, topic: &str) -> Result<(), LookupError> {
        if !self.topics.contains(topic) {
            self.lookups += 1;
            self.is_spent |= self.lookups >= MAX_TOPICS;
            client::find_topic(self.producer.client(), topic, || {})?;
            self.topics.insert(topic.to_owned());
        }
        Ok(())
    }

    /// One topic of many must not pause the messages for the others.
    fn topic_fault(&self, spec: &SinkSpec, error: &LookupError, topic: &str) -> Fault {
        let fault = self.context().fault(error, topic);
        if spec.topic.has_placeholders() {
            Fault { kind: FaultKind::Retry, ..fault }
        } else {
            fault
        }
    }

    /// Delivers what it can, and fails the rest.
    fn deliver(
        &mut self,
        spec: &SinkSpec,
        batch: &Batch,
        routed: Vec<Routed<'_>>,
        faults: &mut Vec<(usize, Fault)>,
    ) {
        let (mut groups, mut is_down) = (vec![routed], false);
        while let Some(group) = groups.pop() {
            if is_down {
                faults.extend(group.iter().map(|(index, _)| (*index, Fault::deferred())));
                continue;
            }
            let mut refused = Vec::new();
            for (number, error) in self.send(batch, &group, spec.timeout, faults) {
                let (index, topic) = &group[number];
                let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
                if is_refusal(code) {
                    refused.push((group[number].clone(), code));
                    continue;
                }
                let fault = match code {
                    Code::UnknownTopic
                    | Code::UnknownTopicOrPartition
                    | Code::InvalidTopic
                    | Code::TopicAuthorizationFailed => {
                        self.topic_fault(spec, &LookupError::Topic(code), topic)
                    }
                    _ => Fault::unavailable(format_args!(
                        "Kafka did not take a record for `{topic}`: {}",
                        self.context().cause_or(code)
                    )),
                };
                self.is_spent = true;
                is_down |= fault.kind == FaultKind::Unavailable;
                faults.push((*index, fault));
            }
            // A broker refuses all the records that came together. Halving finds those to blame.
            if let [((index, topic), code)] = &refused[..] {
                faults.push((*index, refusal(*code, topic, batch.get(*index))));
            } else if !refused.is_empty() {
                let mut first = Vec::from_iter(refused.into_iter().map(|(routed, _)| routed));
                let second = first.split_off(first.len() / 2);
                groups.extend([second, first]);
            }
        }
    }

    /// Returns the errors, by their places in `group` and in that order.
    fn send(
        &self,
        batch: &Batch,
        group: &[Routed<'_>],
        timeout: Duration,
        faults: &mut Vec<(usize, Fault)>,
    ) -> Vec<(usize, KafkaError)> {
        let reports = &self.context().state;
        reports.tally.lock().awaited = group.len();
        for (number, (index, topic)) in group.iter().enumerate() {
            let Record { key, value, headers } = match Record::of(batch.get(*index)) {
                Ok(record) => record,
                Err(error) => {
                    faults.push((*index, Fault::failed(error)));
                    reports.add(number, None);
                    continue;
                }
            };
            let record = BaseRecord {
                key: key.as_deref(),
                payload: value,
                headers: Some(headers),
                ..BaseRecord::with_opaque_to(topic, number)
            };
            if let Err((error, _)) = self.producer.send(record) {
                reports.add(number, Some(&error));
            }
        }
        let mut tally = reports.tally.lock();
        // The client reports on every record within about `timeout`, so this is only a backstop.
        let patience = 2 * timeout + client::TIMEOUT;
        if reports.all_in.wait_while_for(&mut tally, |it| it.awaited > 0, patience).timed_out() {
            let error = KafkaError::MessageProduction(Code::MessageTimedOut);
            return (0..group.len()).map(|number| (number, error.clone())).collect();
        }
        if tally.errors.is_empty() {
            self.context().handle_answer();
        }
        tally.errors.sort_by_key(|(number, _)| *number);
        std::mem::take(&mut tally.errors)
    }
}

/// A topic's name has no escape, so a value that does not fit in one fails.
fn topic_of(spec: &SinkSpec, message: Message<'_>) -> Result<String, Fault> {
    let topic = spec.topic.fill(message, |value, text| text.push_str(value));
    let topic =
        topic.map_err(|why| Fault::failed(format_args!("cannot fill in `topic`: {why}")))?;
    check_topic(&topic).map_err(|fix| {
        Fault::failed(format_args!("`{}` cannot be a topic; {fix}", excerpt(topic.as_bytes())))
    })?;
    Ok(topic)
}

/// Whether the fault is with some record, and none of those that came with it was written.
fn is_refusal(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidMessage
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
            | Code::InvalidTimestamp
            | Code::PolicyViolation
    )
}

fn refusal(code: Code, topic: &str, message: Message<'_>) -> Fault {
    Fault::failed(match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => format!(
            "its {} bytes, its key and its headers are over the limit of the topic `{topic}`; raise \
             its `max.message.bytes`",
            message.value.len()
        ),
        Code::InvalidMessage | Code::InvalidRecord if message.key.is_empty() => {
            format!("the topic `{topic}` refuses it: {code}; if that is compacted, give it a key")
        }
        _ => format!("the topic `{topic}` refuses it: {code}"),
    })
}

impl Handler for KafkaSink {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let (spec, mut faults) = (&self.spec, Vec::new());
        let fixed = (!spec.topic.has_placeholders()).then(|| spec.topic.sample(""));
        // A new client says at once why it cannot connect, and leaves no record in doubt.
        let link = self.link.take().filter(|link| !link.is_spent && !link.context().is_down());
        let link = link.map_or_else(|| Link::new(spec, &self.node), Ok).and_then(|mut link| {
            let routed = link.route(spec, fixed.as_deref(), batch, &mut faults)?;
            link.deliver(spec, batch, routed, &mut faults);
            Ok(link)
        });
        match link {
            Ok(link) => {
                self.link = Some(link);
                faults.sort_by_key(|(index, _)| *index);
                faults.dedup_by_key(|(index, _)| *index);
                faults.into_iter().for_each(|(index, fault)| out.fail(index, fault));
            }
            Err(fault) => out.fail_from(0, batch, &fault),
        }
        Ok(())
    }
}
