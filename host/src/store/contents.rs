//! The messages, parts, scrap and state in a snapshot's rows.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::engine::backlog::Segment;
use crate::engine::conveyor::Outline;
use crate::engine::rows::{NodeId, RowKey, Table, decode};
use crate::engine::state::{StateEntry, StoredState};
use crate::message::{Batch, Id, Message, MessageView, Reason, Scrap, rfc3339};

const MAX_DAMAGE_SHOWN: usize = 100;

/// What a store holds, and what is wrong with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(tag = "type", rename = "report")]
pub struct Report {
    /// The first hundred faults. It is empty for a sound store.
    pub damage: Vec<String>,
    /// Those that wait at a node.
    pub messages: u64,
    /// Those of open builds, and static ones.
    pub parts: u64,
    pub scrap: u64,
    /// The names in stages' state.
    #[serde(default)]
    pub state: u64,
    /// How many of all these may be finished already, as the record of that is damaged.
    pub uncertain: u64,
    pub file_bytes: u64,
    /// The size of its rows.
    pub used_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Message,
    /// The input of a stage with a `finish` hook.
    Kept,
    /// What that hook has emitted so far.
    Staged,
    Part,
    StaticPart,
    Scrap,
}

const BACKLOGS: [(Kind, Table, Table); 4] = [
    (Kind::Message, Table::Inbox, Table::InboxBatch),
    (Kind::Kept, Table::Kept, Table::KeptBatch),
    (Kind::Staged, Table::Staged, Table::StagedBatch),
    (Kind::Scrap, Table::Scrap, Table::ScrapBatch),
];

#[derive(Serialize)]
struct Line<'a, T> {
    r#type: Kind,
    node: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    uncertain: bool,
    time: String,
    #[serde(flatten)]
    content: T,
}

#[derive(Serialize)]
struct ScrapContent<'a> {
    id: Id,
    key: &'a str,
    reason: Reason,
    error: &'a str,
    messages: Vec<MessageView>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "state")]
struct StateLine<'a> {
    node: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    uncertain: bool,
    #[serde(flatten)]
    entry: StateEntry,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// Goes through a snapshot, a node at a time.
struct Walk<'a, 'b> {
    snapshot: &'a Snapshot,
    out: Option<&'b mut dyn Write>,
    report: Report,
    node: NodeId,
    name: String,
}

impl Snapshot {
    /// Reads every row and every message.
    pub fn check(&self) -> io::Result<Report> {
        self.walk(None)
    }

    /// Writes a line of JSON for each message, part, piece of scrap and name of state that can be read.
    pub fn export(&self, out: &mut dyn Write) -> io::Result<Report> {
        self.walk(Some(out))
    }

    fn walk(&self, out: Option<&mut dyn Write>) -> io::Result<Report> {
        let (file_bytes, used_bytes) = (self.file_bytes, self.used_bytes);
        let damage = self.damage.iter().take(MAX_DAMAGE_SHOWN / 2).cloned().collect();
        let report = Report { damage, file_bytes, used_bytes, ..Report::default() };
        let mut walk = Walk { snapshot: self, out, report, node: 0, name: String::new() };
        for node in BTreeSet::from_iter(self.keys.iter().map(|key| key.node)) {
            let record = self.row(Table::Record.row(0, node.into())).unwrap_or_default();
            walk.node = node;
            walk.name = match serde_json::from_slice::<Named>(&record) {
                Ok(Named { name }) => name.replace(char::is_control, "/"),
                Err(_) => format!("#{node}"),
            };
            walk.visit_node()?;
        }
        self.confirm().map_err(io::Error::other)?;
        Ok(walk.report)
    }
}

impl Walk<'_, '_> {
    fn lose(&mut self, what: impl std::fmt::Display) {
        if self.report.damage.len() < MAX_DAMAGE_SHOWN {
            self.report.damage.push(format!("`{}` has lost {what}", self.name));
        }
    }

    fn doubts(&self, key: RowKey) -> bool {
        self.snapshot.doubts(key, key)
    }

    fn batch(&self, key: RowKey) -> Option<Batch> {
        Batch::decode(&self.snapshot.row(key)?).ok()
    }

    fn visit_node(&mut self) -> io::Result<()> {
        for number in self.snapshot.numbers(self.node, Table::StaticParts) {
            let key = Table::StaticParts.row(self.node, number);
            match self.batch(key) {
                Some(parts) => parts
                    .iter()
                    .try_for_each(|it| self.show(Kind::StaticPart, it, self.doubts(key)))?,
                None => self.lose("its static parts"),
            }
        }
        self.visit_journal()?;
        for (kind, heads, batches) in BACKLOGS {
            let numbers = |table| self.snapshot.numbers(self.node, table);
            for &first in numbers(heads).union(&numbers(batches)) {
                self.visit_segment(
                    kind,
                    heads.row(self.node, first),
                    batches.row(self.node, first),
                )?;
            }
        }
        self.visit_state()
    }

