//! Finds out whether a stage changes the keys that conveyors after it go by.
//!
//! Nothing in a plugin says so. While a stage keeps them, a message that is stuck or lost before it
//! can matter only to the build of its own key.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::field::FieldPath;
use crate::message::{Batch, Message};

/// How many outputs of a call are looked at. Reading the keys of all would slow a stage by a tenth.
const SAMPLE: usize = 64;

pub(super) struct KeyWatch {
    pub stage: Box<dyn Handler>,
    /// The `key` of each conveyor.
    pub key_fields: Vec<Option<FieldPath>>,
    pub seen: Arc<AtomicBool>,
}

impl KeyWatch {
    /// Giving a key to a message that had none is no change: such a message counts as any key's.
    fn is_changed(&self, input: Message<'_>, output: Message<'_>) -> bool {
        (input.key, input.value) != (output.key, output.value)
            && self.key_fields.iter().any(|field| {
                let before = input.key_by(field.as_ref());
                !before.is_empty() && before != output.key_by(field.as_ref())
            })
    }
}

impl Handler for KeyWatch {
    fn open(
        &mut self,
        checkpoint: Option<&[u8]>,
        interrupted: bool,
    ) -> Result<Option<Vec<u8>>, Fault> {
        self.stage.open(checkpoint, interrupted)
    }

    fn max_batch(&self) -> usize {
        self.stage.max_batch()
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        self.stage.handle(batch, out)?;
        let mut pairs = out.outputs.iter().flat_map(|it| {
            let sample = (0..it.batch.len()).step_by(it.batch.len().div_ceil(SAMPLE).max(1));
            sample.map(|at| (batch.get(it.parents[at] as usize), it.batch.get(at)))
        });
        if !self.seen.load(Relaxed) && pairs.any(|(input, output)| self.is_changed(input, output)) {
            self.seen.store(true, Relaxed);
        }
        Ok(())
    }

    fn finish(&mut self, limit: usize, out: &mut Handled) -> Result<bool, Crash> {
        self.seen.store(true, Relaxed);
        self.stage.finish(limit, out)
    }
}
