//! One host's time as the owner of one partition.
//!
//! It claims the log, rebuilds the rows from it, and then applies the input in order. Each commit
//! goes into the log before anyone hears of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::answers::Answers;
use super::checkpoint::Checkpoints;
use super::commit_log::{Entry, Writer};
use super::input_cursor::InputCursor;
use super::jetstream::Topic;
use super::lane::LogLane;
use super::lease_holder::{self, LeaseOrigin};
use super::reader::{Read, Reader};
use super::status::Figures;
use super::wire::Input;
use super::{Cluster, Task, calls, singleton};
use crate::engine::rows::decode;
use crate::message::Malformed;
use crate::runtime::{Error, PendingCommit, Plan, Request, Shard, now};
use crate::store::{Store, WriteSet};

/// How much of the log is gathered for one commit to the cache.
const REPLAY_BYTES: usize = 16 << 20;
/// How long an owner that is to go waits for its message leases, and then for its work.
const LEASE_TIMEOUT: Duration = Duration::from_secs(2);
const WORK_TIMEOUT: Duration = Duration::from_millis(2500);
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// The least time between two looks at whether deadlines may fire.
const MARK_INTERVAL: Duration = Duration::from_millis(10);
/// The most messages of the log between two turns of work.
const MAX_READS: usize = 64;

type Ask = Box<dyn FnOnce(&mut Shard) + Send>;

/// Reaches a partition that this host owns, without going through its log.
#[derive(Clone)]
pub struct ShardHandle(mpsc::UnboundedSender<Ask>);

impl ShardHandle {
    pub fn call(&self, ask: impl FnOnce(&mut Shard) + Send + 'static) {
        _ = self.0.send(Box::new(ask));
    }

    pub async fn ask<R: Request>(&self, request: R) -> Result<R::Reply, Error> {
        let (sender, sent) = oneshot::channel();
        self.call(|shard| _ = sender.send(shard.send(request)));
        sent.await.map_err(|_| Error::Stopped)?.await
    }
}

