//! Messages that callers place on a conveyor, and the answers that they wait for.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::ConveyorDriver;
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::conveyor::{Attachment, ControlOp, Envelope, Failure, Parts, Product};
use crate::engine::rows::Stored;
use crate::message::{Batch, Message};
use crate::runtime::core::context::{Effect, NodeContext};
use crate::runtime::core::lifecycle::Phase;
use crate::runtime::core::routing::Intake;
use crate::runtime::ops::{Accepted, PlaceParts};
use crate::runtime::{Error, Mode, Reply};

/// Callers wait once this many messages, or this size of them, wait at a conveyor.
const MAX_STORED: (u64, u64) = (10_000_000, 4 << 30);
const MAX_IN_MEMORY: (u64, u64) = (2_000_000, 512 << 20);
/// Remote callers are refused once this much of theirs waits behind such a backlog, so that one
/// conveyor cannot take all the memory that requests share.
const MAX_BLOCKED_BYTES: usize = 64 << 20;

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
    /// How many of those are remote.
    remote: usize,
}

impl Placements {
    pub fn attach(&mut self, seqs: Range<Seq>, attachment: Attachment) {
        self.insert(seqs, Placement { attachment, ..Placement::default() });
    }

    fn insert(&mut self, Range { start, end }: Range<Seq>, placement: Placement) {
        self.attended += usize::from(placement.attachment.attended);
        self.open.insert(start, Placement { end, left: end - start, ..placement });
    }

    /// Answers all who wait on a conveyor that no longer runs, and has stored what it took in.
    pub fn turn_away(self, error: &Error) {
        self.futures.into_values().for_each(|future| future.send(Err(error.clone())));
        for Placement { acknowledgement, applied, .. } in self.open.into_values() {
            acknowledgement.into_iter().for_each(|(reply, accepted)| reply.send(Ok(accepted)));
            applied.send(Err(error.clone()));
        }
        for (place, reply) in self.blocked {
            reply.send(Err(place.refuse(error.clone())));
        }
    }

    /// Drops the waiting requests of remote callers who have gone.
    fn drop_abandoned(&mut self) {
        if self.remote > 0 {
            let before = self.blocked.len();
            self.blocked.retain(|(place, reply)| !place.is_remote || reply.is_awaited());
            self.remote -= before - self.blocked.len();
        }
    }

