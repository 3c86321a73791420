//! Messages that callers place on a conveyor, and the answers that they wait for.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::ConveyorDriver;
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::conveyor::{Attachment, ControlOp, Envelope, Failure, Parts, Product};
use crate::engine::rows::{NodeId, Stored};
use crate::message::{Batch, Message};
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::core::routing::Intake;
use crate::runtime::ops::{Accepted, PlaceParts};
use crate::runtime::{Core, Error, Mode, Reply};

/// Callers wait once this many messages, or this size of them, wait at a conveyor.
const MAX_STORED: (u64, u64) = (10_000_000, 4 << 30);
const MAX_IN_MEMORY: (u64, u64) = (2_000_000, 512 << 20);

/// The messages of one request, until each has had its turn.
#[derive(Default)]
struct Placement {
    end: Seq,
    left: u64,
    attachment: Attachment,
    /// The acknowledgement, if it waits to see whether the messages fit.
    acknowledgement: Option<(Reply<Accepted>, Accepted)>,
    /// Each message's index in the request, if duplicates were left out.
    indexes: Option<Vec<usize>>,
    applied: Reply<()>,
    refused: Vec<usize>,
    refusal: Option<Failure>,
    failure: Option<Failure>,
}

#[derive(Default)]
pub(super) struct Placements {
    /// By the number of their first message.
    open: BTreeMap<Seq, Placement>,
    futures: HashMap<Seq, Reply<Product>>,
    /// How many wait to hear whether their messages fit.
    attended: usize,
    /// The requests that wait for room.
    blocked: VecDeque<(PlaceParts, Reply<Accepted>)>,
}

impl Placements {
    pub fn attach(&mut self, seqs: Range<Seq>, attachment: Attachment) {
        self.open.insert(
            seqs.start,
            Placement {
                end: seqs.end,
                left: seqs.end - seqs.start,
                attachment,
                ..Placement::default()
            },
        );
    }

    /// Answers all who wait on a conveyor that no longer runs, and has stored what it took in.
    pub fn turn_away(self, error: &Error) {
        self.futures.into_values().for_each(|future| future.send(Err(error.clone())));
        for Placement { acknowledgement, applied, .. } in self.open.into_values() {
            acknowledgement.into_iter().for_each(|(reply, accepted)| reply.send(Ok(accepted)));
            applied.send(Err(error.clone()));
        }
        for (place, reply) in self.blocked {
            place.applied.send(Err(error.clone()));
            place.product.send(Err(error.clone()));
            reply.send(Err(error.clone()));
        }
    }

    /// The messages that will release keys, each with how many pieces of scrap held its key.
    pub fn releasing(&self) -> impl Iterator<Item = (Range<Seq>, u32)> {
        let all = self.open.iter().map(|(&first, it)| (first..it.end, it.attachment.releases));
        all.filter(|(_, releases)| *releases > 0)
    }

    pub fn take_future(&mut self, seq: Seq) -> Reply<Product> {
        self.futures.remove(&seq).unwrap_or_default()
    }

    /// The messages after `seq` that must share its turn. A request that may be refused is decided
    /// in one, as a crash in between would leave its rest to get in without a caller.
    pub fn inseparable_from(&self, seq: Option<&Seq>) -> Range<Seq> {
        let rest = |&seq: &Seq| {
            let placement = &self.open[&self.first_of(seq)?];
            placement.attachment.attended.then_some(seq + 1..placement.end)
        };
        seq.filter(|_| self.attended > 0).and_then(rest).unwrap_or_default()
    }

    fn first_of(&self, seq: Seq) -> Option<Seq> {
        self.open
            .range(..=seq)
            .next_back()
            .filter(|(_, placement)| seq < placement.end)
            .map(|(first, _)| *first)
    }

    /// The runs of `seqs` that belong to one placement, by index, each with that placement's key.
    fn runs(&self, seqs: &[Seq]) -> Vec<(Range<usize>, Seq)> {
        let mut runs = Vec::new();
        let mut index = 0;
        while index < seqs.len() && !self.open.is_empty() {
            let start = index;
            index += 1;
            if let Some(first) = self.first_of(seqs[start]) {
                let inside = first..self.open[&first].end;
                index += seqs[index..].iter().take_while(|seq| inside.contains(seq)).count();
                runs.push((start..index, first));
            }
        }
        runs
    }

