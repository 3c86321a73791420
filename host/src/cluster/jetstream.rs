//! What a cluster keeps in JetStream: a stream for each partition, and a bucket for the membership.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use async_nats::header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID};
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::stream::{self, DiscardPolicy, LastRawMessageErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, HeaderMap, Subject};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::format;
use super::membership::{HostId, Membership};
use super::streams::{check_stream, open_stream};
use crate::config::ClusterSpec;
use crate::net::nats_client::{self, Login};
use crate::runtime::Error;

/// How long one request to JetStream may take. Whoever makes it tries again.
pub const TIMEOUT: Duration = Duration::from_secs(3);
pub const RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long a host that starts waits for JetStream to have a leader and make its streams.
pub const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long it tries for three replicas before it takes the servers to be two.
const PEER_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Room in each message for NATS's headers and our own.
const HEAD_BYTES: usize = 256;

/// One subject of a stream.
#[derive(Clone)]
pub struct Topic {
    context: Context,
    pub stream: stream::Stream<()>,
    pub stream_name: String,
    pub subject: Subject,
}

#[derive(Debug, thiserror::Error)]
pub enum Unwritten {
    /// The subject's last message is not the one that the writer expected, or another write to it
    /// is being replicated. That other may be the writer's own earlier try.
    #[error("another host has written first")]
    Overtaken,
    /// It may have been written all the same.
    #[error("{0}")]
    Unknown(String),
}

/// From 2.11, a server turns a conditional write away while a rival is still being replicated: for
/// its id, or for its subject.
fn has_met_rival(error: &PublishError) -> bool {
    let refusal = error.source().and_then(|source| source.downcast_ref::<jetstream::Error>());
    matches!(
        refusal.map(jetstream::Error::error_code),
        Some(
            ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT
                | ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT
        )
    )
}

impl Topic {
    /// Returns its number in the stream. With `after`, it is written only if the subject's last
    /// message has that number, or for 0, if there is none.
    pub async fn append(&self, payload: Bytes, after: Option<u64>) -> Result<u64, Unwritten> {
        let mut headers = HeaderMap::new();
        if let Some(after) = after {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
            // A replicated 2.9 stream checks that before it replicates, so two writes in flight
            // both pass. It checks ids as it stores, which lets a number have only one successor.
            let kind = self.subject.rsplit('.').next().unwrap_or_default();
            headers.insert(NATS_MESSAGE_ID, format!("{kind}.{after}"));
        }
        let sent = self.context.publish_with_headers(self.subject.clone(), headers, payload);
        match timeout(TIMEOUT, async { sent.await?.await }).await {
            Ok(Ok(ack)) if ack.duplicate => Err(Unwritten::Overtaken),
            Ok(Ok(ack)) => Ok(ack.sequence),
            Ok(Err(error)) => Err(match error.kind() {
                PublishErrorKind::WrongLastSequence => Unwritten::Overtaken,
                _ if has_met_rival(&error) => Unwritten::Overtaken,
                PublishErrorKind::StreamNotFound => Unwritten::Unknown(format!(
                    "the stream {} has no leader, or is gone",
                    self.stream_name
                )),
                _ => Unwritten::Unknown(error.to_string()),
            }),
            Err(_) => Err(Unwritten::Unknown("JetStream does not answer".into())),
        }
    }

