//! The language of jq 1.8, on jaq's parser and interpreter.
//!
//! jaq departs from jq on purpose in its values, its updates and some of its filters. These
//! modules supply jq's in their place.

mod decimal;
mod direct;
mod filters;
pub mod json;
mod library;
mod number;
mod object;
mod order;
mod paths;
mod regex;
mod string;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod value;

use jaq_core::data::HasLut;
use jaq_core::{Ctx, DataT, Filter, Lut, Vars, compile};

use crate::message::{Message, rfc3339};
use direct::{Direct, NoValue};
use library::WITHHELD;
pub use value::Value;

/// What an expression knows of its message, beyond the value.
const VARIABLES: [Variable; 5] = [
    ("$key", |message| message.key.to_owned().into()),
    ("$label", |message| message.label.to_owned().into()),
    ("$id", |message| message.id.to_string().into()),
    ("$time", |message| rfc3339(message.time).into()),
    ("$properties", |message| {
        Value::object(message.properties.iter().map(|(name, value)| (name, Value::text(value))))
    }),
];

type Variable = (&'static str, fn(Message<'_>) -> Value);

type Error = jaq_core::Error<Value>;
type Outcome<T = Value> = Result<T, Error>;

/// The part of an expression that is wrong, and why.
pub type Mistake<'a> = (&'a str, String);

/// Tells jaq which values and which [`Scope`] the filters work on.
struct Jq;

impl DataT for Jq {
    type V<'a> = Value;
    type Data<'a> = Scope<'a>;
}

/// What a filter can see while one message is evaluated.
#[derive(Clone, Copy)]
struct Scope<'a> {
    interpreter: &'a Interpreter,
    /// In seconds.
    now: f64,
}

impl<'a> HasLut<'a, Jq> for Scope<'a> {
    fn lut(&self) -> &'a Lut<Jq> {
        &self.interpreter.filter.lut
    }
}

pub struct Expression {
    interpreter: Interpreter,
    direct: Option<Direct>,
}

impl Expression {
    pub fn compile(code: &str) -> Result<Self, Mistake<'_>> {
        let term = syntax::parse(code)?;
        let interpreter = Interpreter::compile(term.clone(), |error| undefined(code, error))?;
        let direct = Direct::of(&term).filter(|it| !matches!(it, Direct::Interpreted(_)));
        Ok(Self { interpreter, direct })
    }

    /// `message` gives the variables. Its time is `now`, so that work that is done again gives the
    /// same result.
    pub fn run<'a>(
        &'a self,
        input: Value,
        message: Message<'_>,
    ) -> impl Iterator<Item = Outcome> + use<'a> {
        let (only, stream) = match self.direct.as_ref().map(|it| it.run(&input, &message)) {
            Some(Ok(value)) => (Some(Ok(value)), None),
            Some(Err(NoValue::Empty)) => (None, None),
            _ => (None, Some(self.interpreter.run(input, message))),
        };
        only.into_iter().chain(stream.into_iter().flatten())
    }
}

struct Interpreter {
    filter: Filter<Jq>,
    /// Only those that it mentions, as each is made anew for every message.
    variables: Vec<Variable>,
    patterns: regex::Cache,
}

impl Interpreter {
    fn compile<E>(
        mut term: syntax::Term<'_>,
        undefined: impl FnOnce(&compile::Error<&str>) -> E,
    ) -> Result<Self, E> {
        let mentioned = syntax::mentions(&mut term);
        let variables = Vec::from_iter(VARIABLES.into_iter().filter(|it| mentioned.contains(it.0)));
        let filter = library::compile(term, variables.iter().map(|it| it.0), undefined)?;
        Ok(Self { filter, variables, patterns: regex::Cache::default() })
    }

    fn run<'a>(
        &'a self,
        input: Value,
        message: Message<'_>,
    ) -> impl Iterator<Item = Outcome> + use<'a> {
        let variables = Vars::new(self.variables.iter().map(|(_, read)| read(message)));
        let now = message.time as f64 / 1000.0;
        let context = Ctx::<Jq>::new(Scope { interpreter: self, now }, variables);
        self.filter.id.run((context, input)).map(jaq_core::unwrap_valr)
    }
}

fn undefined<'a>(code: &'a str, (name, kind): &compile::Error<&str>) -> Mistake<'a> {
    let problem = match kind {
        _ if WITHHELD.contains(name) || ["$ENV", "input", "inputs"].contains(name) => {
            format!("`{name}` is not available: an expression sees only its message")
        }
        _ if *name == "tobytes" => {
            "there is no `tobytes`; use `utf8bytelength` or `explode`".into()
        }
        compile::Undefined::Filter(arity) => format!("there is no filter `{name}/{arity}`"),
        other => format!("there is no {} `{name}`", other.as_str()),
    };
    let offset = (name.as_ptr() as usize).wrapping_sub(code.as_ptr() as usize);
    (code.get(offset..).unwrap_or(code), problem)
}
