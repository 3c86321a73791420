//! Compiles and runs expressions. This runs only inside their own process.

use std::fmt::Write;

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars, compile};
use jaq_json::Val;
use serde::de::IgnoredAny;

use super::{JqError, Record};
use crate::connector::excerpt::excerpt;
use crate::engine::roles::DEFAULT_OUTPUT;
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message};

type Filter = jaq_core::Filter<JustLut<Val>>;

/// The filters that reach outside an expression. Those that read further input are never added.
const WITHHELD: [&str; 7] =
    ["env", "halt", "halt_error", "debug", "debug_empty", "stderr", "stderr_empty"];

/// What an expression knows of its message, beyond the value.
const VARIABLES: [&str; 2] = ["$key", "$label"];

/// The most that a batch's outputs can take of the host's memory.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// About what the host spends on a message, beyond its text.
const ENTRY_BYTES: usize = 64;

/// Each output's name is looked up among those before it.
const MAX_OUTPUT_NAMES: usize = 64;
const MAX_NAME_BYTES: usize = 256;

pub struct Program {
    jq: Option<Filter>,
    route: Option<Filter>,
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
        let input = jaq_json::read::parse_single(message.value).map_err(|error| {
            Stop::Failed(format!("the value is not JSON, which jq needs: {error}"))
        })?;
        let properties = message.properties.iter().flat_map(|(name, value)| [name, value]);
        let inherited =
            properties.chain([message.key, message.label, message.file, message.envelope]);
        let overhead = ENTRY_BYTES + inherited.map(str::len).sum::<usize>();
        let mut emit = |output: Val, value: Option<&str>| {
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
    filter: &'a Filter,
    input: Val,
    message: Message<'_>,
) -> impl Iterator<Item = Result<Val, Stop>> + use<'a> {
    let variables = [message.key, message.label].map(|text| Val::from(text.to_owned()));
    let context = Ctx::<JustLut<Val>>::new(&filter.lut, Vars::new(variables));
    filter.id.run((context, input)).map(move |output| {
        jaq_core::unwrap_valr(output)
            .map_err(|error| Stop::Failed(format!("`{setting}` failed: {error}")))
    })
}

fn choose(route: &Filter, value: Val, message: Message<'_>) -> Result<String, Stop> {
    let yielded =
        evaluate("route", route, value, message).take(2).collect::<Result<Vec<_>, _>>()?;
    let found = match &yielded[..] {
        [Val::TStr(name)] if (1..=MAX_NAME_BYTES).contains(&name.len()) => {
            return Ok(String::from_utf8_lossy(name).into_owned());
        }
        [] => "nothing".to_owned(),
        [other] => other.to_string(),
        _ => "several values".to_owned(),
    };
    Err(Stop::Failed(format!("`route` must yield the name of one output, and yields {found}")))
}

/// The interpreter has more kinds of value than JSON, and would write them all.
fn write_json(value: &Val, text: &mut String) -> Result<(), Stop> {
    text.clear();
    write!(text, "{value}").expect("a string takes any write");
    if text.len() > MAX_MESSAGE_BYTES {
        let most = MAX_MESSAGE_BYTES >> 20;
        return Err(Stop::Failed(format!("`jq` yields a value of more than {most} MiB")));
    }
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|_| {
        Stop::Failed(format!(
            "`jq` yields what JSON cannot hold, such as NaN or a key that is not a string: {text}"
        ))
    })
}

fn compile(setting: &str, code: &str) -> Result<Filter, JqError> {
    let located = |(place, problem): (&str, String)| {
        let offset = (place.as_ptr() as usize).wrapping_sub(code.as_ptr() as usize);
        let before = code.get(..offset).unwrap_or(code);
        JqError::Expression {
            setting: setting.to_owned(),
            offset: before.len(),
            line: before.split('\n').count(),
            column: 1 + before.chars().rev().take_while(|&c| c != '\n').count(),
            problem,
        }
    };
    let defs = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let funs = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let arena = Arena::default();
    let modules = Loader::new(defs.filter(|def| !WITHHELD.contains(&def.name)))
        .load(&arena, File { code, path: () })
        .and_then(|modules| load::import(&modules, |_| Err(String::new())).map(|()| modules))
        .map_err(|errors| located(syntax_problem(&errors[0].1)))?;
    Compiler::default()
        .with_funs(funs.filter(|(name, ..)| !WITHHELD.contains(name)))
        .with_global_vars(VARIABLES)
        .compile(modules)
        .map_err(|errors| located(name_problem(&errors[0].1[0])))
}

fn syntax_problem<'a>(error: &load::Error<&'a str>) -> (&'a str, String) {
    match error {
        load::Error::Io(errors) => (errors[0].0, "an expression cannot import files".to_owned()),
        load::Error::Lex(errors) => (errors[0].1, format!("expected {}", errors[0].0.as_str())),
        load::Error::Parse(errors) => (errors[0].1, format!("expected {}", errors[0].0.as_str())),
    }
}

fn name_problem<'a>((name, kind): &compile::Error<&'a str>) -> (&'a str, String) {
    let problem = match kind {
        _ if WITHHELD.contains(name) || ["$ENV", "input", "inputs"].contains(name) => {
            format!("`{name}` is not available: an expression sees only its message")
        }
        compile::Undefined::Filter(arity) => format!("there is no filter `{name}/{arity}`"),
        other => format!("there is no {} `{name}`", other.as_str()),
    };
    (name, problem)
}
