//! The stage, which `reach` shares.

use std::collections::BTreeMap;
use std::io::Read;

use millrace_guest::{Message, Output, Result, Settings, Stage, Start, json, serde_json};
use wasip2::cli::{
    environment::get_environment, exit::exit, stderr::get_stderr, stdout::get_stdout,
};
use wasip2::clocks::{monotonic_clock, wall_clock};
use wasip2::filesystem::preopens::get_directories;
use wasip2::filesystem::types::{Descriptor, DescriptorFlags, OpenFlags, PathFlags};
use wasip2::io::streams::OutputStream;

pub struct Local {
    settings: BTreeMap<String, String>,
}

impl Start for Local {
    fn start(settings: &mut Settings) -> Result<Self> {
        if let Some(messages) = settings.config::<serde_json::Value>()?["batch"].as_u64() {
            settings.ask_for_batches(messages.try_into()?);
        }
        Ok(Self {
            settings: settings
                .iter()
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
        })
    }
}

impl Stage for Local {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        let command = message.text()?;
        let reply = match words(command)[..] {
            ["read", path] => read(path)?,
            ["folders"] => {
                get_directories().into_iter().map(|(_, name)| name).collect::<Vec<_>>().join(",")
            }
            ["env"] => {
                get_environment().into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(",")
            }
            ["env", name] => BTreeMap::from_iter(get_environment())
                .remove(name)
                .ok_or(format!("{name} is not set"))?,
            ["needs"] => json!(self.needs()).to_string(),
            ["setting", name] => {
                self.settings.get(name).ok_or(format!("there is no setting {name}"))?.clone()
            }
            ["clock"] => clock_ms().to_string(),
            ["random"] => random(),
            _ => act(command).map(|()| "ok".to_owned())?,
        };
        out.emit(reply).map(drop)
    }
}

impl Local {
    fn needs(&self) -> BTreeMap<&str, &String> {
        self.settings
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix("needs.")?, value)))
            .collect()
    }
}

pub fn words(command: &str) -> Vec<&str> {
    command.splitn(3, ' ').collect()
}

pub fn clock_ms() -> u64 {
    let now = wall_clock::now();
    now.seconds * 1000 + u64::from(now.nanoseconds / 1_000_000)
}

pub fn random() -> String {
    wasip2::random::random::get_random_u64().to_string()
}

fn act(command: &str) -> Result {
    let line = format!("{}\n", command.split_once(' ').unwrap_or_default().1);
    match words(command)[..] {
        ["write", path, text] => write(
            open(path, OpenFlags::CREATE | OpenFlags::TRUNCATE, DescriptorFlags::WRITE)?
                .write_via_stream(0)?,
            text,
        )?,
        ["append", path, text] => write(
            open(path, OpenFlags::CREATE, DescriptorFlags::WRITE)?.append_via_stream()?,
            text,
        )?,
        ["sleep", ms] => {
            monotonic_clock::subscribe_duration(ms.parse::<u64>()?.saturating_mul(1_000_000))
                .block()
        }
        ["stdout", ..] => write(get_stdout(), &line)?,
        ["stderr", ..] => write(get_stderr(), &line)?,
        ["crash", ..] => {
            write(get_stderr(), &line)?;
            std::process::abort()
        }
        ["exit"] => exit(Err(())),
        ["exit", "0"] => exit(Ok(())),
        _ => return Err(format!("unknown command {command:?}").into()),
    }
    Ok(())
}

/// The rest of the path goes to the host as it is, `..` and all.
fn open(path: &str, how: OpenFlags, access: DescriptorFlags) -> Result<Descriptor> {
    let inside = |(folder, name): (Descriptor, String)| {
        Some((folder, path.strip_prefix(name.trim_end_matches('/'))?.strip_prefix('/')?))
    };
    let (folder, rest) =
        get_directories().into_iter().find_map(inside).ok_or(format!("no folder holds {path}"))?;
    Ok(folder.open_at(PathFlags::SYMLINK_FOLLOW, rest, how, access)?)
}

fn read(path: &str) -> Result<String> {
    let mut text = String::new();
    open(path, OpenFlags::empty(), DescriptorFlags::READ)?
        .read_via_stream(0)?
        .read_to_string(&mut text)?;
    Ok(text)
}

fn write(stream: OutputStream, text: &str) -> Result {
    Ok(text.as_bytes().chunks(4096).try_for_each(|chunk| stream.blocking_write_and_flush(chunk))?)
}
