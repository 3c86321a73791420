//! The sink that writes a file for each message.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::{create_folder, folder_of, sync_folder};
use crate::engine::roles::{Crash, Fault, Handled, Handler};
use crate::message::{Batch, Id, Message};

/// A key is cut to this many bytes, which leaves room for the rest of a name of 255.
const MAX_KEY_BYTES: usize = 128;

/// Writes each value to the file that a template names, with `{key}` and `{id}` filled in.
pub struct FileEachSink {
    base: PathBuf,
    template: String,
}

impl FileEachSink {
    pub fn new(base: &Path, template: &str) -> Self {
        Self { base: base.to_owned(), template: template.to_owned() }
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
}

impl Handler for FileEachSink {
    /// Each file takes a sync of its own.
    fn max_batch(&self) -> usize {
        64
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let mut folders = BTreeSet::new();
        let mut faults = Vec::new();
        for (index, message) in (0..).zip(batch.iter()) {
            let written = self.path(&message).and_then(|path| {
                write(&path, &message).map_err(|error| fault(&path, &error))?;
                folders.insert(folder_of(&path).to_owned());
                Ok(())
            });
            faults.extend(written.err().map(|fault| (index, fault)));
        }
        match folders.iter().try_for_each(|at| sync_folder(at).map_err(|e| fault(at, &e))) {
            Ok(()) => out.faults.extend(faults),
            Err(fault) => out.fail_from(0, batch, &fault),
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

/// Puts the value at `path` in one step. Other content that was there is kept beside it, under a
/// name that derives from that content, so that doing the same again leaves the same files.
fn write(path: &Path, message: &Message<'_>) -> io::Result<()> {
    let folder = folder_of(path);
    create_folder(folder)?;
    // If a crash leaves this file behind, the next try at the message takes it over.
    let temporary = folder.join(format!(".{}.tmp", message.id));
    let written = File::create(&temporary).and_then(|mut file| {
        file.write_all(message.value)?;
        file.sync_data()?;
        let (old, new) = (hash_of(path)?, xxh3_64(message.value));
        if let Some(kept) = old.filter(|&old| old != new).map(|old| earlier_version(path, old)) {
            fs::hard_link(path, &kept).or_else(|_| fs::rename(path, &kept))?;
        }
        fs::rename(&temporary, path)?;
        if old.is_some() {
            fs::remove_file(earlier_version(path, new)).ok();
        }
        Ok(())
    });
    written.inspect_err(|_| drop(fs::remove_file(&temporary)))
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
