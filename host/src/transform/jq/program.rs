//! Compiles and runs expressions. This runs only inside their own process.

use std::fmt::Display;

use jaq_json::Num;

use super::language::{Expression, Mistake, Value, json};
use super::{JqError, JqSpec, MESSAGE_BYTES, Record};
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::message::field::plain_number;
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message, PropertiesBuf};
use crate::net::excerpt::excerpt;

/// Each output's name is looked up among those before it.
const MAX_OUTPUT_NAMES: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// The longest key, label or property that an expression can set.
const MAX_TEXT_BYTES: usize = 64 << 10;

pub struct Program {
    split: Option<Setting>,
    jq: Option<Setting>,
    set_key: Option<Setting>,
    set_label: Option<Setting>,
    set_properties: Vec<(String, Setting)>,
    route: Option<Setting>,
}

/// An expression, with the name by which errors call it.
struct Setting {
    name: String,
    expression: Expression,
}

enum Stop {
    Failed(String),
    Overflow(String),
}

impl Stop {
    /// Adds to the error of a message that has failed.
    fn noting(self, note: impl Display) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(format!("{note}: {error}")),
            overflow => overflow,
        }
    }
}

/// The reply to one batch, so far.
struct Reply<'a> {
    records: &'a mut Vec<u8>,
    names: Vec<String>,
    bytes: usize,
    max_bytes: usize,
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
        } else if self.bytes > self.max_bytes {
            Err(Stop::Overflow(format!("yields more than {} MiB", self.max_bytes >> 20)))
        } else {
            Ok(())
        }
    }
}

impl Program {
    pub fn compile(spec: &JqSpec) -> Result<Self, JqError> {
        let optional = |name, code: &Option<String>| {
            code.as_deref().map(|code| Setting::compile(name, code)).transpose()
        };
        let properties = spec.set_properties.iter().map(|(name, code)| {
            Ok((name.clone(), Setting::compile(&format!("set_properties.{name}"), code)?))
        });
        Ok(Self {
            split: optional("split", &spec.split)?,
            jq: optional("jq", &spec.jq)?,
            set_key: optional("set_key", &spec.set_key)?,
            set_label: optional("set_label", &spec.set_label)?,
            set_properties: properties.collect::<Result<_, _>>()?,
            route: optional("route", &spec.route)?,
        })
    }

    /// Appends the batch's records. Its outputs may take `max_bytes` in the host.
    pub fn run(&self, batch: &Batch, max_bytes: usize, records: &mut Vec<u8>) {
        let first = records.len();
        let mut reply = Reply { records, names: Vec::new(), bytes: 0, max_bytes };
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
                    reply.records.truncate(first);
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
        let input = json::read(message.value).map_err(|error| {
            Stop::Failed(format!("the value is not JSON, which jq needs: {error}"))
        })?;
        let mut reshape = |input: Value| match &self.jq {
            Some(jq) => jq.run(input, message).try_for_each(|output| {
                let output = output?;
                self.emit(parent, message, &output, Some(jq.write_json(&output, text)?), reply)
            }),
            None => {
                let json = self.split.as_ref().map(|split| split.write_json(&input, text));
                let json = json.transpose()?;
                self.emit(parent, message, &input, json, reply)
            }
        };
        let Some(split) = &self.split else { return reshape(input) };
        let wanted = "one list (`.lines`, not `.lines[]`; `.lines // []` if it may be missing)";
        let elements = split.one(&input, message, wanted, |list| match &list {
            Value::Arr(elements) => Some(elements.clone()),
            _ => None,
        })?;
        elements.iter().zip(1..).try_for_each(|(element, number): (_, usize)| {
            reshape(element.clone())
                .map_err(|stop| stop.noting(format_args!("element {number} of {}", elements.len())))
        })
    }

    /// Adds one output of `message`. `json` is the text of `output`, unless that is the message's own.
    fn emit(
        &self,
        parent: usize,
        message: Message<'_>,
        output: &Value,
        json: Option<&str>,
        reply: &mut Reply<'_>,
    ) -> Result<(), Stop> {
        let name_by = |setting: &Option<Setting>| {
            let wanted = "one string or number, of at most 64 KiB (`//` gives a default)";
            let name = setting.as_ref().map(|it| it.one(output, message, wanted, key_or_label));
            name.transpose().map_err(|stop| match self.jq {
                Some(_) => stop.noting("on what `jq` yields"),
                None => stop,
            })
        };
        let (key, label) = (name_by(&self.set_key)?, name_by(&self.set_label)?);
        let (key, label) = (key.as_deref(), label.as_deref());
        let properties = self.properties(message, output)?;
        let route = |it: &Setting| it.one(output, message, "the name of one output", output_name);
        let name = self.route.as_ref().map(route).transpose()?;
        let name = name.as_deref().unwrap_or(DEFAULT_OUTPUT);

        let pairs = properties.as_ref().map_or(message.properties, PropertiesBuf::view).iter();
        let texts = pairs.flat_map(|(name, value)| [name, value]).chain([
            key.unwrap_or(message.key),
            label.unwrap_or(message.label),
            message.file,
            message.envelope,
        ]);
        let value_bytes = json.map_or(message.value.len(), str::len);
        reply.admit(name, MESSAGE_BYTES + value_bytes + texts.map(str::len).sum::<usize>())?;
        reply.push(&Record::Output { parent, name, value: json, key, label, properties });
        Ok(())
    }