    pub fn attachments(&self, seqs: &[Seq]) -> Vec<(Range<usize>, Attachment)> {
        let attached = self
            .runs(seqs)
            .into_iter()
            .map(|(run, first)| (run, self.open[&first].attachment.clone()));
        // Messages without one share their calls of the builder.
        attached.filter(|(_, attachment)| *attachment != Attachment::default()).collect()
    }
}

impl Core {
    pub(in crate::runtime) fn is_backlogged(&self, driver: &ConveyorDriver) -> bool {
        let (max_count, max_size) = if self.is_durable() { MAX_STORED } else { MAX_IN_MEMORY };
        driver.inbox.len() >= max_count || driver.inbox.size() >= max_size
    }

    /// Takes in a request once those before it are in, and there is room.
    pub(in crate::runtime) fn place(
        &mut self,
        id: NodeId,
        place: PlaceParts,
        reply: Reply<Accepted>,
    ) -> Stored<()> {
        self.nodes[id].conveyor_driver().placements.blocked.push_back((place, reply));
        self.admit_placements(id)
    }

    /// Takes in the requests that wait, as far as there is room.
    pub(super) fn admit_placements(&mut self, id: NodeId) -> Stored<()> {
        loop {
            let is_congested = self.is_congested();
            let waits = is_congested || self.next_may_repeat_a_refusal(id);
            if waits
                || self.nodes[id].driver.conveyor().is_some_and(|driver| self.is_backlogged(driver))
            {
                return Ok(());
            }
            let driver = self.nodes[id].conveyor_driver();
            let Some((place, reply)) = driver.placements.blocked.pop_front() else { return Ok(()) };
            self.admit(id, place, reply)?;
        }
    }

    /// A resend is no duplicate if the first is refused, so it waits until that is known.
    fn next_may_repeat_a_refusal(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        let placements = &node.driver.conveyor().expect("it is a conveyor").placements;
        let is_resend = |(place, _): &(PlaceParts, _)| node.resent(&place.offer).any(|it| it);
        placements.attended > 0 && placements.blocked.front().is_some_and(is_resend)
    }

    pub(in crate::runtime) fn admit(
        &mut self,
        id: NodeId,
        place: PlaceParts,
        reply: Reply<Accepted>,
    ) -> Stored<()> {
        let PlaceParts { offer, envelope, applied, product, .. } = place;
        let times = (self.input_time(), self.now);
        let node = &mut self.nodes[id];
        let Intake { fresh: mut batch, accepted, offered } =
            node.take_in(offer, times, &mut self.write_set);
        let (offered, indexes) = offered.unzip();
        let indexes = indexes.filter(|kept| !kept.is_empty());
        if let Some(offered) = offered.filter(|_| product.is_awaited() && batch.is_empty()) {
            // The sender of a duplicate still wants the product.
            batch = awaiting(&offered);
        }
        if batch.is_empty() {
            self.commits.reply_when_durable(applied, Ok(()));
            self.commits.reply_when_durable(reply, Ok(accepted));
            return Ok(());
        }
        let only_open = self.phase != Phase::Running;
        let is_suspended = node.record.changed.suspended;
        let driver = node.conveyor_driver();
        let may_fill = driver.stats.open + driver.inbox.len() as usize + batch.len()
            > driver.settings.max_open;
        // Only the conveyor knows which keys are open, so near a limit the caller waits for its
        // verdict. The sender to a partition has had its answer.
        let may_refuse = self.options.mode != Mode::Partition
            && envelope.op.needs_key()
            && (only_open || (may_fill && !is_suspended));
        let attended = may_refuse && (reply.is_awaited() || product.is_awaited());
        let has_closure = envelope.has_closure() && accepted.accepted > 0;
        let attachment = Attachment {
            envelope: has_closure.then(|| Arc::new(envelope)),
            attended,
            only_open,
            awaits_product: product.is_awaited(),
            releases: 0,
        };
        let seqs = self.load_conveyor(id, Parcel::new(batch))?;
        let acknowledgement = if attended {
            Some((reply, accepted))
        } else {
            self.commits.reply_when_durable(reply, Ok(accepted));
            None
        };
        let placements = &mut self.nodes[id].conveyor_driver().placements;
        if attachment.awaits_product {
            placements.futures.insert(seqs.start, product);
        }
        placements.attended += usize::from(attended);
        if may_refuse || has_closure || attachment.awaits_product || applied.is_awaited() {
            let (end, left) = (seqs.end, seqs.end - seqs.start);
            let placement = Placement {
                end,
                left,
                attachment,
                acknowledgement,
                indexes,
                applied,
                ..Placement::default()
            };
            placements.open.insert(seqs.start, placement);
        }
        Ok(())
    }

