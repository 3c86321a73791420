//! The `state` import: a guest's way to the transaction of the messages that it has in hand.

use std::ops::Range;

use wasmtime::{Result, bail};

use super::bindings;
use super::sandbox::Sandbox;
use crate::engine::state::Transaction;

pub const STATE_IMPORT: &str = "millrace:plugin/state@";

/// What a guest may reach during one call.
pub struct Access {
    transaction: Transaction,
    /// The indexes in the call that it may still name.
    left: Range<usize>,
}

impl Access {
    /// For a call with the messages `sent`.
    pub fn new(transaction: &Transaction, sent: &Range<usize>) -> Self {
        Self { transaction: transaction.slice(sent.start), left: 0..sent.len() }
    }
}

impl Sandbox {
    fn transaction(&mut self, about: u32) -> Result<&Transaction> {
        let Some(Access { transaction, left }) = &mut self.state else {
            bail!(
                "it used state, which is only for a stage with `state`, while it handles a message"
            )
        };
        if !left.contains(&(about as usize)) {
            bail!("it used the state of message {about}, which is not in hand");
        }
        left.start = about as usize;
        Ok(&*transaction)
    }
}

impl bindings::state::Host for Sandbox {
    fn get(&mut self, about: u32, name: String) -> Result<Option<Vec<u8>>> {
        Ok(self.transaction(about)?.get(about as usize, &name)?)
    }

    fn set(&mut self, about: u32, name: String, value: Vec<u8>, ttl_ms: Option<u64>) -> Result<()> {
        Ok(self.transaction(about)?.set(about as usize, &name, value, ttl_ms)?)
    }

    fn delete(&mut self, about: u32, name: String) -> Result<()> {
        Ok(self.transaction(about)?.delete(about as usize, &name)?)
    }
}
