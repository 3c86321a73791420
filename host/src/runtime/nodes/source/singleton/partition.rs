//! A partition's half of a shared source or looper: its position, its tuning and its messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mounts::respell;
use super::{LocalState, Receipt, SourceHealth, SourceState};
use crate::engine::roles::Fetched;
use crate::engine::rows::{Table, decode, encode};
use crate::engine::window::Window;
use crate::runtime::core::node::Node;
use crate::runtime::nodes::source::{capacity_to_fetch, replace_positions, store_fetched};
use crate::runtime::ops::{LooperChange, LooperStatus, TuneLooper};
use crate::runtime::remote::leases::proxy_name;
use crate::runtime::{Answer, Applied, Core, NodeStatus, Reply, Request, Scope};

impl Node {
    fn globs(&self) -> &[String] {
        self.spec.as_ref().map_or(&[], |spec| spec.globs())
    }

    /// Notes that the partition has its position, which may be none, as after a reset. The note is
    /// the globs that name any files in it. Returns the note that was there before.
    fn mark_positioned(&mut self) -> Option<Vec<u8>> {
        let note = encode(&self.globs());
        self.ledger.checkpoint.replace(note)
    }

    fn generation(&self) -> Option<u32> {
        self.driver.source().map(|driver| driver.generation)
    }
}

/// Answers with where a source stands, and the generation that its pages must name. One that has
/// never run in this cluster adopts `local`.
pub struct ClaimSource {
    pub node: String,
    pub local: LocalState,
}

impl Request for ClaimSource {
    type Reply = (SourceState, u32);
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let id = core.nodes().singleton(&self.node)?;
        let claim = |node: &mut Node| {
            Answer::Durable((SourceState::of(node), node.source_driver().generation))
        };
        let node = core.node_mut(id);
        if let Some(note) = node.mark_positioned() {
            let (old, positions) =
                (decode::<Vec<String>>(&note)?, node.source_driver().positions.clone());
            let positions = respell(positions, (&old, node.globs()), &self.local.state.positions);
            core.change(id, |cx| replace_positions(cx, positions))?;
            return Ok(claim(core.node_mut(id)));
        }
        core.change(id, |cx| self.local.state.restore(cx))?;
        for (number, row) in self.local.seen {
            core.rows().put(Table::SeenIds.row(id, number), row);
        }
        // A window is loaded from committed rows.
        let commit = core.commits().next();
        core.start_long_poll(reply, Duration::MAX, move |core, _| {
            if core.commits().done() < commit {
                return Ok(Answer::Later);
            }
            let memory = core.nodes()[id].seen.memory;
            let seen = Window::load(id, Table::SeenIds, memory, core.rows())?;
            let node = core.node_mut(id);
            node.seen = seen;
            Ok(claim(node))
        })
    }
}

/// Stores a page. The answer is `None` if the looper has been tuned since it was claimed.
pub struct StorePage {
    pub node: String,
    pub generation: u32,
    pub page: Fetched,
}

impl Request for StorePage {
    type Reply = Option<Receipt>;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let id = core.nodes().singleton(&self.node)?;
        if core.nodes()[id].generation() != Some(self.generation) {
            return Ok(Answer::Now(None));
        }
        let Fetched {
            progress, read_up_to, bytes, null_cursors, lag, next_run, awaits_ack, ..
        } = self.page;
        let (positions, found) = (self.page.positions.clone(), self.page.batch.len());
        let page = Fetched {
            positions,
            progress,
            read_up_to,
            bytes,
            null_cursors,
            lag,
            next_run,
            awaits_ack,
            ..Fetched::default()
        };
        let new = core.change(id, |cx| store_fetched(cx, self.page))?;
        Ok(Answer::Durable(Some(Receipt { page, found, new })))
    }
}

/// Answers once there is room for another page of a source.
pub struct AwaitFetch(pub String);

impl Request for AwaitFetch {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<()>) -> Applied<()> {
        let (id, tasks) = (core.nodes().singleton(&self.0)?, proxy_name(&self.0));
        core.start_long_poll(reply, Duration::MAX, move |core, _| {
            // The tasks of a task function wait in the looper's proxy, and count for its buffer.
            let [own, origin] = [Some(&core.nodes()[id]), core.nodes().get(&tasks)]
                .map(|node| Some(&node?.driver.pool()?.pool));
            let is_full = own
                .zip(origin)
                .is_some_and(|(own, origin)| origin.waiting() > own.settings.buffer as u64);
            Ok(Answer::once(!is_full && core.change(id, |cx| capacity_to_fetch(cx))? > 0))
        })
    }
}

/// Answers once a looper has been tuned since the claim that gave `generation`.
pub struct AwaitRetune {
    pub node: String,
    pub generation: u32,
}

impl Request for AwaitRetune {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<()>) -> Applied<()> {
        let id = core.nodes().singleton(&self.node)?;
        core.start_long_poll(reply, Duration::MAX, move |core, _| {
            Ok(Answer::once(core.nodes()[id].generation() != Some(self.generation)))
        })
    }
}

/// A [`TuneLooper`] for a shared looper.
#[derive(Debug, Serialize, Deserialize)]
pub struct TuneShared {
    looper: String,
    workers: Option<usize>,
    limit: Option<usize>,
    idle: Option<Duration>,
    buffer: Option<usize>,
    running: Option<bool>,
    /// With no `cursor`, it goes back to the start.
    moves_cursor: bool,
    cursor: Option<String>,
}

impl From<TuneLooper> for TuneShared {
    fn from(TuneLooper { looper, change }: TuneLooper) -> Self {
        let LooperChange { workers, limit, idle, buffer, running, cursor } = change;
        let (moves_cursor, cursor) = (cursor.is_some(), cursor.flatten());
        Self { looper, workers, limit, idle, buffer, running, moves_cursor, cursor }
    }
}

impl Request for TuneShared {
    type Reply = LooperStatus;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<LooperStatus>) -> Applied<LooperStatus> {
        let Self { looper, workers, limit, idle, buffer, running, moves_cursor, cursor } = self;
        let (id, cursor) = (core.nodes().singleton(&looper)?, moves_cursor.then_some(cursor));
        let change = LooperChange { workers, limit, idle, buffer, running, cursor };
        let only_reads = change == LooperChange::default();
        let tasks = core.nodes().get(&proxy_name(&looper)).and_then(Node::inbox);
        let tasks = tasks.map_or(0, |inbox| inbox.len());
        let mut answer = TuneLooper { looper, change }.apply(core, reply)?;
        if let Answer::Now(status) | Answer::Durable(status) = &mut answer {
            status.held += tasks;
        }
        let node = core.node_mut(id);
        if !only_reads {
            node.source_driver().generation += 1;
        }
        if moves_cursor {
            node.mark_positioned();
        }
        Ok(answer)
    }
}

impl SourceHealth {
    /// Has the partition's node give the same error as the host's.
    pub(in crate::runtime) fn share_error(&self, node: &mut Node) {
        node.source_driver().puller.error.clone_from(&self.fetch_error);
    }

    /// The host's status, with the figures of the partition, which has the messages.
    pub(in crate::runtime) fn complete(&self, stored: NodeStatus) -> NodeStatus {
        let NodeStatus { books, carried, held, backlog, scrap, oldest, problem, .. } = stored;
        let host = self.status.clone();
        let problem = host.problem.or(problem);
        NodeStatus { books, carried, held, backlog, scrap, oldest, problem, failing: 0, ..host }
    }
}
