//! The filters that an expression can call.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::native::Fun;
use jaq_core::{Compiler, Filter, compile};

use super::syntax::{self, Term};
use super::{Jq, decimal, filters, paths, regex, text};

/// The filters that reach outside an expression. Those that read further input are never added.
pub const WITHHELD: [&str; 7] =
    ["env", "halt", "halt_error", "debug", "debug_empty", "stderr", "stderr_empty"];

/// The definition that holds a term. jaq takes a changed syntax tree only as a definition.
const MAIN: &str = "_main";

/// A filter that is written in jq.
struct Definition {
    def: Def,
    mentions: BTreeSet<&'static str>,
}

/// Each can call only those before it.
static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let own = load::parse(include_str!("prelude.jq"), |parser| parser.defs());
    let (own, natives) = (own.expect("the prelude parses"), Vec::from_iter(natives()));
    let is_replaced = |def: &Def| {
        let signature = (def.name, def.args.len());
        own.iter().any(|it| (it.name, it.args.len()) == signature)
            || natives.iter().any(|(name, args, _)| (*name, args.len()) == signature)
    };
    let defs = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let defs = Vec::from_iter(defs.filter(|it| !WITHHELD.contains(&it.name) && !is_replaced(it)));
    let define = |mut def: Def| Definition { mentions: syntax::mentions(&mut def.body), def };
    defs.into_iter().chain(own).map(define).collect()
});

fn natives() -> impl Iterator<Item = Fun<Jq>> {
    [decimal::all(), filters::all(), paths::all(), regex::all(), text::all()].into_iter().flatten()
}

/// The filter keeps only what `term` can reach of the library, as a process holds many.
pub fn compile<'a, E>(
    mut term: Term<'a>,
    variables: impl IntoIterator<Item = &'a str>,
    undefined: impl FnOnce(&compile::Error<&str>) -> E,
) -> Result<Filter<Jq>, E> {
    let mut reached = syntax::mentions(&mut term);
    let mut defs = vec![Def { name: MAIN, args: Vec::new(), body: term }];
    for Definition { def, mentions } in DEFINITIONS.iter().rev() {
        if reached.contains(def.name) {
            reached.extend(mentions);
            defs.push(def.clone());
        }
    }
    // The first filter of a name is the one that is called.
    let funs = natives().chain(jaq_core::funs()).chain(jaq_std::funs());
    let funs = funs.filter(|(name, ..)| reached.contains(name) && !WITHHELD.contains(name));

    let arena = Arena::default();
    let modules = Loader::new(defs.into_iter().rev());
    let modules = modules.load(&arena, File { code: MAIN, path: () });
    let compiled = Compiler::default()
        .with_funs(funs)
        .with_global_vars(variables.into_iter().map(|name| -> &str { name }))
        .compile(modules.expect("a name alone parses"));
    compiled.map_err(|errors| undefined(&errors[0].1[0]))
}
