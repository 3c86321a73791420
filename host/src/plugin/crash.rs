//! Says why a call did not return, in words for the person who must mend it.

use bytesize::ByteSize;
use wasmtime::component::ResourceTableError;
use wasmtime::{Error, Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;

use super::log::{LastWords, one_line};
use super::reply::{Breach, MAX_REPLY_BYTES};
use super::sandbox::{MAX_HANDLES, OutOfMemory};
use crate::config::PluginSpec;
use crate::engine::roles::Crash;

const SHOWN_FRAMES: usize = 5;

/// How wasmtime's error for a guest that passes too much begins. Its type is private.
const TOO_MUCH_DATA: &str = "too much data is being copied";

/// How the names of the functions begin that stand between a guest's own code and a trap.
const MACHINERY: [&str; 9] =
    ["std::", "core::", "alloc::", "dlmalloc", "__r", "rust_", "abort", "sbrk", "millrace_guest::"];

/// `used` says whether the instance had served earlier calls.
pub fn explain(spec: &PluginSpec, error: &Error, words: LastWords, used: bool) -> Crash {
    if let Some(breach) = error.downcast_ref::<Breach>() {
        return breach.by(&spec.name);
    }
    let trap = error.downcast_ref::<Trap>();
    let timed_out = trap == Some(&Trap::Interrupt);
    let stderr = match words.stderr.as_str() {
        "" => String::new(),
        tail => format!(", after writing: {tail}"),
    };
    let cause = if timed_out {
        format!("took longer than its `limits.time` of {:?}", spec.limits.time)
    } else if error.is::<OutOfMemory>() {
        format!("{} of {}", Crash::OUT_OF_MEMORY, ByteSize(spec.limits.memory as u64))
    } else if trap == Some(&Trap::StackOverflow) {
        "overflowed its stack".to_owned()
    } else if let Some(ResourceTableError::Full) = error.downcast_ref() {
        format!("held more than {MAX_HANDLES} files, streams and requests open")
    } else if error.root_cause().to_string().starts_with(TOO_MUCH_DATA) {
        format!("passed the host more than {} MiB at once", MAX_REPLY_BYTES >> 20)
    } else if let Some(text) = words.fatal {
        format!("panicked: {text}")
    } else if let Some(I32Exit(status)) = error.downcast_ref() {
        format!("called exit with status {status}{stderr}")
    } else {
        format!("trapped: {}{stderr}", one_line(&error.root_cause().to_string()))
    };
    let trace = error.downcast_ref().map(trace).unwrap_or_default();
    Crash { error: format!("plugin `{}` {cause}{trace}", spec.name), reused: used && !timed_out }
}

/// The innermost of the guest's own functions, or nothing if its names were stripped.
fn trace(backtrace: &WasmBacktrace) -> String {
    let is_own = |name: &String| {
        !MACHINERY.iter().any(|start| name.trim_start_matches('<').starts_with(start))
    };
    let names = backtrace.frames().iter().filter_map(|frame| frame.func_name());
    let mut names: Vec<_> =
        names.map(|name| format!("{:#}", rustc_demangle::demangle(name))).filter(is_own).collect();
    names.dedup();
    names.truncate(SHOWN_FRAMES);
    if names.is_empty() {
        return String::new();
    }
    format!(" (in {})", one_line(&names.join(", from ")))
}
