//! TOML, or a command line, to a validated graph.
//!
//! `read` takes each setting out of the document and checks what can be checked on the spot.
//! `check` then looks at the graph as a whole. Neither stops at a mistake, so one run shows all.

mod check;
mod gather;
mod graph;
mod input;
mod one_line;
mod read;
mod resolve;
mod schema;
pub mod script;
#[cfg(test)]
mod tests;
mod topology;

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use self::topology::reach;
pub use gather::{Gatherers, owner_of_copier};
pub use graph::*;
pub use one_line::{OneLine, wire};
pub use schema::schema;

use crate::engine::roles::Role;
use crate::settings::document::{self, Environment};
use crate::settings::{ConfigError, ConfigErrors};

/// Compiles a plugin and returns its roles, or says why it does not load.
pub type Inspect<'a> = &'a dyn Fn(&PluginSpec) -> Result<Vec<Role>, String>;

/// Where a config keeps its state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub data: PathBuf,
}

const MAX_CONFIG_BYTES: u64 = 8 << 20;
const PROCESS_ENVIRONMENT: Environment = &|name| std::env::var(name);

/// Reads and validates the config at `path`.
pub fn load(path: &Path, inspect: Inspect) -> Result<Graph, ConfigErrors> {
    let (text, base) = open(path)?;
    parse(&text, &path.to_string_lossy(), &base, inspect)
}

/// Validates `text`. Errors call it `name`, and its paths are relative to `base`.
pub fn parse(text: &str, name: &str, base: &Path, inspect: Inspect) -> Result<Graph, ConfigErrors> {
    document::read(text, name, &read::CONFIG, PROCESS_ENVIRONMENT, |root| {
        read::graph(root, base, inspect)
    })
}

/// Finds the data folder, and reads nothing else: other variables may be unset and plugins missing.
pub fn locate(path: &Path) -> Result<Location, ConfigErrors> {
    let (text, base) = open(path)?;
    document::read(&text, &path.to_string_lossy(), &read::CONFIG, PROCESS_ENVIRONMENT, |root| {
        read::location(root, &base)
    })
}

/// The plugins' files that the config names, as far as it can be read. None is compiled.
pub fn plugin_paths(path: &Path) -> Vec<PathBuf> {
    let paths = RefCell::new(Vec::new());
    _ = load(path, &|spec| {
        paths.borrow_mut().push(spec.path.clone());
        Err(String::new())
    });
    paths.into_inner()
}

/// The file's text, and its folder as an absolute path.
fn open(path: &Path) -> Result<(String, PathBuf), ConfigErrors> {
    let read = || {
        let mut text = String::new();
        if File::open(path)?.take(MAX_CONFIG_BYTES + 1).read_to_string(&mut text)? as u64
            > MAX_CONFIG_BYTES
        {
            return Err(io::Error::from(io::ErrorKind::FileTooLarge));
        }
        let mut base = std::path::absolute(path)?;
        base.pop();
        Ok((text, base))
    };
    read().map_err(|error| {
        let fix = match error.kind() {
            io::ErrorKind::InvalidData => "a config is TOML text, saved as UTF-8".to_owned(),
            io::ErrorKind::FileTooLarge => {
                format!("a config is at most {} MiB", MAX_CONFIG_BYTES >> 20)
            }
            _ => "give the path of a config file that you can read".to_owned(),
        };
        let cause = format!("cannot read the config: {error}");
        let mut error = ConfigError::new(cause, fix);
        error.file = Some(path.to_string_lossy().into_owned());
        error.into()
    })
}
