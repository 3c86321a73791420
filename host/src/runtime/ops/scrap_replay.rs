//! A replay of scrap, in steps. Each searches for the next pieces, gathers the other scrap of their
//! keys, and replays all that in one commit. So a crash leaves each key replayed whole, or not at all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::scrap_return::{SUPERSEDED, objection, renewed, way_back};
use super::{Corrections, ReplayScrap, Replayed};
use crate::engine::backlog::Seq;
use crate::engine::rows::NodeId;
use crate::engine::scrap_list::{Hashes, key_hash};
use crate::message::{Message, Reason, Scrap};
use crate::runtime::core::scrap::{Chosen, Found, SCAN_BYTES, ScrapRead, ScrapScan};
use crate::runtime::{Answer, Applied, Core, Error, Reply};

/// A step takes on no further key past this size.
const STEP_BYTES: usize = 2 * SCAN_BYTES;
/// The most that goes together because it must: one key's pieces, or all that are corrected.
const MAX_TOGETHER_BYTES: usize = 512 << 20;

const TOO_LARGE: &str =
    "its key has more than 512 MiB of scrap, which would have to go together; drop some of that";
const NOWHERE: &str = "its node has nowhere to send it; give that a `to` or a consumer";

/// Whether a piece at a conveyor goes together with the others of its key.
fn has_parts(packed: Message<'_>) -> bool {
    !packed.key.is_empty() && packed.label != Reason::Unclaimed.as_str()
}

fn too_many_corrections() -> Error {
    Error::invalid(
        "corrected pieces go together, and these are past 512 MiB; correct fewer at once",
    )
}

/// All the pieces of a key.
#[derive(Clone, Copy, Default)]
struct KeyTotal {
    count: usize,
    bytes: usize,
}

/// What a step has of one node.
#[derive(Default)]
struct Taken {
    pieces: BTreeMap<Seq, Scrap>,
    /// The keys whose every piece it needs, by hash, each with how many they were.
    keys: HashMap<u64, usize>,
    /// It has or is reading those of their pieces that are numbered below this.
    gathered: Seq,
}

#[derive(Default)]
struct Step(BTreeMap<NodeId, Taken>);

impl Step {
    fn add(&mut self, all: Vec<Found>) -> Result<(), Error> {
        for found in all {
            let pieces = &mut self.0.entry(found.node).or_default().pieces;
            for (seq, packed) in found.packed() {
                pieces.insert(seq, Scrap::unpack(packed)?);
            }
        }
        Ok(())
    }

    /// The read of what its keys have beyond the pieces that it has gathered.
    fn others(&mut self, core: &mut Core) -> ScrapRead {
        let mut read = ScrapRead::new(Arc::new(has_parts));
        for (&id, Taken { pieces, keys, gathered }) in &mut self.0 {
            let Some(scrap) = core.scrap_of(id).filter(|it| it.end() > *gathered) else { continue };
            let keys = Hashes::from_iter(keys.keys().copied());
            let seqs = scrap.of_keys(&keys, *gathered).map(|piece| piece.seq);
            read.add(id, scrap, seqs.filter(|seq| !pieces.contains_key(seq)));
            *gathered = scrap.end();
        }
        read
    }
}

pub(super) struct Replay {
    scan: ScrapScan,
    corrections: Option<Corrections>,
    reopen: bool,
    is_dry_run: bool,
    /// The pieces that the search has found, and no step has taken.
    found: Vec<Found>,
    /// The keys of several pieces of which it has left some, and which the search may find again.
    left_keys: HashSet<(NodeId, u64)>,
    answer: Replayed,
}

