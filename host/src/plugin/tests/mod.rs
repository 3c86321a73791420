//! Tests against real components, which `make plugins` builds.

mod builders;
mod grants;
mod loading;
mod logs;
mod misbehaviour;
mod pointers;
mod replies;
mod roles;

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};

use super::{Context, Plugin, Plugins};
use crate::config::{Allow, Limits, PluginSpec};
use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler};
use crate::message::{Batch, Id, Message};
use crate::settings::Secret;

fn target() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target")
}

static PLUGINS: LazyLock<Plugins> =
    LazyLock::new(|| Plugins::with_cache(Some(target().join("test-cache"))));

fn spec_at(path: PathBuf) -> PluginSpec {
    PluginSpec {
        name: path.file_stem().unwrap().to_str().unwrap().to_owned(),
        path,
        config: Secret("{}".into()),
        limits: Limits::default(),
        allow: Allow::default(),
    }
}

/// A test guest or a sample plugin, with default settings.
fn spec(name: &str) -> PluginSpec {
    let paths = ["test-plugins", "plugins"].map(|dir| target().join(format!("{dir}/{name}.wasm")));
    spec_at(paths.into_iter().find(|path| path.exists()).expect("run `make plugins`"))
}

fn load_with(name: &str, change: impl FnOnce(&mut PluginSpec)) -> Plugin {
    let mut spec = spec(name);
    change(&mut spec);
    PLUGINS.load(&spec).unwrap()
}

fn load(name: &str) -> Plugin {
    load_with(name, |_| ())
}

fn configured(name: &str, config: &str) -> Plugin {
    load_with(name, |spec| spec.config = Secret(config.into()))
}

fn context() -> Context {
    Context { node: "here".into(), needs: Vec::new() }
}

/// Messages with these values, under the keys `k0`, `k1` and so on.
fn batch(values: &[&str]) -> Batch {
    let mut batch = Batch::new();
    for (index, value) in values.iter().enumerate() {
        let key = format!("k{index}");
        let id = Id::of(&key);
        batch.push(Message { id, key: &key, value: value.as_bytes(), ..Message::default() });
    }
    batch
}

fn handle(handler: &mut dyn Handler, values: &[&str]) -> Result<Handled, Crash> {
    let mut out = Handled::new(Id::of("here"));
    handler.handle(&batch(values), &mut out).map(|()| out)
}

fn values(out: &Handled) -> Vec<&str> {
    let messages = out.outputs.iter().flat_map(|output| output.batch.iter());
    messages.map(|message| str::from_utf8(message.value).unwrap()).collect()
}

/// What comes of one message: its outputs with commas between, or its fault or crash.
fn ask(handler: &mut dyn Handler, value: &str) -> Result<String, String> {
    let out = handle(handler, &[value]).map_err(|crash| crash.error)?;
    match out.faults.first() {
        Some((_, fault)) => Err(fault.error.clone()),
        None => Ok(values(&out).join(",")),
    }
}

#[track_caller]
fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}

thread_local! {
    static LOGGED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOGGED.with_borrow_mut(|logged| logged.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines that `work` logs. Tracing caches across threads which lines are wanted, so one
/// subscriber serves all tests.
fn logged(work: impl FnOnce()) -> Vec<String> {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        let format = tracing_subscriber::fmt().without_time().with_target(false).with_ansi(false);
        format.with_writer(|| ThreadLog).init();
    });
    LOGGED.take();
    work();
    String::from_utf8(LOGGED.take()).unwrap().lines().map(|line| line.trim().into()).collect()
}
