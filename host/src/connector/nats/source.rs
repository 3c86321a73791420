//! Reads a stream, and acknowledges each message once the host has stored it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use async_nats::Subject;
use async_nats::header::NATS_MESSAGE_ID;
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::consumer::{Attachment, Pulled};
use super::gaps::{Coverage, Gap, Position};
use super::unreadable::Unreadable;
use super::{KEY, LABEL, Link, TIMEOUT};
use crate::codec::Naming;
use crate::connector::name_batch;
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::engine::rows::{decode, encode};
use crate::engine::settings::Memory;
use crate::message::{Batch, Id, Message, Millis, PropertiesBuf, Reason, Scrap, trace};
use crate::net::nats_client::NatsSpec;

/// The name of the one position that the source stores.
const POSITION: &str = "consumer";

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
    /// Whether the last pull failed, which a message that the client cannot read may have caused.
    pull_broke: bool,
    position: Position,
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
            pull_broke: false,
            position: Position::default(),
            unstored: VecDeque::new(),
        }
    }

    async fn fetch(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        let mut attachment = match self.attachment.take().filter(|_| self.link.client().is_some()) {
            Some(attachment) => attachment,
            None => {
                let (client, context) = self.link.connect().await?;
                Attachment::new(&self.spec, client, context, self.pull_broke).await?
            }
        };
        let mut position = self.position.clone();
        let pulled = attachment.pull(poll.limit, &mut position).await;
        self.pull_broke = pulled.is_err();
        let Pulled { messages, unreadable, gap, is_drained, is_caught_up, lag } = pulled?;
        let is_idle = messages.is_empty();
        let progress = match is_idle || is_drained {
            _ if !self.watches && is_idle && is_caught_up && attachment.is_settled() => {
                Progress::Ended
            }
            true => Progress::Paused(Duration::ZERO),
            false => Progress::More,
        };
        let mut origins = Vec::with_capacity(messages.len());
        for delivery in &messages {
            let info = delivery.info().map_err(|error| {
                Fault::unavailable(format_args!("a message is not from JetStream: {error}"))
            })?;
            origins.push((info.stream_sequence, info.published.unix_timestamp_nanos()));
        }
        let stream = attachment.stream();
        let batch = self.read(stream, messages.iter().map(|it| &it.message), &origins);
        let published = origins.last().and_then(|(_, it)| Millis::try_from(it / 1_000_000).ok());
        let read_up_to =
            if is_caught_up { Some(poll.now) } else { published.map(|time| time.min(poll.now)) };

        let mut scrap =
            Vec::from_iter(gap.map(|gap| self.gone(stream, gap, attachment.coverage())));
        for found in &unreadable {
            // One whose acknowledgement was lost is found again.
            if found.sequence > position.last_unreadable {
                position.last_unreadable = found.sequence;
                scrap.push(self.malformed(stream, found));
            }
        }
        let taken = messages.into_iter().map(|it| it.message);
        let taken = taken.chain(unreadable.into_iter().map(|it| it.message));
        let acks = Vec::from_iter(taken.filter_map(|message| message.reply));
        let awaits_ack = !acks.is_empty();
        self.unstored.extend(awaits_ack.then_some(acks));
        let mut positions = Vec::new();
        if awaits_ack || position != self.position {
            positions.push((POSITION.to_owned(), Some(encode(&position))));
        }
        (self.attachment, self.position) = (Some(attachment), position);
        Ok(Fetched {
            batch,
            scrap,
            positions,
            progress,
            read_up_to,
            lag,
            awaits_ack,
            ..Fetched::default()
        })
    }

    /// `origins` has each message's number in the stream, and when it entered it, in nanoseconds.
    fn read<'a>(
        &self,
        stream: &str,
        messages: impl Iterator<Item = &'a async_nats::Message> + Clone,
        origins: &[(u64, i128)],
    ) -> Batch {
        let naming = &self.naming;
        let key_field = naming.key.as_ref().or(naming.conveyor_key.as_ref());
        let bytes = messages.clone().map(|it| it.payload.len()).sum();
        let mut batch = Batch::with_capacity(origins.len(), bytes);
        let (mut properties, mut plain_subject) = (PropertiesBuf::default(), None);
        for (message, &(sequence, nanos)) in messages.zip(origins) {
            let subject = message.subject.as_str();
            let header = |name| message.headers.as_ref()?.get(name).map(|it| it.as_str());
            let id = match header(NATS_MESSAGE_ID).filter(|id| !id.is_empty()) {
                // Publishers give one id, such as an order's, to its events on several subjects.
                Some(id) => Id::of(id).child(Id::of(subject), 0).child(self.node, 0),
                // The time tells a stream from an earlier one of its name.
                None => Id::of(stream).child(self.node, sequence).child(self.node, nanos as u64),
            };
            let text = |name, wanted: bool| match header(name).filter(|_| wanted) {
                Some(text) => percent_decode_str(text).decode_utf8_lossy(),
                None => Cow::Borrowed(""),
            };
            let mut headers = header_properties(message).peekable();
            // Most messages share their properties with the one before.
            if headers.peek().is_some() || plain_subject != Some(subject) {
                plain_subject = headers.peek().is_none().then_some(subject);
                let mut all =
                    Vec::from_iter(headers.chain([(SUBJECT_PROPERTY.into(), subject.into())]));
                trace::adopt(&mut all, HEADER_PROPERTY);
                properties = all.into_iter().collect();
            }
            batch.push(Message {
                id,
                key: &text(KEY, key_field.is_none()),
                label: &text(LABEL, naming.conveyor_label.is_none()),
                value: &message.payload,
                properties: properties.view(),
                ..Message::default()
            });
        }
        name_batch(batch, key_field, naming.label.as_deref())
    }

    fn malformed(&self, stream: &str, found: &Unreadable) -> Scrap {
        let origin = (found.sequence, found.published.as_nanosecond());
        let batch = self.read(stream, [&found.message].into_iter(), &[origin]);
        let error = format!(
            "message {} of the stream `{stream}` has a header or subject that is malformed or not \
             UTF-8; a replay sends it on with what can be read of them",
            found.sequence
        );
        Scrap::of(batch.get(0), Reason::Malformed, error)
    }

    fn gone(&self, stream: &str, Gap { first, last, count }: Gap, coverage: Coverage) -> Scrap {
        let doubt = if coverage == Coverage::Whole { "" } else { ", perhaps of other subjects" };
        let error = format!(
            "the stream `{stream}` removed {count} of its messages {first} to {last} unread{doubt}; \
             have them published again, and raise its limits"
        );
        let report = Message { id: Id::of(stream).child(self.node, first), ..Message::default() };
        Scrap::of(report, Reason::Gone, error)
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
    /// The server knows where to go on. The position only tells what it has skipped.
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.iter().find(|(name, _)| name == POSITION);
        let position = stored.map(|(_, bytes)| decode(bytes)).transpose();
        self.position = position.map_err(Fault::failed)?.unwrap_or_default();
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
