//! What every source and every sink must do, shown through the real binary.
//!
//! [`source`] and [`sink`] have the cases. A connector joins with an adapter in [`sources`] or
//! [`sinks`], which plays the system outside the host, and a line at the end of that file. One that is
//! a Cargo feature has both in `tests/systems`.

pub mod sink;
mod sinks;
pub mod source;
mod sources;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
pub use sink::Sink;
pub(crate) use sink::sink_suite;
pub(crate) use source::source_suite;
pub use source::{POISON, Source};
use tempfile::TempDir;

use crate::support::nats::block_on;
use crate::support::traffic::assert_says;
use crate::support::{Folder, Nats, ReservedPort, Running, eventually};

/// An adapter uses this for each password or token that its connector can have.
pub const SECRET: &str = "hunter2secret";

/// The system at the other end of a connector.
pub trait Outside {
    fn start() -> Self;

    /// The node's own settings, as the inside of an inline table. `NODE` stands for its name.
    fn settings(&self) -> String;

    /// The same for the plugin that has the node's name, if it uses one.
    fn plugin(&self) -> Option<String> {
        None
    }

    fn go_down(&mut self);

    fn come_up(&mut self);

    /// Settings that have the secret, if the usual ones do not. The node may fail under them.
    fn secret_settings(&self) -> String {
        self.settings()
    }
}

/// Makes a test of each case for an adapter, in a module of the given name.
macro_rules! suite {
    ($cases:ident [$($case:ident),+], $attributes:tt $name:ident: $adapter:ty) => {
        mod $name {
            use super::*;
            $($crate::conformance::suite!(@test $attributes $cases, $case, $adapter);)+
        }
    };
    (@test [$(#[$attribute:meta])*] $cases:ident, $case:ident, $adapter:ty) => {
        #[test]
        $(#[$attribute])*
        fn $case() {
            $crate::conformance::$cases::$case::<$adapter>();
        }
    };
}
pub(crate) use suite;

/// The lines of a config that declare a node, with its plugin.
fn declare(table: &str, name: &str, settings: &str, outside: &impl Outside) -> String {
    let plugin = outside.plugin().map(|it| format!("plugins.{name} = {{ {it} }}\n"));
    format!(
        "{}{table}.{name} = {{ {} }}\n",
        plugin.unwrap_or_default(),
        settings.replace("NODE", name)
    )
}

/// The value of the message with this number.
pub fn value(number: u64) -> String {
    format!(r#"{{"n": {number}}}"#)
}

#[track_caller]
pub fn number_of(value: &str) -> u64 {
    let row = serde_json::from_str::<Value>(value).unwrap_or_default();
    // A change has its row in `after`.
    let number = row.get("after").unwrap_or(&row)["n"].as_u64();
    number.unwrap_or_else(|| panic!("{value:?} was never sent"))
}

pub fn node(host: &Running, name: &str) -> Value {
    host.socket().node(name)
}

/// Waits until a node's status passes `holds`.
#[track_caller]
pub fn await_node(host: &Running, name: &str, holds: impl Fn(&Value) -> bool) {
    let mut latest = Value::Null;
    eventually(&format!("the node `{name}`"), || {
        let earlier = std::mem::replace(&mut latest, node(host, name));
        if earlier != latest {
            println!("{latest}");
        }
        holds(&latest).then_some(())
    });
}

pub fn has_problem(node: &Value) -> bool {
    node["problem"].is_string()
}

pub fn scrap(folder: &Folder) -> Vec<String> {
    folder.run(&["scrap", "list", "--json"]).stdout.lines().map(str::to_owned).collect()
}

/// Looks at all that a running host tells, and then stops it.
#[track_caller]
pub fn assert_tells_no_secret(folder: &Folder, host: Running) {
    let commands =
        [&["status"][..], &["status", "--json"], &["scrap", "list", "--json"], &["check"]];
    let mut outputs = Vec::from_iter(commands.map(|command| folder.run(command)));
    outputs.push(host.kill());
    for ran in outputs {
        assert!(!ran.stdout.contains(SECRET) && !ran.stderr.contains(SECRET), "{ran:?}");
    }
}

/// A misspelled key, in a config whose error quotes the line that has the node's secrets.
const MISTAKE: &str = "pasword = 'hunter2secret'";

#[track_caller]
fn assert_refused_without_secret(folder: &Folder) {
    let error = folder.run(&["check"]).exits(2).stderr;
    assert_says(&error, "pasword");
    assert!(!error.contains(SECRET), "{error}");
}

/// A folder that can be away for a while, as a network share can.
struct Share(TempDir);

impl Share {
    fn new() -> Self {
        let share = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(share.contents()).unwrap();
        share.mount(true);
        share
    }

    /// Where the host finds it.
    fn path(&self) -> String {
        self.0.path().join("share").display().to_string()
    }

    /// Where the test does, also while it is away.
    fn contents(&self) -> PathBuf {
        self.0.path().join("contents")
    }

    fn mount(&self, is_there: bool) {
        let link = self.0.path().join("link");
        std::os::unix::fs::symlink(if is_there { "contents" } else { "nowhere" }, &link).unwrap();
        std::fs::rename(link, self.path()).unwrap();
    }
}

/// The table `numbers` in SQLite, which can be away for a while.
struct Table {
    connection: rusqlite::Connection,
    name: &'static str,
    closed_port: ReservedPort,
    folder: TempDir,
}

impl Table {
    fn settings_at(url: &str) -> String {
        format!("sql = '{url}', table = 'numbers'")
    }

    fn rename(&mut self, to: &'static str) {
        let from = std::mem::replace(&mut self.name, to);
        self.connection.execute_batch(&format!("ALTER TABLE {from} RENAME TO {to}")).unwrap();
    }
}

impl Outside for Table {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let connection = rusqlite::Connection::open(folder.path().join("test.db")).unwrap();
        connection.busy_timeout(Duration::from_secs(180)).unwrap();
        let create = "PRAGMA synchronous = OFF;
            CREATE TABLE numbers (id INTEGER PRIMARY KEY AUTOINCREMENT, n INTEGER NOT NULL)";
        connection.execute_batch(create).unwrap();
        Self { connection, name: "numbers", closed_port: ReservedPort::new(), folder }
    }

    fn settings(&self) -> String {
        Self::settings_at(&format!("sqlite:{}/test.db", self.folder.path().display()))
    }

    fn go_down(&mut self) {
        self.rename("away");
    }

    fn come_up(&mut self) {
        self.rename("numbers");
    }

    /// SQLite has no secret, so this is a PostgreSQL server that is down.
    fn secret_settings(&self) -> String {
        Self::settings_at(&format!("postgres://test:{SECRET}@{}/test", self.closed_port.address()))
    }
}

/// The stream `numbers` on a NATS server.
struct Stream(Nats);

impl Outside for Stream {
    fn start() -> Self {
        let nats = Nats::start(1);
        nats.add_stream("numbers", Default::default());
        Self(nats)
    }

    fn settings(&self) -> String {
        let url = self.0.urls()[0].replace("//", &format!("//test:{SECRET}@"));
        format!("nats = '{url}', subject = 'numbers'")
    }

    fn go_down(&mut self) {
        self.0.kill(0);
    }

    fn come_up(&mut self) {
        self.0.restart(0);
    }
}
