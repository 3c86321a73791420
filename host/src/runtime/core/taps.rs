//! Lets callers watch messages pass.
//!
//! The core only leaves a reference to a batch in a tap's tray, if there is room. It wakes nobody
//! and waits for nobody: the reader comes for the tray in its own time.

use std::borrow::Borrow;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::node::Node;
use crate::message::Batch;
use crate::runtime::Error;

const MAX_TAPS: usize = 64;
/// A tray takes no further batch past this size.
const TRAY_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// What a node receives, or a source reads.
    In,
    /// What a node makes.
    Out,
}

#[derive(Debug, Default)]
pub struct Tray {
    pub batches: Vec<Arc<Batch>>,
    messages: usize,
    bytes: usize,
    /// The messages that there was no room for.
    pub skipped: u64,
    /// The host has stopped.
    pub is_closed: bool,
}

pub(in crate::runtime) struct Tap {
    pub node: String,
    pub flow: Flow,
    /// Its tray takes no further batch past this many messages.
    pub most: usize,
    /// Whether it counts against the limit. Of the taps that follow one key, only the first does.
    pub counts: bool,
    pub tray: Weak<Mutex<Tray>>,
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.tray.upgrade().inspect(|tray| tray.lock().is_closed = true);
    }
}

#[derive(Default)]
pub(in crate::runtime) struct Taps(Vec<Tap>);

impl Taps {
    pub fn add(&mut self, tap: Tap) -> Result<(), Error> {
        let taps = &mut self.0;
        taps.retain(|tap| tap.tray.strong_count() > 0);
        if tap.counts && taps.iter().filter(|it| it.counts).count() >= MAX_TAPS {
            return Err(Error::conflict(format!("the host has {MAX_TAPS} taps open; close one")));
        }
        taps.push(tap);
        Ok(())
    }

    /// A batch that is not shared yet is copied, if a tap has room for it.
    pub fn show<B>(&mut self, node: &Node, flow: Flow, batch: &B)
    where
        B: Borrow<Batch> + Clone + Into<Arc<Batch>>,
    {
        self.0.retain(|tap| {
            let Some(tray) = tap.tray.upgrade() else { return false };
            if tap.flow == flow && tap.node == node.name() {
                let (mut tray, shown) = (tray.lock(), batch.borrow());
                if tray.messages < tap.most && tray.bytes < TRAY_BYTES {
                    tray.messages += shown.len();
                    tray.bytes += shown.bytes();
                    tray.batches.extend((!shown.is_empty()).then(|| batch.clone().into()));
                } else {
                    tray.skipped += shown.len() as u64;
                }
            }
            true
        });
    }
}
