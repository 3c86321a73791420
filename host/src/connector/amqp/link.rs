//! A connection with its one channel, and the broker's errors in the host's words.

use lapin::tcp::{AMQPUriTcpExt, RustlsConnector};
use lapin::uri::{AMQPUri, AMQPUserInfo, SASLMechanism};
use lapin::{Channel, Connection, ConnectionProperties, Error, ErrorKind};

use crate::connector::broker::lost;
use crate::engine::roles::Fault;
use crate::net::broker::Broker;
use crate::net::excerpt;
use crate::net::tls::Tls;

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

/// The client's own thread reads it and keeps its heartbeats going. Dropping it closes it.
pub(super) struct Link {
    pub channel: Channel,
    pub connection: Connection,
}

impl Link {
    /// The broker knows the connection by `node`.
    pub async fn connect(broker: &Broker, node: &str) -> Result<Self, Fault> {
        let tls = broker.tls.as_ref().map(Tls::client_config).transpose();
        let tls = tls.map_err(Fault::unavailable)?.map(RustlsConnector::from);
        let name = format!("millrace {node}");
        let connect = async {
            let connection = Connection::connector(
                uri(broker),
                lapin::runtime::default_runtime()?,
                async move |uri, runtime| {
                    let stream = uri.connect_async(&runtime).await?;
                    Ok(match &tls {
                        Some(tls) => stream.into_rustls(tls, &uri.authority.host).await?,
                        None => stream,
                    })
                },
                ConnectionProperties::default().with_connection_name(name.into()),
            );
            let connection = connection.await?;
            Ok(Self { channel: connection.create_channel().await?, connection })
        };
        connect.await.map_err(|error: Error| {
            let refused = |text, fix| format!("the broker at {broker} says {text}; {fix}");
            Fault::unavailable(match refusal(&error) {
                Some((ACCESS_REFUSED, text)) => refused(text, "check the user and the password"),
                Some((NOT_ALLOWED, text)) => refused(
                    text,
                    "check the virtual host, which is the URL's path, and that the user may use it",
                ),
                _ => broker.unreachable(error),
            })
        })
    }
}

/// It never asks for TLS, which is added with the host's own settings.
fn uri(broker: &Broker) -> AMQPUri {
    let mut uri = AMQPUri::default();
    (uri.authority.host, uri.authority.port) = (broker.host.clone(), broker.port);
    uri.query.heartbeat = Some(broker.heartbeat_seconds);
    if !broker.path.is_empty() {
        uri.vhost.clone_from(&broker.path);
    }
    if let Some((username, password)) = broker.login.clone() {
        uri.authority.userinfo = AMQPUserInfo { username, password: password.0 };
    } else if broker.tls.as_ref().is_some_and(|tls| tls.identity.is_some()) {
        uri.query.auth_mechanism = Some(SASLMechanism::External);
    }
    uri
}

/// The code and the text with which the broker closed the channel or the connection.
pub(super) fn refusal(error: &Error) -> Option<(u16, String)> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    Some((error.get_id(), excerpt(error.get_message().as_str().as_bytes())))
}

/// The broker's words, if it closed the channel for what one message was or where it went.
pub(super) fn refusal_of_message(error: &Error) -> Option<String> {
    let (code, text) = refusal(error)?;
    (code == PRECONDITION_FAILED || (code == ACCESS_REFUSED && text.contains("access to topic")))
        .then_some(text)
}

pub(super) fn fault(error: Error) -> Fault {
    let says = |text, fix| Fault::unavailable(format_args!("the broker says {text}; {fix}"));
    match (refusal(&error), error.kind()) {
        (Some((NOT_FOUND, text)), _) => says(text, "declare it there, or correct its name"),
        (Some((ACCESS_REFUSED, text)), _) => says(text, "check the user's permissions"),
        (Some((_, text)), _) => lost(text),
        (None, ErrorKind::ParsingError(_)) => unreadable(),
        (None, _) => lost(&error),
    }
}

/// The client drops its connection at such a message.
pub(super) fn unreadable() -> Fault {
    Fault::unavailable(
        "the broker sent what cannot be read, such as a message whose routing key, property or \
         header name is not UTF-8; move the first message out of the queue",
    )
}
