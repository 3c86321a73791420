//! MQTT 5, as a source and as a sink.
//!
//! In 3.1.1 a broker cannot refuse a message, and a client can neither widen the broker's small
//! window nor decline retained messages that it has had.

#[cfg(feature = "mqtt")]
mod link;
mod settings;
#[cfg(feature = "mqtt")]
mod sink;
#[cfg(feature = "mqtt")]
mod source;

pub(super) use settings::{SINK, SOURCE};
