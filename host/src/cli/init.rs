//! `host init`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::{DEFAULT_CONFIG, Exit, Failure, Outcome, output};

/// Start a config that runs as it is, with a sample input, tests and its schema; it overwrites nothing
#[derive(clap::Args)]
#[command(after_help = example!("init orders"))]
pub struct Init {
    /// The folder, which is made if need be [default: the current one]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl Init {
    pub fn run(self) -> Outcome {
        let folder = self.folder.unwrap_or_default();
        let schema = crate::config::schema();
        let files = [
            (DEFAULT_CONFIG, include_str!("starter/host.toml")),
            ("host.schema.json", &schema),
            ("host.test.toml", include_str!("starter/host.test.toml")),
            ("in/events.jsonl", include_str!("starter/in/events.jsonl")),
        ];
        let files = files.map(|(name, text)| (folder.join(name), text));
        if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
            let fix = "name another folder, as in `host init orders`";
            let cause = format!("{} exists, so nothing was written; {fix}", path.display());
            return Err(Failure::failed(cause));
        }
        for (path, text) in &files {
            write(path, text)
                .map_err(|error| Failure::cannot(&format!("write {}", path.display()), &error))?;
        }
        let made = files.map(|(path, _)| format!("made {}\n", path.display())).concat();
        let place = if folder == Path::new("") {
            String::new()
        } else {
            format!(", in {}", folder.display())
        };
        output::line(format!("{made}next{place}: `host test`, then `host run --once`"))?;
        Ok(Exit::Done)
    }
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)?.write_all(text.as_bytes())
}
