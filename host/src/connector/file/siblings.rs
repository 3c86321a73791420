//! The files beside a log that have its name with a suffix.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::folder_of;
use super::pattern::{Patterns, is_absent};
use super::position::Stamp;

const SEPARATORS: [char; 4] = ['.', '-', '_', '~'];

/// The extensions of packed files that a source cannot unpack.
const FOREIGN_PACKINGS: [&str; 6] = [".bz2", ".xz", ".zst", ".lz4", ".zip", ".Z"];

/// What follows a log's name in the name of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suffix {
    None,
    /// A number or a date, `.gz`, or both, as rotation adds them.
    Rotated,
    /// As `Rotated`, but packed in a way that cannot be read.
    Foreign,
    /// Anything else, such as `.old` or `~`.
    Other,
}

impl Suffix {
    /// `None` unless `name` is that of `log`, with or without a suffix.
    pub fn of(name: &str, log: &str) -> Option<Self> {
        let suffix = name.strip_prefix(log)?;
        let foreign = FOREIGN_PACKINGS.iter().find_map(|packing| suffix.strip_suffix(packing));
        let number = foreign.or(suffix.strip_suffix(".gz")).unwrap_or(suffix);
        if suffix.is_empty() {
            Some(Self::None)
        } else if number.is_empty() || is_number(number) {
            Some(if foreign.is_some() { Self::Foreign } else { Self::Rotated })
        } else {
            (suffix.starts_with(SEPARATORS) && !suffix.contains('/')).then_some(Self::Other)
        }
    }
}

/// Whether it is a separator and then a number or a date, such as `.1` or `-2026-05-01T10:00`.
fn is_number(suffix: &str) -> bool {
    let is_part = |c: char| c.is_ascii_digit() || SEPARATORS.contains(&c) || matches!(c, 'T' | ':');
    suffix.strip_prefix(SEPARATORS).is_some_and(|number| {
        number.starts_with(|c: char| c.is_ascii_digit()) && number.chars().all(is_part)
    })
}

/// The names of the logs that `name` could be a rotated copy of, the shortest first.
pub fn stems(name: &str) -> impl Iterator<Item = &str> {
    let stems = name.match_indices(SEPARATORS).map(|(at, _)| &name[..at]);
    stems.filter(|stem| Suffix::of(name, stem) == Some(Suffix::Rotated))
}

/// Finds a log's siblings. It keeps the names in the last folder for as long as that is unchanged.
#[derive(Default)]
pub struct Siblings {
    folder: Option<(PathBuf, Stamp)>,
    sorted_names: Vec<String>,
}

impl Siblings {
    /// The names that are there now, the log's own among them.
    pub fn of(&mut self, log: &str, patterns: &Patterns) -> io::Result<Vec<String>> {
        let path = patterns.path_of(log);
        match self.read(folder_of(&path)) {
            Err(error) if is_absent(&error) => return Ok(Vec::new()),
            read => read?,
        }
        let own = log.rsplit('/').next().unwrap_or(log);
        let from_own = &self.sorted_names[self.sorted_names.partition_point(|it| **it < *own)..];
        let suffixes = from_own.iter().map_while(|name| name.strip_prefix(own));
        let names = suffixes.map(|suffix| format!("{log}{suffix}"));
        Ok(names.filter(|name| Suffix::of(name, log).is_some()).collect())
    }

    /// Whether no name has come, gone or moved in the folder since it was read.
    pub fn are_current(&self) -> bool {
        self.folder.as_ref().is_none_or(|(path, stamp)| stamp_of(path).is_ok_and(|it| it == *stamp))
    }

    fn read(&mut self, folder: &Path) -> io::Result<()> {
        let known = self.folder.take();
        let now = Some((folder.to_owned(), stamp_of(folder)?));
        if known != now {
            self.sorted_names.clear();
            for entry in fs::read_dir(folder)? {
                self.sorted_names.extend(entry?.file_name().into_string());
            }
            self.sorted_names.sort_unstable();
        }
        self.folder = now;
        Ok(())
    }
}

fn stamp_of(path: &Path) -> io::Result<Stamp> {
    Ok(Stamp::of(&fs::metadata(path)?))
}
