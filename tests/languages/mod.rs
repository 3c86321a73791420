//! Plugins in every language. What needs more than Rust is ignored, and `make test-all` runs it.

mod conformance;
mod forms;
mod go;
mod invoices;
mod requests;
mod scaffolds;
mod state;

use std::sync::LazyLock;

use millrace::config::{Allow, Limits, PluginSpec};
use millrace::plugin::{Plugin, Plugins};
use millrace::settings::Secret;
use parking_lot::{Mutex, MutexGuard};

/// Compiling an interpreter takes every core, so tests do it one at a time.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock()
}

/// With default limits, and granted only these hosts.
fn spec(name: &str, config: &str, http: Vec<String>) -> PluginSpec {
    PluginSpec {
        name: "guest".into(),
        path: crate::support::plugin(name),
        config: Secret(config.into()),
        limits: Limits::default(),
        allow: Allow { http, ..Allow::default() },
    }
}

/// It is then in the cache for the binary too.
fn load_granted(name: &str, config: &str, http: Vec<String>) -> Plugin {
    static PLUGINS: LazyLock<Plugins> = LazyLock::new(Plugins::new);
    let _turn = take_turn();
    PLUGINS.load(&spec(name, config, http)).unwrap()
}

fn load(name: &str, config: &str) -> Plugin {
    load_granted(name, config, needed_hosts(name))
}

/// A plugin with `fetch` loads only if it is granted a host, though it may call none.
fn needed_hosts(name: &str) -> Vec<String> {
    Vec::from_iter((name == "web-js").then(|| "unused.invalid".into()))
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}
