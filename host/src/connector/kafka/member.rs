//! A member of a consumer group: the calls that a source makes of its client.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Context, LookupError, TIMEOUT};
use super::position::Log;
use super::settings::SourceSpec;
use crate::engine::roles::Fault;
use crate::message::Millis;

/// The least time between two probes, by which deadlines downstream can be late.
const PROBE_INTERVAL: Millis = 250;
/// A host that has had no room for this many session timeouts leaves its partitions to others.
const SESSIONS_WITHOUT_POLL: u32 = 3;

/// An offset for each partition.
pub(super) type Offsets = BTreeMap<i32, i64>;
type Client = BaseConsumer<Context<GroupState>>;

#[derive(Clone)]
pub(super) enum Rebalance {
    Assign(Vec<i32>),
    Revoke(Vec<i32>),
}

#[derive(Default)]
struct GroupState {
    /// The group waits for the answer to each, so the source can first have its pages stored.
    unanswered: Mutex<VecDeque<Rebalance>>,
    is_leaving: AtomicBool,
    commit_has_failed: AtomicBool,
}

impl ConsumerContext for Context<GroupState> {
    fn rebalance(&self, client: &Client, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        if self.state.is_leaving.load(Ordering::Relaxed) {
            // A client that is closing takes any answer as giving up all that it has.
            _ = client.incremental_unassign(list);
            return;
        }
        let partitions = list.elements().iter().map(|it| it.partition()).collect();
        self.state.unanswered.lock().push_back(match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(partitions),
            _ => Rebalance::Revoke(partitions),
        });
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        let error = result.err().filter(|it| it.rdkafka_error_code() != Some(Code::NoOffset));
        let is_known = self.state.commit_has_failed.swap(error.is_some(), Ordering::Relaxed);
        if let Some(error) = error.filter(|_| !is_known) {
            tracing::warn!(
                "the Kafka group lacks the latest offsets, so a host that takes a partition over \
                 now would repeat some records: {error}"
            );
        }
    }
}

/// How far the topic went at some time, and how far the group had come.
pub(super) struct Probe {
    pub time: Millis,
    pub ends: Offsets,
    /// For the partitions that this member did not have.
    pub committed: Offsets,
}

pub(super) struct Member {
    client: Arc<Client>,
    topic: String,
    /// It has a thread, so that one broker that is down does not hold up the others' records.
    probe: Option<JoinHandle<Result<Probe, LookupError>>>,
    last_probe: Option<Millis>,
    last_turn: Instant,
    max_pause: Duration,
}

impl Member {
    pub fn join(spec: &SourceSpec, node: &str) -> Result<Self, Fault> {
        let millis = |duration: Duration| duration.as_millis().to_string();
        let max_pause = spec.session_timeout * SESSIONS_WITHOUT_POLL;
        let client: Client = client::config(&spec.connection, node)
            .set("group.id", &spec.group)
            .set("group.protocol", "classic")
            .set("partition.assignment.strategy", "cooperative-sticky")
            .set("session.timeout.ms", millis(spec.session_timeout))
            .set("heartbeat.interval.ms", millis(spec.session_timeout / 10))
            .set("max.poll.interval.ms", millis(max_pause))
            // It commits only what `store` was given: in the background until that succeeds, before
            // it gives up a partition, and as it closes.
            .set("enable.auto.offset.store", "false")
            .set("enable.auto.commit", "true")
            .set("auto.commit.interval.ms", "100")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("enable.partition.eof", "true")
            .set("queued.max.messages.kbytes", "16384")
            .set("fetch.queue.backoff.ms", "10")
            .set("fetch.wait.max.ms", "100")
            .set("topic.metadata.refresh.interval.ms", "10000")
            .create_with_context(Context::default())
            .map_err(client::not_created)?;
        let serve_events = || while client.poll(Duration::from_millis(10)).is_some() {};
        client::find_topic(client.client(), &spec.topic, serve_events)
            .and_then(|()| Ok(client.subscribe(&[&spec.topic])?))
            .map_err(|error| client.context().fault(&error, &spec.topic))?;
        let topic = spec.topic.clone();
        let (client, last_turn) = (client.into(), Instant::now());
        Ok(Self { client, topic, probe: None, last_probe: None, last_turn, max_pause })
    }

    /// Whether the client may have left the group since the last call, for want of polls. If it has
    /// done so amid a rebalance, it goes on giving records of partitions that others now have.
    pub fn has_lapsed(&mut self) -> bool {
        std::mem::replace(&mut self.last_turn, Instant::now()).elapsed() >= self.max_pause
    }

