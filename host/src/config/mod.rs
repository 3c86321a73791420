//! TOML, or a command line, to a validated graph.
//!
//! `read` takes each setting out of the document and checks what can be checked on the spot.
//! `check` then looks at the graph as a whole. Neither stops at a mistake, so one run shows all.

mod check;
mod gather;
mod graph;
mod input;
mod mermaid;
mod one_line;
mod read;
mod resolve;
mod schema;
pub mod script;
mod sources;
#[cfg(test)]
mod tests;
mod topology;

use std::path::{Path, PathBuf};

pub(crate) use self::topology::reach;
pub use gather::{Gatherers, owner_of_copier};
pub use graph::*;
pub use one_line::{OneLine, wire};
pub use schema::schema;

use self::sources::Sources;
use crate::connector::Resource;
use crate::engine::roles::Role;
use crate::settings::ConfigErrors;
use crate::settings::variables::Environment;

/// Compiles a plugin and returns its roles, or says why it does not load.
pub type Inspect<'a> = &'a dyn Fn(&PluginSpec) -> Result<Vec<Role>, String>;

/// Where a config keeps its state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub data: PathBuf,
}

/// Reads and validates the config at `path`.
pub fn load(path: &Path, inspect: Inspect) -> Result<Graph, ConfigErrors> {
    graph_of(&Sources::open(path)?, inspect)
}

/// Validates `text`. Errors call it `name`, and its paths are relative to `base`.
pub fn parse(text: &str, name: &str, base: &Path, inspect: Inspect) -> Result<Graph, ConfigErrors> {
    graph_of(&Sources::new(text.to_owned(), name.to_owned(), base.to_owned()), inspect)
}

fn graph_of(sources: &Sources, inspect: Inspect) -> Result<Graph, ConfigErrors> {
    let environment: Environment = &|variable| sources.variable(variable);
    sources.read_with(&sources.included(environment)?, environment, |root| {
        let graph = read::graph(root, &sources.base, inspect);
        let credentials = graph.nodes.iter().flat_map(Node::resources).filter_map(|it| match it {
            Resource::Credential(path) => Some(path.to_owned()),
            _ => None,
        });
        sources.touched.borrow_mut().extend(credentials);
        graph
    })
}

/// Finds the data folder, and reads nothing else: other variables may be unset and plugins missing.
/// The included files are read only if the config's own does not name the folder.
pub fn locate(path: &Path) -> Result<Location, ConfigErrors> {
    let sources = Sources::open(path)?;
    let environment: Environment = &|variable| sources.variable(variable);
    let is_named =
        sources.read_main(environment, |root| root.child(read::DATA.name()).is_some())?;
    let included = if is_named { Vec::new() } else { sources.included(environment)? };
    sources.read_with(&included, environment, |root| read::location(root, &sources.base))
}

/// The other files that the config is made from, as far as it can be read, and the folders in which
/// it looks for them. No plugin is compiled.
pub fn dependencies(path: &Path) -> Vec<PathBuf> {
    let Ok(sources) = Sources::open(path) else { return Vec::new() };
    _ = graph_of(&sources, &|spec| {
        sources.touched.borrow_mut().insert(spec.path.clone());
        Err(String::new())
    });
    Vec::from_iter(sources.touched.into_inner())
}
