//! Chooses and lists scrap.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::inspect::{STEP_BYTES, check_max};
use crate::engine::backlog::Seq;
use crate::engine::conveyor::Selector;
use crate::engine::rows::NodeId;
use crate::message::share::original_key;
use crate::message::{Batch, Id, Message, Millis, Reason, Scrap};
use crate::runtime::core::node::Node;
use crate::runtime::core::reader::ScrapSegment;
use crate::runtime::{Answer, Applied, Core, Error, Mode, Reply, Request, Scope};

/// Chooses scrap. It has every field that is given, so an empty filter chooses all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScrapFilter {
    pub id: Option<Id>,
    pub node: Option<String>,
    pub key: Option<String>,
    /// A glob that the key matches.
    pub glob: Option<String>,
    pub reason: Option<Reason>,
    /// Text that the error has in it.
    pub error: Option<String>,
    /// It became scrap at this time or later.
    pub since: Option<Millis>,
    pub before: Option<Millis>,
}

impl ScrapFilter {
    pub(super) fn nodes(&self, core: &Core) -> Result<Vec<NodeId>, Error> {
        if core.mode() == Mode::Partition {
            // It has only some of the nodes, and a proxy keeps the scrap of each of the others.
            let is_named = |node: &Node, name| name == node.owner() || name == node.shown_name();
            return Ok(core.nodes().ids(|node| {
                !node.scrap.is_empty() && self.node.as_deref().is_none_or(|it| is_named(node, it))
            }));
        }
        let named = self.node.as_deref().map(|name| core.nodes().shown_node(name)).transpose()?;
        Ok(core.nodes().ids(|node| {
            let is_named = |id| id == node.id || core.nodes()[id].name() == node.owner();
            !node.scrap.is_empty() && named.is_none_or(is_named)
        }))
    }

    /// Whether it chooses a packed piece.
    pub(super) fn test(&self) -> Result<impl Fn(Message<'_>) -> bool, Error> {
        let glob = self.glob.as_deref().map(Selector::glob).transpose().map_err(Error::invalid)?;
        Ok(move |packed: Message<'_>| {
            let says = |text| Scrap::cause_of(packed).is_ok_and(|(_, error)| error.contains(text));
            self.id.is_none_or(|id| id == packed.id)
                && self
                    .key
                    .as_ref()
                    .is_none_or(|key| [packed.key, original_key(packed.key)].contains(&&**key))
                && self.reason.is_none_or(|reason| reason.as_str() == packed.label)
                && self.since.is_none_or(|since| packed.time >= since)
                && self.before.is_none_or(|before| packed.time < before)
                && glob.as_ref().is_none_or(|glob| glob.is_match(packed.key))
                && self.error.as_deref().is_none_or(says)
        })
    }
}

/// Where a listing goes on from. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScrapCursor(NodeId, Seq, u32);

impl ScrapCursor {
    /// Which core it is in: 0 for the host's own, and then each partition of a cluster.
    pub(crate) fn place(self) -> u32 {
        self.2
    }

    pub(crate) fn at(self, place: u32) -> Self {
        Self(self.0, self.1, place)
    }
}

impl fmt::Display for ScrapCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.0, self.1, self.2)
    }
}

impl FromStr for ScrapCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let [node, seq, place] = Vec::from_iter(text.split('-'))[..] else { return None };
            Some(Self(node.parse().ok()?, seq.parse().ok()?, place.parse().ok()?))
        };
        parse().ok_or_else(|| Error::invalid("`from` is not the `next` of a page of scrap"))
    }
}

/// One step of a listing, which goes node by node. It copies and unpacks nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListScrap {
    pub filter: ScrapFilter,
    pub from: ScrapCursor,
    /// Each node's newest first.
    pub newest: bool,
    /// The size of the page that the caller is filling, and how much of it is filled.
    pub page: Option<(usize, usize)>,
}

/// The chosen pieces of one stored batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScrapRun {
    pub node: String,
    batch: Arc<Batch>,
    chosen: Vec<usize>,
}

impl ScrapRun {
    pub fn packed(&self) -> impl Iterator<Item = Message<'_>> {
        self.chosen.iter().map(|&index| self.batch.get(index))
    }
}

/// It can be empty and not be the last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScrapStep {
    pub runs: Vec<ScrapRun>,
    pub next: Option<ScrapCursor>,
    /// The page is full, and `next` is the first piece that it had no room for.
    pub is_full: bool,
}

impl Request for ListScrap {
    type Reply = ScrapStep;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<ScrapStep>) -> Applied<ScrapStep> {
        self.page.map_or(Ok(()), |(max, _)| check_max(max))?;
        let (chooses, mut step, mut bytes) = (self.filter.test()?, ScrapStep::default(), 0);
        let mut capacity = self.page.map_or(usize::MAX, |(max, filled)| max.saturating_sub(filled));
        for id in self.filter.nodes(core)?.into_iter().filter(|&id| id >= self.from.0) {
            let start = if self.newest { Seq::MAX } else { 0 };
            let mut from = Some(if id == self.from.0 { self.from.1 } else { start });
            while let Some(seq) = from
                && let Some(segment) = core.reader().scrap_segment(id, seq, self.newest)?
            {
                let ScrapSegment { first, batch, kept: mut chosen, next } = segment;
                chosen.retain(|&index| chooses(batch.get(index)));
                let beyond = chosen.get(capacity).map(|&index| first + index as u64);
                chosen.truncate(capacity);
                capacity -= chosen.len();
                bytes += batch.bytes();
                if !chosen.is_empty() {
                    let node = core.nodes()[id].owner().to_owned();
                    step.runs.push(ScrapRun { node, batch, chosen });
                }
                if let Some(seq) = beyond.or(next.filter(|_| bytes >= STEP_BYTES)) {
                    (step.next, step.is_full) = (Some(ScrapCursor(id, seq, 0)), beyond.is_some());
                    return Ok(Answer::Durable(step));
                }
                from = next;
            }
        }
        Ok(Answer::Durable(step))
    }
}
