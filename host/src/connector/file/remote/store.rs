//! What a remote store can do. A path has no leading slash, and no empty, `.` or `..` segment.
//!
//! An error's kind is `PermissionDenied` if the login or the access was refused. It holds no secret.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Sender;

use crate::connector::file::lifecycle::other_name;
use crate::connector::file::position::Stamp;
use crate::message::{Id, Millis};

pub type Task<'a, T> = BoxFuture<'a, io::Result<T>>;

/// Takes a file's path and version. An error ends the listing.
pub type Collector<'a> = &'a mut (dyn FnMut(&str, Version) -> io::Result<()> + Send);

pub trait Store: Send + Sync {
    /// Finds at least the files in `scope`, in any order.
    fn list<'a>(&'a self, scope: &'a Scope, found: Collector<'a>) -> Task<'a, ()>;

    /// `None` if there is no such file.
    fn stat<'a>(&'a self, path: &'a str) -> Task<'a, Option<Version>>;

    /// Sends the bytes in `range`, which is not empty, until nobody takes them. It sends none of
    /// another version, and fails with `NotFound` if the file's is gone.
    fn read<'a>(&'a self, file: &'a File, range: Range<u64>, chunks: Sender<Bytes>)
    -> Task<'a, ()>;

    /// Makes a file appear whole and durable, or fails with `AlreadyExists`. Each try at one file
    /// has the same `id`, and takes over what the last has left.
    fn create<'a>(&'a self, path: &'a str, content: Bytes, id: Id) -> Task<'a, ()>;

    /// Removes what a `create` that will not be tried again has left.
    fn abandon<'a>(&'a self, path: &'a str, id: Id) -> Task<'a, ()>;

    /// Moves or deletes `file`, but never another version. Returns whether it is no longer there.
    /// Each try has the same `id`, and goes on from what it finds.
    fn take<'a>(&'a self, file: &'a File, target: Target<'a>, id: Id) -> Task<'a, bool>;
}

/// The files whose paths start with `prefix`.
pub struct Scope {
    pub prefix: String,
    /// The most segments in a path, after the last slash of `prefix`.
    pub depth: usize,
    /// Whether that includes folders whose names start with a dot.
    pub has_hidden: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub len: u64,
    pub modified_seconds: u64,
    /// The ETag, or empty in a store that has none.
    pub tag: String,
}

impl Version {
    pub fn stamp(&self) -> Stamp {
        Stamp::remote(self.len, self.modified_seconds, &self.tag)
    }

    /// Whether the two are known to have the same content, even at different paths.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        !self.tag.is_empty() && (self.len, &self.tag) == (other.len, &other.tag)
    }

    /// Whether a file that was `earlier` still is.
    pub fn is_unchanged_since(&self, earlier: &Self) -> bool {
        self.is_copy_of(earlier) || self.stamp() == earlier.stamp()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub version: Version,
}

/// Where a file is taken to.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// A path that is free, or has a copy of the file.
    Path(&'a str),
    Nowhere,
    /// Its own path, if an earlier try has left it elsewhere.
    Back,
}

/// How many other names are tried when a file's own is taken.
const MAX_OTHER_NAMES: u32 = 100;

/// `path`, or if another file than `version` has that, one beside it with `time` in its name.
pub async fn free_path(
    store: &dyn Store,
    path: &str,
    version: &Version,
    time: Millis,
) -> io::Result<String> {
    let mut candidate = path.to_owned();
    for number in 1..=MAX_OTHER_NAMES {
        if store.stat(&candidate).await?.is_none_or(|it| it.is_copy_of(version)) {
            return Ok(candidate);
        }
        candidate = other_name(Path::new(path), time, number).to_string_lossy().into_owned();
    }
    Err(ErrorKind::AlreadyExists.into())
}

/// Fails if the store is out of reach, which tells an outage from trouble with the file at `path`.
pub async fn probe(store: &dyn Store, path: &str) -> io::Result<()> {
    let scope = Scope { prefix: path.to_owned(), depth: 1, has_hidden: false };
    store.list(&scope, &mut |_, _| Ok(())).await
}
