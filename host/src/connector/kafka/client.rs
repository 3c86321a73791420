//! What consumers and producers share: the connection's settings, and word of what goes wrong.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::settings::Connection;
use crate::engine::roles::Fault;
use crate::net::excerpt;

/// How long the brokers may leave a question unanswered before they count as lost.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for brokers to refuse a connection.
const FIRST_TRY: Duration = Duration::from_millis(500);

pub(super) fn config(connection: &Connection, node: &str) -> ClientConfig {
    let Connection { brokers, login, tls } = connection;
    let protocol = match (login, tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Warning)
        .set("bootstrap.servers", brokers)
        .set("client.id", format!("millrace.{node}"))
        .set("security.protocol", protocol)
        .set("allow.auto.create.topics", "false")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "1000")
        .set("enable.metrics.push", "false");
    if let Some(login) = login {
        config
            .set("sasl.mechanism", login.mechanism)
            .set("sasl.username", &login.user)
            .set("sasl.password", &login.password.0);
    }
    if let Some(ca) = tls.as_ref().and_then(|tls| tls.ca.as_ref()) {
        config.set("ssl.ca.location", ca.to_string_lossy());
    }
    if let Some((cert, key)) = tls.as_ref().and_then(|tls| tls.identity.as_ref()) {
        config
            .set("ssl.certificate.location", cert.to_string_lossy())
            .set("ssl.key.location", key.to_string_lossy());
    }
    config
}

/// The files of `tls` may be mended meanwhile, so the node tries again.
pub(super) fn not_created(error: KafkaError) -> Fault {
    let why = match error {
        // The error as a whole repeats the setting's value.
        KafkaError::ClientConfig(_, _, key, _) => format!("it refuses the value of `{key}`"),
        KafkaError::ClientCreation(why) => why,
        error => error.to_string(),
    };
    Fault::unavailable(format_args!("cannot set up the Kafka client: {why}"))
}

/// A client's context, which keeps the cause of its last error. Calls return only a code, and for
/// every trouble with a connection that is a time-out.
#[derive(Default)]
pub(super) struct Context<T> {
    pub state: T,
    cause: Mutex<Option<String>>,
    all_brokers_down: AtomicBool,
}

impl<T: Send + Sync> ClientContext for Context<T> {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let fix = match error.rdkafka_error_code() {
            Some(Code::PartitionEOF) => return,
            Some(Code::AllBrokersDown) => {
                return self.all_brokers_down.store(true, Ordering::Relaxed);
            }
            Some(Code::Authentication) => "; check `sasl`, `user` and `password`",
            Some(Code::SSL) => "; check `tls`",
            _ => "",
        };
        // What follows is a timing, by which each failure would be logged as a new one.
        let reason = reason.split(" (after ").next().unwrap_or(reason);
        *self.cause.lock() = Some(excerpt(reason.as_bytes()) + fix);
    }
}

impl<T> Context<T> {
    /// Whether it has found every broker down since they last answered.
    pub fn is_down(&self) -> bool {
        self.all_brokers_down.load(Ordering::Relaxed)
    }

    pub fn handle_answer(&self) {
        self.all_brokers_down.store(false, Ordering::Relaxed);
        *self.cause.lock() = None;
    }

    /// The cause of the last error, or else `error`.
    pub fn cause_or(&self, error: impl Display) -> String {
        self.cause.lock().clone().unwrap_or_else(|| error.to_string())
    }

    pub fn fault(&self, error: &LookupError, topic: &str) -> Fault {
        Fault::unavailable(match error {
            LookupError::Topic(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
                format!("Kafka has no topic `{topic}`; create it, or correct `topic`")
            }
            LookupError::Topic(Code::TopicAuthorizationFailed) => {
                format!("Kafka denies access to the topic `{topic}`; grant it to this login")
            }
            LookupError::Topic(code) => format!("Kafka cannot serve the topic `{topic}`: {code}"),
            LookupError::Brokers(error) => format!("cannot reach Kafka: {}", self.cause_or(error)),
        })
    }
}

/// Why a question about a topic has no answer.
#[derive(Clone)]
pub(super) enum LookupError {
    Topic(Code),
    Brokers(KafkaError),
}

impl From<KafkaError> for LookupError {
    fn from(error: KafkaError) -> Self {
        Self::Brokers(error)
    }
}

pub(super) fn partitions(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
) -> Result<Vec<i32>, LookupError> {
    let metadata = client.fetch_metadata(Some(topic), timeout)?;
    let found = metadata.topics().first().ok_or(LookupError::Topic(Code::UnknownTopic))?;
    match found.error() {
        Some(error) => Err(LookupError::Topic(error.into())),
        None => Ok(found.partitions().iter().map(|partition| partition.id()).collect()),
    }
}

/// Checks that a topic exists, and does not wait long for brokers that refuse to connect.
/// `serve_events` passes the client's errors to its context.
pub(super) fn find_topic<T: Send + Sync>(
    client: &Client<Context<T>>,
    topic: &str,
    serve_events: impl Fn(),
) -> Result<(), LookupError> {
    let ask =
        |timeout| partitions(client, topic, timeout).map(drop).inspect_err(|_| serve_events());
    match ask(FIRST_TRY) {
        Err(LookupError::Brokers(_)) if !client.context().is_down() => ask(TIMEOUT),
        answer => answer,
    }
}
