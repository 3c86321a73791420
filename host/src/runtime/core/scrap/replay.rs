//! Sends pieces of scrap on their way again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Found, ScrapRead, ScrapScan};
use crate::connector::naming::scoped_id;
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::chain::Chain;
use crate::engine::conveyor::{
    Attachment, ControlOp, Envelope, Loss, LossState, MadeWhole, Subject,
};
use crate::engine::rows::{NodeId, Stored};
use crate::engine::scrap_list::{Hashes, Lookup, Term, awaited_by, key_hash};
use crate::message::{Batch, Id, Message, Millis, Reason, Scrap};
use crate::runtime::Core;
use crate::runtime::core::node::Node;

/// How many keys one batch opens again, and how many pieces one batch replays.
const AT_ONCE: usize = 1024;

/// A piece of scrap that is to be replayed.
pub(in crate::runtime) struct Chosen {
    pub seq: Seq,
    pub scrap: Scrap,
    /// Where it goes on from. `None` is into the conveyor that made it, as parts.
    pub way: Option<Chain>,
}

impl Node {
    /// A record that its source could not read has yet to pass that source's `dedupe`.
    fn unless_seen<'a>(
        &mut self,
        message: Message<'a>,
        reason: Reason,
        now: Millis,
    ) -> Option<Message<'a>> {
        let field = self.spec.as_ref().and_then(|spec| spec.naming()?.dedupe.as_ref());
        let id = field
            .filter(|_| reason == Reason::Malformed)
            .and_then(|field| scoped_id(message.value, field, Id::of(self.first_name())).ok());
        let Some(id) = id else { return Some(message) };
        let is_new = self.seen.first_sight(id, now);
        self.count_duplicates(usize::from(!is_new));
        is_new.then_some(Message { id, ..message })
    }
}

/// A search among `pieces` for those that wait for one of `subjects`.
fn awaiting(id: NodeId, subjects: BTreeSet<Subject>, pieces: Range<Seq>) -> ScrapScan {
    ScrapScan {
        rest: (!subjects.is_empty()).then_some((id, pieces)).into_iter().collect(),
        lookup: Lookup::default().terms(subjects.iter().map(|&it| Term::Awaits(it))),
        test: Arc::new(move |packed| awaited_by(packed).is_ok_and(|it| !it.is_disjoint(&subjects))),
        newest: false,
    }
}

impl Core {
    /// Replays the chosen scrap of each node. With `reopens`, a key that has given a product opens.
    pub(in crate::runtime) fn replay_scrap(
        &mut self,
        all: &[(NodeId, Vec<Chosen>)],
        reopens: bool,
    ) -> Stored<()> {
        // The report of one piece makes a conveyor replay others, which must not find these still
        // there.
        for (id, chosen) in all {
            let seqs = Vec::from_iter(chosen.iter().map(|it| it.seq));
            self.nodes[*id].scrap.finish(&seqs, &mut self.write_set);
        }
        for (id, chosen) in all {
            self.settle_losses(*id, chosen.iter().map(|it| it.scrap.id), LossState::Returning)?;
        }
        for (id, chosen) in all {
            self.reopen_keys(
                *id,
                chosen,
                if reopens { ControlOp::Reopen } else { ControlOp::Release },
            )?;
        }
        self.bracket_keys(all, LossState::Returning)?;
        // A build's own parts go first, as the builder saw them before the part that it lacked.
        for is_parts in [true, false] {
            for (id, chosen) in all {
                let runs = chosen.chunk_by(|a, b| a.way == b.way);
                for run in runs
                    .filter(|run| run[0].way.is_none() == is_parts)
                    .flat_map(|run| run.chunks(AT_ONCE))
                {
                    let (node, now) = (&mut self.nodes[*id], self.now);
                    let mut messages = Batch::new();
                    for Chosen { scrap, .. } in run {
                        let fresh = scrap
                            .contents()
                            .filter_map(|it| node.unless_seen(it, scrap.reason, now));
                        messages.extend(fresh.map(|it| Message { time: now, ..it }));
                    }
                    self.replay(*id, messages, run[0].way.as_ref())?;
                }
            }
        }
        self.bracket_keys(all, LossState::Dropped)
    }

