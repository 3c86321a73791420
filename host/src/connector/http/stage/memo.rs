//! A stage's `cache`: answers that are kept, and one call for equal requests that come at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use tokio::sync::OnceCell;

use super::Outcome;
use crate::connector::cache::Cache;
use crate::connector::http::call::Request;
use crate::engine::roles::Fault;
use crate::message::Id;

type Called = Result<Arc<Outcome>, Fault>;

pub(super) struct Memo {
    cache: Cache<Arc<Outcome>>,
    under_way: Mutex<HashMap<Id, Arc<OnceCell<Called>>>>,
}

impl Memo {
    pub fn new(lifetime: Duration) -> Self {
        Self { cache: Cache::new(lifetime), under_way: Mutex::default() }
    }

    /// Runs `call` only if no answer to `request` is kept or on its way. A kept one counts in `hits`.
    pub async fn get_or_call(
        &self,
        request: &Request,
        now: impl Fn() -> Instant,
        call: impl Future<Output = Result<Outcome, Fault>>,
        hits: &mut usize,
    ) -> Called {
        let id = digest(request);
        let shared = {
            // An answer is kept before its call is forgotten, so under this lock one of them is seen.
            let mut under_way = self.under_way.lock();
            if let Some(outcome) = self.cache.get(id, now()) {
                *hits += 1;
                return Ok(outcome);
            }
            under_way.entry(id).or_default().clone()
        };
        let first = || async {
            let called = call.await.map(Arc::new);
            if let Some(outcome) = called.as_ref().ok().filter(|it| it.is_success) {
                let bytes = outcome.answer.as_ref().map_or(0, |answer| answer.value().len());
                self.cache.insert(id, outcome.clone(), bytes, now());
            }
            self.under_way.lock().remove(&id);
            called
        };
        shared.get_or_init(first).await.clone()
    }
}

/// The hash is cryptographic, so that no message can be made to get another's answer. It needs no
/// login or method, as a change of those restarts the stage.
fn digest(request: &Request) -> Id {
    let headers = request.headers.values().map(|value| value.as_bytes());
    let parts = [request.url.as_str().as_bytes(), request.body.as_deref().unwrap_or_default()];
    let mut hash = Context::new(&SHA256);
    for part in parts.into_iter().chain(headers) {
        hash.update(&part.len().to_le_bytes());
        hash.update(part);
    }
    let start = hash.finish().as_ref().first_chunk().copied().expect("SHA-256 has 32 bytes");
    u128::from_le_bytes(start).into()
}
