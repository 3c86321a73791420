//! Replays a conveyor's `incomplete` builds when the parts that they lack come back.
//!
//! One lost row can hold back every build of a file. Those go a step at a time: each step ends with
//! a message to the conveyor that asks for the next, so a crash loses none of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::{Chosen, Found, ScrapRead, ScrapScan};
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::conveyor::{ControlOp, Envelope, Loss, LossState, MadeWhole, Subject};
use crate::engine::rows::{NodeId, Stored};
use crate::engine::scrap_list::{Hashes, Lookup, Term, awaited_by, key_hash};
use crate::message::{Batch, Message, Reason, Scrap};
use crate::runtime::Core;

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

    /// Replays the builds that lack nothing any more.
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
            let found = self.read_scrap_now(read)?;
            keys.extend(found.iter().flat_map(Found::packed).map(|(_, it)| key_hash(it.key)));
        }

        let (scrap, keys) = (&self.nodes[id].scrap, Hashes::from_iter(keys));
        let mut read = ScrapRead::new(Arc::new(|_| true));
        read.add(id, scrap, scrap.of_keys(&keys, 0).map(|piece| piece.seq));
        let (mut chosen, mut superseded) = (Vec::new(), BTreeSet::new());
        for (seq, packed) in self.read_scrap_now(read)?.iter().flat_map(Found::packed) {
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
