//! The files on an SFTP server. A path is from the root, or after `~/` from the login's own folder.

mod known_hosts;
mod session;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use russh_sftp::protocol::{FileAttributes, FileType, OpenFlags};
use tokio::sync::Mutex;
use tokio::sync::mpsc::Sender;

use self::session::{Login, Session};
use super::server::Account;
use super::store::{Collector, File, Scope, Store, Target, Task, Version, free_path};
use crate::connector::file::lifecycle::HIDDEN_PREFIX;
use crate::message::Id;

/// A link to a folder is followed only by a glob that goes no deeper than this, so no loop is.
const MAX_LINKED_DEPTH: usize = 32;

pub struct Sftp {
    login: Login,
    link: Mutex<Link>,
    /// The folders of which the log has said that they cannot be listed.
    refused: parking_lot::Mutex<HashSet<String>>,
}

enum Link {
    None,
    Open(Arc<Session>),
    /// The calls that have waited for a connection share its failure.
    Failed(Instant, io::Error),
}

impl Sftp {
    pub fn new(account: &Account) -> Result<Self, String> {
        Ok(Self {
            login: Login::new(account)?,
            link: Link::None.into(),
            refused: Default::default(),
        })
    }

    async fn session(&self) -> io::Result<Arc<Session>> {
        let asked = Instant::now();
        let mut link = self.link.lock().await;
        loop {
            match &*link {
                Link::Open(session) if session.is_usable() => return Ok(session.clone()),
                Link::Failed(time, error) if *time >= asked => {
                    return Err(io::Error::new(error.kind(), error.to_string()));
                }
                _ => {}
            }
            match self.login.connect().await.map(Arc::new) {
                Ok(session) => {
                    *link = Link::Open(session.clone());
                    return Ok(session);
                }
                Err(error) => *link = Link::Failed(Instant::now(), error),
            }
        }
    }
}

