//! Pulls from a source's durable consumer, and follows how far it has come.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::{self, Context};
use async_nats::{Client, StatusCode, Subscriber};
use futures_util::StreamExt;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::gaps::{Coverage, Gap, Mark, Position};
use super::info::{ConsumerInfo, StreamInfo, request};
use super::unreadable::{Unreadable, examine_next};
use super::{NatsSourceSpec, TIMEOUT, setup};
use crate::engine::roles::Fault;
use crate::net::excerpt;

/// How long a pull waits for its first message.
const WAIT: Duration = Duration::from_millis(100);
/// A pull stops here, or at one message if the server allows larger ones.
const PULL_BYTES: usize = 4 << 20;
/// Well inside what a client buffers for a subscription.
const PULL_MESSAGES: usize = 4096;
/// The most that is put back in order after a crash.
const RECOVERY_BYTES: usize = 32 << 20;
/// Room for a message's subjects, which count against a pull's bytes.
const SUBJECT_BYTES: usize = 16 << 10;
/// How often an idle source asks whether the server holds messages back, or has removed some.
const INSPECT_INTERVAL: Duration = Duration::from_millis(250);
/// In the status that ends a pull, how many of the messages asked for were not sent.
const UNSENT_HEADER: &str = "Nats-Pending-Messages";
/// How late the server's timer for redeliveries may be.
const TIMER_SLACK: Duration = Duration::from_millis(500);

pub(super) struct Attachment {
    client: Client,
    context: Context,
    /// As of the last inspection.
    consumer: ConsumerInfo,
    coverage: Coverage,
    /// Whether the user is allowed to ask about the stream.
    sees_stream: bool,
    /// `None` before the first.
    last_inspection: Option<Instant>,
    /// Whether the last pull found nothing.
    was_idle: bool,
    inbox: String,
    replies: Subscriber,
    pulls: u64,
    /// The client's count of connections. After another, some replies may have been lost.
    connects: u64,
    /// By then the server will hand out again what was delivered before and not acknowledged.
    /// Pulling sooner would let newer messages overtake those.
    hold_until: Option<Instant>,
    /// Those messages, by their place in the stream, until the host has room for them.
    recovered: BTreeMap<u64, jetstream::Message>,
    /// The messages that may have broken the last connection, and have yet to be examined.
    suspects: Option<RangeInclusive<u64>>,
}

#[derive(Default)]
pub(super) struct Pulled {
    pub messages: Vec<jetstream::Message>,
    pub unreadable: Vec<Unreadable>,
    pub gap: Option<Gap>,
    /// Whether the server would send no more.
    pub is_drained: bool,
    /// Whether it also has no more. One that is paused, or waits for acknowledgements, sends none.
    pub is_caught_up: bool,
    /// How many more it has, if it has said.
    pub lag: Option<u64>,
}

impl Attachment {
    pub async fn new(
        spec: &NatsSourceSpec,
        client: Client,
        context: Context,
        after_broken_pull: bool,
    ) -> Result<Self, Fault> {
        let connects = client.statistics().connects.load(Ordering::Relaxed);
        let consumer = setup::consumer(&context, spec).await?;
        let hold_until = (consumer.num_ack_pending > 0)
            .then(|| Instant::now() + consumer.config.common.ack_wait + TIMER_SLACK);
        let suspects = (after_broken_pull && consumer.num_ack_pending > 0)
            .then_some(consumer.ack_floor.stream_sequence + 1..=consumer.delivered.stream_sequence);
        let inbox = client.new_inbox();
        let replies = client.subscribe(format!("{inbox}.*")).await.map_err(lost)?;
        Ok(Self {
            client,
            context,
            consumer,
            coverage: Coverage::Unknown,
            sees_stream: true,
            last_inspection: None,
            was_idle: false,
            inbox,
            replies,
            pulls: 0,
            connects,
            hold_until,
            recovered: BTreeMap::new(),
            suspects,
        })
    }

