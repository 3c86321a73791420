//! A stage that splits, filters, reshapes and routes JSON with jq expressions.
//!
//! The interpreter has no limits of its own, and one step of it can take any time, memory or stack,
//! as `"x" * 99999999999` does. So it runs in a [`process`] that can be limited and killed, and a
//! crash there costs what a plugin's would. All stages share one [`pool`] of those.

mod admission;
mod language;
mod plain_split;
mod pool;
#[cfg(test)]
mod pool_tests;
mod process;
mod program;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message, PropertiesBuf};
use crate::settings::Limits;
use plain_split::PlainSplit;
use pool::{POOL, Pool};
use process::{Code, Process};
pub use process::{enable_jq, enable_jq_in};

/// The most that a batch's outputs can take of the host's memory.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// About what the host spends on a message, beyond its text.
const MESSAGE_BYTES: usize = 64;

/// The least work that is worth the way to another process.
const LEAST_PART: Duration = Duration::from_micros(200);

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

#[derive(Clone)]
pub struct Jq {
    pool: &'static Pool,
    code: Code,
    time: Duration,
    plain_split: Option<PlainSplit>,
    /// What a message took in the last call.
    cost: Duration,
}

impl Jq {
    /// Compiles the expressions, which is also how a config is checked.
    pub fn start(spec: &JqSpec) -> Result<Self, JqError> {
        Self::start_in(&POOL, spec)
    }

    fn start_in(pool: &'static Pool, spec: &JqSpec) -> Result<Self, JqError> {
        let (code, plain_split) = (Code::of(spec), PlainSplit::of(spec));
        pool.check(&code)?;
        Ok(Self { pool, code, time: spec.limits.time, plain_split, cost: Duration::ZERO })
    }

    /// Gives each of `count` processes from `take` a part of the batch, and joins their replies in order.
    fn call(
        &mut self,
        batch: &Batch,
        count: usize,
        take: impl Fn(&Code) -> Result<Process, JqError>,
        out: &mut Handled,
    ) -> Result<(), Crash> {
        let mut processes =
            match (0..count).map(|_| take(&self.code)).collect::<Result<Vec<_>, _>>() {
                Ok(processes) => processes,
                Err(error) => {
                    out.fail_from(0, batch, &Fault::unavailable(error));
                    return Ok(());
                }
            };
        let (began, start) = (Instant::now(), |part: usize| part * batch.len() / count);
        for (part, process) in processes.iter_mut().enumerate() {
            let slice = (count > 1).then(|| batch.slice(start(part)..start(part + 1)));
            process.begin(&self.code, slice.as_ref().unwrap_or(batch), MAX_OUTPUT_BYTES / count)?;
        }
        for (part, mut process) in processes.into_iter().enumerate() {
            let read = read_records(process.reply(self.time)?, batch, start(part), out);
            self.pool.put_back(process);
            read?;
        }
        self.cost = began.elapsed().mul_f64(count as f64 / batch.len().max(1) as f64);
        Ok(())
    }
}

impl Handler for Jq {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        if self.plain_split.as_ref().and_then(|split| split.run(batch, out)).is_some() {
            return Ok(());
        }
        let worthwhile = self.cost.div_duration_f64(LEAST_PART) * batch.len() as f64;
        let (pool, asked) = (self.pool, Instant::now());
        let turns = pool.turns(batch.len().min(worthwhile as usize));
        out.waited = asked.elapsed();
        match self.call(batch, turns.len(), |code| pool.take(code), out) {
            // A message is blamed only for what it does to a process that nothing else has touched.
            Err(crash) if crash.reused && batch.len() == 1 => {
                self.call(batch, 1, Process::start, out)
            }
            other => other,
        }
    }
}

/// `records` are the reply to the part of `batch` that starts at `offset`.
fn read_records(
    mut records: &[u8],
    batch: &Batch,
    offset: usize,
    out: &mut Handled,
) -> Result<(), Crash> {
    let crash = |why: &str| Crash { error: format!("the expression {why}"), reused: false };
    while !records.is_empty() {
        let record;
        (record, records) =
            postcard::take_from_bytes(records).map_err(|_| crash("gave a bad reply"))?;
        match record {
            Record::Output { parent, name, value, key, label, properties } => {
                let message = batch.get(offset + parent);
                let output = Message {
                    value: value.map_or(message.value, str::as_bytes),
                    key: key.unwrap_or(message.key),
                    label: label.unwrap_or(message.label),
                    properties: properties.as_ref().map_or(message.properties, |it| it.view()),
                    ..message
                };
                out.emit(name, offset + parent, output);
            }
            Record::Failed { index, error } => out.fail(offset + index, Fault::failed(error)),
            Record::Overflow(why) => return Err(crash(why)),
        }
    }
    Ok(())
}
