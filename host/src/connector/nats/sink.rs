//! Publishes to a stream, many messages at a time, and waits until the stream has each.

use std::error::Error;

use async_nats::header::{HeaderMap, HeaderValue, NATS_MESSAGE_ID};
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, ErrorCode};
use bytes::Bytes;
use bytesize::ByteSize;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout_at};

use super::setup::no_stream;
use super::{KEY, LABEL, Link, MAX_SUBJECT_BYTES, TIMEOUT};
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler};
use crate::message::{Batch, Message, trace};
use crate::net::excerpt;
use crate::net::nats_client::{NatsSpec, token};

/// The most messages, and about the most bytes, that await the stream's answer.
const WINDOW: usize = 4096;
const WINDOW_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct NatsSinkSpec {
    pub nats: NatsSpec,
    /// `{key}` and `{label}` in it are filled in.
    pub subject: String,
}

pub struct NatsSink {
    link: Link,
    subject: String,
    /// Ends each `Nats-Msg-Id`, or a stream would drop the copy that a second sink sends it.
    id_suffix: String,
}

impl NatsSink {
    /// It connects at its first batch.
    pub fn new(node: &str, spec: &NatsSinkSpec) -> Self {
        let link = Link::new(&spec.nats, node);
        Self { link, subject: spec.subject.clone(), id_suffix: header_text(node) }
    }

    fn subject(&self, message: Message<'_>) -> String {
        match self.subject.contains('{') {
            true => (self.subject.replace("{key}", &token(message.key)))
                .replace("{label}", &token(message.label)),
            false => self.subject.clone(),
        }
    }

    fn publication(&self, message: Message<'_>) -> PublishMessage {
        let mut headers = HeaderMap::new();
        let id = format!("{}.{}", message.id, self.id_suffix);
        headers.insert(NATS_MESSAGE_ID, HeaderValue::from_lossy(&id));
        for (name, text) in [(KEY, message.key), (LABEL, message.label)] {
            if !text.is_empty() {
                headers.insert(name, HeaderValue::from_lossy(&header_text(text)));
            }
        }
        // Some servers look for their own headers also inside another's value.
        for (name, text) in trace::headers(message.properties).filter(|it| !it.1.contains("Nats-"))
        {
            headers.insert(name, HeaderValue::from_lossy(&text));
        }
        PublishMessage::build().headers(headers).payload(Bytes::copy_from_slice(message.value))
    }

    /// Sends a window of messages from `first` on, and returns what came of each.
    async fn send(&mut self, batch: &Batch, first: usize) -> Result<Vec<Result<(), Fault>>, Fault> {
        let (client, context) = self.link.connect().await?;
        let (mut sent, mut bytes) = (Vec::new(), 0);
        for message in (first..batch.len()).take(WINDOW).map(|index| batch.get(index)) {
            let subject = self.subject(message);
            if subject.len() > MAX_SUBJECT_BYTES {
                sent.push(Err(Fault::failed(format_args!(
                    "its subject would be over {MAX_SUBJECT_BYTES} bytes; shorten its key or label"
                ))));
                continue;
            }
            let answer = context.send_publish(subject, self.publication(message)).await;
            let answer = answer.map_err(|error| self.fault(&error, message, client.max_payload()));
            let is_down = answer.as_ref().is_err_and(|fault| !fault.is_final());
            sent.push(answer);
            bytes += message.value.len();
            if is_down || bytes >= WINDOW_BYTES {
                break;
            }
        }
        let (mut outcomes, mut deadline) = (Vec::new(), Instant::now() + TIMEOUT);
        for (index, answer) in (first..).zip(sent) {
            let answer = match answer {
                Ok(answer) => timeout_at(deadline, answer).await,
                Err(fault) => {
                    outcomes.push(Err(fault));
                    continue;
                }
            };
            if matches!(answer, Ok(Ok(_))) {
                deadline = Instant::now() + TIMEOUT;
            }
            let answer = answer.unwrap_or_else(|_| Err(PublishErrorKind::TimedOut.into()));
            let fault = |error| self.fault(&error, batch.get(index), client.max_payload());
            outcomes.push(answer.map(drop).map_err(fault));
        }
        Ok(outcomes)
    }

    fn fault(&self, error: &PublishError, message: Message<'_>, max_payload: usize) -> Fault {
        let (subject, size) = (self.subject(message), message.value.len());
        let refusal = error.source().and_then(|it| it.downcast_ref::<jetstream::Error>());
        match (error.kind(), refusal.map(jetstream::Error::error_code)) {
            (PublishErrorKind::MaxPayloadExceeded, _) => Fault::failed(format_args!(
                "its {size} bytes and its headers are over the NATS server's limit of {}; raise \
                 `max_payload` there",
                ByteSize(max_payload as u64)
            )),
            (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)) => Fault::failed(format_args!(
                "its {size} bytes and its headers are over the stream's limit; raise its `max_msg_size`"
            )),
            (_, Some(ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM)) => Fault::failed(
                "its key and label are too long for a message's headers; shorten them",
            ),
            (PublishErrorKind::StreamNotFound, _) => no_stream(&subject),
            (PublishErrorKind::TimedOut, _) => Fault::unavailable(format_args!(
                "no stream answered for `{subject}` in {TIMEOUT:?}; check that one has this \
                 subject, and that the user may publish to it"
            )),
            _ => {
                let why = refusal.map_or_else(|| error.to_string(), ToString::to_string);
                let why = excerpt(why.as_bytes());
                Fault::unavailable(format_args!("JetStream did not take `{subject}`: {why}"))
            }
        }
    }
}

/// Some servers look for their own headers anywhere, also inside another's value.
fn header_text(text: &str) -> String {
    token(text).replace("Nats-", "Nats%2D")
}

impl Handler for NatsSink {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let mut next = 0;
        while next < batch.len() {
            let sent = Handle::current().block_on(self.send(batch, next));
            let outcomes = sent.unwrap_or_else(|fault| vec![Err(fault)]);
            let some_got_through = outcomes.iter().any(Result::is_ok);
            let mut is_down = false;
            for outcome in outcomes {
                if let Err(mut fault) = outcome {
                    // Then the fault is with its own subject, which must not pause the others.
                    if some_got_through && fault.kind == FaultKind::Unavailable {
                        fault.kind = FaultKind::Retry;
                    }
                    is_down |= fault.kind == FaultKind::Unavailable;
                    out.fail(next, fault);
                }
                next += 1;
            }
            if is_down {
                out.fail_from(next, batch, &Fault::new(FaultKind::Deferred, "NATS is unavailable"));
                break;
            }
        }
        Ok(())
    }
}
