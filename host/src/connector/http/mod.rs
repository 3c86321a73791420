//! Messages as the bodies of HTTP requests, sent and received.

pub(crate) mod body;
pub(crate) mod call;
pub(super) mod looper;
pub(crate) mod server;
pub(super) mod sink;
pub(super) mod source;
pub(super) mod stage;
