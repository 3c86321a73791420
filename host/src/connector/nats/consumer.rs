//! A source's durable consumer: found or made, checked, and pulled from.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::consumer::{AckPolicy, Config, Consumer, Info};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::ConsumerErrorKind;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, StatusCode, Subscriber};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{NatsSourceSpec, TIMEOUT};
use crate::connector::excerpt;
use crate::engine::roles::Fault;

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
/// Enough for several hosts that each have some pulls between the server and the disk.
const MAX_ACK_PENDING: i64 = 100_000;
/// How late the server's timer for redeliveries may be.
const TIMER_SLACK: Duration = Duration::from_millis(500);

pub(super) struct Attachment {
    client: Client,
    context: Context,
    consumer: Consumer<Config>,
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
}

pub(super) struct Pulled {
    pub messages: Vec<jetstream::Message>,
    /// Whether the server had no more.
    pub is_drained: bool,
}

impl Attachment {
    pub async fn new(
        spec: &NatsSourceSpec,
        client: Client,
        context: Context,
    ) -> Result<Self, Fault> {
        let connects = client.statistics().connects.load(Ordering::Relaxed);
        let stream = match &spec.stream {
            Some(stream) => stream.clone(),
            None => find_stream(&context, spec.subject.as_deref().unwrap_or_default()).await?,
        };
        let consumer = find_or_make(&context, &stream, spec).await?;
        let Info { config, num_ack_pending, .. } = consumer.cached_info();
        if let Some(flaw) = flaw(config, spec) {
            return Err(Fault::failed(format_args!(
                "the consumer `{}` of the stream `{stream}` {flaw}; change or delete it, or name \
                 another `consumer`",
                spec.consumer
            )));
        }
        let hold_until =
            (*num_ack_pending > 0).then(|| Instant::now() + config.ack_wait + TIMER_SLACK);
        let inbox = client.new_inbox();
        let replies = client.subscribe(format!("{inbox}.*")).await.map_err(lost)?;
        let recovered = BTreeMap::new();
        Ok(Self {
            client,
            context,
            consumer,
            inbox,
            replies,
            pulls: 0,
            connects,
            hold_until,
            recovered,
        })
    }

    /// Takes what is there, up to `limit`. After a fault, attach anew: the server will hand out
    /// again whatever it had sent.
    pub async fn pull(&mut self, limit: usize) -> Result<Pulled, Fault> {
        if let Some(until) = self.hold_until {
            sleep(WAIT).await;
            let unacknowledged = self.info().await?.num_ack_pending;
            if Instant::now() < until && unacknowledged > 0 {
                return Ok(Pulled { messages: Vec::new(), is_drained: false });
            }
            self.hold_until = None;
            self.recover(unacknowledged).await?;
        }
        if self.recovered.is_empty() {
            return self.pull_from_server(limit, PULL_BYTES).await;
        }
        let oldest = std::iter::from_fn(|| self.recovered.pop_first()).take(limit);
        Ok(Pulled { messages: oldest.map(|(_, message)| message).collect(), is_drained: false })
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
        let (limit, max_bytes) = self.ask(limit, max_bytes, &reply).await?;
        let (mut messages, mut bytes, mut is_drained) = (Vec::new(), 0, false);
        while messages.len() < limit && bytes < max_bytes {
            let message = self.next_reply().await?;
            if message.reply.is_some() {
                bytes += message.length;
                messages.push(jetstream::Message { message, context: self.context.clone() });
            } else if message.subject.as_str() == reply {
                let status = message.description.unwrap_or_default();
                is_drained =
                    matches!(message.status, Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT));
                if is_drained || (status.contains("Exceeds MaxBytes") && !messages.is_empty()) {
                    break;
                }
                return Err(lost(if status.is_empty() { "it is gone" } else { &status }));
            }
        }
        self.check_connection()?;
        Ok(Pulled { messages, is_drained })
    }

    /// Asks within the consumer's own limits, and returns for how many messages and bytes.
    async fn ask(
        &self,
        limit: usize,
        max_bytes: usize,
        reply: &str,
    ) -> Result<(usize, usize), Fault> {
        let Info { stream_name, name, config, .. } = self.consumer.cached_info();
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
        let why = "the connection broke; if it does at every pull, remove from the stream the \
                   message whose headers are not UTF-8";
        is_unbroken.then_some(()).ok_or_else(|| lost(why))
    }

    /// Whether every message has been delivered and acknowledged.
    pub async fn is_settled(&self) -> Result<bool, Fault> {
        self.info().await.map(|info| info.num_pending == 0 && info.num_ack_pending == 0)
    }

    async fn info(&self) -> Result<Info, Fault> {
        self.consumer.get_info().await.map_err(lost)
    }
}

