//! Knows which files have been written to and not yet closed, however long their writer stalls.

use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags};

pub struct Writers {
    /// `None` past the system's limit, which leaves only the files' coming to rest to go by.
    notices: Option<OwnedFd>,
    /// Each by the watch of its folder, and its name.
    open: HashSet<(i32, Vec<u8>)>,
}

impl Writers {
    pub fn new() -> Self {
        let notices = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        Self { notices: notices.ok(), open: HashSet::new() }
    }

    /// It knows of the writes since it was first asked about a file in the same folder.
    pub fn have_any_of<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) -> bool {
        let Some(notices) = &self.notices else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(notices, &mut buffer);
        while let Ok(event) = reader.next() {
            let file = (event.wd(), event.file_name().unwrap_or_default().to_bytes().to_vec());
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                self.open.clear();
            } else if event.events().contains(ReadFlags::MODIFY) {
                self.open.insert(file);
            } else {
                self.open.remove(&file);
            }
        }
        let wanted = WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE
            | WatchFlags::DELETE
            | WatchFlags::EXCL_UNLINK;
        let watched = paths.filter_map(|path| {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
            let folder = inotify::add_watch(notices, path.parent()?, wanted).ok()?;
            Some((folder, path.file_name()?.as_bytes().to_vec()))
        });
        watched.filter(|file| self.open.contains(file)).count() > 0
    }
}
