//! Tells conveyors which of their keys have lost a message to scrap, and what becomes of that scrap.
//!
//! A report is a message, so it is stored with the scrap and reaches shared conveyors as parts do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::config::{self, Gatherers, Graph};
use crate::engine::backlog::{NEVER, Parcel};
use crate::engine::chain::Hop;
use crate::engine::conveyor::{Loss, LossState};
use crate::engine::rows::{NodeId, Rows, Stored, Table, decode, encode};
use crate::engine::settings::{ConveyorSettings, Late};
use crate::message::field::FieldPath;
use crate::message::share::{Share, ShareKind, original_key};
use crate::message::{Batch, Id, KEYS_PROPERTY, Millis, Reason, Scrap};
use crate::runtime::core::node::Node;
use crate::runtime::core::topology::Holds;
use crate::runtime::remote::leases::proxy_name;
use crate::runtime::{Core, Mode};

/// A loss report holds every deadline, as it takes the place of a message that may have held one.
const NOTICE_FLOOR: Millis = Millis::MIN;

/// A conveyor that a node's messages can reach.
#[derive(Clone)]
struct Receiver {
    /// The node that takes its messages in this core.
    name: String,
    key: Option<FieldPath>,
    /// It may give several products for a key, so none of them is short; or it goes by splits.
    is_exempt: bool,
}

/// A build that a piece is missing from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Lack {
    conveyor: String,
    /// Empty if all that is known is the `file`.
    key: String,
    file: Option<String>,
    /// Where the piece lies in its split, if the build is of one.
    span: Option<(u64, u64)>,
}

/// It is stored, as a later config may no longer say who was told of a piece.
#[derive(Serialize, Deserialize)]
struct Told {
    lacks: BTreeSet<Lack>,
    replayed: Option<Millis>,
}

/// The conveyors after a node, and what they have been told of its scrap.
#[derive(Default)]
pub(in crate::runtime) struct LossTracker {
    receivers: Vec<Receiver>,
    /// The node itself, if it is a conveyor or stands for one.
    own: Option<Receiver>,
    /// The conveyor that gathers what is sent to the node, and the one that gathers what it sends.
    gatherers: (Option<String>, Option<String>),
    told: BTreeMap<Id, Told>,
    /// The replayed pieces that each conveyor waits for, oldest first, with what was last seen of their way.
    returning: BTreeMap<String, (BTreeSet<(Millis, Id)>, Holds)>,
}

/// The report for each conveyor.
pub(super) type Notices = BTreeMap<String, Batch>;

impl LossTracker {
    pub fn load(node: NodeId, rows: &dyn Rows) -> Stored<Self> {
        let mut losses = Self::default();
        rows.scan(node, Table::LossesTold, &mut |_, bytes| {
            decode(bytes).map(|(piece, told)| losses.insert(piece, told))
        })?;
        Ok(losses)
    }

    fn insert(&mut self, piece: Id, told: Told) {
        for (Lack { conveyor, .. }, time) in
            told.lacks.iter().filter_map(|it| Some((it, told.replayed?)))
        {
            self.returning.entry(conveyor.clone()).or_default().0.insert((time, piece));
        }
        self.told.insert(piece, told);
    }

    /// The different `key`s of the conveyors after the node.
    pub fn key_fields(&self) -> Vec<Option<FieldPath>> {
        let mut fields = Vec::new();
        for Receiver { key, .. } in &self.receivers {
            fields.extend((!fields.contains(key)).then(|| key.clone()));
        }
        fields
    }

    /// The conveyor that gathers what is sent to the node.
    pub fn gatherer(&self) -> Option<&str> {
        self.gatherers.0.as_deref()
    }

    /// Whether some build waits for the piece.
    pub fn is_lacked(&self, piece: Id) -> bool {
        self.told.contains_key(&piece)
    }
}

