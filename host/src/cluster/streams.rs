//! Makes a cluster's streams, and checks their settings.

use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy, StorageType};
use async_nats::jetstream::{Context, ErrorCode};
use serde_json::Value;

/// The server's default. A conditional write relies on it for as long as replication can lag.
const MIN_DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
/// The size of a stream, in an account that requires one and has no limit of storage.
const USUAL_MAX_BYTES: i64 = 1 << 30;

/// Makes a stream if it is missing, and returns its settings as the server has them.
pub async fn open_stream(
    context: &Context,
    mut wanted: stream::Config,
    partitions: u32,
) -> Result<stream::Config, String> {
    let mut opened = context.get_or_create_stream(&wanted).await;
    if opened.as_ref().is_err_and(requires_size) {
        // The library's type for this has fields that a 2.9 server does not give.
        let account = context.request("INFO", b"").await.map_err(|error| error.to_string())?;
        wanted.max_bytes = size_in(&account, wanted.num_replicas, partitions);
        opened = context.get_or_create_stream(&wanted).await;
    }
    let stream = opened.map_err(|error| {
        format!("no stream {} with {} replicas: {error}", wanted.name, wanted.num_replicas)
    })?;
    Ok(stream.cached_info().config.clone())
}

fn requires_size(error: &CreateStreamError) -> bool {
    matches!(error.kind(), CreateStreamErrorKind::JetStream(refusal)
        if refusal.error_code() == ErrorCode::STREAM_MAX_BYTES_REQUIRED)
}

/// The size with which a cluster's streams, its bucket among them, reserve half of an account.
fn size_in(account: &Value, replicas: usize, partitions: u32) -> i64 {
    let limits = &account["tiers"].get(format!("R{replicas}")).unwrap_or(account)["limits"];
    let limit = |name: &str| limits[name].as_i64().filter(|bytes| *bytes > 0);
    let copies = (i64::from(partitions) + 1) * replicas as i64;
    let share = limit("max_storage").map_or(USUAL_MAX_BYTES, |bytes| bytes / 2 / copies);
    share.min(limit("storage_max_stream_bytes").unwrap_or(i64::MAX))
}

/// Refuses a setting that could lose messages. A server takes settings that it does not know, and
/// a stream may have been made or changed by hand.
pub fn check_stream(wanted: &stream::Config, found: &stream::Config) -> Result<(), String> {
    let kept = found.max_messages_per_subject.max(0);
    let limits = [found.max_messages, found.max_message_size.into()];
    let drops_when_full = found.max_bytes > 0 && found.discard != DiscardPolicy::New;
    let flaws = [
        (found.subjects != wanted.subjects, format!("the subjects {:?}", wanted.subjects)),
        (found.storage != StorageType::File, "file storage".into()),
        (found.retention != RetentionPolicy::Limits, "retention by limits".into()),
        (found.num_replicas < wanted.num_replicas, format!("{} replicas", wanted.num_replicas)),
        (!found.max_age.is_zero() || kept != wanted.max_messages_per_subject, "no expiry".into()),
        (limits.iter().any(|&limit| limit > 0), "no limit on messages or their size".into()),
        (drops_when_full, "the discard policy `new`".into()),
        (
            found.duplicate_window < MIN_DUPLICATE_WINDOW,
            format!("a duplicate window of at least {MIN_DUPLICATE_WINDOW:?}"),
        ),
        (found.deny_purge || found.sealed || found.no_ack, "purges and acknowledgements".into()),
    ];
    flaws.into_iter().find(|(is_flawed, _)| *is_flawed).map_or(Ok(()), |(_, needed)| {
        let name = &wanted.name;
        Err(format!("the stream {name} must have {needed}; change it with `nats stream edit`"))
    })
}