    /// Has each key that is incomplete, or in several pieces, wait for its last part as for a lost one, or stop waiting.
    /// An end label among the first would otherwise end the build without the rest.
    fn bracket_keys(&mut self, all: &[(NodeId, Vec<Chosen>)], state: LossState) -> Stored<()> {
        for (id, chosen) in all {
            let mut later = BTreeMap::new();
            for Chosen { scrap, .. } in
                chosen.iter().filter(|it| it.way.is_none() && !it.scrap.key.is_empty())
            {
                later
                    .entry(&scrap.key)
                    .and_modify(|last| *last = Some(scrap.id))
                    .or_insert((scrap.reason == Reason::Incomplete).then_some(scrap.id));
            }
            let (node, mut notices) = (self.nodes[*id].name(), Batch::new());
            for (key, piece) in later.into_iter().filter_map(|(key, last)| Some((key, last?))) {
                Loss { piece, node: node.to_owned(), file: None, state }.write(
                    key,
                    self.now,
                    &mut notices,
                );
            }
            if !notices.is_empty() {
                self.append_to_conveyor(*id, Parcel::new(notices))?;
            }
        }
        Ok(())
    }

    /// Opens the keys whose parts go back into a conveyor, and runs the control operations of their
    /// builds.
    fn reopen_keys(&mut self, id: NodeId, chosen: &[Chosen], op: ControlOp) -> Stored<()> {
        let parts = || chosen.iter().filter(|it| it.way.is_none()).map(|it| &it.scrap);
        let mut holds = BTreeMap::<&str, u32>::new();
        for scrap in parts().filter(|scrap| !scrap.key.is_empty()) {
            *holds.entry(&scrap.key).or_default() += u32::from(scrap.holds_key);
        }
        let envelope = &Envelope { op, ..Envelope::default() }.encode();
        let reopen = Message { time: self.now, envelope, ..Message::default() };
        let holds: Vec<_> = holds.into_iter().collect();
        for run in holds.chunk_by(|a, b| a.1 == b.1).flat_map(|run| run.chunks(AT_ONCE)) {
            let batch: Batch = run.iter().map(|(key, _)| Message { key, ..reopen }).collect();
            let seqs = self.append_to_conveyor(id, Parcel::new(batch))?;
            let attachment = Attachment { releases: run[0].1, ..Attachment::default() };
            self.nodes[id].conveyor_driver().attach(seqs, attachment);
        }
        for scrap in parts().filter(|scrap| scrap.contents().count() < scrap.messages.len()) {
            let control_ops = scrap.messages.iter().filter(Message::is_errand);
            let control_ops: Batch =
                control_ops.map(|it| Message { time: self.now, ..it }).collect();
            self.append_to_conveyor(id, Parcel::new(control_ops))?;
        }
        Ok(())
    }

    fn replay(&mut self, id: NodeId, messages: Batch, way: Option<&Chain>) -> Stored<()> {
        let node = &mut self.nodes[id];
        match node.inbox() {
            Some(_) => node.ledger.inflow += messages.len() as u64,
            None => node.count_passing(messages.len()),
        }
        self.pass_result.go_again();
        match way {
            Some(chain) => self.deliver(chain, Parcel::new(messages)),
            None => self.append_to_conveyor(id, Parcel::new(messages)).map(drop),
        }
    }

