//! Commands, which act on builds at once, ahead of the parts that wait.

mod listing;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

use self::listing::{Cursor, Page};
use super::build::Slot;
use super::ending::{Ending, Limit};
use super::envelope::{Selector, Timing};
use super::journal::JournalEventKind;
use super::memento::Memento;
use super::parts::Attachment;
use super::round::{Opens, RoundInput};
use super::{Conveyor, Failure, Sweep, Turn};
use crate::engine::backlog::NEVER;
use crate::engine::rows::Stored;
use crate::message::{Id, Message, Millis, PropertiesBuf, Reason};

/// How many builds go to a plugin in one call.
const STEP: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Key(String),
    Each(Selector),
    /// Those of a listing's keys that are still open.
    Listed(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Opens the build, even of a closed key. A build that is open is left as it is.
    Create {
        builder: Option<String>,
        timing: Timing,
    },
    Cancel,
    Timeout,
    /// With a creation time alone the deadline stays, and with no time at all there is none.
    Reschedule(Timing),
    Check,
    Complete(Vec<u8>),
    Fail(String),
    AddProperties(BTreeMap<String, String>),
    Peek,
    Ids,
    Memento,
    Restore(Box<Memento>),
    /// A page of the builds that a selector chooses.
    List(Cursor),
    /// No limit ends a build before this deadline. One that is due later stays so.
    Extend(Timing),
    /// Fails if the build would not take this part.
    CheckPart {
        label: String,
        value: Vec<u8>,
    },
}

impl Action {
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Check
                | Self::Peek
                | Self::Ids
                | Self::Memento
                | Self::List(_)
                | Self::CheckPart { .. }
        )
    }

    /// Whether it can only be aimed at one key.
    pub fn needs_key(&self) -> bool {
        matches!(
            self,
            Self::Create { .. }
                | Self::Check
                | Self::Complete(_)
                | Self::Restore(_)
                | Self::CheckPart { .. }
        )
    }
}

/// A command's answer. Builds are listed oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Commanded {
    /// How many builds it found, or made.
    pub matched: usize,
    /// For a key that has no open build, how its last one ended, if that is remembered.
    pub ending: Option<Ending>,
    pub keys: Vec<String>,
    pub peeks: Vec<Peek>,
    pub mementos: Vec<Memento>,
    #[serde(default)]
    pub page: Page,
}

/// An open build as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peek {
    /// The id that its product will have.
    pub id: Id,
    pub key: String,
    /// The product so far, or why the builder cannot make one.
    pub product: Result<Vec<u8>, String>,
    /// How many parts it has taken under each label.
    pub counts: BTreeMap<String, u32>,
    pub missing: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub created: Millis,
    /// When its time is up, and by which limit.
    pub deadline: Option<(Millis, Limit)>,
    /// For `if_version`. It changes with each part.
    pub version: String,
}

impl Conveyor {
    /// `id` is the command's own. With `only_open` it may open no build. An error changed nothing.
    pub fn handle_command(
        &mut self,
        id: Id,
        target: &Target,
        action: Action,
        only_open: bool,
        turn: &mut Turn<'_>,
    ) -> Stored<Result<Commanded, Failure>> {
        let invalid = |error| Failure::Scrapped { reason: Reason::Refused, error };
        if let (Target::Each(selector), Action::List(from)) = (target, &action) {
            return Ok(self.list(selector, from).map_err(invalid));
        }
        let mut answer = Commanded::default();
        let (key, slots) = match target {
            Target::Key(key) => {
                let slot = self.find_named(key);
                answer.ending = self
                    .closed
                    .get(Id::of(key))
                    .and_then(Ending::from_note)
                    .filter(|_| slot.is_none());
                (key.as_str(), slot.into_iter().collect())
            }
            Target::Each(selector) => match self.select(selector) {
                Ok(slots) => ("", slots),
                Err(error) => return Ok(Err(invalid(error))),
            },
            Target::Listed(keys) => {
                ("", keys.iter().filter_map(|key| self.builds.find(key, Id::of(key))).collect())
            }
        };
        answer.matched = slots.len();
        let builder = match &action {
            Action::Create { builder, .. } => builder.as_deref(),
            Action::Restore(memento) => memento.builder.as_deref(),
            _ => None,
        };
        if let Some(Err(error)) = builder.map(|name| self.start_builder(name)) {
            return Ok(Err(invalid(error)));
        }
        if matches!(action, Action::Create { .. } | Action::Restore(_)) && slots.is_empty() {
            if only_open {
                return Ok(Err(Failure::Stopping));
            } else if self.builds.len() >= self.settings.max_open {
                return Ok(Err(Failure::Full { max_open: self.settings.max_open }));
            }
            answer = Commanded { matched: 1, ..Commanded::default() };
        }
        let message = Message { id, time: turn.now, key, ..Message::default() };
        match &action {
            Action::Create { timing, .. } => {
                let (batch, attachment) =
                    (&[message].into_iter().collect(), &Attachment::default());
                let (event_kind, opens, timing) =
                    (JournalEventKind::Create, Opens::Always, *timing);
                self.feed(
                    &RoundInput {
                        batch,
                        range: 0..1,
                        event_kind,
                        opens,
                        timing,
                        builder,
                        attachment,
                        placed: None,
                    },
                    turn,
                )?;
            }
            Action::Restore(memento) => match memento.history(&self.settings) {
                Ok(history) => self.restore(key, memento, &history, turn)?,
                Err(error) => return Ok(Err(invalid(error))),
            },
            Action::AddProperties(properties) => {
                let properties: PropertiesBuf = properties.iter().collect();
                let message = Message { properties: properties.view(), ..message };
                self.give_properties(&slots, message, turn)?;
            }
            Action::CheckPart { label, value } => {
                for &slot in &slots {
                    let part = Message { label, value, ..message };
                    if let Some(objection) = self.try_part(slot, part, turn)? {
                        return Ok(Err(invalid(objection)));
                    }
                }
            }
            Action::Cancel | Action::Timeout | Action::Fail(_) => {
                let builds = slots.iter().map(|&slot| (self.builds[slot].serial, slot)).collect();
                self.handle_sweep(Sweep { action, builds }, turn)?;
            }
            action => slots
                .chunks(STEP)
                .try_for_each(|slots| self.act(action, slots, &mut answer, turn))?,
        }
        Ok(Ok(answer))
    }

