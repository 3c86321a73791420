use std::path::PathBuf;

use super::{Exit, Failure, Outcome, output};
use crate::plugin::Plugins;

#[derive(clap::Subcommand)]
pub enum Verb {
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
            Self::Inspect { path, json } => {
                let found = Plugins::new().inspect(&path);
                let found = found.map_err(|error| Failure::new(Exit::Usage, error))?;
                if json { output::json(&found) } else { output::line(found) }?;
                Ok(Exit::Done)
            }
        }
    }
}
