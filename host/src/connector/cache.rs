//! Answers that a stage keeps for a time, for all of its workers.

use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use crate::message::Id;

/// Past this, the oldest answers go first.
const MAX_BYTES: usize = 64 << 20;
/// About what an entry takes besides its answer.
const ENTRY_BYTES: usize = 128;

#[derive(Debug)]
pub struct Cache<T> {
    lifetime: Duration,
    entries: Mutex<Entries<T>>,
}

#[derive(Debug)]
struct Entries<T> {
    /// Oldest first, each with its time and size.
    by_request: LinkedHashMap<Id, (Instant, usize, T)>,
    bytes: usize,
}

impl<T: Clone> Cache<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self {
            lifetime,
            entries: Mutex::new(Entries { by_request: LinkedHashMap::new(), bytes: 0 }),
        }
    }

    /// `request` is the hash of all that the answer depends on.
    pub fn get(&self, request: Id, now: Instant) -> Option<T> {
        let entries = self.entries.lock();
        let (since, _, answer) = entries.by_request.get(&request)?;
        (now.duration_since(*since) < self.lifetime).then(|| answer.clone())
    }

    pub fn insert(&self, request: Id, answer: T, bytes: usize, now: Instant) {
        let Entries { by_request, bytes: total } = &mut *self.entries.lock();
        let replaced = by_request.insert(request, (now, bytes + ENTRY_BYTES, answer));
        *total = *total + bytes + ENTRY_BYTES - replaced.map_or(0, |(_, bytes, _)| bytes);
        while let Some((_, &(since, bytes, _))) = by_request.front()
            && (*total > MAX_BYTES || now.duration_since(since) >= self.lifetime)
        {
            *total -= bytes;
            by_request.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_goes_when_its_time_is_up_or_room_is_needed() {
        let (cache, now) = (Cache::new(Duration::from_secs(10)), Instant::now());
        cache.insert(Id::of("a"), 1, MAX_BYTES / 2, now);
        assert_eq!(cache.get(Id::of("a"), now + Duration::from_secs(9)), Some(1));
        assert_eq!(cache.get(Id::of("a"), now + Duration::from_secs(10)), None);
        cache.insert(Id::of("b"), 2, MAX_BYTES / 2, now);
        assert_eq!((cache.get(Id::of("a"), now), cache.get(Id::of("b"), now)), (None, Some(2)));
    }
}
