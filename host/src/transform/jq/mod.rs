//! A stage that splits, filters, reshapes and routes JSON with jq expressions.
//!
//! The interpreter has no limits of its own, and one step of it can take any time, memory or stack,
//! as `"x" * 99999999999` does. So each worker runs it in a [`process`] that can be limited and
//! killed, and a crash there costs what a plugin's would.

mod language;
mod plain_split;
mod process;
mod program;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message, PropertiesBuf};
use crate::settings::Limits;
use plain_split::PlainSplit;
use process::Process;
pub use process::{enable_jq, enable_jq_in};

/// The most that a batch's outputs can take of the host's memory.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// About what the host spends on a message, beyond its text.
const MESSAGE_BYTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JqSpec {
    /// Yields one list. The other expressions then work on each element, in order.
    pub split: Option<String>,
    /// Yields a message's outputs. Without it, the value goes on byte for byte.
    pub jq: Option<String>,
    /// Yields the key of each output. Like those below, it gets the output's value.
    pub set_key: Option<String>,
    pub set_label: Option<String>,
    /// Names, each with an expression that yields the property's text, or null to remove it.
    pub set_properties: Vec<(String, String)>,
    /// Yields the name of the output that each leaves by.
    pub route: Option<String>,
    #[serde(skip)]
    pub limits: Limits,
}

/// Why a stage cannot start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum JqError {
    #[error("`{setting}`, line {line}, column {column}: {problem}")]
    Expression {
        /// Such as `jq` or `route`.
        setting: String,
        /// In bytes from the start of the expression.
        offset: usize,
        line: usize,
        column: usize,
        problem: String,
    },
    #[error("{0}")]
    Process(String),
    #[error("this program has not enabled jq expressions")]
    NoHook,
}

impl JqError {
    pub const HOOK_FIX: &str = "call `millrace::enable_jq()` first in its `main`";
}

/// One entry of the reply to a batch.
#[derive(Serialize, Deserialize)]
enum Record<'a> {
    /// It has its parent's value, key, label or properties where it has none of its own.
    Output {
        parent: usize,
        name: &'a str,
        value: Option<&'a str>,
        key: Option<&'a str>,
        label: Option<&'a str>,
        properties: Option<PropertiesBuf>,
    },
    Failed {
        index: usize,
        error: &'a str,
    },
    /// The batch as a whole passed a limit.
    Overflow(&'a str),
}

pub struct Jq {
    spec: JqSpec,
    plain_split: Option<PlainSplit>,
    process: Option<Process>,
    /// Holds a request, and then its reply.
    buffer: Vec<u8>,
}

impl Jq {
    /// Compiles the expressions, which is also how a config is checked.
    pub fn start(spec: &JqSpec) -> Result<Self, JqError> {
        let (plain_split, process) = (PlainSplit::of(spec), Some(Process::start(spec)?));
        Ok(Self { spec: spec.clone(), plain_split, process, buffer: Vec::new() })
    }
}

impl Handler for Jq {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        if self.plain_split.as_ref().and_then(|split| split.run(batch, out)).is_some() {
            return Ok(());
        }
        let mut process = match self.process.take().map_or_else(|| Process::start(&self.spec), Ok) {
            Ok(process) => process,
            Err(error) => {
                out.fail_from(0, batch, &Fault::unavailable(error));
                return Ok(());
            }
        };
        self.buffer.clear();
        self.buffer.shrink_to(4 << 20);
        batch.encode(&mut self.buffer);
        process.call(&mut self.buffer)?;
        self.process = Some(process);

        let crash = |why: &str| Crash { error: format!("the expression {why}"), reused: false };
        let mut rest = &self.buffer[..];
        while !rest.is_empty() {
            let record;
            (record, rest) =
                postcard::take_from_bytes(rest).map_err(|_| crash("gave a bad reply"))?;
            match record {
                Record::Output { parent, name, value, key, label, properties } => {
                    let message = batch.get(parent);
                    let output = Message {
                        value: value.map_or(message.value, str::as_bytes),
                        key: key.unwrap_or(message.key),
                        label: label.unwrap_or(message.label),
                        properties: properties.as_ref().map_or(message.properties, |it| it.view()),
                        ..message
                    };
                    out.emit(name, parent, output);
                }
                Record::Failed { index, error } => out.fail(index, Fault::failed(error)),
                Record::Overflow(why) => return Err(crash(why)),
            }
        }
        Ok(())
    }
}
