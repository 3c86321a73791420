//! Subscribes at QoS 1, in a session that the broker keeps while the host is away.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rumqttc::v5::mqttbytes::QoS;
use rumqttc::v5::mqttbytes::v5::{
    Disconnect, DisconnectReasonCode, Filter, Packet, PubAck, Publish, RetainForwardRule,
    Subscribe, SubscribeReasonCode, UnsubAckReason, Unsubscribe,
};
use serde::{Deserialize, Serialize};

use super::link::{Broken, ID_PROPERTY, Link, Session};
use super::settings::SourceSpec;
use crate::connector::SourceCx;
use crate::connector::broker::{
    self, BrokerSource, KEY_HEADER, LABEL_HEADER, Page, Record, Subscriber, Subscription,
    connecting,
};
use crate::engine::roles::{Fault, Fetched, Source};
use crate::engine::rows::{decode, encode};
use crate::message::{Id, Message, PropertiesBuf, Reason, Scrap, trace};

/// The name of the one position that the source stores.
const POSITION: &str = "session";
/// With this much waiting, a round trip is given up.
const MAX_WAITING_BYTES: usize = 4 << 20;

pub(super) fn new(spec: &SourceSpec, cx: &SourceCx) -> Box<dyn Source> {
    let topic = Topic {
        spec: spec.clone(),
        subscribed: None,
        has_new_position: false,
        has_lost_session: false,
    };
    Box::new(BrokerSource::new(topic, cx))
}

struct Topic {
    spec: SourceSpec,
    subscribed: Option<Subscribed>,
    /// These two hold until they are reported.
    has_new_position: bool,
    has_lost_session: bool,
}

/// What the source last left with a broker, which will not say what a session subscribes to.
#[derive(PartialEq, Serialize, Deserialize)]
struct Subscribed {
    broker: String,
    client_id: String,
    topic: String,
}

struct Listening {
    link: Link,
    /// What came while an answer was awaited.
    waiting: VecDeque<Publish>,
    waiting_bytes: usize,
    /// Why the connection broke, once `waiting` is taken.
    broken: Option<Broken>,
    /// The messages that have come and are not acknowledged.
    unacknowledged: usize,
    /// The most of those that there have been, so the broker's window is at least this.
    most_unacknowledged: usize,
    /// Those of the last message that had only a topic, as most share them with the one before.
    plain_properties: (bytes::Bytes, PropertiesBuf),
}

impl Subscriber for Topic {
    type Subscription = Listening;

    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        let stored = positions.iter().find(|(name, _)| name == POSITION);
        self.subscribed = stored.map(|(_, it)| decode(it)).transpose().map_err(Fault::failed)?;
        Ok(())
    }

    async fn subscribe(&mut self, _after: Option<&Fault>) -> Result<Listening, Fault> {
        let SourceSpec { broker, topic, client_id, prefetch, .. } = &self.spec;
        let wanted = Subscribed {
            broker: broker.to_string(),
            client_id: client_id.clone(),
            topic: topic.clone(),
        };
        let earlier = self.subscribed.as_ref().filter(|it| it.client_id == *client_id);
        let subscribe = async {
            let session = Session { client_id, prefetch: *prefetch };
            let link = Link::connect(broker, Some(session)).await?;
            self.has_lost_session |=
                !link.has_session && earlier.is_some_and(|it| it.broker == wanted.broker);
            let mut listening = Listening::new(link);
            // In this order, what both topics match has no gap.
            listening.subscribe(topic).await?;
            if let Some(earlier) = earlier.filter(|it| it.topic != *topic) {
                listening.unsubscribe(&earlier.topic).await?;
            }
            Ok(listening)
        };
        let listening = connecting(broker, subscribe).await?;
        self.has_new_position |= self.subscribed.as_ref() != Some(&wanted);
        self.subscribed = Some(wanted);
        Ok(listening)
    }

    fn report(&mut self, page: &mut Fetched) {
        if std::mem::take(&mut self.has_lost_session) {
            let error = format!(
                "the broker has lost the session `{}`, with any messages that came while the \
                 source was away; have it keep sessions on disk, and for long enough",
                self.spec.client_id
            );
            let report = Message { id: Id::fresh(), ..Message::default() };
            page.scrap.push(Scrap::of(report, Reason::Gone, error));
        }
        if std::mem::take(&mut self.has_new_position) {
            page.positions.push((POSITION.to_owned(), self.subscribed.as_ref().map(encode)));
        }
    }
}

fn lost(cause: Broken) -> Fault {
    broker::lost(format_args!("{cause}; if it runs, see that no other client has this `client_id`"))
}

impl Listening {
    fn new(link: Link) -> Self {
        Self {
            link,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            broken: None,
            unacknowledged: 0,
            most_unacknowledged: 1,
            plain_properties: Default::default(),
        }
    }

