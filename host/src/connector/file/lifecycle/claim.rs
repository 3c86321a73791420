//! The stored intent to take one file away, and the steps that carry it out.
//!
//! The file is first given a hidden name, so that no writer can open it any more. If it is then
//! still as it was read, it is moved or deleted. Otherwise it gets its name back, and is read on.
//! Each step goes by what it finds, so the steps can start again after a crash at any point.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::store::Store;
use super::{Disposal, HIDDEN_PREFIX, Verdict};
use crate::connector::file::pattern::{Found, Patterns};
use crate::connector::file::position::{Position, Stamp};
use crate::engine::rows;
use crate::message::{Id, Millis};

#[derive(Serialize, Deserialize)]
pub struct Claim {
    /// The file's name and the claim's id are in the name of the position that holds it.
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub id: Id,
    /// Whether an earlier try may have done some of the steps.
    #[serde(skip)]
    pub is_resumed: bool,
    pub verdict: Verdict,
    /// The file as it was read.
    stamp: Stamp,
    /// Its path below a destination.
    key: String,
    /// Its path, if that is not UTF-8 and so does not follow from its name.
    unspelt: Option<OsString>,
    time: Millis,
    /// While the file is hidden, another can come under its name, with a position of its own.
    pub position: Position,
}

/// Where the file of a claim is after a try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has its name, or something has happened to it that the tracker will see.
    Stays,
    Taken,
    /// It is not there, most likely as an earlier try took it, but its folder may only be away.
    Missing,
    /// It is under its hidden name.
    Hidden,
    Unknown,
}

impl Claim {
    pub fn new(
        name: &str,
        found: &Found,
        position: Position,
        verdict: Verdict,
        now: Millis,
    ) -> Self {
        Self {
            name: name.to_owned(),
            id: Id::random(),
            is_resumed: false,
            verdict,
            stamp: found.stamp,
            key: found.key.clone(),
            unspelt: found.path.to_str().is_none().then(|| found.path.clone().into()),
            time: now,
            position,
        }
    }

    /// The name of its position. It lies below the file's, so that it moves with that to another mount.
    pub fn stored_name(&self) -> String {
        format!("{}/{HIDDEN_PREFIX}{}", self.name, self.id)
    }

    pub fn encode(&self) -> Vec<u8> {
        rows::encode(self)
    }

    /// `None` if `stored_name` is not that of a claim.
    pub fn decode(stored_name: &str, bytes: &[u8]) -> Option<postcard::Result<Self>> {
        let (name, last) = stored_name.rsplit_once('/')?;
        let (name, id) = (name.to_owned(), last.strip_prefix(HIDDEN_PREFIX)?.parse().ok()?);
        Some(postcard::from_bytes(bytes).map(|it| Self { name, id, is_resumed: true, ..it }))
    }

    pub fn resumed(self) -> Self {
        Self { is_resumed: true, ..self }
    }

    /// Takes the steps that are left. Without a `disposal`, they only give the file its name back.
    pub fn carry_out(
        &self,
        disposal: Option<&Disposal>,
        patterns: &Patterns,
        store: &mut Store,
    ) -> (Fate, Option<String>) {
        let path =
            self.unspelt.as_ref().map_or_else(|| patterns.path_of(&self.name), PathBuf::from);
        let hidden = path.with_file_name(format!("{HIDDEN_PREFIX}{}", self.id));
        let error = match self.take(&path, &hidden, disposal, store) {
            Ok(fate) => return (fate, None),
            Err(error) => error,
        };
        let fate = match (store.stamp(&hidden), store.stamp(&path)) {
            (Ok(Some(_)), _) => store.rename(&hidden, &path).map_or(Fate::Hidden, |()| Fate::Stays),
            (Ok(None), Ok(Some(stamp))) if self.is_its(&stamp) => Fate::Stays,
            _ => Fate::Unknown,
        };
        let name = &self.name;
        let action = match disposal {
            Some(Disposal::Move(folder)) => format!("move {name} to {}", folder.display()),
            Some(Disposal::Delete) => format!("delete {name}"),
            None => format!("give {name} its name back"),
        };
        let fix = "let the host write to the folders, or take the file away";
        let place = match fate {
            Fate::Hidden => format!(", which is now {}", hidden.display()),
            _ => String::new(),
        };
        (fate, Some(format!("cannot {action}: {error}: {fix}{place}")))
    }

    fn take(
        &self,
        path: &Path,
        hidden: &Path,
        disposal: Option<&Disposal>,
        store: &mut Store,
    ) -> io::Result<Fate> {
        let is_as_read = |stamp: Stamp| stamp.is_unwritten_since(&self.stamp);
        if let Some(Disposal::Move(folder)) = disposal {
            store.prepare(&self.destination(folder))?;
        }
        if store.stamp(hidden)?.is_none() {
            match store.stamp(path)? {
                Some(stamp) if is_as_read(stamp) && disposal.is_some() => {
                    store.hide(path, hidden)?
                }
                None if self.is_resumed => return Ok(Fate::Missing),
                Some(stamp) if self.is_resumed && !self.is_its(&stamp) => return Ok(Fate::Taken),
                _ => return Ok(Fate::Stays),
            }
        }
        // In this order, a writer that closes the file between the two looks has left its mark.
        let is_at_rest = !store.has_writer(hidden)? && store.stamp(hidden)?.is_some_and(is_as_read);
        match disposal.filter(|_| is_at_rest) {
            Some(Disposal::Move(folder)) => {
                store.move_to(hidden, &self.destination(folder), self.time)?;
            }
            Some(Disposal::Delete) => store.remove(hidden)?,
            None => {
                return match store.rename(hidden, path) {
                    // The newer file of its name goes first, and leaves the name free.
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Fate::Hidden),
                    renamed => renamed.map(|()| Fate::Stays),
                };
            }
        }
        Ok(Fate::Taken)
    }

    /// Whether `stamp` is of its file. A new file often gets the number of one that was just removed.
    fn is_its(&self, stamp: &Stamp) -> bool {
        stamp.inode == self.stamp.inode
            && (stamp.inode.is_unique() || stamp.is_unwritten_since(&self.stamp))
    }

    fn destination(&self, folder: &Path) -> PathBuf {
        let names = Path::new(&self.key).components();
        folder.join(PathBuf::from_iter(names.filter(|it| matches!(it, Component::Normal(_)))))
    }
}