impl Store for Sftp {
    fn list<'a>(&'a self, scope: &'a Scope, found: Collector<'a>) -> Task<'a, ()> {
        Box::pin(async move {
            let session = self.session().await?;
            let top = folder_of(&scope.prefix);
            let mut folders = vec![(top.to_owned(), 1)];
            while let Some((folder, depth)) = folders.pop() {
                let entries = match session.entries(&folder).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    Err(error) if error.kind() == ErrorKind::PermissionDenied && folder != top => {
                        if self.refused.lock().insert(folder.clone()) {
                            tracing::warn!(
                                "the SFTP folder {} is passed over: {error}",
                                spelt(&folder)
                            );
                        }
                        continue;
                    }
                    entries => entries?,
                };
                for (name, mut attributes) in entries {
                    let path = format!("{folder}{name}");
                    if !path.starts_with(&scope.prefix) {
                        continue;
                    }
                    let is_link = attributes.file_type().is_symlink();
                    if is_link || attributes.size.is_none() || attributes.permissions.is_none() {
                        match session.call(session.sftp.stat(spelt(&path))).await {
                            Ok(target) => attributes = target.attrs,
                            Err(_) if session.is_usable() => continue,
                            Err(error) => return Err(error),
                        }
                    }
                    let is_entered = depth < scope.depth
                        && (scope.has_hidden || !name.starts_with('.'))
                        && (!is_link || scope.depth <= MAX_LINKED_DEPTH);
                    match attributes.file_type() {
                        FileType::File => found(&path, version(&attributes)?)?,
                        FileType::Dir if is_entered => folders.push((path + "/", depth + 1)),
                        _ => {}
                    }
                }
            }
            Ok(())
        })
    }

    fn stat<'a>(&'a self, path: &'a str) -> Task<'a, Option<Version>> {
        Box::pin(async move { self.session().await?.stat(path).await })
    }

    fn read<'a>(
        &'a self,
        file: &'a File,
        range: Range<u64>,
        chunks: Sender<Bytes>,
    ) -> Task<'a, ()> {
        Box::pin(async move {
            let session = self.session().await?;
            let handle = session.open(&file.path, OpenFlags::READ).await?;
            let (end, len) = (range.end, session.chunk_len as u64);
            let read = |start: u64| session.read_chunk(&handle, start..end.min(start + len), file);
            let starts = stream::iter(range.step_by(session.chunk_len));
            let mut reads = starts.map(read).buffered(session.window());
            let sent = async {
                while let Some(chunk) = reads.try_next().await? {
                    if chunks.send(chunk).await.is_err() {
                        break;
                    }
                }
                Ok(())
            };
            let sent = sent.await;
            // The reader need not wait for the file to be closed.
            drop((reads, chunks));
            session.call(session.sftp.close(&handle)).await.ok();
            sent
        })
    }

    fn create<'a>(&'a self, path: &'a str, content: Bytes, id: Id) -> Task<'a, ()> {
        Box::pin(async move {
            let (session, draft) = (self.session().await?, draft(path, id));
            let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::TRUNCATE;
            let handle = match session.open(&draft, flags).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    session.make_folder(folder_of(path)).await?;
                    session.open(&draft, flags).await?
                }
                opened => opened?,
            };
            let written = session.write(&handle, &content).await;
            let closed = session.call(session.sftp.close(handle)).await;
            let placed = match written.and(closed) {
                Ok(_) => session.rename(&draft, path).await,
                Err(error) => Err(error),
            };
            if placed.is_err() {
                session.remove(&draft).await.ok();
            }
            placed
        })
    }

    fn abandon<'a>(&'a self, path: &'a str, id: Id) -> Task<'a, ()> {
        Box::pin(async move {
            // A draft that has to stay does no harm.
            self.session().await?.remove(&draft(path, id)).await.ok();
            Ok(())
        })
    }

    /// The file first gets a hidden name, so that no upload can replace it between the last look at
    /// it and its end.
    fn take<'a>(&'a self, file: &'a File, target: Target<'a>, id: Id) -> Task<'a, bool> {
        Box::pin(async move {
            let (session, File { path, version }) = (self.session().await?, file);
            let hidden = format!("{}{HIDDEN_PREFIX}{id}", folder_of(path));
            if let Target::Path(to) = target {
                session.make_folder(folder_of(to)).await?;
            }
            if session.stat(&hidden).await?.is_none() {
                let Some(now) = session.stat(path).await? else { return Ok(true) };
                if !now.is_unchanged_since(version) || matches!(target, Target::Back) {
                    return Ok(false);
                }
                session.rename(path, &hidden).await?;
            }
            let is_as_read =
                session.stat(&hidden).await?.is_some_and(|it| it.is_unchanged_since(version));
            let taken = match target {
                Target::Path(to) if is_as_read => session.rename(&hidden, to).await.map(|()| true),
                Target::Nowhere if is_as_read => session.remove(&hidden).await.map(|()| true),
                _ => Ok(false),
            };
            if !matches!(taken, Ok(true)) {
                let back =
                    free_path(self, path, version, Timestamp::now().as_millisecond()).await?;
                session.rename(&hidden, &back).await?;
            }
            taken
        })
    }
}

impl Session {
    async fn entries(&self, folder: &str) -> io::Result<Vec<(String, FileAttributes)>> {
        let handle = self.call(self.sftp.opendir(spelt(folder))).await?.handle;
        let mut entries = Vec::new();
        let end = loop {
            match self.call(self.sftp.readdir(&handle)).await {
                Ok(page) => {
                    entries.extend(page.files.into_iter().map(|it| (it.filename, it.attrs)))
                }
                Err(error) => break error,
            }
        };
        self.call(self.sftp.close(handle)).await?;
        entries.retain(|(name, _)| !matches!(&**name, "" | "." | "..") && !name.contains('/'));
        if end.kind() == ErrorKind::UnexpectedEof { Ok(entries) } else { Err(end) }
    }

