//! Messages as the bodies of HTTP requests, sent and received.

pub(crate) mod body;
pub(super) mod sink;
pub(super) mod source;
