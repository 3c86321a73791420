//! The stage behind `to = { all = […] }`, which gives each branch its own copy.

use super::{Delivery, SinkCx, StageCaps, StageConfig};
use crate::engine::roles::{Crash, Handled, Handler};
use crate::message::{Batch, Message};

/// The names of the branches. Each is an output, and the label of its copies.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Copier(pub Vec<String>);

impl StageConfig for Copier {
    fn caps(&self) -> StageCaps {
        StageCaps { outward: false, delivery: Delivery::Each, outputs: self.0.clone() }
    }

    fn build(&self, _: &SinkCx) -> Result<Box<dyn Handler>, String> {
        Ok(Box::new(self.clone()))
    }
}

impl Handler for Copier {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        self.0.iter().for_each(|branch| out.reserve(branch, batch.len(), batch.value_bytes()));
        for (index, message) in batch.iter().enumerate() {
            for label in &self.0 {
                out.emit(label, index, Message { label, ..message });
            }
        }
        Ok(())
    }
}