    pub fn stream(&self) -> &str {
        &self.consumer.stream_name
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// Whether the last inspection found every message delivered and acknowledged.
    pub fn is_settled(&self) -> bool {
        self.consumer.num_pending == 0 && self.consumer.num_ack_pending == 0
    }

    /// Takes what is there, up to `limit`. After a fault, attach anew: the server will hand out
    /// again whatever it had sent.
    pub async fn pull(&mut self, limit: usize, position: &mut Position) -> Result<Pulled, Fault> {
        let Some(last_inspection) = self.last_inspection else {
            // Deliveries that are repeated would hide what was removed while the source was away.
            return Ok(Pulled { gap: self.inspect(position).await?, ..Pulled::default() });
        };
        if let Some(suspects) = self.suspects.take() {
            return Ok(Pulled { unreadable: self.examine(suspects).await?, ..Pulled::default() });
        }
        let mut pulled = self.pull_in_order(limit).await?;
        if let Some(last) = pulled.messages.last() {
            pulled.lag = Some(last.info().map_err(lost)?.pending);
            pulled.is_caught_up = pulled.is_drained && pulled.lag == Some(0);
            pulled.gap = self.gap_before(&pulled.messages, position).await?;
        } else if pulled.is_drained
            && (last_inspection.elapsed() >= INSPECT_INTERVAL || !self.was_idle)
        {
            pulled.gap = self.inspect(position).await?;
            pulled.lag = Some(self.consumer.num_pending);
            pulled.is_caught_up = !self.consumer.paused && self.consumer.num_pending == 0;
        }
        self.was_idle = pulled.is_drained && pulled.messages.is_empty();
        Ok(pulled)
    }

    async fn inspect(&mut self, position: &mut Position) -> Result<Option<Gap>, Fault> {
        let stream = self.stream_info().await;
        self.consumer = self.consumer_info().await?;
        let stream = match stream {
            // The server has answered for the consumer, and it is silent where it denies.
            Err(fault) if self.last_inspection.is_none() && self.check_connection().is_ok() => {
                tracing::warn!(
                    "cannot tell what the stream `{0}` removes unread; let the user publish to \
                     `$JS.API.STREAM.INFO.{0}` ({fault})",
                    self.stream()
                );
                self.sees_stream = false;
                None
            }
            stream => stream?,
        };
        self.last_inspection = Some(Instant::now());
        self.coverage = Coverage::of(&self.consumer, stream.as_ref().map(|it| &it.config));
        position.follow(&self.consumer, stream.as_ref());
        Ok(stream.and_then(|it| position.catch_up(&self.consumer, it.state, self.coverage)))
    }

    async fn gap_before(
        &self,
        messages: &[jetstream::Message],
        position: &mut Position,
    ) -> Result<Option<Gap>, Fault> {
        let infos = messages.iter().filter_map(|message| message.info().ok());
        let marks = Vec::from_iter(infos.filter(|info| info.delivered == 1).map(|info| Mark {
            sequence: info.stream_sequence,
            deliveries: info.consumer_sequence,
        }));
        let may_have_gap = self.coverage != Coverage::Unknown && position.skips(&marks);
        let stream = if may_have_gap { self.stream_info().await? } else { None };
        Ok(position.advance(&marks, self.coverage, stream.map_or(0, |it| it.state.first_seq)))
    }

    /// Examines suspects for about as long as a pull waits, and keeps the rest for later.
    async fn examine(
        &mut self,
        mut suspects: RangeInclusive<u64>,
    ) -> Result<Vec<Unreadable>, Fault> {
        let (mut found, until) = (Vec::new(), Instant::now() + WAIT);
        while !suspects.is_empty() {
            if Instant::now() >= until {
                self.suspects = Some(suspects);
                break;
            }
            match examine_next(&self.context, &self.consumer, &mut suspects).await {
                Ok(unreadable) => found.extend(unreadable),
                // Most connections break for other reasons, so the source tries to go on.
                Err(fault) => {
                    self.check_connection()?;
                    tracing::warn!(
                        "cannot look for unreadable headers in the stream `{0}`; let the user \
                         publish to `$JS.API.STREAM.MSG.GET.{0}` ({fault})",
                        self.stream()
                    );
                    break;
                }
            }
        }
        Ok(found)
    }

    async fn pull_in_order(&mut self, limit: usize) -> Result<Pulled, Fault> {
        if let Some(until) = self.hold_until {
            sleep(WAIT).await;
            let unacknowledged = self.consumer_info().await?.num_ack_pending;
            if Instant::now() < until && unacknowledged > 0 {
                return Ok(Pulled::default());
            }
            self.hold_until = None;
            self.recover(unacknowledged).await?;
        }
        if self.recovered.is_empty() {
            return self.pull_from_server(limit, PULL_BYTES).await;
        }
        let oldest = std::iter::from_fn(|| self.recovered.pop_first()).take(limit);
        Ok(Pulled { messages: oldest.map(|(_, message)| message).collect(), ..Pulled::default() })
    }

    /// Gathers what comes again, which the server sends in the order of its timers.
    async fn recover(&mut self, count: usize) -> Result<(), Fault> {
        let (mut bytes, mut has_more) = (0, true);
        while has_more && self.recovered.len() < count && bytes < RECOVERY_BYTES {
            let limit = count - self.recovered.len();
            let pulled = self.pull_from_server(limit, RECOVERY_BYTES).await?;
            has_more = !pulled.is_drained;
            for message in pulled.messages {
                let info = message.info().map_err(lost)?;
                // After a new message, the rest are in the hands of other hosts.
                has_more &= info.delivered > 1;
                bytes += message.length;
                self.recovered.insert(info.stream_sequence, message);
            }
        }
        Ok(())
    }

    async fn pull_from_server(&mut self, limit: usize, max_bytes: usize) -> Result<Pulled, Fault> {
        self.pulls += 1;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let (batch, max_bytes) = self.ask(limit, max_bytes, &reply).await?;
        let (mut messages, mut bytes, mut is_drained) = (Vec::new(), 0, false);
        let mut expected = batch;
        while messages.len() < expected && bytes < max_bytes {
            let message = self.next_reply().await?;
            if message.reply.is_some() {
                bytes += message.length;
                messages.push(jetstream::Message { message, context: self.context.clone() });
            } else if message.subject.as_str() == reply {
                // The status that ends a pull can overtake messages that wait to be replicated.
                let unsent = message.headers.as_ref().and_then(|it| it.get(UNSENT_HEADER));
                let unsent = unsent.and_then(|count| count.as_str().parse().ok());
                expected = unsent.map_or(messages.len(), |unsent| batch.saturating_sub(unsent));
                let status = message.description.unwrap_or_default();
                is_drained =
                    matches!(message.status, Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT));
                let is_full = status == "Batch Completed" || status.contains("Exceeds MaxBytes");
                if !(is_drained || (is_full && expected > 0)) {
                    return Err(lost(if status.is_empty() { "it is gone" } else { &status }));
                }
            }
        }
        self.check_connection()?;
        Ok(Pulled { messages, is_drained, ..Pulled::default() })
    }