    /// All the properties of an output. `None` if the stage sets none.
    fn properties(
        &self,
        message: Message<'_>,
        output: &Value,
    ) -> Result<Option<PropertiesBuf>, Stop> {
        if self.set_properties.is_empty() {
            return Ok(None);
        }
        let set = self.set_properties.iter().map(|(name, setting)| {
            let wanted = "null, or one string or number of at most 64 KiB (`tojson` makes one)";
            let text = setting.one(output, message, wanted, |value| match value {
                Value::Null => Some(None),
                _ => scalar_text(value).map(Some),
            });
            Ok((name.as_str(), text?))
        });
        let set = set.collect::<Result<Vec<_>, Stop>>()?;
        let kept = message.properties.iter().filter(|old| set.iter().all(|new| new.0 != old.0));
        let added = set.iter().filter_map(|(name, text)| Some((*name, text.as_deref()?)));
        Ok(Some(kept.chain(added).collect()))
    }
}

impl Setting {
    fn compile(name: &str, code: &str) -> Result<Self, JqError> {
        let expression = Expression::compile(code).map_err(|(place, problem): Mistake<'_>| {
            let offset = (place.as_ptr() as usize).wrapping_sub(code.as_ptr() as usize);
            let before = code.get(..offset).unwrap_or(code);
            JqError::Expression {
                setting: name.to_owned(),
                offset: before.len(),
                line: before.split('\n').count(),
                column: 1 + before.chars().rev().take_while(|&c| c != '\n').count(),
                problem,
            }
        })?;
        Ok(Self { name: name.to_owned(), expression })
    }

    fn run<'a>(
        &'a self,
        input: Value,
        message: Message<'_>,
    ) -> impl Iterator<Item = Result<Value, Stop>> + use<'a> {
        let failed = |error| Stop::Failed(format!("`{}` failed: {error}", self.name));
        self.expression.run(input, message).map(move |output| output.map_err(failed))
    }

    /// What `read` makes of the only value that it yields. `wanted` says what `read` takes.
    fn one<T>(
        &self,
        input: &Value,
        message: Message<'_>,
        wanted: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<T, Stop> {
        let mut outputs = self.run(input.clone(), message).fuse();
        let found = match (outputs.next().transpose()?, outputs.next().transpose()?) {
            (Some(only), None) => match read(&only) {
                Some(result) => return Ok(result),
                None => only.to_string(),
            },
            (Some(_), Some(_)) => "several values".to_owned(),
            (None, _) => "nothing".to_owned(),
        };
        Err(Stop::Failed(format!("`{}` must yield {wanted}, and yields {found}", self.name)))
    }

    fn write_json<'a>(&self, value: &Value, text: &'a mut String) -> Result<&'a str, Stop> {
        let is_json = json::write(value, text);
        let found = if text.len() > MAX_MESSAGE_BYTES {
            format!("a value of more than {} MiB", MAX_MESSAGE_BYTES >> 20)
        } else if !is_json {
            format!("what JSON cannot hold, such as NaN or infinity: {text}")
        } else {
            return Ok(text);
        };
        Err(Stop::Failed(format!("`{}` yields {found}", self.name)))
    }
}

fn output_name(value: &Value) -> Option<String> {
    match &value {
        Value::Str(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) => {
            Some(String::from_utf8_lossy(name).into_owned())
        }
        _ => None,
    }
}

/// A number is spelled as it is when a node takes its key from a field, so that the two agree.
fn key_or_label(value: &Value) -> Option<String> {
    let text = scalar_text(value)?;
    Some(if matches!(value, Value::Num(_)) { plain_number(&text).into_owned() } else { text })
}

fn scalar_text(value: &Value) -> Option<String> {
    let text = match &value {
        Value::Str(text) => String::from_utf8_lossy(text).into_owned(),
        Value::Num(Num::Float(number)) if !number.is_finite() => return None,
        Value::Num(_) | Value::Bool(_) => value.to_string(),
        _ => return None,
    };
    (text.len() <= MAX_TEXT_BYTES).then_some(text)
}
