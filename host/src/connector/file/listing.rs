//! Keeps a source's list of files up to date.
//!
//! A short list is scanned every time. A long one follows the system's notifications, and is
//! scanned now and then on another thread, for the changes that no notification tells of.
//! Among many sources, a short list too is scanned only now and then while nothing is notified.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::content::Content;
use super::notifications::Notifications;
use super::pattern::{Found, Patterns, Scan};
use super::writer::{self, Writer};
use crate::engine::roles::Quiet;
use crate::message::Millis;

/// The most files and folders in a short list.
const SHORT_LIST: usize = 1_000;
/// How long a notification is given to arrive.
const NOTIFICATION_LAG: Millis = 250;
/// The rest between scans of a long list, in scans, with and without notifications for all of it.
const NOTIFIED_REST: u32 = 100;
const UNNOTIFIED_REST: u32 = 10;
/// Up to this many sources of files, each scans a short list every time.
const FEW_SOURCES: usize = 16;
/// With more, a quiet list goes unscanned for a millisecond for each entry and for this many more,
/// times the number of sources. So all their scans together take a fixed share of the time.
const SCAN_OVERHEAD: usize = 25;
const LONGEST_QUIET: usize = 60_000;

pub struct Listing {
    pub patterns: Arc<Patterns>,
    files: BTreeMap<String, Found>,
    /// The names that are listed whether or not a glob has them, by their paths.
    followed: HashMap<PathBuf, String>,
    /// The names whose entries have changed since they were last taken.
    changed: BTreeSet<String>,
    /// The listed symbolic links. What happens to their targets is not notified.
    links: HashSet<PathBuf>,
    folders: HashSet<PathBuf>,
    watch: bool,
    notifications: Option<Notifications>,
    is_fully_notified: bool,
    /// How many files and folders the last scan has looked at.
    entries: usize,
    /// When the next scan of a long list is due.
    rescan_at: Instant,
    rescan: Option<Rescan>,
    /// All that was there at this time is listed.
    pub as_of: Option<Millis>,
}

struct Rescan {
    begun: Millis,
    thread: JoinHandle<(Scan, HashSet<PathBuf>, Duration)>,
}

