//! Stores scrap, and tells its consumers.

mod expiry;
mod losses;
mod read;
mod replay;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::lifecycle::Phase;
use super::spans::Spans;
use crate::engine::backlog::{Parcel, Seq};
use crate::engine::conveyor::LossState;
use crate::engine::rows::{NodeId, Stored};
use crate::engine::scrap_list::{Lookup, ScrapList, Term};
use crate::message::{Batch, Id, Message, PropertiesBuf, Reason, SCRAP_PROPERTY, Scrap, millis};
use crate::runtime::{Core, Error, Mode, Reply};

pub(in crate::runtime) use self::losses::LossTracker;
pub(in crate::runtime) use self::read::{Found, PieceTest, SCAN_BYTES, ScrapRead, ScrapScan};
pub(in crate::runtime) use self::replay::Chosen;

/// About how much scrap goes into one batch.
const BATCH_BYTES: usize = 256 << 10;
/// A report leaves out a build's later parts past this size, so that it fits in a message.
const MAX_REPORTED_BYTES: usize = 8 << 20;

/// Adds the message that tells a consumer of `scrap`.
fn report(scrap: &Scrap, node: &str, reports: &mut Batch) {
    let mut bytes = 0;
    let fits = |message: &Message<'_>| {
        bytes += message.value.len() + 256;
        bytes <= MAX_REPORTED_BYTES
    };
    let view = Scrap {
        messages: scrap.messages.iter().take_while(fits).collect(),
        ..scrap.without_messages()
    }
    .view(node);
    let label = scrap.reason.as_str();
    let properties: PropertiesBuf = [(SCRAP_PROPERTY, label)].into_iter().collect();
    let message = Message {
        id: scrap.id,
        time: scrap.time,
        key: &scrap.key,
        label,
        properties: properties.view(),
        ..Message::default()
    };
    reports.push_with(message, |value| {
        serde_json::to_writer(value, &view).expect("a vector takes any write")
    });
}

impl Core {
    /// A node's scrap, unless the node has been removed.
    pub(in crate::runtime) fn scrap_of(&mut self, id: NodeId) -> Option<&ScrapList> {
        self.nodes.unmarked(id).map(|node| &node.scrap)
    }

    /// Leaves out the pieces that have been removed since they were found.
    pub(in crate::runtime) fn retain_held(&mut self, all: &mut Vec<Found>) {
        all.retain_mut(|found| {
            let scrap = self.scrap_of(found.node);
            found.pieces.retain(|&(seq, _)| scrap.is_some_and(|scrap| scrap.holds(seq)));
            !found.pieces.is_empty()
        });
    }

    /// Stores scrap whose messages the node's books already count as scrapped.
    pub(in crate::runtime) fn store_scrap(&mut self, id: NodeId, all: Vec<Scrap>) -> Stored<()> {
        if all.is_empty() {
            return Ok(());
        }
        let keeps = self.is_durable() || self.options.on_scrap.is_none();
        // Without a store, a report made during the stop could only become scrap itself.
        let tells = self.is_durable() || self.phase != Phase::Closing;
        let owner = self.nodes[id].owner().to_owned();
        let teller = self.nodes.get(&owner).unwrap_or(&self.nodes[id]);
        let route = if tells { teller.scrap_route.clone() } else { Default::default() };
        let maker = Id::of(self.nodes[id].name());
        let (mut packed, mut reports) = (Batch::new(), Batch::new());
        let (mut all, mut notices) = (all.into_iter().peekable(), Default::default());
        while let Some(mut scrap) = all.next() {
            let books = &mut self.nodes[id].ledger.books;
            (scrap.id, scrap.time) = (scrap.id.child(maker, books.scraps), self.now);
            books.scraps += 1;
            Spans::new(&*self.plan.factory, &self.nodes[id], self.now).end_as_scrap(&scrap);
            self.options.on_scrap.iter().for_each(|observe| observe(&owner, &scrap));
            self.replies.handle_failures(id, scrap.contents(), &self.nodes, &mut self.commits);
            if keeps {
                scrap.pack(&mut packed);
            }
            // Reporting a report that failed could go on for ever.
            if !route.is_empty() && !scrap.is_of_report() {
                report(&scrap, &owner, &mut reports);
            }
            if tells {
                self.note_loss(id, &scrap, &mut notices);
            }
            if all.peek().is_none() || packed.bytes().max(reports.bytes()) >= BATCH_BYTES {
                self.nodes[id].scrap.push(std::mem::take(&mut packed), &mut self.write_set)?;
                self.deliver(&route, Parcel::new(std::mem::take(&mut reports)))?;
            }
        }
        self.send_notices(notices)
    }

