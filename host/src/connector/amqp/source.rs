//! Consumes a queue.

use std::borrow::Cow;
use std::pin::Pin;
use std::time::Duration;

use futures_util::stream::Peekable;
use futures_util::{FutureExt, StreamExt};
use lapin::Consumer;
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions, QueueDeclareOptions,
};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use rust_decimal::Decimal;
use serde_json::Value;
use tokio::time::timeout;

use super::link::{Link, fault, unreadable};
use super::settings::SourceSpec;
use crate::connector::SourceCx;
use crate::connector::broker::{
    BrokerSource, KEY_HEADER, LABEL_HEADER, Page, Record, Subscriber, Subscription, connecting,
    lost,
};
use crate::engine::roles::{Fault, Source};
use crate::message::{PropertiesBuf, trace};

pub(super) fn new(spec: &SourceSpec, cx: &SourceCx) -> Box<dyn Source> {
    Box::new(BrokerSource::new(Queue { spec: spec.clone(), node: cx.node.to_owned() }, cx))
}

struct Queue {
    spec: SourceSpec,
    node: String,
}

struct Consuming {
    deliveries: Peekable<Consumer>,
    link: Link,
    queue: ShortString,
    prefetch: u16,
    /// It takes one message at a time until the one with this tag.
    singly_until: Option<u64>,
}

impl Subscriber for Queue {
    type Subscription = Consuming;

    async fn subscribe(&mut self, after: Option<&Fault>) -> Result<Consuming, Fault> {
        let SourceSpec { broker, queue, prefetch, .. } = &self.spec;
        // Or the messages ahead of an unreadable one would never be acknowledged, and come for ever.
        let singly_until = (after == Some(&unreadable())).then_some(u64::from(*prefetch));
        let subscribe = async {
            let link = Link::connect(broker, &self.node).await?;
            let queue = ShortString::from(queue.as_str());
            let at_first = if singly_until.is_some() { 1 } else { *prefetch };
            let deliveries = consume(&link, &queue, at_first).await?;
            Ok(Consuming { deliveries, link, queue, prefetch: *prefetch, singly_until })
        };
        connecting(broker, subscribe).await
    }
}

async fn consume(
    Link { channel, .. }: &Link,
    queue: &ShortString,
    prefetch: u16,
) -> Result<Peekable<Consumer>, Fault> {
    channel.basic_qos(prefetch, BasicQosOptions::default()).await.map_err(fault)?;
    let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
    let consumer = channel.basic_consume(queue.clone(), "".into(), options, arguments).await;
    Ok(consumer.map_err(fault)?.peekable())
}

impl Consuming {
    /// How many messages the queue has yet to hand to a consumer.
    async fn ready(&self) -> Result<u32, Fault> {
        let options = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        let (queue, arguments) = (self.queue.clone(), FieldTable::default());
        let queue = self.link.channel.queue_declare(queue, options, arguments).await;
        Ok(queue.map_err(fault)?.message_count())
    }
}

impl Subscription for Consuming {
    async fn receive(&mut self, page: &mut Page<'_>, wait: Duration) -> Result<(), Fault> {
        let mut deliveries = Pin::new(&mut self.deliveries);
        if !self.link.channel.status().connected() {
            // The broker has taken back what waits here, so only the cause is wanted.
            let rest = std::iter::from_fn(|| deliveries.next().now_or_never().flatten());
            let cause = rest.filter_map(Result::err).next();
            return Err(cause.map_or_else(|| lost("it was closed"), fault));
        }
        match timeout(wait, deliveries.next()).await {
            Err(_) => return Ok(()),
            Ok(Some(delivery)) => push(&delivery.map_err(fault)?, page),
            Ok(None) => {
                return Err(Fault::unavailable(format_args!(
                    "the broker has cancelled the consumer of `{}`, as when a queue is deleted or \
                     its node fails",
                    self.queue
                )));
            }
        }
        while !page.is_full()
            && let Some(Some(Ok(delivery))) =
                deliveries.as_mut().next_if(Result::is_ok).now_or_never()
        {
            push(&delivery, page);
        }
        Ok(())
    }