    /// The subject's last message and its number, as the stream's leader has it.
    pub async fn last(&self) -> Result<Option<(u64, Bytes)>, String> {
        match self.stream.get_last_raw_message_by_subject(&self.subject).await {
            Ok(message) => Ok(Some((message.sequence, message.payload))),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn context(&self) -> &Context {
        &self.context
    }
}

/// The two subjects of a partition's stream.
#[derive(Clone)]
pub struct Log {
    pub input: Topic,
    pub commits: Topic,
}

pub struct JetStream {
    pub client: Client,
    /// What the client logs in with when it next connects.
    pub login: Arc<Mutex<Login>>,
    pub logs: Vec<Log>,
    membership: Topic,
    name: String,
}

/// Tries `work` until it succeeds or `timeout` has passed.
pub async fn persist<T, Work: Future<Output = Result<T, String>>>(
    timeout: Duration,
    work: impl Fn() -> Work,
) -> Result<T, String> {
    let until = Instant::now() + timeout;
    loop {
        match work().await {
            Err(_) if Instant::now() < until => sleep(RETRY_DELAY).await,
            outcome => return outcome,
        }
    }
}

/// The membership under a key, and its revision. An empty one has the revision 0.
pub async fn read_membership(key: &Topic, spec: &ClusterSpec) -> Result<(Membership, u64), String> {
    match key.last().await? {
        None => Ok((Membership::new(spec.partitions), 0)),
        Some((revision, json)) => serde_json::from_slice(&json)
            .map(|membership| (membership, revision))
            .map_err(|error| format!("the roster cannot be read: {error}")),
    }
}

impl JetStream {
    /// Connects, makes what is missing, and checks what is there.
    pub async fn open(spec: &ClusterSpec) -> Result<Self, Error> {
        let login = Arc::new(Mutex::new(spec.nats.login.clone()));
        let name = spec.host.as_ref().unwrap_or(&spec.name);
        let client = nats_client::connect_with(&spec.nats, name, login.clone())
            .await
            .map_err(Error::failed)?;
        if !client.server_info().jetstream {
            let fix = "start it with `--jetstream`";
            return Err(Error::failed(format!("NATS at {} has no JetStream; {fix}", spec.nats)));
        }
        let mut context = jetstream::new(client.clone());
        context.set_timeout(TIMEOUT);
        let name = &spec.name;
        let cannot = |error| Error::failed(format!("cannot set up the cluster `{name}`: {error}"));

        let replicas = Self::bucket(&context, spec).await.map_err(cannot)?;
        let topic = async |stream_name: &str, subject: String| {
            let stream = context.get_stream_no_info(stream_name).await.map_err(Error::failed)?;
            let (context, stream_name) = (context.clone(), stream_name.to_owned());
            Ok::<_, Error>(Topic { context, stream, stream_name, subject: subject.into() })
        };
        let bucket = format!("KV_millrace_{name}");
        let key = async |key: &str| topic(&bucket, format!("$KV.millrace_{name}.{key}")).await;
        // This comes before any stream is made, as it settles how many there are.
        format::establish(&key("roster").await?, spec).await?;
        let membership = key("leases").await?;
        let mut opened = Self { client, login, logs: Vec::new(), membership, name: name.clone() };

        let mut configs = Vec::new();
        for number in 0..spec.partitions {
            let stream = format!("MILLRACE_{name}_{number}");
            let subject = |kind| format!("millrace.{name}.{number}.{kind}");
            let input = topic(&stream, subject("input")).await?;
            opened.logs.push(Log { input, commits: topic(&stream, subject("decisions")).await? });
            configs.push(stream::Config {
                name: stream,
                subjects: vec![subject("input"), subject("decisions")],
                num_replicas: replicas,
                discard: DiscardPolicy::New,
                ..Default::default()
            });
        }
        let made = futures_util::stream::iter(configs)
            .map(|it| Self::stream(context.clone(), it, spec.partitions));
        made.buffer_unordered(16).try_collect::<()>().await.map_err(cannot)?;
        Ok(opened)
    }

    /// Makes the bucket, and returns how many replicas the cluster has. It is made as the stream
    /// that it is, since the library's way asks what a 2.9 server does not say.
    async fn bucket(context: &Context, spec: &ClusterSpec) -> Result<usize, String> {
        let (name, began) = (&spec.name, Instant::now());
        let is_alone = context.client().server_info().cluster.is_none();
        if is_alone && spec.replicas.is_some_and(|replicas| replicas > 1) {
            return Err("NATS is a single server; add servers, or remove `replicas`".into());
        }
        let config = |num_replicas| stream::Config {
            name: format!("KV_millrace_{name}"),
            subjects: vec![format!("$KV.millrace_{name}.>")],
            max_messages_per_subject: 1,
            allow_rollup: true,
            deny_delete: true,
            discard: DiscardPolicy::New,
            num_replicas,
            ..Default::default()
        };
        let open = || {
            let known = context.client().server_info().connect_urls.len();
            let are_two = known == 2 && began.elapsed() > PEER_TIMEOUT;
            let usual = if is_alone { 1 } else { 3 - usize::from(are_two) };
            open_stream(context, config(spec.replicas.unwrap_or(usual)), spec.partitions)
        };
        let found = persist(START_TIMEOUT, open).await?;
        let replicas = spec.replicas.unwrap_or(found.num_replicas);
        check_stream(&config(replicas), &found).map(|()| replicas)
    }

    async fn stream(
        context: Context,
        wanted: stream::Config,
        partitions: u32,
    ) -> Result<(), String> {
        let found =
            persist(START_TIMEOUT, || open_stream(&context, wanted.clone(), partitions)).await?;
        check_stream(&wanted, &found)
    }

    /// The membership and its revision. It fails if a later release has taken the cluster over.
    pub async fn read_membership(&self, spec: &ClusterSpec) -> Result<(Membership, u64), String> {
        let (membership, revision) = read_membership(&self.membership, spec).await?;
        format::check(&membership, spec).map_err(|error| error.to_string())?;
        Ok((membership, revision))
    }

    /// Writes the membership, if it is still at `revision`.
    pub async fn write_membership(
        &self,
        membership: &Membership,
        revision: u64,
    ) -> Result<(), Unwritten> {
        let json = serde_json::to_vec(membership).expect("it is plain data");
        self.membership.append(json.into(), Some(revision)).await.map(drop)
    }

    /// Where a host is sent answers.
    pub fn address_of(&self, host: HostId) -> String {
        format!("millrace.{}.host.{host:016x}", self.name)
    }

    /// The most that one message carries. Anything larger goes in pieces.
    pub fn piece_bytes(&self) -> usize {
        self.client.max_payload().clamp(2 * HEAD_BYTES, MAX_MESSAGE_BYTES) - HEAD_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::nats_server::Nats;

    #[tokio::test]
    #[ignore = "needs nats-server"]
    async fn of_two_writes_in_flight_after_one_number_only_one_is_stored() {
        let nats = Nats::start(3);
        let config = format!("[cluster]\n{}\nname = 'test'\npartitions = 1", nats.toml());
        let graph = crate::config::parse(&config, "", "".as_ref(), &|_| unreachable!()).unwrap();
        let jetstream = JetStream::open(&graph.cluster.unwrap()).await.unwrap();
        for topic in [&jetstream.logs[0].commits, &jetstream.membership] {
            let last = async || topic.last().await.unwrap().map_or(0, |(seq, _)| seq);
            for _ in 0..20 {
                let after = last().await;
                let write = || topic.append(Bytes::new(), Some(after));
                match tokio::join!(write(), write()) {
                    (Ok(seq), Err(Unwritten::Overtaken)) | (Err(Unwritten::Overtaken), Ok(seq)) => {
                        assert_eq!(seq, last().await);
                    }
                    outcomes => panic!("{outcomes:?}"),
                }
            }
        }
    }
}
