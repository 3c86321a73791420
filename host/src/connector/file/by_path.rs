//! The sink that adds each message to the file that a template names.
//!
//! After a crash, what lies past a file's committed length is in doubt, as in `append`. So nothing
//! is written to a file until a committed checkpoint has its length: the first message for it is
//! deferred by one commit. A file that leaves the checkpoint is in no doubt, and can come back so.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;

use super::append::{Appender, Checkpoint};
use super::output::Output;
use super::path::PathTemplate;
use super::{side_by_side, write_fault};
use crate::codec::{FileType, Writing};
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::engine::rows;
use crate::message::Batch;

/// The most files in a checkpoint.
pub(in crate::connector) const MAX_FILES: usize = 4096;
/// Past this many, a checkpoint loses the files that a batch does not need.
const FEW_FILES: usize = 256;

/// Starts a checkpoint. That of one file never does, as its third byte would be a flag.
const TAG: [u8; 3] = [0, 0, 2];

/// It keeps no file open between batches.
pub struct FilesByPathSink {
    template: PathTemplate,
    file_type: FileType,
    files: BTreeMap<String, Tracked>,
    /// The numbers of the last checkpoint that it made, and of the last that is on disk.
    issued: u64,
    committed: u64,
}

struct Tracked {
    checkpoint: Checkpoint,
    /// The number of the first checkpoint that has it.
    since: u64,
}

/// The indexes of the messages for each path.
type Groups = HashMap<String, Vec<u32>>;

impl FilesByPathSink {
    pub(crate) fn new(template: &PathTemplate, writing: &Writing) -> Self {
        Self {
            file_type: FileType::of(Path::new(template.sample()), writing),
            template: template.clone(),
            files: BTreeMap::new(),
            issued: 0,
            committed: 0,
        }
    }

    /// Where the file called `name` stands now. `None` if there is none.
    fn measure(&self, name: &str, from: Option<Checkpoint>) -> io::Result<Option<Checkpoint>> {
        let path = self.template.base.join(name);
        let measure = || Appender::open(&path, self.file_type.is_gzip, from)?.checkpoint();
        path.try_exists()?.then(measure).transpose()
    }

    /// Whether the file called `name` has been taken away or has appeared, since it was measured.
    fn is_outdated(&self, name: &str) -> bool {
        let len = || self.template.base.join(name).metadata().map_or(0, |it| it.len());
        self.files.get(name).is_some_and(|file| file.checkpoint.is_outdated(len()))
    }

    /// Groups the messages up to the first whose file cannot be written yet, and returns its index.
    fn group(&self, batch: &Batch, out: &mut Handled) -> (Groups, usize) {
        let mut groups = Groups::new();
        let is_ready = |name: &str| {
            self.files.get(name).is_some_and(|it| it.since <= self.committed)
                && !self.is_outdated(name)
        };
        for (index, message) in batch.iter().enumerate() {
            match self.template.fill(message) {
                Ok(name) => match groups.get_mut(&name) {
                    Some(group) => group.push(index as u32),
                    None if is_ready(&name) => _ = groups.insert(name, vec![index as u32]),
                    None => return (groups, index),
                },
                Err(fault) => out.fail(index, fault),
            }
        }
        (groups, batch.len())
    }

    fn write(&mut self, groups: &Groups, batch: &Batch, out: &mut Handled) {
        let groups = Vec::from_iter(groups);
        let written = side_by_side(&groups, |&(name, indexes)| {
            let (path, mut checkpoint) =
                (self.template.base.join(name), self.files[name].checkpoint);
            let values = indexes.iter().map(|&index| (index, batch.get(index as usize).value));
            let refused = Output::open(&path, &self.file_type, Some(checkpoint))
                .and_then(|mut output| output.write(values, &mut checkpoint, &mut Vec::new()));
            let faults = refused.unwrap_or_else(|error| {
                let fault = write_fault(&path, &error);
                indexes.iter().map(|&index| (index, fault.clone())).collect()
            });
            (checkpoint, faults)
        });
        for ((name, _), (checkpoint, faults)) in groups.into_iter().zip(written) {
            self.files.get_mut(name).expect("a group's file is tracked").checkpoint = checkpoint;
            out.faults.extend(faults);
        }
    }