    async fn stat(&self, path: &str) -> io::Result<Option<Version>> {
        match self.call(self.sftp.stat(spelt(path))).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => version(&found?.attrs).map(Some),
        }
    }

    async fn open(&self, path: &str, flags: OpenFlags) -> io::Result<String> {
        Ok(self.call(self.sftp.open(spelt(path), flags, FileAttributes::empty())).await?.handle)
    }

    /// It looks at the file after the read, since an upload can write over one that is open.
    async fn read_chunk(&self, handle: &str, range: Range<u64>, file: &File) -> io::Result<Bytes> {
        let (mut chunk, len) = (Vec::new(), (range.end - range.start) as usize);
        // A server may send less than it is asked for.
        while chunk.len() < len {
            let (offset, left) = (range.start + chunk.len() as u64, (len - chunk.len()) as u32);
            match self.call(self.sftp.read(handle, offset, left)).await.map(|it| it.data) {
                Ok(data) if data.is_empty() => break,
                Ok(data) if chunk.is_empty() => chunk = data,
                Ok(data) => chunk.extend(data),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) => return Err(error),
            }
        }
        let now = version(&self.call(self.sftp.fstat(handle)).await?.attrs)?;
        match chunk.len() == len && now.is_unchanged_since(&file.version) {
            true => Ok(chunk.into()),
            false => Err(io::Error::new(ErrorKind::NotFound, "it changed while it was read")),
        }
    }

    async fn write(&self, handle: &str, content: &[u8]) -> io::Result<()> {
        let write = |start: usize| {
            let chunk = content[start..content.len().min(start + self.chunk_len)].to_vec();
            self.call(self.sftp.write(handle, start as u64, chunk))
        };
        let starts = stream::iter((0..content.len()).step_by(self.chunk_len));
        let mut writes = starts.map(write).buffered(self.window());
        while writes.try_next().await?.is_some() {}
        if self.can_sync {
            self.call(self.sftp.fsync(handle)).await?;
        }
        Ok(())
    }

    /// The protocol has a rename fail if `to` exists, but has no code for that.
    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let Err(error) = self.call(self.sftp.rename(spelt(from), spelt(to))).await else {
            return Ok(());
        };
        let exists = self.is_usable() && self.stat(to).await?.is_some();
        Err(if exists { ErrorKind::AlreadyExists.into() } else { error })
    }

    async fn remove(&self, path: &str) -> io::Result<()> {
        self.call(self.sftp.remove(spelt(path))).await.map(drop)
    }

    /// Makes `folder`, which ends in a slash, and those above it.
    async fn make_folder(&self, folder: &str) -> io::Result<()> {
        let stat = |folder: &str| self.call(self.sftp.stat(spelt(folder)));
        let (mut missing, mut above) = (Vec::new(), folder);
        while !above.is_empty() && stat(above).await.is_err() {
            missing.push(above);
            above = folder_of(above.trim_end_matches('/'));
        }
        while let Some(folder) = missing.pop() {
            let made = self.call(self.sftp.mkdir(spelt(folder), FileAttributes::empty())).await;
            // Another call may have been first.
            if made.is_err() && stat(folder).await.is_err() {
                return made.map(drop);
            }
        }
        Ok(())
    }
}

/// A path as the server takes it.
fn spelt(path: &str) -> String {
    let path = path.trim_end_matches('/');
    match path.strip_prefix("~/") {
        Some(from_home) => from_home.to_owned(),
        None if path == "~" => ".".to_owned(),
        None => format!("/{path}"),
    }
}

/// `path` up to its last slash, which it keeps.
fn folder_of(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |at| at + 1)]
}

/// The name under which the file at `path` is uploaded.
fn draft(path: &str, id: Id) -> String {
    format!("{}{HIDDEN_PREFIX}{id}.tmp", folder_of(path))
}

fn version(attributes: &FileAttributes) -> io::Result<Version> {
    let len = attributes.size.ok_or_else(|| io::Error::other("the server tells no file's size"))?;
    Ok(Version { len, modified_seconds: attributes.mtime.unwrap_or(0).into(), tag: String::new() })
}
