//! Values from the last argument, or from standard input.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::{Failure, Outcome};
use crate::connector::http::body::{BYTE_ORDER_MARK, lines};
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message};

const READ_BYTES: usize = 256 << 10;
const REQUEST_BYTES: usize = 4 << 20;
/// How much is read while a request is under way. It makes the next.
const AHEAD_BYTES: usize = 2 * REQUEST_BYTES;
/// Short lines take more room as messages than as text.
const REQUEST_MESSAGES: usize = 1 << 17;

fn unreadable(error: io::Error) -> Failure {
    Failure::cannot("read standard input", &error)
}

fn too_long(what: &str, limit: usize) -> Failure {
    Failure::usage(format!("{what} is past the limit of {} MiB", limit >> 20))
}

pub fn read_stdin(most: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().take(most as u64).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

pub fn all_of_stdin(limit: usize) -> Outcome<Vec<u8>> {
    let bytes = read_stdin(limit + 1)?;
    if bytes.len() > limit { Err(too_long("standard input", limit)) } else { Ok(bytes) }
}

#[derive(clap::Args)]
pub struct Input {
    /// The value [default: standard input]
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// Take all of standard input as one value, byte for byte
    #[arg(long, conflicts_with = "value")]
    whole: bool,
}

impl Input {
    pub fn is_given(&self) -> bool {
        self.value.is_some() || self.whole
    }

    /// One value. From standard input it loses its last line break, unless it is taken `whole`.
    pub fn one(self) -> Outcome<Vec<u8>> {
        if let Some(value) = self.value {
            return Ok(value.into_vec());
        }
        let mut bytes = all_of_stdin(MAX_MESSAGE_BYTES)?;
        if bytes.is_empty() && !self.whole {
            let fix = "give it as the last argument, which is '' for an empty one";
            return Err(Failure::usage(format!("standard input has no value; {fix}")));
        }
        if !self.whole && bytes.pop_if(|last| *last == b'\n').is_some() {
            bytes.pop_if(|last| *last == b'\r');
        }
        Ok(bytes)
    }

    /// One message, or a message a line.
    pub fn messages(self, keeps_blank: bool) -> Outcome<Messages> {
        let (sender, reads) = mpsc::unbounded_channel();
        let mut messages = Messages { reads, keeps_blank, text: Vec::new(), lines: 0, one: None };
        if self.is_given() {
            let value = self.one()?;
            messages.one =
                Some(Batch::from_iter([Message { value: &value, ..Message::default() }]));
        } else {
            let runtime = Handle::current();
            std::thread::Builder::new()
                .spawn(move || read_chunks(&sender, &runtime))
                .map_err(unreadable)?;
        }
        Ok(messages)
    }
}

/// What one read gave, and its share of [`AHEAD_BYTES`].
type Chunk = (io::Result<Vec<u8>>, OwnedSemaphorePermit);

fn read_chunks(sender: &mpsc::UnboundedSender<Chunk>, runtime: &Handle) {
    let room = Arc::new(Semaphore::new(AHEAD_BYTES));
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let read = match io::stdin().read(&mut buffer) {
            Ok(0) => return,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read.map(|len| buffer[..len].to_vec()),
        };
        let has_failed = read.is_err();
        let size = read.as_ref().map_or(0, |bytes| bytes.len() + size_of::<Chunk>());
        let share = runtime.block_on(room.clone().acquire_many_owned(size as u32));
        if !share.is_ok_and(|share| sender.send((read, share)).is_ok()) || has_failed {
            return;
        }
    }
}

pub struct Messages {
    reads: mpsc::UnboundedReceiver<Chunk>,
    keeps_blank: bool,
    /// What has been read, and is in no batch yet.
    text: Vec<u8>,
    lines: u64,
    one: Option<Batch>,
}

impl Messages {
    /// All the whole lines that have come, up to a request's worth, as soon as there is one. Each
    /// message has the number of its line.
    ///
    /// It is cancel-safe.
    pub async fn next(&mut self) -> Outcome<Option<Batch>> {
        if let Some(one) = self.one.take() {
            return Ok(Some(one));
        }
        let mut has_line = self.text.contains(&b'\n');
        while !has_line || (self.text.len() < REQUEST_BYTES && !self.reads.is_empty()) {
            if !has_line && self.text.len() > MAX_MESSAGE_BYTES {
                return Err(too_long(&format!("line {}", self.lines + 1), MAX_MESSAGE_BYTES));
            }
            let Some((read, _)) = self.reads.recv().await else {
                return Ok((!self.text.is_empty()).then(|| self.split_off(self.text.len())));
            };
            let read = read.map_err(unreadable)?;
            has_line |= read.contains(&b'\n');
            self.text.extend_from_slice(&read);
        }
        let last_break = memchr::memchr_iter(b'\n', &self.text).take(REQUEST_MESSAGES).last();
        Ok(Some(self.split_off(last_break.map_or(0, |at| at + 1))))
    }

    fn split_off(&mut self, len: usize) -> Batch {
        let text = &self.text[..len];
        let text = text.strip_prefix(BYTE_ORDER_MARK).filter(|_| self.lines == 0).unwrap_or(text);
        let mut batch = Batch::with_capacity(len / 64, len);
        for value in lines(text) {
            self.lines += 1;
            if self.keeps_blank || !value.trim_ascii().is_empty() {
                batch.push(Message { value, line: self.lines, ..Message::default() });
            }
        }
        self.text.drain(..len);
        batch
    }
}
