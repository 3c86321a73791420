//! The sink that writes a file for each message.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::thread;

use tempfile::TempPath;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::{create_folder, folder_of, sync_folder};
use crate::codec::FileType;
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::{Batch, Id, Message};

/// A key is cut to this many bytes, which leaves room for the rest of a name of 255.
const MAX_KEY_BYTES: usize = 128;
const SYNCS_AT_ONCE: usize = 8;

/// Writes each value to the file that a template names, with `{key}` and `{id}` filled in.
pub struct FileEachSink {
    base: PathBuf,
    template: String,
    /// The template's own extension decides, and never one that a key brings.
    file_type: FileType,
}

/// A file that is to be written.
struct Planned<'a> {
    path: PathBuf,
    id: Id,
    content: Cow<'a, [u8]>,
}

impl FileEachSink {
    pub fn new(base: &Path, template: &str) -> Self {
        let file_type = FileType::of(Path::new(template));
        Self { base: base.to_owned(), template: template.to_owned(), file_type }
    }

    pub fn guarding_formulas(mut self, guards: bool) -> Self {
        self.file_type.guards_formulas = guards;
        self
    }

    fn path(&self, message: &Message<'_>) -> Result<PathBuf, Fault> {
        if message.key.is_empty() && self.template.contains("{key}") {
            return Err(Fault::failed(format!(
                "the message has no key to put in `{}`: set `key` on its source, or use `{{id}}`",
                self.template
            )));
        }
        let name = self.template.replace("{id}", &message.id.to_string());
        Ok(self.base.join(name.replace("{key}", &file_name(message.key))))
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
            let prepared = self.path(&message).and_then(|path| {
                let content = self.file_type.encode_alone(message.value).map_err(Fault::failed)?;
                if !folders.contains(folder_of(&path)) {
                    create_folder(folder_of(&path)).map_err(|error| fault(&path, &error))?;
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
            let drafts = draft_all(&group).map_err(|error| fault(&group[0].path, &error))?;
            for (Planned { path, content, .. }, draft) in group.iter().zip(drafts) {
                let placed = draft.and_then(|draft| place(draft, path, content));
                placed.map_err(|error| fault(path, &error))?;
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
        let synced = folders.iter().try_for_each(|at| sync_folder(at).map_err(|e| fault(at, &e)));
        if let Err(fault) = synced {
            out.fail_from(0, batch, &fault);
        } else if let Err(fault) = written {
            out.fail(done, fault);
            out.fail_from(done + 1, batch, &Fault::deferred());
        }
        Ok(())
    }
}

fn fault(path: &Path, error: &io::Error) -> Fault {
    let text = format!("cannot write to {}: {error}", path.display());
    match error.kind() {
        ErrorKind::InvalidFilename | ErrorKind::IsADirectory => Fault::failed(text),
        _ => Fault::unavailable(text),
    }
}

/// `key` as one part of a path, which differs for any two keys.
fn file_name(key: &str) -> String {
    let mut name = String::new();
    for (at, c) in key.char_indices() {
        if name.len() >= MAX_KEY_BYTES {
            return format!("{name}%-{}", Id::of(key));
        }
        let is_special = c.is_control() || r#"/\%~:*?"<>|"#.contains(c);
        if is_special || (at == 0 && c == '.') {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                write!(name, "%{byte:02X}").expect("a string takes any write");
            }
        } else {
            name.push(c);
        }
    }
    name
}

/// Drafts each file of a group. Syncs that wait side by side share the disk's flushes.
fn draft_all(group: &[Planned<'_>]) -> io::Result<Vec<io::Result<TempPath>>> {
    thread::scope(|scope| {
        let shares = group.chunks(group.len().div_ceil(SYNCS_AT_ONCE)).map(|share| {
            let work = || Vec::from_iter(share.iter().map(draft));
            thread::Builder::new().spawn_scoped(scope, work)
        });
        let threads = shares.collect::<io::Result<Vec<_>>>()?.into_iter();
        Ok(threads.flat_map(|it| it.join().unwrap_or_else(|bug| resume_unwind(bug))).collect())
    })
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

/// The hash of the file's content, if there is such a file.
fn hash_of(path: &Path) -> io::Result<Option<u64>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let (mut hasher, mut buffer) = (Xxh3Default::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Some(hasher.digest())),
            len => hasher.update(&buffer[..len]),
        }
    }
}

/// `NAME~HASH.EXTENSION`, which no key can give.
fn earlier_version(path: &Path, hash: u64) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("~{hash:016x}"));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