    /// Before `batch` enters a conveyor, replays the builds that lacked the pieces which it says are
    /// returning. Their keys are then open when those pieces arrive. What a step leaves of a file's
    /// builds follows once the pieces have returned.
    pub(in crate::runtime::core) fn make_way_for_returns(
        &mut self,
        id: NodeId,
        batch: &Batch,
    ) -> Stored<()> {
        if !batch.has_envelopes() {
            return Ok(());
        }
        let (mut subjects, mut notices) = (BTreeSet::new(), Batch::new());
        for message in batch.iter() {
            if let Some(loss) = Loss::of(message).filter(|it| it.state == LossState::Returning) {
                subjects.insert(loss.subject(message.key));
                notices.push(message);
            }
        }
        self.replay_incomplete(id, &subjects, 0..Seq::MAX, notices).map(drop)
    }

    /// Replays the builds that lack nothing any more. One lost row can hold back every build of a file, so
    /// each step ends with a message to the conveyor that asks for the next, which a crash cannot lose.
    pub(in crate::runtime::core) fn replay_made_whole(
        &mut self,
        id: NodeId,
        all: Vec<MadeWhole>,
    ) -> Stored<()> {
        let mut by_pieces = BTreeMap::<_, BTreeSet<_>>::new();
        for MadeWhole { subject, pieces } in all {
            by_pieces.entry((pieces.start, pieces.end)).or_default().insert(subject);
        }
        for ((start, end), subjects) in by_pieces {
            let rest = self.replay_incomplete(id, &subjects, start..end, Batch::new())?;
            let Some(pieces) = rest else { continue };
            let mut asks = Batch::new();
            for subject in subjects.into_iter().filter(|it| matches!(it, Subject::File(_))) {
                let op = ControlOp::MadeWhole(MadeWhole { subject, pieces: pieces.clone() });
                let envelope = &Envelope { op, ..Envelope::default() }.encode();
                asks.push(Message { time: self.now, envelope, ..Message::default() });
            }
            self.append_to_conveyor(id, Parcel::new(asks))?;
        }
        Ok(())
    }

    /// Replays all the scrap of each key that has, among `pieces`, an `incomplete` build of one of
    /// `subjects`. If there is any, `notices` go ahead of it. It returns the pieces that it has yet
    /// to search for the files' builds, which are none that are made from now on.
    fn replay_incomplete(
        &mut self,
        id: NodeId,
        subjects: &BTreeSet<Subject>,
        pieces: Range<Seq>,
        notices: Batch,
    ) -> Stored<Option<Range<Seq>>> {
        if subjects.is_empty() {
            return Ok(None);
        }
        let pieces = pieces.start..pieces.end.min(self.nodes[id].scrap.end());
        let (files, keys) = subjects.iter().partition(|it| matches!(it, Subject::File(_)));
        let (mut of_files, mut of_keys) =
            (awaiting(id, files, pieces.clone()), awaiting(id, keys, pieces));
        let mut reads = vec![of_files.advance(self)];
        while !of_keys.is_over() {
            reads.push(of_keys.advance(self));
        }
        let mut keys = Vec::new();
        for read in reads {
            let found = read.run_now(self)?;
            keys.extend(found.iter().flat_map(Found::packed).map(|(_, it)| key_hash(it.key)));
        }

        let (scrap, keys) = (&self.nodes[id].scrap, Hashes::from_iter(keys));
        let mut read = ScrapRead::new(Arc::new(|_| true));
        read.add(id, scrap, scrap.of_keys(&keys, 0).map(|piece| piece.seq));
        let (mut chosen, mut superseded) = (Vec::new(), BTreeSet::new());
        for (seq, packed) in read.run_now(self)?.iter().flat_map(Found::packed) {
            let scrap = Scrap::unpack(packed)?;
            superseded.extend((scrap.reason == Reason::Superseded).then(|| scrap.key.clone()));
            chosen.extend(scrap.holds_key.then_some(Chosen { seq, scrap, way: None }));
        }
        chosen.retain(|it| !superseded.contains(&it.scrap.key));
        if !chosen.is_empty() {
            self.append_to_conveyor(id, Parcel::new(notices))?;
            self.replay_scrap(&[(id, chosen)], false)?;
        }
        Ok(of_files.rest.pop_front().map(|(_, pieces)| pieces))
    }
}