/// The keys that a conveyor whose `key` is `field` would have given the messages of a piece.
/// `None` if they are no records, and so were never parts.
fn keys_of(node: &Node, scrap: &Scrap, field: Option<&FieldPath>) -> Option<BTreeSet<String>> {
    let first = scrap.contents().next()?;
    if let Some(json) = first
        .properties
        .get(KEYS_PROPERTY)
        .filter(|_| node.driver.pool().is_none() && node.driver.conveyor().is_none())
    {
        let mut read: BTreeMap<String, BTreeSet<String>> = serde_json::from_str(json).ok()?;
        let own = node.spec.as_ref().and_then(|spec| spec.naming()?.key.as_ref());
        let mut fields = [field, own].into_iter().flatten();
        return Some(fields.find_map(|it| read.remove(it.as_str())).unwrap_or_default());
    }
    let keys = scrap.contents().map(|message| match message.key_by(field) {
        key if key.is_empty() => scrap.key.clone(),
        key if node.spec.as_ref().is_some_and(|it| it.gathers()) => original_key(&key).to_owned(),
        key => key.into_owned(),
    });
    let keys = BTreeSet::from_iter(keys.filter(|key| !key.is_empty()));
    let is_record = match scrap.reason {
        Reason::Unreadable => true,
        Reason::Malformed => false,
        _ => {
            !keys.is_empty()
                || (node.driver.conveyor().is_none()
                    && first.value.trim_ascii_start().starts_with(b"{"))
        }
    };
    is_record.then_some(keys)
}

fn row(node: NodeId, piece: Id) -> crate::engine::rows::RowKey {
    Table::LossesTold.row(node, u128::from(piece) as u64)
}

impl Core {
    pub(in crate::runtime::core) fn map_losses(&mut self, graph: &Graph) {
        let is_partition = self.options.mode == Mode::Partition;
        let receiver = |&(node, settings): &(&config::Node, &ConveyorSettings)| Receiver {
            name: if is_partition { proxy_name(&node.name) } else { node.name.clone() },
            key: settings.key.clone(),
            is_exempt: settings.late == Late::Reopen || settings.gathers(),
        };
        let (specs, after) = (graph.by_name(), graph.conveyors_after());
        let gatherers = Gatherers::new(graph);
        for id in self.nodes.ids(|_| true) {
            let node = &mut self.nodes[id];
            self.returning.extend((!node.losses.returning.is_empty()).then_some(id));
            let own = specs.get(node.owner()).and_then(|&spec| Some((spec, spec.conveyor()?)));
            let outer = own.and_then(|(spec, _)| gatherers.after(spec).pop_first());
            node.losses.gatherers =
                (gatherers.at(node.owner()).map(str::to_owned), outer.map(str::to_owned));
            node.losses.own = own.as_ref().map(receiver);
            node.losses.receivers =
                after.get(node.owner()).into_iter().flatten().map(receiver).collect();
        }
    }

