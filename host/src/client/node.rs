//! Looks into any node, without taking anything from it.

use std::time::Duration;

use super::Client;
use crate::engine::conveyor::name_parts;
use crate::message::{Batch, Message};
use crate::runtime::ops::{Held, ListHeld, OpenTap, Tapping};
use crate::runtime::{Error, Flow, Handle, Pending};

/// How often a tap is read, and the most that it shows each time. The two bound its cost.
const TAP_INTERVAL: Duration = Duration::from_millis(100);
const MAX_TAPPED: usize = 1000;

/// A node of any kind.
#[derive(Clone)]
pub struct Node {
    pub(super) handle: Handle,
    pub(super) name: String,
}

impl Node {
    /// The first messages that wait in it, also if it is halted.
    pub fn messages(&self, max: usize) -> Pending<Vec<Held>> {
        self.handle.send(ListHeld { node: self.name.clone(), max, failing: false, halts: None })
    }

    /// The first that have failed. A queue's are its halted deliveries.
    pub fn failing(&self, max: usize) -> Pending<Vec<Held>> {
        self.handle.send(ListHeld { node: self.name.clone(), max, failing: true, halts: None })
    }

    /// Watches the messages that pass from now on, or those of one key. It slows none of them.
    pub fn tap(&self, flow: Flow, key: Option<&str>) -> answer!(Tap) {
        self.open_tap(flow, key, true)
    }

    fn open_tap(&self, flow: Flow, key: Option<&str>, counts: bool) -> answer!(Tap) {
        let most = if key.is_some() { usize::MAX } else { MAX_TAPPED };
        let opened = self.handle.send(OpenTap { node: self.name.clone(), flow, most, counts });
        let key = key.map(str::to_owned);
        async { Ok(Tap { tapping: opened.await?, key }) }
    }
}

impl Client {
    /// A tap for one key on each node of the config that is not shared, with that node's name.
    pub async fn follow(&self, key: &str) -> Result<Vec<(String, Tap)>, Error> {
        if key.is_empty() {
            return Err(Error::invalid("give the `key` to follow"));
        }
        let (graph, mut taps) = (self.handle.graph(), Vec::new());
        for node in graph.flow().filter(|node| !node.shared) {
            let tap = self.node(&node.name).open_tap(Flow::In, Some(key), taps.is_empty());
            taps.push((node.name.clone(), tap.await?));
        }
        Ok(taps)
    }
}

/// Watches a node until it is dropped.
#[derive(Debug)]
pub struct Tap {
    tapping: Tapping,
    key: Option<String>,
}

/// What has passed since a tap was last read.
#[derive(Clone, Debug, Default)]
pub struct Tapped {
    pub messages: Batch,
    /// How many passed after those, unseen. With a key, they may be of any key.
    pub skipped: u64,
}

impl Tap {
    /// Returns at once, with at most 1,000 messages. It fails once the host has stopped.
    pub fn take(&mut self) -> Result<Tapped, Error> {
        let tray = {
            let mut shared = self.tapping.tray.lock();
            let tray = std::mem::take(&mut *shared);
            shared.is_closed = tray.is_closed;
            tray
        };
        if tray.is_closed && tray.batches.is_empty() {
            return Err(Error::Stopped);
        }
        let mut tapped = Tapped { messages: Batch::new(), skipped: tray.skipped };
        for batch in tray.batches {
            // Finding keys is the costly part, so what cannot be shown is left out first.
            let head = (self.key.is_none() && batch.len() > MAX_TAPPED)
                .then(|| batch.slice(0..MAX_TAPPED));
            let looked_at = head.as_ref().unwrap_or(&batch);
            tapped.skipped += (batch.len() - looked_at.len()) as u64;
            let named = self.tapping.settings.as_ref().and_then(|it| name_parts(looked_at, it));
            let is_wanted = |message: &Message<'_>| {
                !message.is_errand() && self.key.as_ref().is_none_or(|key| key == message.key)
            };
            let mut wanted = named.as_ref().unwrap_or(looked_at).iter().filter(is_wanted);
            tapped.messages.extend(wanted.by_ref().take(MAX_TAPPED - tapped.messages.len()));
            tapped.skipped += wanted.count() as u64;
        }
        Ok(tapped)
    }

    /// Waits until something has passed. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Tapped, Error> {
        loop {
            tokio::time::sleep(TAP_INTERVAL).await;
            let tapped = self.take()?;
            if !tapped.messages.is_empty() || tapped.skipped > 0 {
                return Ok(tapped);
            }
        }
    }
}
