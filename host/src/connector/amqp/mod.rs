//! AMQP 0-9-1, as RabbitMQ speaks it, as a source and as a sink.

#[cfg(feature = "amqp")]
mod link;
mod settings;
#[cfg(feature = "amqp")]
mod sink;
#[cfg(feature = "amqp")]
mod source;

pub(super) use settings::{SINK, SOURCE};
