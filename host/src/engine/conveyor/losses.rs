//! Keeps a build from giving a short product while one of its parts is scrap elsewhere.
//!
//! The node that has the scrap reports it in a control operation, which comes ahead of later parts.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::build::Slot;
use super::ending::Ending;
use super::envelope::{ControlOp, Envelope};
use super::{Conveyor, Turn};
use crate::engine::backlog::Seq;
use crate::engine::rows::{NodeId, RowKey, Rows, Stored, Table, decode, encode};
use crate::engine::settings::Late;
use crate::message::share::{Share, Span};
use crate::message::{Batch, Id, Message, Millis, Properties, PropertiesBuf, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LossState {
    Scrap,
    /// The piece has been replayed, and what comes of it may not have arrived yet.
    Returning,
    Returned,
    Dropped,
}

impl LossState {
    fn is_open(self) -> bool {
        matches!(self, Self::Scrap | Self::Returning)
    }
}

/// A report of a piece of scrap that a conveyor was to get a part from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub piece: Id,
    /// The node that has the piece.
    pub node: String,
    /// If the part's key is not known, its file. Any build with parts from that may lack it.
    pub file: Option<String>,
    pub state: LossState,
}

impl Loss {
    /// The word that a message carries, if it carries any.
    pub fn of(message: Message<'_>) -> Option<Self> {
        match message.is_errand().then(|| Envelope::decode(message.envelope))?.ok()?.op {
            ControlOp::Loss(loss) => Some(loss),
            _ => None,
        }
    }

    /// Adds the message that carries it to the build of `key`.
    pub fn write(self, key: &str, time: Millis, batch: &mut Batch) {
        self.write_with(Message { time, key, ..Message::default() }, batch);
    }

    /// The same, for the build of a split, where the piece has `share`.
    pub fn write_share(self, share: &Share<'_>, time: Millis, batch: &mut Batch) {
        let mut buffer = PropertiesBuf::default();
        let properties = share.stamp(Properties::default(), &mut buffer);
        self.write_with(
            Message { time, key: share.build, properties, ..Message::default() },
            batch,
        );
    }

    fn write_with(self, message: Message<'_>, batch: &mut Batch) {
        // Word of its end must not overtake the parts that came of the piece.
        let priority = if self.state.is_open() { i64::MAX } else { 0 };
        let envelope =
            &Envelope { op: ControlOp::Loss(self), priority, ..Envelope::default() }.encode();
        let id = Id::of(envelope).child(Id::of(message.key), 0);
        batch.push(Message { id, envelope, ..message });
    }

    /// The builds that it concerns, given the key of the message that carries it.
    pub fn subject(&self, key: &str) -> Subject {
        self.file.as_deref().map_or(Subject::key(key), Subject::file)
    }
}

/// The builds that a loss concerns: that of a key, or all with parts from a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    Key(Id),
    File(Id),
}

impl Subject {
    pub fn key(key: &str) -> Self {
        Self::Key(Id::of(key))
    }

    pub fn file(name: &str) -> Self {
        Self::File(Id::of(name))
    }
}

/// Builds whose `incomplete` scrap, if there is any, lacks nothing any more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MadeWhole {
    pub subject: Subject,
    /// Where in the conveyor's scrap to look for them.
    pub pieces: Range<Seq>,
}

/// By their subject and piece, each with its span if it is of a split.
#[derive(Debug, Default)]
pub(super) struct Losses(BTreeMap<(Subject, Id), (Loss, Span)>);

fn row(node: NodeId, (subject, piece): (Subject, Id)) -> RowKey {
    let (Subject::Key(name) | Subject::File(name)) = subject;
    Table::Losses.row(node, u128::from(piece.child(name, 0)) as u64)
}

impl Losses {
    pub fn load(node: NodeId, rows: &dyn Rows) -> Stored<Self> {
        let mut losses = BTreeMap::new();
        rows.scan(node, Table::Losses, &mut |_, bytes| {
            let (subject, loss, span): (_, Loss, _) = decode(bytes)?;
            losses.insert((subject, loss.piece), (loss, span));
            Ok(())
        })?;
        Ok(Self(losses))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, subject: Subject) -> impl Iterator<Item = &(Loss, Span)> + Clone {
        let from = self.0.range((subject, Id::default())..);
        from.take_while(move |((other, _), _)| *other == subject).map(|(_, loss)| loss)
    }

    fn open(&self, subject: Subject) -> impl Iterator<Item = &Loss> {
        self.of(subject).map(|(loss, _)| loss).filter(|loss| loss.state.is_open())
    }

    fn has_files(&self) -> bool {
        matches!(self.0.last_key_value(), Some(((Subject::File(_), _), _)))
    }
}

