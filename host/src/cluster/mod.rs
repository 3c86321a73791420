//! Shared conveyors, queues and sources, on NATS JetStream. docs/cluster.md argues the protocol.
//!
//! A partition is a core like the host's own, with the same engines. Its requests come from a log
//! that any host writes to, and its commits go to that log in place of a disk.

mod answers;
mod calls;
mod checkpoint;
mod commit_log;
mod format;
mod input_cursor;
mod jetstream;
mod lane;
mod lease_holder;
mod lease_manager;
mod membership;
mod notes;
mod owner;
mod reader;
mod route;
mod singleton;
mod status;
mod streams;
mod wire;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Subscriber;
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::JoinHandle;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::jetstream::JetStream;
use self::lane::LogLane;
use self::lease_holder::LeaseOrigin;
use self::membership::HostId;
use self::status::StatusCache;
use crate::config::{ClusterSpec, Graph};
use crate::runtime::ops::CheckReady;
use crate::runtime::{Error, Handle, Pending, Plan, STACK_BYTES, channel};

/// Part of the format: it decides which partition has a key.
const PARTITION_SEED: u64 = 0x6d69_6c6c_7261_6365;
/// How many partitions read their logs at once, as a host takes them over.
const MAX_LOADING: usize = 8;
/// How long a host that starts waits for its first partitions.
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A task that ends when this is dropped.
struct Task<T>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The cluster's own threads, so that its leases do not depend on the caller's runtime.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// A connection to a cluster that this host has yet to join.
pub(crate) struct Link {
    threads: Threads,
    runtime: runtime::Handle,
    spec: ClusterSpec,
    id: HostId,
    name: String,
    jetstream: JetStream,
    inbox: Subscriber,
}

struct Cluster {
    spec: ClusterSpec,
    id: HostId,
    /// This host's.
    name: String,
    jetstream: JetStream,
    runtime: runtime::Handle,
    host: Handle,
    plan: watch::Sender<Plan>,
    lanes: Vec<Arc<LogLane>>,
    outbox: notes::Outbox,
    /// A partition works only with one of these, so there are as many threads as processors.
    turns: Semaphore,
    loads: Semaphore,
    membership_changed: Notify,
    status_cache: watch::Sender<StatusCache>,
    /// How many message leases this host is working on.
    held_leases: watch::Sender<usize>,
    /// How many listeners on this host take from each shared queue alone.
    claims: Mutex<BTreeMap<String, usize>>,
    leaving: watch::Sender<bool>,
    has_left: watch::Sender<bool>,
}

impl Link {
    pub async fn open(spec: &ClusterSpec) -> Result<Self, Error> {
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(2).thread_name("cluster").thread_stack_size(STACK_BYTES);
        let built = builder.enable_all().build();
        let threads = built.map_err(|it| Error::failed(format!("cannot start a thread: {it}")))?;
        let (runtime, threads) = (threads.handle().clone(), Threads(Some(threads)));

        let (spec, id) = (spec.clone(), u128::from(crate::message::Id::random()) as HostId);
        let open = runtime.spawn(async move {
            let jetstream = JetStream::open(&spec).await?;
            let address = jetstream.client.server_info().client_ip;
            let name = spec.host.clone().unwrap_or(format!("{address}-{}", std::process::id()));
            let inbox = jetstream.client.subscribe(jetstream.address_of(id)).await;
            Ok::<_, Error>((spec, name, jetstream, inbox.map_err(Error::failed)?))
        });
        let (spec, name, jetstream, inbox) = open.await.map_err(Error::failed)??;
        Ok(Self { threads, runtime, spec, id, name, jetstream, inbox })
    }

    /// Gives it up without joining.
    pub fn close(self) {
        // A subscriber spawns a task as it is dropped.
        let _context = self.runtime.enter();
        drop(self.inbox);
    }

    /// Has `host` send its requests for shared nodes here, until it ends. The answer comes once
    /// the partitions that it gets at once are working.
    pub fn join(self, plan: Plan, host: &Handle) -> Pending<()> {
        let Self { threads, runtime, spec, id, name, jetstream, inbox } = self;
        let (outbox, unsent) = mpsc::unbounded_channel();
        let cluster = Arc::new(Cluster {
            lanes: (0..spec.partitions).map(|_| Arc::default()).collect(),
            spec,
            id,
            name,
            jetstream,
            runtime: runtime.clone(),
            host: host.clone(),
            plan: watch::Sender::new(plan),
            outbox,
            turns: Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)),
            loads: Semaphore::new(MAX_LOADING),
            membership_changed: Notify::new(),
            status_cache: Default::default(),
            held_leases: Default::default(),
            claims: Mutex::default(),
            leaving: Default::default(),
            has_left: Default::default(),
        });
        host.route_by(Arc::downgrade(&cluster) as _);
        for (lane, log) in cluster.lanes.iter().zip(&cluster.jetstream.logs) {
            runtime.spawn(lane.clone().run(log.input.clone(), id, cluster.jetstream.piece_bytes()));
        }
        runtime.spawn(notes::send(cluster.clone(), unsent));
        runtime.spawn(notes::receive(cluster.clone(), inbox));
        let (reply, joined) = channel();
        let waiting = cluster.clone();
        runtime.spawn(async move {
            _ = tokio::time::timeout(JOIN_TIMEOUT, waiting.until_working()).await;
            reply.send(Ok(()));
        });
        runtime.spawn(async move {
            cluster.take_part().await;
            drop(threads);
        });
        joined
    }
}

impl Cluster {
    async fn take_part(self: Arc<Self>) {
        let member = async {
            // The host answers only once it has started.
            if self.host.send_here(CheckReady).await != Err(Error::Stopped) {
                tokio::spawn(lease_holder::run(self.clone(), LeaseOrigin::Host));
                tokio::spawn(lease_holder::serve_queues(self.clone()));
                lease_manager::run(self.clone()).await;
            }
            self.has_left.send_replace(true);
        };
        let ended = async {
            self.host.ended().await;
            self.leaving.send_replace(true);
        };
        tokio::join!(member, ended);
    }

    fn graph(&self) -> Arc<Graph> {
        self.plan.borrow().graph.clone()
    }

    /// The partition of a conveyor's key, or of a queue's name.
    fn partition_of(&self, text: &str) -> u32 {
        (xxh3_64_with_seed(text.as_bytes(), PARTITION_SEED) % self.lanes.len() as u64) as u32
    }

    fn lane_of(&self, text: &str) -> &Arc<LogLane> {
        &self.lanes[self.partition_of(text) as usize]
    }

    async fn until_leaving(&self) {
        _ = self.leaving.subscribe().wait_for(|leaving| *leaving).await;
    }
}
