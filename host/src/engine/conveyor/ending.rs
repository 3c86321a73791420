//! How builds end: as products or as scrap.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::build::{Build, Slot};
use super::envelope::{ControlOp, Envelope};
use super::journal::JournalEventKind;
use super::{Conveyor, Turn};
use crate::engine::chain::lasting;
use crate::engine::rows::{Stored, Table};
use crate::message::share::LABEL_PROPERTY;
use crate::message::{Batch, Id, Message, PropertiesBuf, Reason, Scrap, TIMED_OUT_PROPERTY};

const PRODUCT_BATCH_BYTES: usize = 256 << 10;

/// What ends a build that is not ready in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// The conveyor's `ttl`, or the expiry of the message that created the build.
    Ttl,
    Idle,
    /// The builder's own deadline.
    Builder,
    /// `timeout`, or a deadline that `reschedule` set.
    Command,
}

impl Limit {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ttl => "ttl",
            Self::Idle => "idle",
            Self::Builder => "builder",
            Self::Command => "command",
        }
    }
}

/// How the build of a closed key ended. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Completed = 1,
    /// Its product was emitted at a time-out.
    TimedOut = 2,
    Expired = 3,
    Cancelled = 4,
    Failed = 5,
    /// Some of its parts were scrap, or superseded.
    Incomplete = 6,
}

impl Ending {
    pub fn has_product(self) -> bool {
        matches!(self, Self::Completed | Self::TimedOut)
    }

    pub(super) fn from_note(note: u8) -> Option<Self> {
        let all = [
            Self::Completed,
            Self::TimedOut,
            Self::Expired,
            Self::Cancelled,
            Self::Failed,
            Self::Incomplete,
        ];
        all.into_iter().find(|ending| *ending as u8 == note)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Completed => "was completed",
            Self::TimedOut => "timed out, and its product was emitted",
            Self::Expired => "expired",
            Self::Cancelled => "was cancelled",
            Self::Failed => "failed",
            Self::Incomplete => "was incomplete",
        })
    }
}

/// Why a message was not applied, or a future has no product.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The part, or the whole build, is scrap.
    #[error("{error}")]
    Scrapped { reason: Reason, error: String },
    #[error("{}", explain_closed(*ending, *held))]
    Closed { ending: Ending, held: bool },
    #[error(
        "the conveyor has its `max_open` of {max_open} builds open; raise that, or check that `key` names the right field"
    )]
    Full { max_open: usize },
    #[error("the host is stopping, and opens no new build")]
    Stopping,
}

fn explain_closed(ending: Ending, held: bool) -> String {
    let fix = if held {
        "earlier parts of it are scrap, which even `late = \"reopen\"` does not pass over; replay or drop that scrap"
    } else {
        "with `late = \"reopen\"` a later part would open a new build"
    };
    format!("the key is closed, as its build {ending}; {fix}")
}

/// Whether a piece is a part that came after its key had given a product.
pub fn came_after_product(scrap: &Scrap) -> bool {
    let says = |ending| scrap.error == explain_closed(ending, false);
    scrap.reason == Reason::Late && (says(Ending::Completed) || says(Ending::TimedOut))
}

/// What a future resolves with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Product {
    pub id: Id,
    pub key: String,
    pub value: Vec<u8>,
    pub properties: BTreeMap<String, String>,
    /// The limit that fired, if it was emitted at a time-out.
    pub timed_out: Option<Limit>,
}

impl Conveyor {
    /// Ends builds with their products, or as scrap where the builder cannot make one.
    pub(super) fn finish(
        &mut self,
        slots: &[Slot],
        timed_out: Option<Limit>,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let slots = &self.keep_whole(slots, timed_out.is_some(), turn)?;
        let mut closed = Vec::with_capacity(slots.len());
        for (&slot, product) in
            slots.iter().zip(self.products(slots, false, timed_out.is_some(), turn)?)
        {
            match product {
                Ok(value) => {
                    self.builds[slot].warm = 0;
                    closed.push(self.emit(slot, &value, timed_out, turn));
                }
                Err((reason, error)) => {
                    self.scrap_build(slot, reason, error, Some(Ending::Failed), turn)?
                }
            }
        }
        // In a loop of their own, the lookups wait for memory together.
        let ending = if timed_out.is_some() { Ending::TimedOut } else { Ending::Completed };
        closed.into_iter().for_each(|key| self.closed.remember(key, ending as u8, turn.now));
        Ok(())
    }

    /// Ends a build with a product that is not its builder's.
    pub(super) fn complete(&mut self, slot: Slot, value: &[u8], turn: &mut Turn<'_>) {
        let key = self.emit(slot, value, None, turn);
        self.closed.remember(key, Ending::Completed as u8, turn.now);
    }

