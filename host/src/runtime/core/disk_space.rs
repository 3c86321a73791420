//! Keeps the last of the disk for the work in hand, as even taking a message needs room to commit.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::node::Node;
use crate::engine::backlog::NEVER;
use crate::message::Millis;
use crate::runtime::ops::Offer;
use crate::runtime::{Error, Mode};
use crate::store::{Space, WriteSet};

/// Input stops at this much free space, or at a quarter of a smaller disk.
const RESERVE_BYTES: u64 = 256 << 20;
/// The file system is asked after this long, or after this much is written.
const LOOK_MILLIS: Millis = 500;
const LOOK_BYTES: u64 = 256 << 10;

/// The disk that the store is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DiskStatus {
    /// Callers are refused and sources wait, while all other work goes on.
    pub full: bool,
    pub free_bytes: u64,
    /// It counts as full with no more free than this.
    pub reserve_bytes: u64,
    pub store_bytes: u64,
}

impl DiskStatus {
    fn of(Space { total, available, taken }: Space) -> Self {
        let reserve_bytes = RESERVE_BYTES.min(total / 4);
        let full = available <= reserve_bytes;
        Self { full, free_bytes: available, reserve_bytes, store_bytes: taken }
    }

    /// What to tell whoever finds it too full.
    pub fn problem(&self) -> String {
        format!(
            "the store's disk is too full for more input: {} is free, and the last {} is kept for \
             work in hand; free some space, or take messages from the queues",
            ByteSize(self.free_bytes),
            ByteSize(self.reserve_bytes)
        )
    }
}

#[derive(Default)]
pub(in crate::runtime) struct DiskSpace {
    /// No host runs, so it logs nothing, and makes room only for input.
    is_offline: bool,
    /// `None` if the store is on no disk.
    disk: Option<DiskStatus>,
    looked_at: Option<Millis>,
    is_committing: bool,
    /// The size of the commits that were not done at the last look, and of those begun since.
    unseen_bytes: u64,
}

impl DiskSpace {
    pub fn new(mode: Mode) -> Self {
        Self { is_offline: mode == Mode::Offline, ..Self::default() }
    }

    pub fn status(&self) -> Option<DiskStatus> {
        self.disk
    }

    pub fn handle_commit_begun(&mut self, bytes: usize) {
        self.unseen_bytes += bytes as u64;
        self.is_committing = true;
    }

    pub fn handle_commit_done(&mut self) {
        self.is_committing = false;
    }

    /// Looks at the disk, if that is due. Returns when it must be called again, with nothing else going on.
    pub fn poll(&mut self, write_set: &WriteSet, now: Millis) -> Result<Millis, Error> {
        let is_fresh = |at: Millis| (at..at.saturating_add(LOOK_MILLIS)).contains(&now);
        let has_written = self.unseen_bytes >= LOOK_BYTES || !self.has_room(0, write_set);
        let has_settled = !self.is_committing && self.unseen_bytes > 0;
        if !self.looked_at.is_some_and(is_fresh) || (has_settled && has_written) {
            self.look(0, write_set, now)?;
        }
        Ok(if self.has_room(0, write_set) {
            NEVER
        } else {
            self.looked_at.unwrap_or(now) + LOOK_MILLIS
        })
    }

    /// If there is no room for `wanted` bytes, it has the store give back the pages that it can.
    fn look(&mut self, wanted: usize, write_set: &WriteSet, now: Millis) -> Result<(), Error> {
        let was_full = self.disk.is_some_and(|disk| disk.full);
        self.looked_at = Some(now);
        if !self.is_committing {
            self.unseen_bytes = 0;
        }
        let store = write_set.store();
        self.disk = store.space().map(DiskStatus::of);
        let is_wanted = wanted > 0 || !self.is_offline;
        if is_wanted && !self.has_room(wanted, write_set) && store.give_back_space()? {
            self.disk = store.space().map(DiskStatus::of);
        }
        match self.disk.filter(|_| !self.is_offline) {
            Some(disk) if disk.full && !was_full => tracing::warn!("{}", disk.problem()),
            Some(disk) if was_full && !disk.full => tracing::info!("the disk has room again"),
            _ => {}
        }
        Ok(())
    }

    /// Whether input may come in. It may reach half-way into the reserve, and is counted twice, as
    /// pages round it up.
    pub fn has_room(&self, bytes: usize, write_set: &WriteSet) -> bool {
        self.disk.is_none_or(|disk| {
            let pending = self.unseen_bytes + write_set.changes().bytes() as u64;
            let free = disk.free_bytes.saturating_sub(pending);
            free > disk.reserve_bytes && free - disk.reserve_bytes / 2 > 2 * bytes as u64
        })
    }

    /// Refuses input that the disk has no room for, unless `node` has stored it before.
    pub fn require_room(
        &mut self,
        node: Option<&Node>,
        offer: &Offer,
        write_set: &WriteSet,
        now: Millis,
    ) -> Result<(), Error> {
        let bytes = offer.batch.bytes();
        if self.has_room(bytes, write_set) {
            return Ok(());
        }
        self.look(bytes, write_set, now)?;
        let is_resend = node.is_some_and(|node| node.is_resend(offer));
        match self.disk.filter(|_| !is_resend && !self.has_room(bytes, write_set)) {
            Some(disk) => Err(Error::DiskFull { error: disk.problem() }),
            None => Ok(()),
        }
    }
}
