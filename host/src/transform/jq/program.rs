//! Compiles and runs expressions. This runs only inside their own process.

use std::fmt::Write;

use jaq_json::Val;
use serde::de::IgnoredAny;

use super::language::{Expression, Mistake, Value};
use super::{JqError, Record};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message};
use crate::net::excerpt::excerpt;

/// The most that a batch's outputs can take of the host's memory.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// About what the host spends on a message, beyond its text.
const ENTRY_BYTES: usize = 64;

/// Each output's name is looked up among those before it.
const MAX_OUTPUT_NAMES: usize = 64;
const MAX_NAME_BYTES: usize = 256;

pub struct Program {
    jq: Option<Expression>,
    route: Option<Expression>,
}

enum Stop {
    Failed(String),
    Overflow(String),
}

/// The reply to one batch, so far.
struct Reply<'a> {
    records: &'a mut Vec<u8>,
    names: Vec<String>,
    bytes: usize,
}

impl Reply<'_> {
    fn push(&mut self, record: &Record<'_>) {
        postcard::to_io(record, &mut *self.records).expect("a vector takes any write");
    }

    fn admit(&mut self, name: &str, bytes: usize) -> Result<(), Stop> {
        if !self.names.iter().any(|known| known == name) {
            self.names.push(name.to_owned());
        }
        self.bytes += bytes;
        if self.names.len() > MAX_OUTPUT_NAMES {
            Err(Stop::Overflow(format!("names more than {MAX_OUTPUT_NAMES} outputs")))
        } else if self.bytes > MAX_OUTPUT_BYTES {
            Err(Stop::Overflow(format!("yields more than {} MiB", MAX_OUTPUT_BYTES >> 20)))
        } else {
            Ok(())
        }
    }
}

impl Program {
    pub fn compile(jq: Option<&str>, route: Option<&str>) -> Result<Self, JqError> {
        Ok(Self {
            jq: jq.map(|code| compile("jq", code)).transpose()?,
            route: route.map(|code| compile("route", code)).transpose()?,
        })
    }

    /// Appends the batch's records.
    pub fn run(&self, batch: &Batch, records: &mut Vec<u8>) {
        let mut reply = Reply { records, names: Vec::new(), bytes: 0 };
        let mut text = String::new();
        for (index, message) in batch.iter().enumerate() {
            let start = reply.records.len();
            match self.run_one(index, message, &mut text, &mut reply) {
                Ok(()) => {}
                Err(Stop::Failed(error)) => {
                    reply.records.truncate(start);
                    reply.push(&Record::Failed { index, error: &excerpt(error.as_bytes()) });
                }
                Err(Stop::Overflow(why)) => {
                    reply.records.clear();
                    return reply.push(&Record::Overflow(&why));
                }
            }
        }
    }

    fn run_one(
        &self,
        parent: usize,
        message: Message<'_>,
        text: &mut String,
        reply: &mut Reply<'_>,
    ) -> Result<(), Stop> {
        let input = jaq_json::read::parse_single(message.value).map(Value).map_err(|error| {
            Stop::Failed(format!("the value is not JSON, which jq needs: {error}"))
        })?;
        let properties = message.properties.iter().flat_map(|(name, value)| [name, value]);
        let inherited =
            properties.chain([message.key, message.label, message.file, message.envelope]);
        let overhead = ENTRY_BYTES + inherited.map(str::len).sum::<usize>();
        let mut emit = |output: Value, value: Option<&str>| {
            let name =
                self.route.as_ref().map(|route| choose(route, output, message)).transpose()?;
            let name = name.as_deref().unwrap_or(DEFAULT_OUTPUT);
            reply.admit(name, overhead + value.map_or(message.value.len(), str::len))?;
            reply.push(&Record::Output { parent, name, value });
            Ok(())
        };
        let Some(jq) = &self.jq else { return emit(input, None) };
        evaluate("jq", jq, input, message).try_for_each(|output| {
            let output = output?;
            write_json(&output, text)?;
            emit(output, Some(text))
        })
    }
}

fn evaluate<'a>(
    setting: &'a str,
    expression: &'a Expression,
    input: Value,
    message: Message<'_>,
) -> impl Iterator<Item = Result<Value, Stop>> + use<'a> {
    // With the message's time as `now`, work that is done again gives the same result.
    let outputs = expression.run(input, [message.key, message.label], message.time as f64 / 1000.0);
    outputs.map(move |it| it.map_err(|error| Stop::Failed(format!("`{setting}` failed: {error}"))))
}

fn choose(route: &Expression, value: Value, message: Message<'_>) -> Result<String, Stop> {
    let yielded =
        evaluate("route", route, value, message).take(2).collect::<Result<Vec<_>, _>>()?;
    let found = match &yielded[..] {
        [Value(Val::TStr(name))] if (1..=MAX_NAME_BYTES).contains(&name.len()) => {
            return Ok(String::from_utf8_lossy(name).into_owned());
        }
        [] => "nothing".to_owned(),
        [other] => other.to_string(),
        _ => "several values".to_owned(),
    };
    Err(Stop::Failed(format!("`route` must yield the name of one output, and yields {found}")))
}

/// The interpreter has more kinds of value than JSON, and would write them all.
fn write_json(value: &Value, text: &mut String) -> Result<(), Stop> {
    text.clear();
    write!(text, "{value}").expect("a string takes any write");
    if text.len() > MAX_MESSAGE_BYTES {
        let most = MAX_MESSAGE_BYTES >> 20;
        return Err(Stop::Failed(format!("`jq` yields a value of more than {most} MiB")));
    }
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|_| {
        Stop::Failed(format!("`jq` yields what JSON cannot hold, such as NaN or infinity: {text}"))
    })
}

fn compile(setting: &str, code: &str) -> Result<Expression, JqError> {
    Expression::compile(code).map_err(|(place, problem): Mistake<'_>| {
        let offset = (place.as_ptr() as usize).wrapping_sub(code.as_ptr() as usize);
        let before = code.get(..offset).unwrap_or(code);
        JqError::Expression {
            setting: setting.to_owned(),
            offset: before.len(),
            line: before.split('\n').count(),
            column: 1 + before.chars().rev().take_while(|&c| c != '\n').count(),
            problem,
        }
    })
}