    /// Stores scrap whose messages the node's books have yet to count.
    pub(in crate::runtime) fn scrap_received(&mut self, id: NodeId, all: Vec<Scrap>) -> Stored<()> {
        let count: u64 = all.iter().map(|scrap| scrap.messages.len() as u64).sum();
        let books = &mut self.nodes[id].ledger.books;
        books.received += count;
        books.scrapped += count;
        self.store_scrap(id, all)
    }

    /// Stores what a source could not read. A file that is set aside has one piece, until it is
    /// `mended`.
    pub(super) fn scrap_fetched(
        &mut self,
        id: NodeId,
        mut all: Vec<Scrap>,
        mended: &[String],
    ) -> Stored<()> {
        let file_of = |scrap: &Scrap| scrap.file_set_aside().map(str::to_owned);
        let mut causes = BTreeMap::from_iter(mended.iter().map(|file| (file.clone(), None)));
        causes.extend(all.iter().filter_map(|it| Some((file_of(it)?, Some(it.error.clone())))));
        let (mut outdated, mut known) = (Vec::new(), Vec::new());
        if !causes.is_empty() {
            let mut scan = ScrapScan {
                rest: [(id, 0..self.nodes[id].scrap.end())].into(),
                lookup: Lookup::default().terms(causes.keys().map(|file| Term::SetsAside(file))),
                test: Arc::new(|packed| packed.label == Reason::Unreadable.as_str()),
                newest: false,
            };
            while !scan.is_over() {
                let read = scan.advance(self);
                for (seq, packed) in read.run_now(self)?.iter().flat_map(Found::packed) {
                    let scrap = Scrap::unpack(packed)?;
                    match scrap.file_set_aside().and_then(|file| causes.get_key_value(file)) {
                        Some((file, Some(cause))) if *cause == scrap.error => known.push(file),
                        Some(_) => outdated.push((seq, scrap.id)),
                        None => {}
                    }
                }
            }
        }
        all.retain(|scrap| file_of(scrap).is_none_or(|file| !known.contains(&&file)));
        for (file, cause) in causes {
            let set_aside = &mut self.nodes[id].set_aside;
            _ = if cause.is_some() { set_aside.insert(file) } else { set_aside.remove(&file) };
        }
        self.remove_scrap(id, &outdated, LossState::Returning)?;
        self.scrap_received(id, all)
    }

    /// Deletes the scrap that is older than `scrap.keep`, if it is time to look for some.
    pub(super) fn expire_scrap(&mut self) -> Result<(), Error> {
        let is_running = self.phase == Phase::Running && self.options.mode != Mode::Offline;
        let Some(keep) = self.plan.graph.keep_scrap.filter(|_| is_running) else { return Ok(()) };
        let interval = expiry::interval(keep);
        let last = self.expired_at.filter(|&last| (last..last + interval).contains(&self.now));
        self.pass_result.wake_at(*self.expired_at.insert(last.unwrap_or(self.now)) + interval);
        if last.is_some() {
            return Ok(());
        }
        let mut nobody = Reply::default();
        let answer = expiry::begin(self, self.now.saturating_sub(millis(keep)), &mut nobody);
        self.commits.answer(nobody, answer)
    }

    /// Deletes pieces for good, and lets their keys open again.
    pub(in crate::runtime) fn drop_scrap(&mut self, found: &Found) -> Stored<()> {
        let (mut pieces, mut released) = (Vec::new(), Vec::new());
        for (seq, packed) in found.packed() {
            pieces.push((seq, packed.id));
            released.extend(Scrap::is_holding(packed)?.then(|| Id::of(packed.key)));
        }
        self.remove_scrap(found.node, &pieces, LossState::Dropped)?;
        if let Some(driver) = self.nodes[found.node].driver.conveyor_mut() {
            driver.release_keys(released);
        }
        Ok(())
    }

    /// Removes pieces, given by number and id, and tells the conveyors that lack them why.
    pub(in crate::runtime) fn remove_scrap(
        &mut self,
        id: NodeId,
        pieces: &[(Seq, Id)],
        state: LossState,
    ) -> Stored<()> {
        self.nodes[id]
            .scrap
            .finish(&Vec::from_iter(pieces.iter().map(|it| it.0)), &mut self.write_set);
        self.settle_losses(id, pieces.iter().map(|it| it.1), state)
    }
}
