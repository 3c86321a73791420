//! Publishes persistent messages, and waits until the broker has confirmed each.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation};
use tokio::time::{Instant, timeout};

use super::link::{Link, fault, refusal, refusal_of_message};
use super::settings::{Property, SinkSpec};
use crate::connector::broker::{
    BrokerSink, KEY_HEADER, LABEL_HEADER, Miss, Outcome, Publisher, TIMEOUT, connecting, escape,
};
use crate::engine::roles::{Fault, Handler};
use crate::message::{Id, Message, trace};
use crate::net::broker::MAX_NAME_BYTES;
use crate::net::excerpt;

const PERSISTENT: u8 = 2;
/// How often a sink that awaits confirms looks whether the broker has blocked it.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Room in a frame for all but the headers, which cannot go on in a second one.
const PROPERTY_BYTES: usize = 2560;
/// What a header takes besides its name and its value.
const HEADER_OVERHEAD: usize = 6;

pub(super) fn new(spec: &SinkSpec, node: &str) -> Box<dyn Handler> {
    Box::new(BrokerSink(Exchange {
        spec: spec.clone(),
        node: node.to_owned(),
        names_any_queue: spec.exchange.is_empty() && spec.routing_key.sample("").is_empty(),
        link: None,
        overdue: None,
        confirmed_late: HashSet::new(),
    }))
}

struct Exchange {
    spec: SinkSpec,
    node: String,
    /// Whether a value is the whole name of a queue, in which a dot means nothing.
    names_any_queue: bool,
    link: Option<Link>,
    /// A window that the broker is slow to confirm. It will still take it, so none of it is sent again.
    overdue: Option<Window>,
    /// The messages of such a window that it has confirmed, until the sink is given them again.
    confirmed_late: HashSet<Id>,
}

/// Messages on their way.
struct Window {
    ids: Vec<Id>,
    outcomes: BoxFuture<'static, Vec<Outcome>>,
}

struct Publication {
    routing_key: ShortString,
    properties: BasicProperties,
    body: Vec<u8>,
}

impl Publisher for Exchange {
    async fn publish(&mut self, messages: &[Message<'_>]) -> Result<Vec<Outcome>, Fault> {
        if let Some(window) = self.overdue.take() {
            let ids = window.ids.clone();
            let outcomes = ids.into_iter().zip(self.await_confirms(window).await?);
            self.confirmed_late = outcomes.filter_map(|(id, it)| it.ok().map(|()| id)).collect();
        }
        let link = self.connect().await?;
        let (channel, frame_max) =
            (link.channel.clone(), link.connection.configuration().frame_max());
        let (mut ids, mut publications, mut outcomes) = (Vec::new(), Vec::new(), Vec::new());
        for &message in messages {
            outcomes.push(if self.confirmed_late.contains(&message.id) {
                Some(Ok(()))
            } else {
                match self.publication(message, frame_max as usize) {
                    Ok(publication) => {
                        ids.push(message.id);
                        publications.push(publication);
                        None
                    }
                    Err(cause) => Some(Err(Miss::Certain(Fault::failed(cause)))),
                }
            });
        }
        let sending = send(channel, self.spec.exchange.as_str().into(), publications).boxed();
        let mut sent = self.await_confirms(Window { ids, outcomes: sending }).await?.into_iter();
        if !self.confirmed_late.is_empty() {
            messages.iter().for_each(|message| _ = self.confirmed_late.remove(&message.id));
        }
        Ok(outcomes.into_iter().filter_map(|known| known.or_else(|| sent.next())).collect())
    }
}

impl Exchange {
    async fn connect(&mut self) -> Result<&Link, Fault> {
        let link = match self.link.take().filter(|link| link.channel.status().connected()) {
            Some(link) => link,
            None => {
                let connect = async {
                    let link = Link::connect(&self.spec.broker, &self.node).await?;
                    let options = ConfirmSelectOptions::default();
                    link.channel.confirm_select(options).await.map_err(fault)?;
                    Ok(link)
                };
                connecting(&self.spec.broker, connect).await?
            }
        };
        Ok(self.link.insert(link))
    }

    async fn await_confirms(&mut self, mut window: Window) -> Result<Vec<Outcome>, Fault> {
        let deadline = Instant::now() + TIMEOUT;
        let cause = loop {
            if let Ok(outcomes) = timeout(WATCH_INTERVAL, &mut window.outcomes).await {
                return Ok(outcomes);
            }
            if self.link.as_ref().is_some_and(|link| link.connection.status().blocked()) {
                break "has blocked its publishers; give it more memory or disk space";
            }
            if Instant::now() >= deadline {
                break "has yet to confirm what it was sent; check its queues and its log";
            }
        };
        self.overdue = Some(window);
        Err(Fault::unavailable(format_args!("the broker at {} {cause}", self.spec.broker)))
    }