    /// Puts the files of the messages from `first` on in the next checkpoint, as far as they fit,
    /// and defers those messages. A file that cannot be looked at fails its own.
    fn prepare(&mut self, batch: &Batch, first: usize, written: &Groups, out: &mut Handled) {
        let (mut wanted, mut groups) = (Vec::new(), Groups::new());
        for index in first..batch.len() {
            let Ok(name) = self.template.fill(batch.get(index)) else { continue };
            if !groups.contains_key(&name) {
                if wanted.len() == MAX_FILES {
                    break;
                }
                wanted.push(name.clone());
            }
            groups.entry(name).or_default().push(index as u32);
        }
        self.make_room(&wanted, &groups, written);
        let mut failed = HashSet::new();
        for name in wanted {
            if self.is_outdated(&name) {
                self.files.remove(&name);
            }
            if self.files.contains_key(&name) || self.files.len() == MAX_FILES {
                continue;
            }
            match self.measure(&name, None) {
                Ok(checkpoint) => {
                    let checkpoint = checkpoint.unwrap_or_else(Checkpoint::start);
                    self.files.insert(name, Tracked { checkpoint, since: self.issued + 1 });
                }
                Err(error) => {
                    let fault = write_fault(&self.template.base.join(&name), &error);
                    failed.extend(groups[&name].iter().map(|&index| index as usize));
                    out.faults.extend(groups[&name].iter().map(|&index| (index, fault.clone())));
                }
            }
        }
        for index in (first..batch.len()).filter(|index| !failed.contains(index)) {
            out.fail(index, Fault::deferred());
        }
    }

    fn make_room(&mut self, wanted: &[String], waiting: &Groups, written: &Groups) {
        let new = wanted.iter().filter(|name| !self.files.contains_key(*name)).count();
        if new == 0 || self.files.len() + new <= FEW_FILES {
            return;
        }
        let keeps_written = written.len() + waiting.len() <= MAX_FILES;
        self.files.retain(|name, file| {
            file.checkpoint.has_doubt()
                || waiting.contains_key(name)
                || (keeps_written && written.contains_key(name))
        });
        // The lines in doubt come again before any message that had yet to be written. So if the
        // first that waits finds no room, whatever is still in doubt was written by others.
        let is_stuck = written.is_empty() && !self.files.contains_key(&wanted[0]);
        if is_stuck && self.files.len() == MAX_FILES {
            self.files.retain(|name, _| waiting.contains_key(name));
        }
    }

    fn encode(&self) -> Vec<u8> {
        let files = self.files.iter().map(|(name, file)| (name, file.checkpoint.encode()));
        rows::encode(&(TAG, self.issued, Vec::from_iter(files)))
    }
}

/// The number of a checkpoint, and the bytes of its files. `None` if it is from another kind of sink.
fn decode_head(checkpoint: &[u8]) -> Option<(u64, &[u8])> {
    postcard::take_from_bytes(checkpoint.strip_prefix(&TAG)?).ok()
}

impl Handler for FilesByPathSink {
    fn open(
        &mut self,
        checkpoint: Option<&[u8]>,
        interrupted: bool,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let stored: Option<Vec<(String, Vec<u8>)>> = checkpoint
            .and_then(decode_head)
            .and_then(|(_, files)| postcard::from_bytes(files).ok());
        let track = |(name, bytes): (String, Vec<u8>)| {
            let mut checkpoint = Checkpoint::decode(&bytes)?.interrupted(interrupted);
            // A file that is out of reach stays in doubt.
            if checkpoint.has_doubt()
                && let Ok(Some(measured)) = self.measure(&name, Some(checkpoint))
            {
                checkpoint = measured;
            }
            Some((name, Tracked { checkpoint, since: 0 }))
        };
        self.files = stored.into_iter().flatten().filter_map(track).collect();
        (self.issued, self.committed) = (0, 0);
        Ok(Some(self.encode()))
    }

    fn committed(&mut self, checkpoint: &[u8]) {
        self.committed = decode_head(checkpoint).map_or(self.committed, |(number, _)| number);
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let (groups, end) = self.group(batch, out);
        self.write(&groups, batch, out);
        if end < batch.len() {
            self.prepare(batch, end, &groups, out);
        }
        self.issued += 1;
        out.checkpoint = Some(self.encode());
        Ok(())
    }
}