    fn remote_bytes(&self) -> usize {
        let remote = self.blocked.iter().filter(|(place, _)| place.is_remote);
        remote.map(|(place, _)| place.offer.batch.bytes()).sum()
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

impl ConveyorDriver {
    pub fn is_backlogged(&self, is_durable: bool) -> bool {
        let (max_count, max_size) = if is_durable { MAX_STORED } else { MAX_IN_MEMORY };
        self.inbox.len() >= max_count || self.inbox.size() >= max_size
    }

    pub fn has_blocked_callers(&self) -> bool {
        !self.placements.blocked.is_empty()
    }
}

/// Has a request wait for [`admit_next`], or refuses it.
pub(in crate::runtime) fn line_up(
    cx: &mut NodeContext<'_>,
    place: PlaceParts,
    reply: Reply<Accepted>,
) {
    let is_durable = cx.is_durable();
    let driver = cx.node.conveyor_driver();
    if place.is_remote && driver.is_backlogged(is_durable) {
        driver.placements.drop_abandoned();
        if driver.placements.remote_bytes() >= MAX_BLOCKED_BYTES {
            let cause = format!("the conveyor `{}` is too far behind", place.conveyor);
            return reply.send(Err(place.refuse(Error::busy(cause))));
        }
    }
    driver.placements.remote += usize::from(place.is_remote);
    driver.placements.blocked.push_back((place, reply));
}

/// Takes in the first request that waits, and returns whether there was one with room for it.
pub(in crate::runtime) fn admit_next(cx: &mut NodeContext<'_>) -> bool {
    let driver = cx.node.driver.conveyor().expect("it is a conveyor");
    let Some((next, _)) = driver.placements.blocked.front() else { return false };
    // A resend is no duplicate if the first is refused, so it waits until that is known.
    let may_repeat_a_refusal =
        driver.placements.attended > 0 && cx.node.resent(&next.offer).any(|it| it);
    if may_repeat_a_refusal || cx.is_congested() || driver.is_backlogged(cx.is_durable()) {
        cx.node.conveyor_driver().placements.drop_abandoned();
        return false;
    }
    let placements = &mut cx.node.conveyor_driver().placements;
    let (place, reply) = placements.blocked.pop_front().expect("it was just seen");
    placements.remote -= usize::from(place.is_remote);
    admit(cx, place, reply);
    true
}

/// Leaves out a request's duplicates. It is answered at once if nothing is left.
pub(in crate::runtime) fn admit(
    cx: &mut NodeContext<'_>,
    place: PlaceParts,
    reply: Reply<Accepted>,
) {
    let PlaceParts { offer, envelope, applied, product, .. } = place;
    let (times, only_open) = ((cx.input_time(), cx.now), cx.host_phase() != Phase::Running);
    let is_partition = cx.mode() == Mode::Partition;
    let node = &mut *cx.node;
    let Intake { fresh: mut batch, accepted, offered } = node.take_in(offer, times, cx.rows);
    let (offered, indexes) = offered.unzip();
    let indexes = indexes.filter(|kept| !kept.is_empty());
    if let Some(offered) = offered.filter(|_| product.is_awaited() && batch.is_empty()) {
        // The sender of a duplicate still wants the product.
        batch = awaiting(&offered);
    }
    if batch.is_empty() {
        cx.commits.reply_when_durable(applied, Ok(()));
        return cx.commits.reply_when_durable(reply, Ok(accepted));
    }

    let is_suspended = node.record.changed.suspended;
    let driver = node.conveyor_driver();
    let may_fill =
        driver.stats.open + driver.inbox.len() as usize + batch.len() > driver.settings.max_open;
    // Only the conveyor knows which keys are open, so near a limit the caller waits for its
    // verdict. The sender to a partition has had its answer.
    let may_refuse =
        !is_partition && envelope.op.needs_key() && (only_open || (may_fill && !is_suspended));
    let attended = may_refuse && (reply.is_awaited() || product.is_awaited());
    let has_closure = envelope.has_closure() && accepted.accepted > 0;
    let attachment = Attachment {
        envelope: has_closure.then(|| Arc::new(envelope)),
        attended,
        only_open,
        awaits_product: product.is_awaited(),
        releases: 0,
    };
    let is_followed =
        may_refuse || has_closure || attachment.awaits_product || applied.is_awaited();
    let acknowledgement = if attended {
        Some((reply, accepted))
    } else {
        cx.commits.reply_when_durable(reply, Ok(accepted));
        None
    };
    let placement = is_followed.then(|| Placement {
        attachment,
        acknowledgement,
        indexes,
        applied,
        ..Placement::default()
    });
    cx.push(Effect::Place(Box::new(Admitted { batch, placement, product })));
}

/// Gives the conveyor what a source has taken in. `product` gets the product of the first
/// message's build.
pub(in crate::runtime) fn admit_awaited(
    cx: &mut NodeContext<'_>,
    intake: Intake,
    product: Reply<Product>,
) {
    let field = cx.node.key_field();
    let keyed = |batch: Batch| batch.keyed_by(field).unwrap_or(batch);
    let batch = match intake.offered.filter(|_| intake.fresh.is_empty()).map(|it| keyed(it.0)) {
        Some(offered) if offered.get(0).key.is_empty() => return,
        Some(offered) => awaiting(&offered),
        None => keyed(intake.fresh),
    };
    let attachment = Attachment { awaits_product: true, ..Attachment::default() };
    let placement = Some(Placement { attachment, ..Placement::default() });
    cx.push(Effect::Place(Box::new(Admitted { batch, placement, product })));
}

/// A caller's messages on their way into the inbox.
pub(in crate::runtime) struct Admitted {
    pub batch: Batch,
    /// `None` if nobody waits for their turn.
    placement: Option<Placement>,
    product: Reply<Product>,
}

impl Admitted {
    pub fn append(self, cx: &mut NodeContext<'_>) -> Stored<()> {
        let seqs = super::append(cx, Parcel::new(self.batch))?;
        let placements = &mut cx.node.conveyor_driver().placements;
        if let Some(placement) = self.placement {
            if placement.attachment.awaits_product {
                placements.futures.insert(seqs.start, self.product);
            }
            placements.insert(seqs, placement);
        }
        Ok(())
    }
}

/// Tells the callers who wait how their messages fared in a turn.
pub(super) fn settle(cx: &mut NodeContext<'_>, parts: &Parts, rejected: Vec<(usize, Failure)>) {
    for (index, failure) in rejected {
        let seq = parts.seqs[index];
        let future = cx.node.conveyor_driver().placements.take_future(seq);
        cx.commits.reply_when_durable(future, Err(failure.clone().into()));
        let node = &mut *cx.node;
        let placements = &mut node.conveyor_driver().placements;
        let Some(first) = placements.first_of(seq) else { continue };
        let placement = placements.open.get_mut(&first).expect("it was just found");
        placement.failure.get_or_insert_with(|| failure.clone());
        if matches!(failure, Failure::Full { .. } | Failure::Stopping) {
            let at = (seq - first) as usize;
            placement.refused.push(placement.indexes.as_ref().map_or(at, |indexes| indexes[at]));
            placement.refusal = Some(failure);
            // It was not taken, so sending it again is no duplicate.
            node.seen.forget(parts.batch.get(index).id, cx.now);
        }
    }
    for (run, first) in cx.node.conveyor_driver().placements.runs(&parts.seqs) {
        let open = &mut cx.node.conveyor_driver().placements.open;
        let placement = open.get_mut(&first).expect("it was just found");
        placement.left -= run.len() as u64;
        if placement.left == 0 {
            let placement = open.remove(&first).expect("it was just found");
            cx.node.conveyor_driver().placements.attended -=
                usize::from(placement.attachment.attended);
            answer_placement(cx, placement);
        }
    }
}

fn answer_placement(cx: &mut NodeContext<'_>, placement: Placement) {
    let Placement { acknowledgement, applied, mut refused, refusal, failure, .. } = placement;
    cx.commits.reply_when_durable(applied, failure.map_or(Ok(()), |failure| Err(failure.into())));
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
    cx.commits.reply_when_durable(reply, answer);
}

/// The request for the product of the build that `parts` begin with.
pub(crate) fn awaiting(parts: &Batch) -> Batch {
    let envelope = &Envelope { op: ControlOp::Await, ..Envelope::default() }.encode();
    let Message { id, time, key, .. } = parts.get(0);
    [Message { id, time, key, envelope, ..Message::default() }].into_iter().collect()
}
