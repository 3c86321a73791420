//! Where messages come from and go to, the formats that they come in, and the built-in jq stage.

pub(crate) mod body;
mod excerpt;
mod file;
mod format;
mod http_sink;
mod http_source;
mod jq;
mod naming;
mod nats;
mod sql;
mod stdio;
#[cfg(test)]
mod tests;

pub(crate) use excerpt::excerpt;
pub use file::{FileEachSink, FileSink, FileSource, OwnFiles};
pub use http_sink::{HttpSink, HttpSinkSpec, content_type};
pub use http_source::{Dedupe, Guard, HttpSourceSpec, Refusal};
pub use jq::{Jq, JqError, JqSpec};
pub use naming::name_batch;
pub use nats::{MAX_SUBJECT_BYTES, NatsSink, NatsSinkSpec, NatsSource, NatsSourceSpec};
pub use sql::{Database, SqlSink, SqlSinkSpec, SqlSource, SqlSourceSpec};
pub use stdio::{StdinSource, StdoutSink};
