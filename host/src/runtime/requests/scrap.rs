//! Replays and drops scrap. Each request is one step, so all of it happens or none.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ScrapFilter;
use crate::engine::backlog::{NEVER, Parcel, Seq};
use crate::engine::chain::{Chain, Step, chain_of};
use crate::engine::conveyor::{Attachment, Envelope, Errand};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{NodeId, Stored};
use crate::message::{Batch, Id, MAX_MESSAGE_BYTES, Message, Reason, Scrap};
use crate::runtime::conveyors::CLOSURES;
use crate::runtime::node::{Node, hidden_name};
use crate::runtime::{Answer, Core, Error, Reply, Request};

/// How many keys one batch opens again, and how many pieces one batch replays.
const AT_ONCE: usize = 1024;
/// A replay holds all its scrap in memory, so it takes on no further piece past this size.
const MAX_REPLAY_BYTES: usize = 512 << 20;

impl Core {
    fn remove_scrap(&mut self, id: NodeId, seqs: impl Iterator<Item = Seq>) {
        self.nodes[id].scrap.finish(&seqs.collect::<Vec<_>>(), &mut self.draft);
    }
}

/// Deletes scrap for good. The answer is how many pieces that was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropScrap {
    pub filter: ScrapFilter,
}

impl Request for DropScrap {
    type Reply = usize;

    fn apply(self, core: &mut Core, _: &mut Reply<usize>) -> Result<Answer<usize>, Error> {
        let (chooses, mut dropped) = (self.filter.test()?, 0);
        for id in self.filter.nodes(core)? {
            let (mut seqs, mut released) = (Vec::new(), Vec::new());
            let holds_keys = core.nodes[id].belt.is_some();
            core.visit_scrap(id, |seq, packed| {
                if chooses(packed) {
                    seqs.push(seq);
                    if holds_keys && Scrap::unpack(packed)?.holds_key {
                        released.push(Id::of(packed.key));
                    }
                }
                Stored::Ok(())
            })?;
            dropped += seqs.len();
            core.remove_scrap(id, seqs.into_iter());
            core.nodes[id].belt.iter_mut().for_each(|belt| belt.released.append(&mut released));
        }
        Ok(Answer::Durable(dropped))
    }
}

/// For pieces of scrap by their ids, a value for each of their messages.
pub type Corrections = BTreeMap<Id, Vec<Vec<u8>>>;

/// Sends scrap through its node again. At a conveyor, all of a key's scrap goes together, with a
/// fresh deadline. The answer is how many pieces that was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayScrap {
    pub filter: ScrapFilter,
    /// With these, it replays just the pieces that they name, and each of those must be there.
    pub corrections: Option<Corrections>,
}

/// A piece of scrap, with its number and its way back.
type Chosen = (Seq, Scrap, Option<Chain>);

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
    /// A node's chosen scrap. `bytes` counts the size of all that is chosen.
    fn choose(&self, core: &mut Core, id: NodeId, bytes: &mut usize) -> Result<Vec<Chosen>, Error> {
        let test = self.filter.test()?;
        let is_named = |packed: Message<'_>| {
            self.corrections.as_ref().is_none_or(|all| all.contains_key(&packed.id)) && test(packed)
        };
        let has_parts = |packed: Message<'_>| {
            !packed.key.is_empty() && packed.label != Reason::Unclaimed.as_str()
        };
        let mut keys = BTreeSet::new();
        if core.nodes[id].belt.is_some() {
            core.visit_scrap(id, |_, packed| {
                keys.extend((has_parts(packed) && is_named(packed)).then(|| Id::of(packed.key)));
                Stored::Ok(())
            })?;
        }
        let mut chosen = Vec::new();
        core.visit_scrap(id, |seq, packed| {
            if is_named(packed) || (has_parts(packed) && keys.contains(&Id::of(packed.key))) {
                if *bytes > MAX_REPLAY_BYTES {
                    return Err(Error::invalid(format!(
                        "one replay takes at most {} MiB of scrap; narrow it down, as with `before`",
                        MAX_REPLAY_BYTES >> 20
                    )));
                }
                *bytes += packed.value.len();
                chosen.push((seq, Scrap::unpack(packed)?));
            }
            Ok(())
        })?;
        let prepare = |(seq, mut scrap): (Seq, Scrap)| {
            let values = self.corrections.as_ref().and_then(|all| all.get(&scrap.id));
            if let Some(values) = values.filter(|it| it.len() != scrap.contents().count()) {
                return Err(Error::invalid(format!(
                    "the scrap {} has {} messages, and the correction has {}; give a value for \
                     each, as `host scrap replay --edited` can",
                    scrap.id,
                    scrap.contents().count(),
                    values.len()
                )));
            }
            let mut values = values.into_iter().flatten();
            // A refused part may have opened a build that went on without it. Under its old id, it
            // would give a second product the id of the first.
            let is_refused = scrap.reason == Reason::Refused;
            let fresh = scrap.messages.iter().map(|it| Message {
                id: if is_refused { it.id.child(scrap.id, 0) } else { it.id },
                time: core.now,
                value: (!it.is_errand()).then(|| values.next()).flatten().map_or(it.value, |it| it),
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
        let corrections = self.corrections.iter().flatten();
        if corrections.clone().flat_map(|it| it.1).any(|value| value.len() > MAX_MESSAGE_BYTES) {
            return Err(Error::invalid("a corrected value is at most 64 MiB"));
        }
        let (mut nodes, mut bytes, mut replayed) = (Vec::new(), 0, 0);
        for id in self.filter.nodes(core)? {
            nodes.push((id, self.choose(core, id, &mut bytes)?));
        }
        let mut absent = BTreeSet::from_iter(corrections.map(|(id, _)| id));
        nodes.iter().flat_map(|it| &it.1).for_each(|(_, scrap, _)| _ = absent.remove(&scrap.id));
        if let Some(id) = absent.first() {
            return Err(Error::not_found(format!("there is no scrap {id}")));
        }
        for (id, chosen) in nodes {
            replayed += chosen.len();
            core.remove_scrap(id, chosen.iter().map(|(seq, ..)| *seq));
            core.reopen_keys(id, &chosen)?;
            for run in chosen.chunk_by(|a, b| a.2 == b.2).flat_map(|run| run.chunks(AT_ONCE)) {
                let messages = run.iter().flat_map(|(_, scrap, _)| scrap.contents()).collect();
                core.replay(id, messages, run[0].2.clone())?;
            }
        }
        Ok(Answer::Durable(replayed))
    }
}

impl Core {
    /// Opens the keys whose parts go back into a conveyor, and runs the errands of their builds.
    fn reopen_keys(&mut self, id: NodeId, chosen: &[Chosen]) -> Stored<()> {
        let parts = || chosen.iter().filter(|(.., way)| way.is_none()).map(|(_, scrap, _)| scrap);
        let mut holds = BTreeMap::<&str, u32>::new();
        for scrap in parts().filter(|scrap| !scrap.key.is_empty()) {
            *holds.entry(&scrap.key).or_default() += u32::from(scrap.holds_key);
        }
        let envelope = &Envelope { errand: Errand::Reopen, ..Envelope::default() }.encode();
        let reopen = Message { time: self.now, envelope, ..Message::default() };
        let holds: Vec<_> = holds.into_iter().collect();
        for run in holds.chunk_by(|a, b| a.1 == b.1).flat_map(|run| run.chunks(AT_ONCE)) {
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

    fn replay(&mut self, id: NodeId, messages: Batch, way: Option<Chain>) -> Stored<()> {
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
