use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::engine::backlog::{NEVER, Parcel, Seq};
use crate::engine::chain::{Chain, Step, chain_of};
use crate::engine::conveyor::{Attachment, Envelope, Errand};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{NodeId, Stored};
use crate::message::{Batch, Id, MAX_MESSAGE_BYTES, Message, Reason, Scrap};
use crate::runtime::conveyors::CLOSURES;
use crate::runtime::node::{Node, hidden_name};
use crate::runtime::{Answer, Core, Error, Reply, Request};

/// What one page looks through and holds at most, so that a listing does not hold up the host.
const PAGE_SCAN: usize = 100_000;
const PAGE_BYTES: usize = 4 << 20;
/// How many keys one batch opens again.
const REOPENED_AT_ONCE: usize = 1024;

/// Chooses scrap. It has every field that is given, so an empty filter chooses all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScrapFilter {
    #[schema(value_type = Option<String>)]
    pub id: Option<Id>,
    pub node: Option<String>,
    pub key: Option<String>,
    pub reason: Option<Reason>,
}

impl ScrapFilter {
    fn nodes(&self, core: &Core) -> Result<Vec<NodeId>, Error> {
        match &self.node {
            Some(name) if core.nodes.get(name).is_none() => {
                Err(Error::not_found(format!("there is no node `{name}`")))
            }
            name => Ok(core.nodes.ids(|node| {
                !node.scrap.is_empty() && name.as_ref().is_none_or(|name| name == node.owner())
            })),
        }
    }

    fn chooses(&self, packed: &Message<'_>) -> bool {
        self.id.is_none_or(|id| id == packed.id)
            && self.key.as_ref().is_none_or(|key| key == packed.key)
            && self.reason.is_none_or(|reason| reason.as_str() == packed.label)
    }
}

/// Where a listing goes on from.
pub type ScrapPlace = (NodeId, Seq);

/// Lists scrap a page at a time, node by node, oldest first.
#[derive(Clone, Debug)]
pub struct ListScrap {
    pub filter: ScrapFilter,
    pub from: ScrapPlace,
}

#[derive(Clone, Debug, Default)]
pub struct ScrapPage {
    /// Each with the name of its node. A page can be empty and not be the last.
    pub scrap: Vec<(String, Scrap)>,
    pub next: Option<ScrapPlace>,
}

impl Request for ListScrap {
    type Reply = ScrapPage;

    fn apply(self, core: &mut Core, _: &mut Reply<ScrapPage>) -> Result<Answer<ScrapPage>, Error> {
        let (mut page, mut scanned, mut bytes) = (ScrapPage::default(), 0, 0);
        for id in self.filter.nodes(core)?.into_iter().filter(|&id| id >= self.from.0) {
            let owner = core.nodes[id].owner().to_owned();
            core.visit_scrap(
                id,
                if id == self.from.0 { self.from.1 } else { 0 },
                |seq, packed| {
                    if scanned >= PAGE_SCAN || bytes >= PAGE_BYTES {
                        page.next = Some((id, seq));
                    } else if self.filter.chooses(&packed) {
                        bytes += packed.value.len() + 256;
                        page.scrap.push((owner.clone(), Scrap::unpack(packed)?));
                    }
                    scanned += 1;
                    Ok(page.next.is_none())
                },
            )?;
            if page.next.is_some() {
                break;
            }
        }
        Ok(Answer::Durable(page))
    }
}

impl Core {
    fn choose_scrap(
        &mut self,
        id: NodeId,
        chooses: impl Fn(&Message<'_>) -> bool,
    ) -> Stored<Vec<(Seq, Scrap)>> {
        let mut chosen = Vec::new();
        self.visit_scrap(id, 0, |seq, packed| {
            if chooses(&packed) {
                chosen.push((seq, Scrap::unpack(packed)?));
            }
            Ok(true)
        })?;
        Ok(chosen)
    }

    fn remove_scrap(&mut self, id: NodeId, seqs: impl Iterator<Item = Seq>) {
        self.nodes[id].scrap.finish(&seqs.collect::<Vec<_>>(), &mut self.draft);
    }
}

/// Deletes scrap for good. The answer is how many pieces that was.
#[derive(Clone, Debug)]
pub struct DropScrap {
    pub filter: ScrapFilter,
}

impl Request for DropScrap {
    type Reply = usize;

