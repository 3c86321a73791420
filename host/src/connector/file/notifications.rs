//! Collects what the system says has happened in some folders.
//!
//! All sources share one watcher, as each would take a thread, and Linux by default allows 128.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;

use super::position::Inode;
use super::writer::{self, Writer};

/// How many changed paths are kept. Past that, a scan is no dearer than looking at each.
const MOST_PATHS: usize = 100_000;

/// For each folder, where its events go.
type Subscribers = BTreeMap<PathBuf, Vec<Arc<Mutex<Events>>>>;

struct SharedWatcher {
    watcher: Mutex<RecommendedWatcher>,
    /// The watcher's thread locks this, so it must be free during a call of the watcher.
    subscribers: Arc<Mutex<Subscribers>>,
}

impl SharedWatcher {
    /// The one of this process, which lasts as long as some source has it.
    fn get() -> notify::Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<SharedWatcher>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock();
        if let Some(shared) = current.upgrade() {
            return Ok(shared);
        }
        let subscribers = Arc::<Mutex<Subscribers>>::default();
        let told = subscribers.clone();
        let tell = move |event: notify::Result<Event>| dispatch(&told.lock(), event);
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let watcher = RecommendedWatcher::new(tell, Config::default().with_event_kinds(kinds))?;
        let shared = Arc::new(Self { watcher: watcher.into(), subscribers });
        *current = Arc::downgrade(&shared);
        Ok(shared)
    }

    fn subscribe(&self, folder: &Path, events: &Arc<Mutex<Events>>) -> notify::Result<()> {
        let mut watcher = self.watcher.lock();
        watcher.watch(folder, RecursiveMode::NonRecursive)?;
        let mut subscribers = self.subscribers.lock();
        let of_folder = subscribers.entry(folder.to_owned()).or_default();
        of_folder.retain(|it| !Arc::ptr_eq(it, events));
        of_folder.push(events.clone());
        Ok(())
    }

    fn unsubscribe(&self, folder: &Path, events: &Arc<Mutex<Events>>) {
        let mut watcher = self.watcher.lock();
        let mut subscribers = self.subscribers.lock();
        let Some(of_folder) = subscribers.get_mut(folder) else { return };
        of_folder.retain(|it| !Arc::ptr_eq(it, events));
        if of_folder.is_empty() {
            subscribers.remove(folder);
            drop(subscribers);
            // The watch of a folder that was removed has gone with it.
            watcher.unwatch(folder).ok();
        }
    }
}

fn dispatch(subscribers: &Subscribers, event: notify::Result<Event>) {
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        return subscribers.values().flatten().for_each(|events| events.lock().overflow());
    };
    for path in &event.paths {
        let folders = path.ancestors().take(2).filter_map(|folder| subscribers.get(folder));
        folders.flatten().for_each(|events| events.lock().record(event.kind, path));
        if matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_))) {
            let from_path =
                subscribers.range::<Path, _>((Bound::Included(&**path), Bound::Unbounded));
            for (folder, all) in from_path.take_while(|(folder, _)| folder.starts_with(path)) {
                all.iter().for_each(|events| events.lock().lose(folder));
            }
        }
    }
}

pub struct Notifications {
    shared: Arc<SharedWatcher>,
    /// The folders whose every change is notified. One has no inode if its watch may have ended.
    watched: HashMap<PathBuf, Option<Inode>>,
    events: Arc<Mutex<Events>>,
}

#[derive(Default)]
struct Events {
    changed: HashSet<PathBuf>,
    has_overflowed: bool,
    /// The watched folders that were moved or removed.
    lost: HashSet<PathBuf>,
    /// Whether each file was last written or last closed.
    writers: HashMap<PathBuf, Writer>,
    has_news: Arc<AtomicBool>,
}

impl Notifications {
    pub fn new() -> notify::Result<Self> {
        Ok(Self { shared: SharedWatcher::get()?, watched: HashMap::new(), events: Arc::default() })
    }

    /// Returns whether every change in `folder` will be notified.
    pub fn watch(&mut self, folder: &Path) -> bool {
        let Ok(inode) = fs::metadata(folder).map(|it| Inode::of(&it)) else { return false };
        if self.watched.get(folder) != Some(&Some(inode)) {
            let is_local = File::open(folder).is_ok_and(|folder| writer::is_local(&folder));
            if !is_local || self.shared.subscribe(folder, &self.events).is_err() {
                return false;
            }
            self.watched.insert(folder.to_owned(), Some(inode));
        }
        true
    }

    /// Stops watching the folders that are not `wanted`.
    pub fn retain(&mut self, wanted: &HashSet<PathBuf>) {
        for (folder, _) in self.watched.extract_if(|folder, _| !wanted.contains(folder)) {
            self.shared.unsubscribe(&folder, &self.events);
        }
    }

    /// The paths that have changed since the last call, or `None` if some were missed.
    pub fn take_changed(&mut self) -> Option<HashSet<PathBuf>> {
        let mut events = self.events.lock();
        events.has_news.store(false, Relaxed);
        for folder in events.lost.drain() {
            self.watched.entry(folder).and_modify(|inode| *inode = None);
        }
        let changed = std::mem::take(&mut events.changed);
        (!std::mem::take(&mut events.has_overflowed)).then_some(changed)
    }

    /// Is set while `take_changed` has something to tell.
    pub fn has_news(&self) -> Arc<AtomicBool> {
        self.events.lock().has_news.clone()
    }

    pub fn writer(&self, path: &Path) -> Writer {
        self.events.lock().writers.get(path).copied().unwrap_or(Writer::Unknown)
    }
}

impl Drop for Notifications {
    fn drop(&mut self) {
        self.retain(&HashSet::new());
    }
}

impl Events {
    fn record(&mut self, kind: EventKind, path: &Path) {
        match kind {
            EventKind::Modify(ModifyKind::Data(_)) => {
                self.writers.insert(path.to_owned(), Writer::Open);
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => {
                self.writers.insert(path.to_owned(), Writer::Closed);
            }
            EventKind::Modify(ModifyKind::Metadata(_)) => {}
            _ => _ = self.writers.remove(path),
        }
        self.note_change(path);
    }

    fn lose(&mut self, folder: &Path) {
        self.lost.insert(folder.to_owned());
        self.note_change(folder);
    }

    fn note_change(&mut self, path: &Path) {
        if self.changed.len() < MOST_PATHS {
            self.changed.insert(path.to_owned());
        } else {
            self.has_overflowed = true;
        }
        self.has_news.store(true, Relaxed);
    }

    fn overflow(&mut self) {
        (self.changed, self.writers, self.has_overflowed) = (HashSet::new(), HashMap::new(), true);
        self.has_news.store(true, Relaxed);
    }
}
