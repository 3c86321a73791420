//! Where messages come from and go to.

mod file;
pub(crate) mod http;
mod naming;
mod nats;
mod sql;
mod stdio;
#[cfg(test)]
mod tests;

pub use file::{FileEachSink, FileSink, FileSource, OwnFiles};
pub use http::sink::{HttpSink, HttpSinkSpec, content_type};
pub use http::source::{Dedupe, Guard, HttpSourceSpec, Refusal};
pub use naming::name_batch;
pub use nats::{MAX_SUBJECT_BYTES, NatsSink, NatsSinkSpec, NatsSource, NatsSourceSpec};
pub use sql::{Database, SqlSink, SqlSinkSpec, SqlSource, SqlSourceSpec};
pub use stdio::{StdinSource, StdoutSink};
