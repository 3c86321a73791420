//! `host graph`.

use super::check::ConfigArgument;
use super::{Exit, Outcome, output};
use crate::Setup;

/// Print a config's flow as a Mermaid flowchart
#[derive(clap::Args)]
#[command(after_help = example!("graph host.toml > flow.mmd"))]
pub struct Graph {
    #[command(flatten)]
    config: ConfigArgument,
}

impl Graph {
    pub fn run(self) -> Outcome {
        output::line(Setup::load(self.config.path())?.graph().to_mermaid())?;
        Ok(Exit::Done)
    }
}
