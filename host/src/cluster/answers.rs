//! The answers that an owner owes, and those that it has sent and may be asked for again.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::Cluster;
use super::calls::{Form, Owed};
use super::membership::HostId;
use super::wire::{CallId, Note, Outcome};
use crate::runtime::ops::Disown;

/// A caller that has not asked for this long is taken to have died.
const FORGET_AFTER: Duration = Duration::from_secs(10);
/// An answer is not sent again while it could still be on its way at this many bytes a second.
const SLOW_LINK: f64 = 4e6;

enum State {
    Owed(AbortHandle),
    /// With the time before which it is not sent again.
    Sent(Outcome, Instant),
}

struct Slot {
    state: State,
    asked: Instant,
    product_of: Option<String>,
}

#[derive(Clone)]
pub struct Answers {
    cluster: Arc<Cluster>,
    partition: u32,
    /// The input up to this number is behind a commit.
    durable: watch::Receiver<u64>,
    slots: Arc<Mutex<HashMap<(HostId, CallId), Slot>>>,
}

impl Answers {
    pub fn new(cluster: Arc<Cluster>, partition: u32, durable: watch::Receiver<u64>) -> Self {
        Self { cluster, partition, durable, slots: Arc::default() }
    }

    /// Sends `answer` once the input `seq` is behind a commit. An owner that is fenced out cannot
    /// commit, and so answers nothing from what it last knew.
    pub fn owe(&self, call: (HostId, CallId), seq: u64, Owed { outcome, product_of }: Owed) {
        let (mut slots, mut this) = (self.slots.lock(), self.clone());
        let task = tokio::spawn(async move {
            if this.durable.wait_for(|&durable| durable >= seq).await.is_ok() {
                let outcome = outcome.await;
                if let Some(Slot { state, .. }) = this.slots.lock().get_mut(&call) {
                    *state = this.send(call, outcome);
                }
            }
        });
        let state = State::Owed(task.abort_handle());
        slots.insert(call, Slot { state, asked: Instant::now(), product_of });
    }

    fn send(&self, (host, id): (HostId, CallId), outcome: Outcome) -> State {
        let bytes = if let Outcome::Done(bytes) = &outcome { bytes.len() } else { 0 };
        let note = Note::Answer { partition: self.partition, id, outcome: outcome.clone() };
        self.cluster.tell(host, note);
        State::Sent(outcome, Instant::now() + Duration::from_secs_f64(bytes as f64 / SLOW_LINK))
    }

    /// The call came earlier in the log, so if this owner does not know it, an earlier one took it.
    pub fn handle_awaited(&self, call: (HostId, CallId), seq: u64) {
        if let Some(Slot { state, asked, .. }) = self.slots.lock().get_mut(&call) {
            *asked = Instant::now();
            if let State::Sent(outcome, again) = state
                && *again <= *asked
            {
                *state = self.send(call, outcome.clone());
            }
            return;
        }
        self.owe(call, seq, Outcome::Lost.into());
    }

    pub fn handle_finished(&self, call: (HostId, CallId)) {
        if let Some(Slot { state: State::Owed(task), .. }) = self.slots.lock().remove(&call) {
            task.abort();
        }
    }

    /// Forgets the callers that have died, and returns the products that were sent to them.
    pub fn forget_silent(&self) -> Vec<Disown> {
        let (mut slots, mut products) = (self.slots.lock(), Vec::new());
        for (_, slot) in slots.extract_if(|_, slot| slot.asked.elapsed() > FORGET_AFTER) {
            match (slot.state, slot.product_of) {
                (State::Owed(task), _) => task.abort(),
                (State::Sent(outcome, _), Some(conveyor)) => {
                    let product = Form::Packed.read(outcome).ok().flatten();
                    products.extend(product.map(|product| Disown { conveyor, product }));
                }
                (State::Sent(..), None) => {}
            }
        }
        products
    }
}