    /// The conveyors that a piece of the node `id` was on its way to.
    fn receivers_of<'a>(
        &'a self,
        id: NodeId,
        scrap: &'a Scrap,
    ) -> impl Iterator<Item = &'a Receiver> {
        let onward = scrap.onward.iter().filter_map(|name| self.nodes.resolve(name));
        let onward = onward.map(|id| &self.nodes[id].losses);
        let own = &self.nodes[id].losses.receivers;
        own.iter().chain(onward.flat_map(|it| it.own.iter().chain(it.receivers.iter())))
    }

    /// The split that a piece is an element of. A split's own build is one of the split around it.
    fn lack_of_split(&self, id: NodeId, scrap: &Scrap) -> Option<Lack> {
        let node = &self.nodes[id];
        let (conveyor, share) = if node.driver.conveyor().is_some() {
            let share = scrap.contents().find_map(|part| Share::outer_of(&part))?;
            (node.losses.gatherers.1.clone()?, share)
        } else {
            let share = Share::of(&scrap.contents().next()?)?;
            let onward = scrap.onward.iter().filter_map(|name| self.nodes.resolve(name));
            let mut way = [id].into_iter().chain(onward);
            (way.find_map(|id| self.nodes[id].losses.gatherers.0.clone())?, share)
        };
        let span = Some((share.span.start, share.span.end));
        Some(Lack { conveyor, key: share.build.to_owned(), file: None, span })
    }

    /// Notes the builds that a new piece of scrap is missing from.
    pub(super) fn note_loss(&mut self, id: NodeId, scrap: &Scrap, notices: &mut Notices) {
        let mut lacks = BTreeSet::from_iter(self.lack_of_split(id, scrap));
        for Receiver { name, key, .. } in self.receivers_of(id, scrap).filter(|it| !it.is_exempt) {
            let keys = keys_of(&self.nodes[id], scrap, key.as_ref());
            let Some(keys) = keys.filter(|_| !scrap.is_of_report()) else { continue };
            let lack = |key, file| Lack { conveyor: name.clone(), key, file, span: None };
            if keys.is_empty()
                || self.nodes.id(name).is_some_and(|to| self.nodes.changes_keys(id, to))
            {
                let files = scrap.contents().map(|it| it.file).filter(|file| !file.is_empty());
                lacks.extend(files.map(|file| lack(String::new(), Some(file.to_owned()))));
            }
            lacks.extend(keys.into_iter().map(|key| lack(key, None)));
        }
        if !lacks.is_empty() {
            lacks
                .iter()
                .for_each(|lack| self.add_notice(id, scrap.id, lack, LossState::Scrap, notices));
            self.keep_told(id, scrap.id, Told { lacks, replayed: None });
        }
    }

    fn keep_told(&mut self, id: NodeId, piece: Id, told: Told) {
        if told.lacks.is_empty() {
            return self.write_set.delete(row(id, piece));
        }
        self.write_set.put(row(id, piece), encode(&(piece, &told)));
        self.returning.extend(told.replayed.map(|_| id));
        self.nodes[id].losses.insert(piece, told);
    }

    fn add_notice(
        &self,
        id: NodeId,
        piece: Id,
        lack: &Lack,
        state: LossState,
        notices: &mut Notices,
    ) {
        let loss =
            Loss { piece, node: self.nodes[id].owner().to_owned(), file: lack.file.clone(), state };
        let batch = notices.entry(lack.conveyor.clone()).or_default();
        match lack.span {
            None => loss.write(&lack.key, self.now, batch),
            Some((start, end)) => {
                let share = Share { kind: ShareKind::Element, span: start..end, build: &lack.key };
                loss.write_share(&share, self.now, batch)
            }
        }
    }

    pub(super) fn send_notices(&mut self, notices: Notices) -> Stored<()> {
        for (name, batch) in notices {
            let node = self.nodes.resolve(&name).map(|id| &self.nodes[id]);
            // The name may have gone to a node of another kind.
            if node.is_some_and(|it| {
                it.driver.conveyor().is_some()
                    || it.losses.own.is_some()
                    || it.record.shared.is_some()
            }) {
                self.deliver(
                    &[Hop::node(name)],
                    Parcel { floor: NOTICE_FLOOR, ..Parcel::new(batch) },
                )?;
            }
        }
        Ok(())
    }

    /// Whether a loss report has yet to leave for a shared conveyor after the node `id`. What the
    /// node leases out meanwhile could get there first.
    pub(in crate::runtime) fn owes_notices(&self, id: NodeId) -> bool {
        let LossTracker { receivers, own, .. } = &self.nodes[id].losses;
        let mut inboxes = receivers.iter().filter_map(|it| self.nodes.get(&it.name)?.inbox());
        self.options.mode == Mode::Partition
            && own.is_none()
            && inboxes.any(|inbox| inbox.watermark() == NOTICE_FLOOR)
    }

    /// Tells the conveyors that lack these pieces that they are dropped, or are returning.
    pub(super) fn settle_losses(
        &mut self,
        id: NodeId,
        pieces: impl Iterator<Item = Id>,
        state: LossState,
    ) -> Stored<()> {
        let mut notices = Notices::new();
        for piece in pieces {
            let Some(Told { mut lacks, .. }) = self.nodes[id].losses.told.remove(&piece) else {
                continue;
            };
            lacks.iter().for_each(|lack| self.add_notice(id, piece, lack, state, &mut notices));
            lacks.retain(|_| state == LossState::Returning);
            self.keep_told(id, piece, Told { lacks, replayed: Some(self.now) });
        }
        self.send_notices(notices)
    }

    /// Tells conveyors of the replayed pieces of which nothing is on its way any more.
    pub(in crate::runtime::core) fn end_returns(&mut self) -> Stored<()> {
        if self.options.mode == Mode::Offline || !self.phase.takes_input() {
            return Ok(());
        }
        for id in self.returning.clone() {
            let mut conveyors = Vec::from_iter(self.nodes[id].losses.returning.keys().cloned());
            // A conveyor's reports must be in its inbox when one after it is looked at.
            conveyors.sort_by_key(|name| {
                self.nodes.resolve(name).map(|it| self.nodes[it].upstream.len())
            });
            conveyors.iter().try_for_each(|conveyor| self.end_returns_to(conveyor, id))?;
        }
        self.returning.retain(|&id| !self.nodes[id].losses.returning.is_empty());
        Ok(())
    }

    fn end_returns_to(&mut self, conveyor: &str, id: NodeId) -> Stored<()> {
        let waiting = self.nodes[id].losses.returning.remove_entry(conveyor);
        let Some((name, (mut pieces, mut holds))) = waiting else { return Ok(()) };
        let to = self.nodes.resolve(conveyor).unwrap_or(id);
        let is_on_way = |it: &NodeId| self.nodes[*it].upstream.contains(&id);
        let way =
            Vec::from_iter(self.nodes[to].upstream.iter().copied().filter(is_on_way).chain([id]));
        let field = self.nodes[to].losses.own.as_ref().and_then(|it| it.key.clone());
        let held = holds.look(
            &way,
            (to, field.as_ref()),
            &mut self.nodes,
            &mut self.write_set,
            self.now,
            &mut self.pass_result,
        )?;
        // A file that is mended has yet to be read.
        let is_reading =
            self.nodes[id].driver.source().filter(|_| self.nodes[id].driver.pool().is_none());
        let unread = is_reading.map_or(NEVER, |driver| driver.puller.watermark());

        let (mut notices, mut arrived) = (Notices::new(), Vec::new());
        for &(time, piece) in pieces.iter().take_while(|(time, _)| *time < held.watermark) {
            let lacks = self.nodes[id].losses.told.get(&piece).into_iter().flat_map(|it| &it.lacks);
            let mut lacks = lacks.filter(|lack| lack.conveyor == conveyor);
            let has_arrived = |lack: &Lack| match lack.file {
                Some(_) => time < unread && held.keys.0.values().all(|since| time < *since),
                None => time < held.keys.since(&lack.key),
            };
            if lacks.clone().all(has_arrived) {
                lacks.by_ref().for_each(|it| {
                    self.add_notice(id, piece, it, LossState::Returned, &mut notices)
                });
                arrived.push((time, piece));
            }
        }
        for entry @ (_, piece) in arrived {
            pieces.remove(&entry);
            let Some(mut told) = self.nodes[id].losses.told.remove(&piece) else { continue };
            told.lacks.retain(|lack| lack.conveyor != conveyor);
            self.keep_told(id, piece, told);
        }
        if !pieces.is_empty() {
            self.nodes[id].losses.returning.insert(name, (pieces, holds));
        }
        self.send_notices(notices)
    }
}
