//! Reads one subject of a stream in order, and finds its place again after any failure.

use std::time::Duration;

use async_nats::StatusCode;
use async_nats::jetstream;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Task;
use super::jetstream::{RETRY_DELAY, Topic};

const PULL_MESSAGES: usize = 256;
/// A server drops a client that it has too much waiting for, and all partitions share one.
const PULL_BYTES: usize = 2 << 20;
const PULL_TIME: Duration = Duration::from_secs(1);
/// After this long without even the end of a pull, its consumer is taken to have gone.
const SILENCE: Duration = Duration::from_secs(2);
/// How long the server keeps a consumer that nobody pulls from.
const ABANDONED: Duration = Duration::from_secs(15);
/// How long one new consumer is waited for before another is asked for as well.
const CREATE_TIMEOUT: Duration = Duration::from_millis(300);
const MAX_CREATIONS: usize = 16;
const READ_AHEAD: usize = 16;

pub struct Read {
    pub seq: u64,
    pub payload: Bytes,
    /// About how many messages of the subject come after it.
    pub pending: u64,
}

pub struct Reader {
    pub messages: mpsc::Receiver<Read>,
    _task: Task<()>,
}

impl Reader {
    /// Gives each message numbered `from` or later, once.
    pub fn start(topic: Topic, mut from: u64) -> Self {
        let (sender, messages) = mpsc::channel(READ_AHEAD);
        let follow = async move {
            while let Err(error) = consume(&topic, &mut from, &sender).await {
                tracing::debug!(subject = %topic.subject, "reading starts again: {error}");
                sleep(RETRY_DELAY).await;
            }
        };
        Self { messages, _task: Task::spawn(follow) }
    }
}

/// NATS puts a consumer on any replica, by chance. That may have just died, and then never answers.
/// Or it may have frozen and thawed, after which a 2.9 server can lack a message and number the
/// rest wrongly. So it asks until it gets one on the leader, whose numbers are those of the writers.
async fn create_on_leader(
    topic: &Topic,
    config: &pull::Config,
) -> Result<PullConsumer, async_nats::Error> {
    let leader = topic.stream.get_info().await?.cluster.and_then(|cluster| cluster.leader);
    let mut asked = FuturesUnordered::new();
    for _ in 0..MAX_CREATIONS {
        asked.push(topic.stream.create_consumer(config.clone()));
        let Ok(Some(created)) = timeout(CREATE_TIMEOUT, asked.next()).await else { continue };
        let Ok(consumer) = created else {
            sleep(RETRY_DELAY).await;
            continue;
        };
        let info = consumer.cached_info();
        let server = info.cluster.as_ref().and_then(|cluster| cluster.leader.as_ref());
        // A lone server names itself for its streams, and not for its consumers.
        if server.is_none() || server == leader.as_ref() {
            return Ok(consumer);
        }
        let (stream, name) = (topic.stream.clone(), info.name.clone());
        tokio::spawn(async move { stream.delete_consumer(&name).await });
    }
    Err("no consumer was placed on the stream's leader".into())
}

/// Reads through one consumer, which keeps nothing that a new one would lack. The library's ordered
/// consumer takes longer than a lease to notice that its server has died.
async fn consume(
    topic: &Topic,
    from: &mut u64,
    sender: &mpsc::Sender<Read>,
) -> Result<(), async_nats::Error> {
    let (context, client) = (topic.context(), topic.context().client());
    let config = pull::Config {
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: *from },
        ack_policy: AckPolicy::None,
        filter_subject: topic.subject.to_string(),
        inactive_threshold: ABANDONED,
        memory_storage: true,
        num_replicas: 1,
        ..Default::default()
    };
    let consumer = create_on_leader(topic, &config).await?;
    let (name, found) = (&consumer.cached_info().name, &consumer.cached_info().config);
    if (&found.filter_subject, found.deliver_policy)
        != (&config.filter_subject, config.deliver_policy)
    {
        return Err("the server has ignored a setting of the consumer".into());
    }
    let next = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{name}", topic.stream_name);
    let pull = pull::BatchConfig {
        batch: PULL_MESSAGES,
        max_bytes: PULL_BYTES,
        expires: Some(PULL_TIME),
        ..Default::default()
    };
    let (pull, inbox) = (Bytes::from(serde_json::to_vec(&pull)?), client.new_inbox());
    let (mut messages, mut delivered) = (client.subscribe(inbox.clone()).await?, 0);
    loop {
        client.publish_with_reply(next.clone(), inbox.clone(), pull.clone()).await?;
        for _ in 0..PULL_MESSAGES {
            let message = timeout(SILENCE, messages.next()).await?.ok_or("it is closed")?;
            let is_full = message.description.as_ref().is_some_and(|it| it.contains("MaxBytes"));
            match message.status {
                Some(status) if status == StatusCode::TIMEOUT || is_full => break,
                Some(status) => return Err(format!("{status} {:?}", message.description).into()),
                None => delivered += 1,
            }
            let message = jetstream::Message { message, context: context.clone() };
            let info = message.info()?;
            let (seq, pending) = (info.stream_sequence, info.pending);
            if info.consumer_sequence != delivered {
                return Err("a message was lost on the way".into());
            }
            // A server that is behind starts where it has got to.
            if seq >= *from {
                *from = seq + 1;
                if sender
                    .send(Read { seq, payload: message.message.payload, pending })
                    .await
                    .is_err()
                {
                    return Ok(());
                }
            }
        }
    }
}
