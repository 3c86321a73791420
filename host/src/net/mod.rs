//! Clients for the protocols that connectors, plugins and the cluster share.

pub mod broker;
pub(crate) mod excerpt;
pub(crate) mod http_client;
pub mod nats_client;
#[cfg(test)]
#[expect(dead_code, reason = "the other tests use the rest")]
#[path = "../../../tests/support/nats.rs"]
pub(crate) mod nats_server;
pub(crate) mod nats_settings;
pub mod otlp;
pub mod tls;

pub(crate) use excerpt::excerpt;