impl Replay {
    pub fn new(request: ReplayScrap, core: &Core) -> Result<Self, Error> {
        let ReplayScrap { filter, corrections, reopen, is_dry_run } = request;
        let mut scan = filter.scan(core)?;
        if let Some(corrections) = &corrections {
            let (ids, test) = (BTreeSet::from_iter(corrections.keys().copied()), scan.test);
            scan.lookup = scan.lookup.ids(ids.iter().copied());
            scan.test = Arc::new(move |packed| ids.contains(&packed.id) && test(packed));
        }
        // A build must not be replayed while a part that it lacks waits for a later step.
        let mut rest = Vec::from(scan.rest);
        rest.sort_by_key(|&(id, _)| {
            let node = &core.nodes()[id];
            node.driver.conveyor().map(|_| node.upstream.len())
        });
        scan.rest = VecDeque::from(rest);
        let (found, left_keys, answer) = Default::default();
        Ok(Self { scan, corrections, reopen, is_dry_run, found, left_keys, answer })
    }

    pub fn search(mut self, core: &mut Core, reply: &mut Reply<Replayed>) -> Applied<Replayed> {
        let read = self.scan.advance(core);
        read.run_then(core, reply, move |core, found, reply| {
            self.found.extend(found);
            // Corrections are all checked before any is replayed, so they make one step.
            if self.corrections.is_none() || self.scan.is_over() {
                self.gather(core, reply)
            } else if self.found.iter().map(|it| it.batch.bytes()).sum::<usize>()
                > MAX_TOGETHER_BYTES
            {
                Err(too_many_corrections())
            } else {
                core.after_commit(reply, |core, reply| self.search(core, reply))
            }
        })
    }

    fn gather(mut self, core: &mut Core, reply: &mut Reply<Replayed>) -> Applied<Replayed> {
        let mut step = self.take_step(core)?;
        let read = step.others(core);
        read.run_then(core, reply, move |core, found, reply| {
            step.add(found)?;
            // A key may have got more scrap meanwhile, which would keep it closed.
            let latest = step.others(core);
            step.add(latest.run_now(core)?)?;
            self.replay(step, core)?;
            if !self.found.is_empty() {
                core.after_commit(reply, |core, reply| self.gather(core, reply))
            } else if !self.scan.is_over() {
                core.after_commit(reply, |core, reply| self.search(core, reply))
            } else {
                Ok(Answer::Durable(self.answer))
            }
        })
    }

    /// For each key of the pieces that were found at conveyors, all that it has.
    fn key_totals(&self, core: &Core) -> HashMap<(NodeId, u64), KeyTotal> {
        let mut totals = HashMap::<_, KeyTotal>::new();
        for run in self.found.chunk_by(|a, b| a.node == b.node) {
            let node = &core.nodes()[run[0].node];
            if node.driver.conveyor().is_some() {
                let packed = run.iter().flat_map(Found::packed).map(|(_, packed)| packed);
                let keys = packed.filter(|it| has_parts(*it)).map(|it| key_hash(it.key)).collect();
                node.scrap.of_keys(&keys, 0).for_each(|piece| {
                    let total = totals.entry((node.id, piece.key)).or_default();
                    (total.count, total.bytes) = (total.count + 1, total.bytes + piece.bytes);
                });
            }
        }
        totals
    }

