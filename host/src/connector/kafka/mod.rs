//! Kafka, as a source and as a sink.

#[cfg(feature = "kafka")]
mod backlog;
#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod member;
#[cfg(feature = "kafka")]
mod position;
#[cfg(feature = "kafka")]
mod record;
mod settings;
#[cfg(feature = "kafka")]
mod sink;
#[cfg(feature = "kafka")]
mod source;

pub(super) use settings::{SINK, SOURCE};
