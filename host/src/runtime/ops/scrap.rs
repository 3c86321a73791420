//! Replays and drops scrap. Each request is one step, so all of it happens or none.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ScrapFilter;
use crate::connector::naming::replayed;
use crate::engine::chain::{Chain, Hop, chain_of};
use crate::engine::conveyor::{LossState, came_after_product};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::engine::rows::{NodeId, Stored};
use crate::engine::settings::Late;
use crate::message::{
    Batch, Id, KEYS_PROPERTY, MAX_MESSAGE_BYTES, Message, PropertiesBuf, REVISION_PROPERTY, Reason,
    Scrap,
};
use crate::runtime::core::node::{Node, hidden_name};
use crate::runtime::core::scrap::Chosen;
use crate::runtime::nodes::conveyor::CLOSURES;
use crate::runtime::{Answer, Applied, Core, Error, Reply, Request, Scope};

/// A replay holds all its scrap in memory, so it takes on no further piece past this size.
const MAX_REPLAY_BYTES: usize = 512 << 20;

const SUPERSEDED: &str = "its key has parts from two versions of a file; drop the `superseded` \
                          piece, or to count both, replay with `--reopen`";

/// Deletes scrap for good. The answer is how many pieces that was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropScrap {
    pub filter: ScrapFilter,
}

impl Request for DropScrap {
    type Reply = usize;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<usize>) -> Applied<usize> {
        let (chooses, mut dropped) = (self.filter.test()?, 0);
        for id in self.filter.nodes(core)? {
            let (mut seqs, mut released) = (Vec::new(), Vec::new());
            let holds_keys = core.nodes()[id].driver.conveyor().is_some();
            core.reader().visit_scrap(id, |seq, packed| {
                if chooses(packed) {
                    seqs.push((seq, packed.id));
                    if holds_keys && Scrap::unpack(packed)?.holds_key {
                        released.push(Id::of(packed.key));
                    }
                }
                Stored::Ok(())
            })?;
            dropped += seqs.len();
            core.remove_scrap(id, &seqs, LossState::Dropped)?;
            if let Some(driver) = core.node_mut(id).driver.conveyor_mut() {
                driver.release_keys(released);
            }
        }
        Ok(Answer::Durable(dropped))
    }
}

/// For pieces of scrap by their ids, a value for each of their messages.
pub type Corrections = BTreeMap<Id, Vec<Vec<u8>>>;

/// Sends scrap through its node again. At a conveyor, all of a key's scrap goes together, with a
/// fresh deadline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayScrap {
    pub filter: ScrapFilter,
    /// With these, it replays just the pieces that they name, and each of those must be there.
    pub corrections: Option<Corrections>,
    /// Whether parts may go into a key that has given its product, or beside those that supersede them.
    pub reopen: bool,
}

/// What a replay has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Replayed {
    /// The pieces that it replayed.
    pub count: usize,
    /// How many pieces it left as they are, by the reason.
    #[serde(default)]
    pub left: BTreeMap<String, usize>,
}

impl Replayed {
    pub(crate) fn plus(mut self, other: Self) -> Self {
        other.left.into_iter().for_each(|(why, count)| *self.left.entry(why).or_default() += count);
        Self { count: self.count + other.count, ..self }
    }

    /// It is an error to have left every piece.
    pub(crate) fn unless_refused(self) -> Result<Self, Error> {
        match self.count == 0 && !self.left.is_empty() {
            true => Err(Error::conflict(Vec::from_iter(self.reasons()).join("\n"))),
            false => Ok(self),
        }
    }

    /// A line for each reason that pieces were left for.
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        self.left.iter().map(|(why, &count)| match count {
            1 => format!("1 piece is left, as {why}"),
            _ => format!("{count} pieces are left, each as {why}"),
        })
    }
}

/// Where a piece of scrap goes on from. `None` is into the conveyor that made it, as parts.
fn way_back(core: &Core, node: &Node, scrap: &Scrap) -> Result<Option<Chain>, Error> {
    let owner = core.nodes().get(node.owner()).unwrap_or(node);
    let is_closures = node.name() == hidden_name(owner.name(), CLOSURES);
    let chain =
        if is_closures || (node.driver.conveyor().is_some() && scrap.reason == Reason::Unclaimed) {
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
        } else if node.driver.conveyor().is_some() {
            return Ok(None);
        } else if node.inbox().is_some() {
            Some(
                [node.name()]
                    .into_iter()
                    .chain(scrap.onward.iter().map(String::as_str))
                    .map(Hop::node)
                    .collect(),
            )
        } else {
            node.route(DEFAULT_OUTPUT).cloned()
        };
    let fix = if owner.spec.is_some() {
        "give it a `to` or a consumer"
    } else {
        "start the host with a config that has it, and replay while that runs"
    };
    chain.map(Some).ok_or_else(|| {
        Error::conflict(format!(
            "`{}` has nowhere to send the scrap {}; {fix}",
            owner.name(),
            scrap.id
        ))
    })
}

/// What has been chosen so far.
#[derive(Default)]
struct Tally {
    bytes: usize,
    /// The corrected pieces that have not been found.
    absent: BTreeSet<Id>,
    answer: Replayed,
}

