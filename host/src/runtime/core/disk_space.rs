//! Keeps the last of the disk for the work in hand, as even taking a message needs room to commit.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::message::Millis;
use crate::runtime::ops::Offer;
use crate::runtime::{Core, Error, Mode};
use crate::store::Space;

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
    /// `None` if the store is on no disk.
    pub disk: Option<DiskStatus>,
    looked_at: Option<Millis>,
    /// The size of the commits that were not done at the last look, and of those begun since.
    pub unseen_bytes: u64,
}

impl Core {
    /// Looks at the disk, if that is due.
    pub(super) fn watch_disk(&mut self) -> Result<(), Error> {
        let is_fresh = |at: Millis| (at..at.saturating_add(LOOK_MILLIS)).contains(&self.now);
        let has_written = self.disk_space.unseen_bytes >= LOOK_BYTES || !self.has_disk_space_for(0);
        let has_settled =
            self.commits.begun == self.commits.done && self.disk_space.unseen_bytes > 0;
        if !self.disk_space.looked_at.is_some_and(is_fresh) || (has_settled && has_written) {
            self.look_at_disk(0)?;
        }
        if !self.has_disk_space_for(0) {
            self.pass_result.wake_at(self.disk_space.looked_at.unwrap_or(self.now) + LOOK_MILLIS);
        }
        Ok(())
    }

    /// If there is no room for `wanted` bytes, it has the store give back the pages that it can.
    fn look_at_disk(&mut self, wanted: usize) -> Result<(), Error> {
        let was_full = self.disk_space.disk.is_some_and(|disk| disk.full);
        self.disk_space.looked_at = Some(self.now);
        if self.commits.begun == self.commits.done {
            self.disk_space.unseen_bytes = 0;
        }
        let store = self.write_set.store();
        self.disk_space.disk = store.space().map(DiskStatus::of);
        let is_wanted = wanted > 0 || self.options.mode != Mode::Offline;
        if is_wanted && !self.has_disk_space_for(wanted) && store.give_back_space()? {
            self.disk_space.disk = store.space().map(DiskStatus::of);
        }
        match self.disk_space.disk.filter(|_| self.options.mode != Mode::Offline) {
            Some(disk) if disk.full && !was_full => tracing::warn!("{}", disk.problem()),
            Some(disk) if was_full && !disk.full => tracing::info!("the disk has room again"),
            _ => {}
        }
        Ok(())
    }

    /// Whether input may come in. It may reach half-way into the reserve, and is counted twice, as
    /// pages round it up.
    pub(in crate::runtime) fn has_disk_space_for(&self, bytes: usize) -> bool {
        self.disk_space.disk.is_none_or(|disk| {
            let pending = self.disk_space.unseen_bytes + self.write_set.changes().bytes() as u64;
            let free = disk.free_bytes.saturating_sub(pending);
            free > disk.reserve_bytes && free - disk.reserve_bytes / 2 > 2 * bytes as u64
        })
    }

    /// Refuses input that the disk has no room for, unless the node `name` has stored it before.
    pub(in crate::runtime) fn require_disk_space(
        &mut self,
        name: &str,
        offer: &Offer,
    ) -> Result<(), Error> {
        let batch = &offer.batch;
        if self.has_disk_space_for(batch.bytes()) {
            return Ok(());
        }
        self.look_at_disk(batch.bytes())?;
        let is_resend = self.nodes.get(name).is_some_and(|node| node.is_resend(offer));
        match self.disk_space.disk.filter(|_| !is_resend && !self.has_disk_space_for(batch.bytes()))
        {
            Some(disk) => Err(Error::DiskFull { error: disk.problem() }),
            None => Ok(()),
        }
    }
}