    fn apply(self, core: &mut Core, _: &mut Reply<usize>) -> Result<Answer<usize>, Error> {
        let mut dropped = 0;
        for id in self.filter.nodes(core)? {
            let (mut seqs, mut released) = (Vec::new(), Vec::new());
            core.visit_scrap(id, 0, |seq, packed| {
                if self.filter.chooses(&packed) {
                    seqs.push(seq);
                    released.extend(Scrap::unpack(packed)?.holds_key.then(|| Id::of(packed.key)));
                }
                Ok(true)
            })?;
            dropped += seqs.len();
            core.remove_scrap(id, seqs.into_iter());
            core.nodes[id].belt.iter_mut().for_each(|belt| belt.released.append(&mut released));
        }
        Ok(Answer::Durable(dropped))
    }
}

/// Sends scrap through its node again. At a conveyor, all of a key's scrap goes together, with a
/// fresh deadline. The answer is how many pieces that was.
#[derive(Clone, Debug)]
pub struct ReplayScrap {
    pub filter: ScrapFilter,
    /// A corrected value, for scrap of one message that the filter names by its id.
    pub value: Option<Vec<u8>>,
}

/// Where a piece of scrap goes on from. `None` is into the conveyor that made it, as parts.
fn way_back(core: &Core, node: &Node, scrap: &Scrap) -> Result<Option<Chain>, Error> {
    let owner = core.nodes.get(node.owner()).unwrap_or(node);
    let is_closures = node.name() == hidden_name(owner.name(), CLOSURES);
    let chain = if is_closures || (node.belt.is_some() && scrap.reason == Reason::Unclaimed) {
        let is_report = scrap.is_of_report();
        let current = if is_report { Some(&owner.scrap_route) } else { owner.consumers() };
        // The nodes before the closure have had the message.
        let closure = current.and_then(|chain| {
            Some(&chain[chain.iter().position(|step| step.callback.is_some())?..])
        });
        let onward = (!scrap.onward.is_empty()).then(|| chain_of(&scrap.onward));
        closure
            .filter(|_| is_closures)
            .map(Chain::from)
            .or(onward)
            .or(current.filter(|chain| !chain.is_empty()).cloned())
    } else if node.belt.is_some() {
        return Ok(None);
    } else if node.inbox().is_some() {
        Some(
            [node.name()]
                .into_iter()
                .chain(scrap.onward.iter().map(String::as_str))
                .map(Step::node)
                .collect(),
        )
    } else {
        node.route(DEFAULT_OUTPUT).cloned()
    };
    let fix = if owner.spec.is_some() {
        "give it a `to` or a consumer"
    } else {
        "run the host with a config that has it"
    };
    chain.map(Some).ok_or_else(|| {
        Error::conflict(format!(
            "`{}` has nowhere to send the scrap {}; {fix}",
            owner.name(),
            scrap.id
        ))
    })
}

impl ReplayScrap {
    /// A node's chosen scrap, each piece with its way back.
    fn choose(
        &self,
        core: &mut Core,
        id: NodeId,
    ) -> Result<Vec<(Seq, Scrap, Option<Chain>)>, Error> {
        let mut chosen = core.choose_scrap(id, |packed| self.filter.chooses(packed))?;
        if core.nodes[id].belt.is_some() {
            let has_parts =
                |scrap: &&Scrap| scrap.reason != Reason::Unclaimed && !scrap.key.is_empty();
            let keys: BTreeSet<_> = chosen
                .iter()
                .map(|(_, scrap)| scrap)
                .filter(has_parts)
                .map(|it| it.key.clone())
                .collect();
            let of_same_key = |packed: &Message<'_>| {
                keys.contains(packed.key) && packed.label != Reason::Unclaimed.as_str()
            };
            chosen.extend(
                core.choose_scrap(id, |packed| {
                    of_same_key(packed) && !self.filter.chooses(packed)
                })?,
            );
            chosen.sort_by_key(|(seq, _)| *seq);
        }
        let prepare = |(seq, mut scrap): (Seq, Scrap)| {
            let value = self.value.as_deref().filter(|_| Some(scrap.id) == self.filter.id);
            if value.is_some() && scrap.contents().count() != 1 {
                return Err(Error::invalid(format!(
                    "the scrap has {} messages, and a corrected value is for one",
                    scrap.contents().count()
                )));
            }
            // A refused part may have opened a build that went on without it. Under its old id, it
            // would give a second product the id of the first.
            let is_refused = scrap.reason == Reason::Refused;
            let fresh = scrap.messages.iter().map(|it| Message {
                id: if is_refused { it.id.child(scrap.id, 0) } else { it.id },
                time: core.now,
                value: value.filter(|_| !it.is_errand()).unwrap_or(it.value),
                ..it
            });
            scrap.messages = fresh.collect();
            let way = way_back(core, &core.nodes[id], &scrap)?;
            Ok((seq, scrap, way))
        };
        chosen.into_iter().map(prepare).collect()
    }
}