    pub fn poll(&self, timeout: Duration) -> Option<KafkaResult<BorrowedMessage<'_>>> {
        self.client.poll(timeout)
    }

    pub fn fault(&self, error: &KafkaError) -> Fault {
        let (topic, cause) = (&self.topic, self.client.context().cause_or(error));
        Fault::unavailable(format_args!("cannot read the Kafka topic `{topic}`: {cause}"))
    }

    /// The rebalance that `assign` or `revoke` has yet to answer.
    pub fn rebalance(&self) -> Option<Rebalance> {
        self.client.context().state.unanswered.lock().front().cloned()
    }

    pub fn assign(&self, offsets: &Offsets) -> KafkaResult<()> {
        self.client.context().state.unanswered.lock().pop_front();
        self.client.incremental_assign(&self.list(offsets)?)
    }

    pub fn revoke(&self, partitions: &[i32]) -> KafkaResult<()> {
        self.client.context().state.unanswered.lock().pop_front();
        self.client.incremental_unassign(&list_at(&self.topic, partitions, Offset::Invalid)?)
    }

    pub fn logs(&self, partitions: &[i32]) -> KafkaResult<BTreeMap<i32, Log>> {
        // In this order, neither the group's offset nor the start can have passed the end.
        let committed = committed(&self.client, &self.topic, partitions)?;
        let starts = look_up(&self.client, &self.topic, partitions, Offset::Beginning)?;
        let ends = look_up(&self.client, &self.topic, partitions, Offset::End)?;
        let log = |((partition, start), end)| {
            (partition, Log { start, end, committed: committed.get(&partition).copied() })
        };
        Ok(starts.into_iter().zip(ends.into_values()).map(log).collect())
    }

    /// The offsets after what has been polled, transactions' markers included.
    pub fn positions(&self) -> Offsets {
        self.client.position().map(|list| offsets(&list)).unwrap_or_default()
    }

    pub fn seek(&self, partition: i32, offset: i64) -> KafkaResult<()> {
        self.client.seek(&self.topic, partition, Offset::Offset(offset), TIMEOUT)
    }

    /// Has these committed soon.
    pub fn store(&self, offsets: &Offsets) -> KafkaResult<()> {
        self.client.store_offsets(&self.list(offsets)?)
    }

    /// Moves the group's offset back, which `store` never does.
    pub fn rewind(&self, partition: i32, offset: i64) -> KafkaResult<()> {
        self.client.commit(&self.list(&[(partition, offset)].into())?, CommitMode::Sync)
    }

    /// Returns the answer to the last probe if it has come, and starts the next when that is due.
    pub fn poll_probe(
        &mut self,
        now: Millis,
        assigned: impl Iterator<Item = i32>,
    ) -> Option<Result<Probe, Fault>> {
        if let Some(probe) = self.probe.take_if(|it| it.is_finished()) {
            let context = self.client.context();
            let answer = probe.join().ok()?.inspect(|_| context.handle_answer());
            return Some(answer.map_err(|error| context.fault(&error, &self.topic)));
        }
        let is_recent = |last: Millis| (last..last + PROBE_INTERVAL).contains(&now);
        if self.probe.is_none() && !self.last_probe.is_some_and(is_recent) {
            let (client, topic) = (self.client.clone(), self.topic.clone());
            let assigned = Vec::from_iter(assigned);
            self.last_probe = Some(now);
            self.probe = spawn(move || probe(&client, &topic, &assigned, now));
        }
        None
    }

    /// Commits what was stored, and leaves the group. It does not wait long for brokers that are down.
    pub fn leave(self) {
        let (left, has_left) = mpsc::channel::<()>();
        spawn(move || {
            while let Some(rebalance) = self.rebalance() {
                _ = match rebalance {
                    Rebalance::Assign(_) => self.assign(&Offsets::new()),
                    Rebalance::Revoke(partitions) => self.revoke(&partitions),
                };
            }
            self.client.context().state.is_leaving.store(true, Ordering::Relaxed);
            _ = self.probe.map(JoinHandle::join);
            drop(self.client);
            drop(left);
        });
        _ = has_left.recv_timeout(TIMEOUT);
    }

    fn list(&self, offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::with_capacity(offsets.len());
        for (&partition, &offset) in offsets {
            list.add_partition(&self.topic, partition).set_offset(Offset::Offset(offset))?;
        }
        Ok(list)
    }
}

fn spawn<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Option<JoinHandle<T>> {
    let spawned = thread::Builder::new().name("kafka".into()).spawn(job);
    spawned.inspect_err(|error| tracing::warn!("cannot start a thread for Kafka: {error}")).ok()
}

fn probe(
    client: &Client,
    topic: &str,
    assigned: &[i32],
    time: Millis,
) -> Result<Probe, LookupError> {
    let all = client::partitions(client.client(), topic, TIMEOUT)?;
    let others = Vec::from_iter(all.iter().copied().filter(|it| !assigned.contains(it)));
    // The coordinator is silent while the group rebalances, which is no fault.
    let mut committed = committed(client, topic, &others).unwrap_or_default();
    let ends = look_up(client, topic, &all, Offset::End)?;
    committed.retain(|partition, offset| ends.get(partition).is_some_and(|end| *offset <= *end));
    Ok(Probe { time, ends, committed })
}

fn committed(client: &Client, topic: &str, partitions: &[i32]) -> KafkaResult<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let list = client.committed_offsets(list_at(topic, partitions, Offset::Invalid)?, TIMEOUT)?;
    list.elements().iter().try_for_each(|it| it.error())?;
    Ok(offsets(&list))
}

/// The offset that `place` stands for, in every one of `partitions`.
fn look_up(
    client: &Client,
    topic: &str,
    partitions: &[i32],
    place: Offset,
) -> KafkaResult<Offsets> {
    if partitions.is_empty() {
        return Ok(Offsets::new());
    }
    let list = client.offsets_for_times(list_at(topic, partitions, place)?, TIMEOUT)?;
    list.elements().iter().try_for_each(|it| it.error())?;
    let found = offsets(&list);
    let missing = KafkaError::OffsetFetch(Code::OffsetNotAvailable);
    if found.len() == partitions.len() { Ok(found) } else { Err(missing) }
}

fn list_at(topic: &str, partitions: &[i32], place: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    for &partition in partitions {
        list.add_partition(topic, partition).set_offset(place)?;
    }
    Ok(list)
}

/// Leaves out the partitions that have none.
fn offsets(list: &TopicPartitionList) -> Offsets {
    let elements = list.elements();
    let known = elements.iter().filter_map(|it| match it.offset() {
        Offset::Offset(offset) => Some((it.partition(), offset)),
        _ => None,
    });
    known.collect()
}
