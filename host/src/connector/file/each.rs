//! The sink that writes a file for each message.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use xxhash_rust::xxh3::xxh3_64;

use super::path::PathTemplate;
use super::{create_folder, folder_of, hash_of, side_by_side, sync_folder, write_fault};
use crate::codec::{FileType, Writing};
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::{Batch, Id};

/// Writes each value to the file that a template names.
pub struct FileEachSink {
    template: PathTemplate,
    /// The template's own extension decides, and never one that a value brings.
    file_type: FileType,
}

/// A file that is to be written.
struct Planned<'a> {
    path: PathBuf,
    id: Id,
    content: Cow<'a, [u8]>,
}

impl FileEachSink {
    pub(crate) fn new(template: &PathTemplate, writing: &Writing) -> Self {
        let file_type = FileType::of(Path::new(template.sample()), writing);
        Self { template: template.clone(), file_type }
    }

    /// The files of the messages from `first` on, with their folders made. It stops before a message
    /// that fails, and before an id that comes again, as that would share a draft.
    fn group<'a>(
        &self,
        (batch, first): (&'a Batch, usize),
        folders: &mut BTreeSet<PathBuf>,
    ) -> Result<Vec<Planned<'a>>, Fault> {
        let (mut group, mut ids) = (Vec::new(), HashSet::new());
        let messages = (first..batch.len()).map(|index| batch.get(index));
        for message in messages.take_while(|message| ids.insert(message.id)) {
            let prepared = self.template.fill(message).and_then(|name| {
                let path = self.template.base.join(name);
                let content = self.file_type.encode_alone(message.value).map_err(Fault::failed)?;
                if !folders.contains(folder_of(&path)) {
                    create_folder(folder_of(&path)).map_err(|error| write_fault(&path, &error))?;
                    folders.insert(folder_of(&path).to_owned());
                }
                Ok(Planned { path, id: message.id, content })
            });
            match prepared {
                Ok(planned) => group.push(planned),
                Err(fault) if group.is_empty() => return Err(fault),
                Err(_) => break,
            }
        }
        Ok(group)
    }

    /// Writes files in order until one fails, and counts those that are `done`.
    fn write(
        &self,
        batch: &Batch,
        done: &mut usize,
        folders: &mut BTreeSet<PathBuf>,
    ) -> Result<(), Fault> {
        while *done < batch.len() {
            let group = self.group((batch, *done), folders)?;
            let drafts = side_by_side(&group, draft);
            for (Planned { path, content, .. }, draft) in group.iter().zip(drafts) {
                let placed = draft.and_then(|draft| place(draft, path, content));
                placed.map_err(|error| write_fault(path, &error))?;
                *done += 1;
            }
        }
        Ok(())
    }
}

impl Handler for FileEachSink {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let (mut done, mut folders) = (0, BTreeSet::new());
        let written = self.write(batch, &mut done, &mut folders);
        let synced =
            folders.iter().try_for_each(|at| sync_folder(at).map_err(|e| write_fault(at, &e)));
        if let Err(fault) = synced {
            out.fail_from(0, batch, &fault);
        } else if let Err(fault) = written {
            out.fail(done, fault);
            out.fail_from(done + 1, batch, &Fault::deferred());
        }
        Ok(())
    }
}

/// Makes the content durable under a hidden name beside its path.
fn draft(Planned { path, id, content }: &Planned<'_>) -> io::Result<TempPath> {
    // If a crash leaves this file behind, the next try at the message takes it over.
    let draft = TempPath::try_from_path(folder_of(path).join(format!(".{id}.tmp")))?;
    let mut file = File::create(&draft)?;
    file.write_all(content)?;
    file.sync_data().map(|()| draft)
}

/// Puts the draft of `value` at `path` in one step. Other content that was there is kept beside it,
/// under a name that derives from that content, so that doing the same again leaves the same files.
fn place(draft: TempPath, path: &Path, value: &[u8]) -> io::Result<()> {
    let (old, new) = (hash_of(path)?, xxh3_64(value));
    if let Some(kept) = old.filter(|&old| old != new).map(|old| earlier_version(path, old)) {
        fs::hard_link(path, &kept).or_else(|_| fs::rename(path, &kept))?;
    }
    draft.persist(path)?;
    if old.is_some() {
        fs::remove_file(earlier_version(path, new)).ok();
    }
    Ok(())
}

/// `NAME~HASH.EXTENSION`, which no value can give.
pub fn earlier_version(path: &Path, hash: u64) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("~{hash:016x}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