impl Request for ReplayScrap {
    type Reply = usize;

    fn apply(self, core: &mut Core, _: &mut Reply<usize>) -> Result<Answer<usize>, Error> {
        if self
            .value
            .as_ref()
            .is_some_and(|value| self.filter.id.is_none() || value.len() > MAX_MESSAGE_BYTES)
        {
            return Err(Error::invalid(
                "a corrected value is for one piece of scrap, named by its id, and is at most 64 MiB",
            ));
        }
        let nodes = self.filter.nodes(core)?.into_iter().map(|id| Ok((id, self.choose(core, id)?)));
        let mut replayed = 0;
        for (id, chosen) in nodes.collect::<Result<Vec<_>, Error>>()? {
            replayed += chosen.len();
            core.remove_scrap(id, chosen.iter().map(|(seq, ..)| *seq));
            core.reopen_keys(id, &chosen)?;
            for (_, scrap, way) in chosen {
                core.replay(id, &scrap, way)?;
            }
        }
        Ok(Answer::Durable(replayed))
    }
}

impl Core {
    /// Opens the keys whose parts go back into a conveyor, and runs the errands of their builds.
    fn reopen_keys(&mut self, id: NodeId, chosen: &[(Seq, Scrap, Option<Chain>)]) -> Stored<()> {
        let parts = || chosen.iter().filter(|(.., way)| way.is_none()).map(|(_, scrap, _)| scrap);
        let mut holds = BTreeMap::<&str, u32>::new();
        for scrap in parts().filter(|scrap| !scrap.key.is_empty()) {
            *holds.entry(&scrap.key).or_default() += u32::from(scrap.holds_key);
        }
        let envelope = &Envelope { errand: Errand::Reopen, ..Envelope::default() }.encode();
        let reopen = Message { time: self.now, envelope, ..Message::default() };
        let holds: Vec<_> = holds.into_iter().collect();
        for run in holds.chunk_by(|a, b| a.1 == b.1).flat_map(|run| run.chunks(REOPENED_AT_ONCE)) {
            let batch: Batch = run.iter().map(|(key, _)| Message { key, ..reopen }).collect();
            let seqs = self.load_belt(id, Parcel::new(batch))?;
            let attachment = Attachment { releases: run[0].1, ..Attachment::default() };
            self.nodes[id].belt().placements.attach(seqs, attachment);
        }
        for scrap in parts().filter(|scrap| scrap.contents().count() < scrap.messages.len()) {
            let errands: Batch = scrap.messages.iter().filter(Message::is_errand).collect();
            self.load_belt(id, Parcel::new(errands))?;
        }
        Ok(())
    }

    fn replay(&mut self, id: NodeId, scrap: &Scrap, way: Option<Chain>) -> Stored<()> {
        let messages: Batch = scrap.contents().collect();
        let node = &mut self.nodes[id];
        match node.inbox() {
            Some(_) => node.ledger.inflow += messages.len() as u64,
            None => node.count_passing(messages.len()),
        }
        match way {
            Some(chain) if node.belt.is_some() => self.deliver_products(&chain, messages, NEVER),
            way => {
                let chain = way.unwrap_or_else(|| [Step::node(node.name())].into());
                self.deliver(&chain, Parcel::new(messages))
            }
        }
    }
}
