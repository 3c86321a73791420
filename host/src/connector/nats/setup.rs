//! Finds or makes a source's durable consumer, and checks it.

use async_nats::jetstream::consumer::{AckPolicy, Config};
use async_nats::jetstream::{self, Context, ErrorCode};
use serde::Deserialize;
use serde_json::json;

use super::NatsSourceSpec;
use super::info::{ConsumerConfig, ConsumerInfo, no_jetstream, request};
use crate::engine::roles::Fault;
use crate::net::excerpt;

/// Enough for several hosts that each have some pulls between the server and the disk.
const MAX_ACK_PENDING: i64 = 100_000;

pub(super) async fn consumer(
    context: &Context,
    spec: &NatsSourceSpec,
) -> Result<ConsumerInfo, Fault> {
    let stream = match &spec.stream {
        Some(stream) => stream.clone(),
        None => find_stream(context, spec.subject.as_deref().unwrap_or_default()).await?,
    };
    let consumer = find_or_make(context, &stream, spec).await?;
    match flaw(&consumer.config, spec) {
        Some(flaw) => Err(Fault::failed(format_args!(
            "the consumer `{}` of the stream `{stream}` {flaw}; change or delete it, or name \
             another `consumer`",
            spec.consumer
        ))),
        None => Ok(consumer),
    }
}

async fn find_stream(context: &Context, subject: &str) -> Result<String, Fault> {
    #[derive(Deserialize)]
    struct Names {
        streams: Option<Vec<String>>,
    }
    let answer = request(context, "STREAM.NAMES".into(), json!({ "subject": subject })).await?;
    let Names { streams } = answer.map_err(no_jetstream)?;
    let mut streams = streams.unwrap_or_default();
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
) -> Result<ConsumerInfo, Fault> {
    let name = &spec.consumer;
    let make = |max_ack_pending| {
        let config = Config {
            name: Some(name.clone()),
            durable_name: Some(name.clone()),
            filter_subject: spec.subject.clone().unwrap_or_default(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: spec.ack_wait,
            max_ack_pending,
            ..Config::default()
        };
        let body = json!({ "stream_name": stream, "config": config });
        let filter = spec.subject.as_ref().map(|it| format!(".{it}")).unwrap_or_default();
        request(context, format!("CONSUMER.CREATE.{stream}.{name}{filter}"), body)
    };
    let is = |found: &Result<ConsumerInfo, jetstream::Error>, code| {
        found.as_ref().is_err_and(|error| error.error_code() == code)
    };
    let mut found = request(context, format!("CONSUMER.INFO.{stream}.{name}"), json!({})).await?;
    if is(&found, ErrorCode::CONSUMER_NOT_FOUND) {
        found = make(MAX_ACK_PENDING).await?;
    }
    if is(&found, ErrorCode::CONSUMER_MAX_PENDING_ACK_EXCESS) {
        // The server then chooses one within the limits of itself, the account and the stream.
        found = make(0).await?;
    }
    found.map_err(|error| match (error.code(), error.error_code()) {
        (_, ErrorCode::STREAM_NOT_FOUND) => Fault::unavailable(format_args!(
            "JetStream has no stream `{stream}`; add it, as with `nats stream add`"
        )),
        (400, _) => Fault::failed(format_args!(
            "the stream `{stream}` refuses the consumer `{name}`: {}; check `subject`, or make the consumer yourself",
            excerpt(error.to_string().as_bytes())
        )),
        _ => no_jetstream(error),
    })
}

/// What could lose or change messages in the config that the server holds. A server ignores
/// settings that it does not know, so a new consumer is checked too.
fn flaw(config: &ConsumerConfig, spec: &NatsSourceSpec) -> Option<String> {
    let (filters, config) = (config.filters(), &config.common);
    let flaws = [
        (config.deliver_subject.is_some(), "is a push consumer"),
        (config.ack_policy != AckPolicy::Explicit, "does not have explicit acknowledgement"),
        (config.max_deliver > 0, "gives a message up after `max_deliver` deliveries"),
        (config.headers_only, "delivers only headers"),
    ];
    match flaws.iter().find(|(is_flawed, _)| *is_flawed) {
        Some((_, flaw)) => Some((*flaw).to_owned()),
        None => spec.subject.as_deref().filter(|subject| filters != [*subject]).map(|subject| {
            format!(
                "reads `{}`, not `{subject}` (to take what it reads, give `stream` and no `subject`)",
                excerpt(filters.join("` and `").as_bytes())
            )
        }),
    }
}