impl ReplayScrap {
    /// Why replaying a piece could only do harm.
    fn objection(&self, node: &Node, scrap: &Scrap, is_corrected: bool) -> Option<&'static str> {
        let reopens =
            node.driver.conveyor().is_some_and(|driver| driver.settings.late == Late::Reopen);
        match scrap.reason {
            Reason::Unreadable => Some("its file is read again once that or the config is mended"),
            Reason::Gone if !is_corrected => Some("the input that it reports is gone; drop it"),
            Reason::Malformed if !is_corrected && node.losses.is_lacked(scrap.id) => {
                Some("it is still malformed; correct it with `--value` or `--edited`, or drop it")
            }
            _ if !is_corrected && scrap.contents().any(|it| it.value.len() > MAX_MESSAGE_BYTES) => {
                Some("it is past the limit for a message; correct it with `--value`, or drop it")
            }
            _ if self.reopen || reopens => None,
            Reason::Superseded => Some(SUPERSEDED),
            _ if came_after_product(scrap) => Some(
                "its key has given a product, and a second would have only the late parts; to \
                 make that, replay with `--reopen`",
            ),
            _ => None,
        }
    }

    /// A node's chosen scrap.
    fn choose(&self, core: &mut Core, id: NodeId, tally: &mut Tally) -> Result<Vec<Chosen>, Error> {
        let Tally { bytes, absent, answer } = tally;
        let test = self.filter.test()?;
        let is_named = |packed: Message<'_>| {
            self.corrections.as_ref().is_none_or(|all| all.contains_key(&packed.id)) && test(packed)
        };
        let has_parts = |packed: Message<'_>| {
            !packed.key.is_empty() && packed.label != Reason::Unclaimed.as_str()
        };
        let mut keys = BTreeSet::new();
        if core.nodes()[id].driver.conveyor().is_some() {
            core.reader().visit_scrap(id, |_, packed| {
                keys.extend((has_parts(packed) && is_named(packed)).then(|| Id::of(packed.key)));
                Stored::Ok(())
            })?;
        }
        let mut chosen = Vec::new();
        core.reader().visit_scrap(id, |seq, packed| {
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
        let node = &core.nodes()[id];
        let superseded = chosen
            .iter()
            .filter(|(_, scrap)| self.objection(node, scrap, false) == Some(SUPERSEDED));
        let superseded = BTreeSet::from_iter(superseded.map(|(_, scrap)| scrap.key.clone()));
        let mut prepared = Vec::new();
        for (seq, mut scrap) in chosen {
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
            absent.remove(&scrap.id);
            let values = values.map_or(&[][..], Vec::as_slice);
            let is_corrected = scrap.contents().zip(values).any(|(old, new)| old.value != new);
            let objection = self.objection(node, &scrap, is_corrected);
            if let Some(why) = objection.or(superseded.contains(&scrap.key).then_some(SUPERSEDED)) {
                *answer.left.entry(why.to_owned()).or_default() += 1;
                continue;
            }
            scrap.messages = renewed(node, &scrap, values);
            prepared.push(Chosen { seq, way: way_back(core, node, &scrap)?, scrap });
        }
        answer.count += prepared.len();
        Ok(prepared)
    }
}

/// The messages of a piece as they are to go on, with `values` in place of their own.
fn renewed(node: &Node, scrap: &Scrap, values: &[Vec<u8>]) -> Batch {
    let (mut values, mut renewed) = (values.iter(), Batch::new());
    let naming = node.spec.as_ref().and_then(|spec| spec.naming());
    let source_key = naming.and_then(|naming| naming.key.as_ref());
    let each = naming.and_then(|it| it.each.as_ref()).filter(|_| scrap.reason == Reason::Malformed);
    for old in scrap.messages.iter() {
        let value = (!old.is_errand()).then(|| values.next()).flatten().map_or(old.value, |it| it);
        // A destination may have refused the old value under the old id. A refused part may have
        // opened a build that went on without it, and would give a second product the same id.
        let is_new = value != old.value || scrap.reason == Reason::Refused;
        let id = if is_new { old.id.child(scrap.id, 0) } else { old.id };
        // With its version named, a conveyor checks it against the parts of a rewritten file.
        let is_lacked = !old.file.is_empty() && node.losses.is_lacked(scrap.id);
        let first_version = is_lacked.then_some((REVISION_PROPERTY, ""));
        let kept = old.properties.iter().filter(|(name, _)| *name != KEYS_PROPERTY);
        let properties: PropertiesBuf = first_version.into_iter().chain(kept).collect();
        // Both versions are to count, so the earlier is no longer taken for a version.
        let file = if scrap.reason == Reason::Superseded { "" } else { old.file };
        let new = Message { id, value, file, properties: properties.view(), ..old };
        for new in replayed(new, each) {
            renewed.push(Message { key: &new.key_by(source_key), ..new });
        }
    }
    renewed
}

impl Request for ReplayScrap {
    type Reply = Replayed;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<Replayed>) -> Applied<Replayed> {
        let corrections = self.corrections.iter().flatten();
        if corrections.clone().flat_map(|it| it.1).any(|value| value.len() > MAX_MESSAGE_BYTES) {
            return Err(Error::invalid("a corrected value is at most 64 MiB"));
        }
        let absent = corrections.map(|(id, _)| *id).collect();
        let (mut nodes, mut tally) = (Vec::new(), Tally { absent, ..Tally::default() });
        for id in self.filter.nodes(core)? {
            nodes.push((id, self.choose(core, id, &mut tally)?));
        }
        if let Some(id) = tally.absent.first() {
            return Err(Error::not_found(format!("there is no scrap {id}")));
        }
        core.replay_scrap(&nodes, self.reopen)?;
        Ok(Answer::Durable(tally.answer))
    }
}
