//! Tells the operator that a conveyor's open builds do not fit in its builder's memory.

use crate::message::Millis;

/// How long a shortage is shown after its latest eviction, and the least time between warnings.
const NOTICE_TIME: u64 = 60_000;

#[derive(Default)]
pub(in crate::runtime) struct Shortage {
    plugin: String,
    evictions: u64,
    last_evicted: Option<Millis>,
    last_warned: Option<Millis>,
}

fn is_recent(time: Option<Millis>, now: Millis) -> bool {
    time.is_some_and(|time| now.abs_diff(time) < NOTICE_TIME)
}

impl Shortage {
    /// Returns a warning for the log, if one is due.
    pub fn handle_evictions(&mut self, plugin: String, count: u64, now: Millis) -> Option<String> {
        (self.plugin, self.last_evicted) = (plugin, Some(now));
        self.evictions += count;
        if is_recent(self.last_warned, now) {
            return None;
        }
        self.last_warned = Some(now);
        self.problem(now)
    }

    pub fn problem(&self, now: Millis) -> Option<String> {
        let Self { plugin, evictions, .. } = self;
        is_recent(self.last_evicted, now).then(|| {
            format!(
                "its open builds do not fit in the memory of the plugin `{plugin}`, so some are \
                 evicted and replayed ({evictions} so far), which is slow but loses nothing; raise \
                 that plugin's `limits.memory`"
            )
        })
    }
}