    fn publication(&self, message: Message<'_>, frame_max: usize) -> Result<Publication, String> {
        let as_it_is = |value: &str, text: &mut String| text.push_str(value);
        let as_word = |value: &str, text: &mut String| {
            escape(value, text, |it| matches!(it, '.' | '*' | '#') || it.is_control());
        };
        let escape: fn(&str, &mut String) = if self.names_any_queue { as_it_is } else { as_word };
        let routing_key = self.spec.routing_key.fill(message, escape).and_then(short);
        let routing_key = routing_key.map_err(|why| format!("cannot fill `routing_key`: {why}"))?;

        // The sink's name keeps a consumer from dropping the copy that a second sink sends it.
        let id = ShortString::truncated(format!("{}.{}", message.id, self.node));
        let mut properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_message_id(id);
        for (property, template) in &self.spec.properties {
            let text = template.fill(message, as_it_is).and_then(short);
            properties = text
                .and_then(|text| with_property(properties, *property, text))
                .map_err(|why| format!("cannot fill `properties`: {why}"))?;
        }

        let (mut headers, mut bytes) = (FieldTable::default(), PROPERTY_BYTES);
        let mut add = |name: &str, text: &str| {
            bytes += HEADER_OVERHEAD + name.len() + text.len();
            headers.insert(name.into(), AMQPValue::LongString(text.into()));
        };
        let own = [(KEY_HEADER, message.key), (LABEL_HEADER, message.label)];
        own.into_iter()
            .filter(|(_, text)| !text.is_empty())
            .for_each(|(name, text)| add(name, text));
        trace::headers(message.properties).for_each(|(name, text)| add(name, &text));
        for (name, template) in &self.spec.headers {
            let text = template.fill(message, as_it_is);
            add(name, &text.map_err(|why| format!("cannot fill the header `{name}`: {why}"))?);
        }
        if bytes > frame_max {
            return Err(format!(
                "its key, label and headers do not fit the broker's frames of {frame_max} bytes; \
                 shorten them"
            ));
        }
        if !headers.inner().is_empty() {
            properties = properties.with_headers(headers);
        }
        Ok(Publication { routing_key, properties, body: message.value.to_vec() })
    }
}

fn short(text: String) -> Result<ShortString, String> {
    let short = ShortString::try_new(text).ok().filter(|it| !it.as_str().contains('\0'));
    short.ok_or_else(|| format!("it would be over {MAX_NAME_BYTES} bytes, or have a NUL"))
}

fn with_property(
    properties: BasicProperties,
    property: Property,
    text: ShortString,
) -> Result<BasicProperties, String> {
    Ok(match property {
        Property::ContentType => properties.with_content_type(text),
        Property::ContentEncoding => properties.with_content_encoding(text),
        Property::CorrelationId => properties.with_correlation_id(text),
        Property::ReplyTo => properties.with_reply_to(text),
        Property::Type => properties.with_type(text),
        Property::AppId => properties.with_app_id(text),
        Property::Expiration => properties.with_expiration(text),
        Property::Priority => properties
            .with_priority(text.as_str().parse().map_err(|_| "`priority` is not 0 to 255")?),
    })
}

async fn send(channel: Channel, exchange: ShortString, window: Vec<Publication>) -> Vec<Outcome> {
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let sent = window.iter().map(|it| {
        let (routing_key, properties) = (it.routing_key.clone(), it.properties.clone());
        channel.basic_publish(exchange.clone(), routing_key, options, &it.body, properties)
    });
    let mut answers = Vec::with_capacity(window.len());
    for confirm in join_all(Vec::from_iter(sent)).await {
        answers.push(async { confirm?.await }.await);
    }
    outcomes(&window, &answers)
}

fn outcomes(window: &[Publication], answers: &[lapin::Result<Confirmation>]) -> Vec<Outcome> {
    // The client pins a returned message on whichever confirm comes next, so its id must decide.
    let returned = HashSet::<&ShortString>::from_iter(answers.iter().filter_map(|it| match it {
        Ok(Confirmation::Ack(Some(it)) | Confirmation::Nack(Some(it))) => {
            it.properties.message_id().as_ref()
        }
        _ => None,
    }));
    // What was sent after the channel had closed has an error that does not say why.
    let errors = answers.iter().filter_map(|answer| answer.as_ref().err());
    let closed = errors.min_by_key(|error| refusal(error).is_none()).map(|error| {
        match refusal_of_message(error) {
            Some(text) => Miss::Suspect(Fault::failed(format_args!("the broker says {text}"))),
            None => Miss::Certain(fault(error.clone())),
        }
    });
    let taken =
        window.iter().zip(answers).filter(|(_, it)| it.as_ref().is_ok_and(|it| it.is_ack()));
    let routes_taken = HashSet::<&ShortString>::from_iter(taken.map(|(it, _)| &it.routing_key));

    let outcome = |(publication, answer): (&Publication, &lapin::Result<Confirmation>)| {
        let route = || excerpt(publication.routing_key.as_str().as_bytes());
        if publication.properties.message_id().as_ref().is_some_and(|id| returned.contains(id)) {
            return Err(Miss::Certain(Fault::failed(format_args!(
                "no queue takes the routing key `{}`; declare or bind one, or correct \
                 `routing_key` or `exchange`",
                route()
            ))));
        }
        match (answer, &closed) {
            // With the channel, the client may have dropped other messages that came back.
            (_, Some(miss)) if answer.is_err() || !returned.is_empty() => Err(miss.clone()),
            (Ok(Confirmation::Ack(_)), _) => Ok(()),
            _ => {
                let error = format!("a queue refused the message for `{}`, as when full", route());
                // One route's full queue must not pause the others.
                let others_flow = routes_taken.iter().any(|it| **it != publication.routing_key);
                let fault =
                    if others_flow { Fault::retry(error) } else { Fault::unavailable(error) };
                Err(Miss::Certain(fault))
            }
        }
    };
    window.iter().zip(answers).map(outcome).collect()
}
