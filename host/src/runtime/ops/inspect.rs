//! Looks at the messages in a node, and leaves them there.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::engine::backlog::{Backlog, NEVER, Pieces, Seq};
use crate::engine::lanes::lane_of;
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::ConveyorSettings;
use crate::message::{MessageView, rfc3339};
use crate::runtime::core::node::Nodes;
use crate::runtime::core::reader::Reader;
use crate::runtime::core::taps::{Flow, Tap, Tray};
use crate::runtime::mend::resolve_key;
use crate::runtime::nodes::pool::PoolMode;
use crate::runtime::{Answer, Applied, Core, Error, NodeKind, NodeState, Reply, Request, Scope};

/// The most that a listing gives at once.
const MAX_LISTED: usize = 1000;
/// What one step of a search reads, so that it does not hold up the host.
pub(super) const STEP_BYTES: usize = 4 << 20;

pub(crate) fn check_max(max: usize) -> Result<(), Error> {
    if (1..=MAX_LISTED).contains(&max) {
        return Ok(());
    }
    Err(Error::invalid(format!("`max` is {max}; give 1 to {MAX_LISTED}")))
}

/// A message that waits in a node.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Held {
    pub message: MessageView,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Setback>,
}

/// How a message that is still held has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Setback {
    /// Where it failed.
    pub node: String,
    pub error: String,
    pub attempts: u32,
    /// It is not tried again until its queue is resolved.
    pub halted: bool,
    /// The key that it has halted, as its queue knows it. An empty one is the whole queue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_try: Option<String>,
}

impl Nodes {
    /// The node that status shows under this name.
    pub(super) fn shown_node(&self, name: &str) -> Result<NodeId, Error> {
        let hidden = || self.iter().find(|it| it.is_hidden() && it.shown_name() == name);
        self.get(name).or_else(hidden).map(|node| node.id).ok_or_else(|| {
            Error::not_found(format!("there is no node `{name}`; `host status` lists them"))
        })
    }
}

impl Reader<'_> {
    fn setback(&mut self, id: NodeId, seq: Seq) -> Stored<Option<Setback>> {
        let node = &self[id];
        let Some((inbox, retry_state)) =
            node.inbox().and_then(|it| Some((it, it.retry_state(seq)?)))
        else {
            return Ok(None);
        };
        let halted = retry_state.due == NEVER;
        let setback = Setback {
            node: node.shown_name(),
            error: retry_state.error.clone(),
            attempts: retry_state.attempts,
            halted,
            key: None,
            next_try: (!halted).then(|| rfc3339(retry_state.due)),
        };
        let ancestor = inbox.ticket(seq).filter(|_| halted);
        let key = ancestor.map(|(origin, ticket)| self.key_at(origin.queue, ticket.seq));
        Ok(Some(Setback { key: key.transpose()?, ..setback }))
    }
}

/// The first messages that a node holds, whatever its state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListHeld {
    pub node: String,
    pub max: usize,
    /// Only those that have failed. A queue's are its halted deliveries, as they reached the node
    /// that failed them.
    pub failing: bool,
    /// Of a queue's halted deliveries, only these.
    #[serde(default)]
    pub halts: Option<Vec<(NodeId, Seq)>>,
}

impl Request for ListHeld {
    type Reply = Vec<Held>;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<Vec<Held>>) -> Applied<Vec<Held>> {
        check_max(self.max)?;
        let id = core.nodes().shown_node(&self.node)?;
        let node = &core.nodes()[id];
        let halts = node.driver.queue().into_iter().flat_map(|driver| &driver.queue.halts);
        // Each message's place, and the place of its failure.
        let chosen: Vec<_> = if let Some((places, driver)) = self.halts.zip(node.driver.queue()) {
            let halted = places.into_iter().filter(|at| driver.queue.halts.contains_key(at));
            halted.take(self.max).map(|at| (at, at)).collect()
        } else if self.failing {
            let own = node.inbox().into_iter().flat_map(Backlog::retry_states).map(|it| (id, it.0));
            own.chain(halts.map(|it| *it.0)).take(self.max).map(|at| (at, at)).collect()
        } else {
            let seqs = node.inbox().into_iter().flat_map(|inbox| inbox.pending(0)).take(self.max);
            let mut chosen = Vec::from_iter(seqs.map(|seq| ((id, seq), (id, seq))));
            for (at, halt) in halts {
                if let Ok(index) = chosen.binary_search_by_key(&halt.ticket.seq, |it| it.0.1) {
                    chosen[index].1 = *at;
                }
            }
            chosen
        };
        let mut held = Vec::new();
        for ((id, seq), failed) in chosen {
            let message = MessageView::glimpse(core.reader().read_inbox(id, &[seq])?.join().get(0));
            held.push(Held { message, failure: core.reader().setback(failed.0, failed.1)? });
        }
        Ok(Answer::Now(held))
    }
}

