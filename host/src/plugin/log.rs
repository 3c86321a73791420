//! A guest's log, standard output and standard error, on their way to the host's log.

use std::sync::Arc;

use bytes::Bytes;
use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use super::bindings::log::Level;
use super::request::Request;
use crate::terminal::printable;

/// The allowance is for each message, so that no rate of messages loses a line.
pub const MAX_LINES_PER_MESSAGE: usize = 100;

/// The most that is kept of a line or an error.
pub const MAX_TEXT_BYTES: usize = 8 << 10;

const STDERR_TAIL_BYTES: usize = 1 << 10;

/// How many of a call's keys are shown with a line that could be about any of them.
const SHOWN_KEYS: usize = 5;

/// What a call is about.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Messages(&'a Arc<Request>),
    /// Builds, by their keys.
    Builds(&'a [CompactString]),
    /// This many things whose keys are not at hand.
    Items(usize),
}

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

/// What a guest said before it crashed.
pub struct LastWords {
    pub fatal: Option<String>,
    pub stderr: String,
}

#[derive(Default)]
pub struct Log {
    plugin: String,
    node: String,
    request: Option<Arc<Request>>,
    build_keys: Vec<CompactString>,
    items: usize,
    /// Whether this call has written to a standard stream.
    has_printed: bool,
    /// The lines of this call: first those about no item, then those about each.
    counts: Vec<usize>,
    dropped: u64,
    /// Each stream's line so far.
    partial: [Vec<u8>; 2],
    stderr_tail: Vec<u8>,
    fatal: Option<String>,
}

impl Log {
    pub fn new(plugin: &str, node: &str) -> Self {
        Self { plugin: plugin.to_owned(), node: node.to_owned(), ..Self::default() }
    }

    pub fn begin_call(&mut self, subject: Subject<'_>) {
        self.build_keys.clear();
        self.has_printed = false;
        (self.items, self.request) = match subject {
            Subject::Builds(keys) => {
                self.build_keys.extend_from_slice(keys);
                (keys.len(), None)
            }
            Subject::Messages(request) => (request.len(), Some(request.clone())),
            Subject::Items(count) => (count, None),
        };
        self.counts.clear();
        self.stderr_tail.clear();
    }

    pub fn has_printed(&self) -> bool {
        self.has_printed
    }

    pub fn last_words(&mut self) -> LastWords {
        let stderr = one_line(String::from_utf8_lossy(&self.stderr_tail).trim());
        LastWords { fatal: self.fatal.take(), stderr }
    }

    pub fn end_call(&mut self) {
        self.end_line(Stream::Out);
        self.end_line(Stream::Err);
        if let Some(text) = self.fatal.take() {
            self.show(Level::Error, None, &text);
        }
        if self.dropped > 0 {
            let dropped = std::mem::take(&mut self.dropped);
            let text = format!(
                "{dropped} more lines are not shown: the limit is {MAX_LINES_PER_MESSAGE} a message"
            );
            self.show(Level::Warn, None, &text);
        }
        self.request = None;
    }

    pub fn line(&mut self, level: Level, about: Option<u32>, text: &str) {
        if level == Level::Fatal {
            self.fatal = Some(one_line(text));
            return;
        }
        // Lines that nobody will see must not use up the allowance.
        if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
            return;
        }
        let about = about.map(|index| index as usize).filter(|&index| index < self.items);
        let (slot, allowed) = match about {
            Some(index) => (index + 1, MAX_LINES_PER_MESSAGE),
            None => (0, MAX_LINES_PER_MESSAGE * self.items.max(1)),
        };
        self.counts.resize(self.counts.len().max(slot + 1), 0);
        if self.counts[slot] < allowed {
            self.counts[slot] += 1;
            self.show(level, about, &one_line(text));
        } else {
            self.dropped += 1;
        }
    }

    fn key(&self, index: usize) -> Option<&str> {
        let of_message = self.request.as_ref().map(|request| request.key(index));
        of_message.or(self.build_keys.get(index).map(|key| &**key)).filter(|key| !key.is_empty())
    }

    /// The keys of a call about several things, or its first few and its last.
    fn keys(&self) -> Option<String> {
        let last = self.items.checked_sub(1)?;
        let skipped = (last > SHOWN_KEYS).then_some("…");
        let first = (0..last.min(SHOWN_KEYS)).filter_map(|index| self.key(index));
        let keys = Vec::from_iter(first.chain(skipped).chain([self.key(last)?]));
        Some(keys.join(", "))
    }

    fn show(&self, level: Level, about: Option<usize>, text: &str) {
        let about = about.or((self.items == 1).then_some(0));
        let key = about.and_then(|index| self.key(index));
        let keys = about.is_none().then(|| self.keys()).flatten();
        let (plugin, node) = (self.plugin.as_str(), self.node.as_str());
        match level {
            Level::Debug => tracing::debug!(plugin, node, key, keys, "{text}"),
            Level::Info => tracing::info!(plugin, node, key, keys, "{text}"),
            Level::Warn => tracing::warn!(plugin, node, key, keys, "{text}"),
            Level::Error | Level::Fatal => tracing::error!(plugin, node, key, keys, "{text}"),
        }
    }

    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        self.has_printed = true;
        if let Stream::Err = stream {
            self.stderr_tail.extend_from_slice(bytes);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
        for (index, piece) in bytes.split(|&byte| byte == b'\n').enumerate() {
            if index > 0 {
                self.end_line(stream);
            }
            let line = &mut self.partial[stream as usize];
            // One byte too many, so that the line is marked as cut.
            let room = MAX_TEXT_BYTES + 1 - line.len();
            line.extend_from_slice(&piece[..piece.len().min(room)]);
        }
    }

    fn end_line(&mut self, stream: Stream) {
        if !self.partial[stream as usize].is_empty() {
            let line = std::mem::take(&mut self.partial[stream as usize]);
            let level = match stream {
                Stream::Out => Level::Info,
                Stream::Err => Level::Warn,
            };
            self.line(level, None, String::from_utf8_lossy(&line).trim_end_matches('\r'));
        }
    }
}

/// A guest's text, cut to size, and with nothing in it that could forge a line or steer a terminal.
pub fn one_line(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    printable(kept) + if kept.len() < text.len() { "…" } else { "" }
}

/// A standard stream that is always ready, and feeds a [`Log`].
#[derive(Clone)]
pub struct Pipe {
    log: Arc<Mutex<Log>>,
    stream: Stream,
}

impl Pipe {
    pub fn new(log: &Arc<Mutex<Log>>, stream: Stream) -> Self {
        Self { log: log.clone(), stream }
    }
}

impl IsTerminal for Pipe {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Pipe {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

impl OutputStream for Pipe {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.log.lock().write(self.stream, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(64 << 10)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Pipe {
    async fn ready(&mut self) {}
}
