//! Finds the files that a source's globs match.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::{DirEntry, WalkDir};

use super::folder_of;
use super::lifecycle::HIDDEN_PREFIX;
use super::own_files::OwnFiles;
use super::position::Stamp;

/// A file that matched, or a file or folder that could not be looked at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub path: PathBuf,
    /// Its path from the folder that all the globs share.
    pub key: String,
    pub stamp: Stamp,
    pub is_link: bool,
    pub error: Option<String>,
}

impl Found {
    /// `None` for what is no regular file, a dead link, or a file that has just gone.
    fn new(
        path: PathBuf,
        name: &Path,
        shared: &Path,
        metadata: io::Result<Metadata>,
        is_link: bool,
    ) -> Option<Self> {
        let (stamp, error) = match metadata {
            Ok(metadata) if metadata.is_file() => (Stamp::of(&metadata), None),
            Err(error) if !is_absent(&error) => (Stamp::default(), Some(error.to_string())),
            _ => return None,
        };
        let key = text_of(name.strip_prefix(shared).unwrap_or(name));
        Some(Self { path, key, stamp, is_link, error })
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

#[derive(Default)]
pub struct Scan {
    /// By their names as the globs spell them.
    pub files: BTreeMap<String, Found>,
    /// How many files and folders were looked at.
    pub entries: usize,
}

pub struct Patterns {
    base: PathBuf,
    patterns: Vec<Pattern>,
    own: OwnFiles,
}

pub struct Pattern {
    pub written: String,
    /// The part before the first wildcard.
    pub root: PathBuf,
    /// For paths below `root`.
    matcher: GlobMatcher,
    pub depth: usize,
    pub takes_hidden: bool,
}

impl Pattern {
    pub fn new(written: &str, exists: impl Fn(PathBuf) -> bool) -> Result<Self, String> {
        let parts = Path::new(written).components().filter(|part| *part != Component::CurDir);
        let parts: Vec<_> = parts.map(|part| part.as_os_str().to_string_lossy()).collect();
        // A name such as `report [1].csv` means itself, if there is such a file or folder.
        let is_literal = |len: usize| {
            !parts[len - 1].contains(['*', '?', '[', '{'])
                || exists(parts[..len].iter().map(|part| &**part).collect())
        };
        let literal = (1..=parts.len()).take_while(|&len| is_literal(len)).count();
        let rest = if literal == parts.len() { "*".to_owned() } else { parts[literal..].join("/") };
        let glob = GlobBuilder::new(&rest).literal_separator(true).build();
        let glob = glob.map_err(|error| format!("`{written}` is not a glob: {}", error.kind()))?;
        Ok(Self {
            written: written.to_owned(),
            root: parts[..literal].iter().map(|part| &**part).collect(),
            matcher: glob.compile_matcher(),
            depth: if rest.contains("**") { usize::MAX } else { rest.split('/').count() },
            takes_hidden: rest.starts_with('.') || rest.contains("/."),
        })
    }

    /// The root itself matches, if it is a file.
    pub fn matches(&self, below: &Path) -> bool {
        below.as_os_str().is_empty() || self.matcher.is_match(below)
    }

    /// Whether it passes over a dot file, as uploads in progress often are, or an office program's
    /// lock file.
    pub fn skips(&self, name: &OsStr) -> bool {
        match name.as_encoded_bytes() {
            name if self.takes_hidden => name.starts_with(HIDDEN_PREFIX.as_bytes()),
            name => matches!(name, [b'.', ..] | [b'~', b'$', ..]),
        }
    }

    fn name_of(&self, below: &Path) -> PathBuf {
        self.root.iter().chain(below).collect()
    }
}

impl Patterns {
    pub fn new(base: &Path, globs: &[String], own: OwnFiles) -> Result<Self, String> {
        let base = if base.as_os_str().is_empty() { Path::new(".") } else { base };
        let base = std::path::absolute(base).unwrap_or_else(|_| base.to_owned());
        let patterns = globs.iter().map(|glob| Pattern::new(glob, |path| base.join(path).exists()));
        Ok(Self { patterns: patterns.collect::<Result<_, _>>()?, base, own })
    }

    pub fn path_of(&self, name: impl AsRef<Path>) -> PathBuf {
        self.base.join(name).components().collect()
    }

    /// Lists the files that match now. Each folder is given to `enter` before it is read.
    pub fn scan(&self, mut enter: impl FnMut(&Path)) -> Scan {
        let (own, shared) = (self.own.resolve(), self.shared_folder());
        let mut scan = Scan::default();
        for pattern in &self.patterns {
            let root = self.path_of(&pattern.root);
            if !root.is_dir() {
                enter(folder_of(&root));
            }
            // The real path of each folder on the way down, which saves resolving every file.
            let mut real = vec![root.canonicalize().unwrap_or_else(|_| root.clone())];
            let is_wanted = |entry: &DirEntry| {
                if entry.depth() > 0 {
                    real.truncate(entry.depth());
                    let path = real[entry.depth() - 1].join(entry.file_name());
                    let target = entry.path_is_symlink().then(|| path.canonicalize().ok());
                    real.push(target.flatten().unwrap_or(path));
                }
                let is_skipped = entry.depth() > 0 && pattern.skips(entry.file_name());
                !is_skipped && !own.contain(&real[entry.depth()])
            };
            let walk = WalkDir::new(&root).follow_links(true).max_depth(pattern.depth);
            for entry in walk.into_iter().filter_entry(is_wanted) {
                scan.entries += 1;
                let (path, depth) = match &entry {
                    Ok(entry) => (entry.path(), entry.depth()),
                    Err(error) => (error.path().unwrap_or(&root), error.depth()),
                };
                let below = path.strip_prefix(&root).unwrap_or(path).to_owned();
                let (path, is_entered) = (path.to_owned(), depth < pattern.depth);
                let (metadata, is_link) = match entry {
                    Ok(entry) if entry.file_type().is_dir() && is_entered => {
                        enter(&path);
                        continue;
                    }
                    Ok(entry) if entry.file_type().is_file() && pattern.matches(&below) => {
                        (fs::metadata(&path), entry.path_is_symlink())
                    }
                    Err(error) if is_entered || pattern.matches(&below) => {
                        // A loop of links has no cause in I/O, and holds nothing new.
                        let Some(error) = error.into_io_error() else { continue };
                        (Err(error), false)
                    }
                    _ => continue,
                };
                let name = pattern.name_of(&below);
                if let Some(found) = Found::new(path, &name, &shared, metadata, is_link) {
                    scan.files.insert(text_of(&name), found);
                }
            }
        }
        scan
    }

    /// What a scan would now find at each of `paths`, by name. `None` if one of them is a folder
    /// that a scan would enter.
    pub fn find(&self, paths: &HashSet<PathBuf>) -> Option<Vec<(String, Option<Found>)>> {
        let (own, shared) = (self.own.resolve(), self.shared_folder());
        let mut all = Vec::new();
        for pattern in &self.patterns {
            let root = self.path_of(&pattern.root);
            for path in paths {
                let Ok(below) = path.strip_prefix(&root) else { continue };
                if below.iter().any(|part| pattern.skips(part)) || own.contain_target_of(path) {
                    continue;
                }
                let metadata = fs::metadata(path);
                if metadata.as_ref().is_ok_and(Metadata::is_dir) {
                    if below.iter().count() < pattern.depth {
                        return None;
                    }
                } else if pattern.matches(below) {
                    let name = pattern.name_of(below);
                    let found =
                        Found::new(path.clone(), &name, &shared, metadata, path.is_symlink());
                    all.push((text_of(&name), found));
                }
            }
        }
        Some(all)
    }

    /// The file called `name`, whether or not a glob has it, unless it is the host's own.
    pub fn look_up(&self, name: &str) -> Option<Found> {
        let path = self.path_of(name);
        let metadata = fs::metadata(&path);
        let found = Found::new(path, Path::new(name), Path::new(""), metadata, false)?;
        (!self.own.resolve().contain_target_of(&found.path)).then_some(found)
    }

    fn shared_folder(&self) -> PathBuf {
        let folders = self.patterns.iter().map(|Pattern { root, .. }| {
            let is_file = self.base.join(root).is_file();
            root.parent().filter(|_| is_file).unwrap_or(root).to_owned()
        });
        shared_start(folders)
    }

    /// The error for globs that match nothing.
    pub fn no_match(&self) -> String {
        let globs: Vec<_> = self.patterns.iter().map(|p| format!("`{}`", p.written)).collect();
        format!(
            "no file matches {} from {}: check the path (the host's own output and data are never \
             read)",
            globs.join(" or "),
            self.base.display()
        )
    }
}

/// The longest path that all of `paths` start with.
pub fn shared_start(paths: impl Iterator<Item = PathBuf>) -> PathBuf {
    let shared = |a: PathBuf, b: PathBuf| {
        a.iter().zip(&b).take_while(|(a, b)| a == b).map(|(part, _)| part).collect()
    };
    paths.reduce(shared).unwrap_or_default()
}

/// A path as text, which differs for any two paths.
fn text_of(path: &Path) -> String {
    let escaped = || path.as_os_str().as_encoded_bytes().escape_ascii().to_string();
    path.to_str().map_or_else(escaped, str::to_owned)
}
