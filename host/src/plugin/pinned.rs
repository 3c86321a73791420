//! Clocks and randomness that depend only on the event in hand, so that a replay repeats them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtxBuilder};

use crate::message::{Id, Millis};

/// What a guest sees of time and chance during one call.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moment {
    pub time: Millis,
    pub seed: Id,
}

#[derive(Clone, Default)]
pub struct Pinned(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    moment: Moment,
    draws: u64,
    observed: bool,
}

impl Pinned {
    pub fn install(&self, wasi: &mut WasiCtxBuilder) {
        wasi.wall_clock(self.clone()).monotonic_clock(Stopped);
        wasi.secure_random(self.clone()).insecure_random(self.clone()).insecure_random_seed(0);
    }

    pub fn set(&self, moment: Moment) {
        *self.0.lock() = State { moment, draws: 0, observed: false };
    }

    /// Whether the guest has read the wall clock or randomness since `set`.
    pub fn observed(&self) -> bool {
        self.0.lock().observed
    }
}

impl HostWallClock for Pinned {
    fn resolution(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn now(&self) -> Duration {
        let mut state = self.0.lock();
        state.observed = true;
        Duration::from_millis(state.moment.time.try_into().unwrap_or(0))
    }
}

impl rand_core::TryRng for Pinned {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        self.try_next_u64().map(|bits| bits as u32)
    }

    /// Draws are derived as ids are, which no later release may change.
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        let mut state = self.0.lock();
        state.observed = true;
        state.draws += 1;
        let Moment { time, seed } = state.moment;
        Ok(u128::from(seed.child(u128::from(time.cast_unsigned()).into(), state.draws)) as u64)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        rand_core::utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

struct Stopped;

impl HostMonotonicClock for Stopped {
    fn resolution(&self) -> u64 {
        1
    }

    /// Go's runtime takes a reading of 0 for a broken clock, and exits.
    fn now(&self) -> u64 {
        1
    }
}