/// Why an owner has stopped by itself.
enum Failure {
    /// The input with this number cannot be decoded. Its sender may have been told that it is
    /// stored, so it is never passed over.
    Unreadable(u64),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

fn unreadable(stream: &str, seq: u64) -> Error {
    Error::failed(format!(
        "message {seq} of the stream {stream} cannot be read, and nothing after it is applied; \
         run the release that wrote it, or if no host did, remove it with \
         `nats stream rmm {stream} {seq}` and run `host reload` on the partition's owner"
    ))
}

struct Owner {
    cluster: Arc<Cluster>,
    number: u32,
    shard: Shard,
    store: Arc<Store>,
    checkpoints: Checkpoints,
    input_cursor: InputCursor,
    answers: Answers,
    /// The input up to this number is behind a commit.
    durable: watch::Sender<u64>,
    /// The number of its claim in the stream.
    claim: u64,
    /// What the log has yet to say of a write: the commit, or `None` for part of a checkpoint.
    writing: Option<Option<PendingCommit>>,
    lag: u64,
    marked: Instant,
    swept: Instant,
}

/// Runs a partition until `stop` is raised or a reload changes its nodes, or until it fails.
pub async fn run(
    cluster: Arc<Cluster>,
    number: u32,
    mut stop: watch::Receiver<bool>,
) -> Result<(), Error> {
    let mut plans = cluster.plan.subscribe();
    match own(&cluster, number, &mut plans, &mut stop).await {
        Ok(()) => Ok(()),
        Err(Failure::Other(error)) => Err(error),
        Err(Failure::Unreadable(seq)) => {
            let stream = &cluster.jetstream.logs[number as usize].input.stream_name;
            cluster.show_failure(number, &unreadable(stream, seq));
            // Another try would read the whole log, to fail at the same place.
            until_told(&mut plans, &mut stop).await;
            Ok(())
        }
    }
}

/// Waits for `stop`, or for any reload.
async fn until_told(plans: &mut watch::Receiver<Plan>, stop: &mut watch::Receiver<bool>) {
    tokio::select! {
        _ = stop.wait_for(|stop| *stop) => {}
        _ = plans.changed() => {}
    }
}

async fn own(
    cluster: &Arc<Cluster>,
    number: u32,
    plans: &mut watch::Receiver<Plan>,
    stop: &mut watch::Receiver<bool>,
) -> Result<(), Failure> {
    let plan = plans.borrow_and_update().clone();
    let (mut owner, writer) = tokio::select! {
        recovered = Owner::recover(cluster.clone(), number, &plan) => recovered?,
        () = until_told(plans, stop) => return Ok(()),
    };
    let log = &cluster.jetstream.logs[number as usize];
    let mut reader = Reader::start(log.input.clone(), owner.input_cursor.position + 1);
    let ((entries, unwritten), (on_written, mut written)) = (mpsc::channel(1), mpsc::channel(1));
    let (input, lane) = (log.input.clone(), cluster.lanes[number as usize].clone());
    let trimmer = Trimmer { input, lane, durable: owner.durable.subscribe() };
    let write = write(writer, trimmer, unwritten, on_written);
    let (shard, mut asks) = mpsc::unbounded_channel();
    let shard = ShardHandle(shard);
    let mut sources = Vec::new();
    if number == singleton::PARTITION {
        let start = |name| Task::spawn(singleton::run(cluster.clone(), shard.clone(), name));
        sources.extend(singleton::names(&plan.graph).into_iter().map(start));
    }
    let _tasks = [
        Task::spawn(write),
        Task::spawn(lease_holder::run(cluster.clone(), LeaseOrigin::Own(shard))),
    ];

    let (mut leaving, mut rest) = (None::<Instant>, Duration::ZERO);
    loop {
        // Leased messages come back through the log, so it reads on while any is out.
        let has_leases = leaving
            .is_some_and(|since| owner.shard.revoke_leases() && since.elapsed() < LEASE_TIMEOUT);
        let is_closing = leaving.filter(|_| !has_leases);
        let is_over = |since: Instant| owner.shard.is_still() || since.elapsed() > WORK_TIMEOUT;
        if is_closing.is_some_and(is_over) && !matches!(owner.writing, Some(Some(_))) {
            return Ok(());
        }
        let reads = is_closing.is_none() && !owner.shard.is_congested();
        let (mut read, mut asked, mut is_written) = (Vec::new(), Vec::new(), false);
        tokio::select! {
            biased;
            () = until_told(plans, stop), if leaving.is_none() => {
                let is_stopped = *stop.borrow() || stop.has_changed().is_err();
                if is_stopped || owner.shard.is_outdated_by(&plans.borrow_and_update()) {
                    leaving = Some(Instant::now());
                    sources.clear();
                }
                continue;
            }
            outcome = written.recv() => is_written = outcome.unwrap_or(Err(Error::Stopped)).map(|()| true)?,
            Some(ask) = asks.recv() => asked.push(ask),
            Some(message) = reader.messages.recv(), if reads => read.push(message),
            () = pause(rest) => {}
        }
        let _turn = cluster.turns.acquire().await;
        asked.extend(std::iter::from_fn(|| asks.try_recv().ok()));
        let more = std::iter::from_fn(|| reader.messages.try_recv().ok());
        read.extend(more.take(if reads { MAX_READS } else { 0 }));
        if let Some(entry) = block_in_place(|| owner.step(is_written, asked, read))? {
            entries.try_send(entry).map_err(|_| Error::Stopped)?;
        }
        rest = owner.rest();
    }
}

/// A timer takes at least a millisecond.
async fn pause(time: Duration) {
    if time.is_zero() { tokio::task::yield_now().await } else { sleep(time).await }
}

/// Writes each entry, and has the log cut at each checkpoint.
async fn write(
    mut writer: Writer,
    trimmer: Trimmer,
    mut entries: mpsc::Receiver<Entry>,
    written: mpsc::Sender<Result<(), Error>>,
) {
    // Asked to keep all from number 1 on, a 2.9 server keeps nothing.
    let mut trimmed = 1;
    loop {
        if writer.checkpoint() > trimmed {
            trimmed = writer.checkpoint();
            tokio::spawn(trimmer.clone().cut_before(trimmed));
        }
        let Some(entry) = entries.recv().await else { return };
        if let Err(error) = writer.write(entry).await {
            _ = written.send(Err(error)).await;
            return;
        }
        _ = written.send(Ok(())).await;
    }
}

#[derive(Clone)]
struct Trimmer {
    input: Topic,
    lane: Arc<LogLane>,
    durable: watch::Receiver<u64>,
}

impl Trimmer {
    /// Waits until all earlier input is behind a commit, which a later input shows. If this fails,
    /// the next cut does its work too.
    async fn cut_before(mut self, seq: u64) {
        self.lane.flush();
        if self.durable.wait_for(|&durable| durable + 1 >= seq).await.is_ok() {
            _ = self.input.stream.purge().sequence(seq).await;
        }
    }
}

impl Owner {
    async fn recover(
        cluster: Arc<Cluster>,
        number: u32,
        plan: &Plan,
    ) -> Result<(Self, Writer), Error> {
        let jetstream = &cluster.jetstream;
        let topic = jetstream.logs[number as usize].commits.clone();
        let writer = Writer::claim(topic, jetstream.piece_bytes()).await?;
        let loading = cluster.loads.acquire().await;
        let folder = plan.graph.data.clone().unwrap_or_else(std::env::temp_dir);
        let store = block_in_place(|| Store::scratch(&folder))?;
        let (mut checkpoints, mut write_set) =
            (Checkpoints::default(), WriteSet::new(store.clone()));
        let apply = |commit: &[u8]| {
            checkpoints.replay(commit, &mut write_set)?;
            if write_set.changes().bytes() > REPLAY_BYTES {
                block_in_place(|| store.commit(&write_set.take()))?;
            }
            Ok(())
        };
        writer.replay(apply).await?;
        let (input_cursor, shard) = block_in_place(|| {
            store.commit(&write_set.take())?;
            Ok::<_, Error>((InputCursor::load(&write_set)?, Shard::load(plan, store.clone())?))
        })?;
        drop(loading);
        let (durable, committed) = watch::channel(input_cursor.position);
        let owner = Self {
            answers: Answers::new(cluster.clone(), number, committed),
            cluster,
            number,
            shard,
            store,
            checkpoints,
            input_cursor,
            durable,
            claim: writer.last(),
            writing: None,
            lag: 0,
            marked: Instant::now(),
            swept: Instant::now(),
        };
        Ok((owner, writer))
    }

