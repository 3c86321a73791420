//! `host plugin`: from nothing to a component.

mod build;
mod language;
mod new;
mod sdk;

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Exit, Failure, Outcome, output};
use crate::plugin::Plugins;

#[derive(clap::Subcommand)]
pub enum Verb {
    New(new::New),
    Build(build::Build),
    /// Print the WIT package, from which a plugin can be written in any language
    #[command(after_help = example!("plugin wit > plugin.wit"))]
    Wit,
    /// Show a plugin's roles and imports, without running it
    #[command(after_help = example!("plugin inspect invoice.wasm"))]
    Inspect {
        #[arg(value_name = "WASM")]
        path: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Verb {
    pub fn run(self) -> Outcome {
        match self {
            Self::New(new) => new.run(),
            Self::Build(build) => build.run(),
            Self::Wit => output::bytes(sdk::wit().as_bytes()).map(|()| Exit::Done),
            Self::Inspect { path, json } => {
                let found = Plugins::new().inspect(&path).map_err(Failure::usage)?;
                output::report(&found, json, &found)
            }
        }
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::cannot(&format!("write {}", path.display()), error)
}

/// Leaves a file that already holds `text` alone, so that a compiler sees only real changes.
fn write(path: &Path, text: &str) -> Outcome<()> {
    if fs::read(path).is_ok_and(|held| held == text.as_bytes()) {
        return Ok(());
    }
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, text)).map_err(|error| cannot_write(path, &error))
}
