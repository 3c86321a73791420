//! The sink that writes a remote file for each batch of messages that have one path.
//!
//! The store and the host commit apart, and after a crash the messages may come in other batches. So
//! a call first only plans the files: its checkpoint has each one's name and its messages'
//! fingerprints. The next call, which follows that commit, writes them. After a crash, the messages
//! of a planned file that exists are passed over once, and those of any other are planned anew.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::DefaultHashBuilder;
use serde::{Deserialize, Serialize};

use super::paths::Paths;
use super::store::Store;
use super::{AT_ONCE, side_by_side, write_fault};
use crate::codec::{FileType, Sheet, gzip, write_line};
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::engine::rows;
use crate::message::{Batch, Id, Message};

/// Begins a checkpoint, to tell it from that of another kind of sink that had this name.
const TAG: &[u8] = b"batches";
/// The most files in a plan, so that writing them cannot hold up a stop.
const MAX_FILES: usize = 16 * AT_ONCE;

/// Of a message. Equal messages have the same one, and are counted.
type Fingerprint = [u8; 8];

pub struct BatchSink {
    store: Arc<dyn Store>,
    paths: Paths,
    file_type: FileType,
    max_bytes: usize,
    state: State,
    /// The number of the last plan that is on disk.
    committed: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// Counts the plans.
    number: u64,
    plan: Vec<Planned>,
    /// The messages that are in files and have yet to be offered again, and how many of each.
    written: HashMap<Fingerprint, u32, DefaultHashBuilder>,
}

#[derive(Serialize, Deserialize)]
struct Planned {
    url: String,
    messages: Vec<Fingerprint>,
    /// `None` if an earlier run planned it.
    #[serde(skip)]
    content: Option<Bytes>,
}

/// A file as it fills.
#[derive(Default)]
struct Draft {
    sheet: Option<Sheet>,
    text: Vec<u8>,
    messages: Vec<Fingerprint>,
}

impl Draft {
    fn add(&mut self, message: Message<'_>) -> Result<(), Fault> {
        let written = match &mut self.sheet {
            Some(sheet) => sheet.write(message.value, &mut self.text),
            None => write_line(message.value, &mut self.text),
        };
        written
            .map(|()| self.messages.push(message.fingerprint().to_le_bytes()))
            .map_err(Fault::failed)
    }
}

impl BatchSink {
    pub fn new(store: Arc<dyn Store>, paths: Paths, file_type: FileType, max_bytes: usize) -> Self {
        Self { store, paths, file_type, max_bytes, state: State::default(), committed: 0 }
    }

    /// Plans files for as many of the messages as fit, and fails those that no file can take.
    fn plan(&mut self, batch: &Batch, out: &mut Handled) {
        let (mut drafts, mut bytes) = (HashMap::<_, Draft, DefaultHashBuilder>::default(), 0);
        let mut refused = BTreeMap::new();
        for (index, message) in batch.iter().enumerate() {
            if drafts.len() == MAX_FILES
                || (bytes > 0 && bytes + message.value.len() > self.max_bytes)
            {
                break;
            }
            let added = self.paths.fill(message).and_then(|url| {
                let new = || Draft { sheet: self.file_type.sheet(), ..Draft::default() };
                drafts.entry(url).or_insert_with(new).add(message)
            });
            match added {
                Ok(()) => bytes += message.value.len(),
                Err(fault) => _ = refused.insert(index, fault),
            }
        }
        let planned = |(url, Draft { text, messages, .. }): (Cow<str>, Draft)| {
            let content = if self.file_type.is_gzip { gzip(&text) } else { text };
            Planned { url: self.paths.unique(&url), messages, content: Some(content.into()) }
        };
        let filled = drafts.into_iter().filter(|(_, draft)| !draft.messages.is_empty());
        self.state.plan = filled.map(planned).collect();
        self.state.number += 1;
        refused.iter().for_each(|(index, fault)| out.fail(*index, fault.clone()));
        // They come last, so that the next call waits for the commit.
        for index in (0..batch.len()).filter(|index| !refused.contains_key(index)) {
            out.fail(index, Fault::deferred());
        }
    }

    /// Writes the planned files. Those that fail stay in the plan. Returns whether they were one
    /// file of just the messages of `batch`, as is usual, which then need no counting off.
    fn write(&mut self, batch: &Batch) -> Result<bool, Fault> {
        let results = side_by_side(self.state.plan.iter().map(|it| self.write_file(it)));
        if let ([file], [Ok(true)]) = (&self.state.plan[..], &results[..])
            && batch
                .iter()
                .map(|it| it.fingerprint().to_le_bytes())
                .eq(file.messages.iter().copied())
        {
            self.state.plan.clear();
            return Ok(true);
        }
        let mut outcome = Ok(false);
        for (file, result) in std::mem::take(&mut self.state.plan).into_iter().zip(results) {
            match result {
                Ok(true) => {
                    self.state.written.reserve(file.messages.len());
                    for message in file.messages {
                        *self.state.written.entry(message).or_default() += 1;
                    }
                }
                Ok(false) => {}
                Err(error) => {
                    // The file's own name would make each error a new one.
                    outcome = Err(write_fault(self.paths.written(), &error));
                    self.state.plan.push(file);
                }
            }
        }
        outcome
    }

    /// Returns whether the file exists.
    async fn write_file(&self, Planned { url, content, .. }: &Planned) -> io::Result<bool> {
        // An earlier run may have had another server.
        let Some(path) = self.paths.path_of(url) else { return Ok(false) };
        let id = Id::of(url);
        let Some(content) = content else {
            self.store.abandon(path, id).await?;
            return Ok(self.store.stat(path).await?.is_some());
        };
        match self.store.create(path, content.clone(), id).await {
            // The answer to an earlier try was lost.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(true),
            created => created.map(|()| true),
        }
    }

    /// Counts off the messages that are written, and returns the indexes of the others.
    fn pass_written(&mut self, batch: &Batch) -> Vec<usize> {
        let written = &mut self.state.written;
        let is_new = |index: &usize| {
            if written.is_empty() {
                return true;
            }
            let message = batch.get(*index).fingerprint().to_le_bytes();
            let Some(count) = written.remove(&message) else { return true };
            written.extend((count > 1).then_some((message, count - 1)));
            false
        };
        (0..batch.len()).filter(is_new).collect()
    }
}

impl Handler for BatchSink {
    fn open(&mut self, checkpoint: Option<&[u8]>, _: bool) -> Result<Option<Vec<u8>>, Fault> {
        let stored = checkpoint.and_then(|it| postcard::from_bytes(it.strip_prefix(TAG)?).ok());
        self.state = stored.unwrap_or_default();
        self.committed = self.state.number;
        Ok(None)
    }

    fn committed(&mut self, checkpoint: &[u8]) {
        let head = checkpoint.strip_prefix(TAG).and_then(|it| postcard::take_from_bytes(it).ok());
        self.committed = head.map_or(self.committed, |(number, _)| number);
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let is_committed = self.state.plan.is_empty() || self.committed == self.state.number;
        match if is_committed { self.write(batch) } else { Err(Fault::deferred()) } {
            Err(fault) => out.fail_from(0, batch, &fault),
            Ok(true) => {}
            Ok(false) => match self.pass_written(batch) {
                new if new.len() == batch.len() => self.plan(batch, out),
                // They wait to make a batch with those that follow.
                new => new.into_iter().for_each(|index| out.fail(index, Fault::deferred())),
            },
        }
        out.checkpoint = Some([TAG, &rows::encode(&self.state)].concat());
        Ok(())
    }
}
