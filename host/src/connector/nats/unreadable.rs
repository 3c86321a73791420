//! Finds the messages that the client cannot read.
//!
//! A server stores any bytes as headers, and the client drops its connection at those that it cannot
//! parse. So after a broken pull, what is unacknowledged is fetched through the API, where headers
//! are base64.

use std::ops::RangeInclusive;

use async_nats::header::{HeaderMap, HeaderName, HeaderValue};
use async_nats::jetstream::{Context, ErrorCode};
use async_nats::{StatusCode, Subject};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::info::{ConsumerInfo, no_jetstream, request};
use crate::engine::roles::Fault;

/// A message, with as much of its headers as can be read.
pub(super) struct Unreadable {
    pub sequence: u64,
    pub published: jiff::Timestamp,
    pub message: async_nats::Message,
}

#[derive(Deserialize)]
struct Answer {
    message: Stored,
}

#[derive(Deserialize)]
struct Stored {
    subject: String,
    seq: u64,
    time: jiff::Timestamp,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

/// Looks at the first of the consumer's messages in `range`, and takes it off the range.
pub(super) async fn examine_next(
    context: &Context,
    consumer: &ConsumerInfo,
    range: &mut RangeInclusive<u64>,
) -> Result<Option<Unreadable>, Fault> {
    let mut candidates = Vec::new();
    for filter in consumer.config.filters() {
        let subject = format!("STREAM.MSG.GET.{}", consumer.stream_name);
        let body = json!({ "seq": range.start(), "next_by_subj": filter });
        match request(context, subject, body).await? {
            Ok(Answer { message }) => candidates.push(message),
            Err(error) if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => {}
            Err(error) => return Err(no_jetstream(error)),
        }
    }
    let next = candidates.into_iter().filter(|it| range.contains(&it.seq)).min_by_key(|it| it.seq);
    *range = next.as_ref().map_or(*range.end(), |it| it.seq) + 1..=*range.end();
    let Some(stored) = next else { return Ok(None) };
    let (headers, is_sound) = parse(&BASE64_STANDARD.decode(stored.hdrs).map_err(no_jetstream)?);
    // JSON has this character in place of bytes that are not UTF-8.
    if is_sound && !stored.subject.contains(char::REPLACEMENT_CHARACTER) {
        return Ok(None);
    }
    // The server goes by the message's number alone.
    let ack = format!("$JS.ACK.{}.{}.1.{}.0.0.0", consumer.stream_name, consumer.name, stored.seq);
    let message = async_nats::Message {
        subject: stored.subject.into(),
        reply: Some(Subject::from(ack)),
        payload: BASE64_STANDARD.decode(stored.data).map_err(no_jetstream)?.into(),
        headers: Some(headers),
        status: None,
        description: None,
        length: 0,
    };
    Ok(Some(Unreadable { sequence: stored.seq, published: stored.time, message }))
}

/// The headers that can be read, and whether the client would take them all.
fn parse(block: &[u8]) -> (HeaderMap, bool) {
    let text = String::from_utf8_lossy(block);
    let mut lines = text.lines();
    let has_version = lines.next().is_none_or(|line| {
        let status = line.strip_prefix("NATS/1.0").map(|rest| rest.split_whitespace().next());
        status.is_some_and(|status| status.is_none_or(|it| it.parse::<StatusCode>().is_ok()))
    });
    let (mut headers, mut is_sound) =
        (HeaderMap::new(), has_version && str::from_utf8(block).is_ok());
    for line in lines.filter(|line| !line.is_empty()) {
        let header = line.split_once(':');
        match header.and_then(|(name, value)| Some((name.parse::<HeaderName>().ok()?, value))) {
            Some((name, value)) => headers.append(name, HeaderValue::from_lossy(value.trim())),
            // A value can go on in an indented line.
            None => is_sound &= line.starts_with(char::is_whitespace) && !headers.is_empty(),
        }
    }
    (headers, is_sound)
}
