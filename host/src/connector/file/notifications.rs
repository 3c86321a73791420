//! Collects what the system says has happened in some folders.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::position::Inode;
use super::writer::{self, Writer};

/// How many changed paths are kept. Past that, a scan is no dearer than looking at each.
const MOST_PATHS: usize = 100_000;

pub struct Notifications {
    watcher: RecommendedWatcher,
    /// The folders whose every change is notified.
    watched: HashMap<PathBuf, Inode>,
    events: Arc<Mutex<Events>>,
}

#[derive(Default)]
struct Events {
    changed: HashSet<PathBuf>,
    has_overflowed: bool,
    /// Whether each file was last written or last closed.
    writers: HashMap<PathBuf, Writer>,
}

impl Notifications {
    pub fn new() -> notify::Result<Self> {
        let events = Arc::<Mutex<Events>>::default();
        let recorded = events.clone();
        let record = move |event: notify::Result<Event>| recorded.lock().record(event);
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let watcher = RecommendedWatcher::new(record, Config::default().with_event_kinds(kinds))?;
        Ok(Self { watcher, watched: HashMap::new(), events })
    }

    /// Returns whether every change in `folder` will be notified.
    pub fn watch(&mut self, folder: &Path) -> bool {
        let Ok(inode) = fs::metadata(folder).map(|it| Inode::of(&it)) else { return false };
        if self.watched.get(folder) != Some(&inode) {
            let is_local = File::open(folder).is_ok_and(|folder| writer::is_local(&folder));
            if !is_local || self.watcher.watch(folder, RecursiveMode::NonRecursive).is_err() {
                return false;
            }
            self.watched.insert(folder.to_owned(), inode);
        }
        true
    }

    /// Stops watching the folders that are not `wanted`.
    pub fn retain(&mut self, wanted: &HashSet<PathBuf>) {
        for (folder, _) in self.watched.extract_if(|folder, _| !wanted.contains(folder)) {
            // The watch of a folder that was removed has gone with it.
            self.watcher.unwatch(&folder).ok();
        }
    }

    /// The paths that have changed since the last call, or `None` if some were missed.
    pub fn take_changed(&mut self) -> Option<HashSet<PathBuf>> {
        let mut events = self.events.lock();
        let changed = std::mem::take(&mut events.changed);
        (!std::mem::take(&mut events.has_overflowed)).then_some(changed)
    }

    pub fn writer(&self, path: &Path) -> Writer {
        self.events.lock().writers.get(path).copied().unwrap_or(Writer::Unknown)
    }
}

impl Events {
    fn record(&mut self, event: notify::Result<Event>) {
        let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
            *self = Self { has_overflowed: true, ..Self::default() };
            return;
        };
        for path in event.paths {
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) => {
                    self.writers.insert(path.clone(), Writer::Open);
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write)) => {
                    self.writers.insert(path.clone(), Writer::Closed);
                }
                EventKind::Modify(ModifyKind::Metadata(_)) => {}
                _ => _ = self.writers.remove(&path),
            }
            if self.changed.len() < MOST_PATHS {
                self.changed.insert(path);
            } else {
                self.has_overflowed = true;
            }
        }
    }
}
