//! Keeps a build from giving a short product while one of its parts is scrap elsewhere.
//!
//! The node that has the scrap reports it in a control operation, which comes ahead of later parts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::build::Slot;
use super::ending::Ending;
use super::envelope::{ControlOp, Envelope};
use super::{Conveyor, Turn};
use crate::engine::rows::{NodeId, Rows, Stored, Table, decode, encode};
use crate::engine::settings::Late;
use crate::message::{Batch, Id, Message, Millis, Reason};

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
        // Word of its end must not overtake the parts that came of the piece.
        let priority = if self.state.is_open() { i64::MAX } else { 0 };
        let envelope =
            &Envelope { op: ControlOp::Loss(self), priority, ..Envelope::default() }.encode();
        let id = Id::of(envelope).child(Id::of(key), 0);
        batch.push(Message { id, time, key, envelope, ..Message::default() });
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

/// By their subject and piece.
#[derive(Debug, Default)]
pub(super) struct Losses(BTreeMap<(Subject, Id), Loss>);

impl Losses {
    pub fn load(node: NodeId, rows: &dyn Rows) -> Stored<Self> {
        let mut losses = BTreeMap::new();
        rows.scan(node, Table::Losses, &mut |_, bytes| {
            decode(bytes)
                .map(|(subject, loss): (_, Loss)| _ = losses.insert((subject, loss.piece), loss))
        })?;
        Ok(Self(losses))
    }

    fn of(&self, subject: Subject) -> impl Iterator<Item = &Loss> {
        let from = self.0.range((subject, Id::default())..);
        from.take_while(move |((other, _), _)| *other == subject).map(|(_, loss)| loss)
    }

    fn has_files(&self) -> bool {
        matches!(self.0.last_key_value(), Some(((Subject::File(_), _), _)))
    }
}

impl Conveyor {
    pub(super) fn handle_loss(
        &mut self,
        key: &str,
        loss: &Loss,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let subject = loss.subject(key);
        let (Subject::Key(name) | Subject::File(name)) = subject;
        let row = Table::Losses.row(self.node, u128::from(loss.piece.child(name, 0)) as u64);
        if loss.state.is_open() {
            turn.rows.put(row, encode(&(subject, loss)));
            self.losses.0.insert((subject, loss.piece), loss.clone());
            return Ok(());
        }
        turn.rows.delete(row);
        self.losses.0.remove(&(subject, loss.piece));
        let others = || self.losses.of(subject);
        // A build can have become scrap while the word of the replay was on its way.
        if loss.state == LossState::Returned && others().next().is_none() {
            let may_be_scrap = loss.file.is_some() || self.is_held(name);
            self.report.made_whole.extend(may_be_scrap.then_some(subject));
        }
        if others().any(|other| other.state == LossState::Returning) {
            return Ok(());
        }
        let slots = match subject {
            Subject::Key(id) => Vec::from_iter(self.builds.find(key, id)),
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

    /// A loss that the build suffers from: one that is still scrap, if there is such.
    pub(super) fn loss_of(&self, slot: Slot, turn: &Turn<'_>) -> Stored<Option<Loss>> {
        if self.losses.0.is_empty() || self.settings.late == Late::Reopen {
            return Ok(None);
        }
        let files = if self.losses.has_files() { self.files_of(slot, turn)? } else { Vec::new() };
        let subjects = files.into_iter().map(Subject::File);
        let subjects = [Subject::key(&self.builds[slot].key)].into_iter().chain(subjects);
        let mut losses = subjects.flat_map(|subject| self.losses.of(subject)).peekable();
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
            match self.loss_of(slot, turn)? {
                None => whole.push(slot),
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