    async fn subscribe(&mut self, topic: &str) -> Result<(), Fault> {
        let retain_forward_rule = RetainForwardRule::OnNewSubscribe;
        let filter = Filter { retain_forward_rule, ..Filter::new(topic, QoS::AtLeastOnce) };
        let request = Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, None) });
        match self.ask(request).await.map_err(lost)? {
            Packet::SubAck(it)
                if it.return_codes == [SubscribeReasonCode::Success(QoS::AtLeastOnce)] =>
            {
                Ok(())
            }
            Packet::SubAck(it) => Err(Fault::unavailable(format_args!(
                "the broker refuses a subscription to `{topic}` at QoS 1, with {:?}; check the \
                 user's permissions",
                it.return_codes
            ))),
            _ => Err(lost("it did not answer the subscription".into())),
        }
    }

    async fn unsubscribe(&mut self, topic: &str) -> Result<(), Fault> {
        let request = Packet::Unsubscribe(Unsubscribe { pkid: 2, ..Unsubscribe::new(topic, None) });
        match self.ask(request).await.map_err(lost)? {
            Packet::UnsubAck(it)
                if matches!(
                    it.reasons[..],
                    [UnsubAckReason::Success | UnsubAckReason::NoSubscriptionExisted]
                ) =>
            {
                Ok(())
            }
            _ => Err(Fault::unavailable(format_args!(
                "the broker refuses to end the earlier subscription to `{topic}`; check the \
                 user's permissions, or use a new `client_id`"
            ))),
        }
    }

    async fn ask(&mut self, request: Packet) -> Result<Packet, Broken> {
        self.link.send([request]).await?;
        loop {
            match self.link.next().await? {
                packet @ (Packet::Publish(_) | Packet::PingResp(_)) => self.keep(packet),
                answer => return Ok(answer),
            }
        }
    }

    fn keep(&mut self, packet: Packet) {
        let Packet::Publish(publish) = packet else { return };
        self.unacknowledged += usize::from(publish.qos != QoS::AtMostOnce);
        self.waiting_bytes += publish.size();
        self.waiting.push_back(publish);
    }

    /// Returns whether the broker's answer came before too much else had.
    async fn round_trip(&mut self) -> Result<bool, Broken> {
        let number = self.link.ping().await?;
        while self.link.pongs < number && self.waiting_bytes < MAX_WAITING_BYTES {
            let packet = self.link.next().await?;
            self.keep(packet);
        }
        Ok(self.link.pongs >= number)
    }

    fn push(&mut self, publish: &Publish, page: &mut Page<'_>) {
        let topic = String::from_utf8_lossy(&publish.topic);
        let (mut id, mut key, mut label) = ("", Cow::Borrowed(""), Cow::Borrowed(""));
        let mut extra = Vec::<(Cow<str>, Cow<str>)>::new();
        extra.extend(publish.retain.then(|| ("mqtt.retained".into(), "true".into())));
        if let Some(given) = &publish.properties {
            let texts = [
                ("mqtt.content_type", given.content_type.as_deref().map(Cow::from)),
                ("mqtt.response_topic", given.response_topic.as_deref().map(Cow::from)),
                (
                    "mqtt.correlation_data",
                    given.correlation_data.as_deref().map(String::from_utf8_lossy),
                ),
            ];
            extra.extend(texts.into_iter().filter_map(|(name, text)| Some((name.into(), text?))));
            for (name, text) in &given.user_properties {
                match name.as_str() {
                    ID_PROPERTY => id = text,
                    KEY_HEADER => key = percent_decode_str(text).decode_utf8_lossy(),
                    LABEL_HEADER => label = percent_decode_str(text).decode_utf8_lossy(),
                    name => extra.push((format!("mqtt.user.{name}").into(), text.into())),
                }
            }
            trace::adopt(&mut extra, "mqtt.user.");
        }
        let (plain_topic, properties) = &mut self.plain_properties;
        if !extra.is_empty() || *plain_topic != publish.topic {
            *plain_topic =
                if extra.is_empty() { publish.topic.clone() } else { Default::default() };
            extra.push(("mqtt.topic".into(), Cow::Borrowed(&topic)));
            *properties = extra.into_iter().collect();
        }
        page.push(Record {
            receipt: (publish.qos != QoS::AtMostOnce).then_some(publish.pkid.into()),
            id,
            route: &topic,
            key: &key,
            label: &label,
            value: &publish.payload,
            properties: properties.view(),
        });
    }
}

impl Subscription for Listening {
    async fn receive(&mut self, page: &mut Page<'_>, wait: Duration) -> Result<(), Fault> {
        while !page.is_full() {
            if let Some(publish) = self.waiting.pop_front() {
                self.waiting_bytes -= publish.size();
                // The broker will send the others again.
                if self.broken.is_none() || publish.qos == QoS::AtMostOnce {
                    self.push(&publish, page);
                }
            } else if let Some(cause) = &self.broken {
                return if page.is_empty() { Err(lost(cause.clone())) } else { Ok(()) };
            } else {
                let wait = if page.is_empty() { wait } else { Duration::ZERO };
                match self.link.next_within(wait).await {
                    Ok(Some(packet)) => self.keep(packet),
                    Ok(None) => break,
                    Err(cause) => self.broken = Some(cause),
                }
            }
        }
        Ok(())
    }

    async fn acknowledge(&mut self, receipts: &[u64]) -> Result<(), Fault> {
        self.most_unacknowledged = self.most_unacknowledged.max(self.unacknowledged);
        self.unacknowledged -= receipts.len();
        let acks = receipts.iter().map(|&id| Packet::PubAck(PubAck::new(id as u16, None)));
        let sent = self.link.send(acks).await;
        sent.inspect_err(|cause| self.broken = Some(cause.clone())).map_err(lost)
    }

    /// A broker that had room in its window has sent all that it held before it answers a ping.
    async fn has_backlog(&mut self) -> Result<bool, Fault> {
        if self.broken.is_none() {
            match self.round_trip().await {
                Ok(true) => return Ok(self.unacknowledged >= self.most_unacknowledged),
                Ok(false) => {}
                Err(cause) => self.broken = Some(cause),
            }
        }
        Ok(true)
    }

    async fn close(&mut self) -> Result<(), Fault> {
        let leave = Disconnect::new(DisconnectReasonCode::NormalDisconnection);
        self.link.send([Packet::Disconnect(leave)]).await.map_err(lost)?;
        while self.link.next().await.is_ok() {}
        Ok(())
    }
}
