//! Reads a stream, and acknowledges each message once the host has stored it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{Subject, jetstream};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::consumer::{Attachment, Pulled};
use super::{KEY, LABEL, Link, TIMEOUT};
use crate::config::Naming;
use crate::connector::name_batch;
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::engine::settings::Memory;
use crate::message::{Batch, Id, Message, Millis, PropertiesBuf};
use crate::nats_client::NatsSpec;

const SUBJECT_PROPERTY: &str = "nats.subject";
const HEADER_PROPERTY: &str = "nats.header.";

#[derive(Clone, Debug, PartialEq)]
pub struct NatsSourceSpec {
    pub nats: NatsSpec,
    /// Without one, the stream that has `subject`.
    pub stream: Option<String>,
    /// It may have wildcards. Without one, all of the stream.
    pub subject: Option<String>,
    /// The name of the durable consumer.
    pub consumer: String,
    /// For a consumer that the source makes.
    pub ack_wait: Duration,
    pub remember: Memory,
}

pub struct NatsSource {
    spec: NatsSourceSpec,
    node: Id,
    naming: Naming,
    /// Whether it waits for more, or ends when the stream has been read.
    watches: bool,
    link: Link,
    attachment: Option<Attachment>,
    /// Where to acknowledge each page that has yet to be stored.
    unstored: VecDeque<Vec<Subject>>,
}

impl NatsSource {
    /// It connects at its first poll.
    pub fn new(node: &str, spec: &NatsSourceSpec, naming: &Naming, watches: bool) -> Self {
        Self {
            spec: spec.clone(),
            node: Id::of(node),
            naming: naming.clone(),
            watches,
            link: Link::new(&spec.nats, node),
            attachment: None,
            unstored: VecDeque::new(),
        }
    }

    async fn fetch(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let mut attachment = match self.attachment.take().filter(|_| self.link.client().is_some()) {
            Some(attachment) => attachment,
            None => {
                let (client, context) = self.link.connect().await?;
                Attachment::new(&self.spec, client, context).await?
            }
        };
        let Pulled { messages, is_drained } = attachment.pull(poll.limit).await?;
        let may_end = !self.watches && is_drained && messages.is_empty();
        let progress = match messages.is_empty() || is_drained {
            _ if may_end && attachment.is_settled().await? => Progress::Ended,
            true => Progress::Paused(Duration::ZERO),
            false => Progress::More,
        };
        let (batch, published) = self.read(&messages)?;
        self.attachment = Some(attachment);
        let awaits_ack = !messages.is_empty();
        if awaits_ack {
            self.unstored.push_back(messages.into_iter().flat_map(|it| it.message.reply).collect());
        }
        let read_up_to =
            if is_drained { Some(poll.now) } else { published.map(|time| time.min(poll.now)) };
        Ok(Fetched { batch, progress, read_up_to, awaits_ack, ..Fetched::default() })
    }

    /// Also says when the last of them entered the stream.
    fn read(&self, deliveries: &[jetstream::Message]) -> Result<(Batch, Option<Millis>), Fault> {
        let naming = &self.naming;
        let key_field = naming.key.as_ref().or(naming.conveyor_key.as_ref());
        let bytes = deliveries.iter().map(|it| it.payload.len()).sum();
        let (mut batch, mut published) = (Batch::with_capacity(deliveries.len(), bytes), None);
        let (mut properties, mut plain_subject) = (PropertiesBuf::default(), None);
        for delivery in deliveries {
            let info = delivery.info().map_err(|error| {
                Fault::unavailable(format_args!("a message is not from JetStream: {error}"))
            })?;
            let nanos = info.published.unix_timestamp_nanos();
            published = Millis::try_from(nanos / 1_000_000).ok();
            let header = |name| delivery.headers.as_ref()?.get(name).map(|it| it.as_str());
            let id = match header(NATS_MESSAGE_ID).filter(|id| !id.is_empty()) {
                Some(id) => Id::of(id).child(self.node, 0),
                // The time tells a stream from an earlier one of its name.
                None => Id::of(info.stream)
                    .child(self.node, info.stream_sequence)
                    .child(self.node, nanos as u64),
            };
            let text = |name, wanted: bool| match header(name).filter(|_| wanted) {
                Some(text) => percent_decode_str(text).decode_utf8_lossy(),
                None => Cow::Borrowed(""),
            };
            let mut headers = header_properties(delivery).peekable();
            let subject = delivery.subject.as_str();
            // Most messages share their properties with the one before.
            if headers.peek().is_some() || plain_subject != Some(subject) {
                plain_subject = headers.peek().is_none().then_some(subject);
                properties = headers.chain([(SUBJECT_PROPERTY.into(), subject.into())]).collect();
            }
            batch.push(Message {
                id,
                key: &text(KEY, key_field.is_none()),
                label: &text(LABEL, naming.conveyor_label.is_none()),
                value: &delivery.payload,
                properties: properties.view(),
                ..Message::default()
            });
        }
        Ok((name_batch(batch, key_field, naming.label.as_deref()), published))
    }
}

fn header_properties(message: &async_nats::Message) -> impl Iterator<Item = (String, String)> {
    let headers = message.headers.iter().flat_map(|headers| headers.iter());
    headers.filter(|(name, _)| ![NATS_MESSAGE_ID, KEY, LABEL].contains(name)).map(
        |(name, values)| {
            let values = Vec::from_iter(values.iter().map(|value| value.as_str()));
            (format!("{HEADER_PROPERTY}{name}"), values.join(", "))
        },
    )
}

impl Source for NatsSource {
    /// The server keeps the position.
    fn open(&mut self, _: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        Handle::current().block_on(self.fetch(poll))
    }

    /// If an acknowledgement is lost, its message comes again and is known as a duplicate.
    fn acknowledge(&mut self) {
        let (Some(page), Some(client)) = (self.unstored.pop_front(), self.link.client()) else {
            return;
        };
        let acknowledge = async {
            for subject in page {
                client.publish(subject, Bytes::new()).await.ok()?;
            }
            client.flush().await.ok()
        };
        _ = Handle::current().block_on(timeout(TIMEOUT, acknowledge));
    }
}
