mod by_path;
mod fields;
mod formats;
mod lifecycle;
mod rotation;
mod sinks;
mod sources;
mod stdio;
mod tables;
mod watching;
mod xml;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::file::lifecycle::Disposals;
use super::file::path::PathTemplate;
use super::{FileSource, OwnFiles};
use crate::codec::{Naming, Reading};
use crate::engine::roles::{Fault, Fetched, Poll, Progress, Source};
use crate::message::field::FieldPath;
use crate::message::{Batch, Id, KEYS_PROPERTY, Message, Millis, REVISION_PROPERTY, Reason, Scrap};
use crate::template::{Piece, Template};

/// A folder and a file source on it, with a store for its positions and a clock.
struct Rig {
    folder: tempfile::TempDir,
    globs: Vec<String>,
    reading: Reading,
    naming: Naming,
    own: OwnFiles,
    disposals: Disposals,
    watch: bool,
    limit: usize,
    /// Whether the source is built anew, from its stored positions, before every poll that follows
    /// one that read something.
    restarts: bool,
    source: Option<FileSource>,
    stored: BTreeMap<String, Vec<u8>>,
    now: Millis,
}

/// What some polls read.
#[derive(Debug, Default)]
struct Haul {
    batch: Batch,
    scrap: Vec<Scrap>,
    progress: Progress,
    read_up_to: Option<Millis>,
    unfinished: Vec<String>,
    mended: Vec<String>,
}

impl Haul {
    fn add(&mut self, fetched: Fetched) {
        self.batch.extend(fetched.batch.iter());
        self.scrap.extend(fetched.scrap);
        self.mended.extend(fetched.mended);
        self.unfinished = fetched.unfinished.unwrap_or_default();
        (self.progress, self.read_up_to) = (fetched.progress, fetched.read_up_to);
    }

    fn values(&self) -> Vec<&str> {
        self.batch.iter().map(|message| str::from_utf8(message.value).unwrap()).collect()
    }

    fn keys(&self) -> Vec<&str> {
        self.batch.iter().map(|message| message.key).collect()
    }

    fn places(&self) -> Vec<String> {
        self.batch.iter().map(|message| message.place().unwrap()).collect()
    }

    /// Its messages' values of the property that tells versions of a file apart.
    fn revisions(&self) -> Vec<Option<&str>> {
        self.batch.iter().map(|message| message.properties.get(REVISION_PROPERTY)).collect()
    }

    fn reasons(&self) -> Vec<Reason> {
        self.scrap.iter().map(|scrap| scrap.reason).collect()
    }

    fn is_caught_up(&self) -> bool {
        matches!(self.progress, Progress::CaughtUp(_))
    }

    fn scrap_places(&self) -> Vec<String> {
        self.scrap.iter().map(|scrap| scrap.messages.get(0).place().unwrap()).collect()
    }
}

impl Rig {
    fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            globs: vec!["**/*".to_owned()],
            reading: Reading::default(),
            naming: Naming::default(),
            own: OwnFiles::default(),
            disposals: Disposals::default(),
            watch: false,
            limit: usize::MAX,
            restarts: false,
            source: None,
            stored: BTreeMap::new(),
            // Earlier than any file's times, so that only this clock says how long one was quiet.
            now: 1_000_000,
        }
    }

    fn keyed(key: &str) -> Self {
        let naming = Naming { key: Some(FieldPath::new(key)), ..Naming::default() };
        Self { naming, ..Self::new() }
    }

    fn watching() -> Self {
        Self { watch: true, ..Self::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let (path, temporary) = (self.path(name), self.path(".new"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&temporary, content).unwrap();
        fs::rename(temporary, path).unwrap();
    }

    /// Polls, and stores nothing.
    fn fetch(&mut self) -> Result<Fetched, Fault> {
        if self.source.is_none() {
            let Self { globs, reading, naming, watch, own, .. } = &*self;
            let base = self.folder.path();
            let mut source =
                FileSource::new("in", base, globs, reading, naming, *watch, own.clone())
                    .unwrap()
                    .disposing(self.disposals.clone());
            source.open(self.stored.clone().into_iter().collect())?;
            self.source = Some(source);
        }
        let poll = Poll { now: self.now, limit: self.limit };
        self.source.as_mut().unwrap().poll(poll)
    }

    fn poll(&mut self) -> Result<Fetched, Fault> {
        let fetched = self.fetch()?;
        assert!(fetched.batch.len() <= self.limit);
        assert!(fetched.progress == Progress::More || fetched.unfinished.is_some());
        for (name, position) in fetched.positions.clone() {
            match position {
                Some(position) => self.stored.insert(name, position),
                None => self.stored.remove(&name),
            };
        }
        if fetched.awaits_ack {
            self.source.as_mut().unwrap().acknowledge();
        }
        let read = !(fetched.batch.is_empty() && fetched.scrap.is_empty());
        if fetched.progress == Progress::Ended || (self.restarts && read) {
            self.source = None;
        }
        Ok(fetched)
    }

    /// Polls for as long as there is more.
    fn try_run(&mut self) -> Result<Haul, Fault> {
        let mut haul = Haul::default();
        while haul.progress == Progress::More {
            haul.add(self.poll().inspect_err(|_| self.source = None)?);
        }
        Ok(haul)
    }

    fn run(&mut self) -> Haul {
        self.try_run().unwrap()
    }

    fn run_after(&mut self, millis: Millis) -> Haul {
        self.now += millis;
        self.run()
    }

    /// Lets `seconds` pass, with a round four times in each.
    fn run_for(&mut self, seconds: usize) -> Haul {
        let mut haul = Haul::default();
        for _ in 0..4 * seconds {
            (self.now, haul.progress) = (self.now + 250, Progress::More);
            while haul.progress == Progress::More {
                haul.add(self.poll().unwrap());
            }
        }
        haul
    }

    fn restart(&mut self) {
        self.source = None;
    }

    fn error(&mut self) -> String {
        let fault = self.try_run().unwrap_err();
        assert_eq!(fault.kind, crate::engine::roles::FaultKind::Failed);
        fault.error
    }
}

fn append(path: &Path, content: impl AsRef<[u8]>) {
    let mut file = fs::OpenOptions::new().append(true).create(true).open(path).unwrap();
    file.write_all(content.as_ref()).unwrap();
}

fn path_template(base: &Path, text: &str) -> PathTemplate {
    let template = Template::parse(&[Piece::Written(text)], &jiff::tz::TimeZone::UTC).unwrap();
    PathTemplate::new(base, text, template)
}

/// The path from `folder` and the text of each file below it, hidden ones too.
fn tree(folder: &Path) -> Vec<(String, String)> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let read = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(folder).unwrap().display().to_string();
        (name, String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).into_owned())
    };
    entries.filter(|entry| entry.file_type().is_file()).map(read).collect()
}

#[track_caller]
fn assert_tree(folder: &Path, expected: &[(&str, &str)]) {
    let tree = tree(folder);
    assert_eq!(Vec::from_iter(tree.iter().map(|(name, text)| (&**name, &**text))), expected);
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

fn batch_of(values: &[impl AsRef<[u8]>]) -> Batch {
    let message = |value| Message { id: Id::of(value), value, ..Message::default() };
    values.iter().map(|value| message(value.as_ref())).collect()
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