impl Conveyor {
    /// `notice` is the message that carries `loss`.
    pub(super) fn handle_loss(
        &mut self,
        notice: Message<'_>,
        loss: &Loss,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let (key, share) = (notice.key, Share::of(&notice));
        if self.settings.gathers() && share.is_none() {
            // A split is counted, so only the loss of one of its own elements concerns it.
            return Ok(());
        }
        let subject = loss.subject(key);
        let (Subject::Key(name) | Subject::File(name)) = subject;
        let (entry, slot) = ((subject, loss.piece), self.builds.find(key, name));
        // A split counts an element that was dropped, for as long as its build may yet end.
        let counts = share.is_some() && (slot.is_some() || self.is_held(name));
        if loss.state.is_open() || (counts && loss.state == LossState::Dropped) {
            let span = share.map_or(0..0, |share| share.span);
            turn.rows.put(row(self.node, entry), encode(&(subject, loss, &span)));
            self.losses.0.insert(entry, (loss.clone(), span.clone()));
            let split = slot.filter(|_| self.settings.gathers());
            return split.map_or(Ok(()), |slot| self.cover_loss(slot, loss.state, span, turn));
        }
        turn.rows.delete(row(self.node, entry));
        self.losses.0.remove(&entry);
        let others = || self.losses.open(subject);
        // A build can have become scrap while the word of the replay was on its way.
        if loss.state == LossState::Returned && others().next().is_none() {
            let may_be_scrap = loss.file.is_some() || self.is_held(name);
            let made_whole = MadeWhole { subject, pieces: 0..Seq::MAX };
            self.report.made_whole.extend(may_be_scrap.then_some(made_whole));
        }
        if self.settings.gathers() || others().any(|other| other.state == LossState::Returning) {
            return Ok(());
        }
        let slots = match subject {
            Subject::Key(_) => Vec::from_iter(slot),
            Subject::File(_) => self.builds.in_order(|_| true).into_iter().map(|it| it.1).collect(),
        };
        let is_ready = |slot: &Slot| {
            let build = &self.builds[*slot];
            build.extra.as_ref().is_some_and(|extra| extra.is_withheld)
                || (build.parts > 0 && self.readiness.is_met(&build.tally, None))
        };
        let ready = Vec::from_iter(slots.into_iter().filter(is_ready));
        self.finish(&ready, None, turn)
    }

    /// Asks for the next step of a replay, unless the builds have suffered another loss since the last.
    pub(super) fn handle_made_whole(&mut self, rest: &MadeWhole) {
        if self.losses.open(rest.subject).next().is_none() {
            self.report.made_whole.push(rest.clone());
        }
    }

    /// Forgets the dropped elements of a split that has given its product.
    #[inline]
    pub(super) fn forget_dropped(&mut self, key: Id, rows: &mut dyn Rows) {
        if self.settings.gathers() && !self.losses.is_empty() {
            let pieces = (Subject::Key(key), Id::default())..=(Subject::Key(key), u128::MAX.into());
            let dropped = self.losses.0.extract_if(pieces, |_, (loss, _)| !loss.state.is_open());
            dropped.for_each(|(entry, _)| rows.delete(row(self.node, entry)));
        }
    }

    /// The same, for the splits that are neither open nor scrap, as their scrap was dropped too.
    pub(super) fn forget_stale_losses(&mut self, rows: &mut dyn Rows) {
        let open =
            hashbrown::HashSet::<_>::from_iter(self.builds.iter().map(|it| Id::of(&it.1.key)));
        for (subject, _) in Vec::from_iter(self.losses.0.keys().copied()) {
            if let Subject::Key(key) = subject
                && !(open.contains(&key) || self.is_held(key))
            {
                self.forget_dropped(key, rows);
            }
        }
    }

    /// A loss that the build suffers from: one that is still scrap, if there is such.
    pub(super) fn loss_of(&self, slot: Slot, turn: &Turn<'_>) -> Stored<Option<Loss>> {
        if self.losses.0.is_empty() || self.settings.late == Late::Reopen {
            return Ok(None);
        }
        let files = if self.losses.has_files() { self.files_of(slot, turn)? } else { Vec::new() };
        let subjects = files.into_iter().map(Subject::File);
        let subjects = [Subject::key(&self.builds[slot].key)].into_iter().chain(subjects);
        let mut losses = subjects.flat_map(|subject| self.losses.open(subject)).peekable();
        let first = losses.peek().copied();
        Ok(losses.find(|loss| loss.state == LossState::Scrap).or(first).cloned())
    }

    /// Those of these ready builds that may give their products. One that lacks a part becomes
    /// scrap, or stays open if that part is on its way and time is not up.
    pub(super) fn keep_whole(
        &mut self,
        slots: &[Slot],
        is_timed_out: bool,
        turn: &mut Turn<'_>,
    ) -> Stored<Vec<Slot>> {
        let mut whole = Vec::with_capacity(slots.len());
        for &slot in slots {
            if self.settings.gathers() {
                whole.extend((!self.end_if_short(slot, is_timed_out, turn)?).then_some(slot));
                continue;
            }
            match self.loss_of(slot, turn)? {
                None => whole.push(slot),
                Some(_) if is_timed_out && self.settings.is_best_effort() => whole.push(slot),
                Some(_) if self.readiness.is_counted(&self.builds[slot].tally) => whole.push(slot),
                Some(loss) if is_timed_out || loss.state == LossState::Scrap => {
                    self.scrap_incomplete(slot, &loss, turn)?
                }
                Some(_) => {
                    let build = &mut self.builds[slot];
                    build.closing = false;
                    build.extra().is_withheld = true;
                }
            }
        }
        Ok(whole)
    }

    pub(super) fn scrap_incomplete(
        &mut self,
        slot: Slot,
        Loss { piece, node, file, .. }: &Loss,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let lacks = match file {
            None => "lacks a part".to_owned(),
            Some(file) => format!("may lack a part from {file}"),
        };
        let error = format!(
            "the build {lacks}, which is the scrap {piece} at `{node}`; correct and replay that, \
             which brings this through too, or drop it and then replay this"
        );
        self.scrap_build(slot, Reason::Incomplete, error, Some(Ending::Incomplete), turn)
    }
}
