//! `host test`: runs a config's own tests on the real host, with a fake clock and no outside world.

mod calls;
mod compare;
mod feed;
mod outside;
mod rebuild;
mod replies;
mod sink;
mod stubs;
mod trial;

use std::path::Path;

use self::trial::{Miss, Trial};
use super::check::ConfigArgument;
use super::table::counted;
use super::terminal::printable;
use super::{Exit, Failure, Outcome, output};
use crate::config::script;
use crate::plugin::Plugins;
use crate::runtime::STACK_BYTES;

/// Run a config's tests on a fake clock; no source is read, and no server, sink or data folder is touched
#[derive(clap::Args)]
#[command(after_help = example!("test", "test orders.toml --only expires"))]
pub struct Test {
    #[command(flatten)]
    config: ConfigArgument,
    /// Run only the tests whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

impl Test {
    pub fn run(self) -> Outcome {
        // It does the work of every worker, so it needs a stack like theirs, and no async runtime.
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = thread.spawn(move || self.run_all());
        let ran = thread.map_err(|error| Failure::cannot("start a thread", &error))?.join();
        ran.unwrap_or_else(|_| Err(Failure::new(Exit::Failed, "the host has hit a bug")))
    }

    fn run_all(&self) -> Outcome {
        let (config, plugins) = (self.config.path(), Plugins::new());
        let path = config.with_extension("test.toml");
        let script = script::load(&config, &path, &|spec| plugins.roles(spec))?;
        let only = self.only.as_deref().unwrap_or_default();
        let tests = Vec::from_iter(script.tests.iter().filter(|test| test.name.contains(only)));
        if tests.is_empty() {
            let cause = format!("no test in {} has `{only}` in its name", path.display());
            return Err(Failure::new(Exit::Usage, cause));
        }
        let mut failed = 0;
        for test in &tests {
            let (name, missed) =
                (printable(&test.name), Trial::start(&script, test, &plugins)?.run(test));
            failed += u64::from(missed.is_err());
            say(match missed {
                Ok(()) => format!("ok      {name}"),
                Err(miss) => format!("FAILED  {name}\n{}", describe(&miss, &path)),
            });
        }
        say(format!("{}, {failed} failed", counted(tests.len() as u64, "test")));
        Ok(if failed == 0 { Exit::Done } else { Exit::Failed })
    }
}

/// The exit code is the verdict, whether or not anyone reads on.
fn say(text: String) {
    _ = output::line(text);
}

fn describe(Miss { line, report }: &Miss, path: &Path) -> String {
    let text = format!("{}:{line}: {report}", path.display());
    text.lines().map(|line| format!("  {}\n", printable(line))).collect()
}
