//! Bounds the memory of the requests that the API has in hand.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Error;

/// A request that needs no more than this never waits, as the limit of connections bounds those.
const FREE_BYTES: usize = 64 << 10;
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Bodies, until they are made into messages.
pub static BODIES: Budget = Budget::new(256 << 20);
/// Messages, until they are stored. Short ones take far more than their body did. The budgets are
/// two so that no request waits for more of one that it already has a share of.
pub static MESSAGES: Budget = Budget::new(256 << 20);

pub struct Budget {
    bytes: usize,
    free: Semaphore,
}

/// A share of a budget, which is given back when this is dropped.
#[must_use]
pub struct Reservation {
    budget: &'static Budget,
    permit: Option<SemaphorePermit<'static>>,
}

impl Budget {
    const fn new(bytes: usize) -> Self {
        Self { bytes, free: Semaphore::const_new(bytes) }
    }

    pub async fn reserve(&'static self, bytes: usize) -> Result<Reservation, Error> {
        let mut reservation = Reservation { budget: self, permit: None };
        reservation.grow_to(bytes).await.map(|()| reservation)
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.permit.as_ref().map_or(0, SemaphorePermit::num_permits)
    }

    /// Waits its turn for `bytes` in all. One that needs more than the budget has all of it.
    pub async fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        let more = bytes.min(self.budget.bytes).saturating_sub(self.bytes());
        if bytes <= FREE_BYTES || more == 0 {
            return Ok(());
        }
        let granted = tokio::time::timeout(MAX_WAIT, self.budget.free.acquire_many(more as u32));
        let Ok(Ok(more)) = granted.await else {
            return Err(Error::busy("too many large requests are under way"));
        };
        match &mut self.permit {
            Some(permit) => permit.merge(more),
            none => *none = Some(more),
        }
        Ok(())
    }
}
