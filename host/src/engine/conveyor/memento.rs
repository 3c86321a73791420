//! A self-contained copy of a build, which restores on any host.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::build::{Build, Slot};
use super::ending::Limit;
use super::journal::JournalEventKind;
use super::readiness::Verdicts;
use super::{Conveyor, Turn};
use crate::engine::backlog::NEVER;
use crate::engine::rows::Stored;
use crate::engine::settings::ConveyorSettings;
use crate::message::{Batch, Id, Message, Millis, PropertiesBuf, Reason, Scrap};

const VERSION: u32 = 1;

/// A build's whole history. Times are milliseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Memento {
    version: u32,
    /// The key of the build that it was taken from.
    pub key: String,
    #[schema(value_type = String)]
    id: Id,
    #[schema(value_type = i64)]
    created: Millis,
    #[schema(value_type = Option<i64>)]
    deadline: Option<Millis>,
    limit: Limit,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<i64>)]
    extended: Option<Millis>,
    /// The build's own builder plugin, if it had one.
    pub(super) builder: Option<String>,
    properties: BTreeMap<String, String>,
    #[schema(value_type = Object)]
    readiness: Verdicts,
    events: Vec<MementoEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct MementoEvent {
    kind: JournalEventKind,
    #[schema(value_type = String)]
    id: Id,
    #[schema(value_type = i64)]
    time: Millis,
    label: String,
    value_base64: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    properties: BTreeMap<String, String>,
}

impl Memento {
    /// Its events, if it can be restored under these settings.
    pub(super) fn history(&self, settings: &ConveyorSettings) -> Result<Batch, String> {
        if self.version != VERSION {
            return Err(format!(
                "the memento has version {}, and this release reads version {VERSION}",
                self.version
            ));
        }
        if self.events.first().is_none_or(|event| event.kind == JournalEventKind::Timeout) {
            return Err(
                "the memento has no first event; give it exactly as `memento` printed it".into()
            );
        }
        let parts = self.events.iter().filter(|event| event.kind == JournalEventKind::Part).count();
        let mut history = Batch::new();
        for (number, event) in (1..).zip(&self.events) {
            let value = BASE64_STANDARD.decode(&event.value_base64);
            let value = value.map_err(|error| {
                format!("the value of the memento's event {number} is not Base64: {error}")
            })?;
            if parts > settings.max_parts
                || history.value_bytes() + value.len() > settings.max_bytes
            {
                return Err("the memento is past the conveyor's `max_parts` or `max_bytes`".into());
            }
            let properties: PropertiesBuf = event.properties.iter().collect();
            let (id, time, label, properties) =
                (event.id, event.time, &event.label, properties.view());
            history.push(Message {
                id,
                time,
                label,
                value: &value,
                properties,
                ..Message::default()
            });
        }
        Ok(history)
    }
}

impl Conveyor {
    pub(super) fn memento(&self, slot: Slot, turn: &Turn<'_>) -> Stored<Memento> {
        let build = &self.builds[slot];
        let mut events = Vec::new();
        self.journal.reader().visit(build, turn.rows, |kind, event| {
            let (label, properties) = (event.label.to_owned(), event.properties.to_map());
            let value_base64 = BASE64_STANDARD.encode(event.value);
            events.push(MementoEvent {
                kind,
                id: event.id,
                time: event.time,
                label,
                value_base64,
                properties,
            });
        })?;
        Ok(Memento {
            version: VERSION,
            key: build.key.to_string(),
            id: build.id,
            created: build.created,
            deadline: Some(build.deadline).filter(|&deadline| deadline != NEVER),
            limit: build.limit,
            extended: build.extended(),
            builder: build.builder_name().map(str::to_owned),
            properties: build.properties().to_map(),
            readiness: build.tally.verdicts,
            events,
        })
    }

    /// Puts a memento's build under `key`. A build that is there keeps only its futures and consumers.
    pub(super) fn restore(
        &mut self,
        key: &str,
        memento: &Memento,
        history: &Batch,
        turn: &mut Turn<'_>,
    ) -> Stored<()> {
        let id = if key == memento.key { memento.id } else { memento.id.child(Id::of(key), 0) };
        let mut build = Build::new(key, id, memento.created);
        build.extra().consumers.clone_from(&turn.consumers);
        if let Some(slot) = self.builds.find(key, Id::of(key)) {
            let replaced = self.replace(slot, history, turn)?.extra.unwrap_or_default();
            (build.extra().waiters, build.extra().consumers) =
                (replaced.waiters, replaced.consumers);
        }
        (build.deadline, build.limit) = (memento.deadline.unwrap_or(NEVER), memento.limit);
        build.extra().extended = memento.extended;
        build.updated = history.get(0).time;
        build.tally.verdicts = memento.readiness;
        build.extra().properties = memento.properties.iter().collect();
        build.extra().builder.clone_from(&memento.builder);
        for (event, _) in
            history.iter().zip(&memento.events).filter(|(_, event)| event.kind.counts())
        {
            build.tally.add(self.readiness.label(event.label));
            if self.predicate.is_some() {
                build.count_label(event.label);
            }
        }
        let slot = self.builds.insert(build, Id::of(key));
        self.journal.touch(slot, &mut self.builds[slot], true);
        for (message, event) in history.iter().zip(&memento.events) {
            self.record(slot, event.kind, message, turn);
        }
        self.report.extra_parts += i64::from(self.builds[slot].parts);
        self.arm(slot);
        if self.settings.gathers() { self.recover_coverage(slot, turn.rows) } else { Ok(()) }
    }

    /// Removes a build that `history` replaces. Its parts that `history` lacks become scrap.
    fn replace(&mut self, slot: Slot, history: &Batch, turn: &mut Turn<'_>) -> Stored<Build> {
        let kept: HashSet<_> = history.iter().map(|event| event.id).collect();
        let mut dropped = Batch::new();
        self.journal.reader().visit(&self.builds[slot], turn.rows, |event_kind, part| {
            if event_kind == JournalEventKind::Part && !kept.contains(&part.id) {
                dropped.push(part);
            }
        })?;
        let (build, _) = self.close(slot, turn);
        self.report.extra_parts -= i64::from(build.parts) - dropped.len() as i64;
        if !dropped.is_empty() {
            let scrap = Scrap::of(
                dropped.get(0),
                Reason::Cancelled,
                "the build was restored from a memento that lacks these parts",
            );
            self.report.scrapped += dropped.len() as u64;
            self.report.scrap.push(Scrap { messages: dropped, ..scrap });
        }
        Ok(build)
    }
}
