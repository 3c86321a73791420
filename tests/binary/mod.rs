//! The real `host`, as a user meets it: through its command line and its HTTP API.

mod crashes;
mod examples;
mod http;
mod listeners;
mod mistakes;
mod queues;
mod running;
mod scenario;

use serde_json::Value;

use crate::support::{Folder, Ran, ReservedPort, Running};

/// Commands written as one line, whose arguments have no spaces.
impl Folder {
    #[track_caller]
    fn host(&self, line: &str) -> Ran {
        self.run(&words(line))
    }

    #[track_caller]
    fn host_with(&self, line: &str, stdin: impl AsRef<[u8]>) -> Ran {
        self.run_with(&words(line), stdin)
    }

    fn background(&self, line: &str) -> Running {
        self.spawn(&words(line))
    }

    /// What a command prints, which must succeed.
    #[track_caller]
    fn output_of(&self, line: &str) -> String {
        self.host(line).ok().stdout
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// A folder with no `host.toml`.
fn bare_folder() -> Folder {
    let folder = Folder::with_config("");
    std::fs::remove_file(folder.path("host.toml")).unwrap();
    folder
}

fn lines_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string() + "\n").collect()
}

#[track_caller]
fn json_values(text: &str) -> Vec<Value> {
    let values: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    values.unwrap_or_else(|error| panic!("{error}: {text}"))
}

#[track_caller]
fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}