    async fn acknowledge(&mut self, receipts: &[u64]) -> Result<(), Fault> {
        let Some(&last) = receipts.last() else { return Ok(()) };
        if self.singly_until.take_if(|until| last >= *until).is_some() {
            // A consumer keeps its prefetch. Before this acknowledgement, it has nothing else on its way.
            let (channel, tag) = (&self.link.channel, self.deliveries.get_ref().tag());
            channel.basic_cancel(tag, BasicCancelOptions::default()).await.map_err(fault)?;
            self.deliveries = consume(&self.link, &self.queue, self.prefetch).await?;
        }
        self.link.channel.basic_ack(last, BasicAckOptions { multiple: true }).await.map_err(fault)
    }

    async fn has_backlog(&mut self) -> Result<bool, Fault> {
        // The first answer can overtake the last deliveries, and the second cannot.
        Ok(self.ready().await? > 0 || self.ready().await? > 0)
    }

    async fn lag(&mut self) -> Result<Option<u64>, Fault> {
        Ok(Some(self.ready().await?.into()))
    }

    async fn close(&mut self) -> Result<(), Fault> {
        let closed = self.link.channel.close(REPLY_SUCCESS, "".into()).await;
        closed.and(self.link.connection.close(REPLY_SUCCESS, "".into()).await).map_err(fault)
    }
}

fn push(delivery: &Delivery, page: &mut Page<'_>) {
    let given = &delivery.properties;
    let texts = [
        ("amqp.routing_key", Some(&delivery.routing_key)),
        ("amqp.exchange", Some(&delivery.exchange)),
        ("amqp.message_id", given.message_id().as_ref()),
        ("amqp.content_type", given.content_type().as_ref()),
        ("amqp.content_encoding", given.content_encoding().as_ref()),
        ("amqp.correlation_id", given.correlation_id().as_ref()),
        ("amqp.reply_to", given.reply_to().as_ref()),
        ("amqp.type", given.kind().as_ref()),
        ("amqp.app_id", given.app_id().as_ref()),
        ("amqp.user_id", given.user_id().as_ref()),
        ("amqp.expiration", given.expiration().as_ref()),
    ];
    let numbers = [
        ("amqp.priority", given.priority().map(u64::from)),
        ("amqp.timestamp", *given.timestamp()),
    ];
    let mut properties = Vec::<(Cow<str>, Cow<str>)>::new();
    for (name, text) in texts {
        properties.extend(text.map(|it| (name.into(), it.as_str().into())));
    }
    for (name, number) in numbers {
        properties.extend(number.map(|it| (name.into(), it.to_string().into())));
    }
    let (mut key, mut label) = (String::new(), String::new());
    for (name, value) in given.headers().iter().flatten() {
        let text = match json(value) {
            Value::String(text) => text,
            other => other.to_string(),
        };
        match name.as_str() {
            KEY_HEADER => key = text,
            LABEL_HEADER => label = text,
            name => properties.push((format!("amqp.header.{name}").into(), text.into())),
        }
    }
    trace::adopt(&mut properties, "amqp.header.");
    page.push(Record {
        receipt: Some(delivery.delivery_tag),
        id: given.message_id().as_ref().map_or("", ShortString::as_str),
        route: delivery.routing_key.as_str(),
        key: &key,
        label: &label,
        value: &delivery.data,
        properties: PropertiesBuf::from_iter(properties).view(),
    });
}

/// The client bounds how deep a value is.
fn json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(it) => (*it).into(),
        AMQPValue::ShortShortInt(it) => (*it).into(),
        AMQPValue::ShortShortUInt(it) => (*it).into(),
        AMQPValue::ShortInt(it) => (*it).into(),
        AMQPValue::ShortUInt(it) => (*it).into(),
        AMQPValue::LongInt(it) => (*it).into(),
        AMQPValue::LongUInt(it) => (*it).into(),
        AMQPValue::LongLongInt(it) => (*it).into(),
        AMQPValue::Timestamp(it) => (*it).into(),
        AMQPValue::Float(it) => (*it).into(),
        AMQPValue::Double(it) => (*it).into(),
        AMQPValue::DecimalValue(it) => {
            // RabbitMQ's clients read the number as signed.
            let number = Decimal::try_new((it.value as i32).into(), it.scale.into());
            number.ok().map(|number| number.to_string()).into()
        }
        AMQPValue::ShortString(it) => it.as_str().into(),
        AMQPValue::LongString(it) => String::from_utf8_lossy(it.as_bytes()).into(),
        AMQPValue::ByteArray(it) => String::from_utf8_lossy(it.as_slice()).into(),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(json).collect(),
        AMQPValue::FieldTable(table) => {
            table.inner().iter().map(|(name, value)| (name.as_str(), json(value))).collect()
        }
    }
}
