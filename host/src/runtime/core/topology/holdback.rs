//! What still has to reach a conveyor, key by key.
//!
//! While all flows, one time serves for all keys. Once something upstream is stuck, the keys of the
//! messages that wait are read, so that they hold back only their own builds.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::engine::backlog::{NEVER, Seq};
use crate::engine::conveyor::HeldKeys;
use crate::engine::rows::{NodeId, Rows, Stored};
use crate::message::field::FieldPath;
use crate::message::{Id, Millis};
use crate::runtime::core::PassResult;
use crate::runtime::core::node::{Node, Nodes};

/// One look reads or gathers at most this many keys. What waits beyond them holds all keys.
const MAX_WORK: usize = 1 << 18;
/// A look is not repeated for a millisecond for each of this many keys, a tenth of the thread's time.
const WORK_A_MILLI: usize = 1000;

/// The messages on their way to a conveyor.
#[derive(Clone, Debug)]
pub(in crate::runtime) struct Holdback {
    /// None that may be of any key was waiting before this time.
    pub watermark: Millis,
    /// The node that has the earliest of those.
    pub by: Option<NodeId>,
    pub keys: Arc<HeldKeys>,
    /// The last node that has some of those.
    pub keys_at: Option<NodeId>,
}

impl Default for Holdback {
    fn default() -> Self {
        Self { watermark: NEVER, by: None, keys: Arc::default(), keys_at: None }
    }
}

impl Holdback {
    pub fn hold(&mut self, since: Millis, by: NodeId) {
        if since < self.watermark {
            (self.watermark, self.by) = (since, Some(by));
        }
    }
}

/// The keys of a segment's messages, read when it had this many, and this many left.
struct SegmentKeys {
    counts: (usize, usize),
    /// `None` if one has no key.
    keys: Option<Vec<Id>>,
}

/// What is kept from one look to the next.
#[derive(Default)]
pub(in crate::runtime) struct Holds {
    segments: HashMap<(NodeId, Seq), SegmentKeys>,
    /// The last look, and the time until which it is not repeated.
    last: Option<(Holdback, Millis)>,
}

impl Node {
    fn is_stuck(&self) -> bool {
        let pool = self.driver.pool().map(|driver| &driver.pool);
        self.failure.is_some()
            || pool.is_some_and(|it| it.failing() > 0 || it.outage().is_some())
            || self
                .driver
                .queue()
                .is_some_and(|it| it.queue.mark.is_some() || !it.queue.halts.is_empty())
    }
}

impl Holds {
    /// What waits in the inboxes of `way`, for the conveyor `to` whose `key` is `field`.
    pub fn look(
        &mut self,
        way: &[NodeId],
        (to, field): (NodeId, Option<&FieldPath>),
        nodes: &mut Nodes,
        rows: &mut dyn Rows,
        now: Millis,
        pass: &mut PassResult,
    ) -> Stored<Holdback> {
        let by_key = way.iter().any(|&id| nodes[id].is_stuck());
        let last = self.last.take().filter(|_| by_key);
        if let Some((last, until)) =
            last.as_ref().filter(|(it, until)| (it.watermark..*until).contains(&now))
        {
            pass.expect_work_at(*until);
            self.last = Some((last.clone(), *until));
            return Ok(last.clone());
        }
        let mut found = Holdback::default();
        let (mut keys, mut work, mut has_read) = (HeldKeys::default(), 0, false);
        let mut known = std::mem::take(&mut self.segments);
        for &id in way {
            let is_keyed = by_key && !nodes.changes_keys(id, to);
            let Some(inbox) = nodes.unmarked(id).and_then(Node::inbox_mut) else { continue };
            if !is_keyed {
                found.hold(inbox.watermark(), id);
                continue;
            }
            let mut from = 0;
            loop {
                let Some((first, segment)) = inbox.segments(from).next() else { break };
                let (since, counts) = (segment.watermark(), (segment.count(), segment.left()));
                from = first + counts.0 as u64;
                if work >= MAX_WORK {
                    inbox.segments(first).for_each(|(_, rest)| found.hold(rest.watermark(), id));
                    break;
                }
                let read = match known.remove(&(id, first)).filter(|it| it.counts == counts) {
                    Some(read) => read,
                    None => {
                        let batch = inbox.batch(first, rows)?;
                        let waiting = inbox.pending(first).take_while(|&seq| seq < from);
                        let key = |seq: Seq| {
                            let key = batch.get((seq - first) as usize).key_by(field);
                            (!key.is_empty()).then(|| Id::of(&*key))
                        };
                        let distinct: Option<HashSet<_>> = waiting.map(key).collect();
                        (work, has_read) = (work + counts.1, true);
                        SegmentKeys { counts, keys: distinct.map(Vec::from_iter) }
                    }
                };
                for &key in read.keys.iter().flatten() {
                    let earliest = keys.0.entry(key).or_insert(since);
                    (*earliest, found.keys_at) = (since.min(*earliest), Some(id));
                }
                if read.keys.is_none() {
                    found.hold(since, id);
                }
                work += read.keys.as_ref().map_or(1, Vec::len);
                self.segments.insert((id, first), read);
            }
        }
        // The conveyor looks at its overdue builds again only when it is given other keys.
        let same = last.map(|(last, _)| last.keys).filter(|last| **last == keys);
        found.keys = same.unwrap_or_else(|| keys.into());
        let until = now + (work / WORK_A_MILLI) as Millis;
        if work >= MAX_WORK && has_read {
            pass.expect_work_at(until);
        }
        // Whatever comes after this look will be later than it.
        let last = Holdback { watermark: found.watermark.min(now), ..found.clone() };
        self.last = by_key.then_some((last, until));
        Ok(found)
    }
}