    /// Takes as many of the found pieces as one step has room for, with the others of their keys.
    fn take_step(&mut self, core: &mut Core) -> Result<Step, Error> {
        core.retain_held(&mut self.found);
        let (totals, mut step, mut bytes) = (self.key_totals(core), Step::default(), 0);
        let room = if self.corrections.is_some() { usize::MAX } else { STEP_BYTES };
        for mut found in std::mem::take(&mut self.found) {
            let (id, mut later) = (found.node, Vec::new());
            let taken = step.0.entry(id).or_default();
            for (seq, index) in found.pieces {
                let packed = found.batch.get(index);
                let key = key_hash(packed.key);
                let total = totals.get(&(id, key)).filter(|_| has_parts(packed));
                match total {
                    Some(_) if self.left_keys.contains(&(id, key)) => continue,
                    Some(_) if taken.keys.contains_key(&key) => {}
                    _ if bytes >= room => {
                        later.push((seq, index));
                        continue;
                    }
                    Some(&KeyTotal { count, bytes }) if count > 1 && bytes > MAX_TOGETHER_BYTES => {
                        if self.corrections.is_some() {
                            return Err(too_many_corrections());
                        }
                        *self.answer.left.entry(TOO_LARGE.to_owned()).or_default() += count;
                        self.left_keys.insert((id, key));
                        continue;
                    }
                    Some(total) => {
                        bytes += total.bytes;
                        taken.keys.insert(key, total.count);
                    }
                    None => bytes += packed.value.len(),
                }
                taken.pieces.insert(seq, Scrap::unpack(packed)?);
            }
            found.pieces = later;
            self.found.extend((!found.pieces.is_empty()).then_some(found));
        }
        if bytes > MAX_TOGETHER_BYTES && self.corrections.as_ref().is_some_and(|it| it.len() > 1) {
            return Err(too_many_corrections());
        }
        for (&id, taken) in &mut step.0 {
            // Most keys have one piece, which spares a second pass over the index.
            if taken.keys.values().all(|&count| count == 1) {
                taken.gathered = core.nodes()[id].scrap.end();
            }
        }
        Ok(step)
    }

    fn replay(&mut self, mut step: Step, core: &mut Core) -> Result<(), Error> {
        step.0.retain(|&id, taken| {
            let scrap = core.scrap_of(id);
            taken.pieces.retain(|&seq, _| scrap.is_some_and(|scrap| scrap.holds(seq)));
            !taken.pieces.is_empty()
        });
        if let Some(corrections) = &self.corrections {
            let pieces = step.0.values().flat_map(|taken| taken.pieces.values());
            let present = BTreeSet::from_iter(pieces.map(|scrap| scrap.id));
            if let Some(id) = corrections.keys().find(|id| !present.contains(id)) {
                return Err(Error::not_found(format!("there is no scrap {id}")));
            }
        }
        let mut nodes = Vec::new();
        for (id, taken) in step.0 {
            let several = taken.keys.iter().filter(|(_, count)| self.is_dry_run && **count > 1);
            self.left_keys.extend(several.map(|(&key, _)| (id, key)));
            nodes.push((id, self.choose(core, id, taken)?));
        }
        self.answer.count += nodes.iter().map(|(_, chosen)| chosen.len()).sum::<usize>();
        if self.is_dry_run {
            return Ok(());
        }
        Ok(core.replay_scrap(&nodes, self.reopen)?)
    }

    /// Those of a node's pieces that may go, as they are to go.
    fn choose(&mut self, core: &Core, id: NodeId, taken: Taken) -> Result<Vec<Chosen>, Error> {
        let (node, reopen) = (&core.nodes()[id], self.reopen);
        let is_superseded = |it: &&Scrap| objection(node, it, false, reopen) == Some(SUPERSEDED);
        let superseded = taken.pieces.values().filter(is_superseded);
        let superseded = BTreeSet::from_iter(superseded.map(|scrap| scrap.key.clone()));
        let mut chosen = Vec::new();
        for (seq, mut scrap) in taken.pieces {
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
            let values = values.map_or(&[][..], Vec::as_slice);
            let is_corrected = scrap.contents().zip(values).any(|(old, new)| old.value != new);
            let objection = objection(node, &scrap, is_corrected, reopen)
                .or(superseded.contains(&scrap.key).then_some(SUPERSEDED));
            let why = match objection {
                Some(why) => why,
                None => match way_back(core, node, &scrap) {
                    Ok(way) => {
                        scrap.messages = renewed(node, &scrap, values);
                        chosen.push(Chosen { seq, way, scrap });
                        continue;
                    }
                    // An error says that nothing has changed.
                    Err(error) if self.answer.count == 0 => return Err(error),
                    Err(_) => NOWHERE,
                },
            };
            *self.answer.left.entry(why.to_owned()).or_default() += 1;
            let key = key_hash(&scrap.key);
            if taken.keys.get(&key).is_some_and(|&count| count > 1) {
                self.left_keys.insert((id, key));
            }
        }
        Ok(chosen)
    }
}
