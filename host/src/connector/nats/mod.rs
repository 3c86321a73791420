//! JetStream, as a source and as a sink.

mod consumer;
mod gaps;
mod info;
mod settings;
mod setup;
mod sink;
mod source;
mod unreadable;

use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::header::HeaderName;
use async_nats::jetstream::{self, Context};

pub(super) use settings::{SINK, SOURCE};
pub use sink::{NatsSink, NatsSinkSpec};
pub use source::{NatsSource, NatsSourceSpec};

use crate::engine::roles::Fault;
use crate::net::nats_client::{self, NatsSpec};

/// How long a server may be silent before it counts as lost.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Carry a message's key and label from a sink to a source, percent-encoded.
const KEY: HeaderName = HeaderName::from_static("Millrace-Key");
const LABEL: HeaderName = HeaderName::from_static("Millrace-Label");

/// Well inside a server's limit on a line of its protocol, past which it drops the connection.
pub const MAX_SUBJECT_BYTES: usize = 2048;

/// A node's connection, made when it is first needed.
struct Link {
    spec: NatsSpec,
    node: String,
    connected: Option<(Client, Context)>,
}

impl Link {
    fn new(spec: &NatsSpec, node: &str) -> Self {
        Self { spec: spec.clone(), node: node.to_owned(), connected: None }
    }

    fn client(&self) -> Option<&Client> {
        let (client, _) = self.connected.as_ref()?;
        (client.connection_state() == State::Connected).then_some(client)
    }

    /// A client that is reconnecting is replaced, as only a new one says why it cannot connect.
    async fn connect(&mut self) -> Result<(Client, Context), Fault> {
        if self.client().is_none() {
            self.connected = None;
            let client = nats_client::connect(&self.spec, &self.node).await;
            let client = client.map_err(Fault::unavailable)?;
            let mut context = jetstream::new(client.clone());
            context.set_timeout(TIMEOUT);
            self.connected = Some((client, context));
        }
        Ok(self.connected.clone().expect("it has just connected"))
    }
}