    /// Returns the id of the build's key, which has yet to be closed.
    fn emit(
        &mut self,
        slot: Slot,
        value: &[u8],
        timed_out: Option<Limit>,
        turn: &mut Turn<'_>,
    ) -> Id {
        let (build, key_id) = self.close(slot, turn);
        let (key, mut properties) = (self.own_key(&build), build.properties());
        let label = self.settings.gathers().then(|| properties.get(LABEL_PROPERTY)).flatten();
        let marked: PropertiesBuf;
        if label.is_some() || timed_out.is_some() {
            let kept = properties.iter().filter(|(name, _)| *name != LABEL_PROPERTY);
            marked = kept.chain(timed_out.map(|it| (TIMED_OUT_PROPERTY, it.as_str()))).collect();
            properties = marked.view();
        }
        let (id, time, label) = (build.id, turn.now, label.unwrap_or_default());
        let product = Message { id, time, key, label, value, properties, ..Message::default() };
        self.forget_dropped(key_id, turn.rows);
        let ending = if timed_out.is_some() { Ending::TimedOut } else { Ending::Completed };
        self.note_original(&build, ending, turn.now);
        self.report.passed += u64::from(build.parts);
        self.report.emitted += 1;
        for &waiter in build.extra.iter().flat_map(|extra| &extra.waiters) {
            let (key, value, properties) =
                (key.to_owned(), value.to_vec(), build.properties().to_map());
            self.report
                .resolved
                .push((waiter, Ok(Product { id: build.id, key, value, properties, timed_out })));
        }
        let consumers = build.consumers();
        let open = |(chain, batch): &&mut (_, Batch)| {
            Option::as_ref(chain) == consumers && batch.bytes() < PRODUCT_BATCH_BYTES
        };
        match self.report.products.last_mut().filter(open) {
            Some((_, batch)) => batch.push(product),
            None => {
                self.report.products.push((consumers.cloned(), [product].into_iter().collect()))
            }
        }
        key_id
    }

    /// Ends a build as scrap that holds all its parts. Without an `ending`, its key is not closed.
    pub(super) fn scrap_build(
        &mut self,
        slot: Slot,
        reason: Reason,
        error: String,
        ending: Option<Ending>,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let build = &self.builds[slot];
        let (mut messages, mut was_given_properties) = (Batch::new(), false);
        self.journal.reader().visit(build, turn.rows, |event_kind, event| match event_kind {
            JournalEventKind::Part => messages.push(event),
            JournalEventKind::Create | JournalEventKind::Properties => {
                was_given_properties |= !event.properties.is_empty()
            }
            _ => {}
        })?;
        let builder = build.builder_name().map(str::to_owned);
        let own = build.consumers().filter(|&chain| Some(chain) != turn.consumers.as_ref());
        let chain = own.and_then(lasting);
        if build.parts > 0 && (builder.is_some() || chain.is_some() || was_given_properties) {
            let op = ControlOp::Rebuild { builder, chain };
            let envelope = &Envelope { op, ..Envelope::default() }.encode();
            let (id, key, properties) = (build.id, build.key.as_str(), build.properties());
            messages.push(Message { id, key, properties, envelope, ..Message::default() });
        }
        let (build, key_id) = self.close(slot, turn);
        if let Some(ending) = ending {
            self.closed.remember(key_id, ending as u8, turn.now);
            self.note_original(&build, ending, turn.now);
        }
        for &waiter in build.extra.iter().flat_map(|extra| &extra.waiters) {
            self.report
                .resolved
                .push((waiter, Err(Failure::Scrapped { reason, error: error.clone() })));
        }
        let holds_key = build.parts > 0 && ending.is_some();
        if holds_key {
            self.hold_key(key_id);
        }
        self.report.scrapped += u64::from(build.parts);
        let (id, key, missing) =
            (build.id, build.key.to_string(), self.readiness.missing(&build.tally));
        let onward = Vec::new();
        self.report.scrap.push(Scrap {
            id,
            time: turn.now,
            key,
            reason,
            error,
            missing,
            holds_key,
            onward,
            messages,
        });
        Ok(())
    }

    /// Forgets a build, and returns it with the id of its key.
    #[inline]
    pub(super) fn close(&mut self, slot: Slot, turn: &mut Turn<'_>) -> (Build, Id) {
        let builder = self.builder_of(slot);
        let (build, key_id) = self.builds.remove(slot);
        self.builders[builder].note_ended(slot, build.warm);
        self.journal.close(slot, &build, turn.rows);
        self.parts_held -= u64::from(build.parts);
        if build.snapshot() > 0 {
            turn.rows.delete(Table::Snapshot.row(self.node, slot.into()));
        }
        (build, key_id)
    }
}
