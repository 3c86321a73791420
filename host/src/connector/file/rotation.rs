//! Works out where each generation of a log has gone.
//!
//! Rotation renames, copies and packs several files at once, so all the positions of a log and its
//! copies are matched together with the files that now have the log's name, with or without a suffix.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::content::Content;
use super::pass::{Likeness, Pass, ReadError};
use super::pattern::Found;
use super::position::{Position, Stamp, State};
use super::siblings::Suffix;
use crate::codec::{End, Rules};

/// A log can be written for this long between being copied and being emptied.
const COPY_NANOS: u128 = 60_000_000_000;

/// A log and its siblings.
pub struct Family<'a> {
    pub log: &'a str,
    pub files: &'a BTreeMap<String, Found>,
    pub positions: Vec<(&'a str, &'a Position)>,
    pub rules: &'a Arc<Rules>,
    /// The name whose file a pass has found to differ from what was read.
    pub replaced: Option<&'a str>,
    /// Whether a file such as `a.csv.bak` can be the copy. An editor leaves one while it saves.
    pub takes_any_suffix: bool,
}

/// Where the file of a position is now.
pub struct Successor {
    pub name: String,
    pub stamp: Stamp,
    /// How it compares with what was read. `None` for the same file under a new name.
    pub likeness: Option<Likeness>,
}

#[derive(Default)]
pub struct Rotation {
    /// The names whose files have left, each with the copy that stands for it, if one was found.
    pub departures: Vec<(String, Option<Successor>)>,
    /// The generations that came and went under the log's name without being seen.
    pub missed: Vec<String>,
    /// Whether the log has been rotated since it was last read, by the names and times of files.
    pub has_newer_copy: bool,
}