    fn visit_state(&mut self) -> io::Result<()> {
        let (snapshot, node) = (self.snapshot, self.node);
        let row = |number| Table::State.row(node, number);
        let totals = snapshot.row(row(0)).filter(|_| !self.doubts(row(0)));
        let (state, mut found) = (StoredState::new(totals.as_deref()), 0);
        for &key in snapshot.keys.range(row(1)..=row(u64::MAX)) {
            let uncertain = state.names().is_none() || self.doubts(key) || snapshot.may_be_stale();
            let entries = snapshot.row(key).and_then(|row| state.entries(&row).ok());
            for entry in entries.unwrap_or_default() {
                found += 1;
                self.report.uncertain += u64::from(uncertain);
                let Some(out) = &mut self.out else { continue };
                let mut line =
                    serde_json::to_vec(&StateLine { node: &self.name, uncertain, entry })?;
                line.push(b'\n');
                out.write_all(&line)?;
            }
        }
        self.report.state += found;
        match state.names() {
            Some(names) if names > found => {
                self.lose(format_args!("{} names of its state", names - found))
            }
            None if found > 0 => self.lose("the totals of its state"),
            _ => {}
        }
        Ok(())
    }

    fn visit_segment(&mut self, kind: Kind, head: RowKey, batch: RowKey) -> io::Result<()> {
        let (is_head_sure, is_batch_sure) = (!self.doubts(head), !self.doubts(batch));
        let head = self.snapshot.row(head).filter(|_| is_head_sure);
        if is_head_sure && head.is_none() && !is_batch_sure {
            return Ok(());
        }
        let segment = head.and_then(|head| decode::<Segment>(&head).ok());
        let versions = self.snapshot.versions(batch);
        let mut versions = Vec::from_iter(versions.iter().filter_map(|it| Batch::decode(it).ok()));
        let fits = |batch: &Batch| segment.as_ref().is_some_and(|it| it.count() == batch.len());
        let is_whole = versions.iter().any(fits);
        versions.retain(|batch| !is_whole || fits(batch));
        if is_head_sure && !is_whole {
            self.lose(format_args!("some or all of the segment at its message {}", batch.number));
        }
        let is_certain = is_whole && is_batch_sure;
        let mut shown = HashSet::new();
        for (index, message) in versions.iter().flat_map(|batch| batch.iter().enumerate()) {
            let is_done = is_whole && segment.as_ref().is_some_and(|it| it.is_done(index));
            if !is_done && !message.is_errand() && (is_certain || shown.insert((index, message.id)))
            {
                self.show(kind, message, !is_certain)?;
            }
        }
        Ok(())
    }

    fn visit_journal(&mut self) -> io::Result<()> {
        let (snapshot, node) = (self.snapshot, self.node);
        let is_uncertain =
            snapshot.doubts(Table::Journal.row(node, 0), Table::Journal.row(node, u64::MAX));
        let mut unindexed = snapshot.numbers(node, Table::JournalBatch);
        let mut outline = Outline::default();
        for number in snapshot.numbers(node, Table::Journal) {
            let index = snapshot.row(Table::Journal.row(node, number));
            if index.is_some_and(|index| outline.add(number, &index).is_ok()) {
                unindexed.remove(&number);
            }
        }
        // By chunk, so that each is read once. A build's parts keep their order unless it was moved.
        let builds = Vec::from_iter(outline.builds());
        let mut chunks = BTreeMap::<u64, BTreeMap<usize, &str>>::new();
        for build in &builds {
            for &(chunk, index) in build.parts.values() {
                chunks.entry(chunk).or_default().insert(index, &build.key);
            }
        }
        for (number, parts) in chunks {
            let row = Table::JournalBatch.row(node, number);
            let (batch, mut lost) = (self.batch(row).unwrap_or_default(), 0);
            for (index, key) in parts {
                match index < batch.len() {
                    true => {
                        self.show(Kind::Part, Message { key, ..batch.get(index) }, is_uncertain)?
                    }
                    false => lost += 1,
                }
            }
            if lost > 0 && !is_uncertain {
                self.lose(format_args!("{lost} parts of open builds"));
            }
        }
        for number in unindexed {
            let row = Table::JournalBatch.row(node, number);
            let Some(batch) = self.batch(row).filter(|_| is_uncertain || !self.doubts(row)) else {
                continue;
            };
            self.lose(format_args!("the keys of up to {} parts", batch.len()));
            let mut parts = batch.iter().filter(|event| event.envelope.is_empty());
            parts.try_for_each(|part| self.show(Kind::Part, part, true))?;
        }
        Ok(())
    }

    fn show(&mut self, kind: Kind, message: Message<'_>, uncertain: bool) -> io::Result<()> {
        let scrap = (kind == Kind::Scrap).then(|| Scrap::unpack(message));
        let Ok(scrap) = scrap.transpose() else {
            self.lose(format_args!("the scrap {}", message.id));
            return Ok(());
        };
        let uncertain = uncertain || self.snapshot.may_be_stale();
        self.report.uncertain += u64::from(uncertain);
        *match kind {
            Kind::Message | Kind::Kept | Kind::Staged => &mut self.report.messages,
            Kind::Part | Kind::StaticPart => &mut self.report.parts,
            Kind::Scrap => &mut self.report.scrap,
        } += 1;
        let Some(out) = &mut self.out else { return Ok(()) };
        let (r#type, node, time) = (kind, &*self.name, rfc3339(message.time));
        let mut line = match &scrap {
            Some(scrap @ Scrap { id, key, reason, error, .. }) => {
                let messages = scrap.contents().map(MessageView::exact).collect();
                let content = ScrapContent { id: *id, key, reason: *reason, error, messages };
                serde_json::to_vec(&Line { r#type, node, uncertain, time, content })?
            }
            None => {
                let content = MessageView::exact(message);
                serde_json::to_vec(&Line { r#type, node, uncertain, time, content })?
            }
        };
        line.push(b'\n');
        out.write_all(&line)
    }
}
