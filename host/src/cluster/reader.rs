//! Reads one subject of a stream in order, and finds its place again after any failure.

use std::time::Duration;

use async_nats::StatusCode;
use async_nats::jetstream;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use bytes::Bytes;
use futures_util::future::select_ok;
use futures_util::{FutureExt, StreamExt};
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
const CREATE_AFTER: [Duration; 4] = [
    Duration::ZERO,
    Duration::from_millis(400),
    Duration::from_millis(800),
    Duration::from_millis(1200),
];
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
    // For a while after a server has died, consumers are still placed on it, and never answer.
    let create = |delay| {
        let config = config.clone();
        Box::pin(sleep(delay).then(|()| topic.stream.create_consumer(config)))
    };
    let consumer = timeout(SILENCE, select_ok(CREATE_AFTER.map(create))).await??.0;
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
            // A replica that is behind starts where it has got to.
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