/// One step through a node's inbox, for a search that runs on the caller's thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadHeld {
    pub node: String,
    pub from: Seq,
    /// The key that is looked for, which says what partition of a shared conveyor to look in.
    pub key: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HeldPage {
    pub seqs: Vec<Seq>,
    pub pieces: Pieces,
    /// The number that the node's next message will get.
    pub end: Seq,
}

impl Request for ReadHeld {
    type Reply = HeldPage;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<HeldPage>) -> Applied<HeldPage> {
        let id = core.nodes().shown_node(&self.node)?;
        let Some(inbox) = core.nodes()[id].inbox() else {
            return Ok(Answer::Now(HeldPage::default()));
        };
        let (seqs, end) = (inbox.front(self.from, usize::MAX, STEP_BYTES), inbox.end());
        Ok(Answer::Now(HeldPage { pieces: core.reader().read_inbox(id, &seqs)?, seqs, end }))
    }
}

/// What keeps the message `seq` of a node from moving, and the command that mends it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnose {
    pub node: String,
    pub seq: Seq,
    /// As in [`ReadHeld`].
    pub key: String,
}

impl Request for Diagnose {
    type Reply = (Option<String>, Option<String>);
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let (id, seq) = (core.nodes().shown_node(&self.node)?, self.seq);
        if !core.nodes()[id].inbox().is_some_and(|inbox| inbox.is_pending(seq)) {
            return Ok(Answer::Now((None, None)));
        }
        let key = core.reader().key_at(id, seq)?;
        let node = &core.nodes()[id];
        if let Some(driver) = node.driver.queue().filter(|driver| driver.queue.error().is_none()) {
            // The halts of other keys are nothing to this one.
            let lane = lane_of(&key);
            let halt = driver.queue.halts.values().find(|halt| halt.ticket.lane == lane);
            let halt = halt.map(|halt| (halt.error.clone(), resolve_key(node.name(), &key)));
            return Ok(Answer::Now(halt.unzip()));
        }
        let (state, problem) = core.overview().state_of(node);
        let problem = problem.filter(|_| state != NodeState::Running);
        let suspended = (state == NodeState::Suspended).then(|| "it is suspended".to_owned());
        let mend = core.nodes().mend(node, state);
        let failure = core.reader().setback(id, seq)?.map(|it| match it.next_try {
            Some(time) => format!("{}; the next try is at {time}", it.error),
            None => it.error,
        });
        Ok(Answer::Now((failure.or(problem).or(suspended), mend)))
    }
}

/// Has the messages that pass a node left in a tray, for as long as the caller keeps that.
#[derive(Clone, Debug)]
pub struct OpenTap {
    pub node: String,
    /// A node that makes nothing of its own passes on what it gets, so both flows are one there.
    pub flow: Flow,
    /// The tray takes no further batch past this many messages.
    pub most: usize,
    /// Whether it counts against the limit on taps.
    pub counts: bool,
}

#[derive(Debug)]
pub struct Tapping {
    pub tray: Arc<Mutex<Tray>>,
    /// Those of the conveyor that the messages come to, which say where their keys are.
    pub settings: Option<ConveyorSettings>,
}

impl Request for OpenTap {
    type Reply = Tapping;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<Tapping>) -> Applied<Tapping> {
        let node = &core.nodes()[core.nodes().shown_node(&self.node)?];
        let works = node.driver.pool().is_some_and(|driver| matches!(driver.mode, PoolMode::Work));
        let flow = match node.record.kind {
            NodeKind::Retry => {
                let fix = "`host retry status` shows its attempts";
                return Err(Error::invalid(format!("no messages pass a retry; {fix}")));
            }
            NodeKind::Conveyor => self.flow,
            NodeKind::Stage | NodeKind::Looper if works => self.flow,
            _ => Flow::In,
        };
        let conveyor_driver = node.driver.conveyor().filter(|_| flow == Flow::In);
        let tapping = Tapping {
            tray: Arc::default(),
            settings: conveyor_driver.map(|it| it.settings.clone()),
        };
        let (node, tray) = (node.name().to_owned(), Arc::downgrade(&tapping.tray));
        core.open_tap(Tap { node, flow, most: self.most, counts: self.counts, tray })?;
        Ok(Answer::Now(tapping))
    }
}