impl Family<'_> {
    pub fn trace(mut self) -> io::Result<Rotation> {
        // The more has been read of a file, the surer is a match.
        self.positions.sort_by_key(|(_, position)| Reverse(position.cursor.offset));
        let mut free: BTreeSet<&str> = self.files.keys().map(String::as_str).collect();
        let (mut rotation, mut others, mut displaced) =
            (Rotation::default(), Vec::new(), Vec::new());
        for &(name, position) in &self.positions {
            if let Some(renamed) = self.renamed(name, position, &free) {
                free.remove(&*renamed.name);
                rotation.departures.push((name.to_owned(), Some(renamed)));
            } else {
                others.push((name, position));
            }
        }
        for (name, position) in others {
            if !free.contains(name) || !self.stays(name, position)? {
                displaced.push((name, position));
            } else if !position.is_at_start() {
                free.remove(name);
            }
        }
        for (name, position) in displaced {
            let copy = self.copy_of(name, position, &free)?;
            copy.iter().for_each(|copy| _ = free.remove(&*copy.name));
            rotation.departures.push((name.to_owned(), copy));
        }
        if let Some(&(_, position)) = self.positions.iter().find(|(name, _)| *name == self.log) {
            self.find_missed(position, free, &mut rotation)?;
        }
        Ok(rotation)
    }

    fn suffix(&self, name: &str) -> Suffix {
        Suffix::of(name, self.log).unwrap_or(Suffix::Other)
    }

    fn renamed(&self, name: &str, position: &Position, free: &BTreeSet<&str>) -> Option<Successor> {
        let inode = position.stamp.inode;
        let has_inode = |name: &str| self.files.get(name).is_some_and(|it| it.stamp.inode == inode);
        if !inode.is_unique() || has_inode(name) {
            return None;
        }
        let is_generation =
            |name: &str| matches!(self.suffix(name), Suffix::None | Suffix::Rotated);
        let new = free.iter().find(|new| has_inode(new) && is_generation(new))?;
        Some(Successor { name: (*new).to_owned(), stamp: self.files[*new].stamp, likeness: None })
    }

    /// Whether the file that is called `name` is still that of `position`.
    fn stays(&self, name: &str, position: &Position) -> io::Result<bool> {
        let (found, then) = (&self.files[name], &position.stamp);
        Ok(match position.state {
            _ if self.replaced == Some(name) => false,
            _ if found.error.is_some() || found.stamp.is_unwritten_since(then) => true,
            _ if position.is_rotated_copy(name) && !position.has_given() => {
                found.stamp.extends(then)
            }
            State::New => then.len == 0 || found.stamp.extends(then),
            _ => matches!(self.compare(name, position)?.0, Likeness::Same | Likeness::Damaged),
        })
    }

    /// The file among the `free` that holds what was read at `position`.
    fn copy_of(
        &self,
        name: &str,
        position: &Position,
        free: &BTreeSet<&str>,
    ) -> io::Result<Option<Successor>> {
        let (modified, is_at_start) = (position.stamp.modified_nanos, position.is_at_start());
        // With no content to go by, only a time can tell.
        let earliest = if is_at_start { modified } else { modified.saturating_sub(COPY_NANOS) };
        let takes_any = self.takes_any_suffix && !is_at_start && !position.is_set_aside;
        let time = |name: &str| self.files[name].stamp.modified_nanos;
        let is_candidate = |copy: &&str| match self.suffix(copy) {
            _ if position.stamp.len == 0 || time(copy) < earliest => false,
            _ if *copy == name && !position.is_rotated_copy(name) => false,
            Suffix::Rotated => !self.is_being_packed(copy, free),
            Suffix::Other => takes_any,
            Suffix::None | Suffix::Foreign => false,
        };
        let mut candidates: Vec<&str> = free.iter().copied().filter(is_candidate).collect();
        candidates.sort_by_key(|copy| (time(copy) < modified, time(copy).abs_diff(modified)));
        let mut shorter = None;
        for copy in candidates {
            let (likeness, stamp) = self.compare(copy, position)?;
            let successor = Successor { name: copy.to_owned(), stamp, likeness: Some(likeness) };
            match likeness {
                Likeness::Same => return Ok(Some(successor)),
                // Lines can be read between the copying of a log and its emptying.
                Likeness::Shorter if self.suffix(copy) == Suffix::Rotated => {
                    shorter = shorter.or(Some(successor));
                }
                _ => {}
            }
        }
        Ok(shorter)
    }

    /// Whether `name` is the packed form of one of `others`.
    fn is_being_packed(&self, name: &str, others: &BTreeSet<&str>) -> bool {
        name.strip_suffix(".gz").is_some_and(|plain| plain != self.log && others.contains(plain))
    }

    /// Looks among the `free` files for generations after that of the log's `position`.
    fn find_missed(
        &self,
        position: &Position,
        free: BTreeSet<&str>,
        rotation: &mut Rotation,
    ) -> io::Result<()> {
        let all = self.files.keys().map(String::as_str).collect();
        let is_newer = |name: &&str| {
            self.files[*name].stamp.modified_nanos > position.stamp.modified_nanos
                && !self.is_being_packed(name, &all)
        };
        let mut newer = BTreeSet::new();
        for name in free.into_iter().filter(is_newer) {
            match self.suffix(name) {
                Suffix::Foreign => rotation.has_newer_copy = true,
                Suffix::Rotated if !self.is_start_of_log(name)? => _ = newer.insert(name),
                _ => {}
            }
        }
        rotation.has_newer_copy |= !newer.is_empty();
        let has_left = rotation.departures.iter().any(|(name, _)| name == self.log);
        if !has_left && !position.is_at_start() {
            // A log can begin as the one before it did, with a banner for example.
            let copy = self.copy_of(self.log, position, &newer)?;
            let Some(copy) = copy.filter(|it| it.likeness == Some(Likeness::Same)) else {
                return Ok(());
            };
            newer.remove(&*copy.name);
            rotation.departures.push((self.log.to_owned(), Some(copy)));
        }
        if position.is_text || (position.state == State::New && !position.is_vacant()) {
            rotation.missed = newer.into_iter().map(str::to_owned).collect();
        }
        Ok(())
    }

    /// Whether `name` is a copy of a log that has not been emptied yet.
    fn is_start_of_log(&self, name: &str) -> io::Result<bool> {
        let Some(log) = self.files.get(self.log) else { return Ok(false) };
        Ok(Content::open(&self.files[name].path)?.is_start_of(&Content::open(&log.path)?))
    }

    fn compare(&self, name: &str, position: &Position) -> io::Result<(Likeness, Stamp)> {
        let found = &self.files[name];
        let content = Content::open(&found.path)?;
        let stamp = content.stamp;
        if stamp.inode != found.stamp.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        let earlier = Position { log: Some(self.log.to_owned()), ..position.clone() };
        match Pass::open(name, &found.key, content, self.rules, earlier, End::ForNow)?.compare() {
            Ok(likeness) => Ok((likeness, stamp)),
            Err(ReadError::Content(_)) => Ok((Likeness::Different, stamp)),
            Err(ReadError::Io(error)) => Err(error),
        }
    }
}

/// Whether two files start with some of the same lines, a header apart. A file that was copied and
/// then edited does, and a log that was rotated does not.
pub fn shares_lines(a: &Path, b: &Path) -> bool {
    const HEAD_BYTES: u64 = 64 << 10;
    let [a, b] = [a, b].map(|path| {
        let mut head = Vec::new();
        // A file that cannot be read is reported when its turn comes.
        _ = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
        head
    });
    let [a, b] = [&a, &b].map(|head| {
        let lines = head.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        Vec::from_iter(lines.filter(|line| !line.is_empty()))
    });
    let is_json = a.first().is_some_and(|line| line.starts_with(b"{"));
    let header = usize::from(!is_json);
    let known = BTreeSet::from_iter(a.iter().skip(header));
    b.iter().skip(header).any(|line| known.contains(line))
}
