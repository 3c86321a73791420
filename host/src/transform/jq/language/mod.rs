//! The language of jq 1.8, on jaq's parser and interpreter.
//!
//! jaq departs from jq on purpose in its values, its updates and some of its filters. These
//! modules supply jq's in their place.

mod decimal;
mod filters;
mod number;
mod paths;
mod regex;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod value;

use jaq_core::data::HasLut;
use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::native::Fun;
use jaq_core::{Compiler, Ctx, DataT, Lut, Vars, compile};
use jaq_json::Val;

use crate::message::{Message, rfc3339};
pub use value::Value;

/// The filters that reach outside an expression. Those that read further input are never added.
const WITHHELD: [&str; 7] =
    ["env", "halt", "halt_error", "debug", "debug_empty", "stderr", "stderr_empty"];

/// What an expression knows of its message, beyond the value.
const VARIABLES: [Variable; 5] = [
    ("$key", |message| message.key.to_owned().into()),
    ("$label", |message| message.label.to_owned().into()),
    ("$id", |message| message.id.to_string().into()),
    ("$time", |message| rfc3339(message.time).into()),
    ("$properties", |message| {
        let text = |text: &str| Val::from(text.to_owned());
        let pairs = message.properties.iter().map(|(name, value)| (text(name), text(value)));
        Value(Val::obj(pairs.collect()))
    }),
];

type Variable = (&'static str, fn(Message<'_>) -> Value);

/// The definition that holds an expression. jaq takes a changed syntax tree only as a definition.
const MAIN: &str = "_main";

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
    expression: &'a Expression,
    /// In seconds.
    now: f64,
}

impl<'a> HasLut<'a, Jq> for Scope<'a> {
    fn lut(&self) -> &'a Lut<Jq> {
        &self.expression.filter.lut
    }
}

pub struct Expression {
    filter: jaq_core::Filter<Jq>,
    /// Only those that it mentions, as each is made anew for every message.
    variables: Vec<Variable>,
    patterns: regex::Cache,
}

impl Expression {
    pub fn compile(code: &str) -> Result<Self, Mistake<'_>> {
        let own = load::parse(include_str!("prelude.jq"), |parser| parser.defs());
        let own = own.expect("the prelude parses");
        let natives = [decimal::all(), filters::all(), paths::all(), regex::all(), text::all()];
        let natives = Vec::from_iter(natives.into_iter().flatten());
        let is_replaced = |def: &Def| {
            let signature = (def.name, def.args.len());
            own.iter().any(|it| (it.name, it.args.len()) == signature)
                || natives.iter().any(|(name, args, _)| (*name, args.len()) == signature)
        };
        let defs = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
        let defs = defs.filter(|def| !WITHHELD.contains(&def.name) && !is_replaced(def));
        let mut prelude: Vec<Def<&str>> = defs.collect();
        prelude.extend(own);
        prelude.push(Def { name: MAIN, args: Vec::new(), body: syntax::parse(code)? });

        let arena = Arena::default();
        let modules = Loader::new(prelude).load(&arena, File { code: MAIN, path: () });
        let modules = modules.expect("a name alone parses");
        // The first filter of a name is the one that is called.
        let funs = natives.into_iter().chain(jaq_core::funs()).chain(jaq_std::funs());
        let variables = Vec::from_iter(VARIABLES.into_iter().filter(|it| code.contains(it.0)));
        let filter = Compiler::default()
            .with_funs(funs.filter(|(name, ..): &Fun<Jq>| !WITHHELD.contains(name)))
            .with_global_vars(variables.iter().map(|it| it.0))
            .compile(modules)
            .map_err(|errors| undefined(code, &errors[0].1[0]))?;
        Ok(Self { filter, variables, patterns: regex::Cache::default() })
    }

    /// `message` gives the variables. Its time is `now`, so that work that is done again gives the
    /// same result.
    pub fn run<'a>(
        &'a self,
        input: Value,
        message: Message<'_>,
    ) -> impl Iterator<Item = Outcome> + use<'a> {
        let variables = Vars::new(self.variables.iter().map(|(_, read)| read(message)));
        let now = message.time as f64 / 1000.0;
        let context = Ctx::<Jq>::new(Scope { expression: self, now }, variables);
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