    /// Takes in what has come, works for a moment, and returns what is to be written next.
    fn step(
        &mut self,
        is_written: bool,
        asked: Vec<Ask>,
        read: Vec<Read>,
    ) -> Result<Option<Entry>, Failure> {
        if let Some(Some(commit)) = self.writing.take_if(|_| is_written) {
            self.shard.handle_durable(commit);
        }
        asked.into_iter().for_each(|ask| ask(&mut self.shard));
        if !read.is_empty() {
            for message in read {
                let seq = message.seq;
                self.apply(message).map_err(|Malformed| Failure::Unreadable(seq))?;
            }
            let (durable, position) = (self.durable.clone(), self.input_cursor.position);
            self.shard.when_durable(move || _ = durable.send_replace(position));
        }
        if self.swept.elapsed() >= MAX_SLEEP {
            self.swept = Instant::now();
            self.answers.forget_silent().into_iter().for_each(|it| drop(self.shard.send(it)));
        }
        let entry = self.work()?;
        if self.shard.is_held_back() && self.marked.elapsed() >= MARK_INTERVAL {
            self.marked = Instant::now();
            self.cluster.lanes[self.number as usize].flush();
        }
        self.cluster.show(self.number, Figures { lag: self.lag, nodes: self.shard.nodes() });
        Ok(entry)
    }

    fn work(&mut self) -> Result<Option<Entry>, Error> {
        let may_commit = self.writing.is_none() && !self.checkpoints.has_turn(now());
        while let Some(commit) = self.shard.work(may_commit)? {
            if commit.changes().is_empty() {
                self.shard.handle_durable(commit);
            } else {
                let entry = self.checkpoints.encode(commit.changes());
                self.writing = Some(Some(commit));
                return Ok(Some(entry));
            }
        }
        if self.writing.is_some() {
            return Ok(None);
        }
        let entry = self.checkpoints.poll_pass(&self.store, now())?;
        self.writing = entry.as_ref().map(|_| None);
        Ok(entry)
    }

    fn apply(&mut self, Read { seq, payload, pending }: Read) -> Result<(), Malformed> {
        self.lag = pending;
        self.checkpoints.count(payload.len());
        let Some((head, whole)) = self.input_cursor.take(seq, payload, self.shard.rows())? else {
            return Ok(());
        };
        let Input { calls, finished, awaited } = decode(&whole).map_err(|_| Malformed)?;
        self.shard.handle_read(head.time);
        for (call, ids) in calls {
            let owed = calls::serve(&call, &mut self.shard, seq < self.claim)?;
            for (id, answer) in ids.into_iter().zip(owed).filter(|(id, _)| *id != 0) {
                self.answers.owe((head.sender, id), seq, answer);
            }
        }
        finished.into_iter().for_each(|id| self.answers.handle_finished((head.sender, id)));
        awaited.into_iter().for_each(|id| self.answers.handle_awaited((head.sender, id), seq));
        Ok(())
    }

    /// How long it can wait, if nothing comes.
    fn rest(&self) -> Duration {
        let millis = self.shard.next_wake().saturating_sub(now()).max(0).unsigned_abs();
        let most = if self.shard.is_held_back() { 5 * MARK_INTERVAL } else { MAX_SLEEP };
        Duration::from_millis(millis).min(most)
    }
}
