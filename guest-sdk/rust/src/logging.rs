//! Sends the `log` crate's records, and panics, to the host.

use std::cell::Cell;

use crate::bindings::log::Level;

thread_local! {
    /// The index of the message in hand.
    static ABOUT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Runs `work`, and marks what it logs as being about the message at `index` of the batch.
#[inline]
pub(crate) fn about<T>(index: u32, work: impl FnOnce() -> T) -> T {
    ABOUT.set(Some(index));
    let result = work();
    ABOUT.set(None);
    result
}

#[cfg(target_arch = "wasm32")]
pub(crate) fn in_hand() -> Option<u32> {
    ABOUT.get()
}

pub(crate) fn install() {
    if log::set_logger(&HostLog).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
    // A trap carries no text, and wasm32-unknown-unknown has no standard error.
    if cfg!(target_arch = "wasm32") {
        std::panic::set_hook(Box::new(|panic| {
            let text = panic.payload_as_str().unwrap_or("no message");
            let place = panic.location().map(|place| format!(", at {place}")).unwrap_or_default();
            write(Level::Fatal, &format!("{text}{place}"));
        }));
    }
}

#[cfg(target_arch = "wasm32")]
fn write(level: Level, text: &str) {
    crate::bindings::log::log(level, ABOUT.get(), text);
}

#[cfg(not(target_arch = "wasm32"))]
fn write(_: Level, text: &str) {
    crate::testing::record_log(text);
}

struct HostLog;

impl log::Log for HostLog {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record) {
        let level = match record.level() {
            log::Level::Error => Level::Error,
            log::Level::Warn => Level::Warn,
            log::Level::Info => Level::Info,
            log::Level::Debug | log::Level::Trace => Level::Debug,
        };
        write(level, &record.args().to_string());
    }

    fn flush(&self) {}
}