impl Listing {
    pub fn new(patterns: Arc<Patterns>, watch: bool) -> Self {
        let warn = |error: &_| tracing::warn!("files are found only by listing them: {error}");
        Self {
            patterns,
            files: BTreeMap::new(),
            followed: HashMap::new(),
            changed: BTreeSet::new(),
            links: HashSet::new(),
            folders: HashSet::new(),
            watch,
            notifications: watch.then(|| Notifications::new().inspect_err(warn).ok()).flatten(),
            is_fully_notified: false,
            entries: 0,
            rescan_at: Instant::now(),
            rescan: None,
            as_of: None,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Found> {
        self.files.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Found)> {
        self.files.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Whether `name` is in a folder that cannot be listed, so that it may well be there.
    pub fn is_out_of_sight(&self, name: &str) -> bool {
        let mut folders = Path::new(name).ancestors().skip(1).filter_map(Path::to_str);
        folders.any(|folder| self.get(folder).is_some_and(|found| found.error.is_some()))
    }

    pub fn take_changed(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.changed)
    }

    /// Says whether `name` is to be listed even if no glob has it, and looks at it now.
    pub fn follow(&mut self, name: &str, is_followed: bool) {
        let path = self.patterns.path_of(name);
        if is_followed {
            self.followed.insert(path.clone(), name.to_owned());
        } else if self.followed.remove(&path).is_some() {
            self.set(name.to_owned(), None);
        }
        self.look_at(&HashSet::from([path]));
    }

    /// Whether a writer has the file of `content`, which was opened at `path`, open.
    pub fn writer(&self, content: &Content, path: &Path) -> Writer {
        match (content.file().map_or(Writer::Unknown, writer::probe), &self.notifications) {
            (Writer::Unknown, Some(notifications)) => match notifications.writer(path) {
                // Setting a file's time is notified as a write, and no close follows it.
                Writer::Open if !content.stamp.was_last_written() => Writer::Unknown,
                writer => writer,
            },
            (writer, _) => writer,
        }
    }

    pub fn refresh(&mut self, now: Millis) {
        let notified = match &mut self.notifications {
            Some(notifications) => notifications.take_changed(),
            None => self.watch.then(HashSet::new),
        };
        let Some(mut paths) = notified.filter(|_| self.entries > SHORT_LIST) else {
            return self.scan(now);
        };
        paths.extend(self.links.iter().cloned());
        let is_current = self.take_rescan(&mut paths)
            && paths.is_disjoint(&self.folders)
            && self.look_at(&paths);
        if !is_current {
            return self.scan(now);
        }
        if self.is_fully_notified {
            self.as_of = Some(now - NOTIFICATION_LAG);
        }
        if self.rescan.is_none() && Instant::now() >= self.rescan_at {
            self.begin_rescan(now);
        }
    }

    /// For how long notifications can take the place of scans, on a host with this many `sources`.
    pub fn quiet(&self, sources: usize) -> Option<Quiet> {
        let is_notified = self.is_fully_notified && self.links.is_empty();
        let may_rest = sources > FEW_SOURCES && self.entries <= SHORT_LIST && is_notified;
        let has_news = self.notifications.as_ref().filter(|_| may_rest)?.has_news();
        let rest = LONGEST_QUIET.min(sources * (SCAN_OVERHEAD + self.entries));
        Some(Quiet { until: self.as_of? + rest as Millis, has_news, lag: NOTIFICATION_LAG })
    }

    fn scan(&mut self, now: Millis) {
        let (started, mut folders) = (Instant::now(), HashSet::new());
        self.is_fully_notified = true;
        let Scan { mut files, entries } = self.patterns.scan(|folder| {
            self.is_fully_notified &=
                self.notifications.as_mut().is_some_and(|it| it.watch(folder));
            folders.insert(folder.to_owned());
        });
        for name in self.followed.values() {
            if !files.contains_key(name) {
                files.extend(self.patterns.look_up(name).map(|found| (name.clone(), found)));
            }
        }
        if let Some(notifications) = &mut self.notifications {
            notifications.retain(&folders);
        }
        self.changed.extend(differences(&self.files, &files).map(|(name, _)| name.clone()));
        self.links = files.values().filter(|it| it.is_link).map(|it| it.path.clone()).collect();
        (self.files, self.folders, self.as_of) = (files, folders, Some(now));
        (self.entries, self.rescan) = (entries, None);
        self.rest_after(started.elapsed());
    }

    fn rest_after(&mut self, scan_time: Duration) {
        let rest = if self.is_fully_notified { NOTIFIED_REST } else { UNNOTIFIED_REST };
        self.rescan_at = Instant::now() + scan_time * rest;
    }

    fn begin_rescan(&mut self, now: Millis) {
        let patterns = self.patterns.clone();
        let scan = move || {
            let (started, mut folders) = (Instant::now(), HashSet::new());
            let scan = patterns.scan(|folder| _ = folders.insert(folder.to_owned()));
            (scan, folders, started.elapsed())
        };
        match thread::Builder::new().name("file-scan".to_owned()).spawn(scan) {
            Ok(thread) => self.rescan = Some(Rescan { begun: now, thread }),
            Err(_) => self.scan(now),
        }
    }

    /// Adds to `paths` those on which a finished rescan disagrees with the list. What it found there
    /// may be out of date by now. Returns false if it disagrees on folders.
    fn take_rescan(&mut self, paths: &mut HashSet<PathBuf>) -> bool {
        let Some(rescan) = self.rescan.take_if(|it| it.thread.is_finished()) else { return true };
        let Ok((scan, folders, scan_time)) = rescan.thread.join() else { return false };
        paths.extend(differences(&self.files, &scan.files).map(|(_, found)| found.path.clone()));
        self.as_of = Some(rescan.begun);
        self.rest_after(scan_time);
        folders == self.folders
    }

    /// Brings the entries at `paths` up to date. Returns false if only a scan can.
    fn look_at(&mut self, paths: &HashSet<PathBuf>) -> bool {
        let Some(matched) = self.patterns.find(paths) else { return false };
        let mut entries = BTreeMap::new();
        for name in paths.iter().filter_map(|path| self.followed.get(path)) {
            entries.insert(name.clone(), self.patterns.look_up(name));
        }
        entries.extend(matched);
        for (name, found) in entries {
            self.set(name, found);
        }
        true
    }

    fn set(&mut self, name: String, found: Option<Found>) {
        if self.files.get(&name) == found.as_ref() {
            return;
        }
        if let Some(old) = self.files.remove(&name) {
            self.links.remove(&old.path);
        }
        if let Some(found) = found {
            self.links.extend(found.is_link.then(|| found.path.clone()));
            self.files.insert(name.clone(), found);
        }
        self.changed.insert(name);
    }
}

/// The entries of each list that the other lacks, or has otherwise.
fn differences<'a>(
    old: &'a BTreeMap<String, Found>,
    new: &'a BTreeMap<String, Found>,
) -> impl Iterator<Item = (&'a String, &'a Found)> {
    let (mut old, mut new) = (old.iter().peekable(), new.iter().peekable());
    std::iter::from_fn(move || {
        loop {
            match (old.peek(), new.peek()) {
                (Some(a), Some(b)) if a == b => _ = (old.next(), new.next()),
                (Some(a), Some(b)) if a.0 > b.0 => return new.next(),
                _ => return old.next().or_else(|| new.next()),
            }
        }
    })
}