    /// Asks within the consumer's own limits, and returns for how many messages and bytes.
    async fn ask(
        &self,
        limit: usize,
        max_bytes: usize,
        reply: &str,
    ) -> Result<(usize, usize), Fault> {
        let ConsumerInfo { stream_name, name, config, .. } = &self.consumer;
        let config = &config.common;
        let within = |wanted: usize, most: i64| match usize::try_from(most) {
            Ok(most @ 1..) => wanted.min(most),
            _ => wanted,
        };
        let batch = within(
            within(limit.min(PULL_MESSAGES), config.max_batch),
            (config.max_ack_pending + 1) / 2,
        );
        let max_bytes =
            within(max_bytes.max(self.client.max_payload() + SUBJECT_BYTES), config.max_bytes);
        let wait = if config.max_expires.is_zero() { WAIT } else { WAIT.min(config.max_expires) };
        // With both `no_wait` and `expires`, the server waits only while it has nothing.
        let request = json!({
            "batch": batch, "max_bytes": max_bytes, "no_wait": true, "expires": wait.as_nanos(),
        });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream_name}.{name}");
        let sent =
            self.client.publish_with_reply(subject, reply.to_owned(), request.to_string().into());
        timeout(TIMEOUT, sent).await.map_err(lost)?.map_err(lost)?;
        Ok((batch, max_bytes))
    }

    async fn next_reply(&mut self) -> Result<async_nats::Message, Fault> {
        for _ in 0..TIMEOUT.as_millis() / WAIT.as_millis() {
            if let Ok(Some(reply)) = timeout(WAIT, self.replies.next()).await {
                return Ok(reply);
            }
            self.check_connection()?;
        }
        Err(lost(format_args!("no answer came in {TIMEOUT:?}")))
    }

    fn check_connection(&self) -> Result<(), Fault> {
        let is_unbroken = self.client.connection_state() == State::Connected
            && self.client.statistics().connects.load(Ordering::Relaxed) == self.connects;
        is_unbroken.then_some(()).ok_or_else(|| lost("the connection broke"))
    }

    async fn consumer_info(&self) -> Result<ConsumerInfo, Fault> {
        let subject = format!("CONSUMER.INFO.{}.{}", self.stream(), self.consumer.name);
        request(&self.context, subject, json!({})).await?.map_err(lost)
    }

    async fn stream_info(&self) -> Result<Option<StreamInfo>, Fault> {
        if !self.sees_stream {
            return Ok(None);
        }
        let subject = format!("STREAM.INFO.{}", self.stream());
        request(&self.context, subject, json!({})).await?.map_err(lost)
    }
}

fn lost(why: impl ToString) -> Fault {
    let why = excerpt(why.to_string().as_bytes());
    Fault::unavailable(format_args!("cannot pull from the NATS consumer: {why}"))
}
