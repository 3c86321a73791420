//! Chooses and lists scrap.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::inspect::check_max;
use crate::engine::backlog::Seq;
use crate::engine::conveyor::Selector;
use crate::engine::rows::NodeId;
use crate::engine::scrap_list::{Lookup, Term};
use crate::message::share::original_key;
use crate::message::text::{Search, cause};
use crate::message::{Batch, Id, Message, Millis, Reason, Scrap};
use crate::runtime::core::node::Node;
use crate::runtime::core::scrap::{Found, PieceTest, ScrapScan};
use crate::runtime::{Answer, Applied, Core, Error, Mode, PROXY_SUFFIX, Reply, Request, Scope};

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
    /// What its error is without ids and numbers, as a summary gives it.
    pub cause: Option<String>,
    /// Text that the key or the error has in it, in any letter case.
    pub search: Option<String>,
}

impl ScrapFilter {
    fn nodes(&self, core: &Core) -> Result<Vec<NodeId>, Error> {
        if core.mode() == Mode::Partition {
            // It has only some of the nodes, and a proxy keeps the scrap of each of the others.
            let is_named = |node: &Node, name| name == node.owner() || name == node.shown_name();
            return Ok(core.nodes().ids(|node| {
                !node.scrap.is_empty() && self.node.as_deref().is_none_or(|it| is_named(node, it))
            }));
        }
        // The status lists a proxy's scrap under its name, and only partitions have proxies.
        let proxied = self.node.as_deref().and_then(|name| name.strip_suffix(PROXY_SUFFIX));
        if proxied.is_some_and(|name| core.nodes().get(name).is_some_and(|it| it.spec.is_some())) {
            return Ok(Vec::new());
        }
        let named = self.node.as_deref().map(|name| core.nodes().shown_node(name)).transpose()?;
        Ok(core.nodes().ids(|node| {
            let is_named = |id| id == node.id || core.nodes()[id].name() == node.owner();
            !node.scrap.is_empty() && named.is_none_or(is_named)
        }))
    }

    /// Whether it chooses a packed piece.
    fn test(self) -> Result<PieceTest, Error> {
        let glob = self.glob.as_deref().map(Selector::glob).transpose().map_err(Error::invalid)?;
        let search = self.search.as_deref().map(Search::new);
        Ok(Arc::new(move |packed| {
            let error = || Scrap::cause_of(packed).map_or("", |(_, error)| error);
            self.id.is_none_or(|id| id == packed.id)
                && self
                    .key
                    .as_ref()
                    .is_none_or(|key| [packed.key, original_key(packed.key)].contains(&&**key))
                && self.reason.is_none_or(|reason| reason.as_str() == packed.label)
                && self.since.is_none_or(|since| packed.time >= since)
                && self.before.is_none_or(|before| packed.time < before)
                && glob.as_ref().is_none_or(|glob| glob.is_match(packed.key))
                && self.error.as_deref().is_none_or(|text| error().contains(text))
                && search.as_ref().is_none_or(|it| it.is_in(packed.key) || it.is_in(error()))
                && self.cause.as_ref().is_none_or(|it| *it == cause(error(), packed.key))
        }))
    }

    /// A search for what it chooses of the scrap that there is now.
    pub(super) fn scan(self, core: &Core) -> Result<ScrapScan, Error> {
        let mut lookup = Lookup::default();
        if let Some(id) = self.id {
            lookup = lookup.ids([id]);
        }
        if let Some(key) = &self.key {
            lookup = lookup.key(key);
        }
        if let Some(reason) = self.reason {
            lookup = lookup.terms([Term::Reason(reason)]);
        }
        let rest = self.nodes(core)?.into_iter().map(|id| (id, 0..core.nodes()[id].scrap.end()));
        Ok(ScrapScan { rest: rest.collect(), lookup, test: self.test()?, newest: false })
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

/// One step of a listing, which goes node by node. It unpacks nothing.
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

    fn apply(self, core: &mut Core, reply: &mut Reply<ScrapStep>) -> Applied<ScrapStep> {
        let Self { filter, from: ScrapCursor(node, seq, _), newest, page } = self;
        page.map_or(Ok(()), |(max, _)| check_max(max))?;
        let mut scan = ScrapScan { newest, ..filter.scan(core)? };
        scan.rest.retain(|(id, _)| *id >= node);
        if let Some((_, seqs)) = scan.rest.front_mut().filter(|(id, _)| *id == node) {
            *seqs = if newest { 0..seqs.end.min(seq.saturating_add(1)) } else { seq..seqs.end };
        }
        let mut capacity = page.map_or(usize::MAX, |(max, filled)| max.saturating_sub(filled));
        let owner = |&(id, _): &(NodeId, _)| (id, core.nodes()[id].owner().to_owned());
        let owners = BTreeMap::from_iter(scan.rest.iter().map(owner));
        let mut read = scan.advance(core);
        read.enough = capacity.saturating_add(1);
        let next = scan
            .rest
            .pop_front()
            .map(|(id, seqs)| ScrapCursor(id, if newest { seqs.end - 1 } else { seqs.start }, 0));
        read.run_then(core, reply, move |_, found, _| {
            let mut runs = Vec::new();
            for Found { node: id, batch, pieces } in found {
                let chosen = Vec::from_iter(pieces.iter().take(capacity).map(|it| it.1));
                let beyond = pieces.get(capacity).map(|&(seq, _)| ScrapCursor(id, seq, 0));
                capacity -= chosen.len();
                let node = owners[&id].clone();
                runs.extend((!chosen.is_empty()).then_some(ScrapRun { node, batch, chosen }));
                if beyond.is_some() {
                    return Ok(Answer::Durable(ScrapStep { runs, next: beyond, is_full: true }));
                }
            }
            Ok(Answer::Durable(ScrapStep { runs, next, is_full: false }))
        })
    }
}
