use serde::{Deserialize, Serialize};

use crate::message::{Batch, Id, MAX_MESSAGE_BYTES};
use crate::runtime::Error;

/// The longest key or label.
pub const MAX_NAME_BYTES: usize = 64 << 10;
/// The most that one request can carry.
pub const MAX_OFFER_BYTES: usize = 256 << 20;

/// Messages from a caller. The host stamps their times.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    pub batch: Batch,
    /// Their ids are the sender's own, so one that was seen before is a duplicate.
    pub identified: bool,
}

impl Offer {
    /// Refuses what is past a limit of size.
    pub fn check(&self) -> Result<(), Error> {
        if self.batch.bytes() <= MAX_NAME_BYTES {
            return Ok(());
        }
        if self.batch.bytes() > MAX_OFFER_BYTES {
            return Err(Error::invalid(format!(
                "a request carries at most {} MiB; send the messages in several",
                MAX_OFFER_BYTES >> 20
            )));
        }
        let (longest_name, largest_value) = self.batch.largest();
        if largest_value > MAX_MESSAGE_BYTES {
            return Err(Error::invalid(format!(
                "a value of {largest_value} bytes is past the limit of {} MiB",
                MAX_MESSAGE_BYTES >> 20
            )));
        }
        if longest_name > MAX_NAME_BYTES {
            return Err(Error::invalid(format!(
                "a key or label of {longest_name} bytes is past the limit of {} KiB",
                MAX_NAME_BYTES >> 10
            )));
        }
        Ok(())
    }
}

/// Says that messages are on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Accepted {
    pub accepted: usize,
    /// Those whose ids were seen before. They count for nothing.
    pub duplicates: usize,
    /// The first message's id.
    #[schema(value_type = String)]
    pub id: Id,
}

impl Accepted {
    pub(crate) fn of(batch: &Batch) -> Self {
        Self {
            accepted: batch.len(),
            duplicates: 0,
            id: batch.iter().next().map(|first| first.id).unwrap_or_default(),
        }
    }

    /// With only `new` of the messages new.
    pub(in crate::runtime) fn keeping(self, new: usize) -> Self {
        Self { accepted: new, duplicates: self.accepted - new, ..self }
    }
}
