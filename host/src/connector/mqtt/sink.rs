//! Publishes at QoS 1, and waits until the broker has answered for each message.

use std::time::Duration;

use bytes::Bytes;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{Packet, PubAckReason, Publish, PublishProperties};
use tokio::time::{Instant, timeout_at};

use super::link::{Broken, ID_PROPERTY, Link};
use super::settings::{SinkSpec, is_forbidden};
use crate::connector::broker::{
    BrokerSink, KEY_HEADER, LABEL_HEADER, Miss, Outcome, Publisher, TIMEOUT, connecting, escape,
};
use crate::engine::roles::{Fault, Handler};
use crate::message::{Message, trace};
use crate::net::broker::MAX_TEXT_BYTES;
use crate::net::excerpt;

pub(super) fn new(spec: &SinkSpec, node: &str) -> Box<dyn Handler> {
    let empty_levels = empty_levels(&spec.topic.sample("x"));
    let id_suffix = property_text(node);
    Box::new(BrokerSink(Topic { spec: spec.clone(), empty_levels, id_suffix, link: None }))
}

struct Topic {
    spec: SinkSpec,
    /// How many the template itself has.
    empty_levels: usize,
    /// Ends each id, or a source would drop the copy that a second sink sends it.
    id_suffix: String,
    link: Option<Link>,
}

impl Publisher for Topic {
    async fn publish(&mut self, messages: &[Message<'_>]) -> Result<Vec<Outcome>, Fault> {
        let mut link = self.connect().await?;
        let (mut outcomes, mut publications) = (vec![None; messages.len()], Vec::new());
        for ((pkid, &message), outcome) in (1..).zip(messages).zip(&mut outcomes) {
            match self.publication(message, pkid, link.max_packet_bytes) {
                Ok(publication) => publications.push(publication),
                Err(cause) => *outcome = Some(Err(Miss::Certain(Fault::failed(cause)))),
            }
        }
        let unanswered = match self.send(&mut link, publications, messages, &mut outcomes).await {
            Ok(()) => {
                self.link = Some(link);
                return Ok(outcomes.into_iter().flatten().collect());
            }
            // Some brokers refuse a message by hanging up. If it is an outage, the next connection fails.
            Err(cause) => Miss::Suspect(Fault::retry(format_args!(
                "the broker did not take the message, as {cause}; check its limits, and the user's \
                 permissions"
            ))),
        };
        Ok(outcomes.into_iter().map(|it| it.unwrap_or_else(|| Err(unanswered.clone()))).collect())
    }
}

impl Topic {
    async fn connect(&mut self) -> Result<Link, Fault> {
        while let Some(mut link) = self.link.take() {
            // Nothing has read it since the last batch.
            match link.next_within(Duration::ZERO).await {
                Ok(None) => return Ok(link),
                Ok(Some(_)) => self.link = Some(link),
                Err(_) => {}
            }
        }
        connecting(&self.spec.broker, Link::connect(&self.spec.broker, None)).await
    }

    /// A message's packet id is its place in `messages` and `outcomes`, from 1.
    async fn send(
        &self,
        link: &mut Link,
        publications: Vec<Publish>,
        messages: &[Message<'_>],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<(), Broken> {
        let (mut unsent, mut in_flight) = (publications.into_iter(), 0);
        while in_flight + unsent.len() > 0 {
            let count = unsent.len().min(link.window - in_flight);
            if count > 0 {
                link.send(unsent.by_ref().take(count).map(Packet::Publish)).await?;
            }
            in_flight += count;
            let mut next = Some(next_answer(link).await?);
            while let Some(packet) = next {
                if let Packet::PubAck(answer) = packet
                    && let index = usize::from(answer.pkid).wrapping_sub(1)
                    && let Some(outcome @ None) = outcomes.get_mut(index)
                {
                    *outcome = Some(self.outcome(answer.reason, messages[index]));
                    in_flight = in_flight.saturating_sub(1);
                }
                next = link.next_within(Duration::ZERO).await?;
            }
        }
        Ok(())
    }

    fn outcome(&self, reason: PubAckReason, message: Message<'_>) -> Outcome {
        let (fault, fix): (fn(String) -> Fault, _) = match reason {
            PubAckReason::Success | PubAckReason::NoMatchingSubscribers => return Ok(()),
            PubAckReason::QuotaExceeded => (Fault::unavailable, "raise its limits"),
            PubAckReason::NotAuthorized => (Fault::failed, "let the user publish there"),
            PubAckReason::TopicNameInvalid => (Fault::failed, "change `topic`"),
            _ => (Fault::retry, "see its log"),
        };
        let topic = excerpt(self.topic(message).unwrap_or_default().as_bytes());
        Err(Miss::Certain(fault(format!("the broker says {reason:?} for `{topic}`; {fix}"))))
    }

    fn topic(&self, message: Message<'_>) -> Result<String, String> {
        let topic = self.spec.topic.fill(message, |value, text| {
            // A leading `$` would reach the broker's own topics.
            escape(value, text, |it| matches!(it, '/' | '+' | '#' | '$') || is_forbidden(it));
        })?;
        if topic.len() > MAX_TEXT_BYTES {
            Err(format!("it would be over {MAX_TEXT_BYTES} bytes"))
        } else if empty_levels(&topic) != self.empty_levels {
            Err("a level would be empty".into())
        } else {
            Ok(topic)
        }
    }

    fn publication(
        &self,
        message: Message<'_>,
        pkid: u16,
        max_bytes: usize,
    ) -> Result<Publish, String> {
        let topic = self.topic(message).map_err(|why| format!("cannot fill `topic`: {why}"))?;
        let id = format!("{}.{}", message.id, self.id_suffix);
        let mut user_properties = vec![(ID_PROPERTY.to_owned(), id)];
        for (name, text) in [(KEY_HEADER, message.key), (LABEL_HEADER, message.label)] {
            if !text.is_empty() {
                user_properties.push((name.to_owned(), property_text(text)));
            }
        }
        user_properties
            .extend(trace::headers(message.properties).map(|(name, text)| (name.to_owned(), text)));
        if user_properties.iter().any(|(_, text)| text.len() > MAX_TEXT_BYTES) {
            return Err(format!("its key or label is over {MAX_TEXT_BYTES} bytes; shorten it"));
        }
        let publication = Publish {
            dup: false,
            qos: QoS::AtLeastOnce,
            retain: self.spec.retain,
            topic: topic.into(),
            pkid,
            payload: Bytes::copy_from_slice(message.value),
            properties: Some(PublishProperties { user_properties, ..Default::default() }),
        };
        match publication.size() {
            size if size > max_bytes => Err(format!(
                "its packet of {size} bytes is over the broker's limit of {max_bytes}; raise that"
            )),
            _ => Ok(publication),
        }
    }
}

/// A broker that only answers pings must not hold the sink for ever.
async fn next_answer(link: &mut Link) -> Result<Packet, Broken> {
    let deadline = Instant::now() + 3 * TIMEOUT;
    loop {
        let packet = timeout_at(deadline, link.next()).await;
        match packet.map_err(|_| format!("it gave no answer in {:?}", 3 * TIMEOUT))?? {
            Packet::PingResp(_) => {}
            packet => return Ok(packet),
        }
    }
}

fn property_text(value: &str) -> String {
    let mut text = String::with_capacity(value.len());
    escape(value, &mut text, is_forbidden);
    text
}

fn empty_levels(topic: &str) -> usize {
    topic.split('/').filter(|level| level.is_empty()).count()
}
