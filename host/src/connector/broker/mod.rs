//! What AMQP and MQTT have in common: a broker that pushes messages until they are acknowledged,
//! and that confirms each one that it is sent.

mod sink;
mod source;

use std::fmt::{Display, Write};
use std::time::Duration;

pub(super) use sink::{BrokerSink, Miss, Outcome, Publisher};
pub(super) use source::{BrokerSource, Page, Record, Subscriber, Subscription};

use crate::engine::roles::Fault;
use crate::net::broker::Broker;
use crate::net::excerpt;

/// How long a broker may take over a connection or a request.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// The headers that carry a message's key and label from a sink to a source.
pub(super) const KEY_HEADER: &str = "Millrace-Key";
pub(super) const LABEL_HEADER: &str = "Millrace-Label";

/// Bounds all that it takes to connect.
pub(super) async fn connecting<T>(
    broker: &Broker,
    connect: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let silent = |_| Fault::unavailable(broker.unreachable(format!("no answer in {TIMEOUT:?}")));
    tokio::time::timeout(TIMEOUT, connect).await.map_err(silent)?
}

pub(super) fn lost(cause: impl Display) -> Fault {
    let cause = excerpt(cause.to_string().as_bytes());
    Fault::unavailable(format_args!("lost the connection to the broker: {cause}"))
}

/// Appends `value`, with `%` and each character that `is_special` as `%XX`.
pub(super) fn escape(value: &str, text: &mut String, is_special: fn(char) -> bool) {
    for character in value.chars() {
        if character == '%' || is_special(character) {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                write!(text, "%{byte:02X}").expect("a string takes any write");
            }
        } else {
            text.push(character);
        }
    }
}
