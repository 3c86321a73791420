//! Plugins in every language. What needs more than Rust is ignored, and `make test-all` runs it.

mod conformance;
mod go;
mod invoices;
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

/// With default limits and nothing granted. It is then in the cache for the binary too.
fn load(name: &str, config: &str) -> Plugin {
    static PLUGINS: LazyLock<Plugins> = LazyLock::new(Plugins::new);
    let spec = PluginSpec {
        name: "guest".into(),
        path: crate::support::plugin(name),
        config: Secret(config.into()),
        limits: Limits::default(),
        allow: Allow::default(),
    };
    let _turn = take_turn();
    PLUGINS.load(&spec).unwrap()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}