fn lost(why: impl ToString) -> Fault {
    let why = excerpt(why.to_string().as_bytes());
    Fault::unavailable(format_args!("cannot pull from the NATS consumer: {why}"))
}

fn no_jetstream(why: impl ToString) -> Fault {
    Fault::unavailable(format_args!(
        "cannot ask JetStream: {}; check that it is enabled, and that the user may publish to `$JS.API.>`",
        excerpt(why.to_string().as_bytes())
    ))
}

async fn find_stream(context: &Context, subject: &str) -> Result<String, Fault> {
    #[derive(Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    let answer = context.request("STREAM.NAMES", &json!({ "subject": subject })).await;
    let mut streams = match answer.map_err(no_jetstream)? {
        Response::Ok(Names { streams }) => streams.unwrap_or_default(),
        Response::Err { error } => return Err(no_jetstream(error)),
    };
    match streams.len() {
        0 => Err(no_stream(subject)),
        1 => Ok(streams.remove(0)),
        _ => Err(Fault::failed(format_args!(
            "`{subject}` is in several streams ({}); choose one with `stream`",
            excerpt(streams.join(", ").as_bytes())
        ))),
    }
}

pub(super) fn no_stream(subject: &str) -> Fault {
    Fault::unavailable(format_args!(
        "no JetStream stream has the subject `{subject}`; add one, as with `nats stream add`"
    ))
}

async fn find_or_make(
    context: &Context,
    stream: &str,
    spec: &NatsSourceSpec,
) -> Result<Consumer<Config>, Fault> {
    let code = |kind| match kind {
        ConsumerErrorKind::JetStream(error) => Some((error.code(), error.error_code())),
        _ => None,
    };
    let mut found = context.get_consumer_from_stream(&spec.consumer, stream).await;
    if let Err(error) = &found
        && let Some((_, ErrorCode::CONSUMER_NOT_FOUND)) = code(error.kind())
    {
        let config = Config {
            durable_name: Some(spec.consumer.clone()),
            filter_subject: spec.subject.clone().unwrap_or_default(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: spec.ack_wait,
            max_ack_pending: MAX_ACK_PENDING,
            ..Config::default()
        };
        found = context.create_consumer_on_stream(config, stream).await;
    }
    found.map_err(|error| match code(error.kind()) {
        Some((_, ErrorCode::STREAM_NOT_FOUND)) => Fault::unavailable(format_args!(
            "JetStream has no stream `{stream}`; add it, as with `nats stream add`"
        )),
        Some((400, _)) => Fault::failed(format_args!(
            "the stream `{stream}` refuses the consumer `{}`: {}; check `subject`, or make the consumer yourself",
            spec.consumer,
            excerpt(error.to_string().as_bytes())
        )),
        _ => no_jetstream(error),
    })
}

/// What could lose or change messages in the config that the server holds. A server ignores
/// settings that it does not know, so a new consumer is checked too.
fn flaw(config: &Config, spec: &NatsSourceSpec) -> Option<String> {
    let flaws = [
        (config.deliver_subject.is_some(), "is a push consumer"),
        (config.ack_policy != AckPolicy::Explicit, "does not have explicit acknowledgement"),
        (config.max_deliver > 0, "gives a message up after `max_deliver` deliveries"),
        (config.headers_only, "delivers only headers"),
    ];
    let filter = if config.filter_subject.is_empty() { ">" } else { &config.filter_subject };
    match flaws.iter().find(|(is_flawed, _)| *is_flawed) {
        Some((_, flaw)) => Some((*flaw).to_owned()),
        None => (spec.subject.as_ref())
            .filter(|subject| *subject != filter)
            .map(|subject| format!("reads `{}`, not `{subject}`", excerpt(filter.as_bytes()))),
    }
}