    /// Why a command that was meant for this version of a key's build must not run.
    pub fn check_version(&self, key: &str, version: &str) -> Result<(), String> {
        match self.find_named(key).map(|slot| &self.builds[slot]) {
            Some(build) if build.version() != version => Err(format!(
                "nothing is done, as the build has changed since it was shown: its parts now \
                 number {}; look again",
                build.parts
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn act(
        &mut self,
        action: &Action,
        slots: &[Slot],
        answer: &mut Commanded,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        match action {
            Action::Timeout => {
                let due: Vec<_> = slots.iter().map(|&slot| (slot, Limit::Command)).collect();
                return self.time_out(&due, turn.now, turn);
            }
            Action::Peek => {
                for (&slot, product) in slots.iter().zip(self.products(slots, true, false, turn)?) {
                    answer.peeks.push(self.peek(
                        slot,
                        product.map_err(|(_, error)| error),
                        turn,
                    )?);
                }
                return Ok(());
            }
            _ => {}
        }
        for &slot in slots {
            match action {
                Action::Cancel => {
                    let error = "a command cancelled the build".to_owned();
                    self.scrap_build(
                        slot,
                        Reason::Cancelled,
                        error,
                        Some(Ending::Cancelled),
                        turn,
                    )?;
                }
                Action::Fail(error) => self.scrap_build(
                    slot,
                    Reason::Failed,
                    error.clone(),
                    Some(Ending::Failed),
                    turn,
                )?,
                Action::Complete(value) => self.complete(slot, value, turn),
                Action::Reschedule(timing) => self.reschedule(slot, timing, turn.now),
                Action::Extend(timing) => {
                    let build = &mut self.builds[slot];
                    build.extra().extended = build.extended().max(timing.deadline(turn.now));
                    self.journal.touch(slot, build, false);
                }
                Action::Ids => answer.keys.push(self.builds[slot].key.to_string()),
                Action::Memento => answer.mementos.push(self.memento(slot, turn)?),
                _ => {}
            }
        }
        Ok(())
    }

    fn reschedule(&mut self, slot: Slot, timing: &Timing, now: Millis) {
        let build = &mut self.builds[slot];
        build.created = timing.created.unwrap_or(build.created);
        if let Some(deadline) = timing.deadline(now).or(timing.created.is_none().then_some(NEVER)) {
            (build.deadline, build.limit) = (deadline, Limit::Command);
            build.extra.iter_mut().for_each(|extra| extra.extended = None);
        }
        self.journal.touch(slot, build, false);
        self.arm(slot);
    }

    fn peek(&self, slot: Slot, product: Result<Vec<u8>, String>, turn: &Turn<'_>) -> Stored<Peek> {
        let build = &self.builds[slot];
        let mut counts = BTreeMap::<String, u32>::new();
        self.journal.reader().visit(build, turn.rows, |event_kind, part| {
            if event_kind.counts() {
                *counts.entry(part.label.to_owned()).or_default() += 1;
            }
        })?;
        Ok(Peek {
            id: build.id,
            key: build.key.to_string(),
            product,
            counts,
            missing: self.readiness.missing(&build.tally),
            properties: build.properties().to_map(),
            created: build.created,
            deadline: Some(build.due(&self.settings)).filter(|(due, _)| *due != NEVER),
            version: build.version(),
        })
    }

    /// The open builds that a selector chooses, oldest first.
    pub(super) fn select(&mut self, selector: &Selector) -> Result<Vec<Slot>, String> {
        let all = self.builds.iter().map(|(slot, _)| slot).collect();
        let chosen = self.choose(selector, all)?.into_iter();
        let mut chosen = Vec::from_iter(chosen.map(|slot| (self.builds[slot].serial, slot)));
        chosen.sort_unstable();
        Ok(chosen.into_iter().map(|(_, slot)| slot).collect())
    }

    /// Those of `slots` that a selector chooses.
    fn choose(&mut self, selector: &Selector, mut slots: Vec<Slot>) -> Result<Vec<Slot>, String> {
        let key = |slot: &Slot| self.builds[*slot].key.as_str();
        match selector {
            Selector::All => {}
            Selector::Glob(pattern) => {
                let glob = Selector::glob(pattern)?;
                slots.retain(|slot| glob.is_match(key(slot)));
            }
            Selector::Closure(Some(test)) => {
                catch_unwind(AssertUnwindSafe(|| slots.retain(|slot| (test.0)(key(slot)))))
                    .map_err(|_| "the closure that chooses the builds panicked")?;
            }
            Selector::Closure(None) => {
                return Err("the closure that chose the builds did not outlive its process".into());
            }
            Selector::Plugin(name) => {
                let mut filter = self.toolbox.key_filter(name)?;
                for step in std::mem::take(&mut slots).chunks(STEP) {
                    let verdicts = filter.matches(&Vec::from_iter(step.iter().map(key)))?;
                    slots.extend(step.iter().zip(verdicts).filter(|it| it.1).map(|it| *it.0));
                }
            }
        }
        Ok(slots)
    }
}