    /// Gives a conveyor what a source has taken in. `product` gets the product of the first
    /// message's build.
    pub(in crate::runtime) fn load_awaited(
        &mut self,
        id: NodeId,
        intake: Intake,
        product: Reply<Product>,
    ) -> Stored<()> {
        let field = self.nodes[id].key_field();
        let keyed = |batch: Batch| batch.keyed_by(field).unwrap_or(batch);
        let batch = match intake.offered.filter(|_| intake.fresh.is_empty()).map(|it| keyed(it.0)) {
            Some(offered) if offered.get(0).key.is_empty() => return Ok(()),
            Some(offered) => awaiting(&offered),
            None => keyed(intake.fresh),
        };
        let seqs = self.load_conveyor(id, Parcel::new(batch))?;
        let placements = &mut self.nodes[id].conveyor_driver().placements;
        placements.futures.insert(seqs.start, product);
        placements.attach(seqs, Attachment { awaits_product: true, ..Attachment::default() });
        Ok(())
    }

    /// Tells the callers who wait how their messages fared in a turn.
    pub(super) fn settle_placements(
        &mut self,
        id: NodeId,
        parts: &Parts,
        rejected: Vec<(usize, Failure)>,
    ) {
        for (index, failure) in rejected {
            let seq = parts.seqs[index];
            let future = self.nodes[id].conveyor_driver().placements.take_future(seq);
            self.commits.reply_when_durable(future, Err(failure.clone().into()));
            let node = &mut self.nodes[id];
            let placements = &mut node.conveyor_driver().placements;
            let Some(first) = placements.first_of(seq) else { continue };
            let placement = placements.open.get_mut(&first).expect("it was just found");
            placement.failure.get_or_insert_with(|| failure.clone());
            if matches!(failure, Failure::Full { .. } | Failure::Stopping) {
                let at = (seq - first) as usize;
                placement
                    .refused
                    .push(placement.indexes.as_ref().map_or(at, |indexes| indexes[at]));
                placement.refusal = Some(failure);
                // It was not taken, so sending it again is no duplicate.
                node.seen.forget(parts.batch.get(index).id, self.now);
            }
        }
        for (run, first) in self.nodes[id].conveyor_driver().placements.runs(&parts.seqs) {
            let open = &mut self.nodes[id].conveyor_driver().placements.open;
            let placement = open.get_mut(&first).expect("it was just found");
            placement.left -= run.len() as u64;
            if placement.left == 0 {
                let placement = open.remove(&first).expect("it was just found");
                self.nodes[id].conveyor_driver().placements.attended -=
                    usize::from(placement.attachment.attended);
                self.answer_placement(placement);
            }
        }
    }

    fn answer_placement(&mut self, placement: Placement) {
        let Placement { acknowledgement, applied, mut refused, refusal, failure, .. } = placement;
        self.commits
            .reply_when_durable(applied, failure.map_or(Ok(()), |failure| Err(failure.into())));
        let Some((reply, accepted)) = acknowledgement else { return };
        refused.sort_unstable();
        let answer = match refusal {
            None => Ok(accepted),
            Some(refusal) if accepted.accepted + accepted.duplicates == 1 => Err(refusal.into()),
            Some(refusal) => {
                let error = format!(
                    "{} parts were refused, and the others are stored: {refusal}",
                    refused.len()
                );
                Err(Error::Full { error, refused })
            }
        };
        self.commits.reply_when_durable(reply, answer);
    }
}

/// The request for the product of the build that `parts` begin with.
pub(crate) fn awaiting(parts: &Batch) -> Batch {
    let envelope = &Envelope { op: ControlOp::Await, ..Envelope::default() }.encode();
    let Message { id, time, key, .. } = parts.get(0);
    [Message { id, time, key, envelope, ..Message::default() }].into_iter().collect()
}
