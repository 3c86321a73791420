use std::path::PathBuf;

use serde_json::json;

use super::table::counted;
use super::{DEFAULT_CONFIG, Exit, Outcome, output};
use crate::{Error, Setup};

/// The config of a command that takes one as its argument.
#[derive(clap::Args)]
pub struct ConfigArgument {
    /// The config [default: host.toml]
    #[arg(value_name = "CONFIG")]
    config: Option<PathBuf>,
    /// The same as CONFIG
    #[arg(short = 'c', long = "config", value_name = "CONFIG", conflicts_with = "config")]
    config_option: Option<PathBuf>,
}

impl ConfigArgument {
    pub fn path(&self) -> PathBuf {
        self.config.clone().or(self.config_option.clone()).unwrap_or(DEFAULT_CONFIG.into())
    }
}

/// Show every mistake in a config, and compile and start its plugins, without running it
#[derive(clap::Args)]
#[command(after_help = example!("check host.toml"))]
pub struct Check {
    #[command(flatten)]
    config: ConfigArgument,
    /// Print {"errors":[…]}, each with its file, line, column, cause and fix
    #[arg(long)]
    json: bool,
}

impl Check {
    pub async fn run(self) -> Outcome {
        let path = self.config.path();
        let setup = match Setup::load(&path) {
            Err(errors) if self.json => return output::json(&errors).map(|()| Exit::Usage),
            setup => setup?,
        };
        let checked = setup.check().await;
        if self.json {
            let describe = |error: &Error| json!({ "file": path.to_string_lossy(), "cause": error.to_string() });
            let errors = Vec::from_iter(checked.as_ref().err().map(describe));
            output::json(&json!({ "errors": errors }))?;
            return Ok(if checked.is_ok() { Exit::Done } else { Exit::Usage });
        }
        checked?;
        let nodes = counted(setup.graph().nodes.len() as u64, "node");
        let plugins = counted(setup.graph().plugins.len() as u64, "plugin");
        output::line(format!("{} is valid: {nodes}, {plugins}", path.display()))?;
        Ok(Exit::Done)
    }
}
