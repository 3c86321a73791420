//! What the server says of a consumer and of its stream.
//!
//! The client's own types leave out what servers after 2.9 added, such as `filter_subjects`.

use async_nats::jetstream::consumer::{Config, SequenceInfo};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RetentionPolicy;
use async_nats::jetstream::{self, Context};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::engine::roles::Fault;
use crate::net::excerpt;

#[derive(Deserialize)]
pub(super) struct ConsumerInfo {
    pub stream_name: String,
    pub name: String,
    pub created: String,
    pub config: ConsumerConfig,
    pub delivered: SequenceInfo,
    pub ack_floor: SequenceInfo,
    pub num_ack_pending: usize,
    pub num_pending: u64,
    #[serde(default)]
    pub paused: bool,
}

#[derive(Deserialize)]
pub(super) struct ConsumerConfig {
    #[serde(flatten)]
    pub common: Config,
    #[serde(default)]
    filter_subjects: Vec<String>,
}

impl ConsumerConfig {
    /// The subjects that it reads. There is at least one.
    pub fn filters(&self) -> Vec<&str> {
        match (&self.filter_subjects[..], self.common.filter_subject.as_str()) {
            ([], "") => vec![">"],
            ([], filter) => vec![filter],
            (filters, _) => filters.iter().map(String::as_str).collect(),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct StreamInfo {
    pub config: StreamConfig,
    pub state: StreamState,
}

#[derive(Deserialize)]
pub(super) struct StreamConfig {
    #[serde(default)]
    pub subjects: Vec<String>,
    pub retention: RetentionPolicy,
    pub mirror: Option<IgnoredAny>,
    pub sources: Option<IgnoredAny>,
    pub subject_transform: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct StreamState {
    pub first_seq: u64,
    pub last_seq: u64,
}

/// Calls `$JS.API.<subject>`. The inner error is the server's refusal.
pub(super) async fn request<T: DeserializeOwned>(
    context: &Context,
    subject: String,
    body: Value,
) -> Result<Result<T, jetstream::Error>, Fault> {
    match context.request(subject, &body).await.map_err(no_jetstream)? {
        Response::Ok(answer) => Ok(Ok(answer)),
        Response::Err { error } => Ok(Err(error)),
    }
}

pub(super) fn no_jetstream(why: impl ToString) -> Fault {
    Fault::unavailable(format_args!(
        "cannot ask JetStream: {}; check that it is enabled, and that the user may publish to `$JS.API.>`",
        excerpt(why.to_string().as_bytes())
    ))
}
